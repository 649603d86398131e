"""Tables, lists and exports of labels that lie inside a folder of pictures."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from thetakit.core.errors import InputError, listing, warn
from thetakit.core.progress import say
from thetakit.data.dataset import TRAIN
from thetakit.io.images.annotations import DetectionExport
from thetakit.io.images.catalogue import Catalogue, stacked
from thetakit.io.images.listing import TABLE_SUFFIXES, Listing, class_folders, is_folder_of_labels
from thetakit.io.images.request import NoLabels, Request
from thetakit.io.images.source import shown
from thetakit.io.images.table import (
    NoPictures,
    is_from_label_command,
    open_table,
    with_folder_labels,
    with_labels,
    with_named_classes,
)
from thetakit.io.images.table_labels import LABEL_COLUMNS, columns_named, sorts_like
from thetakit.io.images.table_paths import PictureIndex
from thetakit.io.naming import PHOTO_WORDS, part_in, speaks_of_labels, words_of

# Files that name pictures and hold no true labels: what thetakit and contests write, and credits.
_OTHER_WORDS = {"submission", "predictions", "suspects", "suggestions", "license", "licence", "readme", "credits"}
_MOST_TABLES = 50


def read_own_tables(found: Listing, request: Request) -> Catalogue | None:
    return read_tables(found, request, found.own(found.label_files))


def read_tables_below(found: Listing, request: Request) -> Catalogue | None:
    """Those in a folder such as meta or annotations, and anywhere if the pictures can only be inside the tables."""
    if request.options.label_pattern is not None and not request.held_out:
        return None
    files = [file for file in found.label_files if "/" in found.inside(file)]
    if found.pictures:
        tops = {file: found.inside(file).partition("/")[0] for file in files}
        files = [file for file, top in tops.items() if top not in found.subfolders and is_folder_of_labels(top)]
    return read_tables(found, request, files)


def read_tables(found: Listing, request: Request, files: list[str]) -> Catalogue | None:
    """The folder's pictures as the tables among `files` label them. None if none does, or class folders say as much."""
    if not files or not (tables := _opened(found, request, files)):
        return None
    if own := [file for file, table in tables.items() if is_from_label_command(table)]:
        tables = {file: tables[file] for file in own}
    parts = {file: part for file in tables if (part := part_in(found.inside(file))) is not None}
    if TRAIN in parts.values() and len(set(parts.values())) > 1:
        catalogue = _read_split(found, tables, parts, request)
    elif request.held_out or TRAIN in parts.values() or not any(part_in(name) == TRAIN for name in found.subfolders):
        catalogue = _read_whole(found, tables, request)
    else:
        # A table for the test folder alone is read with that folder.
        catalogue = _read_whole(found, {file: tables[file] for file in tables if file not in parts}, request)
    if catalogue is None or not request.labelled:
        return catalogue
    say(f"The labels come from {listing((shown(file.relative_to(found.root)) for file in catalogue.files), 4)}.")
    return with_named_classes(catalogue, found.path, request)


def warn_of_unlabelled_part(path: Path) -> None:
    warn(
        "unlabelled",
        f"{shown(path)} has no labels, so it is not scored. To label its pictures, give it to `thetakit predict`.",
    )


def _opened(found: Listing, request: Request, files: list[str]) -> dict[str, Catalogue]:
    """The tables among `files` that name pictures or hold them."""
    pictures = [found.inside(file) for file in found.pictures]
    index = PictureIndex.for_table(found.path, request.options, pictures)
    has_classes = class_folders(pictures) is not None
    tables: dict[str, Catalogue] = {}
    regions = None
    for file in _worth_opening(files, strict=has_classes or len(files) > _MOST_TABLES):
        path = found.root / file
        try:
            tables[file] = _placed(open_table(path, request, index), found, file, len(files))
        except NoPictures:
            continue
        except DetectionExport as error:
            regions = error
        except InputError as error:
            if not _is_table(file):
                continue
            if not has_classes or speaks_of_labels(path.name) or request.target is not None:
                raise InputError(f"{error.message} If it holds no labels, add --ignore '{path.name}'.") from None
            warn("unused-labels", f"{error.message} The table was passed over, and the folders are the classes.")
    if regions and not (tables or has_classes or request.keep_unlabelled):
        raise regions
    # train.json says what train.txt says.
    firsts = {Path(file).with_suffix(""): file for file in reversed(tables)}
    return {file: table for file, table in tables.items() if _is_table(file) or file in firsts.values()}


def _worth_opening(files: list[str], *, strict: bool) -> list[str]:
    """With `strict`, a file that is no table must be named like a list of labels or of pictures."""
    names = {file: Path(file).stem for file in files if _OTHER_WORDS.isdisjoint(words_of(Path(file).name))}
    others = [
        file
        for file, name in names.items()
        if not _is_table(file) and (not strict or speaks_of_labels(name) or name in PHOTO_WORDS)
    ]
    # So many belong to one picture each.
    return [*filter(_is_table, names), *(others if len(others) <= _MOST_TABLES else ())]


