"""Nested JSON values and arrays in one safetensors file. Reading one runs no code."""

import json
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import safe_open
from safetensors.numpy import save_file

from thetakit.core.state import Tree

_LAYOUT = "tree"


def write_tree(tree: Tree, path: Path) -> None:
    """Arrays become tensors named by their place; the nesting is JSON in the tensor "tree"."""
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
    save_file(tensors | {_LAYOUT: np.frombuffer(layout, np.uint8)}, path)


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


def _plain(value: Any) -> Any:
    if isinstance(value, np.generic):
        return value.item()
    if value is None or isinstance(value, str | int | float):
        return value
    raise TypeError(f"A {type(value).__name__} cannot be saved in a run.")
