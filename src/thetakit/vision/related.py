"""Pictures of one object or scene: video frames, several exposures, and flipped, turned, cropped or skewed views.

Descriptors that such changes hardly alter propose pairs. The pairs that stand out most are aligned and compared
first, and the search ends when that stops finding any. A set without related pictures thus costs few comparisons.
"""

from collections.abc import Callable

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from thetakit.core.errors import warn
from thetakit.core.threads import parallel_map, serial_blas, spans
from thetakit.io.images.picture import sample_of
from thetakit.vision.alignment import SIDE, agreement, agreement_in_place, is_plain_drawing
from thetakit.vision.neighbours import area_weights, near_pairs, nearest, unit_rows

# The correlation of detail that makes two photos related.
_LEAST_AGREEMENT = 0.65
# Look-alikes, such as solar cells cut from one block, share much detail too. They do not come flipped or cropped.
_AMONG_LOOK_ALIKES, _AMONG_LOOK_ALIKES_IF_MOVED = 0.97, 0.85
# Pictures are look-alikes if the outlines of three pairs in four correlate this well.
_LIKENESS = (0.17, 0.37)
# One object from two angles cannot be aligned. A backbone shows it by a high cosine that no third picture comes near.
_LEAST_COSINE = 0.9
# Its distance is at most this share of the usual one, which is less where any two pictures have a higher cosine.
_TYPICAL_COSINES, _SHARES_OF_USUAL_DISTANCE = (0.3, 0.45), (0.7, 0.6)
# The usual distance is that of a neighbour this near, so that a small class of like things does not stand out.
_USUAL_RANK = 4
# A high cosine means little if the vectors are short, or if any two pictures have one.
_SHORTEST_VECTOR, _MOST_TYPICAL_COSINE = 256, 0.6
_NEIGHBOURS = 3
# A round compares a pair for every eighth picture, within these bounds.
_PAIRS_A_ROUND, _PAIRS_A_TASK = (48, 128), 24
_PASSES = 3
# Each round that finds something earns one that may find nothing, up to this many.
_MOST_PATIENCE = 4
# A scene with more of the set than this is its backdrop, as under a fixed camera, unless the rest are scenes too.
_BACKDROP_SHARE, _FEWEST_IN_A_SCENE = 0.75, 4
# A cluster that is split falls into parts of at most this share of the set, or of this many pictures.
_LARGEST_PART, _ALWAYS_ALLOWED = 0.05, 12
_LARGEST_SHARE_IF_TINY = 0.1
_SMALL = 16
_PICTURES_A_TASK = 512
_MOST_THUMBNAILS_KEPT = 8192


def related_groups(
    thumbnails: np.ndarray,
    grey: Callable[[int], np.ndarray],
    known: np.ndarray,
    vectors: np.ndarray | None = None,
    *,
    tiny: bool = False,
) -> np.ndarray:
    """A group for each picture, which joins the groups that are `known` and the pictures related to them.

    `thumbnails` are uint8 N×H×W×C pixels. `grey(row)` gives one picture as `alignment` compares it. `vectors` are a
    backbone's. `tiny` pictures have too little detail to tell a relative from a look-alike.
    """
    alike = 1.0 if tiny else _likeness(thumbnails)
    descriptors = _descriptors(thumbnails, palettes=not tiny)
    if vectors is not None:
        descriptors.append(unit_rows(vectors))
    pairs, scores = _related_pairs(_Comparer(grey, alike), descriptors, known)
    if vectors is not None and alike == 0 and (share := _share_of_usual_distance(vectors)):
        same = _same_objects(descriptors[-1], _merged(known, pairs), share)
        same = same[:, ~_are_plain(thumbnails, same[0]) & ~_are_plain(thumbnails, same[1])]
        pairs, scores = np.hstack([pairs, same]), np.r_[scores, np.full(same.shape[1], _LEAST_AGREEMENT)]
    groups = _merged(known, pairs)
    sizes = np.bincount(groups)[groups]
    # Tiny pictures of one sort pass for frames of one scene, so there a large cluster means little.
    too_large = sizes > _LARGEST_SHARE_IF_TINY * len(groups) if tiny else _in_backdrop(sizes)
    too_large &= sizes > _ALWAYS_ALLOWED
    if not too_large[pairs[0]].any():
        return groups
    warn(
        "related",
        f"{sizes.max():,} of the {len(groups):,} pictures show one scene, too many to hold out together. The score "
        "may not carry over to other scenes. To find out, give some with --test.",
    )
    return _split_large_clusters(known, pairs, scores, too_large)


