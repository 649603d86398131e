"""A table with a row for each picture: its path or its bytes, and its label or labels."""

import json
import os
import posixpath
from collections import defaultdict
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

from thetakit.core.errors import InputError, listing, warn
from thetakit.core.exhaustion import raise_if_out_of_memory
from thetakit.core.progress import say
from thetakit.data.columns import cell_error, label_text, to_dates, to_labels
from thetakit.data.dataset import TRAIN, Dataset
from thetakit.io.images.listing import counted, is_ignored, list_folder
from thetakit.io.images.parts import part_in
from thetakit.io.images.picture import as_picture, objects
from thetakit.io.images.repeats import without_repeats
from thetakit.io.images.request import TABLE_FLAGS, Request
from thetakit.io.images.source import ImageSource, check_pixel_bytes, shown
from thetakit.io.images.table_labels import find_labels, find_parts, named
from thetakit.io.images.table_paths import PictureIndex, is_picture_name, shared_depth
from thetakit.io.tabular.cells import find_column, read_cells
from thetakit.io.tabular.timed_columns import PERSON_NAMES

_PATH_COLUMNS = {"path", "file", "filename", "filepath", "fname", "image", "imagepath", "imagename", "imageid", "img"}
# With fewer people to a class, holding some out would hold out much of that class.
_FEWEST_PEOPLE = 5


class NoPictures(InputError):
    """A table that names no pictures. Inside a folder of pictures, that is no error."""


@dataclass(frozen=True)
class Table:
    """A table's rows, and the picture and the id of each. `frame` no longer has the column of pictures."""

    name: str
    frame: pd.DataFrame
    pictures: np.ndarray
    ids: np.ndarray
    # What paths count from.
    folder: Path | None = None


def read_image_table(data: Path | pd.DataFrame, request: Request) -> ImageSource:
    table = open_table(data, request)
    source = table_source(table, request)
    return replace(source, unused=(*source.unused, *_unlisted(table, request)))


def open_table(data: Path | pd.DataFrame, request: Request, index: PictureIndex | None = None) -> Table:
    """`index` has the pictures of the table's folder, if they are listed already."""
    options = request.options
    if isinstance(data, pd.DataFrame):
        name, frame = "The table", data.rename(columns=str).reset_index(drop=True)
        if not any(_holds_pictures(frame[column]) for column in frame):
            frame = read_cells(frame, options)
        index = PictureIndex(Path(), ())
    else:
        name, frame = shown(data), _read_frame(data, request)
        index = index or PictureIndex(data.parent, ignore=options.ignore)
    if embedded := [column for column in frame if _holds_pictures(frame[column])]:
        return _with_embedded_pictures(name, frame, (named(embedded, _PATH_COLUMNS) or embedded)[0])
    if options.pictures is not None:
        index = PictureIndex(_pictures_folder(options.pictures, index.folder), ignore=options.ignore)
    column = _path_column(frame, name, index)
    if frame[column].isna().any():
        raise cell_error(frame[column], int(frame[column].isna().argmax()), "has no path. Fill it in.")
    written = _names(frame[column])
    files = index.locate(written, name)
    kept = np.flatnonzero([not is_ignored(file, options.ignore) for file in files])
    paths = objects([index.folder / file for file in files])[kept]
    if not any(map(os.path.exists, paths)):
        raise NoPictures(
            f"None of the paths in {name} exists, such as {shown(index.folder / files[0])}. Paths count from its "
            "folder; --pictures FOLDER names another."
        )
    # Predictions are matched with the table by what it says, and a training run's pictures are looked up on disk.
    ids = objects([shown(file) for file in (files if request.labelled else written)])[kept]
    return Table(name, frame.drop(columns=column).iloc[kept], paths, ids, index.folder)


