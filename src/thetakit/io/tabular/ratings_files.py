"""The cells of a log: from one table, a MovieLens folder, a folder with a file a day, a DataFrame or an array."""

import os
from dataclasses import replace
from pathlib import Path
from typing import TypeAlias

import numpy as np
import pandas as pd
from pandas.api.types import is_integer_dtype

from thetakit.core.errors import InputError, listing
from thetakit.core.progress import say
from thetakit.io.options import ReadOptions
from thetakit.io.tabular.cells import read_cells

Source: TypeAlias = str | os.PathLike[str] | pd.DataFrame | np.ndarray
MOVIELENS_FILES = ("ratings.csv", "ratings.dat", "u.data")
_TEXT_ENDINGS = (".csv", ".tsv", ".csv.gz", ".tsv.gz")


def open_table(data: Source, options: ReadOptions) -> pd.DataFrame:
    """--missing is left to the caller, since a rating of 0 may be missing where an id of 0 is not."""
    options = replace(options, missing=())
    if not isinstance(data, str | os.PathLike):
        frame = pd.DataFrame(data)
        named = not is_integer_dtype(frame.columns)
        cells = read_cells(frame if named else frame.rename(columns="column{}".format), options)
        cells.attrs["header"] = named
        return cells
    if not Path(data).is_dir():
        return read_cells(data, options)
    files = sorted(path for path in Path(data).iterdir() if path.is_file() and not path.name.startswith((".", "_")))
    movielens = [path for name in MOVIELENS_FILES for path in files if path.name == name]
    parts = movielens[:1] or [path for path in files if path.name.lower().endswith(_TEXT_ENDINGS)]
    if not parts:
        return read_cells(data, options)
    if unused := [path.name for path in sorted(Path(data).iterdir()) if path not in parts and path.name[0] != "."]:
        say(f"Not used in {data}: {listing(unused, 5)}.")
    return read_cells(parts[0], options) if len(parts) == 1 else _joined(parts, str(data), options)


def _joined(paths: list[Path], source: str, options: ReadOptions) -> pd.DataFrame:
    """One table, whose rows are named FILE:ROW."""
    frames = [read_cells(path, options) for path in paths]
    for path, frame in zip(paths, frames, strict=True):
        if odd := set(frame.columns) ^ set(frames[0].columns):
            raise InputError(
                f"{path} and {paths[0]} differ in the columns {listing(sorted(odd))}, so they are not parts of one "
                "log. Name the file that holds the log, or move the other files out of the folder."
            )
        frame.index = f"{path.name}:" + frame.index.astype(str)
    marks = {frame.attrs.get("decimal") for frame in frames} - {None}
    if len(marks) > 1:
        raise InputError(f"The files in {source} differ in their decimal marks. Save them all in the same way.")
    cells = pd.concat(frames)
    cells.attrs = {**frames[0].attrs, "source": source, "decimal": next(iter(marks), None)}
    say(f"Read the {len(paths):,} files in {source} as one log.")
    return cells
