"""One self-contained HTML page: a verdict, and then sections."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import Any

import matplotlib
from cycler import cycler
from jinja2 import Environment, PackageLoader, StrictUndefined

from thetakit.core.library_warnings import silenced
from thetakit.report.blocks import BLUE, GREEN, GREY, ORANGE, PURPLE, RED, Block, Section, Table
from thetakit.runs.record import RecordedWarning

# Matplotlib has one style for the whole process, and two threads could each put back the other's.
_DRAWING = threading.Lock()
_CHART_STYLE: Any = {
    # The browser draws the text, with its own fonts for any script; `$` in a label is not mathematics.
    "svg.fonttype": "none",
    "text.parse_math": False,
    "svg.hashsalt": "thetakit",
    "font.size": 9.5,
    "axes.prop_cycle": cycler(color=[BLUE, ORANGE, GREEN, RED, PURPLE, "#0891b2", "#ca8a04", "#db2777", GREY]),
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#9ca3af",
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#eceef1",
    "legend.frameon": False,
}


@dataclass(frozen=True)
class Verdict:
    """One large number, with what it is and what stands beside it."""

    label: str
    value: str
    lines: Sequence[str]
    table: Table


@dataclass(frozen=True)
class Page:
    """The top of a page. Every string is plain text."""

    title: str
    facts: Sequence[str]
    # Plain sentences: how good it is, and what to do next.
    opening: Sequence[str]
    verdict: Verdict | None = None
    warnings: Sequence[RecordedWarning] = ()
    remarks: Sequence[str] = ()


def write_page(page: Page, draw_sections: Callable[[], Sequence[Section]], path: Path) -> None:
    """`draw_sections` is called with the charts' style in force."""
    with _DRAWING, matplotlib.rc_context(_CHART_STYLE), silenced("Glyph .* missing from"):
        sections = [section for section in draw_sections() if section.blocks]
    environment = Environment(
        loader=PackageLoader("thetakit.report"), autoescape=True, undefined=StrictUndefined, trim_blocks=True
    )
    html = environment.get_template("report.html").render(page=page, sections=sections, runs_of_a_kind=_runs_of_a_kind)
    path.write_text(html, encoding="utf-8", errors="backslashreplace")


def _runs_of_a_kind(blocks: list[Block]) -> list[tuple[str, list[Block]]]:
    return [(kind, list(run)) for kind, run in groupby(blocks, lambda block: type(block).__name__)]
