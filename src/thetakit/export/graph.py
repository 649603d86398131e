"""Writing an ONNX graph as ordinary expressions."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from thetakit.export import protobuf

OPSET = 18
# The domain of ONNX Runtime's own operators.
RUNTIME = "com.microsoft"
ML = "ai.onnx.ml"
_OPSETS = {"": OPSET, ML: 2, RUNTIME: 1}
# Only a graph that uses one of these asks for the later set of operators, which older runtimes lack.
_OPSET_OF_TEXT, _TEXT_OPERATORS = 20, ("RegexFullMatch", "StringConcat")
FLOAT, DOUBLE, UINT8, INT32, INT64 = map(protobuf.element_type, (np.float32, np.float64, np.uint8, np.int32, np.int64))

# The name of a value, or a constant.
Operand = str | np.ndarray | np.number | float | Sequence[int]


class Codes(NamedTuple):
    """The numbers that stand for the texts of one input."""

    code_of: Mapping[str, int]
    otherwise: int


class Graph:
    """`graph("Add", x, 1.0)` adds a node, and returns the name of its result."""

    def __init__(self, *, portable: bool = False, real: DTypeLike = np.float64, batch: int | str = "N") -> None:
        """A `portable` graph holds no text. Constants in float64 become `real`. `batch` is the size of axis 0."""
        self.portable, self.real, self.batch = portable, np.dtype(real), batch
        # For each input of text that a portable graph takes as numbers.
        self.input_codes: dict[str, Codes] = {}
        self._inputs: dict[str, bytes] = {}
        self._outputs: list[bytes] = []
        self._nodes: list[bytes] = []
        self._constants: list[bytes] = []
        self._opsets = {"": OPSET}
        # By where they lie in memory, so that a backbone that is used twice is written once.
        self._arrays: dict[str, tuple[str, np.ndarray]] = {}

    def input(self, name: str, dtype: DTypeLike, *shape: int | str) -> str:
        dtype = np.int64 if self.portable and dtype is str else dtype
        self._inputs[name] = protobuf.value_info(name, dtype, [self.batch, *shape])
        return name

    def output(self, name: str, value: str, dtype: DTypeLike, *shape: int | None) -> None:
        # A column of the table may have taken the name.
        while name in self._inputs:
            name += "_"
        self._nodes.append(protobuf.node("Identity", [value], [name], "", {}))
        self._outputs.append(protobuf.value_info(name, dtype, [self.batch, *shape]))

    def __call__(self, operator: str, *inputs: Operand, **attributes: protobuf.Attribute) -> str:
        return self.several(1, operator, *inputs, **attributes)[0]

    def several(self, count: int, operator: str, *inputs: Operand, **attributes: protobuf.Attribute) -> list[str]:
        """The operator's first `count` outputs. One that is not standard is named with its domain, as `domain.Name`."""
        domain, _, operator = operator.rpartition(".")
        self._opsets.setdefault(domain, _OPSETS[domain])
        if operator in _TEXT_OPERATORS:
            self._opsets[""] = _OPSET_OF_TEXT
        names = [given if isinstance(given, str) else self._constant(given) for given in inputs]
        results = [f"thetakit/{operator}{len(self._nodes)}/{number}" for number in range(count)]
        self._nodes.append(protobuf.node(operator, names, results, domain, attributes))
        return results

    def cast(self, values: Operand, dtype: DTypeLike) -> str:
        return self("Cast", values, to=protobuf.element_type(dtype))

    def codes(self, texts: str, code_of: dict[str, int], otherwise: int) -> str:
        """For an input of text. A portable graph is given the codes themselves."""
        if self.portable:
            self.input_codes[texts] = Codes(code_of, otherwise)
            return texts
        # The operator needs at least one key.
        code_of = code_of or {"": otherwise}
        keys, values = list(code_of), list(code_of.values())
        return self(f"{ML}.LabelEncoder", texts, keys_strings=keys, values_int64s=values, default_int64=otherwise)

    def affine(self, inputs: str, weights: np.ndarray, bias: np.ndarray) -> str:
        """`weights` is outputs × inputs."""
        return self("Add", self("MatMul", inputs, weights.T), bias)

    def include(self, model: bytes, given: str) -> list[str]:
        """The outputs of a graph that another program wrote, for its one input."""
        import onnx

        inner = onnx.compose.add_prefix(onnx.load_from_string(model), f"included{len(self._nodes)}/").graph
        self._nodes.append(protobuf.node("Identity", [given], [inner.input[0].name], "", {}))
        self._nodes += [node.SerializeToString() for node in inner.node]
        self._constants += [constant.SerializeToString() for constant in inner.initializer]
        return [output.name for output in inner.output]

    def serialised(self, metadata: Mapping[str, str] | None = None) -> bytes:
        inputs = list(self._inputs.values())
        return protobuf.model(self._nodes, self._constants, inputs, self._outputs, self._opsets, metadata or {})

    def _constant(self, value: Operand) -> str:
        array = np.asarray(value)
        if (place := repr(array.__array_interface__)) not in self._arrays:
            name = f"thetakit/constant{len(self._constants)}"
            self._constants.append(protobuf.tensor(name, array.astype(self.real) if array.dtype == float else array))
            # Holding the array keeps another from taking its place.
            self._arrays[place] = name, array
        return self._arrays[place][0]


def sigmoid(graph: Graph, scores: str) -> str:
    # ONNX Runtime's own Sigmoid is an approximation, which loses small probabilities.
    return graph("Reciprocal", graph("Add", graph("Exp", graph("Neg", scores)), 1.0))


def log_sigmoid(graph: Graph, scores: str) -> str:
    softened = graph("Log", graph("Add", graph("Exp", graph("Neg", graph("Abs", scores))), 1.0))
    return graph("Sub", graph("Min", scores, 0.0), softened)
