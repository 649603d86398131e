"""Every file under a folder, sorted into pictures, tables and the rest."""

import os
from collections import defaultdict, deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import cached_property
from itertools import takewhile
from pathlib import Path

from thetakit.core.errors import InputError, warn
from thetakit.data.columns import bare
from thetakit.io.images.picture import is_picture_name
from thetakit.io.images.source import counted, shown
from thetakit.io.naming import MASK_WORDS, PART_OF_NAME, PHOTO_WORDS, part_in, speaks_of_labels, words_of

MAX_FILES = 10_000_000
TABLE_SUFFIXES = (".csv", ".tsv", ".csv.gz", ".tsv.gz", ".xlsx", ".xls", ".ods", ".parquet", ".jsonl")
# These hold other things as often as labels.
_DOCUMENT_SUFFIXES = (".txt", ".lst", ".list", ".json", ".xml")
LABEL_SUFFIXES = (*TABLE_SUFFIXES, *_DOCUMENT_SUFFIXES)
_LITTER = {"__macosx", "thumbs.db", "ehthumbs.db", "desktop.ini", "@eadir", "$recycle.bin", "icon\r", "__pycache__"}
# Any other file is tried as a picture, so that one in a format we cannot decode is named, not passed over.
_NO_PICTURES = (
    *_DOCUMENT_SUFFIXES,
    *(".md", ".xmp", ".aae", ".yaml", ".yml", ".html", ".pdf", ".docx", ".mat", ".names"),
    *(".py", ".ipynb", ".log", ".zip", ".tar", ".gz", ".safetensors", ":zone.identifier", "license", "readme"),
)
_SPLIT_WORDS = {*PART_OF_NAME, *PHOTO_WORDS, "obj", "data", "set", "seg"}


@dataclass(frozen=True)
class Listing:
    """Files are named from `root` down, with / between the names. `folder` is the part of it that is listed."""

    root: Path
    pictures: list[str]
    tables: list[str] = field(default_factory=list)
    others: list[str] = field(default_factory=list)
    # Empty, or ending in /.
    folder: str = ""

    @property
    def path(self) -> Path:
        return self.root / self.folder

    @property
    def label_files(self) -> list[str]:
        """Tables first, then the other files that may hold labels."""
        others = [file for suffix in _DOCUMENT_SUFFIXES for file in self.others if file.casefold().endswith(suffix)]
        return [*self.tables, *others]

    @cached_property
    def subfolders(self) -> dict[str, "Listing"]:
        """The folders directly inside that hold pictures, by name."""
        found: dict[str, tuple[list[str], list[str], list[str]]] = defaultdict(lambda: ([], [], []))
        for kind, files in enumerate((self.pictures, self.tables, self.others)):
            for file in files:
                name, slash, _ = self.inside(file).partition("/")
                if slash:
                    found[name][kind].append(file)
        return {
            name: Listing(self.root, *files, f"{self.folder}{name}/")
            for name, files in sorted(found.items())
            if files[0]
        }

    def inside(self, file: str) -> str:
        """The file's path from this folder down."""
        return file.removeprefix(self.folder)

    def own(self, files: Sequence[str]) -> list[str]:
        """Those of `files` that lie in the folder itself."""
        return [file for file in files if "/" not in self.inside(file)]

    def without(self, subfolder: "Listing") -> "Listing":
        pictures, tables, others = (
            [file for file in files if not file.startswith(subfolder.folder)]
            for files in (self.pictures, self.tables, self.others)
        )
        return Listing(self.root, pictures, tables, others, self.folder)


def list_folder(root: Path, ignore: Sequence[str] = (), deepest: float = float("inf")) -> tuple[Listing, list[str]]:
    """The files, and phrases for what was left out. Hidden files and system litter count for nothing."""
    found = Listing(root, [])
    ignored: list[str] = []
    repeated: list[str] = []
    followed: set[str] = set()
    waiting = deque([""])
    while waiting:
        prefix = waiting.popleft()
        for entry in _entries(root, prefix):
            name, file = entry.name.casefold(), prefix + entry.name
            if name.startswith((".", "~$")) or name in _LITTER:
                continue
            if is_ignored(file, ignore):
                ignored.append(file)
            elif not _is_folder(entry):
                _add_file(found, entry, file)
            elif entry.is_symlink() and not _leads_somewhere_new(entry, root, followed):
                repeated.append(file)
            elif file.count("/") < deepest:
                waiting.append(f"{file}/")
        if len(found.pictures) + len(found.others) + len(waiting) > MAX_FILES:
            raise InputError(f"{root} holds more than the limit of {MAX_FILES:,} files. Give a folder with fewer.")
    for files in (found.pictures, found.tables, found.others):
        files.sort()
    unused = [
        *counted(ignored, "that --ignore matches", "name"),
        *counted(repeated, "to a folder read already", "link"),
    ]
    return found, unused


