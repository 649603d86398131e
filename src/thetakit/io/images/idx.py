"""MNIST-style IDX files, plain or gzipped."""

import gzip
import math
import re
import struct
import zlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from thetakit.core.errors import InputError, listing
from thetakit.core.pixels import as_pixels
from thetakit.data.dataset import TRAIN
from thetakit.io.images.source import PART_OF_NAME, ImageSource, check_pixel_bytes, from_arrays

IMAGES_NAME = re.compile(r"(?P<prefix>.*?)images[-._]idx[34](-ubyte)?(\.gz)?", re.IGNORECASE)
_DTYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}


def read_idx(path: Path, classes: Sequence[str] | None = None) -> ImageSource:
    """`path` is a folder of IDX files, or one images file with its labels beside it."""
    files = sorted(file for file in (path if path.is_dir() else path.parent).iterdir() if file.is_file())
    # By prefix, so that a file kept both packed and unpacked counts once.
    images = {
        match["prefix"]: file
        for file in (files if path.is_dir() else [path])
        if not file.name.startswith(".") and (match := IMAGES_NAME.fullmatch(file.name))
    }
    blocks: list[tuple[int, np.ndarray, np.ndarray | None]] = []
    for prefix, file in images.items():
        words = re.split(r"[-._]", prefix.casefold())
        part = next((PART_OF_NAME[word] for word in words if word in PART_OF_NAME), TRAIN)
        if any(part == block[0] for block in blocks):
            raise InputError(f"{path} mixes data sets: {listing(images)}. Give one images file, and --test.")
        labels_name = re.compile(rf"{re.escape(prefix)}labels[-._]idx1(-ubyte)?(\.gz)?", re.IGNORECASE)
        labels = next((_read_array(other) for other in files if labels_name.fullmatch(other.name)), None)
        if labels is not None:
            labels = (labels.astype(str) if classes is None else np.array(classes)[labels]).astype(object)
        blocks.append((part, as_pixels(_read_array(file)), labels))
    return from_arrays(path, blocks)


def _read_array(path: Path) -> np.ndarray:
    try:
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
            zero, code, rank = struct.unpack(">HBB", file.read(4))
            if zero or code not in _DTYPES or not rank:
                raise InputError(f"{path} does not start like an IDX file. Download it again.")
            shape, dtype = struct.unpack(f">{rank}I", file.read(4 * rank)), np.dtype(_DTYPES[code])
            size = math.prod(shape) * dtype.itemsize
            check_pixel_bytes(path, size)
            content = file.read(size + 1)
    except (struct.error, EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise InputError(f"{path} is cut short or damaged: {error}. Download it again.") from None
    if len(content) != size:
        raise InputError(f"{path} is cut short or damaged: its header promises {size:,} bytes. Download it again.")
    return np.frombuffer(content, dtype).reshape(shape)
