"""A backbone's weights as arrays, and the engines that run them. DINOv2 on the CPU needs no torch."""

import hashlib
import json
import threading
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from functools import cached_property, lru_cache, partial
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Self

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file

from thetakit.core.errors import InputError
from thetakit.core.extras import require_torch
from thetakit.core.state import Tree
from thetakit.core.threads import parallel_map
from thetakit.vision.dinov2_graph import dinov2_graph
from thetakit.vision.dinov2_weights import Weights, from_published, quantised
from thetakit.vision.hub import CONFIG, DEFAULT_BACKBONE, WEIGHTS, locate, named_architecture
from thetakit.vision.layout import Layout, describe

if TYPE_CHECKING:
    import onnx

    from thetakit.core import onnx_runtime

Run = Callable[[np.ndarray], np.ndarray]

# In a narrower network, rounding the activations costs as much time as the integer products save.
_NARROWEST_FOR_INTEGERS = 128
_PIXELS_A_CPU_BATCH, _PIXELS_A_GPU_BATCH = 200_000, 3_000_000
_MOST_ENGINES_KEPT = 4


@dataclass(frozen=True)
class Engine:
    """One way to compute vectors from pixels of one size. Threads may call `run` side by side."""

    # Engines with one name give the same vectors, up to rounding.
    name: str
    batch_size: int
    # In which its vectors are kept. Half precision is far finer than 8-bit arithmetic.
    dtype: type[np.floating]
    run: Run


