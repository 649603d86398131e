"""Pictures as a person sees them on a page: whole, upright and large enough to judge."""

import io

import numpy as np
from PIL import Image

from thetakit.io.images.picture import UnreadablePicture, decode, read_picture
from thetakit.io.images.source import ImageSource

LARGE, SMALL = 512, 256
# Below this side, JPEG's blocks would be as large as the subject.
_SMALLEST_JPEG = 96
_PLACEHOLDER = np.full((8, 8, 3), 200, np.uint8)


def shown_pixels(source: ImageSource, row: int, side: int = LARGE) -> np.ndarray:
    """H×W×3, no larger than `side`. A file that has gone since it was read is a grey square."""
    try:
        decoded = decode(source.found.inputs[row], side, source.decoding)
    except UnreadablePicture:
        return _PLACEHOLDER
    image = decoded if isinstance(decoded, Image.Image) else read_picture(viewable(decoded))
    image = image.convert("RGB")
    image.thumbnail((side, side))
    return np.asarray(image)


def viewable(pixels: np.ndarray) -> np.ndarray:
    """Of any number of channels, the first three or the first."""
    return np.ascontiguousarray(pixels[..., :3] if pixels.shape[2] >= 3 else pixels[..., :1])


def packed(pixels: np.ndarray) -> np.ndarray:
    """The bytes of a picture file, a twentieth the size of the pixels."""
    pixels, buffer = viewable(pixels), io.BytesIO()
    image = Image.fromarray(pixels if pixels.shape[2] == 3 else pixels[..., 0])
    image.save(buffer, "PNG" if max(image.size) < _SMALLEST_JPEG else "JPEG", quality=92)
    return np.frombuffer(buffer.getvalue(), np.uint8)


def unpacked(content: np.ndarray) -> np.ndarray:
    return np.asarray(Image.open(io.BytesIO(content.tobytes()), formats=("JPEG", "PNG")).convert("RGB"))


def place(sample_id: object) -> str:
    return sample_id if isinstance(sample_id, str) else f"row {sample_id}"


def label_name(label: object) -> str:
    return f"{label:.4g}" if isinstance(label, float | np.floating) else str(label) or "(no label)"
