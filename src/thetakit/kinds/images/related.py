"""The groups of related pictures in a source."""

from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from thetakit.core.errors import warn
from thetakit.data.split import split_groups
from thetakit.io.images.picture import Shape, UnreadablePicture, read_pixels
from thetakit.io.images.source import ImageSource
from thetakit.kinds.images.groups import variant_names
from thetakit.vision.alignment import SIDE
from thetakit.vision.related import related_groups

_SMALLEST_SIDE = 48
_MOST_FULL_THUMBNAILS = 20_000
_GROUPS_NAMED = 200


def thumbnail_shape(source: ImageSource) -> Shape:
    """The whole picture, in the size at which copies and related pictures are looked for. No setting changes it."""
    natural, side = source.natural_shape(), SIDE if len(source) <= _MOST_FULL_THUMBNAILS else SIDE // 2
    if natural.height * natural.width <= side * side and max(natural.height, natural.width) <= 2 * side:
        return replace(natural, resize="stretch")
    return Shape(side, side, natural.channels, "stretch")


def find_related(
    source: ImageSource, copies: np.ndarray, vectors: np.ndarray | None = None, thumbnails: np.ndarray | None = None
) -> np.ndarray:
    """A group for each picture, which joins its `copies` and the pictures related to it. Labels play no part.

    `vectors` are a backbone's, and `thumbnails` the pixels in `thumbnail_shape`, if the job has them already.
    """
    groups = split_groups(len(source), copies, _codes(variant_names(source.found.ids))).astype(np.int64)
    natural = source.natural_shape()
    if len(source) > 2 and natural.channels in (1, 3):
        if thumbnails is None:
            thumbnails = source.read(thumbnail_shape(source), cache=True).dataset.inputs
        tiny = max(natural.height, natural.width) < _SMALLEST_SIDE
        groups = related_groups(thumbnails, partial(_grey, source, thumbnails), groups, vectors, tiny=tiny)
    _warn_of_related(source.found.ids, copies, groups)
    return groups


def _grey(source: ImageSource, thumbnails: np.ndarray, row: int) -> np.ndarray:
    """A picture as `alignment` compares it. Only where the thumbnails have another size is it decoded again."""
    if thumbnails.shape[1:3] == (SIDE, SIDE):
        return thumbnails[row].mean(axis=2, dtype=np.float32)
    try:
        return read_pixels(source.found.inputs[row], Shape(SIDE, SIDE, 1, "stretch"), source.decoding)[0][..., 0]
    except UnreadablePicture:
        return np.zeros((SIDE, SIDE), np.uint8)


def _codes(names: list[str | None]) -> np.ndarray:
    codes = pd.factorize(np.array(names, object))[0]
    return np.where(codes >= 0, codes, -1 - np.arange(len(codes)))


def _warn_of_related(ids: np.ndarray, copies: np.ndarray, groups: np.ndarray) -> None:
    distinct = np.bincount(groups[np.unique(copies, return_index=True)[1]])
    joined = np.flatnonzero(distinct > 1)
    if not len(joined):
        return
    members = [ids[groups == group].tolist() for group in joined[:_GROUPS_NAMED]]
    warn(
        "related",
        f"{np.isin(groups, joined).sum():,} pictures seem to show the same object or scene as another, such as "
        f"{members[0][0]} and {members[0][-1]}. Such pictures count as copies, and stay on one side of the split.",
        groups=members,
    )
