"""Targets with several labels a sample."""

from typing import Any

import numpy as np
from scipy import sparse

from thetakit.core.errors import InputError


def is_label_matrix(y: Any) -> bool:
    shape = y.shape if hasattr(y, "shape") else np.asarray(y).shape
    return len(shape) == 2 and shape[1] > 1


def read_label_matrix(X: Any, y: Any) -> np.ndarray:
    """y as N×C booleans."""
    matrix = y.toarray() if sparse.issparse(y) else np.asarray(y)
    if matrix.ndim != 2 or not np.isin(matrix, (0, 1)).all():
        raise InputError("y must be one label a sample, or a matrix of 0 and 1 with one column a label.")
    if len(matrix) != (rows := X.shape[0] if hasattr(X, "shape") else len(np.asarray(X))):
        raise InputError(f"X has {rows:,} samples but y has {len(matrix):,}.")
    return matrix.astype(bool)
