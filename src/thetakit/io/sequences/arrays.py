"""Sequences in a NumPy archive."""

import io
import zipfile
import zlib
from typing import IO

import numpy as np

from thetakit.core.errors import InputError, listing
from thetakit.core.progress import say
from thetakit.data.dataset import TRAIN
from thetakit.io.naming import PART_OF_NAME

_INPUTS, _LABELS = ("x", "sequences", "data", "arr_0"), ("y", "labels", "label", "target", "arr_1")
_LENGTHS = ("lengths", "length")


def read_npz(
    stream: IO[bytes], name: str, time_axis: int | None
) -> tuple[list[np.ndarray], list[str | float] | None, np.ndarray | None]:
    """The sequences, their labels, and the part of each if the arrays are named like X_train and X_test."""
    arrays = _load(stream, name)
    names = list(arrays)
    sequences: list[np.ndarray] = []
    labels: list[str | float] = []
    parts: list[int] = []
    for suffix, part in {"": TRAIN, **PART_OF_NAME}.items():
        values, classes, lengths = (_take(arrays, usual, suffix) for usual in (_INPUTS, _LABELS, _LENGTHS))
        if values is None:
            continue
        if time_axis is None and lengths is not None and values.ndim == 3:
            time_axis = 1  # As the manual has it for padded arrays; `_cut` refuses lengths that do not fit.
        found = _cut(with_steps_first(values, time_axis, name), lengths, name)
        if classes is not None:
            if classes.size != len(found):
                raise InputError(
                    f"{name} has {len(found):,} sequences and labels of the shape {classes.shape}. Give one each."
                )
            labels += classes.ravel().tolist()
        sequences += found
        parts += [part] * len(found)
    if not sequences:
        raise InputError(f"{name} holds {listing(names) or 'nothing'}. Save the sequences as X and their labels as y.")
    if arrays:
        say(f"Left out of {name}: {listing(arrays)}.")
    return sequences, labels if len(labels) == len(sequences) else None, np.array(parts) if any(parts) else None


def with_steps_first(values: np.ndarray, time_axis: int | None, name: str) -> np.ndarray:
    """An array of sequences as (sequences, steps, channels). Some libraries put the channels before the steps."""
    if time_axis not in (None, 1, 2):
        raise InputError(f"--time-axis must be 1 or 2, not {time_axis!r}.")
    if values.ndim != 3:
        return values
    if time_axis is None and values.shape[2] > max(2 * values.shape[1], 16):
        _, short, long = values.shape
        raise InputError(
            f"{name} may hold sequences of {long} steps and {short} channel(s), or of {short} step(s) and {long} "
            "channels. For the first, add --time-axis 2; for the second, --time-axis 1."
        )
    return values.transpose(0, 2, 1) if time_axis == 2 else values


def _load(stream: IO[bytes], name: str) -> dict[str, np.ndarray]:
    try:
        loaded = np.load(io.BytesIO(stream.read()), allow_pickle=False)
        return {"x": loaded} if isinstance(loaded, np.ndarray) else {key.lower(): loaded[key] for key in loaded.files}
    except (ValueError, OSError, EOFError, zipfile.BadZipFile, zlib.error):
        raise InputError(
            f"{name} is damaged, or holds Python objects, which are not safe to load. Save X as plain numbers "
            "(sequences, steps, channels), with NaN after each sequence's end or with an array named lengths."
        ) from None


def _take(arrays: dict[str, np.ndarray], names: tuple[str, ...], suffix: str) -> np.ndarray | None:
    """The array with one of `names`, which is removed from `arrays`."""
    keys = (key.strip("_") for name in names for key in (f"{name}_{suffix}", f"{suffix}_{name}"))
    return next((np.atleast_1d(arrays.pop(key)) for key in keys if key in arrays), None)


def _cut(values: np.ndarray, lengths: np.ndarray | None, name: str) -> list[np.ndarray]:
    """Padded sequences, or sequences laid end to end, as a list."""
    if lengths is None:
        return list(values)
    if lengths.ndim == 1 and lengths.dtype.kind in "iuf" and ((lengths >= 0) & (lengths % 1 == 0)).all():
        lengths = lengths.astype(np.int64)
        if values.ndim > 1 and len(lengths) == len(values) and lengths.max(initial=0) <= values.shape[1]:
            return [sequence[:length] for sequence, length in zip(values, lengths, strict=True)]
        if lengths.sum() == len(values):
            return np.split(values, np.cumsum(lengths)[:-1])
    raise InputError(
        f"{name}: lengths does not fit X, of the shape {values.shape}. Give each sequence's count of steps."
    )
