"""Learning while a person labels: short vectors, a classifier that refits in milliseconds, and what to label next."""

import heapq
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import linalg, special

from thetakit.core.seeds import generator
from thetakit.vision.neighbours import Normaliser, chunks, rbf_kernel, thinned, unit_rows

# More components add under half a point of accuracy, at up to a thousand labels.
_COMPONENTS = 384
# What each of a backbone's blocks counts for, from the last one back, and each way of pooling its tokens.
_BLOCK_WEIGHTS = (3.0, 2.0, 1.0, 0.5)
_POOLING_WEIGHTS = {"class": 3.0, "mean": 1.0, "deviation": 1.0, "max": 0.5, "min": 0.5}

_RIDGE_PENALTY = 0.15
# What the softmax multiplies the scores by. The prior keeps a few labels that all agree from making the model certain.
_SHARPNESSES = np.geomspace(1, 30, 25)
_USUAL_SHARPNESS, _SPREAD_OF_LOG_SHARPNESS = 6.0, 0.5
_MOST_ROWS_CALIBRATED = 500

# The search holds the similarity of every pair of candidates, so it looks only at the most uncertain ones.
_SPARE_CANDIDATES = 800
_KERNEL_GAMMA = 3.0
# Even a picture that the model is sure of may teach something, if it is unlike those that have labels.
_LEAST_UNCERTAINTY = 0.05
# A lone unfamiliar picture is most often a stray file. Several alike, as of a new class, still add up to a choice.
_WEIGHT_OF_UNFAMILIAR = 0.2


@dataclass(frozen=True)
class Projection:
    """From a backbone's pooled features to their principal components, of which 100,000 pictures take 150 MB."""

    normaliser: Normaliser
    axes: np.ndarray

    @classmethod
    def fit(cls, pooled: np.ndarray, groups: Sequence[tuple[int, str]]) -> "Projection":
        """On a sample of pictures. `groups` are the block and the pooling of each equal part of the columns, if any."""
        groups = groups or [(0, "mean")]
        blocks = sorted({block for block, _ in groups}, reverse=True)
        weights = [_BLOCK_WEIGHTS[blocks.index(block)] * _POOLING_WEIGHTS[pooling] for block, pooling in groups]
        parts = [Normaliser.fit(part) for part in np.split(pooled, len(groups), axis=1)]
        scales = [part.scale / np.float32(np.sqrt(weight)) for part, weight in zip(parts, weights, strict=True)]
        normaliser = Normaliser(np.concatenate([part.centre for part in parts]), np.concatenate(scales))
        # There are fewer pictures than features, so the axes come from the pictures' Gram matrix.
        sample = normaliser(pooled)
        variances, mixtures = linalg.eigh(sample @ sample.T, driver="evd")
        variances, mixtures = variances[-_COMPONENTS:], mixtures[:, -_COMPONENTS:]
        # What is left of a direction without variance is rounding.
        return cls(normaliser, sample.T @ (mixtures / np.sqrt(np.maximum(variances, 1e-3))))

    def __call__(self, pooled: np.ndarray) -> np.ndarray:
        return self.normaliser(pooled) @ self.axes


