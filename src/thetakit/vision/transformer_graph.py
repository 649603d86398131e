"""DINOv2 and SigLIP as ONNX graphs, written straight from their 8-bit weights."""

from dataclasses import dataclass

import numpy as np

from thetakit.export.graph import RUNTIME, Graph
from thetakit.vision.layout import TOKEN_STEP, Layout
from thetakit.vision.transformer_weights import Weights, positions_for


@dataclass(frozen=True)
class Outputs:
    """The names of a backbone's results in its graph."""

    # N × features.
    pooled: str
    # N × patches × width, for an attention head. None where the layout has no block for one.
    tokens: str | None
    # For each pooled block, the N × patches × width tokens that were pooled.
    patches: list[str]
    # The input and the output of each layer that multiplies whole numbers. Of `qkv`, the output is the queries.
    products: dict[str, tuple[str, str]]


def write_backbone(
    graph: Graph, layout: Layout, weights: Weights, pixels: str, height: int, width: int, integer: bool = False
) -> Outputs:
    """`pixels` are N×`height`×`width`×3 values from 0 to 255, in float32.

    With `integer`, activations are rounded to 8 bits too. That is twice as quick, and needs ONNX Runtime's own
    operators. One scale would serve a whole batch, so N must then be 1.
    """
    network = _Network(graph, layout, weights, integer)
    tokens, after = network.embedded(pixels, height, width), {}
    for number in range(max(layout.blocks)):
        after[number + 1] = tokens = network.block(tokens, f"blocks.{number}")
    groups, patches = zip(*(network.pooled(after[number]) for number in layout.blocks), strict=True)
    pooled = graph("Flatten", graph("Concat", *(group for of_block in groups for group in of_block), axis=2))
    attended = None if layout.token_block is None else network.in_steps(after[layout.token_block])
    return Outputs(pooled, attended, list(patches), network.products)


