"""Samples that are copies of each other. Each function returns a group a sample, numbered by first appearance.

Pictures go through three sieves, so that no step compares all pairs. Random hashes of the coarse picture propose
neighbours. The coarse pictures must then agree but for blur, which resizing brings. Last, the fine detail must be
shared: a copy loses detail or gains noise, whereas two photos that look alike each have detail of their own.
"""

import hashlib
from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from thetakit.core.seeds import generator
from thetakit.core.threads import parallel_map, serial_blas, spans

if TYPE_CHECKING:
    import pandas as pd

# Cosine waves kept along each side: for brightness, and for colour, which JPEG keeps less well.
_WAVES, _COLOUR_WAVES = 8, 3
_HASHES = 24
# The root mean square by which coarse copies may differ: in grey levels, and as a share of their contrast.
# The first figure holds among look-alikes; the second where no third picture comes anywhere near the two.
_MOST_LEVELS, _MOST_CONTRAST = (3.0, 10.0), (0.08, 0.2)
_CROWDED, _ALONE = 0.35, 0.6
_MOST_BLUR = 0.02
_MOST_OWN_DETAIL = 0.1
_NEAREST = 6
# More distinct pictures than this in one group are look-alikes in a chain, and are held to a stricter test.
_LARGEST_GROUP = 12
# Without detail to check, a copy must be this much nearer to its original than any other picture is.
_MOST_OF_NEXT_GAP = 0.25
_CHUNK_VALUES = 1 << 19


def row_copies(rows: "pd.DataFrame | np.ndarray | sparse.sparray") -> np.ndarray:
    """Groups of identical rows in a DataFrame, an array or a sparse matrix. Missing values are equal."""
    if sparse.issparse(rows):
        matrix = sparse.csr_array(rows, copy=True)
        matrix.sum_duplicates()
        matrix.eliminate_zeros()
        ends = zip(matrix.indptr[:-1].tolist(), matrix.indptr[1:].tolist(), strict=True)
        return _equal_bytes(matrix.indices[a:b].tobytes() + matrix.data[a:b].tobytes() for a, b in ends)
    import pandas as pd

    frame = rows if isinstance(rows, pd.DataFrame) else pd.DataFrame(np.reshape(rows, (len(rows), -1)), copy=False)
    groups = np.zeros(len(frame), np.int64)
    for _, column in frame.items():
        codes, levels = pd.factorize(column)
        groups, distinct = pd.factorize(groups * (len(levels) + 1) + codes + 1)
        if len(distinct) == len(frame):
            break
    return groups


