"""A log's columns for the user, the item, the rating or count and the time, and which values are no ratings."""

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from thetakit.core.errors import InputError, listing, warn
from thetakit.data.columns import bare, fold, holds_numbers, missing_codes, parse_numbers
from thetakit.io.tabular.cells import find_column, has_column
from thetakit.io.tabular.ratings_files import MOVIELENS_FILES
from thetakit.io.tabular.timed_columns import holds_dates

_ID = "(id|no|nr|number|code|key)?"
_USUAL_NAMES = {
    "user": (
        "(u|user|customer|cust|member|reviewer|client|person|profile|account|reader|viewer|visitor|buyer|shopper"
        f"|listener|player){_ID}(name)?"
    ),
    # These stand for the user only where the log names none.
    "visit": f"(session|basket|cart|order|invoice|receipt|transaction){_ID}",
    "item": (
        "(i|item|movie|film|product|book|song|track|anime|game|business|article|recipe|stock|artist|video|content)"
        f"{_ID}(name)?|(parent)?asin|isbn|sku"
    ),
    "rating": "(user|book|movie|star|review)?(ratings?|score)|stars?|overall|grade",
    "count": (
        "(n|num|numberof|total)?(play|click|view|listen|purchase|visit|event|interaction)(s|counts?)"
        "|(order|item)?(quantity|qty)|units|counts?|n|weight|strength|frequency|playtime|watchtime"
    ),
    "time": (
        "(unix)?(review|rating|invoice|order|purchase|event|transaction|click|view|visit)?"
        "(time|timestamp|date|datetime)(ms|utc)?|ts|(created|rated|updated|ordered|purchased|viewed)(at|on)"
    ),
}
_ROWS_LOOKED_AT = 200
_FEWEST_TO_JUDGE = 50
# As seconds since 1970, this is 1973. No rating or count is so large.
_EARLIEST_UNIX_TIME = 1e8
_MOST_STEPS_OF_A_SCALE = 21
_USUAL_TOPS = (10, 100)
_LARGEST_SAMPLE = 200_000
_FEWEST_MARKED, _FEWEST_STEPS = 5, 4
# A mark right beside the scale is told by being this many times as common as the scale's end.
_SPIKE = 10


@dataclass(frozen=True)
class Columns:
    """The column of each role; None leaves it to be found, or says that there is none. `rating` may hold counts."""

    user: str | None = None
    item: str | None = None
    rating: str | None = None
    time: str | None = None

    def named(self) -> dict[str, str]:
        roles = {"user": self.user, "item": self.item, "rating": self.rating, "time": self.time}
        return {role: name for role, name in roles.items() if name is not None}


def has_usual_name(name: str, role: str) -> bool:
    return re.fullmatch(_USUAL_NAMES[role], bare(name)) is not None


def usual_columns(cells: pd.DataFrame, role: str) -> list[str]:
    """The columns whose names suggest the role; ids come before names."""
    found = [name for name in cells.columns if has_usual_name(name, role)]
    return [name for name in found if fold(name).endswith(("id", "code"))] or found


def find_columns(cells: pd.DataFrame, asked: Columns, *, implicit: bool | None) -> Columns:
    """For training: by the names asked for, else by their usual names, else by position or elimination."""
    found = {role: _asked_column(cells, role, name) for role, name in asked.named().items()}
    if len(set(found.values())) < len(found):
        raise InputError(
            f"{cells.attrs['source']}: one column cannot play two parts. Give --user, --item and --rating one each."
        )
    if not cells.attrs["header"]:
        return _by_position(cells, found)
    _add_by_usual_names(cells, found, ("user", "item", "rating"))
    if "time" not in found and (usual := [name for name in usual_columns(cells, "time") if _holds_times(cells[name])]):
        found["time"] = usual[0]
    for role in ("user", "item"):
        if role not in found:
            found[role] = _by_elimination(cells, found, role)
    if "time" not in found and (dated := [name for name in _free(cells, found) if _dates_events(cells, name, found)]):
        found["time"] = dated[0]
    if "rating" not in found and (name := _unnamed_values(cells, found, implicit)):
        found["rating"] = name
    return Columns(**found)


