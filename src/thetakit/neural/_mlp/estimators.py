"""The perceptron for classes and for numbers."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Self

import numpy as np
import pandas as pd
import torch
from numpy.typing import ArrayLike
from scipy import special
from sklearn.base import ClassifierMixin, RegressorMixin
from torch import Tensor

from thetakit.core.checkpoints import NO_CHECKPOINTS, Checkpoints
from thetakit.core.checks import check_choice
from thetakit.core.errors import InputError
from thetakit.linear.inputs import ClassWeight, read_classes, read_targets, read_weights, weigh_classes
from thetakit.metrics.statistics import fit_temperature
from thetakit.neural._layers import Choice
from thetakit.neural._mlp.base import BaseMLP, Rows, network_outputs
from thetakit.neural._mlp.features import Inputs
from thetakit.neural._training.diagnostics import check_first_loss
from thetakit.neural._training.losses import LOSSES, ClassLoss
from thetakit.neural._training.placement import to_device_of


class MLPClassifier(ClassifierMixin, BaseMLP):
    """A multi-layer perceptron on an array, a sparse matrix, images, or a DataFrame with text and missing values.

    It scales its own inputs, and keeps the weights of its best epoch: by validation loss for two classes, and by
    accuracy for more. A setting left at None goes by the data.

    hidden: the sizes of the hidden layers; (128, 128), or (512, 256) from 256 inputs up.
    activation: "relu", "tanh" or "sigmoid".
    loss: "cross_entropy" or "hinge".
    optimiser: "adamw", "sgd" or "muon".
    epochs, steps: the length of training; about 30 epochs.
    patience: stop after this many validations without a better one; 10, unless the length is given.
    validation_fraction: without `X_val`, this share of 100 rows or more picks the epoch and calibrates confidences.
        With 0, nothing is held out, and the confidences are left for the caller to calibrate.
    time_budget: the most seconds for `fit`. `repeat_` holds the settings that give the same weights without a clock.
    device: where to train: "cpu", "cuda", "mps", or "auto" for CUDA if there is any. Prediction is on the CPU.
    """

    saved_attributes = (*BaseMLP.saved_attributes, "classes_", "first_loss_", "temperature_")

    def __init__(
        self,
        hidden: int | Sequence[int] | None = None,
        *,
        activation: Choice = "relu",
        dropout: float | None = None,
        loss: str = "cross_entropy",
        class_weight: ClassWeight = None,
        optimiser: str = "adamw",
        learning_rate: float | None = None,
        weight_decay: float | None = None,
        batch_size: int | None = None,
        epochs: int | None = None,
        steps: int | None = None,
        patience: int | None = None,
        validation_fraction: float = 0.1,
        time_budget: float | None = None,
        device: str = "auto",
        random_state: int | None = 0,
    ) -> None:
        self.hidden = hidden
        self.activation = activation
        self.dropout = dropout
        self.loss = loss
        self.class_weight = class_weight
        self.optimiser = optimiser
        self.learning_rate = learning_rate
        self.weight_decay = weight_decay
        self.batch_size = batch_size
        self.epochs = epochs
        self.steps = steps
        self.patience = patience
        self.validation_fraction = validation_fraction
        self.time_budget = time_budget
        self.device = device
        self.random_state = random_state

    def fit(
        self,
        X: Inputs | ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        X_val: Inputs | ArrayLike | None = None,
        y_val: ArrayLike | None = None,
        sample_weight_val: ArrayLike | None = None,
        *,
        checkpoints: Checkpoints = NO_CHECKPOINTS,
    ) -> Self:
        seed, deadline = self._begin()
        check_choice("loss", self.loss, LOSSES)
        X = self._read(X, first=True)
        self.classes_, codes = read_classes(read_targets(X, y, None))
        weights = read_weights(sample_weight, len(codes))
        # Training numbers the classes as it meets them, so that their names change nothing.
        class_order = pd.unique(codes)
        place = np.argsort(class_order)
        given = Rows(X, place[codes], weigh_classes(self.class_weight, self.classes_, codes, weights))
        validation = None
        if X_val is not None:
            validation = self._validation(self._read(X_val), y_val, sample_weight_val, given, weights, class_order)
        rows, validation = self._parts(given, validation, seed, classes=True)
        loss, count = ClassLoss(self.loss), len(self.classes_)
        first_loss = self._train(
            rows,
            validation,
            outputs=count,
            loss=loss,
            untrained_loss=loss.untrained(count),
            usual_dropout=0.2,
            picks_by_accuracy=count > 2,
            seed=seed,
            deadline=deadline,
            checkpoints=checkpoints,
        )
        # Weights differ from batch to batch, and so does the loss of equal scores.
        if rows.weights is None:
            self.first_loss_ = check_first_loss(first_loss, loss.untrained(count))
        self.temperature_ = 1.0
        if validation is not None and self.validation_fraction:
            scores = network_outputs(self.network_, validation.X).numpy()
            self.temperature_ = fit_temperature(scores, validation.targets, validation.weights)
        last = self.network_[-1]
        last.load_state_dict({name: tensor[place] for name, tensor in last.state_dict().items()})
        return self

    def decision_function(self, X: Inputs | ArrayLike) -> np.ndarray:
        """A score for each class; with two classes, the lead of `classes_[1]`."""
        scores = self._scores(X)
        return scores[:, 1] - scores[:, 0] if scores.shape[1] == 2 else scores

    def predict_proba(self, X: Inputs | ArrayLike) -> np.ndarray:
        return special.softmax(self._scores(X) / self.temperature_, axis=1)

    def predict(self, X: Inputs | ArrayLike) -> np.ndarray:
        best = self._scores(X).argmax(axis=1)
        return self.classes_[best]

    def _validation(
        self,
        X: Inputs,
        y: ArrayLike | None,
        sample_weight: ArrayLike | None,
        given: Rows,
        given_weights: np.ndarray | None,
        class_order: np.ndarray,
    ) -> Rows:
        """The rows of known classes, each class weighed as it is in training."""
        targets = pd.Index(self.classes_[class_order]).get_indexer(read_targets(X, y, None))
        weights = read_weights(sample_weight, len(targets))
        if self.class_weight is not None:
            plain = np.bincount(given.targets, given_weights)
            factors = np.bincount(given.targets, given.weights) / np.where(plain > 0, plain, 1)
            weights = factors[targets] * (1 if weights is None else weights)
        if not (usable := (targets >= 0) & (weights is None or weights > 0)).any():
            raise InputError("No validation row has a class that occurs in training. Use the same labels in both.")
        return Rows(X, targets, weights).where(usable)


class MLPRegressor(RegressorMixin, BaseMLP):
    """A multi-layer perceptron with the squared error, which scales its own inputs and target.

    The settings are those of `MLPClassifier`, except that there is no dropout unless it is asked for.
    """

    saved_attributes = (*BaseMLP.saved_attributes, "target_mean_", "target_scale_")

    def __init__(
        self,
        hidden: int | Sequence[int] | None = None,
        *,
        activation: Choice = "relu",
        dropout: float | None = None,
        optimiser: str = "adamw",
        learning_rate: float | None = None,
        weight_decay: float | None = None,
        batch_size: int | None = None,
        epochs: int | None = None,
        steps: int | None = None,
        patience: int | None = None,
        validation_fraction: float = 0.1,
        time_budget: float | None = None,
        device: str = "auto",
        random_state: int | None = 0,
    ) -> None:
        self.hidden = hidden
        self.activation = activation
        self.dropout = dropout
        self.optimiser = optimiser
        self.learning_rate = learning_rate
        self.weight_decay = weight_decay
        self.batch_size = batch_size
        self.epochs = epochs
        self.steps = steps
        self.patience = patience
        self.validation_fraction = validation_fraction
        self.time_budget = time_budget
        self.device = device
        self.random_state = random_state

    def fit(
        self,
        X: Inputs | ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        X_val: Inputs | ArrayLike | None = None,
        y_val: ArrayLike | None = None,
        sample_weight_val: ArrayLike | None = None,
        *,
        checkpoints: Checkpoints = NO_CHECKPOINTS,
    ) -> Self:
        seed, deadline = self._begin()
        given = _numbers(self._read(X, first=True), y, sample_weight)
        validation = None if X_val is None else _numbers(self._read(X_val), y_val, sample_weight_val)
        rows, validation = self._parts(given, validation, seed, classes=False)
        self.target_mean_ = float(np.average(rows.targets, weights=rows.weights))
        spread = np.sqrt(np.average((rows.targets - self.target_mean_) ** 2, weights=rows.weights))
        self.target_scale_ = float(spread) if np.ptp(rows.targets) else 0.0

        def standardised(part: Rows) -> Rows:
            targets = (part.targets - self.target_mean_) / (self.target_scale_ or 1)
            return replace(part, targets=targets.astype(np.float32))

        self._train(
            standardised(rows),
            validation and standardised(validation),
            outputs=1,
            loss=_squared_error,
            untrained_loss=1,
            usual_dropout=0,
            picks_by_accuracy=False,
            seed=seed,
            deadline=deadline,
            checkpoints=checkpoints,
        )
        for name in self.history_.keys() - {"epoch"}:
            self.history_[name] = [loss * self.target_scale_**2 for loss in self.history_[name]]
        return self

    def predict(self, X: Inputs | ArrayLike) -> np.ndarray:
        return self._scores(X)[:, 0] * self.target_scale_ + self.target_mean_


def _numbers(X: Inputs, y: ArrayLike | None, sample_weight: ArrayLike | None) -> Rows:
    targets = read_targets(X, y, float)
    return Rows(X, targets, read_weights(sample_weight, len(targets)))


def _squared_error(outputs: Tensor, targets: Tensor, weights: Tensor | None) -> Tensor:
    errors = torch.square(outputs[:, 0] - to_device_of(outputs, targets))
    return (errors if weights is None else errors * to_device_of(errors, weights)).mean()
