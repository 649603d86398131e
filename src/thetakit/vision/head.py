"""The linear head on a backbone's vectors, with its penalty chosen by cross-validation.

The objective is the weighted mean loss plus alpha/2 times the squared weights, on standardised features whose variances
sum to 1. The features are turned to their principal axes once. There the objective is nearly round after scaling each
axis, so L-BFGS needs a few dozen steps, and all the folds take those steps together in one matrix product.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal, Self

import numpy as np
from scipy import linalg, optimize, special

from thetakit.core.seeds import generator
from thetakit.core.threads import parallel_map, serial_blas, spans
from thetakit.linear.inputs import Folds, read_folds
from thetakit.metrics.statistics import fit_temperature

# One class a picture, any number of labels a picture, or a number.
Task = Literal["classes", "labels", "number"]
# Rows to train on, and rows to judge by.
Fold = tuple[np.ndarray, np.ndarray]

# Penalties are these over the number of pictures, times a power of the step.
_USUAL_PENALTY = {"classes": 0.02, "labels": 0.02, "number": 0.3}
_PENALTY_STEP, _MOST_PENALTY_STEPS = 4.0, 8
# A penalty that lowers the held-out loss by a smaller share is no better.
_LEAST_GAIN = 1e-3
# Below its usual penalty a classifier takes far longer to fit and seldom changes a class, so it must gain more.
_LEAST_GAIN_WHEN_SURE = 0.03
# So many held-out pictures tell penalties apart. Further folds are only fitted for the penalty that won.
_ENOUGH_HELD_OUT = 1500
_FOLDS, _FEWEST_TO_CROSS_VALIDATE = 5, 20
_MOST_ITERATIONS = 200
_HINGE_CORNER = 0.25
_ROWS_A_BLOCK = 4096
# Each task holds a gradient of its own.
_ROWS_A_TASK, _MOST_TASKS = 500, 16


@dataclass(frozen=True, eq=False)
class HeadProblem:
    task: Task
    # Class numbers, an N×C boolean matrix, or numbers.
    targets: np.ndarray
    outputs: int
    sample_weight: np.ndarray
    # The rows that the final head is fitted on.
    rows: np.ndarray
    folds: Sequence[Fold]
    hinge: bool = False
    # None to choose it.
    alpha: float | None = None

    def restricted_to(self, kept: np.ndarray) -> Self:
        """For the sorted rows `kept` alone, numbered anew."""

        def among(rows: np.ndarray) -> np.ndarray:
            return np.searchsorted(kept, rows[np.isin(rows, kept)])

        folds = [(among(train), among(held)) for train, held in self.folds]
        folds = [(train, held) for train, held in folds if len(train) and len(held)]
        targets, weights = self.targets[kept], self.sample_weight[kept]
        return replace(self, targets=targets, sample_weight=weights, rows=among(self.rows), folds=folds)

    def with_copies(self, copies: int) -> Self:
        """With that many further sets of all rows, which train beside their originals and are never held out."""

        def all_of(rows: np.ndarray) -> np.ndarray:
            return np.concatenate([rows + number * len(self.targets) for number in range(copies + 1)])

        targets, weights = (np.concatenate([column] * (copies + 1)) for column in (self.targets, self.sample_weight))
        folds = [(all_of(train), held) for train, held in self.folds]
        return replace(self, targets=targets, sample_weight=weights, rows=all_of(self.rows), folds=folds)


@dataclass(frozen=True, eq=False)
class Head:
    # Outputs × (1 + features), with the bias first, for the features as they were given.
    weights: np.ndarray
    alpha: float
    # N × outputs scores, each from a head that did not see the row. NaN where no fold held it out.
    held_out_scores: np.ndarray
    # After calibration. NaN without folds.
    held_out_loss: float
    # The held-out loss of each penalty that was tried.
    path: dict[float, float]


class HeadSearch:
    """Finds the penalty for one matrix of features, which it overwrites. `fitted` then gives the head."""

    def __init__(self, features: np.ndarray, problem: HeadProblem, start: float | None = None) -> None:
        self._problem = problem
        self._axes = _PrincipalAxes(features)
        self._targets, self._offset, self._unit = _coded_targets(problem)
        enough = np.searchsorted(np.cumsum([len(held) for _, held in problem.folds[::-1]]), _ENOUGH_HELD_OUT) + 1
        self._folds = list(problem.folds[-int(enough) :])
        self._solutions: dict[float, np.ndarray] = {}
        self.path: dict[float, float] = {}
        self.alpha = problem.alpha or start or _USUAL_PENALTY[problem.task] / len(problem.rows)
        if self._folds:
            self._try(self.alpha)
            if problem.alpha is None and not self._walk(_PENALTY_STEP):
                self._walk(1 / _PENALTY_STEP)

    @property
    def loss(self) -> float:
        return self.path.get(self.alpha, np.nan)

    def fitted(self) -> Head:
        problem, solved = self._problem, self._solutions.get(self.alpha)
        others = list(problem.folds[: len(problem.folds) - len(self._folds)])
        trains = [*(train for train, _ in others), problem.rows]
        start = None if solved is None else np.repeat(solved.mean(axis=1, keepdims=True), len(trains), axis=1)
        final = self._solved(trains, self.alpha, start)
        scores = np.full((len(problem.targets), problem.outputs), np.nan)
        if solved is not None:
            scores = self._held_out_scores([*others, *self._folds], np.concatenate([final[:, :-1], solved], axis=1))
        weights = self._axes.original(final[:, -1]) * self._unit
        weights[:, 0] += self._offset
        return Head(weights, self.alpha, scores, self.loss, dict(sorted(self.path.items())))

    def _walk(self, step: float) -> bool:
        """Go on while the loss falls, so that the path ends beyond the chosen penalty. True if it moved."""
        start = self.alpha
        for _ in range(_MOST_PENALTY_STEPS):
            sure = step < 1 and self._sureness(self.alpha * step) > 1
            if not self._try(self.alpha * step) < (1 - (_LEAST_GAIN_WHEN_SURE if sure else _LEAST_GAIN)) * self.loss:
                break
            self.alpha *= step
        return self.alpha != start

    def _sureness(self, alpha: float) -> float:
        """How many times weaker than usual a classifier's penalty is, and at least 1."""
        task = self._problem.task
        return 1.0 if task == "number" else max(1.0, _USUAL_PENALTY[task] / len(self._problem.rows) / alpha)

    def _try(self, alpha: float) -> float:
        solution = self._solved([train for train, _ in self._folds], alpha, self._solutions.get(self.alpha))
        self._solutions[alpha] = solution
        self.path[alpha] = held_out_loss(self._problem, self._held_out_scores(self._folds, solution))
        return self.path[alpha]

    def _held_out_scores(self, folds: Sequence[Fold], solution: np.ndarray) -> np.ndarray:
        scores = np.full((len(self._targets), self._problem.outputs), np.nan)
        for number, (_, held) in enumerate(folds):
            scores[held] = self._axes.coordinates[held] @ solution[1:, number] + solution[0, number]
        return scores * self._unit + self._offset

    def _solved(self, trains: Sequence[np.ndarray], alpha: float, start: np.ndarray | None) -> np.ndarray:
        """(1 + axes) × fits × outputs weights, a fit for each set of rows."""
        coordinates, problem = self._axes.coordinates, self._problem
        shares = np.zeros((len(coordinates), len(trains)), np.float32)
        for number, rows in enumerate(trains):
            shares[rows, number] = problem.sample_weight[rows] / max(problem.sample_weight[rows].sum(), 1e-300)
        shape = (1 + coordinates.shape[1], len(trains), problem.outputs)
        # The loss's typical curvature: a well-fitted classifier is sure of most pictures, and flat there. Below the
        # usual penalty it grows surer still, so the loss and its curvature shrink with the penalty. A solver that
        # ignored this would take huge steps along the faintest axes, and stop there because the loss is small.
        size = 1 / self._sureness(alpha)
        curvature = 1.0 if problem.task == "number" else size * 0.1 / problem.outputs
        scale = (curvature * np.r_[1, self._axes.variances] + alpha)[:, None, None] ** -0.5
        # The bias is all but free. Its slight penalty keeps it finite for a class that a fold lacks.
        penalties = alpha * np.r_[1e-4, np.ones(coordinates.shape[1])][:, None, None]

        # They follow from the rows alone, so that the sums are the same on any number of threads.
        blocks = [slice(*span) for span in spans(len(coordinates), min(len(coordinates) // _ROWS_A_TASK, _MOST_TASKS))]

        def loss_and_gradient(flat: np.ndarray, rows: slice) -> tuple[float, np.ndarray]:
            scores = (coordinates[rows] @ flat[1:] + flat[0]).reshape(-1, *shape[1:])
            losses, slopes = _losses_and_slopes(scores, self._targets[rows, None], problem)
            slopes = (slopes * shares[rows, :, None]).reshape(len(scores), -1)
            gradient = np.vstack([slopes.sum(axis=0), (slopes.T @ coordinates[rows]).T])
            return (losses * shares[rows]).sum(dtype=float), gradient.reshape(shape)

        def objective(scaled: np.ndarray) -> tuple[float, np.ndarray]:
            weights = scaled.reshape(shape) * scale
            flat = weights.reshape(shape[0], -1).astype(np.float32)
            losses, gradients = zip(*parallel_map(partial(loss_and_gradient, flat), blocks), strict=True)
            value = sum(losses) + (penalties * weights**2).sum() / 2
            return value, ((sum(gradients) + penalties * weights) * scale).ravel()

        first = np.zeros(shape) if start is None else start / scale
        options = {"maxiter": _MOST_ITERATIONS, "maxcor": 6, "gtol": 3e-4 * size**0.5, "ftol": 1e-7 * size}
        # NumPy's and SciPy's threads would take turns, and each pool spins while the other works.
        with serial_blas():
            result = optimize.minimize(objective, first.ravel(), jac=True, method="L-BFGS-B", options=options)
        return result.x.reshape(shape) * scale


def tuning_folds(given: Folds | None, weights: np.ndarray, targets: np.ndarray, seed: int, draw: bool) -> list[Fold]:
    """The caller's folds, checked. Without any, five stratified ones if they may be drawn."""
    if given is not None:
        return list(read_folds(given, len(targets)) or [])
    if not draw or len(targets) < _FEWEST_TO_CROSS_VALIDATE:
        return []
    order = generator(seed, "tuning").permutation(np.flatnonzero(weights))
    if targets.ndim == 1:
        order = order[np.argsort(targets[order], kind="stable")]
    held = [np.sort(order[number::_FOLDS]) for number in range(_FOLDS)]
    return [(np.setdiff1d(order, rows), rows) for rows in held]


def held_out_loss(problem: HeadProblem, scores: np.ndarray) -> float:
    """Of the rows that have scores: the squared error, or the log loss at the best temperature."""
    rows = np.isfinite(scores[:, 0])
    scores, targets, weights = scores[rows], problem.targets[rows], problem.sample_weight[rows]
    if problem.task == "number":
        losses = (scores[:, 0] - targets) ** 2
    elif problem.task == "labels":
        losses = np.logaddexp(0, np.where(targets, -scores, scores) / temperature(scores, targets)).mean(axis=1)
    else:
        losses = -special.log_softmax(scores / temperature(scores, targets), axis=1)[np.arange(len(scores)), targets]
    return float(losses @ weights / max(weights.sum(), 1e-300))


def temperature(scores: np.ndarray, targets: np.ndarray) -> float:
    """For class numbers, of which -1 is left out, or for a matrix of labels."""
    if targets.ndim == 2:
        return fit_temperature(np.c_[np.zeros(scores.size), scores.ravel()], targets.ravel().astype(int))
    return fit_temperature(scores[targets >= 0], targets[targets >= 0])


class _PrincipalAxes:
    """Standardised features along their principal axes, of which there are no more than pictures."""

    def __init__(self, features: np.ndarray) -> None:
        count, width = features.shape
        self._centre = features.mean(axis=0, dtype=float).astype(np.float32)
        features -= self._centre
        deviations = np.sqrt(np.einsum("ij,ij->j", features, features) / count)
        # A feature that differs only by rounding is left out.
        varies = deviations > 1e-6 * np.abs(self._centre) + 1e-20
        self._scale = np.where(varies, deviations * np.float32(max(varies.sum(), 1) ** 0.5), np.inf)
        features /= self._scale
        values, vectors = linalg.eigh(features @ features.T if count < width else features.T @ features, driver="evd")
        if count < width:
            kept = values > 1e-6 * values[-1] + 1e-20
            values, vectors = values[kept], vectors[:, kept]
            self.coordinates = np.ascontiguousarray(vectors * np.sqrt(values))
            self._axes = features.T @ (vectors / np.sqrt(values))
        else:
            for start in range(0, count, _ROWS_A_BLOCK):
                features[start : start + _ROWS_A_BLOCK] = features[start : start + _ROWS_A_BLOCK] @ vectors
            self.coordinates, self._axes = features, vectors
        self.variances = values.clip(0).astype(float) / count

    def original(self, weights: np.ndarray) -> np.ndarray:
        """Outputs × (1 + features) weights, from (1 + axes) × outputs ones."""
        slopes = (self._axes @ weights[1:]).T / self._scale
        return np.c_[weights[0] - slopes @ self._centre, slopes]


def _coded_targets(problem: HeadProblem) -> tuple[np.ndarray, float, float]:
    """N × outputs targets, and the offset and unit that turn scores back into the numbers' own."""
    targets = problem.targets
    if problem.task == "number":
        offset, unit = float(targets[problem.rows].mean()), float(targets[problem.rows].std()) or 1.0
        return ((targets[:, None] - offset) / unit).astype(np.float32), offset, unit
    matrix = targets if problem.task == "labels" else targets[:, None] == np.arange(problem.outputs)
    return matrix.astype(np.float32), 0.0, 1.0


def _losses_and_slopes(scores: np.ndarray, targets: np.ndarray, problem: HeadProblem) -> tuple[np.ndarray, np.ndarray]:
    """The loss of each row and fit, and its derivative by each score."""
    if problem.task == "number":
        return ((scores - targets) ** 2).sum(axis=2) / 2, scores - targets
    if problem.task == "labels":
        signs = 2 * targets - 1
        if problem.hinge:
            losses, slopes = _rounded_hinge(1 - signs * scores)
            return losses.sum(axis=2), -signs * slopes
        return np.logaddexp(0, -signs * scores).sum(axis=2), special.expit(scores) - targets
    if problem.hinge:
        losses, slopes = _rounded_hinge((1 + scores - (scores * targets).sum(axis=2, keepdims=True)) * (1 - targets))
        return losses.sum(axis=2), slopes - targets * slopes.sum(axis=2, keepdims=True)
    logarithms = special.log_softmax(scores, axis=2)
    return -(logarithms * targets).sum(axis=2), np.exp(logarithms) - targets


def _rounded_hinge(shortfalls: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """max(0, shortfall) with its corner rounded, as L-BFGS needs, and its slope."""
    slopes = np.clip(shortfalls / _HINGE_CORNER, 0, 1)
    return slopes * (shortfalls - slopes * _HINGE_CORNER / 2), slopes
