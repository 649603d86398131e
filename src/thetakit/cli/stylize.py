"""The `stylize` command."""

from pathlib import Path
from typing import Annotated, Any

import typer

from thetakit.cli.output import JsonOption, OverwriteOption, print_blocks, print_json
from thetakit.core.errors import InputError, recorded_warnings

_INTERRUPTED = 130


def _flag(metavar: str, help: str) -> Any:
    return typer.Option(metavar=metavar, help=help)


def stylize(
    content: Annotated[Path, typer.Argument(metavar="CONTENT", help="The photo.")],
    style: Annotated[list[Path], typer.Argument(metavar="STYLE...", help="One or more paintings.")],
    out: Annotated[Path, _flag("FILE", "The result: a .png, .jpg or .webp file.")],
    backbone: Annotated[
        str, _flag("NAME", "A timm VGG or ResNet, a folder holding one, or a weights file.")
    ] = "resnet18.a1_in1k",
    size: Annotated[int, _flag("PX", "The longer side of the result.")] = 512,
    steps: Annotated[int, _flag("N", "Steps of the optimiser, over all sizes together.")] = 300,
    style_weight: Annotated[float, _flag("LAMBDA", "Higher for more style, lower for more of the photo.")] = 3.0,
    content_layer: Annotated[str | None, _flag("NAME", "Such as conv4_2. Default: layer2, or relu4_2 for VGG.")] = None,
    style_layers: Annotated[str | None, _flag("LIST", "Layers and weights, such as stem=2,layer1,layer2.")] = None,
    blend: Annotated[str | None, _flag("LIST", "A weight for each painting, such as 3,1. Default: equal.")] = None,
    style_scale: Annotated[float, _flag("F", "Above 1 for larger strokes.")] = 1.0,
    smoothness: Annotated[float, _flag("F", "Higher for less grain.")] = 5.0,
    keep_colors: Annotated[bool, typer.Option("--keep-colors", help="Keep the photo's colours.")] = False,
    start: Annotated[str, _flag("photo|style|noise|FILE", "The picture to start from.")] = "photo",
    snapshot_every: Annotated[int | None, _flag("N", "Also write the picture every N steps, beside --out.")] = None,
    seed: Annotated[int, _flag("N", "Another seed gives other strokes.")] = 0,
    threads: Annotated[int | None, _flag("N", "Default: every core.")] = None,
    device: Annotated[str, _flag("auto|cpu|cuda|mps", "Where to compute.")] = "auto",
    overwrite: OverwriteOption = False,
    as_json: JsonOption = False,
) -> None:
    """Repaint a photo in the style of a painting. Ctrl-C saves the best picture so far."""
    from thetakit.api.stylize import stylize as stylize_files

    with recorded_warnings() as warnings:
        result = stylize_files(
            content,
            style,
            out,
            backbone=backbone,
            size=size,
            steps=steps,
            style_weight=style_weight,
            content_layer=content_layer,
            style_layers=None if style_layers is None else _layer_weights(style_layers),
            blend=None if blend is None else [_weight("--blend", part) for part in blend.split(",")],
            style_scale=style_scale,
            smoothness=smoothness,
            keep_colors=keep_colors,
            start=start,
            snapshot_every=snapshot_every,
            seed=seed,
            threads=threads,
            device=device,
            overwrite=overwrite,
        )
    if as_json:
        print_json({**result, "warnings": warnings})
    else:
        print_blocks(result.blocks)
    if result["interrupted"]:
        raise typer.Exit(_INTERRUPTED)


def _layer_weights(text: str) -> dict[str, float]:
    weights = {}
    for part in filter(str.strip, text.split(",")):
        name, equals, weight = map(str.strip, part.partition("="))
        if name in weights:
            raise InputError(f"--style-layers names {name} twice. Give it once, as {name}=WEIGHT.")
        weights[name] = _weight("--style-layers", weight) if equals else 1.0
    return weights


def _weight(flag: str, text: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise InputError(f"In {flag}, the weight {text!r} is not a number. Write it like 2 or 0.5.") from None
