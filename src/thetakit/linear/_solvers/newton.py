"""Newton's method with a line search; with an L1 penalty, each step is found by coordinate descent.

Gradients are always exact, so the shortcuts below change the number of steps and never the answer. A large problem
starts from the fit to a sample, keeps a Hessian while the steps are short, and forms a wide dense one in float32.
"""

from collections import deque
from dataclasses import replace

import numpy as np

from thetakit.linear._cholesky import Cholesky, diagonal_of
from thetakit.linear._coded_design import CodedDesign
from thetakit.linear._design import Design
from thetakit.linear._objective import Likelihood, Penalty, Point, Solution
from thetakit.linear._solvers.lbfgs import Memory, corrected
from thetakit.linear._solvers.line_search import backtrack
from thetakit.linear.families import Gaussian

_SAMPLE_FROM = 20_000
_COMPILE_FROM = 5000
_SHORT_STEP = 0.1
# Where no column is nearly explained by the others, a float32 Hessian gives standard errors to six digits.
_FLOAT32_PIVOT = 1e-2


def is_large(likelihood: Likelihood) -> bool:
    """Whether a Hessian costs enough to be worth keeping."""
    return likelihood.rows * likelihood.size > 1e6 or likelihood.coupled > 300


def newton(
    likelihood: Likelihood,
    penalty: Penalty,
    start: Solution | None = None,
    *,
    tol: float,
    max_iter: int,
    exact_hessian: bool = False,
) -> Solution:
    """Stop once no parameter's step moves the scores by `tol`. `exact_hessian` asks for one at the optimum."""
    design, quadratic = likelihood.design, isinstance(likelihood.loss, Gaussian)
    thrifty = is_large(likelihood)
    wide_and_dense = type(design) is Design and design.width > 30 and likelihood.rows >= 20_000 and not penalty.l1.any()
    precision: type = np.float32 if wide_and_dense and not quadratic else np.float64
    if start is None or start.hessian is None:
        point = _first_point(likelihood, penalty, precision)
        hessian = point.hessian
    else:
        point, hessian = start.point, start.hessian
    if hessian is None:
        return Solution(point.theta, point, converged=False)
    reach = _reach(likelihood, hessian)
    negligible = 1e-10 * (abs(point.value) + likelihood.total_weight * likelihood.score_unit**2)
    memory: Memory = deque(maxlen=10)
    factor, history, last_size = None, list[float](), np.inf

    for _ in range(max_iter):
        gradient = penalty.smooth_gradient(point)
        if penalty.l1.any():
            from thetakit.linear._solvers.coordinate import proximal_step

            step = proximal_step(
                hessian, gradient, point.theta, penalty, compiled=thrifty and likelihood.rows > _COMPILE_FROM
            )
        else:
            factor = factor or Cholesky(hessian, penalty.l2, penalty.free)
            if precision is np.float32 and factor.weakest < (_FLOAT32_PIVOT if exact_hessian else 1e-4):
                precision, point = np.float64, likelihood.at(point.theta, np.float64)
                hessian, factor = _hessian(point, hessian), None
                continue
            step = -corrected(gradient, memory, factor.solve)
        size = float(np.abs(step * reach).max())
        gain = -float(gradient @ step + penalty.l1 @ (np.abs(point.theta + step) - np.abs(point.theta)))
        value = point.value + penalty(point.theta)
        history.append(value / likelihood.total_weight)

        if not penalty and gain < negligible and size > tol and likelihood.runs_away(step):
            return Solution(point.theta, point, True, history, step, hessian)
        # On ill-conditioned data, rounding ends the progress before the tolerance is met.
        if size <= tol or (gain < 1e-9 * negligible and size > 0.9 * last_size):
            point = replace(point, hessian=hessian) if quadratic else point
            return Solution(point.theta + step, point, True, history, None, hessian)

        shrinking = min(1.0, size / last_size) if np.isfinite(last_size) else 1.0
        slow = point.hessian is not hessian and np.isfinite(last_size) and shrinking > 0.3
        wanted = precision if not thrifty or size > _SHORT_STEP or slow else None
        if exact_hessian and size * shrinking <= tol:
            wanted = precision
        moved, whole = backtrack(likelihood, penalty, point, step, gain, None if quadratic else wanted)
        if moved is None:
            return Solution(point.theta, point, gain < negligible, history, None, hessian)
        if not (whole or quadratic):
            moved = likelihood.at(moved.theta, precision)
        if moved.hessian is not None:
            hessian, factor = moved.hessian, None
            memory.clear()
        elif (change := penalty.smooth_gradient(moved) - gradient) @ step > 0:
            memory.append((moved.theta - point.theta, change))
        point, last_size = moved, size
    return Solution(point.theta, point, False, history, None, hessian)


def _hessian(point: Point, otherwise: np.ndarray) -> np.ndarray:
    return otherwise if point.hessian is None else point.hessian


def _reach(likelihood: Likelihood, hessian: np.ndarray) -> np.ndarray:
    """How far one unit of each parameter moves the scores: the size of a number, and 1 for a level."""
    diagonal = diagonal_of(hessian).reshape(likelihood.outputs, -1).sum(axis=0)
    reach = np.sqrt(diagonal / max(diagonal[0], 1e-300))
    if isinstance(likelihood.design, CodedDesign):
        reach[likelihood.design.dense_width :] = 1
    return np.tile(reach, likelihood.outputs) / likelihood.score_unit


def _first_point(likelihood: Likelihood, penalty: Penalty, precision: type) -> Point:
    rows, count = likelihood.rows, max(likelihood.rows // 16, 50 * likelihood.size)
    if rows >= _SAMPLE_FROM and count <= rows // 4 and not isinstance(likelihood.loss, Gaussian):
        sample = likelihood.sample(count)
        if share := sample.total_weight / likelihood.total_weight:
            # A little more ridge keeps the rare columns, which a sample may separate, near zero.
            ridge = np.ones(likelihood.design.width) * sample.total_weight / sample.design.rows
            numbers = sample.design.numbers[:2000]
            typical = np.square(numbers, dtype=float).sum(axis=0) / np.maximum(np.count_nonzero(numbers, axis=0), 1)
            ridge[: sample.design.dense_width] *= np.r_[0, np.where(typical > 0, typical, 1)]
            steadied = Penalty(
                penalty.l2 * share + np.tile(ridge, likelihood.outputs), penalty.l1 * share, penalty.free
            )
            fit = newton(sample, steadied, tol=0.03, max_iter=15)
            rough = fit.hessian is not None and not penalty.l1.any()
            point = likelihood.at(fit.theta, None if rough else precision)
            # Outliers that the sample missed can make its fit worse than none.
            if fit.history and point.value / likelihood.total_weight <= fit.history[0] + 0.1 * abs(fit.history[0]):
                if rough and fit.hessian is not None:
                    # The sample's Hessian serves for one step, so that the costly one is formed nearer the optimum.
                    gradient = penalty.smooth_gradient(point)
                    step = -share * Cholesky(fit.hessian, steadied.l2, penalty.free).solve(gradient)
                    point = backtrack(likelihood, penalty, point, step, -gradient @ step, precision)[0] or point
                return point if point.hessian is not None else likelihood.at(point.theta, precision)
    return likelihood.at(likelihood.null_theta(penalty.free), precision)
