"""A small neural network for tables, in NumPy: the model with all interactions, which needs no torch."""

from dataclasses import dataclass
from itertools import pairwise
from typing import ClassVar, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from thetakit.core.checks import check_number
from thetakit.core.errors import InputError
from thetakit.core.progress import progress
from thetakit.core.seeds import generator, resolve_seed
from thetakit.core.state import FitSummary, Stateful, Tree
from thetakit.core.threads import serial_blas
from thetakit.linear._objective import Likelihood
from thetakit.linear._predictors import FamilyRegressor, LogOddsClassifier, Targets
from thetakit.linear._solvers.adam import AveragedAdam
from thetakit.linear.encoding import Encoder, compressed_tails
from thetakit.linear.families import Family
from thetakit.linear.inputs import ClassWeight, read_per_row, read_weights

MOST_INPUTS = 5000
_LARGE_FROM_ROWS = 8000
_USUAL_EPOCHS, _USUAL_STEPS = 50, (600, 10_000)
_CHECKS, _PATIENCE = 40, 6
_LEARNING_RATE = 0.006
# Weight decay makes the weights fade over about this many epochs, which is strong where the rows are few.
_EPOCHS_REMEMBERED = 15
_ROWS_AT_ONCE = 4096
# For the learning curve of the training rows.
_ROWS_WATCHED = 1000
# Gradients below this are dropped: their products would be subnormal numbers, which are a hundred times as slow.
_NEGLIGIBLE = 1e-12
# Far off, a log link's gradient is exponentially large, and one row would throw the whole network.
_STEEPEST = 30

# Outputs × inputs, and a bias for each output.
Layer = tuple[np.ndarray, np.ndarray]


@dataclass(frozen=True, eq=False)
class _Rows:
    """Rows × numbers; and rows × categories, as the input that each level sets, or -1 for an unseen one."""

    numbers: np.ndarray
    levels: np.ndarray
    encoder: Encoder

    @classmethod
    def of(cls, frame: pd.DataFrame, encoder: Encoder, *, quiet: bool) -> "_Rows":
        numbers, codes = encoder.standardised(frame, quiet=quiet)
        levels = np.where(codes.T < 0, -1, codes.T + encoder.starts[:-1])
        return cls(np.ascontiguousarray(compressed_tails(numbers).T), levels, encoder)

    def inputs(self, rows: np.ndarray | slice) -> np.ndarray:
        """An unseen level is the average of its column's levels."""
        numbers, levels, starts = self.numbers[rows], self.levels[rows], self.encoder.starts
        # An unseen level sets the spare last column.
        inputs = np.zeros((len(numbers), starts[-1] + 1), np.float32)
        inputs[:, : starts[0]] = numbers
        np.put_along_axis(inputs, levels, 1, axis=1)
        for at in np.flatnonzero((levels < 0).any(axis=0)):
            inputs[levels[:, at] < 0, starts[at] : starts[at + 1]] = self.encoder.shares[at]
        return inputs[:, :-1]

    def outputs(self, layers: list[Layer]) -> np.ndarray:
        """Outputs × rows."""
        parts = (slice(first, first + _ROWS_AT_ONCE) for first in range(0, max(len(self.numbers), 1), _ROWS_AT_ONCE))
        return np.vstack([_activations(layers, self.inputs(rows))[-1] for rows in parts]).T.astype(float)