class Encoder:
    """Immutable, and shared between the fits that use one backbone. It holds no picture's vector."""

    def __init__(self, layout: Layout, weights: Weights) -> None:
        self.layout, self.weights = layout, weights
        self._lock = threading.Lock()
        self._runs: dict[tuple[str, int, int], Callable[..., np.ndarray]] = {}

    def __reduce__(self) -> tuple[type[Self], tuple[Layout, Weights]]:
        return type(self), (self.layout, self.weights)

    @property
    def is_quantised(self) -> bool:
        return "blocks.0.qkv.scale" in self.weights

    @property
    def rounds_activations(self) -> bool:
        return self.is_quantised and self.layout.arguments["width"] >= _NARROWEST_FOR_INTEGERS

    @property
    def plain_width(self) -> int | None:
        """How much of a vector is the class token and the mean patch token of the last block. None if all of it."""
        return 2 * self.layout.arguments["width"] if self.layout.taps else None

    @property
    def nested_widths(self) -> list[int | None]:
        """The parts of a vector that a head may read: the last block's alone, then with each further tap."""
        taps = len(self.layout.taps)
        return [3 * self.layout.arguments["width"] * count for count in range(1, taps + 1)] if taps else [None]

    @cached_property
    def digest(self) -> bytes:
        digest = hashlib.sha256(json.dumps(asdict(self.layout), sort_keys=True).encode())
        for name in sorted(self.weights):
            digest.update(name.encode())
            digest.update(np.ascontiguousarray(self.weights[name]).data)
        return digest.digest()

    def engine(self, height: int, width: int, device: str = "cpu", exact: bool = False) -> Engine:
        """`exact` keeps the activations in float32. Nothing is built before the engine first runs."""
        if device != "cpu":
            run = partial(self._run, device, height, width)
            return Engine("half", max(1, _PIXELS_A_GPU_BATCH // (height * width)), np.float32, run)
        if not self.is_quantised:
            run = partial(self._run, "cpu", height, width)
            return Engine("float", max(1, _PIXELS_A_CPU_BATCH // (height * width)), np.float32, run)
        # One picture a call, and a thread a core: it is quicker than batches, and no vector depends on its batch.
        if self.rounds_activations and not exact:
            return Engine("integer", 1, np.float16, partial(self._run, "integer", height, width))
        return Engine("float", 1, np.float32, partial(self._run, "float", height, width))

    def patch_tokens(self, pixels: np.ndarray) -> np.ndarray:
        """Of a quantised DINOv2: N × rows × columns × taps × width."""
        _, height, width, _ = pixels.shape
        patch = self.layout.arguments["patch"]
        way = "integer" if self.rounds_activations else "float"
        run = partial(self._run, way, height, width, output="tokens")
        tokens = np.concatenate(parallel_map(run, pixels[:, None]))
        return (
            tokens[:, :, 1:].swapaxes(1, 2).reshape(len(pixels), height // patch, width // patch, -1, tokens.shape[3])
        )

    def graph(self, height: int, width: int) -> "onnx.ModelProto":
        """In float32, and with standard operators only."""
        import onnx

        return onnx.load_from_string(dinov2_graph(self.layout, self.weights, height, width, integer=False))

    def saved_state(self) -> Tree:
        return {"layout": asdict(self.layout), "weights": self.weights}

    @classmethod
    def from_state(cls, state: Tree) -> Self:
        return cls(Layout(**state["layout"]), state["weights"])

    def _run(self, way: str, height: int, width: int, pixels: np.ndarray, **options: str) -> np.ndarray:
        with self._lock:
            if (way, height, width) not in self._runs:
                if len(self._runs) >= _MOST_ENGINES_KEPT:
                    del self._runs[next(iter(self._runs))]
                self._runs[way, height, width] = self._started(way, height, width)
            run = self._runs[way, height, width]
        return run(pixels, **options)

    def _started(self, way: str, height: int, width: int) -> Callable[..., np.ndarray]:
        """`way` is "integer" or "float" on ONNX Runtime, or else a device of torch's."""
        if way in ("integer", "float"):
            integer = way == "integer"
            session = _session(dinov2_graph(self.layout, self.weights, height, width, integer), optimised=not integer)
            return lambda pixels, output="vectors": session.run([output], {"pixels": np.ascontiguousarray(pixels)})[0]
        return torch_side().runner(self.layout, self.weights, height, width, way)


def torch_side() -> ModuleType:
    """What runs timm's backbones, and any backbone on a GPU. It lies in `neural`, as all that needs torch does."""
    require_torch("A backbone from timm or on a GPU")
    return import_module("thetakit.neural.backbones")


def load_encoder(backbone: object = None, rounded: bool = True) -> Encoder:
    """From a folder, a Hugging Face repository or a timm name. The default is DINOv2-small, `rounded` to 8 bits."""
    name = str(backbone or DEFAULT_BACKBONE)
    folder = locate(name)
    stamps = [(file.resolve(), file.stat().st_mtime_ns) for file in (folder / CONFIG, folder / WEIGHTS)]
    return _loaded(folder, tuple(stamps), rounded, named_architecture(name))


@lru_cache(maxsize=1)
def _loaded(folder: Path, stamps: tuple[tuple[Path, int], ...], rounded: bool, architecture: str | None) -> Encoder:
    layout = describe(folder)
    try:
        if layout.family == "timm":
            layout = replace(layout, architecture=architecture or layout.architecture)
            return Encoder(layout, torch_side().timm_weights(layout, folder / WEIGHTS))
        weights = from_published(load_file(folder / WEIGHTS), layout.arguments["depth"])
        patch, width = layout.arguments["patch"], layout.arguments["width"]
        if weights["patches.weight"].shape != (width, 3, patch, patch):
            raise ValueError("its patches have another shape")
        return Encoder(layout, quantised(weights) if rounded else weights)
    except InputError:
        raise
    except (SafetensorError, KeyError, TypeError, ValueError) as error:
        cause = " ".join(repr(error).split())[:200]
        raise InputError(
            f"The backbone's {WEIGHTS} does not match its {CONFIG} ({cause}). Download both again."
        ) from None


def _session(model: bytes, optimised: bool) -> "onnx_runtime.InferenceSession":
    from thetakit.core import onnx_runtime

    options = onnx_runtime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.log_severity_level = 3
    if not optimised:
        # The integer graph is fused already, and the runtime's own fusions only slow it down.
        options.graph_optimization_level = onnx_runtime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnx_runtime.InferenceSession(model, options, ["CPUExecutionProvider"])
