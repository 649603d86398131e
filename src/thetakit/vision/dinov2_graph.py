"""DINOv2 as an ONNX graph, written straight from its 8-bit weights."""

import numpy as np

from thetakit.vision import onnx_bytes
from thetakit.vision.dinov2_weights import Weights, positions_for
from thetakit.vision.layout import Layout

_OPSET = 18
_RUNTIME = "com.microsoft"
_FLOAT = onnx_bytes.ELEMENT_TYPES["float32"]

# The name of a result, or a constant.
_Input = str | np.ndarray | list[int]


def dinov2_graph(layout: Layout, weights: Weights, height: int, width: int, integer: bool) -> bytes:
    """From uint8 N×`height`×`width`×3 "pixels" to "vectors", and to "tokens" as N × taps × (1 + patches) × width.

    With `integer`, activations are rounded to 8 bits too. That is twice as quick, and needs ONNX Runtime's own
    operators. One scale would serve a whole batch, so N is then 1.
    """
    network = _Network(layout, weights, integer)
    tokens = network.embedded("pixels", height, width)
    normed = {}
    for number in range(layout.arguments["depth"]):
        tokens = network.block(tokens, f"blocks.{number}")
        if number + 1 in layout.taps:
            normed[number + 1] = network.add("Unsqueeze", network.norm(tokens, "norm"), [1])
    tapped = network.add("Concat", *(normed[number] for number in layout.taps), axis=1)
    first, patches = (network.add("Slice", tapped, [start], [stop], [2]) for start, stop in ((0, 1), (1, 2**31)))
    mean = network.add("ReduceMean", patches, [2])
    centred = network.add("Sub", patches, mean)
    deviation = network.add("Sqrt", network.add("ReduceMean", network.add("Mul", centred, centred), [2]))
    vectors = network.add("Flatten", network.add("Concat", first, mean, deviation, axis=2))
    return network.model([1 if integer else "N", height, width, 3], {"vectors": (vectors, 2), "tokens": (tapped, 4)})


