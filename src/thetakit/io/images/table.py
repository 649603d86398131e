"""A table with a row for each picture: its path or its pixels, its label or labels, and perhaps a split and a group."""

import os
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from thetakit.core.errors import InputError, listing
from thetakit.core.progress import say
from thetakit.data.columns import bare, cell_error, fold, label_text, to_dates, to_labels
from thetakit.data.dataset import TRAIN
from thetakit.io.images.annotations import DetectionExport, lists_boxes, plain_labels
from thetakit.io.images.catalogue import Catalogue
from thetakit.io.images.cell_pictures import embedded_pictures, holds_pictures, pixel_columns, pixel_pictures
from thetakit.io.images.file_names import class_in
from thetakit.io.images.label_files import numbers_as_names, read_label_file
from thetakit.io.images.listing import class_folders, is_ignored, shared_depth
from thetakit.io.images.picture import is_picture_name
from thetakit.io.images.request import NoLabels, Request
from thetakit.io.images.source import shown
from thetakit.io.images.table_labels import columns_named, find_parts, label_cells, label_columns, sorts_like
from thetakit.io.images.table_paths import PictureIndex
from thetakit.io.naming import part_in
from thetakit.io.options import TABLE_OPTIONS
from thetakit.io.tabular.cells import find_column, has_column, read_cells

_PATH_COLUMNS = {"path", "file", "filename", "filepath", "fname", "image", "imagepath", "imagename", "imageid", "img"}
_FLAGS = frozenset({"target", "group", "time", "label_separator", "pictures", "ignore", *TABLE_OPTIONS})
# The columns that mark a file of `thetakit label`. It puts an apostrophe before what a spreadsheet would run.
_OWN_COLUMNS = {"label", "status", "digest"}
_ESCAPED = re.compile(r"^'(?='*[=+\-@])")


class NoPictures(InputError):
    """A table that names no pictures. Inside a folder of pictures, that is no error."""


def read_table(data: Path | pd.DataFrame, request: Request) -> Catalogue:
    """A table that is given by itself."""
    folder = Path() if isinstance(data, pd.DataFrame) else data.parent
    # For a DataFrame, the current folder is not searched.
    index = PictureIndex.for_table(folder, request.options, None if isinstance(data, Path) else ())
    catalogue = open_table(data, request, index)
    if not request.labelled:
        return catalogue
    return with_named_classes(with_labels(catalogue, request) or with_folder_labels(catalogue), index.folder, request)


def open_table(data: Path | pd.DataFrame, request: Request, index: PictureIndex) -> Catalogue:
    """Its pictures, groups, times and split. The labels are still among `columns`."""
    files = [data] if isinstance(data, Path) else []
    if isinstance(data, Path):
        frame = read_label_file(data, request)
    else:
        frame = data.rename(columns=str).reset_index(drop=True)
        if not any(holds_pictures(frame[column]) for column in frame):
            frame = read_cells(frame, request.options)
        frame.attrs["source"] = "The table"
    if frame.empty:
        raise NoPictures(f"{frame.attrs['source']} lists no pictures. Add rows of a path and a label.")
    if embedded := [column for column in frame if holds_pictures(frame[column])]:
        column = (columns_named(embedded, _PATH_COLUMNS) or embedded)[0]
        catalogue = _catalogue(frame, [column], *embedded_pictures(frame[column]))
    elif (pixels := pixel_columns(frame)) and not _names_pictures(frame, pixels, index):
        catalogue = _catalogue(frame, pixels, list(frame.index), list(pixel_pictures(frame[pixels])))
    else:
        column = _path_column(frame, index)
        # In a list of names without extensions, nothing else tells the first from a header.
        may_lack_header = files and request.options.header is None and not is_picture_name(frame[column].iloc[0])
        if may_lack_header and index.count_named([column]):
            return open_table(data, replace(request, options=replace(request.options, header=False)), index)
        catalogue = _of_paths(frame, column, index, request)
    catalogue = replace(catalogue, files=(*files, *frame.attrs.get("joined", ())))
    return _with_roles(catalogue, request) if request.labelled else catalogue


