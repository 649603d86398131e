"""One or many series, as rows in order of series and time."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from pandas.api.types import is_datetime64_any_dtype, is_numeric_dtype

from thetakit.core.errors import InputError, listing, unknown_name
from thetakit.core.state import Tree
from thetakit.data.calendar import Calendar
from thetakit.data.columns import label_text
from thetakit.data.times import in_zone, plain_times, stored_times, time_text, zone_of


@dataclass(frozen=True, eq=False)
class Panel:
    """A row whose target is NaN is no observation. It may hold inputs that are known ahead."""

    times: pd.Index
    # (rows, columns): the target, then the inputs.
    values: np.ndarray
    columns: Sequence[str]
    # Each row's series, as a position in `names`. Every series has a row.
    owner: np.ndarray
    # None for a lone series without an id.
    names: np.ndarray | None = None
    # Set where it was found from more rows than these.
    calendar: Calendar | None = None
    # Whether the times are only the rows' numbers.
    counted: bool = False

    @classmethod
    def of(cls, times: pd.Index, values: np.ndarray, columns: Sequence[str], ids: ArrayLike | None = None) -> "Panel":
        """From rows in any order."""
        owner, names = (np.zeros(len(times), np.int64), None) if ids is None else _numbered(ids)
        order = np.lexsort((_sortable(times), owner))
        return cls(times[order], values[order], list(columns), owner[order], names)

    def __len__(self) -> int:
        return len(self.times)

    @property
    def target(self) -> np.ndarray:
        return self.values[:, 0]

    @property
    def count(self) -> int:
        """How many series there are."""
        return 1 if self.names is None else len(self.names)

    @cached_property
    def lengths(self) -> np.ndarray:
        return np.bincount(self.owner, minlength=self.count)

    @cached_property
    def firsts(self) -> np.ndarray:
        return np.cumsum(self.lengths) - self.lengths

    @property
    def lasts(self) -> np.ndarray:
        return self.firsts + self.lengths - 1

    @property
    def labels(self) -> np.ndarray:
        """The series' ids as text, under which 7, 7.0 and "7" are one."""
        return np.array([""] if self.names is None else [label_text(name) for name in self.names.tolist()], object)

    def rows_to_end(self) -> np.ndarray:
        """For each row, how many rows of its series follow it."""
        return self.lasts[self.owner] - np.arange(len(self))

    def take(self, rows: np.ndarray) -> "Panel":
        """The rows in a mask, or at increasing positions. A series without any is left out."""
        if len(rows) == len(self) and (rows.dtype != bool or rows.all()):
            return self
        owner = self.owner[rows]
        kept = np.bincount(owner, minlength=self.count) > 0
        names = None if self.names is None else self.names[kept]
        owner = (np.cumsum(kept) - 1)[owner]
        return replace(self, times=self.times[rows], values=self.values[rows], owner=owner, names=names)

    __getitem__ = take

    def observed(self) -> "Panel":
        return self.take(~np.isnan(self.target))

    def once_a_step(self, calendar: Calendar) -> "Panel":
        """Without the second values of an hour that the local clock repeats."""
        return self.take(~calendar.repeats(self.times, self.owner))

    def tail(self, count: int) -> "Panel":
        """The last `count` observations of each series, with empty inputs filled from before, and the rows after."""
        if not np.isnan(self.values).any():
            return self.take(self.rows_to_end() < count)
        present = ~np.isnan(self.target)
        values = self.values.copy()
        values[present] = carried_forward(values[present], self.owner[present])
        seen = np.cumsum(present)
        to_come = seen[self.lasts][self.owner] - seen
        return replace(self, values=values).take(np.where(present, to_come < count, to_come == 0))

    def with_columns(self, columns: Sequence[str]) -> "Panel":
        """The target, then these inputs."""
        if list(columns) == list(self.columns[1:]):
            return self
        order = [0, *(1 + list(self.columns[1:]).index(name) for name in columns)]
        return replace(self, values=self.values[:, order], columns=[self.columns[0], *columns])

    def about(self, series: int) -> str:
        """The start of a sentence about one series."""
        return "The series" if self.names is None else f"The series {str(self.names[series])!r}"

    def span(self) -> str:
        return f"{time_text(self.times.min())} to {time_text(self.times.max())}"

    def has_times_like(self, other: "Panel") -> bool:
        ours, theirs = (
            (isinstance(times, pd.DatetimeIndex), zone_of(times[:1]) is None) for times in (self.times, other.times)
        )
        return ours == theirs

    def series_in(self, other: "Panel") -> np.ndarray:
        """For each series, its position in `other`, or -1."""
        return pd.Index(other.labels).get_indexer(self.labels)

    def as_tree(self) -> Tree:
        return {
            "times": stored_times(self.times),
            "zone": zone_of(self.times),
            "values": self.values,
            "columns": list(self.columns),
            "lengths": self.lengths,
            "names": self.names,
            "counted": self.counted,
        }

    @classmethod
    def of_tree(cls, tree: Tree) -> "Panel":
        times = in_zone(tree["times"], tree["zone"])
        owner = np.repeat(np.arange(len(tree["lengths"])), tree["lengths"])
        return cls(times, tree["values"], tree["columns"], owner, tree["names"], counted=tree["counted"])