class _Network:
    """Each method adds nodes, and returns the name of their result."""

    def __init__(self, graph: Graph, layout: Layout, weights: Weights, integer: bool) -> None:
        self._graph, self._layout, self._weights, self._integer = graph, layout, weights, integer
        self._is_siglip = layout.family == "siglip"
        self.products: dict[str, tuple[str, str]] = {}

    def embedded(self, pixels: str, height: int, width: int) -> str:
        graph, weights, patch = self._graph, self._weights, self._layout.sizes.patch
        rows, columns = height // patch, width // patch
        mean, std = (np.float32(255) * np.array(values, np.float32) for values in (self._layout.mean, self._layout.std))
        if height % patch or width % patch:
            pixels = graph("Slice", pixels, [0, 0], [rows * patch, columns * patch], [1, 2])
        strips = graph("Reshape", pixels, [0, rows, patch, columns, 3 * patch])
        patches = graph("Reshape", graph("Transpose", strips, perm=[0, 1, 3, 2, 4]), [0, rows * columns, -1])
        # Standardising the pixels is folded into the projection, and its offset into the position table.
        projection = weights["patches.weight"].transpose(2, 3, 1, 0) / std[:, None]
        offset = weights["patches.bias"] - mean @ projection.sum(axis=(0, 1), dtype=float)
        tokens = graph("MatMul", patches, projection.reshape(3 * patch**2, -1))
        if self._is_siglip:
            return graph("Add", tokens, (weights["positions"] + offset).astype(np.float32))
        positions = positions_for(weights["positions"], rows, columns)
        positions[1:] += offset
        # The class token starts as its entry in the position table.
        return graph("Add", graph("Pad", tokens, [0, 1, 0, 0, 0, 0]), positions)

    def block(self, tokens: str, block: str) -> str:
        attention = self._attention_of_one if self._integer else self._attention
        attended = attention(self._norm(tokens, f"{block}.norm1"), f"{block}.qkv")
        projected = self._linear(attended, f"{block}.proj", self._weights.get(f"{block}.gain1", 1.0))
        return self._with_mlp(self._graph("Add", tokens, projected), block)

    def pooled(self, tokens: str) -> tuple[list[str], str]:
        """N × 1 × width for each of `POOLINGS`, and the patch tokens that they come from."""
        graph, normed = self._graph, self._norm(tokens, "norm")
        patches = self._patches(normed)
        summary = self._pooling_head(normed) if self._is_siglip else graph("Slice", normed, [0], [1], [1])
        mean = graph("ReduceMean", patches, [1])
        centred = graph("Sub", patches, mean)
        deviation = graph("Sqrt", graph("ReduceMean", graph("Mul", centred, centred), [1]))
        return [summary, mean, deviation, graph("ReduceMax", patches, [1]), graph("ReduceMin", patches, [1])], patches

    def in_steps(self, tokens: str) -> str:
        """The patch tokens, each standardised, in units of `TOKEN_STEP` and within the range of 8 bits."""
        gain = np.full(self._layout.width, 1 / TOKEN_STEP, np.float32)
        steps = self._graph("LayerNormalization", self._patches(tokens), gain, 0 * gain, epsilon=self._epsilon)
        return self._graph("Clip", steps, np.float32(-127), np.float32(127))

    @property
    def _epsilon(self) -> float:
        return float(self._layout.sizes.eps)

    def _patches(self, tokens: str) -> str:
        return tokens if self._is_siglip else self._graph("Slice", tokens, [1], [2**31 - 1], [1])

    def _norm(self, tokens: str, layer: str) -> str:
        gain, bias = self._weights[f"{layer}.weight"], self._weights[f"{layer}.bias"]
        return self._graph("LayerNormalization", tokens, gain, bias, epsilon=self._epsilon)

    def _with_mlp(self, tokens: str, block: str) -> str:
        graph, gain = self._graph, self._weights.get(f"{block}.gain2", 1.0)
        hidden = self._gelu(self._linear(self._norm(tokens, f"{block}.norm2"), f"{block}.fc1"))
        return graph("Add", tokens, self._linear(hidden, f"{block}.fc2", gain))

    def _pooling_head(self, tokens: str) -> str:
        """SigLIP's stand-in for a class token: N × 1 × width."""
        graph, weights = self._graph, self._weights
        logits = graph("Transpose", graph("MatMul", tokens, weights["pooling.queries"].T), perm=[0, 2, 1])
        mixed = graph("MatMul", graph("Softmax", logits), tokens)
        values = graph("MatMul", graph("Unsqueeze", mixed, [2]), weights["pooling.values.weight"].mT)
        attended = graph("Add", graph("Reshape", values, [0, 1, -1]), weights["pooling.values.bias"].ravel())
        return self._with_mlp(self._linear(attended, "pooling.proj"), "pooling")

    def _linear(self, inputs: str, layer: str, gain: np.ndarray | float = 1.0) -> str:
        graph, matrix = self._graph, self._weights[f"{layer}.weight"].T
        scale, bias = gain * self._weights[f"{layer}.scale"], gain * self._weights[f"{layer}.bias"]
        if self._integer and self._is_siglip and layer.endswith("fc2"):
            # A few of SigLIP's tokens are a thousand times the size of the others here. One scale for all would round
            # the others to zero, so each token is first divided by its largest value, which GELU keeps above -0.2.
            largest = graph("Max", graph("ReduceMax", inputs, [2]), np.float32(0.2))
            shrunk = graph("Mul", inputs, graph("Reciprocal", largest))
            product = graph(f"{RUNTIME}.DynamicQuantizeMatMul", shrunk, matrix, scale)
            return graph("Add", graph("Mul", product, largest), bias)
        if self._integer:
            self.products[layer] = inputs, graph(f"{RUNTIME}.DynamicQuantizeMatMul", inputs, matrix, scale, "", bias)
            return self.products[layer][1]
        # A runtime folds these into a constant. It would take DequantizeLinear as leave to round the activations.
        # OpenCV wants the scales as a row.
        restored = graph("Mul", graph.cast(matrix, np.float32), scale[None])
        return graph("Add", graph("MatMul", inputs, restored), bias)

    def _attention(self, tokens: str, layer: str) -> str:
        graph, heads, width = self._graph, self._layout.sizes.heads, self._layout.width
        projected = self._linear(tokens, layer)
        by_head = graph("Transpose", graph("Reshape", projected, [0, 0, 3 * heads, -1]), perm=[0, 2, 1, 3])
        query, key, value = (graph("Slice", by_head, [at * heads], [(at + 1) * heads], [1]) for at in range(3))
        products = graph("MatMul", query, graph("Transpose", key, perm=[0, 1, 3, 2]))
        shares = graph("Softmax", graph("Mul", products, np.float32((width // heads) ** -0.5)))
        mixed = graph("Transpose", graph("MatMul", shares, value), perm=[0, 2, 1, 3])
        return graph("Reshape", mixed, [0, 0, width])

    def _attention_of_one(self, tokens: str, layer: str) -> str:
        """For one picture. The products read tokens × heads × numbers in place, which saves a tenth of a pass."""
        graph, heads, width = self._graph, self._layout.sizes.heads, self._layout.width
        rounded, step, zero = graph.several(3, "DynamicQuantizeLinear", tokens)
        thirds = (np.split(self._weights[f"{layer}.{kind}"], 3) for kind in ("weight", "scale", "bias"))
        projected = [
            graph(f"{RUNTIME}.MatMulIntegerToFloat", rounded, matrix.T, step, scale, zero, "", bias)
            for matrix, scale, bias in zip(*thirds, strict=True)
        ]
        self.products[layer] = tokens, projected[0]
        query, key, value = (graph("Reshape", each, [-1, heads, width // heads]) for each in projected)
        alpha = (width // heads) ** -0.5
        products = graph(f"{RUNTIME}.FusedMatMul", query, key, transBatchA=1, transBatchB=1, transB=1, alpha=alpha)
        mixed = graph(f"{RUNTIME}.FusedMatMul", graph("Softmax", products), value, transBatchB=1)
        return graph("Reshape", graph("Transpose", mixed, perm=[1, 0, 2]), [1, -1, width])

    def _gelu(self, values: str) -> str:
        """SigLIP was trained with the approximation by tanh."""
        graph = self._graph
        if self._integer:
            return graph(f"{RUNTIME}.FastGelu" if self._is_siglip else f"{RUNTIME}.Gelu", values)
        if self._is_siglip:
            cubic = graph("Mul", graph("Mul", graph("Mul", values, values), values), np.float32(0.044715))
            step = graph("Tanh", graph("Mul", graph("Add", values, cubic), np.float32((2 / np.pi) ** 0.5)))
        else:
            step = graph("Erf", graph("Div", values, np.float32(2**0.5)))
        return graph("Mul", graph("Mul", values, graph("Add", step, np.float32(1))), np.float32(0.5))
