"""One self-contained HTML page: a verdict, and then sections."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import count, groupby
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from thetakit.report.blocks import Block, Chart, Section, Table
from thetakit.report.charts import HALF, chart_style
from thetakit.report.wording import distinct
from thetakit.runs.record import RecordedWarning

_FLAG = re.compile(r"(?<!\S)(--[a-z][a-z-]*)")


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
    environment = Environment(
        loader=PackageLoader("thetakit.report"), autoescape=True, undefined=StrictUndefined, trim_blocks=True
    )
    environment.filters["around_flags"] = _FLAG.split
    salts = map(str, count())

    def drawings(chart: Chart) -> dict[str, str]:
        """SVG by CSS class. Shrunk to a phone's width, the text of a wide chart could not be read."""
        inches, phone_inches = chart.layout.inches, HALF[0]
        widths = {"wide": inches, "narrow": phone_inches} if inches > phone_inches else {"any": inches}
        return {screen: chart.layout.svg(width, next(salts)) for screen, width in widths.items()}

    environment.globals.update(runs_of_a_kind=_runs_of_a_kind, drawings=drawings, distinct=distinct)
    with chart_style():
        sections = [section for section in draw_sections() if section.blocks]
        html = environment.get_template("report.html").render(page=page, sections=sections)
    path.write_text(html, encoding="utf-8", errors="backslashreplace")


def _runs_of_a_kind(blocks: list[Block]) -> list[tuple[str, list[Block]]]:
    return [(kind, list(run)) for kind, run in groupby(blocks, lambda block: type(block).__name__)]
