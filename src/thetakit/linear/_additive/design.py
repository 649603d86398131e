"""The design of an additive model. A row sets one cell of each term, and bases give the cells their values."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from thetakit.linear._additive.main_terms import Term
from thetakit.linear._coded_design import CodedDesign
from thetakit.linear._design import Design
from thetakit.linear._objective import Likelihood, Point
from thetakit.linear.splines import Basis

# Below this many cells set over all rows and outputs, loading Numba costs more time than its kernels save.
_COMPILE_FROM = 300_000


def worth_compiling(terms: int, rows: int, outputs: int) -> bool:
    return terms * rows * outputs > _COMPILE_FROM


class AdditiveDesign(Design):
    """The intercept, then the columns of each term's bases. It has no Hessian, so it suits first-order solvers."""

    def __init__(self, terms: Sequence[tuple[Term, Sequence[Basis]]], outputs: int) -> None:
        rows = len(terms[0][0].cells)
        starts = 1 + np.cumsum([0, *(term.size for term, _ in terms)])
        codes = np.empty((len(terms), rows), np.uint16 if starts[-1] <= 2**16 else np.uint32)
        # Each basis, with its columns here and its cells in `self.cells`.
        self.layout: list[tuple[Basis, slice, slice]] = []
        width = 1
        for at, (term, bases) in enumerate(terms):
            np.add(term.cells, starts[at], out=codes[at], casting="unsafe")
            for basis in bases:
                self.layout.append((basis, slice(width, width + basis.width), slice(starts[at], starts[at + 1])))
                width += basis.width
        super().__init__(np.empty((rows, 0)), width)
        self.cells = CodedDesign(self.numbers, codes, starts, compiled=worth_compiling(len(terms), rows, outputs))

    @property
    def blocks(self) -> list[tuple[slice, Design]]:
        """The bases are expanded once for all rows, and `self.cells` then works through those in blocks."""
        return [(slice(None), self)]

    def expand(self, theta: np.ndarray) -> np.ndarray:
        """From outputs × columns to outputs × cells."""
        values = np.zeros((len(theta), self.cells.width))
        values[:, 0] = theta[:, 0]
        for basis, columns, cells in self.layout:
            values[:, cells] += basis.expand(theta[:, columns])
        return values

    def reduce(self, by_cell: np.ndarray, *, squared: bool = False) -> np.ndarray:
        """The transpose of `expand`."""
        totals = np.empty((len(by_cell), self.width))
        totals[:, 0] = by_cell[:, 0]
        for basis, columns, cells in self.layout:
            totals[:, columns] = basis.reduce(by_cell[:, cells], squared=squared)
        return totals

    def times(self, theta: np.ndarray) -> np.ndarray:
        return self.cells.scores(self.expand(theta))

    def add_transposed(self, values: np.ndarray, totals: np.ndarray) -> None:
        totals += self.reduce(self.cells.column_sums(values))

    def add_squares(self, values: np.ndarray, totals: np.ndarray) -> None:
        totals += self.reduce(self.cells.column_sums(values), squared=True)


@dataclass(frozen=True)
class AdditiveLikelihood(Likelihood):
    """Evaluated through the cells, so that a block of rows stays in the cache from its scores to its gradient."""

    design: AdditiveDesign

    @cached_property
    def _of_cells(self) -> Likelihood:
        return Likelihood(self.design.cells, self.loss, self.y, self.weights, self.offset)

    @np.errstate(all="ignore")  # A trial step may overflow; the line search then shortens it.
    def at(self, theta: np.ndarray, hessian: type | None = None) -> Point:
        point = self._of_cells.at(self.design.expand(theta.reshape(self.outputs, -1)).ravel())
        gradient = self.design.reduce(point.gradient.reshape(self.outputs, -1))
        return Point(theta, point.value, gradient.ravel(), point.scores)
