"""A series as the windows that the network reads."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from thetakit.data.calendar import phases
from thetakit.data.series import Grid
from thetakit.neural.preprocessing import mean_and_scale

# The share of a window's variance that is taken from the usual one, so that a flat window has a size too.
USUAL_SHARE = 0.25


@dataclass(frozen=True, eq=False)
class Windows:
    """Each step of a window holds every column twice, as a shape and as a level, and then the calendar.

    A shape is relative to its own window's mean and size, and a level is held within the range seen in training.
    So a series that outgrows its past gives the network nothing that it could only guess at.
    """

    size: int
    mean: np.ndarray
    scale: np.ndarray
    # Each standardised column's range, and its usual standard deviation within a window.
    lowest: np.ndarray
    highest: np.ndarray
    swing: np.ndarray
    periods: list[float]

    @classmethod
    def fit(cls, grid: Grid, size: int, periods: list[float]) -> "Windows":
        mean, scale = mean_and_scale(grid.filled)
        values = np.nan_to_num((grid.filled - mean) / scale)
        blocks = values[len(values) % size :].reshape(-1, size, len(mean))
        swing = np.sqrt(blocks.var(axis=1).mean(axis=0))
        return cls(size, mean, scale, values.min(axis=0), values.max(axis=0), np.where(swing > 1e-9, swing, 1), periods)

    @property
    def features(self) -> int:
        return 2 * len(self.mean) + 4 * len(self.periods)

    def table(self, grid: Grid) -> Tensor:
        """One row a step, to cut windows from."""
        values = np.nan_to_num((grid.filled - self.mean) / self.scale)
        columns = [(values / self.swing).clip(-1e15, 1e15), values.clip(self.lowest, self.highest)]
        columns += [phases(grid.moments(), self.periods)] if self.periods else []
        return torch.from_numpy(np.hstack(columns, dtype=np.float32))

    def at(self, table: Tensor, origins: np.ndarray) -> tuple[Tensor, Tensor]:
        """The windows (size, origins, features) that end at `origins`, and how much the target moves in each."""
        steps = torch.from_numpy(origins + np.arange(1 - self.size, 1)[:, None])
        windows = table.index_select(0, steps.flatten()).unflatten(0, steps.shape)
        shapes = windows[..., : len(self.mean)].contiguous()
        shapes -= shapes.mean(dim=0)
        sizes = ((1 - USUAL_SHARE) * shapes.square().mean(dim=0) + USUAL_SHARE).sqrt()
        windows[..., : len(self.mean)] = shapes / sizes
        return windows, sizes[:, :1]
