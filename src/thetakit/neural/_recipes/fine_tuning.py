"""Training the last blocks of a pretrained backbone."""

from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

from thetakit.core.state import Tree
from thetakit.io.images.lazy import pixels_of
from thetakit.neural._recipes.from_pixels import class_loss, train_on_pixels
from thetakit.neural._recipes.recipe import FitInputs, Images
from thetakit.neural._training.optimisers import chosen_optimisers
from thetakit.neural._training.schedule import batches_an_epoch
from thetakit.neural._training.session import torch_session, weights_of
from thetakit.neural.backbones import Backbone, PretrainedNet
from thetakit.vision.dinov2_weights import quantised
from thetakit.vision.encoder import Encoder, load_encoder
from thetakit.vision.fitting import PretrainedInputs
from thetakit.vision.model import PretrainedModel
from thetakit.vision.settings import USUAL_TUNING_SHARE

_USUAL_EPOCHS, _FEWEST_STEPS, _BATCH_SIZE, _WARMUP = 4, 20, 16, 10
_RATES = {"adamw": 5e-5, "sgd": 5e-4, "muon": 5e-4}


def tuned_encoder(
    start: PretrainedModel, given: PretrainedInputs, share: float | None, deadline: float | None
) -> tuple[Encoder, Tree]:
    """The backbone of `start` after training on all but the last fold, and the fitted attributes of that training."""
    inputs = _fit_inputs(start, given, deadline)
    # From the weights as published: a small change to rounded ones would be rounded away again.
    published = load_encoder(given.settings["backbone"], rounded=False)
    with torch_session(inputs.seed):
        backbone = Backbone(published.layout, published.weights, start.shape.height, start.shape.width)
        network = PretrainedNet(backbone, start.weights)
        _unfreeze_last(network, share or USUAL_TUNING_SHARE)
        rate = inputs.setting("learning_rate", _RATES.get(inputs.setting("optimiser", "adamw")))
        optimisers, clip = chosen_optimisers(network, {**inputs.settings, "learning_rate": rate}, "adamw", rate, 0.01)
        attributes = train_on_pixels(
            "the backbone",
            _AsInPrediction(network),
            optimisers,
            inputs,
            loss=class_loss(inputs),
            batch_size=inputs.settings["batch_size"],
            usual_steps=_FEWEST_STEPS,
            usual_shift=min(start.shape.height, start.shape.width) // 8,
            warmup=_WARMUP,
            clip=clip,
            from_scratch=False,
        )
    del attributes["refit_settings_"]  # A refit has folds of its own.
    weights = {name: np.ascontiguousarray(array) for name, array in weights_of(backbone.body).items()}
    if published.layout.family == "dinov2":
        weights = quantised(weights | {"positions": published.weights["positions"]})
    return Encoder(published.layout, weights), attributes


def _fit_inputs(start: PretrainedModel, given: PretrainedInputs, deadline: float | None) -> FitInputs:
    problem, settings = given.problem, dict(given.settings)
    train, held = (
        Images(pixels_of(given.pictures[rows], start.shape), problem.targets[rows]) for rows in problem.folds[-1]
    )
    settings["batch_size"] = settings["batch_size"] or _BATCH_SIZE
    if settings["epochs"] is None and settings["steps"] is None:  # A longer time budget would only overfit.
        settings["steps"] = max(_USUAL_EPOCHS * batches_an_epoch(len(train), settings["batch_size"]), _FEWEST_STEPS)
    settings["loss"] = "hinge" if problem.hinge else "cross_entropy"
    weights = problem.sample_weight[problem.folds[-1][0]]
    device, relative = torch.device(start.device), weights / weights.mean()
    return FitInputs(settings, train, held, relative, problem.outputs, given.seed, deadline, device, given.checkpoints)


class _AsInPrediction(nn.Module):
    """Keeps BatchNorm's statistics and dropout as they were when the head was fitted."""

    def __init__(self, body: nn.Module) -> None:
        super().__init__()
        self.body = body.eval()

    def train(self, mode: bool = True) -> Self:
        return self

    def forward(self, pixels: Tensor) -> Tensor:
        return self.body(pixels)


def _unfreeze_last(network: PretrainedNet, share: float) -> None:
    """Early layers hold features that suit any picture, and leaving them frozen spares their backward pass."""
    # DINOv2's position table serves every size, and this copy of it only one.
    parameters = [parameter for name, parameter in network.backbone.named_parameters() if name != "body.positions"]
    for parameter in (*parameters[int(len(parameters) * (1 - share)) :], *network.head.parameters()):
        parameter.requires_grad_(True)
