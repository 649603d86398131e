"""Fitting the members, first to the training data to make every choice, and then to all the data."""

from dataclasses import dataclass, replace

import numpy as np

from thetakit.core.errors import InputError
from thetakit.data.calendar import Calendar
from thetakit.data.series import Panel
from thetakit.neural.forecasting.bands import Bands, Misses
from thetakit.neural.forecasting.combination import combination_weights, combined
from thetakit.neural.forecasting.grid import Grid
from thetakit.neural.forecasting.known import KnownInputs
from thetakit.neural.forecasting.linear import Autoregression, Examples, fit_autoregression
from thetakit.neural.forecasting.members import Layout, Members, Profiler
from thetakit.neural.forecasting.profiles import Prepared, Profiles
from thetakit.neural.forecasting.rolling import Rolling
from thetakit.neural.forecasting.seasons import find_season
from thetakit.neural.forecasting.smoothing import LONGEST_SEASON
from thetakit.neural.forecasting.windows import window_sizes

_HELD_SHARE = 0.15
_SHORTEST_USUAL_WINDOW, _LONGEST_USUAL_WINDOW, _USUAL_HISTORY = 28, 192, 400
# Origins are thinned so that their windows and futures hold at most this many values.
_MOST_TRAINING_VALUES = 6_000_000
_MOST_VALIDATION_ORIGINS, _MOST_EARLIER_ORIGINS = 6000, 2000
# Where this share of the values is zero, the median is mostly zero too, and the mean is the useful forecast.
_MANY_ZEROS = 1 / 3


def lay_out(grid: Grid, calendar: Calendar, horizon: int, window: int | None, season: int | None, known: int) -> Layout:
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
    return Layout(calendar, horizon, season, window, history, calendar.cycles(usual), covariates, ahead)


def usual_history(season: int) -> int:
    return max(_USUAL_HISTORY, 4 * season if season <= LONGEST_SEASON else 0)


@dataclass(frozen=True, eq=False)
class Cases:
    """Origins of some series, with the windows and the futures of the shared members."""

    series: Prepared
    origins: np.ndarray
    examples: Examples

    @classmethod
    def of(cls, series: Prepared, origins: np.ndarray, layout: Layout, lags: int) -> "Cases":
        past = series.past(origins, max(lags, layout.window), layout.season)
        owner, unit = series.grid.owner[origins], series.profiles.scales.unit
        costs = (unit * error_costs(series.grid, layout.season))[owner]
        sizes = window_sizes(past[:, -layout.window :])[:, 0]
        phases, future = series.grid.phases(origins, layout.periods), series.future(origins, layout.horizon)
        return cls(series, origins, Examples(past, phases, future, sizes, costs))

    @classmethod
    def for_training(cls, series: Prepared, layout: Layout, lags: int) -> "Cases":
        grid = series.grid
        # Among many series there are short ones, which the shared members must learn to forecast too.
        fewest = max(lags, layout.window) if grid.panel.count == 1 else min(layout.window, max(layout.season, 4))
        most = _MOST_TRAINING_VALUES // (max(lags, layout.window) + layout.horizon)
        origins = grid.origins(grid.steps_seen(grid.observed) >= fewest, layout.horizon, most, whole_horizons=True)
        if not len(origins):
            raise too_short(grid.panel, layout.window, layout.horizon)
        return cls.of(series, origins, layout, lags)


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


def profiled(grid: Grid, layout: Layout) -> tuple[KnownInputs | None, Prepared]:
    """Fit all that belongs to single series."""
    known = None
    if layout.known:
        known = KnownInputs.fit(grid, len(layout.known), [layout.season, *layout.calendar.seasons()])
    return known, Prepared.of(grid, Profiles.fit(grid, known, layout.window, layout.season))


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
    def of(cls, panel: Panel, held: np.ndarray, past: Grid, layout: Layout, *, choose_lags: bool) -> "Trial":
        known, series = profiled(past, layout)
        lags = _lag_choices(past, layout) if choose_lags else [layout.window]
        training, power = Cases.for_training(series, layout, max(lags)), loss_power(past)
        profiler = Profiler(layout, known, series.profiles)
        rolling = Rolling.of(profiler, panel, held, _MOST_VALIDATION_ORIGINS, whole_horizons=False)
        if not len(rolling.origins):
            raise InputError("No validation value comes within the horizon of an earlier value. Give more recent data.")
        validation = Cases.of(rolling.series, rolling.origins, layout, max(lags))
        checks = validation.examples

        def loss(model: Autoregression) -> float:
            return float(np.nanmean(np.abs(model.errors(checks) * checks.costs[:, None]) ** power))

        linear = fit_autoregression(training.examples, lags, power == 1, loss)
        errors = linear.errors(training.examples)
        members = Members(layout, known, series.profiles, linear, float(np.nanmean(np.abs(errors))) or 1.0)
        return cls(members, training, validation, rolling.horizons(layout.horizon), power)

    def weights_and_bands(self, names: list[str], coverage: float) -> tuple[dict[str, float], Bands]:
        layout, grid, origins = self.members.layout, self.validation.series.grid, self.validation.origins
        forecasts = self.members.forecasts(self.validation.series, origins, {*names, "ets"})
        truth, costs = grid.future(origins, layout.horizon), error_costs(grid, layout.season)[grid.owner[origins]]
        errors = {name: (truth - guess) * costs[:, None] for name, guess in forecasts.members.items()}
        candidates = {name: errors[name] for name in names}
        weights = combination_weights(candidates, self.power, self.horizons, grid.panel.count)
        guess = combined(forecasts.members, weights)
        ours, smoothed = np.nanmean(np.abs(combined(errors, weights))), np.nanmean(np.abs(errors["ets"]))
        # The weights were chosen on these errors, so only half of their gain over smoothing alone is believed.
        gain = float(np.sqrt(ours / smoothed)) if ours < smoothed else 1.0
        held = Misses(truth - guess, forecasts.spreads, self.horizons)
        return weights, Bands.fit(held, self._smoothing_misses(gain), guess, costs, coverage, blended="ets" in names)

    def _smoothing_misses(self, gain: float) -> Misses:
        """On the training data. Smoothing has too few parameters for those errors to flatter it much."""
        series, horizon = self.training.series, self.members.layout.horizon
        origins = self.training.origins[:: len(self.training.origins) // _MOST_EARLIER_ORIGINS + 1]
        forecasts = self.members.forecasts(series, origins, ["ets"])
        errors = series.grid.future(origins, horizon) - forecasts.members["ets"]
        return Misses(gain * errors, forecasts.spreads, len(series.grid) / horizon)


def refitted(members: Members, panel: Panel) -> tuple[Members, Cases]:
    """With the same choices, on all of `panel`. The network is left as it was."""
    layout = members.layout
    known, series = profiled(Grid.of(panel, layout.calendar), layout)
    cases = Cases.for_training(series, layout, members.linear.lags)
    return replace(
        members, known=known, profiles=series.profiles, linear=members.linear.refitted(cases.examples)
    ), cases


def _lag_choices(grid: Grid, layout: Layout) -> list[int]:
    """The window, its half, and as many doublings as leave most of the series for examples."""
    most = min(layout.history, np.quantile(grid.lengths, 0.75) // (4 if grid.panel.count == 1 else 2))
    doublings = (2, 4, 8) if grid.panel.count == 1 else (2, 4)
    longer = [layout.window * times for times in doublings if layout.window * times <= most]
    return [max(layout.window // 2, 1), layout.window, *longer]
