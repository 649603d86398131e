"""Folders such as train, val and test, each of which is laid out like a data set of its own."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from thetakit.core.errors import InputError, listing
from thetakit.data.columns import label_key
from thetakit.data.dataset import TRAIN
from thetakit.data.labels import is_multilabel
from thetakit.io.images.folder_tables import like_training, warn_of_unlabelled_part
from thetakit.io.images.listing import Listing, counted, unused_files
from thetakit.io.images.parts import PART_OF_NAME, part_in
from thetakit.io.images.picture import objects
from thetakit.io.images.request import Request
from thetakit.io.images.source import ImageSource, joined, shown


def split_folders(found: Listing, request: Request) -> dict[str, int]:
    """The part of each folder that is a split. A folder called train that lies among other classes is a class."""
    folders = found.subfolders()
    parts = {name: part for name in folders if (part := part_in(name)) is not None}
    if not parts or {label_key(name) for name in parts} <= set(map(label_key, request.classes)):
        return {}
    distinct = set(parts.values())
    if len(parts) == len(folders) and (len(distinct) > 1 or all(name.casefold() in PART_OF_NAME for name in parts)):
        return parts
    contents = [_class_keys(folders[name]) for name in parts]
    if len(distinct) > 1 and any(first & second for first in contents for second in contents if first is not second):
        return parts
    exact = [name for name in parts if name.casefold() in PART_OF_NAME]
    if len({parts[name] for name in exact}) > 1 or any(
        folders[name].subfolders() or folders[name].tables for name in exact
    ):
        if sum(bool(folders[name].tables) for name in exact) > 1:
            return parts
        if request.options.subfolders is None:
            raise InputError(
                f"{found.path} has {listing(sorted(set(folders) - set(parts)))} beside {listing(parts)}, so it is "
                "unclear which folders are classes. Leave the others out with --ignore PATTERN, or give the training "
                "folder itself, with --test. If all are classes, add --subfolders ignore."
            )
    return {}


def read_split_folders(
    found: Listing, request: Request, read: Callable[[Listing, Request], ImageSource]
) -> ImageSource:
    """`read` reads one of the folders."""
    folders, parts = found.subfolders(), split_folders(found, request)
    sources: list[ImageSource] = []
    training_classes: set[str] = set()
    for name in sorted(parts, key=parts.__getitem__):
        folder = folders[name]
        classes = _class_keys(folder)
        unlabelled = not folder.tables and len(classes) <= 1 and not classes & training_classes
        if sources and unlabelled and parts[name] != TRAIN:
            warn_of_unlabelled_part(folder.path)
            continue
        source = read(folder, like_training(request, sources[0], held_out=parts[name] != TRAIN) if sources else request)
        if parts[name] != TRAIN or source.found.parts is None:
            source = source.with_fields(parts=np.full(len(source), parts[name]))
        sources.append(source)
        training_classes |= classes
    if any(is_multilabel(source.found.y) for source in sources):
        sources = [source.with_fields(targets=_as_tuples(source.found.y)) for source in sources]
    source = joined(with_matching_groups(sources))
    outside = [file for name, folder in folders.items() if name not in parts for file in folder.pictures]
    inside = tuple(folders[name].folder for name in parts)
    unused = [
        *counted([*found.own(found.pictures), *outside], "outside the folders of the split", "picture"),
        *unused_files([file for file in (*found.tables, *found.others) if not file.startswith(inside)], len(source)),
    ]
    return replace(source, name=shown(found.path), unused=(*source.unused, *unused))


def with_matching_groups(sources: list[ImageSource]) -> list[ImageSource]:
    """Groups for all if the first has them, where a picture without one is a group of its own; else for none."""
    if sources[0].found.groups is None:
        return [source.with_fields(groups=None) for source in sources]
    return [
        source.with_fields(groups=objects([f"{source.name}: {name}" for name in source.found.ids]))
        if source.found.groups is None
        else source
        for source in sources
    ]


def _class_keys(folder: Listing) -> set[str]:
    """The names that may be classes: those of the subfolders, and under a lone subfolder those of its own."""
    folders = folder.subfolders()
    names = {label_key(name) for name in folders if part_in(name) is None or len(folders) > 1}
    return names | _class_keys(*folders.values()) if len(folders) == 1 else names


def _as_tuples(targets: np.ndarray) -> np.ndarray:
    return objects([target if isinstance(target, tuple) else (target,) for target in targets])
