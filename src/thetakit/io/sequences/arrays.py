"""Sequences in a NumPy archive."""

import io
import zipfile
import zlib
from typing import IO, Any

import numpy as np

from thetakit.core.errors import InputError, listing, warn
from thetakit.data.dataset import TEST, TRAIN, VALIDATION

_INPUTS, _LABELS = ("x", "sequences", "data", "arr_0"), ("y", "labels", "label", "target", "arr_1")
_LENGTHS = ("lengths", "length")
_PARTS = {"": TRAIN, "train": TRAIN, "val": VALIDATION, "valid": VALIDATION, "validation": VALIDATION, "test": TEST}


def read_npz(stream: IO[bytes], name: str) -> tuple[list[Any], list[Any] | None, np.ndarray | None]:
    """The sequences, their labels, and the part of each if the arrays are named like X_train and X_test."""
    arrays = _load(stream, name)
    sequences: list[Any] = []
    labels: list[Any] = []
    parts: list[int] = []
    for suffix, part in _PARTS.items():
        values, classes, lengths = (_find(arrays, names, suffix) for names in (_INPUTS, _LABELS, _LENGTHS))
        if values is None:
            continue
        found = _cut(values, lengths, name)
        if classes is not None:
            if classes.size != len(found):
                raise InputError(
                    f"{name} has {len(found):,} sequences and labels of the shape {classes.shape}. Give one each."
                )
            labels += classes.ravel().tolist()
        sequences += found
        parts += [part] * len(found)
    if not sequences:
        raise InputError(f"{name} holds {listing(arrays) or 'nothing'}. Save the sequences as X and their labels as y.")
    return sequences, labels if len(labels) == len(sequences) else None, np.array(parts) if any(parts) else None


def _load(stream: IO[bytes], name: str) -> dict[str, np.ndarray]:
    try:
        loaded = np.load(io.BytesIO(stream.read()), allow_pickle=False)
        return {"x": loaded} if isinstance(loaded, np.ndarray) else {key.lower(): loaded[key] for key in loaded.files}
    except (ValueError, OSError, EOFError, zipfile.BadZipFile, zlib.error):
        raise InputError(
            f"{name} is damaged, or holds Python objects, which are not safe to load. Save X as plain numbers "
            "(sequences, steps, channels), with NaN after each sequence's end or with an array named lengths."
        ) from None


def _find(arrays: dict[str, np.ndarray], names: tuple[str, ...], suffix: str) -> np.ndarray | None:
    keys = (key.strip("_") for name in names for key in (f"{name}_{suffix}", f"{suffix}_{name}"))
    return next((np.atleast_1d(arrays[key]) for key in keys if key in arrays), None)


def _cut(values: np.ndarray, lengths: np.ndarray | None, name: str) -> list[Any]:
    """Padded sequences, or sequences laid end to end, as a list."""
    if values.ndim == 3 and values.shape[2] > max(2 * values.shape[1], 16):
        warn(
            "axis-order",
            f"{name} was read as sequences of {values.shape[1]} steps with {values.shape[2]} channels. If it is the "
            "other way round, save X.transpose(0, 2, 1).",
        )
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
