"""The error against the number of labels, which says whether labelling more pictures would help."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from thetakit.core.seeds import generator
from thetakit.vision.neighbours import Normaliser, chunks

_HALVINGS = 4
_FEWEST_LABELS = 8
# One-sided, at 95%.
_STANDARD_ERRORS = 1.645
_RIDGE_PENALTY = 0.5


@dataclass(frozen=True)
class LearningCurve:
    """From the fewest labels to the most. Each point has twice the labels of the one before."""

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
    losses: Callable[[np.ndarray, np.ndarray], np.ndarray],
    strata: np.ndarray,
    folds: Sequence[tuple[np.ndarray, np.ndarray]],
    groups: np.ndarray,
    seed: int = 0,
) -> LearningCurve | None:
    """None where the labels are too few for three points.

    `losses(train, held)` fits on the first rows and gives the loss of each of the second. `strata` and `groups` are
    codes for every row. Each subset keeps the proportions of the strata, and has one of each at least.
    """
    fewest = max(_FEWEST_LABELS, len(np.unique(strata)))
    smallest_fold = min(len(train) for train, _ in folds)
    shares = [0.5**halvings for halvings in range(_HALVINGS, -1, -1) if smallest_fold * 0.5**halvings >= fewest]
    if len(shares) < 3:
        return None
    counts, found = [], []
    for number, (train, held) in enumerate(folds):
        ordered = train[_stratified_order(strata[train], generator(seed, "label curve", number))]
        counts.append([round(share * len(train)) for share in shares])
        found.append(np.column_stack([losses(np.sort(ordered[:count]), held) for count in counts[-1]]))
    table, held_groups = np.concatenate(found), np.concatenate([groups[held] for _, held in folds])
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


def _stratified_order(strata: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """An order that starts with one row of each stratum, and keeps their proportions from there on."""
    shuffled = rng.permutation(len(strata))
    by_stratum = shuffled[np.argsort(strata[shuffled], kind="stable")]
    _, starts, sizes = np.unique(strata[by_stratum], return_index=True, return_counts=True)
    progress = (np.arange(len(strata)) - np.repeat(starts, sizes)) / np.repeat(sizes, sizes)
    return by_stratum[np.argsort(progress, kind="stable")]


def _standard_error(values: np.ndarray, groups: np.ndarray) -> float:
    """Of the mean, where the values of one group may move together."""
    sums = np.bincount(np.unique(groups, return_inverse=True)[1], values - values.mean())
    return float(np.sqrt(np.square(sums).sum() * len(sums) / max(len(sums) - 1, 1)) / len(values))
