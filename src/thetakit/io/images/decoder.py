"""The one decoder: a path, bytes, an open file, a PIL image or an array, to pixels as a viewer would show them.

Every function here may be called from many threads at once.
"""

import io
import math
import re
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Literal, TypeVar

import numpy as np
from PIL import AvifImagePlugin, Image, ImageFile, UnidentifiedImageError

from thetakit.core.errors import InputError
from thetakit.core.library_warnings import silenced
from thetakit.core.pixels import SIXTEEN_BITS, PixelRange, as_pixels, as_rgb
from thetakit.io.images.colours import from_code_points, from_profile
from thetakit.io.images.tiff import MAX_PAGES, NO_DATA_TAG, Tiff

# What `as_pictures` makes of all that a person may pass. An array is H×W×C.
Picture = Path | bytes | Image.Image | np.ndarray
_Encoded = Path | bytes | Image.Image
_Result = TypeVar("_Result")

MAX_PICTURE_PIXELS = 150_000_000
# Pillow knows more, among them EPS, for which it would start another program.
_FORMATS = ("JPEG", "PNG", "GIF", "BMP", "TIFF", "WEBP", "AVIF", "PPM", "JPEG2000")
_HEIF_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"mif1", b"msf1")
_TIFF_STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_RAW_SUFFIXES = (".dng", ".nef", ".nrw", ".cr2", ".cr3", ".arw", ".orf", ".rw2", ".raf", ".pef", ".srw")
_END_OF_JPEG = b"\xff\xd9"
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
# Pillow keeps the high bytes of a PNG's 16-bit colours. Unpacked by the second mode, they give the low ones.
_LOW_BYTES = {"RGB;16B": "RGB;16L", "RGBA;16B": "RGBA;16L", "LA;16B": "RGBA"}
# MAX_PICTURE_PIXELS takes the place of the first, and viewers show a photo whose tags are damaged.
_NEEDLESS_WARNINGS = "Image size|(Possibly c|C)orrupt EXIF|Truncated File Read|Metadata Warn|Tag (offset|data)"
_THREAD_SETTINGS = threading.Lock()


@dataclass(frozen=True)
class Decoding:
    """The choices that decoding makes. They are saved with a run, and belong in the key of anything cached."""

    pixel_range: PixelRange | None = None
    # Of a TIFF with several pages. None reads the first, and warns.
    pages: Literal["first", "channels"] | None = None
    # Whether an embedded ICC profile is converted to sRGB.
    colour_profiles: bool = True
    # Whether the rest of what a file says of its values is honoured: grey and linear profiles, the colour space of a
    # HEIF, and white as zero and no data in a deep TIFF. A model must get its pictures as they were when it learnt.
    tone_curves: bool = True


DEFAULT_DECODING = Decoding()
# The top 8 of 16 bits, and colours as they are stored.
PLAIN_DECODING = Decoding(SIXTEEN_BITS, "first", colour_profiles=False, tone_curves=False)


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
    # Of a TIFF: its pages, or its bands if it has more than a picture shows.
    pages: int = 1


def read_header(picture: Picture) -> Header | None:
    """None if not even the header can be read."""
    if isinstance(picture, np.ndarray):
        return Header(picture.shape[0], picture.shape[1], None, picture.dtype not in (np.uint8, bool))
    try:
        return _as_viewers_do(_header, picture)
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
    return _as_viewers_do(lambda encoded: _decoded(encoded, smallest_side, decoding), picture)


def raw_values(picture: Picture, decoding: Decoding = DEFAULT_DECODING) -> np.ndarray:
    """The numbers that a deep picture stores, from which `pixel_range_of` takes the range of a set."""
    if isinstance(picture, np.ndarray):
        return picture
    stacked = decoding.pages == "channels"
    with _opened(picture, stacked=stacked) as image:
        if stacked and isinstance(image, Tiff) and image.planes > 1:
            return _filled(_stack(image), image, decoding)
        return _filled(_deep_values(picture, image, decoding)[0], image, decoding)


def _header(picture: _Encoded) -> Header:
    with _opened(picture, stacked=True) as image:
        if isinstance(image, Tiff):
            height, width = (image.height, image.width)[:: -1 if image.orientation in _SIDEWAYS else 1]
            return Header(height, width, "TIFF", image.deep, image.planes)
        # Pillow turns a TIFF itself, and would decode a PNG to look for its EXIF.
        sideways = image.format != "TIFF" and "exif" in image.info and _orientation(image) in _SIDEWAYS
        height, width = image.size if sideways else image.size[::-1]
        return Header(height, width, image.format, _is_deep(image))


