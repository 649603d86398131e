"""Files written for people: whole or absent, and never in place of an input or of a part of a run."""

import os
import re
import shutil
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path

from thetakit.core.errors import InputError
from thetakit.core.exhaustion import writing_to
from thetakit.core.scratch import scratch_folder, temporary_folder
from thetakit.runs.destination import check_not_read_only, flush_to_disk, held, keep_permissions, real_path
from thetakit.runs.folder import files_of_run

_PICTURE_SUFFIXES = (".png", ".jpg", ".jpeg", ".webp")
_OPEN_DESCRIPTOR = re.compile(r"/dev/std(out|err)|/(dev|proc/self)/fd/\d+")


@contextmanager
def reserved_file(
    path: str | os.PathLike[str] | None, overwrite: bool, inputs: Iterable[object] = ()
) -> Iterator[None]:
    """Check the output `path`, if there is one, and refuse it to other commands while the block runs."""
    if path is None:
        yield
        return
    path = Path(path)
    with nullcontext() if real_path(path).is_dir() or _is_stream(path) or path.is_block_device() else held(path):
        check_output_file(path, overwrite, inputs)
        yield


def reserved_picture(path: Path, overwrite: bool, inputs: Iterable[object] = ()) -> AbstractContextManager[None]:
    """`reserved_file` for a picture, whose name must also give its format."""
    if path.suffix.lower() not in _PICTURE_SUFFIXES:
        check_output_file(path, True, inputs)
        raise InputError(f"Cannot tell the picture format of {path}. End its name in {', '.join(_PICTURE_SUFFIXES)}.")
    return reserved_file(path, overwrite, inputs)


def check_output_file(path: Path, overwrite: bool, inputs: Iterable[object] = ()) -> None:
    """Refuse, before any work is done, a file that must not be replaced.

    `inputs` is whatever the job reads. Files, folders and lists of them count, and anything else is passed over.
    """
    real = real_path(path)
    if path.is_dir():
        raise InputError(f"{path} is a folder. Give a file name.")
    if path.is_block_device() or path.is_socket():
        raise InputError(f"{path} is a disk or a socket. Give a file name.")
    if path.is_file() or path.is_fifo():
        for given in _paths_among(inputs):
            if path.samefile(given) or (real.is_file() and _is_read_with(real, given)):
                raise InputError(f"{path} is an input of this command, and would be lost. Choose another name.")
    if real.name in (files_of_run(real.parent) or ()):
        raise InputError(f"{path} is a part of a saved run, and would be lost. Choose another name.")
    if path.exists() and not (overwrite or _is_stream(path)):
        raise InputError(f"{path} already exists. Choose another name, or add --overwrite to replace it.")
    check_not_read_only(path)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a name to write to, which becomes `path` once the block succeeds.

    A link is written through, and a pipe or a device is written to.
    """
    if _is_stream(path):
        # Parquet and pictures are written by libraries that seek.
        with temporary_folder() as scratch:
            yield scratch / path.name
            with writing_to(path), (scratch / path.name).open("rb") as content, path.open("ab") as stream:
                shutil.copyfileobj(content, stream)
        return
    real = real_path(path)
    with writing_to(path), scratch_folder(real.parent) as scratch:
        draft = scratch / path.name
        yield draft
        flush_to_disk(draft)
        keep_permissions(real, draft)
        try:
            draft.replace(real)
        except OSError as error:
            # On Windows, a spreadsheet that shows the file keeps it from being replaced.
            raise OSError(error.errno, error.strerror, str(path)) from error


def _is_stream(path: Path) -> bool:
    return path.is_fifo() or path.is_char_device() or _OPEN_DESCRIPTOR.fullmatch(str(path)) is not None


def _paths_among(inputs: Iterable[object]) -> Iterator[Path]:
    for given in inputs:
        if isinstance(given, list | tuple):
            yield from _paths_among(given)
        # Unlike Path.exists, this takes any text, such as a sentence that is to be classified.
        elif isinstance(given, str | os.PathLike) and os.path.exists(given):  # noqa: PTH110
            yield Path(given)


def _is_read_with(path: Path, given: Path) -> bool:
    """Whether `path` lies in the input folder `given`, and is not an earlier output that was put there."""
    if not (given.is_dir() and path.is_relative_to(given.resolve())):
        return False
    if path.suffix.lower() == ".html":
        return False
    with path.open("rb") as file:
        return not file.readline(200).startswith(b"id,prediction")
