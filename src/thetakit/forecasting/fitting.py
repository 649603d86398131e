"""Fitting the members, first to the training data to make every choice, and then to all the data."""

from dataclasses import dataclass, replace

import numpy as np

from thetakit.core.errors import InputError
from thetakit.data.calendar import Calendar
from thetakit.data.series import Panel
from thetakit.forecasting.autoregression import Autoregression, Examples, fit_autoregression
from thetakit.forecasting.grid import Grid
from thetakit.forecasting.intervals import Errors, Intervals
from thetakit.forecasting.known_inputs import KnownInputs
from thetakit.forecasting.local import LocalModels, Prepared
from thetakit.forecasting.members import Members, Preparer, Setup
from thetakit.forecasting.per_series import window_sizes
from thetakit.forecasting.rolling import Rolling
from thetakit.forecasting.seasons import find_season
from thetakit.forecasting.smoothing import LONGEST_SEASON
from thetakit.forecasting.weights import combination_weights, combined

_HELD_SHARE = 0.15
_SHORTEST_USUAL_WINDOW, _LONGEST_USUAL_WINDOW, _USUAL_HISTORY = 28, 192, 400
# Origins are thinned so that their windows and futures hold at most this many values.
_MOST_TRAINING_VALUES = 6_000_000
_MOST_VALIDATION_ORIGINS, _MOST_EARLIER_ORIGINS = 6000, 2000
# Where this share of the values is zero, the median is mostly zero too, and the mean is the useful forecast.
_MANY_ZEROS = 1 / 3


