"""The estimator for every image network."""

import time
from copy import copy, deepcopy
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import special
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted
from torch import nn

from thetakit.core import memory
from thetakit.core.checks import check_choice, check_number
from thetakit.core.errors import InputError
from thetakit.core.pixels import as_pixels
from thetakit.core.seeds import resolve_seed
from thetakit.core.state import Stateful, Tree
from thetakit.core.targets import is_label_matrix, read_label_matrix
from thetakit.linear._model import read_classes, read_targets, read_weights, weigh_classes
from thetakit.metrics._temperature import fit_temperature
from thetakit.neural._device import training_device
from thetakit.neural._recipes import RECIPES
from thetakit.neural._recipes.from_scratch import OwnRecipe
from thetakit.neural._recipes.recipe import FitInputs, Images, Recipe
from thetakit.neural._training.losses import LOSSES
from thetakit.neural._training.session import torch_session, weights_of, with_weights
from thetakit.neural._training.validation import held_out

_SETTINGS_OF_ALL = ("model", "time_budget", "class_weight", "validation_fraction", "device", "random_state")
_MOST_HELD_OUT = 1000


class ImageClassifier(Stateful, ClassifierMixin, BaseEstimator):
    """A network on N×H×W×C images; y is a label an image, or an N×C 0/1 matrix. A setting left at None is the model's.

    model: "fastnet", "pretrained", "mlp", "lenet5", "alexnet", "vgg16", or a torch module from standardised N×C×H×W
        floats to N×classes scores, of which a copy is trained.
    time_budget: seconds for `fit`. The steps that fitted into it are `steps_`; `repeat_` holds the settings that give
        the same weights again without a clock.
    size: of fastnet, "small", "medium", "large" or "gpu"; by default it goes by the device and the time budget.
    backbone: of pretrained, a Hugging Face repository, a timm name or a local folder. The default is DINOv2-small.
    alpha: the penalty on the pretrained model's linear head; by default chosen on validation data.
    fine_tune: of pretrained; True also trains the last third of the backbone, and a number that share of it. The
        result is kept only if validation improves, which `fine_tuning_` records.
    hidden, activation, dropout: of mlp, as in `MLPClassifier`.
    activation, padding, pooling, batch_norm, dropout, width, flip_filters: as in `LeNet5`, `AlexNet` and `VGG16`.
    optimiser: "sgd", "adamw" or "muon"; fastnet has its own.
    patience: stop after this many validations without a better one. The best epoch is kept in any case.
    loss: "cross_entropy" or "hinge".
    augment: whatever `thetakit.augment.Compose` takes. The default is small shifts, and no flips.
    validation_fraction: without `X_val`, this share, up to 1,000 images, picks the epoch and calibrates confidences.
    device: where to train: "cpu", "cuda", "mps", or "auto" for CUDA if there is any. Prediction is on the CPU.
    """

    _distributes = True
    network_: Any

    def __init__(
        self,
        model: Any = "fastnet",
        time_budget: float | None = None,
        *,
        size: str | None = None,
        backbone: str | None = None,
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
        class_weight: Any = None,
        validation_fraction: float = 0.1,
        device: str = "auto",
        random_state: Any = 0,
    ) -> None:
        self.model = model
        self.time_budget = time_budget
        self.size = size
        self.backbone = backbone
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
        self.device = device
        self.random_state = random_state

    def fit(self, X: Any, y: Any, sample_weight: Any = None, X_val: Any = None, y_val: Any = None) -> Self:
        """Validation data picks the epoch and calibrates the confidences."""
        started = time.perf_counter()
        recipe = self._checked_recipe()
        inputs = self._fit_inputs(as_pixels(X), y, sample_weight, X_val, y_val, started)
        with torch_session(inputs.seed):
            fitted = recipe.fit(inputs)
        self.network_, self.layout_, self.temperature_ = fitted.network, fitted.layout, 1.0
        Stateful.restore_state(self, fitted.attributes)
        if inputs.validation is not None:
            self.temperature_ = _temperature(self._scores(inputs.validation.pixels), inputs.validation.targets)
        return self

    def decision_function(self, X: Any) -> np.ndarray:
        """A score for each class; with two classes, the lead of `classes_[1]`."""
        scores = self._scores(X)
        return scores[:, 1] - scores[:, 0] if scores.shape[1] == 2 and not self.multilabel_ else scores

    def predict_proba(self, X: Any) -> np.ndarray:
        """Calibrated confidences. They sum to 1, unless an image can have several labels."""
        logits = self._scores(X) / self.temperature_
        return special.expit(logits) if self.multilabel_ else special.softmax(logits, axis=1)

    def predict(self, X: Any) -> np.ndarray:
        scores = self._scores(X)
        return (scores >= 0).astype(int) if self.multilabel_ else self.classes_[scores.argmax(axis=1)]

    @available_if(lambda self: self.model == "pretrained")
    def average_of(self, folds: list[Self]) -> Self:
        """The mean of the linear heads, which share the frozen backbone's features."""
        model, backbone = copy(self), self.network_.backbone
        tuned = any(getattr(fold, "fine_tuning_", {}).get("kept") for fold in folds)
        if tuned or any(len(fold.classes_) != len(self.classes_) for fold in folds):
            raise InputError(
                "The folds differ in their backbones or classes and cannot be averaged. Use --final refit."
            )
        model.network_, heads = (
            deepcopy(self.network_, {id(backbone): backbone}),
            [fold.network_.head for fold in folds],
        )
        names = self.network_.head.state_dict()
        model.network_.head.load_state_dict(
            {n: sum(head.state_dict()[n] for head in heads) / len(heads) for n in names}
        )
        model.temperature_, model.history_ = float(np.mean([fold.temperature_ for fold in folds])), {}
        return model

    def _working_side(self) -> int:
        return self._checked_recipe().working_side(self.get_params(deep=False))

    def saved_state(self) -> Tree:
        return super().saved_state() | {"network_": weights_of(self.network_)}

    def restore_state(self, state: Tree) -> None:
        with torch_session(seed=0):
            network = with_weights(self._recipe().build(state["layout_"]), state["network_"])
        super().restore_state(state | {"network_": network})

    def _recipe(self) -> Recipe:
        if isinstance(self.model, nn.Module):
            return OwnRecipe(self.model)
        if isinstance(self.model, type):
            raise InputError(f"model is the class {self.model.__name__}. Give an instance, or a model's name.")
        check_choice("image model", self.model, RECIPES)
        return RECIPES[self.model]

    def _honoured_settings(self) -> tuple[str, ...]:
        return (*_SETTINGS_OF_ALL, *self._recipe().settings)

    def _checked_recipe(self) -> Recipe:
        recipe = self._recipe()
        for name, value in self.get_params(deep=False).items():
            if value is not None and name not in self._honoured_settings():
                model = self.model if isinstance(self.model, str) else "your own module"
                raise InputError(f"The setting {name} does not apply to {model}. Leave it out.")
        if self.steps is not None and self.epochs is not None:
            raise InputError("steps and epochs both say how long to train. Give only one.")
        for name in ("time_budget", "learning_rate", "alpha"):
            check_number(name, getattr(self, name), above=0, optional=True)
        for name, least in (("steps", 1), ("epochs", 1), ("batch_size", 2), ("patience", 1)):
            check_number(name, getattr(self, name), at_least=least, whole=True, optional=True)
        check_number("weight_decay", self.weight_decay, at_least=0, optional=True)
        check_number("validation_fraction", self.validation_fraction, at_least=0, at_most=0.5)
        if self.loss is not None:
            check_choice("loss", self.loss, LOSSES)
        return recipe

    def _fit_inputs(
        self, pixels: np.ndarray, y: Any, sample_weight: Any, X_val: Any, y_val: Any, started: float
    ) -> FitInputs:
        for name in [name for name in vars(self) if name.endswith("_")]:
            delattr(self, name)
        seed, weights = resolve_seed(self.random_state), read_weights(sample_weight, len(pixels))
        self.image_shape_, self.multilabel_ = list(pixels.shape[1:]), is_label_matrix(y)
        if self.multilabel_:
            if self.class_weight is not None:
                raise InputError("class_weight needs one label an image. Leave it out.")
            targets = read_label_matrix(pixels, y)
            self.classes_ = np.arange(targets.shape[1])
        else:
            self.classes_, targets = read_classes(read_targets(pixels, y, None))
            weights = weigh_classes(self.class_weight, self.classes_, targets, weights)
        validation = None
        if X_val is not None:
            validation = self._validation(self._checked_pixels(X_val), y_val)
        elif (held := self._held_out(targets, seed)).any():
            validation = Images(pixels[held], targets[held])
            kept = np.flatnonzero(~held)
            pixels, targets, weights = (
                memory.take(pixels, kept),
                targets[kept],
                None if weights is None else weights[kept],
            )
        return FitInputs(
            self.get_params(deep=False),
            Images(pixels, targets),
            validation,
            None if weights is None else weights / weights.mean(),
            len(self.classes_),
            seed,
            None if self.time_budget is None else started + self.time_budget,
            training_device(self.device),
        )

    def _validation(self, pixels: np.ndarray, y: Any) -> Images:
        if self.multilabel_:
            return Images(pixels, read_label_matrix(pixels, y))
        targets = pd.Index(self.classes_).get_indexer(read_targets(pixels, y, None))
        if (targets < 0).all():
            raise InputError("No validation image has a class that occurs in training. Use the same labels in both.")
        return Images(pixels, targets)

    def _held_out(self, targets: np.ndarray, seed: int) -> np.ndarray:
        classes = targets if targets.ndim == 1 else None
        return held_out(len(targets), self.validation_fraction, _MOST_HELD_OUT, seed, classes)

    def _checked_pixels(self, X: Any) -> np.ndarray:
        pixels = as_pixels(X)
        if list(pixels.shape[1:]) != self.image_shape_:
            trained, given = ("×".join(map(str, shape)) for shape in (self.image_shape_, pixels.shape[1:]))
            raise InputError(f"The model was trained on images of {trained}, and these are {given}. Resize them.")
        return pixels

    def _scores(self, X: Any) -> np.ndarray:
        check_is_fitted(self, "network_")
        with torch_session():
            return self._recipe().scores(self.network_, self._checked_pixels(X)).astype(float)


def _temperature(scores: np.ndarray, targets: np.ndarray) -> float:
    if targets.ndim == 2:
        return fit_temperature(np.c_[np.zeros(scores.size), scores.ravel()], targets.ravel().astype(int))
    return fit_temperature(scores[targets >= 0], targets[targets >= 0])
