"""The few messages of onnx.proto that a graph needs, as protobuf bytes.

`onnx.helper` would do, but importing it takes 0.45 s, a third of a prediction for one photo.
"""

import struct
from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import DTypeLike

_ELEMENT_TYPES = {
    "float32": 1,
    "uint8": 2,
    "int8": 3,
    "int16": 5,
    "int32": 6,
    "int64": 7,
    "object": 8,
    "bool": 9,
    "float16": 10,
    "float64": 11,
}
_IR_VERSION = 8
# The field that holds an attribute's value, and the code of its type.
_ONE_VALUE = {float: (2, 1), int: (3, 2), str: (4, 3)}
_SEVERAL_VALUES = {float: (7, 6), int: (8, 7), str: (9, 8)}

Attribute = int | float | str | Sequence[int] | Sequence[float] | Sequence[str]
_Scalar = int | float | str | bytes


def element_type(dtype: DTypeLike) -> int:
    return _ELEMENT_TYPES["object" if dtype is str else np.dtype(dtype).name]


def node(
    operator: str, inputs: Sequence[str], outputs: Sequence[str], domain: str, attributes: Mapping[str, Attribute]
) -> bytes:
    listed = [_attribute(name, value) for name, value in attributes.items()]
    # Older runtimes name a fused node after its parts, and then refuse two that have the same name.
    return _message({1: inputs, 2: outputs, 3: outputs[:1], 4: [operator], 5: listed, 7: [domain]})


def tensor(name: str, values: np.ndarray) -> bytes:
    head = {1: values.shape, 2: [element_type(values.dtype)]}
    if values.dtype == object:
        return _message({**head, 6: values.ravel().tolist(), 8: [name]})
    raw = values.astype(values.dtype.newbyteorder("<"), copy=False).tobytes()
    return _message({**head, 8: [name], 9: [raw]})


def value_info(name: str, dtype: DTypeLike, dimensions: Sequence[int | str | None]) -> bytes:
    """A dimension is a size, a name, or unknown."""
    sizes = [b"" if size is None else _message({2 if isinstance(size, str) else 1: [size]}) for size in dimensions]
    tensor_type = _message({1: [element_type(dtype)], 2: [_message({1: sizes})]})
    return _message({1: [name], 2: [_message({1: [tensor_type]})]})


def model(
    nodes: Sequence[bytes],
    tensors: Sequence[bytes],
    inputs: Sequence[bytes],
    outputs: Sequence[bytes],
    opsets: Mapping[str, int],
    metadata: Mapping[str, str],
) -> bytes:
    graph = _message({1: nodes, 2: ["thetakit"], 5: tensors, 11: inputs, 12: outputs})
    imports = [_message({1: [domain], 2: [version]}) for domain, version in opsets.items()]
    entries = [_message({1: [key], 2: [value]}) for key, value in metadata.items()]
    return _message({1: [_IR_VERSION], 2: ["thetakit"], 7: [graph], 8: imports, 14: entries})


def _attribute(name: str, value: Attribute) -> bytes:
    several = not isinstance(value, int | float | str | np.generic)
    values = np.array(value, object).ravel().tolist()
    values = [one.item() if isinstance(one, np.generic) else one for one in values]
    field, code = (_SEVERAL_VALUES if several else _ONE_VALUE)[type(values[0])]
    return _message({1: [name], field: values, 20: [code]})


def _message(fields: Mapping[int, Sequence[_Scalar]]) -> bytes:
    """From the values of each field, by its number."""
    parts = []
    for number, values in fields.items():
        for value in values:
            if isinstance(value, int | np.integer):
                parts += [_varint(number << 3), _varint(int(value) % 2**64)]
            elif isinstance(value, float):
                parts += [_varint(number << 3 | 5), struct.pack("<f", value)]
            else:
                content = value.encode() if isinstance(value, str) else value
                parts += [_varint(number << 3 | 2), _varint(len(content)), content]
    return b"".join(parts)


def _varint(number: int) -> bytes:
    groups = bytearray()
    while number > 127:
        groups.append(number & 127 | 128)
        number >>= 7
    groups.append(number)
    return bytes(groups)
