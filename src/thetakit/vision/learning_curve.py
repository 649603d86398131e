"""The error against the number of labels, which says whether labelling more pictures would help."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from thetakit.data.split import Splitter
from thetakit.vision.neighbours import Normaliser, chunks

_HALVINGS, _FOLDS = 4, 5
# So many held-out pictures place a point closely enough.
_ENOUGH_HELD_OUT = 3000
_FEWEST_LABELS = 8
# One-sided, at 95%.
_STANDARD_ERRORS = 1.645
_RIDGE_PENALTY = 0.5


@dataclass(frozen=True)
class LearningCurve:
    """From the fewest labels to the most. Each point has about twice the labels of the one before."""

    labels: Sequence[int]
    errors: Sequence[float]
    standard_errors: Sequence[float]
    # Of the fall in the error for each doubling, over the last two. Every point is scored on the same pictures, so
    # this is far smaller than the points' own standard errors suggest.
    fall_standard_error: float

    @property
    def fall(self) -> float:
        """What each of the last two doublings of the labels took off the error."""
        return (self.errors[-3] - self.errors[-1]) / 2

    @property
    def still_falling(self) -> bool:
        return self.fall > _STANDARD_ERRORS * self.fall_standard_error

    @property
    def largest_likely_fall(self) -> float:
        return self.fall + _STANDARD_ERRORS * self.fall_standard_error


def learning_curve(
    losses: Callable[[np.ndarray, np.ndarray], np.ndarray], splitter: Splitter, rows: np.ndarray
) -> LearningCurve | None:
    """Cross-validated on `rows`. None where the labels are too few for three points.

    `losses(train, held)` fits on the first rows and gives the loss of each of the second.
    """
    if (folds := splitter.tuning_folds(rows, _FOLDS)) is None:
        return None
    # Folds by time grow, and only the last one has nearly all the labels.
    count = 1 if splitter.times is not None else math.ceil(_ENOUGH_HELD_OUT * len(folds) / len(rows))
    folds = [(rows[train], rows[held]) for train, held in folds[-count:]]
    classes = 1 if splitter.strata is None else len(pd.unique(splitter.strata[rows]))
    smallest = min(len(train) for train, _ in folds)
    shares = [0.5**step for step in range(_HALVINGS, -1, -1) if smallest * 0.5**step >= max(_FEWEST_LABELS, classes)]
    # What a hold-out leaves has every class and only whole groups.
    subsets = [[splitter.hold_out(train, 1 - share, "learning curve")[0] for share in shares] for train, _ in folds]
    counts = np.array([[len(subset) for subset in own] for own in subsets], int).reshape(len(folds), -1)
    if len(shares) < 3 or not counts.all() or (np.diff(counts.mean(axis=0)) < 1).any():
        return None
    found = [[losses(subset, held) for subset in own] for own, (_, held) in zip(subsets, folds, strict=True)]
    table, held_groups = np.hstack(found).T, np.concatenate([splitter.units[held] for _, held in folds])
    return LearningCurve(
        np.mean(counts, axis=0).round().astype(int).tolist(),
        table.mean(axis=0).tolist(),
        [_standard_error(column, held_groups) for column in table.T],
        _standard_error((table[:, -3] - table[:, -1]) / 2, held_groups),
    )


def ridge_losses(vectors: np.ndarray, targets: np.ndarray) -> Callable[[np.ndarray, np.ndarray], np.ndarray]:
    """`losses` for `learning_curve`, by ridge regression: nearly as accurate as a model's own head, and solved at once.

    For class codes or a boolean label matrix the loss is 1 for a mistake, and for floats it is the miss.
    """
    normalise, is_class = Normaliser.fit(vectors), targets.dtype.kind in "iu"

    def coded(rows: np.ndarray) -> np.ndarray:
        if is_class:
            return (targets[rows, None] == np.arange(targets.max() + 1)).astype(np.float32)
        return targets[rows].reshape(len(rows), -1).astype(float)

    def losses(train: np.ndarray, held: np.ndarray) -> np.ndarray:
        mean = np.sum([coded(rows).sum(axis=0) for rows in chunks(train)], axis=0) / len(train)
        if len(train) < vectors.shape[1]:
            points = normalise(vectors[train])
            weights = points.T @ _ridge_solution(points @ points.T, coded(train) - mean)
        else:
            gram, moments = np.zeros((vectors.shape[1],) * 2), np.zeros((vectors.shape[1], len(mean)))
            for rows in chunks(train):
                points = normalise(vectors[rows])
                gram += points.T @ points
                moments += points.T @ (coded(rows) - mean)
            weights = _ridge_solution(gram, moments)
        estimates = np.concatenate([normalise(vectors[rows]) @ weights + mean for rows in chunks(held)])
        if is_class:
            return 1.0 * (estimates.argmax(axis=1) != targets[held])
        if targets.ndim == 2:
            return 1.0 * ((estimates > 0.5) != targets[held]).any(axis=1)
        return np.abs(estimates[:, 0].clip(targets[train].min(), targets[train].max()) - targets[held])

    return losses


def _ridge_solution(gram: np.ndarray, right: np.ndarray) -> np.ndarray:
    gram[np.diag_indices_from(gram)] += _RIDGE_PENALTY
    return np.linalg.solve(gram, right.astype(gram.dtype))


def _standard_error(values: np.ndarray, groups: np.ndarray) -> float:
    """Of the mean, where the values of one group may move together."""
    sums = np.bincount(np.unique(groups, return_inverse=True)[1], values - values.mean())
    return float(np.sqrt(np.square(sums).sum() * len(sums) / max(len(sums) - 1, 1)) / len(values))
