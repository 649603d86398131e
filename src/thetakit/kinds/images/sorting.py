"""Copying pictures into a folder for each predicted class. Nothing is moved, and nothing is written over."""

import io
import os
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from itertools import count
from pathlib import Path

import pandas as pd

from thetakit.core.errors import InputError
from thetakit.core.progress import say
from thetakit.core.scratch import remove_abandoned, scratch_folder
from thetakit.evaluation.predictions import LABEL_SEPARATOR
from thetakit.io.images.picture import Picture, content_key, read_header, read_picture
from thetakit.io.images.source import ImageSource

UNSURE, UNFAMILIAR, UNREADABLE, NO_LABEL = "_unsure", "_unfamiliar", "_unreadable", "_none"
_NOT_IN_NAMES = re.compile(r'[\x00-\x1f\x7f/\\:*?"<>|]')
_WINDOWS_DEVICES = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\..*)?", re.IGNORECASE)
_LONGEST_NAME_BYTES = 200


class Sorter:
    """`classes` has the name of each value that the column `prediction` can hold."""

    def __init__(self, folder: Path, classes: Mapping[object, str], multilabel: bool, run: Path) -> None:
        self._folder, self._multilabel = folder, multilabel
        names = _folder_names(classes.values())
        self._folder_of_class = {value: names[name] for value, name in classes.items()}
        self._sorted: Counter[str] = Counter()
        if os.path.lexists(folder) and not folder.is_dir():
            raise InputError(f"--sort-into names {folder}, which is no folder. Give a new or an existing folder.")
        if Path(os.path.realpath(folder)).is_relative_to(os.path.realpath(run)):
            raise InputError(f"--sort-into names {folder}, which lies in the run. Give a folder outside it.")

    def copy(self, source: ImageSource, table: pd.DataFrame, unreadable: Iterable[int]) -> None:
        """`table` has a row of predictions for each picture of `source`, of which some rows are `unreadable`."""
        unreadable = set(unreadable)
        unfamiliar = table["unfamiliar"].fillna(False).tolist() if "unfamiliar" in table else [False] * len(table)
        with self._draft() as draft:
            for row, prediction in enumerate(table["prediction"].tolist()):
                if row in unreadable:
                    folders = [UNREADABLE]
                elif unfamiliar[row]:
                    folders = [UNFAMILIAR]
                else:
                    folders = self._folders_for(prediction)
                if (file := _as_file(source, row)) is not None:
                    for folder in folders:
                        self._write(folder, *file, draft)

    def sum_up(self) -> None:
        counts = ", ".join(f"{name} ({number:,})" for name, number in sorted(self._sorted.items()))
        say(f"Copied the pictures into {self._folder}: {counts}.")

    @contextmanager
    def _draft(self) -> Iterator[Path]:
        with ExitStack() as stack:
            try:
                self._folder.mkdir(parents=True, exist_ok=True)
                remove_abandoned(self._folder)
                scratch = stack.enter_context(scratch_folder(self._folder))
            except OSError as error:
                problem = f"Cannot copy into {self._folder}: {error.strerror}."
                raise InputError(f"{problem} Give another --sort-into.") from None
            yield scratch / "picture"

    def _folders_for(self, prediction: object) -> list[str]:
        if pd.isna(prediction):
            return [UNSURE]
        if not self._multilabel or prediction in self._folder_of_class:
            return [self._folder_of_class[prediction]]
        # A label may itself hold the separator.
        joined = f"{LABEL_SEPARATOR}{prediction}{LABEL_SEPARATOR}"
        names = [name for name in self._folder_of_class if f"{LABEL_SEPARATOR}{name}{LABEL_SEPARATOR}" in joined]
        return [self._folder_of_class[name] for name in names] or [NO_LABEL]

    def _write(self, folder_name: str, name: str, content: bytes, draft: Path) -> None:
        folder = self._folder / folder_name
        if folder.is_symlink():
            raise InputError(f"{folder} is a link, which may lead out of {self._folder}. Remove it, or sort elsewhere.")
        stem, suffix = _shortened(Path(name).stem), Path(name).suffix
        try:
            folder.mkdir(parents=True, exist_ok=True)
            # Many folders may each have a 001.jpg, so the second gets a name of its own from its content.
            for path in _candidates(folder, stem, suffix, content):
                if _created(path, content, draft) or _holds(path, content):
                    break
        except OSError as error:
            raise InputError(f"Cannot copy {name} into {folder}: {error.strerror}. Give another --sort-into.") from None
        self._sorted[folder_name] += 1


def _candidates(folder: Path, stem: str, suffix: str, content: bytes) -> Iterable[Path]:
    yield folder / f"{stem}{suffix}"
    mark = content_key(content).hex()[:8]
    yield folder / f"{stem}-{mark}{suffix}"
    yield from (folder / f"{stem}-{mark}-{number}{suffix}" for number in count(2))


def _created(path: Path, content: bytes, draft: Path) -> bool:
    """By way of `draft`, so that a job which is killed leaves no half of a picture."""
    if os.path.lexists(path):
        return False
    draft.write_bytes(content)
    try:
        path.touch(exist_ok=False)
    except FileExistsError:
        return False
    try:
        draft.replace(path)
    except BaseException:
        path.unlink()
        raise
    return True


def _holds(path: Path, content: bytes) -> bool:
    """Whether an earlier run made this copy."""
    return path.is_file() and path.stat().st_size == len(content) and path.read_bytes() == content


def _as_file(source: ImageSource, row: int) -> tuple[str, bytes] | None:
    """The name and the content of the copy. None if there is nothing to copy."""
    picture: Picture = source.found.inputs[row]
    stem = _safe(Path(str(source.found.ids[row])).stem)
    try:
        if isinstance(picture, Path):
            return picture.name, picture.read_bytes()
        if isinstance(picture, bytes):
            header = read_header(picture)
            return f"{stem}.{str(header.format).lower()}" if header else stem, picture
        read_picture(picture, decoding=source.decoding).save(file := io.BytesIO(), "PNG")
    except (OSError, ValueError):
        return None
    return f"{stem}.png", file.getvalue()


def _folder_names(classes: Iterable[str]) -> dict[str, str]:
    """A name for each class that stays inside the folder, and is its own even where letter case does not count."""
    taken, names = {UNSURE, UNFAMILIAR, UNREADABLE, NO_LABEL}, {}
    # Names that need no change choose first.
    for label in sorted(classes, key=lambda label: _safe(label) != label):
        name, numbers = _safe(label), count(2)
        while _folded(name) in taken:
            name = f"{_safe(label)} ({next(numbers)})"
        taken.add(_folded(name))
        names[label] = name
    return names


def _safe(text: str) -> str:
    name = re.sub(r"^[. ]|[. ]$", "_", _shortened(_NOT_IN_NAMES.sub("_", text))) or "_"
    return f"_{name}" if _WINDOWS_DEVICES.fullmatch(name) else name


def _shortened(name: str) -> str:
    content = name.encode(errors="surrogateescape")
    return name if len(content) <= _LONGEST_NAME_BYTES else content[:_LONGEST_NAME_BYTES].decode(errors="ignore")


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()
