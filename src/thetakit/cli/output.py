"""What commands print. Results go to stdout, everything else to stderr."""

import json
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from thetakit.core.errors import ThetakitWarning
from thetakit.core.progress import printable, say

if TYPE_CHECKING:
    import pandas as pd

    from thetakit.api.run import Run
    from thetakit.report.blocks import Block
    from thetakit.report.notebook import Result

JsonOption = Annotated[bool, typer.Option("--json", help="Print the result as one JSON object.")]
OverwriteOption = Annotated[bool, typer.Option("--overwrite", help="Replace the output if it exists.")]
ThreadsOption = Annotated[int | None, typer.Option(metavar="N", help="Default: every core.")]
RunArgument = Annotated[Path, typer.Argument(metavar="RUN", help="The folder that `thetakit train` wrote.")]
THRESHOLD_HELP = "For a class to detect: f1, f2, f0.5, precision=0.95, recall=0.95, or a number."


def column_option(help: str) -> Any:
    return typer.Option(metavar="COL", help=help)


def given(**options: Any) -> dict[str, Any]:
    """The options that were really given, so that a run can refuse those that do not apply to it."""
    return {name: value for name, value in options.items() if value is not None and value is not False}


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


def print_blocks(blocks: Iterable["Block"]) -> None:
    """Texts and tables, with an empty line between them."""
    from thetakit.report.blocks import Table, Text

    for number, block in enumerate(block for block in blocks if isinstance(block, Table | Text)):
        if number:
            print()
        if isinstance(block, Table):
            print_table(block.headings, block.rows, block.left)
        if text := block.caption if isinstance(block, Table) else block.text:
            print(printable(text))


def print_result(result: "Result", as_json: bool, report: Path | None = None) -> None:
    if as_json:
        print_json(result)
        return
    print_blocks(result.blocks)
    if report is not None:
        print(printable(f"Report: {report}"))


def print_run(run: "Run", as_json: bool) -> None:
    """The closing summary of a training."""
    from thetakit.api.run import contents
    from thetakit.api.summary import scores_block

    if as_json:
        print_json({**run.summary(), "run": str(run.path), "report": str(run.report_path)})
        return
    record = contents(run).record
    print(f"\n{run.model} trained in {record.fit_seconds:.1f} s.")
    if record.selection and not record.cross_validated:
        print(printable(record.selection.verdict()))
    print_blocks([scores_block(record.scores, record.rows.test)])
    if record.cross_validated:
        print(record.cross_validated)
    if record.refitted_on_all:
        print("The saved model was then fitted again on all the data.")
    print(printable(f"\nRun:    {run.path}\nReport: {run.report_path}"))


def write_frames(frames: Iterable["pd.DataFrame"], out: Path | None) -> int:
    """One table to the file `out`, or as CSV to stdout. Returns the number of rows."""
    from thetakit.runs.tables import write_table

    if out is not None or not sys.stdout.isatty():
        rows = write_table(frames, out or sys.stdout)
        if out is not None:
            say(f"Wrote {rows:,} rows to {out}.")
        return rows
    rows = 0
    for frame in frames:
        print_table(list(frame.columns), frame.round(4).astype(object).fillna("").to_numpy().tolist(), left=2)
        rows += len(frame)
    return rows
