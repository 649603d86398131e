"""The multi-layer perceptron."""

from collections.abc import Sequence
from numbers import Integral, Real

from torch import nn

from thetakit.core.errors import InputError
from thetakit.neural._layers import ACTIVATIONS, Choice, choose

# The standard deviation of a layer's weights times the root of its fan-in.
_GAINS = {"relu": 2**0.5, "tanh": 1.0, "sigmoid": 4.0}
# Small last weights make the first scores nearly equal, so that the first loss has a known value.
_OUTPUT_GAIN = 0.01


class MLP(nn.Sequential):
    """Maps N×… inputs, flattened to `inputs` values, to N×`outputs` scores."""

    def __init__(
        self, inputs: int, outputs: int, hidden: Sequence[int] = (256,), activation: Choice = "relu", dropout: float = 0
    ) -> None:
        name = choose("activation", activation, ACTIVATIONS)
        super().__init__(*dense_layers(inputs, hidden, outputs, name, dropout))
        initialise(self, name)

    @property
    def first_layer(self) -> nn.Linear:
        return next(layer for layer in self if isinstance(layer, nn.Linear))


def dense_layers(inputs: int, hidden: Sequence[int], outputs: int, activation: str, dropout: float) -> list[nn.Module]:
    if not all(isinstance(size, Integral) and size >= 1 for size in hidden):
        raise InputError(f"Hidden layer sizes must be whole numbers from 1 up, such as (256, 128), not {hidden!r}.")
    if not (isinstance(dropout, Real) and 0 <= float(dropout) < 1):
        raise InputError(f"dropout must be at least 0 and below 1, not {dropout!r}.")
    layers: list[nn.Module] = [nn.Flatten()]
    for size in hidden:
        layers += [nn.Linear(inputs, size), ACTIVATIONS[activation](), *([nn.Dropout(dropout)] if dropout else [])]
        inputs = size
    return [*layers, nn.Linear(inputs, outputs)]


def initialise(network: nn.Module, activation: str) -> None:
    """Weights that keep the signal's size through depth; torch's default lets it fade away in VGG-16."""
    layers = [layer for layer in network.modules() if isinstance(layer, nn.Conv2d | nn.Linear)]
    for layer in layers:
        gain = _OUTPUT_GAIN if layer is layers[-1] else 1 if layer is layers[0] else _GAINS[activation]
        nn.init.normal_(layer.weight, std=gain / layer.weight[0].numel() ** 0.5)
        if layer.bias is not None:
            nn.init.zeros_(layer.bias)