def find_saved_columns(cells: pd.DataFrame, saved: Columns) -> Columns:
    """In a later file: each column that `saved` has, by that name or by a usual one. Only the time may be absent."""
    wanted = saved.named()
    if not cells.attrs["header"]:
        needed = {role: name for role, name in wanted.items() if role != "time" or name in cells.columns}
        if set(needed.values()) <= set(cells.columns):
            return Columns(**needed)
        by_position = _by_position(cells, {}, check=False).named()
        found = {role: name for role, name in by_position.items() if role in wanted}
    else:
        found = {role: find_column(cells, name) for role, name in wanted.items() if has_column(cells, name)}
        _add_by_usual_names(cells, found, tuple(wanted))
    if absent := [role for role in wanted if role not in found and role != "time"]:
        raise InputError(
            f"{cells.attrs['source']} has no column {listing(wanted[role] for role in absent)} for the "
            f"{' and '.join(absent)}, among {listing(cells.columns, 12)}. Name the columns as in training."
        )
    return Columns(**found)


def looks_like_counts(values: np.ndarray, *, called_ratings: bool) -> bool:
    """Counts have a long tail, or at least thin out from 1 upwards. A column called ratings needs the long tail."""
    sample = _sample(values)
    positive = sample[sample > 0]
    if len(positive) < 2 or (sample < 0).mean() > 0.2:
        return False
    distinct, counts = np.unique(positive, return_counts=True)
    whole = not (distinct % 1).any()
    long_tail = len(distinct) > 12 and np.quantile(positive, 0.99) >= 5 * np.median(positive)
    if called_ratings:
        return bool(long_tail and whole and distinct[-1] not in _USUAL_TOPS)
    thins_out = whole and len(distinct) >= 3 and distinct[0] == 1 and (counts[:2] > 1.3 * counts[1:3]).all()
    return bool(long_tail or thins_out)


def unrated_marks(ratings: np.ndarray) -> list[float]:
    """The values that stand for "not rated": any column's codes for a missing value, and a 0 or -1 below the scale."""
    marks = missing_codes(ratings)
    values, counts = np.unique(ratings[~np.isin(ratings, marks)], return_counts=True)
    if len(values) <= _FEWEST_STEPS or values[0] not in (0, -1) or values[1] <= 0 or counts[0] < _FEWEST_MARKED:
        return marks
    step, span = np.median(np.diff(values[1:])), values[-1] - values[1]
    apart = values[1] - values[0] > max(1.5 * step, 0.15 * span) and counts[0] > counts[1]
    # Continuous ratings that were cut off at the scale's end pile up there too.
    spike = len(values) <= _MOST_STEPS_OF_A_SCALE + 1 and counts[0] > _SPIKE * counts[1]
    return [float(values[0]), *marks] if apart or spike else marks


def stray_ratings(ratings: np.ndarray) -> np.ndarray:
    """A mask of the few that lie far outside the scale, with nothing in between, as 45 does among stars."""
    low, high = np.quantile(_sample(ratings), [0.02, 0.98], method="nearest")
    far = (ratings < low - 2 * (high - low)) | (ratings > high + 2 * (high - low))
    if high == low or not far.any():
        return np.zeros(len(ratings), bool)
    scale = np.unique(ratings[~far])
    span = scale[-1] - scale[0]
    if len(scale) < _FEWEST_STEPS:
        span *= _FEWEST_STEPS
    nearest = np.minimum(np.abs(ratings[far] - scale[0]), np.abs(ratings[far] - scale[-1])).min()
    return far if nearest > span else np.zeros(len(ratings), bool)


def _asked_column(cells: pd.DataFrame, role: str, name: str) -> str:
    as_in_movielens = not cells.attrs["header"] and len(cells.columns) == 4
    if role == "time" and as_in_movielens and fold(name) in ("time", "timestamp"):
        return cells.columns[3]
    return find_column(cells, name)


def _free(cells: pd.DataFrame, found: dict[str, str]) -> list[str]:
    return [name for name in cells.columns if name not in found.values()]


def _add_by_usual_names(cells: pd.DataFrame, found: dict[str, str], roles: tuple[str, ...]) -> None:
    for role in roles:
        for kind in {"user": ("user", "visit"), "rating": ("rating", "count")}.get(role, (role,)):
            usual = [name for name in usual_columns(cells, kind) if name not in found.values()]
            if role not in found and len(usual) == 1:
                found[role] = usual[0]
            if usual:
                break


def _by_elimination(cells: pd.DataFrame, found: dict[str, str], role: str) -> str:
    others = {name for kind in ("time", "rating", "count") for name in usual_columns(cells, kind)}
    free, unclear = [name for name in _free(cells, found) if name not in others], {"user", "item"} - set(found)
    if len(free) == len(unclear) == 1:
        return free[0]
    roles = [role for role in ("user", "item") if role in unclear]
    raise InputError(
        f"{cells.attrs['source']}: it is not clear which of the columns {listing(cells.columns, 12)} hold the "
        f"{' and '.join(roles)}. Name them with {' '.join(f'--{role} COL' for role in roles)}."
    )


