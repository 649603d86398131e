"""LeNet-5, AlexNet and VGG-16: a body of filters and poolings, then fully connected layers."""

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
_VGG_DEPTHS = (2, 2, 3, 3, 3)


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


class LeNet5(ClassicNet):
    """By default 1×32×32 → 6×28×28 → 6×14×14 → 16×10×10 → 16×5×5 → 120×1×1 → 84 → 10, with 61,706 parameters.

    Images under 32 pixels are padded before the first filters, and under 20 before the second too.

    This is the network of LeCun, Bottou, Bengio and Haffner (1998), with every map connected to every filter.
    """

    def __init__(
        self,
        num_classes: int = 10,
        in_channels: int = 1,
        image_size: Size = 32,
        *,
        activation: Choice = "tanh",
        padding: Choice | None = None,
        pooling: Choice | None = None,
        batch_norm: bool = False,
        dropout: float = 0.0,
        width: float | None = None,
        flip_filters: bool = False,
    ) -> None:
        super().__init__(in_channels, image_size, activation, padding, pooling, batch_norm, flip_filters)
        first, second, third, hidden = self._scaled((6, 16, 120, 84), 1 if width is None else width)
        self._add_filters(first, 5, "same" if self.side < 32 else "valid")
        self._add_pool("average", 2)
        self._add_filters(second, 5, "same" if self.side < 20 else "valid")
        self._add_pool("average", 2, last=True)
        self._add_conv(third, (self.shape[1], self.shape[2]), "valid")
        self._finish([hidden], num_classes, dropout)


class AlexNet(ClassicNet):
    """By default 3×227×227 → 1000 scores, with 62,378,344 parameters.

    Up to 66 pixels it takes its small-image form: 5×5 first filters of stride 1, 2×2 poolings, a quarter of the
    filters unless `width` says otherwise, and hidden layers four times narrower still.

    This is the network of Krizhevsky, Sutskever and Hinton (2012), at its full width and as one tower.
    """

    def __init__(
        self,
        num_classes: int = 1000,
        in_channels: int = 3,
        image_size: Size = 227,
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
        small = self.side <= SMALL_SIDE
        first, second, *rest, hidden = self._scaled((96, 256, 384, 384, 256, 1024 if small else 4096), width)
        window = 2 if small else 3
        if small:
            self._add_filters(first, 5, "same")
        else:
            self._add_filters(first, 11, "valid", stride=4)
        self._add_pool("max", window)
        self._add_filters(second, 5, "same")
        self._add_pool("max", window)
        for count in rest:
            self._add_filters(count, 3, "same")
        self._add_pool("max", window, last=True)
        self._finish([hidden, hidden], num_classes, dropout)


class VGG16(ClassicNet):
    """By default 3×224×224 → 1000 scores, with 138,357,544 parameters.

    Up to 66 pixels it takes its small-image form: the same sixteen layers with a quarter of the filters unless `width`
    says otherwise, hidden layers four times narrower still, and no pooling once the map is down to one pixel.

    This is the network of Simonyan and Zisserman (2014).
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
        for group, (count, depth) in enumerate(zip(counts, _VGG_DEPTHS, strict=True), 1):
            for _ in range(depth):
                self._add_filters(count, 3, "same")
            self._add_pool("max", 2, last=group == len(_VGG_DEPTHS))
        self._finish([hidden, hidden], num_classes, dropout)
