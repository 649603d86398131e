"""A pretrained network from pixels to features, with the preprocessing that its weights expect."""

import hashlib
import json
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn import functional

from thetakit.core.errors import InputError
from thetakit.core.progress import progress
from thetakit.neural._backbones.dinov2 import Dinov2
from thetakit.neural._backbones.hub import CONFIG, WEIGHTS
from thetakit.neural._nets.pixel_net import PixelNet

_IMAGENET = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}
# DINOv2 is nearly as good at 8×8 patches as at its usual 16×16, at a quarter of the cost.
_DINOV2_PATCHES = 8
_SMALLEST_CNN_SIDE = 96
_PIXELS_A_BATCH = 200_000
_MOST_REMEMBERED = 50_000
# What timm would take as an instruction to open other files.
_LOADING_ARGUMENTS = ("pretrained", "checkpoint", "cache_dir")


class Backbone(PixelNet):
    """Maps grey or colour N×H×W×C pixels of any size to N×`num_features`."""

    def __init__(self, layout: Mapping[str, Any]) -> None:
        super().__init__(_body(layout), 3)
        self.layout, self.side = dict(layout), layout["side"]
        self.num_features: Any = getattr(self.body, "head_hidden_size", self.body.num_features)
        self._remembered: dict[bytes, np.ndarray] = {}

    def forward(self, pixels: Tensor) -> Tensor:
        images = self.standardised(pixels)
        if images.shape[2:] != (self.side, self.side):
            shrinks = max(images.shape[2:]) > self.side
            images = functional.interpolate(images, (self.side, self.side), mode="bicubic", antialias=shrinks)
        return self.body(images)

    @torch.no_grad()
    def embed(self, pixels: np.ndarray) -> np.ndarray:
        """Features, computed once for an image however many folds and settings ask for them."""
        keys = [hashlib.sha256(image.data).digest() + bytes(str(image.shape), "ascii") for image in pixels]
        found = {key: self._remembered[key] for key in keys if key in self._remembered}
        new = list({key: row for row, key in enumerate(keys) if key not in found}.values())
        batch = max(1, _PIXELS_A_BATCH // self.side**2)
        with progress("Embedding", len(new)) as advance:
            for rows in (new[start : start + batch] for start in range(0, len(new), batch)):
                features = self(torch.from_numpy(pixels[rows])).numpy()
                found.update(zip((keys[row] for row in rows), features, strict=True))
                advance(len(rows))
        if len(self._remembered) < _MOST_REMEMBERED:
            self._remembered |= found
        return np.array([found[key] for key in keys])


def describe(folder: Path, image_side: int | None = None) -> dict[str, Any]:
    """The layout of the backbone in `folder`, for images of `image_side` or else at its usual size."""
    try:
        config = json.loads((folder / CONFIG).read_bytes())
        if config.get("model_type") == "dinov2" and not config.get("use_swiglu_ffn"):
            return _dinov2_layout(config, image_side)
        if "architecture" in config:
            return _timm_layout(config, image_side)
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(f"The backbone's {CONFIG} is damaged ({error!r}). Download it again.") from None
    raise InputError(
        f"The backbone is a {config.get('model_type', 'model')} in neither timm's format nor DINOv2's. "
        "Choose its timm version, such as resnet50.a1_in1k."
    )


def load_backbone(folder: Path, image_side: int) -> Backbone:
    """Frozen, and shared with other fits so that they share its embeddings. Copy it before changing it."""
    file = (folder / WEIGHTS).resolve()
    return _load(file, file.stat().st_mtime_ns, json.dumps(describe(folder, image_side)))


@lru_cache(maxsize=1)
def _load(file: Path, modified: int, layout: str) -> Backbone:
    backbone = Backbone(json.loads(layout))
    body = backbone.body
    try:
        published = load_file(file)
        weights = body.converted(published) if isinstance(body, Dinov2) else published
        body.load_state_dict({name: weights[name] for name in body.state_dict()})
    except (SafetensorError, KeyError, RuntimeError) as error:
        cause = " ".join(repr(error).split())[:200]
        raise InputError(
            f"The backbone's {WEIGHTS} does not match its {CONFIG} ({cause}). Download both again."
        ) from None
    backbone.standardise_by(*(255 * np.array(backbone.layout[name]) for name in _IMAGENET))
    return backbone.eval().requires_grad_(False)


def _dinov2_layout(config: dict[str, Any], image_side: int | None) -> dict[str, Any]:
    patch, width = config["patch_size"], config["hidden_size"]
    side = patch * min(max(round((image_side or 0) / patch), _DINOV2_PATCHES), config["image_size"] // patch)
    arguments = {
        "patch": patch,
        "width": width,
        "hidden": int(width * config["mlp_ratio"]),
        "depth": config["num_hidden_layers"],
        "heads": config["num_attention_heads"],
        "eps": config["layer_norm_eps"],
    }
    return {"family": "dinov2", "side": side, "arguments": arguments, **_IMAGENET}


def _timm_layout(config: dict[str, Any], image_side: int | None) -> dict[str, Any]:
    published = config.get("pretrained_cfg", config)
    side = published.get("input_size", (3, 224, 224))[-1]
    if image_side is not None and not published.get("fixed_input_size"):
        side = max(image_side, min(side, _SMALLEST_CNN_SIDE))
    return {
        "family": "timm",
        "side": side,
        "architecture": config["architecture"],
        "arguments": config.get("model_args", {}),
        **{name: published.get(name, usual) for name, usual in _IMAGENET.items()},
    }


def _body(layout: Mapping[str, Any]) -> nn.Module:
    if layout["family"] == "dinov2":
        return Dinov2(layout["side"], **layout["arguments"])
    import timm

    name, arguments = layout["architecture"], layout["arguments"]
    if ":" in name or not timm.is_model(name) or any(key.startswith(_LOADING_ARGUMENTS) for key in arguments):
        raise InputError(f"timm {timm.__version__} cannot build the backbone {name!r} from its config. Upgrade timm.")
    return timm.create_model(name, **(arguments | {"num_classes": 0}))
