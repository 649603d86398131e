"""A Parquet file, or a folder of them, read a batch of rows at a time."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np
import pandas as pd
import pyarrow as pa

from thetakit.core.errors import InputError, listing
from thetakit.io.tabular.cells import parquet_cells

_SUFFIXES = (".parquet", ".parq", ".pq")
_CELLS_A_BATCH = 2_000_000
_NO_PARTITION = "__HIVE_DEFAULT_PARTITION__"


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
                    frame.attrs = {"header": True, "source": str(piece.path), "decimal": None}
                    yield piece.first + places, frame

    def joined(self, batches: Sequence[tuple[np.ndarray, pd.DataFrame]]) -> pd.DataFrame:
        frame = pd.concat([frame.set_axis(numbers) for numbers, frame in batches])
        frame.attrs = {"header": True, "source": self.name, "decimal": None}
        return frame


def open_parquet(data: Any) -> ParquetTable | None:
    """None unless `data` is the path of a Parquet file or of a folder."""
    if not isinstance(data, str | os.PathLike):
        return None
    root = Path(data)
    if root.is_dir():
        paths = sorted(path for path in root.rglob("*") if _is_part(path.relative_to(root)) and path.is_file())
        if not paths:
            raise InputError(f"{root} is a folder without Parquet files. Give a table file, or a folder of .parquet.")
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


def _is_part(path: Path) -> bool:
    return path.suffix.lower() in _SUFFIXES and not any(name.startswith((".", "_")) for name in path.parts)


def _starts_as_parquet(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(4) == b"PAR1"


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    import pyarrow.parquet as pq

    try:
        with pa.OSFile(str(path)) as source:
            yield pq.ParquetFile(source, pre_buffer=False, buffer_size=2**16)
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"{path} is a damaged Parquet file ({error}). Copy or export it again.") from None
