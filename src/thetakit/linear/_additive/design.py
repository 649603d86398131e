"""The design of an additive model. A row sets one cell of each term, and bases give the cells their values."""

from collections.abc import Sequence

import numpy as np

from thetakit.linear._additive.basis import Basis
from thetakit.linear._additive.main_terms import Term
from thetakit.linear._coded_design import CodedDesign
from thetakit.linear._design import Design

# Below this many cells set over all rows and outputs, loading Numba costs more time than its kernels save.
_COMPILE_FROM = 300_000


class AdditiveDesign(Design):
    """The intercept, then the columns of each term's bases. It has no Hessian, so it suits first-order solvers."""

    def __init__(self, terms: Sequence[tuple[Term, Sequence[Basis]]], outputs: int) -> None:
        rows = len(terms[0][0].cells)
        starts = 1 + np.cumsum([0, *(term.size for term, _ in terms)])
        codes = np.empty((len(terms), rows), np.uint32)
        # Each basis, with its columns here and its cells in `self.cells`.
        self.layout: list[tuple[Basis, slice, slice]] = []
        width = 1
        for at, (term, bases) in enumerate(terms):
            codes[at] = term.cells + starts[at]
            for basis in bases:
                self.layout.append((basis, slice(width, width + basis.width), slice(starts[at], starts[at + 1])))
                width += basis.width
        super().__init__(np.empty((rows, 0)), width)
        self.cells = CodedDesign(self.numbers, codes, starts, compiled=codes.size * outputs > _COMPILE_FROM)

    @property
    def blocks(self) -> list[tuple[slice, Design]]:
        """The bases are expanded once for all rows, and `self.cells` then works through those in blocks."""
        return [(slice(None), self)]

    def times(self, theta: np.ndarray) -> np.ndarray:
        values = np.zeros((len(theta), self.cells.width))
        values[:, 0] = theta[:, 0]
        for basis, columns, cells in self.layout:
            values[:, cells] += basis.expand(theta[:, columns])
        return self.cells.scores(values)

    def add_transposed(self, values: np.ndarray, totals: np.ndarray) -> None:
        self._add_sums(values, totals, squared=False)

    def add_squares(self, values: np.ndarray, totals: np.ndarray) -> None:
        self._add_sums(values, totals, squared=True)

    def _add_sums(self, values: np.ndarray, totals: np.ndarray, *, squared: bool) -> None:
        by_cell = self.cells.column_sums(values)
        totals[:, 0] += by_cell[:, 0]
        for basis, columns, cells in self.layout:
            totals[:, columns] += basis.reduce(by_cell[:, cells], squared=squared)
