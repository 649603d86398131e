"""A Parquet file, or a folder of them, read a batch of rows at a time."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, TYPE_CHECKING
from urllib.parse import unquote

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from thetakit.core.errors import InputError, listing
from thetakit.core.exhaustion import raise_if_out_of_memory
from thetakit.core.progress import say
from thetakit.data.dataset import TRAIN
from thetakit.io.naming import part_in
from thetakit.io.tabular._formats import refuse_versioned_table
from thetakit.io.tabular._grid import column_names, stripped

if TYPE_CHECKING:
    from pyarrow.parquet import ParquetFile

_SUFFIXES = (".parquet", ".parq", ".pq")
_CELLS_A_BATCH = 2_000_000
_NO_PARTITION = "__HIVE_DEFAULT_PARTITION__"
# Longer binary values are pictures or documents, and no labels or ids.
_LONGEST_BINARY_LABEL = 64


@dataclass(frozen=True)
class Piece:
    """A row group."""

    path: Path
    group: int
    # The rows before it in its file, and in all the files.
    first_in_file: int
    first: int
    # The columns that folders such as year=2024 stand for.
    partition: dict[str, str | None]


@dataclass(frozen=True)
class ParquetTable:
    name: str
    pieces: list[Piece]
    rows: int
    columns: int

    @property
    def bytes_in_memory(self) -> int:
        return 8 * self.rows * self.columns

    def batches(
        self, pieces: Sequence[Piece], keep: Callable[[np.ndarray], np.ndarray] | None = None
    ) -> Iterator[tuple[np.ndarray, pd.DataFrame]]:
        """Row numbers in the whole table, from 1, and those rows' cells. `keep` picks rows by their numbers."""
        for piece in pieces:
            with _opened(piece.path) as file:
                done = 0
                for batch in file.iter_batches(max(1000, _CELLS_A_BATCH // self.columns), row_groups=[piece.group]):
                    places, done = done + 1 + np.arange(len(batch)), done + len(batch)
                    if keep is not None:
                        kept = keep(piece.first + places)
                        batch, places = batch.filter(kept), places[kept]
                    if not len(batch):
                        continue
                    table = pa.Table.from_batches([batch])
                    for name, value in piece.partition.items():
                        if name not in table.column_names:
                            table = table.append_column(name, pa.repeat(pa.scalar(value, pa.string()), len(table)))
                    frame = parquet_cells(table, str(piece.path)).set_axis(piece.first_in_file + places)
                    frame.attrs = {"header": True, "source": str(piece.path)}
                    yield piece.first + places, frame

    def joined(self, batches: Sequence[tuple[np.ndarray, pd.DataFrame]]) -> pd.DataFrame:
        frame = pd.concat([frame.set_axis(numbers) for numbers, frame in batches])
        frame.attrs = {"header": True, "source": self.name}
        return frame


def read_parquet(stream: IO[bytes], name: str) -> pd.DataFrame:
    with _reporting_damage(name):
        table = _parquet_file(pa.BufferReader(stream.read())).read()
    frame = parquet_cells(table, name)
    frame.index += 1
    frame.attrs = {"header": True, "source": name}
    return frame


def parquet_cells(table: pa.Table, name: str) -> pd.DataFrame:
    """The table with its types, and with text as in any other file."""
    columns = {}
    for title, cells in zip(column_names(table.column_names, name), table.columns, strict=True):
        if not title.startswith("__index_level_"):
            columns[title] = _plain(cells)
        # This is pandas's unnamed index: row numbers, unless it holds times.
        elif pa.types.is_temporal(cells.type) or getattr(cells.type, "extension_name", "") == "pandas.period":
            columns[title if "index" in table.column_names or "index" in columns else "index"] = cells
    frame = pa.table(columns).to_pandas()
    for title, cells in columns.items():
        if pa.types.is_integer(cells.type) and cells.null_count and frame[title].abs().max() >= 2**53:
            # As floats, which pandas makes of whole numbers with a missing value, large ids would merge.
            frame[title] = pd.array(cells.to_pylist(), "UInt64" if cells.type == pa.uint64() else "Int64")
    return frame


def open_parquet(data: object) -> ParquetTable | None:
    """None unless `data` is the path of a Parquet file or of a folder."""
    if not isinstance(data, str | os.PathLike):
        return None
    root = Path(data)
    if root.is_dir():
        paths = _parts_in(root)
    elif root.is_file() and _starts_as_parquet(root):
        paths = [root]
    else:
        return None
    pieces, rows, columns = [], 0, None
    for path in paths:
        folders = (name.partition("=") for name in path.relative_to(root).parts[:-1] if "=" in name)
        partition = {unquote(name): None if value == _NO_PARTITION else unquote(value) for name, _, value in folders}
        with _opened(path) as file:
            names = {name for name in (*file.schema_arrow.names, *partition) if not name.startswith("__index_level_")}
            sizes = [file.metadata.row_group(group).num_rows for group in range(file.num_row_groups)]
        if odd := names ^ (columns := columns or names):
            raise InputError(f"{path} and {paths[0]} differ in the columns {listing(sorted(odd))}. Give them the same.")
        firsts = np.cumsum([0, *sizes]).tolist()
        pieces += [Piece(path, group, firsts[group], rows + firsts[group], partition) for group in range(len(sizes))]
        rows += firsts[-1]
    if not rows or not columns:
        raise InputError(f"{root} has no rows of data. Check that it was saved in full.")
    return ParquetTable(str(root), pieces, rows, len(columns))


def _parts_in(root: Path) -> list[Path]:
    names = sorted(path.relative_to(root) for path in root.rglob("*") if path.is_file())
    names = [name for name in names if not any(part.startswith((".", "_")) for part in name.parts)]
    # Hive and Impala give their files no suffix.
    parts = [name for name in names if name.suffix.lower() in _SUFFIXES]
    parts = parts or [name for name in names if not name.suffix and _starts_as_parquet(root / name)]
    paths = [root / name for name in parts]
    refuse_versioned_table(root, paths)
    if not parts:
        held = f" It holds {listing(names, 4)}." if names else ""
        raise InputError(f"{root} is a folder without Parquet files.{held} Give a table file, or a folder of .parquet.")
    # A partition such as split=train becomes a column, and is not lost.
    sides = {part_in(re.sub("=[^/]*", "", name.as_posix())): name for name in reversed(parts)}
    if TRAIN in sides and (held_out := [name for side, name in sides.items() if side not in (TRAIN, None)]):
        raise InputError(
            f"{root} holds a split of its own, in {listing([sides[TRAIN], held_out[0]])}, which would be lost. "
            "Give the training rows as the data, and the test rows with --test."
        )
    if unused := sorted(set(names) - set(parts)):
        say(f"{root}: only the Parquet files were read, and not {listing(unused, 4)}.")
    return paths


def _plain(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    if getattr(cells.type, "extension_name", "") == "arrow.uuid":
        return pa.chunked_array([[None if cell is None else str(cell) for cell in cells.to_pylist()]], pa.string())
    if pa.types.is_decimal(cells.type):
        # Whole numbers of any length stay exact as text.
        return cells.cast(pa.string()).cast(pa.float64()) if cells.type.scale > 0 else cells.cast(pa.string())
    if pa.types.is_dictionary(cells.type) and _is_binary(cells.type.value_type):
        cells = cells.cast(cells.type.value_type)
    if _is_binary(cells.type):
        cells = _binary_as_text(cells.cast(pa.large_binary()))
    if cells.type in (pa.string(), pa.large_string(), pa.string_view()):
        return stripped(cells.cast(pa.large_string()))
    return cells


def _is_binary(kind: pa.DataType) -> bool:
    return kind in (pa.binary(), pa.large_binary(), pa.binary_view()) or pa.types.is_fixed_size_binary(kind)


def _binary_as_text(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    """Older writers store text as bytes. Short bytes that are no text, such as an id, are spelt in hexadecimal."""
    try:
        return cells.cast(pa.large_string())
    except pa.ArrowInvalid:
        if pc.max(pc.binary_length(cells)).as_py() > _LONGEST_BINARY_LABEL:
            return cells
        return pa.chunked_array([[None if cell is None else cell.hex() for cell in cells.to_pylist()]], pa.string())


def _parquet_file(source: pa.NativeFile) -> "ParquetFile":
    # This import teaches Arrow the periods that pandas writes.
    import pandas.core.arrays.arrow.extension_types  # noqa: F401
    from pyarrow.parquet import ParquetFile

    # In nanoseconds, Spark's timestamps would wrap round after the year 2262.
    return ParquetFile(source, pre_buffer=False, buffer_size=2**16, coerce_int96_timestamp_unit="us")


def _starts_as_parquet(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            return file.read(4) == b"PAR1"
    except OSError as error:
        raise InputError(f"{path} cannot be opened: {error.strerror}.") from None


@contextmanager
def _opened(path: Path) -> Iterator["ParquetFile"]:
    with _reporting_damage(path), pa.OSFile(os.fsencode(path)) as source:
        yield _parquet_file(source)


@contextmanager
def _reporting_damage(path: Path | str) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError) as error:
        raise_if_out_of_memory(error)
        raise InputError(f"{path} is a damaged Parquet file ({error}). Copy or export it again.") from None
