"""Prediction intervals for any model of a number, from the errors that it made on held-out samples.

This is split conformal prediction (Lei and others, 2018). Errors are first divided by their typical size at that
prediction. Their quantiles are then taken within a few strata of predictions, so that each stratum has the stated
coverage even where the errors change their shape, as they do near a limit.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special

USUAL_LEVEL = 0.95
FEWEST_ERRORS = 3
_MOST_KNOTS, _ERRORS_A_KNOT = 24, 60
# A stratum is large enough for about this many errors to fall beyond each end of its intervals.
_MOST_STRATA, _ERRORS_A_TAIL = 8, 8
# The smallest or largest target is a limit of the scale if this share of the samples sit exactly on it.
_SHARE_AT_A_LIMIT = 0.02
_FEWEST_AT_A_LIMIT = 5


@dataclass(frozen=True)
class PredictionIntervals:
    """How far an interval reaches below and above a prediction. That runs straight from one knot to the next."""

    level: float
    knots: Sequence[float]
    below: Sequence[float]
    above: Sequence[float]
    # Past the last knot, the reach grows as this power of the prediction: 1/2 suits counts, and 1 amounts.
    growth: float
    # The limits of the target's scale, such as 0 or the most stars, and the knots whose intervals extend to them.
    lowest: float | None
    highest: float | None
    to_lowest: Sequence[bool]
    to_highest: Sequence[bool]

    @classmethod
    def fit(cls, truth: np.ndarray, predicted: np.ndarray, level: float = USUAL_LEVEL) -> "PredictionIntervals":
        """From at least FEWEST_ERRORS held-out samples."""
        truth, predicted = truth.astype(float), predicted.astype(float)
        errors, tail = truth - predicted, (1 - level) / 2
        knots, knot_of = _bins(predicted, np.clip(len(errors) // _ERRORS_A_KNOT, 1, _MOST_KNOTS))
        sizes = _typical_sizes(errors, knot_of)
        growth = _growth(knots, sizes)
        scaled = errors / (np.interp(predicted, knots, sizes) * _beyond_last_knot(predicted, knots[-1], growth))

        centres, stratum_of = _bins(predicted, np.clip(int(len(errors) * tail / _ERRORS_A_TAIL), 1, _MOST_STRATA))
        lowest, to_lowest = _limit(truth, truth.min(), stratum_of, tail)
        highest, to_highest = _limit(truth, truth.max(), stratum_of, tail)
        ends = [_ends(scaled[stratum_of == at], tail, to_lowest[at], to_highest[at]) for at in range(len(centres))]
        lows, highs = (np.interp(knots, centres, side) * sizes for side in np.transpose(ends))
        nearest = np.abs(knots[:, None] - centres).argmin(axis=1)
        return cls(
            level,
            knots.tolist(),
            below=np.maximum(-lows, 0).tolist(),
            above=np.maximum(highs, 0).tolist(),
            growth=growth,
            lowest=0.0 if lowest is None and truth.min() >= 0 else lowest,
            highest=highest,
            to_lowest=to_lowest[nearest].tolist(),
            to_highest=to_highest[nearest].tolist(),
        )

    def around(self, predicted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The low and high ends. They always enclose the prediction."""

        def at_predictions(by_knot: Sequence[float]) -> np.ndarray:
            return np.interp(predicted, self.knots, by_knot)

        stretch = _beyond_last_knot(predicted, self.knots[-1], self.growth)
        low = predicted - stretch * at_predictions(self.below)
        high = predicted + stretch * at_predictions(self.above)
        if self.lowest is not None:
            low = np.where(at_predictions(self.to_lowest) > 0.5, self.lowest, np.maximum(low, self.lowest))
        if self.highest is not None:
            high = np.where(at_predictions(self.to_highest) > 0.5, self.highest, np.minimum(high, self.highest))
        return np.minimum(low, predicted), np.maximum(high, predicted)


def _bins(predicted: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Up to `count` bins of about equal size: the mean of each, and each sample's bin. Equal values share one."""
    edges = np.quantile(predicted, np.arange(1, count) / count)
    bin_of = np.unique(np.searchsorted(edges, predicted), return_inverse=True)[1]
    # Many equal predictions can leave a neighbour with a handful, which then joins the bin before it.
    large = np.bincount(bin_of) >= len(predicted) / count / 2
    bin_of = np.maximum(np.cumsum(large) - 1, 0)[bin_of]
    return np.bincount(bin_of, predicted) / np.bincount(bin_of), bin_of


def _typical_sizes(errors: np.ndarray, bin_of: np.ndarray) -> np.ndarray:
    """The mean absolute error of each bin, smoothed over its neighbours on the scale of the logarithm."""
    sizes = np.bincount(bin_of, np.abs(errors)) / np.bincount(bin_of)
    logs = np.log(np.maximum(sizes, max(1e-6 * sizes.max(), 1e-300)))
    logs[1:-1] = (logs[:-2] + 2 * logs[1:-1] + logs[2:]) / 4
    return np.exp(logs)


def _growth(knots: np.ndarray, sizes: np.ndarray) -> float:
    """The power of the prediction that the errors of the upper half follow."""
    upper = slice(len(knots) // 2 - 1, None)
    if len(knots) < 2 or knots[upper][0] <= 0:
        return 0.0
    x, y = np.log(knots[upper]), np.log(sizes[upper])
    return float(np.clip((x - x.mean()) @ y / max(np.square(x - x.mean()).sum(), 1e-300), 0, 1))


def _beyond_last_knot(predicted: np.ndarray, last: float, growth: float) -> np.ndarray:
    return np.maximum(predicted / last, 1) ** growth if growth else np.ones(len(predicted))


def _limit(truth: np.ndarray, extreme: float, stratum_of: np.ndarray, tail: float) -> tuple[float | None, np.ndarray]:
    """`extreme` if it is a limit of the scale, and for each stratum whether more than a tail of it sits there.

    An interval that stopped just short of such a limit, as of zero claims, would miss one of the likeliest values.
    """
    at_extreme, sizes = truth == extreme, np.bincount(stratum_of)
    if at_extreme.sum() < max(_SHARE_AT_A_LIMIT * len(truth), _FEWEST_AT_A_LIMIT):
        return None, np.zeros(len(sizes), bool)
    return float(extreme), np.bincount(stratum_of, at_extreme) / sizes > tail


def _ends(errors: np.ndarray, tail: float, to_lowest: bool, to_highest: bool) -> np.ndarray:
    """The errors between which a new one falls, but for the share `tail` on each side."""
    if tail * (len(errors) + 1) < 1:
        # Too few to have seen so far into the tails, which are then taken to be those of normal errors.
        reach = special.stdtrit(len(errors), 1 - tail) * np.sqrt(np.mean(np.square(errors)))
        return np.array([min(-reach, errors.min()), max(reach, errors.max())])
    # Nothing falls beyond a limit, so the other side gets both tails.
    shares = [2 * tail if to_highest else tail, 1 - (2 * tail if to_lowest else tail)]
    # The k-th smallest of n errors has k / (n + 1) of all new ones below it, which is this method's rule.
    return np.quantile(errors, shares, method="weibull")
