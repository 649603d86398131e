"""What LeNet-5, AlexNet and VGG-16 share: a body of filters and poolings, then fully connected layers."""

from collections.abc import Sequence

from torch import Tensor, nn

from thetakit.core.errors import InputError
from thetakit.neural._layers import (
    ACTIVATIONS,
    PADDINGS,
    POOLINGS,
    Choice,
    Convolution,
    CrossCorrelation,
    Size,
    choose,
    pair,
)
from thetakit.neural._nets.mlp import dense_layers, initialise

SMALLEST_SIDE = 8
# Up to here AlexNet and VGG-16 take their small-image forms; AlexNet's own strides would leave nothing to pool.
SMALL_SIDE = 66


class ClassicNet(nn.Module):
    """Maps N×C×H×W to N×classes scores. Subclasses add the layers; `shape` is the size after those so far."""

    def __init__(
        self,
        in_channels: int,
        image_size: Size,
        activation: Choice,
        padding: Choice | None,
        pooling: Choice | None,
        batch_norm: bool,
        flip_filters: bool,
    ) -> None:
        super().__init__()
        self.input_shape = (in_channels, *pair(image_size))
        self.shape: tuple[int, ...] = self.input_shape
        self.side = min(self.shape[1:])
        if self.side < SMALLEST_SIDE:
            raise self._too_small(f"it needs {SMALLEST_SIDE} pixels a side. Enlarge them, or use the model 'mlp'.")
        self._activation = choose("activation", activation, ACTIVATIONS)
        self._padding = None if padding is None else choose("padding", padding, PADDINGS)
        self._pooling = None if pooling is None else choose("pooling", pooling, POOLINGS)
        self._batch_norm = batch_norm
        self._filter = Convolution if flip_filters else CrossCorrelation
        self.features = nn.Sequential()

    def forward(self, images: Tensor) -> Tensor:
        if images.shape[1:] != self.input_shape:
            raise InputError(
                f"This {type(self).__name__} takes batches of N×{'×'.join(map(str, self.input_shape))}, not "
                f"{'×'.join(map(str, images.shape))}. Build it with the in_channels and image_size of your images."
            )
        return self.classifier(self.features(images))

    def _add_filters(self, count: int, size: int, padding: str, stride: int = 1) -> None:
        """Filters and their activation; `padding` applies unless the caller chose one for the whole network."""
        self._add_conv(count, (size, size), self._padding or padding, stride)

    def _add_conv(self, count: int, size: tuple[int, int], padding: str, stride: int = 1) -> None:
        borders = [0 if padding == "valid" else k - 1 if padding == "full" else k // 2 for k in size]
        sides = [(n + 2 * b - k) // stride + 1 for n, b, k in zip(self.shape[1:], borders, size, strict=True)]
        if min(sides) < 1 or (padding in ("reflect", "circular") and min(self.shape[1:]) <= max(borders)):
            raise self._too_small(f"too little is left for {padding!r} padding. Enlarge them, or use 'same' padding.")
        # A 1×1 map would give BatchNorm a single value when a batch holds one image.
        batch_norm = self._batch_norm and sides != [1, 1]
        self.features.append(self._filter(self.shape[0], count, size, stride, padding, bias=not batch_norm))
        self.shape = (count, *sides)
        if batch_norm:
            self.features.append(nn.BatchNorm2d(count))
        self.features.append(ACTIVATIONS[self._activation]())

    def _add_pool(self, default: str, size: int, *, last: bool = False) -> None:
        """Pool with stride 2 if the map is large enough. A global pooling replaces only the `last` one."""
        name = self._pooling or default
        if name.startswith("global") and last:
            self.features.append(POOLINGS[name]())
            self.shape = (self.shape[0], 1, 1)
        elif min(self.shape[1:]) >= size:
            self.features.append(POOLINGS[default if name.startswith("global") else name](size, 2))
            self.shape = (self.shape[0], *((side - size) // 2 + 1 for side in self.shape[1:]))

    def _finish(self, hidden: Sequence[int], num_classes: int, dropout: float) -> None:
        inputs = self.shape[0] * self.shape[1] * self.shape[2]
        self.classifier = nn.Sequential(*dense_layers(inputs, hidden, num_classes, self._activation, dropout))
        initialise(self, self._activation)

    def _scaled(self, counts: Sequence[int], width: float | None) -> list[int]:
        if width is not None and not 0 < width <= 16:
            raise InputError(f"width multiplies the number of filters and must be above 0, up to 16, not {width}.")
        width = width or (0.25 if self.side <= SMALL_SIDE else 1)
        return [max(1, round(count * width)) for count in counts]

    def _too_small(self, why: str) -> InputError:
        _, height, width = self.input_shape
        return InputError(f"Images of {height}×{width} are too small for {type(self).__name__}: {why}")
