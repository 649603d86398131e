"""Pictures in folders: one folder a class, with or without train, val and test above them."""

import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from thetakit.core.errors import InputError, listing, warn
from thetakit.data.dataset import TRAIN
from thetakit.io.images.source import PART_OF_NAME, ImageSource, from_files, objects

_LITTER = {"__macosx", "thumbs.db", "ehthumbs.db", "desktop.ini", "@eadir", "$recycle.bin", "icon\r", "__pycache__"}
# Any other file is tried as a picture, so that one in a format we cannot decode is named, not passed over.
_NOTES = (
    *(".txt", ".md", ".csv", ".tsv", ".xlsx", ".json", ".xml", ".xmp", ".aae", ".yaml", ".yml", ".html", ".pdf"),
    *(".py", ".ipynb", ".log", ".zip", ".safetensors", ":zone.identifier", "license", "readme"),
)
_LAYOUT = "Put the pictures of each class in a folder of its own, such as photos/cats and photos/dogs."


def read_class_folders(root: Path) -> ImageSource:
    files = [path.split("/") for path in _files_under(root)]
    if not files:
        raise InputError(f"{root} holds no pictures. {_LAYOUT}")
    depth = 1 if _is_split(root, files) else 0
    labelled = [names for names in files if len(names) > depth + 1]
    if not labelled:
        raise InputError(f"{root} has pictures but no class folders, so they have no labels. {_LAYOUT}")
    if loose := ["/".join(names) for names in files if len(names) <= depth + 1]:
        warn("unlabelled", f"Skipped {len(loose):,} files outside any class folder: {listing(loose, 3)}.", ids=loose)
    # An order that ignores class names, so that renaming a class does not change the split.
    labelled.sort(key=lambda names: (names[depth + 1 :], _size(root.joinpath(*names)), names))
    ids = ["/".join(names) for names in labelled]
    parts = np.array([PART_OF_NAME[names[0].casefold()] if depth else TRAIN for names in labelled])
    targets = objects([names[depth] for names in labelled])
    return from_files(root, [root / name for name in ids], ids, targets=targets, parts=parts)


def read_any_pictures(root: Path) -> ImageSource:
    """Every picture under `root`, unlabelled."""
    ids = sorted(_files_under(root))
    if not ids:
        raise InputError(f"{root} holds no pictures. Give a picture, or a folder with some.")
    return from_files(root, [root / name for name in ids], ids)


def _is_split(root: Path, files: list[list[str]]) -> bool:
    """Whether the top folders are train, val and test. A folder of pictures called "train" is a class."""
    top = {names[0] for names in files if len(names) > 1}
    if not any(names[0].casefold() in PART_OF_NAME and len(names) > 2 for names in files):
        return False
    if others := sorted(name for name in top if name.casefold() not in PART_OF_NAME):
        raise InputError(
            f"{root} has {listing(others)} beside {listing(sorted(top - set(others)))}, so it is unclear which "
            "folders are classes. Move the others out, or give the training folder itself, with --test."
        )
    return True


def _files_under(folder: Path, prefix: str = "", above: frozenset[str] = frozenset()) -> Iterator[str]:
    real = os.path.realpath(folder)
    if real in above:  # A link back to a folder above.
        return
    with os.scandir(folder) as entries:
        for entry in entries:
            name = entry.name.casefold()
            if name.startswith(".") or name in _LITTER:
                continue
            if entry.is_dir():
                yield from _files_under(Path(entry.path), f"{prefix}{entry.name}/", above | {real})
            elif not name.endswith(_NOTES) and (entry.is_file() or not Path(entry.path).exists()):
                yield prefix + entry.name


def _size(path: Path) -> int:
    try:
        return path.stat().st_size
    except OSError:  # A broken link, which decoding will name.
        return 0
