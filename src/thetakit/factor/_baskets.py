"""A log of events as one basket a user: its distinct items, with their summed strength and their latest time."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from thetakit.core.errors import InputError
from thetakit.core.jit import kernel
from thetakit.factor._rows import Rows

_LARGEST_STRENGTH = 1e15


class Events(NamedTuple):
    """Codes of users and items. `times` is empty where there are none."""

    users: np.ndarray
    items: np.ndarray
    strengths: np.ndarray
    times: np.ndarray

    def take(self, rows: np.ndarray) -> "Events":
        times = self.times[rows] if len(self.times) else self.times
        return Events(self.users[rows], self.items[rows], self.strengths[rows], times)


class Baskets(NamedTuple):
    """User u has items[starts[u] : starts[u + 1]]. `times` is empty where there are none."""

    starts: np.ndarray
    items: np.ndarray
    strengths: np.ndarray
    times: np.ndarray

    @classmethod
    def of(cls, events: Events, user_count: int, item_count: int) -> "Baskets":
        starts, items, strengths = Rows.group(events.users, events.items, events.strengths, user_count)
        times = events.times
        if len(times):
            times = Rows.group(events.users, events.items, times, user_count).values
        size = _merge_repeats(starts, items, strengths, times, item_count)
        return cls(starts, items[:size], strengths[:size], times[:size])

    def events(self) -> Events:
        users = np.repeat(np.arange(len(self.starts) - 1, dtype=np.int32), np.diff(self.starts))
        return Events(users, self.items, self.strengths, self.times)

    def take(self, users: np.ndarray) -> "Baskets":
        """The baskets of `users`, where the code -1 has an empty one."""
        sizes = np.where(users < 0, 0, self.starts[users + 1] - self.starts[users])
        starts = np.concatenate([[0], np.cumsum(sizes)])
        entries = np.repeat(self.starts[users] - starts[:-1], sizes) + np.arange(starts[-1])
        times = self.times[entries] if len(self.times) else self.times
        return Baskets(starts, self.items[entries], self.strengths[entries], times)

    def later_items(self) -> np.ndarray:
        """For each entry, how many items of the same basket have a later time."""
        places = pd.Series(self.times).groupby(self.events().users).rank(method="min", ascending=False)
        return places.to_numpy(np.float32) - 1


def as_strengths(strength: ArrayLike | None, count: int) -> np.ndarray:
    if strength is None:
        return np.ones(count, np.float32)
    given = _one_each(strength, count, "strength")
    numbers = pd.to_numeric(given, errors="coerce").astype(np.float32)
    usable = (numbers >= 0) & (numbers <= _LARGEST_STRENGTH)
    if not usable.all():
        at = int(usable.argmin())
        raise InputError(
            f"The strength at position {at} is {str(given[at])!r}; it must be a number from 0 to "
            f"{_LARGEST_STRENGTH:g}. Leave returns and missing values out."
        )
    return numbers


def as_times(times: ArrayLike | None, count: int) -> np.ndarray:
    """Numbers as they are, and dates as seconds since 1970. Only their order matters."""
    if times is None:
        return np.empty(0)
    given = pd.Series(_one_each(times, count, "time")).infer_objects()
    if given.dtype.kind == "M":
        given = (pd.to_datetime(given, utc=True) - pd.Timestamp(0, tz="UTC")).dt.total_seconds()
    if given.dtype.kind not in "iuf" or not np.isfinite(given).all():
        raise InputError("times must be numbers or datetimes, with none missing. Read text with pandas.to_datetime.")
    return given.to_numpy(float, copy=True)


def _one_each(values: ArrayLike, count: int, what: str) -> np.ndarray:
    array = np.asarray(values)
    if array.shape not in ((count,), (count, 1)):
        raise InputError(f"Give one {what} for each of the {count:,} pairs, not an array of shape {array.shape}.")
    return array.ravel()


@kernel()
def _merge_repeats(
    starts: np.ndarray, items: np.ndarray, strengths: np.ndarray, times: np.ndarray, item_count: int
) -> int:
    """Merge each user's entries for one item, in place, and return how many entries are left."""
    place = np.full(item_count, -1, np.int64)
    size = first = 0
    for user in range(len(starts) - 1):
        stop, starts[user] = starts[user + 1], size
        for entry in range(first, stop):
            item = items[entry]
            if place[item] >= starts[user]:
                strengths[place[item]] += strengths[entry]
                if len(times):
                    times[place[item]] = max(times[place[item]], times[entry])
            else:
                place[item], items[size], strengths[size] = size, item, strengths[entry]
                if len(times):
                    times[size] = times[entry]
                size += 1
        first = stop
    starts[-1] = size
    return size
