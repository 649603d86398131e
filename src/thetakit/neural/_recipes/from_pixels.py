"""Training any image network through the one loop."""

import math
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from thetakit.core import ranks
from thetakit.core.errors import InputError
from thetakit.core.seeds import generator
from thetakit.core.state import Tree
from thetakit.neural._recipes.recipe import FitInputs, Images, in_batches
from thetakit.neural._summary import trace_layers
from thetakit.neural._training.diagnostics import check_first_loss, check_memory
from thetakit.neural._training.loop import Training, train
from thetakit.neural._training.losses import ClassLoss
from thetakit.neural._training.optimisers import Optimiser
from thetakit.neural._training.placement import to_device_of
from thetakit.neural._training.schedule import StepBudget, batches_an_epoch, shuffled_batches

# The settings that `train_on_pixels` honours.
TRAINING_SETTINGS = ("steps", "epochs", "batch_size", "learning_rate", "loss", "augment", "patience")
# A time budget is a limit: small sets are not trained on for longer than this.
_MOST_EPOCHS, _STEPS_ALWAYS_ALLOWED = 100, 500

# A tensor where the images stay on a GPU.
Pixels = np.ndarray | Tensor
# (pixels, targets, sample numbers, epoch) -> the batch to train on.
Augmenter = Callable[[Pixels, np.ndarray, np.ndarray, int], tuple[Pixels, np.ndarray]]


def class_loss(inputs: FitInputs, smoothing: float = 0.0) -> ClassLoss:
    return ClassLoss(
        inputs.settings.loss or ("hinge" if inputs.multilabel else "cross_entropy"), inputs.multilabel, smoothing
    )


def train_on_pixels(
    name: str,
    network: nn.Module,
    optimisers: Sequence[Optimiser],
    inputs: FitInputs,
    *,
    loss: ClassLoss,
    batch_size: int,
    usual_steps: int,
    usual_shift: int,
    warmup: int = 0,
    clip: float | None = None,
    from_scratch: bool = True,
) -> Tree:
    """Train, and return the estimator's fitted attributes. `usual_` values hold where the settings say nothing."""
    pixels, targets, validation = inputs.train.pixels, inputs.train.targets, inputs.validation
    if inputs.multilabel:
        targets = targets.astype(np.float32)
    if validation is None and inputs.settings.patience is not None:
        raise InputError("patience needs validation data, and there is none. Leave it out, or give X_val.")
    if inputs.device.type == "cpu":
        _check_fits_in_memory(network, pixels, batch_size)
    augment, augmentation = augmenter(inputs, usual_shift)
    resident = _resident(pixels, inputs.device) if inputs.settings.augment is None else None
    first: Tree = {}

    def batch_loss(rows: np.ndarray, epoch: int) -> Tensor:
        images = pixels[rows] if resident is None else resident[to_device_of(resident, torch.from_numpy(rows))]
        batch, labels = augment(images, targets[rows], rows, epoch)
        scores = network(torch.as_tensor(batch))
        if from_scratch and not first:
            first["first_loss_"] = _first_loss(loss, scores, torch.from_numpy(labels))
        if inputs.weights is None:
            return loss(scores, torch.from_numpy(labels))
        return loss(scores, *_weighed(labels, targets[rows], inputs.weights[rows]))

    def validate() -> dict[str, float]:
        assert validation is not None
        return validation_scores(ranks.map_shares(partial(in_batches, network), validation.pixels), validation, loss)

    training = Training(
        name,
        network,
        optimisers,
        partial(shuffled_batches, len(pixels), batch_size, inputs.seed),
        batch_loss,
        None if validation is None else validate,
        0 if validation is None else len(validation) / batch_size / 3,
        warmup,
        clip,
        inputs.settings.patience,
        loss.untrained(inputs.classes),
        inputs.device,
        mixed_precision=True,
        checkpoints=inputs.checkpoints,
    )
    outcome = train(training, _length(inputs, batches_an_epoch(len(pixels), batch_size), usual_steps))
    refit_settings: dict[str, int | None] = {"validation_fraction": 0, "patience": None}
    if validation is not None:
        refit_settings |= outcome.refit_length(in_steps=inputs.settings.steps is not None)
    return {
        "refit_settings_": refit_settings,
        "steps_": outcome.steps,
        "history_": outcome.history,
        "best_epoch_": outcome.best_epoch,
        "augmentation_": augmentation,
        "gradients_": outcome.gradients,
        **first,
    }


