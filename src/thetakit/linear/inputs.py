"""Checks of what `fit` is given beside X: targets, weights, folds and groups. Shared by every model of rows."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_array, column_or_1d

from thetakit.core.errors import InputError, unknown_name

# For each fold, the rows to fit on and the rows held out.
Folds = Sequence[tuple[np.ndarray, np.ndarray]]
# "balanced", or a weight for each class.
ClassWeight = str | dict[Any, float] | None


def is_images(X: Any) -> bool:
    return np.ndim(X[0]) > 1 if isinstance(X, list) and X else getattr(X, "ndim", 0) > 2


def read_targets(X: Any, y: ArrayLike | None, dtype: type | None) -> np.ndarray:
    """y as a vector of numbers, or of labels if `dtype` is None."""
    if y is None:
        raise InputError("fit requires y to be passed, but the target y is None.")
    targets: np.ndarray = column_or_1d(check_array(y, ensure_2d=False, dtype=dtype, input_name="y"), warn=True)
    if len(targets) != (rows := X.shape[0] if hasattr(X, "shape") else len(np.asarray(X))):
        raise InputError(f"X has {rows:,} rows but y has {len(targets):,}.")
    if dtype is None:
        # On the distinct labels, which spares a sort; twice each, or scikit-learn would suspect a regression target.
        check_classification_targets(np.tile(pd.unique(targets), 2) if targets.dtype == object else targets)
    return targets


def read_classes(y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The sorted classes and each row's number among them."""
    codes, classes = pd.factorize(y, sort=True)
    if len(classes) < 2:
        raise InputError(f"The targets hold only one class, {str(classes[0])!r}; a classifier needs two or more.")
    return np.asarray(classes, y.dtype), codes


def read_per_row(values: ArrayLike | None, rows: int, name: str) -> np.ndarray | None:
    """A finite number for each row, such as an offset."""
    if values is None:
        return None
    values = np.full(rows, values, float) if np.isscalar(values) else np.asarray(values, float)
    if values.shape != (rows,):
        raise InputError(f"{name} has the shape {values.shape} but X has {rows:,} rows.")
    if not (finite := np.isfinite(values)).all():
        raise InputError(f"{name} is {values[finite.argmin()]} at position {finite.argmin()}; it must be finite.")
    return values


def read_weights(sample_weight: ArrayLike | None, rows: int) -> np.ndarray | None:
    weights = read_per_row(sample_weight, rows, "sample_weight")
    if weights is not None and (weights.min() < 0 or not weights.any()):
        raise InputError("A sample_weight must not be negative, and the weights must not all be zero.")
    return weights


def weigh_classes(
    class_weight: ClassWeight, classes: np.ndarray, codes: np.ndarray, weights: np.ndarray | None
) -> np.ndarray | None:
    """`weights` times each row's class weight: "balanced", or a dict by class."""
    if class_weight is None:
        return weights
    if isinstance(class_weight, dict):
        by_name = dict.fromkeys(map(str, classes), 1.0)
        for label, weight in class_weight.items():
            matches = [str(known) for known in classes if known == label or str(known) == str(label)]
            if not matches:
                raise unknown_name("class", label, classes)
            by_name[matches[0]] = weight
        factors = np.array(list(by_name.values()), float)
        if not (np.isfinite(factors) & (factors >= 0)).all():
            raise InputError("A class weight must be zero or more.")
    elif class_weight == "balanced":
        totals = np.bincount(codes, weights)
        factors = totals.mean() / totals
    else:
        raise InputError(f"class_weight must be 'balanced' or a weight for each class, not {class_weight!r}.")
    return factors[codes] * (1 if weights is None else weights)


def read_folds(folds: Folds | None, rows: int, weights: np.ndarray | None = None) -> Folds | None:
    """`folds` as row numbers among the rows that have any weight, since a fit drops the others."""
    if folds is None:
        return None
    counted = np.ones(rows, bool) if weights is None else weights > 0
    position = np.cumsum(counted) - 1
    usable = []
    for fold in folds:
        sides = [np.asarray(side) for side in fold]
        numbered = all(side.dtype.kind in "iu" and side.min() >= 0 and side.max() < rows for side in sides if side.size)
        if len(sides) != 2 or not numbered:
            raise InputError(f"Each fold must be a pair of row numbers below {rows:,}: to fit on, and held out.")
        train, held = (position[side[counted[side]]] for side in (side.astype(np.intp) for side in sides))
        if len(train) and len(held):
            usable.append((train, held))
    return usable


def read_groups(groups: ArrayLike | None, rows: int, weights: np.ndarray | None) -> np.ndarray | None:
    """Group numbers for the rows that have any weight."""
    if groups is None:
        return None
    labels = np.asarray(groups)
    if labels.shape != (rows,):
        raise InputError(f"groups has the shape {labels.shape} but X has {rows:,} rows.")
    return pd.factorize(labels if weights is None else labels[weights > 0], use_na_sentinel=False)[0]
