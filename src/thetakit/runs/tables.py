"""Writing a table in the format that its name says. Text stays text when a spreadsheet opens it."""

import bz2
import csv
import gzip
import lzma
import re
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path
from typing import Any, TextIO

import pandas as pd

from thetakit.core.errors import InputError
from thetakit.runs.output import check_output_file, replacing, reserved_file

_COMPRESSORS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
_SEPARATORS = {".csv": ",", ".txt": ",", "": ",", ".tsv": "\t"}
_PARQUET = (".parquet", ".pq")
# What a spreadsheet would run as a formula; a signed number is harmless.
_FORMULA = re.compile(r"(?![+-]\d*\.?\d+([eE][+-]?\d+)?\Z)[=+\-@\t\r]")


def reserved_table(path: Path | None, overwrite: bool, inputs: Iterable[object] = ()) -> AbstractContextManager[None]:
    """`reserved_file` for a table, whose name must also give its format."""
    if path is not None and path.suffix.lower() not in _PARQUET and _text_suffix(path) not in _SEPARATORS:
        check_output_file(path, True, inputs)
        raise InputError(f"Cannot write a table as {path.name}. End the name in .csv, .tsv, .csv.gz or .parquet.")
    return reserved_file(path, overwrite, inputs)


def write_table(frames: pd.DataFrame | Iterable[pd.DataFrame], destination: Path | TextIO) -> int:
    """Write the frames one below another; to a stream, as CSV. Returns the number of rows."""
    frames = [frames] if isinstance(frames, pd.DataFrame) else frames
    if not isinstance(destination, Path):
        return _write_text(frames, destination, ",")
    with replacing(destination) as draft:
        if destination.suffix.lower() in _PARQUET:
            return _write_parquet(frames, draft)
        opener = _COMPRESSORS.get(destination.suffix.lower(), open)
        with opener(draft, "wt", encoding="utf-8", errors="backslashreplace", newline="") as file:
            return _write_text(frames, file, _SEPARATORS[_text_suffix(destination)])


def _text_suffix(path: Path) -> str:
    return (path.with_suffix("") if path.suffix.lower() in _COMPRESSORS else path).suffix.lower()


def _write_text(frames: Iterable[pd.DataFrame], file: TextIO, separator: str) -> int:
    rows = 0
    for number, frame in enumerate(frames):
        safe = frame.copy(deep=False)
        for name in frame.select_dtypes(exclude=["number", "bool", "datetime"]):
            safe[name] = frame[name].map(_as_text, na_action="ignore")
        write = partial(safe.rename(columns=_as_text).to_csv, sep=separator, index=False, header=not number)
        text = write(lineterminator="\n")
        # Before Python 3.13, csv leaves a carriage return unquoted, and a spreadsheet starts a new row there.
        file.write(write(lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC) if "\r" in text else text)
        rows += len(frame)
    return rows


def _write_parquet(frames: Iterable[pd.DataFrame], path: Path) -> int:
    import pyarrow as pa
    from pyarrow import parquet

    writer, rows = None, 0
    try:
        for frame in frames:
            table = pa.Table.from_pandas(_encodable(frame), preserve_index=False)
            if writer is None:
                # A column that is empty in the first batch may hold text in a later one.
                columns = [
                    (field.name, pa.string() if field.type == pa.null() else field.type) for field in table.schema
                ]
                writer = parquet.ParquetWriter(path, pa.schema(columns))
            writer.write_table(table.cast(writer.schema))
            rows += len(frame)
    finally:
        if writer is not None:
            writer.close()
    return rows


def _encodable(frame: pd.DataFrame) -> pd.DataFrame:
    """With the stray bytes of file names that are not UTF-8 spelt out."""

    def spelt_out(cell: object) -> object:
        return cell.encode(errors="backslashreplace").decode() if isinstance(cell, str) else cell

    loose = [name for name, dtype in frame.dtypes.items() if pd.api.types.is_object_dtype(dtype)]
    return frame.assign(**{name: pd.Series(map(spelt_out, frame[name]), frame.index, object) for name in loose})


def _as_text(cell: object) -> object:
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell
