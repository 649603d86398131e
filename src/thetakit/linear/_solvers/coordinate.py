"""Coordinate descent on the quadratic model of the loss, plus the L1 penalty."""

import numpy as np

from thetakit.core.jit import kernel
from thetakit.linear._cholesky import Cholesky, symmetric
from thetakit.linear._objective import Penalty


def proximal_step(
    hessian: np.ndarray, gradient: np.ndarray, theta: np.ndarray, penalty: Penalty, *, compiled: bool
) -> np.ndarray:
    """The d that minimises gᵀd + dᵀHd/2 + Σ l1·|θ + d|.

    Sweeps find the signs. They crawl on correlated columns, so an exact solve for those signs follows each round.
    """
    matrix = symmetric(hessian) + np.diag(penalty.l2)
    usable = penalty.free & (matrix.diagonal() > 0)
    target, slope = theta.copy(), gradient.copy()
    sweep = _sweep if compiled else getattr(_sweep, "py_func", _sweep)
    for _ in range(200):
        violated = usable & (np.abs(slope) > penalty.l1 * (1 + 1e-10))
        sweep(matrix, slope, target, penalty.l1, np.flatnonzero(violated | (target != 0)), 20 if compiled else 2)
        settled = _solve_for_signs(matrix, slope, target, penalty.l1, usable)
        if (
            settled
            and not (usable & (target == 0) & (np.abs(slope) > penalty.l1 * (1 + 1e-9)) & (penalty.l1 > 0)).any()
        ):
            break
    return target - theta


@kernel(fastmath=True)
def _sweep(
    matrix: np.ndarray, slope: np.ndarray, target: np.ndarray, l1: np.ndarray, active: np.ndarray, sweeps: int
) -> None:
    # θⱼ ← soft(Hⱼⱼθⱼ − gⱼ, l1ⱼ) / Hⱼⱼ
    for _ in range(sweeps):
        for at in active:
            pull = matrix[at, at] * target[at] - slope[at]
            new = (pull - min(max(pull, -l1[at]), l1[at])) / matrix[at, at]
            if new != target[at]:
                slope += (new - target[at]) * matrix[at]
                target[at] = new


def _solve_for_signs(
    matrix: np.ndarray, slope: np.ndarray, target: np.ndarray, l1: np.ndarray, usable: np.ndarray
) -> bool:
    """Move toward the optimum for the current signs, dropping parameters that reach zero. True if it got there."""
    for _ in range(10):
        active = np.flatnonzero(usable & ((target != 0) | (l1 == 0)))
        block, current = matrix[active][:, active], target[active]
        # Every level of a factor together with the intercept is singular; the damping picks the nearest optimum.
        factor = Cholesky(block, 1e-10 * block.diagonal(), np.ones(len(active), bool))
        step = -factor.solve(slope[active] + l1[active] * np.sign(current))
        crossing = (l1[active] > 0) & (current * (current + step) < 0)
        lengths = np.divide(-current, step, out=np.ones(len(active)), where=crossing)
        length = lengths.min(initial=1)
        target[active] = np.where(crossing & (lengths == length), 0, current + length * step)
        slope += (target[active] - current) @ matrix[active]
        if not crossing.any():
            return True
    return False
