"""The loops over the rows behind `Parabola`. Unsigned indices spare Numba its check for negative ones."""

import numpy as np

from thetakit.core.jit import kernel


@kernel()
def add_by_cell(cells: np.ndarray, curvatures: np.ndarray, pulls: np.ndarray, sums: np.ndarray) -> None:
    """`sums` is cells × 2, so that both of a row's writes go to one cache line."""
    for row in range(len(cells)):
        cell = np.uint64(cells[row])
        sums[cell, 0] += curvatures[row]
        sums[cell, 1] += pulls[row]


@kernel()
def relax(cells: np.ndarray, change: np.ndarray, curvatures: np.ndarray, pulls: np.ndarray) -> None:
    """pulls −= curvatures · change[cells]"""
    for row in range(len(cells)):
        pulls[row] -= curvatures[row] * change[np.uint64(cells[row])]
