"""A chart's tick labels and grid, drawn for a page in a fraction of Matplotlib's time.

For each tick, Matplotlib builds three lines and two texts, so that a user can change any of them later. That is half
of the time that a report takes. A page needs none of it, so one text and one path are drawn again and again.
"""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from matplotlib import rcParams
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis, XAxis
from matplotlib.backend_bases import RendererBase
from matplotlib.path import Path
from matplotlib.text import Text
from matplotlib.transforms import IdentityTransform

# Between the axes and a label, in points, which are also the units of SVG.
_PAD = 5


def ticks_in_view(axis: Axis) -> dict[float, str]:
    """The labels, by their share of the way along the axis."""
    places = axis.get_majorticklocs()
    texts = axis.get_major_formatter().format_ticks(list(places))
    scale = axis.get_transform()
    low, high = scale.transform(axis.get_view_interval())
    shares = (scale.transform(places) - low) / (high - low)
    return {share: text for share, text in zip(shares, texts, strict=True) if -1e-9 <= share <= 1 + 1e-9}


@contextmanager
def drawn_quickly(axes: Axes, x_rotation: float) -> Iterator[None]:
    """Inside this block, stand-ins take the place of the two axis objects of `axes`, and of its colour bar."""
    stand_ins = [axes.add_artist(_StandIn(axes.xaxis, x_rotation)), axes.add_artist(_StandIn(axes.yaxis))]
    replaced: list[Axis] = [axes.xaxis, axes.yaxis]
    for colour_bar in axes.child_axes:
        stand_ins.append(colour_bar.add_artist(_StandIn(colour_bar.yaxis, on_the_right=True)))
        replaced += [colour_bar.xaxis, colour_bar.yaxis]
    for axis in replaced:
        axis.set_visible(False)
    try:
        yield
    finally:
        for axis in replaced:
            axis.set_visible(True)
        for stand_in in stand_ins:
            stand_in.remove()


class _StandIn(Artist):
    # Below the data, as the grid is.
    zorder = 0.5

    def __init__(self, axis: Axis, rotation: float = 0, on_the_right: bool = False) -> None:
        super().__init__()
        self._axis = axis
        self._rotation = rotation
        self._on_the_right = on_the_right

    def draw(self, renderer: RendererBase) -> None:
        ticks, is_x = ticks_in_view(self._axis), isinstance(self._axis, XAxis)
        left, bottom, right, top = self._axis.axes.bbox.extents
        if is_x:
            lines = [((x, bottom), (x, top)) for x in left + (right - left) * np.array(list(ticks))]
            places = [(x, bottom - _PAD) for (x, _), _ in lines]
            label = Text(ha="center", va="top")
            if self._rotation:
                # Turned about its end, a label stays at its tick whatever font the browser sets it in.
                label.set(ha="right", va="center_baseline", rotation=self._rotation, rotation_mode="anchor")
        else:
            lines = [((left, y), (right, y)) for y in bottom + (top - bottom) * np.array(list(ticks))]
            places = [(right + _PAD if self._on_the_right else left - _PAD, y) for (_, y), _ in lines]
            label = Text(ha="left" if self._on_the_right else "right", va="center_baseline")
        if lines and self._axis.get_tick_params().get("gridOn"):
            self._draw_grid(renderer, np.array(lines))
        label.set(figure=self.figure, transform=IdentityTransform())
        for place, text in zip(places, ticks.values(), strict=True):
            label.set_position(place)
            label.set_text(text)
            label.draw(renderer)
        # What the ticks of dates have in common, such as their year.
        if is_x and (offset := self._axis.get_major_formatter().get_offset()):
            label.set(position=(right, bottom - _PAD - 1.25 * rcParams["font.size"]), text=offset, ha="right")
            label.draw(renderer)
        self._axis.label.draw(renderer)

    def _draw_grid(self, renderer: RendererBase, lines: np.ndarray) -> None:
        pen = renderer.new_gc()
        pen.set_foreground(rcParams["grid.color"])
        pen.set_linewidth(rcParams["grid.linewidth"])
        renderer.draw_path(
            pen, Path(lines.reshape(-1, 2), [Path.MOVETO, Path.LINETO] * len(lines)), IdentityTransform()
        )
