"""The perceptron, LeNet-5, AlexNet, VGG-16 and a user's own module, trained from their initial weights."""

import math
from abc import abstractmethod
from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from thetakit.core.checks import check_number
from thetakit.core.errors import InputError
from thetakit.core.progress import say
from thetakit.core.state import Tree
from thetakit.neural._layers import ACTIVATIONS, PADDINGS, POOLINGS, choose
from thetakit.neural._mlp.defaults import WEIGHT_DECAY, adamw_rate, mlp_arguments
from thetakit.neural._nets.classic import SMALL_SIDE, VGG16, AlexNet, LeNet5
from thetakit.neural._nets.mlp import MLP
from thetakit.neural._nets.pixel_net import PixelNet
from thetakit.neural._recipes.from_pixels import TRAINING_SETTINGS, class_loss, train_on_pixels
from thetakit.neural._recipes.recipe import FitInputs, Fitted, NetworkSettings, Recipe
from thetakit.neural._training.optimisers import chosen_optimisers
from thetakit.neural._training.schedule import batches_an_epoch

_SETTINGS = (*TRAINING_SETTINGS, "optimiser", "weight_decay")
_FEWEST_STEPS, _WARMUP = 400, 20
# Large grey sets are centred scans, such as MNIST, on which a short run loses by shifting.
_MOST_GREY_TO_SHIFT = 20_000
_PIXELS_A_BATCH = 2**20
# Beyond this, orthogonalising a layer's step costs more than the step.
_MOST_WEIGHTS_FOR_MUON = 2_000_000


@dataclass(frozen=True)
class _TrainingDefaults:
    """How a network is trained where the settings say nothing."""

    optimiser: str
    adamw_rate: float
    batch_size: int
    epochs: int
    smoothing: float = 0.1


