"""Writing an ONNX graph as ordinary expressions."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

OPSET, _ML_OPSET, _IR_VERSION = 18, 2, 8
FLOAT, DOUBLE, INT32, INT64 = TensorProto.FLOAT, TensorProto.DOUBLE, TensorProto.INT32, TensorProto.INT64


class Graph:
    """A value is its name. An operator's input may also be an array, a list of whole numbers, or a float64."""

    def __init__(self) -> None:
        self._graph = helper.make_graph([], "thetakit", [], [])

    def input(self, name: str, dtype: Any, *shape: int | str) -> str:
        self._graph.input.append(helper.make_tensor_value_info(name, _element(dtype), ["N", *shape]))
        return name

    def output(self, name: str, value: str, dtype: Any, *shape: int) -> None:
        # A column of the table may have taken the name.
        while any(given.name == name for given in self._graph.input):
            name += "_"
        self._graph.node.append(helper.make_node("Identity", [value], [name]))
        self._graph.output.append(helper.make_tensor_value_info(name, _element(dtype), ["N", *shape]))

    def __call__(self, operator: str, *inputs: Any, **attributes: Any) -> str:
        return self.several(1, operator, *inputs, **attributes)[0]

    def several(self, count: int, operator: str, *inputs: Any, **attributes: Any) -> list[str]:
        """The operator's first `count` outputs."""
        names = [given if isinstance(given, str) else self._constant(given) for given in inputs]
        results = [f"thetakit/{operator}{len(self._graph.node)}/{number}" for number in range(count)]
        # Older runtimes name a fused node after its parts, and then refuse two that have the same name.
        self._graph.node.append(helper.make_node(operator, names, results, name=results[0], **attributes))
        return results

    def codes(self, texts: str, code_of: dict[str, int], otherwise: int) -> str:
        # The operator needs at least one key.
        code_of = code_of or {"": otherwise}
        table = {"keys_strings": list(code_of), "values_int64s": list(code_of.values()), "default_int64": otherwise}
        return self("LabelEncoder", texts, domain="ai.onnx.ml", **table)

    def affine(self, inputs: str, weights: np.ndarray, bias: np.ndarray) -> str:
        """`weights` is outputs × inputs."""
        return self("Add", self("MatMul", inputs, weights.T), bias)

    def include(self, model: onnx.ModelProto, given: str) -> str:
        """The one output of `model` for its one input."""
        inner = onnx.compose.add_prefix(model, "network/").graph
        self._graph.node.append(helper.make_node("Identity", [given], [inner.input[0].name]))
        self._graph.node.extend(inner.node)
        self._graph.initializer.extend(inner.initializer)
        return inner.output[0].name

    def model(self, metadata: dict[str, str]) -> onnx.ModelProto:
        opsets = [helper.make_opsetid("", OPSET), helper.make_opsetid("ai.onnx.ml", _ML_OPSET)]
        model = helper.make_model(self._graph, opset_imports=opsets, ir_version=_IR_VERSION, producer_name="thetakit")
        helper.set_model_props(model, metadata)
        return model

    def _constant(self, value: Any) -> str:
        name = f"thetakit/constant{len(self._graph.initializer)}"
        self._graph.initializer.append(numpy_helper.from_array(np.array(value, order="C"), name))
        return name


@dataclass
class Exported:
    """A model up to its last step, and samples on which to check it."""

    # N × classes or labels, as float64 log odds; or N × outputs predictions.
    values: str
    # The samples as the graph takes them, and as the estimator does.
    feed: dict[str, np.ndarray]
    inputs: Any
    extras: dict[str, np.ndarray] = field(default_factory=dict)
    # What a caller has to do before the graph, as JSON.
    metadata: dict[str, Any] = field(default_factory=dict)


def sigmoid(graph: Graph, scores: str) -> str:
    # ONNX Runtime's own Sigmoid is an approximation, which loses small probabilities.
    return graph("Reciprocal", graph("Add", graph("Exp", graph("Neg", scores)), 1.0))


def log_sigmoid(graph: Graph, scores: str) -> str:
    softened = graph("Log", graph("Add", graph("Exp", graph("Neg", graph("Abs", scores))), 1.0))
    return graph("Sub", graph("Min", scores, 0.0), softened)


def _element(dtype: Any) -> int:
    return TensorProto.STRING if dtype is str else helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
