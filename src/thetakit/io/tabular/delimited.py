"""Delimited text as a grid of strings. DuckDB parses; this module tells it the dialect and keeps the row numbers."""

import codecs
import csv
import io
import itertools
import re
import tempfile
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, NamedTuple

import duckdb
import pyarrow as pa

from thetakit.core.errors import InputError
from thetakit.core.threads import thread_count

MAX_CHARACTERS = 8 * 2**30
MAX_COLUMNS = 20_000
_BLOCK = 2**22
_HEAD_LINES = 200
_LAST_LINE = "end-of-the-table"
_EMPTY_LINE = re.compile(r"\n(?=\n)")
_PADDING = re.compile(r"^[ \t]+(?=\S)|(?<=\S)[ \t]+$|(?<= ) +", re.MULTILINE)


class _Dialect(NamedTuple):
    separator: str
    quote: str
    escape: str


def read_delimited(stream: IO[bytes], name: str, encoding: str | None) -> pa.Table:
    """One row a line of the file, empty lines included. A cell past the end of its line is null."""
    with as_text(stream, name, encoding) as text, tempfile.TemporaryDirectory() as folder:
        # A plain UTF-8 copy gives DuckDB one kind of line end, and a path that is not a pattern or an address.
        copy = Path(folder, "table.csv")
        return _parse(copy, *_write_copy(text, copy, name), name)


@contextmanager
def as_text(stream: IO[bytes], name: str, encoding: str | None) -> Iterator[IO[str]]:
    try:
        text = io.TextIOWrapper(stream, encoding=codecs.lookup(encoding or "utf-8").name)
    except LookupError:
        raise InputError(f"There is no text encoding {encoding!r}. Try --encoding cp1252, gbk or utf-16.") from None
    try:
        yield text
    except UnicodeError:
        raise InputError(
            f"{name} is not {encoding or 'UTF-8'} text. If it is a table, name its encoding with --encoding "
            "(such as cp1252, gbk, shift_jis or utf-16), or save it as UTF-8."
        ) from None


def _write_copy(text: IO[str], copy: Path, name: str) -> tuple[_Dialect, int, bool]:
    block = _whole_lines(text).removeprefix("\ufeff")
    dialect, width = _likeliest_dialect(block.split("\n", _HEAD_LINES)[:_HEAD_LINES])
    if width > MAX_COLUMNS:
        raise InputError(f"{name} has {width:,} columns and the limit is {MAX_COLUMNS:,}. Use the libsvm format.")
    quoted, size = False, 0
    with copy.open("w", encoding="utf-8", newline="") as out:
        while block:
            size += len(block)
            if size > MAX_CHARACTERS:
                raise InputError(f"{name} is over the limit of {MAX_CHARACTERS >> 30} GB of text. Use Parquet.")
            quoted = quoted or dialect.quote in block
            if dialect.separator == " ":
                block = _PADDING.sub("", block)
            # DuckDB skips empty lines, which would shift every row number after them.
            if block.startswith("\n") or "\n\n" in block:
                block = _EMPTY_LINE.sub("\n\u00a0", "\n" + block)[1:]
            out.write(block if block.endswith("\n") else block + "\n")
            block = _whole_lines(text)
        # A quote that is never closed swallows this line, which is how we notice it.
        out.write(_LAST_LINE + "\n")
    return dialect, width, quoted


def _whole_lines(text: IO[str]) -> str:
    return text.read(_BLOCK) + text.readline(_BLOCK)


def _likeliest_dialect(lines: list[str]) -> tuple[_Dialect, int]:
    """The dialect under which most lines agree on their number of cells, and the widest line under it.

    DuckDB's own sniffer is misled by title lines and decimal commas.
    """
    lines = [line for line in lines if line.strip()]
    best, best_score, widest = _Dialect(",", '"', '"'), (len(lines) / 2, 0), 2
    quotings = [('"', '"'), ('"', "\\"), ("'", "'"), ("", "")]
    for separator, (quote, escape) in itertools.product(("::", "\t", ";", ",", "|", " "), quotings):
        dialect = _Dialect(separator, quote, escape)
        widths = _widths(lines, dialect)
        usual, agreeing = Counter(widths).most_common(1)[0] if widths else (0, 0)
        # Spaces are common inside cells, so they must explain every line, and nothing else may.
        if usual < 2 or (separator == " " and (best_score[1] or agreeing < len(lines))):
            continue
        # A line break inside quotes joins two lines into one row, which is no disagreement.
        score = (len(lines) - (len(widths) - agreeing), 1)
        if score > best_score:
            best, best_score, widest = dialect, score, max(widths)
    return best, widest


def _widths(lines: list[str], dialect: _Dialect) -> list[int]:
    if dialect.separator == " ":
        lines = [_PADDING.sub("", line) for line in lines]
    reader = csv.reader(
        (line.strip(" ").replace(dialect.separator, "\x1f") for line in lines),
        delimiter="\x1f",
        quotechar=dialect.quote or None,
        escapechar="\\" if dialect.escape == "\\" else None,
        skipinitialspace=True,
        strict=True,
    )
    widths = []
    try:
        for cells in reader:
            widths.append(len(cells))
    except csv.Error:
        return widths if reader.line_num == len(lines) else []  # The sample may end inside a quoted cell.
    return widths


def _parse(copy: Path, dialect: _Dialect, width: int, quoted: bool, name: str) -> pa.Table:
    query = """FROM read_csv(?, delim = ?, quote = ?, escape = ?, columns = ?, parallel = ?, nullstr = chr(30),
        auto_detect = false, header = false, null_padding = true, new_line = '\\n', compression = 'none')"""
    columns = {f"c{position}": "VARCHAR" for position in range(width)}
    with duckdb.connect(config={"threads": thread_count(), "autoinstall_known_extensions": False}) as connection:
        try:
            grid = connection.sql(query, params=[str(copy), *dialect, columns, not quoted]).to_arrow_table()
        except duckdb.Error as error:
            line = re.search(r"Line: (\d+)", str(error))
            place = f"{name}, row {line[1]}" if line else name
            if "Expected Number of Columns" in str(error):
                raise InputError(f"{place} has too many cells. Put quotes round text with a separator in it.") from None
            if "quote" in str(error).partition("Possible")[0]:
                raise InputError(f"{place} has a quote that is not closed. Close it, or double it.") from None
            raise InputError(f"{place} cannot be read as a table: {str(error).splitlines()[0]}") from None
    if not grid.num_rows or grid[0][-1].as_py() != _LAST_LINE:
        raise InputError(f"{name}, row {grid.num_rows or 1} has a quote that is not closed. Close it, or double it.")
    return grid.slice(0, grid.num_rows - 1)
