"""What each column of a table of sequences is for. Where the table leaves doubt, the person is asked."""

from dataclasses import dataclass, replace
from itertools import chain

import numpy as np
import pandas as pd

from thetakit.core.errors import InputError, listing
from thetakit.core.progress import say
from thetakit.data.columns import holds_numbers, parse_numbers, source_of, to_labels
from thetakit.data.groups import NO_GROUPS, names_people
from thetakit.io.tabular.cells import find_column
from thetakit.io.tabular.timed_columns import (
    TIME_NAMES,
    holds_dates,
    is_row_counter,
    named_like,
)

_UNITS = ("sequence", "seq", "series", "recording", "case", "instance", "sample", "trial")
_ID_NAMES = (*(f"{unit}id" for unit in _UNITS), "id", *_UNITS)
_LABEL_NAMES = ("label", "class", "target", "category", "activity")
# In fewer rows, a measurement may rise steadily by chance.
_FEWEST_ROWS_OF_A_CLOCK = 20


@dataclass(frozen=True)
class Roles:
    """Each field is the flag of the same name. Before `find_roles`, None or () means that nobody said."""

    target: str | None = None
    id: str | None = None
    time: str | None = None
    text: str | None = None
    group: str | None = None
    drop: tuple[str, ...] = ()
    # --channel
    channels: tuple[str, ...] = ()
    # Which axis of a three-dimensional array counts the steps: 1 or 2.
    time_axis: int | None = None


def find_roles(cells: pd.DataFrame, given: Roles) -> Roles:
    """Complete `given` from the columns' names and contents."""
    if given.time_axis is not None:
        raise InputError("--time-axis applies to arrays, and this is a table. Name its column of times with --time.")
    roles = _as_spelt_in(cells, given)
    return _text_roles(cells, roles) if roles.text is not None else _step_roles(cells, roles)


def guess_time_column(cells: pd.DataFrame, free: list[str], owners: np.ndarray) -> str | None:
    """Of the `free` columns, one with a usual name or with dates. The day of a whole recording orders nothing."""
    named = sorted((name for name in free if named_like([name], TIME_NAMES)), key=_usualness)
    dated = (name for name in free if holds_dates(cells[name]))
    return next((name for name in chain(named, dated) if not _is_constant(cells[name], owners)), None)


def measured_columns(cells: pd.DataFrame, owners: np.ndarray) -> list[str]:
    """The columns of numbers that change within a sequence, whatever roles they were given."""
    numbers = [name for name in _free_columns(cells, Roles()) if holds_numbers(cells[name])]
    return [name for name in numbers if not (_is_constant(cells[name], owners) or _counts_rows_or_time(cells[name]))]


def _usualness(name: str) -> int:
    return next(rank for rank, usual in enumerate(TIME_NAMES) if named_like([name], [usual]))


def _is_constant(column: pd.Series, owners: np.ndarray) -> bool:
    """Whether the column never changes within a sequence."""
    return bool(column.groupby(owners).nunique().max() <= 1)


def _as_spelt_in(cells: pd.DataFrame, given: Roles) -> Roles:
    def find(name: str | None) -> str | None:
        return None if name is None else find_column(cells, name)

    single = [find(name) for name in (given.target, given.id, given.time, given.text)]
    drop, channels = (tuple(find_column(cells, name) for name in names) for names in (given.drop, given.channels))
    taken = [*filter(None, single), *drop, *channels]
    if len(set(taken)) < len(taken):
        raise InputError(f"The column {max(taken, key=taken.count)!r} is given two roles. Give it one.")
    target, sequence_id, time, text = single
    group = None if given.group == NO_GROUPS else find(given.group)
    return Roles(target, sequence_id, time, text, group, drop, channels)


def _free_columns(cells: pd.DataFrame, roles: Roles) -> list[str]:
    taken = (roles.target, roles.id, roles.time, roles.text, roles.group, *roles.drop, *roles.channels)
    return [name for name in cells.columns if name not in taken and not is_row_counter(cells[name])]


def _which_column(cells: pd.DataFrame, candidates: list[str], what: str, fix: str) -> InputError:
    return InputError(f"{source_of(cells)}: which of {listing(candidates or cells.columns)} {what}? {fix}")


def _text_roles(cells: pd.DataFrame, roles: Roles) -> Roles:
    for flag, value in (("--time", roles.time), ("--channel", roles.channels)):
        if value:
            raise InputError(f"{flag} applies to a table with one row a step, and not with --text. Leave it out.")
    free = _free_columns(cells, roles)
    others = [name for name in free if not named_like([name], _ID_NAMES)]
    roles = replace(roles, target=roles.target or _guess_target(cells, others))
    if unused := _free_columns(cells, roles):
        say(f"Left out: {listing(unused)}.")
    say(f"Texts from {roles.text!r}; class {roles.target!r}.")
    return roles


