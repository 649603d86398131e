"""What a report is made of. Every string is plain text; the template escapes it."""

import base64
import io
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from PIL import Image

BLUE, ORANGE, GREEN, RED, PURPLE, GREY = "#2563eb", "#ea580c", "#059669", "#dc2626", "#7c3aed", "#6b7280"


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
    """Charts that follow one another share a row."""

    svg: str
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
    def uri(self) -> str:
        pixels = self.pixels[..., :3] if self.pixels.shape[2] >= 3 else self.pixels[..., 0]
        image = Image.fromarray(np.ascontiguousarray(pixels))
        image.thumbnail((640, 640))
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


@dataclass(frozen=True)
class Matrix:
    """A confusion matrix: rows are true classes, columns predicted."""

    labels: Sequence[str]
    counts: Sequence[Sequence[float]]
    # Each true class's total, which is more than its row where classes are left out.
    totals: Sequence[float]


Block = Text | Table | Chart | Gallery | Matrix


@dataclass(frozen=True)
class Section:
    """A section without blocks is left out."""

    title: str
    blocks: Sequence[Block]


def shortened(text: object, length: int = 32) -> str:
    return str(text) if len(str(text)) <= length else str(text)[: length - 1] + "…"


def new_axes(xlabel: str = "", ylabel: str = "", size: tuple[float, float] = (4.8, 3.2)) -> Axes:
    """Axes on a figure of their own; pass them to `chart` when drawn."""
    return Figure(figsize=size, layout="constrained").add_subplot(xlabel=xlabel, ylabel=ylabel)


def chart(axes: Axes, caption: str = "") -> Chart:
    figure = axes.get_figure(root=True)
    assert figure is not None
    figure.savefig(buffer := io.StringIO(), format="svg", metadata=dict.fromkeys(_SVG_METADATA))
    svg = buffer.getvalue()
    return Chart(svg[svg.index("<svg") :], caption)


_SVG_METADATA = ("Creator", "Date", "Format", "Type")
