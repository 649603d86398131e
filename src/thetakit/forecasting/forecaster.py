"""Forecasting one series or many, some steps ahead."""

from collections.abc import Sequence
from dataclasses import replace
from typing import ClassVar, Self, get_args

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from thetakit.core.checks import check_choice, check_number
from thetakit.core.errors import InputError, listing, unknown_name
from thetakit.core.state import Stateful, Tree
from thetakit.data.calendar import Calendar
from thetakit.data.series import Backtest, Panel, as_panel, ends_held_out, followed_by
from thetakit.forecasting.ensemble import Ensemble
from thetakit.forecasting.fitting import Cases, Trial, choose_setup, refitted, too_short, usual_history, validation_rows
from thetakit.forecasting.grid import Grid
from thetakit.forecasting.members import Point
from thetakit.forecasting.seasons import with_clock

MAX_HORIZON, MAX_WINDOW = 2000, 2000
# A backtest's origins are thinned so that they forecast about this many values.
_MOST_TEST_VALUES, _MOST_VALIDATION_VALUES = 300_000, 20_000

Series = ArrayLike | Panel | None


class EnsembleForecaster(Stateful, BaseEstimator):
    """A weighted mean of exponential smoothing, Theta and a linear autoregression.

    A series is `X` alone (an array, Series or DataFrame whose first column is the target), or the target `y` with its
    covariates `X`. Times come from an index or column of dates; rows may be unsorted or missing. Covariates are read
    up to a forecast's origin only. Smoothing and Theta are fitted to each series; the autoregression is shared by all.

    horizon: how many steps ahead; all are forecast at once.
    series: the column that tells several series apart.
    known: the columns that are known ahead. Their future values come from rows whose target is NaN.
    members: which of "ets", "theta" and "linear" may be combined. By default, all.
    window: how many past steps a forecast reads. By default each member reads what suits it.
    season: the steps in a season. By default it is found from the dates and the data.
    coverage: the share of values that the prediction intervals should hold.
    point: what a forecast aims at: the "mean", which adds up over steps and series, or the "median".

    After `fit`, `weights_` holds each member's weight.
    """

    possible_members: ClassVar[tuple[str, ...]] = ("ets", "theta", "linear")
    # The ensemble before it learnt from the validation data. It is not saved.
    validated_: Ensemble | None = None

    def __init__(
        self,
        *,
        horizon: int = 1,
        series: str | None = None,
        known: str | Sequence[str] = (),
        members: str | Sequence[str] = possible_members,
        window: int | None = None,
        season: int | None = None,
        coverage: float = 0.95,
        point: Point = "mean",
    ) -> None:
        self.horizon = horizon
        self.series = series
        self.known = known
        self.members = members
        self.window = window
        self.season = season
        self.coverage = coverage
        self.point = point

    def fit(self, X: Series, y: ArrayLike | None = None, X_val: Series = None, y_val: ArrayLike | None = None) -> Self:
        """The validation data follows the series; without it, the last 15% serves.

        It picks the weights, the penalty and the intervals. The members then learn from it too.
        """
        given, trial = self._trial(X, y, X_val, y_val)
        self._combine(trial, self._member_names())
        del trial  # Its windows take as much memory as those of the next step.
        self._learn(given)
        return self

    def refit(self, X: Series, y: ArrayLike | None = None) -> Self:
        """Learn from longer series, and keep what validation chose: the weights, the penalty and the intervals."""
        check_is_fitted(self)
        self._learn(self._panel(X, y))
        return self

    def _trial(self, X: Series, y: ArrayLike | None, X_val: Series, y_val: ArrayLike | None) -> tuple[Panel, Trial]:
        """All the rows, and the members as fitted to those before the validation data."""
        self.check_settings()
        given = self._known_last(as_panel(X, y, self.series))
        if X_val is None and y_val is None:
            held = ends_held_out(given.observed(), validation_rows(given.observed(), self.horizon, self.window))
        else:
            later = _with_inputs(as_panel(X_val, y_val, self.series), given.columns[1:])
            given, is_later = followed_by(given, later, "The validation data")
            held = is_later[~np.isnan(given.target)]
        panel = given.observed()
        if held.all() or panel.take(~held).lengths.max() < self.horizon + 2:
            raise too_short(panel if held.all() else panel.take(~held), self.window or 2, self.horizon)
        calendar = with_clock(panel.calendar or Calendar.of(panel.times, panel.owner), panel.take(~held))
        panel, held = panel.once_a_step(calendar), held[~calendar.repeats(panel.times, panel.owner)]
        past = Grid.of(panel.take(~held), calendar)
        setup = choose_setup(past, self.horizon, self.window, self.season, len(as_names(self.known)), self.point)
        return given, Trial.of(panel, held, past, setup, choose_lags=self.window is None)

    def _combine(self, trial: Trial, candidates: list[str]) -> None:
        weights, shift, intervals = trial.combination(candidates, self.coverage)
        learnt = trial.training.series.grid.panel
        last_rows = learnt.take(learnt.lasts)
        self.validated_ = Ensemble.of(trial.members, self._member_names(), weights, shift, intervals, last_rows)
        self.ensemble_ = self.validated_

    def _learn(self, panel: Panel) -> Cases:
        """Fit the members to all of `panel`. Returns what the autoregression learnt from."""
        before = self.ensemble_
        setup = replace(before.members.setup, history=self.window or usual_history(self.season_))
        members, cases = refitted(replace(before.members, setup=setup), panel.observed().once_a_step(setup.calendar))
        self.ensemble_ = Ensemble.of(members, before.names, before.weights, before.shift, before.intervals, panel)
        return cases

    @property
    def weights_(self) -> dict[str, float]:
        return self.ensemble_.weights

    @property
    def season_(self) -> int:
        return self.ensemble_.members.setup.season

    def predict(self, X: Series = None, y: ArrayLike | None = None) -> np.ndarray:
        """The `horizon` values that follow each series in turn; without any, those that follow what `fit` was given."""
        return self.forecast(X, y)["prediction"].to_numpy()

    def forecast(self, X: Series = None, y: ArrayLike | None = None) -> pd.DataFrame:
        """`predict` as a table with the columns step, time, prediction, low and high, after series if there are ids."""
        check_is_fitted(self)
        return self.ensemble_.forecast(self.ensemble_.recent if X is None and y is None else self._panel(X, y))

    def backtest(self, panel: Panel, scored: np.ndarray, *, validation: bool = False) -> Backtest:
        """Forecasts from a rolling origin, beside the baselines', of the observations in the mask `scored`.

        If those are the `validation` data, the members forecast them as they did before they learnt from them.
        """
        most = _MOST_VALIDATION_VALUES if validation else _MOST_TEST_VALUES
        ensemble = self.validated_ if validation and self.validated_ else self.ensemble_
        return ensemble.backtest(self._panel(panel, None), scored, most)

    def has_learnt(self, panel: Panel) -> bool:
        """Whether some row of `panel` is no later than the end of its series in `fit`."""
        recent = self.ensemble_.recent.observed()
        match = panel.series_in(recent)
        return bool(((match >= 0) & (panel.times[panel.firsts] <= recent.times[recent.lasts][match])).any())

    def check_settings(self) -> None:
        check_number("horizon", self.horizon, at_least=1, at_most=MAX_HORIZON, whole=True)
        check_number("window", self.window, at_least=2, at_most=MAX_WINDOW, whole=True, optional=True)
        check_number("season", self.season, at_least=1, whole=True, optional=True)
        check_number("coverage", self.coverage, above=0, below=1)
        check_choice("point", self.point, get_args(Point))
        for name in as_names(self.members) or [""]:
            check_choice("member", name, self.possible_members)

    def _member_names(self) -> list[str]:
        return [name for name in self.possible_members if name in as_names(self.members)]

    def _known_last(self, panel: Panel) -> Panel:
        inputs, known = panel.columns[1:], as_names(self.known)
        for name in known:
            if name not in inputs:
                raise unknown_name("input", name, inputs)
        return panel.with_columns([*(name for name in inputs if name not in known), *known])

    def _panel(self, X: Series, y: ArrayLike | None) -> Panel:
        setup = self.ensemble_.members.setup
        return _with_inputs(as_panel(X, y, self.series), [*setup.covariates, *setup.known])

    def __sklearn_is_fitted__(self) -> bool:
        return "ensemble_" in vars(self)

    def saved_state(self) -> Tree:
        return Stateful.saved_state(self) | self.ensemble_.as_tree()

    def restore_state(self, state: Tree) -> None:
        Stateful.restore_state(self, state)
        self.ensemble_ = Ensemble.of_tree(state)


def _with_inputs(panel: Panel, inputs: Sequence[str]) -> Panel:
    """With its inputs in the order of training."""
    if sorted(panel.columns[1:]) != sorted(inputs):
        raise InputError(
            f"The covariates in training were {listing(inputs) or 'none'}, and here they are "
            f"{listing(panel.columns[1:]) or 'none'}. Give the same columns, the target first."
        )
    return panel.with_columns(inputs)


def as_names(names: str | Sequence[str]) -> list[str]:
    """A list, or one text with commas as `--set` gives it."""
    return list(dict.fromkeys(names.split(",") if isinstance(names, str) else map(str, names)))
