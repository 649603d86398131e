"""The command that looks at labelled pictures before any training."""

from pathlib import Path
from typing import Annotated, Any

import typer

from thetakit.cli.output import JsonOption, OverwriteOption, ThreadsOption, print_json
from thetakit.core.progress import printable


def audit(
    data: Annotated[str, typer.Argument(metavar="DATA", help="Labelled pictures, in any form that training takes.")],
    out: Annotated[Path, typer.Option(metavar="FOLDER", help="Gets report.html, suspects.csv and findings.csv.")],
    target: Annotated[str | None, typer.Option(metavar="COL", help="The label table's column of labels.")] = None,
    group: Annotated[
        str | None, typer.Option(metavar="COL", help="No label is judged by the other pictures of its group.")
    ] = None,
    regression: Annotated[
        bool | None,
        typer.Option("--regression/--no-regression", help="Whether the labels are numbers. Default: guessed."),
    ] = None,
    backbone: Annotated[
        str | None, typer.Option(metavar="NAME", help="A folder, a Hugging Face or a timm name. Default: DINOv2-small.")
    ] = None,
    threads: ThreadsOption = None,
    overwrite: OverwriteOption = False,
    as_json: JsonOption = False,
    **reading: Any,
) -> None:
    """Find wrong labels, copies, bad files and shortcuts among pictures."""
    from thetakit.api.audit import audit as audit_pictures

    result = audit_pictures(
        data,
        out,
        target=target,
        group=group,
        regression=regression,
        backbone=backbone,
        threads=threads,
        overwrite=overwrite,
        **reading,
    )
    if as_json:
        print_json({**result.summary, "report": str(result.report_path)})
    else:
        print(printable(f"{result.verdict}\n\nReport: {result.report_path}"))
