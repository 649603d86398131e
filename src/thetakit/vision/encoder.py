"""A backbone's weights as arrays, and the engines that run them. DINOv2 and SigLIP on the CPU need no torch."""

import hashlib
import json
import threading
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property, lru_cache, partial
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import NamedTuple, Self

import numpy as np
from PIL import Image
from safetensors import SafetensorError

from thetakit.core.errors import InputError, warn
from thetakit.core.extras import require_torch
from thetakit.core.state import Tree
from thetakit.export.graph import Graph
from thetakit.vision.hub import CONFIG, DEFAULT_BACKBONE, WEIGHTS, locate, named_architecture
from thetakit.vision.layout import Layout, describe
from thetakit.vision.transformer_graph import write_backbone
from thetakit.vision.transformer_weights import Weights, published_weights, quantised, smoothed

# In a narrower network, rounding the activations costs as much time as the integer products save.
_NARROWEST_FOR_INTEGERS = 128
_PIXELS_A_CPU_BATCH, _PIXELS_A_GPU_BATCH = 200_000, 3_000_000
_MOST_ENGINES_KEPT = 4
# Rounding a layer's input to 8 bits moves its output by a few percent. A faulty kernel is off by far more.
_LARGEST_ROUNDING_ERROR = 0.25
# One for each of the two operators that multiply whole numbers.
_CHECKED_LAYERS = ("blocks.0.qkv", "blocks.0.fc1")


class Output(NamedTuple):
    """What a backbone gives for N pictures."""

    pooled: np.ndarray
    # N × patches × width, of the layout's `token_block`.
    tokens: np.ndarray | None = None
    # N × patches × width for each pooled block. Only ONNX Runtime gives them.
    patches: tuple[np.ndarray, ...] = ()


Run = Callable[[np.ndarray], Output]


@dataclass(frozen=True)
class Engine:
    """One way to compute features from uint8 pixels of one size. Threads may call `run` side by side."""

    # Engines with one name give the same features, up to rounding.
    name: str
    batch_size: int
    run: Run
    # In which its features and tokens are kept. These are far finer than the engine's own arithmetic.
    dtype: type[np.floating] = np.float32
    token_dtype: type[np.number] = np.float32


