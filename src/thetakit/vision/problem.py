"""What the heads on a backbone are asked to learn, and the losses that they share."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, Self

import numpy as np
from scipy import special

from thetakit.core.seeds import generator
from thetakit.data.split import Fold, Splitter

# One class a picture, any number of labels a picture, or a number.
Task = Literal["classes", "labels", "number"]

_FOLDS, _FEWEST_TO_CROSS_VALIDATE = 5, 20


@dataclass(frozen=True, eq=False)
class Problem:
    task: Task
    # Class numbers, an N×C boolean matrix, or numbers.
    targets: np.ndarray
    outputs: int
    sample_weight: np.ndarray
    # The rows that the final heads are fitted on. Any other row only validates.
    rows: np.ndarray
    folds: Sequence[Fold]
    seed: int = 0
    # The place of each class on its scale, if the classes are ordered.
    grades: np.ndarray | None = None
    # The last so many rows are changed copies of the others.
    copies: int = 0

    @cached_property
    def matrix(self) -> np.ndarray:
        """The targets as N × outputs: ones and zeros, or a number's distance from `offset` in `unit`s."""
        if self.task == "number":
            return (self.targets[:, None] - self.offset) / self.unit
        is_set = self.targets if self.task == "labels" else self.targets[:, None] == np.arange(self.outputs)
        return is_set.astype(np.float32)

    @property
    def offset(self) -> float:
        return float(self.targets[self.rows].mean()) if self.task == "number" else 0.0

    @property
    def unit(self) -> float:
        return (float(self.targets[self.rows].std()) or 1.0) if self.task == "number" else 1.0

    @cached_property
    def weights(self) -> np.ndarray:
        """The samples' weights, with a mean of 1 over the training rows."""
        return self.sample_weight / (self.sample_weight[self.rows].mean() or 1.0)

    @property
    def validation_rows(self) -> np.ndarray:
        return np.setdiff1d(np.arange(len(self.targets)), self.rows)

    def in_random_order(self, rows: np.ndarray, power: float = 1.0) -> np.ndarray:
        """Such that every start has one row of each class, and then each in proportion to its size to that `power`."""
        rows = generator(self.seed, "pictures").permutation(rows)
        if self.task != "classes":
            return rows
        place = np.empty(len(rows))
        for label in range(self.outputs):
            members = np.flatnonzero(self.targets[rows] == label)
            place[members] = np.arange(len(members)) / max(len(members), 1) ** power
        return rows[np.argsort(place, kind="stable")]

    def sample(self, size: int, power: float = 1.0) -> np.ndarray:
        """At most `size` rows, sorted. Validation rows have their share in it, and originals come before copies."""
        count = len(self.targets) - self.copies
        validation = self.in_random_order(self.validation_rows)
        validation = validation[: max(size * len(validation) // count, size // 5)]
        training = np.r_[self.in_random_order(self.rows[self.rows < count], power), self.rows[self.rows >= count]]
        return np.union1d(training[: size - len(validation)], validation) if size < len(self.targets) else self._all

    def restricted_to(self, kept: np.ndarray) -> Self:
        """For the sorted rows `kept` alone, numbered anew."""

        def among(rows: np.ndarray) -> np.ndarray:
            return np.searchsorted(kept, rows[np.isin(rows, kept)])

        folds = [(among(train), among(held)) for train, held in self.folds]
        return replace(
            self,
            targets=self.targets[kept],
            sample_weight=self.sample_weight[kept],
            rows=among(self.rows),
            folds=[(train, held) for train, held in folds if len(train) and len(held)],
            copies=int((kept >= len(self.targets) - self.copies).sum()),
        )

    def with_copies(self, sets: int) -> Self:
        """With that many further sets of the training rows, which train beside their originals and never validate."""
        count, rows = len(self.targets), self.rows
        original = np.r_[self._all, np.tile(rows, sets)]

        def with_their_copies(train: np.ndarray) -> np.ndarray:
            return np.flatnonzero(np.isin(original, train))

        return replace(
            self,
            targets=self.targets[original],
            sample_weight=self.sample_weight[original],
            rows=with_their_copies(rows),
            folds=[(with_their_copies(train), held) for train, held in self.folds],
            copies=len(original) - count,
        )

    @property
    def _all(self) -> np.ndarray:
        return np.arange(len(self.targets))


def tuning_folds(
    given: Sequence[Fold] | None, weights: np.ndarray, strata: np.ndarray | None, seed: int, draw: bool
) -> list[Fold]:
    """For an estimator that is used alone: the caller's folds, or else five if they may be drawn."""
    if given is not None:
        return list(given)
    if not draw or len(weights) < _FEWEST_TO_CROSS_VALIDATE:
        return []
    rows = np.flatnonzero(weights)
    folds = Splitter.of_rows(len(weights), seed, strata).tuning_folds(rows, _FOLDS) or ()
    return [(rows[train], rows[held]) for train, held in folds]


def losses_and_slopes(task: Task, scores: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The loss of each row of `scores`, and its derivative by each score. `targets` are rows of `Problem.matrix`."""
    if task == "number":
        return ((scores - targets) ** 2).sum(axis=-1) / 2, scores - targets
    if task == "labels":
        return np.logaddexp(0, (1 - 2 * targets) * scores).sum(axis=-1), special.expit(scores) - targets
    shifted = scores - scores.max(axis=-1, keepdims=True)
    logarithms = shifted - np.log(np.exp(shifted).sum(axis=-1, keepdims=True))
    return -(logarithms * targets).sum(axis=-1), np.exp(logarithms) - targets
