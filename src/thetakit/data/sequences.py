"""What counts as a batch of sequences, and how its channels are scaled for a model."""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import column_or_1d

from thetakit.core.errors import InputError, warn
from thetakit.core.state import Tree
from thetakit.data.columns import fold
from thetakit.data.fingerprint import sample_digests

Sequences: TypeAlias = Iterable[ArrayLike] | pd.DataFrame

MAX_STEPS = 100_000
# Values are clipped at this many standard deviations, so that float32 does not overflow.
MOST_DEVIATIONS = 1e4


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


def as_labels(y: ArrayLike | None, count: int) -> np.ndarray:
    labels = column_or_1d(y, warn=True)
    if len(labels) != count:
        raise InputError(f"There are {count:,} sequences and {len(labels):,} labels. Give one label a sequence.")
    if (missing := pd.isna(labels)).any():
        raise InputError(f"Sequence {missing.argmax()} has no label. Give it one or remove it.")
    check_classification_targets(labels)
    return labels


def is_text(sequences: np.ndarray) -> bool:
    return isinstance(sequences[0], str)


def content_keys(sequences: np.ndarray) -> np.ndarray:
    """The uint64 identity of each sequence or text."""
    if is_text(sequences):
        return pd.util.hash_array(np.array([fold(text) for text in sequences], object))
    return sample_digests(sequences)


@dataclass(frozen=True, eq=False)
class Channels:
    """Standardises each channel, after drawing a straight line across missing values."""

    mean: np.ndarray
    scale: np.ndarray

    @classmethod
    def fit(cls, sequences: np.ndarray) -> "Channels":
        steps = pd.DataFrame(np.concatenate(list(sequences)))
        mean, spread = (summary.fillna(0).to_numpy() for summary in (steps.mean(), steps.std(ddof=0)))
        return cls(mean, np.where(spread > 1e-12 * np.abs(mean), spread, 1))

    def state(self) -> Tree:
        return {"mean": self.mean, "scale": self.scale}

    def encode(self, sequences: np.ndarray) -> list[np.ndarray]:
        if is_text(sequences) or sequences[0].shape[1] != len(self.mean):
            given = "are texts" if is_text(sequences) else f"have {sequences[0].shape[1]}"
            raise InputError(
                f"The model was trained on sequences of {len(self.mean)} channel(s), and these {given}. "
                "Give a list of arrays, each (steps, channels)."
            )
        # All at once, since NumPy's cost for each call would dwarf the work on a short sequence.
        values = ((np.concatenate(list(sequences)) - self.mean) / self.scale).clip(-MOST_DEVIATIONS, MOST_DEVIATIONS)
        ends = np.cumsum([len(sequence) for sequence in sequences])
        scaled = np.split(values.astype(np.float32), ends[:-1])
        incomplete = np.unique(ends.searchsorted(np.flatnonzero(np.isnan(values).any(axis=1)), side="right"))
        if len(incomplete):
            warn(
                "missing-values",
                f"{len(incomplete):,} sequence(s) have missing values, filled in from neighbouring steps.",
            )
        for position in incomplete:
            _interpolate(scaled[position])
        return scaled


def _interpolate(values: np.ndarray) -> None:
    missing = np.isnan(values)
    for channel in np.flatnonzero(missing.any(axis=0)):
        known = np.flatnonzero(~missing[:, channel])
        values[:, channel] = np.interp(np.arange(len(values)), known, values[known, channel]) if len(known) else 0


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
    values = values[:, None] if values.ndim == 1 else values
    if values.size and np.isfinite(values).all():
        return values
    if np.isinf(values).any():
        raise InputError("holds an infinite value. Correct it, or leave it missing")
    filled = np.flatnonzero(~np.isnan(values).all(axis=1))
    return values[: filled[-1] + 1 if len(filled) else 0]
