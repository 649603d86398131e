"""A table with one picture's path a row, and its label or labels."""

import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from thetakit.core.errors import InputError, listing, warn
from thetakit.data.columns import cell_error, fold, label_text, to_dates, to_labels
from thetakit.io.images.arrays import class_names
from thetakit.io.images.picture import PICTURE_SUFFIXES
from thetakit.io.images.source import PART_OF_NAME, ImageSource, from_files, objects
from thetakit.io.tabular.cells import find_column, read_cells

_PATH_COLUMNS = {"path", "file", "filename", "filepath", "image", "imagepath", "img"}
_LABEL_COLUMNS = {"label", "labels", "class", "classes", "classname", "category", "target", "tags", "y"}
_PART_COLUMNS = {"split", "set", "subset", "part"}
_LABEL_SEPARATORS = re.compile(r"\s*[;|,；，、]\s*")


@dataclass(frozen=True)
class TableOptions:
    """Each is named after its flag; the first three name columns."""

    target: str | None = None
    group: str | None = None
    time: str | None = None
    encoding: str | None = None
    sheet: str | None = None
    # Known from the run when it is scored again; otherwise told from the cells.
    multilabel: bool | None = None

    def refuse_without_table(self) -> None:
        for name, value in vars(self).items():
            if isinstance(value, str):
                raise InputError(f"--{name} applies only to a table of paths and labels. Leave it out.")


def read_image_table(data: Any, options: TableOptions, labelled: bool) -> ImageSource:
    """Paths count from the table's folder. A path that is listed twice gets the labels of both rows."""
    frame, name, folder = _read(data, options)
    path_column = _path_column(frame, name)
    if frame[path_column].isna().any():
        raise cell_error(frame[path_column], int(frame[path_column].isna().argmax()), "has no path. Fill it in.")
    rows = pd.DataFrame({"id": frame[path_column].astype(str).str.replace("\\", "/")})
    if labelled:
        rows = rows.assign(**_labelled_columns(frame, name, path_column, options))
        if (missing := rows["targets"].isna()).any():
            ids = rows["id"][missing].tolist()
            warn("unlabelled", f"Skipped {len(ids):,} rows of {name} without a label: {listing(ids, 3)}.", ids=ids)
        rows = _merge_repeats(rows[~missing], name)
    if rows.empty:
        raise InputError(f"{name} lists no {'labelled ' * labelled}pictures. Add rows of a path and a label.")
    ids = rows.pop("id").tolist()
    paths = [folder / path for path in ids]
    if not any(path.exists() for path in paths):
        raise InputError(f"None of the paths in {name} exists, such as {paths[0]}. Paths count from its folder.")
    return from_files(name, paths, ids, **{column: rows[column].to_numpy() for column in rows})


def _read(data: Any, options: TableOptions) -> tuple[pd.DataFrame, str, Path]:
    if isinstance(data, pd.DataFrame):
        return data.rename(columns=str).reset_index(drop=True), "The table", Path()
    frame = read_cells(data, encoding=options.encoding, sheet=options.sheet)
    if any(map(_is_picture_path, frame.columns)):
        frame = read_cells(data, encoding=options.encoding, sheet=options.sheet, header=False)
    return frame, str(data), Path(data).parent


def _is_picture_path(text: object) -> bool:
    return Path(str(text)).suffix.lower() in PICTURE_SUFFIXES


def _named(columns: Any, names: set[str]) -> list[str]:
    return [column for column in columns if re.sub(r"[\W_]", "", fold(column)) in names]


def _path_column(frame: pd.DataFrame, name: str) -> str:
    by_content = [column for column in frame if frame[column].head(50).map(_is_picture_path).mean() > 0.5]
    candidates = _named(by_content, _PATH_COLUMNS) or by_content or _named(frame.columns, _PATH_COLUMNS)
    if len(candidates) != 1:
        raise InputError(f"{name} needs one column of picture paths among {listing(frame.columns)}. Call it 'path'.")
    return candidates[0]


