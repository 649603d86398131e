"""The one decoder: a path, bytes, an open file, a PIL image or an array, to pixels as a viewer would show them.

Every function here may be called from many threads at once.
"""

import io
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import IO, Literal

import numpy as np
from PIL import Image, ImageCms, ImageFile, UnidentifiedImageError
from PIL.TiffImagePlugin import TiffImageFile

from thetakit.core.errors import InputError
from thetakit.core.library_warnings import silenced
from thetakit.core.pixels import SIXTEEN_BITS, PixelRange, as_pixels, as_rgb

# What `as_pictures` makes of all that a person may pass. An array is H×W×C.
Picture = Path | bytes | Image.Image | np.ndarray

MAX_PICTURE_PIXELS = 150_000_000
MAX_PAGES = 64
# Pillow knows more, among them EPS, for which it would start another program.
_FORMATS = ("JPEG", "PNG", "GIF", "BMP", "TIFF", "WEBP", "AVIF", "PPM", "JPEG2000")
_HEIF_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"mif1", b"msf1")
_ORIENTATION_TAG = 0x0112
_TURN_OF_ORIENTATION = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_SIDEWAYS = (5, 6, 7, 8)
# Pillow keeps the high byte of 16-bit colour. Told the opposite byte order, it keeps the low one.
_OPPOSITE_ORDER = {"RGB;16B": "RGB;16L", "RGB;16L": "RGB;16B", "RGB;16N": "RGB;16B" if np.little_endian else "RGB;16L"}
# MAX_PICTURE_PIXELS takes the place of the first, and viewers show a photo whose tags are damaged.
_NEEDLESS_WARNINGS = "Image size|(Possibly c|C)orrupt EXIF|Truncated File Read|Metadata Warn|Tag (offset|data)"


@dataclass(frozen=True)
class Decoding:
    """The choices that decoding makes. They are saved with a run, and belong in the key of anything cached."""

    pixel_range: PixelRange | None = None
    # Of a TIFF with several pages. None reads the first, and warns.
    pages: Literal["first", "channels"] | None = None
    # Whether an embedded ICC profile is converted to sRGB.
    colour_profiles: bool = True


DEFAULT_DECODING = Decoding()
# The top 8 of 16 bits, and colours as they are stored.
PLAIN_DECODING = Decoding(SIXTEEN_BITS, "first", colour_profiles=False)


class UnreadablePicture(InputError):
    """A picture that cannot be decoded. Among many it is skipped; alone it is an error."""

    def __init__(self, picture: Picture, cause: str, advice: str = "Save it again as JPEG or PNG.") -> None:
        super().__init__(f"{_name(picture)} cannot be read as a picture: {cause}. {advice}".rstrip())
        self.cause = cause


@dataclass(frozen=True)
class Header:
    """What can be told without decoding. The size is that of the upright picture."""

    height: int
    width: int
    format: str | None
    # Whether a channel has more than 8 bits.
    deep: bool
    pages: int = 1


def read_header(picture: Picture) -> Header | None:
    """None if not even the header can be read."""
    if isinstance(picture, np.ndarray):
        return Header(picture.shape[0], picture.shape[1], None, picture.dtype not in (np.uint8, bool))
    try:
        with _opened(picture) as image:
            # Pillow turns a TIFF itself, and would decode a PNG to look for its EXIF.
            sideways = image.format != "TIFF" and "exif" in image.info and _orientation(image) in _SIDEWAYS
            height, width = image.size if sideways else image.size[::-1]
            return Header(height, width, image.format, _is_deep(image), sum(1 for _ in _pages(image)))
    except UnreadablePicture:
        return None


def read_picture(
    picture: Picture, smallest_side: int | None = None, decoding: Decoding = DEFAULT_DECODING
) -> Image.Image:
    """Upright sRGB on white. A JPEG is decoded at a reduced size, no smaller than `smallest_side`."""
    decoded = decode(picture, smallest_side, decoding)
    if isinstance(decoded, Image.Image):
        return decoded
    if decoded.shape[2] > 4:
        raise InputError(f"{_name(picture)} has {decoded.shape[2]} channels, where a grey or colour picture is needed.")
    return as_rgb(Image.fromarray(decoded[..., 0] if decoded.shape[2] == 1 else decoded))


