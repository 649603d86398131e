"""The size at which a backbone sees a set of pictures. It sees them whole, in the shape that distorts them least."""

import math
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from thetakit.core.threads import parallel_map, spans, thread_count
from thetakit.io.images.picture import Shape, read_header
from thetakit.vision.layout import Layout

MAX_IMAGE_SIZE = 1024
# Sides of a square in patches: the standard one, then those for a short budget. DINOv2 was trained on 16 and on 7, and
# is worse at 8 than at 7.
_STANDARD_GRID, _REDUCED_GRID, _SMALLEST_GRID = 14, 12, 7
_CNN_STRIDE, _SMALLEST_CNN_SIDE = 32, 96
# Width over height. They are few, so that added pictures seldom change the frame and the cached features still serve.
_ASPECTS = (1, 4 / 3, 3 / 4, 16 / 9, 9 / 16, 5 / 2, 2 / 5, 4, 1 / 4)
_HEADERS_READ = 1000
_THUMBNAIL_SIDE, _MANY_THUMBNAILS = 64, 2000


class Size(NamedTuple):
    width: int
    height: int


@dataclass(frozen=True)
class PictureSet:
    """What a set of pictures is like, by their headers."""

    count: int
    aspect: float = 1.0
    # Of a square with as many pixels as a typical picture.
    side: float = math.inf

    @classmethod
    def of(cls, pictures: np.ndarray) -> Self:
        headers = [header for picture in _stable_sample(pictures) if (header := read_header(picture.source))]
        widths, heights = np.array([(header.width, header.height) for header in headers] or [(1, 1)], float).T
        typical = np.log(widths / heights).mean()
        aspect = min(_ASPECTS, key=lambda aspect: abs(math.log(aspect) - typical))
        return cls(len(pictures), aspect, float(np.median(np.sqrt(widths * heights))))

    @property
    def is_many_thumbnails(self) -> bool:
        return self.side < _THUMBNAIL_SIDE and self.count > _MANY_THUMBNAILS


def standard_shape(layout: Layout, pictures: np.ndarray) -> Shape:
    return shapes_by_cost(layout, PictureSet.of(pictures))[0]


def shapes_by_cost(layout: Layout, pictures: PictureSet, resize: str | None = None) -> list[Shape]:
    """The standard shape, and then ever smaller ones, down to the smallest that is of use."""
    *larger, smallest = _sides(layout)
    if not larger:
        return [framed(layout, smallest, pictures.aspect, resize)]
    # The smallest size is only good as the square that the backbone was trained on.
    square = framed(layout, smallest, 1, resize)
    if pictures.is_many_thumbnails:
        return [square]
    return [*(framed(layout, side, pictures.aspect, resize) for side in larger), square]


def asked_shape(layout: Layout, size: Size | None, resize: str | None = None) -> Shape:
    """The nearest to `size` that the backbone takes. Without one, the standard square."""
    sides = _sides(layout)
    if size is None:
        return framed(layout, sides[0], 1, resize)
    side = math.sqrt(size.width * size.height)
    return framed(layout, min(max(side, sides[-1]), _largest_side(layout)), size.width / size.height, resize)


def enlarged(layout: Layout, shape: Shape, pictures: PictureSet) -> Shape | None:
    """About twice the pixels of `shape`. None if the pictures have no more to show, or the backbone takes no more."""
    side = math.sqrt(shape.width * shape.height)
    if layout.fixed_size or min(pictures.side, _largest_side(layout)) < 1.2 * side:
        return None
    return framed(layout, min(1.43 * side, _largest_side(layout)), pictures.aspect, shape.resize)


def framed(layout: Layout, side: float, aspect: float, resize: str | None = None) -> Shape:
    """About `side`² pixels with that aspect, in whole patches."""
    resize = resize or "stretch"
    if layout.fixed_size:
        return Shape(layout.side, layout.side, 3, resize)
    if layout.family == "timm" and aspect == 1:
        return Shape(round(side), round(side), 3, resize)
    unit = _CNN_STRIDE if layout.family == "timm" else layout.sizes.patch
    height, width = (unit * max(1, round(side * aspect**power / unit)) for power in (-0.5, 0.5))
    return Shape(height, width, 3, resize)


def _largest_side(layout: Layout) -> int:
    return layout.side if layout.family == "dinov2" or layout.fixed_size else MAX_IMAGE_SIZE


def _sides(layout: Layout) -> list[int]:
    if layout.fixed_size:
        return [layout.side]
    if layout.family == "timm":
        return sorted({layout.side, min(layout.side, _SMALLEST_CNN_SIDE)}, reverse=True)
    grids = (_STANDARD_GRID, _REDUCED_GRID, _SMALLEST_GRID)
    return sorted({min(grid * layout.sizes.patch, layout.side) for grid in grids}, reverse=True)


def _stable_sample(pictures: np.ndarray) -> np.ndarray:
    """A random sample by content, most of which stays the same when pictures are added or renamed."""
    if len(pictures) <= _HEADERS_READ:
        return pictures
    parts = parallel_map(
        lambda span: [each.key for each in pictures[slice(*span)]], spans(len(pictures), thread_count())
    )
    return pictures[np.argsort(np.array([key for part in parts for key in part]))[:_HEADERS_READ]]