def table_source(table: Table, request: Request) -> ImageSource:
    source = ImageSource(table.name, Dataset(table.pictures, table.ids), honoured=TABLE_FLAGS | {"ignore"})
    if not request.labelled:
        return source
    frame, used = table.frame, []
    if group := _column(frame, request.group, request):
        if frame[group].isna().any():
            raise cell_error(frame[group], int(frame[group].isna().argmax()), "has no group. Fill it in.")
        source = source.with_fields(groups=np.asarray(to_labels(frame[group]), object))
    if time := _column(frame, request.time, request):
        source = source.with_fields(times=to_dates(frame[time], allow_missing=False))
    target = _column(frame, request.target, replace(request, held_out=True))
    if split := find_parts(frame.drop(columns=[column for column in (target, group, time) if column]), table.name):
        source = source.with_fields(parts=split[1])
        used.append(split[0])
    elif not group and not time:
        source = source.with_fields(parts=_parts_of_paths(table))
    spoken_for = [column for column in (*used, group, time) if column and column != target]
    labels = find_labels(frame.drop(columns=spoken_for), table.name, request)
    others = frame.drop(columns=[*used, *labels.columns]).reset_index(drop=True)
    ours_to_split = not (group or time or request.held_out) and source.found.parts is None
    if ours_to_split and (person := _column_of_people(others, labels.targets)):
        say(f"The pictures of each {person!r} stay on one side of the split. Remove that column to mix them.")
        people = np.where(others[person].isna(), table.ids, np.asarray(to_labels(others[person]), object))
        source, spoken_for = source.with_fields(groups=people), [*spoken_for, person]
    source = replace(
        source,
        found=replace(source.found, targets=labels.targets, label_type=labels.label_type),
        columns=others if len(others.columns) else None,
        unused=tuple(counted([column for column in others if column not in spoken_for], "of the table", "column")),
    )
    if (missing := pd.isna(labels.targets)).any():
        if missing.all():
            raise InputError(f"{table.name} lists no labelled pictures. Add rows of a path and a label.")
        ids = table.ids[missing].tolist()
        warn("unlabelled", f"Skipped {len(ids):,} rows of {table.name} without a label: {listing(ids, 3)}.", ids=ids)
        source = source.take(np.flatnonzero(~missing))
    return without_repeats(source, request)


def _column_of_people(others: pd.DataFrame, targets: np.ndarray) -> str | None:
    """A column such as `patient`, if people have several pictures: a model could learn them in place of the label."""
    are_classes = targets.dtype.kind != "f" and not any(isinstance(target, tuple) for target in targets)
    for column in named(others, PERSON_NAMES):
        people = others[column]
        a_class = people.groupby(targets).nunique().median() if are_classes else people.nunique()
        if people.dropna().duplicated().any() and a_class >= _FEWEST_PEOPLE:
            return column
    return None


def _read_frame(path: Path, request: Request) -> pd.DataFrame:
    if path.suffix.casefold() == ".parquet" and (frame := _parquet_with_pictures(path)) is not None:
        return frame
    if path.suffix.casefold() == ".jsonl":
        try:
            frame = pd.read_json(path, lines=True, dtype=False, encoding=request.options.encoding or "utf-8-sig")
        except (ValueError, TypeError, LookupError) as error:
            raise InputError(f"{path} does not hold a JSON object on each line ({error}). Save it as CSV.") from None
        frame = read_cells(frame.set_axis(pd.RangeIndex(1, len(frame) + 1)), replace(request.options, encoding=None))
        frame.attrs["source"] = shown(path)
        return frame
    frame = read_cells(path, request.options)
    if request.options.header is None and any(map(is_picture_name, frame.columns)) and str(path) != "-":
        return read_cells(path, replace(request.options, header=False))
    return frame


