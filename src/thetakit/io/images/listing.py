"""Every file under a folder, sorted into pictures, tables and the rest."""

import os
from collections import defaultdict, deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path

from thetakit.core.errors import InputError, listing, warn
from thetakit.io.images.parts import words_of
from thetakit.io.images.source import shown

MAX_FILES = 10_000_000
TABLE_SUFFIXES = (".csv", ".tsv", ".csv.gz", ".tsv.gz", ".xlsx", ".xls", ".ods", ".parquet", ".jsonl")
_LITTER = {"__macosx", "thumbs.db", "ehthumbs.db", "desktop.ini", "@eadir", "$recycle.bin", "icon\r", "__pycache__"}
# Any other file is tried as a picture, so that one in a format we cannot decode is named, not passed over.
_NO_PICTURES = (
    *(".txt", ".md", ".json", ".xml", ".xmp", ".aae", ".yaml", ".yml", ".html", ".pdf", ".docx", ".mat", ".names"),
    *(".py", ".ipynb", ".log", ".zip", ".tar", ".gz", ".safetensors", ":zone.identifier", "license", "readme"),
)
_LABEL_WORDS = {
    "label",
    "labels",
    "annotation",
    "annotations",
    "groundtruth",
    "truth",
    "split",
    "splits",
    "imagelabels",
}
_SPLIT_LISTS = ("train.txt", "test.txt", "val.txt", "valid.txt", "train.json", "test.json", "trainval.txt")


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

    def own(self, files: Sequence[str]) -> list[str]:
        """Those of `files` that lie in the folder itself."""
        return [file for file in files if "/" not in file[len(self.folder) :]]

    def subfolders(self) -> dict[str, "Listing"]:
        """The folders directly inside that hold pictures, by name."""
        found: dict[str, tuple[list[str], list[str], list[str]]] = defaultdict(lambda: ([], [], []))
        for kind, files in enumerate((self.pictures, self.tables, self.others)):
            for file in files:
                name, slash, _ = file[len(self.folder) :].partition("/")
                if slash:
                    found[name][kind].append(file)
        return {
            name: Listing(self.root, *files, f"{self.folder}{name}/")
            for name, files in sorted(found.items())
            if files[0]
        }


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


def counted(names: Sequence[str], description: str, noun: str = "file") -> list[str]:
    """A phrase for `ImageSource.unused`, or none if there are no names."""
    if not names:
        return []
    plural, more = "" if len(names) == 1 else "s", ", ..." if len(names) > 3 else ""
    return [f"{len(names):,} {noun}{plural} {description} ({listing(map(shown, names[:3]))}{more})"]


def unused_files(files: Sequence[str], picture_count: int) -> list[str]:
    """The phrase for files that are neither pictures nor the labels, and a warning if they look like labels."""
    suspects = [file for file in files if _LABEL_WORDS & set(words_of(file)) or file.casefold().endswith(_SPLIT_LISTS)]
    beside_pictures = [file for file in files if file.casefold().endswith((".txt", ".xml", ".json"))]
    if len(beside_pictures) >= max(10, picture_count / 2):
        suspects = beside_pictures
    if suspects:
        warn(
            "unused-labels",
            f"{listing(map(shown, suspects), 3)} may hold labels or a split, and nothing was taken from there. To use "
            "them, give a table with a row for each picture as the data. To pass over them, use --ignore PATTERN.",
        )
    return counted(files, "of other kinds")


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
