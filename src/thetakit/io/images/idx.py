"""MNIST-style IDX files, plain or gzipped."""

import gzip
import math
import re
import struct
import zlib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from thetakit.core.errors import InputError, listing
from thetakit.core.pixels import as_batch
from thetakit.data.dataset import TRAIN, LabelType
from thetakit.io.images.arrays import array_labels
from thetakit.io.images.request import Request
from thetakit.io.images.source import ImageSource, check_pixel_bytes, from_arrays
from thetakit.io.naming import part_in

IMAGES_NAME = re.compile(r"(?P<prefix>.*?)images[-._]idx[34](-ubyte)?(\.gz)?", re.IGNORECASE)
_DTYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}


def read_idx(path: Path, request: Request, classes: Sequence[str] | None = None) -> ImageSource:
    """`path` is a folder of IDX files, or one images file with its labels beside it."""
    files = sorted(file for file in (path if path.is_dir() else path.parent).iterdir() if file.is_file())
    # By prefix, so that a file kept both packed and unpacked counts once.
    images = {
        match["prefix"]: file
        for file in (files if path.is_dir() else [path])
        if not file.name.startswith(".") and (match := IMAGES_NAME.fullmatch(file.name))
    }
    blocks: list[tuple[int, np.ndarray, np.ndarray | None]] = []
    label_type: LabelType = "text"
    for prefix, file in images.items():
        part = part_in(prefix) or TRAIN
        if any(part == block[0] for block in blocks):
            raise InputError(f"{path} mixes data sets: {listing(images)}. Give one images file, and --test.")
        labels_name = re.compile(rf"{re.escape(prefix)}labels[-._]idx1(-ubyte)?(\.gz)?", re.IGNORECASE)
        labels = next((_read_array(other) for other in files if labels_name.fullmatch(other.name)), None)
        try:
            pictures = as_batch(_read_array(file))
            if labels is not None:
                targets, label_type = array_labels(
                    labels, replace(request, regression=bool(request.regression)), classes
                )
        except InputError as error:
            raise InputError(error.message if str(file) in error.message else f"{file}: {error.message}") from None
        if request.turn_emnist and prefix.casefold().startswith("emnist"):
            pictures = pictures.transpose(0, 2, 1, 3)
        blocks.append((part, pictures, None if labels is None else targets))
    return from_arrays(path, blocks, label_type)


def _read_array(path: Path) -> np.ndarray:
    try:
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
            zero, code, rank = struct.unpack(">HBB", file.read(4))
            if zero or code not in _DTYPES or not 1 <= rank <= 4:
                raise InputError(f"{path} does not start like an IDX file. Download it again.")
            shape, dtype = struct.unpack(f">{rank}I", file.read(4 * rank)), np.dtype(_DTYPES[code])
            size = math.prod(shape) * dtype.itemsize
            check_pixel_bytes(path, size)
            content = file.read(size + 1)
    except (struct.error, EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise InputError(f"{path} is cut short or damaged: {error}. Download it again.") from None
    if len(content) != size:
        raise InputError(f"{path} is cut short or damaged: its header promises {size:,} bytes. Download it again.")
    if not size:
        raise InputError(f"{path} is empty. Download it again.")
    return np.frombuffer(content, dtype).reshape(shape).astype(dtype.newbyteorder("="), copy=False)
