"""The layers of an image model, before it has any data."""

from typing import Any

import numpy as np
import torch

from thetakit.neural._recipes import RECIPES
from thetakit.neural._recipes.from_scratch import CLASSICS, FromScratch
from thetakit.neural._recipes.recipe import FitInputs, Images, NetworkSettings
from thetakit.neural._summary import Layer, trace_layers
from thetakit.neural._training.session import torch_session


def outline(settings: dict[str, Any], shape: list[int], classes: int, published: bool) -> tuple[Any, list[Layer]]:
    """The C×H×W input and the layers: as published, or as training builds them for H×W×C images of `shape`."""
    recipe = RECIPES[settings["model"]]
    if isinstance(recipe, FromScratch):
        layout = recipe.layout(NetworkSettings.of(settings), shape, classes)
    else:  # fastnet sizes itself as it starts to train.
        images = Images(np.zeros((2, *shape), np.uint8), np.arange(2))
        with torch_session(seed=0):
            one_step = NetworkSettings.of(settings | {"steps": 1})
            layout = recipe.fit(FitInputs(one_step, images, None, None, classes, 0, None)).layout
    # Shapes without values: VGG-16's weights would fill half a gigabyte.
    with torch.device("meta"):
        network: Any = CLASSICS[settings["model"]].network() if published else recipe.build(layout).body
        input_shape = network.input_shape if published else (shape[2], *shape[:2])
        return input_shape, trace_layers(network, torch.empty(1, *input_shape))