def _decoded(picture: _Encoded, smallest_side: int | None, decoding: Decoding) -> Image.Image | np.ndarray:
    stacked = decoding.pages == "channels"
    with _opened(picture, stacked=stacked) as image:
        if stacked and isinstance(image, Tiff) and image.planes > 1:
            return _eight_bits(picture, _filled(_stack(image), image, decoding), decoding)
        if isinstance(image, Tiff) or _is_deep(image):
            values, opacity = _deep_values(picture, image, decoding)
            pixels = _eight_bits(picture, _filled(values, image, decoding), decoding)
            shown = Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
            if opacity is not None:
                shown.putalpha(Image.fromarray(opacity))
        else:
            if smallest_side and image is not picture:
                image.draft(None, (smallest_side, smallest_side))
            image.load()
            shown = image
        shown = as_rgb(_in_srgb(shown, image, decoding))
        if (turn := _TURN_OF_ORIENTATION.get(_orientation(image))) is not None:
            shown = shown.transpose(turn)
    # The tags have had their effect, and must not have it again.
    shown.info = {}
    return shown


def _as_viewers_do(read: Callable[[_Encoded], _Result], picture: _Encoded) -> _Result:
    """`read`, which Pillow refuses for two flaws that leave the picture whole."""
    try:
        return read(picture)
    except UnreadablePicture as failure:
        mend = _without_text if "MAX_TEXT" in failure.cause else _with_its_end if "truncated" in failure.cause else None
        if mend is None or isinstance(picture, Image.Image):
            raise
        with suppress(OSError, ValueError):
            return read(mend(picture if isinstance(picture, bytes) else picture.read_bytes()))
        raise


def _without_text(png: bytes) -> bytes:
    """An editor's history can be megabytes of text."""
    chunks, start = [png[:8]], 8
    while start < len(png):
        end = start + 12 + int.from_bytes(png[start : start + 4])
        if png[start + 4 : start + 8] not in (b"zTXt", b"iTXt", b"tEXt"):
            chunks.append(png[start:end])
        start = end
    return b"".join(chunks)


def _with_its_end(jpeg: bytes) -> bytes:
    """A JPEG lacks no more than its end mark if bytes that are put before the mark change nothing."""
    mended, padded = (jpeg.removesuffix(b"\xff") + padding + _END_OF_JPEG for padding in (b"", b"U" * 64))
    first, second = (Image.open(io.BytesIO(content), formats=["JPEG"]).tobytes() for content in (mended, padded))
    if first != second:
        raise ValueError("Some of its pixels are lost.")
    return mended


@contextmanager
def _opened(picture: _Encoded, *, stacked: bool = False) -> Iterator[Image.Image | Tiff]:
    """The image, not yet decoded. Whatever goes wrong with it inside the block becomes `UnreadablePicture`."""
    try:
        with silenced(_NEEDLESS_WARNINGS), ExitStack() as stack:
            image: Image.Image | Tiff
            if isinstance(picture, Image.Image):
                image = picture
            else:
                # Given a path, Pillow maps an uncompressed TIFF into memory, at the wrong size if it lies sideways.
                file = io.BytesIO(picture) if isinstance(picture, bytes) else picture.open("rb")
                image = _identified(picture, stack.enter_context(file), stacked)
            # Each four bands of a TIFF count as a picture.
            pictures = math.ceil(image.bands / 4) if isinstance(image, Tiff) else 1
            if pictures * image.width * image.height > MAX_PICTURE_PIXELS:
                raise Image.DecompressionBombError
            if not image.width or not image.height:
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


def _identified(picture: Path | bytes, file: IO[bytes], stacked: bool) -> Image.Image | Tiff:
    start = file.read(12)
    if not start:
        raise UnreadablePicture(picture, "the file is empty")
    file.seek(0)
    is_named_raw = isinstance(picture, Path) and picture.suffix.casefold() in _RAW_SUFFIXES
    tiff = Tiff(file) if start.startswith(_TIFF_STARTS) and not is_named_raw else None
    if is_named_raw or (tiff is not None and tiff.is_raw_photo):
        raise UnreadablePicture(picture, "it is a camera's raw file", "Export it as JPEG or TIFF.")
    if tiff is not None and (not tiff.suits_pillow or (stacked and tiff.planes > 1)):
        return tiff
    try:
        with _on_one_thread(AvifImagePlugin, "DEFAULT_MAX_THREADS") if start[4:8] == b"ftyp" else nullcontext():
            image = Image.open(file, formats=_FORMATS)
    except UnidentifiedImageError:
        if start[4:8] == b"ftyp" and start[8:] in _HEIF_BRANDS:
            return _heif_image(picture, file)
        raise UnreadablePicture(picture, "an unknown format") from None
    if image.format == "AVIF":
        # Pillow does not pass on the box of code points. It has read the whole file already.
        file.seek(0)
        if box := re.search(rb"colrnclx\0(.)\0(.)", file.read(4096), re.DOTALL):
            image.info["nclx_profile"] = {"color_primaries": ord(box[1]), "transfer_characteristics": ord(box[2])}
    return image


