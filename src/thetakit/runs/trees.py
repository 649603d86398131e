"""Nested JSON values and arrays in one safetensors file. Reading one runs no code."""

import json
import os
import re
import zlib
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from thetakit.core.state import Tree

_LAYOUT, _CHECKSUM = "tree", "crc32"


def write_tree(tree: Tree, path: Path, *, checksum: bool = False) -> None:
    """Arrays become tensors named by their place; the nesting is JSON in the tensor "tree".

    With `checksum`, the file holds one for `verify_tree`.
    """
    tensors: dict[str, np.ndarray] = {}

    def store(array: np.ndarray, place: str) -> str:
        name = place if place not in tensors else f"{place}#{len(tensors)}"
        tensors[name] = np.require(array, requirements="C")
        return name

    # Every container is tagged, so no key of a user's can be mistaken for a tag.
    def pack(value: Any, place: str) -> Any:
        if isinstance(value, dict):
            return {"dict": {key: pack(item, f"{place}/{key}") for key, item in value.items()}}
        if isinstance(value, list | tuple):
            items = [pack(item, f"{place}/{position}") for position, item in enumerate(value)]
            return {"list" if isinstance(value, list) else "tuple": items}
        if not isinstance(value, np.ndarray):
            return _plain(value)
        if value.dtype.kind in "mM":
            return {"times": store(value.view(np.int64), place), "dtype": value.dtype.str}
        if value.dtype.kind in "UO":
            text = json.dumps(value.tolist(), default=_plain).encode()
            return {"text": store(np.frombuffer(text, np.uint8), place), "object": value.dtype.kind == "O"}
        return {"array": store(value, place)}

    # Not in the metadata, which may hold only 100 MB: a million levels are more than that.
    layout = json.dumps(pack(tree, "")).encode()
    tensors[_LAYOUT] = np.frombuffer(layout, np.uint8)
    try:
        save_file(tensors, path, {_CHECKSUM: _checksum(tensors, tensors.__getitem__)} if checksum else None)
    except SafetensorError as error:
        # safetensors gives the system's error only as text.
        if not (found := re.search(r"os error (\d+)", str(error))):
            raise OSError(f"Cannot save {path.name}: {error}") from None
        code = int(found[1])
        # On Windows the code is a winerror, which the last argument turns into an errno.
        raise OSError(code, os.strerror(code), str(path), code) from None


def verify_tree(path: Path) -> None:
    """Raise `ValueError` unless the file is as `write_tree` wrote it with a checksum."""
    with safe_open(path, framework="numpy") as file:
        if (file.metadata() or {}).get(_CHECKSUM) != _checksum(file.keys(), file.get_tensor):
            raise ValueError(f"{path.name} is not as it was saved")


def read_tree(path: Path, layout: str | None = None) -> Tree:
    """`layout` is the nesting, for a file that does not hold it as a tensor."""
    with safe_open(path, framework="numpy") as file:

        def unpack(value: Any) -> Any:
            match value:
                case {"dict": items}:
                    return {key: unpack(item) for key, item in items.items()}
                case {"list": items}:
                    return [unpack(item) for item in items]
                case {"tuple": items}:
                    return tuple(unpack(item) for item in items)
                case {"times": name, "dtype": dtype}:
                    return file.get_tensor(name).view(dtype)
                case {"text": name, "object": as_object}:
                    return np.array(json.loads(file.get_tensor(name).tobytes()), dtype=object if as_object else str)
                case {"array": name}:
                    return file.get_tensor(name)
            return value

        return unpack(json.loads(layout or file.get_tensor(_LAYOUT).tobytes()))


def _checksum(names: Iterable[str], tensor_named: Callable[[str], np.ndarray]) -> str:
    total = 0
    for name in sorted(names):
        tensor = tensor_named(name)
        total = zlib.crc32(ascii((name, tensor.dtype.name, tensor.shape)).encode(), total)
        total = zlib.crc32(tensor.reshape(-1).view(np.uint8).data, total)
    return f"{total:08x}"


def _plain(value: Any) -> Any:
    if isinstance(value, np.generic):
        return value.item()
    if value is None or isinstance(value, str | int | float):
        return value
    raise TypeError(f"A {type(value).__name__} cannot be saved in a run.")