def _unnamed_values(cells: pd.DataFrame, found: dict[str, str], implicit: bool | None) -> str | None:
    """The one column of numbers that is left. Among several, one that might hold ratings is not passed over."""
    free = [name for name in _free(cells, found) if not has_usual_name(name, "time")]
    numeric = [name for name in free if holds_numbers(cells[name])]
    if implicit:
        return None
    if len(free) == len(numeric) == 1 and not _is_row_number(cells[free[0]]):
        return None if fold(free[0]).endswith(("id", "price")) or has_usual_name(free[0], "visit") else free[0]
    named = [name for name in free if has_usual_name(name, "rating")]
    if scales := named or [name for name in numeric if _holds_scale(cells[name])]:
        raise InputError(
            f"{cells.attrs['source']}: it is not clear whether {listing(scales, 4)} hold ratings. Name their column "
            "with --rating COL, or add --implicit if the rows are clicks or purchases without ratings."
        )
    return None


def _by_position(cells: pd.DataFrame, found: dict[str, str], *, check: bool = True) -> Columns:
    """User, item and rating in that order, but for a column that holds times."""
    source, free, assumed = cells.attrs["source"], _free(cells, found), {}
    for role in ("user", "item"):
        if role not in found:
            if not free:
                raise InputError(f"{source} has too few columns. A log needs a user and an item in each row.")
            assumed[role] = free.pop(0)
    clocks = [name for name in free if _holds_times(cells[name], unix_only=True)]
    values = [name for name in free if name not in clocks]
    if "rating" not in found and values:
        assumed["rating"] = values[0]
    if check:
        _check_assumed(cells, assumed, values[1:])
    is_file = cells.attrs.get("untyped") and Path(source).name not in MOVIELENS_FILES
    if is_file and assumed.keys() & {"user", "item"}:
        order = ", ".join(f"{name} the {role}" for role, name in assumed.items())
        fix = "name them with --user, --item and --rating" if check else "add a header with the names of training"
        warn("assumed-order", f"{source} has no header, so its order was assumed: {order}. If that is wrong, {fix}.")
    if "time" not in found and clocks:
        assumed["time"] = clocks[0]
    return Columns(**found, **assumed)


def _check_assumed(cells: pd.DataFrame, assumed: dict[str, str], spare: list[str]) -> None:
    if len(cells) < _FEWEST_TO_JUDGE:
        return
    problems = [
        f"{assumed[role]} differs in every row, as a row number does, so it cannot be the {role}"
        for role in ("user", "item")
        if role in assumed and cells[assumed[role]].is_unique
    ]
    if "rating" in assumed and not _holds_scale(cells[rating := assumed["rating"]]):
        others = [name for name in (*spare, assumed.get("item")) if name and _holds_scale(cells[name])]
        if others and not (np.nan_to_num(parse_numbers(cells[rating])[0]) % 1).any():
            problems.append(f"{others[0]} looks more like ratings than {rating} does")
    if problems:
        raise InputError(
            f"{cells.attrs['source']} has no header, and does not seem to be in the order user, item, rating: "
            f"{problems[0]}. Name the columns, as in --user column1 --item column2 --rating column3."
        )


def _holds_scale(column: pd.Series) -> bool:
    return holds_numbers(column) and 2 <= column.nunique() <= _MOST_STEPS_OF_A_SCALE


def _holds_times(column: pd.Series, *, unix_only: bool = False) -> bool:
    if not holds_numbers(column):
        return holds_dates(column)
    first = parse_numbers(column.dropna().head(_ROWS_LOOKED_AT))[0]
    return not unix_only or bool((first >= _EARLIEST_UNIX_TIME).mean() > 0.9)


def _dates_events(cells: pd.DataFrame, name: str, found: dict[str, str]) -> bool:
    """Whether it holds dates that are neither the user's, as a birthday is, nor the item's, as a release is."""
    if not holds_dates(cells[name]):
        return False
    return all(
        cells[name].groupby(pd.factorize(cells[found[role]])[0]).nunique().max() > 1 for role in ("user", "item")
    )


def _is_row_number(column: pd.Series) -> bool:
    return len(column) >= _FEWEST_TO_JUDGE and column.is_unique and not (parse_numbers(column)[0] % 1).any()


def _sample(values: np.ndarray) -> np.ndarray:
    sample = values[:: len(values) // _LARGEST_SAMPLE + 1]
    return sample[np.isfinite(sample)]
