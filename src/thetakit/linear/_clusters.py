"""Standard errors for rows that come in groups, such as the patients of one clinic."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from thetakit.core.errors import InputError
from thetakit.linear._objective import Likelihood, Point

_CELLS_AT_ONCE = 2_000_000


def read_groups(groups: ArrayLike | None, rows: int, weights: np.ndarray | None) -> np.ndarray | None:
    """Group numbers for the rows that have any weight."""
    if groups is None:
        return None
    labels = np.asarray(groups)
    if labels.shape != (rows,):
        raise InputError(f"groups has the shape {labels.shape} but X has {rows:,} rows.")
    return pd.factorize(labels if weights is None else labels[weights > 0], use_na_sentinel=False)[0]


def group_score_products(likelihood: Likelihood, point: Point, groups: np.ndarray) -> np.ndarray:
    """The sum over groups of each one's gradient times itself, with the usual factor G/(G − 1)."""
    slopes = likelihood.loss.derivatives(likelihood.y, likelihood.scores_at(point))[1] * likelihood.row_weights
    order, step = np.argsort(groups, kind="stable"), max(1, _CELLS_AT_ONCE // likelihood.size)
    products, unfinished, last = np.zeros((likelihood.size,) * 2), np.zeros(likelihood.size), 0
    for first in range(0, len(order), step):
        rows = order[first : first + step]
        gradients = np.hstack([likelihood.design.take(rows).toarray() * slope[rows, None] for slope in slopes])
        # The last group of a block of rows may go on in the next.
        starts = np.flatnonzero(np.diff(np.r_[-1, last, groups[rows]]))
        sums = np.add.reduceat(np.vstack([unfinished, gradients]), starts)
        products += sums[:-1].T @ sums[:-1]
        unfinished, last = sums[-1], groups[rows[-1]]
    count = groups.max() + 1
    return (products + np.outer(unfinished, unfinished)) * count / (count - 1)
