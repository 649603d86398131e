"""The estimator for every image network. It loads torch only for those that learn from scratch."""

import time
from collections.abc import Mapping
from copy import copy
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import special
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from thetakit.core import memory
from thetakit.core.checkpoints import NO_CHECKPOINTS, Checkpoints
from thetakit.core.checks import check_choice, check_number
from thetakit.core.errors import InputError, unknown_name
from thetakit.core.pixels import as_batch, as_pixels, pixel_range_of
from thetakit.core.seeds import resolve_seed
from thetakit.core.state import FitSummary, Stateful, Tree
from thetakit.core.targets import is_label_matrix, read_label_matrix
from thetakit.io.images.lazy import lazy_pictures
from thetakit.linear.inputs import ClassWeight, Folds, read_classes, read_targets, read_weights, weigh_classes
from thetakit.neural.pretrained.fitting import PretrainedInputs, fit_pretrained
from thetakit.neural.pretrained.head import HeadProblem, temperature, tuning_folds
from thetakit.neural.pretrained.model import PretrainedModel
from thetakit.neural.pretrained.settings import CLASSIFIER_SETTINGS, check_head_settings

if TYPE_CHECKING:
    from torch import nn

    from thetakit.neural._recipes.recipe import Recipe

_SETTINGS_OF_ALL = (
    "model",
    "time_budget",
    "class_weight",
    "validation_fraction",
    "calibrate",
    "device",
    "random_state",
)
_MOST_HELD_OUT = 1000


