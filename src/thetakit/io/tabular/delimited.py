"""Delimited text as a grid of strings. DuckDB parses; this module tells it the dialect and keeps the row numbers."""

import codecs
import csv
import io
import itertools
import re
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, NamedTuple

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from thetakit.core.errors import InputError
from thetakit.core.exhaustion import raise_if_out_of_memory
from thetakit.core.machine import memory_bytes
from thetakit.core.scratch import temporary_folder
from thetakit.core.threads import thread_count
from thetakit.io.tabular._formats import check_text_file_size, check_text_size

MAX_COLUMNS = 20_000
MAX_ROW_CHARACTERS = 2**24
_BLOCK = 2**22
_USUAL_ROW_BYTES = 2_000_000
_HEAD_LINES = 200
_LAST_LINE = "end-of-the-table"
_RARELY_QUOTED = ("\t", "|", "::")
_EMPTY_LINE = re.compile(r"\n(?=\n)")
_PADDING = re.compile(r"^[ \t]+(?=\S)|(?<=\S)[ \t]+$|(?<= ) +", re.MULTILINE)
# The csv module has one limit for the whole process, and two threads could each put back the other's.
_FIELD_LIMIT = threading.Lock()


class _Dialect(NamedTuple):
    separator: str
    quote: str
    escape: str


class _Copy(NamedTuple):
    path: Path
    dialect: _Dialect
    width: int
    has_quotes: bool


def read_delimited(stream: IO[bytes], name: str, encoding: str | None) -> tuple[pa.Table, str]:
    """A grid with one row a line, empty lines included, and the separator. A cell past the end of its line is null."""
    check_text_file_size(stream, name)
    with as_text(stream, name, encoding) as text, temporary_folder() as folder:
        # A plain UTF-8 copy gives DuckDB one kind of line end, and a path that is not a pattern or an address.
        copy = _write_copy(text, folder / "table.csv", name)
        return _parse(copy, name), copy.dialect.separator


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


def _write_copy(text: IO[str], copy: Path, name: str) -> _Copy:
    block = _whole_lines(text, name).removeprefix("\ufeff")
    dialect, usual_width, width = _likeliest_dialect(block.split("\n", _HEAD_LINES)[:_HEAD_LINES])
    if width > MAX_COLUMNS:
        raise InputError(f"{name} has {width:,} columns and the limit is {MAX_COLUMNS:,}. Use the libsvm format.")
    quoted, size, quote_uses = False, 0, set[str]()
    with copy.open("w", encoding="utf-8", newline="") as out:
        while block:
            size += len(block)
            check_text_size(size, name)
            if dialect.quote and dialect.quote in block:
                quoted = True
                block = _without_padding_round_quotes(block, dialect)
                if dialect.separator in _RARELY_QUOTED and "joins lines" not in quote_uses:
                    quote_uses |= _quote_uses(block, dialect, usual_width)
            if dialect.separator == " ":
                block = _PADDING.sub("", block)
            # DuckDB skips empty lines, which would shift every row number after them.
            if block.startswith("\n") or "\n\n" in block:
                block = _EMPTY_LINE.sub("\n\u00a0", "\n" + block)[1:]
            out.write(block if block.endswith("\n") else block + "\n")
            block = _whole_lines(text, name)
        # A quote that is never closed swallows this line, which is how we notice it.
        out.write(_LAST_LINE + "\n")
    if quote_uses == {"is text"}:
        return _Copy(copy, _Dialect(dialect.separator, "", ""), width, False)
    return _Copy(copy, dialect, width, quoted)


def _whole_lines(text: IO[str], name: str) -> str:
    block = text.read(_BLOCK)
    room = MAX_ROW_CHARACTERS - len(block.rpartition("\n")[2])
    rest = text.readline(room + 1)
    if len(rest.removesuffix("\n")) > room:
        raise InputError(f"{name} has a row past the limit of {MAX_ROW_CHARACTERS:,} characters. Use Parquet.")
    return block + rest


def _quoted_cell(dialect: _Dialect) -> str:
    quote = dialect.quote
    if dialect.escape == quote:
        return f"{quote}(?:[^{quote}]++|{quote}{quote})*+{quote}"
    return rf"{quote}(?:[^{quote}\\]++|\\.)*+{quote}"


def _without_padding_round_quotes(block: str, dialect: _Dialect) -> str:
    """DuckDB skips one space beside a quote, and a file that is aligned in columns has more."""
    if dialect.separator == " " or not (f"  {dialect.quote}" in block or f"{dialect.quote}  " in block):
        return block
    separator = re.escape(dialect.separator)
    return re.sub(rf"(?m)(?:^|(?<={separator})) *+({_quoted_cell(dialect)}) *+(?={separator}|$)", r"\1", block)


def _quote_uses(block: str, dialect: _Dialect, width: int) -> set[str]:
    """What the quotes in the block do. Plain TSV has no quoting, so there a cell may begin with a quote of its own."""
    uses, quoted_cell = set(), re.compile(_quoted_cell(dialect))
    for line in block.split("\n"):
        if dialect.quote not in line:
            continue
        cells = [cell.strip(" ") for cell in line.split(dialect.separator)]
        if len(cells) != width:
            return {"joins lines"}
        if any(cell.startswith(dialect.quote) and not quoted_cell.fullmatch(cell) for cell in cells):
            uses.add("is text")
    return uses


