"""Any picture of a report as a Matplotlib figure, by name."""

import math
import re
import textwrap
from collections.abc import Callable, Sequence

import numpy as np
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure

from thetakit.core.errors import InputError, listing, unknown_name
from thetakit.report.blocks import Chart, Gallery, Matrix, Section
from thetakit.report.charts import BLUE, ORANGE, InlineFigure, chart, chart_style, name_ticks, new_axes
from thetakit.report.wording import shortened

# A gallery's width, and that of one of its tiles, in inches.
_GALLERY_WIDTH = 10
_TILE, _COMPACT_TILE, _LARGE_TILE = 1.4, 0.6, 3.3
_MOST_CLASSES_COUNTED = 30


def figure_named(name: str | None, draw_sections: Callable[[], Sequence[Section]]) -> Figure:
    with chart_style():
        pictures = _by_name(draw_sections())
        if not pictures:
            raise InputError("This run's report has no charts.")
        if name is None:
            raise InputError(f"Name the chart to draw. Choose from {listing(pictures, most=len(pictures))}.")
        if name not in pictures:
            raise unknown_name("chart", name, pictures)
        picture = pictures[name]
        if isinstance(picture, Gallery):
            return gallery_figure(picture)
        drawn = _matrix_chart(picture) if isinstance(picture, Matrix) else picture
        figure = drawn.layout.figure(drawn.layout.inches)
        # Matplotlib makes ticks when it first draws them. In the caller's style, `$` in a name would be mathematics.
        figure.draw_without_rendering()
        return figure


def _by_name(sections: Sequence[Section]) -> dict[str, Chart | Gallery | Matrix]:
    """A gallery or a matrix goes by the title of its section. A name that comes again is numbered."""
    named: dict[str, Chart | Gallery | Matrix] = {}
    for section in sections:
        title = "_".join(re.findall(r"\w+", section.title.lower()))
        for block in section.blocks:
            if isinstance(block, Chart | Matrix) or (isinstance(block, Gallery) and block.pictures):
                name = first = block.name if isinstance(block, Chart) else title
                copy = 1
                while name in named:
                    copy += 1
                    name = f"{first}_{copy}"
                named[name] = block
    return named


def _matrix_chart(matrix: Matrix) -> Chart:
    counts, classes = np.array(matrix.counts), len(matrix.labels)
    side = float(np.clip(0.4 * classes, 2.4, 9))
    longest = min(max(map(len, matrix.labels)), 32)
    axes = new_axes("Predicted", "True", (side + 0.5 + 0.08 * longest, side + 0.6))
    depths = np.array(matrix.depths())
    colours = np.where(np.eye(classes, dtype=bool)[..., None], to_rgb(BLUE), to_rgb(ORANGE))
    axes.imshow(np.dstack([colours, depths]), aspect="auto", interpolation="none")
    axes.grid(False)
    name_ticks(axes.xaxis, matrix.labels)
    name_ticks(axes.yaxis, matrix.labels)
    if classes <= _MOST_CLASSES_COUNTED:
        for row, column in np.argwhere(counts):
            ink = "white" if depths[row, column] > Matrix.DARK else "black"
            axes.text(column, row, f"{counts[row, column]:,}", color=ink, ha="center", va="center")
    return chart(axes, "confusion_matrix")


def gallery_figure(gallery: Gallery) -> Figure:
    tile = _COMPACT_TILE if gallery.compact else _LARGE_TILE if gallery.large else _TILE
    across = min(len(gallery.pictures), int(_GALLERY_WIDTH / tile))
    down = math.ceil(len(gallery.pictures) / across)
    characters = int(13 * tile)
    captions = [
        "\n".join(
            textwrap.fill(shortened(line, 2 * characters), characters)
            for line in f"{picture.title}\n{picture.note}".strip().splitlines()
        )
        for picture in gallery.pictures
    ]
    row_height = tile + 0.16 * max(len(caption.splitlines()) for caption in captions)
    width, height = across * tile, down * row_height
    figure = InlineFigure(figsize=(width, height))
    for number, (picture, caption) in enumerate(zip(gallery.pictures, captions, strict=True)):
        row, column = divmod(number, across)
        bottom = height - row * row_height - 0.95 * tile
        axes = figure.add_axes(((column + 0.04) / across, bottom / height, 0.92 / across, 0.92 * tile / height))
        axes.imshow(picture.image.convert("RGB"), interpolation="none" if picture.small else "antialiased")
        axes.set_anchor("S")
        axes.set_axis_off()
        figure.text((column + 0.5) / across, (bottom - 0.03) / height, caption, size=9, ha="center", va="top")
    return figure
