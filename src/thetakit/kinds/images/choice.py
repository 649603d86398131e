"""Which model `auto` takes for a set of pictures, and the size at which a model without a backbone sees them."""

import math
from collections.abc import Collection
from dataclasses import replace

from thetakit.core.errors import InputError, warn
from thetakit.evaluation.models import Task
from thetakit.io.images.picture import Shape
from thetakit.kinds.images.models import MODELS, NETWORK_SIDES, PRETRAINED, USUAL_SIDE
from thetakit.vision.embedding import check_backbone_at_hand

_SMALLEST_SIDE_TO_EMBED = 32
_LONGEST_ASPECT = 2


def choose_model(count: int, natural: Shape, task: Task, settings: Collection[str]) -> tuple[str, str]:
    """The model's name, and why. `settings` are the names that were given to --set and --search."""
    seen = f"{count:,} pictures of about {natural.width}×{natural.height} pixels"
    if task == "regression":
        return PRETRAINED, "it is the one model that fits a number to a picture."
    if natural.channels not in (1, 3, 4):
        return "fastnet", f"pretrained backbones do not take {natural.channels} channels."
    of_fastnet, of_pretrained = (set(settings) & set(MODELS[name].settings or ()) for name in ("fastnet", PRETRAINED))
    if own := sorted(of_pretrained - of_fastnet):
        return PRETRAINED, f"the setting {own[0]} is one of its own."
    if own := sorted(of_fastnet & {"size", "steps", "epochs", "batch_size", "learning_rate", "patience"}):
        return "fastnet", f"the setting {own[0]} is for a network that learns from scratch."
    if natural.channels == 4:
        return "fastnet", "pretrained backbones do not take 4 channels."
    if math.sqrt(natural.height * natural.width) < _SMALLEST_SIDE_TO_EMBED:
        return "fastnet", f"{seen} are too small for a pretrained backbone, and quick to learn from scratch."
    try:
        check_backbone_at_hand()
    except InputError as error:
        warn("no-backbone", f"fastnet learns from scratch, which takes far more photos to do as well. {error.message}")
        return "fastnet", "the pretrained backbone is out of reach."
    return PRETRAINED, f"what a backbone already knows is worth more than {seen} could teach from scratch."


def working_shape(model: str, natural: Shape, image_size: int | None, resize: str | None) -> Shape:
    """Small pictures as they are; larger ones as squares of the side that the model works at."""
    resize = resize or "crop"
    if image_size is not None:
        return Shape(image_size, image_size, natural.channels, resize)
    return reduced(replace(natural, resize=resize), NETWORK_SIDES.get(model, USUAL_SIDE))


def reduced(natural: Shape, side: int) -> Shape:
    if natural.height * natural.width <= side * side and max(natural.height, natural.width) <= side * _LONGEST_ASPECT:
        return natural
    return replace(natural, height=side, width=side)