def related_to_known(thumbnails: np.ndarray, vectors: np.ndarray, known: np.ndarray) -> np.ndarray:
    """Which pictures show the same object as one of those whose vectors are `known`. Among look-alikes, none."""
    share = _share_of_usual_distance(known)
    if not share or (len(thumbnails) > 2 and _likeness(thumbnails) > 0):
        return np.zeros(len(vectors), bool)
    cosines = nearest(vectors, known, _USUAL_RANK)[1]
    distances = np.sqrt((1 - cosines).clip(0))
    related = (cosines[:, 0] >= _LEAST_COSINE) & (distances[:, 0] <= share * distances[:, -1])
    related[related] = ~_are_plain(thumbnails, np.flatnonzero(related))
    return related


class _Comparer:
    """Decodes pictures as they are needed. `alike` runs from 0 for varied photos to 1 for look-alikes."""

    def __init__(self, grey: Callable[[int], np.ndarray], alike: float) -> None:
        self._grey = grey
        # A freer map would bring look-alikes closer still.
        self._skewed = alike < 1
        strictest = np.array([_AMONG_LOOK_ALIKES, _AMONG_LOOK_ALIKES_IF_MOVED])
        self._least_in_place, self._least_if_moved = _LEAST_AGREEMENT + alike * (strictest - _LEAST_AGREEMENT)
        self._kept: dict[int, np.ndarray] = {}

    def agreements(self, pairs: np.ndarray) -> np.ndarray:
        """How well each pair agrees, or 0 if that is too little."""
        if len(self._kept) > _MOST_THUMBNAILS_KEPT:
            self._kept.clear()
        new = [row for row in np.unique(pairs).tolist() if row not in self._kept]
        self._kept.update(zip(new, parallel_map(self._grey, new), strict=True))

        def compare(part: np.ndarray) -> np.ndarray:
            first, second = (np.array([self._kept[row] for row in rows]) for rows in part.tolist())
            scores = agreement(first, second, skewed=self._skewed)
            related = scores >= self._least_in_place
            if (doubtful := ~related & (scores >= self._least_if_moved)).any():
                related[doubtful] = agreement_in_place(first[doubtful], second[doubtful]) < scores[doubtful] / 2
            return np.where(related, scores, 0)

        with serial_blas():
            parts = np.array_split(pairs, -(-pairs.shape[1] // _PAIRS_A_TASK), axis=1)
            return np.concatenate(parallel_map(compare, parts))


def _related_pairs(
    comparer: _Comparer, descriptors: list[np.ndarray], groups: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Pairs (2×P) that are related, and how well each agrees."""
    count = len(groups)
    found, scores = [np.zeros((2, 0), int)], [np.zeros(0)]
    tried: set[int] = set()
    size = max(int(np.clip(count // 8, *_PAIRS_A_ROUND)), count // 200)
    # A long video may first fall into pieces, whose nearest frames in other pieces the next pass finds.
    for _ in range(_PASSES):
        before = groups.max()
        for points in descriptors:
            waiting = near_pairs(points, groups, _NEIGHBOURS)[0]
            waiting = waiting.compress(~np.isin(waiting[0] * count + waiting[1], list(tried)), axis=1)
            patience = 1
            while (waiting := waiting[:, groups[waiting[0]] != groups[waiting[1]]]).size:
                pairs, waiting = waiting[:, :size], waiting[:, size:]
                tried.update((pairs[0] * count + pairs[1]).tolist())
                agreed = comparer.agreements(pairs)
                related = agreed > 0
                found.append(pairs[:, related])
                scores.append(agreed[related])
                groups = _merged(groups, found[-1])
                patience = min(patience + 1, _MOST_PATIENCE) if related.mean() >= 0.02 else patience - 1
                if not patience:
                    break
        if before - groups.max() <= count // 100:
            break
    return np.hstack(found), np.concatenate(scores)


def _share_of_usual_distance(vectors: np.ndarray) -> float:
    """Within which two pictures show one object. 0 if these vectors cannot tell."""
    if len(vectors) < 4 * _USUAL_RANK or vectors.shape[1] < _SHORTEST_VECTOR:
        return 0.0
    directions = unit_rows(sample_of(vectors))
    typical = np.median(directions @ directions.T)
    if typical > _MOST_TYPICAL_COSINE:
        return 0.0
    return float(np.interp(typical, _TYPICAL_COSINES, _SHARES_OF_USUAL_DISTANCE))


def _same_objects(directions: np.ndarray, groups: np.ndarray, share: float) -> np.ndarray:
    pairs, ratios = near_pairs(directions, groups, 1, _USUAL_RANK)
    pairs = pairs[:, ratios <= share]
    return pairs[:, np.einsum("ij,ij->i", directions[pairs[0]], directions[pairs[1]]) >= _LEAST_COSINE]


def _are_plain(thumbnails: np.ndarray, rows: np.ndarray) -> np.ndarray:
    return is_plain_drawing(_grey(thumbnails[rows], SIDE)) if len(rows) else np.zeros(0, bool)


def _likeness(thumbnails: np.ndarray) -> float:
    """From 0 for varied photos to 1 for look-alikes.

    It takes the lower quartile of the pairs, since in a set of two scenes most pairs may be frames of the same one.
    """
    small = _grey(sample_of(thumbnails), _SMALL)
    outlines = unit_rows(np.hstack([np.diff(small, axis=axis).reshape(len(small), -1) for axis in (1, 2)]))
    correlations = (outlines @ outlines.T)[np.triu_indices(len(small), 1)]
    return float(np.interp(np.quantile(correlations, 0.25), _LIKENESS, (0, 1)))


def _in_backdrop(sizes: np.ndarray) -> np.ndarray:
    """From the size of each picture's cluster."""
    dominant = sizes > _BACKDROP_SHARE * len(sizes)
    others = sizes[~dominant]
    return dominant & ((others >= _FEWEST_IN_A_SCENE).sum() <= len(others) / 2)


def _split_large_clusters(
    known: np.ndarray, pairs: np.ndarray, scores: np.ndarray, too_large: np.ndarray
) -> np.ndarray:
    """The groups, after each cluster that is `too_large` has lost its weakest pairs until its parts are small."""
    least = _LEAST_AGREEMENT
    while (doubted := too_large[pairs[0]]).any():
        least += 0.03
        kept = ~doubted | (scores >= least)
        pairs, scores = pairs[:, kept], scores[kept]
        groups = _merged(known, pairs)
        too_large = too_large & (np.bincount(groups)[groups] > max(_ALWAYS_ALLOWED, _LARGEST_PART * len(known)))
    return _merged(known, pairs)


def _descriptors(thumbnails: np.ndarray, *, palettes: bool) -> list[np.ndarray]:
    """What flips and turns leave alike: each picture's layout, and its palette, which also outlasts a crop."""
    _, height, width, channels = thumbnails.shape
    down, across = (area_weights(side, _SMALL) for side in (height, width))
    waves = np.cos(np.pi * np.arange(6)[:, None] * (np.arange(_SMALL) + 0.5) / _SMALL).astype(np.float32)
    # The corners are what a turn loses or fills in.
    centred = np.arange(_SMALL) - (_SMALL - 1) / 2
    disc = np.flatnonzero(np.hypot(centred[:, None], centred) <= _SMALL / 2)

    def describe(span: tuple[int, int]) -> list[np.ndarray]:
        batch = thumbnails[slice(*span)].astype(np.float32)
        rows = (down @ batch.reshape(len(batch), height, -1)).reshape(len(batch), _SMALL, width, channels)
        small = np.ascontiguousarray(rows.transpose(3, 0, 1, 2)) @ across.T
        grey = small.mean(axis=0)
        # The sizes of the slowest cosine waves, without their signs and regardless of which way they run.
        sizes = np.abs(waves @ (grey - grey.mean(axis=(1, 2), keepdims=True)) @ waves.T)
        layout = np.where(np.tri(6, dtype=bool), sizes + sizes.mT, np.abs(sizes - sizes.mT)).reshape(len(batch), -1)
        layout = np.sqrt(layout / (layout.sum(axis=1, keepdims=True) + 1))
        return [layout, _palettes(small.reshape(channels, len(batch), -1)[:, :, disc])] if palettes else [layout]

    with serial_blas():
        tasks = max(len(thumbnails) // _PICTURES_A_TASK, thumbnails.size // 2**22)
        parts = parallel_map(describe, spans(len(thumbnails), tasks))
    return [np.concatenate(descriptor) for descriptor in zip(*parts, strict=True)]


def _palettes(planes: np.ndarray) -> np.ndarray:
    """From C×N×pixels: the root of each picture's share of each colour, so that a rare colour counts."""

    def shares(values: np.ndarray, count: int) -> np.ndarray:
        # A value from 0 to 1 is shared between the two bins that it lies between.
        return (1 - np.abs(values[:, None] * (count - 1) - np.arange(count, dtype=np.float32)[:, None])).clip(0)

    grey = planes.mean(axis=0)
    histograms = [shares(grey / 255, 16).mean(axis=2)]
    if len(planes) == 3:
        tints = (planes[:2] - planes[1:]) / (grey + 20)
        red, blue = (shares((1 + tint / (np.abs(tint) + 0.15)) / 2, 9) for tint in tints)
        histograms.append(4 * (red @ blue.mT).reshape(len(grey), -1) / grey.shape[1])
    return np.sqrt(np.hstack(histograms))


def _grey(thumbnails: np.ndarray, side: int) -> np.ndarray:
    grey = thumbnails.mean(axis=3, dtype=np.float32)
    return area_weights(grey.shape[1], side) @ grey @ area_weights(grey.shape[2], side).T


def _merged(groups: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    """`groups`, numbered from 0, with those of each pair's two pictures made one."""
    links = sparse.coo_array((np.ones(pairs.shape[1]), tuple(groups[pairs])), shape=(groups.max() + 1,) * 2)
    return connected_components(links, directed=False)[1][groups].astype(np.int64)
