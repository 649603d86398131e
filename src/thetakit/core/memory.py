"""Arrays that move to disk when they would take too much of the memory."""

import math
import os
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import IO

import numpy as np
from numpy.typing import DTypeLike
from platformdirs.unix import Unix

from thetakit.core.errors import InputError
from thetakit.core.machine import memory_bytes

# A job holds its data about three times over: as read, as split, and as the model takes it.
_SHARE_FOR_ONE_COPY = 1 / 8
_BYTES_A_COPY = 2**24
_LARGEST_KEPT_BLOCK = 31 * 2**20


class NoRoom(InputError):
    """The cache folder cannot take what a job would put there."""


def fits_in_memory(size: float) -> bool:
    """Whether a job can afford to hold `size` bytes of data."""
    return size <= _BYTES_A_COPY or size <= _SHARE_FOR_ONE_COPY * memory_bytes()


def reuse_freed_blocks() -> None:
    """Spare a loop the page faults of large temporaries: glibc keeps blocks up to the largest it has seen freed."""
    np.empty(_LARGEST_KEPT_BLOCK, np.uint8)


def cache_folder() -> Path:
    """Beside Hugging Face's cache on every system. No shell expands a ~ that comes from Docker or a .env file."""
    return Path(os.environ.get("THETAKIT_CACHE") or Unix("thetakit").user_cache_dir).expanduser()


def folder_with_room(name: str, size: float) -> Path:
    """A folder in the cache. The temporary folder will not do, since it is often held in memory."""
    folder = cache_folder() / name
    try:
        folder.mkdir(parents=True, exist_ok=True)
        free = shutil.disk_usage(folder).free if os.access(folder, os.W_OK) else 0
    except OSError:
        free = 0
    if size > free:
        raise NoRoom(
            f"This job needs {size / 1e9:,.1f} GB on disk, and {free / 1e9:,.1f} GB can be written in {folder}. "
            "Set THETAKIT_CACHE to a folder with room, or use fewer or smaller samples."
        )
    return folder


def mapped(file: IO[bytes], shape: Sequence[int], dtype: DTypeLike = np.uint8) -> np.ndarray:
    """A new array that lies in the open, empty `file`."""
    if hasattr(os, "posix_fallocate"):
        # A disk that fills up later would end the process with a bus error.
        os.posix_fallocate(file.fileno(), 0, math.prod(shape) * np.dtype(dtype).itemsize)
    return np.asarray(np.memmap(file, dtype, "r+", shape=tuple(shape)))


def empty(shape: Sequence[int], dtype: DTypeLike = np.uint8) -> np.ndarray:
    """`np.empty`, in a nameless file if it is large."""
    if fits_in_memory(size := math.prod(shape) * np.dtype(dtype).itemsize):
        return np.empty(shape, dtype)
    with tempfile.TemporaryFile(dir=folder_with_room("scratch", size)) as file:
        return mapped(file, shape, dtype)


def take(images: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """`images[rows]`, on disk if it is large."""
    taken = empty((len(rows), *images.shape[1:]), images.dtype)
    step = max(1, _BYTES_A_COPY // max(images[:1].nbytes, 1))
    for start in range(0, len(rows), step):
        taken[start : start + step] = images[rows[start : start + step]]
    return taken


def joined(parts: Sequence[np.ndarray]) -> np.ndarray:
    """`np.concatenate`, on disk if it is large."""
    return np.concatenate(parts, out=empty((sum(map(len, parts)), *parts[0].shape[1:]), parts[0].dtype))
