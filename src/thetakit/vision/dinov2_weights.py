"""DINOv2's weights as NumPy arrays: read from the published file, and rounded to 8 bits."""

import math
from collections.abc import Mapping

import numpy as np

Weights = dict[str, np.ndarray]

# The matrices of a block, which hold nearly all the weights.
MATRICES = ("qkv", "mix", "widen", "narrow")
_PUBLISHED_LAYERS = {
    "norm1": ["norm1"],
    "qkv": [f"attention.attention.{part}" for part in ("query", "key", "value")],
    "mix": ["attention.output.dense"],
    "norm2": ["norm2"],
    "widen": ["mlp.fc1"],
    "narrow": ["mlp.fc2"],
}
_LARGEST_WEIGHT = 127
_CUBIC_SLOPE = -0.75


def from_published(published: Mapping[str, np.ndarray], depth: int) -> Weights:
    """The weights under the names that `Dinov2` gives them, from those of Hugging Face's transformers."""
    positions = published["embeddings.position_embeddings"][0].copy()
    positions[:1] += published["embeddings.cls_token"][0]
    weights = {"positions": positions}
    sources = {"patches": ["embeddings.patch_embeddings.projection"], "norm": ["layernorm"]}
    for number in range(depth):
        block, layer = f"blocks.{number}", f"encoder.layer.{number}"
        for name, parts in _PUBLISHED_LAYERS.items():
            sources[f"{block}.{name}"] = [f"{layer}.{part}" for part in parts]
        for half in (1, 2):
            weights[f"{block}.gain{half}"] = published[f"{layer}.layer_scale{half}.lambda1"]
    for name, parts in sources.items():
        for kind in ("weight", "bias"):
            weights[f"{name}.{kind}"] = np.concatenate([published[f"{part}.{kind}"] for part in parts])
    return {name: array.astype(np.float32, copy=False) for name, array in weights.items()}


def quantised(weights: Weights) -> Weights:
    """Each block's matrices as int8 `weight` and a `scale` an output. The rest stays in float32."""
    rounded = dict(weights)
    for name, matrix in weights.items():
        layer, _, kind = name.rpartition(".")
        if kind == "weight" and layer.endswith(MATRICES):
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