class _Network(Stateful, BaseEstimator):
    """Two hidden layers of rectified linear units. X is a DataFrame, and may have categories and missing values."""

    saved_attributes: ClassVar[tuple[str, ...]] = ("layers_", "history_", "best_epoch_")

    width: int | None
    epochs: float | None
    random_state: int | None

    encoder_: Encoder
    # The last one gives the scores.
    layers_: list[Layer]
    history_: dict[str, list[float]]
    best_epoch_: float

    def fit_summary(self) -> FitSummary:
        settings = {"epochs": self.best_epoch_, "width": len(self.layers_[0][1])}
        return FitSummary(self.history_, self.best_epoch_, refit_settings=settings)

    def _fit(self, X: pd.DataFrame, targets: Targets, validation: tuple[pd.DataFrame, Targets] | None) -> None:
        check_number("width", self.width, at_least=1, at_most=4096, whole=True, optional=True)
        check_number("epochs", self.epochs, above=0, at_most=100_000, optional=True)
        if not isinstance(X, pd.DataFrame):
            raise InputError("network needs named columns, which a libsvm file lacks. Use --model fm or --model mlp.")
        self.encoder_ = Encoder.fit(X, targets.weights)
        if (inputs := int(self.encoder_.starts[-1])) > MOST_INPUTS:
            raise InputError(
                f"The columns and their levels make {inputs:,} inputs, and network takes {MOST_INPUTS:,}. "
                "Use --model fm or --model mlp, or leave out the category with the most levels."
            )
        held = validation and (_Rows.of(validation[0], self.encoder_, quiet=True), validation[1].likelihood())
        # The matrices are too small for threads to gain, and one thread gives the same weights on any budget.
        with serial_blas():
            self._train(_Rows.of(X, self.encoder_, quiet=True), targets.likelihood(), held)

    def _train(self, rows: _Rows, likelihood: Likelihood, held: tuple[_Rows, Likelihood] | None) -> None:
        """Keeps the weights that did best on `held`, or else the last."""
        rng, is_large = generator(resolve_seed(self.random_state), "network"), likelihood.rows >= _LARGE_FROM_ROWS
        width, batch_size = self.width or (192 if is_large else 96), min(256 if is_large else 128, likelihood.rows)
        steps_an_epoch = likelihood.rows / batch_size
        steps = self.epochs * steps_an_epoch if self.epochs else np.clip(_USUAL_EPOCHS * steps_an_epoch, *_USUAL_STEPS)
        checked_at = np.unique(np.ceil(np.linspace(0, steps, _CHECKS + 1)[1:]))

        sizes = [int(self.encoder_.starts[-1]), width, width, likelihood.outputs]
        parameters, gradient = np.zeros((2, sum((a + 1) * b for a, b in pairwise(sizes))), np.float32)
        layers, gradients = _as_layers(parameters, sizes), _as_layers(gradient, sizes)
        # The last layer starts at zero, and so the network starts as the model of the intercept alone.
        for (weights, _), inputs in zip(layers, (len(self.encoder_.columns), width), strict=False):
            weights[:] = rng.normal(0, inputs**-0.5, weights.shape)
        optimiser = AveragedAdam(parameters, _LEARNING_RATE, decay=1 / (_EPOCHS_REMEMBERED * steps_an_epoch))
        loss, some = _BatchLoss(likelihood), rng.permutation(likelihood.rows)[:_ROWS_WATCHED]
        watched = _Rows(rows.numbers[some], rows.levels[some], self.encoder_), likelihood.take(some)

        self.history_ = {"epoch": [], "train_loss": [], **({"validation_loss": []} if held else {})}
        order, best_loss, best_check = np.empty(0, np.intp), np.inf, 0
        with progress("Training the network", len(checked_at)) as advance, np.errstate(all="ignore"):
            for check, step in enumerate(checked_at, start=1):
                while optimiser.steps < step:
                    if len(order) < batch_size:
                        order = np.concatenate([order, rng.permutation(likelihood.rows)])
                    batch, order = order[:batch_size], order[batch_size:]
                    activations = _activations(layers, rows.inputs(batch))
                    _backpropagate(layers, activations, loss.slopes(batch, activations[-1]), gradients)
                    optimiser.step(gradient)
                averaged, epoch = loss.as_scores(_as_layers(optimiser.average, sizes)), optimiser.steps / steps_an_epoch
                held_loss = _mean_deviance(held[1], held[0].outputs(averaged)) if held else np.nan
                self.history_["epoch"].append(epoch)
                self.history_["train_loss"].append(_mean_deviance(watched[1], watched[0].outputs(averaged)))
                if held:
                    self.history_["validation_loss"].append(held_loss)
                if check == 1 or not held or held_loss < best_loss:
                    self.layers_, self.best_epoch_, best_loss, best_check = averaged, epoch, held_loss, check
                advance()
                if check - best_check >= _PATIENCE and self.epochs is None:
                    break

    def _scores(self, X: pd.DataFrame) -> np.ndarray:
        """In float64, where a row's result does not hang on the rows that it is computed with."""
        check_is_fitted(self)
        layers = [(weights.astype(float), bias) for weights, bias in self.layers_]
        return _Rows.of(X, self.encoder_, quiet=False).outputs(layers)

    def saved_state(self) -> Tree:
        return super().saved_state() | {"layers_": list(map(list, self.layers_)), "encoder_": self.encoder_.state()}

    def restore_state(self, state: Tree) -> None:
        super().restore_state(state)
        self.encoder_ = Encoder.from_state(state["encoder_"])


class NetworkRegressor(FamilyRegressor, _Network):
    """`link(E[y])` is the output of a small network.

    family, power, theta, link: as for `GLM`.
    width: the units in each hidden layer; 96, or 192 from 8,000 rows up.
    epochs: the length of training; about 50, or until the loss on `X_val` stops falling.
    """

    def __init__(
        self,
        family: Family | str = "gaussian",
        *,
        power: float | None = None,
        theta: float | None = None,
        link: str | None = None,
        width: int | None = None,
        epochs: float | None = None,
        random_state: int | None = 0,
    ) -> None:
        self.family = family
        self.power = power
        self.theta = theta
        self.link = link
        self.width = width
        self.epochs = epochs
        self.random_state = random_state

    def fit(
        self,
        X: pd.DataFrame,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        offset: ArrayLike | None = None,
        *,
        X_val: pd.DataFrame | None = None,
        y_val: ArrayLike = (),
        sample_weight_val: ArrayLike | None = None,
        offset_val: ArrayLike | None = None,
    ) -> Self:
        self.family_, targets = self._read_targets(X, y, sample_weight, offset)
        validation = None
        if X_val is not None:
            validation = X_val, _held_out(targets, np.asarray(y_val, float), sample_weight_val, offset_val)
        self._fit(X, targets, validation)
        return self