def validation_scores(scores: np.ndarray, validation: Images, loss: ClassLoss) -> dict[str, float]:
    targets = validation.targets
    if loss.multilabel:
        return {"loss": loss(torch.from_numpy(scores), torch.tensor(targets, dtype=torch.float32)).item()}
    known = targets >= 0
    return {
        "loss": loss(torch.from_numpy(scores[known]), torch.from_numpy(targets[known])).item(),
        "accuracy": float(np.mean(scores.argmax(axis=1) == targets)),
    }


def _first_loss(loss: ClassLoss, scores: Tensor, labels: Tensor) -> dict[str, float]:
    return check_first_loss(loss(scores, labels).item(), loss(torch.zeros_like(scores), labels).item())


def _check_fits_in_memory(network: nn.Module, pixels: np.ndarray, batch_size: int) -> None:
    layers = trace_layers(network, torch.tensor(pixels[:2]))
    values = pixels[0].size + sum(math.prod(layer.shape) for layer in layers)
    check_memory(sum(parameter.numel() for parameter in network.parameters()), values, min(batch_size, len(pixels)))


def _resident(pixels: np.ndarray, device: torch.device) -> Tensor | None:
    """The images on the GPU, if they leave half of it free."""
    if device.type != "cuda" or pixels.nbytes > torch.cuda.mem_get_info(device)[0] / 2:
        return None
    return torch.tensor(pixels, device=device)


def _weighed(labels: np.ndarray, own: np.ndarray, weights: np.ndarray) -> tuple[Tensor, Tensor]:
    """Labels and weights for the loss. In a mixed image, each class's share has the weight of its source."""
    if labels.ndim > own.ndim:
        is_own = own[:, None] == np.arange(labels.shape[1])
        weighted = labels * np.where(is_own, weights[:, None], np.roll(weights, 1)[:, None])
        weights = weighted.sum(axis=1)
        labels = (weighted / np.maximum(weights, 1e-30)[:, None]).astype(np.float32)
    return torch.from_numpy(labels), torch.tensor(weights, dtype=torch.float32)


def _length(inputs: FitInputs, steps_an_epoch: int, usual_steps: int) -> StepBudget:
    if inputs.settings.epochs is not None:
        return StepBudget(inputs.settings.epochs * steps_an_epoch, inputs.deadline)
    if inputs.deadline is None:
        return StepBudget(inputs.settings.steps or usual_steps)
    return StepBudget(
        inputs.settings.steps or max(_MOST_EPOCHS * steps_an_epoch, _STEPS_ALWAYS_ALLOWED), inputs.deadline
    )


def augmenter(inputs: FitInputs, usual_shift: int) -> tuple[Augmenter, str]:
    """The augmentation, and its description for the run."""
    if inputs.settings.augment is None:
        description = f"shifts of up to {usual_shift} pixels" if usual_shift else "none"
        return partial(_shifted, usual_shift, inputs.seed), description
    from thetakit.augment import Compose

    compose = Compose(inputs.settings.augment, inputs.seed)

    def augment(pixels: Pixels, targets: np.ndarray, rows: np.ndarray, epoch: int) -> tuple[Pixels, np.ndarray]:
        batch, labels = compose(pixels, targets, epoch=epoch, indices=rows, num_classes=inputs.classes)
        if batch.dtype != np.uint8:
            raise InputError("The network normalises its own input. Leave normalisation out of the augmentation.")
        if batch.shape != pixels.shape:
            raise InputError(
                f"The augmentation turns {pixels.shape[2]}×{pixels.shape[1]} images into {batch.shape[2]}×"
                f"{batch.shape[1]}, a size that prediction would never see. Crop with padding, to the same size."
            )
        return batch, labels

    return augment, str(compose)


def _shifted(
    reach: int, seed: int, pixels: Pixels, targets: np.ndarray, rows: np.ndarray, epoch: int
) -> tuple[Pixels, np.ndarray]:
    """One shift for the whole batch: as good as one an image, and with no kernel to compile out of a short budget."""
    # In the first epoch every image is new, and a shift would only make it harder.
    if not reach or not epoch:
        return pixels, targets
    top, left = generator(seed, "shift", epoch, int(rows[0])).integers(2 * reach + 1, size=2)
    if isinstance(pixels, Tensor):
        for axis, start in ((1, top), (2, left)):
            sources = np.pad(np.arange(pixels.shape[axis]), reach, "reflect")[start : start + pixels.shape[axis]]
            pixels = pixels.index_select(axis, to_device_of(pixels, torch.from_numpy(sources)))
        return pixels, targets
    padded = np.pad(pixels, ((0, 0), (reach, reach), (reach, reach), (0, 0)), "reflect")
    return padded[:, top : top + pixels.shape[1], left : left + pixels.shape[2]], targets
