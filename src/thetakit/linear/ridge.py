"""Ridge regression on several outputs, with its penalty chosen on folds from one decomposition each."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from thetakit.core.threads import parallel_map
from thetakit.data.split import Fold


@dataclass(frozen=True, eq=False)
class RidgeFit:
    # Features × outputs.
    weights: np.ndarray
    intercept: np.ndarray
    alpha: float
    # For each row, the prediction of a fit that did not see it; NaN if no fold held it out.
    out_of_fold: np.ndarray


def _solutions(gram: np.ndarray, right_side: np.ndarray, alphas: np.ndarray) -> np.ndarray:
    """(gram + αI)⁻¹ · right side, as penalties × rows × outputs."""
    if len(alphas) == 1:
        return np.linalg.solve(gram + alphas[0] * np.eye(len(gram)), right_side)[None]
    # The eigenvectors cost as much as ten solutions, and then give any number of them.
    eigenvalues, basis = np.linalg.eigh(gram)
    return basis @ (basis.T @ right_side / (eigenvalues.clip(0)[:, None] + alphas[:, None, None]))


def fit_ridge(features: np.ndarray, targets: np.ndarray, alphas: np.ndarray, folds: Sequence[Fold]) -> RidgeFit:
    """With the penalty whose held-out squared error is least. Without folds, the middle one is taken."""
    centre = features.mean(axis=0)
    centred = features - centre
    # With fewer rows than features, the solution is a mix of the rows, and all folds share their products.
    products = (centred @ centred.T).astype(np.float64) if len(centred) < centred.shape[1] else None

    def solved(rows: np.ndarray, alphas: np.ndarray) -> np.ndarray:
        """Weights of the features, or of those rows."""
        residuals = targets[rows] - targets[rows].mean(axis=0)
        if products is None:
            own = centred[rows]
            own -= own.mean(axis=0)
            return _solutions((own.T @ own).astype(np.float64), own.T @ residuals.astype(own.dtype), alphas)
        gram = products[np.ix_(rows, rows)]
        gram -= gram.mean(axis=0)
        return _solutions(gram - gram.mean(axis=1, keepdims=True), residuals, alphas)

    def predicted(fold: Fold) -> np.ndarray:
        train = fold[0]
        known, new = (centred[rows] if products is None else products[np.ix_(rows, train)] for rows in fold)
        return (new - known.mean(axis=0)) @ solved(train, alphas) + targets[train].mean(axis=0)

    out_of_fold, best = np.full(targets.shape, np.nan), len(alphas) // 2
    if folds:
        held = np.concatenate([rows for _, rows in folds])
        predictions = np.concatenate(parallel_map(predicted, folds), axis=1)
        best = int(np.square(predictions - targets[held]).sum(axis=(1, 2)).argmin())
        out_of_fold[held] = predictions[best]
    (weights,) = solved(np.arange(len(targets)), alphas[best : best + 1]).astype(centred.dtype)
    if products is not None:
        weights = centred.T @ weights
    return RidgeFit(weights, targets.mean(axis=0) - centre @ weights, float(alphas[best]), out_of_fold)
