"""A large table file as a series of small ones, so that predicting from it takes constant memory."""

import io
import os
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import IO

import pandas as pd

from thetakit.core.errors import ignoring
from thetakit.io.options import ReadOptions
from thetakit.io.tabular._formats import file_format
from thetakit.io.tabular.cells import cells_of, open_bytes, with_options
from thetakit.io.tabular.libsvm import is_libsvm
from thetakit.io.tabular.parquet import open_parquet

_CHARACTERS_A_BATCH = 2**23
_MOST_LINES_A_CELL = 10_000
_EMPTY_CELLS = " \t\n,;|"


def cell_batches(data: object, options: ReadOptions) -> Iterator[pd.DataFrame] | None:
    """Cells as `read_cells` gives them. None for a table that is small, or in a format that is read whole."""
    if not isinstance(data, str | os.PathLike) or options.sheet is not None:
        return None
    if parquet := open_parquet(data):
        return (with_options(cells.set_axis(numbers), options) for numbers, cells in parquet.batches(parquet.pieces))
    if not Path(data).is_file() or Path(data).stat().st_size <= _CHARACTERS_A_BATCH:
        return None
    with open_bytes(data) as stream:
        start = stream.peek(4096)[:4096]
    is_delimited = file_format(start[:512], str(data)) == "text" and not is_libsvm(start)
    return _text_batches(Path(data), options) if is_delimited else None


def _text_batches(path: Path, options: ReadOptions) -> Iterator[pd.DataFrame]:
    from thetakit.io.tabular.delimited import as_text

    with open_bytes(path) as stream, as_text(stream, str(path), options.encoding) as text:
        block = _whole_rows(text)
        first = _cells(block, str(path), options)
        columns, attrs = first.columns, dict(first.attrs)
        # Each block is read below the file's own header, and the rows of units under that.
        heading, heading_rows = _heading(block, first)
        options = replace(options, header=attrs["header"])
        # `_cells` numbers the rows of each block from 1.
        before = first.index[-1] - heading_rows
        yield first
        while (block := _whole_rows(text)).strip(_EMPTY_CELLS):
            with ignoring("units-row") if heading_rows > 1 else nullcontext():
                cells = _cells(heading + block, f"{path}, counting from row {before + 1}", options)
            cells = cells.reindex(columns=columns) if cells.columns.isin(columns).all() else cells
            cells.index += before
            cells.attrs = attrs | {"decimal": attrs["decimal"] or cells.attrs["decimal"]}
            before = cells.index[-1] - heading_rows
            yield cells


def _whole_rows(text: IO[str]) -> str:
    """A block that ends with a row of data, unless the file ends first."""
    from thetakit.io.tabular.delimited import MAX_ROW_CHARACTERS

    # A row past the limit stays in one piece, to be refused.
    following = iter(lambda: text.readline(MAX_ROW_CHARACTERS + 1), "")
    lines = [text.read(_CHARACTERS_A_BATCH) + next(following, "")]
    if lines[0].count('"') % 2:
        for line in islice(following, _MOST_LINES_A_CELL):
            lines.append(line)
            if line.count('"') % 2:
                break
    last = lines[-1].removesuffix("\n").rpartition("\n")[2]
    while not last.strip(_EMPTY_CELLS) and (last := next(following, "")):
        lines.append(last)
    return "".join(lines)


def _cells(block: str, name: str, options: ReadOptions) -> pd.DataFrame:
    stream: io.BufferedReader = io.BufferedReader(io.BytesIO(block.encode()))
    return cells_of(stream, name, replace(options, encoding=None), empty_rows=True)


def _heading(block: str, cells: pd.DataFrame) -> tuple[str, int]:
    """The text from the header up to the first row of data, and its number of rows."""
    rows: list[str] = []
    for line in io.StringIO(block):
        if rows and rows[-1].count('"') % 2:  # A line break inside quotes.
            rows[-1] += line
        elif len(rows) == cells.index[0] - 1:
            break
        else:
            rows.append(line)
    heading = rows[cells.attrs["first_row"] - 1 :]
    return "".join(heading), len(heading)
