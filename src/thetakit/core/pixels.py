"""The one rule for reading numbers as 8-bit pixels. What a picture becomes never depends on the others beside it."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple, cast

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image

from thetakit.core.errors import InputError

_USUAL_CHANNELS = (1, 3, 4)
_SENSOR_BITS = (8, 10, 12, 14, 16)
# A set that spans less of its sensor's range than this, as thermal pictures do, gets a range of its own.
_LEAST_SPAN = 1 / 8
_VALUES_A_BLOCK = 2**22


class PixelRange(NamedTuple):
    """The values that become black and white in pictures that are not stored in 8 bits."""

    low: float
    high: float
    # Whether the values are counts, as from a sensor, and not floats.
    whole: bool

    def __str__(self) -> str:
        return f"{self.low:g} to {self.high:g}"


SIXTEEN_BITS = PixelRange(0, 65535, True)
_EIGHT_BITS, _UNIT = PixelRange(0, 255, True), PixelRange(0, 1, False)


def as_batch(images: ArrayLike) -> np.ndarray:
    """An N×H×W×C view of N×H×W, N×H×W×C or N×C×H×W numbers."""
    try:
        array = np.asarray(images)
    except ValueError:
        raise InputError("The images differ in size. Resize them to one size, or pass their files.") from None
    if array.ndim not in (3, 4) or 0 in array.shape or array.dtype.kind not in "biuf":
        raise InputError(
            f"Expected numbers shaped N×H×W or N×H×W×C, one image a row, but got {array.dtype} {array.shape}."
        )
    if array.ndim == 3:
        return array[..., None]
    if array.shape[1] in _USUAL_CHANNELS and array.shape[3] > max(_USUAL_CHANNELS):
        return array.transpose(0, 2, 3, 1)
    return array


def as_pixels(images: ArrayLike, pixel_range: Sequence[float] | None = None) -> np.ndarray:
    """A uint8 N×H×W×C batch. `pixel_range` is what `pixel_range_of` gave for the training pictures.

    Without it each picture is taken by itself: as floats from 0 to 1, or as counts of the fewest bits that hold them.
    """
    batch = as_batch(images)
    if batch.dtype == np.uint8:
        return np.ascontiguousarray(batch)
    known = None if pixel_range is None else PixelRange(pixel_range[0], pixel_range[1], bool(pixel_range[2]))
    pixels = np.empty(batch.shape, np.uint8)
    for row, picture in enumerate(batch):
        pixels[row] = _scaled(picture, _range_for(picture, known))
    return pixels


def fitted_pixels(given: object, pixel_range: Sequence[float] | None, image_shape: Sequence[int]) -> np.ndarray:
    """As a model that learnt from images of that range and shape takes them. One picture is a batch of one."""
    images = cast(ArrayLike, given)
    shape = np.shape(images) if hasattr(images, "shape") or isinstance(images, Image.Image) else ()
    # Three axes may also be a batch of grey pictures.
    is_one = shape == tuple(image_shape[:2]) or (shape[2:] == (image_shape[2],) and shape[1:] != tuple(image_shape[:2]))
    pixels = as_pixels(np.asarray(images)[None] if is_one else images, pixel_range)
    if pixels.shape[1:] != tuple(image_shape):
        trained, given = ("×".join(map(str, sides)) for sides in (image_shape, pixels.shape[1:]))
        raise InputError(f"The model was trained on images of {trained}, and these are {given}. Resize them.")
    return pixels


def pixel_range_of(images: np.ndarray | Iterable[np.ndarray]) -> PixelRange | None:
    """One range for a whole set of pictures, to be saved with a model. None if all have 8 bits."""
    if isinstance(images, np.ndarray) and images.dtype != object:
        images = np.array_split(images, min(len(images), images.size // _VALUES_A_BLOCK + 1))
    low, high, counts, whole_values, sixteen_bits = math.inf, -math.inf, True, True, True
    for values in images:
        if values.dtype == np.uint8 or values.dtype == bool:
            continue
        least, most = _extremes(values)
        low, high = min(low, least), max(high, most)
        counts = counts and values.dtype.kind != "f"
        whole_values = whole_values and _is_whole(values)
        sixteen_bits = sixteen_bits and _is_widened(values)
    if low > high:
        return None
    if not counts and low >= 0 and high <= 1:
        return _UNIT
    if sixteen_bits:
        return SIXTEEN_BITS
    if low >= 0 and high <= 255 and (whole_values or high > 127):
        return PixelRange(0, 255, counts)
    if whole_values and low >= 0 and high <= 65535 and high - low >= _LEAST_SPAN * _full_scale(high):
        return PixelRange(0, _full_scale(high), counts)
    # Round ends stay the same when a few pictures are added, and so do the pixels.
    step = 10.0 ** math.floor(math.log10((high - low) / 4 or 1))
    ends = math.floor(low / step) * step, math.ceil(high / step) * step
    return PixelRange(ends[0], max(ends[1], ends[0] + step), counts)


def as_rgb(image: Image.Image) -> Image.Image:
    """RGB on white, from any of Pillow's 8-bit modes."""
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")