def choose_setup(
    grid: Grid, calendar: Calendar, horizon: int, window: int | None, season: int | None, known: int
) -> Setup:
    """`window` and `season` are found unless given. The grid's last `known` columns are known ahead."""
    longest, usual = int(grid.lengths.max()), int(np.quantile(grid.lengths, 0.75))
    if season is not None and season > longest:
        raise InputError(f"season={season:,} is longer than the {longest:,} training steps. Lower it.")
    season = season or find_season(grid, calendar)
    history = window or usual_history(season)
    if window is None:
        # Two horizons and two seasons, as far as that leaves most of the series for examples.
        seasons = 2 * season if season <= _LONGEST_USUAL_WINDOW else 0
        if grid.panel.count == 1:
            wanted, affordable = max(2 * horizon, seasons, _SHORTEST_USUAL_WINDOW), (longest - horizon) // 3
        else:
            wanted, affordable = max(2 * horizon, seasons, _SHORTEST_USUAL_WINDOW // 2), usual // 2
        window = max(min(wanted, _LONGEST_USUAL_WINDOW, affordable), 2)
    inputs = list(grid.panel.columns[1:])
    covariates, ahead = inputs[: len(inputs) - known], inputs[len(inputs) - known :]
    return Setup(calendar, horizon, season, window, history, calendar.cycles(usual), covariates, ahead)


def usual_history(season: int) -> int:
    return max(_USUAL_HISTORY, 4 * season if season <= LONGEST_SEASON else 0)


@dataclass(frozen=True, eq=False)
class Cases:
    """Origins of some series, with the windows and the futures of the shared members."""

    series: Prepared
    origins: np.ndarray
    examples: Examples

    @classmethod
    def of(cls, series: Prepared, origins: np.ndarray, setup: Setup, lags: int) -> "Cases":
        past = series.past(origins, max(lags, setup.window), setup.season)
        owner, unit = series.grid.owner[origins], series.local.scales.unit
        costs = (unit * error_costs(series.grid, setup.season))[owner]
        sizes = window_sizes(past[:, -setup.window :])[:, 0]
        phases, future = series.grid.phases(origins, setup.periods), series.future(origins, setup.horizon)
        return cls(series, origins, Examples(past, phases, future, sizes, costs))

    @classmethod
    def for_training(cls, series: Prepared, setup: Setup, lags: int) -> "Cases":
        grid = series.grid
        # Among many series there are short ones, which the shared members must learn to forecast too.
        fewest = max(lags, setup.window) if grid.panel.count == 1 else min(setup.window, max(setup.season, 4))
        most = _MOST_TRAINING_VALUES // (max(lags, setup.window) + setup.horizon)
        origins = grid.origins(grid.steps_seen(grid.observed) >= fewest, setup.horizon, most, whole_horizons=True)
        if not len(origins):
            raise too_short(grid.panel, setup.window, setup.horizon)
        return cls.of(series, origins, setup, lags)


def validation_rows(panel: Panel, horizon: int, window: int | None) -> int:
    """How many rows at the end of each series to validate on: a whole horizon too, if that leaves enough to learn."""
    spare = min((panel.lengths.max() - horizon) // 3, panel.lengths.max() - horizon - (window or 2))
    return int(max(round(_HELD_SHARE * np.median(panel.lengths)), min(horizon, spare), 1))


def too_short(panel: Panel, window: int, horizon: int) -> InputError:
    what = "the series" if panel.count == 1 else "the longest series"
    return InputError(
        f"The training part of {what}, {panel.lengths.max():,} row(s) from {panel.span()}, is too short for a window "
        f"of {window:,} steps plus a horizon of {horizon:,}. Give a longer series, or lower the horizon or the window."
    )


def error_costs(grid: Grid, season: int) -> np.ndarray:
    """What an error of 1 counts in each series, as in MASE, so that large series do not drown the small ones."""
    naive = grid.naive_errors(season)
    if np.isnan(naive).all() or grid.panel.count == 1:
        return np.ones(grid.panel.count)
    # A series that repeats itself almost exactly would drown all the others.
    spread = np.maximum.reduceat(grid.target, grid.starts) - np.minimum.reduceat(grid.target, grid.starts)
    return np.nan_to_num(1 / np.maximum(naive, spread / 100))


def loss_power(grid: Grid) -> int:
    """1 to aim at the median, which has the least absolute error, or 2 to aim at the mean."""
    return 2 if np.mean(grid.truth[grid.observed] == 0) >= _MANY_ZEROS else 1


def fit_local(grid: Grid, setup: Setup) -> tuple[KnownInputs | None, Prepared]:
    """Fit all that belongs to single series."""
    known = None
    if setup.known:
        known = KnownInputs.fit(grid, len(setup.known), [setup.season, *setup.calendar.seasons()])
    return known, Prepared.of(grid, LocalModels.fit(grid, known, setup.window, setup.season))


@dataclass(frozen=True, eq=False)
class Trial:
    """The members as fitted to the training data, and the validation data that they are tried on."""

    members: Members
    training: Cases
    validation: Cases
    # How many independent forecasts the validation data is worth.
    horizons: float
    power: int

    @classmethod
    def of(cls, panel: Panel, held: np.ndarray, past: Grid, setup: Setup, *, choose_lags: bool) -> "Trial":
        known, series = fit_local(past, setup)
        lags = _lag_choices(past, setup) if choose_lags else [setup.window]
        training, power = Cases.for_training(series, setup, max(lags)), loss_power(past)
        preparer = Preparer(setup, known, series.local)
        rolling = Rolling.of(preparer, panel, held, _MOST_VALIDATION_ORIGINS, whole_horizons=False)
        if not len(rolling.origins):
            raise InputError("No validation value comes within the horizon of an earlier value. Give more recent data.")
        validation = Cases.of(rolling.series, rolling.origins, setup, max(lags))
        checks = validation.examples

        def loss(model: Autoregression) -> float:
            return float(np.nanmean(np.abs(model.errors(checks) * checks.costs[:, None]) ** power))

        linear = fit_autoregression(training.examples, lags, power == 1, loss)
        errors = linear.errors(training.examples)
        members = Members(setup, known, series.local, linear, float(np.nanmean(np.abs(errors))) or 1.0)
        return cls(members, training, validation, rolling.horizons(setup.horizon), power)

    def weights_and_intervals(self, names: list[str], coverage: float) -> tuple[dict[str, float], Intervals]:
        setup, grid, origins = self.members.setup, self.validation.series.grid, self.validation.origins
        forecasts = self.members.forecasts(self.validation.series, origins, {*names, "ets"})
        truth, costs = grid.future(origins, setup.horizon), error_costs(grid, setup.season)[grid.owner[origins]]
        errors = {name: (truth - guess) * costs[:, None] for name, guess in forecasts.members.items()}
        candidates = {name: errors[name] for name in names}
        weights = combination_weights(candidates, self.power, self.horizons, grid.panel.count)
        guess = combined(forecasts.members, weights)
        ours, smoothed = np.nanmean(np.abs(combined(errors, weights))), np.nanmean(np.abs(errors["ets"]))
        # The weights were chosen on these errors, so only half of their gain over smoothing alone is believed.
        gain = float(np.sqrt(ours / smoothed)) if ours < smoothed else 1.0
        held = Errors(truth - guess, forecasts.spreads, self.horizons)
        return weights, Intervals.fit(
            held, self._smoothing_errors(gain), guess, costs, coverage, blended="ets" in names
        )

    def _smoothing_errors(self, gain: float) -> Errors:
        """On the training data. Smoothing has too few parameters for those errors to flatter it much."""
        series, horizon = self.training.series, self.members.setup.horizon
        origins = self.training.origins[:: len(self.training.origins) // _MOST_EARLIER_ORIGINS + 1]
        forecasts = self.members.forecasts(series, origins, ["ets"])
        errors = series.grid.future(origins, horizon) - forecasts.members["ets"]
        return Errors(gain * errors, forecasts.spreads, len(series.grid) / horizon)


def refitted(members: Members, panel: Panel) -> tuple[Members, Cases]:
    """With the same choices, on all of `panel`. The network is left as it was."""
    setup = members.setup
    known, series = fit_local(Grid.of(panel, setup.calendar), setup)
    cases = Cases.for_training(series, setup, members.linear.lags)
    return replace(members, known=known, local=series.local, linear=members.linear.refitted(cases.examples)), cases


def _lag_choices(grid: Grid, setup: Setup) -> list[int]:
    """The window, its half, and as many doublings as leave most of the series for examples."""
    most = min(setup.history, np.quantile(grid.lengths, 0.75) // (4 if grid.panel.count == 1 else 2))
    doublings = (2, 4, 8) if grid.panel.count == 1 else (2, 4)
    longer = [setup.window * times for times in doublings if setup.window * times <= most]
    return [max(setup.window // 2, 1), setup.window, *longer]
