"""The recurrent network that corrects the linear forecast, the tensors that it reads, and its loss."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from thetakit.forecasting.fitting import Cases
from thetakit.forecasting.grid import Grid
from thetakit.forecasting.local import Prepared
from thetakit.forecasting.members import Members, Setup, in_batches
from thetakit.forecasting.per_series import LARGEST_SHAPE, USUAL_SHARE
from thetakit.neural._recurrent.cells import unroll
from thetakit.neural._recurrent.networks import gradient_by_lag
from thetakit.neural._training.session import torch_session

_UNITS_AHEAD = 16
_STEPS_AT_A_TIME, _STATE_VALUES_A_BATCH = 2**16, 2**20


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

    def corrections(self, setup: Setup, series: Prepared, origins: np.ndarray) -> np.ndarray:
        with torch_session():
            return self.outputs(NetworkInputs.of(setup, series), origins)

    @torch.no_grad()
    def outputs(self, inputs: "NetworkInputs", origins: np.ndarray) -> np.ndarray:
        size = min(_STATE_VALUES_A_BATCH // (inputs.setup.window * self.cell.hidden_size), 256)
        return torch.cat([self(*inputs.at(part)) for part in in_batches(origins, size)]).double().numpy()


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

    setup: Setup
    grid: Grid
    # One row a step.
    table: Tensor

    @staticmethod
    def width(setup: Setup) -> int:
        return 2 * (1 + len(setup.covariates) + len(setup.known)) + 4 * len(setup.periods)

    @classmethod
    def of(cls, setup: Setup, series: Prepared) -> "NetworkInputs":
        grid, scales = series.rest, series.local.scales
        table = np.empty((len(grid), cls.width(setup)), np.float32)
        for start in range(0, len(grid), _STEPS_AT_A_TIME):
            steps = slice(start, start + _STEPS_AT_A_TIME)
            owner = grid.owner[steps]
            values = np.nan_to_num((grid.filled[steps] - scales.mean[owner]) / scales.scale[owner])
            shapes = (values / scales.swing[owner]).clip(-LARGEST_SHAPE, LARGEST_SHAPE)
            levels = values.clip(scales.lowest[owner], scales.highest[owner])
            table[steps] = np.hstack([shapes, levels, grid.phases(steps, setup.periods)])
        return cls(setup, grid, torch.from_numpy(table))

    def at(self, origins: np.ndarray) -> tuple[Tensor, Tensor]:
        """The network's arguments."""
        setup, columns = self.setup, self.grid.filled.shape[1]
        steps = torch.from_numpy(self.grid.steps_back(origins, setup.window, setup.season).T.copy())
        windows = self.table.index_select(0, steps.flatten()).unflatten(0, steps.shape)
        shapes = windows[..., :columns].contiguous()
        shapes -= shapes.mean(dim=0)
        windows[..., :columns] = shapes / ((1 - USUAL_SHARE) * shapes.square().mean(dim=0) + USUAL_SHARE).sqrt()
        if not setup.known:
            return windows, torch.empty(len(origins), setup.horizon, 0)
        levels = self.table[:, 2 * columns - len(setup.known) : 2 * columns]
        return windows, levels[torch.from_numpy(self.grid.steps_ahead(origins, setup.horizon))]


class Correction:
    """The network's task on some cases. Errors are in multiples of the members' `error_scale`."""

    def __init__(self, network: CorrectionNetwork, members: Members, cases: Cases, power: int) -> None:
        examples = cases.examples
        self.network = network
        self.power = power
        self.origins = cases.origins
        self.inputs = NetworkInputs.of(members.setup, cases.series)
        self.errors = members.linear.errors(examples) / members.error_scale
        self.sizes = examples.sizes[:, None]
        self.costs = examples.costs[:, None] / (examples.costs.mean() or 1)

    def __len__(self) -> int:
        return len(self.origins)

    def batch_loss(self) -> Callable[[np.ndarray, int], Tensor]:
        counted = ~np.isnan(self.errors)
        parts = np.nan_to_num(self.errors), self.sizes, self.costs * counted, counted
        tensors = [torch.from_numpy(part).float() for part in parts]

        def loss(rows: np.ndarray, epoch: int) -> Tensor:
            outputs = self.network(*self.inputs.at(self.origins[rows]))
            errors, sizes, costs, counts = (tensor[rows].to(outputs.device) for tensor in tensors)
            return ((outputs * sizes - errors) * costs).abs().pow(self.power).sum() / counts.sum()

        return loss

    def losses(self, *, corrected: bool = True) -> np.ndarray:
        """(origins, horizon), with NaN where there is no truth."""
        outputs = self.network.outputs(self.inputs, self.origins) if corrected else 0.0
        return np.abs((outputs * self.sizes - self.errors) * self.costs) ** self.power

    def gradients(self) -> np.ndarray:
        """How much of a gradient reaches each step back."""
        windows = self.inputs.at(self.origins[:: -(-len(self) // 32)])[0]
        return gradient_by_lag(self.network.cell, windows, torch.full(windows.shape[1:2], len(windows)))
