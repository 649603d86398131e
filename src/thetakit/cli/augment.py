"""The `augment` command."""

from pathlib import Path
from typing import Annotated

import typer

from thetakit.cli.output import OverwriteOption
from thetakit.core.progress import printable

AugmentOption = Annotated[
    str | None,
    typer.Option(
        metavar="LIST",
        help="Presets (none, light, medium, strong) and operations, such as 'light, flip, rotation(degrees=10)'.",
    ),
]


def augment(
    image: Annotated[Path, typer.Argument(metavar="IMAGE", help="A picture file.")],
    out: Annotated[Path, typer.Option(metavar="FILE", help="The sheet: a .png, .jpg or .webp file.")],
    augment: AugmentOption = None,
    samples: Annotated[int, typer.Option(metavar="N", help="Pictures in a row.")] = 6,
    image_size: Annotated[
        int | None, typer.Option(metavar="PX", help="First crop to this square, as training does.")
    ] = None,
    seed: Annotated[int, typer.Option(metavar="N")] = 0,
    overwrite: OverwriteOption = False,
) -> None:
    """Draw a labelled sheet of what augmentation does to a picture; by default, of every operation."""
    from thetakit.api.augment import contact_sheet

    contact_sheet(image, out, augment=augment, samples=samples, image_size=image_size, seed=seed, overwrite=overwrite)
    print(printable(f"Sheet: {out}"))
