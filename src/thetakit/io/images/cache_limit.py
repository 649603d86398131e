"""What the cache holds, and keeping it within its size limit.

THETAKIT_CACHE may name a folder that holds other things, so only files under thetakit's own names are ever removed.
"""

import math
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

from thetakit.core.errors import InputError
from thetakit.core.memory import cache_folder
from thetakit.core.scratch import remove_abandoned
from thetakit.io.images.downloads import PUBLIC_SETS
from thetakit.io.images.vector_cache import VectorCache, vector_file

DEFAULT_LIMIT = 10 * 10**9
_BYTES_OF_UNIT = {"kb": 10**3, "mb": 10**6, "gb": 10**9, "tb": 10**12}
_DECODED_FILES = ("index", "pixels", "pixels-*", "draft")


@dataclass(frozen=True)
class CacheUsage:
    """The cache's folder, its limit, and what it holds. Sizes are in bytes."""

    folder: Path
    limit: int
    vectors: int
    vector_bytes: int
    decoded_bytes: int
    download_bytes: int

    @property
    def total_bytes(self) -> int:
        return self.vector_bytes + self.decoded_bytes + self.download_bytes


@dataclass(frozen=True)
class _Entry:
    """The files of one decoded or downloaded set, which leave together."""

    folder: Path
    files: list[Path]
    decoded: bool

    @property
    def size(self) -> int:
        return sum(map(_size, self.files))

    @property
    def last_used(self) -> float:
        with suppress(OSError):
            return self.folder.stat().st_mtime
        return 0

    def remove(self) -> None:
        """A set that another job is decoding stays."""
        with suppress(OSError):
            if self.decoded:
                with FileLock(self.folder / "lock", timeout=0):
                    self._unlink()
                (self.folder / "lock").unlink(missing_ok=True)
            else:
                self._unlink()
                remove_abandoned(self.folder)
            self.folder.rmdir()

    def _unlink(self) -> None:
        for file in self.files:
            file.unlink(missing_ok=True)


def clear() -> None:
    size_limit()  # A mistake in it is refused before anything is removed.
    for entry in _entries():
        entry.remove()
    remove_abandoned(cache_folder() / "scratch")
    vector_file().unlink(missing_ok=True)


def usage() -> CacheUsage:
    count, entries = 0, list(_entries())
    if _size(vector_file()):
        with VectorCache() as vectors:
            count = vectors.count()
    decoded, downloaded = (sum(entry.size for entry in entries if entry.decoded == kind) for kind in (True, False))
    return CacheUsage(cache_folder(), size_limit(), count, _size(vector_file()), decoded, downloaded)


def size_limit() -> int:
    text = os.environ.get("THETAKIT_CACHE_LIMIT", "").strip()
    if not text:
        return DEFAULT_LIMIT
    if text == "0":
        return 0
    if not (match := re.fullmatch(r"(\d{1,15}(?:\.\d+)?) *([kmgt]b)", text.lower())):
        raise InputError(f"THETAKIT_CACHE_LIMIT is {text!r}. Give a size with its unit, such as 500MB or 20GB, or 0.")
    return round(float(match[1]) * _BYTES_OF_UNIT[match[2]])


def mark_used(folder: Path) -> None:
    with suppress(OSError):
        os.utime(folder)


def trim() -> None:
    """Evict what was least recently used, until the cache is within its limit."""
    entries = sorted(_entries(), key=lambda entry: entry.last_used)
    allowed = size_limit() - sum(entry.size for entry in entries)
    for entry in entries:
        _trim_vectors(allowed, entry.last_used)
        if _size(vector_file()) <= allowed:
            return
        size = entry.size
        entry.remove()
        allowed += size - entry.size
    _trim_vectors(allowed, math.inf)


def _trim_vectors(allowed: int, before: float) -> None:
    if _size(vector_file()) <= max(allowed, 0):
        return
    with VectorCache() as vectors:
        while (size := _size(vector_file())) > allowed and (count := vectors.count()):
            if not vectors.evict(math.ceil(count * (size - allowed) / max(size, 1)), before):
                break
        empty = not vectors.count()
    if empty:
        with suppress(OSError):
            vector_file().unlink()


def _entries() -> Iterator[_Entry]:
    for folder in (cache_folder() / "images").glob("[0-9a-f]" * 20):
        yield _Entry(folder, [file for name in _DECODED_FILES for file in folder.glob(name)], decoded=True)
    for name, public_set in PUBLIC_SETS.items():
        if (folder := cache_folder() / name).is_dir():
            yield _Entry(folder, [folder / file for file in public_set.md5_of_file], decoded=False)


def _size(file: Path) -> int:
    with suppress(OSError):
        return file.stat().st_size
    return 0