def _labelled_columns(frame: pd.DataFrame, name: str, path_column: str, options: TableOptions) -> dict[str, Any]:
    columns: dict[str, Any] = {}
    used = {path_column}
    if options.group is not None:
        used.add(group := find_column(frame, options.group))
        if frame[group].isna().any():
            raise cell_error(frame[group], int(frame[group].isna().argmax()), "has no group. Fill it in.")
        columns["groups"] = np.asarray(to_labels(frame[group]), object)
    if options.time is not None:
        used.add(time := find_column(frame, options.time))
        columns["times"] = to_dates(frame[time], allow_missing=False)
    target = None if options.target is None else find_column(frame, options.target)
    for part in _named([column for column in frame if column != target], _PART_COLUMNS):
        parts = frame[part].map(lambda text: PART_OF_NAME.get(fold(str(text)), -1)).to_numpy(int)
        if (parts >= 0).any():
            if (parts < 0).any():
                raise cell_error(frame[part], int(parts.argmin()), "is not train, validation or test. Correct it.")
            used.add(part)
            columns["parts"] = parts

    others = [column for column in frame if column not in used]
    candidates = [target] if target else _named(others, _LABEL_COLUMNS) or others
    if len(candidates) == 1:
        return {**columns, "targets": _labels(frame[candidates[0]], options.multilabel)}
    marks = frame[candidates].apply(pd.to_numeric, errors="coerce")
    if not candidates or not marks.isin((0, 1)).all(axis=None):
        raise InputError(f"{name}: which of {listing(frame.columns)} holds the labels? Name it with --target.")
    return {**columns, "targets": class_names(marks.to_numpy(), np.array(candidates))}


def _labels(column: pd.Series, multilabel: bool | None) -> np.ndarray:
    """Class names, or tuples of them where the cells are lists."""
    labels = to_labels(column)
    if merged := sorted({label_text(cell) for cell in column.dropna().unique()} - {"", *labels.categories}):
        warn(
            "merged-labels",
            f"The labels {listing(merged, 4)} differ from others only in letter case, and count as those. "
            "If they are classes of their own, give them other names.",
        )
    lists = [[part for part in _LABEL_SEPARATORS.split(str(cell)) if part] for cell in labels.categories]
    if multilabel is None:
        # "tench, Tinca tinca" is one name; a list shows itself by sharing a part with another cell.
        cells_with = Counter(part for parts in lists for part in set(map(fold, parts)))
        multilabel = any(len(parts) > 1 and cells_with[fold(part)] > 1 for parts in lists for part in parts)
    if not multilabel:
        return np.asarray(labels, object)
    spellings = pd.Series([part for parts in lists for part in parts], name=column.name)
    canonical = dict(zip(spellings, to_labels(spellings), strict=True))
    # An empty cell has code -1, and so picks the empty tuple at the end.
    return objects([*(tuple(canonical[part] for part in parts) for parts in lists), ()])[labels.codes]


def _merge_repeats(rows: pd.DataFrame, name: str) -> pd.DataFrame:
    keys = [column for column in ("id", "parts") if column in rows]
    repeated = rows.duplicated(keys)
    if not repeated.any():
        return rows
    message = f"{name} lists {listing(rows['id'][repeated].unique(), 3)} more than once. Each picture counts once"
    if len(rows.drop_duplicates([*keys, "targets"])) == (~repeated).sum():
        warn("repeated-rows", f"{message}.")
        return rows[~repeated]
    warn("repeated-rows", f"{message}, with the labels of all its rows, so this is a multi-label task.")
    labels: dict[tuple[Any, ...], set[str]] = {}
    for key, target in zip(rows[keys].itertuples(index=False, name=None), rows["targets"], strict=True):
        labels.setdefault(key, set()).update(target if isinstance(target, tuple) else (target,))
    return rows[~repeated].assign(targets=objects([tuple(sorted(names)) for names in labels.values()]))
