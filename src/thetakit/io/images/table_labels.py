"""Which columns of a label table hold the labels and the split, and what they say."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from thetakit.core.errors import InputError, listing, warn
from thetakit.core.progress import say
from thetakit.data.columns import cell_error, fold, label_key, label_text, label_type, parse_numbers, to_numbers
from thetakit.data.dataset import TEST, TRAIN, VALIDATION, LabelType
from thetakit.data.label_lists import read_labels
from thetakit.io.images.parts import PART_OF_NAME, words_of
from thetakit.io.images.picture import objects
from thetakit.io.images.request import Request
from thetakit.io.tabular.cells import find_column

_CLASS_COLUMNS = {"label", "labels", "class", "classes", "classname", "category", "tags"}
LABEL_COLUMNS = _CLASS_COLUMNS | {"target", "y"}
_CLASS_WORDS = {"label", "class", "category", "id", "code", "species", "type"}
_PART_COLUMNS = {"split", "set", "subset", "part", "partition", "phase", "usage", "dataset", "fold", "kfold"}
# A column of True and False, and the parts that they stand for.
_PARTS_OF_SWITCH = {
    **dict.fromkeys(("isvalid", "isval", "isvalidation"), (VALIDATION, TRAIN)),
    **dict.fromkeys(("istest", "istesting"), (TEST, TRAIN)),
    **dict.fromkeys(("istrain", "istraining", "istrainingimage"), (TRAIN, TEST)),
}
_MARKS = {**dict.fromkeys(("1", "true", "yes", "y", "x"), 1.0), **dict.fromkeys(("0", "false", "no", "n"), 0.0)}
_REMARK_COLUMNS = {"remark", "remarks", "note", "notes", "comment", "comments"}
_MOST_NUMBERED_CLASSES = _MOST_PART_NAMES = 20
_FEWEST_PICTURES_A_CLASS = 3
# Where this share of a column's cells is of one sort, the others are slips.
_MOST_CELLS = 0.8


class NoLabels(InputError):
    """A table whose labels cannot be told. Beside class folders, or among a contest's tables, that is no error."""


@dataclass(frozen=True)
class Labels:
    """`targets` has None, or NaN, for a row without a label."""

    targets: np.ndarray
    columns: list[str]
    label_type: LabelType = "text"


def named(columns: Iterable[str], names: Iterable[str]) -> list[str]:
    """The columns that have one of `names`, whatever their case and punctuation."""
    return [column for column in columns if _bare(column) in names]


def find_labels(frame: pd.DataFrame, name: str, request: Request) -> Labels:
    """`frame` has the columns that serve no other purpose."""
    chosen = _chosen_columns(frame, request)
    if not chosen:
        raise NoLabels(f"{name} has no column of labels. Add one beside the paths, or give it to `thetakit predict`.")
    if len(chosen) == 1:
        return column_labels(frame[chosen[0]], request)
    marks = {column: marks for column in chosen if (marks := _marks(frame[column])) is not None}
    for column in chosen if marks else ():
        if column not in marks and not _holds_lists(cells := frame[column]):
            odd = cells.notna().to_numpy() & np.array([label_key(cell) not in _MARKS for cell in cells])
            if 0 < odd.mean() <= 1 - _MOST_CELLS:
                raise cell_error(cells, int(odd.argmax()), "is neither 1 nor 0, as the other cells are. Correct it.")
    if len(marks) < len(chosen) or request.regression:
        example = ",".join(list(marks)[:3])
        several = (
            f" Several columns of 0 and 1 are named together, as in --target '{example}'." if len(marks) > 1 else ""
        )
        raise NoLabels(f"{name}: which of {listing(chosen)} holds the labels? Name it with --target.{several}")
    return Labels(_marked_labels(pd.DataFrame(marks), name, request), chosen)


def column_labels(column: pd.Series, request: Request) -> Labels:
    """Numbers if the job is a regression, and otherwise class names or tuples of them."""
    if request.regression or (request.regression is None and _holds_measurements(column)):
        fix = "Correct it, or, if the labels are classes, use --no-regression."
        return Labels(to_numbers(column, fix=fix).astype(float), [str(column.name)], "float")
    options = request.options
    targets = read_labels(
        column, multilabel=request.multilabel, separator=options.label_separator, known=request.classes
    )
    if _holds_lists(column) or any(isinstance(target, tuple) for target in targets):
        return Labels(targets, [str(column.name)])
    return Labels(targets, [str(column.name)], label_type(column, set(targets) - {None}))


