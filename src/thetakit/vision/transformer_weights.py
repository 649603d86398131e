"""A vision transformer's weights as NumPy arrays: read from the published file, and rounded to 8 bits."""

import math
from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np
from safetensors import deserialize, safe_open

from thetakit.vision.layout import Layout

Weights = dict[str, np.ndarray]
_Read = Callable[[str], np.ndarray]

# The matrices that hold nearly all the weights.
_MATRICES = ("qkv", "proj", "fc1", "fc2")
# A block's layers, under the names that Hugging Face's transformers gives their parts.
_DINOV2_BLOCK = {
    "norm1": ["norm1"],
    "qkv": [f"attention.attention.{part}" for part in ("query", "key", "value")],
    "proj": ["attention.output.dense"],
    "norm2": ["norm2"],
    "fc1": ["mlp.fc1"],
    "fc2": ["mlp.fc2"],
}
_SIGLIP_BLOCK = {
    "norm1": ["layer_norm1"],
    "qkv": [f"self_attn.{part}_proj" for part in "qkv"],
    "proj": ["self_attn.out_proj"],
    "norm2": ["layer_norm2"],
    "fc1": ["mlp.fc1"],
    "fc2": ["mlp.fc2"],
}
_SIGLIP_HEAD = {"proj": ["attention.out_proj"], "norm2": ["layernorm"], "fc1": ["mlp.fc1"], "fc2": ["mlp.fc2"]}
_LARGEST_WEIGHT = 127
_CUBIC_SLOPE = -0.75


def published_weights(layout: Layout, file: Path) -> Weights:
    """Of the image network alone, in float32. One that is absent or of another shape is a KeyError or a ValueError."""
    read = _reader(file)
    weights = (_dinov2 if layout.family == "dinov2" else _siglip)(layout, read)
    if weights["patches.weight"].shape != (layout.width, 3, layout.sizes.patch, layout.sizes.patch):
        raise ValueError("its patches have another shape")
    return weights


def smoothed(weights: Weights, input_ranges: Mapping[str, np.ndarray]) -> Weights:
    """The same network in float32, made easier to round (SmoothQuant; Xiao and others, 2023).

    `input_ranges` are the largest inputs of some `qkv` and `fc1` layers, by channel. A few channels are far larger than
    the rest. Half of that is moved from the norm before the layer into the layer's matrix.
    """
    weights = dict(weights)
    for layer, ranges in input_ranges.items():
        norm, matrix = layer.replace("qkv", "norm1").replace("fc1", "norm2"), weights[f"{layer}.weight"]
        factors = np.sqrt((ranges + 1e-3) / (np.abs(matrix).max(axis=0) + 1e-6))
        weights[f"{layer}.weight"] = matrix * factors
        weights |= {name: weights[name] / factors for name in (f"{norm}.weight", f"{norm}.bias")}
    return weights


def quantised(weights: Weights) -> Weights:
    """Each block's matrices as int8 `weight` and a `scale` an output. The rest stays in float32."""
    rounded = dict(weights)
    for name, matrix in weights.items():
        layer, _, kind = name.rpartition(".")
        if kind == "weight" and layer.endswith(_MATRICES):
            rounded[name], rounded[f"{layer}.scale"] = _rounded(matrix)
    return rounded


def dequantised(weights: Weights) -> Weights:
    """The float32 weights that `quantised` ones stand for."""
    restored = {name: array for name, array in weights.items() if not name.endswith(".scale")}
    for name in weights.keys() - restored.keys():
        matrix = f"{name.removesuffix('.scale')}.weight"
        restored[matrix] = weights[matrix] * weights[name][:, None]
    return restored


def positions_for(table: np.ndarray, rows: int, columns: int) -> np.ndarray:
    """The class token's entry of the position table, then its square grid resized to `rows` × `columns`."""
    side = math.isqrt(len(table) - 1)
    grid = table[1:].reshape(side, side, -1).astype(np.float64)
    grid = _cubic(side, columns) @ np.tensordot(_cubic(side, rows), grid, axes=1)
    return np.concatenate([table[:1], grid.reshape(rows * columns, -1).astype(np.float32)])


