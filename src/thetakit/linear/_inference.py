"""Standard errors and the statistics of a fit."""

from collections.abc import Iterator
from itertools import combinations_with_replacement

import numpy as np
from scipy import special

from thetakit.core.errors import InputError
from thetakit.core.state import Tree
from thetakit.linear._cholesky import Cholesky, diagonal_of, symmetric
from thetakit.linear._design import Design
from thetakit.linear._objective import Likelihood, Point
from thetakit.linear._problem import MAX_HESSIAN, Fit, Problem
from thetakit.linear.families import Bernoulli, Family, Gamma, Gaussian, NegativeBinomial, Poisson, Tweedie

_CELLS_AT_ONCE = 2_000_000


def fit_statistics(problem: Problem, fit: Fit, copies: bool) -> Tree:
    """Deviances, dispersion and AIC as R defines them. With `copies`, a weight of 3 counts as three rows."""
    likelihood, loss, point = problem.likelihood, problem.likelihood.loss, fit.solution.point
    null = likelihood.null_intercepts[:, None] * problem.intercept
    sums = likelihood.total(lambda part: _deviances(part, part.scores_at(point), null))
    deviance, null_deviance, pearson = np.maximum(sums, 0).tolist()
    count = likelihood.total_weight if copies else float(likelihood.rows)
    parameters = _effective_parameters(likelihood, fit, count)
    spare = count - parameters
    pearson_ratio = pearson / spare if spare > 0 and isinstance(loss, Family) else np.nan
    log_likelihood = np.nan if fit.penalty else _log_likelihood(likelihood, point, deviance, count, copies)
    return {
        "observations": count,
        "deviance": deviance,
        "parameters": parameters,
        "residual_df": np.nan if fit.penalty else spare,
        "null_deviance": null_deviance,
        "null_df": count - problem.intercept * max(1, likelihood.outputs - 1),
        "pearson_ratio": pearson_ratio,
        "dispersion": pearson_ratio if loss.has_dispersion else 1.0,
        "log_likelihood": log_likelihood,
        "aic": 2 * (parameters + loss.has_dispersion - log_likelihood),
    }


def overdispersion(likelihood: Likelihood, statistics: Tree) -> float | None:
    """How many times as much the targets vary as a family of fixed variance allows, if that is beyond chance."""
    loss, ratio = likelihood.loss, statistics["pearson_ratio"]
    if not (isinstance(loss, Family) and isinstance(loss.base, Bernoulli | Poisson | NegativeBinomial)):
        return None
    if not likelihood.total(lambda part: (part.y % 1).any(), "max"):
        if isinstance(loss.base, Bernoulli):
            return None
        # The weights of rates are exposures, which set their variance. Those of whole counts say nothing of it.
        ratio *= statistics["observations"] / likelihood.total_weight
    spare = statistics["observations"] - statistics["parameters"]
    return float(ratio) if ratio > 1.1 and special.chdtrc(spare, ratio * spare) < 0.01 else None


def _effective_parameters(likelihood: Likelihood, fit: Fit, count: float) -> float:
    """A ridge leaves the trace of (H + Λ)⁻¹H. NaN where that matters and is out of reach."""
    penalty, hessian = fit.penalty, fit.solution.hessian
    used = penalty.free & (fit.solution.theta != 0) if penalty.l1.any() else penalty.free
    if not penalty.l2.any() or used.sum() < count / 100:
        return float(used.sum())
    if hessian is None or likelihood.outputs > 1:
        return float(used.sum()) if used.sum() < count / 20 else np.nan
    factor = Cholesky(hessian, penalty.l2, used)
    inverse = np.square(factor.inverse_root()).sum(axis=1)
    inverse[factor.tail] += 1 / factor.tail_diagonal
    return float(used.sum() - penalty.l2 @ inverse)