def is_from_label_command(catalogue: Catalogue) -> bool:
    """Whether `thetakit label` wrote it."""
    return _OWN_COLUMNS.issubset(catalogue.columns)


def with_labels(catalogue: Catalogue, request: Request) -> Catalogue | None:
    """With the labels taken from its columns. None if it has no column left for them."""
    if is_from_label_command(catalogue) and fold(request.target or "label") == "label":
        return _as_labelled(catalogue, request)
    frame = catalogue.columns[catalogue.free_columns(request)]
    if not (chosen := label_columns(frame, request)):
        return None
    if request.target is None and request.options.label_separator is None:
        if lists_boxes(frame, catalogue.rows["id"]):
            raise DetectionExport(frame.attrs["source"])
        if len(chosen) > 1 and not request.regression and (classes := _classes_as_named(catalogue, chosen)):
            return replace(catalogue.with_fields(label=classes), columns=catalogue.columns.drop(columns=chosen))
    labels = plain_labels(label_cells(frame[chosen], request))
    return replace(
        catalogue.with_fields(label=labels.array),
        columns=catalogue.columns.drop(columns=chosen),
        label_column=",".join(chosen),
    )


def with_folder_labels(catalogue: Catalogue) -> Catalogue:
    """For a list of paths alone, such as apple_pie/1005649."""
    name = catalogue.rows.attrs["source"]
    if (folders := class_folders(catalogue.rows["id"].map(str).tolist())) is None:
        raise NoLabels(f"{name} has no column of labels. Add one beside the paths, or give it to `thetakit predict`.")
    return catalogue.with_fields(label=folders)


def with_named_classes(catalogue: Catalogue, folder: Path, request: Request) -> Catalogue:
    """With the names that a file beside its tables, or in the pictures' `folder`, gives to numbered classes."""
    if catalogue.label_column is None or not catalogue.files or str(catalogue.files[0]) == "-":
        return catalogue
    labels, files = numbers_as_names(catalogue.rows["label"], [catalogue.files[0].parent, folder], request)
    if not files:
        return catalogue
    return replace(catalogue.with_fields(label=labels.array), label_column=None, files=(*catalogue.files, *files))


def _classes_as_named(catalogue: Catalogue, columns: list[str]) -> list[str | None] | None:
    """The classes in the files' names, if a list without a header numbers those among other things."""
    if catalogue.columns.attrs.get("header", True):
        return None
    classes = [class_in(str(file).rpartition("/")[2]) for file in catalogue.rows["id"]]
    are_classes = None not in classes and 1 < len(set(classes)) < len(classes)
    return classes if are_classes and any(sorts_like(catalogue.columns[name], classes) for name in columns) else None


def _catalogue(frame: pd.DataFrame, used: list[str], ids: list[object], pictures: list[object]) -> Catalogue:
    rows = Catalogue.of(ids, pictures).rows.set_axis(frame.index)
    rows.attrs = frame.attrs
    return Catalogue(rows, frame.drop(columns=used), honoured=_FLAGS)


def _of_paths(frame: pd.DataFrame, column: str, index: PictureIndex, request: Request) -> Catalogue:
    name = frame.attrs["source"]
    if frame[column].isna().any():
        raise cell_error(frame[column], int(frame[column].isna().argmax()), "has no path. Fill it in.")
    written = _names(frame[column])
    files = index.locate(written, name)
    # Predictions are matched with the table by what it says, and a training run's pictures are looked up on disk.
    ids: list[object] = [shown(file) for file in (files if request.labelled else written)]
    catalogue = _catalogue(frame, [column], ids, [index.folder / file for file in files])
    catalogue = catalogue.take(np.flatnonzero([not is_ignored(file, request.options.ignore) for file in files]))
    if not any(map(os.path.exists, catalogue.rows["picture"])):
        raise NoPictures(f"None of the paths in {name} exists, such as {written[0]!r}. {index.advice}")
    return catalogue


