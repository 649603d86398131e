"""Unpenalised least squares by QR, for data on which XᵀX would lose too many digits."""

from typing import Any

import numpy as np
from scipy import linalg

from thetakit.linear._objective import Likelihood

_ALIASED = 1e-10


def least_squares(
    likelihood: Likelihood, free: np.ndarray, rank: np.ndarray, centres: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The parameters, which of them could be estimated, and R such that (XᵀWX)⁻¹ = RRᵀ.

    Of columns that depend on each other, the one latest in `rank` goes. `centres` were subtracted from the columns.
    """
    design, roots = likelihood.design, np.sqrt(likelihood.row_weights)
    columns = np.flatnonzero(free)[np.argsort(rank[free], kind="stable")]
    upper: Any = np.zeros((len(columns), len(columns)))
    for rows, block in design.slices(max(2000, 4 * len(columns))):
        upper = np.linalg.qr(np.vstack([upper, block.toarray()[:, columns] * roots[rows, None]]), mode="r")
    # A column far from zero was rounded at its original size.
    noise = _ALIASED * np.linalg.norm(upper, axis=0) + 1e-14 * np.abs(centres[columns]) * np.linalg.norm(roots)
    while (weak := np.abs(upper.diagonal()) <= noise).any():
        at = int(weak.argmax())
        upper = linalg.qr_delete(np.eye(len(upper)), upper, at, which="col")[1][:-1]
        columns, noise = np.delete(columns, at), np.delete(noise, at)

    root = np.zeros((design.width, len(columns)))
    root[columns] = linalg.solve_triangular(upper, np.eye(len(columns))) if len(columns) else 0
    target = likelihood.y.astype(np.longdouble) - (0 if likelihood.offset is None else likelihood.offset)
    theta = np.zeros(design.width, np.longdouble)
    # Residuals in extended precision win back what rounding in the factor lost.
    for _ in range(4):
        gradient = np.zeros_like(theta)
        for rows, block in design.slices(2000):
            matrix = block.toarray().astype(np.longdouble)
            gradient += (likelihood.row_weights[rows] * (target[rows] - matrix @ theta)) @ matrix
        theta += root @ (gradient @ root)
    return theta, np.isin(np.arange(design.width), columns), root
