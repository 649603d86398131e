"""Paths of penalties, and the choice among them on held-out rows."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import special

from thetakit.core.progress import progress
from thetakit.data.split import Splitter
from thetakit.linear._distributions import Softmax
from thetakit.linear._problem import Problem
from thetakit.linear.families import Family
from thetakit.linear.inputs import Folds

_FOLDS = 5


@dataclass(frozen=True, eq=False)
class HeldScores:
    """What folds gave for the rows that they held out."""

    rows: np.ndarray
    # Outputs × those rows, with any offset.
    scores: np.ndarray

    def out_of_fold(self, loss: Family | Softmax, counted: np.ndarray, *, classifies: bool) -> np.ndarray:
        """A prediction or probabilities for every row, NaN if never held. The fit saw only the `counted` rows."""
        if isinstance(loss, Softmax):
            predicted = special.softmax(self.scores.T, axis=1)
        elif classifies:
            predicted = special.expit(self.scores.T * [-1, 1])
        else:
            with np.errstate(over="ignore"):
                predicted = loss.inverse_link(self.scores[0])
        everywhere = np.full((len(counted), *predicted.shape[1:]), np.nan)
        everywhere[np.flatnonzero(counted)[self.rows]] = np.where(np.isfinite(predicted), predicted, np.nan)
        return everywhere


@dataclass
class Choice:
    alpha: float
    # Whether no penalty at all did about as well, in which case the fit can have exact inference.
    none_will_do: bool
    # The penalties tried and their held-out deviance a row.
    trials: dict[str, list[float]]
    # The parameters that a fold gave at `alpha`.
    theta: np.ndarray | None = None
    held: HeldScores | None = None

    def interpolated_alpha(self) -> float:
        """The lowest point of the parabola through the best penalty and its two neighbours, on a logarithmic scale."""
        deviances, best = np.array(self.trials["deviance"]), self.trials["alpha"].index(self.alpha)
        if not 0 < best < len(deviances) - 1:
            return self.alpha
        before, after = deviances[[best - 1, best + 1]] - deviances[best]
        steps = (before - after) / (2 * (before + after)) if before + after else 0
        return float(self.alpha * (self.trials["alpha"][best + 1] / self.alpha) ** steps)


def penalty_grid(problem: Problem, count: int = 20) -> np.ndarray:
    """From a penalty that leaves almost nothing to one that changes almost nothing; `count` applies to L1."""
    likelihood, unit = problem.likelihood, problem.penalty(1.0)
    null = likelihood.at(likelihood.null_theta(unit.free))
    if problem.l1_ratio:
        penalised = unit.l1 > 0
        largest = np.abs(null.gradient[penalised] / unit.l1[penalised]).max()
        return (largest or 1.0) * np.geomspace(1, 1e-4 if len(likelihood.y) > likelihood.size else 1e-2, count)
    curvatures = likelihood.curvatures(likelihood.scores_at(null)).mean(axis=0, keepdims=True)
    sums = likelihood.design.column_sums(curvatures, squared=True)[0]
    typical = max(np.median(sums[1:] / problem.scales[1:] ** 2), sums[0] / 10) / likelihood.total_weight
    return typical * 10.0 ** np.arange(2, -np.log10(len(likelihood.y)) - 2, -0.5)


def shuffled_folds(rows: int, seed: int, groups: np.ndarray | None = None) -> Folds:
    """For an estimator that is used alone: folds of rows, or of whole `groups`, that are taken to be independent."""
    return Splitter.of_rows(rows, seed, groups=groups).tuning_folds(np.arange(rows), _FOLDS) or []


def choose_alpha(problem: Problem, folds: Folds | None = None) -> Choice:
    """By cross-validation, or on the last fold alone where there are rows enough."""
    likelihood, alphas = problem.likelihood, penalty_grid(problem, 13)
    rows = len(likelihood.y)
    if folds is None:
        folds = shuffled_folds(rows, problem.descent.seed, problem.groups)
    if rows > 2000 and rows * likelihood.size > 1e6:
        folds = folds[-1:]
    validators = []
    first_order = replace(problem, solver="auto").solver_for(1.0) == "lbfgs"
    first_order |= likelihood.outputs > 1 and likelihood.size > 300 and not problem.l1_ratio
    quick: dict[str, Any] = {"tol": 1e-3, "solver": "auto", "max_iter": None}
    if first_order:
        quick = {"tol": 0.01 if problem.l1_ratio else 0.05, "solver": "lbfgs", "max_iter": 200}
    for train, held_rows in folds:
        validators.append((replace(problem, likelihood=likelihood.take(train), **quick), likelihood.take(held_rows)))
    if not validators:
        return Choice(float(alphas[0]), True, {"alpha": [], "deviance": []})
    weights = np.concatenate([held.row_weights for _, held in validators])
    weights /= weights.sum()

    solutions: list[Any] = [None] * len(folds)
    means, best, theta = list[float](), np.zeros(0), None
    with progress("Choosing the penalty", len(alphas)) as advance, np.errstate(over="ignore", invalid="ignore"):
        for alpha in alphas:
            parts, scores = [], []
            for fold, (training, held) in enumerate(validators):
                solutions[fold] = training.solve(alpha, solutions[fold]).solution
                scores.append(held.scores(solutions[fold].theta))
                parts.append(held.loss.deviance(held.y, scores[-1]).ravel())
            losses = np.hstack(parts)
            means.append(float(np.nan_to_num(weights @ losses, nan=np.finfo(float).max)))
            if means[-1] <= min(means):
                best, best_scores, theta = losses, np.hstack(scores), solutions[0].theta
            advance()
            # Weaker penalties are the slowest to fit, so stop once they are clearly worse.
            steps_past, worse = len(means) - 1 - np.argmin(means), means[-1] / (min(means) or 1)
            if worse > 1.002 and len(means) > 3 if first_order else steps_past > 1 and worse > 1.1:
                break
        excess = means[-1] - min(means)
        error = np.linalg.norm(weights * (losses - best - excess))
    as_good = len(means) == len(alphas) and excess <= min(2 * error, 0.1 * min(means))
    parameters = problem.penalty(0).free.sum()
    # A few dozen rows cannot show that a penalty helps.
    plain = (rows > parameters if rows < 50 else as_good and rows >= 5 * parameters) and problem.has_hessian
    trials = {"alpha": alphas[: len(means)].tolist(), "deviance": means}
    held_scores = HeldScores(np.concatenate([held_rows for _, held_rows in folds]), best_scores)
    return Choice(float(alphas[np.argmin(means)]), bool(plain and not problem.l1_ratio), trials, theta, held_scores)
