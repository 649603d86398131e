"""The design matrix [1, numbers, rest], which solvers see through Xθ, Xᵀv and XᵀDX.

Parameters are outputs × columns and scores outputs × rows. Of XᵀDX only the lower triangle is meant.
"""

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
from scipy import sparse

from thetakit.core.threads import parallel_map, serial_blas, spans

Result = TypeVar("Result")

_CELLS_IN_CACHE = 400_000
_MOST_TASKS = 16
_MOST_LOADINGS, _LOADING_CELLS = 200, 10_000_000


class Design:
    """Dense columns alone. Subclasses add the rest."""

    # The relative error of a loss summed over the rows.
    rounding = 1e-13

    def __init__(self, numbers: np.ndarray, width: int | None = None) -> None:
        self.numbers = numbers
        self.rows, self.dense_width = len(numbers), 1 + numbers.shape[1]
        self.width = width or self.dense_width
        # XᵀDX is diagonal from this column on, so `add_gram` leaves those columns out.
        self.coupled = self.width

    def take(self, rows: Any) -> "Design":
        return Design(self.numbers[rows])

    def times(self, theta: np.ndarray) -> np.ndarray:
        return theta[:, 1 : self.dense_width] @ self.numbers.T + theta[:, :1]

    def add_transposed(self, values: np.ndarray, totals: np.ndarray) -> None:
        totals[:, 0] += values.sum(axis=1)
        totals[:, 1 : self.dense_width] += values @ self.numbers

    def add_squares(self, values: np.ndarray, totals: np.ndarray) -> None:
        """Add the diagonal of XᵀDX, for each row of `values` as D."""
        totals[:, 0] += values.sum(axis=1)
        totals[:, 1 : self.dense_width] += values @ np.square(self.numbers, dtype=float)

    def add_gram(self, weights: np.ndarray, gram: np.ndarray, dtype: type = np.float64) -> None:
        roots = np.sqrt(weights).astype(dtype, copy=False)
        scaled: np.ndarray = self.numbers.astype(dtype)
        scaled *= roots[:, None]
        gram[0, 0] += weights.sum()
        gram[1 : self.dense_width, 0] += roots @ scaled
        gram[1 : self.dense_width, 1 : self.dense_width] += scaled.T @ scaled

    def toarray(self) -> np.ndarray:
        return np.column_stack([np.ones(self.rows), self.numbers])

    def compact(self) -> tuple[np.ndarray, np.ndarray]:
        """The columns that these rows use, and a dense copy of those alone."""
        return np.arange(self.width), np.ascontiguousarray(self.toarray())

    def ranges(self) -> np.ndarray:
        """Largest minus smallest value, for the leading columns that hold numbers."""
        return np.r_[0, self.numbers.max(axis=0).astype(float) - self.numbers.min(axis=0)]

    @cached_property
    def loadings(self) -> np.ndarray:
        """L such that LLᵀ holds the strongest correlations among the dense columns, judged from a sample of rows."""
        sample = self.numbers[:: max(1, self.rows * self.dense_width // _LOADING_CELLS)].astype(np.float32)
        sample -= sample.mean(axis=0)
        sample /= np.maximum(np.linalg.norm(sample, axis=0), 1e-30)
        probes = np.random.default_rng(0).standard_normal((len(sample), min(_MOST_LOADINGS, *sample.shape)), np.float32)
        basis = np.linalg.qr(sample @ (sample.T @ probes))[0]
        return np.vstack([np.zeros(basis.shape[1]), sample.T @ basis])

    def map_blocks(self, task: Callable[[Iterator[tuple[slice, "Design"]]], Result], size: int = 0) -> list[Result]:
        """Run `task` on threads over groups of row blocks; `size` is the number of floats that a task sums into.

        The grouping does not depend on the thread count, so neither does any result.
        """
        blocks = self.blocks
        if len(blocks) == 1:
            return [task(iter(blocks))]
        groups = spans(len(blocks), min(_MOST_TASKS, max(2, 2**22 // max(size, 1))))
        with serial_blas():
            return parallel_map(lambda group: task(iter(blocks[slice(*group)])), groups)

    @cached_property
    def blocks(self) -> list[tuple[slice, "Design"]]:
        return list(self.slices(-(-self.rows // self._block_count())))

    def slices(self, length: int) -> Iterator[tuple[slice, "Design"]]:
        for first in range(0, self.rows, length):
            rows = slice(first, first + length)
            yield rows, self.take(rows)

    def _block_count(self) -> int:
        count = -(-self.rows // np.clip(_CELLS_IN_CACHE // self.dense_width, 512, 20_000))
        return int(count + (count % 2 if count > 1 else 0))

    def scores(self, theta: np.ndarray) -> np.ndarray:
        """Xθ, a block at a time."""
        parts = self.map_blocks(lambda blocks: [block.times(theta) for _, block in blocks])
        return np.hstack([scores for part in parts for scores in part])

    def column_sums(self, values: np.ndarray, *, squared: bool = False) -> np.ndarray:
        """Xᵀv, or the same of the squared entries, for each row of `values`."""

        def task(blocks: Iterator[tuple[slice, Design]]) -> np.ndarray:
            totals = np.zeros((len(values), self.width))
            for rows, block in blocks:
                (block.add_squares if squared else block.add_transposed)(values[:, rows], totals)
            return totals

        return np.sum(self.map_blocks(task, len(values) * self.width), axis=0)

    def gram(self, weights: np.ndarray) -> np.ndarray:
        """The first `coupled` columns of XᵀDX."""

        def task(blocks: Iterator[tuple[slice, Design]]) -> np.ndarray:
            gram = np.zeros((self.width, self.coupled))
            for rows, block in blocks:
                block.add_gram(weights[rows], gram)
            return gram

        return sum(self.map_blocks(task, self.width * self.coupled), np.zeros(()))


class PixelDesign(Design):
    """Bytes, widened to float32 a block at a time. That is too coarse for inference, and ample for a classifier."""

    rounding = 1e-7

    def take(self, rows: Any) -> Design:
        return PixelDesign(self.numbers[rows])

    def times(self, theta: np.ndarray) -> np.ndarray:
        return (self.numbers @ np.ascontiguousarray(theta[:, 1:].T, np.float32)).T + theta[:, :1]

    def add_transposed(self, values: np.ndarray, totals: np.ndarray) -> None:
        super().add_transposed(values.astype(np.float32), totals)

    def add_squares(self, values: np.ndarray, totals: np.ndarray) -> None:
        PixelDesign(np.square(self.numbers, dtype=np.float32)).add_transposed(values, totals)

    def map_blocks(self, task: Callable[[Iterator[tuple[slice, Design]]], Result], size: int = 0) -> list[Result]:
        def widened(blocks: Iterator[tuple[slice, Design]]) -> Result:
            return task((rows, PixelDesign(block.numbers.astype(np.float32))) for rows, block in blocks)

        return super().map_blocks(widened, size)

    def _block_count(self) -> int:
        return -(-self.rows // max(128, _CELLS_IN_CACHE // self.dense_width))


class SparseDesign(Design):
    """Dense columns, then those of a CSR matrix."""

    def __init__(self, numbers: np.ndarray, matrix: sparse.csr_array) -> None:
        super().__init__(numbers, 1 + numbers.shape[1] + matrix.shape[1])
        self.matrix = matrix

    def take(self, rows: Any) -> Design:
        return SparseDesign(self.numbers[rows], self.matrix[rows])

    def times(self, theta: np.ndarray) -> np.ndarray:
        return super().times(theta) + (self.matrix @ theta[:, self.dense_width :].T).T

    def add_transposed(self, values: np.ndarray, totals: np.ndarray) -> None:
        super().add_transposed(values, totals)
        totals[:, self.dense_width :] += (self.matrix.T @ values.T).T

    def add_squares(self, values: np.ndarray, totals: np.ndarray) -> None:
        super().add_squares(values, totals)
        totals[:, self.dense_width :] += (self.matrix.power(2).T @ values.T).T

    def add_gram(self, weights: np.ndarray, gram: np.ndarray, dtype: type = np.float64) -> None:
        super().add_gram(weights, gram)
        weighted = self.matrix.copy()
        weighted.data *= np.repeat(weights, np.diff(weighted.indptr))
        gram[self.dense_width :, : self.dense_width] += weighted.T @ super().toarray()
        gram[self.dense_width :, self.dense_width :] += (weighted.T @ self.matrix).toarray()

    def toarray(self) -> np.ndarray:
        return np.hstack([super().toarray(), self.matrix.toarray()])

    def compact(self) -> tuple[np.ndarray, np.ndarray]:
        used, places = np.unique(self.matrix.indices, return_inverse=True)
        narrow = sparse.csr_array((self.matrix.data, places, self.matrix.indptr), (self.rows, len(used)))
        return np.r_[: self.dense_width, self.dense_width + used], np.ascontiguousarray(
            SparseDesign(self.numbers, narrow).toarray()
        )

    def ranges(self) -> np.ndarray:
        return np.r_[super().ranges(), (self.matrix.max(axis=0) - self.matrix.min(axis=0)).toarray().ravel()]

    def _block_count(self) -> int:
        # Each block costs a pass over the whole width.
        useful = self.matrix.nnz // max(200_000, 8 * self.width)
        return max(useful - useful % 2, 1 if self.dense_width == 1 else super()._block_count())


class FactoredDesign(SparseDesign):
    """Dense columns, then those of the product `matrix @ factor`, which is far larger than both and is not formed."""

    def __init__(self, numbers: np.ndarray, matrix: sparse.csr_array, factor: sparse.csr_array) -> None:
        Design.__init__(self, numbers, 1 + numbers.shape[1] + factor.shape[1])
        self.matrix, self.factor = matrix, factor

    def take(self, rows: Any) -> Design:
        return FactoredDesign(self.numbers[rows], self.matrix[rows], self.factor)

    def times(self, theta: np.ndarray) -> np.ndarray:
        return Design.times(self, theta) + (self.matrix @ (self.factor @ theta[:, self.dense_width :].T)).T

    def add_transposed(self, values: np.ndarray, totals: np.ndarray) -> None:
        Design.add_transposed(self, values, totals)
        totals[:, self.dense_width :] += (self.factor.T @ (self.matrix.T @ values.T)).T

    def add_squares(self, values: np.ndarray, totals: np.ndarray) -> None:
        """Without the products of two entries of a row. That serves a preconditioner, but no inference."""
        Design.add_squares(self, values, totals)
        totals[:, self.dense_width :] += (self.factor.power(2).T @ (self.matrix.power(2).T @ values.T)).T

    def add_gram(self, weights: np.ndarray, gram: np.ndarray, dtype: type = np.float64) -> None:
        SparseDesign(self.numbers, self.matrix @ self.factor).add_gram(weights, gram, dtype)

    def _block_count(self) -> int:
        # Each block costs a pass over the whole factor.
        useful = self.matrix.nnz // (4 * (self.factor.nnz + self.width))
        return max(useful - useful % 2, 1)
