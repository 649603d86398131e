"""A pretrained VGG or ResNet without its head, from a name, a folder or a weights file."""

import json
from pathlib import Path
from typing import Any, cast

import timm
import torch
from safetensors.torch import load_file
from timm.models import VGG, ResNet

from thetakit.core.errors import InputError
from thetakit.vision.hub import CONFIG, WEIGHTS, locate

_FILE_SUFFIXES = (".safetensors", ".pth", ".pt", ".bin")
# A bare file does not name its architecture, so its keys are compared with these.
_FILE_ARCHITECTURES = ("resnet18", "resnet34", "resnet50", "vgg16", "vgg19", "resnet101", "resnet152")
_HEADS = ("fc.", "head.", "pre_logits.", "classifier.")
_ALTERNATIVES = (
    f"Give --backbone a weights file, or a folder with {CONFIG} and {WEIGHTS} copied from another machine, "
    "or set HF_ENDPOINT to a mirror."
)

State = dict[str, torch.Tensor]


def load_pretrained(backbone: str) -> tuple[VGG | ResNet, dict[str, object]]:
    """The timm model, and the preprocessing that its weights were trained with."""
    path = Path(backbone).expanduser()
    preprocessing: dict[str, object]
    if path.is_file() or (path.suffix.lower() in _FILE_SUFFIXES and not path.is_dir()):
        state, preprocessing = _read_state(path), {}
        candidates = map(_empty_model, _FILE_ARCHITECTURES)
        wanted = f"any of {', '.join(_FILE_ARCHITECTURES)} as timm or torchvision saves them"
    else:
        if not path.is_dir() and timm.is_model(backbone):
            _empty_model(backbone)  # Refuses another family before it is downloaded.
        folder = locate(backbone, _ALTERNATIVES)
        architecture, preprocessing = _read_config(folder / CONFIG, backbone)
        candidates = map(_empty_model, [architecture])
        state, wanted = _read_state(folder / WEIGHTS), architecture
    for model in candidates:
        if _shapes(_body(model.state_dict())) == _shapes(state):
            model.load_state_dict(state, strict=False, assign=True)
            return model.eval().requires_grad_(False), cast(dict[str, object], model.pretrained_cfg) | preprocessing
    raise InputError(f"The weights in {backbone} do not fit {wanted}. Choose another --backbone.")


def _empty_model(architecture: str) -> VGG | ResNet:
    """On the meta device, which spares the half gigabyte of VGG's head and leaves no random weights to run on."""
    with torch.device("meta"):
        model = timm.create_model(architecture) if timm.is_model(architecture) else None
    if not isinstance(model, VGG | ResNet):
        raise _other_family(architecture)
    return model


def _other_family(name: str) -> InputError:
    return InputError(f"Style transfer needs a VGG or a ResNet from timm, and {name} is neither. Try resnet18.")


def _read_config(path: Path, backbone: str) -> tuple[str, dict[str, object]]:
    try:
        config = json.loads(path.read_bytes())
        return str(config["architecture"]), dict(config.get("pretrained_cfg", {}))
    except KeyError:
        raise _other_family(backbone) from None
    except (TypeError, ValueError) as error:
        raise InputError(f"{path} is not a timm configuration: {error}. Copy it again.") from None


def _read_state(path: Path) -> State:
    if not path.is_file():
        raise InputError(f"There is no weights file {path}. Check the path given to --backbone.")
    try:
        is_safetensors = path.suffix.lower() == ".safetensors"
        saved: Any = load_file(path) if is_safetensors else torch.load(path, map_location="cpu", weights_only=True)
        state = {name: value.float() for name, value in _body(saved.get("state_dict", saved)).items()}
    # The two loaders raise many kinds of error for a damaged file.
    except Exception:
        raise InputError(
            f"{path} cannot be read as weights: it is damaged, or holds more than a state dict. "
            "Give a .safetensors file, or one written by torch.save(model.state_dict(), ...)."
        ) from None
    if not all(value.isfinite().all() for value in state.values()):
        raise InputError(f"{path} holds NaN or infinite weights. Choose another --backbone.")
    return state


def _body(state: State) -> State:
    return {name: value for name, value in state.items() if not name.startswith(_HEADS) and "num_batches" not in name}


def _shapes(state: State) -> dict[str, torch.Size]:
    return {name: value.shape for name, value in state.items()}