def decode(picture: Picture, smallest_side: int | None, decoding: Decoding) -> Image.Image | np.ndarray:
    """`read_picture`, but an array or a stack of pages keeps its channels, as uint8 H×W×C."""
    if isinstance(picture, np.ndarray):
        return _eight_bits(picture, picture, decoding)
    with _opened(picture) as image:
        if decoding.pages == "channels" and sum(1 for _ in _pages(image)) > 1:
            return _eight_bits(picture, _stacked_pages(image), decoding)
        if smallest_side and image is not picture:
            image.draft(None, (smallest_side, smallest_side))
        if _is_deep(image):
            pixels = _eight_bits(picture, _deep_values(picture, image), decoding)
            shown = Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
        else:
            image.load()
            shown = image
        if decoding.colour_profiles and (profile := image.info.get("icc_profile")):
            shown = _in_srgb(shown, profile)
        shown = as_rgb(shown)
        if (turn := _TURN_OF_ORIENTATION.get(_orientation(image))) is not None:
            shown = shown.transpose(turn)
    # The tags have had their effect, and must not have it again.
    shown.info = {}
    return shown


def raw_values(picture: Picture, decoding: Decoding = DEFAULT_DECODING) -> np.ndarray:
    """The numbers that a deep picture stores, from which `pixel_range_of` takes the range of a set."""
    if isinstance(picture, np.ndarray):
        return picture
    with _opened(picture) as image:
        if decoding.pages == "channels" and sum(1 for _ in _pages(image)) > 1:
            return _stacked_pages(image)
        return _deep_values(picture, image)


@contextmanager
def _opened(picture: Path | bytes | Image.Image) -> Iterator[Image.Image]:
    """The image, not yet decoded. Whatever goes wrong with it inside the block becomes `UnreadablePicture`."""
    try:
        with silenced(_NEEDLESS_WARNINGS), ExitStack() as stack:
            if isinstance(picture, Image.Image):
                image = picture
            else:
                # Given a path, Pillow maps an uncompressed TIFF into memory, at the wrong size if it lies sideways.
                file = io.BytesIO(picture) if isinstance(picture, bytes) else picture.open("rb")
                image = stack.enter_context(_identified(picture, stack.enter_context(file)))
            if image.width * image.height > MAX_PICTURE_PIXELS:
                raise Image.DecompressionBombError
            if 0 in image.size:
                raise UnreadablePicture(picture, "it has no pixels", "")
            yield image
    except (InputError, MemoryError):
        raise
    except Image.DecompressionBombError:
        # Pillow refuses at twice its own limit, which the caller may have lowered.
        limit = int(min(MAX_PICTURE_PIXELS, 2 * (Image.MAX_IMAGE_PIXELS or MAX_PICTURE_PIXELS)))
        raise InputError(
            f"{_name(picture)} has more than the limit of {limit:,} pixels. Scale it down or remove it."
        ) from None
    # Pillow's decoders raise many kinds of error for damaged files.
    except Exception as error:
        if isinstance(error, OSError) and error.strerror:
            raise UnreadablePicture(picture, error.strerror.lower(), "") from None
        raise UnreadablePicture(picture, str(error).strip().rstrip(".")) from None


def _identified(picture: Path | bytes, file: IO[bytes]) -> Image.Image:
    start = file.read(12)
    if not start:
        raise UnreadablePicture(picture, "the file is empty")
    try:
        return Image.open(file, formats=_known_formats())
    except UnidentifiedImageError:
        if start[4:8] == b"ftyp" and start[8:] in _HEIF_BRANDS:
            return _heif_image(picture, file)
        raise UnreadablePicture(picture, "an unknown format") from None


def _heif_image(picture: Path | bytes, file: IO[bytes]) -> Image.Image:
    """Opened without registering the plug-in, which would change what the caller's own Pillow opens."""
    try:
        from pillow_heif import HeifImageFile
    except ImportError:
        raise UnreadablePicture(picture, "HEIC needs `pip install '.[heic]'` in thetakit's folder", "") from None
    file.seek(0)
    return HeifImageFile(file)


