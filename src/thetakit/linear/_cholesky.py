"""Solving with a Hessian, and finding the columns that make one singular.

A Hessian is given by its lower triangle. If it has fewer columns than rows, the missing ones belong to a single
factor: they form a diagonal block whose entries equal those in the intercept's column.
"""

import numpy as np
from scipy.linalg import lapack

# The share of a column's squared length below which earlier columns are taken to explain it wholly.
_ALIASED = 1e-11


def diagonal_of(hessian: np.ndarray) -> np.ndarray:
    return np.r_[hessian.diagonal(), hessian[hessian.shape[1] :, 0]]


def symmetric(hessian: np.ndarray) -> np.ndarray:
    """The whole square matrix."""
    square = np.zeros((len(hessian), len(hessian)))
    square[:, : hessian.shape[1]] = np.tril(hessian, -1)
    return square + square.T + np.diag(diagonal_of(hessian))


class Cholesky:
    """The factor of `hessian + diag(ridge)` over the `free` parameters; the others stay at zero."""

    def __init__(self, hessian: np.ndarray, ridge: np.ndarray, free: np.ndarray) -> None:
        coupled, diagonal = hessian.shape[1], diagonal_of(hessian) + ridge
        free = free & (diagonal > 0)
        self.size = len(free)
        self.head, self.tail = np.flatnonzero(free[:coupled]), coupled + np.flatnonzero(free[coupled:])
        self.scales, self.tail_diagonal = diagonal[self.head] ** -0.5, diagonal[self.tail]
        self.reduced = hessian[self.head][:, self.head] * self.scales * self.scales[:, None]
        np.fill_diagonal(self.reduced, 1)
        self.coupling = hessian[self.tail][:, self.head] * self.scales / self.tail_diagonal[:, None]
        if len(self.tail):
            self.reduced -= self.coupling.T @ (self.coupling * self.tail_diagonal[:, None])
        self.lower, failed = lapack.dpotrf(self.reduced, lower=True)
        # The least share of a column that the ones before it leave unexplained.
        self.weakest = 0.0 if failed else float(self.lower.diagonal().min(initial=1) ** 2)
        if self.weakest < 1e-14:
            for damping in 10.0 ** np.arange(-13, 2):
                self.lower, failed = lapack.dpotrf(self.reduced + damping * np.eye(len(self.head)), lower=True)
                if not failed:
                    break

    def solve(self, vector: np.ndarray) -> np.ndarray:
        solution, tail = np.zeros(self.size), vector[self.tail]
        head = vector[self.head] * self.scales - tail @ self.coupling
        if len(head):
            head = lapack.dpotrs(self.lower, head, lower=True)[0]
        solution[self.head] = head * self.scales
        solution[self.tail] = tail / self.tail_diagonal - self.coupling @ head
        return solution

    def inverse_root(self) -> np.ndarray:
        """R such that the inverse is RRᵀ, plus 1/`tail_diagonal` on the diagonal."""
        root = np.zeros((self.size, len(self.head)))
        if len(self.head):
            upper = lapack.dtrtri(self.lower, lower=True)[0].T
            root[self.head], root[self.tail] = upper * self.scales[:, None], -self.coupling @ upper
        return root

    def independent(self, rank: np.ndarray) -> np.ndarray:
        """The free parameters whose columns are no combination of columns earlier in `rank`."""
        kept = np.zeros(self.size, bool)
        kept[self.head] = kept[self.tail] = True
        if self.weakest > _ALIASED:
            return kept
        order = np.argsort(rank[self.head], kind="stable")
        matrix = symmetric(self.reduced)[order][:, order]
        lower = np.zeros_like(matrix)
        for at, parameter in enumerate(self.head[order]):
            unexplained = matrix[at:, at] - lower[at:, :at] @ lower[at, :at]
            if unexplained[0] > _ALIASED:
                lower[at:, at] = unexplained / np.sqrt(unexplained[0])
            else:
                kept[parameter] = False
        return kept
