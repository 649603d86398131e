"""Locks and scratch folders that leave nothing behind.

The system releases the lock of a process that is killed. That is how a later job tells what is abandoned.
"""

import hashlib
import os
import re
import shutil
import sys
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

from thetakit.core.exhaustion import writing_to

_PREFIX, _LOCK = ".thetakit-", ".lock"
_SCRATCH_NAME = re.compile(r"\.thetakit-.*[0-9a-f]{32}(\.lock)?", re.DOTALL)
# On Windows, files that are moved out of a private folder stay private.
_FOLDER_MODE = 0o777 if sys.platform == "win32" else 0o700
# Another job may hold a lock for a moment, to see whether it is abandoned.
_SECONDS_FOR_A_NAME, _SECONDS_FOR_A_FOLDER = 0.25, 30


def check_writable(folder: Path) -> None:
    """Raise what writing in `folder` would. Permissions can mislead, and on Windows `tempfile` retries for hours."""
    probe = folder / f"{_new_name()}.probe"
    probe.mkdir()
    probe.rmdir()


@contextmanager
def scratch_folder(parent: Path) -> Iterator[Path]:
    """A new private folder in `parent`, for the length of the block."""
    folder, owner = parent / _new_name(), os.getpid()
    with _locked(folder.with_suffix(_LOCK), _SECONDS_FOR_A_FOLDER):
        try:
            folder.mkdir(_FOLDER_MODE)
            yield folder
        finally:
            # A forked child may end while its parent still reads the files.
            if os.getpid() == owner:
                shutil.rmtree(folder, ignore_errors=True)


@contextmanager
def temporary_folder() -> Iterator[Path]:
    """A scratch folder in the system's temporary folder."""
    parent = Path(tempfile.gettempdir())
    remove_abandoned(parent)
    with writing_to(parent, "Free some space there, or set TMPDIR to another folder."), scratch_folder(parent) as made:
        yield made


def name_lock(path: Path) -> AbstractContextManager[None]:
    """Hold the name `path` against other jobs. Raises `TimeoutError` if one has it."""
    return _locked(_lock_of(path), _SECONDS_FOR_A_NAME)


def is_locked(path: Path) -> bool:
    """Whether a job holds the `name_lock` of `path`."""
    if not os.path.lexists(_lock_of(path)):
        return False
    with suppress(OSError), _locked(_lock_of(path), 0):
        return False
    return True


def is_scratch(name: str) -> bool:
    return _SCRATCH_NAME.fullmatch(name) is not None


def remove_abandoned(parent: Path) -> None:
    """Remove the locks and scratch folders that killed jobs left in `parent`."""
    with suppress(OSError):
        for name in filter(is_scratch, os.listdir(parent)):  # noqa: PTH208
            folder = parent / name.removesuffix(_LOCK)
            with suppress(OSError), _locked(Path(f"{folder}{_LOCK}"), 0):
                shutil.rmtree(folder, ignore_errors=True)


@contextmanager
def _locked(file: Path, seconds: float) -> Iterator[None]:
    from filelock import FileLock

    # On Windows, filelock may take a folder that cannot be written for a lock that is held.
    check_writable(file.parent)
    owner = os.getpid()
    with FileLock(file, timeout=seconds, thread_local=False):
        try:
            yield
        finally:
            # After the release it might be another job's. Windows refuses, but there filelock removes the file.
            if os.getpid() == owner:
                with suppress(OSError):
                    file.unlink()


def _lock_of(path: Path) -> Path:
    real = Path(os.path.realpath(path))
    # The name's start leaves it to the file system whether letter case counts, and the digest bounds the length.
    digest = hashlib.sha256(os.fsencode(real.name.lower())).hexdigest()[:32]
    return real.parent / f"{_PREFIX}{real.name[:40]}-{digest}{_LOCK}"


def _new_name() -> str:
    return f"{_PREFIX}{uuid.uuid4().hex}"
