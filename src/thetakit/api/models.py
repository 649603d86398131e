"""What a model is: its settings and, for an image network, its layers."""

import textwrap
from typing import Any

from thetakit.core.checks import check_number
from thetakit.core.errors import InputError, unknown_name
from thetakit.core.extras import require_torch
from thetakit.evaluation.models import ModelSpec
from thetakit.kinds import KINDS, kind_named
from thetakit.report.blocks import Block, Table, Text
from thetakit.report.notebook import Result

_PUBLISHED = ("lenet5", "alexnet", "vgg16")
_WITH_LAYERS = ("mlp", *_PUBLISHED, "fastnet")


def catalogue() -> list[tuple[ModelSpec, list[str]]]:
    """Every model, with the kinds of data that take it."""
    entries: dict[tuple[str, str], tuple[ModelSpec, list[str]]] = {}
    for kind in KINDS:
        for spec in kind_named(kind).models.values():
            entries.setdefault((spec.name, spec.summary), (spec, []))[1].append(kind)
    return list(entries.values())


def describe_model(
    name: str, *, image_size: int | None = None, channels: int | None = None, classes: int | None = None
) -> Result:
    """The model's uses and settings; for an image network also "input", "layers" and "parameters".

    LeNet-5, AlexNet and VGG-16 are as published, unless the images are described: then they are as training builds
    them. What is left unsaid is 32 pixels, 3 channels and 10 classes.
    """
    entries = [(spec, kinds) for spec, kinds in catalogue() if spec.name == name]
    if not entries:
        raise unknown_name("model", name, dict.fromkeys(spec.name for spec, _ in catalogue()))
    check_number("--image-size", image_size, at_least=1, at_most=1024, whole=True, optional=True)
    check_number("--channels", channels, at_least=1, at_most=64, whole=True, optional=True)
    check_number("--classes", classes, at_least=2, at_most=5000, whole=True, optional=True)
    described = (image_size, channels, classes) != (None, None, None)
    if described and name not in _WITH_LAYERS:
        raise InputError(f"--image-size, --channels and --classes apply to {', '.join(_WITH_LAYERS)}. Leave them out.")
    uses = [{"data": kinds, "summary": spec.summary, "settings": _settings(spec)} for spec, kinds in entries]
    model: dict[str, Any] = {"model": name, "uses": uses}
    blocks: list[Block] = [Text(_use_text(name, spec, kinds)) for spec, kinds in entries]
    if name in _WITH_LAYERS:
        shape = [image_size or 32, image_size or 32, channels or 3]
        model |= _layers(name, shape, classes or 10, described)
        blocks.append(_layer_table(model))
    return Result(model, blocks)


def _use_text(name: str, spec: ModelSpec, kinds: list[str]) -> str:
    settings = f"--set takes {', '.join(_settings(spec))}."
    return f"{name} ({', '.join(kinds)}): {spec.summary}\n{textwrap.indent(textwrap.fill(settings, 108), '  ')}"


def _layer_table(model: dict[str, Any]) -> Table:
    rows = [("Input", "×".join(map(str, model["input"])), "")]
    for layer in model["layers"]:
        parameters = f"{layer['parameters']:,}" if layer["parameters"] else ""
        rows.append((layer["layer"], "×".join(map(str, layer["output"])), parameters))
    rows.append(("Total", "", f"{model['parameters']:,}"))
    caption = f"{model['multiplications']:,} multiplications an image."
    if model["published"]:
        advice = "Add --image-size, --channels or --classes for the one that training builds."
        caption += f"\nThis is the published network. {advice}"
    return Table(("Layer", "Output", "Parameters"), rows, caption)


def _settings(spec: ModelSpec) -> list[str]:
    """The names that --set takes, but for those that have a flag of their own."""
    names = spec.setting_names(next(iter(spec.constructors)))
    return sorted(name for name in names if name not in ("random_state", "time_budget"))


def _layers(name: str, shape: list[int], classes: int, described: bool) -> dict[str, Any]:
    require_torch(f"The model {name}")
    from thetakit.neural.outline import outline

    settings = kind_named("images").model(name).build("classification").get_params()
    published = name in _PUBLISHED and not described
    input_shape, layers = outline(settings, shape, classes, published)
    return {
        "published": published,
        "input": list(input_shape),
        "layers": [
            {"layer": layer.description, "output": list(layer.shape), "parameters": layer.parameters}
            for layer in layers
        ],
        "parameters": sum(layer.parameters for layer in layers),
        "multiplications": sum(layer.multiplications for layer in layers),
    }
