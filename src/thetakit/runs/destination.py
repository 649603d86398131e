"""What every output shares, be it a file, a folder or a run: one command writes it, and it keeps its permissions."""

import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from thetakit.core.errors import InputError
from thetakit.core.scratch import name_lock, remove_abandoned


def real_path(path: Path) -> Path:
    """Where `path` leads. Unlike `Path.resolve`, it refuses a loop of links in the same way in every Python."""
    try:
        path.stat()
    except (FileNotFoundError, NotADirectoryError):
        pass
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}. Choose another name.") from None
    return path.resolve()


@contextmanager
def held(path: Path, named: Path | None = None) -> Iterator[None]:
    """Keep other commands from writing `path`, which messages call `named`. Folders made for it stay only if used."""
    named, parent = named or path, real_path(path).parent
    made = [folder for folder in (parent, *parent.parents) if not folder.exists()]
    with ExitStack() as stack:
        stack.callback(_remove_if_empty, made)
        try:
            parent.mkdir(parents=True, exist_ok=True)
            remove_abandoned(parent)
            stack.enter_context(name_lock(path))
        except TimeoutError:
            raise in_use(named) from None
        except OSError as error:
            nearest = made[-1].parent if made else parent
            cause = f"{nearest} is not a writable folder ({error.strerror})"
            raise InputError(f"Cannot write {named}: {cause}. Choose another place.") from None
        yield


def in_use(path: Path) -> InputError:
    return InputError(f"Another job is writing {path}. Wait for it, or choose another name.")


def check_not_read_only(path: Path) -> None:
    if path.exists() and not os.access(path, os.W_OK):
        raise InputError(f"{path} is read-only. Change that, or choose another name.")


def keep_permissions(old: Path, new: Path) -> None:
    """Give `new` the mode, group and owner of `old`, if that exists, as far as this user and file system can."""
    if not old.exists():
        return
    if sys.platform != "win32":
        with suppress(OSError):
            os.chown(new, -1, old.stat().st_gid)
            os.chown(new, old.stat().st_uid, -1)
    with suppress(OSError):
        shutil.copymode(old, new)


def flush_to_disk(path: Path) -> None:
    # Windows flushes only a file that is open for writing.
    with path.open("r+b") as file:
        os.fsync(file.fileno())


def _remove_if_empty(folders: list[Path]) -> None:
    for folder in folders:
        with suppress(OSError):
            folder.rmdir()
