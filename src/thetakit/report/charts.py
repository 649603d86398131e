"""Drawing a chart: `new_axes`, then Matplotlib's own calls, then `chart`.

Give `label=` to what the legend should name, and write titles and names in full. The page places and wraps them.
"""

import io
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np
from cycler import cycler
from matplotlib import style
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.image import AxesImage
from matplotlib.ticker import AutoLocator, FixedLocator, Formatter, LogFormatter, MaxNLocator, ScalarFormatter

from thetakit.core.library_warnings import silenced
from thetakit.report._layout import FONT_SIZE, Layout, NamedTicks
from thetakit.report.blocks import Chart
from thetakit.report.wording import numbers, powers

BLUE, ORANGE, GREEN, RED, PURPLE, GREY = "#2563eb", "#ea580c", "#059669", "#dc2626", "#7c3aed", "#6b7280"
COLOURS = (BLUE, ORANGE, GREEN, RED, PURPLE, "#0891b2", "#ca8a04", "#db2777", "#78350f", GREY)
# Sizes in inches, for three, two and one in a row. A wide chart takes twice as long, being drawn again for phones.
THIRD, HALF, WIDE = (3.2, 2.6), (4.8, 3.2), (10.0, 3.0)

# Matplotlib has one style for the whole process, and two threads could each put back the other's.
_DRAWING = threading.RLock()
_STYLE = {
    # The browser draws the text, with its own fonts for any script; `$` in a label is not mathematics.
    "svg.fonttype": "none",
    "text.parse_math": False,
    "font.size": FONT_SIZE,
    "axes.prop_cycle": cycler(color=COLOURS),
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#9ca3af",
    "axes.grid": True,
    "axes.axisbelow": True,
    # A fixed place spares Matplotlib measuring every tick to find one.
    "axes.titley": 1.0,
    "grid.color": "#eceef1",
    "xtick.bottom": False,
    "ytick.left": False,
    "legend.frameon": False,
}


@contextmanager
def chart_style() -> Iterator[None]:
    """Charts are drawn inside this block, where the caller's own Matplotlib settings do not apply."""
    with _DRAWING, style.context(_STYLE, after_reset=True), silenced("Glyph .* missing from"):
        yield


class InlineFigure(Figure):
    """A notebook shows a plain Figure only once pyplot has been used."""

    def _repr_png_(self) -> tuple[bytes, dict[str, int]]:
        with chart_style():
            self.savefig(buffer := io.BytesIO(), format="png", dpi=192)
        return buffer.getvalue(), {"width": round(96 * self.get_figwidth())}


def new_axes(xlabel: str = "", ylabel: str = "", size: tuple[float, float] = HALF, title: str = "") -> Axes:
    """Axes on a figure of their own; pass them to `chart` when drawn."""
    axes = InlineFigure(figsize=size).add_axes((0, 0, 1, 1), xlabel=xlabel, ylabel=ylabel)
    axes.set_title(title)
    return axes


def chart(axes: Axes, name: str, caption: str = "", legend_title: str = "") -> Chart:
    """`name` is what `Run.plot` knows it by, such as "roc" or "effect:age"."""
    for axis in (axes.xaxis, axes.yaxis):
        if isinstance(axis.get_major_formatter(), LogFormatter):
            _log_ticks(axis)
        elif isinstance(axis.get_major_formatter(), ScalarFormatter):
            axis.set_major_formatter(_Ticks(axis, numbers))
        if isinstance(locator := axis.get_major_locator(), AutoLocator):
            locator.set_params(nbins=6)
    return Chart(name, Layout(axes, legend_title), caption)


def percent_ticks(axis: Axis) -> None:
    """For an axis of shares. It may reach a little past 0% and 100%, but has no tick there."""
    axis.set_major_locator(_ShareLocator())
    axis.set_major_formatter(_Ticks(axis, lambda shares: [f"{text}%" for text in numbers([100 * s for s in shares])]))


def whole_ticks(axis: Axis) -> None:
    """For an axis of counts, such as epochs."""
    axis.set_major_locator(MaxNLocator("auto", steps=[1, 2, 5, 10], integer=True, min_n_ticks=1))


def name_ticks(axis: Axis, names: Iterable[object]) -> None:
    """Names at 0, 1, 2 and so on. They are wrapped, shortened or turned to fit, and stay distinct."""
    ticks = NamedTicks([str(name) for name in names])
    axis.set_major_locator(FixedLocator(range(len(ticks.names))))
    axis.set_major_formatter(ticks)


def colour_scale(image: AxesImage, shown_as: Callable[[float], float] = float) -> None:
    """A bar that explains the colours of `imshow`. `shown_as` turns a value into its label's, as `math.exp` does."""
    bar = image.axes.inset_axes((1.03, 0, 0.04, 1))
    ticks = _Ticks(bar.yaxis, lambda values: numbers([shown_as(value) for value in values]))
    scale = image.axes.figure.colorbar(image, bar, ticks=MaxNLocator(5), format=ticks)
    scale.outline.set_visible(False)


class _Ticks(Formatter):
    """Writes the ticks that are in view together, so that they share one notation."""

    def __init__(self, axis: Axis, write: Callable[[Sequence[float]], list[str]]) -> None:
        self.set_axis(axis)
        self._view = axis.get_view_interval
        self._write = write

    def __call__(self, x: float, pos: int | None = None) -> str:
        return self._write([x])[0]

    def format_ticks(self, values: list[float]) -> list[str]:
        low, high = sorted(self._view())
        in_view = [value for value in values if low - 1e-9 * abs(low) <= value <= high + 1e-9 * abs(high)]
        texts = dict(zip(in_view, self._write(in_view), strict=True))
        return [texts.get(value, "") for value in values]


class _ShareLocator(AutoLocator):
    def tick_values(self, vmin: float, vmax: float) -> Sequence[float]:
        return [share for share in super().tick_values(max(vmin, 0), min(vmax, 1)) if -1e-9 <= share <= 1 + 1e-9]


def _log_ticks(axis: Axis) -> None:
    low, high = sorted(axis.get_view_interval())
    # Less than two powers of ten may show one tick, or none.
    if high < 100 * low and not isinstance(axis.get_major_locator(), FixedLocator):
        steps = np.outer(10.0 ** (np.floor(np.log10(low)) + np.arange(3)), (1, 2, 5)).ravel()
        axis.set_major_locator(FixedLocator(steps.tolist()) if high > 5 * low else AutoLocator())
    axis.set_major_formatter(_Ticks(axis, powers))
    axis.minorticks_off()
