"""Pictures that are unlike the training pictures, on which a model's confidence means nothing."""

from dataclasses import dataclass

import numpy as np

from thetakit.core.errors import warn
from thetakit.vision.neighbours import nearest

# The share of pictures from the training pictures' own source that is flagged.
USUAL_SHARE = 0.02
# More than one, so that a stray file among the training pictures does not make its like familiar.
_NEIGHBOURS = 5
_MOST_ROWS_CALIBRATED = 2000
# Enough that a few stray files of one sort do not vouch for each other.
_OUTLIER_NEIGHBOURS, _MOST_OUTLIER_REFERENCES = 8, 10_000
# Tukey's fences, in interquartile ranges of the logarithm of the distance.
_OUTLYING, _FAR_OUT = 1.5, 3.0
# Differences below this are the rounding of half precision.
_SMALLEST_DISTANCE = 1e-4
# Pictures of a new day or camera differ a little; a warning needs several times the usual share.
_WARNING_SHARE = 0.1


@dataclass(frozen=True)
class OutOfDistribution:
    """`vectors` are the training pictures'. A picture farther from them than `threshold` is unfamiliar."""

    vectors: np.ndarray
    threshold: float

    @classmethod
    def fit(cls, vectors: np.ndarray, groups: np.ndarray | None = None) -> "OutOfDistribution":
        """Each training picture stands in for a new one, by its distance from the pictures outside its group."""
        rows = np.unique(np.linspace(0, len(vectors) - 1, _MOST_ROWS_CALIBRATED).astype(int))
        groups = np.arange(len(vectors)) if groups is None else groups
        distances = _mean_distances(nearest(vectors[rows], vectors, _NEIGHBOURS, (groups[rows], groups))[1])
        distances = distances[np.isfinite(distances)]
        if not len(distances):
            # The largest cosine distance that there is: with one group, nothing tells how pictures vary.
            return cls(vectors, 2.0)
        # Stray files among the training pictures would push the threshold out to where they lie.
        distances = np.sort(distances[distances <= _fence(distances, _FAR_OUT)])
        # A new picture passes the r-th of n distances with the chance 1 - r / (n + 1).
        rank = min(round((len(distances) + 1) * (1 - USUAL_SHARE)), len(distances))
        return cls(vectors, float(distances[rank - 1]))

    def unfamiliar(self, vectors: np.ndarray) -> np.ndarray:
        return _mean_distances(nearest(vectors, self.vectors, _NEIGHBOURS)[1]) > self.threshold


def outliers(vectors: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """The rows that lie much farther from the other groups than is usual in their set, the farthest first."""
    step = len(vectors) // _MOST_OUTLIER_REFERENCES + 1
    distances = _mean_distances(nearest(vectors, vectors[::step], _OUTLIER_NEIGHBOURS, (groups, groups[::step]))[1])
    known = distances[np.isfinite(distances)]
    if not len(known):
        return np.empty(0, int)
    low, high, rare = np.quantile(known, [0.25, 0.75, 1 - USUAL_SHARE])
    # In a varied set the logarithm's fence is out of reach, so the rarest pictures need pass only the plain one.
    fence = min(_fence(known, _OUTLYING), max(high + _OUTLYING * (high - low), rare))
    rows = np.flatnonzero(distances > fence)
    return rows[np.argsort(-distances[rows], kind="stable")]


def warn_if_many(count: int, total: int) -> None:
    """`count` of `total` pictures were unfamiliar."""
    if count and count >= _WARNING_SHARE * total:
        warn(
            "unfamiliar",
            f"{count:,} of {total:,} pictures are unlike the training pictures, where about {USUAL_SHARE:.0%} is "
            "usual. Do not trust their predictions, however confident. If such pictures will come again, label some "
            "and train with them.",
            count=count,
            total=total,
        )


def _mean_distances(cosines: np.ndarray) -> np.ndarray:
    known = np.isfinite(cosines)
    with np.errstate(invalid="ignore"):
        return np.maximum(np.where(known, 1 - cosines, 0).sum(axis=1) / known.sum(axis=1), _SMALLEST_DISTANCE)


def _fence(distances: np.ndarray, reach: float) -> float:
    low, high = np.quantile(distances, [0.25, 0.75])
    return float(high * (high / low) ** reach)