def _deviances(likelihood: Likelihood, scores: np.ndarray, null: np.ndarray) -> np.ndarray:
    """Of the fit and of the `null` intercepts, and Pearson's statistic."""
    loss = likelihood.loss

    @np.errstate(all="ignore")
    def sums(blocks: Iterator[tuple[slice, Design]]) -> np.ndarray:
        totals = np.zeros(3)
        for rows, _ in blocks:
            y, fitted = likelihood.y[rows], scores[:, rows]
            nothing = np.zeros(len(y) if likelihood.outputs > 1 else 1)
            offset = nothing if likelihood.offset is None else likelihood.offset[rows]
            terms = [loss.deviance(y, fitted), loss.deviance(y, null + offset)]
            if isinstance(loss, Family):
                mean = loss.inverse_link(fitted)
                terms.append((y - mean) ** 2 / np.maximum(loss.unit_variance(mean), 1e-300))
            totals[: len(terms)] += [likelihood.row_weights[rows] @ term.ravel() for term in terms]
        return totals

    return np.sum(likelihood.design.map_blocks(sums), axis=0)


def _log_likelihood(likelihood: Likelihood, point: Point, deviance: float, count: float, copies: bool) -> float:
    loss = likelihood.loss
    if not (isinstance(loss, Family) and isinstance(loss.base, Gaussian | Gamma)):
        return float(likelihood.total(_saturated_log_likelihood) - deviance / 2)
    if deviance == 0:
        return np.nan

    def of_rows(part: Likelihood) -> float:
        weights = part.row_weights
        # R counts a Gamma fit's weights as copies here, though nowhere else.
        if copies or isinstance(loss.base, Gamma):
            dispersion, repeats = deviance / likelihood.total_weight, weights
        else:
            dispersion, repeats = deviance / count / weights, np.ones_like(weights)
        if isinstance(loss.base, Gaussian):
            return -np.sum(repeats * (1 + np.log(2 * np.pi * dispersion))) / 2
        losses = loss.derivatives(part.y, part.scores_at(point)[0])[0]
        return np.sum(repeats * (loss.log_h(part.y, dispersion) - losses / dispersion))

    return float(likelihood.total(of_rows))


def _saturated_log_likelihood(likelihood: Likelihood) -> float:
    """That of a model that fits every row exactly."""
    loss, y, weights = likelihood.loss, likelihood.y, likelihood.row_weights
    if not isinstance(loss, Family):
        return 0
    loss = loss.base
    if isinstance(loss, NegativeBinomial):
        return np.nan if (y % 1).any() else weights @ loss.log_probability(y, y)
    if isinstance(loss, Poisson):
        y, weights = y[y > 0], weights[y > 0]
        return weights @ (y * np.log(y) - y + loss.log_h(y, 1)) if (y == np.round(y)).all() else np.nan
    if isinstance(loss, Bernoulli):
        share, trials = y[(y > 0) & (y < 1)], weights[(y > 0) & (y < 1)]
        ways = -np.log(trials + 1) - special.betaln(trials * share + 1, trials * (1 - share) + 1)
        return np.sum(ways - trials * (special.entr(share) + special.entr(1 - share)))
    return np.nan


