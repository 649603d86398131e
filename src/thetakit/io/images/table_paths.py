"""Finding the files that a table names, with or without their folder and their extension."""

import os
import posixpath
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path
from urllib.parse import unquote

from thetakit.core.errors import InputError, listing
from thetakit.io.images.listing import is_folder_of_labels, list_folder, shared_depth
from thetakit.io.images.masks import find_masks, names_masks
from thetakit.io.images.picture import is_picture_name
from thetakit.io.naming import part_in
from thetakit.io.options import ReadOptions

# How many folders down from a table its pictures are looked for.
_DEEPEST = 4
# A labelling tool's server names a picture by an address, and Label Studio puts eight hex digits before an upload.
_SPELLINGS: tuple[Callable[[str], str], ...] = (
    lambda name: name,
    lambda name: unquote(re.sub(r"^.*\?d=|\?.*", "", name)),
    lambda name: unquote(re.sub(r"^(?:.*/)?[\da-f]{8}-", "", name)),
)
_PADDING = re.compile(r"(?<![^/])0+(?=\d+(?:[./]|$))")


class PictureIndex:
    """The pictures under `folder`, by name. They are listed only if a path cannot be taken as it is written."""

    def __init__(self, folder: Path, files: Callable[[], Sequence[str]], *, given: int = 0) -> None:
        """`given` is the number of folders that --pictures named."""
        self.folder, self._files, self._given = folder, files, given
        self._of_subfolder: dict[str, PictureIndex] = {}

    @classmethod
    def for_table(cls, folder: Path, options: ReadOptions, files: Sequence[str] | None = None) -> "PictureIndex":
        """Of the folders of --pictures, or else of the table's `folder`, whose `files` may be listed already."""

        def listed(place: Path) -> list[str]:
            return list_folder(place, options.ignore, _DEEPEST)[0].pictures

        places = [_given_folder(name, folder) for name in options.pictures]
        if len(places) > 1:
            top = Path(os.path.commonpath([place.resolve() for place in places]))
            below = {place: place.resolve().relative_to(top) for place in places}
            return cls(
                top, lambda: [(below[at] / file).as_posix() for at in below for file in listed(at)], given=len(places)
            )
        if places:
            return cls(places[0], lambda: listed(places[0]), given=1)
        if files is not None:
            return cls(folder, lambda: files)

        def around() -> list[str]:
            # A folder such as meta or annotations lies beside the pictures.
            if (inside := listed(folder)) or not is_folder_of_labels(folder.resolve().name):
                return inside
            return [f"../{file}" for file in listed(folder / "..")]

        return cls(folder, around)

    @property
    def advice(self) -> str:
        """For a table whose pictures are not found."""
        if self._given:
            return f"They were looked for under {self.folder}. Correct the folder or the names."
        return "Paths count from its folder. If the pictures lie elsewhere, name their folder with --pictures FOLDER."

    def count_named(self, names: Sequence[str]) -> int:
        """How many distinct `names` are those of some picture."""
        return sum(_key(posixpath.basename(name)) in self._by_name for name in set(names))

    def locate(self, names: list[str], table: str) -> list[str]:
        """The file for each name, from `folder` down. A name that matches none stays as it is."""
        exists = [os.path.isfile(self.folder / name) for name in names]  # noqa: PTH113
        if any(exists):
            return [name if found else self._respelt(name) for name, found in zip(names, exists, strict=True)]
        for spelt in ([spelling(name) for name in names] for spelling in _SPELLINGS):
            # Paths that were written on another computer start with folders that are not here.
            for dropped in range(shared_depth(spelt) + 1):
                matches = [self._matches(name.split("/", dropped)[-1]) for name in spelt]
                if any(matches):
                    folders = self._folders_meant(matches, table)
                    return [
                        next((file for folder, file in found.items() if folder in folders), name)
                        for name, found in zip(names, matches, strict=True)
                    ]
        return names

    def _respelt(self, name: str) -> str:
        """The file of that name in another spelling. Most paths are right, so only its own folder is listed."""
        folder, file = posixpath.split(name)
        if not os.path.isdir(place := self.folder / folder):  # noqa: PTH112
            return name
        index = PictureIndex(place, lambda: list_folder(place, deepest=0)[0].pictures)
        return posixpath.join(folder, self._of_subfolder.setdefault(folder, index)._matches(file).get("", file))

    def _matches(self, name: str) -> dict[str, str]:
        """The files whose paths end in `name`, by the folder that `name` would count from."""
        key = _key(posixpath.normpath(name))
        depth = key.count("/") + 1
        found: dict[str, str] = {}
        for file in self._by_name.get("/".join(key.split("/")[-2:]), ()):
            names = file.split("/")
            ending = _key("/".join(names[-depth:]))
            if key in (ending, posixpath.splitext(ending)[0]):
                folder = "/".join(names[:-depth])
                found[folder] = self._the_photo(found[folder], file, name) if folder in found else file
        return found

    def _folders_meant(self, matches: list[dict[str, str]], table: str) -> set[str]:
        held = Counter(folder for found in matches for folder in found)
        folders = {folder for folder in held if not names_masks(folder)} or set(held)
        if (part := part_in(Path(table).name)) is not None:
            folders = {folder for folder in folders if part_in(folder) == part} or folders
        if all(len(folders & found.keys()) <= 1 for found in matches):
            return folders
        complete = [folder for folder in folders if held[folder] == sum(map(bool, matches))]
        if len(complete) != 1 or self._given > 1:
            places = listing(sorted(complete if complete[1:] else folders), 4)
            fix = "Write each with its folder." if self._given else "Name the right one with --pictures FOLDER."
            raise InputError(f"The pictures that {table} names are in several folders: {places}. {fix}")
        return set(complete)

    def _the_photo(self, first: str, second: str, name: str) -> str:
        """Of two files in one folder that a name matches, the one that is spelt so, or else the photo."""
        exact = [file for file in (first, second) if f"/{file}".endswith((f"/{name}", f"/{name}{Path(file).suffix}"))]
        if len(exact) == 1:
            return exact[0]
        photos = [file for file in (first, second) if is_picture_name(file)]
        masks = find_masks(self.folder, photos)
        if len(photos := [file for file in photos if file not in masks]) != 1:
            fix = "Write it in full, or use --ignore PATTERN."
            raise InputError(f"The name {name!r} fits both {first} and {second}. {fix}")
        return photos[0]

    @cached_property
    def _by_name(self) -> dict[str, list[str]]:
        """Files by their last one or two names, with and without the extension."""
        by_name = defaultdict(list)
        for file in dict.fromkeys(self._files()):
            names = _key(file).split("/")
            endings = {names[-1], "/".join(names[-2:])}
            for ending in endings | {posixpath.splitext(ending)[0] for ending in endings}:
                by_name[ending].append(file)
        return by_name


def _key(name: str) -> str:
    """Without what spreadsheets and servers change: letter case, the zeros before a number, spaces and brackets."""
    name = unicodedata.normalize("NFC", name).casefold().replace(" ", "_").replace("(", "").replace(")", "")
    return _PADDING.sub("", name)


def _given_folder(given: str, beside: Path) -> Path:
    for folder in (Path(given), beside / given):
        if folder.is_dir():
            return folder
    raise InputError(f"--pictures names {given}, which is no folder. Give the folder that holds the pictures.")
