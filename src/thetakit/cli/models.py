"""The `models` command."""

from typing import Annotated

import typer

from thetakit.cli.output import JsonOption, print_json, print_result, print_table
from thetakit.core.errors import InputError

_AUTO = "Picks a model from the data, and says why."


def models(
    name: Annotated[str | None, typer.Argument(metavar="[NAME]", help="Show this model's settings and layers.")] = None,
    image_size: Annotated[int | None, typer.Option(metavar="PX", help="The layers for images of this side.")] = None,
    channels: Annotated[int | None, typer.Option(metavar="N", help="... with this many channels.")] = None,
    classes: Annotated[int | None, typer.Option(metavar="N", help="... in this many classes.")] = None,
    as_json: JsonOption = False,
) -> None:
    """List the models and the data that each takes, or describe one."""
    from thetakit.api.models import catalogue, describe_model

    if name not in (None, "auto"):
        described = describe_model(str(name), image_size=image_size, channels=channels, classes=classes)
        print_result(described, as_json)
        return
    if (image_size, channels, classes) != (None, None, None):
        raise InputError("--image-size, --channels and --classes need a network, as in `thetakit models vgg16`.")
    rows = [("auto", ["all"], _AUTO), *((spec.name, kinds, spec.summary) for spec, kinds in catalogue())]
    if as_json:
        print_json({"models": [dict(zip(("model", "data", "summary"), row, strict=True)) for row in rows]})
    else:
        print_table(("Model", "Data", "What it is"), [(row[0], ", ".join(row[1]), row[2]) for row in rows], left=3)
