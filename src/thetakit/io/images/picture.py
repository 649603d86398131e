"""Pictures in whatever form they are passed: their identity, the choices for decoding a set, and one size for all."""

import hashlib
import io
import os
import posixpath
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO

import numpy as np
from PIL import Image, ImageFile

from thetakit.core.errors import InputError
from thetakit.core.pixels import as_batch, pixel_range_of
from thetakit.core.threads import parallel_map, spans, thread_count
from thetakit.io.images.decoder import (
    DEFAULT_DECODING,
    PLAIN_DECODING,
    Decoding,
    Picture,
    UnreadablePicture,
    decode,
    raw_values,
    read_header,
    read_picture,
)

__all__ = [
    "DEFAULT_DECODING",
    "PICTURE_SUFFIXES",
    "PLAIN_DECODING",
    "RESIZE_RULES",
    "Decoding",
    "Picture",
    "Shape",
    "UnreadablePicture",
    "as_picture",
    "as_pictures",
    "content_key",
    "content_keys",
    "decoding_for",
    "fit_picture",
    "is_picture_name",
    "objects",
    "read_header",
    "read_picture",
    "read_pixels",
    "sample_of",
]

RESIZE_RULES = ("crop", "pad", "stretch")
PICTURE_SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".gif", ".bmp", ".tif", ".tiff", ".webp", ".avif", ".jp2"}
    | {".heic", ".heif", ".hif", ".ppm", ".pgm", ".pbm", ".pnm"}
)
_PADDING = 128
_SAMPLED = 200


@dataclass(frozen=True)
class Shape:
    """What every picture is brought to."""

    height: int
    width: int
    channels: int = 3
    resize: str = "crop"


def is_picture_name(text: object) -> bool:
    return isinstance(text, str) and posixpath.splitext(text)[1].casefold() in PICTURE_SUFFIXES


def as_picture(value: object) -> Picture:
    """One path, bytes, open file, PIL image or array (H×W, H×W×C or C×H×W), in a form that threads can share."""
    if isinstance(value, str | os.PathLike):
        return Path(value)
    if isinstance(value, bytes | bytearray | memoryview):
        return bytes(value)
    if isinstance(value, Image.Image):
        return _undecoded(value) or value
    if isinstance(value, io.TextIOBase):
        raise InputError("The picture's file was opened as text. Open it with the mode 'rb', or pass its path.")
    if _is_file(value):
        return _content(value)  # type: ignore[arg-type]
    array = np.asarray(value)
    if array.ndim == 4 and len(array) == 1:
        array = array[0]
    if array.ndim not in (2, 3):
        raise InputError(
            "A picture is a path, bytes, an open file, a PIL image, or an array shaped H×W, H×W×C or C×H×W, "
            f"and this is {type(value).__name__} shaped {array.shape}."
        )
    return as_batch(array[None])[0]


def as_pictures(data: object, shape: Shape | None = None) -> np.ndarray:
    """One picture or many, as an object array of `Picture`s, or as N×H×W×C numbers. Nothing is decoded or scaled.

    `shape` is the model's. It tells one picture with three axes from several grey ones.
    """
    if isinstance(data, str | os.PathLike | bytes | bytearray | memoryview | Image.Image) or _is_file(data):
        return objects([as_picture(data)])
    if hasattr(data, "__array__"):
        array = np.asarray(data)
        if array.dtype.kind in "biuf":
            return as_batch(array[None] if _is_one_picture(array, shape) else array)
        data = array.ravel().tolist() if array.ndim < 2 or array.shape[1:] == (1,) else array
    if not isinstance(data, Iterable):
        raise InputError(f"Expected paths, bytes, open files, PIL images or arrays, but got {type(data).__name__}.")
    pictures = [as_picture(value) for value in data]
    if not pictures:
        raise InputError("There are no pictures. Give at least one.")
    return objects(pictures)


def content_key(picture: Picture) -> bytes:
    """16 bytes that are equal for a file and for its bytes, found without decoding. A missing file has its path's."""
    if isinstance(picture, Path):
        try:
            with picture.open("rb") as file:
                return hashlib.file_digest(file, "sha256").digest()[:16]
        except (OSError, ValueError):
            picture = os.fsencode(picture)
    if isinstance(picture, bytes):
        return hashlib.sha256(picture).digest()[:16]
    if isinstance(picture, Image.Image):
        tags = [picture.info.get(name) for name in ("exif", "xmp", "icc_profile", "transparency")]
        digest = hashlib.sha256(repr((picture.mode, picture.size, picture.format, picture.getpalette(), tags)).encode())
        digest.update(picture.tobytes())
    else:
        digest = hashlib.sha256(repr((picture.dtype.str, picture.shape)).encode())
        digest.update(np.ascontiguousarray(picture).data)
    return digest.digest()[:16]


