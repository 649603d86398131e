"""Looking into a trained image network: its first filters, and where in a picture it finds a class."""

import math

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from thetakit.neural._backbones.dinov2 import Dinov2
from thetakit.neural._summary import trace_layers

# A coarser map says too little about where.
_SMALLEST_MAP = 4


def first_filters(network: nn.Module, shape: tuple[int, ...]) -> np.ndarray | None:
    """Filters × height × width × channels. A perceptron's first units are filters of the whole image."""
    height, width, channels = shape
    first = next((layer for layer in network.modules() if isinstance(layer, nn.Conv2d | nn.Linear)), None)
    if isinstance(first, nn.Conv2d):
        return first.weight.detach().permute(0, 2, 3, 1).numpy()
    if first is not None and first.in_features == math.prod(shape):
        return first.weight.detach().reshape(-1, channels, height, width).permute(0, 2, 3, 1).numpy()
    return None


def class_activation_maps(network: nn.Module, pixels: np.ndarray, classes: np.ndarray) -> np.ndarray | None:
    """For each row of `classes`, which names a class an image: N×H×W evidence for that class over the average one.

    Evidence is activation × gradient, summed over the channels of the last map (HiResCAM, Draelos and Carin). Under a
    linear head these are the very terms of the score. None if the network has no such map.
    """
    if (layer := _last_map(network, pixels)) is None:
        return None
    seen: list[Tensor] = []

    def cut(module: nn.Module, inputs: object, output: Tensor) -> Tensor:
        if output.shape[1:] != layer[1]:  # One ReLU may serve many layers.
            return output
        seen.append(output.detach().requires_grad_())
        return seen[-1].clone()

    with layer[0].register_forward_hook(cut), torch.enable_grad():
        scores = network(torch.tensor(pixels))
        leads = (scores - scores.mean(dim=1, keepdim=True)).gather(1, torch.tensor(classes.T)).sum(dim=0)
        terms = [torch.autograd.grad(lead, seen[-1], retain_graph=True)[0] * seen[-1].detach() for lead in leads]
    maps = torch.stack([_on_grid(part) for part in terms])
    return functional.interpolate(maps, pixels.shape[1:3], mode="bilinear").numpy()


def _last_map(network: nn.Module, pixels: np.ndarray) -> tuple[nn.Module, tuple[int, ...]] | None:
    for module in network.modules():
        if isinstance(module, Dinov2):
            return module.norm, tuple(module.positions.shape)
    found, filters = None, None
    for layer in trace_layers(network, torch.tensor(pixels[:1])):
        if isinstance(layer.module, nn.Conv2d):
            filters = layer.shape[0]
        if len(layer.shape) == 2:  # Tokens: what came before is only a transformer's patch embedding.
            found = None
        elif len(layer.shape) == 3 and layer.shape[0] == filters and min(layer.shape[1:]) >= _SMALLEST_MAP:
            found = layer.module, layer.shape
    return found


def _on_grid(terms: Tensor) -> Tensor:
    if terms.ndim == 4:
        return terms.sum(dim=1)
    side = math.isqrt(terms.shape[1] - 1)  # After the class token, the patches.
    return terms[:, 1:].sum(dim=2).unflatten(1, (side, side))
