"""A backbone as named layers, cut after the last one used and rearranged to run faster with the same results."""

from collections.abc import Mapping, Sequence
from itertools import pairwise

import torch
from timm.models import VGG, ResNet
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.fusion import fuse_conv_bn_eval

from thetakit.core.checks import check_choice, check_number
from thetakit.core.errors import InputError

PIXELS = "pixels"
_RESNET_LAYERS = "layer2", {PIXELS: 1, "stem": 2, "layer1.0": 1, "layer1": 1, "layer2": 1, "layer3": 0.5}
_VGG_LAYERS = "relu4_2", {f"relu{block}_1": 1.0 for block in range(1, 6)}


class FeatureNetwork(nn.Module):
    """Maps a 1×3×H×W picture in 0-1 to the M×N features (positions by channels) of each chosen layer."""

    mean: Tensor
    std: Tensor

    def __init__(
        self,
        model: VGG | ResNet,
        preprocessing: Mapping[str, object],
        content_layer: str | None = None,
        style_layers: Mapping[str, float] | Sequence[str] | None = None,
    ) -> None:
        super().__init__()
        _fold_batch_norms(model)
        if isinstance(model, ResNet):
            (stages, depths), (usual_content, usual_style) = _resnet_stages(model), _RESNET_LAYERS
        else:
            (stages, depths), (usual_content, usual_style) = _vgg_stages(model), _VGG_LAYERS
        self.content_layer = usual_content if content_layer is None else content_layer
        self.layer_weights = _layer_shares(usual_style if style_layers is None else style_layers)
        for name in (self.content_layer, *self.layer_weights):
            check_choice("layer", name, depths)
        self.layer_weights = {name: share for name, share in self.layer_weights.items() if share}
        self.depths = {name: depths[name] for name in (self.content_layer, *self.layer_weights)}
        self.stages = nn.ModuleList(stages[: max(self.depths.values())])
        for depth, stage in enumerate(self.stages):
            # A ReLU that works in place would overwrite a convolution's output that is wanted.
            if isinstance(stage, nn.ReLU) and depth in self.depths.values():
                stage.inplace = False
        for name in ("mean", "std"):
            self.register_buffer(name, torch.tensor(preprocessing[name]).view(1, 3, 1, 1))
        self.requires_grad_(False).to(memory_format=torch.channels_last)

    def forward(self, picture: Tensor) -> dict[str, Tensor]:
        maps = [((picture - self.mean) / self.std).contiguous(memory_format=torch.channels_last)]
        for stage in self.stages:
            maps.append(stage(maps[-1]))
        return {name: maps[depth].permute(0, 2, 3, 1).flatten(0, 2) for name, depth in self.depths.items()}


def _layer_shares(layers: Mapping[str, float] | Sequence[str]) -> dict[str, float]:
    if not isinstance(layers, Mapping):
        layers = dict.fromkeys([layers] if isinstance(layers, str) else layers, 1.0)
    return dict(zip(layers, shares("style layer", list(layers.values())), strict=True))


def shares(what: str, weights: Sequence[float]) -> list[float]:
    """Relative weights, scaled to sum to 1."""
    for weight in weights:
        check_number(f"The weight of a {what}", weight, at_least=0, at_most=10**12)
    if not any(weights):
        raise InputError(f"Give at least one {what} with a weight above 0.")
    return [float(weight / sum(weights)) for weight in weights]


def _resnet_stages(model: ResNet) -> tuple[list[nn.Module], dict[str, int]]:
    """The modules in order, and how many of them lead to each named layer."""
    first: nn.Module = model.conv1
    if isinstance(first, nn.Conv2d) and first.kernel_size == (7, 7):
        first = _UnstridedStem(first)
    stages: list[nn.Module] = [nn.Sequential(first, model.bn1, model.act1), model.maxpool]
    depths = {PIXELS: 0, "stem": 1}
    for group in ("layer1", "layer2", "layer3", "layer4"):
        for index, block in enumerate(getattr(model, group)):
            stages.append(block)
            depths[group] = depths[f"{group}.{index}"] = len(stages)
    return stages, depths


def _vgg_stages(model: VGG) -> tuple[list[nn.Module], dict[str, int]]:
    depths, block, index = {PIXELS: 0}, 1, 1
    for depth, module in enumerate(model.features, start=1):
        if isinstance(module, nn.ReLU):
            depths[f"conv{block}_{index}"], depths[f"relu{block}_{index}"] = depth - 1, depth
            index += 1
        elif isinstance(module, nn.MaxPool2d):
            block, index = block + 1, 1
    return list(model.features), depths


def _fold_batch_norms(model: nn.Module) -> None:
    """In timm's VGG and ResNet, a BatchNorm declared right after a convolution also runs right after it."""
    for parent in list(model.modules()):
        for (conv_name, conv), (norm_name, norm) in pairwise(list(parent.named_children())):
            if type(conv) is nn.Conv2d and type(norm) is nn.BatchNorm2d:
                setattr(parent, conv_name, fuse_conv_bn_eval(conv, norm))
                setattr(parent, norm_name, nn.Identity())


class _UnstridedStem(nn.Module):
    """A 7×7 stride-2 convolution as a 4×4 one over 2×2 cells, since a gradient into three channels is slow."""

    def __init__(self, conv: nn.Conv2d) -> None:
        super().__init__()
        self.weight = nn.Parameter(functional.pixel_unshuffle(functional.pad(conv.weight, (0, 1, 0, 1)), 2))
        self.bias = conv.bias

    def forward(self, picture: Tensor) -> Tensor:
        height, width = picture.shape[2:]
        cells = functional.pixel_unshuffle(functional.pad(picture, (3, 3 + width % 2, 3, 3 + height % 2)), 2)
        return functional.conv2d(cells, self.weight, self.bias)
