"""What a backbone is, as its published config says, and which features are read from it."""

import json
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal, Self

from thetakit.core.errors import InputError
from thetakit.core.state import Tree
from thetakit.vision.hub import CONFIG, PREPROCESSING

# What sums a block up: its class token (of SigLIP, its pooling head's output), and statistics of its patch tokens.
POOLINGS = ("class", "mean", "deviation", "max", "min")
# Patch tokens are standardised and then counted in steps of this size, so that they fit into 8 bits.
TOKEN_STEP = 1 / 16

_IMAGENET_MEAN, _IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
# What a SigLIP config leaves out.
_SIGLIP_BASE = {
    "image_size": 224,
    "patch_size": 16,
    "hidden_size": 768,
    "intermediate_size": 3072,
    "num_hidden_layers": 12,
    "num_attention_heads": 12,
    "layer_norm_eps": 1e-6,
}


@dataclass(frozen=True)
class Transformer:
    """The sizes of a vision transformer."""

    patch: int
    width: int
    hidden: int
    depth: int
    heads: int
    eps: float


@dataclass(frozen=True)
class Layout:
    """With the weights, all that is needed to build the network again."""

    family: Literal["dinov2", "siglip", "timm"]
    # The side of the pictures that the weights were published for, and whether it takes no other.
    side: int
    fixed_size: bool = False
    # Of each channel, on a scale from 0 to 1.
    mean: tuple[float, ...] = _IMAGENET_MEAN
    std: tuple[float, ...] = _IMAGENET_STD
    transformer: Transformer | None = None
    # The blocks of a transformer that are pooled, counted from 1, with the last one first. Without any, the features
    # are the network's own output: for DINOv2, the last block's class token and mean patch token.
    blocks: tuple[int, ...] = ()
    # The block whose patch tokens an attention head may read.
    token_block: int | None = None
    # Of a timm model: its name, and whatever its constructor takes.
    architecture: str = ""
    arguments: Tree = field(default_factory=dict)

    @property
    def sizes(self) -> Transformer:
        assert self.transformer is not None
        return self.transformer

    @property
    def width(self) -> int:
        return self.sizes.width

    @property
    def groups(self) -> list[tuple[int, str]]:
        """The block and the pooling of each `width` columns of the pooled features."""
        return [(block, pooling) for block in self.blocks for pooling in POOLINGS]

    @classmethod
    def from_state(cls, state: Tree) -> Self:
        fields: Tree = {name: tuple(value) if isinstance(value, list) else value for name, value in state.items()}
        sizes = fields.pop("transformer", None)
        return cls(**fields, transformer=sizes and Transformer(**sizes))


def describe(folder: Path) -> Layout:
    """The layout of the backbone in `folder`."""
    try:
        config = json.loads((folder / CONFIG).read_bytes())
        if "architecture" in config:
            return _timm_layout(config)
        if config.get("model_type") == "dinov2" and not config.get("use_swiglu_ffn"):
            hidden = int(config["hidden_size"] * config["mlp_ratio"])
            return _with_preprocessing(_transformer_layout("dinov2", config | {"intermediate_size": hidden}), folder)
        if config.get("model_type") in ("siglip", "siglip_vision_model"):
            layout = _transformer_layout("siglip", _SIGLIP_BASE | config.get("vision_config", config))
            return _with_preprocessing(replace(layout, fixed_size=True, mean=(0.5,) * 3, std=(0.5,) * 3), folder)
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(
            f"The backbone's {CONFIG} or {PREPROCESSING} is damaged ({error!r}). Download it again."
        ) from None
    raise InputError(
        f"The backbone is a {config.get('model_type', 'model')} in neither timm's format, DINOv2's nor SigLIP's. "
        "Choose its timm version, such as resnet50.a1_in1k."
    )


def _transformer_layout(family: Literal["dinov2", "siglip"], config: Tree) -> Layout:
    depth = config["num_hidden_layers"]
    sizes = Transformer(
        patch=config["patch_size"],
        width=config["hidden_size"],
        hidden=config["intermediate_size"],
        depth=depth,
        heads=config["num_attention_heads"],
        eps=config["layer_norm_eps"],
    )
    # Earlier blocks know more of colour and texture than the last, and cost nothing to read.
    blocks = tuple(dict.fromkeys(max(1, quarters * depth // 4) for quarters in (4, 3, 2, 1)))
    token_block = max(1, 3 * depth // 4) if family == "dinov2" else None
    return Layout(family, config["image_size"], transformer=sizes, blocks=blocks, token_block=token_block)


def _with_preprocessing(layout: Layout, folder: Path) -> Layout:
    """A backbone for X-rays, for one, scales its pixels otherwise than the one that it was made from."""
    if not (folder / PREPROCESSING).is_file():
        return layout
    published = json.loads((folder / PREPROCESSING).read_bytes())
    if not published.get("do_normalize", True):
        return replace(layout, mean=(0.0,) * 3, std=(1.0,) * 3)
    mean, std = published.get("image_mean") or layout.mean, published.get("image_std") or layout.std
    return replace(layout, mean=_of_each_channel(mean), std=_of_each_channel(std))


def _of_each_channel(values: float | list[float] | tuple[float, ...]) -> tuple[float, ...]:
    listed = [values] if isinstance(values, int | float) else list(values)
    red, green, blue = listed * 3 if len(listed) == 1 else listed
    return float(red), float(green), float(blue)


def _timm_layout(config: Tree) -> Layout:
    published = config.get("pretrained_cfg", config)
    return Layout(
        "timm",
        side=published.get("input_size", (3, 224, 224))[-1],
        fixed_size=bool(published.get("fixed_input_size")),
        mean=tuple(published.get("mean", _IMAGENET_MEAN)),
        std=tuple(published.get("std", _IMAGENET_STD)),
        architecture=config["architecture"],
        arguments=config.get("model_args", {}),
    )
