"""The one rule for reading an array as images."""

from typing import Any

import numpy as np
from PIL import Image

from thetakit.core.errors import InputError

_USUAL_CHANNELS = (1, 3, 4)


def as_pixels(images: Any) -> np.ndarray:
    """A uint8 N×H×W×C batch from N×H×W, N×H×W×C or N×C×H×W values that are 0-255, 16-bit, or floats in 0-1."""
    try:
        array = np.asarray(images)
    except ValueError:
        raise InputError("The images differ in size. Resize them to one size, or pass their files.") from None
    if array.ndim not in (3, 4) or 0 in array.shape or array.dtype.kind not in "biuf":
        raise InputError(
            f"Expected numbers shaped N×H×W or N×H×W×C, one image a row, but got {array.dtype} {array.shape}."
        )
    if array.ndim == 3:
        array = array[..., None]
    elif array.shape[1] in _USUAL_CHANNELS and array.shape[3] > max(_USUAL_CHANNELS):
        array = array.transpose(0, 2, 3, 1)
    return np.ascontiguousarray(_as_bytes(array))


def as_rgb(image: Image.Image) -> Image.Image:
    """8-bit RGB on white, from any of Pillow's modes."""
    if image.mode.startswith(("I", "F")):
        # Pillow's own conversion would clip these deep modes to white.
        values = np.asarray(image)
        deep = image.mode.startswith("I;16") or (image.mode == "I" and image.format in ("PNG", "PPM"))
        image = Image.fromarray(as_pixels((values.astype(np.uint16) if deep else values)[None])[0, ..., 0])
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")


def _as_bytes(array: np.ndarray) -> np.ndarray:
    if array.dtype == np.uint8:
        return array
    if array.dtype == np.uint16:
        return (array >> 8).astype(np.uint8)
    low, high = array.min(), array.max()
    if not np.isfinite([low, high]).all():
        raise InputError("The images hold NaN or infinite values. Replace or remove them.")
    if array.dtype.kind in "bf" and low >= 0 and high <= 1:
        return np.rint(array * np.float32(255)).astype(np.uint8)
    if low >= 0 and high <= 255 and np.array_equal(whole := array.astype(np.uint8), array):
        return whole
    raise InputError(
        f"Pixel values run from {low:g} to {high:g}, so their range is unclear. "
        "Give whole numbers from 0 to 255, or floats from 0 to 1."
    )
