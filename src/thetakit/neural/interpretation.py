"""Looking into a trained image network."""

import math

import numpy as np
from torch import nn


def first_filters(network: nn.Module, shape: tuple[int, ...]) -> np.ndarray | None:
    """Filters × height × width × channels. A perceptron's first units are filters of the whole image."""
    height, width, channels = shape
    first = next((layer for layer in network.modules() if isinstance(layer, nn.Conv2d | nn.Linear)), None)
    if isinstance(first, nn.Conv2d):
        return first.weight.detach().permute(0, 2, 3, 1).numpy()
    if first is not None and first.in_features == math.prod(shape):
        return first.weight.detach().reshape(-1, channels, height, width).permute(0, 2, 3, 1).numpy()
    return None
