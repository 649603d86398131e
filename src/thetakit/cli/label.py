"""The `label` command."""

import os
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from thetakit.cli.output import ThreadsOption
from thetakit.cli.reading import PICTURE_FLAGS, TABLE_FLAGS

READING_FLAGS = TABLE_FLAGS | {
    name: flag for name, flag in PICTURE_FLAGS.items() if name not in ("pixel_range", "pages")
}


def label(
    data: Annotated[
        Path, typer.Argument(metavar="DATA", help="A folder of pictures, class folders, or a partly labelled table.")
    ],
    labels: Annotated[
        Path | None,
        typer.Option(metavar="FILE.csv", help="Where the labels are saved. Default: labels.csv in DATA's folder."),
    ] = None,
    classes: Annotated[
        str | None, typer.Option(metavar="A,B,…", help="Classes to start with. Other folders then give no labels.")
    ] = None,
    port: Annotated[int, typer.Option(metavar="P", help="0 takes any free port.")] = 8765,
    browser: Annotated[
        bool | None, typer.Option("--browser/--no-browser", help="Open the page. Default: on a desktop, do.")
    ] = None,
    target: Annotated[str | None, typer.Option(metavar="COL", help="The table's column of labels.")] = None,
    group: Annotated[
        str | None, typer.Option(metavar="COL", help="Pictures of one group are all in the check set, or none is.")
    ] = None,
    backbone: Annotated[
        str | None, typer.Option(metavar="NAME", help="A folder, a Hugging Face or a timm name. Default: DINOv2-small.")
    ] = None,
    threads: ThreadsOption = None,
    **reading: Any,
) -> None:
    """Label pictures in the browser, with a model that learns as you go."""
    from thetakit.labelling.launch import label as label_pictures

    label_pictures(
        data,
        labels=labels,
        classes=classes or (),
        port=port,
        browser=_is_at_a_desktop() if browser is None else browser,
        target=target,
        group=group,
        backbone=backbone,
        threads=threads,
        **reading,
    )


def _is_at_a_desktop() -> bool:
    """Without a display, Python would start a browser inside the terminal."""
    has_display = sys.platform in ("win32", "darwin") or "DISPLAY" in os.environ or "WAYLAND_DISPLAY" in os.environ
    return has_display and sys.stderr.isatty()
