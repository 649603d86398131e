"""What counts as a batch of sequences."""

from collections import Counter
from collections.abc import Callable, Iterable

import numpy as np
import pandas as pd
from scipy import sparse

from thetakit.core.errors import InputError
from thetakit.data.columns import fold
from thetakit.data.fingerprint import sample_digests

MAX_STEPS = 100_000


def as_sequences(X: object, place: Callable[[int], str] = "Sequence {}".format) -> np.ndarray:
    """An object array of texts, or of float arrays (steps, channels) without their trailing steps of NaN."""
    if isinstance(X, pd.DataFrame | pd.Series):
        X = X.to_numpy()
    if isinstance(X, str | bytes) or sparse.issparse(X) or not isinstance(X, Iterable):
        raise InputError(f"X must be a list of sequences or texts, or a dense array, not a {type(X).__name__}.")
    if isinstance(X, np.ndarray) and X.shape[1:] == (1,) and len(X) and isinstance(X[0, 0], str):
        X = X[:, 0]
    items = list(X)
    if not items:
        raise InputError("There are no sequences. Give at least one.")
    convert = _as_text if any(isinstance(item, str) for item in items) else _as_numbers
    sequences = np.empty(len(items), object)
    for at, item in enumerate(items):
        try:
            sequences[at] = sequence = convert(item)
            if not len(sequence):
                raise InputError("is empty. Remove it or give it values")
            if len(sequence) > MAX_STEPS:
                raise InputError(f"has {len(sequence):,} steps, past the limit of {MAX_STEPS:,}. Cut it into pieces")
        except InputError as error:
            raise InputError(f"{place(at)} {error.message}.") from None
    if not is_text(sequences):
        channels = np.array([sequence.shape[1] for sequence in sequences])
        usual = Counter(channels.tolist()).most_common(1)[0][0]
        if (odd := channels != usual).any():
            raise InputError(
                f"{place(int(odd.argmax()))} has {channels[odd][0]} channel(s) where the others have {usual}. "
                "Give every sequence the same channels; an array is (steps, channels)."
            )
    return sequences


def is_text(sequences: np.ndarray) -> bool:
    return isinstance(sequences[0], str)


def content_keys(sequences: np.ndarray) -> np.ndarray:
    """The uint64 identity of each sequence or text."""
    if is_text(sequences):
        return pd.util.hash_array(np.array([fold(text) for text in sequences], object))
    return sample_digests(sequences)


def _as_text(item: object) -> str:
    if not isinstance(item, str) and item is not None and not (isinstance(item, float) and np.isnan(item)):
        raise InputError("is not text, as others are. Give only texts or only numbers")
    return " ".join(item.split()) if isinstance(item, str) else ""


def _as_numbers(item: object) -> np.ndarray:
    try:
        values = np.asarray(item)
        values = values.astype(float, casting="unsafe" if values.dtype == object else "same_kind", copy=False)
    except (TypeError, ValueError):
        raise InputError("is not an array of numbers with the same channels at every step. Correct it") from None
    if values.ndim not in (1, 2):
        raise InputError(f"has the shape {values.shape}. Give a list of arrays, each (steps,) or (steps, channels)")
    if np.isinf(values).any():
        raise InputError("holds an infinite value. Correct it, or leave it missing")
    values = values[:, None] if values.ndim == 1 else values
    filled = np.flatnonzero(~np.isnan(values).all(axis=1))
    return values[: filled[-1] + 1 if len(filled) else 0]
