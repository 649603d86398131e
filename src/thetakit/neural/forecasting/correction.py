"""Training the network on the linear forecast's errors."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from thetakit.neural._recurrent.networks import gradient_by_lag
from thetakit.neural.forecasting.fitting import Cases
from thetakit.neural.forecasting.members import Members


class Correction:
    """The network's task on some cases. Errors are in multiples of the members' `error_scale`."""

    def __init__(self, members: Members, cases: Cases, power: int) -> None:
        assert members.network is not None
        examples = cases.examples
        self.members, self.network, self.power, self.origins = members, members.network, power, cases.origins
        self.inputs = members.layout.network_inputs(cases.series)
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
        outputs = self.members.network_outputs(self.inputs, self.origins) if corrected else 0.0
        return np.abs((outputs * self.sizes - self.errors) * self.costs) ** self.power

    def gradients(self) -> np.ndarray:
        """How much of a gradient reaches each step back."""
        windows = self.inputs.at(self.origins[:: -(-len(self) // 32)])[0]
        return gradient_by_lag(self.network.cell, windows, torch.full(windows.shape[1:2], len(windows)))
