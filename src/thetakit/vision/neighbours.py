"""Similarity between the vectors of pictures, and their nearest neighbours."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from thetakit.core.seeds import generator
from thetakit.core.threads import parallel_map, serial_blas

_ALL_PAIRS_UP_TO = 4096
_TREES, _LEAF = 4, 256
_ROWS_A_BLOCK, _ROWS_A_CHUNK = 512, 2048
_ROWS_FOR_MOMENTS = 4000


@dataclass(frozen=True)
class Normaliser:
    """Maps vectors to the unit sphere, about the centre of a set and with each feature on that set's scale."""

    centre: np.ndarray
    scale: np.ndarray

    @classmethod
    def fit(cls, vectors: np.ndarray, rows: np.ndarray | None = None) -> "Normaliser":
        rows = np.arange(len(vectors)) if rows is None else rows
        sample = vectors[thinned(rows)].astype(np.float32)
        spread = sample.std(axis=0)
        # A feature that barely varies among a few pictures must not outweigh the rest.
        return cls(sample.mean(axis=0), np.maximum(spread, 0.25 * spread.mean() or 1))

    def __call__(self, vectors: np.ndarray) -> np.ndarray:
        return unit_rows((vectors - self.centre) / self.scale)


def unit_rows(vectors: np.ndarray) -> np.ndarray:
    vectors = vectors.astype(np.float32, copy=False)
    return vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)


def area_weights(old: int, new: int) -> np.ndarray:
    """The `new` × `old` matrix that shrinks a line of pixels by averaging, by which pictures become short vectors."""
    return np.eye(old, dtype=np.float32).repeat(new, axis=0).reshape(new, old, old).mean(axis=1)


def rbf_kernel(first: np.ndarray, second: np.ndarray, gamma: float) -> np.ndarray:
    """The kernel exp(gamma × (cosine - 1)) between two sets of unit vectors."""
    kernel = first @ second.T
    kernel -= 1
    kernel *= gamma
    return np.exp(kernel, out=kernel)


def chunks(rows: np.ndarray) -> Iterator[np.ndarray]:
    for start in range(0, len(rows), _ROWS_A_CHUNK):
        yield rows[start : start + _ROWS_A_CHUNK]


def thinned(rows: np.ndarray) -> np.ndarray:
    """Evenly spaced rows, enough to estimate a mean or an axis from."""
    return rows[:: len(rows) // _ROWS_FOR_MOMENTS + 1]


def nearest(
    vectors: np.ndarray,
    references: np.ndarray,
    count: int,
    groups: tuple[np.ndarray, np.ndarray] | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """For each vector, the rows of the `count` nearest references and their cosines, nearest first.

    `groups` holds those of the vectors and of the references. A reference of the vector's own group has the cosine -∞.
    """
    count = min(count, len(references))
    found, cosines = np.zeros((len(vectors), count), int), np.full((len(vectors), count), -np.inf, np.float32)
    for columns in chunks(np.arange(len(references))):
        points = _balanced(references[columns])
        for rows in chunks(np.arange(len(vectors))):
            block = _balanced(vectors[rows]) @ points.T
            if groups is not None:
                block[groups[0][rows, None] == groups[1][columns]] = -np.inf
            block = np.hstack([cosines[rows], block])
            best = np.argpartition(block, -count, axis=1)[:, -count:]
            earlier = np.take_along_axis(found[rows], np.minimum(best, count - 1), axis=1)
            found[rows] = np.where(best < count, earlier, columns[0] + best - count)
            cosines[rows] = np.take_along_axis(block, best, axis=1)
    order = np.argsort(-cosines, axis=1, kind="stable")
    return np.take_along_axis(found, order, axis=1), np.take_along_axis(cosines, order, axis=1)


def near_pairs(points: np.ndarray, groups: np.ndarray, count: int, rank: int = 16) -> tuple[np.ndarray, np.ndarray]:
    """Pairs (2×P) of each point with its `count` nearest in other groups, and how little each pair stands out.

    That is the pair's distance over that from its points to their `rank`-th nearest. Pairs that stand out most come
    first. A large set is cut into leaves by random planes, several times, so a few neighbours are missed
    and the time is N log N.
    """
    centre = points.mean(axis=0)

    def search(rows: np.ndarray) -> tuple[np.ndarray, ...]:
        # Centred a leaf at a time, since a copy of all the points would be large.
        return _within((points[rows] - centre).astype(np.float32), groups[rows], rows, count, rank)

    def search_tree(tree: int) -> list[tuple[np.ndarray, ...]]:
        return [search(leaf) for leaf in _leaves(points, generator(0, "neighbours", tree))]

    with serial_blas():
        if len(points) <= _ALL_PAIRS_UP_TO:
            found = [search(np.arange(len(points)))]
        else:
            found = [leaf for leaves in parallel_map(search_tree, range(_TREES)) for leaf in leaves]
    rows, nearest, distances, reaches = (np.concatenate(parts) for parts in zip(*found, strict=True))
    reach = np.full(len(points), np.inf, np.float32)
    np.minimum.at(reach, rows, reaches)
    real = np.isfinite(distances)
    first, second = np.sort([np.broadcast_to(rows[:, None], nearest.shape)[real], nearest[real]], axis=0)
    _, distinct = np.unique(first * len(points) + second, return_index=True)
    first, second = first[distinct], second[distinct]
    ratios = distances[real][distinct] / (np.sqrt(reach[first] * reach[second]) + 1e-6)
    order = np.argsort(ratios, kind="stable")
    return np.array([first, second])[:, order], ratios[order]


def _balanced(vectors: np.ndarray) -> np.ndarray:
    """Unit vectors whose halves count alike. DINOv2's are the class token and the much shorter mean patch token."""
    half = vectors.shape[1] // 2
    return unit_rows(np.hstack([unit_rows(vectors[:, :half]), unit_rows(vectors[:, half:])]))


def _leaves(points: np.ndarray, rng: np.random.Generator) -> Iterator[np.ndarray]:
    waiting = [np.arange(len(points))]
    while waiting:
        rows = waiting.pop()
        if len(rows) <= _LEAF:
            yield rows
            continue
        first, second = points[rng.choice(rows, 2, replace=False)]
        blocks = np.array_split(rows, len(rows) // _ROWS_A_BLOCK + 1)
        places = np.concatenate([points[block] @ (first - second) for block in blocks])
        waiting += np.array_split(rows[np.argsort(places, kind="stable")], 2)


def _within(points: np.ndarray, groups: np.ndarray, rows: np.ndarray, count: int, rank: int) -> tuple[np.ndarray, ...]:
    """`rows`, the nearest of each and their distances, and the distance of its `rank`-th nearest."""
    lengths = np.einsum("ij,ij->i", points, points)
    far = min(rank - 1, (len(points) - 1) // 2)
    nearest, distances, reaches = [], [], []
    for start in range(0, len(points), _ROWS_A_BLOCK):
        block = slice(start, start + _ROWS_A_BLOCK)
        squares = lengths[block, None] + lengths - 2 * points[block] @ points.T
        squares[groups[block, None] == groups] = np.inf
        reaches.append(np.partition(squares, far, axis=1)[:, far])
        each, columns, values = np.arange(len(squares)), [], []
        for _ in range(count):
            columns.append(squares.argmin(axis=1))
            values.append(squares[each, columns[-1]])
            squares[each, columns[-1]] = np.inf
        nearest.append(np.transpose(columns))
        distances.append(np.transpose(values))
    roots = (np.sqrt(np.concatenate(parts).clip(0)) for parts in (distances, reaches))
    return rows, rows[np.concatenate(nearest)], *roots
