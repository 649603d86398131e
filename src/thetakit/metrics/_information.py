"""Measures of information. A distribution lies along the last axis, and 0 log 0 is 0.

The unit is the nat; `base=2` gives bits.
"""

import math

import numpy as np
from numpy.typing import ArrayLike

from thetakit.core.errors import InputError
from thetakit.metrics import _checks


def information(p: ArrayLike, base: float = math.e) -> float | np.ndarray:
    """−log p: the surprise of an event with probability `p`."""
    if not 0 < base < math.inf or base == 1:
        raise InputError(f"base must be a positive number other than 1, not {base!r}.")
    with np.errstate(divide="ignore"):
        return 0 - np.log(_checks.probabilities(p, "p", sum_to_one=False), dtype=np.float64) / math.log(base)


def entropy(p: ArrayLike, base: float = math.e) -> float | np.ndarray:
    """H(P) = −Σ p log p."""
    return cross_entropy(p, p, base)


def cross_entropy(p: ArrayLike, q: ArrayLike, base: float = math.e) -> float | np.ndarray:
    """H(P, Q) = −Σ p log q. Infinite if Q rules out what P allows."""
    p, q = _distributions(p, q)
    return (p * information(q, base)).sum(axis=-1)


def kl_divergence(p: ArrayLike, q: ArrayLike, base: float = math.e) -> float | np.ndarray:
    """KL(P‖Q) = Σ p log(p/q). Infinite if Q rules out what P allows."""
    p, q = _distributions(p, q)
    return (p * (information(q, base) - information(np.where(p > 0, p, 1), base))).sum(axis=-1)


def _distributions(p: ArrayLike, q: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """Both checked, with q set to 1 wherever p is 0 so that those terms vanish."""
    p = _checks.probabilities(np.atleast_1d(p), "p", sum_to_one=True)
    q = _checks.probabilities(np.atleast_1d(q), "q", sum_to_one=True)
    if p.shape[-q.ndim :] != q.shape[-p.ndim :]:
        raise InputError(f"p and q have unequal lengths: shapes {p.shape} and {q.shape}.")
    return p, np.where(p > 0, q, 1)