def _names_pictures(frame: pd.DataFrame, numbers: list[str], index: PictureIndex) -> bool:
    """Whether a table of many `numbers` also names files. The numbers are then labels or features, and no pixels."""
    if re.fullmatch(r"(pix|pixels?|px)\d*", bare(numbers[0])):
        return False
    head = frame.drop(columns=numbers).head(200)
    # Classes repeat, and their numbers could be the names of any files.
    ids = [names for column in head if len(set(names := _names(head[column]))) > max(len(head) / 2, 10)]
    return any(map(is_picture_name, frame.iloc[0])) or any(index.count_named(names) > len(head) / 2 for names in ids)


def _path_column(frame: pd.DataFrame, index: PictureIndex) -> str:
    by_content = [
        column for column in frame if np.mean([is_picture_name(cell) for cell in frame[column].head(50)]) > 0.5
    ]
    candidates = columns_named(by_content, _PATH_COLUMNS) or by_content or columns_named(frame.columns, _PATH_COLUMNS)
    if len(candidates) == 1:
        return candidates[0]
    counts = {column: index.count_named(_names(frame[column].head(200))) for column in candidates or frame}
    best = [column for column, count in counts.items() if count == max(counts.values()) > min(len(frame), 200) / 4]
    if len(best) != 1:
        raise NoPictures(
            f"{frame.attrs['source']} needs one column of picture paths among {listing(frame.columns)}, or the pixels "
            f"of each picture. Call the column of paths 'path'. {index.advice}"
        )
    return best[0]


def _names(column: pd.Series) -> list[str]:
    return [(label_text(cell) if isinstance(cell, float) else str(cell)).replace("\\", "/") for cell in column]


def _with_roles(catalogue: Catalogue, request: Request) -> Catalogue:
    frame = catalogue.columns
    if group := _column(frame, request.group, request):
        if frame[group].isna().any():
            raise cell_error(frame[group], int(frame[group].isna().argmax()), "has no group. Fill it in.")
        catalogue = replace(catalogue.with_fields(group=np.asarray(to_labels(frame[group]), object)), grouped_by=group)
    if time := _column(frame, request.time, request):
        catalogue = catalogue.with_fields(time=to_dates(frame[time], allow_missing=False))
    others = [column for column in catalogue.free_columns(request) if fold(column) != fold(request.target)]
    if split := find_parts(frame[others]):
        return replace(catalogue.with_fields(split=split[1]), columns=frame.drop(columns=split[0]))
    if not group and not time and (parts := _parts_of_paths(catalogue)) is not None:
        return catalogue.with_fields(split=parts)
    return catalogue


def _column(frame: pd.DataFrame, name: str | None, request: Request) -> str | None:
    """Held-out data need not have the columns of the training data."""
    if name is None or (request.held_out and not has_column(frame, name)):
        return None
    return find_column(frame, name)


def _parts_of_paths(catalogue: Catalogue) -> list[int | None] | None:
    """The split that paths such as train/cat/1.jpg and test/cat/2.jpg carry."""
    ids = catalogue.rows["id"].map(str).tolist()
    depth = shared_depth(ids)
    tops = ["".join(file.split("/")[:-1][depth : depth + 1]) for file in ids]
    part_of = {top: part_in(top) for top in set(tops)}
    if None in part_of.values() or TRAIN not in part_of.values() or len(set(part_of.values())) < 2:
        return None
    say(f"{catalogue.rows.attrs['source']}: the folders {listing(sorted(part_of))} give the split.")
    return [part_of[top] for top in tops]


def _as_labelled(catalogue: Catalogue, request: Request) -> Catalogue:
    """Each label is one class, whatever it looks like, and a row may well be waiting for its label."""
    labels = catalogue.columns["label"].astype("str").str.replace(_ESCAPED, "", regex=True)
    catalogue = replace(catalogue.with_fields(label=labels), columns=catalogue.columns.drop(columns=[*_OWN_COLUMNS]))
    if request.keep_unlabelled or labels.notna().all() or labels.isna().all():
        return catalogue
    say(f"{labels.isna().sum():,} of the pictures in {catalogue.rows.attrs['source']} have no label, and are left out.")
    return catalogue.take(np.flatnonzero(labels.notna()))
