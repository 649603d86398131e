"""VGG-16 (Simonyan and Zisserman, 2014)."""

from thetakit.neural._layers import Choice, Size
from thetakit.neural._nets.classic import SMALL_SIDE, ClassicNet

_DEPTHS = (2, 2, 3, 3, 3)


class VGG16(ClassicNet):
    """By default 3×224×224 → 1000 scores, with 138,357,544 parameters.

    Up to 66 pixels it takes its small-image form: the same sixteen layers with a quarter of the filters unless `width`
    says otherwise, hidden layers four times narrower still, and no pooling once the map is down to one pixel.
    """

    def __init__(
        self,
        num_classes: int = 1000,
        in_channels: int = 3,
        image_size: Size = 224,
        *,
        activation: Choice = "relu",
        padding: Choice | None = None,
        pooling: Choice | None = None,
        batch_norm: bool = False,
        dropout: float = 0.5,
        width: float | None = None,
        flip_filters: bool = False,
    ) -> None:
        super().__init__(in_channels, image_size, activation, padding, pooling, batch_norm, flip_filters)
        *counts, hidden = self._scaled((64, 128, 256, 512, 512, 1024 if self.side <= SMALL_SIDE else 4096), width)
        for group, (count, depth) in enumerate(zip(counts, _DEPTHS, strict=True), 1):
            for _ in range(depth):
                self._add_filters(count, 3, "same")
            self._add_pool("max", 2, last=group == len(_DEPTHS))
        self._finish([hidden, hidden], num_classes, dropout)
