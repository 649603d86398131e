"""Any usual table as a frame of uninterpreted cells, indexed by the row number that a person would look for."""

import datetime
import gzip
import io
import re
import sys
import unicodedata
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import IO, Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from thetakit.core.errors import InputError, listing, unknown_name
from thetakit.core.progress import say
from thetakit.data.columns import NOT_A_VALUE, decimal_mark, fold
from thetakit.io.options import ReadOptions

_HEAD_ROWS = 60
_BLANKS = " \t\n\r\x00\u00a0\u200b\u202f\u3000\ufeff"
_NUMBER_OR_DATE = re.compile(r"[-+]?[.,]?\d[\d.,/:\- T]*(e[-+]?\d+)?Z?", re.IGNORECASE)
WORKBOOK_SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


def read_cells(
    source: str | PathLike[str],
    options: ReadOptions | None = None,
    *,
    encoding: str | None = None,
    sheet: str | None = None,
    header: bool | None = None,
) -> pd.DataFrame:
    """Read delimited text (gzipped too), a workbook or Parquet; "-" is standard input.

    Text is stripped and an empty cell is missing; Parquet keeps its types. Without a header the columns are named
    column0, column1 and so on. `attrs` holds "source" for messages, "header" and the file's "decimal" mark, if known.
    """
    options = options or ReadOptions(encoding, sheet, header)
    with open_bytes(source) as stream:
        return cells_of(stream, source_name(source), options.encoding, options.sheet, options.header)


def source_name(source: str | PathLike[str]) -> str:
    return "standard input" if str(source) == "-" else str(source)


def cells_of(stream: Any, name: str, encoding: str | None, sheet: str | None, header: bool | None) -> pd.DataFrame:
    """`read_cells` for a stream that `open_bytes` gave."""
    signature = stream.peek(4)[:4]
    is_workbook = signature in WORKBOOK_SIGNATURES
    if sheet is not None and not is_workbook:
        raise InputError(f"{name} is not a workbook, so --sheet does not apply. Leave it out.")
    if encoding is not None and (is_workbook or signature == b"PAR1"):
        say(f"{name} states its own encoding, so --encoding does not apply to it.")
    if signature == b"PAR1":
        frame = _read_parquet(stream, name)
    elif is_workbook:
        frame = _find_table(_read_sheet(stream, name, sheet), name, header)
    else:
        from thetakit.io.tabular.delimited import read_delimited

        frame = _find_table(read_delimited(stream, name, encoding), name, header)
    if frame.empty:
        raise InputError(f"{name} has no rows of data. Check that it was saved in full.")
    frame.attrs = {
        "header": True,
        **frame.attrs,
        "source": name,
        "decimal": decimal_mark(pa.array(c) for _, c in frame.head(1000).items() if c.dtype == "str"),
    }
    return frame


def find_column(frame: pd.DataFrame, name: str) -> str:
    """The frame's spelling of the column `name`, whatever its letter case."""
    matches = [name] if name in frame.columns else [column for column in frame.columns if fold(column) == fold(name)]
    if len(matches) == 1:
        return matches[0]
    unnamed = ""
    if not frame.attrs.get("header", True) and len(frame):
        last = f"the last, {frame.columns[-1]}, starts with {str(frame.iat[0, -1])[:40]!r}"
        unnamed = f" No header was found, so the columns are numbered: {last}."
    raise InputError(
        f"{frame.attrs.get('source', 'The table')}: {unknown_name('column', name, frame.columns)}{unnamed}"
    )


@contextmanager
def open_bytes(source: str | PathLike[str]) -> Iterator[Any]:
    """The file or pipe as a stream that can `peek`, unzipped if it was gzipped."""
    stream: Any
    try:
        piped = str(source) == "-"
        stream = io.BufferedReader(io.BytesIO(sys.stdin.buffer.read())) if piped else Path(source).open("rb")  # noqa: SIM115
    except OSError as error:
        raise InputError(f"{source} cannot be opened: {error.strerror}. Give the path of a table file.") from None
    with stream:
        try:
            yield gzip.GzipFile(fileobj=stream) if stream.peek(2)[:2] == b"\x1f\x8b" else stream
        except (EOFError, gzip.BadGzipFile, zlib.error) as error:
            raise InputError(f"{source} is a damaged gzip file ({error}). Copy or download it again.") from None


def _read_parquet(stream: IO[bytes], name: str) -> pd.DataFrame:
    import pyarrow.parquet as pq

    try:
        table = pq.ParquetFile(pa.BufferReader(stream.read())).read()
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"{name} is a damaged Parquet file ({error}). Copy or export it again.") from None
    frame = parquet_cells(table, name)
    frame.index += 1
    return frame


def parquet_cells(table: pa.Table, name: str) -> pd.DataFrame:
    columns = {
        column: _stripped(cells) if cells.type in (pa.string(), pa.large_string()) else cells
        for column, cells in zip(_column_names(table.column_names, name), table.columns, strict=True)
        if not column.startswith("__index_level_")
    }
    return pa.table(columns).to_pandas()


