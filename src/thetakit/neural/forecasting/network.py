"""The recurrent network that corrects the linear forecast, and the tensors that it reads."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from thetakit.neural._recurrent.cells import unroll
from thetakit.neural.forecasting.grid import Grid
from thetakit.neural.forecasting.windows import LARGEST_SHAPE, USUAL_SHARE, Scales

_UNITS_AHEAD = 16
_STEPS_AT_A_TIME = 2**16


class CorrectionNetwork(nn.Module):
    """What to add to the linear forecast, (batch, horizon). It starts at zero.

    It reads windows (steps, batch, features), and the inputs that are known ahead (batch, horizon, known).
    """

    def __init__(self, cell: nn.RNNBase, horizon: int, known: int, dropout: float) -> None:
        super().__init__()
        width = (1 + cell.bidirectional) * cell.hidden_size
        self.cell = cell
        self.dropout = nn.Dropout(dropout)
        self.head = _silent(nn.Linear(width, horizon))
        self.ahead = AheadLayer(width, horizon, known) if known else None

    def forward(self, windows: Tensor, known: Tensor) -> Tensor:
        finals = unroll(self.cell, windows)[1][-1 - self.cell.bidirectional :]
        state = self.dropout(torch.cat(finals.unbind(), dim=1))
        return self.head(state) if self.ahead is None else self.head(state) + self.ahead(state, known)


class AheadLayer(nn.Module):
    """One hidden layer for each step ahead, so that the effect of its known inputs can bend and depend on the past."""

    def __init__(self, width: int, horizon: int, known: int) -> None:
        super().__init__()
        self.from_state = nn.Linear(width, _UNITS_AHEAD, bias=False)
        self.from_known = nn.Linear(known, _UNITS_AHEAD)
        self.from_step = nn.Parameter(torch.zeros(horizon, _UNITS_AHEAD))
        self.out = _silent(nn.Linear(_UNITS_AHEAD, 1))

    def forward(self, state: Tensor, known: Tensor) -> Tensor:
        return self.out((self.from_state(state)[:, None] + self.from_known(known) + self.from_step).relu())[..., 0]


def _silent(layer: nn.Linear) -> nn.Linear:
    for parameter in layer.parameters():
        nn.init.zeros_(parameter)
    return layer


@dataclass(frozen=True, eq=False)
class NetworkInputs:
    """Each step of a window holds every column twice, as a shape and as a level, and then the calendar.

    A shape is relative to its own window's mean and size, and a level is held within the range seen in training.
    So a series that outgrows its past gives the network nothing that it could only guess at.
    """

    grid: Grid
    # One row a step.
    table: Tensor
    window: int
    season: int
    horizon: int
    known: int

    @staticmethod
    def table_of(grid: Grid, scales: Scales, periods: list[float]) -> Tensor:
        table = np.empty((len(grid), 2 * grid.filled.shape[1] + 4 * len(periods)), np.float32)
        for start in range(0, len(grid), _STEPS_AT_A_TIME):
            steps = slice(start, start + _STEPS_AT_A_TIME)
            owner = grid.owner[steps]
            values = np.nan_to_num((grid.filled[steps] - scales.mean[owner]) / scales.scale[owner])
            shapes = (values / scales.swing[owner]).clip(-LARGEST_SHAPE, LARGEST_SHAPE)
            levels = values.clip(scales.lowest[owner], scales.highest[owner])
            table[steps] = np.hstack([shapes, levels, grid.phases(steps, periods)])
        return torch.from_numpy(table)

    def at(self, origins: np.ndarray) -> tuple[Tensor, Tensor]:
        """The network's arguments."""
        columns = self.grid.filled.shape[1]
        steps = torch.from_numpy(self.grid.steps_back(origins, self.window, self.season).T.copy())
        windows = self.table.index_select(0, steps.flatten()).unflatten(0, steps.shape)
        shapes = windows[..., :columns].contiguous()
        shapes -= shapes.mean(dim=0)
        windows[..., :columns] = shapes / ((1 - USUAL_SHARE) * shapes.square().mean(dim=0) + USUAL_SHARE).sqrt()
        if not self.known:
            return windows, torch.empty(len(origins), self.horizon, 0)
        levels = self.table[:, 2 * columns - self.known : 2 * columns]
        return windows, levels[torch.from_numpy(self.grid.steps_ahead(origins, self.horizon))]
