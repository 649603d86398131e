"""Keeping absolute paths out of a run, which is sent to others and must not tell where its owner's files lie."""

import re
from collections.abc import Iterable, Mapping
from itertools import takewhile
from pathlib import PureWindowsPath
from typing import TypeVar, cast

import numpy as np

Value = TypeVar("Value")

# Of a path that a table gave, as `listing` quotes it.
_FOLDERS_IN_QUOTES = re.compile(r"(?<!\w)'(?:/|[A-Za-z]:[/\\])[^']*[/\\](?=[^'/\\]+')")
# The root, and home or Users.
_PARTS_ABOVE_A_HOME = 2


def without_folders(value: Value) -> Value:
    """Settings or details, with each absolute path among them cut to its last name."""
    if isinstance(value, Mapping):
        return cast(Value, {name: without_folders(item) for name, item in value.items()})
    if isinstance(value, list):
        return cast(Value, [without_folders(item) for item in value])
    return cast(Value, PureWindowsPath(value).name) if _is_absolute(value) and isinstance(value, str) else value


def message_without_folders(message: str, folders: Iterable[str]) -> str:
    """Without those `folders`, nor those of any quoted path."""
    for folder in sorted(folders, key=len, reverse=True):
        message = message.replace(folder, "")
    return _FOLDERS_IN_QUOTES.sub("'", message)


def relative_ids(ids: np.ndarray) -> np.ndarray:
    """With the ids that are absolute paths cut to what lies below their common folder."""
    rows = [row for row, name in enumerate(ids) if _is_absolute(name)] if ids.dtype == object else []
    if not rows:
        return ids
    paths = [re.split(r"[/\\]+", name) for name in ids[rows]]
    levels = zip(*(parts[:-1] for parts in paths), strict=False)
    shared = len(list(takewhile(lambda names: len(set(names)) == 1, levels)))
    ids = ids.copy()
    # What is left of paths that part near the root would still name a home.
    ids[rows] = ["/".join(parts[shared:] if shared > _PARTS_ABOVE_A_HOME else parts[shared:][-2:]) for parts in paths]
    return ids


def _is_absolute(value: object) -> bool:
    """On any system, since a table of paths may have been written on another."""
    return isinstance(value, str) and re.match(r"/|\\\\|[A-Za-z]:[/\\]", value) is not None
