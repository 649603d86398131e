"""A likelihood with its penalty's shape, and the choice of a solver for it."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from thetakit.core.errors import InputError
from thetakit.linear._cholesky import Cholesky
from thetakit.linear._design import PixelDesign, SparseDesign
from thetakit.linear._features import check_finite, display_order, reference_levels
from thetakit.linear._objective import Likelihood, Penalty, Solution
from thetakit.linear._solvers.firth import firth
from thetakit.linear._solvers.lbfgs import lbfgs
from thetakit.linear._solvers.least_squares import least_squares
from thetakit.linear._solvers.newton import is_large, newton
from thetakit.linear._solvers.plain import Descent, plain_descent
from thetakit.linear.encoding import Encoder
from thetakit.linear.families import Gaussian
from thetakit.linear.inputs import Folds

# The most parameters for which a Hessian is formed.
MAX_HESSIAN = 4000


@dataclass
class Fit:
    solution: Solution
    penalty: Penalty
    solver: str
    # Outputs × design columns, in X's own units.
    weights: np.ndarray
    aliased: np.ndarray
    # R with (XᵀWX)⁻¹ = RRᵀ, where QR gave one.
    root: np.ndarray | None = None


@dataclass(frozen=True)
class Problem:
    likelihood: Likelihood
    encoder: Encoder | None
    # What was subtracted from each design column.
    centres: np.ndarray
    intercept: bool
    l1_ratio: float
    # The penalty falls on each coefficient times its column's scale.
    scales: np.ndarray
    solver: str
    firth: bool
    tol: float | None
    max_iter: int | None
    descent: Descent
    # For choosing the penalty; None if the rows may be shuffled.
    folds: Folds | None = None
    # A number for each row, shared by rows that are not independent.
    groups: np.ndarray | None = None
    # Which of the given rows the likelihood has. It lacks those without weight.
    counted: np.ndarray | None = None

    @cached_property
    def references(self) -> np.ndarray:
        return reference_levels(self.encoder, intercept=self.intercept)

    @property
    def has_hessian(self) -> bool:
        coarse = isinstance(self.likelihood.design, PixelDesign)
        return not coarse and self.likelihood.size * self.likelihood.coupled <= MAX_HESSIAN**2

    def penalty(self, alpha: float) -> Penalty:
        likelihood = self.likelihood
        free = np.ones((likelihood.outputs, len(self.scales)), bool)
        free[:, 0] = self.intercept
        if not alpha:
            free[:, self.references] = False
        # Only differences between classes matter, so the first is held at zero wherever no penalty decides.
        # L-BFGS needs every intercept, to centre the columns with.
        if likelihood.outputs > 1 and not (alpha and self.solver_for(alpha) == "lbfgs"):
            free[0, : 1 if alpha else None] = False
        scales = np.tile(np.r_[0, self.scales[1:]], likelihood.outputs)
        strength = alpha * likelihood.total_weight
        return Penalty(strength * (1 - self.l1_ratio) * scales**2, strength * self.l1_ratio * scales, free.ravel())

    def solve(self, alpha: float, start: Solution | None = None, *, exact_hessian: bool = False) -> Fit:
        """`start` is a solution of this problem at another, nearby alpha."""
        likelihood, penalty, solver = self.likelihood, self.penalty(alpha), self.solver_for(alpha)
        aliased = np.array([], int)
        if not alpha and self.has_hessian:
            rank = np.argsort(display_order(self.encoder, len(self.scales)))
            columns = penalty.free[-len(rank) :]
            factor = self._column_factor(columns)
            if solver == "newton" and self._needs_qr(factor):
                return self._by_qr(penalty, rank)
            kept = factor.independent(rank)
            penalty = replace(penalty, free=penalty.free & np.tile(kept, likelihood.outputs))
            aliased = np.flatnonzero(columns & ~kept)

        if self.firth:
            solution = firth(likelihood, penalty.free, tol=self.tol or 1e-8, max_iter=self.max_iter or 500)
        elif solver in ("newton", "cd"):
            tol, most = self.tol or (1e-6 if is_large(likelihood) else 1e-9), self.max_iter or 100
            solution = newton(likelihood, penalty, start, tol=tol, max_iter=most, exact_hessian=exact_hessian)
        elif solver == "lbfgs":
            tol = self.tol or (0.02 if isinstance(likelihood.design, PixelDesign) else 1e-6)
            solution = lbfgs(likelihood, penalty, start, tol=tol, max_iter=self.max_iter or 3000)
        else:
            solution = plain_descent(
                likelihood,
                penalty,
                solver,
                self.descent,
                tol=self.tol,
                epochs=self.max_iter,
                has_hessian=self.has_hessian,
            )
        if not (np.isfinite(solution.point.value) and np.isfinite(solution.theta).all()):
            check_finite(likelihood.design)
            raise InputError("The loss overflowed. Look for an extreme value in the data or the offset.")
        weights = self._uncentred(solution.theta)
        if alpha and likelihood.outputs > 1:
            weights[:, 0] -= weights[:, 0].mean()
        return Fit(solution, penalty, solver, weights, aliased)

    def solver_for(self, alpha: float) -> str:
        likelihood, sparse_l1 = self.likelihood, bool(alpha and self.l1_ratio)
        fits = likelihood.size <= MAX_HESSIAN if sparse_l1 or self.firth else self.has_hessian
        if not fits and (self.firth or self.solver in ("newton", "cd")):
            raise InputError(
                f"The model has {likelihood.size:,} parameters, and Newton's method, coordinate descent and Firth's "
                f"correction stop at {MAX_HESSIAN:,}. Use solver='lbfgs' with a penalty."
            )
        if self.solver != "auto":
            return self.solver
        rows, costly = likelihood.rows, likelihood.outputs > 1 or isinstance(likelihood.design, SparseDesign)
        if sparse_l1:
            return "cd" if fits and likelihood.size <= max(rows, 500) else "lbfgs"
        limit = 400 if likelihood.outputs > 20 else 1000 if costly else np.clip(rows, 300, 2000)
        return "newton" if fits and not (alpha and likelihood.coupled > limit) else "lbfgs"

    def _column_factor(self, columns: np.ndarray) -> Cholesky:
        """Of XᵀWX. Columns that are clearly independent in a sample are so in the whole."""
        likelihood, none = self.likelihood, np.zeros(len(columns))
        if likelihood.rows > 4 * (count := max(5000, 50 * len(columns))):
            sample = likelihood.sample(count)
            factor = Cholesky(sample.gram(), none, columns)
            if factor.weakest > 1e-4 and len(factor.head) + len(factor.tail) == columns.sum():
                return factor
        return Cholesky(likelihood.gram(), none, columns)

    def _needs_qr(self, factor: Cholesky) -> bool:
        rows, width = self.likelihood.rows, self.likelihood.design.width
        in_memory = len(self.likelihood.y) == rows
        affordable = in_memory and width <= 1000 and rows * width**2 <= 2e10
        wanted = factor.weakest < 1e-7 or rows * width <= 100_000
        return isinstance(self.likelihood.loss, Gaussian) and affordable and wanted

    def _by_qr(self, penalty: Penalty, rank: np.ndarray) -> Fit:
        precise, kept, root = least_squares(self.likelihood, penalty.free, rank, self.centres)
        point = self.likelihood.at(precise.astype(float))
        solution = Solution(point.theta, point, True, [point.value / self.likelihood.total_weight])
        aliased = np.flatnonzero(penalty.free & ~kept)
        return Fit(solution, replace(penalty, free=kept), "qr", self._uncentred(precise), aliased, root)

    def _uncentred(self, theta: np.ndarray) -> np.ndarray:
        weights = theta.reshape(self.likelihood.outputs, -1).copy()
        weights[:, 0] -= weights @ self.centres
        return weights.astype(float)
