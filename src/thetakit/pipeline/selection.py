"""Choosing a model and its settings on validation data or folds, and fitting the final one. No test data comes here."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any, Literal, Protocol, cast

import numpy as np
from sklearn.base import clone

from thetakit.core.checkpoints import Checkpoints
from thetakit.core.errors import InputError, ThetakitWarning, ignoring, warn, warnings_to
from thetakit.core.progress import say
from thetakit.core.state import Estimator, FitSummary
from thetakit.core.wording import metric_value, settings_text
from thetakit.data.dataset import Dataset
from thetakit.data.split import Fold, Split, default_validation_fraction
from thetakit.evaluation.comparison import paired_test
from thetakit.evaluation.evaluator import Evaluator, sampling_of
from thetakit.evaluation.models import Model, Task
from thetakit.evaluation.predictions import HeldOut, pooled
from thetakit.evaluation.scores import Estimate, higher_is_better
from thetakit.metrics.statistics import Sampling, ends
from thetakit.pipeline.fitting import Fitter, own_out_of_fold
from thetakit.pipeline.job import Candidate
from thetakit.pipeline.options import without_folders
from thetakit.runs.codec import from_tree, to_tree
from thetakit.runs.record import Selection, Trial

# A quicker fold is fitted again on resuming, since saving it would cost a noticeable share of its time.
_KEPT_FROM_SECONDS = 0.2
# A less simple model must lead by about one standard error.
_P_VALUE_OF_A_GAIN = 0.32
# What is said of a fold's rows says nothing about the final model.
_ABOUT_HELD_ROWS = ("unseen-level", "missing-values", "unknown-ids", "out-of-range", "undefined-metric")


class Averages(Protocol):
    def average_of(self, folds: list[Estimator]) -> Estimator: ...


@dataclass(frozen=True, eq=False)
class Search:
    """What to try, and on which rows."""

    task: Task
    candidates: Sequence[Candidate]
    grid: Mapping[str, Sequence[Any]]
    evaluator: Evaluator
    split: Split
    # Without cross-validation, the one fold is the validation set, which the estimator may use too.
    folds: Sequence[Fold]
    cross_validates: bool
    final: Literal["refit", "average"] | None

    @property
    def combinations(self) -> list[dict[str, Any]]:
        names = sorted(self.grid)
        return [dict(zip(names, values, strict=True)) for values in product(*(self.grid[name] for name in names))]

    @property
    def fits(self) -> int:
        return len(self.candidates) * len(self.combinations) * len(self.folds) + (self.final == "refit")


@dataclass(frozen=True, eq=False)
class Selected:
    candidate: Candidate
    estimator: Estimator
    fit: FitSummary
    # The rows that the estimator learnt from.
    rows: np.ndarray
    # Predictions by models that had not learnt from those samples, before calibration; and their rows.
    out_of_fold: HeldOut | None = None
    out_of_fold_rows: np.ndarray | None = None
    # None if there was nothing to compare.
    table: Selection | None = None


@dataclass(frozen=True, eq=False)
class _FoldResult:
    score: float
    held: HeldOut | None
    fit: FitSummary
    # Each as message, code and details.
    warnings: Sequence[tuple[str, str, dict[str, Any]]]


@dataclass(frozen=True, eq=False)
class _Attempt:
    candidate: Candidate
    settings: dict[str, Any]
    results: list[_FoldResult]
    # Empty where the final model does not need them.
    estimators: list[Estimator]

    @property
    def mean(self) -> float:
        return float(np.mean([result.score for result in self.results]))

    @property
    def held(self) -> HeldOut | None:
        parts = [result.held for result in self.results if result.held is not None]
        return pooled(parts) if parts else None


def select(search: Search, dataset: Dataset, checkpoints: Checkpoints) -> Selected:
    fitter, metric = Fitter(dataset, search.split.splitter), search.evaluator.selection_metric
    trials: list[Trial] = []
    winners: list[tuple[int, _Attempt]] = []
    for candidate in search.candidates:
        best: tuple[int, _Attempt] | None = None
        for settings in search.combinations:
            attempt = _attempt(search, fitter, candidate, settings, checkpoints, f"trial{len(trials) + 1}")
            if best is None or _is_ahead(attempt, best[1], metric):
                best = len(trials), attempt
            scores = [result.score for result in attempt.results]
            trials.append(Trial(candidate.spec.name, without_folders(settings), scores, attempt.mean))
        assert best is not None
        winners.append(best)
    position, winner = winners[0]
    for later in winners[1:]:
        if _shows_a_gain(later[1], winner, search.evaluator):
            position, winner = later

    table = None
    if len(trials) > 1 or search.cross_validates:
        if np.isnan(winner.mean):
            warn("undefined-metric", f"{metric} is undefined in some fold, so the folds have no mean score.")
        table = Selection(
            metric, trials, position, _with_interval(winner, search), search.cross_validates, search.final
        )
    return _final(search, fitter, winner, table, checkpoints)


def _final(
    search: Search, fitter: Fitter, winner: _Attempt, table: Selection | None, checkpoints: Checkpoints
) -> Selected:
    spec, rows = winner.candidate.spec, search.split.development
    # The fold that trained for a middling time speaks for all.
    typical = sorted(winner.results, key=lambda result: result.fit.best_epoch or 0)[len(winner.results) // 2]
    if search.final == "refit":
        estimator = clone(winner.candidate.estimator).set_params(**{**winner.settings, **typical.fit.refit_settings})
        fitter.fit(spec, estimator, rows, None, checkpoints.of_fit("refit"))
    else:
        for result in winner.results:
            for message, code, details in result.warnings:
                warn(code, message, **details)
        estimator = winner.estimators[0]
        if search.final == "average":
            estimator = cast(Averages, estimator).average_of(winner.estimators)
        else:
            rows = search.split.train
    held, held_rows = winner.held, np.concatenate([fold[1] for fold in search.folds])
    if not search.cross_validates and search.final != "average" and (own := own_out_of_fold(spec, estimator)):
        model, (positions, output) = Model(spec, search.task, estimator), own
        held_rows = rows[positions]
        held = search.evaluator.beside_truth(fitter.dataset.without_inputs().take(held_rows), model, output)
    one_a_sample = held is not None and len(held) == len(held_rows)
    fit = estimator.fit_summary()
    return Selected(winner.candidate, estimator, fit, rows, held, held_rows if one_a_sample else None, table)


def _attempt(
    search: Search, fitter: Fitter, candidate: Candidate, settings: dict[str, Any], checkpoints: Checkpoints, name: str
) -> _Attempt:
    attempt, metric = _Attempt(candidate, settings, [], []), search.evaluator.selection_metric
    for number, fold in enumerate(search.folds, start=1):
        where = [candidate.spec.name] if len(search.candidates) > 1 else []
        if settings:
            where.append(settings_text(settings))
        if search.cross_validates:
            where.append(f"fold {number} of {len(search.folds)}")
        estimator, own = clone(candidate.estimator).set_params(**settings), checkpoints.of_fit(f"{name}-fold{number}")
        try:
            kept = _restored(estimator, own)
            result = kept or _fitted(search, fitter, candidate, estimator, fold, own)
        except InputError as error:
            if not where:
                raise
            raise InputError(f"With {', '.join(where)}: {error.message}") from None
        attempt.results.append(result)
        if search.final != "refit":
            attempt.estimators.append(estimator)
        if where and len(fold[1]):
            line = f"{', '.join(where)}: {metric} {metric_value(metric, result.score)}"
            if result.warnings:
                line += f" (warned: {', '.join(dict.fromkeys(code for _, code, _ in result.warnings))})"
            say(f"{line} (kept from before)" if kept else line)
    return attempt


def _fitted(
    search: Search, fitter: Fitter, candidate: Candidate, estimator: Estimator, fold: Fold, checkpoints: Checkpoints
) -> _FoldResult:
    started, spec, (train, held_rows) = time.perf_counter(), candidate.spec, fold
    validation = held_rows
    if search.cross_validates and spec.abilities.validation:
        # A fold's score would flatter a model that had picked its epoch on that fold.
        train, validation = fitter.splitter.hold_out(train, default_validation_fraction(len(train)), "validation")
    warnings: list[ThetakitWarning] = []
    with warnings_to(warnings.append):
        learnt = fitter.fit(spec, estimator, train, validation, checkpoints)
    score, held, evaluator = np.nan, None, search.evaluator
    if len(held_rows):
        with ignoring(*_ABOUT_HELD_ROWS):
            held = evaluator.hold_out(Model(spec, search.task, estimator), fitter.dataset.take(held_rows), learnt)
            score = float(evaluator.statistic(evaluator.selection_metric, held).value)
    said = [(str(warning), warning.code, warning.details) for warning in warnings]
    result = _FoldResult(score, held, estimator.fit_summary(), said)
    if search.fits > 1 and checkpoints.are_kept and time.perf_counter() - started >= _KEPT_FROM_SECONDS:
        state = None if search.final == "refit" else estimator.saved_state()
        checkpoints.keep("result", {"result": to_tree(result), "estimator": state})
        checkpoints.discard("training")
    return result


def _restored(estimator: Estimator, checkpoints: Checkpoints) -> _FoldResult | None:
    if (kept := checkpoints.restore("result")) is None:
        return None
    if kept["estimator"] is not None:
        estimator.restore_state(kept["estimator"])
    return from_tree(_FoldResult, kept["result"])


def _is_ahead(attempt: _Attempt, other: _Attempt, metric: str) -> bool:
    if np.isnan(other.mean):
        return not np.isnan(attempt.mean)
    return attempt.mean > other.mean if higher_is_better(metric) else attempt.mean < other.mean


def _shows_a_gain(attempt: _Attempt, simpler: _Attempt, evaluator: Evaluator) -> bool:
    metric, ours, theirs = evaluator.selection_metric, attempt.held, simpler.held
    if ours is None or theirs is None or not _is_ahead(attempt, simpler, metric):
        return False
    test = paired_test(evaluator.statistic(metric, ours), evaluator.statistic(metric, theirs), _sampling(ours))
    return test.p_value < _P_VALUE_OF_A_GAIN


def _with_interval(attempt: _Attempt, search: Search) -> Estimate:
    """The folds' mean, with the interval of all their predictions together."""
    if (held := attempt.held) is None:
        return Estimate(None)
    statistic = search.evaluator.statistic(search.evaluator.selection_metric, held)
    with ignoring("undefined-metric"):
        low, high = ends(statistic, _sampling(held))
    return Estimate.of(attempt.mean, min(low, attempt.mean), max(high, attempt.mean))


def _sampling(held: HeldOut) -> Sampling:
    # Repeated folds predict each sample several times, which is no more evidence about other samples.
    if held.groups is None and held.keys is not None and len(np.unique(held.keys)) < len(held):
        return Sampling(groups=held.keys)
    return sampling_of(held)
