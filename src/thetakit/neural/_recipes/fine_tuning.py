"""What the pretrained model can do beyond a head on frozen features: augmented views, and fine-tuning."""

import time
from dataclasses import replace
from typing import Self

import numpy as np
from torch import Tensor, nn

from thetakit.core import memory, ranks
from thetakit.core.checks import check_number
from thetakit.core.errors import InputError, warn
from thetakit.core.progress import say
from thetakit.neural._recipes.from_pixels import (
    TRAINING_SETTINGS,
    augmenter,
    class_loss,
    train_on_pixels,
    validation_scores,
)
from thetakit.neural._recipes.pretrained import PretrainedNet, PretrainedRecipe
from thetakit.neural._recipes.recipe import FitInputs, Fitted, Images
from thetakit.neural._training.optimisers import chosen_optimisers
from thetakit.neural._training.schedule import batches_an_epoch

_TUNING_SETTINGS = (
    *(name for name in TRAINING_SETTINGS if name not in ("loss", "augment")),
    "optimiser",
    "weight_decay",
)
_USUAL_SHARE, _USUAL_EPOCHS, _FEWEST_STEPS, _BATCH_SIZE, _WARMUP = 1 / 3, 4, 20, 16, 10
_AUGMENTED_VIEWS = 2
_RATES = {"adamw": 5e-5, "sgd": 5e-4, "muon": 5e-4}


class TunableRecipe(PretrainedRecipe):
    settings = (*PretrainedRecipe.settings, "augment", "fine_tune", *_TUNING_SETTINGS)

    def fit(self, inputs: FitInputs) -> Fitted:
        share = inputs.setting("fine_tune", False)
        share = _USUAL_SHARE * share if isinstance(share, bool | np.bool_) else share
        check_number("fine_tune, if not true or false,", share, at_least=0, at_most=1)
        if share:
            if inputs.validation is None:
                raise InputError("Fine-tuning is kept only if validation improves, and there is no validation data.")
            _try_augmentation(inputs)
            return self._fine_tuned(super().fit(inputs), inputs, inputs.validation, share)
        for name in (name for name in _TUNING_SETTINGS if inputs.settings[name] is not None):
            raise InputError(
                f"The setting {name} applies to pretrained only with fine_tune=true. Add that, or drop it."
            )
        if inputs.settings["augment"] is None:
            return super().fit(inputs)
        inputs, augmentation = _with_views(inputs)
        fitted = super().fit(inputs)
        return replace(fitted, attributes=fitted.attributes | {"augmentation_": augmentation})

    def _fine_tuned(self, frozen: Fitted, inputs: FitInputs, validation: Images, share: float) -> Fitted:
        if inputs.deadline is not None and ranks.broadcast(time.perf_counter() >= inputs.deadline):
            warn("time-budget", "The time budget was spent before fine-tuning could start, so the backbone is frozen.")
            return frozen
        # The frozen backbone, and the embeddings that it remembers, are shared with other fits.
        network = self.build(frozen.layout)
        network.load_state_dict(frozen.network.state_dict())
        _unfreeze_last(network, share)
        loss, batch_size = class_loss(inputs), inputs.setting("batch_size", _BATCH_SIZE)
        rate = inputs.setting("learning_rate", _RATES.get(inputs.setting("optimiser", "adamw")))
        optimisers, clip = chosen_optimisers(network, {**inputs.settings, "learning_rate": rate}, "adamw", rate, 0.01)
        usual_steps = max(_USUAL_EPOCHS * batches_an_epoch(len(inputs.train), batch_size), _FEWEST_STEPS)
        if inputs.settings["epochs"] is None:  # A longer time budget would only overfit.
            inputs = replace(inputs, settings={**inputs.settings, "steps": inputs.setting("steps", usual_steps)})
        attributes = train_on_pixels(
            "the backbone",
            _AsInPrediction(network),
            optimisers,
            inputs,
            loss=loss,
            batch_size=batch_size,
            usual_steps=usual_steps,
            usual_shift=min(inputs.train.pixels.shape[1:3]) // 8,
            warmup=_WARMUP,
            clip=clip,
            from_scratch=False,
        )
        before, after = (
            validation_scores(self.scores(candidate, validation.pixels), validation, loss)
            for candidate in (frozen.network, network)
        )
        kept = (after.get("accuracy", 0), -after["loss"]) > (before.get("accuracy", 0), -before["loss"])
        change = ", ".join(f"{name} {before[name]:.3f} to {after[name]:.3f}" for name in before)
        say(f"Fine-tuning is {'kept' if kept else 'discarded'}: on validation data, {change}.")
        outcome = {
            "fine_tuning_": {"kept": kept, "before": before, "after": after},
            "steps_": attributes["steps_"],
            "repeat_": {"steps": attributes["steps_"]},
        }
        if not kept:
            return replace(frozen, attributes=frozen.attributes | outcome)
        return Fitted(network.requires_grad_(False), frozen.layout, frozen.attributes | attributes | outcome)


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
    parameters = list(network.backbone.parameters())
    network.backbone.requires_grad_(False)
    for parameter in parameters[int(len(parameters) * (1 - share)) :]:
        parameter.requires_grad_(True)


def _try_augmentation(inputs: FitInputs) -> None:
    """So that a fault in it shows before the images are embedded."""
    augmenter(inputs, 0)[0](inputs.train.pixels[:2], inputs.train.targets[:2], np.arange(2), 0)


def _with_views(inputs: FitInputs) -> tuple[FitInputs, str]:
    """The training images, then changed copies of them."""
    augment, description = augmenter(inputs, 0)
    if description == "none":
        return inputs, description
    pixels, targets, rows = inputs.train.pixels, inputs.train.targets, np.arange(len(inputs.train))
    if augment(pixels[:2], targets[:2], rows[:2], 0)[1].dtype.kind == "f":
        raise InputError("The head on a frozen backbone cannot learn from Mixup or CutMix. Add --set fine_tune=true.")
    views = [pixels, *(augment(pixels, targets, rows, view)[0] for view in range(_AUGMENTED_VIEWS))]
    train = Images(memory.joined(views), np.concatenate([targets] * len(views)))
    weights = None if inputs.weights is None else np.tile(inputs.weights, len(views))
    return replace(inputs, train=train, weights=weights), description
