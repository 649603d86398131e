"""Forecasting one series or many, some steps ahead."""

import copy
import math
import time
from collections.abc import Sequence
from dataclasses import replace
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted

from thetakit.core.checkpoints import NO_CHECKPOINTS, Checkpoints
from thetakit.core.checks import check_choice, check_number
from thetakit.core.errors import InputError, listing, unknown_name
from thetakit.core.seeds import resolve_seed
from thetakit.core.state import FitSummary, Stateful, Tree
from thetakit.data.backtest import Backtest
from thetakit.data.calendar import Calendar
from thetakit.data.series import Panel, as_panel, ends_held_out, followed_by
from thetakit.neural._device import training_device
from thetakit.neural._recurrent.cells import spread_memory
from thetakit.neural._recurrent.estimator import RecurrentEstimator
from thetakit.neural._training.log import Outcome
from thetakit.neural._training.loop import Training, train
from thetakit.neural._training.optimisers import build_optimisers
from thetakit.neural._training.schedule import StepBudget, batches_an_epoch, shuffled_batches
from thetakit.neural._training.session import loading_session, torch_session, weights_of, with_weights
from thetakit.neural.forecasting.bands import Bands
from thetakit.neural.forecasting.combination import steadily_positive
from thetakit.neural.forecasting.correction import Correction
from thetakit.neural.forecasting.fitting import (
    Trial,
    lay_out,
    loss_power,
    refitted,
    too_short,
    usual_history,
    validation_rows,
)
from thetakit.neural.forecasting.grid import Grid
from thetakit.neural.forecasting.members import MEMBERS, Layout, Members
from thetakit.neural.forecasting.model import Combination
from thetakit.neural.forecasting.network import CorrectionNetwork

MAX_HORIZON, MAX_WINDOW = 2000, 2000
_USUAL_EPOCHS, _FEWEST_STEPS, _MOST_STEPS, _PATIENCE = 10, 300, 6000, 6
# With the validation data added, the network trains on for this share of its steps, at this share of the rate.
_FURTHER_STEPS, _FURTHER_RATE = 1 / 3, 0.5
_FIRST_SHARE_OF_TIME = 0.7
# A backtest's origins are thinned so that they forecast about this many values.
_MOST_TEST_VALUES, _MOST_VALIDATION_VALUES = 300_000, 20_000

Series = ArrayLike | Panel | None


