"""Forecasts from a rolling origin: each sees its series up to that origin, and nothing is fitted to what follows."""

from dataclasses import dataclass

import numpy as np

from thetakit.data.series import Panel
from thetakit.forecasting.local import Prepared
from thetakit.forecasting.members import Preparer

_FEWEST_ROWS_SEEN = 8


@dataclass(frozen=True, eq=False)
class Rolling:
    series: Prepared
    origins: np.ndarray
    # Each series' first step that is scored.
    first_scored: np.ndarray

    @classmethod
    def of(cls, preparer: Preparer, panel: Panel, scored: np.ndarray, most: int, *, whole_horizons: bool) -> "Rolling":
        """`scored` is a mask of the last rows of each series. One with hardly any rows before those starts later."""
        setup = preparer.setup
        place = np.arange(len(panel)) - panel.firsts[panel.owner]
        before = np.bincount(panel.owner[~scored], minlength=panel.count)
        wanted = np.clip(panel.lengths // 2, 1, max(2 * setup.season, _FEWEST_ROWS_SEEN))
        counts = np.where(before >= np.minimum(wanted, _FEWEST_ROWS_SEEN), before, wanted)
        series = preparer.prepare(panel, place < counts[panel.owner])
        grid = series.grid
        rows = place >= counts[panel.owner] - 1
        if panel.names is None:
            rows = (place >= before[0] - 1) & (grid.observed >= setup.window - 1)
            counts = np.array([rows.argmax() + 1])
        if whole_horizons:
            # A series with less than a horizon to score still has its first origin.
            left = grid.ends[panel.owner] - grid.observed
            rows &= (left >= setup.steps_asked) | (place == counts[panel.owner] - 1)
        origins = grid.origins(rows, setup.steps_asked, most, whole_horizons=False)
        return cls(series, origins, grid.observed[panel.firsts + counts - 1] + 1)

    def horizons(self, horizon: int) -> float:
        """About how many independent forecasts these are worth."""
        grid = self.series.grid
        counts = np.bincount(grid.owner[self.origins], minlength=grid.panel.count)
        return float(np.minimum(counts, np.maximum((grid.ends + 1 - self.first_scored) / horizon, 1)).sum())
