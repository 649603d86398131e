"""A frozen backbone, through which each image passes once, and a linear head."""

import time
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from scipy import special
from torch import Tensor, nn

from thetakit.core import ranks
from thetakit.core.errors import InputError, warn, warnings_to
from thetakit.linear import HingeClassifier, LogisticRegression
from thetakit.metrics._temperature import fit_temperature
from thetakit.neural._backbones.backbone import Backbone, describe, load_backbone
from thetakit.neural._backbones.hub import DEFAULT_BACKBONE, locate
from thetakit.neural._recipes.recipe import FitInputs, Fitted, Recipe
from thetakit.neural._training.placement import on_device

# Times 1/n, on features scaled to a mean squared distance of 1 from their centre.
_PENALTIES, _USUAL_PENALTY = (0.3, 0.03, 0.003), 0.03


class PretrainedNet(nn.Module):
    def __init__(self, backbone: Backbone, classes: int) -> None:
        super().__init__()
        self.backbone, self.head = backbone, nn.Linear(backbone.num_features, classes)

    def forward(self, pixels: Tensor) -> Tensor:
        return self.head(self.backbone(pixels))


class PretrainedRecipe(Recipe):
    settings: tuple[str, ...] = ("backbone", "alpha", "loss")

    def working_side(self, settings: Mapping[str, Any]) -> int:
        return describe(locate(str(settings["backbone"] or DEFAULT_BACKBONE)))["side"]

    def build(self, layout: Mapping[str, Any]) -> PretrainedNet:
        return PretrainedNet(Backbone(layout["backbone"]), layout["classes"])

    def fit(self, inputs: FitInputs) -> Fitted:
        _, height, width, channels = inputs.train.pixels.shape
        if channels not in (1, 3):
            raise InputError(f"A pretrained backbone takes grey or RGB images, not {channels} channels. Use fastnet.")
        if inputs.multilabel and inputs.setting("loss", "hinge") != "hinge":
            raise InputError("With several labels an image, the pretrained model's head takes only loss=hinge.")
        backbone = load_backbone(locate(str(inputs.setting("backbone", DEFAULT_BACKBONE))), min(height, width))
        with on_device(backbone, inputs.device):
            features = ranks.map_shares(backbone.embed, inputs.train.pixels)
            held = None if inputs.validation is None else ranks.map_shares(backbone.embed, inputs.validation.pixels)
        weights, attributes = _fit_head(features, held, inputs)
        network = PretrainedNet(backbone, inputs.classes).eval()
        network.head.load_state_dict({"weight": torch.tensor(weights[:, 1:]), "bias": torch.tensor(weights[:, 0])})
        if inputs.deadline is not None and (late := time.perf_counter() - inputs.deadline) > 1:
            warn(
                "time-budget",
                f"Every image has to pass through the backbone once, which took {late:.0f} s more than the time "
                "budget. To keep it, use fewer images or --model fastnet.",
            )
        return Fitted(network, {"backbone": backbone.layout, "classes": inputs.classes}, attributes)

    def scores(self, network: nn.Module, pixels: np.ndarray) -> np.ndarray:
        assert isinstance(network, PretrainedNet)
        with torch.no_grad():
            return network.head(torch.from_numpy(network.backbone.embed(pixels))).numpy()


def _fit_head(features: np.ndarray, held: np.ndarray | None, inputs: FitInputs) -> tuple[np.ndarray, dict[str, Any]]:
    """Classes × (1 + features) weights with the bias first, and what the estimator records of their choice."""
    centre = features.mean(axis=0, dtype=float)
    spread = float(np.sqrt(features.var(axis=0, dtype=float).sum())) or 1.0
    scaled, count = (features - centre) / spread, len(features)

    def fitted(alpha: float | None) -> np.ndarray:
        weights = _linear_weights(scaled, inputs, alpha)
        weights[:, 1:] /= spread
        weights[:, 0] -= weights[:, 1:] @ centre
        return weights

    alpha = inputs.settings["alpha"]
    if inputs.multilabel or inputs.settings["loss"] == "hinge":
        return fitted(alpha), {}
    if alpha is not None or held is None or inputs.validation is None:
        return fitted(alpha := alpha or _USUAL_PENALTY / count), {"alpha_": alpha}
    truth = inputs.validation.targets
    heads, alphas = [], [penalty / count for penalty in _PENALTIES]
    history: dict[str, list[float]] = {"alpha": alphas}
    for alpha in alphas:
        heads.append(weights := fitted(alpha))
        trained, scores = (part @ weights[:, 1:].T + weights[:, 0] for part in (features, held))
        point = {
            "train_accuracy": np.mean(trained.argmax(axis=1) == inputs.train.targets),
            "validation_accuracy": np.mean(scores.argmax(axis=1) == truth),
            "validation_loss": _calibrated_loss(scores[truth >= 0], truth[truth >= 0]),
        }
        for name, value in point.items():
            history.setdefault(name, []).append(float(value))
    # On a few dozen images, accuracy moves in steps too coarse to choose by.
    best = int(np.argmin(history["validation_loss"]))
    return heads[best], {"alpha_": alphas[best], "history_": history}


def _linear_weights(features: np.ndarray, inputs: FitInputs, alpha: float | None) -> np.ndarray:
    targets = inputs.train.targets
    if inputs.multilabel or inputs.settings["loss"] == "hinge":
        hinge = HingeClassifier(alpha, scale=None, random_state=inputs.seed).fit(features, targets, inputs.weights)
        weights = hinge.weights_.copy()
        weights[:, 0] -= hinge.cut_
        return weights / hinge.temperature_
    # Embeddings of a few images are always separable, which is no news.
    with warnings_to(lambda warning: None):
        head = LogisticRegression(alpha, scale=None, covariance=None, solver="lbfgs", tol=1e-4)
        weights = head.fit(features, targets, inputs.weights).weights_
    return weights if len(weights) > 1 else np.vstack([-weights, weights]) / 2


def _calibrated_loss(scores: np.ndarray, truth: np.ndarray) -> float:
    chances = special.log_softmax(scores / fit_temperature(scores, truth), axis=1)
    return -chances[np.arange(len(truth)), truth].mean()
