"""Telling the person what was decided about their columns, where they might not expect it."""

import numpy as np
import pandas as pd

from thetakit.core.errors import listing, warn
from thetakit.core.progress import say
from thetakit.data.columns import DURATION, fold, to_labels
from thetakit.data.schema import Column

_TRAINING_PARTS, _HELD_OUT_PARTS = {"train", "training"}, {"test", "testing", "val", "valid", "validation"}
_READ_AS = {"%": "as a fraction (35% is 0.35)", DURATION: "in seconds"}
_MOST_NAMED = 8


def remark_on_units(columns: list[Column]) -> None:
    units = [
        f"{column.name} {_READ_AS.get(unit, f'in {unit}')}" for column in columns if (unit := column.number_format.unit)
    ]
    if units:
        more = f" and {len(units) - _MOST_NAMED:,} more" if len(units) > _MOST_NAMED else ""
        say(f"Units: {', '.join(units[:_MOST_NAMED])}{more}.")


def remark_on_column(column: Column, values: np.ndarray | pd.Categorical, source: pd.DataFrame) -> None:
    if isinstance(values, pd.Categorical):
        _remark_on_levels(column, source[column.name])
    elif column.kind == "date" and "%y" in (column.date_format or "") and column.latest_year is None:
        first, last = (pd.Timestamp(day, unit="D").year for day in (np.nanmin(values), np.nanmax(values)))
        say(f"The two-digit years of {column.name!r} were read as {first} to {last}; --latest-year changes that.")
    elif column.kind == "number" and "date" in fold(column.name) and _are_day_numbers(values):
        say(f"{column.name!r} seems to hold a spreadsheet's day numbers. They are used as numbers, and not as dates.")


def _are_day_numbers(values: np.ndarray) -> bool:
    return bool(np.nanmin(values) >= 10_000 and np.nanmax(values) < 80_000)


def _remark_on_levels(column: Column, cells: pd.Series) -> None:
    folded = {level.casefold() for level in column.levels}
    if len(folded) < len(column.levels) or len(cells.array.factorize()[1]) > len(column.levels):
        to_labels(cells, report=True)
    if folded & _TRAINING_PARTS and folded & _HELD_OUT_PARTS and folded <= _TRAINING_PARTS | _HELD_OUT_PARTS:
        message = (
            f"{column.name!r} seems to mark a split ({listing(column.levels)}), but the rows were split anew. To keep "
            "it, give the test rows as a file of their own with --test. Otherwise, leave the column out with --drop."
        )
        warn("unused-split", message, column=column.name)