def _parquet_with_pictures(path: Path) -> pd.DataFrame | None:
    """A file as the Hugging Face hub serves them, with the names of the classes in its metadata."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        with path.open("rb") as stream:
            file = pq.ParquetFile(stream)
            if not any("binary" in str(field.type) for field in file.schema_arrow):
                return None
            check_pixel_bytes(
                path, sum(file.metadata.row_group(at).total_byte_size for at in range(file.num_row_groups))
            )
            table = file.read()
    except (pa.ArrowException, OSError) as error:
        raise_if_out_of_memory(error)
        return None  # The reader of plain tables says what is wrong with it.
    frame = table.to_pandas(ignore_metadata=True).set_axis(pd.RangeIndex(1, table.num_rows + 1))
    if not any(_holds_pictures(frame[column]) for column in frame):
        return None
    for column, names in _class_names((table.schema.metadata or {}).get(b"huggingface", b"{}")).items():
        if column in frame:
            frame[column] = [_named_codes(cell, names) for cell in frame[column]]
    frame.attrs["source"] = shown(path)
    return frame


def _class_names(metadata: bytes) -> dict[str, dict[int, str]]:
    try:
        features = json.loads(metadata)["info"]["features"]
        inner = {
            column: feature.get("feature", feature) for column, feature in features.items() if isinstance(feature, dict)
        }
        return {column: dict(enumerate(feature["names"])) for column, feature in inner.items() if "names" in feature}
    except (ValueError, KeyError, TypeError, AttributeError):
        return {}


def _named_codes(cell: object, names: dict[int, str]) -> object:
    """The code -1 stands for a label that is withheld."""
    if isinstance(cell, np.ndarray):
        return [names[code] for code in cell.tolist() if code in names]
    return names.get(cell)  # type: ignore[call-overload]


def _holds_pictures(column: pd.Series) -> bool:
    if column.dtype != object or not column.notna().any():
        return False
    cell = column.iloc[int(column.notna().argmax())]
    cell = cell.get("bytes") if isinstance(cell, dict) else cell
    # No picture file is as short as a binary id.
    if isinstance(cell, bytes):
        return len(cell) > 40
    return isinstance(cell, Image.Image) or (isinstance(cell, np.ndarray) and cell.ndim > 1)


def _with_embedded_pictures(name: str, frame: pd.DataFrame, column: str) -> Table:
    cells = frame[column].tolist()
    contents = [cell.get("bytes") if isinstance(cell, dict) else cell for cell in cells]
    pictures = objects([as_picture(b"" if content is None else content) for content in contents])
    names = [cell.get("path") if isinstance(cell, dict) else None for cell in cells]
    distinct = None not in names and len(set(names)) == len(names)
    return Table(name, frame.drop(columns=column), pictures, objects(names if distinct else frame.index.tolist()))


def _pictures_folder(given: str, beside: Path) -> Path:
    for folder in (Path(given), beside / given):
        if folder.is_dir():
            return folder
    raise InputError(f"--pictures names {given}, which is no folder. Give the folder that holds the pictures.")


def _names(column: pd.Series) -> list[str]:
    return [(label_text(cell) if isinstance(cell, float) else str(cell)).replace("\\", "/") for cell in column]


def _path_column(frame: pd.DataFrame, name: str, index: PictureIndex) -> str:
    if frame.empty:
        raise NoPictures(f"{name} lists no pictures. Add rows of a path and a label.")
    by_content = [
        column for column in frame if np.mean([is_picture_name(cell) for cell in frame[column].head(50)]) > 0.5
    ]
    candidates = named(by_content, _PATH_COLUMNS) or by_content or named(frame.columns, _PATH_COLUMNS)
    if len(candidates) == 1:
        return candidates[0]
    counts = {column: index.count_named(_names(frame[column].head(200))) for column in candidates or frame}
    best = [column for column, count in counts.items() if count == max(counts.values()) > min(len(frame), 200) / 4]
    if len(best) != 1:
        raise NoPictures(
            f"{name} needs one column of picture paths among {listing(frame.columns)}. Call it 'path'. If the "
            "pictures lie elsewhere, name their folder with --pictures FOLDER."
        )
    return best[0]


def _column(frame: pd.DataFrame, name: str | None, request: Request) -> str | None:
    try:
        return None if name is None else find_column(frame, name)
    except InputError:
        if request.held_out:
            return None
        raise


def _parts_of_paths(table: Table) -> np.ndarray | None:
    """The split that paths such as train/cat/1.jpg and test/cat/2.jpg carry."""
    if table.folder is None:
        return None
    folders = [file.split("/")[:-1] for file in table.ids]
    depth = shared_depth(table.ids)
    tops = [names[depth] if len(names) > depth else "" for names in folders]
    part_of = {top: part_in(top) for top in set(tops)}
    if None in part_of.values() or TRAIN not in part_of.values() or len(set(part_of.values())) < 2:
        return None
    say(f"{table.name}: the folders {listing(sorted(part_of))} give the split.")
    return np.array([part_of[top] for top in tops])


def _unlisted(table: Table, request: Request) -> list[str]:
    """The pictures that lie among the table's own, and that it does not name."""
    if table.folder is None:
        return []
    names_in: dict[Path, set[str]] = defaultdict(set)
    for path in table.pictures:
        names_in[path.parent].add(path.name)
    unlisted = [
        posixpath.join(folder.name, name)
        for folder, names in names_in.items()
        if os.path.isdir(folder) and os.access(folder, os.R_OK)  # noqa: PTH112
        for name in list_folder(folder, request.options.ignore, deepest=0)[0].pictures
        if name not in names and is_picture_name(name)
    ]
    return counted(unlisted, "that the table does not name", "picture")
