"""Decoded pictures on disk, so that a large set is decoded once and need not fit in memory.

A set is one file that is mapped into memory. diskcache would have to copy each picture out, and took ten times as long
for 20,000 small ones. It also returns damaged bytes as if they were sound.
"""

import hashlib
import math
import os
import uuid
import zlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from filelock import FileLock
from safetensors import SafetensorError
from safetensors.numpy import load, save

from thetakit._version import __version__
from thetakit.core.memory import NoRoom, cache_folder, fits_in_memory, folder_with_room, mapped
from thetakit.core.scratch import check_writable
from thetakit.io.images.cache_limit import mark_used, size_limit, trim
from thetakit.io.images.picture import Shape

_FEWEST_FILES = 200
_UNREADABLE = (OSError, ValueError, KeyError, SafetensorError)

# Fills the given rows of (pixels, aspects). A row that cannot be decoded gets the aspect NaN.
Decoder = Callable[[Sequence[int], np.ndarray, np.ndarray], None]


@dataclass(frozen=True, eq=False)
class _Decoded:
    # Of each file's path, size and times.
    stamps: np.ndarray
    aspects: np.ndarray
    pixels: np.ndarray


def decoded(source: str, paths: np.ndarray, shape: Shape, decode: Decoder) -> tuple[np.ndarray, np.ndarray] | None:
    """Pixels and aspects, for which only new and changed files are decoded. None for a small set, or without room."""
    dimensions = (len(paths), shape.height, shape.width, shape.channels)
    if len(paths) < _FEWEST_FILES and fits_in_memory(math.prod(dimensions)):
        return None
    if math.prod(dimensions) > size_limit():
        return None
    name = hashlib.sha256(ascii((os.path.realpath(source), shape, __version__)).encode()).hexdigest()[:20]
    stamps = np.frombuffer(b"".join(map(_stamp, paths)), np.uint64)
    try:
        (folder := cache_folder() / "images" / name).mkdir(parents=True, exist_ok=True)
        check_writable(folder)
        # Ranks and jobs that read one set wait for the first of them to decode it.
        with FileLock(folder / "lock"):
            _remove_other_versions(folder)
            known = _opened(folder, dimensions[1:])
            if known is None or not np.array_equal(known.stamps, stamps):
                try:
                    known = _updated(folder, known, stamps, dimensions, decode)
                finally:
                    _remove_other_versions(folder)
        mark_used(folder)
    except (NoRoom, OSError, SafetensorError):
        return None
    trim()
    return known.pixels, known.aspects


def _stamp(path: Path) -> bytes:
    try:
        status = path.stat()
        facts = (status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    except OSError:
        facts = (0, 0, 0)
    return hashlib.sha256(os.fsencode(path.absolute()) + str(facts).encode()).digest()[:8]


def _opened(folder: Path, dimensions: tuple[int, ...]) -> _Decoded | None:
    with suppress(*_UNREADABLE):
        index, file = _indexed(folder)
        pixels = np.asarray(np.memmap(file, np.uint8, "r", shape=(len(index["stamps"]), *dimensions)))
        stamps, aspects = index["stamps"].view(np.uint64), index["aspects"].view(float)
        # A damaged picture loses its stamp, and so is decoded again.
        intact = _checksums(pixels, aspects) == index["checksums"]
        return _Decoded(np.where(intact, stamps, 0), aspects, pixels)
    return None


def _updated(
    folder: Path, known: _Decoded | None, stamps: np.ndarray, dimensions: tuple[int, ...], decode: Decoder
) -> _Decoded:
    row_of = {} if known is None else {stamp: row for row, stamp in enumerate(known.stamps.tolist())}
    old_rows = np.array([row_of.get(stamp, -1) for stamp in stamps.tolist()])
    aspects = np.full(len(stamps), np.nan) if known is None else np.r_[known.aspects, np.nan][old_rows]
    wanted = np.isnan(aspects)
    folder_with_room(f"images/{folder.name}", math.prod(dimensions))
    # Windows neither renames nor deletes a file that is mapped, so each version gets a name of its own.
    version = np.frombuffer(uuid.uuid4().bytes, np.uint8)
    with _pixel_file(folder, version).open("x+b") as file:
        pixels = mapped(file, dimensions)
    if known is not None:
        for row in np.flatnonzero(~wanted):
            pixels[row] = known.pixels[old_rows[row]]
    decode(np.flatnonzero(wanted).tolist(), pixels, aspects)
    index = {"stamps": stamps, "aspects": aspects, "checksums": _checksums(pixels, aspects)}
    # An index that is cut short cannot be read, so the cache is never half old and half new.
    (folder / "index").write_bytes(save(index | {"version": version}))
    return _Decoded(stamps, aspects, pixels)


def _indexed(folder: Path) -> tuple[dict[str, np.ndarray], Path]:
    """The index, and the file of pixels that it describes."""
    index = load((folder / "index").read_bytes())
    return index, _pixel_file(folder, index["version"])


def _pixel_file(folder: Path, version: np.ndarray) -> Path:
    return folder / f"pixels-{version.tobytes().hex()}"


def _remove_other_versions(folder: Path) -> None:
    """Older ones, and those that a job did not finish. One that cannot go now goes at a later use."""
    current = None
    with suppress(*_UNREADABLE):
        current = _indexed(folder)[1]
    for file in set(folder.glob("pixels-*")) - {current}:
        with suppress(OSError):
            file.unlink()


def _checksums(pixels: np.ndarray, aspects: np.ndarray) -> np.ndarray:
    pairs = zip(pixels, aspects, strict=True)
    return np.array([zlib.crc32(picture.data, zlib.crc32(aspect.tobytes())) for picture, aspect in pairs], np.uint32)