class Encoder:
    """Immutable, and shared between the fits that use one backbone. It holds no picture's features."""

    def __init__(self, layout: Layout, weights: Weights) -> None:
        self.layout, self.weights = layout, weights
        self._lock = threading.Lock()
        self._runs: dict[tuple[str, int, int], Run] = {}

    def __reduce__(self) -> tuple[type[Self], tuple[Layout, Weights]]:
        return type(self), (self.layout, self.weights)

    @property
    def is_quantised(self) -> bool:
        """Whether it runs on ONNX Runtime."""
        return "blocks.0.qkv.scale" in self.weights

    @property
    def rounds_activations(self) -> bool:
        return self.is_quantised and self.layout.width >= _NARROWEST_FOR_INTEGERS

    @cached_property
    def digest(self) -> bytes:
        digest = hashlib.sha256(json.dumps(asdict(self.layout), sort_keys=True).encode())
        for name in sorted(self.weights):
            digest.update(name.encode())
            digest.update(np.ascontiguousarray(self.weights[name]).data)
        return digest.digest()

    def plain(self, pooled: np.ndarray) -> np.ndarray:
        """The usual vectors among `pooled` features: the last block's class token and mean patch token."""
        return pooled[:, : 2 * self.layout.width] if self.layout.blocks else pooled

    def engine(self, height: int, width: int, device: str = "cpu", exact: bool = False) -> Engine:
        """`exact` keeps the activations in float32. Nothing is built before the engine first runs."""
        # SigLIP exists only as an ONNX graph.
        if device != "cpu" and self.layout.family != "siglip":
            batch = max(1, _PIXELS_A_GPU_BATCH // (height * width))
            return Engine("half", batch, partial(self._run, device, height, width), np.float32, np.int8)
        if not self.is_quantised:
            batch = max(1, _PIXELS_A_CPU_BATCH // (height * width))
            return Engine("float", batch, partial(self._run, "cpu", height, width))
        # One picture a call, and a thread a core: it is quicker than batches, and no vector depends on its batch.
        if self.rounds_activations and not exact:
            return Engine("integer", 1, partial(self._run, "integer", height, width), np.float16, np.int8)
        return Engine("float", 1, partial(self._run, "float", height, width))

    def saved_state(self) -> Tree:
        return {"layout": asdict(self.layout), "weights": self.weights}

    @classmethod
    def from_state(cls, state: Tree) -> Self:
        return cls(Layout.from_state(state["layout"]), state["weights"])

    def _run(self, way: str, height: int, width: int, pixels: np.ndarray) -> Output:
        with self._lock:
            if (way, height, width) not in self._runs:
                if len(self._runs) >= _MOST_ENGINES_KEPT:
                    del self._runs[next(iter(self._runs))]
                self._runs[way, height, width] = self._started(way, height, width)
            run = self._runs[way, height, width]
        return run(pixels)

    def _started(self, way: str, height: int, width: int) -> Run:
        """`way` is "integer" or "float" on ONNX Runtime, or else a device of torch's."""
        if way not in ("integer", "float"):
            return torch_side().runner(self.layout, self.weights, height, width, way)
        if way == "float":
            return _Session(self, height, width, integer=False)
        if (session := _Session(self, height, width, integer=True, watched=_CHECKED_LAYERS)).multiplies_rightly():
            return session
        warn(
            "integer-engine",
            "ONNX Runtime's 8-bit products give wrong answers on this processor, so the backbone runs in 32 bits, "
            "which is slower. A newer ONNX Runtime may mend that.",
        )
        return _Session(self, height, width, integer=False)


class _Session:
    """A backbone at one size on ONNX Runtime. With `integer`, the products of the `watched` layers can be read."""

    def __init__(self, encoder: Encoder, height: int, width: int, integer: bool, watched: Sequence[str] = ()) -> None:
        from thetakit.core import onnx_runtime

        self._encoder, self._size, self._watched = encoder, (height, width), watched
        graph = Graph(real=np.float32, batch=1)
        pixels = graph.cast(graph.input("pixels", np.uint8, height, width, 3), np.float32)
        outputs = write_backbone(graph, encoder.layout, encoder.weights, pixels, height, width, integer)
        graph.output("pooled", outputs.pooled, np.float32, None)
        by_patch = {f"patches{number}": value for number, value in enumerate(outputs.patches)}
        if outputs.tokens is not None:
            by_patch["tokens"] = outputs.tokens
        self._results = ["pooled", *by_patch]
        for layer in watched:
            by_patch[f"{layer}.input"], by_patch[f"{layer}.output"] = outputs.products[layer]
        for name, value in by_patch.items():
            graph.output(name, value, np.float32, None, None)
        options = onnx_runtime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        options.log_severity_level = 3
        if integer:
            # The graph is fused already, and the runtime's own fusions only slow it down.
            options.graph_optimization_level = onnx_runtime.GraphOptimizationLevel.ORT_DISABLE_ALL
        self._session = onnx_runtime.InferenceSession(graph.serialised(), options, ["CPUExecutionProvider"])

    def __call__(self, pixels: np.ndarray) -> Output:
        pooled, *patches = self._session.run(self._results, {"pixels": np.ascontiguousarray(pixels)})
        tokens = patches.pop() if "tokens" in self._results else None
        return Output(pooled, tokens, tuple(patches))

    def products(self, pixels: np.ndarray) -> dict[str, tuple[np.ndarray, np.ndarray]]:
        """The input and the output of each watched layer, as tokens × channels."""
        names = [f"{layer}.{side}" for layer in self._watched for side in ("input", "output")]
        found = [result[0] for result in self._session.run(names, {"pixels": pixels})]
        return dict(zip(self._watched, zip(found[::2], found[1::2], strict=True), strict=True))

    def multiplies_rightly(self) -> bool:
        """Whether the 8-bit layers give NumPy's answer. The runtime picks other kernels for each kind of processor."""
        for layer, (given, result) in self.products(_noise(*self._size, grain=20)).items():
            matrix, scale, bias = (
                self._encoder.weights[f"{layer}.{kind}"][: result.shape[1]] for kind in ("weight", "scale", "bias")
            )
            product = given @ matrix.T.astype(np.float32) * scale
            if not np.linalg.norm(result - bias - product) <= _LARGEST_ROUNDING_ERROR * np.linalg.norm(product):
                return False
        return True


def _rounded(layout: Layout, weights: Weights) -> Weights:
    """SigLIP's outliers lie in the same channels whatever the picture, so blurred noise shows where to smooth them."""
    if layout.family != "siglip":
        return quantised(weights)
    layers = [f"blocks.{number}.{name}" for number in range(layout.sizes.depth) for name in ("qkv", "fc1")]
    session = _Session(Encoder(layout, quantised(weights)), layout.side, layout.side, integer=True, watched=layers)
    ranges = dict.fromkeys(layers, np.zeros(layout.width, np.float32))
    for grain in (2, 6, 20, 100):
        for layer, (given, _) in session.products(_noise(layout.side, layout.side, grain)).items():
            ranges[layer] = np.maximum(ranges[layer], np.abs(given).max(axis=0))
    return quantised(smoothed(weights, ranges))


def _noise(height: int, width: int, grain: int) -> np.ndarray:
    """A batch of one picture, of `grain` × `grain` random colours that run into one another."""
    colours = np.random.default_rng(grain).integers(256, size=(grain, grain, 3), dtype=np.uint8)
    return np.asarray(Image.fromarray(colours).resize((width, height), Image.Resampling.BICUBIC))[None]


def torch_side() -> ModuleType:
    """What runs timm's backbones, and a backbone on a GPU. It lies in `neural`, as all that needs torch does."""
    require_torch("A backbone from timm or on a GPU")
    return import_module("thetakit.neural.backbones")


def load_encoder(backbone: object = None, rounded: bool = True) -> Encoder:
    """From a folder, a Hugging Face repository or a timm name. The default is DINOv2-small, `rounded` to 8 bits."""
    name = str(backbone or DEFAULT_BACKBONE)
    folder = locate(name)
    stamps = [(file.resolve(), file.stat().st_mtime_ns) for file in (*folder.glob("*.json"), folder / WEIGHTS)]
    return _loaded(folder, tuple(sorted(stamps)), rounded, named_architecture(name))


# A job may use two: the default one finds related pictures, whichever else learns.
@lru_cache(maxsize=2)
def _loaded(folder: Path, stamps: tuple[tuple[Path, int], ...], rounded: bool, architecture: str | None) -> Encoder:
    layout = describe(folder)
    try:
        if layout.family == "timm":
            layout = replace(layout, architecture=architecture or layout.architecture)
            return Encoder(layout, torch_side().timm_weights(layout, folder / WEIGHTS))
        weights = published_weights(layout, folder / WEIGHTS)
        return Encoder(layout, _rounded(layout, weights) if rounded else weights)
    except InputError:
        raise
    except (SafetensorError, KeyError, TypeError, ValueError) as error:
        cause = " ".join(repr(error).split())[:200]
        raise InputError(
            f"The backbone's {WEIGHTS} does not match its {CONFIG} ({cause}). Download both again."
        ) from None