def _likeliest_dialect(lines: list[str]) -> tuple[_Dialect, int, int]:
    """The dialect under which most lines agree on their number of cells, that number, and the greatest one.

    DuckDB's own sniffer is misled by title lines and decimal commas.
    """
    lines = [line for line in lines if line.strip() and not line.startswith("```")]
    sample = "\n".join(lines)
    best, best_score, best_widths = _Dialect(",", '"', '"'), (len(lines) / 2, 0), (1, 2)
    quotings = [('"', '"'), ('"', "\\"), ("'", "'"), ("", "")]
    for separator, (quote, escape) in itertools.product(("::", "\t", ";", ",", "|", " "), quotings):
        # The first quoting stands for all that the sample cannot tell from it.
        if separator not in sample or ((quote, escape) != quotings[0] and (escape or '"') not in sample):
            continue
        dialect = _Dialect(separator, quote, escape)
        widths = _widths(lines, dialect)
        usual, agreeing = Counter(widths).most_common(1)[0] if widths else (0, 0)
        # Spaces are common inside cells, so they must explain every line, and nothing else may.
        if usual < 2 or (separator == " " and (best_score[1] or agreeing < len(lines))):
            continue
        # A line break inside quotes joins two lines into one row, which is no disagreement.
        score = (len(lines) - (len(widths) - agreeing), 1)
        if score > best_score:
            best, best_score, best_widths = dialect, score, (usual, max(widths))
    return best, *best_widths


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
    with _FIELD_LIMIT:
        widths, usual_limit = [], csv.field_size_limit(2 * MAX_ROW_CHARACTERS)
        try:
            for cells in reader:
                widths.append(len(cells))
        except csv.Error:
            return widths if reader.line_num == len(lines) else []  # The sample may end inside a quoted cell.
        finally:
            csv.field_size_limit(usual_limit)
    return widths


def _parse(copy: _Copy, name: str) -> pa.Table:
    try:
        try:
            grid = _query(copy, _USUAL_ROW_BYTES)
        except duckdb.Error as error:
            if "line size" not in str(error):
                raise
            # DuckDB's buffers grow with the longest row allowed, so only a file that needs it gets the full limit.
            grid = _query(copy, 4 * MAX_ROW_CHARACTERS)
            _check_row_lengths(grid, name)
    except duckdb.Error as error:
        raise_if_out_of_memory(error)
        line = re.search(r"Line: (\d+)", str(error))
        place = f"{name}, row {line[1]}" if line else name
        if "Expected Number of Columns" in str(error):
            raise InputError(f"{place} has too many cells. Put quotes round text with a separator in it.") from None
        if "line size" in str(error):
            raise _row_too_long(place) from None
        if "quote" in str(error).partition("Possible")[0]:
            raise InputError(f"{place} has a quote that is not closed. Close it, or double it.") from None
        raise InputError(f"{place} cannot be read as a table: {str(error).splitlines()[0]}") from None
    if not grid.num_rows or grid[0][-1].as_py() != _LAST_LINE:
        raise InputError(f"{name}, row {grid.num_rows or 1} has a quote that is not closed. Close it, or double it.")
    return grid.slice(0, grid.num_rows - 1)


def _check_row_lengths(grid: pa.Table, name: str) -> None:
    """DuckDB counts bytes, and a row with quotes may run over many lines."""
    lengths = np.sum([pc.utf8_length(cells).fill_null(0).to_numpy() for cells in grid.columns], axis=0)
    if lengths.max() > MAX_ROW_CHARACTERS:
        raise _row_too_long(f"{name}, row {lengths.argmax() + 1}")


def _row_too_long(place: str) -> InputError:
    return InputError(
        f"{place} is past the limit of {MAX_ROW_CHARACTERS:,} characters. Check that its quotes are closed."
    )


def _query(copy: _Copy, row_bytes: int) -> pa.Table:
    query = """FROM read_csv(?, delim = ?, quote = ?, escape = ?, columns = ?, parallel = ?, max_line_size = ?,
        buffer_size = ?, nullstr = chr(30), auto_detect = false, header = false, null_padding = true,
        new_line = '\\n', compression = 'none')"""
    columns = {f"c{position}": "VARCHAR" for position in range(copy.width)}
    buffer_bytes = max(16 * _USUAL_ROW_BYTES, 2 * row_bytes)
    arguments = [str(copy.path), *copy.dialect, columns, not copy.has_quotes, row_bytes, buffer_bytes]
    # Without large buffers, a column may hold only 2 GB of text in each million rows.
    settings = {"threads": thread_count(), "autoinstall_known_extensions": False, "arrow_large_buffer_size": True}
    # DuckDB's own share, but of the memory that the job may use.
    with duckdb.connect(config={**settings, "memory_limit": f"{0.8 * memory_bytes():.0f}B"}) as connection:
        return connection.sql(query, params=arguments).to_arrow_table()
