"""What a report is made of. Every string is plain text; the template escapes it."""

import base64
import io
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

import numpy as np
from PIL import Image

if TYPE_CHECKING:
    from thetakit.report._layout import Layout


@dataclass(frozen=True)
class Text:
    text: str


@dataclass(frozen=True)
class Table:
    headings: Sequence[str]
    rows: Sequence[Sequence[object]]
    caption: str = ""
    # How many leading columns hold text, set flush left.
    left: int = 1


@dataclass(frozen=True)
class Chart:
    """Made by `charts.chart`. Charts that follow one another share a row."""

    name: str
    layout: "Layout"
    caption: str = ""


@dataclass(frozen=True)
class Picture:
    # uint8, H×W×C.
    pixels: np.ndarray
    title: str = ""
    note: str = ""

    @property
    def small(self) -> bool:
        return max(self.pixels.shape[:2]) < 48

    @property
    def image(self) -> Image.Image:
        pixels = self.pixels[..., :3] if self.pixels.shape[2] >= 3 else self.pixels[..., 0]
        return Image.fromarray(np.ascontiguousarray(pixels))

    @property
    def uri(self) -> str:
        return self.encoded(640)

    def encoded(self, longest_side: int) -> str:
        """As a data URI."""
        image = self.image
        image.thumbnail((longest_side, longest_side))
        kind = "png" if self.small else "jpeg"
        image.save(buffer := io.BytesIO(), kind, quality=88)
        return f"data:image/{kind};base64,{base64.b64encode(buffer.getvalue()).decode()}"


@dataclass(frozen=True)
class Gallery:
    pictures: Sequence[Picture]
    heading: str = ""
    # Small tiles, for pictures without captions.
    compact: bool = False
    # Large tiles, for pictures whose detail is to be judged.
    large: bool = False

    @property
    def aspect(self) -> float:
        """Of a tile: the usual picture's width over its height, within reason."""
        aspects = [picture.pixels.shape[1] / picture.pixels.shape[0] for picture in self.pictures]
        return float(np.clip(np.median(aspects or [1]), 2 / 3, 2))


@dataclass(frozen=True)
class Matrix:
    """A confusion matrix: rows are true classes, columns predicted."""

    labels: Sequence[str]
    counts: Sequence[Sequence[float]]
    # Each true class's total, which is more than its row where classes are left out.
    totals: Sequence[float]

    # Past this depth of colour, a count is written in white.
    DARK: ClassVar[float] = 0.62

    def depths(self) -> list[list[float]]:
        """How deep each cell's colour is, from 0 to 1. A single mistake in a long row still shows."""
        return [
            [0.12 + 0.88 * (count / total) ** 0.6 if count else 0 for count in row]
            for row, total in zip(self.counts, self.totals, strict=True)
        ]


Block = Text | Table | Chart | Gallery | Matrix


@dataclass(frozen=True)
class Section:
    """A section without blocks is left out."""

    title: str
    blocks: Sequence[Block]
