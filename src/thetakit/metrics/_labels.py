"""Labels of any type as integer codes, and the choice of the positive class."""

from collections.abc import Sequence
from numbers import Real

import numpy as np
from numpy.typing import ArrayLike

from thetakit.core.errors import InputError, listing, unknown_name

Label = str | int | float

# Negative and positive spellings that need no `positive=`.
_CONVENTIONS = [("0", "1"), ("-1", "1"), ("false", "true"), ("no", "yes"), ("n", "y"), ("negative", "positive")]
ABSENT = -1


def spelling(label: object) -> str:
    """What identifies a label: 196, 196.0 and "196" are one."""
    if isinstance(label, Real | np.bool_) and float(label).is_integer():
        return str(int(label))  # type: ignore[arg-type]
    return str(label)


def encode(labels: ArrayLike | None = None, **columns: np.ndarray) -> tuple[list[Label], list[np.ndarray]]:
    """The classes and each column's codes. `labels` come first, in their order, then any others, sorted."""
    given = [] if labels is None else np.asarray(labels, dtype=object).tolist()
    position = {spelling(label): code for code, label in enumerate(given)}
    if len(position) < len(given):
        raise InputError(f"labels names a class twice: {listing(given)}.")
    factored = [_factor(column, name) for name, column in columns.items()]
    found = {spelling(label): label for distinct, _ in reversed(factored) for label in distinct}
    others = [label for key, label in found.items() if key not in position]
    others.sort(key=None if all(isinstance(label, Real) for label in others) else spelling)
    position |= {spelling(label): code for code, label in enumerate(others, len(given))}
    codes = [np.array([position[spelling(label)] for label in distinct])[index] for distinct, index in factored]
    return given + others, codes


def conventional_positive(classes: Sequence[Label]) -> int | None:
    """The code of the class that goes without saying, such as 1 or "yes"; ABSENT if only its opposite occurs."""
    keys = [spelling(label).casefold().removesuffix(".0") for label in classes]
    for pair in _CONVENTIONS:
        if set(keys) <= set(pair) and len(set(keys)) == len(keys):
            return keys.index(pair[1]) if pair[1] in keys else ABSENT
    return None


def opposite(label: str) -> str:
    """A name for the other one of two classes."""
    pair = next((pair for pair in _CONVENTIONS if label.casefold() in pair), None)
    return f"not {label}" if pair is None else pair[label.casefold() == pair[0]]


def positive_code(classes: Sequence[Label], positive: object) -> int:
    """The code of the positive class. ABSENT where a lone class is the negative one, as in a small fold."""
    if positive is None:
        code = conventional_positive(classes)
        if code is None:
            raise InputError(f"Which of {listing(classes)} is the positive class? Name it with positive=.")
        return code
    keys = [spelling(label) for label in classes]
    if spelling(positive) in keys:
        return keys.index(spelling(positive))
    if len(classes) > 1:
        raise unknown_name("positive label", positive, classes)
    return ABSENT


def is_positive(y: np.ndarray, positive: object) -> np.ndarray:
    """Which samples belong to the positive class."""
    if y.dtype.kind in "biuf":
        # Two numbers are the usual case, and ten million of them should not be sorted.
        ends = sorted({y.min().item(), y.max().item()})
        if sum(np.count_nonzero(y == end) for end in ends) == len(y):
            code = positive_code(ends, positive)
            return np.zeros(len(y), bool) if code == ABSENT else y == ends[code]
    classes, (codes,) = encode(y=y)
    return codes == positive_code(classes, positive)


def column_codes(y: np.ndarray, columns: int, labels: ArrayLike | None, name: str) -> tuple[list[Label], np.ndarray]:
    """The classes that a matrix's columns stand for, and each sample's true column."""
    if labels is None and y.dtype.kind in "iu" and y.min() >= 0 and y.max() < columns:
        return list(range(columns)), y
    classes, (codes,) = encode(labels, y=y)
    if labels is not None and len(classes) > np.size(labels):
        raise InputError(f"y holds {listing(classes[np.size(labels) :])}, which labels lacks.")
    if len(classes) != columns:
        raise InputError(
            f"{name} has {columns} columns for {len(classes)} classes ({listing(classes)}). "
            "Name each column's class with labels=."
        )
    return classes, codes


def _factor(column: np.ndarray, name: str) -> tuple[list[Label], np.ndarray]:
    if column.ndim != 1:
        raise InputError(f"{name} must hold one label a sample, not a matrix of shape {column.shape}.")
    if column.dtype.kind in "biuf":
        values, index = np.unique(column, return_inverse=True)
        distinct = values.tolist()
    else:
        cells = column.tolist()
        distinct = list(dict.fromkeys(cells))
        position = {label: code for code, label in enumerate(distinct)}
        index = np.fromiter(map(position.__getitem__, cells), np.intp, len(cells))
    for code, label in enumerate(distinct):
        if not isinstance(label, str) and str(label) in ("None", "nan", "<NA>", "NaT"):
            raise InputError(f"{name} has no label ({label}) at index {np.argmax(index == code)}. Fix or drop it.")
    return distinct, index
