"""Any usual table as a frame of uninterpreted cells, indexed by the row number that a person would look for."""

import gzip
import io
import re
import sys
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from os import PathLike
from pathlib import Path
from typing import cast

import numpy as np
import pandas as pd
import pyarrow as pa

from thetakit.core.checks import check_choice, check_number
from thetakit.core.errors import InputError, listing, unknown_name, warn
from thetakit.core.progress import say
from thetakit.data.columns import blank_missing, decimal_mark, fold, parse_numbers, source_of, strftime_pattern
from thetakit.io.options import ReadOptions
from thetakit.io.tabular._formats import check_text_size, file_format
from thetakit.io.tabular._grid import find_table
from thetakit.io.tabular.parquet import open_parquet, read_parquet

_MARKS = {".": ".", "point": ".", ",": ",", "comma": ","}
_TOTAL = re.compile(r"((grand )?total(e?s|e)?|sum|summe|gesamt|итого|合计|总计|合計):?")
_BYTES_A_READ = 2**22
_MOST_ROWS_SAMPLED, _MOST_COLUMNS_SAMPLED = 1000, 300


def read_cells(source: str | PathLike[str] | pd.DataFrame, options: ReadOptions | None = None) -> pd.DataFrame:
    """Read delimited text (gzipped too), a workbook, Parquet (a file or a folder) or a DataFrame; "-" is stdin.

    Text is stripped and an empty cell is missing; Parquet and DataFrames keep their types, and DataFrames their
    index. Without a header the columns are named column0, column1 and so on. `attrs` tell the parsers of
    `thetakit.data.columns` what is known of the file, and what `options` say.
    """
    options = options or ReadOptions()
    if isinstance(source, pd.DataFrame):
        return with_options(_frame_cells(source, options), options)
    if Path(source).is_dir() and (folder := open_parquet(source)):
        refuse_text_options(folder.name, options)
        return with_options(folder.joined(list(folder.batches(folder.pieces))), options)
    with open_bytes(source) as stream:
        return cells_of(stream, source_name(source), options)


def source_name(source: str | PathLike[str]) -> str:
    return "standard input" if str(source) == "-" else str(source)


def cells_of(stream: io.BufferedReader, name: str, options: ReadOptions, *, empty_rows: bool = False) -> pd.DataFrame:
    """`read_cells` for a stream that `open_bytes` gave. `empty_rows` is as `find_table` takes it."""
    kind = file_format(stream.peek(512)[:512], name)
    if options.sheet is not None and kind != "workbook":
        raise InputError(f"{name} is not a workbook, so --sheet does not apply. Leave it out.")
    if options.encoding is not None and kind != "text":
        say(f"{name} states its own encoding, so --encoding does not apply to it.")
    if kind == "parquet":
        frame = read_parquet(stream, name)
    elif kind == "workbook":
        from thetakit.io.tabular._workbook import read_sheet

        grid, mark = read_sheet(stream, name, options.sheet, _given_mark(options))
        frame = find_table(grid, name, options.header, empty_rows=empty_rows)
        frame.attrs |= {"decimal": mark}
    else:
        from thetakit.io.tabular.delimited import read_delimited

        grid, separator = read_delimited(stream, name, options.encoding)
        frame = find_table(grid, name, options.header, empty_rows=empty_rows)
        frame.attrs |= {"separator": separator}
    if frame.empty:
        raise InputError(f"{name} has no rows of data. Check that it was saved in full.")
    return _without_totals(with_options(frame, options))


def with_options(frame: pd.DataFrame, options: ReadOptions) -> pd.DataFrame:
    """The cells without the values of --missing, and with the `attrs` by which the parsers honour `options`."""
    attrs = dict(frame.attrs)
    if mark := _given_mark(options):
        attrs |= {"decimal": mark, "decimal_given": True}
    elif attrs.get("decimal") is None:
        every = 1 + frame.shape[1] // _MOST_COLUMNS_SAMPLED
        sample = frame.iloc[:_MOST_ROWS_SAMPLED, ::every].select_dtypes("string")
        attrs["decimal"] = decimal_mark(pa.array(column.array) for _, column in sample.items())
    if options.date_format is not None:
        attrs["date_format"] = strftime_pattern(options.date_format)
    if options.latest_year is not None:
        check_number("--latest-year", options.latest_year, at_least=1100, at_most=9999, whole=True)
        attrs["latest_year"] = int(options.latest_year)
    if options.letter_case is not None:
        check_choice("--letter-case", options.letter_case, ("keep", "ignore"))
        attrs["letter_case"] = options.letter_case
    frame = without_missing(frame, options.missing)
    frame.attrs = attrs
    return frame