class _Network:
    """Each method adds nodes, and returns the name of their result."""

    def __init__(self, layout: Layout, weights: Weights, integer: bool) -> None:
        self._layout, self._weights, self._integer = layout, weights, integer
        self._nodes: list[bytes] = []
        self._constants: list[bytes] = []

    def add(self, operator: str, *inputs: _Input, **attributes: onnx_bytes.Attribute) -> str:
        return self._node(operator, inputs, "", attributes)[0]

    def embedded(self, pixels: str, height: int, width: int) -> str:
        patch, weights = self._layout.arguments["patch"], self._weights
        rows, columns = height // patch, width // patch
        mean, std = (np.float32(255) * np.array(values, np.float32) for values in (self._layout.mean, self._layout.std))
        strips = self.add("Reshape", self.add("Cast", pixels, to=_FLOAT), [0, rows, patch, columns, 3 * patch])
        patches = self.add("Reshape", self.add("Transpose", strips, perm=[0, 1, 3, 2, 4]), [0, rows * columns, -1])
        # Standardising the pixels is folded into the projection, and its offset into the position table.
        projection = weights["patches.weight"].transpose(2, 3, 1, 0) / std[:, None]
        positions = positions_for(weights["positions"], rows, columns)
        positions[1:] += weights["patches.bias"] - mean @ projection.sum(axis=(0, 1), dtype=float)
        tokens = self.add("MatMul", patches, projection.reshape(3 * patch**2, -1))
        # The class token starts as its entry in the position table.
        return self.add("Add", self.add("Pad", tokens, [0, 1, 0, 0, 0, 0]), positions)

    def block(self, tokens: str, block: str) -> str:
        attention = self._attention_of_one if self._integer else self._attention
        attended = attention(self.norm(tokens, f"{block}.norm1"), f"{block}.qkv")
        tokens = self.add("Add", tokens, self._linear(attended, f"{block}.mix", self._weights[f"{block}.gain1"]))
        hidden = self._gelu(self._linear(self.norm(tokens, f"{block}.norm2"), f"{block}.widen"))
        return self.add("Add", tokens, self._linear(hidden, f"{block}.narrow", self._weights[f"{block}.gain2"]))

    def norm(self, tokens: str, layer: str) -> str:
        gain, bias = self._weights[f"{layer}.weight"], self._weights[f"{layer}.bias"]
        return self.add("LayerNormalization", tokens, gain, bias, epsilon=float(self._layout.arguments["eps"]))

    def model(self, dimensions: list[int | str], outputs: dict[str, tuple[str, int]]) -> bytes:
        named = [onnx_bytes.node("Identity", [value], [name], "", {}) for name, (value, _) in outputs.items()]
        given = [onnx_bytes.value_info("pixels", "uint8", dimensions)]
        returned = [onnx_bytes.value_info(name, "float32", [None] * rank) for name, (_, rank) in outputs.items()]
        opsets = {"": _OPSET, _RUNTIME: 1}
        return onnx_bytes.model("dinov2", self._nodes + named, self._constants, given, returned, opsets)

    def _linear(self, inputs: str, layer: str, gain: np.ndarray | float = 1.0) -> str:
        matrix = self._weights[f"{layer}.weight"].T
        scale, bias = gain * self._weights[f"{layer}.scale"], gain * self._weights[f"{layer}.bias"]
        if self._integer:
            return self._fused("DynamicQuantizeMatMul", inputs, matrix, scale, "", bias)
        # A runtime folds these into a constant. It would take DequantizeLinear as leave to round the activations.
        restored = self.add("Mul", self.add("Cast", matrix, to=_FLOAT), scale)
        return self.add("Add", self.add("MatMul", inputs, restored), bias)

    def _attention(self, tokens: str, layer: str) -> str:
        heads, width = self._layout.arguments["heads"], self._layout.arguments["width"]
        projected = self._linear(tokens, layer)
        by_head = self.add("Transpose", self.add("Reshape", projected, [0, 0, 3 * heads, -1]), perm=[0, 2, 1, 3])
        query, key, value = (self.add("Slice", by_head, [at * heads], [(at + 1) * heads], [1]) for at in range(3))
        products = self.add("MatMul", query, self.add("Transpose", key, perm=[0, 1, 3, 2]))
        shares = self.add("Softmax", self.add("Mul", products, _scalar((width // heads) ** -0.5)))
        mixed = self.add("Transpose", self.add("MatMul", shares, value), perm=[0, 2, 1, 3])
        return self.add("Reshape", mixed, [0, 0, width])

    def _attention_of_one(self, tokens: str, layer: str) -> str:
        """For one picture. The products read tokens × heads × numbers in place, which saves a tenth of a pass."""
        heads, width = self._layout.arguments["heads"], self._layout.arguments["width"]
        rounded, step, zero = self._node("DynamicQuantizeLinear", (tokens,), "", {}, results=3)
        thirds = (np.split(self._weights[f"{layer}.{kind}"], 3) for kind in ("weight", "scale", "bias"))
        projected = (
            self._fused("MatMulIntegerToFloat", rounded, matrix.T, step, scale, zero, "", bias)
            for matrix, scale, bias in zip(*thirds, strict=True)
        )
        query, key, value = (self.add("Reshape", each, [-1, heads, width // heads]) for each in projected)
        alpha = (width // heads) ** -0.5
        products = self._fused("FusedMatMul", query, key, transBatchA=1, transBatchB=1, transB=1, alpha=alpha)
        mixed = self._fused("FusedMatMul", self.add("Softmax", products), value, transBatchB=1)
        return self.add("Reshape", self.add("Transpose", mixed, perm=[1, 0, 2]), [1, -1, width])

    def _gelu(self, values: str) -> str:
        if self._integer:
            return self._fused("Gelu", values)
        gate = self.add("Add", self.add("Erf", self.add("Div", values, _scalar(2**0.5))), _scalar(1))
        return self.add("Mul", self.add("Mul", values, gate), _scalar(0.5))

    def _fused(self, operator: str, *inputs: _Input, **attributes: onnx_bytes.Attribute) -> str:
        """One of ONNX Runtime's own operators."""
        return self._node(operator, inputs, _RUNTIME, attributes)[0]

    def _node(
        self,
        operator: str,
        inputs: tuple[_Input, ...],
        domain: str,
        attributes: dict[str, onnx_bytes.Attribute],
        results: int = 1,
    ) -> list[str]:
        names = [given if isinstance(given, str) else self._constant(given) for given in inputs]
        outputs = [f"{operator}{len(self._nodes)}.{number}" for number in range(results)]
        self._nodes.append(onnx_bytes.node(operator, names, outputs, domain, attributes))
        return outputs

    def _constant(self, value: np.ndarray | list[int]) -> str:
        name = f"constant{len(self._constants)}"
        self._constants.append(onnx_bytes.tensor(name, np.asarray(value)))
        return name


def _scalar(value: float) -> np.ndarray:
    return np.array(value, np.float32)
