"""Products with one-hot columns that are never built.

`codes[f, i]` is the design column that factor f sets in row i. Each kernel works on the rows from `first` on.
Unsigned indices spare Numba its check for negative ones.
"""

import numpy as np

from thetakit.core.jit import kernel


@kernel()
def gather(codes: np.ndarray, first: int, theta: np.ndarray, scores: np.ndarray) -> None:
    """scores += Xθ"""
    for factor in range(len(codes)):
        columns = codes[factor, first:]
        for row in range(len(scores)):
            scores[row] += theta[columns[row]]


@kernel()
def scatter(codes: np.ndarray, first: int, values: np.ndarray, totals: np.ndarray) -> None:
    """totals += Xᵀv"""
    # Taking turns among the factors avoids waiting on the previous row's write to the same level.
    for row in range(len(values)):
        value, at = values[row], np.uint64(first + row)
        for factor in range(len(codes)):
            totals[codes[factor, at]] += value


@kernel()
def add_gram(codes: np.ndarray, first: int, weighted: np.ndarray, gram: np.ndarray) -> None:
    """Add the levels' rows of XᵀDX, left of the diagonal. `weighted` is (D[1, numbers])ᵀ."""
    count, rows = weighted.shape
    flat, stride = gram.reshape(-1), np.uint64(gram.shape[1])
    values, columns = np.empty(count), np.empty(len(codes), np.uint64)
    for row in range(rows):
        for at in range(count):
            values[at] = weighted[at, row]
        weight = values[0]
        for factor in range(len(codes)):
            columns[factor] = codes[factor, np.uint64(first + row)]
            start = columns[factor] * stride
            for at in range(count):
                flat[start + np.uint64(at)] += values[at]
            for earlier in range(factor):
                flat[start + columns[earlier]] += weight
