"""Firth's correction: minimise the loss minus half the log-determinant of the information. Finite under separation."""

from collections import deque

import numpy as np

from thetakit.linear._cholesky import Cholesky, symmetric
from thetakit.linear._objective import Likelihood, Point, Solution
from thetakit.linear._solvers.lbfgs import Memory, corrected
from thetakit.linear.families import Bernoulli


def firth(likelihood: Likelihood, free: np.ndarray, *, tol: float, max_iter: int) -> Solution:
    """For the Bernoulli and Poisson families; the `free` columns must be independent."""
    point, value, gradient, factor = _evaluate(likelihood, likelihood.null_theta(free), free)
    memory: Memory = deque(maxlen=10)
    history = []
    for _ in range(max_iter):
        history.append(value / likelihood.total_weight)
        step = -corrected(gradient, memory, factor.solve)
        reach = np.abs(likelihood.design.scores(step[None])).max()
        if reach <= tol:
            return Solution(point.theta + step, point, True, history, None, point.hessian)
        step *= min(1, 5 / reach)
        while (trial := _evaluate(likelihood, point.theta + step, free))[1] > value + 1e-12 * (abs(value) + 1):
            step /= 2
        if reach > 0.5:
            memory.clear()
        elif (trial[2] - gradient) @ step > 0:
            memory.append((step, trial[2] - gradient))
        point, value, gradient, factor = trial
    return Solution(point.theta, point, False, history, None, point.hessian)


def _evaluate(likelihood: Likelihood, theta: np.ndarray, free: np.ndarray) -> tuple[Point, float, np.ndarray, Cholesky]:
    design, point = likelihood.design, likelihood.at(theta, np.float64)
    assert point.hessian is not None  # Steps are short, so nothing overflows.
    factor = Cholesky(symmetric(point.hessian), np.zeros(len(theta)), free)
    root = factor.inverse_root()
    spreads = np.concatenate([np.square(block.times(root.T.copy())).sum(axis=0) for _, block in design.slices(2000)])
    leverages = likelihood.curvatures(likelihood.scores_at(point)) * spreads
    # ∂ log det / ∂score is the leverage times A‴/A″.
    skews = -np.tanh(likelihood.scores_at(point) / 2) if isinstance(likelihood.loss, Bernoulli) else 1
    gradient = (point.gradient - design.column_sums(leverages * skews / 2)[0]) * free
    return point, point.value - float(np.log(factor.lower.diagonal() / factor.scales).sum()), gradient, factor
