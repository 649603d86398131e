"""Turn arguments into arrays, or say what is wrong with them."""

import numpy as np
from numpy.typing import ArrayLike

from thetakit.core.errors import InputError

# Wide enough for half-precision outputs; narrow enough to catch scores passed as probabilities.
SUM_TOLERANCE = 2e-3


def paired(y: ArrayLike, other: ArrayLike, name: str) -> tuple[np.ndarray, np.ndarray]:
    """Both as arrays with one row a sample. A single column counts as a vector."""
    first, second = _samples(y, "y"), _samples(other, name)
    if len(first) != len(second):
        raise InputError(f"y and {name} have unequal lengths, {len(first):,} and {len(second):,}. Give one a sample.")
    if not len(first):
        raise InputError(f"y and {name} are empty, so there is nothing to measure.")
    return first, second


def same_shape(y: np.ndarray, other: np.ndarray, name: str) -> None:
    if y.shape != other.shape:
        raise InputError(f"y has shape {y.shape} but {name} has shape {other.shape}. They must be the same.")


def numbers(values: ArrayLike, name: str, *, infinite: bool = False) -> np.ndarray:
    """Floating-point values without NaN, and without infinity unless allowed. Single precision is not copied."""
    array = np.asarray(values)
    if array.dtype not in (np.float32, np.float64):
        try:
            array = array.astype(np.float64)
        except (TypeError, ValueError) as error:
            raise InputError(f"{name} must hold numbers only: {error}.") from None
    ends = np.array([array.min(initial=0), array.max(initial=0)])
    if np.isnan(ends).any():
        _refuse(np.isnan(array), name, "NaN")
    if not infinite and np.isinf(ends).any():
        _refuse(np.isinf(array), name, "infinity")
    return array


def probabilities(values: ArrayLike, name: str, *, sum_to_one: bool) -> np.ndarray:
    array = numbers(values, name)
    if array.min(initial=0) < 0 or array.max(initial=0) > 1:
        stray = array[(array < 0) | (array > 1)].flat[0]
        raise InputError(f"{name} must hold probabilities, from 0 to 1, but holds {stray:g}.")
    if sum_to_one:
        sums = np.atleast_1d(array.sum(axis=-1, dtype=np.float64))
        off = np.abs(sums - 1) > SUM_TOLERANCE
        if off.any():
            raise InputError(f"{name} must sum to 1 over its last axis, not to {sums[off][0]:g}. Divide by the sum.")
    return array


def weights(sample_weight: ArrayLike | None, rows: int) -> np.ndarray | None:
    if sample_weight is None:
        return None
    array = numbers(sample_weight, "sample_weight").astype(np.float64, copy=False)
    if array.shape != (rows,):
        raise InputError(f"sample_weight has shape {array.shape}, but there are {rows:,} samples. Give one a sample.")
    if array.min() < 0:
        _refuse(array < 0, "sample_weight", "a negative number")
    if not array.any():
        raise InputError("Every sample_weight is zero, so there is nothing to measure.")
    return array


def indicators(values: np.ndarray, name: str) -> np.ndarray:
    """The N×C matrix of a multi-label problem, as booleans."""
    if values.dtype != bool and not ((values == 0) | (values == 1)).all():
        raise InputError(f"{name} is a matrix, so it must hold only 0 and 1, a column a label. Or give a label a row.")
    return values.astype(bool, copy=False)


def _samples(values: ArrayLike, name: str) -> np.ndarray:
    array = np.asarray(values)
    if array.dtype.kind == "U" and not isinstance(values, np.ndarray):
        array = np.asarray(values, dtype=object)  # NumPy would spell a NaN among text as the label "nan".
    if array.ndim not in (1, 2):
        raise InputError(f"{name} must be a vector or a matrix with one row a sample, not of shape {array.shape}.")
    return array[:, 0] if array.shape[1:] == (1,) else array


def _refuse(bad: np.ndarray, name: str, what: str) -> None:
    rows = np.unique(np.nonzero(np.atleast_1d(bad))[0])
    raise InputError(f"{name} holds {what} in {len(rows):,} row(s), first at index {rows[0]}. Fix or drop them.")
