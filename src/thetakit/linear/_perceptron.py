"""The perceptron."""

from typing import Any, Self

import numpy as np
from scipy import special
from sklearn.base import ClassifierMixin

from thetakit.core.checks import check_choice, check_number
from thetakit.core.errors import InputError
from thetakit.core.progress import progress
from thetakit.core.seeds import generator, resolve_seed
from thetakit.core.threads import serial_blas
from thetakit.linear._design import Design, SparseDesign
from thetakit.linear._features import build_design, check_finite, column_scales
from thetakit.linear._model import LinearModel
from thetakit.linear.inputs import ClassWeight, read_classes, read_targets, read_weights, weigh_classes
from thetakit.metrics.statistics import fit_temperature

_BLOCK = 128
# Python takes about a second over this many rows, which is less than compiling would.
_STEPS = 100_000
_MOST_CALIBRATED = 5000


class Perceptron(ClassifierMixin, LinearModel):
    """Adds each misjudged row to its class's weights, and stops after an epoch without a mistake.

    epochs: the most passes over the rows; by default 3 to 100, fewer for more rows.
    average: if mistakes remain, keep the mean of the weights over all steps, which is far steadier than the last.
    scale: learn on centred numbers with "standard" or "minmax" scaling, or with None on X as it is. "auto" is
        "standard", with one scale for all pixels or sparse columns. `coef_` is always in X's own units.
    calibrate: False leaves `temperature_` at 1, for a caller that calibrates the confidences on held-out rows.

    With two classes, `coef_` has one row, for `classes_[1]`.
    """

    saved_attributes = (*LinearModel.saved_attributes, "classes_", "temperature_", "n_iter_", "converged_")

    def __init__(
        self,
        *,
        epochs: int | None = None,
        average: bool = True,
        scale: str | None = "auto",
        class_weight: ClassWeight = None,
        calibrate: bool = True,
        random_state: Any = 0,
    ) -> None:
        self.epochs = epochs
        self.average = average
        self.scale = scale
        self.class_weight = class_weight
        self.calibrate = calibrate
        self.random_state = random_state

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """A row's weight sets how often it is shown."""
        check_number("epochs", self.epochs, at_least=1, whole=True, optional=True)
        check_choice("average", self.average, (True, False))
        check_choice("calibrate", self.calibrate, (True, False))
        check_choice("scale", self.scale, ("auto", "standard", "minmax", None))
        classes, codes = read_classes(read_targets(X, y, None))
        weights = weigh_classes(self.class_weight, classes, codes, read_weights(sample_weight, len(codes)))
        weights = np.ones(len(codes)) if weights is None else weights
        X = self._learn_columns(X, weights)
        design, shifts = build_design(X, self.encoder_, centre=bool(self.scale and not self.image_shape_), coded=False)
        check_finite(design)
        centres, scales = self._standards(design, weights / weights.sum())
        shown = _showings(design, weights)
        # Ties go to the class met first, so that what the classes are called decides nothing.
        places = np.argsort(list(dict.fromkeys([*codes[shown].tolist(), *range(len(classes))])))
        theta = self._train(design, places[codes], shown, centres, scales)[places] / scales
        theta[:, 0] -= theta @ centres
        sample = shown[:: -(-len(shown) // _MOST_CALIBRATED)]
        self.temperature_ = fit_temperature(design.take(sample).scores(theta).T, codes[sample])
        if not self.calibrate:
            # The rule gives its weights no natural size, so they take the one at which the scores are log odds.
            theta, self.temperature_ = theta / self.temperature_, 1.0
        theta[:, 0] -= theta @ shifts
        self.classes_ = classes
        self._keep(theta[1:] if len(classes) == 2 else theta)
        return self

    def decision_function(self, X: Any) -> np.ndarray:
        """The score of `classes_[1]`, or with more classes a score for each."""
        scores = self._scores(X)
        return scores[0] if len(scores) == 1 else scores.T

    def predict_proba(self, X: Any) -> np.ndarray:
        """The softmax of the scores, at the temperature that suits the training rows."""
        return special.softmax(self._class_scores(X) / self.temperature_, axis=1)

    def predict(self, X: Any) -> np.ndarray:
        best = self._class_scores(X).argmax(axis=1)
        return self.classes_[best]

    def _class_scores(self, X: Any) -> np.ndarray:
        scores = self._scores(X)
        return (np.vstack([-scores, scores]) if len(scores) == 1 else scores).T

    def _standards(self, design: Design, shares: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """What each column is shifted and divided by. Levels and sparse columns are not shifted."""
        centres, numbers = np.zeros(design.width), slice(1, len(self.encoder_.numeric) + 1 if self.encoder_ else None)
        scales = column_scales(design, shares, self.encoder_, "standard" if self.scale == "auto" else self.scale)
        if self.scale:
            centres[: design.dense_width][numbers] = design.column_sums(shares[None])[0, : design.dense_width][numbers]
        if self.scale == "auto" and (self.image_shape_ or (isinstance(design, SparseDesign) and not self.encoder_)):
            scales[1:] = np.sqrt(np.mean(scales[1:] ** 2)) if self.image_shape_ else 1
        return centres, scales

    def _train(
        self, design: Design, codes: np.ndarray, shown: np.ndarray, centres: np.ndarray, scales: np.ndarray
    ) -> np.ndarray:
        from thetakit.linear._solvers.mistakes import correct_mistakes

        epochs = self.epochs or int(np.clip(_STEPS // len(shown), 3, 100))
        rule = (
            correct_mistakes if epochs * len(shown) > _STEPS else getattr(correct_mistakes, "py_func", correct_mistakes)
        )
        theta, lagged = np.zeros((2, codes.max() + 1, design.width))
        rng, step, errors = generator(resolve_seed(self.random_state), "perceptron"), 0, list[float]()
        with progress("Training the perceptron", epochs) as advance, serial_blas():
            while len(errors) < epochs and errors[-1:] != [0]:
                mistakes = 0
                for rows in np.array_split(rng.permutation(shown), -(-len(shown) // _BLOCK)):
                    used, block = design.take(rows).compact()
                    block -= centres[used]
                    block /= scales[used]
                    some, some_lagged = theta.take(used, axis=1), lagged.take(used, axis=1)
                    mistakes += rule(block, codes[rows], some, some_lagged, step)
                    theta[:, used], lagged[:, used], step = some, some_lagged, step + len(rows)
                errors.append(mistakes / len(shown))
                advance()
        self.n_iter_, self.converged_ = len(errors), not errors[-1]
        self.history_ = {"epoch": list(range(1, len(errors) + 1)), "train_accuracy": [1 - error for error in errors]}
        return theta - lagged / step if self.average and errors[-1] else theta

    def average_of(self, folds: list[Self]) -> Self:
        raise InputError(
            "The perceptron has no single optimum that its folds could be averaged toward. Use --final refit."
        )


def _showings(design: Design, weights: np.ndarray) -> np.ndarray:
    """An epoch's rows, each about as often as its weight. Sorting by content makes a weight of 3 equal three copies."""
    probe = np.random.default_rng(0).normal(size=(1, design.width))
    order = np.argsort(design.scores(probe)[0], kind="stable")
    ends, counted = np.cumsum(weights[order]), np.count_nonzero(weights)
    count = int(np.clip(round(ends[-1]), counted, 10 * counted))
    return order[np.searchsorted(ends, (np.arange(count) + 0.5) * ends[-1] / count)]
