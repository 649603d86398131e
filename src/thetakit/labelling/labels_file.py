"""The file `labels.csv`: what a row says, and how it is read and written."""

import csv
import io
import os
import posixpath
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Literal, cast, get_args

import pandas as pd

from thetakit.core.errors import InputError, listing
from thetakit.data.columns import cell_error, fold, unify_labels
from thetakit.data.dataset import TEST, TRAIN, VALIDATION
from thetakit.io.naming import PART_OF_NAME
from thetakit.io.options import ReadOptions
from thetakit.io.tabular.cells import read_cells
from thetakit.runs.destination import check_not_read_only
from thetakit.runs.output import replacing

COLUMNS = ("path", "label", "split", "status", "digest")
SPLIT_OF_PART = {TRAIN: "train", VALIDATION: "validation", TEST: "test"}
# A label is "kept" once the person has looked at it again in the review.
Status = Literal["", "skipped", "excluded", "kept"]

# What a spreadsheet would run, or what would come back without its apostrophe. A signed number is harmless.
_FORMULA = re.compile(r"(?![+-]\d*\.?\d+\Z)'*[=+\-@]")


@dataclass(frozen=True)
class Row:
    # From the file's folder, with / between the names.
    path: str
    label: str = ""
    # Empty until the picture has been given a side.
    split: str = ""
    status: Status = ""
    # Of the photo's content, by which it is found again after a renaming.
    digest: str = ""
    # The cells of the person's own columns.
    others: tuple[str, ...] = ()

    @property
    def decision(self) -> tuple[str, str]:
        return self.label, self.status

    @cached_property
    def line(self) -> str:
        """Cached, since the whole file is written at every change."""
        is_plain = not (_FORMULA.match(self.path) or self.path[0].isspace())
        path = self.path if is_plain else f"./{self.path}"
        return _line([path, as_text(self.label), self.split, self.status, self.digest, *self.others])


def as_text(cell: str) -> str:
    return f"'{cell}" if _FORMULA.match(cell) else cell


def path_from(folder: Path, picture: str | Path) -> str:
    """How a file in `folder` names the picture."""
    parent, name = os.path.split(picture)
    return posixpath.normpath(f"{_way(folder, parent or os.curdir, Path.cwd())}/{name}")


def can_be_saved(path: str) -> bool:
    """A table is Unicode, and its readers trim blanks and take backslashes and carriage returns for Windows'."""
    return path == path.encode(errors="replace").decode().rstrip() and not {"\\", "\r"} & set(path)


def write_rows(file: Path, rows: Iterable[Row], other_columns: Sequence[str]) -> None:
    """The file is whole at every moment: the old one, or the new one."""
    text = _line([*COLUMNS, *other_columns]) + "".join([row.line for row in rows])
    check_not_read_only(file)
    with replacing(file) as draft:
        # Excel takes a file for UTF-8 only if it starts with a byte order mark.
        draft.write_bytes(text.encode("utf-8" if text.isascii() else "utf-8-sig"))


def read_rows(
    file: Path, classes: Sequence[str], encoding: str | None = None
) -> tuple[dict[str, Row], tuple[str, ...]]:
    """The rows by path, and the names of the person's own columns. Labels are spelt as `classes` are.

    `encoding` is for a file that a spreadsheet saved. The next change makes it UTF-8 again.
    """
    content = file.read_bytes()
    # The reader of tables would refuse a header without rows.
    if re.fullmatch(rb"\W*(path\W+label\b[^\r\n]*)?[\s,;]*", content, re.IGNORECASE):
        return {}, ()
    is_utf8 = content == content.decode(errors="replace").encode()
    frame = read_cells(file, ReadOptions(header=True, encoding=None if is_utf8 else encoding))
    frame = frame.rename(columns={name: fold(name) for name in frame if fold(name) in COLUMNS})
    if not {"path", "label"} <= set(frame):
        raise InputError(
            f"{file} has the columns {listing(frame)}, and labels are saved under 'path' and 'label'. "
            "Rename the columns, or leave that file as it is and name another with --labels FILE.csv."
        )
    other_columns = tuple(name for name in frame if name not in COLUMNS)
    frame = frame.reindex(columns=[*COLUMNS, *other_columns]).astype(object).fillna("")
    frame["label"] = _labels(frame["label"], classes)
    rows: dict[str, Row] = {}
    for position, (path, label, split, status, digest, *others) in enumerate(frame.to_numpy().tolist()):
        if not path:
            raise cell_error(frame["path"], position, "names no picture. Fill it in, or delete the row.")
        if split and fold(split) not in PART_OF_NAME:
            raise cell_error(frame["split"], position, "is neither train nor test. Correct it, or empty it.")
        split = split and SPLIT_OF_PART[PART_OF_NAME[fold(split)]]
        status = _status(frame, position, label) if status else ""
        row = Row(_normal_path(path, file.parent), label, split, status, digest, tuple(others))
        if rows.setdefault(row.path, row).label != row.label:
            problem = f"is listed above too, with the label {rows[row.path].label!r}. Delete one of the rows."
            raise cell_error(frame["path"], position, problem)
    return rows, other_columns


@lru_cache(maxsize=4096)
def _way(start: Path, end: str, current: Path) -> str:
    start, goal = current / start, current / end
    try:
        way = os.path.relpath(goal, start)
        if way.startswith(os.pardir):
            # Above a link lies the folder of its target.
            way = os.path.relpath(goal.resolve(), start.resolve())
    except ValueError:  # On another drive of Windows.
        return goal.as_posix()
    return way.replace(os.sep, "/")


def _labels(cells: pd.Series, classes: Sequence[str]) -> list[str]:
    labels = [cell[1:] if cell.startswith("'") and _FORMULA.match(cell[1:]) else cell for cell in cells.tolist()]
    spelling = unify_labels([label for label in labels if label], classes)
    return [spelling.get(label, "") for label in labels]


def _status(frame: pd.DataFrame, position: int, label: str) -> Status:
    status = fold(frame["status"].iloc[position])
    if status not in get_args(Status):
        problem = "is not skipped, excluded or kept. Correct it, or, if the column is your own, rename the column."
        raise cell_error(frame["status"], position, problem)
    if status == "excluded" and label:
        raise cell_error(frame["status"], position, f"stands beside the label {label!r}. Empty one of the two.")
    # A label that was typed in ends a skip, and one that was deleted is no longer kept.
    if status == ("skipped" if label else "kept"):
        return ""
    return cast(Status, status)


def _normal_path(written: str, folder: Path) -> str:
    if os.path.isabs(written):  # noqa: PTH117
        return path_from(folder, written)
    return posixpath.normpath(written.replace("\\", "/"))


def _line(cells: Sequence[str]) -> str:
    buffer = io.StringIO()
    csv.writer(buffer, lineterminator="\n").writerow(cells)
    return buffer.getvalue()