def _reader(file: Path) -> _Read:
    """Gives a tensor in float32 by its name, whatever larger model the network was saved as a part of."""
    with safe_open(file, "numpy") as opened:
        types = {name: opened.get_slice(name).get_dtype() for name in opened.keys()}  # noqa: SIM118
    prefix = next((part for part in ("dinov2.", "vision_model.") if any(name.startswith(part) for name in types)), "")
    # NumPy has no bfloat16, which is the upper half of a float32.
    raw = dict(deserialize(file.read_bytes())) if "BF16" in types.values() else {}

    def read(name: str) -> np.ndarray:
        if types[name := prefix + name] == "BF16":
            halves = np.frombuffer(raw[name]["data"], "<u2").reshape(raw[name]["shape"])
            return (halves.astype(np.uint32) << 16).view(np.float32)
        # Each time anew, since all that was read stays in memory while the file is open.
        with safe_open(file, "numpy") as opened:
            return opened.get_tensor(name).astype(np.float32, copy=False)

    return read


def _dinov2(layout: Layout, read: _Read) -> Weights:
    positions = read("embeddings.position_embeddings")[0].copy()
    positions[:1] += read("embeddings.cls_token")[0]
    outer = {"patches": ["embeddings.patch_embeddings.projection"], "norm": ["layernorm"]}
    weights = {"positions": positions} | _layers(read, outer, "", "")
    for number in range(layout.sizes.depth):
        block, source = f"blocks.{number}.", f"encoder.layer.{number}."
        weights |= _layers(read, _DINOV2_BLOCK, source, block)
        weights |= {f"{block}gain{half}": read(f"{source}layer_scale{half}.lambda1") for half in (1, 2)}
    return weights


def _siglip(layout: Layout, read: _Read) -> Weights:
    outer = {"patches": ["embeddings.patch_embedding"], "norm": ["post_layernorm"]}
    weights = {"positions": read("embeddings.position_embedding.weight")} | _layers(read, outer, "", "")
    for number in range(layout.sizes.depth):
        weights |= _layers(read, _SIGLIP_BLOCK, f"encoder.layers.{number}.", f"blocks.{number}.")
    weights |= _layers(read, _SIGLIP_HEAD, "head.", "pooling.")
    # The pooling head attends with one learnt query, so its product with the keys' matrix is a constant.
    heads, width = layout.sizes.heads, layout.width
    to_query, to_keys, to_values = read("head.attention.in_proj_weight").reshape(3, heads, -1, width)
    query_bias, _, value_bias = read("head.attention.in_proj_bias").reshape(3, heads, -1)
    query = (to_query @ read("head.probe").ravel() + query_bias) / math.sqrt(width / heads)
    weights["pooling.queries"] = np.einsum("hd,hdw->hw", query, to_keys)
    return weights | {"pooling.values.weight": to_values, "pooling.values.bias": value_bias}


def _layers(read: _Read, parts_of: dict[str, list[str]], source: str, target: str) -> Weights:
    return {
        f"{target}{name}.{kind}": np.concatenate([read(f"{source}{part}.{kind}") for part in parts])
        for name, parts in parts_of.items()
        for kind in ("weight", "bias")
    }


def _rounded(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Whole numbers and a scale for each row, such that no processor's integer products can overflow.

    Without VNNI, x86 adds the products of two neighbouring inputs (up to 255) and weights in 16 bits, and saturates.
    That cannot happen if each weight, and the sum of each pair, is within ±128. It costs less precision than
    7-bit weights do, and every processor computes the same whole numbers.
    """
    pair_sums = matrix[:, 0:-1:2] + matrix[:, 1::2]
    reach = np.maximum(np.abs(matrix).max(axis=1), np.abs(pair_sums).max(axis=1))
    scale = np.where(reach > 0, reach / np.float32(_LARGEST_WEIGHT), np.float32(1))
    return np.rint(matrix / scale[:, None]).astype(np.int8), scale


def _cubic(old: int, new: int) -> np.ndarray:
    """The new × old matrix of bicubic resizing without antialiasing, with which DINOv2 was trained."""
    centres = (np.arange(new) + 0.5) * old / new - 0.5
    matrix = np.zeros((new, old))
    for offset in range(-1, 3):
        taps = np.floor(centres).astype(int) + offset
        distance, a = np.abs(centres - taps), _CUBIC_SLOPE
        near = (a + 2) * distance**3 - (a + 3) * distance**2 + 1
        far = a * (distance**3 - 5 * distance**2 + 8 * distance - 4)
        matrix[np.arange(new), taps.clip(0, old - 1)] += np.where(distance <= 1, near, far)
    return matrix
