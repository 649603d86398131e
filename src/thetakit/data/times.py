"""Times as a series holds them, and the clocks that show them. Durations are in microseconds."""

import datetime
import re
from zoneinfo import available_timezones

import numpy as np
import pandas as pd

HOUR = 3600e6
DAY = 24 * HOUR
WEEK, YEAR = 7 * DAY, 365.25 * DAY
MONTH = YEAR / 12
UTC_ZONES = (None, "UTC", "+00:00")
# Many zones change their clocks together. Of those, a person knows these.
_WELL_KNOWN_ZONES = (
    *("Europe/Berlin", "Europe/London", "Europe/Athens", "Australia/Sydney", "Australia/Adelaide", "Pacific/Auckland"),
    *("America/New_York", "America/Chicago", "America/Denver", "America/Los_Angeles", "America/Halifax"),
)


def plain_times(times: pd.Index) -> pd.Index:
    """Periods as their starts. Zoned times as the local date if they are a day or more apart."""
    if isinstance(times, pd.PeriodIndex):
        times = times.to_timestamp()
    if not isinstance(times, pd.DatetimeIndex):
        return times
    if times.tz is not None and days_apart(times):
        times = times.tz_localize(None)
    return times.as_unit("us")


def days_apart(times: pd.DatetimeIndex) -> bool:
    distinct = np.unique(microseconds(times))
    return len(distinct) > 1 and bool(np.median(np.diff(distinct)) > 20 * HOUR)


def microseconds(times: pd.Index) -> np.ndarray:
    return times.to_numpy("datetime64[us]").astype(np.int64)


def stored_times(times: pd.Index) -> np.ndarray:
    """As an array, which has no time zone: zoned times are in UTC. `in_zone` is the way back."""
    return times.to_numpy() if zone_of(times) is None else times.to_numpy("datetime64[us]")


def in_zone(times: np.ndarray, zone: str | None) -> pd.Index:
    return pd.Index(times) if zone is None else pd.DatetimeIndex(times).tz_localize("UTC").tz_convert(zone)


def time_text(time: object) -> str:
    return str(time).removesuffix(" 00:00:00").removesuffix(".0")


def zone_of(times: pd.Index) -> str | None:
    """The time zone as text that `tz_convert` takes: its name, or else the last time's offset."""
    if not isinstance(times, pd.DatetimeIndex) or times.tz is None:
        return None
    if not isinstance(times.tz, datetime.timezone) and re.fullmatch(r"[\w/+-]+", str(times.tz)):
        return str(times.tz)
    offset = times.max().strftime("%z")
    return f"{offset[:3]}:{offset[3:5]}"


def is_offset(zone: str | None) -> bool:
    """Whether `zone` only says how far from UTC it is, and nothing of when its clocks change."""
    return zone is not None and zone.startswith(("+", "-"))


def wall_clock(times: pd.DatetimeIndex) -> np.ndarray:
    """What the clocks of their zone show, counted from 1970."""
    return microseconds(times.tz_localize(None))


def utc_offsets(times: pd.DatetimeIndex) -> np.ndarray:
    return wall_clock(times) - microseconds(times)


def zone_with_offsets(times: pd.DatetimeIndex, offsets: np.ndarray) -> str | None:
    """A time zone that is so far from UTC at each of `times`, if there is one."""
    order = np.argsort(microseconds(times))
    changes = np.flatnonzero(np.diff(offsets[order]))[:20]
    # The times on both sides of the first changes rule out nearly every zone.
    telling = order[np.concatenate([changes, changes + 1])]

    def fits(zone: str, rows: np.ndarray) -> bool:
        return np.array_equal(utc_offsets(times[rows].tz_convert(zone)), offsets[rows])

    zones = (*_WELL_KNOWN_ZONES, *sorted(zone for zone in available_timezones() if "/" in zone))
    return next((zone for zone in zones if fits(zone, telling) and fits(zone, order)), None)