def without_missing(frame: pd.DataFrame, missing: Sequence[str]) -> pd.DataFrame:
    if not missing:
        return frame.copy(deep=False)
    blanked = pd.concat([blank_missing(cells, missing) for _, cells in frame.items()], axis=1)
    blanked.attrs = frame.attrs
    return blanked


def refuse_text_options(name: str, options: ReadOptions) -> None:
    if (options.encoding, options.sheet, options.header) != (None, None, None):
        raise InputError(
            f"{name} holds Parquet, to which --encoding, --sheet and --header do not apply. Leave them out."
        )


def has_column(frame: pd.DataFrame, name: str | None) -> bool:
    """Whatever its letter case."""
    return name is not None and (name in frame.columns or fold(name) in map(fold, frame.columns))


def find_column(frame: pd.DataFrame, name: str) -> str:
    """The frame's spelling of the column `name`, whatever its letter case."""
    matches = [name] if name in frame.columns else [column for column in frame.columns if fold(column) == fold(name)]
    if len(matches) == 1:
        return matches[0]
    unnamed = ""
    if not frame.attrs.get("header", True) and len(frame):
        last = f"the last, {frame.columns[-1]}, starts with {str(frame.iat[0, -1])[:40]!r}"
        unnamed = f" No header was found, so the columns are numbered: {last}."
    problem = unknown_name("column", name, frame.columns).message
    raise InputError(f"{source_of(frame)}: {problem}{unnamed}")


@contextmanager
def open_bytes(source: str | PathLike[str]) -> Iterator[io.BufferedReader]:
    """The file or pipe as a stream that can `peek`, unzipped if it was gzipped."""
    try:
        piped = str(source) == "-"
        stream = _standard_input() if piped else Path(source).open("rb")  # noqa: SIM115
    except OSError as error:
        raise InputError(f"{source} cannot be opened: {error.strerror}. Give the path of a table file.") from None
    with stream:
        try:
            zipped = stream.peek(2)[:2] == b"\x1f\x8b"
            yield cast(io.BufferedReader, gzip.GzipFile(fileobj=stream) if zipped else stream)
        except (EOFError, gzip.BadGzipFile, zlib.error) as error:
            raise InputError(f"{source} is a damaged gzip file ({error}). Copy or download it again.") from None


def _standard_input() -> io.BufferedReader:
    content = io.BytesIO()
    while block := sys.stdin.buffer.read(_BYTES_A_READ):
        content.write(block)
        check_text_size(content.tell(), source_name("-"))
    content.seek(0)
    return io.BufferedReader(content)


def _given_mark(options: ReadOptions) -> str | None:
    if options.decimal is None:
        return None
    check_choice("--decimal", options.decimal, _MARKS)
    return _MARKS[options.decimal]


def _frame_cells(frame: pd.DataFrame, options: ReadOptions) -> pd.DataFrame:
    if (options.encoding, options.sheet, options.header) != (None, None, None):
        raise InputError("--encoding, --sheet and --header apply to files only. Leave them out.")
    if frame.empty:
        raise InputError("The table has no rows of data.")
    cells = frame.set_axis([str(name) for name in frame.columns], axis=1)
    # The name of a file need not be valid text.
    with suppress(UnicodeError):
        cells = cells.infer_objects()
    if cells.columns.has_duplicates:
        repeated = cells.columns[cells.columns.duplicated()].unique()
        raise InputError(f"The table has more than one column named {listing(repeated)}. Rename or drop one.")
    cells.attrs = {"source": "The table", "header": True}
    return cells


def _without_totals(frame: pd.DataFrame) -> pd.DataFrame:
    """A last row that is labelled as a total, and that some column adds up to, is no sample."""
    if len(frame) < 3 or not frame.attrs.get("untyped"):
        return frame
    if not any(_TOTAL.fullmatch(fold(cell)) for cell in frame.iloc[-1]):
        return frame
    for _, cells in frame.items():
        try:
            values = parse_numbers(cells)[0]
        except InputError:  # It is refused later, if the column is used.
            continue
        if values[-1] and np.isclose(np.nansum(values[:-1]), values[-1], rtol=1e-3):
            warn("total-row", f"{frame.attrs['source']}, row {frame.index[-1]} holds totals, so it was left out.")
            return frame.iloc[:-1]
    return frame
