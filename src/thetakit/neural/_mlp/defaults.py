"""The perceptron's settings where the user gives none, for tables and images alike."""

from collections.abc import Mapping
from itertools import pairwise
from typing import Any

import numpy as np

from thetakit.core.checks import check_number
from thetakit.core.errors import InputError
from thetakit.neural._layers import ACTIVATIONS, choose
from thetakit.neural._training.diagnostics import check_memory

PATIENCE, WEIGHT_DECAY = 10, 0.05
_MANY_INPUTS = 256
_MOST_LAYERS = 100
_NARROWEST_TO_REGULARISE = 64
_EPOCHS_REMEMBERED, _STRONGEST_DECAY = 15, 3


def mlp_arguments(
    settings: Mapping[str, Any], inputs: int, outputs: int, usual_dropout: float, stored: int | None = None
) -> dict[str, Any]:
    """The arguments of `MLP`, as JSON. `stored` is how many of the inputs a sparse row has."""
    hidden = settings["hidden"]
    if hidden is None:
        hidden = (512, 256) if (stored or inputs) >= _MANY_INPUTS else (128, 128)
    hidden = list(hidden) if isinstance(hidden, list | tuple | np.ndarray) else [hidden]
    if len(hidden) > _MOST_LAYERS:
        raise InputError(f"hidden lists {len(hidden):,} layers, past the limit of {_MOST_LAYERS}.")
    for size in hidden:
        check_number("Each size in hidden, such as 256,128,", size, at_least=1, whole=True)
    hidden = [int(size) for size in hidden]
    check_memory(sum(before * after for before, after in pairwise([inputs, *hidden, outputs])))
    dropout = settings["dropout"]
    if dropout is None:
        dropout = usual_dropout if min(hidden, default=0) >= _NARROWEST_TO_REGULARISE else 0
    check_number("dropout", dropout, at_least=0, below=1)
    if dropout and not hidden:
        raise InputError("dropout applies to hidden layers, and there are none. Leave it out.")
    activation = choose("activation", settings["activation"] or "relu", ACTIVATIONS)
    return {"inputs": inputs, "outputs": outputs, "hidden": hidden, "activation": activation, "dropout": float(dropout)}


def adamw_rate(arguments: Mapping[str, Any]) -> float:
    """Wide layers sum many small steps, so each must be smaller."""
    return 0.03 / max(arguments["hidden"], default=1) ** 0.5


def adamw_decay(arguments: Mapping[str, Any], steps_an_epoch: int) -> float:
    """A decay under which weights fade over a fixed number of epochs, which is strong where the rows are few."""
    if arguments["activation"] == "sigmoid" or min(arguments["hidden"], default=0) < _NARROWEST_TO_REGULARISE:
        return WEIGHT_DECAY  # These need large weights.
    return min(1 / (adamw_rate(arguments) * steps_an_epoch * _EPOCHS_REMEMBERED), _STRONGEST_DECAY)
