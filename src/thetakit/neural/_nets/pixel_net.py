"""A network that takes images as they are stored."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

_SAMPLE_VALUES = 2_000_000


class PixelNet(nn.Module):
    """Maps N×H×W×C values from 0 to 255 to what `body` makes of them, standardised and as N×C×H×W."""

    mean: Tensor
    deviation: Tensor

    def __init__(self, body: nn.Module, channels: int) -> None:
        super().__init__()
        self.body = body.to(memory_format=torch.channels_last)
        self.register_buffer("mean", torch.zeros(channels))
        self.register_buffer("deviation", torch.ones(channels))

    def forward(self, pixels: Tensor) -> Tensor:
        return self.body(self.standardised(pixels))

    def standardised(self, pixels: Tensor) -> Tensor:
        return ((pixels.float() - self.mean) / self.deviation).permute(0, 3, 1, 2)

    def standardise_by(self, mean: Sequence[float] | np.ndarray, deviation: Sequence[float] | np.ndarray) -> None:
        self.mean.copy_(torch.tensor(mean))
        self.deviation.copy_(torch.tensor(deviation))

    def standardise_like(self, pixels: np.ndarray) -> None:
        """Take each channel's mean and deviation from training images."""
        values = torch.from_numpy(spread_sample(pixels)).flatten(0, 2).T.contiguous().double()
        self.standardise_by(values.mean(dim=1).numpy(), values.std(dim=1).clamp(min=1).numpy())


def spread_sample(pixels: np.ndarray) -> np.ndarray:
    """Enough images for a statistic, from all over the set."""
    return pixels[:: max(1, pixels.size // _SAMPLE_VALUES)].copy()
