"""Finding the files that a table names, with or without their folder and their extension."""

import os
import posixpath
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from itertools import takewhile
from pathlib import Path

from thetakit.core.errors import InputError, listing
from thetakit.io.images.listing import list_folder
from thetakit.io.images.masks import names_masks
from thetakit.io.images.parts import part_in
from thetakit.io.images.picture import PICTURE_SUFFIXES

# How many folders down from a table its pictures are looked for.
_DEEPEST = 4


def is_picture_name(text: object) -> bool:
    return posixpath.splitext(str(text))[1].casefold() in PICTURE_SUFFIXES


def shared_depth(paths: Iterable[str]) -> int:
    """How many folders all of `paths` start with."""
    levels = zip(*{tuple(path.split("/")[:-1]) for path in paths}, strict=False)
    return sum(1 for _ in takewhile(lambda names: len(set(names)) == 1, levels))


class PictureIndex:
    """The pictures under `folder`, by name. It lists the folder only if a path cannot be taken as it is written."""

    def __init__(self, folder: Path, files: Sequence[str] | None = None, ignore: Sequence[str] = ()) -> None:
        self.folder = folder
        self._files = files
        self._ignore = ignore
        self._index_of_folder: dict[str, PictureIndex] = {}
        self._by_name: dict[str, list[str]] | None = None

    def count_named(self, names: Sequence[str]) -> int:
        """How many distinct `names` are those of some picture."""
        return sum(_key(posixpath.basename(name)) in self._index() for name in set(names))

    def locate(self, names: list[str], table: str) -> list[str]:
        """The file for each name, from `folder` down. A name that matches none stays as it is."""
        exists = [os.path.isfile(self.folder / name) for name in names]  # noqa: PTH113
        if all(exists):
            return names
        if any(exists):
            return [name if found else self._respelt(name) for name, found in zip(names, exists, strict=True)]
        # Paths that were written on another computer start with folders that are not here.
        for dropped in range(shared_depth(names) + 1):
            matches = [self._matches(name.split("/", dropped)[-1]) for name in names]
            if any(matches):
                folders = self._folders_meant(matches, table)
                return [
                    next((file for folder, file in found.items() if folder in folders), name)
                    for name, found in zip(names, matches, strict=True)
                ]
        return names

    def _respelt(self, name: str) -> str:
        """The file that differs from `name` only in letter case, Unicode composition or a missing extension."""
        if self._files is not None:
            return self._matches(name).get("", name)
        # Most paths are right, so only this one's own folder is listed.
        folder = posixpath.dirname(name)
        if not os.path.isdir(self.folder / folder):  # noqa: PTH112
            return name
        index = self._index_of_folder.get(folder)
        if index is None:
            files = list_folder(self.folder / folder, deepest=0)[0].pictures
            index = self._index_of_folder[folder] = PictureIndex(self.folder / folder, files)
        return posixpath.join(folder, index._respelt(posixpath.basename(name)))

    def _matches(self, name: str) -> dict[str, str]:
        """The files whose paths end in `name`, by the folder that `name` would count from."""
        key = _key(posixpath.normpath(name))
        depth = key.count("/") + 1
        found: dict[str, str] = {}
        for file in self._index().get("/".join(key.split("/")[-2:]), ()):
            names = file.split("/")
            ending = _key("/".join(names[-depth:]))
            if key in (ending, posixpath.splitext(ending)[0]):
                folder = "/".join(names[:-depth])
                if folder in found and "/".join(names[-depth:]) != name:
                    found[folder] = _the_photo(found[folder], file, name)
                else:
                    found[folder] = file
        return found

    def _folders_meant(self, matches: list[dict[str, str]], table: str) -> set[str]:
        held = Counter(folder for found in matches for folder in found)
        folders = {folder for folder in held if not names_masks(folder)} or set(held)
        if (part := part_in(Path(table).name)) is not None:
            folders = {folder for folder in folders if part_in(folder) == part} or folders
        if all(len(folders & found.keys()) <= 1 for found in matches):
            return folders
        complete = [folder for folder in folders if held[folder] == sum(map(bool, matches))]
        if len(complete) != 1:
            raise InputError(
                f"The pictures that {table} names are in several folders: {listing(sorted(complete or folders), 4)}. "
                "Name the right one with --pictures FOLDER."
            )
        return set(complete)

    def _index(self) -> dict[str, list[str]]:
        """Files by their last one or two names, with and without the extension."""
        if self._by_name is None:
            files = (
                self._files if self._files is not None else list_folder(self.folder, self._ignore, _DEEPEST)[0].pictures
            )
            self._by_name = defaultdict(list)
            for file in files:
                names = _key(file).split("/")
                endings = {names[-1], "/".join(names[-2:])}
                for ending in endings | {posixpath.splitext(ending)[0] for ending in endings}:
                    self._by_name[ending].append(file)
        return self._by_name


def _key(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


def _the_photo(first: str, second: str, name: str) -> str:
    """Of two files in one folder that a name matches, the picture."""
    if first.endswith(name) or is_picture_name(first) != is_picture_name(second):
        return first if is_picture_name(first) else second
    raise InputError(f"The name {name!r} fits both {first} and {second}. Write it in full, or use --ignore PATTERN.")