def _step_roles(cells: pd.DataFrame, roles: Roles) -> Roles:
    sequence_id = roles.id or named_like(_free_columns(cells, roles), _ID_NAMES)
    if sequence_id is None:
        fix = "Name it with --id, or name a column of texts with --text."
        raise _which_column(cells, [], "tells the sequences apart", fix)
    if not cells[sequence_id].duplicated().any():
        raise InputError(
            f"{source_of(cells)}: every row has its own {sequence_id!r}, so there are no sequences. Give one row a "
            "step and name the sequence's column with --id, or name a column of texts with --text."
        )
    roles = replace(roles, id=sequence_id)
    owners = pd.factorize(cells[sequence_id])[0]
    roles = replace(roles, time=roles.time or guess_time_column(cells, _free_columns(cells, roles), owners))
    constant = [name for name in _free_columns(cells, roles) if _is_constant(cells[name], owners)]
    constant = [name for name in constant if cells[name].notna().any()]
    if roles.target is None:
        # A class that changes within a sequence is refused later, by its row.
        labels = [name for name in _free_columns(cells, roles) if named_like([name], _LABEL_NAMES)]
        roles = replace(
            roles, target=_guess_target(cells, constant if set(labels) & set(constant) else labels or constant)
        )
    if not roles.channels:
        roles = replace(roles, channels=_choose_channels(cells, roles, constant))
        if roles.time is None:
            _check_row_order(cells, roles.channels, owners)
    order = "row (--time names a column)" if roles.time is None else repr(roles.time)
    say(f"Sequences by {roles.id!r}, in order of {order}; class {roles.target!r}; channels {listing(roles.channels)}.")
    return roles


def _guess_target(cells: pd.DataFrame, candidates: list[str]) -> str:
    """The one candidate that is named like a class, or the only one. Several may spell the same classes."""
    labels = [name for name in candidates if named_like([name], _LABEL_NAMES)]
    choices = labels or [name for name in candidates if not names_people(name)]
    if labels and len({pd.factorize(to_labels(cells[name]).codes)[0].tobytes() for name in labels}) == 1:
        return named_like(labels, _LABEL_NAMES) or labels[0]
    if len(choices) != 1:
        raise _which_column(cells, choices, "holds the class", "Name it with --target.")
    return choices[0]


def _choose_channels(cells: pd.DataFrame, roles: Roles, constant: list[str]) -> tuple[str, ...]:
    """The columns of measurements. Numbers that tell which sequence it is, or when, would give the class away."""
    channels: list[str] = []
    left_out: dict[str, list[str]] = {}
    for name in _free_columns(cells, roles):
        if not holds_numbers(cells[name]):
            left_out.setdefault("they are not numbers", []).append(name)
        elif name in constant:
            left_out.setdefault("they never change within a sequence", []).append(name)
        elif _counts_rows_or_time(cells[name]):
            left_out.setdefault("they count rows or time", []).append(name)
        else:
            channels.append(name)
    for reason, names in left_out.items():
        say(f"Left out, because {reason}: {listing(names)}. To choose the channels yourself, repeat --channel.")
    if not channels:
        fix = "No column of numbers changes within a sequence. Name them with --channel, or texts with --text."
        raise _which_column(cells, [], "holds the values", fix)
    return tuple(channels)


def _counts_rows_or_time(column: pd.Series) -> bool:
    # A column t is as often a temperature, and a period or a step may be measured.
    if named_like([str(column.name)], ("id", "index", "time", "timestamp", "timestep")):
        return True
    changes = np.diff(parse_numbers(column)[0])
    return len(column) >= _FEWEST_ROWS_OF_A_CLOCK and bool((changes > 0).all() or (changes < 0).all())


def _check_row_order(cells: pd.DataFrame, channels: tuple[str, ...], owners: np.ndarray) -> None:
    """Without a time column the rows' order is taken, unless a clock of an unusual name contradicts it."""
    if len(cells) < _FEWEST_ROWS_OF_A_CLOCK:
        return
    for name in channels:
        values = parse_numbers(cells[name])[0]
        order = np.lexsort((values, owners))
        ticks = np.diff(values[order])[np.diff(owners[order]) == 0]
        if not (ticks[0] > 0 and np.allclose(ticks, ticks[0], rtol=0.1, atol=0)):
            continue
        changes = pd.Series(values).groupby(owners).diff()
        rises, falls = (moved.groupby(owners).any() for moved in (changes > 0, changes < 0))
        newest_first, shuffled = not rises.any(), (rises & falls).any()
        if newest_first or shuffled:
            raise InputError(
                f"{source_of(cells)}: {name!r} looks like each step's time, and the rows are not in its order. "
                f"Add --time {name}. If it is a measurement, name every channel with --channel."
            )