def _is_table(file: str) -> bool:
    return file.casefold().endswith(TABLE_SUFFIXES)


def _placed(table: Catalogue, found: Listing, file: str, table_count: int) -> Catalogue:
    """With ids that count from the data's folder."""
    prefix = found.folder if _names_files(table) else f"{file}/" if table_count > 1 else ""
    return table.with_fields(id=[f"{shown(prefix)}{name}" for name in table.rows["id"]]) if prefix else table


def _read_split(
    found: Listing, tables: dict[str, Catalogue], parts: dict[str, int], request: Request
) -> Catalogue | None:
    """A table for each part. Lists of paths alone have their labels in one more table, or in the pictures' folders."""
    if list(parts.values()).count(TRAIN) > 1:
        parts = {file: part for file, part in parts.items() if "trainval" not in file.casefold()}
    if len(set(parts.values())) < len(parts) and _names_files(tables[next(iter(parts))]):
        _refuse_unless_in_class_folders(found, list(parts))
        return None
    first, *later = sorted(parts, key=parts.__getitem__)
    placed = {file: tables[file].with_fields(split=tables[file].rows.get("split", parts[file])) for file in parts}
    if not request.labelled:
        return stacked(list(placed.values()))
    if (training := with_labels(placed[first], request)) is None:
        lists = stacked([placed[file] for file in (first, *later)])
        whole = _read_whole(found, {file: tables[file] for file in tables if file not in parts}, request)
        if whole is None:
            return _by_folders(lists)
        split = whole.rows["id"].map(dict(zip(lists.rows["id"], lists.rows["split"], strict=True)))
        whole = replace(whole.with_fields(split=split), files=(*whole.files, *lists.files))
        return whole.take(np.flatnonzero(split.notna()))
    catalogues, request = [training], replace(request, target=training.label_column, held_out=True)
    for file in later:
        has_new_columns = not set(placed[file].columns) <= set(training.columns)
        labelled = with_labels(placed[file], request) if has_new_columns else None
        if labelled is None or labelled.rows["label"].isna().all():
            warn_of_unlabelled_part(found.root / file)
        else:
            catalogues.append(labelled)
    return stacked(catalogues)


def _read_whole(found: Listing, tables: dict[str, Catalogue], request: Request) -> Catalogue | None:
    """One table for all the pictures, or the shards of one that holds them."""
    if request.labelled:
        labelled = {file: _beside_folders(table, found, request) for file, table in tables.items()}
        tables = {file: table for file, table in labelled.items() if table is not None}
    if len(tables) > 1 and any(map(_names_files, tables.values())):
        _refuse_unless_in_class_folders(found, list(tables))
        return None
    return stacked(list(tables.values())) if tables else None


def _beside_folders(table: Catalogue, found: Listing, request: Request) -> Catalogue | None:
    """With its labels, though the folders may be the classes. None if it adds nothing to them."""
    has_roles = not {"split", "group", "time"}.isdisjoint(table.rows)
    frame = table.columns[table.free_columns(request)]
    is_named = request.target is not None and (not request.held_out or request.target in frame)
    if is_named or is_from_label_command(table) or sum(part_in(name) is None for name in found.subfolders) < 2:
        return with_labels(table, request) or (_by_folders(table) if has_roles else None)
    folders = [found.inside(str(file)).partition("/")[0] for file in table.rows["id"]]
    labels = columns_named(frame.columns, LABEL_COLUMNS)
    if len(set(folders)) > 1 and (same := [name for name in labels or frame if sorts_like(frame[name], folders)]):
        if has_roles:
            return with_labels(table, replace(request, target=same[0]))
        # Its other columns may tell which pictures belong together.
        says_more = frame.shape[1] > 1 and len(folders) == len(found.pictures)
        return replace(table.with_fields(label=folders), columns=frame.drop(columns=same[0])) if says_more else None
    if labels or request.regression:
        return with_labels(table, request)
    candidates = [name for name in frame if 1 < frame[name].astype(str).nunique(dropna=False) <= len(frame) / 2]
    if candidates and not request.held_out:
        file = table.files[0]
        raise InputError(
            f"The classes may be the folders beside {shown(file)}, or be in its columns {listing(candidates, 4)}. Name "
            f"the column with --target, or leave the table out with --ignore '{file.name}'. If a column tells which "
            "pictures belong together, name it with --group."
        )
    return _by_folders(table) if has_roles else None


def _by_folders(table: Catalogue) -> Catalogue | None:
    try:
        return with_folder_labels(table)
    except NoLabels:
        return None


def _refuse_unless_in_class_folders(found: Listing, files: list[str]) -> None:
    """Of several tables none can be chosen. Beside class folders, lists for several splits are only unused."""
    are_lists = not any(map(_is_table, files))
    if not are_lists or class_folders([found.inside(file) for file in found.pictures]) is None:
        raise InputError(
            f"{found.path} has several tables of pictures: {listing(map(shown, files))}. "
            "Give the one with the labels as the data, or leave the others out with --ignore PATTERN."
        )


def _names_files(table: Catalogue) -> bool:
    return isinstance(table.rows["picture"].iloc[0], Path)