def is_ignored(file: str, patterns: Sequence[str]) -> bool:
    """Whether a pattern matches the path, or the name of the file or of a folder above it."""
    if not patterns:
        return False
    names = file.casefold().split("/")
    candidates = [*names, *("/".join(names[:end]) for end in range(2, len(names) + 1))]
    return any(fnmatchcase(name, pattern.casefold().strip("/")) for pattern in patterns for name in candidates)


def pictures_beside(pictures: Iterable[object], ignore: Sequence[str]) -> tuple[Path, ...]:
    """The other pictures in the folders of these."""
    names_in: dict[Path, set[str]] = defaultdict(set)
    for path in pictures:
        if isinstance(path, Path):
            names_in[path.parent].add(path.name)
    return tuple(
        folder / name
        for folder, names in names_in.items()
        if os.path.isdir(folder) and os.access(folder, os.R_OK)  # noqa: PTH112
        for name in list_folder(folder, ignore, deepest=0)[0].pictures
        if name not in names and is_picture_name(name)
    )


def shared_depth(paths: Iterable[str]) -> int:
    """How many folders all of `paths` start with."""
    levels = zip(*{tuple(path.split("/")[:-1]) for path in paths}, strict=False)
    return sum(1 for _ in takewhile(lambda names: len(set(names)) == 1, levels))


def class_folders(files: Sequence[str]) -> list[str | None] | None:
    """Each file's first folder that may be a class. None if they name fewer than two."""
    depth, folders = shared_depth(files), [file.rpartition("/")[0] for file in files]
    classes = {
        folder: next((name for name in folder.split("/")[depth:] if may_be_a_class(name)), None)
        for folder in set(folders)
    }
    return [classes[folder] for folder in folders] if len(set(classes.values()) - {None}) > 1 else None


def is_folder_of_labels(name: str) -> bool:
    """Such as meta, Annotations or train_test_splits, and unlike train or label_project."""
    words = [word for word in words_of(name) if part_in(word) is None]
    return bare(name) in ("data", "csv", "imagesets") or (bool(words) and all(map(speaks_of_labels, words)))


def may_be_a_class(name: str) -> bool:
    """Unlike a folder called train2017 or JPEGImages."""
    words = set(words_of(name))
    holds_any_pictures = bool(words) and words <= {*PHOTO_WORDS, *MASK_WORDS, "jpeg", "class", "object"}
    return bool(name) and not holds_any_pictures and (part_in(name) is None or not words <= _SPLIT_WORDS)


def _entries(root: Path, prefix: str) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(root / prefix) as entries:
            return sorted(entries, key=lambda entry: entry.name)
    except OSError as error:
        if not prefix:
            raise InputError(
                f"{shown(root)} cannot be opened: {error.strerror}. Give a folder that you may read."
            ) from None
        warn("unreadable", f"Skipped the folder {shown(prefix)} ({error.strerror}).", ids=[shown(prefix)])
        return []


def _is_folder(entry: os.DirEntry[str]) -> bool:
    try:
        return entry.is_dir()
    except OSError:  # A link that points at itself.
        return False


def _add_file(found: Listing, entry: os.DirEntry[str], file: str) -> None:
    name = entry.name.casefold()
    # A link that leads nowhere counts as a picture, so that decoding names it. A pipe would block the decoder.
    broken = entry.is_symlink() and not os.path.exists(entry.path)  # noqa: PTH110
    if not broken and not entry.is_file():
        found.others.append(file)
    elif name.endswith(TABLE_SUFFIXES):
        found.tables.append(file)
    elif name.endswith(_NO_PICTURES):
        found.others.append(file)
    else:
        found.pictures.append(file)


def _leads_somewhere_new(link: os.DirEntry[str], root: Path, followed: set[str]) -> bool:
    target = Path(os.path.realpath(link.path))
    above = (Path(os.path.realpath(Path(link.path).parent)), Path(os.path.realpath(root)))
    if str(target) in followed or any(folder.is_relative_to(target) for folder in above):
        return False
    followed.add(str(target))
    return True
