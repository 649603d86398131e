"""What a backbone is, as its published config says."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from thetakit.core.errors import InputError
from thetakit.vision.hub import CONFIG

_IMAGENET_MEAN, _IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


@dataclass(frozen=True)
class Layout:
    """With the weights, all that is needed to build the network again."""

    family: Literal["dinov2", "timm"]
    # The side of the pictures that the weights were published for.
    side: int
    # Of DINOv2: patch, width, hidden, depth, heads and eps. Of a timm model: whatever its constructor takes.
    arguments: Mapping[str, Any]
    # Of each channel, on a scale from 0 to 1.
    mean: tuple[float, ...] = _IMAGENET_MEAN
    std: tuple[float, ...] = _IMAGENET_STD
    architecture: str = ""
    # Whether it takes no other size than `side`.
    fixed_size: bool = False
    # Of DINOv2: the blocks, counted from 1, that make up a vector. Each gives its class token, and the mean and the
    # standard deviation of its patch tokens. Without taps, a vector is the last block's class token and mean.
    taps: tuple[int, ...] = ()


def describe(folder: Path) -> Layout:
    """The layout of the backbone in `folder`."""
    try:
        config = json.loads((folder / CONFIG).read_bytes())
        if config.get("model_type") == "dinov2" and not config.get("use_swiglu_ffn"):
            return _dinov2_layout(config)
        if "architecture" in config:
            return _timm_layout(config)
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(f"The backbone's {CONFIG} is damaged ({error!r}). Download it again.") from None
    raise InputError(
        f"The backbone is a {config.get('model_type', 'model')} in neither timm's format nor DINOv2's. "
        "Choose its timm version, such as resnet50.a1_in1k."
    )


def _dinov2_layout(config: Mapping[str, Any]) -> Layout:
    width, depth = config["hidden_size"], config["num_hidden_layers"]
    arguments = {
        "patch": config["patch_size"],
        "width": width,
        "hidden": int(width * config["mlp_ratio"]),
        "depth": depth,
        "heads": config["num_attention_heads"],
        "eps": config["layer_norm_eps"],
    }
    # An earlier block knows more of texture than the last, and costs nothing to read.
    taps = (depth, 3 * depth // 4) if depth > 1 else (depth,)
    return Layout("dinov2", config["image_size"], arguments, taps=taps)


def _timm_layout(config: Mapping[str, Any]) -> Layout:
    published = config.get("pretrained_cfg", config)
    return Layout(
        "timm",
        published.get("input_size", (3, 224, 224))[-1],
        config.get("model_args", {}),
        tuple(published.get("mean", _IMAGENET_MEAN)),
        tuple(published.get("std", _IMAGENET_STD)),
        config["architecture"],
        bool(published.get("fixed_input_size")),
    )
