"""Frozen dataclasses to trees of plain values and arrays, and back again by their annotations."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import fields, is_dataclass
from functools import cache
from types import NoneType, UnionType
from typing import Any, TypeVar, Union, get_args, get_origin, get_type_hints

import numpy as np

Value = TypeVar("Value")


def to_tree(value: object) -> Any:
    if is_dataclass(value):
        return {field.name: to_tree(getattr(value, field.name)) for field in fields(value)}
    if isinstance(value, Mapping):
        return {str(key): to_tree(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [to_tree(item) for item in value]
    return value.item() if isinstance(value, np.generic) else value


def as_json(value: object) -> Any:
    """Strict JSON values: dataclasses as objects, arrays as lists, and NaN or infinity as null."""
    if isinstance(value, np.ndarray | np.generic):
        return as_json(value.tolist())
    if is_dataclass(value):
        return {field.name: as_json(getattr(value, field.name)) for field in fields(value)}
    if isinstance(value, Mapping):
        return {str(key): as_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [as_json(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def from_tree(kind: type[Value], tree: Any) -> Value:
    """An instance of the dataclass `kind`. A field that the tree lacks takes its default; an unknown one is an error.

    A field may be a dataclass, a named tuple of plain values, a list, tuple, sequence or mapping of them, any
    of those or None, or a plain value.
    """
    return _typed(kind, tree)


def _typed(annotation: Any, tree: Any) -> Any:
    origin, arguments = get_origin(annotation), get_args(annotation)
    if tree is None:
        # JSON has no NaN.
        return math.nan if annotation is float else None
    if origin in (Union, UnionType):
        choices = [choice for choice in arguments if choice is not NoneType]
        return _typed(choices[0], tree) if len(choices) == 1 else tree
    if isinstance(annotation, type) and is_dataclass(annotation):
        hints = _hints(annotation)
        return annotation(**{name: _typed(hints[name], item) for name, item in tree.items()})
    if isinstance(annotation, type) and issubclass(annotation, tuple):
        return annotation(*tree)
    if origin in (dict, Mapping):
        return {key: _typed(arguments[1], item) for key, item in tree.items()}
    if origin in (list, Sequence):
        return [_typed(arguments[0], item) for item in tree]
    if origin is tuple:
        kinds = [arguments[0]] * len(tree) if arguments[-1] is Ellipsis else arguments
        return tuple(_typed(kind, item) for kind, item in zip(kinds, tree, strict=True))
    return np.asarray(tree) if annotation is np.ndarray else tree


@cache
def _hints(kind: type) -> dict[str, Any]:
    return get_type_hints(kind)
