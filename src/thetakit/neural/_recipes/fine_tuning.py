"""Training the last blocks of a pretrained backbone."""

import time
from dataclasses import replace
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

from thetakit.core.checkpoints import Checkpoints
from thetakit.core.errors import InputError
from thetakit.core.state import Tree
from thetakit.io.images.lazy import pixels_of
from thetakit.neural._recipes.from_pixels import class_loss, train_on_pixels
from thetakit.neural._recipes.recipe import FitInputs, Images, NetworkSettings
from thetakit.neural._training.optimisers import chosen_optimisers
from thetakit.neural._training.schedule import batches_an_epoch
from thetakit.neural._training.session import torch_session, weights_of
from thetakit.neural.backbones import Backbone, PretrainedNet
from thetakit.vision.budget import Pace
from thetakit.vision.embedding import Embedding
from thetakit.vision.encoder import Encoder, load_encoder
from thetakit.vision.fitting import fit_pretrained
from thetakit.vision.model import PretrainedModel
from thetakit.vision.problem import Problem
from thetakit.vision.settings import Settings
from thetakit.vision.transformer_weights import quantised

_USUAL_EPOCHS, _FEWEST_STEPS, _BATCH_SIZE, _WARMUP = 4, 20, 16, 10
# The tuned backbone embeds every picture again, and the heads are fitted anew.
_PASSES_AFTERWARDS = 1.3
_RATES = {"adamw": 5e-5, "sgd": 5e-4, "muon": 5e-4}


def fine_tuned(
    embedding: Embedding,
    pictures: np.ndarray,
    problem: Problem,
    settings: Settings,
    how: NetworkSettings,
    share: float,
    checkpoints: Checkpoints,
    started: float,
) -> tuple[Embedding, Tree]:
    """The embedding after its backbone has learnt from all but the last fold, and the fitted attributes of that."""
    if embedding.encoder.layout.family == "siglip":
        raise InputError("SigLIP cannot be fine-tuned here. Leave out fine_tune, or name its timm version.")
    # The last fold is to pick the epoch, so the head that training starts from must not have seen it.
    train = np.unique(problem.folds[-1][0])
    unhurried = replace(settings, time_budget=None, max_pictures=None)
    start = fit_pretrained(
        [embedding], pictures[train], problem.restricted_to(train), unhurried, started, attend=False
    ).model
    inputs = _fit_inputs(start, pictures, problem, how, checkpoints, started)
    # From the weights as published: a small change to rounded ones would be rounded away again.
    published = load_encoder(settings.backbone, rounded=False)
    with torch_session(inputs.seed):
        backbone = Backbone(published.layout, published.weights, start.shape.height, start.shape.width)
        network = PretrainedNet(backbone, start.weights)
        _unfreeze_last(network, share)
        rate = how.learning_rate or _RATES.get(how.optimiser or "adamw", _RATES["adamw"])
        optimisers, clip = chosen_optimisers(network, vars(replace(how, learning_rate=rate)), "adamw", rate, 0.01)
        attributes = train_on_pixels(
            "the backbone",
            _AsInPrediction(network),
            optimisers,
            inputs,
            loss=class_loss(inputs),
            batch_size=inputs.settings.batch_size or _BATCH_SIZE,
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
    return replace(embedding, encoder=Encoder(published.layout, weights)), attributes


def _fit_inputs(
    start: PretrainedModel,
    pictures: np.ndarray,
    problem: Problem,
    how: NetworkSettings,
    checkpoints: Checkpoints,
    started: float,
) -> FitInputs:
    embedding, deadline = start.embeddings[0], None
    train, held = (Images(pixels_of(pictures[rows], start.shape), problem.targets[rows]) for rows in problem.folds[-1])
    if how.time_budget is not None:
        afterwards = _PASSES_AFTERWARDS * Pace.measured(embedding, pictures).seconds(start.shape, len(pictures))
        left = started + how.time_budget - time.perf_counter()
        deadline = time.perf_counter() + max(left - afterwards, left / 2)
    if how.epochs is None and how.steps is None:  # A longer time budget would only overfit.
        an_epoch = batches_an_epoch(len(train), how.batch_size or _BATCH_SIZE)
        how = replace(how, steps=max(_USUAL_EPOCHS * an_epoch, _FEWEST_STEPS))
    how, weights = replace(how, loss=how.loss or "cross_entropy"), problem.sample_weight[problem.folds[-1][0]]
    device, relative = torch.device(embedding.device), weights / weights.mean()
    return FitInputs(how, train, held, relative, problem.outputs, problem.seed, deadline, device, checkpoints)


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
