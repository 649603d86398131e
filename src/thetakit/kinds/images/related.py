"""The groups of related pictures in a source."""

import numpy as np
import pandas as pd

from thetakit.core.errors import warn
from thetakit.data.split import split_groups
from thetakit.io.images.picture import Shape, UnreadablePicture, read_pixels
from thetakit.io.images.source import ImageSource
from thetakit.kinds.images.reading import variant_names
from thetakit.vision.alignment import SIDE
from thetakit.vision.related import related_groups

_SMALLEST_SIDE = 48
_GROUPS_NAMED = 200


def find_related(
    source: ImageSource, copies: np.ndarray, vectors: np.ndarray | None = None, thumbnails: np.ndarray | None = None
) -> np.ndarray:
    """A group for each picture, which joins its `copies` and the pictures related to it. Labels play no part.

    `vectors` are a backbone's, and `thumbnails` uint8 N×H×W×C pixels of any size, if the job has them already.
    """

    def grey(row: int) -> np.ndarray:
        try:
            return read_pixels(source.found.inputs[row], Shape(SIDE, SIDE, 1, "stretch"), source.decoding)[0][..., 0]
        except UnreadablePicture:
            return np.zeros((SIDE, SIDE), np.uint8)

    groups = split_groups(len(source), copies, _codes(variant_names(source.found.ids))).astype(np.int64)
    natural = source.natural_shape()
    if len(source) > 2 and natural.channels in (1, 3):
        if thumbnails is None:
            thumbnails = source.read(Shape(32, 32, resize="stretch")).dataset.inputs
        tiny = max(natural.height, natural.width) < _SMALLEST_SIDE
        groups = related_groups(thumbnails, grey, groups, vectors, tiny=tiny)
    _warn_of_related(source.found.ids, copies, groups)
    return groups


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
        f"{np.isin(groups, joined).sum():,} pictures show the same object or scene as another, such as "
        f"{members[0][0]} and {members[0][-1]}. Such pictures count as copies, and stay on one side of the split.",
        groups=members,
    )