def _read_sheet(stream: IO[bytes], name: str, sheet: str | None) -> pa.Table:
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        workbook = CalamineWorkbook.from_filelike(io.BytesIO(stream.read()))
        by_folded = {fold(title): title for title in workbook.sheet_names}
        if sheet is not None and fold(sheet) not in by_folded:
            raise InputError(f"{name}: {unknown_name('sheet', sheet, workbook.sheet_names)}")
        sheets = map(workbook.get_sheet_by_name, workbook.sheet_names if sheet is None else [by_folded[fold(sheet)]])
        # A sheet of one column is usually notes.
        chosen = max(sheets, key=lambda candidate: candidate.width > 1 and candidate.height > 1)
        rows = chosen.to_python(skip_empty_area=False)
    except CalamineError as error:
        raise InputError(f"{name} is not a readable workbook ({error}). Unzip it, or save it as xlsx or CSV.") from None
    if sheet is None and len(workbook.sheet_names) > 1:
        say(f"Reading the sheet {chosen.name!r} of {listing(workbook.sheet_names)}; --sheet picks another.")
    return pa.table({f"c{at}": list(map(_as_text, cells)) for at, cells in enumerate(zip(*rows, strict=True))})


def _as_text(cell: object) -> str:
    if isinstance(cell, datetime.datetime):
        return cell.isoformat(" ")
    return repr(cell).removesuffix(".0") if isinstance(cell, float) else str(cell)


def _stripped(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    cells = pc.utf8_trim(cells, _BLANKS)
    empty = pc.equal(cells, "")
    return pc.if_else(empty, None, cells) if pc.any(empty).as_py() else cells


def _find_table(grid: pa.Table, name: str, header: bool | None) -> pd.DataFrame:
    """Drop what surrounds the table in a grid of strings: titles, empty rows and empty unnamed columns."""
    lengths, filled = np.zeros((2, grid.num_rows), np.int32)
    columns = [_stripped(cells) for cells in grid.columns]
    for raw, cells in zip(grid.columns, columns, strict=True):
        lengths += raw.is_valid().to_numpy()
        filled += cells.is_valid().to_numpy()
    rows = np.flatnonzero(filled)
    if not len(rows):
        raise InputError(f"{name} is empty. Check that it was saved in full.")
    grid, top = pa.table(columns, names=grid.column_names), rows[:_HEAD_ROWS]
    head = [list(row.values()) for row in grid.slice(0, top[-1] + 1).take(top).to_pylist()]
    start, header = _locate_header(head, lengths[top], filled[top], header)
    names = head[start] if header else [None] * grid.num_columns
    if start:
        say(f"{name}: the table starts at row {rows[start] + 1}; the text above it was skipped.")
    width = lengths[rows[start]] if header else np.bincount(lengths[top]).argmax()
    # A separator that ends the header line alone adds no column.
    while header and names[width - 1] is None and width > np.median(lengths[top[start:]]):
        width -= 1
    rows = rows[start + header :]
    ragged = lengths[rows] < width
    for cells in columns[width:]:
        ragged |= cells.is_valid().to_numpy()[rows]
    if ragged.any():
        row = rows[ragged.argmax()]
        raise InputError(
            f"{name}, row {row + 1} has {lengths[row]} cells where the table has {width} columns. Complete or remove "
            "the row, and put quotes round text with a separator in it."
        )
    unbroken = len(rows) and rows[-1] - rows[0] + 1 == len(rows)
    body = grid.slice(rows[0], len(rows)) if unbroken else grid.take(rows)
    kept = [
        at for at in range(width) if names[at] or body[at].null_count < len(rows) or not (header or at == width - 1)
    ]
    frame = body.select(kept).rename_columns(_column_names([names[at] for at in kept], name)).to_pandas()
    frame.index = pd.RangeIndex(rows[0] + 1, rows[-1] + 2) if unbroken else pd.Index(rows + 1)
    frame.attrs["header"] = header
    return frame


def _locate_header(
    head: list[list[Any]], lengths: np.ndarray, filled: np.ndarray, header: bool | None
) -> tuple[int, bool]:
    """The table's first row among `head`, and whether it holds names."""
    # A title fills few of the columns; a header fills them all, but perhaps for an index.
    usual = int(np.median(filled[len(filled) // 2 :]))
    unnamed_index = np.array([row[0] is None and head[-1][0] is not None for row in head])
    start = int(np.argmax((filled + unnamed_index >= usual) | (filled > max(2, 0.6 * usual))))
    if header is None:
        header = _looks_like_names(head[start], head[start + 1 :])
    if not header:
        # With no header to mark the start, a thin row may be data with gaps.
        start = int(np.argmax((lengths >= lengths[start]) & (filled >= min(usual, 2))))
    return start, header


def _looks_like_names(first: list[str | None], rest: list[list[str | None]]) -> bool:
    cells = [cell for cell in first if cell]
    if len(cells) > 2 and cells[:-1] == [str(number) for number in range(len(cells) - 1)]:
        return True  # What pandas writes for unnamed columns.
    for_data = recurring = 0
    for at, cell in enumerate(first):
        if cell is None or fold(cell) in NOT_A_VALUE:
            continue
        below = [text for row in rest if (text := row[at]) and fold(text) not in NOT_A_VALUE]
        if _NUMBER_OR_DATE.fullmatch(cell):
            for_data += 1
        elif cell in below:
            recurring += 1
        elif sum(bool(_NUMBER_OR_DATE.fullmatch(text)) for text in below) > 0.8 * len(below):
            return True
    return not (for_data or recurring)


def _column_names(names: list[Any], source: str) -> list[str]:
    names = [
        " ".join(unicodedata.normalize("NFC", text).split()) if text else f"column{at}" for at, text in enumerate(names)
    ]
    repeated = pd.Index(names)[pd.Index(names).duplicated()]
    if len(repeated):
        raise InputError(f"{source} has more than one column named {listing(repeated.unique())}. Rename or remove one.")
    return names
