"""The multi-class hinge loss of Weston and Watkins, and its multi-label form."""

from typing import Any

import numpy as np

from thetakit.core.errors import InputError


def hinge_loss(scores: Any, y: Any, margin: float = 1.0, *, per_pair: bool = False) -> Any:
    """Each sample's Σ max(0, s_j − s_y + margin), over true classes y and the other classes j.

    `scores` is N×C, or one sample's C scores. `y` holds class numbers, or is a 0/1 array shaped like `scores` for
    several labels a sample. `per_pair` divides by the number of terms, so that many labels do not weigh more.
    """
    losses = _checked_terms(scores, y, margin, per_pair)[0]
    return losses if np.ndim(scores) == 2 else float(losses[0])


def hinge_gradient(scores: Any, y: Any, margin: float = 1.0, *, per_pair: bool = False) -> np.ndarray:
    """The gradient G of `hinge_loss` by the scores. For scores XWᵀ + b, that of the mean loss by W is GᵀX / N."""
    return _checked_terms(scores, y, margin, per_pair)[1].reshape(np.shape(scores))


def hinge_terms(scores: np.ndarray, y: np.ndarray, margin: float, per_pair: bool) -> tuple[np.ndarray, np.ndarray]:
    """Losses and slopes: +1 for each violating class, and for a true class minus its number of violators."""
    if y.ndim == 1:
        true = np.arange(len(y)), y
        excess = scores - (scores[true] - margin)[:, None]
        excess[true] = 0
        slopes = (excess > 0).astype(scores.dtype)
        losses = np.einsum("ij,ij->i", excess, slopes)
        slopes[true] = -slopes.sum(axis=1)
        pairs = np.full(len(y), scores.shape[1] - 1)
    else:
        rows, labels = np.nonzero(y)
        excess = np.where(y[rows], 0, scores[rows] - (scores[rows, labels] - margin)[:, None])
        violated = (excess > 0).astype(scores.dtype)
        losses = np.bincount(rows, np.einsum("ij,ij->i", excess, violated), len(y))
        slopes = np.zeros_like(scores)
        np.add.at(slopes, rows, violated)
        slopes[rows, labels] = -violated.sum(axis=1)
        pairs = y.sum(axis=1) * (~y).sum(axis=1)
    if not per_pair:
        return losses, slopes
    share = (1 / np.maximum(pairs, 1)).astype(scores.dtype)
    return losses * share, slopes * share[:, None]


def _checked_terms(scores: Any, y: Any, margin: float, per_pair: bool) -> tuple[np.ndarray, np.ndarray]:
    scores, y = np.asarray(scores, float), np.asarray(y)
    if scores.ndim == 1:
        scores, y = scores[None], y[None]
    if scores.ndim != 2 or not np.isfinite(scores).all():
        raise InputError("scores must be finite numbers, one row a sample and one column a class.")
    if y.shape == scores.shape and np.isin(y, (0, 1)).all():
        return hinge_terms(scores, y.astype(bool), margin, per_pair)
    if y.shape == scores.shape[:1] and np.isin(y, np.arange(scores.shape[1])).all():
        return hinge_terms(scores, y.astype(np.intp), margin, per_pair)
    raise InputError(
        f"y must hold a class number from 0 to {scores.shape[1] - 1} for each sample, or 0/1 in the shape of scores."
    )
