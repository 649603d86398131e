"""Placing a chart's title, legend, ticks and labels for a given width, so that nothing is cut or overlaps.

Matplotlib's constrained layout neither wraps nor thins text, and takes longer than the drawing itself.
All lengths here are in points.
"""

import io
import math
import re
import textwrap
import unicodedata
from functools import cache
from itertools import pairwise
from typing import cast

from matplotlib import font_manager, rc_context
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import FixedLocator, Formatter, MaxNLocator

from thetakit.report._ticks import drawn_quickly, ticks_in_view
from thetakit.report.wording import distinct, shortened

FONT_SIZE = 10
_INCH = 72
_LINE = 1.25 * FONT_SIZE
_GAP = 5
_NARROWEST_CHARACTER = 0.25 * FONT_SIZE
# The room that a chart's height is taken to leave for ticks and a label. More text makes the chart taller.
_USUAL_MARGINS = 42
_LONGEST_TITLE, _LONGEST_IN_LEGEND, _LONGEST_TURNED = 160, 60, 22
# A legend's mark with the space after it, and the space between columns, in font sizes.
_MARK, _AFTER_MARK, _BETWEEN_COLUMNS = 1.4, 0.5, 1.2
# What Matplotlib calls an artist that was given no label. A class may well be called "_other".
_UNLABELLED = re.compile(r"(_child\d+|_container\d+|_nolegend_)?")


class NamedTicks(Formatter):
    """Names at 0, 1, 2 and so on. The layout decides how each is shown."""

    def __init__(self, names: list[str]) -> None:
        self.names = names
        self.shown = names

    def __call__(self, x: float, pos: int | None = None) -> str:
        return self.shown[round(x)] if 0 <= round(x) < len(self.shown) else ""


