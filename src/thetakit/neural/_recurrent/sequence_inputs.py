"""What counts as a batch of sequences, and how it becomes the numbers that a network reads."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from thetakit.core.errors import InputError, warn

MAX_STEPS = 100_000
MAX_VOCABULARY = 30_000
UNKNOWN_TOKEN = 0
# Past this many standard deviations a value saturates every gate anyway, and float32 must not overflow.
MOST_DEVIATIONS = 1e4

# Punctuation, symbols, emoji, and the scripts that are written without spaces: Thai, Lao, Myanmar, Khmer, kana, Han.
_ALONE = (
    r"!-/:-@\[-`{-~\u00a1-\u00bf\u060c\u061f\u0964\u2010-\u2bff\U0001f000-\U0001faff"
    r"\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u2e80-\u9fff\uf900-\ufaff\U00020000-\U000323af"
)
_WORD = re.compile(rf"[^\s{_ALONE}]+|\S")


def as_sequences(X: Any, place: Callable[[int], str] = "Sequence {}".format) -> np.ndarray:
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
            raise InputError(f"{place(at)} {error}.") from None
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


def _as_text(item: Any) -> str:
    if not isinstance(item, str) and item is not None and not (isinstance(item, float) and np.isnan(item)):
        raise InputError("is not text, as others are. Give only texts or only numbers")
    return " ".join(item.split()) if isinstance(item, str) else ""


def _as_numbers(item: Any) -> np.ndarray:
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


def mean_and_scale(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Of each column, ignoring NaN. A constant column gets the scale 1."""
    known = np.ma.masked_invalid(values)
    mean, spread = known.mean(axis=0).filled(0), known.std(axis=0).filled(0)
    return mean, np.where(spread > 1e-12 * np.abs(mean), spread, 1)


@dataclass(frozen=True, eq=False)
class Channels:
    """Standardises each channel, after drawing a straight line across any gap."""

    mean: np.ndarray
    scale: np.ndarray

    @classmethod
    def fit(cls, sequences: np.ndarray) -> "Channels":
        return cls(*mean_and_scale(np.concatenate(list(sequences))))

    def encode(self, sequences: np.ndarray) -> list[np.ndarray]:
        if is_text(sequences) or sequences[0].shape[1] != len(self.mean):
            given = "are texts" if is_text(sequences) else f"have {sequences[0].shape[1]}"
            raise InputError(
                f"The model was trained on sequences of {len(self.mean)} channel(s), and these {given}. "
                "Give a list of arrays, each (steps, channels)."
            )
        if gapped := sum(bool(np.isnan(sequence).any()) for sequence in sequences):
            warn("missing-values", f"{gapped:,} sequence(s) have missing values, filled in from neighbouring steps.")
        return [_without_gaps((sequence - self.mean) / self.scale) for sequence in sequences]


def _without_gaps(values: np.ndarray) -> np.ndarray:
    missing = np.isnan(values)
    for channel in np.flatnonzero(missing.any(axis=0)):
        known = np.flatnonzero(~missing[:, channel])
        values[:, channel] = np.interp(np.arange(len(values)), known, values[known, channel]) if len(known) else 0
    return values.clip(-MOST_DEVIATIONS, MOST_DEVIATIONS).astype(np.float32)


@dataclass(frozen=True, eq=False)
class Vocabulary:
    """Numbers the tokens from 1, commonest first."""

    # "character" or "word".
    unit: str
    tokens: np.ndarray

    @classmethod
    def fit(cls, texts: np.ndarray, unit: str) -> "Vocabulary":
        if unit == "auto":
            words = [tokenise(text, "word") for text in texts]
            counts = Counter(word for text in words for word in text)
            # Names and codes seldom recur, so as words they would be unknown in new data.
            once = sum(count == 1 for count in counts.values())
            unit = "character" if once > 0.3 * counts.total() or np.median(list(map(len, words))) < 2 else "word"
        counts = Counter(token for text in texts for token in tokenise(text, unit))
        # Tokens seen once count as unknown, which teaches the model what to do with new ones.
        tokens = sorted((token for token in counts if counts[token] > 1), key=lambda token: (-counts[token], token))
        return cls(unit, np.array(tokens[:MAX_VOCABULARY], object))

    def encode(self, texts: np.ndarray) -> list[np.ndarray]:
        if not is_text(texts):
            raise InputError("The model was trained on texts, and these sequences are numbers. Give texts.")
        number = {token: at for at, token in enumerate(self.tokens, start=1)}
        codes = [np.array([number.get(token, UNKNOWN_TOKEN) for token in tokenise(text, self.unit)]) for text in texts]
        if blind := sum(not text.any() for text in codes):
            warn("unknown-text", f"{blind:,} text(s) hold no {self.unit} that the model knows, so it can only guess.")
        return codes


def tokenise(text: str, unit: str) -> list[str]:
    """Lower-case characters or words. In a script without spaces, such as Chinese, each character is a word."""
    text = unicodedata.normalize("NFKC", text).casefold()
    return list(text) if unit == "character" else _WORD.findall(text) or [text]
