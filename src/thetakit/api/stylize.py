"""Style transfer from files to a file."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from thetakit.core.checks import check_number
from thetakit.core.threads import thread_budget
from thetakit.report.blocks import Gallery, Picture, Text
from thetakit.report.notebook import Result
from thetakit.runs.output import check_output_file, replacing, reserved_picture

File = str | os.PathLike[str]


def stylize(
    content: File,
    style: File | Sequence[File],
    out: File,
    *,
    snapshot_every: int | None = None,
    threads: int | None = None,
    overwrite: bool = False,
    **options: Any,
) -> Result:
    """Repaint the photo `content` in the manner of one or more `style` files, and write it to `out`.

    `options` are those of `thetakit.style.stylize`, and `start` may be a file. Returns what `--json` prints.
    """
    from thetakit.style.transfer import Settings, StyleTransfer, as_list

    out, settings = Path(out), Settings(**options)
    check_number("--snapshot-every", snapshot_every, at_least=1, at_most=settings.steps, whole=True, optional=True)
    snapshots = _snapshot_files(out, snapshot_every, settings.steps)
    inputs = [content, as_list(style), settings.start]

    def snapshot(step: int, picture: Callable[[], Image.Image]) -> None:
        if step in snapshots:
            _write(picture(), snapshots[step])

    with reserved_picture(out, overwrite, inputs), thread_budget(threads):
        for path in snapshots.values():
            check_output_file(path, overwrite, inputs)
        result = StyleTransfer(content, style, settings).paint(snapshot)
        _write(result.picture, out)
    facts = {
        "out": str(out),
        "width": result.picture.width,
        "height": result.picture.height,
        "backbone": str(settings.backbone),
        "steps": result.steps,
        "interrupted": result.interrupted,
        "content_loss": result.losses.content,
        "style_loss": result.losses.style,
    }
    losses = f"Content loss {result.losses.content:.3g}, style loss {result.losses.style:.3g}."
    written = f"Picture: {out} ({result.picture.width}×{result.picture.height})"
    return Result(facts, [Gallery([Picture(np.asarray(result.picture))]), Text(f"{losses}\n{written}")])


def _snapshot_files(out: Path, every: int | None, steps: int) -> dict[int, Path]:
    numbers = range(every, steps + 1, every) if every else ()
    return {step: out.with_stem(f"{out.stem}-{step:0{len(str(steps))}}") for step in numbers}


def _write(picture: Image.Image, path: Path) -> None:
    with replacing(path) as draft:
        picture.save(draft, quality=95)