@dataclass(frozen=True, eq=False)
class Backtest:
    """Forecasts from a rolling origin, beside what happened. Arrays are (origins, horizon), by series and time."""

    panel: Panel
    # The observation that each forecast starts from, and those that it is for: -1 where there is none.
    origins: np.ndarray
    rows: np.ndarray
    truth: np.ndarray
    predicted: np.ndarray
    low: np.ndarray
    high: np.ndarray
    baselines: dict[str, np.ndarray]
    # (series,): the seasonal naive forecast's mean absolute error before the scored rows, or NaN.
    naive_errors: np.ndarray


def carried_forward(values: np.ndarray, owner: np.ndarray) -> np.ndarray:
    """Each NaN of a (rows, columns) array as the value before it in its series, if there is one."""
    return pd.DataFrame(values).groupby(owner).ffill().to_numpy(copy=True) if np.isnan(values).any() else values


def followed_by(earlier: Panel, later: Panel, what: str) -> tuple[Panel, np.ndarray]:
    """Both as one, and which rows are of `later`. `what` names that in the error if it does not follow `earlier`."""
    earlier, match = earlier.observed(), later.series_in(earlier.observed())
    ends = earlier.times[earlier.lasts]
    if earlier.counted and later.counted:
        first = later.times.to_numpy()[later.firsts]
        shift = np.where(match >= 0, ends.to_numpy()[match] + 1 - first, 0)
        later = replace(later, times=later.times + shift[later.owner])
    starts, early = later.times[later.firsts], np.ones(later.count, bool)
    if later.has_times_like(earlier):
        early = (match >= 0) & (starts <= ends[match])
    if early.any():
        series = int(early.argmax())
        of_series = "" if later.names is None else f" of the series {str(later.names[series])!r}"
        raise InputError(
            f"{what}{of_series} starts at {time_text(starts[series])}, which is not after the training data's end, "
            f"{time_text(ends[match[series]])}. Split the series by time, and give only the later rows."
        )
    zone = zone_of(later.times)
    parts = [panel.times if zone is None else panel.times.tz_convert(zone) for panel in (earlier, later)]
    ids = None
    if earlier.names is not None and later.names is not None:
        names = pd.Index([*earlier.names, *later.names[match < 0]])
        match = np.where(match >= 0, match, earlier.count + np.cumsum(match < 0) - 1)
        ids = pd.Categorical.from_codes(np.concatenate([earlier.owner, match[later.owner]]), names)
    is_later = np.repeat([0.0, 1.0], [len(earlier), len(later)])
    values = np.column_stack([np.vstack([earlier.values, later.values]), is_later])
    both = Panel.of(parts[0].append(parts[1]), values, earlier.columns, ids)
    joined = replace(both, values=both.values[:, :-1], calendar=earlier.calendar, counted=earlier.counted)
    return joined, both.values[:, -1] > 0