@lru_cache
def _known_formats() -> tuple[str, ...]:
    """Older versions of Pillow lack AVIF, and fail on a name that they do not know."""
    Image.init()
    return tuple(name for name in _FORMATS if name in Image.OPEN)


def _name(picture: Picture) -> str:
    return str(picture) if isinstance(picture, Path) else "The data"


def _orientation(image: Image.Image) -> int:
    try:
        return int(image.getexif().get(_ORIENTATION_TAG, 1))
    # Viewers show a photo whose EXIF block is damaged, and Pillow raises many kinds of error for one.
    except Exception:
        return 1


def _pages(image: Image.Image) -> Iterator[Image.Image]:
    """The image at each of its pages. A smaller page of a TIFF is a preview, and ends them."""
    may_have_more = isinstance(image, TiffImageFile) and bool(image.tile) and image.is_animated
    yield image
    if not may_have_more:
        return
    size = image.size
    try:
        for number in range(1, MAX_PAGES + 1):
            image.seek(number)
            if image.size != size:
                break
            yield image
    except EOFError:
        pass
    image.seek(0)


def _stacked_pages(image: Image.Image) -> np.ndarray:
    planes: list[np.ndarray] = []
    for page in _pages(image):
        if len(planes) == MAX_PAGES or (len(planes) + 1) * page.width * page.height > MAX_PICTURE_PIXELS:
            raise InputError(
                f"A TIFF has more than the limit of {MAX_PAGES} pages or {MAX_PICTURE_PIXELS:,} pixels in all. "
                "Save fewer pages, or use --pages first."
            )
        planes.append(np.asarray(page if page.mode.startswith(("I", "F")) else page.convert("L")))
    return np.dstack(planes)


def _raw_mode(image: Image.Image) -> object:
    """How the file stores its pixels, if they are still to be decoded."""
    if not isinstance(image, ImageFile.ImageFile) or not image.tile:
        return None
    arguments = image.tile[0][3]
    return arguments[0] if isinstance(arguments, tuple) and arguments else arguments


def _is_deep(image: Image.Image) -> bool:
    return image.mode.startswith(("I", "F")) or _raw_mode(image) in _OPPOSITE_ORDER


def _deep_values(picture: Path | bytes | Image.Image, image: Image.Image) -> np.ndarray:
    if image.mode == "I" and image.format in ("PNG", "PPM"):
        return np.asarray(image).astype(np.uint16)
    if (opposite := _OPPOSITE_ORDER.get(str(_raw_mode(image)))) is None or isinstance(picture, Image.Image):
        return np.asarray(image)
    with _opened(picture) as again:
        assert isinstance(again, ImageFile.ImageFile)
        again.tile = [
            tile._replace(args=(opposite, *tile.args[1:]) if isinstance(tile.args, tuple) else opposite)
            for tile in again.tile
        ]
        return np.asarray(image).astype(np.uint16) << 8 | np.asarray(again)


def _eight_bits(picture: Picture, values: np.ndarray, decoding: Decoding) -> np.ndarray:
    try:
        return as_pixels(values[None], decoding.pixel_range)[0]
    except InputError as error:
        cause, _, advice = error.message.partition(". ")
        raise UnreadablePicture(picture, cause[0].lower() + cause[1:], advice) from None


def _in_srgb(image: Image.Image, profile: bytes) -> Image.Image:
    if image.mode == "P":
        image = image.convert("RGBA")
    transform = _transform(profile, image.mode) if image.mode in ("RGB", "RGBA", "CMYK") else None
    return image if transform is None else transform.apply(image)


@lru_cache(32)
def _transform(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    """None where there is nothing to convert, or where the profile is damaged, which viewers also pass over."""
    try:
        stored = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        if "srgb" in ImageCms.getProfileDescription(stored).casefold():
            return None
        return ImageCms.buildTransform(stored, ImageCms.createProfile("sRGB"), mode, "RGB" if mode == "CMYK" else mode)
    except (ImageCms.PyCMSError, OSError):
        return None
