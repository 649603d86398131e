"""A folder of results that is no run. Only files that thetakit wrote there are ever replaced or deleted."""

import json
import os
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from thetakit.core.errors import InputError
from thetakit.runs.output import replacing

# Lists the files that were written beside it.
_MARK = ".thetakit-files.json"


def check_output_folder(folder: Path, overwrite: bool, inputs: Iterable[object] = ()) -> None:
    """Refuse, before any work is done, a folder that cannot be written or must not be replaced."""
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file. Give the name of a folder.")
    for given in inputs:
        if isinstance(given, list | tuple):
            check_output_folder(folder, overwrite, [path for path in given if isinstance(path, str | os.PathLike)])
        elif isinstance(given, str | os.PathLike) and Path(given).resolve().is_relative_to(folder.resolve()):
            raise InputError(f"{folder} holds an input of this command. Choose another folder.")
    if folder.exists() and any(folder.iterdir()):
        if _own_files(folder) is None:
            raise InputError(f"{folder} holds other files. Choose a new or empty folder.")
        if not overwrite:
            raise InputError(f"{folder} already exists. Choose another name, or add --overwrite to replace it.")
    nearest = next(path for path in (folder.resolve(), *folder.resolve().parents) if path.exists())
    try:
        tempfile.TemporaryFile(dir=nearest).close()
    except OSError:
        raise InputError(f"Cannot write {folder}: {nearest} is not a writable folder. Choose another place.") from None


@contextmanager
def replacing_files(folder: Path) -> Iterator[Path]:
    """Yield an empty folder to write files in. Once the block succeeds, they replace the earlier ones of `folder`."""
    is_new = not folder.exists()
    folder.mkdir(parents=True, exist_ok=True)
    earlier = _own_files(folder) or set()
    # Marked first, so that a job which is killed leaves a folder that --overwrite can use.
    _mark(folder, earlier)
    try:
        with tempfile.TemporaryDirectory(prefix=".draft-", dir=folder) as draft:
            yield Path(draft)
            written = {path.name for path in Path(draft).iterdir()}
            for name in sorted(written - earlier):
                if os.path.lexists(folder / name):
                    raise InputError(f"{folder / name} is a file of yours, and would be lost. Choose another folder.")
            _mark(folder, earlier | written)
            for name in written:
                Path(draft, name).replace(folder / name)
    except BaseException:
        if [path.name for path in folder.iterdir()] == [_MARK]:
            (folder / _MARK).unlink()
            if is_new:
                folder.rmdir()
        raise
    for name in earlier - written:
        (folder / name).unlink(missing_ok=True)
    _mark(folder, written)


def _own_files(folder: Path) -> set[str] | None:
    """None if the folder is not one of ours. Only names of files that lie in it count."""
    try:
        listed = set(json.loads((folder / _MARK).read_bytes()))
    except (OSError, ValueError, TypeError):
        return None
    return {path.name for path in folder.iterdir() if path.name in listed and path.is_file()}


def _mark(folder: Path, names: set[str]) -> None:
    with replacing(folder / _MARK) as draft:
        draft.write_text(json.dumps(sorted(names)))
