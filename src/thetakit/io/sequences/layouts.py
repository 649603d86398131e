"""Sequences from any of their sources as a Dataset."""

from collections.abc import Callable
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from thetakit.core.errors import InputError
from thetakit.data.columns import to_labels
from thetakit.data.dataset import Dataset
from thetakit.data.sequences import as_sequences
from thetakit.io.sequences.arrays import read_npz
from thetakit.io.sequences.table import Roles, find_roles, table_sequences
from thetakit.io.sequences.ts import read_ts
from thetakit.io.tabular.cells import open_bytes
from thetakit.io.tabular.timed_columns import table_of


def read_sequences(
    data: Any,
    roles: Roles,
    *,
    trained: bool = False,
    labelled: bool = True,
    encoding: str | None = None,
    sheet: str | None = None,
) -> tuple[Dataset, Roles]:
    """A .ts file, a NumPy archive, a table, a list of sequences, or a pair (sequences, labels).

    If `trained`, the `roles` are those that the training data had, and otherwise those that a person gave.
    """
    is_file = isinstance(data, str | PathLike)
    suffix = Path(str(data).lower().removesuffix(".gz")).suffix if is_file else None
    if isinstance(data, pd.DataFrame) or (is_file and suffix not in (".ts", ".npz", ".npy")):
        cells = table_of(data, encoding, sheet)
        if trained and roles == Roles():
            raise InputError("The model was not trained on a table, so it knows no columns. Give .ts or .npz data.")
        roles = roles if trained else find_roles(cells, roles)
        return table_sequences(cells, roles, labelled), roles

    name = str(data) if is_file else "The data"
    options = {**({} if trained else vars(roles)), "sheet": sheet, "encoding": suffix != ".ts" and encoding}
    for option in (option for option, value in options.items() if value):
        raise InputError(f"{name} is not a table, so --{option} does not apply. Leave it out.")
    parts, first_id = None, 0
    labels: Any = None
    place: Callable[[int], str] = lambda at: f"{name}, sequence {at}"  # noqa: E731
    if suffix == ".ts":
        with open_bytes(data) as stream:
            sequences, labels, lines = read_ts(stream, name, encoding)
        first_id, place = 1, lambda at: f"{name}, line {lines[at]} (sequence {at + 1})"
    elif is_file:
        with open_bytes(data) as stream:
            sequences, labels, parts = read_npz(stream, name)
    elif labelled and isinstance(data, tuple) and len(data) == 2:
        sequences, labels = data
    else:
        sequences = data
    inputs = as_sequences(sequences, place)
    targets = _targets(labels, len(inputs), name, place) if labelled else None
    return Dataset(inputs, np.arange(len(inputs)) + first_id, targets, parts), roles


def _targets(labels: Any, count: int, name: str, place: Callable[[int], str]) -> np.ndarray:
    if labels is None or np.shape(labels) != (count,):
        raise InputError(
            f"{name} needs one class for each of its {count:,} sequences: @classLabel true in a .ts file, y in an "
            "archive, or a pair (sequences, labels)."
        )
    classes = to_labels(pd.Series([label.decode() if isinstance(label, bytes) else label for label in labels]))
    if classes.isna().any():
        raise InputError(f"{place(int(classes.isna().argmax()))} has no class. Give it one or remove it.")
    return np.asarray(classes, object)
