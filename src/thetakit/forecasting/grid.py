"""Series laid out on regular steps, end to end, and the windows that are cut from them."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from thetakit.core.errors import InputError
from thetakit.data.calendar import MAX_SERIES_STEPS, Calendar, phases
from thetakit.data.series import Panel, carried_forward


@dataclass(frozen=True, eq=False)
class Grid:
    """One row a step, whether or not it was observed. An origin is the last step that a forecast may read."""

    calendar: Calendar
    # The observations, and the step of each.
    panel: Panel
    observed: np.ndarray
    # Each step's series.
    owner: np.ndarray
    # The target, NaN where it is missing.
    truth: np.ndarray
    # (steps, columns). A missing value repeats the one before: interpolation would let a forecast see past its origin.
    filled: np.ndarray

    @classmethod
    def of(cls, panel: Panel, calendar: Calendar, ahead: int = 0) -> "Grid":
        """Every row of `panel` is an observation. Each series is followed by `ahead` empty steps."""
        positions = calendar.positions(panel.times, panel.owner)
        lengths = positions[panel.lasts] + 1 + ahead
        if ahead * panel.count > MAX_SERIES_STEPS:
            raise InputError(
                f"{panel.count:,} series with {ahead:,} steps ahead are past the limit of {MAX_SERIES_STEPS:,} "
                "forecast values. Lower --horizon, or give fewer series at a time."
            )
        observed = positions + (np.cumsum(lengths) - lengths)[panel.owner]
        owner = np.repeat(np.arange(panel.count), lengths)
        values = np.full((len(owner), panel.values.shape[1]), np.nan)
        values[observed] = panel.values
        return cls(calendar, panel, observed, owner, values[:, 0].copy(), carried_forward(values, owner))

    def __len__(self) -> int:
        return len(self.truth)

    @cached_property
    def starts(self) -> np.ndarray:
        """Each series' first step."""
        return self.observed[self.panel.firsts]

    @cached_property
    def ends(self) -> np.ndarray:
        """Each series' last observed step."""
        return self.observed[self.panel.lasts]

    @property
    def lengths(self) -> np.ndarray:
        return self.ends - self.starts + 1

    @cached_property
    def target(self) -> np.ndarray:
        return np.ascontiguousarray(self.filled[:, 0])

    def less(self, effect: np.ndarray) -> "Grid":
        """With `effect` taken from the target."""
        filled = self.filled.copy()
        filled[:, 0] -= effect
        return replace(self, truth=self.truth - effect, filled=filled)

    @cached_property
    def moments(self) -> np.ndarray:
        """Each step's time in microseconds, on the calendar's clock."""
        return np.interp(np.arange(len(self)), self.observed, self.calendar.clock(self.panel.times))

    def phases(self, steps: np.ndarray | slice, periods: list[float]) -> np.ndarray:
        """(steps, 4 × periods): where each falls in the calendar's cycles."""
        return phases(self.moments[steps], periods) if periods else np.empty((len(self.truth[steps]), 0))

    def steps_seen(self, origins: np.ndarray) -> np.ndarray:
        """How long each origin's series is, up to and including it."""
        return origins - self.starts[self.owner[origins]] + 1

    def stretches(self, origins: np.ndarray, most: int) -> tuple[np.ndarray, np.ndarray]:
        """The start and stop of the last `most` steps up to each origin, within its series."""
        return origins + 1 - np.minimum(self.steps_seen(origins), most), origins + 1

    def extreme(self, pick: np.ufunc, origins: np.ndarray, most: int) -> np.ndarray:
        """The target's minimum or maximum over each of those stretches."""
        bounds = np.column_stack(self.stretches(origins, most)).ravel()
        return pick.reduceat(np.append(self.target, 0), bounds)[::2]

    def steps_back(self, origins: np.ndarray, window: int, season: int) -> np.ndarray:
        """(origins, window): the steps up to and including each origin. A short series repeats its first season."""
        steps = origins[:, None] + np.arange(1 - window, 1)
        seen = self.steps_seen(origins)
        if len(short := np.flatnonzero(seen < window)):
            start = (origins - seen + 1)[short, None]
            cycle = np.where(seen[short] >= season, season, 1)[:, None]
            steps[short] = np.where(steps[short] < start, start + (steps[short] - start) % cycle, steps[short])
        return steps

    def steps_ahead(self, origins: np.ndarray, horizon: int) -> np.ndarray:
        """(origins, horizon): the steps after each origin. One past the end of its series stays at that end."""
        last = np.append(self.starts[1:], len(self))[self.owner[origins]] - 1
        return np.minimum(origins[:, None] + np.arange(1, horizon + 1), last[:, None])

    def future(self, origins: np.ndarray, horizon: int) -> np.ndarray:
        """(origins, horizon): the target after each origin, NaN where it is missing or past the end."""
        left = self.ends[self.owner[origins]] - origins
        return np.where(np.arange(horizon) < left[:, None], self.truth[self.steps_ahead(origins, horizon)], np.nan)

    def origins(self, rows: np.ndarray, horizon: int, most: int, *, whole_horizons: bool) -> np.ndarray:
        """The steps of the observations in the mask `rows` that have something to forecast, thinned to about `most`."""
        to_next = np.diff(self.observed, append=len(self) + horizon)
        left = self.ends[self.panel.owner] - self.observed
        steps = self.observed[rows & (to_next <= horizon) & (left >= (horizon if whole_horizons else 1))]
        if len(steps) <= most:
            return steps
        # Drawn, because an even stride could fall in step with a season. Every series keeps its first.
        firsts = steps[np.diff(self.owner[steps], prepend=-1) > 0]
        drawn = np.random.default_rng(0).choice(steps, max(most - len(firsts), 0), replace=False)
        return np.union1d(firsts, drawn)

    def naive_errors(self, season: int, stops: np.ndarray | None = None) -> np.ndarray:
        """Each series' mean absolute change over a season, before its step in `stops`: the scale of MASE.

        A series that is no longer than a season has its change over one step. NaN if it has no change to go by.
        """
        steps = np.arange(len(self))
        stops = self.ends + 1 if stops is None else stops
        lag = np.where(stops - self.starts > season, season, 1)[self.owner]
        changes = np.abs(self.truth - self.target[np.maximum(steps - lag, 0)])
        counted = (steps - lag >= self.starts[self.owner]) & (steps < stops[self.owner]) & ~np.isnan(changes)
        sums, counts = (np.bincount(self.owner[counted], part, len(stops)) for part in (changes[counted], None))
        return np.where(sums > 0, sums, np.nan) / np.maximum(counts, 1)
