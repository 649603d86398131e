"""The size and frame at which a backbone sees a set of pictures, and how many of them a time budget allows."""

import math
import time
from dataclasses import dataclass

import numpy as np

from thetakit.core import ranks
from thetakit.core.threads import parallel_map, spans, thread_count
from thetakit.io.images.lazy import pixels_of
from thetakit.io.images.picture import Shape, read_header, sample_of
from thetakit.vision.embedding import Embedding, View
from thetakit.vision.encoder import Encoder
from thetakit.vision.layout import Layout

MAX_IMAGE_SIZE = 1024
# Past this, the earlier block's features would take too much memory.
MOST_PICTURES_FOR_TAPS = 20_000
# Sides of a square in patches: the usual one, then those for a short budget. DINOv2 was trained on 16 and on 7, and
# is worse at 8 than at 7.
_USUAL_GRID, _REDUCED_GRID, _SMALLEST_GRID = 14, 12, 7
_CNN_STRIDE, _SMALLEST_CNN_SIDE = 32, 96
# Width over height. They are few, so that added pictures seldom change the frame and the cached vectors still serve.
_ASPECTS = (1, 4 / 3, 3 / 4, 16 / 9, 9 / 16, 3, 1 / 3)
# A frame is judged by what it keeps of the twentieth of the pictures that fit it worst. A square keeps 56% of 16:9.
_WORST_SHARE, _LEAST_KEPT = 0.05, 0.58
_HEADERS_READ = 1000
_THUMBNAIL_SIDE, _MOST_THUMBNAILS_AT_FULL_SIZE = 64, 2000
# Past so many pictures a class, more pixels pay better than more pictures.
_PLENTY_A_CLASS, FEWEST_A_CLASS = 200, 10
# The rest is left for fitting the head, and for a machine that slows down.
SHARE_FOR_EMBEDDING = 0.85
# Sides of further views, as multiples of the first one's.
_ENLARGEMENTS = (1.3, 1.7)


@dataclass(frozen=True)
class Pace:
    """Seconds of the clock a picture, with all cores and ranks at work."""

    decoding: float
    a_pixel: float

    def seconds(self, shape: Shape, count: int = 1) -> float:
        return count * (self.decoding + self.a_pixel * shape.height * shape.width)


@dataclass(frozen=True)
class Plan:
    shape: Shape
    # Sentences for the person.
    reason: str


def measure_pace(encoder: Encoder, pictures: np.ndarray, device: str) -> Pace:
    """From a few of the lazy `pictures`. Every rank must call it, and gets the first rank's."""
    shape = _framed(encoder.layout, _sides(encoder.layout)[-1], 1, "crop")
    embedding = Embedding(encoder, View(shape), device)
    some = np.resize(sample_of(pictures), max(4 * thread_count(), 2 * embedding.engine.batch_size))
    started = time.perf_counter()
    pixels = pixels_of(some, shape)
    decoding = time.perf_counter() - started
    embedding.of_pixels(pixels[: embedding.engine.batch_size])  # Starts the engine.
    started = time.perf_counter()
    embedding.of_pixels(pixels)
    running = time.perf_counter() - started
    count = len(some) * ranks.size()
    return ranks.broadcast(Pace(decoding / count, running / count / (shape.height * shape.width)))


def plan(
    layout: Layout,
    pictures: np.ndarray,
    classes: int,
    image_size: int | None,
    resize: str | None,
    budget: tuple[float, Pace] | None,
) -> Plan:
    """For the lazy training `pictures`. `budget` is the seconds left and the machine's pace."""
    headers = [header for picture in _stable_sample(pictures) if (header := read_header(picture.source))]
    sizes = np.array([(header.height, header.width) for header in headers] or [(1, 1)], float)
    square = image_size is not None or layout.fixed_size
    aspect, rule, framing = _frame(sizes[:, 1] / sizes[:, 0], square, resize)
    count, sides = len(pictures), _sides(layout)
    thumbnails = np.median(np.sqrt(sizes.prod(axis=1))) < _THUMBNAIL_SIDE

    def affordable(side: int) -> float:
        if budget is None:
            return math.inf
        return SHARE_FOR_EMBEDDING * budget[0] / budget[1].seconds(_framed(layout, side, aspect, rule))

    if image_size is not None:
        side, why = min(max(image_size, sides[-1]), _largest_side(layout)), "the nearest to --image-size that it takes"
    elif thumbnails and (count > _MOST_THUMBNAILS_AT_FULL_SIZE or affordable(sides[0]) < count):
        side, why = sides[-1], "which is enough for so many small pictures"
    else:
        wanted = min(count, _PLENTY_A_CLASS * classes)
        side = next((side for side in sides if affordable(side) >= wanted), sides[-1])
        why = "past which more pixels gain little" if side == sides[0] else "to keep to the time budget"
    # The smallest size is only good as the square that the backbone was trained on.
    if side == sides[-1] and len(sides) > 1 and aspect != 1:
        aspect, rule, framing = _frame(sizes[:, 1] / sizes[:, 0], True, resize)
    shape = _framed(layout, side, aspect, rule)
    reason = f"The backbone sees {shape.width}×{shape.height} pixels, {why}. {framing}"
    return Plan(shape, reason)