class Layout:
    """Drawn axes with their texts in full, which can be laid out again for another width."""

    def __init__(self, axes: Axes, legend_title: str) -> None:
        figure = axes.get_figure(root=True)
        assert figure is not None
        self._figure = figure
        self._axes = axes
        self.inches = figure.get_figwidth()
        self._plot_height = _INCH * figure.get_figheight() - _USUAL_MARGINS
        self._title = shortened(axes.get_title(), _LONGEST_TITLE)
        self._xlabel = shortened(axes.get_xlabel(), _LONGEST_TITLE)
        self._ylabel = shortened(axes.get_ylabel(), _LONGEST_TITLE // 2)
        self._legend_title = legend_title
        self._legend: dict[str, Artist] = {}
        # A container, such as the bars of one call, stands in a legend as an artist does.
        for artist in cast(list[Artist], [*axes.get_children(), *axes.containers]):
            label = "" if isinstance(artist, Axes | Axis) else str(artist.get_label() or "")
            if not _UNLABELLED.fullmatch(label):
                self._legend.setdefault(label, artist)
        self._x_rotation = 0
        axes.set_title("")

    def svg(self, inches: float, salt: str) -> str:
        """`salt` keeps the ids of the pictures in one page apart."""
        no_metadata = dict.fromkeys(("Creator", "Date", "Format", "Type"))
        figure = self.figure(inches)
        with rc_context({"svg.hashsalt": salt}), drawn_quickly(self._axes, self._x_rotation):
            figure.savefig(buffer := io.StringIO(), format="svg", metadata=no_metadata)
        svg = buffer.getvalue()
        return svg[svg.index("<svg") :]

    def figure(self, inches: float) -> Figure:
        axes, width = self._axes, _INCH * inches
        # Matplotlib chooses the number of ticks by the size of the axes, so each side is measured at about its size.
        self._place(width, 0, 0, 0, 0)
        ylabel = _wrapped(self._ylabel, self._plot_height)
        beside_ticks = _height(ylabel) + _GAP + self._fit_y_ticks(width)
        left = beside_ticks + _GAP
        right = 2.0 * _GAP
        for colour_bar in axes.child_axes:
            right += 0.07 * (width - left) + max(map(text_width, ticks_in_view(colour_bar.yaxis).values()), default=0)
        left, right = self._with_room_for_end_ticks(width, left, right)
        below = self._fit_x_ticks(width - left - right) + 2 * _GAP
        if axes.xaxis.get_major_formatter().get_offset():
            below += _LINE
        xlabel = _wrapped(self._xlabel, width - 2 * _GAP)
        title = _wrapped(self._title, width - 2 * _GAP)
        top = _height(title) + self._add_legend(width) + 2 * _GAP
        bottom = below + _height(xlabel)
        height = self._place(width, left, right, top, bottom)

        page = self._figure.transFigure
        half_xlabel = text_width(xlabel) / 2 + _GAP
        middle = min(max((left + width - right) / 2, half_xlabel), width - half_xlabel)
        axes.set_xlabel(xlabel, va="bottom")
        axes.xaxis.set_label_coords(middle / width, 2 / height, page)
        axes.set_ylabel(ylabel, va="top")
        axes.yaxis.set_label_coords(2 / width, (bottom + self._plot_height / 2) / height, page)
        if title:
            self._figure.suptitle(title, x=2 / width, y=1 - 3 / height, ha="left", va="top", size=FONT_SIZE)
        for legend in self._figure.legends:
            legend.set_bbox_to_anchor((2 / width, 1 - (_height(title) + 3) / height))
        return self._figure

    def _place(self, width: float, left: float, right: float, top: float, bottom: float) -> float:
        """Gives the axes these margins, and returns the figure's height."""
        height = bottom + self._plot_height + top
        self._figure.set_size_inches(width / _INCH, height / _INCH)
        self._axes.set_position((left / width, bottom / height, 1 - (left + right) / width, self._plot_height / height))
        return height

    def _fit_y_ticks(self, width: float) -> float:
        """Returns the width that they take."""
        axis = self._axes.yaxis
        if isinstance(named := axis.get_major_formatter(), NamedTicks):
            named.shown = _thinned(_within(named.names, 0.45 * width), self._plot_height)
        return max(map(text_width, ticks_in_view(axis).values()), default=0)

    def _with_room_for_end_ticks(self, width: float, left: float, right: float) -> tuple[float, float]:
        """A label is centred on its tick, so those near the ends stick out. Names keep within their own cells."""
        self._place(width, left, right, 0, 0)
        if not isinstance(self._axes.xaxis.get_major_formatter(), NamedTicks):
            span = width - left - right
            _space_out(self._axes.xaxis, span)
            for share, text in ticks_in_view(self._axes.xaxis).items():
                left = max(left, text_width(text) / 2 + _GAP - share * span)
                right = max(right, text_width(text) / 2 + _GAP - (1 - share) * span)
            self._place(width, left, right, 0, 0)
        return left, right

    def _fit_x_ticks(self, span: float) -> float:
        """Returns the height that they take."""
        axis = self._axes.xaxis
        if not isinstance(named := axis.get_major_formatter(), NamedTicks):
            return max(map(_height, ticks_in_view(axis).values()), default=0)
        low, high = axis.get_view_interval()
        cell = span / max(abs(high - low), len(named.names)) - _GAP
        named.shown = [_wrapped(name, cell) for name in distinct(named.names, _LONGEST_TITLE)]
        words_fit = all(text_width(word) <= cell for name in named.names for word in name.split())
        upright = words_fit and all(_height(name) <= 3 * _LINE for name in named.shown)
        self._x_rotation = 0 if upright else 90
        axis.set_tick_params(labelrotation=self._x_rotation)
        if not upright:
            named.shown = _thinned(distinct(named.names, _LONGEST_TURNED), span)
        return max(map(_height if upright else text_width, named.shown), default=0)

    def _add_legend(self, width: float) -> float:
        """Above the axes, in as few rows as fit. Returns its height."""
        self._figure.legends.clear()
        if not self._legend:
            return 0
        mark, between = FONT_SIZE * (_MARK + _AFTER_MARK), FONT_SIZE * _BETWEEN_COLUMNS
        labels = [_wrapped(label, width - mark - _GAP) for label in distinct(self._legend, _LONGEST_IN_LEGEND)]
        for count in range(len(labels), 0, -1):
            columns = _columns(labels, count)
            if sum(mark + max(map(text_width, column)) for column in columns) + between * (count - 1) < width - _GAP:
                break
        self._figure.legend(
            list(self._legend.values()),
            labels,
            title=self._legend_title or None,
            ncols=len(columns),
            loc="upper left",
            alignment="left",
            borderpad=0,
            borderaxespad=0,
            labelspacing=0.3,
            handlelength=_MARK,
            handletextpad=_AFTER_MARK,
            columnspacing=_BETWEEN_COLUMNS,
        )
        rows = max(sum(_height(label) + 1 for label in column) for column in columns)
        return rows + _height(self._legend_title) + 2


def text_width(text: str) -> float:
    """In DejaVu Sans, Matplotlib's font, which is wider than those that a browser is likely to use."""
    return max(sum(map(_character_width, line)) for line in text.split("\n"))


@cache
def _character_width(character: str) -> float:
    if unicodedata.east_asian_width(character) in "WF":
        return 1.05 * FONT_SIZE
    font = font_manager.get_font(font_manager.findfont("DejaVu Sans"))
    font.set_size(FONT_SIZE, _INCH)
    return font.load_glyph(font.get_char_index(ord(character))).linearHoriAdvance / 65536


def _height(text: str) -> float:
    return _LINE * len(text.splitlines())


def _wrapped(text: str, width: float) -> str:
    wrapped, characters = text, min(len(text), int(width / _NARROWEST_CHARACTER))
    while text_width(wrapped) > width and characters > 1:
        characters -= 1
        wrapped = textwrap.fill(text, characters)
    return wrapped


def _within(names: list[str], width: float) -> list[str]:
    length = int(width / (0.45 * FONT_SIZE))
    while max(map(text_width, short := distinct(names, length)), default=0) > width and length > 8:
        length -= 2
    return short


def _space_out(axis: Axis, span: float) -> None:
    """Takes ticks off a horizontal axis until their labels do not touch."""
    ticks = ticks_in_view(axis)
    nearest = span * min((abs(after - before) for before, after in pairwise(ticks)), default=1)
    if len(ticks) <= 2 or max(map(text_width, ticks.values())) + _GAP <= nearest:
        return
    locator = axis.get_major_locator()
    if isinstance(locator, MaxNLocator):
        locator.set_params(nbins=len(ticks) - 2)
    if len(ticks_in_view(axis)) >= len(ticks):
        # Other locators, such as that of dates, choose their own steps.
        axis.set_major_locator(FixedLocator(list(axis.get_majorticklocs()[::2])))
    _space_out(axis, span)


def _thinned(names: list[str], span: float) -> list[str]:
    """Where there is not a line's room for each name, every second or third is shown."""
    step = math.ceil(len(names) * 1.05 * FONT_SIZE / span)
    return [name if number % step == 0 else "" for number, name in enumerate(names)]


def _columns(labels: list[str], count: int) -> list[list[str]]:
    """As Matplotlib fills a legend: downwards, with the longer columns first."""
    rows, longer = divmod(len(labels), count)
    starts = [number * rows + min(number, longer) for number in range(count + 1)]
    return [labels[start:end] for start, end in pairwise(starts)]
