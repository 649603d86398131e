"""LeNet-5 (LeCun, Bottou, Bengio and Haffner, 1998), with every map connected to every filter."""

from thetakit.neural._layers import Choice, Size
from thetakit.neural._nets.classic import ClassicNet


class LeNet5(ClassicNet):
    """By default 1×32×32 → 6×28×28 → 6×14×14 → 16×10×10 → 16×5×5 → 120×1×1 → 84 → 10, with 61,706 parameters.

    Images under 32 pixels are padded before the first filters, and under 20 before the second too.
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
