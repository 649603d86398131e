"""The GRU in both forms, and one way to run any cell over sequences of unequal length."""

import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence, pack_padded_sequence, pad_packed_sequence

from thetakit.core.errors import InputError
from thetakit.neural._recurrent.reset_before import ResetBeforeScan

CELLS = ("rnn", "gru", "lstm")
_MOST_CUDNN_STEPS = 65_535


class GRU(nn.GRU):
    """A gated recurrent layer with the arguments, weights, inputs and outputs of `torch.nn.GRU`.

    By default the reset gate r acts before the recurrent product, `tanh(W x + U (r ⊙ h) + b)`, as in ONNX's default.
    With `reset_after=True` it acts after it, `tanh(W x + b + r ⊙ (U h + b'))`, as in torch and cuDNN. The same weights
    give different numbers in the two forms. The first form has no second derivatives.
    """

    def __init__(self, input_size: int, hidden_size: int, *args: Any, reset_after: bool = False, **kwargs: Any) -> None:
        super().__init__(input_size, hidden_size, *args, **kwargs)
        self.reset_after = reset_after

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, reset_after={self.reset_after}"

    def forward(self, input: Any, hx: Tensor | None = None) -> tuple[Any, Tensor]:
        if self.reset_after:
            return super().forward(input, hx)
        if isinstance(input, PackedSequence):
            return self._forward_packed(input, hx)
        if input.dim() == 2:
            axis = 0 if self.batch_first else 1
            states, last = self.forward(input.unsqueeze(axis), None if hx is None else hx.unsqueeze(1))
            return states.squeeze(axis), last.squeeze(1)
        self._check(input, hx, None)
        states, last = unroll(self, input.transpose(0, 1) if self.batch_first else input, None, hx)
        return states.transpose(0, 1) if self.batch_first else states, last

    def _forward_packed(self, packed: PackedSequence, hx: Tensor | None) -> tuple[PackedSequence, Tensor]:
        self._check(packed.data, hx, packed.batch_sizes)
        padded, lengths = pad_packed_sequence(PackedSequence(packed.data, packed.batch_sizes))
        initial = None if hx is None else self.permute_hidden(hx, packed.sorted_indices)
        states, last = unroll(self, padded, lengths.to(padded.device), initial)
        output = PackedSequence(pack_padded_sequence(states, lengths).data, *packed[1:])
        return output, self.permute_hidden(last, packed.unsorted_indices)

    def _check(self, inputs: Tensor, hx: Tensor | None, batch_sizes: Tensor | None) -> None:
        self.check_input(inputs, batch_sizes)
        if hx is not None:
            self.check_hidden_size(hx, self.get_expected_hidden_size(inputs, batch_sizes))


def unroll(
    cell: nn.RNNBase, inputs: Tensor, lengths: Tensor | None = None, initial: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """The top layer's states (steps, batch, directions × hidden) and each layer's and direction's final state.

    `inputs` is (steps, batch, features), padded at the end. The backward direction turns each sequence round within
    its own length, so in both directions padding comes after every state that is read. States past a sequence's end
    mean nothing. Packing would do the same, but on a CPU it bypasses torch's fast kernels.
    """
    steps, batch, _ = inputs.shape
    directions = 1 + cell.bidirectional
    columns = torch.arange(batch, device=inputs.device)
    positions = torch.arange(steps, device=inputs.device)[:, None]

    def turned(values: Tensor) -> Tensor:
        if lengths is None:
            return values.flip(0)
        rows = torch.where(positions < lengths, lengths - 1 - positions, positions) * batch + columns
        return values.flatten(0, 1).index_select(0, rows.flatten()).view_as(values)

    finals = []
    for layer in range(cell.num_layers):
        if layer:
            inputs = nn.functional.dropout(inputs, cell.dropout, cell.training)
        outputs = []
        for backward in range(directions):
            index = layer * directions + backward
            start = inputs.new_zeros(batch, cell.hidden_size) if initial is None else initial[index]
            states = _scan(cell, list(cell.all_weights[index]), turned(inputs) if backward else inputs, start)
            finals.append(states[-1] if lengths is None else states[lengths - 1, columns])
            outputs.append(turned(states) if backward else states)
        inputs = torch.cat(outputs, dim=2) if cell.bidirectional else outputs[0]
    return inputs, torch.stack(finals)


def _scan(cell: nn.RNNBase, weights: list[Tensor], inputs: Tensor, start: Tensor) -> Tensor:
    if isinstance(cell, GRU) and not cell.reset_after:
        if inputs.is_mps and torch.__version__ < "2.14":
            # On macOS 14 those versions leave the slices that the scan writes to unchanged, without an error.
            raise InputError("On mps this GRU needs PyTorch 2.14. Use --device cpu, or --set reset_after=true.")
        bias = weights[2] + weights[3] if cell.bias else inputs.new_zeros(3 * cell.hidden_size)
        return ResetBeforeScan.apply(inputs, start, weights[0], weights[1], bias)
    if inputs.is_cuda and len(inputs) > _MOST_CUDNN_STEPS and torch.backends.cudnn.enabled:
        with torch.backends.cudnn.flags(enabled=False):
            return _scan(cell, weights, inputs, start)
    one_layer = (weights, cell.bias, 1, 0.0, cell.training, False, False)
    if isinstance(cell, nn.LSTM):
        return torch.lstm(inputs, (start[None], torch.zeros_like(start)[None]), *one_layer)[0]
    return (torch.gru if isinstance(cell, nn.GRU) else torch.rnn_tanh)(inputs, start[None], *one_layer)[0]


def make_cell(
    name: str, features: int, hidden: int, layers: int, bidirectional: bool, dropout: float, reset_after: bool
) -> nn.RNNBase:
    dropout = dropout if layers > 1 else 0.0  # It acts between layers.
    shape: dict[str, Any] = {"num_layers": layers, "bidirectional": bidirectional, "dropout": dropout}
    if name == "gru":
        return GRU(features, hidden, reset_after=reset_after, **shape)
    return (nn.LSTM if name == "lstm" else nn.RNN)(features, hidden, **shape)


@torch.no_grad()
def spread_memory(cell: nn.RNNBase, steps: int) -> None:
    """Bias the gates so that the units start with memories from two steps to `steps`, evenly on a log scale.

    A gate at σ(0) halves the state each step, and then no gradient from 100 steps back survives to teach it better.
    """
    if isinstance(cell, nn.RNN):
        return
    size = cell.hidden_size
    keep = torch.linspace(0, math.log(max(steps, 2)), size)
    for _, _, bias, _ in cell.all_weights:
        # The second block is the GRU's update gate and the LSTM's forget gate; the LSTM's first is its input gate.
        bias[size : 2 * size] = keep
        if isinstance(cell, nn.LSTM):
            bias[:size] = -keep
