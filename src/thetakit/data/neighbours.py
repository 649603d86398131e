"""Near neighbours of many points, in time N log N."""

from collections.abc import Iterator

import numpy as np

from thetakit.core.seeds import generator
from thetakit.core.threads import parallel_map, serial_blas

_ALL_PAIRS_UP_TO = 4096
_TREES, _LEAF = 4, 256
_ROWS_A_BLOCK = 512


def near_pairs(points: np.ndarray, groups: np.ndarray, count: int, rank: int = 16) -> tuple[np.ndarray, np.ndarray]:
    """Pairs (2×P) of each point with its `count` nearest in other groups, and how little each pair stands out.

    That is the pair's distance over that from its points to their `rank`-th nearest. Pairs that stand out most come
    first. A large set is cut into leaves by random planes, several times, so a few neighbours are missed.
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