def content_keys(pictures: np.ndarray) -> list[bytes]:
    """`content_key` of each, on the thread pool."""
    parts = parallel_map(
        lambda span: [content_key(picture) for picture in pictures[slice(*span)]], spans(len(pictures), thread_count())
    )
    return [key for part in parts for key in part]


def decoding_for(pictures: np.ndarray, decoding: Decoding = DEFAULT_DECODING) -> Decoding:
    """`decoding` with one pixel range for these training pictures, unless it has one or they have 8 bits."""
    if decoding.pixel_range is not None:
        return decoding
    if pictures.ndim == 4:
        return replace(decoding, pixel_range=pixel_range_of(pictures))

    def extremes(picture: Picture) -> np.ndarray | None:
        header = read_header(picture)
        if header is None or not header.deep:
            return None
        with suppress(UnreadablePicture):
            values = raw_values(picture, decoding).ravel()
            # Some values beside the extremes show whether all are whole, and whether they were stretched from 8 bits.
            some = np.r_[values.min(), values.max(), values[:: len(values) // 1000 + 1]]
            return some if np.isfinite(some).all() else None
        return None

    samples = [values for values in parallel_map(extremes, sample_of(pictures)) if values is not None]
    return replace(decoding, pixel_range=pixel_range_of(samples))


def sample_of(pictures: np.ndarray) -> np.ndarray:
    """Enough pictures, evenly spread, to tell what the set is like."""
    return pictures[:: len(pictures) // _SAMPLED + 1]


def read_pixels(picture: Picture, shape: Shape, decoding: Decoding = DEFAULT_DECODING) -> tuple[np.ndarray, float]:
    """The uint8 H×W×C pixels in `shape`, and the picture's own width over its height."""
    decoded = decode(picture, 2 * max(shape.height, shape.width), decoding)
    if isinstance(decoded, Image.Image):
        if shape.channels not in (1, 3):
            raise UnreadablePicture(picture, f"it is a plain picture, where {shape.channels} channels are needed", "")
        return fit_picture(decoded, shape), decoded.width / decoded.height
    height, width, channels = decoded.shape
    if channels == shape.channels and channels != 3:
        planes = [fit_picture(Image.fromarray(decoded[..., channel]), shape) for channel in range(channels)]
        return np.concatenate(planes, axis=2), width / height
    if channels not in (1, 3, 4) or shape.channels not in (1, 3):
        raise UnreadablePicture(picture, f"it has {channels} channels, where {shape.channels} are needed", "")
    return fit_picture(read_picture(decoded), shape), width / height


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


def objects(items: Sequence[object]) -> np.ndarray:
    """A one-dimensional array of `items`, whatever they are."""
    return np.fromiter(items, object, len(items))


def _is_file(value: object) -> bool:
    # Temporary and uploaded files wrap a file without deriving from one.
    return callable(getattr(value, "read", None))


def _content(file: IO[bytes]) -> bytes:
    """All of the file, wherever the last reader or writer left off."""
    try:
        if not file.seekable():
            return file.read()
        position = file.tell()
        file.seek(0)
        content = file.read()
        file.seek(position)
    except (OSError, ValueError) as error:
        raise InputError(f"The picture's file cannot be read ({error}). Pass an open file, or its path.") from None
    return content


def _undecoded(image: Image.Image) -> Path | bytes | None:
    """The file behind an image that was only opened, which then gives exactly the pixels that its path gives."""
    if isinstance(image, ImageFile.ImageFile) and image.tile and image.tell() == 0:
        if image.filename and (path := Path(os.fsdecode(image.filename))).is_file():
            return path
        if image.fp is not None:
            return _content(image.fp)
    try:
        image.load()
    except (OSError, ValueError, AssertionError) as error:
        raise UnreadablePicture(image, str(error) or "its file was closed", "Pass its path instead.") from None
    return None


def _is_one_picture(array: np.ndarray, shape: Shape | None) -> bool:
    if array.ndim != 3:
        return array.ndim == 2
    channels = 3 if shape is None else shape.channels
    if array.shape[2] <= 4:
        return shape is None or array.shape[1:] != (shape.height, shape.width)
    if channels == 1:
        # Three grey pictures, unless they are the equal planes of one.
        return len(array) == 3 and bool((array == array[0]).all())
    return len(array) == channels or array.shape[2] == channels


def _resized(
    image: Image.Image, size: tuple[int, int], box: tuple[float, float, float, float] | None = None
) -> Image.Image:
    return image.resize(size, Image.Resampling.BICUBIC, box, reducing_gap=3)