def standard_errors(problem: Problem, fit: Fit, kind: str, dispersion: float, copies: bool) -> np.ndarray:
    """Outputs × design columns. Under a ridge penalty they give the spread of the shrunken estimate, not its bias."""
    likelihood, penalty = problem.likelihood, fit.penalty
    sandwich = kind in ("robust", "clustered") or bool(penalty)
    if sandwich and likelihood.size > MAX_HESSIAN:
        raise InputError(f"These standard errors stop at {MAX_HESSIAN:,} parameters. Leave covariance out.")
    separate = np.zeros(likelihood.size)
    if fit.root is not None:
        root, information = fit.root, np.zeros(0)
    else:
        information, free, ridge = _information(likelihood, fit), penalty.free.copy(), penalty.l2
        if penalty:
            # A vanishing ridge would let rounding in the directions that only it determines swamp the result.
            free[:: likelihood.design.width] = problem.intercept
            ridge = np.maximum(ridge, 1e-6 * diagonal_of(information))
        factor = Cholesky(information, ridge, free)
        root, separate[factor.tail] = factor.inverse_root(), 1 / factor.tail_diagonal

    def uncentred(matrix: np.ndarray) -> np.ndarray:
        rows = matrix.reshape(likelihood.outputs, likelihood.design.width, -1)
        rows[:, 0] -= problem.centres @ rows
        return rows.reshape(matrix.shape)

    if sandwich:
        bread = uncentred(root @ root.T + np.diag(separate))
        if kind == "clustered" and problem.groups is not None:
            meat = _group_score_products(likelihood, fit.solution.point, problem.groups)
        elif kind == "robust":
            meat = likelihood.total(lambda part: _score_products(part, fit, copies))
        else:
            meat = dispersion * symmetric(information)
        variances = np.maximum(((bread @ meat) * bread).sum(axis=1), 0)
    else:
        variances = dispersion * (np.square(uncentred(root.copy())).sum(axis=1) + separate)
    return np.sqrt(variances).reshape(likelihood.outputs, -1)


def _information(likelihood: Likelihood, fit: Fit) -> np.ndarray:
    loss, point = likelihood.loss, fit.solution.point
    if isinstance(loss, Gamma | Tweedie | NegativeBinomial):
        # With a link that is not canonical, the expected information differs from the Hessian.
        def expected(part: Likelihood) -> np.ndarray:
            scores = part.scores_at(point)[0]
            return part.design.gram(part.row_weights * loss.derivatives(np.exp(scores), scores)[2])

        return likelihood.total(expected)
    for known in (point.hessian, fit.solution.hessian if fit.penalty else None):
        if known is not None:
            return known
    hessian = likelihood.at(point.theta, np.float64).hessian
    assert hessian is not None
    return hessian


def _score_products(likelihood: Likelihood, fit: Fit, copies: bool) -> np.ndarray:
    """The sum over rows of each gradient's outer product with itself."""
    design, slopes = (
        likelihood.design,
        likelihood.loss.derivatives(likelihood.y, likelihood.scores_at(fit.solution.point))[1],
    )
    meat = np.zeros((likelihood.outputs, design.width) * 2)
    for a, b in combinations_with_replacement(range(likelihood.outputs), 2):
        products = slopes[a] * slopes[b] * likelihood.row_weights ** (1 if copies else 2)
        gram = design.gram(np.maximum(products, 0)) - (design.gram(np.maximum(-products, 0)) if a != b else 0)
        meat[a, :, b] = meat[b, :, a] = symmetric(gram)
    return meat.reshape(likelihood.size, -1)


def _group_score_products(likelihood: Likelihood, point: Point, groups: np.ndarray) -> np.ndarray:
    """The sum over groups of each one's gradient times itself, with the usual factor G/(G − 1)."""
    slopes = likelihood.loss.derivatives(likelihood.y, likelihood.scores_at(point))[1] * likelihood.row_weights
    order, step = np.argsort(groups, kind="stable"), max(1, _CELLS_AT_ONCE // likelihood.size)
    products, unfinished, last = np.zeros((likelihood.size,) * 2), np.zeros(likelihood.size), 0
    for first in range(0, len(order), step):
        rows = order[first : first + step]
        gradients = np.hstack([likelihood.design.take(rows).toarray() * slope[rows, None] for slope in slopes])
        # The last group of a block of rows may go on in the next.
        starts = np.flatnonzero(np.diff(np.r_[-1, last, groups[rows]]))
        sums = np.add.reduceat(np.vstack([unfinished, gradients]), starts)
        products += sums[:-1].T @ sums[:-1]
        unfinished, last = sums[-1], groups[rows[-1]]
    count = groups.max() + 1
    return (products + np.outer(unfinished, unfinished)) * count / (count - 1)
