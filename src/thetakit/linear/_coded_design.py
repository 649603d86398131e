"""A design whose categorical columns stay codes."""

from functools import cached_property, partial
from itertools import pairwise
from typing import Any

import numpy as np

from thetakit.linear._design import Design

# A factor with more levels is eliminated from the Newton system by its Schur complement.
_LARGE_FACTOR = 200
# Up to this many pairs of levels over all rows, loading Numba costs more time and memory than its kernels save.
_COMPILE_FROM_PAIRS = 10_000_000
_COUNTED_BLOCK = 50_000


def worth_compiling(factors: int, rows: int) -> bool:
    return rows * factors * (factors + 1) / 2 > _COMPILE_FROM_PAIRS


class CodedDesign(Design):
    """Dense columns, then factors kept as the column that each row sets. The largest factor comes last."""

    def __init__(
        self, numbers: np.ndarray, codes: np.ndarray, starts: np.ndarray, first: int = 0, compiled: bool | None = None
    ) -> None:
        super().__init__(numbers, int(starts[-1]))
        self.codes, self.starts, self.first = codes, starts, first
        self.compiled = worth_compiling(*codes.shape) if compiled is None else compiled
        if starts[-1] - starts[-2] > _LARGE_FACTOR:
            self.coupled = int(starts[-2])

    def take(self, rows: Any) -> Design:
        if isinstance(rows, slice):
            return CodedDesign(self.numbers[rows], self.codes, self.starts, self.first + rows.start, self.compiled)
        numbers, codes = self.numbers.T.take(rows, axis=1).T, self.codes.take(self.first + rows, axis=1)
        return CodedDesign(numbers, codes, self.starts, 0, self.compiled)

    def times(self, theta: np.ndarray) -> np.ndarray:
        scores = super().times(theta)
        for parameters, out in zip(theta, scores, strict=True):
            self._products.gather(parameters, out)
        return scores

    def add_transposed(self, values: np.ndarray, totals: np.ndarray) -> None:
        super().add_transposed(values, totals)
        self._scatter(values, totals)

    def add_squares(self, values: np.ndarray, totals: np.ndarray) -> None:
        super().add_squares(values, totals)
        self._scatter(values, totals)

    def _scatter(self, values: np.ndarray, totals: np.ndarray) -> None:
        for row, out in zip(values, totals, strict=True):
            self._products.scatter(np.require(row, float, ["C", "W"]), out)

    def add_gram(self, weights: np.ndarray, gram: np.ndarray, dtype: type = np.float64) -> None:
        weighted = np.empty((self.dense_width, self.rows))
        weighted[0] = weights
        np.multiply(self.numbers.T, weights, out=weighted[1:])
        gram[: self.dense_width, 0] += weighted.sum(axis=1)
        gram[1 : self.dense_width, 1 : self.dense_width] += weighted[1:] @ self.numbers
        self._products.add_gram(weighted, gram)
        levels = np.arange(self.dense_width, self.coupled)
        gram[levels, levels] = gram[levels, 0]

    def toarray(self) -> np.ndarray:
        dense = np.zeros((self.rows, self.width))
        dense[:, : self.dense_width] = super().toarray()
        dense[np.arange(self.rows), self._own_codes] = 1
        return dense

    def _block_count(self) -> int:
        return super()._block_count() if self.compiled else -(-self.rows // _COUNTED_BLOCK)

    @property
    def _own_codes(self) -> np.ndarray:
        return self.codes[:, self.first : self.first + self.rows]

    @cached_property
    def _products(self) -> "_ByKernels | _ByCounting":
        return _ByKernels(self.codes, self.first) if self.compiled else _ByCounting(self._own_codes, self.starts)


class _ByKernels:
    def __init__(self, codes: np.ndarray, first: int) -> None:
        from thetakit.linear import _code_kernels

        self.gather = partial(_code_kernels.gather, codes, first)
        self.scatter = partial(_code_kernels.scatter, codes, first)
        self.add_gram = partial(_code_kernels.add_gram, codes, first)


class _Group:
    """Neighbouring factors as one, whose levels are their combinations."""

    def __init__(self, codes: np.ndarray, starts: np.ndarray) -> None:
        sizes = np.diff(starts)
        self.columns, self.size = slice(starts[0], starts[-1]), int(sizes.prod())
        self.codes = codes[0] - np.intp(starts[0])
        for code, start, size in zip(codes[1:], starts[1:], sizes[1:], strict=False):
            self.codes *= size
            self.codes += code - start
        # Combinations × design columns; a single factor needs none.
        self.ones = None
        if len(sizes) > 1:
            levels = np.unravel_index(np.arange(self.size), sizes)
            self.ones = np.hstack([np.eye(size)[level] for size, level in zip(sizes, levels, strict=True)])

    def by_level(self, by_combination: np.ndarray) -> np.ndarray:
        return by_combination if self.ones is None else self.ones.T @ by_combination

    def sums(self, values: np.ndarray) -> np.ndarray:
        return np.bincount(self.codes, values, self.size)


class _ByCounting:
    """The kernels' three products in NumPy. Joining small factors leaves few passes over the rows."""

    def __init__(self, codes: np.ndarray, starts: np.ndarray) -> None:
        edges, sizes = [0], np.maximum(np.diff(starts), 2)
        for at in range(1, len(codes)):
            if sizes[edges[-1] : at + 1].prod() > 2 * _LARGE_FACTOR:
                edges.append(at)
        self.groups = [_Group(codes[a:b], starts[a : b + 1]) for a, b in pairwise([*edges, len(codes)])]

    def gather(self, theta: np.ndarray, scores: np.ndarray) -> None:
        for group in self.groups:
            scores += (theta[group.columns] if group.ones is None else group.ones @ theta[group.columns])[group.codes]

    def scatter(self, values: np.ndarray, totals: np.ndarray) -> None:
        for group in self.groups:
            totals[group.columns] += group.by_level(group.sums(values))

    def add_gram(self, weighted: np.ndarray, gram: np.ndarray) -> None:
        for at, group in enumerate(self.groups):
            sums = np.column_stack([group.sums(values) for values in weighted])
            gram[group.columns, : len(weighted)] += group.by_level(sums)
            if group.ones is not None:
                gram[group.columns, group.columns] += group.by_level(group.ones * sums[:, :1])
            for other in self.groups[:at]:
                table = np.bincount(group.codes * other.size + other.codes, weighted[0], group.size * other.size)
                gram[group.columns, other.columns] += other.by_level(group.by_level(table.reshape(group.size, -1)).T).T
