"""A folder of results that is no run. Only files that thetakit wrote there are ever replaced or deleted."""

import json
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from thetakit.core.errors import InputError
from thetakit.core.exhaustion import writing_to
from thetakit.core.scratch import is_locked, is_scratch, scratch_folder
from thetakit.runs.destination import held, in_use, keep_permissions
from thetakit.runs.output import replacing

# Lists the files that were written beside it.
_MARK = ".thetakit-files.json"


@contextmanager
def reserved_folder(folder: Path | None, overwrite: bool, inputs: Iterable[object] = ()) -> Iterator[None]:
    """Check the output `folder`, if there is one, and refuse it to other commands while the block runs."""
    if folder is None:
        yield
        return
    if is_locked(folder):
        raise in_use(folder)
    # A folder that exists may lie in one that cannot be written, as a container's volume does.
    with held(folder / _MARK if folder.is_dir() else folder, named=folder):
        _check(folder, overwrite, inputs)
        yield


def _check(folder: Path, overwrite: bool, inputs: Iterable[object]) -> None:
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file. Give the name of a folder.")
    for given in inputs:
        if isinstance(given, list | tuple):
            _check(folder, overwrite, [path for path in given if isinstance(path, str | os.PathLike)])
        elif isinstance(given, str | os.PathLike) and Path(given).resolve().is_relative_to(folder.resolve()):
            raise InputError(f"{folder} holds an input of this command. Choose another folder.")
    if folder.exists() and _names_in(folder):
        if _own_files(folder) is None:
            raise InputError(f"{folder} holds other files. Choose a new or empty folder.")
        if not overwrite:
            raise InputError(f"{folder} already exists. Choose another name, or add --overwrite to replace it.")


@contextmanager
def replacing_files(folder: Path) -> Iterator[Path]:
    """Yield an empty folder to write files in. Once the block succeeds, they replace the earlier ones of `folder`."""
    is_new = not folder.exists()
    folder.resolve().mkdir(parents=True, exist_ok=True)
    earlier = _own_files(folder) or set()
    try:
        with writing_to(folder), scratch_folder(folder) as draft:
            yield draft
            written = {path.name for path in draft.iterdir()}
            for name in sorted(written - earlier):
                if os.path.lexists(folder / name):
                    raise InputError(f"{folder / name} is a file of yours, and would be lost. Choose another folder.")
            # Marked first, so that a job which is killed leaves a folder that --overwrite can use.
            _mark(folder, earlier | written)
            for name in written:
                keep_permissions(folder / name, draft / name)
                (draft / name).replace(folder / name)
    except BaseException:
        if _names_in(folder) <= {_MARK}:
            (folder / _MARK).unlink(missing_ok=True)
            if is_new:
                folder.resolve().rmdir()
        raise
    for name in earlier - written:
        (folder / name).unlink(missing_ok=True)
    _mark(folder, written)


def _names_in(folder: Path) -> set[str]:
    return {path.name for path in folder.iterdir() if not is_scratch(path.name)}


def _own_files(folder: Path) -> set[str] | None:
    """None if the folder is not one of ours. Only names of files that lie in it count."""
    try:
        listed = set(json.loads((folder / _MARK).read_bytes()))
    except (OSError, ValueError, TypeError):
        return None
    return {path.name for path in folder.iterdir() if path.name in listed and path.is_file() and not path.is_symlink()}


def _mark(folder: Path, names: set[str]) -> None:
    with replacing(folder / _MARK) as draft:
        draft.write_text(json.dumps(sorted(names)), encoding="utf-8")
