"""One self-contained HTML page: the verdict, then the sections of the run's data kind."""

import warnings
from collections.abc import Callable
from importlib import import_module
from itertools import groupby
from pathlib import Path
from typing import Any

import matplotlib
from cycler import cycler
from jinja2 import Environment, PackageLoader, StrictUndefined

from thetakit.core.wording import metric_interval, metric_title, metric_value, score_table
from thetakit.report.blocks import BLUE, GREEN, GREY, ORANGE, PURPLE, RED, Block, Section, Table
from thetakit.runs.folder import SavedRun, as_json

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


def write_report(run: SavedRun, path: Path, sections: Callable[[SavedRun], list[Section]] | None = None) -> None:
    """Draw `sections`, by default those of the module named after the run's data kind."""
    run = SavedRun(as_json(run.record), run.state, run.evidence)
    draw = sections or import_module(f"thetakit.report.{run.record['kind']}").sections
    with matplotlib.rc_context(_CHART_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        drawn = [section for section in draw(run) if section.blocks]
    environment = Environment(
        loader=PackageLoader("thetakit.report"), autoescape=True, undefined=StrictUndefined, trim_blocks=True
    )
    page = environment.get_template("report.html").render(
        record=run.record, verdict=_verdict(run.record), sections=drawn, runs_of_a_kind=_runs_of_a_kind
    )
    path.write_text(page, encoding="utf-8", errors="backslashreplace")


def _runs_of_a_kind(blocks: list[Block]) -> list[tuple[str, list[Block]]]:
    return [(kind, list(run)) for kind, run in groupby(blocks, lambda block: type(block).__name__)]


def _verdict(record: dict[str, Any]) -> dict[str, Any] | None:
    if not record["metrics"]:
        return None
    name = record["headline"]
    estimate, baseline = record["metrics"][name], record["baseline"].get(name)
    return {
        "title": metric_title(name),
        "value": metric_value(name, estimate["value"]),
        "interval": metric_interval(name, estimate),
        "baseline": None if baseline is None else metric_value(name, baseline),
        "table": Table(*score_table(record)),
    }
