"""The estimator for every image network. It loads torch only for a model that needs it."""

import time
from collections.abc import Sequence
from copy import copy
from dataclasses import replace
from typing import TYPE_CHECKING, Self, cast

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from thetakit.core import memory
from thetakit.core.checkpoints import NO_CHECKPOINTS, Checkpoints
from thetakit.core.checks import check_choice, check_number
from thetakit.core.errors import InputError, unknown_name
from thetakit.core.extras import require_torch
from thetakit.core.pixels import as_batch, fitted_pixels, pixel_range_of
from thetakit.core.seeds import resolve_seed
from thetakit.core.state import FitSummary, Stateful, Tree
from thetakit.io.images.lazy import lazy_pictures
from thetakit.linear.inputs import ClassWeight, Folds, read_folds
from thetakit.neural._image_labels import Labels, temperature
from thetakit.vision.fitting import chosen_embeddings, fit_pretrained
from thetakit.vision.iterative_head import Loss
from thetakit.vision.model import PretrainedModel, probabilities
from thetakit.vision.problem import Problem, Task, tuning_folds
from thetakit.vision.settings import CLASSIFIER_SETTINGS, TUNING_SETTINGS, ImageSize, Settings, tuning_share

if TYPE_CHECKING:
    from torch import nn

    from thetakit.augment.notation import Operations
    from thetakit.neural._recipes.recipe import Recipe

_MOST_HELD_OUT = 1000
_SETTINGS_OF_ALL = (
    "model",
    "time_budget",
    "class_weight",
    "validation_fraction",
    "calibrate",
    "device",
    "random_state",
)


