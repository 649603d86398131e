"""Which model `auto` takes for a set of images, and at what size each model sees them."""

import math
from dataclasses import replace
from typing import Any

from thetakit.core.errors import InputError
from thetakit.io.images.picture import Shape

_PHOTO_SIDE = 64
_SMALLEST_SIDE_TO_EMBED = 32
_MOST_PHOTOS_TO_EMBED = 20_000
_MOST_THUMBNAILS_TO_EMBED = 2_000
# Of the default backbone on two cores. A constant, so that one command always picks one model.
_EMBEDDED_A_SECOND = 35
_LONGEST_ASPECT = 2


def choose_model(count: int, natural: Shape, time_budget: float | None) -> tuple[str, str]:
    """The model's name, and why."""
    seen = f"{count:,} images of about {natural.width}×{natural.height} pixels"
    side = math.sqrt(natural.height * natural.width)
    if natural.channels not in (1, 3):
        return "fastnet", f"pretrained backbones do not take {natural.channels} channels."
    if side < _SMALLEST_SIDE_TO_EMBED:
        return "fastnet", f"{seen} are too small for a pretrained backbone, and quick to learn from scratch."
    if count > (_MOST_PHOTOS_TO_EMBED if side >= _PHOTO_SIDE else _MOST_THUMBNAILS_TO_EMBED):
        return "fastnet", f"{seen} are enough to learn from scratch, and slow to pass through a pretrained backbone."
    if time_budget is not None and count / _EMBEDDED_A_SECOND > max(time_budget, 1) * 2:
        return "fastnet", f"a pretrained backbone would need about {count / _EMBEDDED_A_SECOND:.0f} s for {seen}."
    if side < _PHOTO_SIDE and not _default_backbone_at_hand():
        return "fastnet", f"{seen} are small enough to learn from scratch, and the pretrained backbone is out of reach."
    return "pretrained", f"{seen} are too few to learn good features from scratch."


def working_shape(estimator: Any, natural: Shape, image_size: int | None, resize: str) -> Shape:
    """Small images as they are; larger ones as squares of the side that the model works at."""
    if image_size is not None:
        return Shape(image_size, image_size, natural.channels, resize)
    side = estimator._working_side() if hasattr(estimator, "_working_side") else _SMALLEST_SIDE_TO_EMBED
    if natural.height * natural.width <= side * side and max(natural.height, natural.width) <= side * _LONGEST_ASPECT:
        return replace(natural, resize=resize)
    return Shape(side, side, natural.channels, resize)


def _default_backbone_at_hand() -> bool:
    from thetakit.neural._backbones.hub import DEFAULT_BACKBONE, locate

    try:
        locate(DEFAULT_BACKBONE)
    except InputError:
        return False
    return True