def _range_for(picture: np.ndarray, known: PixelRange | None) -> PixelRange:
    if picture.dtype == bool:
        return _UNIT
    low, high = _extremes(picture)
    floats = picture.dtype.kind == "f"
    if known is not None and _applies(known, picture, low, high):
        span = known.high - known.low
        if low > known.high + span or high < known.low - span:
            raise InputError(
                f"Pixel values run from {low:g} to {high:g}, far from the model's range of {known}. "
                "Give pictures in that unit, or their own range with --pixel-range LOW,HIGH."
            )
        return known
    if floats and low >= 0 and high <= 1:
        return _UNIT
    if _is_widened(picture):
        return SIXTEEN_BITS
    if low >= 0 and high <= (255 if floats else 65535) and _is_whole(picture):
        return PixelRange(0, _full_scale(high), True)
    if low >= 0 and 16 < high <= 255:
        return _EIGHT_BITS
    raise InputError(
        f"Pixel values run from {low:g} to {high:g}, so their range is unclear. "
        "Give numbers from 0 to 255 or floats from 0 to 1, or name the range with --pixel-range LOW,HIGH."
    )


def _applies(known: PixelRange, picture: np.ndarray, low: float, high: float) -> bool:
    """A model that was trained on one of the usual forms of pixels still takes the others."""
    floats = picture.dtype.kind == "f"
    if known == _UNIT:
        return floats and high <= 2
    if floats and low >= 0 and high <= 1 and (known.whole or known[:2] == _EIGHT_BITS[:2]):
        return not known.whole and _is_whole(picture)
    if known[:2] == _EIGHT_BITS[:2]:
        return floats or high <= 255
    if known == SIXTEEN_BITS:
        return picture.dtype.itemsize == 2 or high > 255
    return True


def _scaled(picture: np.ndarray, scale: PixelRange) -> np.ndarray:
    if scale == _UNIT:
        return np.rint(picture * np.float32(255)).clip(0, 255)
    shifted = picture.astype(np.float64) - scale.low
    if scale.whole and scale.high - scale.low > 255:
        # As many counts fall on each grey level, which for a power of two drops the low bits.
        return np.floor(shifted * (256 / (scale.high - scale.low + 1))).clip(0, 255)
    return np.rint(shifted * (255 / (scale.high - scale.low))).clip(0, 255)


def _extremes(values: np.ndarray) -> tuple[float, float]:
    low, high = float(values.min()), float(values.max())
    if not math.isfinite(high - low):
        raise InputError("The images hold NaN or infinite values. Replace or remove them.")
    return low, high


def _is_whole(values: np.ndarray) -> bool:
    return values.dtype.kind != "f" or bool((values == np.rint(values)).all())


def _is_widened(values: np.ndarray) -> bool:
    """Whether these are 8-bit values that were stretched to 16 bits, which a dark picture's maximum would not show."""
    return values.dtype.kind == "u" and values.dtype.itemsize == 2 and not (values % 257).any()


def _full_scale(high: float) -> int:
    return next(2**bits - 1 for bits in _SENSOR_BITS if high < 2**bits)