def usual_shape(layout: Layout, image_size: int | None = None, resize: str = "crop") -> Shape:
    """The square that serves when nothing is known of the pictures."""
    sides = _sides(layout)
    side = sides[0] if image_size is None else min(max(image_size, sides[-1]), _largest_side(layout))
    return _framed(layout, side, 1, resize)


def further_views(layout: Layout, first: View, may_enlarge: bool) -> list[View]:
    """What to try beside the first view while there is time, the cheapest first."""
    shape, views = first.shape, [View(first.shape, mirrored=True)]
    for factor in _ENLARGEMENTS if may_enlarge else ():
        side = min(factor * math.sqrt(shape.height * shape.width), _largest_side(layout))
        larger = _framed(layout, side, shape.width / shape.height, shape.resize)
        if larger.height * larger.width > views[-1].shape.height * views[-1].shape.width:
            views += [View(larger), View(larger, mirrored=True)]
    return views


def _largest_side(layout: Layout) -> int:
    return layout.side if layout.family == "dinov2" or layout.fixed_size else MAX_IMAGE_SIZE


def _stable_sample(pictures: np.ndarray) -> np.ndarray:
    """A random sample by content, most of which stays the same when pictures are added or renamed."""
    if len(pictures) <= _HEADERS_READ:
        return pictures
    parts = parallel_map(
        lambda span: [each.key for each in pictures[slice(*span)]], spans(len(pictures), thread_count())
    )
    return pictures[np.argsort(np.array([key for part in parts for key in part]))[:_HEADERS_READ]]


def _sides(layout: Layout) -> list[int]:
    """From the usual side down to the smallest that is of use."""
    if layout.fixed_size:
        return [layout.side]
    if layout.family == "timm":
        return sorted({layout.side, min(layout.side, _SMALLEST_CNN_SIDE)}, reverse=True)
    grids = (_USUAL_GRID, _REDUCED_GRID, _SMALLEST_GRID)
    return sorted({min(grid * layout.arguments["patch"], layout.side) for grid in grids}, reverse=True)


def _framed(layout: Layout, side: float, aspect: float, resize: str) -> Shape:
    """About `side`² pixels with that aspect, in whole patches."""
    if layout.fixed_size:
        return Shape(layout.side, layout.side, 3, resize)
    if layout.family == "timm" and aspect == 1:
        return Shape(round(side), round(side), 3, resize)
    unit = layout.arguments["patch"] if layout.family == "dinov2" else _CNN_STRIDE
    height, width = (unit * max(1, round(side * aspect**power / unit)) for power in (-0.5, 0.5))
    return Shape(height, width, 3, resize)


def _frame(aspects: np.ndarray, square: bool, resize: str | None) -> tuple[float, str, str]:
    """The aspect that the pictures fit best, the rule that brings them to it, and why."""

    def kept(aspect: float) -> np.ndarray:
        return np.minimum(aspects / aspect, aspect / aspects)

    def kept_of_the_worst(aspect: float) -> float:
        return round(float(np.quantile(kept(aspect), _WORST_SHARE)), 6)

    aspect = 1 if square else max(_ASPECTS, key=kept_of_the_worst)
    lost = 1 - kept(aspect).mean()
    if resize is not None:
        return aspect, resize, f"Pictures of another shape are fitted by --resize {resize}."
    if kept_of_the_worst(aspect) < _LEAST_KEPT:
        cut = 1 - kept_of_the_worst(aspect)
        return aspect, "stretch", f"Whole pictures are stretched to fit, since a crop would cut {cut:.0%} from some."
    if lost < 0.005:
        return aspect, "crop", "That is the pictures' own shape, so they are seen whole."
    return aspect, "crop", f"Pictures are cropped to that shape, which cuts {lost:.0%} from them on average."