class ImageClassifier(Stateful, ClassifierMixin, BaseEstimator):
    """A network on N×H×W×C images; y is a label an image, or an N×C 0/1 matrix. A setting left at None is the model's.

    The pretrained model also takes paths, bytes, open files and PIL images of any size, and does without torch.

    model: "fastnet", "pretrained", "mlp", "lenet5", "alexnet", "vgg16", or a torch module from standardised N×C×H×W
        floats to N×classes scores, of which a copy is trained.
    time_budget: seconds for `fit`. The steps that fitted into it are `steps_`; `repeat_` holds the settings that give
        the same weights again without a clock.
    size: of fastnet, "small", "medium", "large" or "gpu"; by default it goes by the device and the time budget.
    backbone: of pretrained, a Hugging Face repository, a timm name or a local folder. The default is DINOv2-small.
    quality: of pretrained, "standard", or "best" to add SigLIP 2, which is a download of 1.5 GB.
    image_size: of pretrained, the side of the square that it sees, or a width and a height, as (320, 128) or "320x128".
        By default it is about 196×196 pixels in the pictures' own shape, or fewer under a short time budget.
    resize: of pretrained, how a picture is brought to that size: "stretch", which is the default, "pad" or "crop".
    views: of pretrained, several sizes whose features are all read, such as "224x168+224x168-mirrored".
    max_pictures: of pretrained, learn from no more than this many.
    alpha: the penalty of the pretrained model's pooled head; by default chosen by cross-validation.
    fine_tune: of pretrained; True also trains the last third of the backbone, and a number that share of it.
    class_order: of pretrained, the classes from lowest to highest, if they are grades.
    hidden, activation, dropout: of mlp, as in `MLPClassifier`.
    activation, padding, pooling, batch_norm, dropout, width, flip_filters: as in `LeNet5`, `AlexNet` and `VGG16`.
    optimiser: "sgd", "adamw" or "muon"; fastnet has its own.
    patience: stop after this many validations without a better one. The best epoch is kept in any case.
    loss: "cross_entropy" or "hinge". Without it, the pretrained model's pooled head is a ridge regression.
    augment: whatever `thetakit.augment.Compose` takes. The default is small shifts, and no flips.
    validation_fraction: without `X_val`, this share, up to 1,000 images, picks the epoch and calibrates confidences.
        The pretrained model cross-validates instead, unless this is 0, and then learns from every picture.
    calibrate: False leaves `temperature_` at 1, for a caller who calibrates.
    device: where to train: "cpu", "cuda", "mps", or "auto" for CUDA if there is any. Prediction is on the CPU.
    """

    saved_attributes = (
        *("classes_", "multilabel_", "temperature_", "image_shape_", "pixel_range_", "layout_", "augmentation_"),
        *("steps_", "history_", "best_epoch_", "gradients_", "first_loss_", "repeat_", "refit_settings_"),
        *("alpha_", "attention_share_", "pictures_used_"),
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
    alpha_: float
    # The attention head's part in the scores, from 0 to 1. It is large where the evidence is a small part of a picture.
    attention_share_: float
    steps_: int
    repeat_: Tree
    # Of a network that learns from scratch.
    image_shape_: list[int]
    pixel_range_: list[float] | None
    layout_: Tree

    def __init__(
        self,
        model: "str | nn.Module" = "fastnet",
        time_budget: float | None = None,
        *,
        size: str | None = None,
        backbone: str | None = None,
        quality: str | None = None,
        image_size: ImageSize | None = None,
        resize: str | None = None,
        views: str | None = None,
        max_pictures: int | None = None,
        alpha: float | None = None,
        fine_tune: bool | float | None = None,
        class_order: Sequence[object] | None = None,
        hidden: int | Sequence[int] | None = None,
        activation: str | Sequence[str] | None = None,
        padding: "str | nn.Module | None" = None,
        pooling: "str | nn.Module | None" = None,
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
        augment: "Operations | None" = None,
        class_weight: ClassWeight = None,
        validation_fraction: float = 0.1,
        calibrate: bool = True,
        device: str = "auto",
        random_state: int | np.random.RandomState | None = 0,
    ) -> None:
        self.model = model
        self.time_budget = time_budget
        self.size = size
        self.backbone = backbone
        self.quality = quality
        self.image_size = image_size
        self.resize = resize
        self.views = views
        self.max_pictures = max_pictures
        self.alpha = alpha
        self.fine_tune = fine_tune
        self.class_order = class_order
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
        self.check_settings()
        for name in [name for name in vars(self) if name.endswith("_")]:
            delattr(self, name)
        self.temperature_, self.out_of_fold_, self.augmentation_ = 1.0, None, None
        if folds is not None and not self._is_pretrained:
            raise InputError("Only the pretrained model cross-validates. Give X_val and y_val in place of folds.")
        images = lazy_pictures(X) if self._is_pretrained else as_batch(cast(ArrayLike, X))
        labels = Labels.of(images, y, sample_weight, self.class_weight)
        self.classes_, self.multilabel_ = labels.classes, labels.are_several
        if self._is_pretrained:
            self._fit_pretrained(*self._problem(images, labels, X_val, y_val, folds), checkpoints, started)
        else:
            self._fit_network(images, labels, X_val, y_val, checkpoints, started)
        return self

    def decision_function(self, X: object) -> np.ndarray:
        """A score for each class; with two classes, the lead of `classes_[1]`."""
        scores = self._scores(X)
        return scores[:, 1] - scores[:, 0] if scores.shape[1] == 2 and not self.multilabel_ else scores

    def predict_proba(self, X: object) -> np.ndarray:
        """Calibrated confidences. They sum to 1, unless an image can have several labels."""
        scores = self._scores(X)
        return probabilities(scores / self.temperature_, self.multilabel_)

    def predict(self, X: object) -> np.ndarray:
        scores = self._scores(X)
        return (scores >= 0).astype(int) if self.multilabel_ else self.classes_[scores.argmax(axis=1)]

    @available_if(lambda self: self._is_pretrained)
    def average_of(self, folds: list[Self]) -> Self:
        """The mean of the heads, which share the frozen backbone's features."""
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
        from thetakit.neural._training.session import loading_session, with_weights

        with loading_session():
            self.network_ = with_weights(self._recipe().build(state["layout_"]), state["network_"])

    def _problem(
        self, pictures: np.ndarray, labels: Labels, X_val: object, y_val: ArrayLike | None, folds: Folds | None
    ) -> tuple[np.ndarray, Problem]:
        """With the lazy `pictures`, after which those for validation are put."""
        rows, targets, seed = np.arange(len(pictures)), labels.targets, resolve_seed(self.random_state)
        weights = np.ones(len(rows)) if labels.weights is None else labels.weights
        if X_val is None:
            strata, draw = None if labels.are_several else targets, self.validation_fraction > 0
            chosen = tuning_folds(read_folds(folds, len(rows)), weights, strata, seed, draw)
        else:
            held = lazy_pictures(X_val, pictures[0].decoding)
            held_targets = labels.validation_targets(held, y_val)
            known = slice(None) if labels.are_several else held_targets >= 0
            pictures, targets = np.concatenate([pictures, held[known]]), np.concatenate([targets, held_targets[known]])
            chosen = [(rows, np.arange(len(rows), len(pictures)))]
            weights = np.r_[weights, np.ones(len(pictures) - len(rows))]
        task: Task = "labels" if labels.are_several else "classes"
        grades = labels.grades(self.class_order)
        return pictures, Problem(task, targets, len(labels.classes), weights, rows, chosen, seed, grades)

    def _fit_pretrained(self, pictures: np.ndarray, problem: Problem, checkpoints: Checkpoints, started: float) -> None:
        settings, share = Settings.of(self), tuning_share(self.fine_tune)
        if share and not problem.folds:
            raise InputError("Fine-tuning picks its epoch on held-out pictures, and there is no validation data.")
        embeddings, augment = chosen_embeddings(settings, pictures[problem.rows], problem.outputs), None
        if share:
            from thetakit.neural._recipes.fine_tuning import fine_tuned
            from thetakit.neural._recipes.recipe import NetworkSettings

            how = NetworkSettings.of(self.get_params(deep=False))
            embeddings[0], attributes = fine_tuned(
                embeddings[0], pictures, problem, settings, how, share, checkpoints, started
            )
            super().restore_state(attributes)
            # The backbone has learnt from the other folds, so their scores would mislead.
            problem, settings = replace(problem, folds=problem.folds[-1:]), replace(settings, time_budget=None)
        elif self.augment is not None:
            from thetakit.augment import Compose

            self.augmentation_ = str(compose := Compose(self.augment, problem.seed))
            augment = None if self.augmentation_ == "none" else compose
        loss = cast(Loss | None, self.loss)
        fit = fit_pretrained(embeddings, pictures, problem, settings, started, loss=loss, augment=augment)
        self.pretrained_, self.pictures_used_ = fit.model, fit.pictures_used
        self.alpha_, self.attention_share_ = fit.alpha, fit.attention_share
        self.repeat_ = fit.repeat(settings, len(problem.rows)) | ({"steps": self.steps_} if share else {})
        if (scored := np.isfinite(fit.held_out[:, 0])).any():
            if self.calibrate:
                self.temperature_ = temperature(fit.held_out[scored], problem.targets[scored])
            self.out_of_fold_ = probabilities(fit.held_out[problem.rows] / self.temperature_, self.multilabel_)

    def _fit_network(
        self,
        images: np.ndarray,
        labels: Labels,
        X_val: object,
        y_val: ArrayLike | None,
        checkpoints: Checkpoints,
        started: float,
    ) -> None:
        from thetakit.neural._device import training_device
        from thetakit.neural._recipes.recipe import FitInputs, Images, NetworkSettings, in_batches
        from thetakit.neural._training.session import torch_session
        from thetakit.neural._training.validation import held_out

        seed, pixel_range = resolve_seed(self.random_state), pixel_range_of(images)
        self.pixel_range_ = None if pixel_range is None else list(pixel_range)
        self.image_shape_ = list(images.shape[1:])
        pixels, held = fitted_pixels(images, self.pixel_range_, self.image_shape_), None
        targets, weights = labels.targets, labels.weights
        strata = None if labels.are_several else targets
        if X_val is not None:
            held_pixels = fitted_pixels(X_val, self.pixel_range_, self.image_shape_)
            held = Images(held_pixels, labels.validation_targets(held_pixels, y_val))
        elif (drawn := held_out(len(pixels), self.validation_fraction, _MOST_HELD_OUT, seed, strata)).any():
            held, kept = Images(pixels[drawn], targets[drawn]), np.flatnonzero(~drawn)
            pixels, targets = memory.take(pixels, kept), targets[kept]
            weights = None if weights is None else weights[kept]
        inputs = FitInputs(
            NetworkSettings.of(self.get_params(deep=False)),
            Images(pixels, targets),
            held,
            None if weights is None else weights / weights.mean(),
            len(labels.classes),
            seed,
            None if self.time_budget is None else started + self.time_budget,
            training_device(self.device),
            checkpoints,
        )
        with torch_session(seed):
            fitted = self._recipe().fit(inputs)
            if held is not None and self.calibrate:
                self.temperature_ = temperature(in_batches(fitted.network, held.pixels), held.targets)
        self.network_, self.layout_ = fitted.network, fitted.layout
        super().restore_state(fitted.attributes)

    @property
    def _is_pretrained(self) -> bool:
        return isinstance(self.model, str) and self.model == "pretrained"

    def _recipe(self) -> "Recipe":
        require_torch(f"The model {self.model}" if isinstance(self.model, str) else "Your own module")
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

    def check_settings(self) -> None:
        """Refuse a setting that is wrong, or that the model would ignore, before any work."""
        settings = self.get_params(deep=False)
        own = (*CLASSIFIER_SETTINGS, "class_order") if self._is_pretrained else self._recipe().settings
        honoured = (*_SETTINGS_OF_ALL, *own)
        for name, value in settings.items():
            if value is not None and name not in honoured:
                model = self.model if isinstance(self.model, str) else "your own module"
                raise InputError(f"The setting {name} does not apply to {model}. Leave it out.")
        if self.steps is not None and self.epochs is not None:
            raise InputError("steps and epochs both say how long to train. Give only one.")
        Settings.of(self)
        if tuning_share(self.fine_tune):
            require_torch("Fine-tuning")
        elif self._is_pretrained and (given := [name for name in TUNING_SETTINGS if settings[name] is not None]):
            raise InputError(
                f"The setting {given[0]} applies to pretrained only with fine_tune=true. Add that, or drop it."
            )
        check_number("learning_rate", self.learning_rate, above=0, optional=True)
        for name, least in (("steps", 1), ("epochs", 1), ("batch_size", 2), ("patience", 1)):
            check_number(name, settings[name], at_least=least, whole=True, optional=True)
        check_number("weight_decay", self.weight_decay, at_least=0, optional=True)
        check_choice("value of calibrate called", self.calibrate, (True, False))
        if self.loss is not None:
            check_choice("loss", self.loss, ("cross_entropy", "hinge"))

    def _scores(self, X: object) -> np.ndarray:
        if self._is_pretrained:
            check_is_fitted(self, "pretrained_")
            return self.pretrained_.scores(X)
        check_is_fitted(self, "network_")
        from thetakit.neural._recipes.recipe import in_batches
        from thetakit.neural._training.session import torch_session

        with torch_session():
            return in_batches(self.network_, fitted_pixels(X, self.pixel_range_, self.image_shape_)).astype(float)
