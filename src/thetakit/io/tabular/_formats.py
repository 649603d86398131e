"""Telling a table file's format from its first bytes, and naming those that we do not read."""

import io
import os
import re
from contextlib import suppress
from pathlib import Path
from typing import IO, Literal

from thetakit.core.errors import InputError

MAX_TEXT_BYTES = 8 * 2**30
_WORKBOOK_SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_EXPORT = "Save the table as CSV or Parquet."
_UNPACK = "Unpack it, or compress the table with gzip."
_NOT_READ = (
    (rb"ARROW1|FEA1", "an Arrow or Feather file", _EXPORT),
    (rb"SQLite format 3\x00", "an SQLite database", _EXPORT),
    (rb"(?s).{8}DUCK.\x00", "a DuckDB database", _EXPORT),
    (rb"ORC[\x00-\x08\x11]", "an ORC file", _EXPORT),
    (rb"Obj\x01", "an Avro file", _EXPORT),
    (rb"\x89HDF", "an HDF5 file", _EXPORT),
    (rb"\x93NUMPY", "a NumPy array", "Save the table as CSV or Parquet, or give the array in Python."),
    (rb"\x80[\x02-\x05]", "a Python pickle", _EXPORT),
    (rb"RD[AX]\d\n|X\n\x00\x00", "an R data file", _EXPORT),
    (rb"\$FL[23]", "an SPSS file", _EXPORT),
    (rb"<stata_dta>|[\x71-\x73][\x01\x02]\x01\x00", "a Stata file", _EXPORT),
    (rb"\x00{12}\xc2\xea\x81\x60|HEADER RECORD\*{7}", "a SAS file", _EXPORT),
    (rb"MATLAB \d\.\d MAT-file", "a MATLAB file", _EXPORT),
    (rb"%PDF-", "a PDF document", _EXPORT),
    (rb"(?i)(\s*%.*\n)*\s*@relation\s", "an ARFF file", _EXPORT),
    (rb'(\xef\xbb\xbf)?\s*(\[\s*)?\{\s*"[^"]*"\s*:', "JSON", _EXPORT),
    (rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype|html|table|\?xml)\b", "a web page or XML", _EXPORT),
    (rb"BZh\d1AY", "compressed with bzip2", _UNPACK),
    (rb"\xfd7zXZ", "compressed with xz", _UNPACK),
    (rb"\x28\xb5\x2f\xfd", "compressed with Zstandard", _UNPACK),
    (rb"7z\xbc\xaf|Rar!\x1a|(?s:.{257})ustar[ \x00]", "an archive", _UNPACK),
    (rb"version https://git-lfs", "a Git LFS pointer to the table", "Fetch the table with `git lfs pull`."),
)
# These keep replaced and deleted rows in their Parquet files, and only their logs tell which rows count.
_VERSIONED_TABLES = {"_delta_log": "a Delta Lake", ".hoodie": "a Hudi", "metadata/*.metadata.json": "an Iceberg"}


def file_format(start: bytes, name: str) -> Literal["parquet", "workbook", "text"]:
    if start.startswith(b"PAR1"):
        return "parquet"
    if start.startswith(_WORKBOOK_SIGNATURES):
        return "workbook"
    for signature, what, fix in _NOT_READ:
        if re.match(signature, start):
            raise InputError(f"{name} is {what}, which thetakit does not read. {fix}")
    return "text"


def check_text_size(size: int, name: str) -> None:
    if size > MAX_TEXT_BYTES:
        raise InputError(f"{name} is over the limit of {MAX_TEXT_BYTES >> 30} GB of text. Use Parquet.")


def check_text_file_size(stream: IO[bytes], name: str) -> None:
    """Before any of it is read. What a pipe or a gzip file holds shows only as it is read."""
    with suppress(io.UnsupportedOperation):
        check_text_size(os.fstat(stream.fileno()).st_size, name)


def refuse_versioned_table(root: Path, files: list[Path]) -> None:
    """Refuse a folder that is such a table, lies inside one, or holds one."""
    folders = {folder for file in files for folder in file.parents if folder.is_relative_to(root)}
    # The data folder of an Iceberg table and a partition lie below the log.
    above = root.resolve()
    while (above.name == "data" or "=" in above.name) and (above := above.parent):
        folders.add(above)
    for folder in sorted(folders):
        for marker, what in _VERSIONED_TABLES.items():
            if next(folder.glob(marker), None) is not None:
                raise InputError(
                    f"{folder} is {what} table, which thetakit does not read: its files also hold rows that were "
                    "replaced or deleted. Export its current version as plain Parquet."
                )
