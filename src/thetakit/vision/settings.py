"""The pretrained model's settings, and their checks."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from thetakit.core.checks import check_choice, check_number
from thetakit.core.errors import InputError
from thetakit.io.images.picture import RESIZE_RULES, Shape
from thetakit.vision.embedding import View
from thetakit.vision.layout import Layout
from thetakit.vision.planning import MAX_IMAGE_SIZE

HEAD_SETTINGS = ("backbone", "image_size", "resize", "views", "max_pictures", "alpha")
TUNING_SETTINGS = ("steps", "epochs", "batch_size", "learning_rate", "patience", "optimiser", "weight_decay")
CLASSIFIER_SETTINGS = (*HEAD_SETTINGS, "loss", "augment", "fine_tune", *TUNING_SETTINGS)
USUAL_TUNING_SHARE = 1 / 3


def check_head_settings(settings: Mapping[str, Any]) -> None:
    check_number("image_size", settings["image_size"], at_least=4, at_most=MAX_IMAGE_SIZE, whole=True, optional=True)
    check_number("max_pictures", settings["max_pictures"], at_least=2, whole=True, optional=True)
    for name in ("time_budget", "alpha"):
        check_number(name, settings[name], above=0, optional=True)
    check_number("validation_fraction", settings["validation_fraction"], at_least=0, at_most=0.5)
    if settings["resize"] is not None:
        check_choice("resize rule", settings["resize"], RESIZE_RULES)


def tuning_share(settings: Mapping[str, Any]) -> float | None:
    """How much of the backbone to train. None leaves it to the time budget."""
    share = settings.get("fine_tune")
    if isinstance(share, bool | np.bool_):
        share = USUAL_TUNING_SHARE if share else 0
    check_number("fine_tune, if not true or false,", share, at_least=0, at_most=1, optional=True)
    if not share and (given := [name for name in TUNING_SETTINGS if settings.get(name) is not None]):
        raise InputError(
            f"The setting {given[0]} applies to pretrained only with fine_tune=true. Add that, or drop it."
        )
    return share


def views_text(views: Sequence[View]) -> str:
    return "+".join(f"{view.shape.width}x{view.shape.height}{'-mirrored' if view.mirrored else ''}" for view in views)


def parsed_views(text: object, resize: str, layout: Layout) -> tuple[View, ...]:
    """The inverse of `views_text`."""
    unit, views = layout.arguments["patch"] if layout.family == "dinov2" else 1, []
    for part in str(text).split("+"):
        match = re.fullmatch(r"([1-9]\d{0,3})x([1-9]\d{0,3})(-mirrored)?", part.strip())
        if not match or any(int(side) % unit or int(side) > 2 * MAX_IMAGE_SIZE for side in match.groups()[:2]):
            raise InputError(
                f"views must be widths and heights in multiples of {unit}, such as 224x168+224x168-mirrored, "
                f"and not {text!r}."
            )
        views.append(View(Shape(int(match[2]), int(match[1]), 3, resize), bool(match[3])))
    return tuple(views)
