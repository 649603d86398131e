"""Steps of a series that have no row: filling them with zeros, or warning of them."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from thetakit.core.errors import InputError, listing, warn
from thetakit.data.calendar import MAX_SERIES_STEPS, Calendar, time_text
from thetakit.data.series import Panel, carried_forward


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


def warn_of_missing_values(panel: Panel, calendar: Calendar, *, may_be_zeros: bool) -> None:
    """`panel` holds observations only."""
    missing = np.diff(calendar.positions(panel.times, panel.owner)) - 1
    if (missing := np.maximum(missing, 0)).any():
        longest = int(missing.argmax())
        where = "" if panel.names is None else f" in {str(panel.names[panel.owner[longest]])!r}"
        message = (
            f"{missing.sum():,} step(s) have no value; the longest gap is {missing.max():,} after "
            f"{time_text(panel.times[longest])}{where}. Windows repeat the value before a gap, and gaps are not scored."
        )
        if may_be_zeros and (panel.target > 0).all():
            message += (
                " No value is zero, so the absent steps may be zeros, such as days without a sale. If so, the "
                "forecasts are too high: give --gaps zero."
            )
        warn("gaps", message)
    if gapped := [name for name, column in zip(panel.columns, panel.values.T, strict=True) if np.isnan(column).any()]:
        warn("missing-values", f"The input(s) {listing(gapped)} have empty cells, which take the value before them.")
