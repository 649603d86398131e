"""A contact sheet: what each augmentation does to one picture."""

import os
import textwrap
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from thetakit.augment import Compose
from thetakit.augment.notation import OPERATIONS, Operations
from thetakit.core.checks import check_number
from thetakit.io.images.picture import Shape, fit_picture, read_picture
from thetakit.report.notebook import PictureFile
from thetakit.runs.output import replacing, reserved_picture

_WORKING_SIDE = 224
_TILE, _MARGIN, _LABEL = 128, 6, 250


def contact_sheet(
    image: str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    augment: Operations | None = None,
    samples: int = 6,
    image_size: int | None = None,
    seed: int = 0,
    overwrite: bool = False,
) -> Path:
    """Draw a labelled row of `samples` for each operation of `augment`, and one for all of them together.

    Without `augment` every operation is shown, always applied. Mixup and CutMix mix with the picture upside down.
    """
    out = Path(out)
    check_number("--samples", samples, at_least=1, at_most=32, whole=True)
    check_number("--image-size", image_size, at_least=1, at_most=2048, whole=True, optional=True)
    with reserved_picture(out, overwrite, inputs=[image]):
        picture = _working_picture(Path(image), image_size)
        rows = [("original", f"{picture.shape[0]} high, {picture.shape[1]} wide", picture[None])]
        for title, operations in _rows(augment):
            compose = Compose(operations, seed)
            rows.append((title, str(compose), _samples(compose, picture, samples)))
        with replacing(out) as draft:
            _draw(rows, samples, _TILE / max(picture.shape[:2])).save(draft)
    return PictureFile(out)


def _working_picture(path: Path, side: int | None) -> np.ndarray:
    picture = read_picture(path, 2 * (side or _WORKING_SIDE))
    if side is not None:
        return fit_picture(picture, Shape(side, side))
    picture.thumbnail((_WORKING_SIDE, _WORKING_SIDE))
    return np.asarray(picture)


def _rows(augment: Operations | None) -> list[tuple[str, Operations]]:
    if augment is None:
        return [(name, operation if name == "flip" else _always(operation)) for name, operation in OPERATIONS.items()]
    operations = Compose(augment).operations
    names = {type(operation): name for name, operation in OPERATIONS.items()}
    rows: list[tuple[str, Operations]] = [
        (names.get(type(operation), "pipeline"), operation) for operation in operations
    ]
    return [*rows, ("all together", operations)] if len(rows) > 1 else rows


def _always(operation: Any) -> Operations:
    """The dataclass `operation` with a probability of 1, if it has one."""
    return replace(operation, p=1.0) if any(field.name == "p" for field in fields(operation)) else operation


def _samples(compose: Compose, picture: np.ndarray, count: int) -> np.ndarray:
    # An image's partner in a mix is the one before it.
    batch = np.stack([picture[::-1], picture] * count)
    shown = compose(batch, np.zeros((len(batch), 1)))[0][1::2]
    if shown.dtype == np.uint8:
        return shown
    return np.rint(np.interp(shown, (shown.min(), shown.max()), (0, 255))).astype(np.uint8)


def _draw(rows: list[tuple[str, str, np.ndarray]], columns: int, scale: float) -> Image.Image:
    step = _TILE + _MARGIN
    sheet = Image.new("RGB", (_LABEL + columns * step, _MARGIN + len(rows) * step), "white")
    pen, large, small = ImageDraw.Draw(sheet), ImageFont.load_default(18), ImageFont.load_default(12)
    for row, (title, note, samples) in enumerate(rows):
        top = _MARGIN + row * step
        pen.text((2 * _MARGIN, top + _MARGIN), title, "black", large)
        pen.multiline_text((2 * _MARGIN, top + 32), textwrap.fill(note, 38, max_lines=6), "gray", small)
        for column, pixels in enumerate(samples):
            # One scale for every tile, so that a crop shows as smaller.
            size = (max(1, round(pixels.shape[1] * scale)), max(1, round(pixels.shape[0] * scale)))
            tile = Image.fromarray(pixels).resize(size, Image.Resampling.NEAREST if scale > 2 else None)
            tile.thumbnail((_TILE, _TILE))
            sheet.paste(tile, (_LABEL + column * step, top))
    return sheet
