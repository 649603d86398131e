"""The commands that train on images."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from thetakit.cli.augment import AugmentOption
from thetakit.cli.output import JsonOption, OverwriteOption, print_run
from thetakit.core.errors import InputError

if TYPE_CHECKING:
    from thetakit.api.run import Run

_DATA_HELP = "Class folders, a table of paths and labels, CIFAR or IDX files, an .npz, cifar10 or fashion-mnist."


def train_images(
    data: Annotated[str, typer.Argument(metavar="DATA", help=_DATA_HELP)],
    quality: Annotated[
        str | None,
        typer.Option(metavar="standard|best", help="best adds a second backbone: slower, and a download of 1.5 GB."),
    ] = None,
    image_size: Annotated[
        str | None, typer.Option(metavar="N|WxH", help="The pixels that the model sees. Default: chosen.")
    ] = None,
    resize: Annotated[
        str | None,
        typer.Option(
            metavar="crop|pad|stretch",
            help="How pictures of another shape are made to fit. Default: stretch for a backbone, else crop.",
        ),
    ] = None,
    augment: AugmentOption = None,
    positive: Annotated[str | None, typer.Option(metavar="LABEL", help="Of two classes, the one to detect.")] = None,
    target: Annotated[str | None, typer.Option(metavar="COL", help="Column of the table with the labels.")] = None,
    group: Annotated[
        str | None, typer.Option(metavar="COL", help="Column of the table; a group is never split.")
    ] = None,
    time: Annotated[
        str | None, typer.Option(metavar="COL", help="Column of the table; the latest pictures are held out.")
    ] = None,
    regression: Annotated[
        bool | None,
        typer.Option(help="Fit a number to each picture. Default: if the labels are fractions or many numbers."),
    ] = None,
    ordered: Annotated[
        bool | None,
        typer.Option(help="The classes are grades. Default: if their names say so, as 0_low and 1_high do."),
    ] = None,
    class_order: Annotated[
        str | None, typer.Option(metavar="A,B,…", help="The grades from lowest to highest. It implies --ordered.")
    ] = None,
    **options: Any,
) -> "Run":
    """Train an image model."""
    from thetakit.api import training

    if ordered is False and class_order is not None:
        raise InputError("--no-ordered and --class-order contradict each other. Give only one.")
    return training.train_images(
        data,
        quality=quality,
        image_size=image_size,
        resize=resize,
        augment=augment,
        positive=positive,
        target=target,
        group=group,
        time=time,
        regression=regression,
        ordered=ordered if class_order is None else class_order.split(","),
        **options,
    )


def demo(
    data: Annotated[Path | None, typer.Argument(metavar="[DATA]", help="Your own photos, in class folders.")] = None,
    out: Annotated[Path | None, typer.Option(metavar="RUN", help="Folder for the run. Default: under runs/.")] = None,
    overwrite: OverwriteOption = False,
    as_json: JsonOption = False,
) -> None:
    """Train the default photo model on drawn pictures of parts with defects. Offline, it takes bundled digits."""
    from thetakit.api import demo

    print_run(demo.demo(out, data=data, overwrite=overwrite), as_json)