class Forecaster(RecurrentEstimator):
    """A combination of exponential smoothing, Theta, a linear autoregression and an RNN, GRU or LSTM.

    A series is `X` alone (an array, Series or DataFrame whose first column is the target), or the target `y` with its
    covariates `X`. Times come from an index or column of dates; rows may be unsorted or missing. Covariates are read
    up to a forecast's origin only. Smoothing and Theta are fitted to each series, and the other two are shared by all.

    horizon: how many steps ahead; all are forecast at once.
    series: the column that tells several series apart.
    known: the columns that are known ahead. Their future values come from rows whose target is NaN.
    members: which of "ets", "theta", "linear" and "network" may be combined. By default, all.
    window: how many past steps a forecast reads. By default each member reads what suits it.
    season: the steps in a season. By default it is found from the dates and the data.
    coverage: the share of values that the bands should hold.
    epochs: by default 10 for one series and 1 for many, within 300 to 6,000 steps. Training stops sooner once
        validation stops improving.
    The other settings are those of SequenceClassifier.

    After `fit`, `weights_` holds each member's weight. The network corrects the linear forecast; it has no weight, and
    `best_epoch_` is 0, if it gave no steady gain on validation data.
    """

    saved_attributes = ("history_", "best_epoch_", "steps_", "best_steps_", "gradients_")
    # As it was before it learnt from the validation data. It is not saved.
    on_trial_: Combination | None = None

    def __init__(
        self,
        model: str = "gru",
        *,
        horizon: int = 1,
        series: str | None = None,
        known: str | Sequence[str] = (),
        members: str | Sequence[str] = MEMBERS,
        window: int | None = None,
        season: int | None = None,
        coverage: float = 0.95,
        hidden_size: int = 32,
        num_layers: int = 1,
        bidirectional: bool = False,
        reset_after: bool = False,
        dropout: float = 0.1,
        clip: float | None = 1.0,
        learning_rate: float = 0.01,
        weight_decay: float = 0.05,
        batch_size: int = 128,
        epochs: int | None = None,
        max_steps: int | None = None,
        time_budget: float | None = None,
        device: str = "auto",
        random_state: int | None = 0,
    ) -> None:
        self.model = model
        self.horizon = horizon
        self.series = series
        self.known = known
        self.members = members
        self.window = window
        self.season = season
        self.coverage = coverage
        self.hidden_size = hidden_size
        self.num_layers = num_layers
        self.bidirectional = bidirectional
        self.reset_after = reset_after
        self.dropout = dropout
        self.clip = clip
        self.learning_rate = learning_rate
        self.weight_decay = weight_decay
        self.batch_size = batch_size
        self.epochs = epochs
        self.max_steps = max_steps
        self.time_budget = time_budget
        self.device = device
        self.random_state = random_state

    def fit(
        self,
        X: Series,
        y: ArrayLike | None = None,
        X_val: Series = None,
        y_val: ArrayLike | None = None,
        *,
        checkpoints: Checkpoints = NO_CHECKPOINTS,
    ) -> Self:
        """The validation data follows the series; without it, the last 15% serves.

        It picks the weights, the penalty, the epoch and the bands. The members then learn from it too.
        """
        deadline, seed = self._deadline(), resolve_seed(self.random_state)
        self.check_settings()
        given = self._known_last(as_panel(X, y, self.series))
        if X_val is None and y_val is None:
            held = ends_held_out(given.observed(), validation_rows(given.observed(), self.horizon, self.window))
        else:
            later = with_inputs(as_panel(X_val, y_val, self.series), given.columns[1:])
            given, is_later = followed_by(given, later, "The validation data")
            held = is_later[~np.isnan(given.target)]
        panel = given.observed()
        if held.all() or panel.take(~held).lengths.max() < self.horizon + 2:
            raise too_short(panel if held.all() else panel.take(~held), self.window or 2, self.horizon)
        calendar = panel.calendar or Calendar.of(panel.times, panel.owner)
        past = Grid.of(panel.take(~held), calendar)
        layout = lay_out(past, calendar, self.horizon, self.window, self.season, len(_names(self.known)))
        trial = Trial.of(panel, held, past, layout, choose_lags=self.window is None)
        names = [name for name in MEMBERS if name in _names(self.members)]
        self.history_: dict[str, list[float]] = {}
        self.gradients_: dict[str, np.ndarray] = {}
        self.best_epoch_, self.steps_, self.best_steps_ = 0.0, 0, 0
        with torch_session(seed):
            if "network" in names:
                trial = replace(trial, members=replace(trial.members, network=self._network(layout)))
                self._fit_network(trial, seed, deadline, checkpoints, gated=len(names) > 1)
            candidates = [name for name in names if name != "network" or self.best_steps_]
            weights, bands = trial.weights_and_bands(candidates, self.coverage)
        if "network" not in weights:
            self.best_epoch_ = 0
        last_rows = past.panel.take(past.panel.lasts)
        self.combination_ = self.on_trial_ = Combination.of(trial.members, names, weights, bands, last_rows)
        del trial, past
        self._learn(given, seed, checkpoints.of_fit(f"{checkpoints.fit}-all"))
        return self

    def refit(self, X: Series, y: ArrayLike | None = None) -> Self:
        """Learn from longer series, and keep what validation chose: the weights, the penalty and the bands."""
        check_is_fitted(self)
        self._learn(self._panel(X, y), resolve_seed(self.random_state) + 1, NO_CHECKPOINTS)
        return self

    def _learn(self, panel: Panel, seed: int, checkpoints: Checkpoints) -> None:
        before = self.combination_
        layout = replace(before.members.layout, history=self.window or usual_history(self.season_))
        members, cases = refitted(replace(before.members, layout=layout), panel.observed())
        if "network" in before.weights:
            members = replace(members, network=copy.deepcopy(members.network))
            task = Correction(members, cases, loss_power(cases.series.grid))
            budget = StepBudget(math.ceil(_FURTHER_STEPS * self.best_steps_))
            with torch_session(seed + 1):
                self._train_on(task, None, budget, _FURTHER_RATE, seed + 1, checkpoints)
        self.combination_ = Combination.of(members, before.names, before.weights, before.bands, panel)

    @property
    def network_(self) -> CorrectionNetwork | None:
        return self.combination_.members.network

    @property
    def weights_(self) -> dict[str, float]:
        return self.combination_.weights

    @property
    def season_(self) -> int:
        return self.combination_.members.layout.season

    def predict(self, X: Series = None, y: ArrayLike | None = None) -> np.ndarray:
        """The `horizon` values that follow each series in turn; without any, those that follow what `fit` was given."""
        return self.forecast(X, y)["prediction"].to_numpy()

    def forecast(self, X: Series = None, y: ArrayLike | None = None) -> pd.DataFrame:
        """`predict` as a table with the columns step, time, prediction, low and high, after series if there are ids."""
        check_is_fitted(self)
        panel = self.combination_.recent if X is None and y is None else self._panel(X, y)
        with torch_session():
            return self.combination_.forecast(panel)

    def backtest(self, panel: Panel, scored: np.ndarray, *, validation: bool = False) -> Backtest:
        """Forecasts from a rolling origin, beside the baselines', of the observations in the mask `scored`.

        If those are the `validation` data, the members forecast them as they did before they learnt from them.
        """
        most = _MOST_VALIDATION_VALUES if validation else _MOST_TEST_VALUES
        combination = self.on_trial_ if validation and self.on_trial_ else self.combination_
        with torch_session():
            return combination.backtest(self._panel(panel, None), scored, most)

    def has_learnt(self, panel: Panel) -> bool:
        """Whether some row of `panel` is no later than the end of its series in `fit`."""
        recent = self.combination_.recent.observed()
        match = panel.series_in(recent)
        return bool(((match >= 0) & (panel.times[panel.firsts] <= recent.times[recent.lasts][match])).any())

    def check_settings(self) -> None:
        self._check_settings()
        check_number("horizon", self.horizon, at_least=1, at_most=MAX_HORIZON, whole=True)
        check_number("window", self.window, at_least=2, at_most=MAX_WINDOW, whole=True, optional=True)
        check_number("season", self.season, at_least=1, whole=True, optional=True)
        check_number("coverage", self.coverage, above=0, below=1)
        for name in _names(self.members) or [""]:
            check_choice("member", name, MEMBERS)

    def _fit_network(
        self, trial: Trial, seed: int, deadline: float | None, checkpoints: Checkpoints, *, gated: bool
    ) -> None:
        """`best_steps_` is how many steps the kept weights took; it stays 0 if they are `gated` and gain too little."""
        task, checks = (Correction(trial.members, cases, trial.power) for cases in (trial.training, trial.validation))
        spread_memory(task.network.cell, trial.members.layout.window)
        before, an_epoch = task.gradients(), batches_an_epoch(len(task), self._batch_size(task))
        epochs = _USUAL_EPOCHS if trial.training.series.grid.panel.count == 1 else 1
        steps = (
            min(max(epochs * an_epoch, _FEWEST_STEPS), _MOST_STEPS) if self.epochs is None else self.epochs * an_epoch
        )
        if deadline is not None:
            deadline -= (1 - _FIRST_SHARE_OF_TIME) * max(deadline - time.perf_counter(), 0)
        budget = StepBudget(min(steps, self.max_steps or steps), deadline)
        outcome = self._train_on(task, checks, budget, 1.0, seed, checkpoints)
        self.history_, self.best_epoch_, self.steps_ = outcome.history, outcome.best_epoch, outcome.steps
        self.gradients_ = {"before": before, "after": task.gradients()}
        if not gated or steadily_positive(np.nansum(checks.losses(corrected=False) - checks.losses(), axis=1)):
            self.best_steps_ = max(round(outcome.best_epoch * an_epoch), 1)

    def _train_on(
        self,
        task: Correction,
        checks: Correction | None,
        budget: StepBudget,
        rate: float,
        seed: int,
        checkpoints: Checkpoints,
    ) -> Outcome:
        size = self._batch_size(task)
        training = Training(
            self.model,
            task.network,
            build_optimisers("adamw", task.network, rate * self.learning_rate, self.weight_decay),
            lambda epoch: shuffled_batches(len(task), size, seed, epoch),
            task.batch_loss(),
            None if checks is None else lambda: {"loss": float(np.nanmean(checks.losses()))},
            0.0 if checks is None else max(len(checks) / size, 1) / 3,
            clip=self.clip,
            patience=_PATIENCE if self.epochs is None else None,
            device=training_device(self.device),
            checkpoints=checkpoints,
        )
        return train(training, budget)

    def _batch_size(self, task: Correction) -> int:
        return min(self.batch_size, max(self._steps_a_batch() // task.inputs.window, 1))

    def _network(self, layout: Layout) -> CorrectionNetwork:
        return CorrectionNetwork(self._cell(layout.features), layout.horizon, len(layout.known), self.dropout)

    def _known_last(self, panel: Panel) -> Panel:
        inputs, known = panel.columns[1:], _names(self.known)
        for name in known:
            if name not in inputs:
                raise unknown_name("input", name, inputs)
        return panel.with_columns([*(name for name in inputs if name not in known), *known])

    def _panel(self, X: Series, y: ArrayLike | None) -> Panel:
        layout = self.combination_.members.layout
        return with_inputs(as_panel(X, y, self.series), [*layout.covariates, *layout.known])

    def __sklearn_is_fitted__(self) -> bool:
        return "combination_" in vars(self)

    def fit_summary(self) -> FitSummary:
        repeat = {"max_steps": self.steps_} if self.steps_ else {}
        return FitSummary(self.history_, math.ceil(self.best_epoch_), self.steps_, repeat)

    def saved_state(self) -> Tree:
        network = self.combination_.members.network
        state = Stateful.saved_state(self)
        return state | self.combination_.as_tree() | {"network": None if network is None else weights_of(network)}

    def restore_state(self, state: Tree) -> None:
        Stateful.restore_state(self, state)
        members = Members.of_tree(state["members"])
        if state["network"] is not None:
            with loading_session():
                members = replace(members, network=with_weights(self._network(members.layout), state["network"]))
        parts = state["names"], state["weights"], Bands(**state["bands"]), Panel.of_tree(state["recent"])
        self.combination_ = Combination(members, *parts)


def with_inputs(panel: Panel, inputs: Sequence[str]) -> Panel:
    """With its inputs in the order of training."""
    if sorted(panel.columns[1:]) != sorted(inputs):
        raise InputError(
            f"The covariates in training were {listing(inputs) or 'none'}, and here they are "
            f"{listing(panel.columns[1:]) or 'none'}. Give the same columns, the target first."
        )
    return panel.with_columns(inputs)


def _names(names: str | Sequence[str]) -> list[str]:
    """A list, or one text with commas as `--set` gives it."""
    return list(dict.fromkeys(names.split(",") if isinstance(names, str) else map(str, names)))
