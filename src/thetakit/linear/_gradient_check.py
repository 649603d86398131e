"""Comparing an analytic gradient with finite differences."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from thetakit.core.checks import check_choice, check_number
from thetakit.core.errors import InputError

# One-sided slopes of a smooth function differ in proportion to h; at a kink, they do not.
_SHRINK, _SMOOTH_SLACK = 4, 0.02


@dataclass(frozen=True, eq=False)
class GradientCheck:
    """The arrays have the point's shape. True as a condition if the check passed."""

    analytic: np.ndarray
    numerical: np.ndarray
    # Coordinates within h of a kink. There, any slope between the two one-sided ones is right.
    kinks: np.ndarray
    # The largest difference, relative to the largest entry of either gradient.
    error: float
    passed: bool

    def __bool__(self) -> bool:
        return self.passed


def gradient_check(
    function: Callable[[Any], Any],
    gradient: Any,
    point: Any,
    *,
    method: str = "central",
    h: float = 1e-5,
    tolerance: float | None = None,
) -> GradientCheck:
    """Compare `gradient`, a function of the point or its value there, with finite differences of `function`.

    `method` is "central" or "forward". The default `tolerance` is 1e-6 for the first and 10·h for the second.
    """
    check_choice("method", method, ("central", "forward"))
    check_number("h", h, above=0)
    point = np.array(point, float)
    analytic = np.array(gradient(point.copy()) if callable(gradient) else gradient, float)
    if analytic.size != point.size:
        raise InputError(f"The gradient has the shape {analytic.shape}, and the point {point.shape}.")
    analytic = analytic.reshape(point.shape)
    centre = np.asarray(function(point.copy()), float).item()

    def slopes(move: float) -> np.ndarray:
        found = np.empty(point.shape)
        for place in np.ndindex(point.shape):
            moved = point.copy()
            moved[place] += move
            found[place] = (np.asarray(function(moved), float).item() - centre) / move
        return found

    right, left, near_right, near_left = (slopes(move) for move in (h, -h, h / _SHRINK, -h / _SHRINK))
    numerical = right if method == "forward" else (right + left) / 2
    rounding = 64 * _SHRINK * np.finfo(float).eps * abs(centre) / h
    bend = right - left
    kinks = np.abs(bend - _SHRINK * (near_right - near_left)) > _SMOOTH_SLACK * np.abs(bend) + rounding + h**2
    outside = np.maximum(np.minimum(left, right) - analytic, analytic - np.maximum(left, right))
    gaps = np.maximum(np.where(kinks, outside, np.abs(analytic - numerical)) - rounding, 0)
    error = float(gaps.max() / max(np.abs(analytic).max(), np.abs(numerical).max(), h))
    if tolerance is None:
        tolerance = 10 * h if method == "forward" else 1e-6
    return GradientCheck(analytic, np.asarray(numerical), np.asarray(kinks), error, error <= tolerance)
