"""Steps of a series that have no row: filling them with zeros, asking what they stand for, or warning of them."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np
import pandas as pd

from thetakit.core.errors import InputError, listing, warn
from thetakit.core.wording import counted
from thetakit.data.calendar import MAX_SERIES_STEPS, Calendar
from thetakit.data.series import Panel, carried_forward
from thetakit.data.times import time_text

_SHARE_THAT_MATTERS = 0.01
# A few returns may be negative.
_SMALL_COUNT, _LARGE_CHANGE, _MOSTLY = 2, 0.2, 0.9


def with_zeros(panel: Panel, calendar: Calendar, indicators: Collection[str] = ()) -> Panel:
    """With a zero at each absent step, from a series' first row to the last time at which any series has a value.

    In a new row the `indicators` are zero too, and the other inputs are as in the row before.
    """
    positions = calendar.positions(panel.times, panel.owner, sparse=True)
    ticks = calendar.ticks(panel.times)
    to_end = np.rint(ticks[~np.isnan(panel.target)].max() - ticks[panel.firsts]).astype(np.int64) + 1
    lengths = np.maximum(to_end, positions[panel.lasts] + 1)
    if lengths.sum() > MAX_SERIES_STEPS:
        raise InputError(
            f"With zeros at the absent steps there are {lengths.sum():,} values, and the limit is "
            f"{MAX_SERIES_STEPS:,}. Add the rows up over longer steps."
        )
    starts, owner = np.cumsum(lengths) - lengths, np.repeat(np.arange(panel.count), lengths)
    places, steps = starts[panel.owner] + positions, np.arange(lengths.sum())
    before = np.searchsorted(places, steps, side="right") - 1
    absent = steps > places[before]
    values = np.where(absent[:, None], carried_forward(panel.values, panel.owner)[before], panel.values[before])
    values[np.ix_(absent, [name in indicators for name in panel.columns])] = 0
    values[absent, 0] = 0
    times = calendar.later(panel.times, before, steps - places[before], panel.owner)
    filled = replace(panel, times=times, values=values, owner=owner)
    # An absent step after the last value is still to come, and no zero.
    return filled.take(~absent | (steps - starts[owner] < to_end[owner]))


def refuse_gaps_that_may_be_zeros(panel: Panel, calendar: Calendar | None = None) -> None:
    """An export of sales has no row for a day without any. Taken as missing, such days make every forecast too high.

    So where no value is zero, though the values come near it, only the person can say what an absent row means.
    """
    values = panel.observed()
    if (values.target == 0).any() or not _come_near_zero(values):
        return
    try:
        calendar = calendar or Calendar.of(panel.times, panel.owner, sparse=True)
        positions = calendar.positions(panel.times, panel.owner, sparse=True)
    except InputError:
        # Irregular times are refused in their own place, or are too old to matter.
        return
    absent, steps = np.maximum(np.diff(positions) - 1, 0), (positions[panel.lasts] + 1).sum()
    if absent.sum() >= _SHARE_THAT_MATTERS * steps:
        first = int((absent > 0).argmax())
        raise InputError(
            f"{absent.sum():,} of {steps:,} steps of {calendar} have no row, first after "
            f"{_place(panel, first)}, and no row has the value 0. If an absent row means zero, as for a day without "
            "a sale, give --gaps zero. If its value is unknown, give --gaps repeat."
        )


def _come_near_zero(panel: Panel) -> bool:
    """Whether a usual series holds small counts, or amounts that often change by a good part of their size."""
    values = pd.Series(panel.target)
    series = values.groupby(panel.owner)
    are_counts = (values % 1 == 0).all() and series.min().median() <= _SMALL_COUNT
    changes = series.diff().abs().groupby(panel.owner).mean() / series.mean()
    return bool((values > 0).mean() > _MOSTLY and (are_counts or changes.median() >= _LARGE_CHANGE))


def _place(panel: Panel, row: int) -> str:
    series = "" if panel.names is None else f" in {str(panel.names[panel.owner[row]])!r}"
    return f"{time_text(panel.times[row])}{series}"


def warn_of_missing_values(panel: Panel, calendar: Calendar) -> None:
    """`panel` holds observations only."""
    missing = np.diff(calendar.positions(panel.times, panel.owner)) - 1
    if (missing := np.maximum(missing, 0)).any():
        warn(
            "gaps",
            f"There is no value for {counted(missing.sum(), 'step')}; the longest gap is {missing.max():,} after "
            f"{_place(panel, int(missing.argmax()))}. Each counts as the value before it, and is not scored. If an "
            "absent row means zero, give --gaps zero.",
        )
    if gapped := [name for name, column in zip(panel.columns, panel.values.T, strict=True) if np.isnan(column).any()]:
        warn("missing-values", f"The input(s) {listing(gapped)} have empty cells, which take the value before them.")