@dataclass(frozen=True)
class QuickClassifier:
    """Ridge regression on one-hot labels, under a softmax that is fitted to its leave-one-out scores."""

    # The codes that had a label, in the order of the columns.
    classes: np.ndarray
    weights: np.ndarray
    intercepts: np.ndarray
    sharpness: float

    @classmethod
    def fit(cls, points: np.ndarray, codes: np.ndarray) -> "QuickClassifier":
        classes, columns = np.unique(codes, return_inverse=True)
        centre, shares = points.mean(axis=0), (np.bincount(columns) / len(codes)).astype(np.float32)
        gram = _RIDGE_PENALTY * np.eye(points.shape[1])
        moments = np.zeros((points.shape[1], len(classes)))
        for rows in chunks(np.arange(len(points))):
            centred = points[rows] - centre
            gram += centred.T @ centred
            moments += centred.T @ (columns[rows, None] == np.arange(len(classes)))
        factor = linalg.cholesky(gram, lower=True)
        weights = linalg.cho_solve((factor, True), moments).astype(np.float32)

        # Without its own row, a fit misses that row's target by its residual over (1 - leverage).
        rows = np.arange(0, len(points), len(points) // _MOST_ROWS_CALIBRATED + 1)
        centred, targets = points[rows] - centre, columns[rows, None] == np.arange(len(classes))
        leverages = np.square(linalg.solve_triangular(factor, centred.T, lower=True)).sum(axis=0) + 1 / len(points)
        left_out = targets - (targets - centred @ weights - shares) / np.maximum(1 - leverages, 1e-6)[:, None]
        return cls(classes, weights, shares - centre @ weights, _likeliest_sharpness(left_out, targets))

    def scores(self, points: np.ndarray) -> np.ndarray:
        return points @ self.weights + self.intercepts

    def probabilities(self, points: np.ndarray) -> np.ndarray:
        return special.softmax(self.sharpness * self.scores(points), axis=1)

    def predict(self, points: np.ndarray) -> np.ndarray:
        return self.classes[self.scores(points).argmax(axis=1)]


def _likeliest_sharpness(scores: np.ndarray, targets: np.ndarray) -> float:
    # The only picture of its class cannot be predicted without itself, and says nothing of the others.
    usable = targets @ targets.sum(axis=0) > 1
    scores, targets = scores[usable], targets[usable]
    losses = [
        -special.log_softmax(each * scores, axis=1)[targets].sum() if usable.any() else 0 for each in _SHARPNESSES
    ]
    prior = (np.log(_SHARPNESSES / _USUAL_SHARPNESS) / _SPREAD_OF_LOG_SHARPNESS) ** 2 / 2
    return float(_SHARPNESSES[np.argmin(losses + prior)])


def uncertainty_of(probabilities: np.ndarray, multilabel: bool = False) -> np.ndarray:
    """From 0 to 1, which is a tie between the two likeliest answers."""
    if multilabel:
        return 1 - np.abs(2 * probabilities - 1).min(axis=1)
    second, first = np.partition(probabilities, -2, axis=1)[:, -2:].T
    return 1 - (first - second)


def most_instructive(
    points: np.ndarray, uncertainty: np.ndarray, labelled: np.ndarray, count: int, unfamiliar: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Rows of `points`, best first, and what each adds to those before it. All points are centred on their set.

    A picture is covered as far as it resembles one of the `labelled` points. Each choice is the one that most raises
    the cover of uncertain pictures, so it is typical of many of them, and no second view of an earlier choice. This is
    greedy facility location, as in the uncertainty herding of Bae, Oliveira and Sutherland.
    """
    # Ties are broken at random, since the order of files often follows their source.
    lots = generator(0, "suggestions").random(len(points))
    candidates = np.lexsort((lots, -uncertainty))[: count + _SPARE_CANDIDATES]
    directions = unit_rows(points[candidates])
    weights = (uncertainty[candidates] + _LEAST_UNCERTAINTY).astype(np.float32)
    if unfamiliar is not None:
        weights[unfamiliar[candidates]] *= _WEIGHT_OF_UNFAMILIAR
    known = unit_rows(labelled[thinned(np.arange(len(labelled)))])
    cover = rbf_kernel(directions, known, _KERNEL_GAMMA).max(axis=1, initial=0)
    kernel = rbf_kernel(directions, directions, _KERNEL_GAMMA)

    def gain(place: int) -> float:
        return float(np.maximum(kernel[place] - cover, 0) @ weights)

    # Gains only fall, so an old one is a bound, and only the top of the heap need be worked out again.
    heap = [(-gain(place), place) for place in range(len(candidates))]
    heapq.heapify(heap)
    chosen: list[int] = []
    gains: list[float] = []
    while heap and len(chosen) < count:
        _, place = heapq.heappop(heap)
        fresh = gain(place)
        if heap and fresh < -heap[0][0]:
            heapq.heappush(heap, (-fresh, place))
            continue
        chosen.append(place)
        gains.append(fresh)
        cover = np.maximum(cover, kernel[place])
    return candidates[chosen], np.array(gains)
