"""Pictures in a folder for each class."""

from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from thetakit.core.errors import InputError, listing, warn
from thetakit.core.progress import say
from thetakit.data.columns import parse_numbers, unify_labels
from thetakit.data.dataset import TRAIN
from thetakit.io.images.listing import Listing
from thetakit.io.images.parts import PART_OF_NAME
from thetakit.io.images.picture import objects
from thetakit.io.images.request import Request
from thetakit.io.images.source import ImageSource, from_files, shown

HOW_TO_LAY_OUT = "Put the pictures of each class in a folder of its own, such as photos/cats and photos/dogs."
# With this many subfolders in a typical class, whole subfolders can be held out.
_FEWEST_GROUPS = 5
_DEEPEST_GROUPS = 4


def read_class_folders(found: Listing, request: Request) -> ImageSource:
    choice = request.options.subfolders
    depth = 1 if choice == "classes" else 0
    files = [(file, file[len(found.folder) :].split("/")) for file in found.pictures]
    labelled = [(file, names) for file, names in files if len(names) > depth + 1]
    if not labelled:
        raise InputError(f"{found.path} has pictures but no class folders, so they have no labels. {HOW_TO_LAY_OUT}")
    if loose := [shown(file) for file, names in files if len(names) <= depth + 1]:
        warn("unlabelled", f"Skipped {len(loose):,} files outside any class folder: {listing(loose, 3)}.", ids=loose)
    # An order that ignores class names, so that renaming a class changes nothing.
    labelled.sort(key=lambda item: (item[1][depth + 1 :], _size(found.root / item[0]), item[1]))
    classes = [shown(names[depth]) for _, names in labelled]
    below = [names[:1] if depth else names[1:-1] for _, names in labelled]
    parts = _parts_below(below)
    if parts is not None:
        below = [names[1:] for names in below]
    source = from_files(
        found.path,
        found.root,
        [file for file, _ in labelled],
        targets=_targets(classes, found.path, request),
        parts=np.full(len(labelled), TRAIN) if parts is None else parts,
    )
    groups = None if choice == "ignore" else _groups(classes, below, source.found.ids, request)
    return replace(source.with_fields(groups=groups), honoured=frozenset({"subfolders"}))


def _targets(classes: list[str], folder: Path, request: Request) -> np.ndarray:
    if not request.regression:
        what = None if request.classes else "The class folders"
        spelling = unify_labels(classes, request.classes, letter_case=request.options.letter_case, what=what)
        return objects([spelling[name] or name for name in classes])
    numbers, _ = parse_numbers(pd.Series(classes, name="folder"))
    if not np.isfinite(numbers).all():
        raise InputError(
            f"--regression needs a number for each picture, and {folder} has the folder "
            f"{classes[np.isfinite(numbers).argmin()]!r}. Give a table of paths and numbers."
        )
    return numbers


def _parts_below(below: list[list[str]]) -> np.ndarray | None:
    """The parts of cats/train and cats/test."""
    parts = [PART_OF_NAME.get(names[0].casefold()) if names else None for names in below]
    return np.array(parts) if None not in parts and TRAIN in parts and len(set(parts)) > 1 else None


def _groups(classes: list[str], below: list[list[str]], ids: np.ndarray, request: Request) -> np.ndarray | None:
    """Many subfolders of a class are patients, videos or objects. A picture outside them is a group of its own."""
    asked = request.options.subfolders == "groups"
    if not any(below):
        if asked and not request.held_out:
            raise InputError("--subfolders groups was given, and the class folders have no subfolders. Leave it out.")
        return None
    levels = [_subfolders(classes, below, level) for level in range(1, _DEEPEST_GROUPS + 1)]
    counts = [np.median([len(names) for names in level.values()]) for level in levels]
    many = [level for level, count in enumerate(counts, 1) if count >= _FEWEST_GROUPS]
    several = [level for level, count in enumerate(counts, 1) if count >= 2]
    shared = set.intersection(*levels[0].values())
    if not request.held_out and not request.options.subfolders and len(shared) > 1 and len(levels[0]) > 1:
        warn(
            "subfolders",
            f"Every class folder holds the subfolders {listing(sorted(map(shown, shared)), 4)}. If those are the "
            "classes, use --subfolders classes. If each stands for one patient or object, use --subfolders groups, "
            "and otherwise --subfolders ignore.",
        )
    elif not request.held_out and not request.options.subfolders and several and not many:
        warn(
            "subfolders",
            "The class folders have a few subfolders each, whose pictures may fall on both sides of the split. If each "
            "stands for one patient or object, use --subfolders groups, and otherwise --subfolders ignore.",
        )
    if not many and not asked and not (request.held_out and several):
        return None
    level = (many or several or [1])[0]
    groups = objects([shown("/".join(names[:level])) if names else id for names, id in zip(below, ids, strict=True)])
    if not request.held_out:
        count = len({group for group, names in zip(groups, below, strict=True) if names})
        say(f"Each of the {count:,} subfolders stays on one side of the split; --subfolders ignore mixes them.")
    return groups


def _subfolders(classes: list[str], below: list[list[str]], level: int) -> dict[str, set[str]]:
    found: dict[str, set[str]] = defaultdict(set)
    for name, names in zip(classes, below, strict=True):
        found[name].update(["/".join(names[:level])] if names else [])
    return found


def _size(path: Path) -> int:
    try:
        return path.stat().st_size
    except OSError:  # A broken link, which decoding will name.
        return 0
