"""Backtracking along a descent direction."""

import numpy as np

from thetakit.linear._objective import Likelihood, Penalty, Point


def backtrack(
    likelihood: Likelihood,
    penalty: Penalty,
    point: Point,
    step: np.ndarray,
    gain: float,
    hessian: type | None = None,
    signs: np.ndarray | None = None,
) -> tuple[Point | None, bool]:
    """The first point along `step` that gives a fair part of the promised `gain`, and whether it is the whole step.

    Only the whole step gets a `hessian`. A parameter that would go against its entry in `signs` stops at zero.
    """
    value, length = point.value + penalty(point.theta), 1.0
    rounding = likelihood.design.rounding * (abs(value) + likelihood.total_weight * likelihood.score_unit**2)
    for _ in range(40):
        theta = point.theta + length * step
        if signs is not None:
            theta[theta * signs < 0] = 0
        trial = likelihood.at(theta, hessian if length == 1 else None)
        rise = trial.value + penalty(theta) - value
        if rise <= rounding - 1e-4 * length * gain:
            return trial, length == 1
        # The minimum of the parabola through what is known, within safe bounds.
        length *= float(np.clip(gain * length / (2 * (rise + gain * length)), 0.1, 0.5))
    return None, False
