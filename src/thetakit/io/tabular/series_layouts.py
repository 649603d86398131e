"""Wide tables and logs of events, turned into the long table with one row for each series and time."""

import re
from calendar import month_abbr, month_name
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from thetakit.core.errors import InputError, warn
from thetakit.core.progress import say
from thetakit.core.wording import counted
from thetakit.data.calendar import MAX_SERIES_STEPS
from thetakit.data.columns import fold, holds_numbers, parse_numbers, source_of
from thetakit.data.series import Panel
from thetakit.data.times import time_text, zone_of
from thetakit.io.tabular.cells import find_column
from thetakit.io.tabular.series_ids import fewest_telling_apart
from thetakit.io.tabular.timed_columns import CLOCK, TIME_NAMES, holds_dates, named_like

AGGREGATES = ("sum", "mean", "count")
# With pandas' names for them.
PERIODS = {"minute": "min", "hour": "h", "day": "D", "week": "W", "month": "M", "quarter": "Q", "year": "Y"}
_ROW = "row"
_FEWEST_TIME_COLUMNS, _TIME_COLUMNS_BESIDE_DATES = 4, 12
_MONTH_NAMES = {fold(name) for name in (*month_abbr[1:], *month_name[1:], "Sept")}
_ANY_MONTH = re.compile("|".join(sorted(_MONTH_NAMES, key=len, reverse=True)))
# What programs put round a time to make a name of it: R's X2020.01.31, sales_2020, the World Bank's 2020 [YR2020].
_AFFIXES = re.compile(r"^(?P<prefix>[^\W\d]+[ _.-]?)(?=\d)| \[.*\]$")
_STEP_PREFIX = re.compile(r"(d|day|w|wk|week|m|month|q|quarter|t|time|step|p|period)[ _.-]?")
# Times that are bare numbers: 2023, 202301, 20230122, and a spreadsheet's day number such as 44948.
_NUMERIC_TIME = r"(1[89]|20)\d\d(\d\d){0,2}|[2-5]\d{4}"


