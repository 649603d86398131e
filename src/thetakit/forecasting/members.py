"""The forecaster's members once fitted, and the forecast of each."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Literal, Protocol

import numpy as np

from thetakit.core.state import Tree
from thetakit.data.calendar import Calendar
from thetakit.data.series import Panel
from thetakit.forecasting.autoregression import Autoregression
from thetakit.forecasting.grid import Grid
from thetakit.forecasting.intervals import Spreads
from thetakit.forecasting.known_inputs import KnownInputs
from thetakit.forecasting.local import LocalModels, Prepared
from thetakit.forecasting.per_series import window_sizes
from thetakit.forecasting.weights import weighted_mean

MEMBERS = ("ets", "theta", "linear", "network")
_VALUES_A_BATCH = 2**20
_MOST_COVARIATE_VALUES = 64

Point = Literal["mean", "median"]


@dataclass(frozen=True)
class Setup:
    """What the members read, and how far they look."""

    calendar: Calendar
    # The steps that the members forecast: those asked for, and spare ones for a night in which the clock skips some.
    horizon: int
    season: int
    # The steps that the network reads, and the most that any member does.
    window: int
    history: int
    # The calendar's cycles that the network is told of, in microseconds.
    periods: list[float]
    # The inputs after the target: first those of which only the past is read, then those that are known ahead.
    covariates: list[str]
    known: list[str]
    # What a forecast aims at. Means add up, and medians have the least absolute error.
    point: Point
    # A series that has never been negative is forecast to stay above this share of its least value.
    floor_share: float = 0.0

    @property
    def steps_asked(self) -> int:
        return self.horizon - self.calendar.steps_skipped

    @property
    def covariate_lags(self) -> int:
        """How many steps of each covariate the autoregression may read."""
        return min(max(_MOST_COVARIATE_VALUES // max(len(self.covariates), 1), 1), self.window)

    def as_tree(self) -> Tree:
        return vars(self) | {"calendar": self.calendar.as_tree()}

    @classmethod
    def of_tree(cls, tree: Tree) -> "Setup":
        others = {name: value for name, value in tree.items() if name != "calendar"}
        return cls(Calendar.of_tree(tree["calendar"]), **others)


class Corrector(Protocol):
    """A network that corrects the linear forecast. It needs torch, so it lives in `thetakit.neural`."""

    def corrections(self, setup: Setup, series: Prepared, origins: np.ndarray) -> np.ndarray: ...


@dataclass(frozen=True, eq=False)
class Forecasts:
    """From some origins. Each member's is (origins, horizon), in the data's own units."""

    members: dict[str, np.ndarray]
    spreads: Spreads
    # (origins, 1): what a series stays above; minus infinity if it has been negative.
    floors: np.ndarray

    def combined(self, weights: Mapping[str, float], shift: np.ndarray) -> np.ndarray:
        return np.maximum(weighted_mean(self.members, weights) + shift * self.spreads.recent, self.floors)


@dataclass(frozen=True, eq=False)
class Preparer:
    """Makes any series ready for the members."""

    setup: Setup
    known: KnownInputs | None
    # Of the training series.
    local: LocalModels

    def prepare(self, panel: Panel, seen: np.ndarray | None = None, ahead: int = 0) -> Prepared:
        """A series that is new, or has more than doubled since training, is fitted on its rows in `seen`."""
        setup, local = self.setup, self.local
        grid = Grid.of(panel, setup.calendar, ahead)
        if panel.names is None:
            return Prepared.of(grid, local)
        seen = np.ones(len(panel), bool) if seen is None else seen
        counts = np.minimum(np.bincount(panel.owner[seen], minlength=panel.count), setup.history)
        rows = local.find(panel.labels)
        if (new := (rows < 0) | (counts > 2 * local.identities.steps[rows])).any():
            fresh = Grid.of(panel.take(seen & new[panel.owner]).tail(setup.history), setup.calendar)
            rows[new] = len(local.identities.labels) + np.arange(new.sum())
            local = local.followed_by(LocalModels.fit(fresh, self.known, setup.window, setup.season))
        return Prepared.of(grid, local.take(rows))


@dataclass(frozen=True, eq=False)
class Members(Preparer):
    linear: Autoregression
    # The network's output is in multiples of this, times the window's size.
    error_scale: float
    network: Corrector | None = None

    def forecasts(
        self, series: Prepared, origins: np.ndarray, names: Collection[str], *, spread: bool = True
    ) -> Forecasts:
        """Without `spread`, the deviations that smoothing expects are not needed."""
        setup, grid, local = self.setup, series.grid, series.local
        owner = grid.owner[origins]
        stretches = series.rest, origins, setup.history, setup.season, setup.horizon
        mean, unit = local.scales.mean[owner, :1], local.scales.unit[owner, None]
        linear, sizes = self.linear_forecasts(series, origins)
        found, expected = {"linear": mean + unit * linear}, np.ones_like(linear)
        if spread or "ets" in names:
            found["ets"], expected = local.smoothing.forecast(*stretches, mean=setup.point == "mean")
        if "theta" in names:
            found["theta"] = local.smoothing.theta(*stretches)
        if self.network is not None and "network" in names:
            outputs = self.network.corrections(setup, series, origins)
            found["network"] = mean + unit * (linear + self.error_scale * sizes * outputs)
        effect = series.effect[grid.steps_ahead(origins, setup.horizon)]
        least = np.minimum(local.identities.least[owner], grid.extreme(np.minimum, origins, setup.history))
        floor = np.where(least >= 0, setup.floor_share * least, -np.inf)[:, None]
        members = {name: np.maximum(found[name] + effect, floor) for name in MEMBERS if name in names}
        return Forecasts(members, Spreads(unit * sizes, expected), floor)

    def linear_forecasts(self, series: Prepared, origins: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """In each series' units, with the size of each window."""
        setup, forecasts, sizes = self.setup, [], []
        steps = max(setup.window, self.linear.lags)
        count = len(setup.covariates) if self.linear.uses_covariates else 0
        for part in in_batches(origins, _VALUES_A_BATCH // steps):
            past = series.past(part, steps, setup.season)
            covariates = series.covariates(part, count, setup.covariate_lags)
            forecasts.append(self.linear.predict(past, series.grid.phases(part, setup.periods), covariates))
            sizes.append(window_sizes(past[:, -setup.window :]))
        return np.vstack(forecasts), np.vstack(sizes)

    def with_future_inputs(self, series: Prepared, steps: np.ndarray, values: np.ndarray) -> Prepared:
        """With the known inputs set to `values` at `steps`."""
        filled = series.grid.filled.copy()
        filled[steps, -len(self.setup.known) :] = values
        return Prepared.of(replace(series.grid, filled=filled), series.local)

    def as_tree(self) -> Tree:
        """All but the network."""
        parts = {"setup": self.setup.as_tree(), "local": self.local.as_tree(), "linear": self.linear.as_tree()}
        return parts | {"known": None if self.known is None else self.known.as_tree(), "error_scale": self.error_scale}

    @classmethod
    def of_tree(cls, tree: Tree) -> "Members":
        known = None if tree["known"] is None else KnownInputs(**tree["known"])
        local, linear = LocalModels.of_tree(tree["local"]), Autoregression.of_tree(tree["linear"])
        return cls(Setup.of_tree(tree["setup"]), known, local, linear, tree["error_scale"])


def in_batches(origins: np.ndarray, size: int) -> list[np.ndarray]:
    return [origins[start : start + max(size, 1)] for start in range(0, len(origins), max(size, 1))]
