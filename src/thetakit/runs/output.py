"""Files written for people: whole or absent, and safe to open in a spreadsheet."""

import os
import re
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TextIO

import pandas as pd

from thetakit.core.errors import InputError

_PICTURE_SUFFIXES = (".png", ".jpg", ".jpeg", ".webp")
# What a spreadsheet would run as a formula; a signed number is harmless.
_FORMULA = re.compile(r"(?![+-]\d*\.?\d+([eE][+-]?\d+)?\Z)[=+\-@\t\r]")


def check_output_file(path: Path, overwrite: bool) -> None:
    """Refuse, before any work is done, a file that cannot be written or that exists."""
    if path.is_dir():
        raise InputError(f"{path} is a folder. Give a file name.")
    if path.exists() and not overwrite:
        raise InputError(f"{path} already exists. Choose another name, or add --overwrite to replace it.")
    parent = next(parent for parent in path.resolve().parents if parent.exists())
    try:
        # Permissions alone can say yes where writing fails.
        tempfile.TemporaryFile(dir=parent).close()
    except OSError:
        raise InputError(f"Cannot write {path}: {parent} is not a writable folder. Choose another place.") from None


def check_picture_file(path: Path, overwrite: bool) -> None:
    """`check_output_file` for a picture, whose name must also give its format."""
    check_output_file(path, overwrite)
    if path.suffix.lower() not in _PICTURE_SUFFIXES:
        raise InputError(f"Cannot tell the picture format of {path}. End its name in {', '.join(_PICTURE_SUFFIXES)}.")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a name to write to, which becomes `path` once the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{os.getpid()}-{path.name}")
    try:
        yield draft
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def write_csv(frames: pd.DataFrame | Iterable[pd.DataFrame], destination: Path | TextIO) -> int:
    """Write UTF-8 CSV, with an apostrophe before any text that a spreadsheet would run. Returns the number of rows."""
    if isinstance(destination, Path):
        with replacing(destination) as draft, draft.open("w", encoding="utf-8", errors="backslashreplace") as file:
            return write_csv(frames, file)
    rows = 0
    for number, frame in enumerate([frames] if isinstance(frames, pd.DataFrame) else frames):
        safe = frame.copy(deep=False)
        for name in frame.select_dtypes(exclude=["number", "bool", "datetime"]):
            safe[name] = frame[name].map(_as_text, na_action="ignore")
        safe.rename(columns=_as_text).to_csv(destination, index=False, header=not number, lineterminator="\n")
        rows += len(frame)
    return rows


def _as_text(cell: Any) -> Any:
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell
