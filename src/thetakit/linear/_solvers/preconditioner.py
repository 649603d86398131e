"""A cheap stand-in for the Hessian, which frees first-order methods from the columns' units and correlations."""

from collections.abc import Callable

import numpy as np
from scipy import linalg

from thetakit.linear._objective import Likelihood, Penalty, Point

# The least share of a column's variance that is taken to be its own.
_OWN_VARIANCE = 1e-3


def preconditioner(
    likelihood: Likelihood, penalty: Penalty, point: Point, *, decorrelate: bool
) -> Callable[..., np.ndarray]:
    """Divides by the Hessian's diagonal as it would be with centred columns.

    `decorrelate` also undoes the strongest correlations of a dense design, by Woodbury's identity.
    """
    design, curvatures = likelihood.design, likelihood.curvatures(likelihood.scores_at(point))
    sums, squares = design.column_sums(curvatures), design.column_sums(curvatures, squared=True)
    free, ridge = penalty.free.reshape(sums.shape), penalty.l2.reshape(sums.shape)
    means = sums / np.maximum(sums[:, :1], 1e-300) * free[:, :1]
    means[:, 0] = 0
    spreads = np.maximum(squares - sums * means, 1e-12 * squares)
    shared = np.zeros((design.width, 0))
    if decorrelate and design.width == design.dense_width:
        # The classes share one matrix, so a single factor serves them all.
        spreads, ridge = spreads.mean(axis=0), ridge.mean(axis=0)
        shared = design.loadings * np.sqrt(spreads)[:, None]
        spreads = spreads * np.maximum(1 - np.square(design.loadings).sum(axis=1), _OWN_VARIANCE)
    diagonal = np.where(spreads + ridge > 0, spreads + ridge, np.inf)
    if shared.size:
        scaled = shared / diagonal[:, None]
        lower = np.linalg.cholesky(np.eye(shared.shape[1]) + shared.T @ scaled)
        shared = linalg.solve_triangular(lower, scaled.T, lower=True).T

    def apply(vector: np.ndarray, moving: np.ndarray = penalty.free, scale: float = 1.0) -> np.ndarray:
        matrix, moving = vector.reshape(sums.shape), moving.reshape(sums.shape)
        centred = (matrix - means * matrix[:, :1]) * moving
        result = (centred / diagonal - centred @ shared @ shared.T) * moving
        result[:, 0] -= (result * means).sum(axis=1)
        return scale * result.ravel()

    return apply
