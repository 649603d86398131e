"""A dated table as one series or many: the target and its inputs, in order of time."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from os import PathLike

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from pandas.api.types import is_numeric_dtype

from thetakit.core.checks import check_choice
from thetakit.core.errors import InputError, listing, warn
from thetakit.core.progress import say
from thetakit.data.columns import (
    NumberFormat,
    cell_error,
    fold,
    holds_numbers,
    number_format,
    parse_numbers,
    refuse_missing_codes,
    source_of,
    to_labels,
    to_numbers,
)
from thetakit.data.series import Panel, repeated_time, row_numbers
from thetakit.io.options import ReadOptions
from thetakit.io.tabular.cells import find_column, read_cells
from thetakit.io.tabular.series_ids import find_id_columns, read_ids
from thetakit.io.tabular.series_layouts import AGGREGATES, PERIODS, WideTable, aggregated
from thetakit.io.tabular.series_times import (
    TimeColumns,
    find_time_columns,
    may_be_change_of_clocks,
    on_their_clock,
    time_column,
    written_times,
)
from thetakit.io.tabular.timed_columns import WEEK_NUMBERINGS, is_row_counter

ORDERS, GAPS = ("oldest-first", "newest-first"), ("repeat", "zero")
MAX_KNOWN_LEVELS = 50
# The name of the target where rows are counted.
_COUNT = "number of rows"
_TOTAL = re.compile(r"((grand )?total(e?s|e)?|sum|summe|gesamt|average|mean|итого|合计|总计|合計):?")

TableSource = str | PathLike[str] | ArrayLike


@dataclass(frozen=True)
class Roles:
    """What a person said of the columns and the rows."""

    target: str | None = None
    time: str | None = None
    series: Sequence[str] = ()
    covariates: Sequence[str] = ()
    known: Sequence[str] = ()
    drop: Sequence[str] = ()
    # For a table without times: which way its rows run.
    order: str | None = None
    # For a log of events: how the rows of one time, or of every such period, make one value.
    aggregate: str | None = None
    every: str | None = None
    weeks_from_monday: bool = False


@dataclass(frozen=True)
class SeriesColumns:
    """All that was decided about a training file. Later files are read by it."""

    target: str
    covariates: Sequence[str]
    # None where each row is one step.
    time: TimeColumns | None
    series: Sequence[str] = ()
    known: Sequence[str] = ()
    newest_first: bool = False
    gaps: str | None = None
    # How each column of numbers was written, and the values of each known input that is no number.
    numbers: Mapping[str, NumberFormat] = field(default_factory=dict)
    levels: Mapping[str, Sequence[str]] = field(default_factory=dict)
    aggregate: str | None = None
    every: str | None = None
    missing: Sequence[str] = ()

    @property
    def known_inputs(self) -> list[str]:
        """The known inputs as the model has them: a column of text gives one for each of its values."""
        return [name for column in self.known for name in self._inputs_of(column)]

    @property
    def indicators(self) -> list[str]:
        return [name for column in self.levels for name in self._inputs_of(column)]

    def _inputs_of(self, column: str) -> list[str]:
        return [f"{column}={level}" for level in self.levels[column]] if column in self.levels else [column]

    def under(self, options: ReadOptions) -> "SeriesColumns":
        """With what `options` say of a later file."""
        _check_gaps(options)
        time = self.time
        if time is not None and options.timezone is not None:
            time = replace(time, timezone=options.timezone)
        return replace(self, time=time, gaps=options.gaps or self.gaps)


def training_cells(data: TableSource, roles: Roles, options: ReadOptions) -> tuple[pd.DataFrame, Roles]:
    """The cells as a long table, and the roles of its columns."""
    cells = _cells(data, options)
    wide = WideTable.of(cells, may_lack_header=options.header is None)
    if wide is None or (roles.time in cells and roles.time not in (*wide.times, *wide.coarser)):
        return cells, roles
    first, *_, last = wide.times
    layout = f"{source_of(cells)} has its times in the header, from {first!r} to {last!r}"
    given: dict[str, object] = {"--order": roles.order, "--known": roles.known, "--covariate": roles.covariates}
    given |= {"--target": roles.target in wide.cells, "--time": roles.time not in (None, *wide.coarser)}
    if flags := [flag for flag, value in given.items() if value]:
        raise InputError(f"{layout}, and the values to forecast below them. Leave out {' and '.join(flags)}.")
    ids, target = roles.series or wide.id_columns(), roles.target or "value"
    say(f"{layout}." + (f" The series go by {listing(ids)}." if ids else ""))
    time = wide.coarser[0] if wide.coarser else wide.part
    return wide.melted(target, ids), replace(roles, target=target, time=time, series=ids, drop=())


def later_cells(data: TableSource, columns: SeriesColumns, options: ReadOptions) -> pd.DataFrame:
    """The cells of a file that is to be read as the training file was, as a long table."""
    options = replace(options, missing=(*columns.missing, *options.missing))
    cells = _cells(data, options)
    if columns.target not in cells and (wide := WideTable.of(cells, may_lack_header=options.header is None)):
        cells = wide.melted(columns.target, columns.series)
    _check_codes(cells, [name for name in columns.numbers if name in cells], options)
    return cells


def _check_codes(cells: pd.DataFrame, names: Sequence[str], options: ReadOptions) -> None:
    refuse_missing_codes({name: parse_numbers(cells[name])[0] for name in names}, source_of(cells), options.missing)


def _cells(data: TableSource, options: ReadOptions) -> pd.DataFrame:
    """The cells of a file, or of a DataFrame with its index as columns unless that merely numbers the rows."""
    if isinstance(data, str | PathLike):
        cells = read_cells(data, options)
    else:
        frame = pd.DataFrame(data)
        if any(frame.index.names) or not is_numeric_dtype(frame.index):
            frame = frame.reset_index(drop=frame.index.name in frame.columns)
        if frame.empty:
            raise InputError("The table has no rows.")
        cells = read_cells(frame.rename(columns=str), options)
    # Where a time belongs, the word is proof enough, whether or not the numbers add up.
    totals = [name for name, cell in cells.iloc[-1].items() if _TOTAL.fullmatch(fold(cell))]
    if len(cells) > 1 and time_column(cells, totals) is not None:
        warn("total-row", f"{source_of(cells)}, row {cells.index[-1]} holds totals, so it was left out.")
        return cells.iloc[:-1]
    return cells


def find_series_columns(cells: pd.DataFrame, roles: Roles, options: ReadOptions, *, is_file: bool) -> SeriesColumns:
    """Unless `roles` names some covariates, every other column of numbers is one."""
    _check_gaps(options)
    _check_aggregate(roles)
    lists = roles.series, roles.covariates, roles.known, roles.drop
    series, covariates, known, drop = ([find_column(cells, name) for name in names] for names in lists)
    target, time = (None if name is None else find_column(cells, name) for name in (roles.target, roles.time))
    taken = [name for name in (target, time, *series, *covariates, *known, *drop) if name is not None]
    if len(set(taken)) < len(taken):
        raise InputError(f"The column {max(taken, key=taken.count)!r} is given two roles. Give it one.")
    free = [name for name in cells if name not in taken]
    if roles.order is not None:
        check_choice("--order", roles.order, ORDERS)
        if time is not None:
            raise InputError("--order is for a table without times, and --time names some. Give only one.")
    time, times = time or time_column(cells, free), None
    if time is None:
        _check_order(cells, [name for name in free if not is_row_counter(cells[name])], roles, options, is_file)
    elif roles.order is not None:
        raise InputError(
            f"--order is for a table without times, and {time!r} holds some. Leave it out, or --drop that."
        )
    else:
        times = find_time_columns(
            cells, time, [name for name in free if name != time], options, weeks_from_monday=roles.weeks_from_monday
        )
        free = [name for name in free if name not in times.columns]
    free = [name for name in free if not is_row_counter(cells[name])]
    if roles.aggregate is not None and (times is None or (roles.every is not None and not times.dated)):
        raise InputError(
            f"{source_of(cells)} has no dates by which to {roles.aggregate} its rows. Name them with --time."
        )
    may_find_series = not series and roles.aggregate is None
    if times is not None and may_find_series and (series := find_id_columns(cells, written_times(cells, times), free)):
        say(f"The times repeat for each {' and '.join(map(repr, series))}, so each is a series of its own.")
        free = [name for name in free if name not in series]
    numeric = [] if covariates and target else [name for name in free if holds_numbers(cells[name])]
    if roles.aggregate == "count":
        target = _COUNT
    elif target is None:
        if not numeric:
            raise InputError(
                f"{source_of(cells)} has no column of numbers left to forecast. To forecast how many rows there are "
                "at each time, give --aggregate count."
            )
        if len(numeric) > 1:
            raise InputError(f"{source_of(cells)}: which of {listing(numeric)} is to be forecast? Give --target.")
        free.remove(target := numeric.pop())
    # In a log, the other numbers describe single events.
    takes_numbers = not covariates and roles.aggregate is None
    if unused := [name for name in free if not (takes_numbers and name in numeric)]:
        say(f"Left out{', because they are not numbers' if takes_numbers else ''}: {listing(unused)}.")
    covariates = numeric if takes_numbers else covariates
    levels = {name: _levels(cells[name]) for name in known if _holds_events(cells[name])}
    read = [*covariates, *known] if roles.aggregate == "count" else [target, *covariates, *known]
    numbers = {name: number_format(cells[name]) for name in read if name not in levels}
    _check_codes(cells, list(numbers), options)
    columns = SeriesColumns(
        target,
        covariates,
        times,
        series,
        known,
        roles.order == ORDERS[1],
        options.gaps,
        numbers,
        levels,
        missing=options.missing,
    )
    return columns if times is None or roles.aggregate is None else _as_log(columns, written_times(cells, times), roles)


def _as_log(columns: SeriesColumns, times: pd.Index, roles: Roles) -> SeriesColumns:
    """A period without events adds up to zero. Events at any time of day go by the day, unless --every differs."""
    gaps = columns.gaps or (None if roles.aggregate == "mean" else "zero")
    every = roles.every or ("day" if _are_moments(times) else None)
    return replace(columns, gaps=gaps, aggregate=roles.aggregate, every=every)


def _are_moments(times: pd.Index) -> bool:
    """Whether the times are those at which things happened, and so lie on no regular steps."""
    if not isinstance(times, pd.DatetimeIndex) or (times == times.normalize()).all():
        return False
    distances = pd.Series(np.diff(times.unique().sort_values().asi8))
    return bool(len(distances) and (distances == distances.min()).mean() < 0.5)


def _check_aggregate(roles: Roles) -> None:
    if roles.every is not None:
        check_choice("--every", roles.every, PERIODS)
        if roles.aggregate is None:
            raise InputError(
                f"--every {roles.every} needs to know how to join rows. Add --aggregate sum or --aggregate mean."
            )
    if roles.aggregate is not None:
        check_choice("--aggregate", roles.aggregate, AGGREGATES)
    if roles.aggregate == "count" and roles.target is not None:
        raise InputError("--aggregate count forecasts the number of rows, so --target does not apply. Leave it out.")


def _check_gaps(options: ReadOptions) -> None:
    if options.gaps is not None:
        check_choice("--gaps", options.gaps, GAPS)


def _check_order(cells: pd.DataFrame, free: list[str], roles: Roles, options: ReadOptions, is_file: bool) -> None:
    """An array runs oldest first by convention. A file may run either way, and nothing in its values tells which."""
    if options.timezone is not None:
        raise InputError(f"{source_of(cells)} has no times, so --timezone does not apply. Leave it out.")
    if roles.order is not None:
        return
    suspects = [name for name in free if _may_be_time(cells[name])] if cells.shape[1] > 1 else []
    if is_file or suspects:
        maybe = f", perhaps {listing(suspects)}," if suspects else ""
        raise InputError(
            f"{source_of(cells)} has no column of dates, so it is unclear which way its rows run. Name the column of "
            f"times{maybe} with --time, or give --order oldest-first or --order newest-first."
        )
    warn("no-time-column", "There is no column of dates, so each row is one step, oldest first.")


def _may_be_time(column: pd.Series) -> bool:
    if not holds_numbers(column):
        return column.nunique() > len(column) / 2
    changes = np.diff(parse_numbers(column)[0])
    return bool((changes > 0).all() or (changes < 0).all())


def _holds_events(column: pd.Series) -> bool:
    """Text, such as the names of holidays, or one mark that some rows have and the others lack."""
    if column.isna().all():
        raise InputError(f"{source_of(column)}: the known input {column.name!r} is empty. Fill it in, or leave it out.")
    return not holds_numbers(column) or (column.nunique() == 1 and column.isna().mean() > 0.5)


def _levels(column: pd.Series) -> list[str]:
    levels = list(to_labels(column).categories)
    if len(levels) > MAX_KNOWN_LEVELS:
        raise InputError(
            f"{source_of(column)}: the known input {column.name!r} has {len(levels):,} different values that are not "
            f"numbers, and the limit is {MAX_KNOWN_LEVELS}. Merge the rare ones."
        )
    return levels


def read_series(cells: pd.DataFrame, columns: SeriesColumns) -> Panel:
    """The target, the covariates and the known inputs. Rows without a target are kept, as NaN."""
    names = [columns.target, *columns.covariates, *columns.known]
    values = np.column_stack([_values(cells, name, columns) for name in names])
    if np.isnan(values[:, 0]).all():
        raise InputError(f"{source_of(cells)}: the column {columns.target!r} is empty. Give the series so far.")
    ids = read_ids(cells, columns.series)
    if columns.time is not None:
        times = _times(cells, columns.time, ids, may_repeat=columns.aggregate is not None)
    elif columns.newest_first:
        times = row_numbers(len(cells), None if ids is None else ids[::-1])[::-1] + 1
    else:
        times = row_numbers(len(cells), ids) + 1
    panel = Panel.of(times, values, [columns.target, *columns.covariates, *columns.known_inputs], ids)
    if columns.aggregate is not None:
        panel = aggregated(panel, columns.aggregate, columns.every)
    return replace(panel, counted=columns.time is None)


def _values(cells: pd.DataFrame, name: str, columns: SeriesColumns) -> np.ndarray:
    if name == columns.target and columns.aggregate == "count":
        return np.ones(len(cells))
    column = cells[find_column(cells, name)]
    if name not in columns.levels:
        return to_numbers(column, columns.numbers.get(name))
    levels = list(columns.levels[name])
    labels = to_labels(column, levels)
    if unseen := [label for label in labels.categories if label not in levels]:
        message = f"The known input {name!r} has values that training did not, which get no effect: {listing(unseen)}."
        warn("unseen-level", message, column=name)
    return np.column_stack([labels == level for level in levels]).astype(float)


def _times(cells: pd.DataFrame, columns: TimeColumns, ids: pd.Series | None, *, may_repeat: bool) -> pd.Index:
    column = cells[find_column(cells, columns.name)]
    times = on_their_clock(written_times(cells, columns), column, ids, columns)
    if may_repeat or (pair := repeated_time(times, ids)) is None:
        return times
    first, second = pair
    is_week = columns.date_format in WEEK_NUMBERINGS or "week" in columns.finer
    fix = "To add up the rows of each time, train with --aggregate sum, or to average them with --aggregate mean."
    if may_be_change_of_clocks(times[second], times):
        fix = "If the clocks went back in that night, name the zone with --timezone, such as Europe/Berlin."
    elif is_week and column.iloc[first] != column.iloc[second]:
        fix = f"The week of New Year has a number in each of its years. {fix}"
    elif ids is None:
        fix += " If the table holds several series, train with --series and the column of their ids."
    where = "" if ids is None else f" in the series {str(ids.iloc[second])!r}"
    raise cell_error(column, second, f"is a repeated time{where}: row {column.index[first]} has it too. {fix}")
