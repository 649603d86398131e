"""Sizing and training FastNet."""

import math
from dataclasses import dataclass

import numpy as np
import torch

from thetakit.core.checks import check_choice
from thetakit.core.state import Tree
from thetakit.neural._nets.fastnet import POOL, FastNet, Stage, stem_geometry
from thetakit.neural._nets.pixel_net import PixelNet, spread_sample
from thetakit.neural._recipes.from_pixels import TRAINING_SETTINGS, class_loss, train_on_pixels
from thetakit.neural._recipes.recipe import FitInputs, Fitted, Recipe
from thetakit.neural._training.optimisers import Muon, Nesterov
from thetakit.neural._training.schedule import batches_an_epoch


@dataclass(frozen=True)
class _Size:
    # For a stem output of about 15×15.
    stages: tuple[Stage, ...]
    # The time budget from which this size beats the one before, for 32×32 images on two cores.
    seconds: float
    batch_size: int
    learning_rate: float
    head_gain: float
    # The stem does not halve the image, which takes a GPU to afford.
    fine: bool = False


SIZES = {
    "small": _Size((32, POOL, 64, POOL, 128), 0, 128, 0.1, 6),
    "medium": _Size((64, POOL, 64, 96, POOL, 96), 12, 128, 0.08, 6),
    "large": _Size((96, POOL, 128, 128, 192, POOL, 192), 600, 128, 0.06, 6),
    "gpu": _Size((64, POOL, 64, 256, POOL, 256, 256, POOL, 256, POOL), math.inf, 512, 0.12, 6, fine=True),
}
_USUAL_EPOCHS, _USUAL_STEPS = 30, (300, 2000)
_LARGEST_MAP, _SMALLEST_MAP = 23, 2
_PLAIN_RATE = 0.5
# Large grey sets are centred scans, such as MNIST, on which a short run loses by shifting.
_MOST_GREY_TO_SHIFT = 20_000


class FastNetRecipe(Recipe):
    settings = (*TRAINING_SETTINGS, "size")

    def build(self, layout: Tree) -> PixelNet:
        return PixelNet(FastNet(**layout), layout["shape"][2])

    def fit(self, inputs: FitInputs) -> Fitted:
        count, *shape = inputs.train.pixels.shape
        usual = "gpu" if inputs.device.type == "cuda" else _size_for(inputs.settings.time_budget, shape)
        name = inputs.settings.size or usual
        check_choice("size", name, SIZES)
        size, loss = SIZES[name], class_loss(inputs, smoothing=0.2)
        # The loss is more sharply curved with few classes, and the head's steps would overshoot.
        head_gain = size.head_gain * min(1, inputs.classes / 10) ** 0.5
        layout = {"shape": shape, "classes": inputs.classes, "stages": _stages(size, shape), "head_gain": head_gain}
        layout["fine"] = size.fine
        network = self.build(layout)
        body = network.body
        assert isinstance(body, FastNet)
        network.standardise_like(inputs.train.pixels)
        body.whiten(network.standardised(torch.from_numpy(spread_sample(inputs.train.pixels))))

        rate = inputs.settings.learning_rate or size.learning_rate
        plain_rate = _PLAIN_RATE * rate / size.learning_rate
        if loss.name == "hinge":
            plain_rate /= 4 if inputs.multilabel else 2 * inputs.classes
        trained: list[torch.Tensor] = [parameter for parameter in body.parameters() if parameter.requires_grad]
        optimisers = [
            Muon([filters for filters in trained if filters.ndim == 4], rate, momentum=0.6, renormalise=True),
            Nesterov([other for other in trained if other.ndim < 4], plain_rate, momentum=0.85),
        ]
        batch_size = inputs.settings.batch_size or int(np.clip(count // 8, 16, size.batch_size))
        side = min(shape[:2])
        attributes = train_on_pixels(
            "fastnet",
            network,
            optimisers,
            inputs,
            loss=loss,
            batch_size=batch_size,
            usual_steps=int(np.clip(_USUAL_EPOCHS * batches_an_epoch(count, batch_size), *_USUAL_STEPS)),
            usual_shift=0 if shape[2] == 1 and count > _MOST_GREY_TO_SHIFT else side // 16,
        )
        return Fitted(network, layout, attributes | {"repeat_": {"steps": attributes["steps_"], "size": name}})


def _size_for(time_budget: float | None, shape: list[int]) -> str:
    if time_budget is None:
        return "medium"
    cost = max(shape[0] * shape[1] / 32**2, 1) ** 0.75
    return [name for name, size in SIZES.items() if time_budget >= size.seconds * cost][-1]


def _stages(size: _Size, shape: list[int]) -> list[Stage]:
    """More poolings in front for large images, and fewer for tiny ones."""
    patch, stride, padding = stem_geometry(min(shape[:2]), size.fine)
    side = (min(shape[:2]) + 2 * padding - patch) // stride + 1
    front: list[Stage] = []
    while side > _LARGEST_MAP * (1 + size.fine):
        front += [48, POOL] if front else [POOL]
        side //= 2
    stages = list(size.stages)
    while POOL in stages and side >> stages.count(POOL) < _SMALLEST_MAP:
        stages.remove(POOL)
    return front + stages
