"""Label tables that lie inside a folder of pictures."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from thetakit.core.errors import InputError, listing, warn
from thetakit.core.progress import say
from thetakit.data.dataset import TRAIN
from thetakit.data.labels import is_multilabel, names_in
from thetakit.io.images.listing import Listing, counted, unused_files
from thetakit.io.images.parts import part_in, words_of
from thetakit.io.images.request import Request
from thetakit.io.images.source import ImageSource, joined, shown
from thetakit.io.images.table import NoPictures, Table, open_table, table_source
from thetakit.io.images.table_labels import LABEL_COLUMNS, NoLabels, named
from thetakit.io.images.table_paths import PictureIndex

# Files that thetakit and contests write, which name pictures and hold no true labels.
_OUTPUT_WORDS = {"submission", "predictions", "suspects", "suggestions"}
_LABEL_WORDS = {"label", "labels", "classes", "metadata", "annotations", "train", "truth"}


def read_folder_tables(found: Listing, request: Request) -> ImageSource | None:
    """The pictures as the folder's own tables label them. None if none does, or if class folders say as much."""
    index = PictureIndex(found.path, [file[len(found.folder) :] for file in found.pictures])
    has_classes = sum(part_in(name) is None for name in found.subfolders()) > 1
    tables = {}
    for file in found.own(found.tables):
        if _OUTPUT_WORDS & set(words_of(Path(file).name)):
            continue
        table = _opened(found.root / file, request, index, has_classes)
        if table is not None and (asked := _request_for(table, request, has_classes)):
            tables[file] = table, asked
    parts = {file: part_in(Path(file).name) for file in tables}
    shards = all(table.folder is None for table, _ in tables.values())
    if len(tables) > 1 and not shards and (None in parts.values() or len(set(parts.values())) < len(parts)):
        raise InputError(
            f"{found.path} has several tables of pictures: {listing(map(shown, tables))}. "
            "Give the one with the labels as the data, or leave the others out with --ignore PATTERN."
        )
    sources: dict[str, ImageSource] = {}
    for file in sorted(tables, key=lambda file: parts[file] or TRAIN):
        table, asked = tables[file]
        if sources:
            asked = like_training(asked, joined(list(sources.values())), held_out=bool(parts[file]))
        try:
            sources[file] = _placed(table_source(table, asked), found, file, parts[file], len(tables))
        except NoLabels:
            if not sources:
                raise
            warn_of_unlabelled_part(found.root / file)
    if not sources:
        return None
    source = joined(list(sources.values()))
    say(f"The labels come from {listing(map(shown, sources), 4)}.")
    used = {str(picture) for picture in source.found.inputs if isinstance(picture, Path)}
    unlisted = [file for file in found.pictures if str(found.root / file) not in used]
    unused = [
        *counted(unlisted, "without a label in a table", "picture"),
        *unused_files([file for file in (*found.tables, *found.others) if file not in sources], len(source)),
    ]
    return replace(source, name=shown(found.path), unused=(*dict.fromkeys(source.unused), *unused))


def like_training(request: Request, training: ImageSource, *, held_out: bool = True) -> Request:
    """The request for more pictures, whose labels must be of the same sort as those of `training`."""
    if not request.labelled:
        return request
    targets = training.found.y
    if targets.dtype.kind == "f":
        return replace(request, held_out=held_out or request.held_out, regression=True)
    return replace(
        request,
        held_out=held_out or request.held_out,
        regression=False,
        classes=request.classes or tuple(names_in(targets)),
        multilabel=request.multilabel or is_multilabel(targets) or None,
    )


def warn_of_unlabelled_part(path: Path) -> None:
    warn(
        "unlabelled",
        f"{shown(path)} has no labels, so it is not scored. To label its pictures, give it to `thetakit predict`.",
    )


def _opened(path: Path, request: Request, index: PictureIndex, has_classes: bool) -> Table | None:
    try:
        return open_table(path, request, index)
    except NoPictures:
        return None
    except InputError as error:
        if has_classes and not _LABEL_WORDS & set(words_of(path.name)) and request.target is None:
            warn("unused-labels", f"{error.message} The table was passed over, and the folders are the classes.")
            return None
        raise InputError(f"{error.message} If {path.name} holds no labels, leave it out with --ignore.") from None


def _request_for(table: Table, request: Request, has_classes: bool) -> Request | None:
    """How to read a table that lies beside folders which may be the classes. None if it adds nothing to them."""
    if not has_classes or not request.labelled or (request.target is not None and not request.held_out):
        return request
    frame = table.frame
    folders = pd.factorize(np.array([str(file).partition("/")[0] for file in table.ids], object))[0]
    codes = {column: pd.factorize(frame[column].astype(str))[0] for column in frame}
    if request.target in codes:
        return request
    labels = named(frame.columns, LABEL_COLUMNS)
    # Codes count up by first appearance, so a column that sorts the pictures as the folders do has the same ones.
    if same := [column for column in labels or frame if np.array_equal(codes[column], folders) and folders.any()]:
        needed = request.group or request.time or named(frame.columns, {"split", "set", "subset", "isvalid"})
        return replace(request, target=same[0]) if needed else None
    if labels or request.regression:
        return request
    candidates = [column for column in frame if 1 < len(set(codes[column])) <= len(frame) / 2]
    if candidates:
        raise InputError(
            f"The classes may be the folders beside {table.name}, or be in its columns {listing(candidates, 4)}. "
            f"Name the column with --target, or leave the table out with --ignore '{Path(table.name).name}'."
        )
    return None


def _placed(source: ImageSource, found: Listing, file: str, part: int | None, table_count: int) -> ImageSource:
    """With ids that count from the data's folder, and the part that the table's name gives."""
    ids = source.found.ids
    if not isinstance(source.found.inputs[0], Path) and table_count > 1:
        ids = np.array([f"{shown(file)}/{name}" for name in ids], object)
    elif found.folder:
        ids = np.array([f"{shown(found.folder)}{name}" for name in ids], object)
    parts = source.found.parts
    if parts is None:
        parts = np.full(len(source), TRAIN if part is None or table_count == 1 else part)
    return source.with_fields(ids=ids, parts=parts)
