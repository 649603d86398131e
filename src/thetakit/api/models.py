"""What a model is: its settings and, for an image network, its layers."""

from typing import Any

from thetakit.core.checks import check_number
from thetakit.core.errors import InputError, unknown_name
from thetakit.evaluation.models import ModelSpec
from thetakit.kinds import KINDS, kind_named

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
) -> dict[str, Any]:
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
    if name not in _WITH_LAYERS:
        return {"model": name, "uses": uses}
    shape = [image_size or 32, image_size or 32, channels or 3]
    return {"model": name, "uses": uses, **_layers(name, shape, classes or 10, described)}


def _settings(spec: ModelSpec) -> list[str]:
    """The names that --set takes, but for those that have a flag of their own."""
    names = spec.setting_names(next(iter(spec.constructors)))
    return sorted(name for name in names if name not in ("random_state", "time_budget"))


def _layers(name: str, shape: list[int], classes: int, described: bool) -> dict[str, Any]:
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
