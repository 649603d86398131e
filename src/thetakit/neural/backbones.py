"""A pretrained network in torch, from pixels to vectors, with the preprocessing that its weights expect."""

import math
import threading
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn import functional

from thetakit.core.errors import InputError
from thetakit.neural._device import training_device as training_device
from thetakit.neural._nets.dinov2 import Dinov2
from thetakit.neural._nets.pixel_net import PixelNet
from thetakit.neural._training.session import loading_session, torch_session
from thetakit.vision.encoder import Output
from thetakit.vision.hub import DEFAULT_BACKBONE
from thetakit.vision.layout import Layout
from thetakit.vision.transformer_weights import Weights, dequantised, positions_for

# What timm would take as an instruction to open other files.
_LOADING_ARGUMENTS = ("pretrained", "checkpoint", "cache_dir")
_USUAL_STRIDE = 32


class Backbone(PixelNet):
    """Maps grey or colour N×`height`×`width`×C pixels to vectors. It is frozen, and has its own copy of the weights."""

    down: Tensor
    across: Tensor

    def __init__(self, layout: Layout, weights: Weights, height: int, width: int) -> None:
        size = (layout.side, layout.side) if layout.fixed_size else (height, width)
        # The random numbers that go into the first weights are not the caller's to lose.
        with loading_session():
            if layout.family == "dinov2":
                rows, columns = (side // layout.sizes.patch for side in size)
                weights = dequantised(weights) | {"positions": positions_for(weights["positions"], rows, columns)}
                body: nn.Module = Dinov2(layout, rows * columns)
            else:
                body = _timm_network(layout)
        body.load_state_dict({name: torch.tensor(array) for name, array in weights.items()})
        if layout.family == "timm":
            size = _size_taken(body.eval(), size, layout.side)
        super().__init__(body, 3)
        # As matrices, which ONNX can hold where it has no operator for antialiasing.
        self.resizes = size != (height, width)
        for name, old, new in zip(("down", "across"), (height, width), size, strict=True):
            self.register_buffer(name, _resizing(old, new, max(height, width) > max(size)), persistent=False)
        self.standardise_by(255 * np.array(layout.mean), 255 * np.array(layout.std))
        self.eval().requires_grad_(False)

    def forward(self, pixels: Tensor) -> Tensor:
        return self.pooled_and_tokens(pixels)[0]

    def pooled_and_tokens(self, pixels: Tensor) -> tuple[Tensor, Tensor | None]:
        images = self.standardised(pixels)
        if self.resizes:
            images = self.down @ images @ self.across.T
        return self.body.pooled_and_tokens(images) if isinstance(self.body, Dinov2) else (self.body(images), None)


class PretrainedNet(nn.Module):
    """A backbone and a linear head of outputs × (1 + features) `weights`."""

    def __init__(self, backbone: Backbone, weights: np.ndarray) -> None:
        super().__init__()
        self.backbone, self.head = backbone, nn.utils.skip_init(nn.Linear, weights.shape[1] - 1, len(weights))
        self.head.load_state_dict({"weight": torch.tensor(weights[:, 1:]), "bias": torch.tensor(weights[:, 0])})
        self.eval().requires_grad_(False)

    def forward(self, pixels: Tensor) -> Tensor:
        return self.head(self.backbone(pixels))


class BatchRunner:
    """Embeds one batch at a time on a device, in half precision on a GPU. Other threads decode meanwhile."""

    def __init__(self, backbone: Backbone, device: str) -> None:
        self._device, self._lock = torch.device(device), threading.Lock()
        self._backbone = backbone.to(self._device)

    def __call__(self, pixels: np.ndarray) -> Output:
        halved = self._device.type != "cpu"
        with (
            self._lock,
            torch_session(),
            torch.no_grad(),
            torch.autocast(self._device.type, torch.float16, enabled=halved),
        ):
            pooled, tokens = self._backbone.pooled_and_tokens(torch.tensor(pixels, device=self._device))
            return Output(pooled.float().cpu().numpy(), None if tokens is None else tokens.float().cpu().numpy())


def runner(layout: Layout, weights: Weights, height: int, width: int, device: str) -> BatchRunner:
    return BatchRunner(Backbone(layout, weights, height, width), device)


def timm_repository(name: str) -> str:
    import timm

    try:
        config = timm.get_pretrained_cfg(name)
    except RuntimeError:  # A tag that this version of timm does not know.
        config = None
    if config is not None and config.hf_hub_id:
        return config.hf_hub_id
    if "." in name:
        return f"timm/{name}"
    raise InputError(
        f"The backbone {name} is neither a folder nor a timm model with weights. "
        f"Try {DEFAULT_BACKBONE} or resnet18.a1_in1k."
    )


def timm_weights(layout: Layout, file: Path) -> Weights:
    """The published weights without their head. One that is absent or of another shape is a KeyError or ValueError."""
    with loading_session():
        expected, published = _timm_network(layout).state_dict(), load_file(file)
    for name, tensor in expected.items():
        if published[name].shape != tensor.shape:
            raise ValueError(f"{name} has another shape")
    return {name: published[name].to(tensor.dtype).numpy() for name, tensor in expected.items()}


def _size_taken(network: nn.Module, size: tuple[int, int], published_side: int) -> tuple[int, int]:
    """`size`, else the next whole strides, else the published size. Configs do not say which sizes a network takes."""
    published = published_side, published_side
    height, width = (_USUAL_STRIDE * math.ceil(side / _USUAL_STRIDE) for side in size)
    for candidate in (size, (height, width)):
        if candidate == published:
            break
        try:
            with torch.no_grad():
                network(torch.zeros(1, 3, *candidate))
            return candidate
        except (RuntimeError, AssertionError, ValueError) as error:
            # The size must depend on the network alone, or a run would predict otherwise on another machine.
            if "memory" in str(error):
                raise
    return published


def _resizing(old: int, new: int, antialias: bool) -> Tensor:
    """The new × old matrix of bicubic resizing."""
    return functional.interpolate(torch.eye(old)[None, None], (new, old), mode="bicubic", antialias=antialias)[0, 0]


def _timm_network(layout: Layout) -> nn.Module:
    import timm

    name, arguments = layout.architecture, dict(layout.arguments)
    if ":" in name or not timm.is_model(name) or any(key.startswith(_LOADING_ARGUMENTS) for key in arguments):
        raise InputError(f"timm {timm.__version__} cannot build the backbone {name!r} from its config. Upgrade timm.")
    arguments["num_classes"] = 0
    return timm.create_model(name, **arguments)
