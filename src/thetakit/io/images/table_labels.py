"""Which columns of a label table hold the labels and the split, and what they say."""

import re
from collections.abc import Container, Iterable, Sequence

import numpy as np
import pandas as pd

from thetakit.core.errors import InputError, listing, warn
from thetakit.core.progress import say
from thetakit.data.columns import bare, cell_error, label_key, label_text, label_type, parse_numbers, to_numbers
from thetakit.data.dataset import TEST, TRAIN, VALIDATION, LabelType
from thetakit.data.label_lists import read_labels
from thetakit.data.labels import is_multilabel
from thetakit.io.images.picture import objects
from thetakit.io.images.request import NoLabels, Request
from thetakit.io.naming import PART_OF_NAME, words_of
from thetakit.io.tabular.cells import find_column, has_column

_CLASS_COLUMNS = {"label", "labels", "class", "classes", "classname", "classid", "category", "tags", "choice"}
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
# Label Studio's own.
_REMARK_COLUMNS |= {"annotationid", "annotator", "createdat", "updatedat", "leadtime", "agreement"}
_MOST_NUMBERED_CLASSES = _MOST_PART_NAMES = 20
_FEWEST_PICTURES_A_CLASS = 3
# Where this share of a column's cells is of one sort, the others are slips.
_MOST_CELLS = 0.8


def columns_named(columns: Iterable[str], names: Container[str]) -> list[str]:
    """The columns that have one of `names`, whatever their case and punctuation."""
    return [column for column in columns if bare(column) in names]


def sorts_like(column: pd.Series, classes: Sequence[object]) -> bool:
    """Whether it sorts the rows into the same classes, under whatever names. Codes count up by first appearance."""
    return np.array_equal(pd.factorize(column.astype(str))[0], pd.factorize(objects(classes))[0])


def label_columns(frame: pd.DataFrame, request: Request) -> list[str]:
    """Those that may hold the labels. `frame` has the columns that serve no other purpose."""
    if request.target is not None:
        names = [request.target] if has_column(frame, request.target) else request.target.split(",")
        if all(has_column(frame, name) for name in names):
            return [find_column(frame, name.strip()) for name in names]
        if not request.held_out:
            return [find_column(frame, request.target)]
    # What pandas writes as its index is no label, and nor is a column without a single value.
    columns = [column for column in frame if frame[column].notna().any() and not _numbers_the_rows(frame[column])]
    columns = [column for column in columns if bare(column) not in _REMARK_COLUMNS] or columns
    columns = columns_named(columns, LABEL_COLUMNS) or columns
    if request.regression and len(columns) > 1:
        return [column for column in columns if _numbers(frame[column]) is not None] or columns
    if request.classes and len(columns) > 1:
        of_classes = [column for column in columns if frame[column].astype(str).isin(request.classes).all()]
        return [column for column in columns if column in request.classes] or of_classes or columns
    return columns or (columns_named(frame.columns, LABEL_COLUMNS) if request.keep_unlabelled else [])


def label_cells(frame: pd.DataFrame, request: Request) -> pd.Series:
    """The one column, or the names of the marked ones from a column of 0 and 1 for each label."""
    if frame.shape[1] == 1:
        return frame.iloc[:, 0]
    name = frame.attrs["source"]
    marks = pd.DataFrame({column: marks for column in frame if (marks := _marks(frame[column])) is not None})
    for column in frame if len(marks) else ():
        if column not in marks and not _holds_lists(cells := frame[column]):
            odd = cells.notna().to_numpy() & np.array([label_key(cell) not in _MARKS for cell in cells])
            if 0 < odd.mean() <= 1 - _MOST_CELLS:
                raise cell_error(cells, int(odd.argmax()), "is neither 1 nor 0, as the other cells are. Correct it.")
    if marks.shape[1] < frame.shape[1] or request.regression:
        if request.target is not None and not request.held_out:
            raise InputError(f"{name}: several columns give labels only if each holds 0 and 1. Name one of them.")
        example = f" Several columns of 0 and 1 are named together, as in --target '{','.join(list(marks)[:8])}'."
        several = example if marks.shape[1] > 1 else ""
        if not frame.attrs.get("header", True):
            several += f" Their first cells are {listing(frame.iloc[0])}."
        raise NoLabels(f"{name}: which of {listing(frame)} holds the labels? Name it with --target.{several}")
    names, empty = np.array([label_text(column) for column in marks], object), marks.isna().to_numpy()
    labels = [None if gaps.all() else tuple(names[row == 1]) for row, gaps in zip(marks.to_numpy(), empty, strict=True)]
    if empty.any() and any(len(each) != 1 for each in labels if each is not None):
        say(f"{name}: the {empty.sum():,} empty cells of {listing(names, 4)} count as no.")
    return pd.Series(objects(labels), frame.index)


def column_labels(column: pd.Series, request: Request) -> tuple[np.ndarray, LabelType]:
    """Numbers if the job is a regression, and otherwise class names or tuples of them. A missing one is None or NaN."""
    if request.regression or (request.regression is None and _holds_measurements(column)):
        fix = "Correct it, or, if the labels are classes, use --no-regression."
        return to_numbers(column, fix=fix).astype(float), "float"
    separator = request.options.label_separator
    targets = read_labels(column, multilabel=request.multilabel, separator=separator, known=request.classes)
    if _holds_lists(column) or is_multilabel(targets):
        return targets, "text"
    return targets, label_type(column, set(targets) - {None})


def find_parts(frame: pd.DataFrame) -> tuple[str, np.ndarray] | None:
    """The column that gives each row's side of the split, and those sides. Under such a name, empty means train."""
    doubtful = []
    for column in frame:
        if _holds_lists(frame[column]) or bare(column) in LABEL_COLUMNS:
            continue
        if bare(column) in _PARTS_OF_SWITCH and (marks := _marks(frame[column])) is not None:
            parts = np.where(marks == 1, *_PARTS_OF_SWITCH[bare(column)])
            # is_valid may also mean that a picture is usable, and is then true of most.
            if (parts == VALIDATION).mean() <= 0.5:
                return column, parts
        codes, cells = pd.factorize(frame[column])
        is_named_so = bare(column) in _PART_COLUMNS
        if len(cells) > _MOST_PART_NAMES and not is_named_so:
            continue
        of_cells = [PART_OF_NAME.get(bare(cell), -1) for cell in cells]
        parts = np.array([*of_cells, TRAIN if is_named_so else -1])[codes]
        if (parts >= 0).all():
            return column, parts
        if is_named_so and max(of_cells) >= 0:
            raise cell_error(frame[column], int(parts.argmin()), "is not train, validation or test. Correct it.")
        if bare(column) in ("split", "partition", "fold", "kfold", *_PARTS_OF_SWITCH):
            doubtful.append(column)
    if doubtful:
        warn(
            "unused-split",
            f"{frame.attrs['source']}: the column {doubtful[0]!r} looks like a split, and was not used as one. For "
            "that its cells must say train, validation or test. To keep the rows of one value together, name it with "
            "--group.",
        )
    return None


def _holds_lists(column: pd.Series) -> bool:
    return column.dtype == object and any(isinstance(cell, list | tuple | set | dict | np.ndarray) for cell in column)


def _numbers_the_rows(column: pd.Series) -> bool:
    if not re.fullmatch(r"column0|unnamed0|id|index", bare(str(column.name))) or _holds_lists(column):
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
            unnamed = re.fullmatch(r"target|y|column\d+", bare(name))
            if bare(name) in _CLASS_COLUMNS or _CLASS_WORDS & set(words_of(name)) or (counted_up and unnamed):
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
