"""The networks of the two estimators. They read prepared tensors, and hold no preprocessing."""

import copy

import numpy as np
import torch
from torch import Tensor, nn

from thetakit.neural._recurrent.cells import unroll

POOLINGS = ("all", "last", "mean", "max")


class SequenceNetwork(nn.Module):
    """Padded (steps, batch, channels) floats or (steps, batch) token numbers, and their lengths, to class scores."""

    def __init__(self, cell: nn.RNNBase, classes: int, pooling: str, dropout: float, tokens: int | None) -> None:
        super().__init__()
        self.embedding = nn.Identity() if tokens is None else nn.Embedding(tokens, cell.input_size)
        self.cell = cell
        self.poolings = POOLINGS[1:] if pooling == "all" else (pooling,)
        self.dropout = nn.Dropout(dropout)
        self.head = nn.Linear(len(self.poolings) * (1 + cell.bidirectional) * cell.hidden_size, classes)
        if isinstance(self.embedding, nn.Embedding):
            # At torch's unit variance, a rare token's random start outweighs what it ever learns.
            nn.init.normal_(self.embedding.weight, std=0.1)

    def forward(self, inputs: Tensor, lengths: Tensor) -> Tensor:
        features = inputs if inputs.is_floating_point() else self.dropout(self.embedding(inputs))
        states, finals = unroll(self.cell, features, lengths)
        real = (torch.arange(len(states), device=states.device)[:, None] < lengths)[..., None]
        summaries: list[Tensor] = []
        if "last" in self.poolings:
            summaries += finals[-1 - self.cell.bidirectional :].unbind()
        if "mean" in self.poolings:
            summaries.append((states * real).sum(dim=0) / lengths[:, None])
        if "max" in self.poolings:
            summaries.append(torch.where(real, states, -torch.inf).max(dim=0).values)
        return self.head(self.dropout(torch.cat(summaries, dim=1)))


def gradient_by_lag(cell: nn.RNNBase, inputs: Tensor, lengths: Tensor) -> np.ndarray:
    """For 0, 1, 2... steps back, the median size of the gradient that the last state sends to that step's input.

    The gradient starts as a random unit vector. It is taken in float64, which can show it far below float32's range.
    """
    cell = copy.deepcopy(cell).double().eval()
    inputs = inputs.detach().double().requires_grad_()
    with torch.enable_grad():
        last = unroll(cell, inputs, lengths)[1][-1 - cell.bidirectional]
        start = torch.randn(last.shape, dtype=last.dtype, generator=torch.Generator().manual_seed(0))
        (gradient,) = torch.autograd.grad(last, inputs, nn.functional.normalize(start))
    sizes = gradient.norm(dim=2).nan_to_num(nan=torch.inf, posinf=torch.inf)
    steps = lengths - 1 - torch.arange(len(sizes))[:, None]
    return sizes.gather(0, steps.clamp(min=0)).masked_fill(steps < 0, torch.nan).nanmedian(dim=1).values.numpy()
