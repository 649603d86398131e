"""What commands print. Results go to stdout, everything else to stderr."""

import json
import sys
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from thetakit.core.errors import ThetakitWarning
from thetakit.core.progress import printable, say
from thetakit.core.wording import forecast_table, metric_title, metric_value, score_table, settings_text

if TYPE_CHECKING:
    import pandas as pd

    from thetakit.workflow.run import Run

JsonOption = Annotated[bool, typer.Option("--json", help="Print the result as one JSON object.")]
OverwriteOption = Annotated[bool, typer.Option("--overwrite", help="Replace the output if it exists.")]


def print_warning(warning: ThetakitWarning) -> None:
    say(f"Warning ({warning.code}): {warning}", style="yellow")


def print_json(value: Any) -> None:
    print(json.dumps(value, allow_nan=False))


def print_table(headings: Sequence[str], rows: Sequence[Sequence[object]], left: int = 1) -> None:
    """Aligned columns of plain text; the first `left` are flush left and the others flush right."""
    from rich.cells import cell_len

    lines = [[printable(cell).replace("\n", " ") for cell in row] for row in (headings, *rows)]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        gaps = [" " * (width - cell_len(cell)) for cell, width in zip(line, widths, strict=True)]
        cells = [cell + gaps[at] if at < left else gaps[at] + cell for at, cell in enumerate(line)]
        print("  ".join(cells).rstrip())


def print_scores(record: Mapping[str, Any]) -> None:
    if not record["metrics"]:
        print("No test samples were set aside, so there is no score.")
        return
    print_table(*(forecast_table if "baseline_metrics" in record else score_table)(record))
    print(printable(f"Scored on {record['rows']['test']:,} samples. Baseline: {record['baseline_name']}."))


def print_run(run: "Run", as_json: bool) -> None:
    """The closing summary of a training."""
    if as_json:
        print_json({**run.summary(), "run": str(run.path), "report": str(run.report_path)})
        return
    record = run._saved.record
    print(f"\n{run.model} trained in {record['fit_seconds']:.1f} s.")
    if selection := record.get("selection"):
        metric, best = selection["metric"], settings_text(selection["best"])
        where = "Cross-validated" if record["options"]["cv"] else "Validation"
        score = f"{where} {metric_title(metric)}: {metric_value(metric, selection['score'])}"
        print(printable(f"{score}, best with {best}." if best else f"{score}."))
    print_scores(record)
    print(printable(f"\nRun:    {run.path}\nReport: {run.report_path}"))


def write_frames(frames: Iterable["pd.DataFrame"], out: Path | None) -> int:
    """One CSV table to the file `out`, or to stdout. Returns the number of rows."""
    from thetakit.runs.output import write_csv

    if out is not None or not sys.stdout.isatty():
        rows = write_csv(frames, out or sys.stdout)
        if out is not None:
            say(f"Wrote {rows:,} rows to {out}.")
        return rows
    rows = 0
    for frame in frames:
        print_table(list(frame.columns), frame.round(4).astype(object).fillna("").to_numpy().tolist(), left=2)
        rows += len(frame)
    return rows
