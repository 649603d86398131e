"""Finding the table in a grid of text: its header, and what surrounds it."""

import re
import unicodedata
from collections.abc import Sequence

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from thetakit.core.errors import InputError, listing, warn
from thetakit.core.progress import say
from thetakit.data.columns import NOT_A_VALUE, fold, is_unit

Row = list[str | None]

_HEAD_ROWS = 60
_MOST_ROWS_UNDER_HEADER = 3
_BLANKS = " \t\n\r\x00\u00a0\u200b\u202f\u3000\ufeff"
_NUMBER_OR_DATE = re.compile(r"[-+]?[.,]?\d[\d.,/:\- T]*(e[-+]?\d+)?Z?", re.IGNORECASE)
_AMOUNT = re.compile(r"\D{0,4}\d[\d.,/:+\- T]*\D{0,4}")
_FENCE = re.compile(r"(```|~~~)\w*")
_RULE = re.compile(r":?[-=]{3,}:?")


def stripped(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    """Text without the blanks round it, and null where nothing is left."""
    cells = pc.utf8_trim(cells, _BLANKS)
    empty = pc.equal(cells, pa.scalar("", cells.type))
    return pc.if_else(empty, None, cells) if pc.any(empty).as_py() else cells


def column_names(titles: Sequence[str | None], source: str) -> list[str]:
    names = pd.Index(
        " ".join(unicodedata.normalize("NFC", text).split()) if text else f"column{at}"
        for at, text in enumerate(titles)
    )
    if names.has_duplicates:
        repeated = listing(names[names.duplicated()].unique())
        raise InputError(f"{source} has more than one column named {repeated}. Rename or remove one.")
    return list(names)


def find_table(grid: pa.Table, name: str, header: bool | None, *, empty_rows: bool = False) -> pd.DataFrame:
    """Leave out titles, empty rows, rows of units and empty unnamed columns. In `grid`, null is past a line's end.

    `empty_rows` keeps those above the last row of data that have all their cells, so that predictions line up.
    """
    lengths, filled = np.zeros((2, grid.num_rows), np.int32)
    columns = [stripped(cells) for cells in grid.columns]
    for raw, cells in zip(grid.columns, columns, strict=True):
        lengths += raw.is_valid().to_numpy() if raw.null_count else 1
        filled += cells.is_valid().to_numpy() if cells.null_count else 1
    rows = _without_fences(np.flatnonzero(filled), filled, columns)
    if not len(rows):
        raise InputError(f"{name} is empty. Check that it was saved in full.")
    top = rows[:_HEAD_ROWS]
    tops = (cells.slice(0, top[-1] + 1).take(top).to_pylist() for cells in columns)
    head = [list(row) for row in zip(*tops, strict=True)]
    start, header = _locate_header(head, lengths[top], filled[top], header)
    if start:
        say(f"{name}: the table starts at row {rows[start] + 1}; the text above it was skipped.")
    first_row = rows[start]
    above = rows[start - 1] if start else -1
    if header:
        names, skipped = _names_and_rows_below(head[start:], top[start:], name)
        width = lengths[first_row]
        # A separator that ends the header line alone adds no column.
        while names[width - 1] is None and width > np.median(lengths[top[start:]]):
            width -= 1
        above = rows[start + skipped]
        rows = _without_repeated_headers(rows[start + 1 + skipped :], head[start], columns, name)
    else:
        names, width, rows = [None] * len(columns), np.bincount(lengths[top]).argmax(), rows[start:]
    _refuse_ragged_rows(rows, lengths, width, columns, name)
    if lengths.max() == 1 and len(rows):
        # In a file of one column, "" is a row with a missing value, where an empty line is no row.
        quoted = np.flatnonzero(pc.equal(grid.column(0), "").fill_null(False).to_numpy())
        rows = np.union1d(rows, quoted[quoted > first_row])
    if empty_rows and len(rows):
        empty = np.flatnonzero((filled == 0) & (lengths >= width))
        rows = np.union1d(rows, empty[(empty > above) & (empty < rows[-1])])

    unbroken = len(rows) and rows[-1] - rows[0] + 1 == len(rows)
    body = [cells.slice(rows[0], len(rows)) if unbroken else cells.take(rows) for cells in columns[:width]]
    kept = [
        at for at in range(width) if names[at] or body[at].null_count < len(rows) or not (header or at == width - 1)
    ]
    frame = pa.table([body[at] for at in kept], column_names([names[at] for at in kept], name)).to_pandas()
    frame.index = pd.RangeIndex(rows[0] + 1, rows[-1] + 2) if unbroken else pd.Index(rows + 1)
    frame.attrs = {"source": name, "header": header, "untyped": True, "first_row": int(first_row) + 1}
    return frame


def _without_fences(rows: np.ndarray, filled: np.ndarray, columns: list[pa.ChunkedArray]) -> np.ndarray:
    """A table that was copied from a chat or a web page may stand between lines of backticks."""
    ends = {*rows[:1], *rows[-1:]}
    fences = [row for row in ends if filled[row] == 1 and _FENCE.fullmatch(columns[0][row].as_py() or "")]
    return rows[~np.isin(rows, fences)]


def _locate_header(head: list[Row], lengths: np.ndarray, filled: np.ndarray, header: bool | None) -> tuple[int, bool]:
    """The table's first row among `head`, and whether it holds names."""
    # A title fills few of the columns; a header fills them all, but perhaps for an index.
    usual = int(np.median(filled[len(filled) // 2 :]))
    unnamed_index = np.array([row[0] is None and head[-1][0] is not None for row in head])
    start = int(np.argmax((filled + unnamed_index >= usual) | (filled > max(2, 0.6 * usual))))
    if header is None:
        header = _looks_like_names(head[start], head[start + 1 :])
    if not header:
        # With no header to mark the start, a thin row may be data with missing values.
        start = int(np.argmax((lengths >= lengths[start]) & (filled >= min(usual, 2))))
    return start, header


def _looks_like_names(first: Row, rest: list[Row]) -> bool:
    cells = [cell for cell in first if cell]
    if len(cells) > 2 and cells[:-1] == [str(number) for number in range(len(cells) - 1)]:
        return True  # What pandas writes for unnamed columns.
    looks_like_data = False
    for at, cell in enumerate(first):
        if cell is None or fold(cell) in NOT_A_VALUE:
            continue
        if _NUMBER_OR_DATE.fullmatch(cell):
            looks_like_data = True
            continue
        below = _values(rest, at)
        if sum(bool(_NUMBER_OR_DATE.fullmatch(text)) for text in below) > 0.8 * len(below):
            return True
        looks_like_data = looks_like_data or cell in below
    return not looks_like_data


def _values(rows: list[Row], column: int) -> list[str]:
    return [text for row in rows if (text := row[column]) and fold(text) not in NOT_A_VALUE]


def _names_and_rows_below(head: list[Row], rows: np.ndarray, source: str) -> tuple[Row, int]:
    """The columns' names, and how many rows under the first hold units or more names instead of data."""
    names, skipped = list(head[0]), 0
    for row in head[1 : 1 + _MOST_ROWS_UNDER_HEADER]:
        below = head[1 + _MOST_ROWS_UNDER_HEADER :] or head[skipped + 2 :]
        cells = [cell for cell in row if cell]
        if skipped and cells == [row[0]] and not _is_like_data(cells[0], _values(below, 0)):
            # pandas writes the name of the index on a row of its own, below several rows of column names.
            names[0] = row[0]
        elif all(map(_RULE.fullmatch, cells)):
            pass
        elif _holds_units(row, below) or _says_no_units(row, head):
            titles = [title for title in names if title]
            if len(set(titles)) < len(titles):
                names = [" ".join(filter(None, pair)) or None for pair in zip(names, row, strict=True)]
            else:
                place = f"{source}, row {rows[skipped + 1] + 1}"
                warn("units-row", f"{place} holds units or more names ({listing(cells, 4)}), so it was left out.")
        else:
            break
        skipped += 1
    return names, skipped


def _holds_units(row: Row, below: list[Row]) -> bool:
    """Whether the row has words above columns of numbers, and nothing that is like the cells below it."""
    above_numbers = []
    for at, cell in enumerate(row):
        if cell is None or fold(cell) in NOT_A_VALUE:
            continue
        values = _values(below, at)
        if _is_like_data(cell, values):
            return False
        amounts = sum(bool(_AMOUNT.fullmatch(text) or _NUMBER_OR_DATE.fullmatch(text)) for text in values)
        if len(values) > 1 and amounts > 0.9 * len(values):
            above_numbers.append(cell)
    # One stray word may be a slip in a row of data.
    return len(above_numbers) > 1 or any(map(is_unit, above_numbers)) or (bool(above_numbers) and _is_thin(row, below))


def _says_no_units(row: Row, head: list[Row]) -> bool:
    """Dashes alone, unless the table writes its empty rows so."""
    return len(row) > 1 and set(row) == {"-"} and head.count(row) == 1


def _is_thin(row: Row, below: list[Row]) -> bool:
    """Whether the row's one word stands beside columns that are empty only here."""
    others = [at for at, cell in enumerate(row) if cell is None and len(_values(below, at)) == len(below)]
    return bool(others) and sum(cell is not None for cell in row) == 1


def _is_like_data(cell: str, values: list[str]) -> bool:
    def shape(text: str) -> str:
        return re.sub(r"[-+]?\d[\d.,]*", "0", text.casefold())

    # A unit may end in a digit, as m2 does, but a digit that follows no letter starts a number.
    is_amount = re.search(r"(?<![\w^])\d", cell) and not is_unit(cell)
    return bool(is_amount) or shape(cell) in map(shape, values)


def _without_repeated_headers(rows: np.ndarray, header: Row, columns: list[pa.ChunkedArray], name: str) -> np.ndarray:
    """Files that were joined end to end each brought their header."""
    repeats = rows
    named = [(title, cells) for title, cells in zip(header, columns, strict=True) if title]
    if len(named) < 2 or any(_NUMBER_OR_DATE.fullmatch(title) for title, _ in named):
        return rows
    for title, cells in named:
        repeats = repeats[pc.equal(cells, title).fill_null(False).to_numpy()[repeats]]
        if not len(repeats):
            return rows
    say(f"{name}: the header comes again in {len(repeats):,} of the rows, first in row {repeats[0] + 1}; skipped.")
    return np.setdiff1d(rows, repeats)


def _refuse_ragged_rows(
    rows: np.ndarray, lengths: np.ndarray, width: int, columns: list[pa.ChunkedArray], name: str
) -> None:
    ragged = lengths[rows] < width
    for cells in columns[width:]:
        ragged |= cells.is_valid().to_numpy()[rows]
    if ragged.any():
        row = rows[ragged.argmax()]
        content = listing((str(cells[row].as_py() or "")[:40] for cells in columns[: lengths[row]]), 4)
        raise InputError(
            f"{name}, row {row + 1} has {lengths[row]} cells where the table has {width} columns: {content}. Complete "
            "or remove the row, and put quotes round text with a separator in it."
        )
