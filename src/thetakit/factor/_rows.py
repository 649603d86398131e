"""Ratings grouped by user or by item."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from thetakit.core.jit import kernel
from thetakit.core.threads import parallel_map, thread_count


class Rows(NamedTuple):
    """Row r holds columns[starts[r] : starts[r + 1]] and their values, in the order given, repeats included."""

    starts: np.ndarray
    columns: np.ndarray
    values: np.ndarray

    @classmethod
    def group(cls, rows: np.ndarray, columns: np.ndarray, values: np.ndarray, row_count: int) -> "Rows":
        starts = np.concatenate([[0], np.cumsum(count_codes(rows, row_count))])
        grouped = cls(starts, np.empty_like(columns), np.empty_like(values))
        parallel_map(lambda span: _scatter(rows, columns, values, *span, *grouped), grouped.even_spans(thread_count()))
        return grouped

    @property
    def counts(self) -> np.ndarray:
        return np.diff(self.starts)

    @property
    def row_of_each(self) -> np.ndarray:
        return np.repeat(np.arange(len(self.starts) - 1, dtype=np.int32), self.counts)

    def transposed(self, column_count: int) -> "Rows":
        return Rows.group(self.columns, self.row_of_each, self.values, column_count)

    def even_spans(self, count: int, row_cost: int = 1) -> list[tuple[int, int]]:
        """`count` ranges of rows with equal work, where a row costs as much as `row_cost` of its entries."""
        work = self.starts + row_cost * np.arange(len(self.starts))
        return list(pairwise(np.searchsorted(work, np.linspace(0, work[-1], count + 1)).tolist()))


@kernel()
def count_codes(codes: np.ndarray, length: int) -> np.ndarray:
    """np.bincount without its 64-bit copy of the codes."""
    counts = np.zeros(length, np.int64)
    for code in codes:
        counts[code] += 1
    return counts


@kernel()
def _scatter(
    rows: np.ndarray,
    columns: np.ndarray,
    values: np.ndarray,
    first: int,
    stop: int,
    starts: np.ndarray,
    grouped_columns: np.ndarray,
    grouped_values: np.ndarray,
) -> None:
    free = starts.copy()
    for entry in range(len(rows)):
        row = rows[entry]
        if first <= row < stop:
            grouped_columns[free[row]] = columns[entry]
            grouped_values[free[row]] = values[entry]
            free[row] += 1
