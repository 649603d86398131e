"""Which unlabelled pictures to label next."""

import heapq

import numpy as np

from thetakit.core.seeds import generator
from thetakit.vision.neighbours import Normaliser, chunks, rbf_kernel

# The search holds the similarity of every pair of candidates, so it looks only at the most uncertain ones.
_MOST_CANDIDATES = 4000
_DECAY = 2.0
# A lone unfamiliar picture is most often a stray file. Several alike, as of a new class, still add up to a choice.
_WEIGHT_OF_UNFAMILIAR = 0.2
# Even a picture that the model is sure of may teach something, if it is unlike those that have labels.
_LEAST_UNCERTAINTY = 0.1


def uncertainty_of(probabilities: np.ndarray, multilabel: bool = False) -> np.ndarray:
    """From 0 to 1, which is a tie between the two likeliest answers."""
    if multilabel:
        return 1 - np.abs(2 * probabilities - 1).min(axis=1)
    second, first = np.partition(probabilities, -2, axis=1)[:, -2:].T
    return 1 - (first - second)


def most_instructive(
    vectors: np.ndarray, uncertainty: np.ndarray, labelled: np.ndarray, count: int, unfamiliar: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Rows of `vectors`, best first, and what each adds to those before it. `labelled` holds the training vectors.

    A picture is covered as far as it resembles one with a label. Each choice is the picture that most raises the
    cover of uncertain pictures, so it is typical of many of them, and no second view of an earlier choice. This is
    greedy facility location, as in the uncertainty herding of Bae, Oliveira and Sutherland.
    """
    # Ties are broken by lot, since the order of files often follows their source.
    lots = generator(0, "suggestions").random(len(vectors))
    candidates = np.lexsort((lots, -uncertainty))[: max(_MOST_CANDIDATES, count)]
    directions = Normaliser.fit(vectors)
    points = directions(vectors[candidates])
    weights = (uncertainty[candidates] + _LEAST_UNCERTAINTY).astype(np.float32)
    if unfamiliar is not None:
        weights[unfamiliar[candidates]] *= _WEIGHT_OF_UNFAMILIAR
    cover = np.zeros(len(points), np.float32)
    for rows in chunks(np.arange(len(labelled))):
        cover = np.maximum(cover, rbf_kernel(points, directions(labelled[rows]), _DECAY).max(axis=1))
    kernel = rbf_kernel(points, points, _DECAY)

    def gain(place: int) -> float:
        return float(np.maximum(kernel[place] - cover, 0) @ weights)

    # Gains only fall, so an old one is a bound, and only the top of the heap need be worked out again.
    heap = [(-gain(place), place) for place in range(len(points))]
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
