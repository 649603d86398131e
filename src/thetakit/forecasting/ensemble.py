"""The fitted ensemble: its forecasts with their intervals, of the future or from a rolling origin."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from thetakit.core.errors import InputError, listing, warn
from thetakit.core.state import Tree
from thetakit.core.wording import counted
from thetakit.data.series import Backtest, Panel, carried_forward
from thetakit.data.times import time_text
from thetakit.forecasting.intervals import FEWEST_TELLING_STEPS, Intervals
from thetakit.forecasting.local import Prepared
from thetakit.forecasting.members import Corrector, Forecasts, Members
from thetakit.forecasting.rolling import Rolling
from thetakit.forecasting.seasons import seasonal_naive

# A backtest's origins are thinned so that they read at most this many values.
_MOST_READ_VALUES, _FEWEST_ORIGINS = 10_000_000, 200

# A member with this much of the weight forecasts nearly what the model does.
_DOMINANT = 0.75


@dataclass(frozen=True, eq=False)
class Ensemble:
    members: Members
    # The members that could have had a weight, and those that have.
    names: list[str]
    weights: dict[str, float]
    # (horizon,): what takes out the bias of their weighted mean, in multiples of the recent spread.
    shift: np.ndarray
    intervals: Intervals
    # The end of the series that were learnt.
    recent: Panel

    @classmethod
    def of(
        cls,
        members: Members,
        names: list[str],
        weights: dict[str, float],
        shift: np.ndarray,
        intervals: Intervals,
        learnt: Panel,
    ) -> "Ensemble":
        """`members` may read a longer history than a lone series has, or than any of `names` uses."""
        setup = members.setup
        history = setup.history
        if not {"ets", "theta"} & set(names):
            history = max(setup.window, members.linear.lags)
        if learnt.names is None:
            history = min(history, int(members.local.identities.steps[0]))
        members = replace(members, setup=replace(setup, history=history))
        return cls(
            members,
            names,
            weights,
            shift,
            intervals,
            replace(learnt.tail(history + setup.calendar.steps_skipped), calendar=None),
        )

    def forecast(self, panel: Panel) -> pd.DataFrame:
        setup, calendar = self.members.setup, self.members.setup.calendar
        # Older rows cannot change the forecast, so their times need not be regular.
        panel = self._to_forecast(panel.tail(setup.history + calendar.steps_skipped))
        observed = panel.observed()
        past = observed.once_a_step(calendar)
        series = self.members.prepare(past, ahead=setup.horizon)
        origins = series.grid.ends
        if past.names is None and series.grid.lengths[0] < setup.window:
            raise InputError(
                f"The series has {counted(series.grid.lengths[0], 'step')}, up to {time_text(past.times[-1])}, "
                f"and a forecast reads the last {setup.window:,}. Give more of its past."
            )
        times = calendar.real.after(observed.times, setup.steps_asked, observed.owner)
        owner, steps = np.divmod(np.arange(len(times)), setup.steps_asked)
        # Past a change of clocks, the nth time to come is not the nth step of the local clock.
        places = self._places(past, times, owner).clip(0, setup.horizon - 1) if calendar.steps_skipped else steps
        if setup.known:
            inputs = self._future_inputs(panel, past)
            _check_known(inputs[owner, places], setup.known, past, times)
            # Only the spare steps can still be empty.
            inputs = carried_forward(
                inputs.reshape(-1, len(setup.known)), np.repeat(np.arange(past.count), setup.horizon)
            )
            series = self.members.with_future_inputs(
                series, series.grid.steps_ahead(origins, setup.horizon).ravel(), inputs
            )
        forecasts = self.members.forecasts(series, origins, self.weights, spread=self.intervals.blend > 0)
        prediction, low, high = (part[owner, places] for part in self._with_intervals(forecasts, series, origins))
        ids = {} if past.names is None else {"series": past.names[owner]}
        return pd.DataFrame(
            {**ids, "step": steps + 1, "time": times, "prediction": prediction, "low": low, "high": high}
        )

    def _to_forecast(self, panel: Panel) -> Panel:
        """Without the series that have no value yet, and those that have ended where known inputs tell so."""
        if panel.names is None:
            return panel
        empty = np.bincount(panel.owner, ~np.isnan(panel.target)) == 0
        goes_on, ended = np.isnan(panel.target[panel.lasts]), np.zeros(panel.count, bool)
        if self.members.setup.known and (goes_on & ~empty).any():
            ended = ~goes_on & (panel.times[panel.lasts] < panel.observed().times.max())
        for left_out, why in ((empty, "have no value yet"), (ended, "end before the others and have no later rows")):
            if len(names := [str(name) for name in panel.names[left_out]]):
                warn("no-forecast", f"The series {listing(names)} {why}, so they get no forecast.", ids=names)
        return panel.take(~(empty | ended)[panel.owner])

    def _places(self, past: Panel, times: pd.Index, owner: np.ndarray) -> np.ndarray:
        """Where each of `times` comes in the forecast of its series in `past`, counted from 0."""
        calendar = self.members.setup.calendar
        return np.rint(calendar.ticks(times) - calendar.ticks(past.times[past.lasts])[owner]).astype(int) - 1

    def _future_inputs(self, panel: Panel, past: Panel) -> np.ndarray:
        """(series, horizon, known): the inputs in the rows of `panel` that follow `past`; NaN where there is none."""
        setup, owner = self.members.setup, panel.series_in(past)[panel.owner]
        rows = np.flatnonzero(np.isnan(panel.target) & (owner >= 0) & setup.calendar.is_open(panel.times))
        places = self._places(past, panel.times[rows], owner[rows])
        wanted = (places >= 0) & (places < setup.horizon)
        values = np.full((past.count, setup.horizon, len(setup.known)), np.nan)
        values[owner[rows[wanted]], places[wanted]] = panel.values[rows[wanted], -len(setup.known) :]
        return values

    def backtest(self, panel: Panel, scored: np.ndarray, most_values: int) -> Backtest:
        """Every step ahead is scored equally often, as far as the scored rows hold a whole horizon."""
        setup, horizon = self.members.setup, self.members.setup.steps_asked
        panel, scored = panel.once_a_step(setup.calendar), scored[~setup.calendar.repeats(panel.times, panel.owner)]
        read = min(setup.history, max(int(np.median(panel.lengths)), 1))
        most = min(max(most_values // horizon, _FEWEST_ORIGINS), _MOST_READ_VALUES // read)
        rolling = Rolling.of(self.members, panel, scored, most, whole_horizons=True)
        series, grid, origins = rolling.series, rolling.series.grid, rolling.origins
        if not len(origins):
            raise InputError(
                f"The series ends at {time_text(panel.times.max())}, too soon to score: that takes a window of "
                f"{setup.window:,} steps and then some held-out ones. Give more data."
            )
        # The network is no simple answer, and a model is not its own baseline.
        rivals = [name for name in self.names if name != "network" and self.weights.get(name, 0) < _DOMINANT]
        forecasts = self.members.forecasts(series, origins, {*rivals, *self.weights}, spread=self.intervals.blend > 0)
        baselines = {"naive": seasonal_naive(grid, origins, horizon, 1)}
        if setup.season > 1:
            baselines["seasonal_naive"] = seasonal_naive(grid, origins, horizon, setup.season)
        baselines |= {name: forecasts.members[name][:, :horizon] for name in rivals}
        row_of_step = np.full(len(grid), -1)
        row_of_step[grid.observed] = np.arange(len(panel))
        truth = grid.future(origins, horizon)
        rows = np.where(np.isnan(truth), -1, row_of_step[grid.steps_ahead(origins, horizon)])
        naive_errors = grid.naive_errors(setup.season, rolling.first_scored)
        predicted, low, high = (part[:, :horizon] for part in self._with_intervals(forecasts, series, origins))
        return Backtest(panel, row_of_step[origins], rows, truth, predicted, low, high, baselines, naive_errors)

    def _with_intervals(
        self, forecasts: Forecasts, series: Prepared, origins: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        values = forecasts.combined(self.weights, self.shift)
        just_begun = series.grid.steps_seen(origins) < min(FEWEST_TELLING_STEPS, self.members.setup.history)
        low, high = self.intervals.around(values, forecasts.spreads, just_begun)
        if (wild := ~np.isfinite(high - low).all(axis=1)).any():
            about = series.grid.panel.about(series.grid.owner[origins[wild.argmax()]])
            raise InputError(f"{about} gets a forecast that is not finite. Look for extreme values in it.")
        return values, np.maximum(low, forecasts.floors), high

    def as_tree(self) -> Tree:
        parts = {
            "members": self.members.as_tree(),
            "intervals": self.intervals.as_tree(),
            "recent": self.recent.as_tree(),
        }
        return parts | {"names": self.names, "weights": self.weights, "shift": self.shift}

    @classmethod
    def of_tree(cls, tree: Tree) -> "Ensemble":
        members, recent = Members.of_tree(tree["members"]), Panel.of_tree(tree["recent"])
        return cls(members, tree["names"], tree["weights"], tree["shift"], Intervals(**tree["intervals"]), recent)

    def with_network(self, network: Corrector) -> "Ensemble":
        return replace(self, members=replace(self.members, network=network))


def _check_known(inputs: np.ndarray, names: list[str], past: Panel, times: pd.Index) -> None:
    """`inputs` has a row for each of `times`, which are those to forecast, series after series."""
    missing, horizon = np.isnan(inputs), len(times) // past.count
    if missing.any():
        first = int(missing.any(axis=1).argmax())
        raise InputError(
            f"{past.about(first // horizon)} has no value of {listing(np.array(names)[missing[first]])} for "
            f"{time_text(times[first])}; {missing.any(axis=1).sum():,} of the {len(times):,} steps to forecast "
            f"lack a known input. Add a row for each of the next {counted(horizon, 'step')}, with the known inputs "
            f"filled in and {past.columns[0]!r} left empty."
        )
