"""The pretrained model's settings: as people write them, and as the types that the rest of the package takes."""

import re
from dataclasses import dataclass
from typing import Literal, Protocol, Self, cast

import numpy as np

from thetakit.core.checks import check_choice, check_number
from thetakit.core.errors import InputError
from thetakit.io.images.picture import RESIZE_RULES, Shape
from thetakit.vision.embedding import View
from thetakit.vision.framing import MAX_IMAGE_SIZE, Size

Quality = Literal["standard", "best"]
# The side of a square, a width and a height, or text such as "320x128".
ImageSize = int | tuple[int, int] | str

HEAD_SETTINGS = ("backbone", "quality", "image_size", "resize", "views", "max_pictures", "alpha")
TUNING_SETTINGS = ("steps", "epochs", "batch_size", "learning_rate", "patience", "optimiser", "weight_decay")
CLASSIFIER_SETTINGS = (*HEAD_SETTINGS, "loss", "augment", "fine_tune", *TUNING_SETTINGS)
_USUAL_TUNING_SHARE = 1 / 3


class HasSettings(Protocol):
    """The attributes that the classifier and the regressor share."""

    backbone: str | None
    quality: str | None
    image_size: ImageSize | None
    resize: str | None
    views: str | None
    max_pictures: int | None
    alpha: float | None
    time_budget: float | None
    validation_fraction: float
    device: str


@dataclass(frozen=True)
class Settings:
    """None leaves a choice to the model."""

    backbone: str | None = None
    quality: Quality = "standard"
    size: Size | None = None
    resize: str | None = None
    views: tuple[View, ...] | None = None
    max_pictures: int | None = None
    alpha: float | None = None
    time_budget: float | None = None
    device: str = "auto"

    @classmethod
    def of(cls, estimator: HasSettings) -> Self:
        """Its settings, checked."""
        check_number("max_pictures", estimator.max_pictures, at_least=2, whole=True, optional=True)
        check_number("time_budget", estimator.time_budget, above=0, optional=True)
        check_number("alpha", estimator.alpha, above=0, optional=True)
        check_number("validation_fraction", estimator.validation_fraction, at_least=0, at_most=0.5)
        check_choice("quality", quality := estimator.quality or "standard", ("standard", "best"))
        if estimator.resize is not None:
            check_choice("resize rule", estimator.resize, RESIZE_RULES)
        return cls(
            backbone=estimator.backbone,
            quality=cast(Quality, quality),
            size=read_size(estimator.image_size, "image_size"),
            resize=estimator.resize,
            views=None if estimator.views is None else _read_views(estimator.views, estimator.resize or "stretch"),
            max_pictures=estimator.max_pictures,
            alpha=estimator.alpha,
            time_budget=estimator.time_budget,
            device=estimator.device,
        )


def read_size(given: ImageSize | None, name: str) -> Size | None:
    """From an `ImageSize`. `name` is what the person called it."""
    if given is None:
        return None
    if isinstance(given, str):
        if not (match := re.fullmatch(r" *(\d{1,9})(?: *[xX×] *(\d{1,9}))? *", given)):
            raise InputError(f"{name} must be a side or a width and a height, such as 224 or 320x128, not {given!r}.")
        given = int(match[1]), int(match[2] or match[1])
    width, height = given if isinstance(given, tuple | list) and len(given) == 2 else (given, given)
    for side in (width, height):
        check_number(name, side, at_least=4, at_most=MAX_IMAGE_SIZE, whole=True)
    return Size(cast(int, width), cast(int, height))


def tuning_share(fine_tune: bool | float | None) -> float:
    """How much of the backbone to train."""
    if fine_tune is None or isinstance(fine_tune, bool | np.bool_):
        return _USUAL_TUNING_SHARE if fine_tune else 0
    check_number("fine_tune, if not true or false,", fine_tune, at_least=0, at_most=1)
    return fine_tune


def _read_views(text: object, resize: str) -> tuple[View, ...]:
    views = []
    for part in str(text).split("+"):
        match = re.fullmatch(r"([1-9]\d{0,3})x([1-9]\d{0,3})(-mirrored)?", part.strip())
        if not match or max(int(match[1]), int(match[2])) > 2 * MAX_IMAGE_SIZE:
            raise InputError(f"views must be widths and heights, such as 224x168+224x168-mirrored, and not {text!r}.")
        views.append(View(Shape(int(match[2]), int(match[1]), 3, resize), bool(match[3])))
    return tuple(views)