def image_copies(pixels: np.ndarray) -> np.ndarray:
    """Groups of pictures (uint8, N×H×W×C) that are the same, or the same but re-encoded or resized."""
    exact = _equal_bytes(np.ascontiguousarray(picture).data for picture in pixels)
    _, distinct = np.unique(exact, return_index=True)
    if len(distinct) < 2:
        return exact
    with serial_blas():
        coarse, frequency = _coarse(pixels, distinct)
        pairs, distance = _close_pairs(coarse, frequency)
    parts = np.array_split(distinct[pairs], len(distance) // 64 + 1, axis=1)
    own_detail = np.concatenate(parallel_map(lambda part: _own_detail(pixels, part), parts))
    return _groups(len(distinct), pairs, np.maximum(distance, own_detail / _MOST_OWN_DETAIL))[exact]


def sketches(pixels: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Coarse pictures of `rows`, under 200 bytes each in colour, by which `sketched_before` knows them again."""
    with serial_blas():
        return _coarse(pixels, rows)[0].astype(np.float16)


def sketched_before(pixels: np.ndarray, known: np.ndarray) -> np.ndarray:
    """Which pictures are copies of those whose `sketches` are `known`, perhaps flipped or turned.

    Among look-alikes it finds none.
    """
    copied = np.zeros(len(pixels), bool)
    if len(known) < 2:
        return copied
    views = [pixels[:, ::down, ::across] for down in (1, -1) for across in (1, -1)]
    if pixels.shape[1] == pixels.shape[2]:
        views += [view.transpose(0, 2, 1, 3) for view in views]
    with serial_blas():
        parts, frequencies = zip(*(_coarse(view, np.arange(len(pixels))) for view in views), strict=True)
        coarse, frequency = np.concatenate([known.astype(np.float32), *parts]), frequencies[0]
        shapes, _ = _shapes(coarse, frequency)
        next_gap = np.full(len(known), np.inf, np.float32)
        for order, gap in zip(*_hash_orders(shapes[: len(known)]), strict=True):
            next_gap[order] = np.minimum(next_gap[order], np.minimum(np.r_[np.inf, gap], np.r_[gap, np.inf]))
        pairs, _ = _close_pairs(coarse, frequency)
    old, new = pairs[:, (pairs[0] < len(known)) & (pairs[1] >= len(known))]
    gap = np.linalg.norm(shapes[old] - shapes[new], axis=1)
    copied[(new[gap < _MOST_OF_NEXT_GAP * next_gap[old]] - len(known)) % len(pixels)] = True
    return copied


def _equal_bytes(items: Iterable[bytes | memoryview]) -> np.ndarray:
    seen: dict[bytes, int] = {}
    return np.array([seen.setdefault(hashlib.sha256(item).digest(), len(seen)) for item in items], np.int64)


def _brightness(channels: int) -> np.ndarray:
    return np.array([0.299, 0.587, 0.114] if channels == 3 else [1 / channels] * channels, np.float32)


def _coarse(pixels: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each picture's slowest cosine waves, whose length is a root mean square in grey levels; and their frequency²."""
    _, height, width, channels = pixels.shape

    def waves(size: int) -> np.ndarray:
        order = np.arange(min(_WAVES, size))[:, None]
        return np.cos(np.pi * order * (np.arange(size) + 0.5) / size) * np.where(order, np.sqrt(2), 1) / size

    down, across, brightness = waves(height).astype(np.float32), waves(width), _brightness(channels)
    colours = (np.eye(channels) - brightness)[::2] / 2 if channels > 1 else []
    planes = [(across, brightness), *((across[:_COLOUR_WAVES], colour) for colour in colours)]
    along_rows = np.vstack([np.kron(*plane) for plane in planes]).T.astype(np.float32)
    u, v = np.meshgrid(np.concatenate([np.arange(len(plane[0])) for plane in planes]), np.arange(len(down)))
    kept = (v < _COLOUR_WAVES) | (np.arange(u.shape[1]) < len(across))

    def transform(span: tuple[int, int]) -> np.ndarray:
        batch = pixels[rows[slice(*span)]].astype(np.float32)
        return (down @ (batch.reshape(-1, width * channels) @ along_rows).reshape(len(batch), height, -1))[:, kept]

    parts = parallel_map(transform, spans(len(rows), len(rows) * pixels[0].size // _CHUNK_VALUES))
    return np.concatenate(parts), (u**2 + v**2)[kept].astype(np.float32)


def _close_pairs(coarse: np.ndarray, frequency: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Pairs (2×P) whose coarse pictures agree, and how far apart they are, where 1 is the most allowed."""
    count = len(coarse)
    shapes, contrast = _shapes(coarse, frequency)
    orders, gaps = _hash_orders(shapes)
    # A copy lies on one side of a picture in an order, so the farther side shows how near the next best picture is.
    runner_up = np.full(count, np.inf if count > 2 else 0, np.float32)
    for order, gap in zip(orders, gaps, strict=True):
        runner_up[order[1:-1]] = np.minimum(runner_up[order[1:-1]], np.maximum(gap[:-1], gap[1:]))
    loose = np.clip((runner_up - _CROWDED) / (_ALONE - _CROWDED), 0, 1)
    share = np.interp(loose, (0, 1), _MOST_CONTRAST)
    allowed = np.minimum(np.interp(loose, (0, 1), _MOST_LEVELS), share * contrast)

    near = gaps < 1.5 * share[orders[:, 1:]]
    first, second = np.sort([orders[:, :-1][near], orders[:, 1:][near]], axis=0)
    pairs = np.array(np.divmod(np.unique(first * count + second), count))
    parts = np.array_split(pairs, pairs.shape[1] // 4096 + 1, axis=1)
    distance = np.concatenate([_distance(coarse[part], frequency) / allowed[part].min(axis=0) for part in parts])
    # A crowd of look-alikes should not cost a look at the pixels of every pair in it.
    order = np.lexsort((distance, pairs[0]))
    nearest = order[(np.arange(len(order)) - pairs[0].searchsorted(pairs[0]) < _NEAREST) & (distance[order] <= 1)]
    return pairs[:, nearest], distance[nearest]


def _shapes(coarse: np.ndarray, frequency: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The slowest waves, which blur changes least, in units of each picture's contrast; and that contrast."""
    contrast = np.sqrt(np.square(coarse) @ (frequency > 0).astype(np.float32)) + 1e-3
    return coarse[:, (frequency > 0) & (frequency <= 16)] / contrast[:, None], contrast


def _hash_orders(shapes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Several orders of the pictures in which near ones tend to be adjacent, and the distances between the adjacent."""
    # Whitened, pictures of one kind no longer crowd into one hash. The floor keeps the noise of copying small.
    centred = shapes - shapes.mean(axis=0)
    variances, axes = np.linalg.eigh(centred.T @ centred / len(shapes))
    whitened = centred @ (axes / np.sqrt(variances + 0.002))

    def hashed(number: int) -> tuple[np.ndarray, np.ndarray]:
        planes = generator(0, "copies", number).standard_normal((shapes.shape[1], 64), np.float32)
        order = np.packbits(whitened @ planes > 0).view(">u8").argsort()
        steps = np.diff(shapes.take(order, axis=0), axis=0)
        return order, np.sqrt(np.einsum("ij,ij->i", steps, steps))

    orders, gaps = zip(*parallel_map(hashed, range(_HASHES)), strict=True)
    return np.array(orders), np.array(gaps)


def _distance(pairs: np.ndarray, frequency: np.ndarray) -> np.ndarray:
    """What is left of the difference after the blur that best explains it. A blur damps a wave by its frequency²."""
    gap, blur = pairs[0] - pairs[1], (pairs[0] + pairs[1]) / 2 * frequency
    amount = np.einsum("ij,ij->i", gap, blur) / (np.einsum("ij,ij->i", blur, blur) + 1e-9)
    return np.linalg.norm(gap - np.clip(amount, -_MOST_BLUR, _MOST_BLUR)[:, None] * blur, axis=1)


def _own_detail(pixels: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    """For each pair, the share of the plainer picture's detail that the other lacks, averaged over small patches."""
    _, height, width, channels = pixels.shape

    def patches(size: int) -> np.ndarray:
        side = min(size, 8 if size > 16 else 4)
        return np.linspace(0, size - side, min(size // side, 8)).astype(int)[:, None] + np.arange(side)

    down, across = patches(height)[:, None, :, None], patches(width)[None, :, None, :]
    grey = pixels[pairs[..., None, None, None, None], down, across] @ _brightness(channels)
    first, second = grey - grey.mean(axis=(-2, -1), keepdims=True)
    energies = [(a * b).mean(axis=(-2, -1)) for a, b in ((first, first), (second, second), (first, second))]
    plainer, shared = np.minimum(*energies[:2]), energies[2]
    # Every patch counts alike, unless its detail is no more than rounding leaves.
    weight = 1 / (plainer + 1)
    return (weight * (plainer - shared)).sum(axis=(1, 2)) / ((weight * plainer).sum(axis=(1, 2)) + 1e-9)


def _groups(count: int, pairs: np.ndarray, distance: np.ndarray) -> np.ndarray:
    linked, limit = distance <= 1, 1.0
    while True:
        graph = sparse.coo_array((np.ones(linked.sum()), tuple(pairs[:, linked])), shape=(count, count))
        groups = connected_components(graph, directed=False)[1].astype(np.int64)
        crowded = linked & (np.bincount(groups)[groups[pairs[0]]] > _LARGEST_GROUP)
        if not crowded.any():
            return groups
        limit /= 2
        linked &= ~crowded | (distance < limit - 1e-3)
