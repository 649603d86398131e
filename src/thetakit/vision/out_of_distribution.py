"""Pictures that are unlike the training pictures, on which a model's confidence means nothing.

A picture is described by several parts, such as the features of several blocks, each an N×D array. Its score is its
mean squared distance from the nearest training pictures.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import special

from thetakit.vision.neighbours import area_weights, chunks, nearest, unit_rows

# The share of pictures from the training pictures' own source that the threshold aims to flag.
USUAL_SHARE = 0.025
# Enough that a few stray files among the training pictures do not make their like familiar.
_NEIGHBOURS = 8
# The threshold is found without a look at the farthest training pictures: so many, and this share of them.
_STRAYS, _STRAY_SHARES = 4, (0.06, 0.25)
_MOST_OUTLIER_REFERENCES = 10_000
# Tukey's fence, in interquartile ranges.
_OUTLYING = 1.5
# Differences below this are the rounding of half precision.
_SMALLEST_DISTANCE = 1e-4
# The cells along a side in which a picture's colour, and its contrast, are measured.
COLOUR_CELLS, CONTRAST_CELLS = 8, 4


@dataclass(frozen=True, eq=False)
class OutOfDistribution:
    """A picture whose mean squared distance from its nearest `references` is past `threshold` is unfamiliar."""

    # A point is the parts side by side, each times its scale, less the centre. Later parts without a scale are unused.
    scales: Sequence[float]
    centre: np.ndarray
    # The points of training pictures.
    references: np.ndarray
    neighbours: int
    threshold: float

    @classmethod
    def fit(cls, parts: Sequence[np.ndarray], groups: np.ndarray | None = None) -> Self | None:
        """Each training picture stands in for a new one, by its distance from the pictures outside its group.

        None if all are of one group, since nothing then tells how pictures vary.
        """
        groups = np.arange(len(parts[0])) if groups is None else groups
        outside = len(groups) - np.unique(groups, return_counts=True)[1].max()
        if not outside:
            return None
        # Early blocks vary far less than late ones. Evening that out halfway lets a new texture count, and not noise.
        spreads = [np.median(np.square(part - part.mean(axis=0)).sum(axis=1)) for part in parts]
        scales = [float(max(spread, _SMALLEST_DISTANCE) ** -0.25) for spread in spreads]
        points = _side_by_side(parts, scales)
        centre = points.mean(axis=0)
        references, neighbours = (points - centre).astype(np.float16), int(min(_NEIGHBOURS, outside))
        rounded = references.astype(np.float32)
        squares = _squared_distances(rounded, rounded)
        squares[groups[:, None] == groups] = np.inf
        return cls(scales, centre, references, neighbours, _threshold(_mean_of_least(squares, neighbours)))

    def distances(self, parts: Sequence[np.ndarray]) -> np.ndarray:
        points, references = _side_by_side(parts, self.scales) - self.centre, self.references.astype(np.float32)
        distances = np.empty(len(points))
        for rows in chunks(np.arange(len(points))):
            distances[rows] = _mean_of_least(_squared_distances(points[rows], references), self.neighbours)
        return distances

    def unfamiliar(self, parts: Sequence[np.ndarray]) -> np.ndarray:
        return self.distances(parts) > self.threshold


def backbone_columns(groups: Sequence[tuple[int, str]], length: int) -> list[slice]:
    """Where the parts lie in pooled features of this `length`, whose `groups` are (block, pooling), last block first.

    The class token knows the subject, and the mean patch tokens of the earlier blocks tell one texture from another.
    """
    if not groups:
        return [slice(0, length // 2), slice(length // 2, length)]
    width = length // len(groups)
    wanted = [at for at, (_, pooling) in enumerate(groups) if at == 0 or pooling == "mean"]
    return [slice(at * width, (at + 1) * width) for at in wanted]


def backbone_parts(pooled: np.ndarray, groups: Sequence[tuple[int, str]]) -> list[np.ndarray]:
    return [unit_rows(pooled[:, columns]) for columns in backbone_columns(groups, pooled.shape[1])]


def pixel_parts(pixels: np.ndarray) -> list[np.ndarray]:
    """For a model without a backbone: the colour and the contrast of each cell of uint8 N×H×W×C pictures."""
    planes = pixels.transpose(0, 3, 1, 2).astype(np.float32, order="C") / 255

    def means(values: np.ndarray, cells: int) -> np.ndarray:
        down, across = (area_weights(side, cells) for side in values.shape[2:])
        return (down @ values @ across.T).reshape(len(values), -1)

    variances = means(planes * planes, CONTRAST_CELLS) - means(planes, CONTRAST_CELLS) ** 2
    return [means(planes, COLOUR_CELLS), np.sqrt(variances.clip(0))]


def outliers(vectors: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """The rows that lie much farther from the other groups than is usual in their set, the farthest first."""
    step = len(vectors) // _MOST_OUTLIER_REFERENCES + 1
    cosines = nearest(vectors, vectors[::step], _NEIGHBOURS, (groups, groups[::step]))[1]
    distances = np.ma.masked_invalid(1 - cosines).mean(axis=1).filled(np.nan).clip(_SMALLEST_DISTANCE)
    known = distances[np.isfinite(distances)]
    if not len(known):
        return np.empty(0, int)
    low, high, rare = np.quantile(known, [0.25, 0.75, 1 - USUAL_SHARE])
    # In a varied set the logarithm's fence is out of reach, so the rarest pictures need pass only the plain one.
    fence = min(high * (high / low) ** _OUTLYING, max(high + _OUTLYING * (high - low), rare))
    rows = np.flatnonzero(distances > fence)
    return rows[np.argsort(-distances[rows], kind="stable")]


def _threshold(distances: np.ndarray) -> float:
    """The distance that `USUAL_SHARE` of new pictures would pass.

    In a small set that quantile is the largest distance, which one stray file decides. So it is extrapolated from a
    lower quantile, as for a log-normal distribution.
    """
    level = 1 - np.clip(_STRAYS / len(distances), *_STRAY_SHARES)
    median, upper = np.quantile(distances, [0.5, level])
    return float(median * (upper / median) ** (special.ndtri(1 - USUAL_SHARE) / special.ndtri(level)))


def _side_by_side(parts: Sequence[np.ndarray], scales: Sequence[float]) -> np.ndarray:
    return np.hstack([scale * part for scale, part in zip(scales, parts, strict=False)], dtype=np.float32)


def _squared_distances(points: np.ndarray, references: np.ndarray) -> np.ndarray:
    squares = -2 * points @ references.T
    squares += np.einsum("ij,ij->i", references, references)
    squares += np.einsum("ij,ij->i", points, points)[:, None]
    return squares


def _mean_of_least(squares: np.ndarray, count: int) -> np.ndarray:
    return np.partition(squares, count - 1, axis=1)[:, :count].mean(axis=1, dtype=float).clip(_SMALLEST_DISTANCE)