@dataclass(frozen=True)
class WideTable:
    """A table with a column for each time, or for each month of a row's year or each hour of a row's day."""

    cells: pd.DataFrame
    # The time in the name of each of those columns.
    times: dict[str, str]
    # What the long table calls them: "time", "month" or "clock".
    part: str
    # The column of the years or days that those months or hours belong to.
    coarser: list[str]

    @classmethod
    def of(cls, cells: pd.DataFrame, *, may_lack_header: bool) -> "WideTable | None":
        """A header of dates or years looks like a row of data, so that the reader may have found none."""
        if may_lack_header and not cells.attrs.get("header", True) and len(cells) > 1:
            names = cells.iloc[0].fillna(pd.Series(cells.columns, cells.columns))
            cells = cells.iloc[1:].set_axis(names.astype(str).tolist(), axis=1)
        if cells.columns.has_duplicates or cells.shape[1] < _FEWEST_TIME_COLUMNS:
            return None
        for part, times in _times_in_header(cells):
            if len(times) < _FEWEST_TIME_COLUMNS:
                continue
            others = [name for name in cells if name not in times]
            table = cls(cells, times, part, _coarser_column(cells, others, part))
            if part != "time" and not table.coarser:
                # Months of no year, or hours of no day, are plain steps.
                table = cls(cells, {name: str(step) for step, name in enumerate(times, start=1)}, "time", [])
            if table._holds_series(others):
                return table
        return None

    def _holds_series(self, others: list[str]) -> bool:
        """A long table may have columns that are named like times too, such as a dummy for each month."""
        cells, timed = self.cells, list(self.times)
        if not any(holds_numbers(cells[name]) for name in (timed[0], timed[len(timed) // 2], timed[-1])):
            return False
        if self.part != "time":
            return any(set(parse_numbers(cells[name])[0]) - {0, 1} for name in timed)
        is_long = named_like(others, (*TIME_NAMES, "year")) or any(holds_dates(cells[name]) for name in others)
        return not is_long or (len(timed) >= _TIME_COLUMNS_BESIDE_DATES and holds_dates(pd.Series(timed)))

    def id_columns(self) -> list[str]:
        """The columns that name a row's series. Failing any, the long table numbers the rows."""
        cells = self.cells
        others = [name for name in cells if name not in self.times and name not in self.coarser]
        texts = [name for name in others if not holds_numbers(cells[name])]
        whole = [name for name in others if name not in texts and not (parse_numbers(cells[name])[0] % 1).any()]
        times = pd.factorize(cells[self.coarser[0]])[0] if self.coarser else np.zeros(len(cells), int)
        if len(np.unique(times)) == len(cells):
            return []
        found = fewest_telling_apart(cells, times, texts) or fewest_telling_apart(cells, times, [*texts, *whole])
        return found or ([] if self.coarser else [_ROW])

    def melted(self, target: str, ids: Sequence[str]) -> pd.DataFrame:
        """A row for each filled cell. It keeps the number of the row that the cell came from, for messages."""
        cells = self.cells
        if len(cells) * len(self.times) > MAX_SERIES_STEPS:
            raise InputError(
                f"{source_of(cells)} has {len(cells):,} rows of {len(self.times):,} times, and the limit is "
                f"{MAX_SERIES_STEPS:,} values. Give fewer series at a time."
            )
        labels = cells[self.coarser].copy()
        for name in ids:
            if name == _ROW and name not in cells:
                labels[name] = np.arange(1, len(cells) + 1)
            else:
                column = cells[find_column(cells, name)]
                # Only some rows have a province beside their country.
                labels[name] = column.astype(object).fillna("-") if column.hasnans else column
        values = pd.concat([cells[name] for name in self.times], ignore_index=True).dropna()
        columns, rows = np.divmod(values.index.to_numpy(), len(cells))
        times = pd.array(list(self.times.values()), "str")[columns]
        long = labels.iloc[rows].assign(**{self.part: times, target: values.array})
        long.attrs = cells.attrs | {"header": True}
        return long


def _times_in_header(cells: pd.DataFrame) -> list[tuple[str, dict[str, str]]]:
    names = list(cells.columns)
    return [
        ("month", {name: name for name in names if fold(name).rstrip(".") in _MONTH_NAMES}),
        ("clock", {name: name for name in names if CLOCK.fullmatch(name)}),
        ("time", _named_times(names, cells)),
    ]


def _named_times(names: list[str], cells: pd.DataFrame) -> dict[str, str]:
    """Of the names that are most alike but for their digits and months, the times, if those are times."""
    shapes = pd.Series([re.sub(r"\d+", "9", _ANY_MONTH.sub("M", fold(name))) for name in names])
    alike = [name for name, shape in zip(names, shapes == shapes.mode()[0], strict=True) if shape]
    if len(alike) < _FEWEST_TIME_COLUMNS:
        return {}
    bare = pd.Series([_with_dashes(_AFFIXES.sub("", name)) for name in alike])
    for times in (pd.Series(alike), bare):
        times.attrs = cells.attrs
        if holds_dates(times) or (times.str.fullmatch(_NUMERIC_TIME).all() and _counts_on(times)):
            return dict(zip(alike, times, strict=True))
    affix = _AFFIXES.match(fold(alike[0]))
    is_numbered = affix and _STEP_PREFIX.fullmatch(affix["prefix"] or "") and bare.str.isdigit().all()
    return dict(zip(alike, bare, strict=True)) if is_numbered and cells.attrs.get("header", True) else {}


def _with_dashes(time: str) -> str:
    """2023.01.22 and 2023_01 as ISO writes them."""
    return re.sub(r"[._]", "-", time) if re.fullmatch(r"\d{4}([._]\d\d?){1,2}", time) else time


def _counts_on(times: pd.Series) -> bool:
    """As years do, and a row of measurements near 2,000 does not."""
    changes = np.diff(times.astype(int))
    is_regular = pd.Series(changes).value_counts(normalize=True).max() >= 0.5
    return bool(is_regular and ((changes > 0).all() or (changes < 0).all()))


def _coarser_column(cells: pd.DataFrame, others: list[str], part: str) -> list[str]:
    if part == "month":
        return [name for name in others if named_like([name], ("year",))][:1]
    return [name for name in others if holds_dates(cells[name])][:1] if part == "clock" else []


def aggregated(rows: Panel, how: str, every: str | None) -> Panel:
    """One row for each series and time, or period. The inputs are averaged."""
    starts = rows.times if every is None else _period_starts(rows.times, every)
    groups = pd.DataFrame(rows.values).groupby([rows.owner, starts], sort=True)
    table = groups.mean()
    times = table.index.get_level_values(1)
    if how != "mean":
        table[0] = groups[0].sum(min_count=1)
        if empty := (groups.size() - groups[0].count())[table[0].notna()].sum():
            warn(
                "missing-values", f"The sums leave out {counted(empty, 'row')} without a value of {rows.columns[0]!r}."
            )
        for start in [] if every is None else _unfinished_periods(rows.observed().times, every):
            say(f"The rows cover only part of the {every} from {time_text(start)}, so its {how} is left out.")
            table.loc[times == start, 0] = np.nan
    return Panel(times, table.to_numpy(), rows.columns, table.index.get_level_values(0).to_numpy(), rows.names)


def _period_starts(times: pd.DatetimeIndex, every: str) -> pd.DatetimeIndex:
    """By the local clock. Days and longer periods are plain dates, and a week starts on Monday."""
    clock = times.tz_localize(None)
    starts = clock.to_period(PERIODS[every]).to_timestamp().as_unit("us")
    return times - (clock - starts) if zone_of(times) is not None and every in ("minute", "hour") else starts


def _unfinished_periods(times: pd.DatetimeIndex, every: str) -> list[pd.Timestamp]:
    """The first period if its rows begin later than in any other, and the last if its rows end sooner."""
    clock = times.tz_localize(None)
    periods, starts = clock.to_period(PERIODS[every]), _period_starts(times, every)
    empty_before = pd.Series(clock - periods.start_time).groupby(starts).min()
    empty_after = pd.Series(periods.end_time - clock).groupby(starts).min()
    if len(empty_before) < 3:
        return []
    edges = (empty_before, empty_after[::-1])
    return [empty.index[0] for empty in edges if empty.iloc[0] > empty.iloc[1:-1].max()]