def find_parts(frame: pd.DataFrame, name: str) -> tuple[str, np.ndarray] | None:
    """The column that gives each row's side of the split, and those sides."""
    doubtful = []
    for column in frame:
        if _holds_lists(frame[column]) or _bare(column) in LABEL_COLUMNS:
            continue
        if _bare(column) in _PARTS_OF_SWITCH and (marks := _marks(frame[column])) is not None:
            parts = np.where(marks == 1, *_PARTS_OF_SWITCH[_bare(column)])
            # is_valid may also mean that a picture is usable, and is then true of most.
            if (parts == VALIDATION).mean() <= 0.5:
                return column, parts
        codes, cells = pd.factorize(frame[column])
        if len(cells) > _MOST_PART_NAMES and _bare(column) not in _PART_COLUMNS:
            continue
        parts = np.array([*(PART_OF_NAME.get(fold(cell).rstrip("."), -1) for cell in cells), -1])[codes]
        if _bare(column) in _PART_COLUMNS and (parts >= 0).any() and (parts < 0).any():
            raise cell_error(frame[column], int(parts.argmin()), "is not train, validation or test. Correct it.")
        if (parts >= 0).all():
            return column, parts
        if _bare(column) in ("split", "partition", "fold", "kfold", *_PARTS_OF_SWITCH):
            doubtful.append(column)
    if doubtful:
        warn(
            "unused-split",
            f"{name}: the column {doubtful[0]!r} looks like a split, and was not used as one. For that its cells must "
            "say train, validation or test. To keep the rows of one value together, name it with --group.",
        )
    return None


def _bare(column: str) -> str:
    return re.sub(r"[\W_]", "", fold(column))


def _chosen_columns(frame: pd.DataFrame, request: Request) -> list[str]:
    if request.target is not None:
        by_name = {fold(column): column for column in frame}
        names = [request.target] if fold(request.target) in by_name else request.target.split(",")
        if all(fold(name) in by_name for name in names):
            return [find_column(frame, name.strip()) for name in names]
        if not request.held_out:
            return [find_column(frame, request.target)]
    # What pandas writes as its index is no label, and nor is a column without a single value.
    columns = [column for column in frame if frame[column].notna().any() and not _numbers_the_rows(frame[column])]
    columns = [column for column in columns if _bare(column) not in _REMARK_COLUMNS] or columns
    columns = named(columns, LABEL_COLUMNS) or columns
    if request.regression and len(columns) > 1:
        columns = [column for column in columns if _numbers(frame[column]) is not None] or columns
    elif request.classes and len(columns) > 1:
        columns = [column for column in columns if column in request.classes] or columns
    return columns


def _holds_lists(column: pd.Series) -> bool:
    return column.dtype == object and any(isinstance(cell, list | tuple | set | dict | np.ndarray) for cell in column)


def _numbers_the_rows(column: pd.Series) -> bool:
    if not re.fullmatch(r"column0|unnamed0|id|index", _bare(str(column.name))) or _holds_lists(column):
        return False
    return len(column) > _MOST_NUMBERED_CLASSES and column.is_unique


def _numbers(column: pd.Series) -> np.ndarray | None:
    """The column's numbers, if most cells are. 1 2 is a list, and so is 1,2 in a file that commas separate."""
    if _holds_lists(column) or pd.api.types.is_bool_dtype(column):
        return None
    decimal_commas = column.attrs.get("separator", ",") != "," or column.attrs.get("decimal_given")
    if column.dropna().astype(str).str.contains(r"\d \d" if decimal_commas else r"\d[, ]\d").any():
        return None
    values, unreadable = parse_numbers(column)
    return None if unreadable.mean() > 1 - _MOST_CELLS else values[np.isfinite(values)]


def _holds_measurements(column: pd.Series) -> bool:
    """Fractions are measurements. So are many whole numbers, unless they look like the numbers of classes."""
    values = _numbers(column)
    if values is None or not len(values):
        return False
    distinct = np.unique(values)
    if len(distinct) <= 2:
        return False
    if (distinct == distinct.round()).all():
        if len(distinct) <= _MOST_NUMBERED_CLASSES:
            return False
        name = str(column.name)
        if len(values) >= _FEWEST_PICTURES_A_CLASS * len(distinct):
            counted_up = distinct[0] in (0, 1) and distinct[-1] - distinct[0] + 1 == len(distinct)
            unnamed = re.fullmatch(r"target|y|column\d+", _bare(name))
            if _bare(name) in _CLASS_COLUMNS or _CLASS_WORDS & set(words_of(name)) or (counted_up and unnamed):
                say(f"The {len(distinct):,} numbers of {name!r} count as classes; --regression fits them as numbers.")
                return False
    say(f"{column.name!r} holds {len(distinct):,} numbers, so this is a regression; --no-regression makes classes.")
    return True


def _marks(column: pd.Series) -> np.ndarray | None:
    """1, 0 or NaN for each cell, if the column says no more than yes and no."""
    if _holds_lists(column):
        return None
    codes, cells = pd.factorize(column)
    marks = [_MARKS.get(label_key(cell)) for cell in cells[: len(_MARKS) + 1]]
    return None if None in marks or len(cells) > len(_MARKS) else np.array([*marks, np.nan])[codes]


def _marked_labels(marks: pd.DataFrame, name: str, request: Request) -> np.ndarray:
    """From a column for each label. An empty cell means no."""
    names = np.array([label_text(column) for column in marks], object)
    marked, empty = marks.to_numpy() == 1, marks.isna().to_numpy()
    counts = marked.sum(axis=1)
    if not request.multilabel and (counts[~empty.all(axis=1)] == 1).all():
        return objects([names[row.argmax()] if row.any() else None for row in marked])
    if empty.any():
        say(f"{name}: the {empty.sum():,} empty cells of {listing(names, 4)} count as no.")
    return objects([tuple(names[row]) for row in marked])
