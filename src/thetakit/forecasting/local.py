"""The local models, which are fitted to each series on its own, and series made ready for the members."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from thetakit.core.state import Tree
from thetakit.core.threads import spans
from thetakit.forecasting.grid import Grid
from thetakit.forecasting.known_inputs import Effects, KnownInputs
from thetakit.forecasting.per_series import PerSeries, Scales
from thetakit.forecasting.smoothing import Smoothing

_VALUES_AT_A_TIME = 2**18


@dataclass(frozen=True, eq=False)
class Identities(PerSeries):
    labels: np.ndarray
    # How many steps the series had, and its least value.
    steps: np.ndarray
    least: np.ndarray


@dataclass(frozen=True, eq=False)
class LocalModels:
    identities: Identities
    effects: Effects
    # These two describe the target less the effects.
    scales: Scales
    smoothing: Smoothing

    @classmethod
    def fit(cls, grid: Grid, known: KnownInputs | None, window: int, season: int) -> "LocalModels":
        identities = Identities(grid.panel.labels, grid.lengths, np.minimum.reduceat(grid.target, grid.starts))
        effects = Effects.none(grid.panel.count) if known is None else known.effects(grid)
        rest = grid if known is None else grid.less(effects.on(grid))
        return cls(identities, effects, Scales.fit(rest, window), Smoothing.fit(rest, season))

    def find(self, labels: np.ndarray) -> np.ndarray:
        """Each label's position, or -1."""
        return pd.Index(self.identities.labels).get_indexer(labels)

    def take(self, rows: np.ndarray) -> "LocalModels":
        return LocalModels(
            self.identities.take(rows), self.effects.take(rows), self.scales.take(rows), self.smoothing.take(rows)
        )

    def followed_by(self, other: "LocalModels") -> "LocalModels":
        return LocalModels(
            self.identities.followed_by(other.identities),
            self.effects.followed_by(other.effects),
            self.scales.followed_by(other.scales),
            self.smoothing.followed_by(other.smoothing),
        )

    def as_tree(self) -> Tree:
        return {name: getattr(self, name).as_tree() for name in _PARTS}

    @classmethod
    def of_tree(cls, tree: Tree) -> "LocalModels":
        return cls(**{name: part(**tree[name]) for name, part in _PARTS.items()})


_PARTS = {"identities": Identities, "effects": Effects, "scales": Scales, "smoothing": Smoothing}


@dataclass(frozen=True, eq=False)
class Prepared:
    """Some series with their local models, in the same order."""

    grid: Grid
    local: LocalModels
    # The effect of the known inputs at each step, and the grid without it, which is what the members forecast.
    effect: np.ndarray
    rest: Grid

    @classmethod
    def of(cls, grid: Grid, local: LocalModels) -> "Prepared":
        if not local.effects.centres.size:
            return cls(grid, local, np.broadcast_to(0.0, len(grid)), grid)
        effect = local.effects.on(grid)
        return cls(grid, local, effect, grid.less(effect))

    def past(self, origins: np.ndarray, window: int, season: int) -> np.ndarray:
        """(origins, window), in each series' units."""
        past = np.empty((len(origins), window))
        for start, stop in spans(len(origins), past.size // _VALUES_AT_A_TIME + 1):
            values = self.rest.target[self.grid.steps_back(origins[start:stop], window, season)]
            past[start:stop] = self.local.scales.in_units(values, self.grid.owner[origins[start:stop]])
        return past

    def covariates(self, origins: np.ndarray, count: int, lags: int) -> np.ndarray:
        """(origins, lags × count): the last values of the first `count` inputs, standardised within their range."""
        scales, columns = self.local.scales, slice(1, 1 + count)
        own = self.grid.owner[origins, None]
        values = self.grid.filled[:, columns][self.grid.steps_back(origins, lags, 1)]
        values = np.nan_to_num((values - scales.mean[own, columns]) / scales.scale[own, columns])
        return values.clip(scales.lowest[own, columns], scales.highest[own, columns]).reshape(len(origins), -1)

    def future(self, origins: np.ndarray, horizon: int) -> np.ndarray:
        """(origins, horizon), in each series' units."""
        return self.local.scales.in_units(self.rest.future(origins, horizon), self.grid.owner[origins])
