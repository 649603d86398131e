"""A small CNN that learns quickly on a CPU. It follows ideas from Keller Jordan's airbench."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

# A number is a bank of 3×3 filters with BatchNorm and ReLU. A pooling right after one goes before its BatchNorm.
Stage = int | str
POOL = "pool"

_EIGENVALUE_FLOOR = 5e-4
_MOST_PATCHES = 50_000


class FastNet(nn.Module):
    """A frozen stem that whitens patches, the `stages`, and a linear head on the flattened map."""

    def __init__(
        self, shape: Sequence[int], classes: int, stages: Sequence[Stage], head_gain: float, fine: bool = False
    ) -> None:
        super().__init__()
        height, width, channels = shape
        size, stride, padding = stem_geometry(min(height, width), fine)
        filters = 2 * min(16 if channels > 1 else 8, channels * size * size)
        self.stem = nn.Conv2d(channels, filters, size, stride, padding).requires_grad_(False)
        height, width = ((side + 2 * padding - size) // stride + 1 for side in (height, width))
        layers: list[nn.Module] = []
        waiting: list[nn.Module] = [nn.ReLU(inplace=True)]
        for stage in stages:
            if stage == POOL:
                layers.append(nn.MaxPool2d(2))
                height, width = height // 2, width // 2
                continue
            layers += [*waiting, _identity_filters(filters, int(stage))]
            filters = int(stage)
            waiting = [nn.BatchNorm2d(filters, momentum=0.2), nn.ReLU(inplace=True)]
            waiting[0].weight.requires_grad_(False)
        self.features = nn.Sequential(*layers, *waiting)
        self.head = nn.Linear(height * width * filters, classes)
        self.gain = head_gain / self.head.in_features**0.5
        nn.init.zeros_(self.head.weight)
        nn.init.zeros_(self.head.bias)

    def forward(self, images: Tensor) -> Tensor:
        features = self.features(self.stem(images))
        return self.head(features.permute(0, 2, 3, 1).flatten(1)) * self.gain

    @torch.no_grad()
    def whiten(self, images: Tensor) -> None:
        """Set the stem to plus and minus the strongest directions of the images' patches, each of variance 1."""
        size = self.stem.kernel_size[0]
        patches = images.unfold(2, size, size).unfold(3, size, size).permute(0, 2, 3, 1, 4, 5).flatten(0, 2).flatten(1)
        patches = patches[:: 1 + len(patches) // _MOST_PATCHES].double()
        mean = patches.mean(dim=0)
        variances, directions = torch.linalg.eigh((patches - mean).T @ (patches - mean) / len(patches))
        filters = (directions / (variances.clamp(min=0) + _EIGENVALUE_FLOOR).sqrt()).T[-len(self.stem.weight) // 2 :]
        filters = torch.cat([filters, -filters])
        self.stem.weight.copy_(filters.reshape(self.stem.weight.shape))
        assert self.stem.bias is not None
        self.stem.bias.copy_(-filters @ mean)


def stem_geometry(side: int, fine: bool) -> tuple[int, int, int]:
    """Patch size, stride and padding for images whose shorter side is `side`. A `fine` stem keeps every pixel."""
    if fine and side >= 20:
        return 2, 1, 0
    return (4, 2, int(side < 30)) if side >= 20 else (3, 1, 1) if side >= 3 else (1, 1, 0)


def _identity_filters(inputs: int, outputs: int) -> nn.Conv2d:
    filters = nn.Conv2d(inputs, outputs, 3, padding=1, bias=False)
    nn.init.dirac_(filters.weight.data[:inputs])
    return filters