def lateness(panel: Panel) -> np.ndarray:
    """A number for each row, by which the latest rows are held out.

    Series that run side by side go by the time, so that no model learns from one what the others go through later.
    Series of different periods each go by their own end, and the first half of each always counts as early.
    """
    order = _sortable(panel.times)
    if side_by_side(panel):
        return order
    to_end = panel.rows_to_end()
    return -to_end - panel.lengths.max() * (to_end >= (panel.lengths // 2)[panel.owner])


def side_by_side(panel: Panel) -> bool:
    """Whether at least half of the series end with the latest, or all but so."""
    order = _sortable(panel.times)
    if panel.count == 1 or (panel.counted and np.ptp(panel.lengths)):
        return panel.count == 1
    ends, spans = order[panel.lasts], order[panel.lasts] - order[panel.firsts]
    return bool(ends.max() - np.quantile(ends, 0.5, method="higher") <= np.median(spans) / 20)


def ends_held_out(panel: Panel, rows: int) -> np.ndarray:
    """A mask of the latest rows: `rows` of them in a usual series that reaches the end."""
    late = lateness(panel)
    if not side_by_side(panel):
        return late > -rows
    ends = late[panel.lasts]
    current = np.flatnonzero((ends >= np.quantile(ends, 0.5, method="higher")) & (panel.lengths > rows))
    if not len(current):
        return panel.rows_to_end() < rows
    return late > np.quantile(late[panel.lasts[current] - rows], 0.5, method="lower")


def repeated_time(times: pd.Index, ids: ArrayLike | None) -> tuple[int, int] | None:
    """The positions of the first two rows with one time in one series."""
    keys = pd.DataFrame({"time": _sortable(times), "series": 0 if ids is None else pd.factorize(pd.Series(ids))[0]})
    again = keys.duplicated().to_numpy()
    if not again.any():
        return None
    second = int(again.argmax())
    return int((keys == keys.iloc[second]).all(axis=1).argmax()), second


def as_panel(X: "ArrayLike | Panel | None", y: ArrayLike | None = None, series: str | None = None) -> Panel:
    """Without `y`, the target is the first column of `X` that holds neither the times nor the ids, named by `series`.

    The times are an index of dates or periods, else a column of dates, else a named index of numbers. Failing those,
    each row is one step.
    """
    if isinstance(X, Panel):
        return X
    frame, ids = _without_ids(_joined(X, y), series)
    dates = [
        name for name, column in frame.items() if is_datetime64_any_dtype(column) or column.dtype.name[:6] == "period"
    ]
    if not isinstance(frame.index, pd.DatetimeIndex | pd.PeriodIndex) and dates:
        frame = frame.set_index(dates[0])
    times, counted = plain_times(frame.index), False
    if not isinstance(times, pd.DatetimeIndex) and not is_numeric_dtype(times):
        raise InputError("The index of the series is neither dates nor numbers. Convert it with pandas.to_datetime.")
    if not isinstance(times, pd.DatetimeIndex) and times.name is None:
        times, counted = row_numbers(len(frame), ids), True
    if times.hasnans:
        raise InputError(f"Row {times.isna().argmax()} of the series has no time. Give it one or remove it.")
    if pair := repeated_time(times, ids):
        raise InputError(
            f"Rows {pair[0]} and {pair[1]} both have the time {time_text(times[pair[0]])}. Keep one row for each "
            "time, or name the column that tells series apart in `series`."
        )
    frame = frame.infer_objects()
    if others := [name for name, column in frame.items() if not is_numeric_dtype(column)]:
        raise InputError(f"The column(s) {listing(others)} are not numbers. Convert or remove them.")
    values = frame.to_numpy(float, na_value=np.nan)
    if (infinite := np.isinf(values).any(axis=1)).any():
        raise InputError(f"The series is infinite at {time_text(times[infinite][0])}. Correct that row.")
    if frame.empty or np.isnan(values[:, 0]).all():
        raise InputError("The series has no values.")
    return replace(Panel.of(times.rename(None), values, [str(name) for name in frame], ids), counted=counted)


def row_numbers(count: int, ids: ArrayLike | None) -> pd.Index:
    """0, 1, 2... within each series."""
    if ids is None:
        return pd.Index(np.arange(count))
    codes = pd.Series(pd.factorize(pd.Series(ids))[0])
    return pd.Index(codes.groupby(codes).cumcount().to_numpy())


def _without_ids(frame: pd.DataFrame, series: str | None) -> tuple[pd.DataFrame, pd.Series | None]:
    if series is None:
        return frame, None
    if series in frame.index.names:
        frame = frame.reset_index(series, drop=False)
    if series not in frame.columns:
        raise unknown_name("column", series, frame.columns)
    if frame[series].hasnans:
        raise InputError(f"Row {frame[series].isna().argmax()} has no {series!r}. Give it one or remove it.")
    return frame.drop(columns=series), frame[series].reset_index(drop=True)


def _numbered(ids: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """Numbers in the order of the ids, so that the order of a table's rows changes nothing."""
    codes, distinct = pd.factorize(pd.Series(ids))
    names = np.asarray(distinct)
    if names.dtype.kind not in "biuf":
        names = np.array([str(name) for name in distinct], object)
    order = np.argsort(names, kind="stable")
    if names.dtype == object and all(name.isdigit() for name in names):
        order = order[np.argsort([len(name) for name in names[order]], kind="stable")]
    return np.argsort(order)[codes], names[order]


def _sortable(times: pd.Index) -> np.ndarray:
    return times.asi8 if isinstance(times, pd.DatetimeIndex) else times.to_numpy(float)


def _joined(X: ArrayLike | None, y: ArrayLike | None) -> pd.DataFrame:
    if X is None or y is None:
        return _as_frame(y if X is None else X)
    frame, target = _as_frame(X).copy(deep=False), _as_frame(y)
    if target.shape != (len(frame), 1):
        raise InputError(
            f"y must have one value for each of the {len(frame):,} rows of X, not the shape {target.shape}."
        )
    if isinstance(y, pd.Series | pd.DataFrame):
        if not isinstance(X, pd.Series | pd.DataFrame):
            frame.index = target.index
        elif not frame.index.equals(target.index):
            raise InputError("X and y have different indexes. Give them the same rows in the same order.")
    frame.insert(0, "target", target.iloc[:, 0].to_numpy(), allow_duplicates=True)
    return frame


def _as_frame(values: ArrayLike | None) -> pd.DataFrame:
    if values is None:
        raise InputError("There is no series. Give it as X, or as y with its covariates as X.")
    if np.ndim(values) not in (1, 2):
        raise InputError(f"A series is (steps,) or (steps, columns), not {np.shape(values)}.")
    return pd.DataFrame(values)
