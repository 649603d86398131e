"""A DataFrame as numbers and category codes, by rules learnt from the training rows. Shared by every table model.

A missing number takes the training mean, and gets an indicator column if training rows lacked some too. A missing
category is a level of its own. A level that training did not see gets the code -1.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_datetime64_any_dtype, is_numeric_dtype
from scipy import sparse

from thetakit.core.errors import InputError, listing, unknown_name, warn
from thetakit.core.state import Tree
from thetakit.core.threads import parallel_map
from thetakit.linear.summary import readable

MISSING = "(missing)"
# Its square still fits a float. Larger values are usually some program's mark for a missing value.
_LARGEST = 1e100
_MANY_COLUMNS = 100
# For a network: beyond this many standard deviations a value grows only as its logarithm, and swamps no other.
LINEAR_REACH = 5


@dataclass
class Encoder:
    """The encoded columns are the numbers, their indicators of missing values, then each category's levels."""

    # Every column, in the training frame's order.
    columns: list[str]
    numeric: list[str]
    with_missing: list[str]
    means: np.ndarray
    deviations: np.ndarray
    # The categorical columns, fewest levels first, and the levels of each with their shares of the training rows.
    categorical: list[str]
    levels: list[list[str]]
    shares: list[np.ndarray]

    @classmethod
    def fit(cls, frame: pd.DataFrame, weights: np.ndarray | None = None) -> "Encoder":
        """Learn from `frame`. Levels keep the order of a pandas categorical, and are otherwise sorted."""
        if frame.empty:
            raise InputError(f"X has {len(frame)} rows and {frame.shape[1]} columns; it needs at least one of each.")
        columns = _by_name(frame)
        is_numeric = {
            name: dtype == np.float64 or _has_numeric_dtype(columns[name]) for name, dtype in columns.dtypes.items()
        }
        numeric = [name for name in columns if is_numeric[name]]
        others = [name for name in columns if not is_numeric[name]]
        each = _column_map(frame)
        moments = each(lambda values: _moments(values, weights), _each_as_numbers(columns, numeric))
        means, deviations, missing = np.array(moments, float).reshape(-1, 3).T.copy()
        with_missing = [name for name, count in zip(numeric, missing, strict=True) if count]
        factors = dict(zip(others, each(lambda name: level_shares(columns[name], weights), others), strict=True))
        names = sorted(factors, key=lambda name: len(factors[name]))
        levels, shares = (
            [list(factors[name]) for name in names],
            [np.array([*factors[name].values()]) for name in names],
        )
        return cls(list(columns), numeric, with_missing, means, deviations, names, levels, shares)

    def state(self) -> Tree:
        """Arrays plus JSON, for `from_state`."""
        return {
            "columns": self.columns,
            "numeric": self.numeric,
            "with_gaps": self.with_missing,
            "means": self.means,
            "deviations": self.deviations,
            "categorical": self.categorical,
            "levels": self.levels,
            "shares": self.shares,
        }

    @classmethod
    def from_state(cls, state: Tree) -> "Encoder":
        numbers = state["numeric"], state["with_gaps"], state["means"], state["deviations"]
        return cls(state["columns"], *numbers, state["categorical"], state["levels"], state["shares"])

    @property
    def number_count(self) -> int:
        return len(self.numeric) + len(self.with_missing)

    @property
    def starts(self) -> np.ndarray:
        """The encoded column at which each categorical column starts, then the total width."""
        return self.number_count + np.cumsum([0, *map(len, self.levels)])

    def terms(self) -> Iterator[tuple[str, str | None]]:
        """The (column, level) of each encoded column; the level of a number is None."""
        yield from ((name, None) for name in self.numeric)
        yield from ((name, MISSING) for name in self.with_missing)
        for name, levels in zip(self.categorical, self.levels, strict=True):
            yield from ((name, level) for level in levels)

    def term_names(self) -> list[str]:
        """The name of each encoded column, such as "price" and "country[DE]"."""
        return [
            name if level is None else f"{name} {level}" if level == MISSING else f"{name}[{level}]"
            for name, level in self.terms()
        ]

    def encode(self, frame: Any, *, quiet: bool = False) -> tuple[np.ndarray, np.ndarray]:
        """Unscaled numbers (columns × rows) and codes (categorical columns × rows). Columns are found by name."""
        columns = self._find(frame)
        numbers = np.empty((self.number_count, len(frame)))
        indicators = {name: at for at, name in enumerate(self.with_missing, start=len(self.numeric))}
        for at, (name, values) in enumerate(zip(self.numeric, _each_as_numbers(columns, self.numeric), strict=True)):
            numbers[at] = values
            missing = np.isnan(numbers[at])
            if name in indicators:
                numbers[indicators[name]] = missing
            if missing.any():
                numbers[at, missing] = self.means[at]
                if not quiet:
                    remedy = f"the training mean, {readable(self.means[at], 6)}, stands in"
                    _warn_of_rows("missing-values", columns[name], missing, "is missing", remedy)
        return numbers, self._codes(columns, len(frame), quiet=quiet)

    def read(self, frame: pd.DataFrame) -> dict[str, np.ndarray]:
        """Each column by name: numbers with NaN where they are missing, or codes. For a model that imputes nothing."""
        columns = self._find(frame)
        values = dict(zip(self.numeric, _each_as_numbers(columns, self.numeric), strict=True))
        for name, numbers in values.items():
            if name not in self.with_missing and (missing := np.isnan(numbers)).any():
                remedy = "training had no such rows, so they get the column's average effect"
                _warn_of_rows("missing-values", columns[name], missing, "is missing", remedy)
        return values | dict(zip(self.categorical, self._codes(columns, len(frame), quiet=False), strict=True))

    def _codes(self, columns: pd.DataFrame, rows: int, *, quiet: bool) -> np.ndarray:
        codes = np.empty((len(self.categorical), rows), np.int32)
        for at, (name, levels) in enumerate(zip(self.categorical, self.levels, strict=True)):
            own_codes, labels = _labelled(columns[name])
            code_of = {level: code for code, level in enumerate(levels)}
            recoding = np.array([code_of.get(label, -1) for label in np.roll(labels, -1)], np.int32)
            recoding.take(own_codes, out=codes[at], mode="wrap")
            if not quiet and (unseen := codes[at] < 0).any():
                new = listing(labels[np.unique(own_codes[unseen]).astype(int) + 1], 4)
                problem = f"has levels that training did not see ({new})"
                _warn_of_rows("unseen-level", columns[name], unseen, problem, "they count as an average level")
        return codes

    def unseen(self, frame: pd.DataFrame) -> pd.DataFrame:
        """For each row and categorical column, whether it holds a level that training did not see."""
        codes = self._codes(self._find(frame), len(frame), quiet=True)
        return pd.DataFrame(codes.T < 0, index=frame.index, columns=self.categorical)

    def standardised(self, frame: Any, *, quiet: bool = False) -> tuple[np.ndarray, np.ndarray]:
        """`encode`, with each number in standard deviations from its mean."""
        numbers, codes = self.encode(frame, quiet=quiet)
        plain = numbers[: len(self.numeric)]
        plain -= self.means[:, None]
        plain /= np.where(self.deviations > 0, self.deviations, np.inf)[:, None]
        return numbers, codes

    def matrix(self, frame: Any, *, quiet: bool = False) -> sparse.csr_array:
        """Standardised numbers beside one-hot levels, as float32. An unseen level sets none of its columns."""
        numbers, codes = self.standardised(frame, quiet=quiet)
        parts = [sparse.csr_array(numbers.T), one_hot(codes, [len(levels) for levels in self.levels])]
        return sparse.hstack(parts, format="csr", dtype=np.float32)

    def level_scores(self, codes: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Outputs × rows, from outputs × levels `weights`. An unseen level scores the average of its column."""
        scores = np.zeros((len(weights), codes.shape[1]))
        for start, shares, column in zip(self.starts - self.number_count, self.shares, codes, strict=False):
            effects = weights[:, start : start + len(shares)]
            scores += np.column_stack([effects, effects @ shares])[:, column]
        return scores

    def _find(self, frame: Any) -> pd.DataFrame:
        if not isinstance(frame, pd.DataFrame):
            if np.ndim(frame) != 2 or np.shape(frame)[1] != len(self.columns):
                raise InputError(f"The model was fitted on a table with the columns {listing(self.columns)}; pass one.")
            frame = pd.DataFrame(frame, columns=self.columns)
        columns = _by_name(frame)
        if (absent := columns.columns.get_indexer(self.columns) < 0).any():
            raise unknown_name("column", self.columns[absent.argmax()], columns)
        return columns


def one_hot(codes: np.ndarray, sizes: list[int]) -> sparse.csr_array:
    """Rows × levels, from codes of shape (categorical columns × rows)."""
    seen = codes.T >= 0
    positions = (codes.T + np.cumsum([0, *sizes])[:-1])[seen]
    row_starts = np.concatenate([[0], np.cumsum(seen.sum(axis=1))])
    return sparse.csr_array((np.ones(len(positions)), positions, row_starts), shape=(codes.shape[1], sum(sizes)))


def compressed_tails(values: np.ndarray) -> np.ndarray:
    """Standardised `values`, which are changed, as a network takes them."""
    far = np.abs(values) > LINEAR_REACH
    tails = values[far]
    values[far] = np.copysign(LINEAR_REACH + np.log1p(np.abs(tails) - LINEAR_REACH), tails)
    return values.astype(np.float32, copy=False)


def _column_map(frame: pd.DataFrame) -> Callable[..., list[Any]]:
    return parallel_map if len(frame) > 100_000 else lambda function, items: list(map(function, items))


def _moments(values: np.ndarray, weights: np.ndarray | None) -> tuple[float, float, int]:
    """The mean, standard deviation and count of missing values. A constant column gets exactly its value and 0."""
    if count := int(np.count_nonzero(missing := np.isnan(values))):
        values, weights = values[~missing], None if weights is None else weights[~missing]
    if not len(values) or (weights is not None and not weights.any()):
        return 0.0, 0.0, count
    shifted = values - values[0]
    mean = np.average(shifted, weights=weights)
    shifted -= mean
    return values[0] + mean, np.sqrt(np.average(np.square(shifted, out=shifted), weights=weights)), count


def level_shares(column: pd.Series, weights: np.ndarray | None) -> dict[str, float]:
    codes, labels = _labelled(column)
    counts = np.bincount(np.add(codes, 1, dtype=np.intp), weights, len(labels))
    shares: dict[str, float] = {}
    # The missing level goes last.
    for label, share in zip(np.roll(labels, -1), np.roll(counts, -1) / counts.sum(), strict=True):
        if share:
            shares[label] = shares.get(label, 0) + share
    return shares


def _by_name(frame: pd.DataFrame) -> pd.DataFrame:
    """With text as the columns' names."""
    columns = frame.set_axis([str(name) for name in frame.columns.tolist()], axis=1)
    if not columns.columns.is_unique:
        raise InputError("X has two columns of one name. Rename or drop one.")
    return columns


def _each_as_numbers(frame: pd.DataFrame, names: list[str]) -> Iterable[np.ndarray]:
    """In a wide table, taking the columns one at a time would cost far more than the numbers in them."""
    if len(names) > _MANY_COLUMNS and (frame.dtypes[names] == np.float64).all():
        values = frame[names].to_numpy().T
        if not (np.abs(values) > _LARGEST).any():
            return values
    return (_numbers(frame[name]) for name in names)


def _has_numeric_dtype(column: pd.Series) -> bool:
    column = column.infer_objects() if column.dtype == object else column
    return is_numeric_dtype(column) or is_datetime64_any_dtype(column)


def _numbers(column: pd.Series) -> np.ndarray:
    if is_datetime64_any_dtype(column):
        column = (pd.to_datetime(column, utc=True) - pd.Timestamp(0, tz="UTC")) / pd.Timedelta(days=1)
    try:
        values = column.to_numpy(float, na_value=np.nan)
    except (TypeError, ValueError) as error:
        raise InputError(f"The column {column.name!r} held numbers in training but not here: {error}.") from None
    if column.dtype.kind not in "biu" and (beyond := (values > _LARGEST) | (values < -_LARGEST)).any():
        at = beyond.argmax()
        size = "infinite" if np.isinf(values[at]) else f"{values[at]:g}, past the limit of {_LARGEST:g},"
        raise InputError(f"The column {column.name!r} is {size} in row {column.index[at]}. Correct or empty the cell.")
    return values


def _labelled(column: pd.Series) -> tuple[np.ndarray, np.ndarray]:
    """Codes with -1 for a missing value, and the label of each code + 1. 196, 196.0 and "196" get one label."""
    values = column.array if isinstance(column.dtype, pd.CategoricalDtype) else pd.Categorical(column)
    whole = (
        int(level) if isinstance(level, float) and level.is_integer() else level for level in values.categories.tolist()
    )
    return values.codes, np.array([MISSING, *map(str, whole)], object)


def _warn_of_rows(code: str, column: pd.Series, affected: np.ndarray, problem: str, remedy: str) -> None:
    name, count, first = str(column.name), int(affected.sum()), column.index[affected.argmax()]
    rows = f"row {first}" if count == 1 else f"{count:,} rows, first in row {first}"
    warn(code, f"{name!r} {problem} in {rows}; {remedy}.", column=name, count=count)
