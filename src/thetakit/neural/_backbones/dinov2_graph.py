"""DINOv2 as an ONNX graph, written straight from its 8-bit weights."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from thetakit.neural._backbones.dinov2_weights import Weights, positions_for
from thetakit.neural._backbones.layout import Layout

_OPSET, _IR_VERSION = 18, 8
_RUNTIME = "com.microsoft"


def dinov2_graph(layout: Layout, weights: Weights, height: int, width: int, integer: bool) -> onnx.ModelProto:
    """From uint8 N×`height`×`width`×3 "pixels" to "vectors", and to "tokens" as N × taps × (1 + patches) × width.

    With `integer`, activations are rounded to 8 bits too. That is twice as quick, and needs ONNX Runtime's own
    operators. One scale then serves a whole batch, so pass one picture at a time.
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
    return network.model(["N", height, width, 3], {"vectors": (vectors, 2), "tokens": (tapped, 4)})


class _Network:
    """Each method adds nodes, and returns the name of their result."""

    def __init__(self, layout: Layout, weights: Weights, integer: bool) -> None:
        self._layout, self._weights, self._integer = layout, weights, integer
        self._graph = helper.make_graph([], "dinov2", [], [])

    def add(self, operator: str, *inputs: str | np.ndarray | list[int], **attributes: object) -> str:
        names = [given if isinstance(given, str) else self._constant(given) for given in inputs]
        result = f"{operator}{len(self._graph.node)}"
        self._graph.node.append(helper.make_node(operator, names, [result], **attributes))  # type: ignore[arg-type]
        return result

    def embedded(self, pixels: str, height: int, width: int) -> str:
        patch, weights = self._layout.arguments["patch"], self._weights
        rows, columns = height // patch, width // patch
        mean, std = (np.float32(255) * np.array(values, np.float32) for values in (self._layout.mean, self._layout.std))
        values = self.add("Div", self.add("Sub", self.add("Cast", pixels, to=TensorProto.FLOAT), mean), std)
        strips = self.add("Reshape", values, [0, rows, patch, columns, 3 * patch])
        patches = self.add("Reshape", self.add("Transpose", strips, perm=[0, 1, 3, 2, 4]), [0, rows * columns, -1])
        projection = weights["patches.weight"].transpose(2, 3, 1, 0).reshape(3 * patch**2, -1)
        tokens = self.add("Add", self.add("MatMul", patches, projection), weights["patches.bias"])
        # The class token starts as its entry in the position table.
        tokens = self.add("Pad", tokens, [0, 1, 0, 0, 0, 0])
        return self.add("Add", tokens, positions_for(weights["positions"], rows, columns))

    def block(self, tokens: str, block: str) -> str:
        attended = self._attention(self._linear(self.norm(tokens, f"{block}.norm1"), f"{block}.qkv"))
        tokens = self.add("Add", tokens, self._linear(attended, f"{block}.mix", self._weights[f"{block}.gain1"]))
        hidden = self._gelu(self._linear(self.norm(tokens, f"{block}.norm2"), f"{block}.widen"))
        return self.add("Add", tokens, self._linear(hidden, f"{block}.narrow", self._weights[f"{block}.gain2"]))

    def norm(self, tokens: str, layer: str) -> str:
        gain, bias = self._weights[f"{layer}.weight"], self._weights[f"{layer}.bias"]
        return self.add("LayerNormalization", tokens, gain, bias, epsilon=float(self._layout.arguments["eps"]))

    def model(self, dimensions: list[int | str], outputs: dict[str, tuple[str, int]]) -> onnx.ModelProto:
        self._graph.input.append(helper.make_tensor_value_info("pixels", TensorProto.UINT8, dimensions))
        for name, (value, rank) in outputs.items():
            self._graph.node.append(helper.make_node("Identity", [value], [name]))
            self._graph.output.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, [None] * rank))
        opsets = [helper.make_opsetid("", _OPSET), helper.make_opsetid(_RUNTIME, 1)]
        return helper.make_model(self._graph, opset_imports=opsets, ir_version=_IR_VERSION)

    def _linear(self, inputs: str, layer: str, gain: np.ndarray | float = 1.0) -> str:
        matrix = self._weights[f"{layer}.weight"].T
        scale, bias = gain * self._weights[f"{layer}.scale"], gain * self._weights[f"{layer}.bias"]
        if self._integer:
            return self.add("DynamicQuantizeMatMul", inputs, matrix, scale, "", bias, domain=_RUNTIME)
        # A runtime folds these into a constant. It would take DequantizeLinear as leave to round the activations.
        restored = self.add("Mul", self.add("Cast", matrix, to=TensorProto.FLOAT), scale)
        return self.add("Add", self.add("MatMul", inputs, restored), bias)

    def _attention(self, projected: str) -> str:
        heads, width = self._layout.arguments["heads"], self._layout.arguments["width"]
        by_head = self.add("Transpose", self.add("Reshape", projected, [0, 0, 3 * heads, -1]), perm=[0, 2, 1, 3])
        query, key, value = (self.add("Slice", by_head, [at * heads], [(at + 1) * heads], [1]) for at in range(3))
        products = self.add("MatMul", query, self.add("Transpose", key, perm=[0, 1, 3, 2]))
        shares = self.add("Softmax", self.add("Mul", products, _scalar((width // heads) ** -0.5)))
        mixed = self.add("Transpose", self.add("MatMul", shares, value), perm=[0, 2, 1, 3])
        return self.add("Reshape", mixed, [0, 0, width])

    def _gelu(self, values: str) -> str:
        if self._integer:
            return self.add("Gelu", values, domain=_RUNTIME)
        gate = self.add("Add", self.add("Erf", self.add("Div", values, _scalar(2**0.5))), _scalar(1))
        return self.add("Mul", self.add("Mul", values, gate), _scalar(0.5))

    def _constant(self, value: np.ndarray | list[int]) -> str:
        name = f"constant{len(self._graph.initializer)}"
        self._graph.initializer.append(numpy_helper.from_array(np.array(value, order="C"), name))
        return name


def _scalar(value: float) -> np.ndarray:
    return np.array(value, np.float32)
