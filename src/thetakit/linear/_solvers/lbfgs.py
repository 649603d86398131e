"""Limited-memory BFGS for problems too wide for a Hessian, kept to one orthant a step under an L1 penalty."""

from collections import deque
from collections.abc import Callable
from functools import partial

import numpy as np

from thetakit.linear._objective import Likelihood, Penalty, Solution
from thetakit.linear._solvers.line_search import backtrack
from thetakit.linear._solvers.preconditioner import preconditioner

# Recent pairs of a step and the change in the gradient that it caused.
Memory = deque[tuple[np.ndarray, np.ndarray]]
Solve = Callable[[np.ndarray], np.ndarray]


def corrected(gradient: np.ndarray, memory: Memory, solve: Solve) -> np.ndarray:
    """H⁻¹·gradient, where H is the matrix behind `solve` after the BFGS updates in `memory`."""
    vector, shares = gradient.copy(), []
    for step, change in reversed(memory):
        shares.append(step @ vector / (step @ change))
        vector -= shares[-1] * change
    vector = solve(vector)
    for step, change in memory:
        vector += (shares.pop() - change @ vector / (step @ change)) * step
    return vector


def lbfgs(
    likelihood: Likelihood,
    penalty: Penalty,
    start: Solution | None = None,
    *,
    tol: float,
    max_iter: int,
    least_gain: float = -np.inf,
) -> Solution:
    """Stop once three steps in a row move no score by more than `tol`, or two together gain under `least_gain`."""
    intercepts = np.s_[:: likelihood.design.width]
    can_shift = likelihood.outputs > 1 and penalty.free[intercepts].all()

    def without_shift(vector: np.ndarray) -> np.ndarray:
        """The loss is flat where all classes' intercepts move together, so rounding could send a step far that way."""
        if can_shift:
            vector[intercepts] -= vector[intercepts].mean()
        return vector

    point = start.point if start else likelihood.at(likelihood.null_theta(penalty.free))
    memory: Memory = deque(maxlen=10)
    history, quiet_steps = list[float](), 0
    for iteration in range(max_iter):
        if iteration % 25 == 0 or (iteration == 5 and not start):
            precondition = preconditioner(likelihood, penalty, point, decorrelate=not penalty.l1.any())
        smooth = gradient = without_shift(penalty.smooth_gradient(point))
        signs, moving, pairs = None, penalty.free, memory
        if penalty.l1.any():
            gradient = smooth + penalty.l1 * np.sign(point.theta)
            at_zero = point.theta == 0
            gradient[at_zero] -= np.clip(gradient, -penalty.l1, penalty.l1)[at_zero]
            signs = np.sign(np.where(at_zero, -gradient, point.theta)) * (penalty.l1 > 0)
            moving = penalty.free & ((signs != 0) | (penalty.l1 == 0))
            pairs = deque((s * moving, c * moving) for s, c in memory if (s * moving) @ c > 0)
        scale = 1.0
        if pairs:
            last_step, change = pairs[-1]
            scale = last_step @ change / (change @ precondition(change, moving))
        step = without_shift(-corrected(gradient, pairs, partial(precondition, moving=moving, scale=scale)))
        history.append((point.value + penalty(point.theta)) / likelihood.total_weight)
        moved, _ = backtrack(likelihood, penalty, point, step, -float(gradient @ step), signs=signs)
        if moved is None:
            if not memory:
                break
            memory.clear()
            continue
        change, step = without_shift(penalty.smooth_gradient(moved)) - smooth, moved.theta - point.theta
        if change @ step > 0:
            memory.append((step, change))
        quiet = np.abs(likelihood.scores_at(moved) - likelihood.scores_at(point)).max() <= tol * likelihood.score_unit
        point, quiet_steps = moved, quiet_steps + 1 if quiet else 0
        gain = history[-2] * likelihood.total_weight - point.value - penalty(point.theta) if iteration else np.inf
        if quiet_steps == 3 or gain < least_gain:
            return Solution(point.theta, point, True, history)
    return Solution(point.theta, point, False, history)
