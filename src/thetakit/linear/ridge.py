"""Ridge regression on several outputs, with its penalty chosen on folds from one decomposition each."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from thetakit.data.split import Fold


@dataclass(frozen=True, eq=False)
class RidgeFit:
    # Features × outputs.
    weights: np.ndarray
    intercept: np.ndarray
    alpha: float
    # For each row, the prediction of a fit that did not see it; NaN if no fold held it out.
    out_of_fold: np.ndarray


class _Path:
    """The solutions of min ‖Xw + b − y‖² + α‖w‖² for every α, through the smaller of XXᵀ and XᵀX."""

    def __init__(self, features: np.ndarray, targets: np.ndarray) -> None:
        self._centre, self._mean = features.mean(axis=0), targets.mean(axis=0)
        centred = features - self._centre
        self._rows = centred if len(centred) < centred.shape[1] else None
        if self._rows is None:
            gram, right_side = centred.T @ centred, centred.T @ (targets - self._mean).astype(centred.dtype)
        else:
            gram, right_side = centred @ centred.T, targets - self._mean
        eigenvalues, self._basis = np.linalg.eigh(gram.astype(np.float64))
        self._eigenvalues, self._projected = eigenvalues.clip(0)[:, None], self._basis.T @ right_side

    def predictions(self, features: np.ndarray, alphas: np.ndarray) -> np.ndarray:
        """Penalties × rows × outputs."""
        centred = features - self._centre
        rotated = (centred if self._rows is None else centred @ self._rows.T) @ self._basis
        return np.stack([rotated @ (self._projected / (self._eigenvalues + alpha)) for alpha in alphas]) + self._mean

    def solution(self, alpha: float) -> tuple[np.ndarray, np.ndarray]:
        weights = self._basis @ (self._projected / (self._eigenvalues + alpha))
        if self._rows is not None:
            weights = self._rows.T @ weights.astype(self._rows.dtype)
        return weights, self._mean - self._centre @ weights


def fit_ridge(features: np.ndarray, targets: np.ndarray, alphas: np.ndarray, folds: Sequence[Fold]) -> RidgeFit:
    """With the penalty whose held-out squared error is least. Without folds, the middle one is taken."""
    out_of_fold, best = np.full(targets.shape, np.nan), len(alphas) // 2
    if folds:
        held = np.concatenate([rows for _, rows in folds])
        parts = [_Path(features[train], targets[train]).predictions(features[rows], alphas) for train, rows in folds]
        predictions = np.concatenate(parts, axis=1)
        best = int(np.square(predictions - targets[held]).sum(axis=(1, 2)).argmin())
        out_of_fold[held] = predictions[best]
    return RidgeFit(*_Path(features, targets).solution(alphas[best]), float(alphas[best]), out_of_fold)