def _heif_image(picture: Path | bytes, file: IO[bytes]) -> Image.Image:
    """Opened without registering the plug-in, which would change what the caller's own Pillow opens."""
    try:
        from pillow_heif import HeifImageFile, options
    except ImportError:
        raise UnreadablePicture(picture, "HEIC needs `pip install '.[heic]'` in thetakit's folder", "") from None
    file.seek(0)
    with _on_one_thread(options, "DECODE_THREADS"):
        return HeifImageFile(file)


@contextmanager
def _on_one_thread(plugin: object, setting: str) -> Iterator[None]:
    """Pictures are decoded side by side already. A plug-in reads its one setting as it opens a file."""
    with _THREAD_SETTINGS:
        usual = getattr(plugin, setting)
        setattr(plugin, setting, 1)
        try:
            yield
        finally:
            setattr(plugin, setting, usual)


def _name(picture: Picture) -> str:
    return str(picture) if isinstance(picture, Path) else "The data"


def _orientation(image: Image.Image | Tiff) -> int:
    if isinstance(image, Tiff):
        return image.orientation
    try:
        return int(image.getexif().get(_ORIENTATION_TAG, 1))
    # Viewers show a photo whose EXIF block is damaged, and Pillow raises many kinds of error for one.
    except Exception:
        return 1


def _stack(tiff: Tiff) -> np.ndarray:
    if tiff.planes > MAX_PAGES or tiff.planes * tiff.width * tiff.height > MAX_PICTURE_PIXELS:
        raise InputError(
            f"A TIFF has more than the limit of {MAX_PAGES} pages or {MAX_PICTURE_PIXELS:,} pixels in all. "
            "Save fewer pages, or use --pages first."
        )
    return tiff.stack()


def _raw_mode(image: Image.Image) -> object:
    """How the file stores its pixels, if they are still to be decoded."""
    if not isinstance(image, ImageFile.ImageFile) or not image.tile:
        return None
    arguments = image.tile[0][3]
    return arguments[0] if isinstance(arguments, tuple) and arguments else arguments


def _is_deep(image: Image.Image) -> bool:
    return image.mode.startswith(("I", "F")) or (image.format == "PNG" and _raw_mode(image) in _LOW_BYTES)


def _deep_values(
    picture: _Encoded, image: Image.Image | Tiff, decoding: Decoding
) -> tuple[np.ndarray, np.ndarray | None]:
    """The values of the colours, and any 8-bit opacity."""
    if isinstance(image, Tiff):
        return image.picture(invert=decoding.tone_curves)
    if image.mode == "I" and image.format in ("PNG", "PPM"):
        return np.asarray(image).astype(np.uint16), None
    if (mode := str(_raw_mode(image))) not in _LOW_BYTES or isinstance(picture, Image.Image):
        return np.asarray(image), None
    with _opened(picture) as again:
        assert isinstance(again, ImageFile.ImageFile)
        again.tile = [tile._replace(args=_LOW_BYTES[mode]) for tile in again.tile]
        high, low = np.asarray(image), np.asarray(again)[..., slice(1, 2) if mode == "LA;16B" else slice(3)]
    return high[..., : low.shape[2]].astype(np.uint16) << 8 | low, high[..., 3] if image.mode == "RGBA" else None


def _filled(values: np.ndarray, image: Image.Image | Tiff, decoding: Decoding) -> np.ndarray:
    """With the darkest real value where a GeoTIFF has its code for no data, which would swamp all the others."""
    written = image.no_data if isinstance(image, Tiff) else getattr(image, "tag_v2", {}).get(NO_DATA_TAG)
    if not decoding.tone_curves or values.dtype == np.uint8 or not (code := float(written or 0)):
        return values
    absent = np.isclose(values, code, rtol=1e-6, equal_nan=True)
    return np.where(absent, 0 if absent.all() else values[~absent].min(), values)


def _eight_bits(picture: Picture, values: np.ndarray, decoding: Decoding) -> np.ndarray:
    try:
        return as_pixels(values[None], decoding.pixel_range)[0]
    except InputError as error:
        cause, _, advice = error.message.partition(". ")
        raise UnreadablePicture(picture, cause[0].lower() + cause[1:], advice) from None


def _in_srgb(shown: Image.Image, stored: Image.Image | Tiff, decoding: Decoding) -> Image.Image:
    if decoding.colour_profiles and isinstance(profile := stored.info.get("icc_profile"), bytes) and profile:
        return from_profile(shown, profile, tone_curves=decoding.tone_curves)
    if decoding.tone_curves and isinstance(codes := stored.info.get("nclx_profile"), dict):
        return from_code_points(shown, codes["color_primaries"], codes["transfer_characteristics"])
    return shown
