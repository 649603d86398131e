"""A candidate's results on its folds, and how those of two candidates are compared."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pandas as pd

from thetakit.core.errors import ignoring
from thetakit.core.state import Estimator, FitSummary
from thetakit.evaluation.evaluator import Evaluator, sampling_of
from thetakit.evaluation.models import Settings
from thetakit.evaluation.predictions import HeldOut, pooled
from thetakit.evaluation.scores import Estimate, higher_is_better
from thetakit.metrics.statistics import Sampling, ends
from thetakit.pipeline.fitting import Candidate
from thetakit.runs.portable import without_folders
from thetakit.runs.record import RecordedWarning, Trial

_PARTS = 5


@dataclass(frozen=True, eq=False)
class FoldResult:
    score: float
    held: HeldOut | None
    held_rows: np.ndarray
    fit: FitSummary
    warnings: Sequence[RecordedWarning]


@dataclass(frozen=True, eq=False)
class Attempt:
    """One candidate with one choice of settings, fitted to each fold."""

    candidate: Candidate
    settings: Settings
    results: list[FoldResult] = field(default_factory=list)
    # Of many folds, only the last one's is kept, unless they are to be averaged.
    estimators: list[Estimator] = field(default_factory=list)
    # Whether it was scored on a fold of its own, because it gives no out-of-fold predictions as its rivals do.
    on_own_fold: bool = False

    @property
    def mean(self) -> float:
        """Of the selection metric. NaN if nothing was held out."""
        return float(np.mean([result.score for result in self.results]))

    @cached_property
    def held(self) -> HeldOut | None:
        parts = [result.held for result in self.results if result.held is not None]
        return pooled(parts) if parts else None

    @property
    def rows(self) -> np.ndarray | None:
        """The row that each entry of `held` is for, where there is one entry a sample."""
        rows = np.concatenate([result.held_rows for result in self.results])
        return rows if self.held is not None and len(self.held) == len(rows) else None


def held_by_both(attempt: Attempt, other: Attempt) -> tuple[HeldOut, HeldOut] | None:
    ours, theirs = attempt.held, other.held
    if ours is None or theirs is None:
        return None
    if attempt.rows is None or other.rows is None or np.array_equal(attempt.rows, other.rows):
        return ours, theirs
    _, our_rows, their_rows = np.intersect1d(attempt.rows, other.rows, return_indices=True)
    return (ours.take(our_rows), theirs.take(their_rows)) if len(our_rows) else None


def as_trial(attempt: Attempt) -> Trial:
    candidate, scores = attempt.candidate, [result.score for result in attempt.results]
    settings, scored = without_folders(attempt.settings), len(attempt.held or ())
    return Trial(candidate.spec.name, settings, scores, attempt.mean, candidate.label, scored=scored)


def is_ahead(score: float, other: float, metric: str) -> bool:
    if np.isnan(other):
        return not np.isnan(score)
    if math.isclose(score, other):
        return False
    return score > other if higher_is_better(metric) else score < other


def mean_with_interval(attempt: Attempt, evaluator: Evaluator) -> Estimate:
    """The folds' mean, with the interval of all their predictions together."""
    if (held := attempt.held) is None:
        return Estimate(None)
    statistic = evaluator.statistic(evaluator.selection_metric, held)
    with ignoring("undefined-metric"):
        low, high = ends(statistic, fold_sampling(held))
    return Estimate.of(attempt.mean, min(low, attempt.mean), max(high, attempt.mean))


def fold_sampling(held: HeldOut) -> Sampling:
    # Repeated folds predict each sample several times, which is no more evidence about other samples.
    if held.groups is None and held.keys is not None and len(np.unique(held.keys)) < len(held):
        return Sampling(groups=held.keys)
    return sampling_of(held)


def chosen_without_themselves(entrants: Sequence[HeldOut], evaluator: Evaluator) -> HeldOut:
    """Each fifth of the samples as predicted by the entrant that is best on the others."""
    first, metric = entrants[0], evaluator.selection_metric
    units = np.arange(len(first)) if first.groups is None else pd.factorize(first.groups)[0]
    if len(entrants) == 1 or not units.any():
        return first
    parts = []
    for part in np.unique(units % _PARTS):
        own, others = np.flatnonzero(units % _PARTS == part), np.flatnonzero(units % _PARTS != part)
        scores = [evaluator.statistic(metric, held.take(others)).value for held in entrants]
        parts.append(entrants[int(np.argmax(scores) if higher_is_better(metric) else np.argmin(scores))].take(own))
    return pooled(parts)
