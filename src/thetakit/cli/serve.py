"""The `serve` command."""

from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

import typer

from thetakit.cli.runs import ThresholdOption
from thetakit.core.errors import InputError


def serve(
    run: Annotated[Path, typer.Argument(metavar="RUN", help="A run on images or on a table.")],
    host: Annotated[
        str, typer.Option(metavar="H", help="Where to listen. The default is this machine only.")
    ] = "127.0.0.1",
    port: Annotated[int, typer.Option(metavar="P", help="0 takes any free port.")] = 8000,
    max_upload: Annotated[float, typer.Option(metavar="MB", help="The largest request.")] = 25,
    min_confidence: Annotated[
        float | None, typer.Option(metavar="P", help="Leave less confident predictions empty.")
    ] = None,
    threshold: ThresholdOption = None,
    threads: Annotated[int | None, typer.Option(metavar="N", help="Default: every core.")] = None,
) -> None:
    """Answer requests for predictions over HTTP, with a page to drop files on."""
    if not all(find_spec(package) for package in ("fastapi", "uvicorn", "python_multipart")):
        raise InputError("Serving needs more packages. In thetakit's folder, run: pip install '.[serve]'")
    from thetakit.serve import serve as serve_run

    serve_run(
        run, host, port, max_upload=max_upload, min_confidence=min_confidence, threshold=threshold, threads=threads
    )
