"""Choosing a model and its settings on validation data or folds, and fitting the final one. No test data comes here."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Literal, Protocol, cast

import numpy as np
from sklearn.base import clone

from thetakit.core import ranks
from thetakit.core.checkpoints import Checkpoints
from thetakit.core.errors import InputError, ThetakitWarning, ignoring, warn, warnings_to
from thetakit.core.progress import say
from thetakit.core.state import Estimator, FitSummary
from thetakit.core.wording import metric_value, settings_text
from thetakit.data.dataset import Dataset
from thetakit.data.split import Fold, Split, default_validation_fraction
from thetakit.evaluation.comparison import paired_test
from thetakit.evaluation.evaluator import Evaluator
from thetakit.evaluation.models import Model, Settings, Task
from thetakit.evaluation.predictions import HeldOut
from thetakit.pipeline.attempts import (
    Attempt,
    FoldResult,
    as_trial,
    fold_sampling,
    held_by_both,
    is_ahead,
    mean_with_interval,
)
from thetakit.pipeline.fitting import Candidate, Fitter, configure, own_out_of_fold
from thetakit.pipeline.options import TrainOptions
from thetakit.runs.codec import from_tree, to_tree
from thetakit.runs.record import RecordedWarning, Selection, Trial

# A quicker fold is fitted again on resuming, since saving it would cost a noticeable share of its time.
_KEPT_FROM_SECONDS = 0.2
# What is said of a fold's rows says nothing about the final model.
_ABOUT_HELD_ROWS = ("unseen-level", "missing-values", "unknown-ids", "unknown-text", "out-of-range", "undefined-metric")
TUNING_FOLDS = 5
_NO_ROWS = np.empty(0, np.intp)


class Averages(Protocol):
    def average_of(self, folds: list[Estimator]) -> Estimator: ...


@dataclass(frozen=True, eq=False)
class Search:
    """What to try, and on which rows."""

    task: Task
    candidates: Sequence[Candidate]
    options: TrainOptions
    evaluator: Evaluator
    split: Split
    # Without cross-validation, the one fold is the validation set, which the estimator may use too. It may be empty.
    folds: Sequence[Fold]
    cross_validates: bool
    final: Literal["refit", "average"] | None
    # Enters further candidates, once those above have been scored.
    challenge: Callable[["Selector"], None] | None = None
    # For all fits together, in seconds.
    time_budget: float | None = None

    @property
    def combinations(self) -> list[Settings]:
        grid = self.options.search
        names = sorted(grid)
        return [dict(zip(names, values, strict=True)) for values in product(*(grid[name] for name in names))]

    @property
    def fits(self) -> int:
        """Of the candidates that are known in advance."""
        trials = len(self.candidates) * len(self.combinations) + self.tries_defaults
        return trials * len(self.folds) + (self.final == "refit")

    @property
    def tries_defaults(self) -> bool:
        """Whether the default settings are scored beside a search that leaves them out, to show if it lost to them."""
        defaults = self.candidates[0].estimator.get_params(deep=False)
        is_left_out = any(defaults.get(name) not in values for name, values in self.options.search.items())
        return is_left_out and self.time_budget is None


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
    # The out-of-fold predictions of all that could have won, for the same rows.
    entrants: Sequence[HeldOut] = ()


class Selector:
    """Scores candidates one after another, and knows which leads. A later one must show a gain to take the lead."""

    def __init__(self, search: Search, dataset: Dataset, checkpoints: Checkpoints) -> None:
        self.search, self._dataset, self._checkpoints = search, dataset, checkpoints
        self._metric = search.evaluator.selection_metric
        self._started = time.perf_counter()
        self._leader: Attempt | None = None
        self._entered: list[Attempt] = []
        self._screened: list[Trial] = []

    @property
    def leader(self) -> Attempt:
        assert self._leader is not None
        return self._leader

    @property
    def seconds_left(self) -> float:
        """Of --time-budget. Every rank must ask, and gets the first rank's answer."""
        if self.search.time_budget is None:
            return math.inf
        return ranks.broadcast(self._started + self.search.time_budget - time.perf_counter())

    def enter(self, candidate: Candidate) -> Attempt:
        """Its best attempt, of those that --search asks for."""
        best = None
        for settings in self.search.combinations:
            attempt = self._attempt(candidate, settings, self.search.folds)
            self._entered.append(attempt)
            if best is None or is_ahead(attempt.mean, best.mean, self._metric):
                best = attempt
        assert best is not None
        if self._leader is None or self.shows_a_gain(best, self._leader):
            self._leader = best
        return best

    def sample(self, size: int) -> np.ndarray:
        """About so many of the rows that may be learnt from, as whole groups and with every class."""
        return self.search.split.splitter.sample(self.search.split.development, size)

    def screen(self, candidate: Candidate, rows: np.ndarray) -> Attempt:
        """A cheap trial within `rows`, to learn whether a candidate is worth entering. It cannot win."""
        attempt = self._attempt(candidate, self.search.combinations[0], [(rows, _NO_ROWS)], screening=True)
        self._screened.append(replace(as_trial(attempt), sample=len(rows)))
        return attempt

    def shows_a_gain(self, attempt: Attempt, simpler: Attempt) -> bool:
        """By a paired test on the samples that both held out."""
        if (shared := held_by_both(attempt, simpler)) is None:
            return False
        ours = shared[0]
        first, second = (self.search.evaluator.statistic(self._metric, held) for held in shared)
        if not is_ahead(first.value, second.value, self._metric):
            return False
        if abs(first.value - second.value) < attempt.candidate.least_gain * abs(second.value):
            return False
        return ranks.broadcast(paired_test(first, second, fold_sampling(ours)).p_value < attempt.candidate.p_value)

    def scores_of(self, attempt: Attempt, other: Attempt) -> list[float]:
        """Of both, on the samples that both held out."""
        shared = held_by_both(attempt, other) or ()
        return [float(self.search.evaluator.statistic(self._metric, held).value) for held in shared]

    def selected(self) -> Selected:
        """The final model, made from the leader."""
        search, winner = self.search, self.leader
        final = "refit" if winner.on_own_fold else search.final
        estimator, rows = winner.estimators[-1], search.split.development
        if final == "refit":
            estimator = self._refitted(winner)
        else:
            for warning in (warning for result in winner.results for warning in result.warnings):
                warn(warning.code, warning.message, **warning.details)
            if final == "average":
                estimator = cast(Averages, winner.estimators[0]).average_of(winner.estimators)
            else:
                rows = search.split.train
        held, held_rows = winner.held, winner.rows
        if not search.cross_validates and (own := self._own_predictions(winner.candidate, estimator, rows)):
            held, held_rows = own
        alike = (each for each in self._entered if np.array_equal(np.asarray(each.rows), np.asarray(held_rows)))
        entrants = [each.held for each in alike if each.held is not None]
        fit = estimator.fit_summary()
        return Selected(winner.candidate, estimator, fit, rows, held, held_rows, self._table(final), entrants)

    def _refitted(self, winner: Attempt) -> Estimator:
        candidate, rows = winner.candidate, self.search.split.development
        fitter = self._fitter(candidate)
        if candidate.spec.abilities.refit:
            return fitter.refitted(winner.estimators[-1], rows)
        # The fold that trained for a middling time speaks for all.
        typical = sorted(winner.results, key=lambda result: result.fit.best_epoch or 0)[len(winner.results) // 2]
        estimator = self._unfitted(candidate, {**winner.settings, **typical.fit.refit_settings})
        fitter.fit(candidate.spec, estimator, rows, None, self._checkpoints.of_fit("refit"))
        return estimator

    def _table(self, final: Literal["refit", "average"] | None) -> Selection | None:
        search, winner = self.search, self.leader
        if len(self._entered) == 1 and not self._screened and not search.cross_validates:
            return None
        if np.isnan(winner.mean):
            warn("undefined-metric", f"{self._metric} is undefined in some fold, so the folds have no mean score.")
        return Selection(
            self._metric,
            [as_trial(attempt) for attempt in self._entered],
            self._entered.index(winner),
            mean_with_interval(winner, search.evaluator),
            search.cross_validates,
            final,
            self._screened,
            own_folds=not len(search.folds[0][1]),
            default=self._default_trial() if search.tries_defaults else None,
        )

    def _default_trial(self) -> Trial:
        winner, metric = self.leader, self._metric
        default = self._attempt(replace(winner.candidate, label="default settings"), {}, self.search.folds)
        if is_ahead(default.mean, winner.mean, metric):
            warn(
                "worse-than-default",
                f"The search lost to the default settings: {metric} is {metric_value(metric, winner.mean)} with "
                f"{settings_text(winner.settings)}, against {metric_value(metric, default.mean)}. "
                "Leave out --search, or search other values.",
            )
        return replace(as_trial(default), label=None)

    def _attempt(
        self, candidate: Candidate, settings: Settings, folds: Sequence[Fold], *, screening: bool = False
    ) -> Attempt:
        search, attempt = self.search, Attempt(candidate, settings)
        has_rivals = len(search.candidates) > 1 or search.challenge is not None
        if has_rivals and not len(folds[0][1]) and not candidate.spec.abilities.out_of_fold:
            rows = folds[0][0]
            if tuning := search.split.splitter.tuning_folds(rows, TUNING_FOLDS):
                train, held = tuning[-1]
                folds, attempt = [(rows[train], rows[held])], replace(attempt, on_own_fold=True)
        for number, fold in enumerate(folds, start=1):
            where = [candidate.name] if len(search.candidates) > 1 or candidate not in search.candidates else []
            if screening:
                where = [candidate.name, "on a sample"]
            if settings:
                where.append(settings_text(settings))
            if len(folds) > 1:
                where.append(f"fold {number} of {len(folds)}")
            try:
                self._add_fold(attempt, fold, ", ".join(where))
            except InputError as error:
                if candidate not in search.candidates:
                    # Nobody asked for this one, and a model that works is at hand.
                    say(f"{candidate.name} could not be fitted, and is passed over. {error.message}")
                    return Attempt(candidate, settings, [FoldResult(math.nan, None, _NO_ROWS, FitSummary(), ())])
                if not where:
                    raise
                raise InputError(f"With {', '.join(where)}: {error.message}") from None
        return attempt

    def _add_fold(self, attempt: Attempt, fold: Fold, name: str) -> None:
        """Fits it, unless an earlier job has left its result."""
        search, started = self.search, time.perf_counter()
        number = len(self._entered) + len(self._screened) + 1
        checkpoints = self._checkpoints.of_fit(f"trial{number}-fold{len(attempt.results) + 1}")
        estimator = self._unfitted(attempt.candidate, attempt.settings)
        if (kept := checkpoints.restore("result")) is not None:
            result = from_tree(FoldResult, kept["result"])
            if kept["estimator"] is not None:
                estimator.restore_state(kept["estimator"])
        else:
            result = self._fitted(attempt, estimator, fold, checkpoints)
            is_one_of_many = search.fits > 1 or search.challenge is not None
            if is_one_of_many and checkpoints.are_kept and time.perf_counter() - started >= _KEPT_FROM_SECONDS:
                # A challenge may look into the leader.
                is_needed = search.final != "refit" or attempt.candidate.spec.abilities.refit or search.challenge
                state = estimator.saved_state() if is_needed else None
                checkpoints.keep("result", {"result": to_tree(result), "estimator": state})
                checkpoints.discard("training")
        attempt.results.append(result)
        if search.final != "average":
            attempt.estimators.clear()
        attempt.estimators.append(estimator)
        if name and result.held is not None:
            line = f"{name}: {self._metric} {metric_value(self._metric, result.score)}"
            if result.warnings:
                line += f" (warned: {', '.join(dict.fromkeys(warning.code for warning in result.warnings))})"
            say(line if kept is None else f"{line} (kept from before)")

    def _fitted(self, attempt: Attempt, estimator: Estimator, fold: Fold, checkpoints: Checkpoints) -> FoldResult:
        search, candidate, (train, held_rows) = self.search, attempt.candidate, fold
        spec, fitter, validation = candidate.spec, self._fitter(candidate), held_rows
        if spec.abilities.validation and (search.cross_validates or attempt.on_own_fold):
            # A fold's score would flatter a model that had picked its epoch on that fold.
            train, validation = fitter.splitter.hold_out(train, default_validation_fraction(len(train)), "validation")
        warnings: list[ThetakitWarning] = []
        with warnings_to(warnings.append):
            learnt = fitter.fit(spec, estimator, train, validation, checkpoints)
        score, held = math.nan, None
        with ignoring(*_ABOUT_HELD_ROWS):
            if len(held_rows):
                model = Model(spec, search.task, estimator)
                held = search.evaluator.hold_out(model, fitter.dataset.take(held_rows), learnt)
            elif own := self._own_predictions(candidate, estimator, train):
                held, held_rows = own
            if held is not None:
                score = float(search.evaluator.statistic(self._metric, held).value)
        said = [RecordedWarning(warning.code, str(warning), warning.details) for warning in warnings]
        return FoldResult(score, held, held_rows, estimator.fit_summary(), said)

    def _own_predictions(
        self, candidate: Candidate, estimator: Estimator, rows: np.ndarray
    ) -> tuple[HeldOut, np.ndarray] | None:
        """What the estimator's own folds predicted while it was fitted to `rows`, and for which of them."""
        if (own := own_out_of_fold(candidate.spec, estimator)) is None:
            return None
        positions, output = own
        samples = self._dataset.without_inputs().take(rows[positions])
        model = Model(candidate.spec, self.search.task, estimator)
        return self.search.evaluator.beside_truth(samples, model, output), rows[positions]

    def _unfitted(self, candidate: Candidate, settings: Settings) -> Estimator:
        search, estimator = self.search, clone(candidate.estimator)
        if candidate not in search.candidates:
            # Those that were known in advance have had their shares. A later one shares what is left with its refit.
            seconds = None
            if search.time_budget is not None and candidate.spec.abilities.budget:
                fits = len(search.combinations) * len(search.folds) + 1
                seconds = max(self.seconds_left, search.time_budget / 100) / fits
            configure(candidate.spec, estimator, search.options, seconds)
        return cast(Estimator, estimator.set_params(**settings))

    def _fitter(self, candidate: Candidate) -> Fitter:
        return Fitter(candidate.inputs_of(self._dataset), self.search.split.splitter)


def select(search: Search, dataset: Dataset, checkpoints: Checkpoints) -> Selected:
    selector = Selector(search, dataset, checkpoints)
    for candidate in search.candidates:
        selector.enter(candidate)
    if search.challenge is not None and selector.leader.held is not None:
        search.challenge(selector)
    return selector.selected()
