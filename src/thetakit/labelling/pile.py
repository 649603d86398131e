"""The pictures to label, and the labels that they come with."""

import glob
import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

from thetakit.core.errors import InputError, listing, warn
from thetakit.data.columns import fold
from thetakit.data.dataset import TRAIN
from thetakit.data.groups import NO_GROUPS
from thetakit.data.split import split_groups
from thetakit.io.images.layouts import open_images
from thetakit.io.images.picture import decoding_for
from thetakit.io.images.request import Request
from thetakit.io.images.source import ImageSource, shown
from thetakit.kinds.images.groups import grouping_of, with_picture_groups
from thetakit.labelling.labels_file import COLUMNS, SPLIT_OF_PART, Row, as_text, can_be_saved, path_from
from thetakit.labelling.renames import follow_renames
from thetakit.labelling.store import LabelStore

_NO_CLASS = {"unlabelled", "unlabeled", "unsorted", "_unsure", "_unfamiliar"}


@dataclass(frozen=True, eq=False)
class Pile:
    data: Path
    labels_file: Path
    source: ImageSource
    # Each picture's path as the labels file has it.
    ids: list[str]

    def __len__(self) -> int:
        return len(self.ids)

    @cached_property
    def row_of(self) -> dict[str, int]:
        return {id: row for row, id in enumerate(self.ids)}

    @cached_property
    def identity(self) -> str:
        """Equal for the same pictures under the same labels file, on any day."""
        return hashlib.sha256(ascii([self.labels_file.resolve(), self.ids]).encode()).hexdigest()

    def groups(self, related: np.ndarray | None = None) -> np.ndarray:
        """Numbers that join the `related` pictures, and those of a group that the data names, such as a patient."""
        return split_groups(len(self), self.source.found.groups, related)


def open_pile(data: Path, labels_file: Path, request: Request, has_classes: bool) -> Pile:
    """`has_classes` says that the person has named classes already, so that the data's layout need not give any."""
    is_ungrouped = request.group == NO_GROUPS
    request = replace(request, group=None) if is_ungrouped else request
    source = _open_source(data, labels_file, request, has_classes)
    pictures = source.found.inputs
    if not all(isinstance(picture, Path) for picture in pictures):
        raise InputError(f"{shown(data)} holds no picture files, whose paths the labels need. Give a folder of them.")
    if source.found.targets is not None and any(isinstance(target, tuple) for target in source.found.targets):
        raise InputError(
            f"{shown(data)} has several labels a picture, and the page gives each one class. If the labels are only "
            "names with a comma or a space in them, add --label-separator none."
        )
    ids = pd.Series([path_from(labels_file.parent, picture) for picture in pictures], dtype=object)
    is_named = ids.map(can_be_saved).to_numpy(bool)
    if left_out := [shown(id) for id in ids[~is_named]]:
        warn(
            "unreadable", f"Rename {listing(left_out, 3)} to label them: a table cannot hold their names.", ids=left_out
        )
    rows = np.flatnonzero(is_named & ~ids.duplicated().to_numpy())
    if not len(rows):
        raise InputError(f"{shown(data)} holds no pictures that can be labelled.")
    source = source.take(rows)
    source = source.with_fields(groups=None if is_ungrouped else _individuals(source, request))
    return Pile(data, labels_file, replace(source, decoding=decoding_for(source.found.inputs)), ids[rows].tolist())


def load_labels(pile: Pile, store: LabelStore, classes: Sequence[str]) -> list[str]:
    """Fill `store` from its file and from the data. Returns what the person should know of it, in sentences."""
    if pile.data == pile.labels_file and (strangers := [id for id in pile.ids if id not in store.rows]):
        raise InputError(
            f"The paths in {shown(pile.data)} do not lead from its folder to the pictures, such as {strangers[0]}. "
            "Name another file for the labels with --labels FILE.csv."
        )
    other_columns, given = _given_rows(pile, store, classes)
    followed = follow_renames(store.rows, pile.labels_file.parent, pile.ids)
    rows = {row.path: row for row in followed.rows}
    for new, old in followed.renamed.items():
        # To move a photo to another class's folder is to correct its label.
        if new in given and given[new].label and rows[new].label == Path(old).parent.name != Path(new).parent.name:
            rows[new] = replace(rows[new], label=given[new].label, status="")
    new_rows = {id: row for id, row in given.items() if id not in rows}
    store.hold([*rows.values(), *follow_renames(new_rows, store.file.parent, ()).rows], other_columns, classes)

    notices = {
        "Renamed or moved, and found again with their labels": list(followed.renamed),
        "Changed since they were labelled, and still under the same labels": followed.edited,
        "Labelled, and gone, with their names given to other photos": followed.replaced,
        "Labelled, and no longer there": followed.missing,
    }
    return [f"{what} ({len(ids):,}): {listing(ids, 3)}." for what, ids in notices.items() if ids]


def _open_source(data: Path, labels_file: Path, request: Request, has_classes: bool) -> ImageSource:
    request = replace(request, keep_unlabelled=True, regression=False)
    if not data.is_dir():
        return open_images(data, request)
    if not (inside := path_from(data, labels_file)).startswith("../"):
        ignored = (*request.options.ignore, glob.escape(inside))
        request = replace(request, options=replace(request.options, ignore=ignored))
    try:
        return open_images(data, request)
    except InputError:
        if not has_classes or request.target or request.group:
            raise
        return open_images(data, replace(request, labelled=False))


def _individuals(source: ImageSource, request: Request) -> np.ndarray | None:
    """The groups that training would find. Until every picture has a label, only names can show them."""
    targets = source.found.targets
    if targets is None or pd.isna(targets).any():
        targets = np.full(len(source), "", object)
    source = source.with_fields(targets=targets, keys=np.arange(len(source), dtype=np.uint64))
    return with_picture_groups(source, grouping_of(source, request)).found.groups


def _given_rows(pile: Pile, store: LabelStore, classes: Sequence[str]) -> tuple[tuple[str, ...], dict[str, Row]]:
    """The names of the person's own columns, and a row for each picture that the data says anything about."""
    found, columns = pile.source.found, pile.source.columns
    columns = pd.DataFrame(index=range(len(pile))) if columns is None else columns
    columns = columns.rename(columns=lambda name: f"own {name}" if fold(name) in COLUMNS else name)
    other_columns = store.other_columns if store.rows else tuple(columns)
    cells = columns.reindex(columns=other_columns).astype(object).fillna("").to_numpy().tolist()

    labels = [""] * len(pile) if found.targets is None else ["" if pd.isna(each) else str(each) for each in found.y]
    names = [name for name in dict.fromkeys(labels) if name]
    class_of = dict(zip(names, store.spelt(names, store.spelt(classes)), strict=True))
    is_folder = pile.data.is_dir()
    if is_folder:
        # Folders may as well be days or cameras. Once there are classes, only a folder with a class's name is one.
        known = {*store.classes, *store.spelt(classes)}
        class_of = {
            old: new for old, new in class_of.items() if (new in known if known else fold(new) not in _NO_CLASS)
        }

    has_split = found.parts is not None and (found.parts != TRAIN).any()
    rows = {}
    for row, id in enumerate(pile.ids):
        label, others = class_of.get(labels[row], ""), tuple(as_text(str(cell)) for cell in cells[row])
        split = SPLIT_OF_PART[found.parts[row]] if found.parts is not None and has_split else ""
        if label or split or any(others) or not is_folder:
            rows[id] = Row(id, label, split, others=others)
    return other_columns, rows
