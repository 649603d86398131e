"""The pooled head under the cross-entropy or the hinge loss, for whoever asks for one of them in place of ridge's.

The objective is the weighted mean loss plus alpha/2 times the squared weights, on standardised features whose variances
sum to 1. Along the features' principal axes it is nearly round after scaling each, so L-BFGS needs a few dozen steps.
"""

from collections.abc import Sequence
from typing import Literal

import numpy as np
from scipy import linalg, optimize

from thetakit.core.errors import warn
from thetakit.core.threads import parallel_map, serial_blas
from thetakit.vision.pooled_head import PooledFit, Standardiser, group_weights
from thetakit.vision.problem import Problem, Task, losses_and_slopes

Loss = Literal["cross_entropy", "hinge"]

# How many times weaker a penalty each loss wants than the one that suits ridge regression.
_WEAKENING = {"cross_entropy": 8.0, "hinge": 1.0}
_MOST_ITERATIONS = 1000
_HINGE_CORNER = 0.25


def fit_iteratively(
    features: np.ndarray, widths: Sequence[int], problem: Problem, loss: Loss, alpha: float | None = None
) -> PooledFit:
    """`fit_pooled` under another loss. The groups get the weights that they would have there."""
    standardiser, weights = Standardiser(features, widths), group_weights(features, widths, problem)
    penalty = alpha or 1 / (_WEAKENING[loss] * weights.sum() * len(problem.rows))
    shares = weights / weights.sum()
    coordinates, axes = _principal_axes(standardiser(features, shares))
    trains = [*(train for train, _ in problem.folds), problem.rows]
    with serial_blas():
        *by_fold, final = parallel_map(lambda rows: _solved(coordinates[rows], problem, rows, loss, penalty), trains)
    held_out = np.full(problem.matrix.shape, np.nan)
    for (_, held), solution in zip(problem.folds, by_fold, strict=True):
        held_out[held] = coordinates[held] @ solution[1:] + solution[0]
    return PooledFit(standardiser.original(axes @ final[1:], final[0], shares), held_out, penalty)


def _principal_axes(features: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The features along their principal axes, of which there are no more than pictures, and those axes."""
    wide = len(features) < features.shape[1]
    values, vectors = linalg.eigh(features @ features.T if wide else features.T @ features, driver="evd")
    kept = values > 1e-6 * values[-1] + 1e-20
    axes = features.T @ (vectors[:, kept] / np.sqrt(values[kept])) if wide else vectors[:, kept]
    return features @ axes, axes


def _solved(coordinates: np.ndarray, problem: Problem, rows: np.ndarray, loss: Loss, alpha: float) -> np.ndarray:
    """(1 + axes) × outputs weights."""
    shares = problem.weights[rows] / (problem.weights[rows].sum() or 1.0)
    targets, shape = problem.matrix[rows], (1 + coordinates.shape[1], problem.outputs)
    # Under a weak penalty a classifier grows sure of most pictures, so its loss and curvature shrink with the penalty.
    # A solver that ignored this would take huge steps along the faintest axes, and stop because the loss is small.
    size = min(1.0, 50 * alpha * len(rows))
    scale = (0.1 * size / problem.outputs * np.r_[1, coordinates.var(axis=0)] + alpha)[:, None] ** -0.5
    # The bias is all but free. Its slight penalty keeps it finite for a class that a fold lacks.
    penalties = alpha * np.r_[1e-4, np.ones(coordinates.shape[1])][:, None]
    loss_of = _hinge if loss == "hinge" else losses_and_slopes

    def objective(scaled: np.ndarray) -> tuple[float, np.ndarray]:
        weights = scaled.reshape(shape) * scale
        losses, slopes = loss_of(problem.task, coordinates @ weights[1:].astype(np.float32) + weights[0], targets)
        slopes = (slopes * shares[:, None]).astype(np.float32)
        gradient = np.vstack([slopes.sum(axis=0), coordinates.T @ slopes]) + penalties * weights
        return losses @ shares + (penalties * weights**2).sum() / 2, (gradient * scale).ravel()

    options = {"maxiter": _MOST_ITERATIONS, "maxcor": 6, "gtol": 3e-4 * size**0.5, "ftol": 1e-7 * size}
    result = optimize.minimize(objective, np.zeros(shape).ravel(), jac=True, method="L-BFGS-B", options=options)
    if result.nit >= _MOST_ITERATIONS:
        warn("not-converged", f"The head's loss was still falling after {result.nit:,} steps. Give a larger alpha.")
    return result.x.reshape(shape) * scale


def _hinge(task: Task, scores: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`losses_and_slopes` for the hinge loss, with its corner rounded as L-BFGS needs."""
    if task == "labels":
        shortfalls = 1 - (2 * targets - 1) * scores
    else:
        shortfalls = (1 + scores - (scores * targets).sum(axis=1, keepdims=True)) * (1 - targets)
    slopes = np.clip(shortfalls / _HINGE_CORNER, 0, 1)
    losses = (slopes * (shortfalls - slopes * _HINGE_CORNER / 2)).sum(axis=1)
    if task == "labels":
        return losses, (1 - 2 * targets) * slopes
    return losses, slopes - targets * slopes.sum(axis=1, keepdims=True)