class FromScratch(Recipe):
    name: str
    settings: tuple[str, ...] = _SETTINGS

    @abstractmethod
    def layout(self, settings: NetworkSettings, shape: list[int], classes: int) -> Tree: ...

    @abstractmethod
    def _initial(self, layout: Tree) -> tuple[PixelNet, _TrainingDefaults]:
        """The network at the start of training."""

    def fit(self, inputs: FitInputs) -> Fitted:
        count, *shape = inputs.train.pixels.shape
        layout = self.layout(inputs.settings, shape, inputs.classes)
        network, defaults = self._initial(layout)
        network.standardise_like(inputs.train.pixels)
        usual_batch = max(8, min(defaults.batch_size, max(16, count // 8), _PIXELS_A_BATCH // (shape[0] * shape[1])))
        batch_size = inputs.settings.batch_size or usual_batch
        optimisers, clip = chosen_optimisers(
            network, vars(inputs.settings), defaults.optimiser, defaults.adamw_rate, WEIGHT_DECAY
        )
        attributes = train_on_pixels(
            self.name,
            network,
            optimisers,
            inputs,
            loss=class_loss(inputs, defaults.smoothing),
            batch_size=batch_size,
            usual_steps=max(defaults.epochs * batches_an_epoch(count, batch_size), _FEWEST_STEPS),
            usual_shift=0 if shape[2] == 1 and count > _MOST_GREY_TO_SHIFT else min(shape[:2]) // 16,
            warmup=_WARMUP,
            clip=clip,
        )
        return Fitted(network, layout, attributes | {"repeat_": {"steps": attributes["steps_"]}})


class MLPRecipe(FromScratch):
    name, settings = "mlp", (*_SETTINGS, "hidden", "activation", "dropout")

    def layout(self, settings: NetworkSettings, shape: list[int], classes: int) -> Tree:
        return {
            "shape": shape,
            "arguments": mlp_arguments(vars(settings), math.prod(shape), classes, usual_dropout=0.1),
        }

    def build(self, layout: Tree) -> PixelNet:
        return PixelNet(MLP(**layout["arguments"]), layout["shape"][2])

    def _initial(self, layout: Tree) -> tuple[PixelNet, _TrainingDefaults]:
        return _with_zero_head(self.build(layout)), _TrainingDefaults("adamw", adamw_rate(layout["arguments"]), 256, 20)


class ClassicRecipe(FromScratch):
    settings = (*_SETTINGS, "activation", "padding", "pooling", "batch_norm", "dropout", "width", "flip_filters")

    def __init__(self, name: str, network: Callable[..., nn.Module], epochs: int, **usual: Any) -> None:
        """`usual` are the arguments in which training departs from the published network."""
        self.name, self.network, self.epochs, self.usual = name, network, epochs, usual

    def layout(self, settings: NetworkSettings, shape: list[int], classes: int) -> Tree:
        given = {name: it for name in self.settings[len(_SETTINGS) :] if (it := getattr(settings, name)) is not None}
        arguments = self.usual | given
        for name, table in (("activation", ACTIVATIONS), ("padding", PADDINGS), ("pooling", POOLINGS)):
            if name in arguments:
                arguments[name] = choose(name, arguments[name], table)
        for name in ("batch_norm", "flip_filters"):
            if arguments.get(name, False) not in (True, False):
                raise InputError(f"{name} must be true or false, not {arguments[name]!r}.")
        check_number("width", arguments.get("width"), above=0, optional=True)
        return {"shape": shape, "classes": classes, "arguments": arguments}

    def build(self, layout: Tree) -> PixelNet:
        height, width, channels = layout["shape"]
        return PixelNet(self.network(layout["classes"], channels, (height, width), **layout["arguments"]), channels)

    def _initial(self, layout: Tree) -> tuple[PixelNet, _TrainingDefaults]:
        network = _with_zero_head(self.build(layout))
        sizes = [parameter.numel() for parameter in network.parameters()]
        small = self.network is not LeNet5 and min(layout["shape"][:2]) <= SMALL_SIDE
        name = f"{self.name}, in its small-image form," if small else self.name
        say(f"{name} has {sum(sizes):,} parameters.")
        if max(sizes) > _MOST_WEIGHTS_FOR_MUON:
            return network, _TrainingDefaults("adamw", 2e-4, 128, self.epochs)
        return network, _TrainingDefaults("muon", 2e-3, 128, self.epochs)


class OwnRecipe(FromScratch):
    """A copy of any module from N×C×H×W standardised floats to N×classes scores."""

    def __init__(self, module: nn.Module) -> None:
        self.name, self.module = type(module).__name__, module

    def layout(self, settings: NetworkSettings, shape: list[int], classes: int) -> Tree:
        return {"shape": shape, "classes": classes}

    def build(self, layout: Tree) -> PixelNet:
        network, (height, width, channels) = _PlainPixelNet(deepcopy(self.module), layout["shape"][2]), layout["shape"]
        try:
            with torch.no_grad():
                scores = network.eval()(torch.randn(2, height, width, channels))
        except (RuntimeError, ValueError) as error:
            cause = str(error).partition("\n")[0]
            raise InputError(
                f"{self.name} cannot take a batch of N×{channels}×{height}×{width} ({cause}). Change its layers or "
                "the size of the images."
            ) from error
        if not isinstance(scores, Tensor) or scores.shape != (2, layout["classes"]):
            found = (
                "×".join(["N", *map(str, scores.shape[1:])]) if isinstance(scores, Tensor) else type(scores).__name__
            )
            raise InputError(f"{self.name} must give N×{layout['classes']} scores, one a class, but gives {found}.")
        if scores.min() > 0 and np.allclose(scores.sum(dim=1), 1, atol=1e-6, rtol=0):
            raise InputError(f"{self.name} gives probabilities, and the loss needs scores. Remove its final softmax.")
        return network

    def _initial(self, layout: Tree) -> tuple[PixelNet, _TrainingDefaults]:
        network = self.build(layout)
        if not any(parameter.requires_grad for parameter in network.parameters()):
            raise InputError(f"{self.name} has no parameter that requires a gradient, so there is nothing to train.")
        return network, _TrainingDefaults("adamw", 2e-3, 128, 10, smoothing=0)


class _PlainPixelNet(PixelNet):
    """In torch's default memory layout, since many modules call `view`, which fails on channels-last."""

    def __init__(self, body: nn.Module, channels: int) -> None:
        super().__init__(nn.Identity(), channels)
        self.body = body

    def forward(self, pixels: Tensor) -> Tensor:
        return self.body(self.standardised(pixels).clone(memory_format=torch.contiguous_format))


def _with_zero_head(network: PixelNet) -> PixelNet:
    """With a last layer of zeros, the order of the classes, and so their names, decide nothing."""
    nn.init.zeros_([layer for layer in network.modules() if isinstance(layer, nn.Linear)][-1].weight)
    return network


CLASSICS = {
    recipe.name: recipe
    for recipe in (
        ClassicRecipe("lenet5", LeNet5, 20, activation="relu", pooling="max"),
        ClassicRecipe("alexnet", AlexNet, 5, batch_norm=True, dropout=0.2),
        ClassicRecipe("vgg16", VGG16, 5, batch_norm=True, dropout=0.2),
    )
}
