"""The `models` command."""

import textwrap
from typing import Annotated, Any

import typer

from thetakit.cli.output import JsonOption, print_json, print_table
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
        (print_json if as_json else _print_model)(described)
        return
    if (image_size, channels, classes) != (None, None, None):
        raise InputError("--image-size, --channels and --classes need a network, as in `thetakit models vgg16`.")
    rows = [("auto", ["all"], _AUTO), *((spec.name, kinds, spec.summary) for spec, kinds in catalogue())]
    if as_json:
        print_json({"models": [dict(zip(("model", "data", "summary"), row, strict=True)) for row in rows]})
    else:
        print_table(("Model", "Data", "What it is"), [(row[0], ", ".join(row[1]), row[2]) for row in rows], left=3)


def _print_model(model: dict[str, Any]) -> None:
    for use in model["uses"]:
        print(f"{model['model']} ({', '.join(use['data'])}): {use['summary']}")
        print(
            textwrap.fill(
                f"--set takes {', '.join(use['settings'])}.", 110, initial_indent="  ", subsequent_indent="  "
            )
        )
    if "layers" not in model:
        return
    rows = [("Input", _shape(model["input"]), "")]
    for layer in model["layers"]:
        rows.append(
            (layer["layer"], _shape(layer["output"]), f"{layer['parameters']:,}" if layer["parameters"] else "")
        )
    print()
    print_table(("Layer", "Output", "Parameters"), [*rows, ("Total", "", f"{model['parameters']:,}")])
    print(f"\n{model['multiplications']:,} multiplications an image.")
    if model["published"]:
        print(
            "This is the published network. Add --image-size, --channels or --classes for the one that training builds."
        )


def _shape(sides: list[int]) -> str:
    return "×".join(map(str, sides))
