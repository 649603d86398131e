"""One picture file to pixels, as a viewer would show it."""

import warnings
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from thetakit.core.errors import InputError
from thetakit.core.pixels import as_rgb

MAX_PICTURE_PIXELS = 150_000_000
RESIZE_RULES = ("crop", "pad", "stretch")
PICTURE_SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jfif", ".png", ".gif", ".bmp", ".tif", ".tiff", ".webp", ".avif", ".ppm", ".pgm", ".pbm"}
)
# Pillow knows more, among them EPS, for which it would start another program.
_FORMATS = ("JPEG", "PNG", "GIF", "BMP", "TIFF", "WEBP", "AVIF", "PPM", "JPEG2000")
_ORIENTATION_TAG, _SIDEWAYS = 0x0112, (5, 6, 7, 8)
_PADDING = 128

# MAX_PICTURE_PIXELS takes the place of this warning, and a filter cannot be set safely on the decoding threads.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning, module="PIL")


class UnreadablePicture(InputError):
    """A file that cannot be decoded. Among many it is skipped; alone it is an error."""

    def __init__(self, path: Path, cause: str) -> None:
        super().__init__(f"{path} cannot be read as a picture: {cause}. Save it again as JPEG or PNG.")
        self.cause = cause


@dataclass(frozen=True)
class Shape:
    """What every picture is brought to."""

    height: int
    width: int
    channels: int = 3
    resize: str = "crop"


def picture_size(path: Path) -> tuple[int, int] | None:
    """Upright height and width from the header alone; None if that is unreadable."""
    try:
        with _open(path) as image:
            sideways = "exif" in image.info and image.getexif().get(_ORIENTATION_TAG) in _SIDEWAYS
            return image.size if sideways else image.size[::-1]
    except UnreadablePicture:
        return None


def read_picture(path: Path, smallest_side: int | None = None) -> Image.Image:
    """Upright RGB on white. A JPEG is decoded at a reduced size, no smaller than `smallest_side`."""
    with _open(path) as image:
        try:
            if smallest_side:
                image.draft(None, (smallest_side, smallest_side))
            image.load()
            ImageOps.exif_transpose(image, in_place=True)
            return as_rgb(image)
        # Pillow's decoders raise many kinds of error for damaged files.
        except Exception as error:
            raise UnreadablePicture(path, str(error).rstrip(".")) from None


def fit_picture(image: Image.Image, shape: Shape) -> np.ndarray:
    """H×W×C pixels of `image`, resized by the shape's rule."""
    size = (shape.width, shape.height)
    if image.size != size:
        scales = (shape.width / image.width, shape.height / image.height)
        if shape.resize == "pad":
            inner = (max(1, round(image.width * min(scales))), max(1, round(image.height * min(scales))))
            canvas = Image.new(image.mode, size, (_PADDING,) * len(image.getbands()))
            canvas.paste(_resized(image, inner), ((size[0] - inner[0]) // 2, (size[1] - inner[1]) // 2))
            image = canvas
        elif shape.resize == "crop":
            left = max(0, image.width - shape.width / max(scales)) / 2
            top = max(0, image.height - shape.height / max(scales)) / 2
            image = _resized(image, size, (left, top, image.width - left, image.height - top))
        else:
            image = _resized(image, size)
    mode = "RGB" if shape.channels == 3 else "L"
    return np.asarray(image if image.mode == mode else image.convert(mode)).reshape(*size[::-1], -1)


def fit_array(pixels: np.ndarray, shape: Shape) -> np.ndarray:
    """`fit_picture` for uint8 H×W×C pixels with any number of channels."""
    channels = pixels.shape[2]
    if channels == shape.channels and channels != 3:
        planes = [fit_picture(Image.fromarray(pixels[..., channel]), shape) for channel in range(channels)]
        return np.concatenate(planes, axis=2)
    if channels not in (1, 3, 4) or shape.channels not in (1, 3):
        raise InputError(f"These images have {channels} channels, where {shape.channels} are needed.")
    return fit_picture(as_rgb(Image.fromarray(pixels[..., 0] if channels == 1 else pixels)), shape)


def _open(path: Path) -> Image.Image:
    too_large = f"{path} has more than the limit of {MAX_PICTURE_PIXELS:,} pixels. Scale it down or remove it."
    try:
        image = Image.open(path, formats=_FORMATS)
    except Image.DecompressionBombError:
        raise InputError(too_large) from None
    except UnidentifiedImageError:
        raise UnreadablePicture(path, "an unknown format" if path.stat().st_size else "the file is empty") from None
    except (OSError, ValueError) as error:
        raise UnreadablePicture(path, getattr(error, "strerror", None) or str(error)) from None
    if image.width * image.height > MAX_PICTURE_PIXELS:
        image.close()
        raise InputError(too_large)
    return image


def _resized(
    image: Image.Image, size: tuple[int, int], box: tuple[float, float, float, float] | None = None
) -> Image.Image:
    return image.resize(size, Image.Resampling.BICUBIC, box, reducing_gap=3)
