"""The `serve` command."""

from pathlib import Path
from typing import Annotated

import typer

from thetakit.cli.output import ThreadsOption
from thetakit.cli.runs import PositiveOption, ThresholdOption


def serve(
    run: Annotated[Path, typer.Argument(metavar="RUN", help="A run on images or on a table, or a forecaster.")],
    host: Annotated[
        str, typer.Option(metavar="H", help="Where to listen. The default is this machine only.")
    ] = "127.0.0.1",
    port: Annotated[int, typer.Option(metavar="P", help="0 takes any free port.")] = 8000,
    allow_host: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Also answer under this name, as behind a proxy. Repeatable."),
    ] = None,
    max_upload: Annotated[float, typer.Option(metavar="MB", help="The largest request.")] = 25,
    max_megapixels: Annotated[float, typer.Option(metavar="N", help="The largest picture.")] = 64,
    min_confidence: Annotated[
        float | None, typer.Option(metavar="P", help="Leave less confident predictions empty.")
    ] = None,
    threshold: ThresholdOption = None,
    positive: PositiveOption = None,
    threads: ThreadsOption = None,
) -> None:
    """Answer requests for predictions over HTTP, with a page to drop files on."""
    from thetakit.serve import serve as serve_run

    serve_run(
        run,
        host,
        port,
        allow_host=allow_host or (),
        max_upload=max_upload,
        max_megapixels=max_megapixels,
        min_confidence=min_confidence,
        threshold=threshold,
        positive=positive,
        threads=threads,
    )
