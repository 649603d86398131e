"""Files written for people: whole or absent, and never in place of an input or of a part of a run."""

import os
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from thetakit.core.errors import InputError
from thetakit.runs.folder import files_of_run

_PICTURE_SUFFIXES = (".png", ".jpg", ".jpeg", ".webp")


def check_output_file(path: Path, overwrite: bool, inputs: Iterable[object] = ()) -> None:
    """Refuse, before any work is done, a file that cannot be written or must not be replaced.

    `inputs` is whatever the job reads. Files, folders and lists of them count, and anything else is passed over.
    """
    if path.is_dir():
        raise InputError(f"{path} is a folder. Give a file name.")
    if path.exists():
        for given in _paths_among(inputs):
            if path.samefile(given) or _is_read_with(path.resolve(), given):
                raise InputError(f"{path} is an input of this command, and would be lost. Choose another name.")
    if path.resolve().name in (files_of_run(path.resolve().parent) or ()):
        raise InputError(f"{path} is a part of a saved run, and would be lost. Choose another name.")
    if path.exists() and not overwrite:
        raise InputError(f"{path} already exists. Choose another name, or add --overwrite to replace it.")
    parent = next(parent for parent in path.resolve().parents if parent.exists())
    try:
        # Permissions alone can say yes where writing fails.
        tempfile.TemporaryFile(dir=parent).close()
    except OSError:
        raise InputError(f"Cannot write {path}: {parent} is not a writable folder. Choose another place.") from None


def check_picture_file(path: Path, overwrite: bool, inputs: Iterable[object] = ()) -> None:
    """`check_output_file` for a picture, whose name must also give its format."""
    check_output_file(path, overwrite, inputs)
    if path.suffix.lower() not in _PICTURE_SUFFIXES:
        raise InputError(f"Cannot tell the picture format of {path}. End its name in {', '.join(_PICTURE_SUFFIXES)}.")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a name to write to, which becomes `path` once the block succeeds. A link is written through."""
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{os.getpid()}-{path.name}")
    try:
        yield draft
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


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
