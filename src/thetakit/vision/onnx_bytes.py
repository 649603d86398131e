"""The few messages of onnx.proto that a backbone's graph needs, as protobuf bytes.

Importing the onnx package takes as long as embedding thirty photos, and ONNX Runtime does not need it.
"""

import struct
from collections.abc import Mapping, Sequence

import numpy as np

ELEMENT_TYPES = {"float32": 1, "uint8": 2, "int8": 3, "int64": 7}
_IR_VERSION = 8
_FLOAT_ATTRIBUTE, _INT_ATTRIBUTE, _INTS_ATTRIBUTE = 1, 2, 7

Attribute = int | float | list[int]
_Scalar = int | float | str | bytes


def node(
    operator: str, inputs: Sequence[str], outputs: Sequence[str], domain: str, attributes: Mapping[str, Attribute]
) -> bytes:
    listed = [_attribute(name, value) for name, value in attributes.items()]
    return _message({1: inputs, 2: outputs, 4: [operator], 5: listed, 7: [domain]})


def tensor(name: str, values: np.ndarray) -> bytes:
    raw = values.astype(values.dtype.newbyteorder("<"), order="C", copy=False).tobytes()
    return _message({1: values.shape, 2: [ELEMENT_TYPES[values.dtype.name]], 8: [name], 9: [raw]})


def value_info(name: str, element: str, dimensions: Sequence[int | str | None]) -> bytes:
    """A dimension is a size, a name, or unknown."""
    sizes = [b"" if size is None else _message({2 if isinstance(size, str) else 1: [size]}) for size in dimensions]
    tensor_type = _message({1: [ELEMENT_TYPES[element]], 2: [_message({1: sizes})]})
    return _message({1: [name], 2: [_message({1: [tensor_type]})]})


def model(
    name: str,
    nodes: Sequence[bytes],
    tensors: Sequence[bytes],
    inputs: Sequence[bytes],
    outputs: Sequence[bytes],
    opsets: Mapping[str, int],
) -> bytes:
    graph = _message({1: nodes, 2: [name], 5: tensors, 11: inputs, 12: outputs})
    imports = [_message({1: [domain], 2: [version]}) for domain, version in opsets.items()]
    return _message({1: [_IR_VERSION], 7: [graph], 8: imports})


def _attribute(name: str, value: Attribute) -> bytes:
    if isinstance(value, list):
        return _message({1: [name], 8: value, 20: [_INTS_ATTRIBUTE]})
    if isinstance(value, float):
        return _message({1: [name], 2: [value], 20: [_FLOAT_ATTRIBUTE]})
    return _message({1: [name], 3: [value], 20: [_INT_ATTRIBUTE]})


def _message(fields: Mapping[int, Sequence[_Scalar]]) -> bytes:
    """From the values of each field, by its number."""
    parts = []
    for number, values in fields.items():
        for value in values:
            if isinstance(value, int):
                parts += [_varint(number << 3), _varint(value % 2**64)]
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
