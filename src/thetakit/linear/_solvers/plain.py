"""Plain gradient descent on a penalised likelihood: full-batch, single-sample or mini-batch."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from thetakit.core.errors import InputError
from thetakit.core.seeds import generator
from thetakit.linear._cholesky import Cholesky
from thetakit.linear._objective import Likelihood, Penalty, Point, Solution
from thetakit.linear._solvers.descent import descend
from thetakit.linear._solvers.preconditioner import preconditioner

PLAIN_SOLVERS = ("gd", "sgd", "minibatch")
_BATCH = 64
_STEPS = {"gd": 5000, "sgd": 10_000, "minibatch": 3000}
_RETREATS = 12


@dataclass(frozen=True)
class Descent:
    learning_rate: float | None
    batch_size: int | None
    seed: int


def plain_descent(
    likelihood: Likelihood,
    penalty: Penalty,
    solver: str,
    settings: Descent,
    *,
    tol: float | None,
    epochs: int | None,
    has_hessian: bool,
) -> Solution:
    """A given learning rate takes the textbook steps from zero.

    Without one, steps are on standardised columns and sized from the curvature; noisy ones fall and are averaged.
    """
    rows, total, given = likelihood.design.rows, likelihood.total_weight, settings.learning_rate is not None
    batch = min(rows, {"gd": rows, "sgd": 1}.get(solver) or settings.batch_size or _BATCH)
    noisy = batch < rows
    epochs = epochs or max(3, _STEPS[solver] * batch // rows)
    tol = (tol or (0.05 if noisy else 1e-4)) * likelihood.score_unit
    start = likelihood.at(np.zeros(likelihood.size) if given else likelihood.null_theta(penalty.free))
    if not np.isfinite(start.value):
        return Solution(start.theta, start, converged=False)
    standardise = preconditioner(likelihood, penalty, start, decorrelate=False)
    step = settings.learning_rate or 1 / (
        _stiffness(likelihood, penalty, start, standardise) + noisy * 2 * likelihood.design.width / batch
    )

    def gradient(theta: np.ndarray, chosen: np.ndarray) -> np.ndarray:
        part = likelihood.take(chosen) if noisy else likelihood
        return (part.at(theta).gradient * rows / len(chosen) + penalty.l2 * theta) * penalty.free / total

    def distance(point: Point, solve: Callable[[np.ndarray], np.ndarray]) -> float:
        """The typical change in the scores that is still to come."""
        remaining = solve(penalty.smooth_gradient(point)).reshape(likelihood.outputs, -1)
        return float(np.sqrt(np.mean(likelihood.design.scores(remaining) ** 2)))

    ceiling = start.value + (10 if given or noisy else 1e-9) * (abs(start.value) + total * likelihood.score_unit**2)
    for _ in range(_RETREATS):
        iterates = descend(
            gradient,
            start.theta,
            samples=rows,
            batch_size=batch,
            step=step,
            epochs=epochs,
            rng=generator(settings.seed, "descent"),
            precondition=None if given else lambda direction: total * standardise(direction),
            average=noisy and not given,
            decay=noisy and not given,
        )
        history, diverged = [], False
        with np.errstate(all="ignore"):
            for epoch, theta in enumerate(iterates, start=1):
                point = likelihood.at(theta)
                history.append((point.value + penalty(theta)) / total)
                diverged = not history[-1] * total <= ceiling
                if diverged or (epoch % 10 == 0 and distance(point, standardise) < tol / 1000):
                    break
        if not diverged:
            # A small gradient proves little where columns are correlated, so Newton's step is the judge.
            hessian = likelihood.at(theta, np.float64).hessian if has_hessian else None
            solve = standardise if hessian is None else Cholesky(hessian, penalty.l2, penalty.free).solve
            return Solution(theta, point, distance(point, solve) <= tol, history)
        if given:
            break
        step /= 3
    remedy = "Lower learning_rate, or leave it out." if given else "Use solver='auto'."
    raise InputError(f"Descent diverged in epoch {len(history)}. {remedy}")


def _stiffness(
    likelihood: Likelihood, penalty: Penalty, point: Point, standardise: Callable[[np.ndarray], np.ndarray]
) -> float:
    """The largest curvature on standardised columns, by power iteration."""
    design, curvatures = likelihood.design, likelihood.curvatures(likelihood.scores_at(point))
    vector = np.random.default_rng(0).normal(size=likelihood.size) * penalty.free
    for _ in range(15):
        unit = vector / (np.linalg.norm(vector) or 1)
        change = design.scores(unit.reshape(likelihood.outputs, -1))
        vector = standardise(design.column_sums(curvatures * change).ravel() + penalty.l2 * unit)
    return max(1.0, float(np.linalg.norm(vector))) * min(likelihood.outputs, 2)
