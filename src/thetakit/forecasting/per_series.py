"""Parameters that each series has of its own, and the scales that let series of any size share a model."""

from dataclasses import dataclass, fields
from typing import Self

import numpy as np

from thetakit.core.state import Tree
from thetakit.forecasting.grid import Grid

# The share of a window's variance that is taken from the usual one, so that a flat window has a size too.
USUAL_SHARE = 0.25
LARGEST_SHAPE = 1e15
_WINDOWS_FOR_LEVELS = 20


@dataclass(frozen=True, eq=False)
class PerSeries:
    """Every field is an array with one row a series. Runs save the fields by name, so the names are their format."""

    def as_tree(self) -> Tree:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def take(self, rows: np.ndarray) -> Self:
        return type(self)(**{name: array[rows] for name, array in self.as_tree().items()})

    def followed_by(self, other: Self) -> Self:
        more = other.as_tree()
        return type(self)(**{name: np.concatenate([array, more[name]]) for name, array in self.as_tree().items()})


@dataclass(frozen=True, eq=False)
class Scales(PerSeries):
    """Each is (series, columns)."""

    mean: np.ndarray
    scale: np.ndarray
    # Each standardised column's range, and its usual standard deviation within a window.
    lowest: np.ndarray
    highest: np.ndarray
    swing: np.ndarray

    @classmethod
    def fit(cls, grid: Grid, window: int) -> "Scales":
        mean, scale = means_and_deviations(grid.filled, grid.owner)
        # A tiny scale keeps what the shared members add to a constant series as tiny.
        scale = np.where(scale > 0, scale, 1e-9 * np.maximum(np.abs(mean), 1))
        values = np.nan_to_num((grid.filled - mean[grid.owner]) / scale[grid.owner])
        to_end = grid.ends[grid.owner] - np.arange(len(grid))
        opens_block = ((to_end + 1) % window == 0) | (np.diff(grid.owner, prepend=-1) > 0)
        blocks = np.cumsum(opens_block) - 1
        variances = means_and_deviations(values, blocks)[1][blocks] ** 2
        swing = np.sqrt(np.add.reduceat(variances, grid.starts) / grid.lengths[:, None])
        lowest, highest = (pick.reduceat(values, grid.starts) for pick in (np.minimum, np.maximum))
        # In a short series, a window's place in the range of the whole gives its future away. So it is not told.
        short = grid.lengths < _WINDOWS_FOR_LEVELS * window
        lowest[short, 0] = highest[short, 0] = 0
        return cls(mean, scale, lowest, highest, np.where(swing > 1e-9, swing, 1))

    @property
    def unit(self) -> np.ndarray:
        """How much each series' target usually moves within a window."""
        return self.scale[:, 0] * self.swing[:, 0]

    def in_units(self, target: np.ndarray, series: np.ndarray) -> np.ndarray:
        """`target` is (rows, steps), and `series` gives each row's."""
        return (target - self.mean[series, :1]) / self.unit[series, None]


def window_sizes(windows: np.ndarray) -> np.ndarray:
    """(windows, 1): how much the target moves in each. Both are in units of the usual movement."""
    return np.sqrt((1 - USUAL_SHARE) * windows.var(axis=1, keepdims=True) + USUAL_SHARE)


def means_and_deviations(values: np.ndarray, owner: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Of each column for each owner, ignoring NaN. A deviation that is only rounding is 0."""
    starts = np.flatnonzero(np.diff(owner, prepend=-1))
    counts = np.maximum(np.add.reduceat(~np.isnan(values), starts, dtype=np.int64), 1)
    means = np.add.reduceat(np.nan_to_num(values), starts) / counts
    deviations = np.sqrt(np.add.reduceat(np.nan_to_num(values - means[owner]) ** 2, starts) / counts)
    return means, np.where(deviations > 1e-12 * np.abs(means), deviations, 0)
