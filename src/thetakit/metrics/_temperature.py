"""The one number that turns scores into honest probabilities."""

import numpy as np
from numpy.typing import ArrayLike

from thetakit.metrics import _checks
from thetakit.metrics._statistic import effective_size

# How far 1/T may go from the reciprocal of the logits' own spread, as a logarithm.
_REACH = (-5.0, 8.0)
_MOST_STEPS = 60


def fit_temperature(logits: ArrayLike, codes: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
    """The T for which softmax(logits / T) has the least log loss. `codes` are the true columns of the N×C logits.

    As in Platt's scaling, n samples can only vouch for n+1 right in n+2: the rest of each sample's weight goes to its
    strongest wrong class. So a small set without a mistake does not drive T to zero.
    """
    codes, logits = _checks.paired(codes, logits, "logits")
    logits = _checks.numbers(logits, "logits").astype(np.float64)
    weights = _checks.weights(sample_weight, len(codes))
    weights = np.full(len(codes), 1 / len(codes)) if weights is None else weights / weights.sum()
    if logits.ndim == 1 or not (spread := weights @ np.ptp(logits, axis=1)):
        return 1.0
    logits = (logits - logits.max(axis=1, keepdims=True)) / spread
    true = codes[:, None] == np.arange(logits.shape[1])
    doubt = 1 / (effective_size(weights) + 2)
    wanted = weights @ ((1 - doubt) * logits[true] + doubt * np.where(true, -np.inf, logits).max(axis=1))

    # The loss is convex in 1/T and least where the expected logit is the wanted one. Newton's steps, kept in a bracket.
    (low, high), log_sharpness = _REACH, 1.0
    for _ in range(_MOST_STEPS):
        chances = np.exp(logits * np.exp(log_sharpness))
        total = chances.sum(axis=1)
        mean = np.einsum("ij,ij->i", chances, logits) / total
        variance = np.einsum("ij,ij,ij->i", chances, logits, logits) / total - mean**2
        excess = weights @ mean - wanted
        low, high = (low, log_sharpness) if excess > 0 else (log_sharpness, high)
        step = excess / max(np.exp(log_sharpness) * (weights @ variance), 1e-30)
        if min(abs(step), high - low) < 1e-6:
            break
        log_sharpness = log_sharpness - step if low < log_sharpness - step < high else (low + high) / 2
    return float(spread * np.exp(-log_sharpness))