class NetworkClassifier(LogOddsClassifier, _Network):
    """The log odds are the output of a small network.

    class_weight: "balanced", or a weight for each class.

    The other settings are those of `NetworkRegressor`.
    """

    def __init__(
        self,
        *,
        class_weight: ClassWeight = None,
        width: int | None = None,
        epochs: float | None = None,
        random_state: int | None = 0,
    ) -> None:
        self.class_weight = class_weight
        self.width = width
        self.epochs = epochs
        self.random_state = random_state

    def fit(
        self,
        X: pd.DataFrame,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        offset: ArrayLike | None = None,
        *,
        X_val: pd.DataFrame | None = None,
        y_val: ArrayLike = (),
        sample_weight_val: ArrayLike | None = None,
        offset_val: ArrayLike | None = None,
    ) -> Self:
        self.classes_, targets = self._read_targets(X, y, sample_weight, offset)
        validation = None
        if X_val is not None:
            codes, plain = pd.Index(self.classes_).get_indexer(y_val), read_weights(sample_weight, len(X))
            # Each class is weighed as it is in training, and one that training lacks not at all.
            numbered = targets.y.astype(np.intp)
            factors = np.bincount(numbered, targets.weights) / np.maximum(np.bincount(numbered, plain), 1e-300)
            weights = np.append(factors, 0)[codes] * (1 if sample_weight_val is None else np.asarray(sample_weight_val))
            validation = X_val, _held_out(targets, codes.clip(0).astype(targets.y.dtype), weights, offset_val)
        self._fit(X, targets, validation)
        return self


class _BatchLoss:
    """The network's outputs count from the intercepts in units of the scores, so that one learning rate suits all."""

    def __init__(self, likelihood: Likelihood) -> None:
        self.likelihood, self.unit, self.intercepts = likelihood, likelihood.score_unit, likelihood.null_intercepts
        self.weights = likelihood.row_weights / likelihood.row_weights.mean()
        first_slopes = likelihood.loss.derivatives(likelihood.y, likelihood.scores(self.intercepts))[1]
        self.typical_slope = float(np.sqrt(np.square(first_slopes).sum(axis=0).mean())) or 1.0

    def slopes(self, batch: np.ndarray, outputs: np.ndarray) -> np.ndarray:
        """The gradient by the batch × outputs `outputs`, up to a constant factor."""
        likelihood, y, weights = self.likelihood, self.likelihood.y[batch], self.weights[batch]
        scores = self.intercepts[:, None] + self.unit * outputs.T.astype(float)
        if likelihood.offset is not None:
            scores += likelihood.offset[batch]
        slopes = np.nan_to_num(likelihood.loss.derivatives(y, scores)[1] / self.typical_slope)
        # No target of a long tail is cut short, only a prediction that is far too high or has overflowed.
        slopes = np.clip(slopes, -1e6, _STEEPEST) * weights / len(batch)
        slopes[np.abs(slopes) < _NEGLIGIBLE] = 0
        return slopes.T.astype(np.float32)

    def as_scores(self, layers: list[Layer]) -> list[Layer]:
        """A copy whose last layer gives the scores themselves."""
        *hidden, (weights, bias) = layers
        last = self.unit * weights.astype(float), self.unit * bias.astype(float) + self.intercepts
        return [*((weights.copy(), bias.copy()) for weights, bias in hidden), last]


def _held_out(training: Targets, y: np.ndarray, weights: ArrayLike | None, offset: ArrayLike | None) -> Targets:
    return Targets(training.loss, y, read_weights(weights, len(y)), read_per_row(offset, len(y), "offset_val"))


def _mean_deviance(held: Likelihood, scores: np.ndarray) -> float:
    scores = scores if held.offset is None else scores + held.offset
    return float(
        np.nan_to_num(np.average(held.loss.deviance(held.y, scores).ravel(), weights=held.weights), nan=np.inf)
    )


def _as_layers(flat: np.ndarray, sizes: list[int]) -> list[Layer]:
    """Views of one vector, which the optimiser can then update at once."""
    layers, first = [], 0
    for inputs, outputs in pairwise(sizes):
        weights, bias = np.split(flat[first : first + (inputs + 1) * outputs], [inputs * outputs])
        layers.append((weights.reshape(outputs, inputs), bias))
        first += (inputs + 1) * outputs
    return layers


def _activations(layers: list[Layer], inputs: np.ndarray) -> list[np.ndarray]:
    """The inputs, what each hidden layer makes of them, and the outputs."""
    activations = [inputs]
    for number, (weights, bias) in enumerate(layers, start=1):
        values = activations[-1] @ weights.T
        values += bias
        activations.append(np.maximum(values, 0, out=values) if number < len(layers) else values)
    return activations


def _backpropagate(
    layers: list[Layer], activations: list[np.ndarray], slopes: np.ndarray, gradients: list[Layer]
) -> None:
    """Fill `gradients` from the `slopes` of the loss by the outputs."""
    for at in reversed(range(len(layers))):
        np.matmul(slopes.T, activations[at], out=gradients[at][0])
        slopes.sum(axis=0, out=gradients[at][1])
        if at:
            slopes = slopes @ layers[at][0]
            slopes *= activations[at] > 0
