"""The forecaster's members once fitted, and the forecast of each."""

from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np
import torch

from thetakit.core.state import Tree
from thetakit.data.calendar import Calendar
from thetakit.data.series import Panel
from thetakit.neural.forecasting.bands import Spreads, floors
from thetakit.neural.forecasting.grid import Grid
from thetakit.neural.forecasting.known import KnownInputs
from thetakit.neural.forecasting.linear import Autoregression
from thetakit.neural.forecasting.network import CorrectionNetwork, NetworkInputs
from thetakit.neural.forecasting.profiles import Prepared, Profiles
from thetakit.neural.forecasting.windows import window_sizes

MEMBERS = ("ets", "theta", "linear", "network")
_VALUES_A_BATCH = 2**20


@dataclass(frozen=True)
class Layout:
    """What the members read, and how far they look."""

    calendar: Calendar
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

    @property
    def features(self) -> int:
        return 2 * (1 + len(self.covariates) + len(self.known)) + 4 * len(self.periods)

    def as_tree(self) -> Tree:
        steps = {"horizon": self.horizon, "season": self.season, "window": self.window, "history": self.history}
        inputs = {"periods": self.periods, "covariates": self.covariates, "known": self.known}
        return {"calendar": self.calendar.as_tree(), **steps, **inputs}

    @classmethod
    def of_tree(cls, tree: Tree) -> "Layout":
        others = {name: value for name, value in tree.items() if name != "calendar"}
        return cls(Calendar.of_tree(tree["calendar"]), **others)

    def network_inputs(self, series: Prepared) -> NetworkInputs:
        table = NetworkInputs.table_of(series.rest, series.profiles.scales, self.periods)
        return NetworkInputs(series.rest, table, self.window, self.season, self.horizon, len(self.known))


@dataclass(frozen=True, eq=False)
class Forecasts:
    """From some origins. Each member's is (origins, horizon), in the data's own units."""

    members: dict[str, np.ndarray]
    spreads: Spreads
    # (origins, 1): what a positive series stays above.
    floors: np.ndarray


@dataclass(frozen=True, eq=False)
class Profiler:
    """Makes any series ready for the members."""

    layout: Layout
    known: KnownInputs | None
    # Of the training series.
    profiles: Profiles

    def prepare(self, panel: Panel, seen: np.ndarray | None = None, ahead: int = 0) -> Prepared:
        """A series that is new, or has more than doubled since training, is profiled on its rows in `seen`."""
        layout, profiles = self.layout, self.profiles
        grid = Grid.of(panel, layout.calendar, ahead)
        if panel.names is None:
            return Prepared.of(grid, profiles)
        seen = np.ones(len(panel), bool) if seen is None else seen
        counts = np.minimum(np.bincount(panel.owner[seen], minlength=panel.count), layout.history)
        rows = profiles.find(panel.labels)
        if (new := (rows < 0) | (counts > 2 * profiles.identities.steps[rows])).any():
            fresh = Grid.of(panel.take(seen & new[panel.owner]).tail(layout.history), layout.calendar)
            rows[new] = len(profiles.identities.labels) + np.arange(new.sum())
            profiles = profiles.followed_by(Profiles.fit(fresh, self.known, layout.window, layout.season))
        return Prepared.of(grid, profiles.take(rows))


@dataclass(frozen=True, eq=False)
class Members(Profiler):
    linear: Autoregression
    # The network's output is in multiples of this, times the window's size.
    error_scale: float
    network: CorrectionNetwork | None = None

    def forecasts(
        self, series: Prepared, origins: np.ndarray, names: Collection[str], *, spread: bool = True
    ) -> Forecasts:
        """Without `spread`, the deviations that smoothing expects are not needed."""
        layout, grid, profiles = self.layout, series.grid, series.profiles
        owner = grid.owner[origins]
        local = series.rest, origins, layout.history, layout.season, layout.horizon
        mean, unit = profiles.scales.mean[owner, :1], profiles.scales.unit[owner, None]
        linear, sizes = self.linear_forecasts(series, origins)
        found, expected = {"linear": mean + unit * linear}, np.ones_like(linear)
        if spread or "ets" in names:
            found["ets"], expected = profiles.smoothing.forecast(*local)
        if "theta" in names:
            found["theta"] = profiles.smoothing.theta(*local)
        if "network" in names:
            outputs = self.network_outputs(layout.network_inputs(series), origins)
            found["network"] = mean + unit * (linear + self.error_scale * sizes * outputs)
        effect = series.effect[grid.steps_ahead(origins, layout.horizon)]
        least = np.minimum(profiles.identities.least[owner], grid.extreme(np.minimum, origins, layout.history))
        floor = floors(least)[:, None]
        members = {name: np.maximum(found[name] + effect, floor) for name in MEMBERS if name in names}
        return Forecasts(members, Spreads(unit * sizes, expected), floor)

    def linear_forecasts(self, series: Prepared, origins: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """In each series' units, with the size of each window."""
        window, forecasts, sizes = self.layout.window, [], []
        steps = max(window, self.linear.lags)
        for part in _in_batches(origins, _VALUES_A_BATCH // steps):
            past = series.past(part, steps, self.layout.season)
            forecasts.append(self.linear.predict(past, series.grid.phases(part, self.layout.periods)))
            sizes.append(window_sizes(past[:, -window:]))
        return np.vstack(forecasts), np.vstack(sizes)

    @torch.no_grad()
    def network_outputs(self, inputs: NetworkInputs, origins: np.ndarray) -> np.ndarray:
        assert self.network is not None
        size = min(_VALUES_A_BATCH // (inputs.window * self.network.cell.hidden_size), 256)
        return torch.cat([self.network(*inputs.at(part)) for part in _in_batches(origins, size)]).double().numpy()

    def with_future_inputs(self, series: Prepared, steps: np.ndarray, values: np.ndarray) -> Prepared:
        """With the known inputs set to `values` at `steps`."""
        filled = series.grid.filled.copy()
        filled[steps, -len(self.layout.known) :] = values
        return Prepared.of(replace(series.grid, filled=filled), series.profiles)

    def as_tree(self) -> Tree:
        """All but the network."""
        parts = {"layout": self.layout.as_tree(), "profiles": self.profiles.as_tree(), "linear": self.linear.as_tree()}
        return parts | {"known": None if self.known is None else self.known.as_tree(), "error_scale": self.error_scale}

    @classmethod
    def of_tree(cls, tree: Tree) -> "Members":
        known = None if tree["known"] is None else KnownInputs(**tree["known"])
        profiles, linear = Profiles.of_tree(tree["profiles"]), Autoregression(**tree["linear"])
        return cls(Layout.of_tree(tree["layout"]), known, profiles, linear, tree["error_scale"])


def _in_batches(origins: np.ndarray, size: int) -> list[np.ndarray]:
    return [origins[start : start + max(size, 1)] for start in range(0, len(origins), max(size, 1))]
