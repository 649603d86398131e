"""What a column of numbers in a log holds: counts or ratings, and among ratings, values that are none."""

import numpy as np

from thetakit.data.columns import missing_codes

MOST_STEPS_OF_A_SCALE = 21
_USUAL_TOPS = (10, 100)
_LARGEST_SAMPLE = 200_000
_FEWEST_MARKED, _FEWEST_STEPS = 5, 4
# A mark right beside the scale is told by being this many times as common as the scale's end.
_SPIKE = 10


def _sample(values: np.ndarray) -> np.ndarray:
    sample = values[:: len(values) // _LARGEST_SAMPLE + 1]
    return sample[np.isfinite(sample)]


def looks_like_counts(values: np.ndarray, *, called_ratings: bool) -> bool:
    """Counts have a long tail, or at least thin out from 1 upwards. A column called ratings needs the long tail."""
    sample = _sample(values)
    positive = sample[sample > 0]
    if len(positive) < 2 or (sample < 0).mean() > 0.2:
        return False
    distinct, counts = np.unique(positive, return_counts=True)
    whole = not (distinct % 1).any()
    long_tail = len(distinct) > 12 and np.quantile(positive, 0.99) >= 5 * np.median(positive)
    if called_ratings:
        return bool(long_tail and whole and distinct[-1] not in _USUAL_TOPS)
    thins_out = whole and len(distinct) >= 3 and distinct[0] == 1 and (counts[:2] > 1.3 * counts[1:3]).all()
    return bool(long_tail or thins_out)


def unrated_marks(ratings: np.ndarray) -> list[float]:
    """The values that stand for "not rated": any column's codes for a missing value, and a 0 or -1 below the scale."""
    marks = missing_codes(ratings)
    values, counts = np.unique(ratings[~np.isin(ratings, marks)], return_counts=True)
    if len(values) <= _FEWEST_STEPS or values[0] not in (0, -1) or values[1] <= 0 or counts[0] < _FEWEST_MARKED:
        return marks
    step, span = np.median(np.diff(values[1:])), values[-1] - values[1]
    apart = values[1] - values[0] > max(1.5 * step, 0.15 * span) and counts[0] > counts[1]
    # Continuous ratings that were cut off at the scale's end pile up there too.
    spike = len(values) <= MOST_STEPS_OF_A_SCALE + 1 and counts[0] > _SPIKE * counts[1]
    return [float(values[0]), *marks] if apart or spike else marks


def stray_ratings(ratings: np.ndarray) -> np.ndarray:
    """A mask of the few that lie far outside the scale, with nothing in between, as 45 does among stars."""
    low, high = np.quantile(_sample(ratings), [0.02, 0.98], method="nearest")
    far = (ratings < low - 2 * (high - low)) | (ratings > high + 2 * (high - low))
    if high == low or not far.any():
        return np.zeros(len(ratings), bool)
    scale = np.unique(ratings[~far])
    span = scale[-1] - scale[0]
    if len(scale) < _FEWEST_STEPS:
        span *= _FEWEST_STEPS
    nearest = np.minimum(np.abs(ratings[far] - scale[0]), np.abs(ratings[far] - scale[-1])).min()
    return far if nearest > span else np.zeros(len(ratings), bool)