class ImageClassifier(Stateful, ClassifierMixin, BaseEstimator):
    """A network on N×H×W×C images; y is a label an image, or an N×C 0/1 matrix. A setting left at None is the model's.

    The pretrained model also takes paths, bytes, open files and PIL images of any size, and does without torch.

    model: "fastnet", "pretrained", "mlp", "lenet5", "alexnet", "vgg16", or a torch module from standardised N×C×H×W
        floats to N×classes scores, of which a copy is trained.
    time_budget: seconds for `fit`. The steps that fitted into it are `steps_`; `repeat_` holds the settings that give
        the same weights again without a clock.
    size: of fastnet, "small", "medium", "large" or "gpu"; by default it goes by the device and the time budget.
    backbone: of pretrained, a Hugging Face repository, a timm name or a local folder. The default is DINOv2-small.
    image_size, resize: of pretrained, the side of the square that it sees, and "crop", "pad" or "stretch". By default
        they follow from the pictures' shapes and the time budget.
    views: of pretrained, the sizes whose vectors are averaged, such as "224x168+224x168-mirrored". A time budget that
        leaves room adds those that validation shows to pay.
    max_pictures: of pretrained, learn from no more than this many.
    alpha: the penalty on the pretrained model's linear head; by default chosen by cross-validation.
    fine_tune: of pretrained; True also trains the last third of the backbone, and a number that share of it. The
        result is kept only if validation improves, which `fine_tuning_` records. By default it is tried if the time
        budget leaves room.
    hidden, activation, dropout: of mlp, as in `MLPClassifier`.
    activation, padding, pooling, batch_norm, dropout, width, flip_filters: as in `LeNet5`, `AlexNet` and `VGG16`.
    optimiser: "sgd", "adamw" or "muon"; fastnet has its own.
    patience: stop after this many validations without a better one. The best epoch is kept in any case.
    loss: "cross_entropy" or "hinge".
    augment: whatever `thetakit.augment.Compose` takes. The default is small shifts, and no flips.
    validation_fraction: without `X_val`, this share, up to 1,000 images, picks the epoch and calibrates confidences.
        The pretrained model cross-validates instead, unless this is 0, and then learns from every picture.
    calibrate: False leaves `temperature_` at 1, for a caller who calibrates.
    device: where to train: "cpu", "cuda", "mps", or "auto" for CUDA if there is any. Prediction is on the CPU.
    """

    saved_attributes = (
        *("classes_", "multilabel_", "temperature_", "image_shape_", "pixel_range_", "layout_", "augmentation_"),
        *("steps_", "history_", "best_epoch_", "gradients_", "first_loss_", "repeat_", "refit_settings_"),
        *("alpha_", "penalty_path_", "pictures_used_", "fine_tuning_"),
    )
    # One of these two, as the model is pretrained or learns from scratch.
    pretrained_: PretrainedModel
    network_: "nn.Module"
    # Of the pretrained model: each training picture's probabilities from a head that did not see it, or NaN.
    out_of_fold_: np.ndarray | None
    classes_: np.ndarray
    multilabel_: bool
    augmentation_: str | None
    pictures_used_: int

    def __init__(
        self,
        model: "str | nn.Module" = "fastnet",
        time_budget: float | None = None,
        *,
        size: str | None = None,
        backbone: str | None = None,
        image_size: int | None = None,
        resize: str | None = None,
        views: str | None = None,
        max_pictures: int | None = None,
        alpha: float | None = None,
        fine_tune: bool | float | None = None,
        hidden: Any = None,
        activation: Any = None,
        padding: Any = None,
        pooling: Any = None,
        batch_norm: bool | None = None,
        dropout: float | None = None,
        width: float | None = None,
        flip_filters: bool | None = None,
        steps: int | None = None,
        epochs: int | None = None,
        batch_size: int | None = None,
        learning_rate: float | None = None,
        optimiser: str | None = None,
        weight_decay: float | None = None,
        patience: int | None = None,
        loss: str | None = None,
        augment: Any = None,
        class_weight: ClassWeight = None,
        validation_fraction: float = 0.1,
        calibrate: bool = True,
        device: str = "auto",
        random_state: Any = 0,
    ) -> None:
        self.model = model
        self.time_budget = time_budget
        self.size = size
        self.backbone = backbone
        self.image_size = image_size
        self.resize = resize
        self.views = views
        self.max_pictures = max_pictures
        self.alpha = alpha
        self.fine_tune = fine_tune
        self.hidden = hidden
        self.activation = activation
        self.padding = padding
        self.pooling = pooling
        self.batch_norm = batch_norm
        self.dropout = dropout
        self.width = width
        self.flip_filters = flip_filters
        self.steps = steps
        self.epochs = epochs
        self.batch_size = batch_size
        self.learning_rate = learning_rate
        self.optimiser = optimiser
        self.weight_decay = weight_decay
        self.patience = patience
        self.loss = loss
        self.augment = augment
        self.class_weight = class_weight
        self.validation_fraction = validation_fraction
        self.calibrate = calibrate
        self.device = device
        self.random_state = random_state

    def fit(
        self,
        X: object,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        X_val: object = None,
        y_val: ArrayLike | None = None,
        folds: Folds | None = None,
        checkpoints: Checkpoints = NO_CHECKPOINTS,
    ) -> Self:
        """Validation data, or else `folds` of (train rows, held rows), makes the choices and calibrates."""
        started = time.perf_counter()
        self._check_settings()
        for name in [name for name in vars(self) if name.endswith("_")]:
            delattr(self, name)
        self.temperature_, self.out_of_fold_, self.augmentation_ = 1.0, None, None
        if self._is_pretrained:
            self._fit_pretrained(X, y, sample_weight, (X_val, y_val), folds, checkpoints, started)
        elif folds is not None:
            raise InputError("Only the pretrained model cross-validates. Give X_val and y_val in place of folds.")
        else:
            self._fit_network(X, y, sample_weight, (X_val, y_val), checkpoints, started)
        return self

    def decision_function(self, X: object) -> np.ndarray:
        """A score for each class; with two classes, the lead of `classes_[1]`."""
        scores = self._scores(X)
        return scores[:, 1] - scores[:, 0] if scores.shape[1] == 2 and not self.multilabel_ else scores

    def predict_proba(self, X: object) -> np.ndarray:
        """Calibrated confidences. They sum to 1, unless an image can have several labels."""
        return self._probabilities(self._scores(X))

    def predict(self, X: object) -> np.ndarray:
        scores = self._scores(X)
        return (scores >= 0).astype(int) if self.multilabel_ else self.classes_[scores.argmax(axis=1)]

    @available_if(lambda self: self._is_pretrained)
    def average_of(self, folds: list[Self]) -> Self:
        """The mean of the linear heads, which share the frozen backbone's features."""
        if (averaged := self.pretrained_.averaged_with([fold.pretrained_ for fold in folds])) is None:
            raise InputError(
                "The folds differ in their backbones or classes and cannot be averaged. Use --final refit."
            )
        model = copy(self)
        model.pretrained_, model.out_of_fold_ = averaged, None
        model.temperature_ = float(np.mean([fold.temperature_ for fold in folds]))
        return model

    def fit_summary(self) -> FitSummary:
        fitted = vars(self)
        return FitSummary(
            fitted.get("history_", {}),
            fitted.get("best_epoch_"),
            fitted.get("steps_"),
            fitted.get("repeat_") or ({"steps": fitted["steps_"]} if "steps_" in fitted else {}),
            fitted.get("refit_settings_", {}),
        )

    def saved_state(self) -> Tree:
        if self._is_pretrained:
            return super().saved_state() | {"pretrained_": self.pretrained_.saved_state()}
        from thetakit.neural._training.session import weights_of

        return super().saved_state() | {"network_": weights_of(self.network_)}

    def restore_state(self, state: Tree) -> None:
        super().restore_state(state)
        self.out_of_fold_ = None
        if self._is_pretrained:
            self.pretrained_ = PretrainedModel.from_state(state["pretrained_"])
            return
        from thetakit.neural._training.session import torch_session, with_weights

        with torch_session(seed=0):
            self.network_ = with_weights(self._recipe().build(state["layout_"]), state["network_"])

    @property
    def _is_pretrained(self) -> bool:
        return isinstance(self.model, str) and self.model == "pretrained"

    def _recipe(self) -> "Recipe":
        from torch import nn

        from thetakit.neural._recipes import RECIPES
        from thetakit.neural._recipes.from_scratch import OwnRecipe

        if isinstance(self.model, nn.Module):
            return OwnRecipe(self.model)
        if isinstance(self.model, type):
            raise InputError(f"model is the class {self.model.__name__}. Give an instance, or a model's name.")
        if self.model not in list(RECIPES):
            raise unknown_name("image model", self.model, ["pretrained", *RECIPES])
        return RECIPES[self.model]

    def _check_settings(self) -> None:
        settings = self.get_params(deep=False)
        honoured = (*_SETTINGS_OF_ALL, *(CLASSIFIER_SETTINGS if self._is_pretrained else self._recipe().settings))
        for name, value in settings.items():
            if value is not None and name not in honoured:
                model = self.model if isinstance(self.model, str) else "your own module"
                raise InputError(f"The setting {name} does not apply to {model}. Leave it out.")
        if self.steps is not None and self.epochs is not None:
            raise InputError("steps and epochs both say how long to train. Give only one.")
        check_head_settings(settings)
        check_number("learning_rate", self.learning_rate, above=0, optional=True)
        for name, least in (("steps", 1), ("epochs", 1), ("batch_size", 2), ("patience", 1)):
            check_number(name, settings[name], at_least=least, whole=True, optional=True)
        check_number("weight_decay", self.weight_decay, at_least=0, optional=True)
        check_choice("value of calibrate called", self.calibrate, (True, False))
        if self.loss is not None:
            check_choice("loss", self.loss, ("cross_entropy", "hinge"))

    def _fit_pretrained(
        self,
        X: object,
        y: ArrayLike,
        sample_weight: ArrayLike | None,
        validation: tuple[object, ArrayLike | None],
        folds: Folds | None,
        checkpoints: Checkpoints,
        started: float,
    ) -> None:
        pictures, seed = lazy_pictures(X), resolve_seed(self.random_state)
        targets, weights = self._training_targets(pictures, y, sample_weight)
        rows, weights = np.arange(len(pictures)), np.ones(len(pictures)) if weights is None else weights
        if validation[0] is None:
            folds = tuning_folds(folds, weights, targets, seed, draw=self.validation_fraction > 0)
        else:
            held = lazy_pictures(validation[0], pictures[0].decoding)
            held_targets = self._validation_targets(held, validation[1])
            known = slice(None) if self.multilabel_ else held_targets >= 0
            pictures, targets = np.concatenate([pictures, held[known]]), np.concatenate([targets, held_targets[known]])
            folds = [(rows, np.arange(len(rows), len(pictures)))]
            weights = np.r_[weights, np.ones(len(pictures) - len(rows))]
        task, hinge = "labels" if self.multilabel_ else "classes", self.loss == "hinge"
        problem = HeadProblem(task, targets, len(self.classes_), weights, rows, folds, hinge, self.alpha)
        settings = self.get_params(deep=False)
        fit = fit_pretrained(PretrainedInputs(settings, pictures, problem, seed, started, checkpoints))
        self._set_fitted(fit.attributes)
        self.pretrained_, scores = fit.model, fit.head.held_out_scores
        if (scored := np.isfinite(scores[:, 0])).any():
            if self.calibrate:
                self.temperature_ = temperature(scores[scored], targets[scored])
            self.out_of_fold_ = self._probabilities(scores[rows])

    def _fit_network(
        self,
        X: object,
        y: ArrayLike,
        sample_weight: ArrayLike | None,
        validation: tuple[object, ArrayLike | None],
        checkpoints: Checkpoints,
        started: float,
    ) -> None:
        from thetakit.neural._device import training_device
        from thetakit.neural._recipes.recipe import FitInputs, Images
        from thetakit.neural._training.session import torch_session
        from thetakit.neural._training.validation import held_out

        batch, seed = as_batch(X), resolve_seed(self.random_state)  # type: ignore[arg-type]
        pixel_range = pixel_range_of(batch)
        self.pixel_range_, self.image_shape_ = pixel_range and list(pixel_range), list(batch.shape[1:])
        pixels, held = self._checked_pixels(batch), None
        targets, weights = self._training_targets(pixels, y, sample_weight)
        classes = None if self.multilabel_ else targets
        if validation[0] is not None:
            held_pixels = self._checked_pixels(validation[0])
            held = Images(held_pixels, self._validation_targets(held_pixels, validation[1]))
        elif (drawn := held_out(len(pixels), self.validation_fraction, _MOST_HELD_OUT, seed, classes)).any():
            held, kept = Images(pixels[drawn], targets[drawn]), np.flatnonzero(~drawn)
            pixels, targets = memory.take(pixels, kept), targets[kept]
            weights = None if weights is None else weights[kept]
        inputs = FitInputs(
            self.get_params(deep=False),
            Images(pixels, targets),
            held,
            None if weights is None else weights / weights.mean(),
            len(self.classes_),
            seed,
            None if self.time_budget is None else started + self.time_budget,
            training_device(self.device),
            checkpoints,
        )
        with torch_session(seed):
            fitted = self._recipe().fit(inputs)
        self.network_, self.layout_ = fitted.network, fitted.layout
        self._set_fitted(fitted.attributes)
        if held is not None and self.calibrate:
            self.temperature_ = temperature(self._scores(held.pixels), held.targets)

    def _set_fitted(self, attributes: Mapping[str, Any]) -> None:
        for name, value in attributes.items():
            setattr(self, name, value)

    def _training_targets(
        self, images: np.ndarray, y: ArrayLike, sample_weight: ArrayLike | None
    ) -> tuple[np.ndarray, np.ndarray | None]:
        """Class numbers or a label matrix, and the images' weights. It sets `classes_` and `multilabel_`."""
        weights, self.multilabel_ = read_weights(sample_weight, len(images)), is_label_matrix(y)
        if not self.multilabel_:
            self.classes_, targets = read_classes(read_targets(images, y, None))
            return targets, weigh_classes(self.class_weight, self.classes_, targets, weights)
        if self.class_weight is not None:
            raise InputError("class_weight needs one label an image. Leave it out.")
        targets = read_label_matrix(images, y)
        self.classes_ = np.arange(targets.shape[1])
        return targets, weights

    def _validation_targets(self, images: np.ndarray, y: ArrayLike | None) -> np.ndarray:
        if self.multilabel_:
            return read_label_matrix(images, y)
        targets = pd.Index(self.classes_).get_indexer(read_targets(images, y, None))
        if (targets < 0).all():
            raise InputError("No validation image has a class that occurs in training. Use the same labels in both.")
        return targets

    def _checked_pixels(self, X: Any) -> np.ndarray:
        pixels = as_pixels(X, self.pixel_range_)
        if list(pixels.shape[1:]) != self.image_shape_:
            trained, given = ("×".join(map(str, shape)) for shape in (self.image_shape_, pixels.shape[1:]))
            raise InputError(f"The model was trained on images of {trained}, and these are {given}. Resize them.")
        return pixels

    def _scores(self, X: object) -> np.ndarray:
        if self._is_pretrained:
            check_is_fitted(self, "pretrained_")
            return self.pretrained_.scores(X)
        check_is_fitted(self, "network_")
        from thetakit.neural._recipes.recipe import in_batches
        from thetakit.neural._training.session import torch_session

        with torch_session():
            return in_batches(self.network_, self._checked_pixels(X)).astype(float)

    def _probabilities(self, scores: np.ndarray) -> np.ndarray:
        logits = scores / self.temperature_
        return special.expit(logits) if self.multilabel_ else special.softmax(logits, axis=1)
