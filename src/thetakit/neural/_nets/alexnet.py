"""AlexNet (Krizhevsky, Sutskever and Hinton, 2012), at its full width and as one tower."""

from thetakit.neural._layers import Choice, Size
from thetakit.neural._nets.classic import SMALL_SIDE, ClassicNet


class AlexNet(ClassicNet):
    """By default 3×227×227 → 1000 scores, with 62,378,344 parameters.

    Up to 66 pixels it takes its small-image form: 5×5 first filters of stride 1, 2×2 poolings, a quarter of the
    filters unless `width` says otherwise, and hidden layers four times narrower still.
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
