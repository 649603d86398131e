"""Pictures that are decoded only when, and at the size at which, they are needed."""

from pathlib import Path

import numpy as np

from thetakit.core import memory
from thetakit.core.threads import parallel_map
from thetakit.io.images.picture import (
    DEFAULT_DECODING,
    Decoding,
    Picture,
    Shape,
    as_pictures,
    content_key,
    decoding_for,
    objects,
    read_header,
    read_pixels,
)


class LazyPicture:
    """One picture and its way of decoding."""

    __slots__ = ("_key", "decoding", "source")

    def __init__(self, source: Picture, decoding: Decoding = DEFAULT_DECODING) -> None:
        self.source, self.decoding = source, decoding
        self._key: bytes | None = None

    @property
    def key(self) -> bytes:
        """A digest of the content."""
        if self._key is None:
            self._key = content_key(self.source)
        return self._key

    @property
    def aspect(self) -> float:
        """Width over height."""
        header = read_header(self.source)
        return 1.0 if header is None else header.width / header.height

    def is_unchanged(self) -> bool:
        return not isinstance(self.source, Path) or content_key(self.source) == self.key

    def pixels(self, shape: Shape) -> np.ndarray:
        return read_pixels(self.source, shape, self.decoding)[0]


def is_lazy(data: object) -> bool:
    if not isinstance(data, np.ndarray) or data.dtype != object or data.ndim != 1:
        return False
    return len(data) == 0 or isinstance(data[0], LazyPicture)


def lazy_pictures(data: object, decoding: Decoding | None = None, shape: Shape | None = None) -> np.ndarray:
    """An object array of `LazyPicture`, from whatever `as_pictures` takes. `decoding` defaults to their own."""
    if is_lazy(data):
        return np.asarray(data)
    pictures = as_pictures(data, shape)
    decoding = decoding or decoding_for(pictures)
    return objects([LazyPicture(picture, decoding) for picture in pictures])


def pixels_of(pictures: np.ndarray, shape: Shape) -> np.ndarray:
    """The uint8 N×H×W×C pixels of lazy `pictures`."""
    pixels = memory.empty((len(pictures), shape.height, shape.width, shape.channels))

    def decode(row: int) -> None:
        pixels[row] = pictures[row].pixels(shape)

    parallel_map(decode, range(len(pictures)))
    return pixels
