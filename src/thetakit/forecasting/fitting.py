"""Fitting the members, first to the training data to make every choice, and then to all the data."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from thetakit.core.errors import InputError
from thetakit.core.wording import counted
from thetakit.data.series import Panel
from thetakit.forecasting.autoregression import Examples, fit_autoregression
from thetakit.forecasting.grid import Grid
from thetakit.forecasting.intervals import FEWEST_TELLING_STEPS, Errors, Intervals
from thetakit.forecasting.known_inputs import KnownInputs
from thetakit.forecasting.local import LocalModels, Prepared
from thetakit.forecasting.members import Members, Point, Preparer, Setup
from thetakit.forecasting.per_series import window_sizes
from thetakit.forecasting.rolling import Rolling
from thetakit.forecasting.seasons import find_season
from thetakit.forecasting.smoothing import LONGEST_SEASON
from thetakit.forecasting.weights import combination_weights, weighted_mean

_HELD_SHARE = 0.15
_SHORTEST_USUAL_WINDOW, _LONGEST_USUAL_WINDOW, _USUAL_HISTORY = 28, 192, 400
# Origins are thinned so that their windows and futures hold at most this many values.
_MOST_TRAINING_VALUES = 6_000_000
_MOST_VALIDATION_ORIGINS, _MOST_EARLIER_ORIGINS = 6000, 2000
# A bias must show across this many stretches of time.
_STRETCHES = 8
# How much larger new errors may be than those on which the weights were chosen.
_MOST_OPTIMISM = 1.1
# Where this share of the values is zero, the median is mostly zero too.
_MANY_ZEROS = 1 / 3
# How far, in standard deviations, the later half of a series may lie from its mean.
_MOST_DRIFT = 0.25


def choose_setup(grid: Grid, horizon: int, window: int | None, season: int | None, known: int, point: Point) -> Setup:
    """`window` and `season` are found unless given. The grid's last `known` columns are known ahead."""
    longest, usual = int(grid.lengths.max()), int(np.quantile(grid.lengths, 0.75))
    if season is not None and season > longest:
        raise InputError(f"season={season:,} is longer than the {longest:,} training steps. Lower it.")
    season = season or find_season(grid)
    history = window or usual_history(season)
    if window is None:
        # Two horizons and two seasons, as far as that leaves most of the series for examples.
        seasons = 2 * season if season <= _LONGEST_USUAL_WINDOW else 0
        if grid.panel.count == 1:
            wanted, affordable = max(2 * horizon, seasons, _SHORTEST_USUAL_WINDOW), (longest - horizon) // 3
        else:
            wanted, affordable = max(2 * horizon, seasons, _SHORTEST_USUAL_WINDOW // 2), usual // 2
        window = max(min(wanted, _LONGEST_USUAL_WINDOW, affordable), 2)
    calendar, inputs = grid.calendar, list(grid.panel.columns[1:])
    covariates, ahead = inputs[: len(inputs) - known], inputs[len(inputs) - known :]
    reach = horizon + calendar.steps_skipped
    return Setup(calendar, reach, season, window, history, calendar.cycles(usual), covariates, ahead, point)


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
        covariates = series.covariates(origins, len(setup.covariates), setup.covariate_lags)
        return cls(series, origins, Examples(past, phases, covariates, future, sizes, costs))

    @classmethod
    def for_training(cls, series: Prepared, setup: Setup, lags: int) -> "Cases":
        grid = series.grid
        # Among many series there are short ones, which the shared members must learn to forecast too.
        fewest = max(lags, setup.window) if grid.panel.count == 1 else min(setup.window, max(setup.season, 4))
        values_each = max(lags, setup.window) + setup.horizon + len(setup.covariates) * setup.covariate_lags
        most = _MOST_TRAINING_VALUES // values_each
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
        f"The training part of {what}, {counted(panel.lengths.max(), 'row')} from {panel.span()}, is too short for a "
        f"window of {window:,} steps plus a horizon of {horizon:,}. Give a longer series, or lower the horizon or "
        "the window."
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
    """Choices go by absolute errors, which outliers sway least; or by squared ones, where those would favour zero."""
    return 2 if np.mean(grid.truth[grid.observed] == 0) >= _MANY_ZEROS else 1


def fit_local(grid: Grid, setup: Setup) -> tuple[KnownInputs | None, Prepared]:
    """Fit all that belongs to single series."""
    known = None
    if setup.known:
        known = KnownInputs.fit(
            grid, len(setup.known), [setup.season, *setup.calendar.seasons()], robust=loss_power(grid) == 1
        )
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
        # The spare steps serve once a year, and must not sway any choice.
        validation.examples.future[:, setup.steps_asked :] = np.nan
        robust = setup.point == "median" and power == 1
        linear = fit_autoregression(
            training.examples, validation.examples, lags, power=power, may_revert=not _drifts(series), robust=robust
        )
        errors = linear.errors(training.examples)
        members = Members(setup, known, series.local, linear, float(np.nanmean(np.abs(errors))) or 1.0)
        return cls(members, training, validation, rolling.horizons(setup.horizon), power)

    def combination(self, names: list[str], coverage: float) -> tuple[dict[str, float], np.ndarray, Intervals]:
        """The members' weights, the shift that takes out their bias, and the intervals around the result."""
        setup, grid, origins = self.members.setup, self.validation.series.grid, self.validation.origins
        forecasts = self.members.forecasts(self.validation.series, origins, {*names, "ets"})
        truth, costs = grid.future(origins, setup.horizon), error_costs(grid, setup.season)[grid.owner[origins]]
        errors = {
            name: (truth - guess)[:, : setup.steps_asked] * costs[:, None] for name, guess in forecasts.members.items()
        }
        weights = combination_weights(
            {name: errors[name] for name in names}, self.power, self.horizons, grid.panel.count
        )
        shift = self._shift(weights) if setup.point == "mean" else np.zeros(setup.horizon)
        guess = forecasts.combined(weights, shift)
        ours, smoothed = np.nanmean(np.abs(weighted_mean(errors, weights))), np.nanmean(np.abs(errors["ets"]))
        # The weights were chosen on these errors, so only half of a small gain over smoothing alone is believed.
        gain = float(min(np.sqrt(ours / smoothed), _MOST_OPTIMISM * ours / smoothed)) if ours < smoothed else 1.0
        held = Errors(truth - guess, forecasts.spreads, self.horizons)
        intervals = Intervals.fit(held, self._smoothing_errors(gain), guess, costs, coverage, blended="ets" in names)
        return weights, shift, intervals

    def _shift(self, weights: dict[str, float]) -> np.ndarray:
        """For each step ahead, what makes the forecasts add up to the truth, in multiples of the recent spread.

        Damped trends fall short in every growing market. One period's errors are mostly the luck of that period, so
        these come from origins all along the series, and count as far as they stand out from their changes in time.
        """
        series, setup, grid = self.validation.series, self.members.setup, self.validation.series.grid
        # Forecasts from the start of a series go by too little of it to be like those to come.
        fewest_steps = np.maximum(_steps_to_settle(setup), grid.lengths[grid.panel.owner] / 3)
        settled = grid.steps_seen(grid.observed) >= fewest_steps
        origins = grid.origins(settled, setup.horizon, _MOST_VALIDATION_ORIGINS, whole_horizons=False)
        stretches = _STRETCHES * (grid.steps_seen(origins) - 1) // grid.lengths[grid.owner[origins]]
        if len(np.unique(stretches)) < _STRETCHES / 2:
            return np.zeros(setup.horizon)
        forecasts = self.members.forecasts(series, origins, weights, spread=False)
        errors = pd.DataFrame(grid.future(origins, setup.horizon) - weighted_mean(forecasts.members, weights))
        # As shares of each series' size, so that one giant does not shift all the others.
        sizes = (np.add.reduceat(np.abs(grid.target), grid.starts) / grid.lengths)[grid.owner[origins], None]
        sizes[sizes == 0] = 1
        errors /= sizes
        spreads = errors.notna() * forecasts.spreads.recent / sizes
        by_stretch = errors.sum(axis=1).groupby(stretches).sum() / spreads.sum(axis=1).groupby(stretches).sum()
        signal, noise = by_stretch.mean() ** 2, by_stretch.sem() ** 2
        trust = signal / (signal + noise) if signal > 0 else 0.0
        return trust * (errors.sum() / spreads.sum()).fillna(0).to_numpy()

    def _smoothing_errors(self, gain: float) -> Errors:
        """On the training data. Smoothing has too few parameters for those errors to flatter it much."""
        series, horizon, origins = self.training.series, self.members.setup.horizon, self.training.origins
        if (settled := series.grid.steps_seen(origins) >= _steps_to_settle(self.members.setup)).any():
            origins = origins[settled]
        origins = origins[:: len(origins) // _MOST_EARLIER_ORIGINS + 1]
        forecasts = self.members.forecasts(series, origins, ["ets"])
        errors = series.grid.future(origins, horizon) - forecasts.members["ets"]
        return Errors(gain * errors, forecasts.spreads, len(series.grid) / horizon)


def refitted(members: Members, panel: Panel) -> tuple[Members, Cases]:
    """With the same choices, on all of `panel`. The network is left as it was."""
    setup = members.setup
    known, series = fit_local(Grid.of(panel, setup.calendar), setup)
    cases = Cases.for_training(series, setup, members.linear.lags)
    return replace(members, known=known, local=series.local, linear=members.linear.refitted(cases.examples)), cases


def _steps_to_settle(setup: Setup) -> int:
    """Forecasts from fewer steps cannot use the season, so their errors say little of later ones."""
    return max(2 * setup.season if setup.season <= LONGEST_SEASON else 0, FEWEST_TELLING_STEPS)


def _drifts(series: Prepared) -> bool:
    """Whether the series as a whole have grown or shrunk, so that their means are no level to return to."""
    grid, scales = series.rest, series.local.scales
    is_late = grid.steps_seen(np.arange(len(grid))) > grid.lengths[grid.owner] / 2
    standardised = (grid.target - scales.mean[grid.owner, 0]) / scales.scale[grid.owner, 0]
    return bool(abs(standardised[is_late].mean()) > _MOST_DRIFT)


def _lag_choices(grid: Grid, setup: Setup) -> list[int]:
    """The window, its half, and as many doublings as leave most of the series for examples."""
    most = min(setup.history, np.quantile(grid.lengths, 0.75) // (4 if grid.panel.count == 1 else 2))
    doublings = (2, 4, 8) if grid.panel.count == 1 else (2, 4)
    longer = [setup.window * times for times in doublings if setup.window * times <= most]
    return [max(setup.window // 2, 1), setup.window, *longer]
