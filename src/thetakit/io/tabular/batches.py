"""A large table file as a series of small ones, so that predicting from it takes constant memory."""

import io
import os
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import IO, Any

import pandas as pd

from thetakit.core.errors import InputError
from thetakit.io.tabular.cells import WORKBOOK_SIGNATURES, cells_of, open_bytes
from thetakit.io.tabular.delimited import as_text
from thetakit.io.tabular.libsvm import is_libsvm
from thetakit.io.tabular.parquet import open_parquet

_CHARACTERS_A_BATCH = 2**23
_MOST_LINES_A_CELL = 10_000


def table_batches(
    data: Any, encoding: str | None, sheet: str | None, header: bool | None
) -> Iterator[pd.DataFrame] | None:
    """Cells as `read_cells` gives them. None for a table that is small, or in a format that is read whole."""
    if not isinstance(data, str | os.PathLike) or sheet is not None:
        return None
    if parquet := open_parquet(data):
        return (cells.set_axis(numbers) for numbers, cells in parquet.batches(parquet.pieces))
    if not Path(data).is_file() or Path(data).stat().st_size <= _CHARACTERS_A_BATCH:
        return None
    with open_bytes(data) as stream:
        start = stream.peek(4096)[:4096]
    return None if start[:4] in WORKBOOK_SIGNATURES or is_libsvm(start) else _text_batches(data, encoding, header)


def _text_batches(path: Any, encoding: str | None, header: bool | None) -> Iterator[pd.DataFrame]:
    with open_bytes(path) as stream, as_text(stream, str(path), encoding) as text:
        block = _whole_rows(text)
        first = _cells(block, str(path), header)
        columns, attrs = first.columns, dict(first.attrs)
        names = _header_line(block, first)
        # `_cells` numbers the rows of each block from 1.
        before = first.index[-1] + _empty_lines_at_end(block) - bool(names)
        yield first
        while block := _whole_rows(text):
            if block.strip():
                cells = _cells(names + block, f"{path}, counting from row {before + 1}", attrs["header"])
                cells = cells.reindex(columns=columns) if cells.columns.isin(columns).all() else cells
                cells.index += before
                cells.attrs = attrs | {"decimal": attrs["decimal"] or cells.attrs["decimal"]}
                before = cells.index[-1] - bool(names)
                yield cells
            before += _empty_lines_at_end(block)


def _whole_rows(text: IO[str]) -> str:
    lines = [text.read(_CHARACTERS_A_BATCH) + text.readline(_CHARACTERS_A_BATCH)]
    quoted = lines[0].count('"') % 2
    for line in islice(iter(text.readline, ""), _MOST_LINES_A_CELL) if quoted else ():
        lines.append(line)
        if line.count('"') % 2:
            break
    return "".join(lines)


def _cells(block: str, name: str, header: bool | None) -> pd.DataFrame:
    return cells_of(io.BufferedReader(io.BytesIO(block.encode())), name, None, None, header)


def _header_line(block: str, cells: pd.DataFrame) -> str:
    if not cells.attrs["header"]:
        return ""
    above = block.split("\n", cells.index[0] - 1)[:-1]
    if any(line.count('"') % 2 for line in above):
        raise InputError(f"{cells.attrs['source']} is large, and has a line break inside its header. Remove that.")
    return next(line for line in reversed(above) if line.strip(' \t,;|"')) + "\n"


def _empty_lines_at_end(block: str) -> int:
    return max(0, block[len(block.rstrip(" \t\n,;|")) :].count("\n") - 1)
