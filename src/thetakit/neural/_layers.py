"""Convolution, the seven paddings and the six poolings. Where torch has the layer, the name here is torch's class."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from thetakit.core.errors import InputError, unknown_name

Size = int | tuple[int, int]

ValidPad = nn.Identity
ZeroPad = nn.ZeroPad2d
ReplicatePad = nn.ReplicationPad2d
ReflectPad = nn.ReflectionPad2d
CircularPad = nn.CircularPad2d
MaxPool = nn.MaxPool2d
AveragePool = nn.AvgPool2d


def pair(size: Size) -> tuple[int, int]:
    return (size[0], size[1]) if isinstance(size, Sequence) else (size, size)


class SamePad(nn.ZeroPad2d):
    """The zeros that keep the size under a filter of `kernel_size`; an odd one out goes right or below."""

    def __init__(self, kernel_size: Size) -> None:
        height, width = pair(kernel_size)
        super().__init__(((width - 1) // 2, width // 2, (height - 1) // 2, height // 2))


class FullPad(nn.ZeroPad2d):
    """The zeros that let a filter of `kernel_size` take every position at which it touches the image."""

    def __init__(self, kernel_size: Size) -> None:
        height, width = pair(kernel_size)
        super().__init__((width - 1, width - 1, height - 1, height - 1))


class GlobalAveragePool(nn.AdaptiveAvgPool2d):
    """N×C×H×W to N×C×1×1, by the mean."""

    def __init__(self) -> None:
        super().__init__(1)


class GlobalMaxPool(nn.AdaptiveMaxPool2d):
    """N×C×H×W to N×C×1×1, by the maximum."""

    def __init__(self) -> None:
        super().__init__(1)


class LpPool(nn.LPPool2d):
    """(Σ |x|ᵖ)^(1/p) over each window. torch's own layer gives NaN for negative inputs and odd p."""

    def __init__(self, kernel_size: Size, stride: Size | None = None, p: float = 2) -> None:
        if not p >= 1:
            raise InputError(f"LpPool needs p of at least 1, not {p}.")
        super().__init__(p, kernel_size, stride)

    def forward(self, input: Tensor) -> Tensor:
        return super().forward(input.abs())


class StochasticPool(nn.Module):
    """In training, draws a value of each window with probability ∝ |x|; in evaluation, takes that draw's mean."""

    def __init__(self, kernel_size: Size, stride: Size | None = None) -> None:
        super().__init__()
        self.kernel_size, self.stride = pair(kernel_size), pair(stride or kernel_size)

    def forward(self, input: Tensor) -> Tensor:
        if not self.training:
            size = input.abs()
            total = F.avg_pool2d(size, self.kernel_size, self.stride)
            return F.avg_pool2d(input * size, self.kernel_size, self.stride) / torch.where(total > 0, total, 1)
        (height, width), (down, across) = self.kernel_size, self.stride
        windows = input.unfold(-2, height, down).unfold(-2, width, across).flatten(-2)
        running = windows.detach().abs().cumsum(-1)
        threshold = torch.rand_like(running[..., :1]) * running[..., -1:]
        drawn = (running[..., :-1] <= threshold).sum(-1, keepdim=True)
        return windows.gather(-1, drawn).squeeze(-1)

    def extra_repr(self) -> str:
        return f"kernel_size={self.kernel_size}, stride={self.stride}"


PADDINGS: dict[str, type] = {
    "valid": ValidPad,
    "zero": ZeroPad,
    "same": SamePad,
    "full": FullPad,
    "replicate": ReplicatePad,
    "reflect": ReflectPad,
    "circular": CircularPad,
}
POOLINGS: dict[str, type] = {
    "max": MaxPool,
    "average": AveragePool,
    "global_average": GlobalAveragePool,
    "global_max": GlobalMaxPool,
    "lp": LpPool,
    "stochastic": StochasticPool,
}
ACTIVATIONS: dict[str, type] = {"relu": nn.ReLU, "tanh": nn.Tanh, "sigmoid": nn.Sigmoid}

# A name from one of the tables above, or its class.
Choice = str | Callable[..., nn.Module]


def choose(what: str, choice: Choice, table: dict[str, type]) -> str:
    """The name in `table` that `choice` stands for."""
    for name, layer in table.items():
        if choice is layer or (isinstance(choice, str) and choice.casefold().replace("-", "_") == name):
            return name
    raise unknown_name(what, choice, table)


class CrossCorrelation(nn.Conv2d):
    """What networks call convolution: out[i, j] = Σ w[u, v] x[i + u, j + v]. A filter is C_in × K_h × K_w.

    `padding` is one of the seven, by name or class. `amount` is the border's width for zero, replicate, reflect and
    circular padding; by default half the filter.
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Size,
        stride: Size = 1,
        padding: Choice = "valid",
        amount: Size | None = None,
        bias: bool = True,
    ) -> None:
        name, (height, width) = choose("padding", padding, PADDINGS), pair(kernel_size)
        half = (height // 2, width // 2)
        fixed = {"valid": 0, "same": half if height % 2 and width % 2 else "same", "full": (height - 1, width - 1)}
        if name in fixed and amount is not None:
            raise InputError(f"{name!r} padding sets its own width. Leave out `amount`, or use 'zero'.")
        border: Any = fixed.get(name, half if amount is None else amount)
        mode: Any = "zeros" if name in (*fixed, "zero") else name
        super().__init__(in_channels, out_channels, kernel_size, stride, border, bias=bias, padding_mode=mode)


class Convolution(CrossCorrelation):
    """Convolution proper, which flips the filter in both directions first."""

    def forward(self, input: Tensor) -> Tensor:
        return self._conv_forward(input, self.weight.flip(2, 3), self.bias)
