"""Fitting the pooled head to plain arrays, and weighing it against the attention head by their held-out scores."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import optimize

from thetakit.vision.attention_head import AttentionFit, AttentionHead
from thetakit.vision.iterative_head import Loss, fit_iteratively
from thetakit.vision.pooled_head import fit_pooled
from thetakit.vision.problem import Problem, losses_and_slopes

# The prior mean and deviation of a head's weight. Ridge's scores run from 0 to 1, and the others are log odds.
_PRIOR_OF_RIDGE, _PRIOR_OF_LOG_ODDS, _PRIOR_OF_A_NUMBER = (5.0, 2.5), (0.5, 0.3), (0.5, 0.35)
_BIAS_DEVIATION = 0.3
# With a smaller weight, the attention head is not worth its time.
_LEAST_WEIGHT = 0.02


@dataclass(frozen=True, eq=False)
class Heads:
    """A picture's scores are those of `weights` on its pooled features, plus those of `attention` on its tokens."""

    # Outputs × (1 + features), with the bias of both heads first.
    weights: np.ndarray
    attention: AttentionHead | None
    # N × outputs scores, each from heads and a weighing that did not see the row. NaN where there are none.
    held_out: np.ndarray
    alpha: float
    # The attention head's part in the spread of the held-out scores, from 0 to 1.
    attention_share: float


@dataclass(frozen=True, eq=False)
class _Term:
    """A head's scores times `matrix`, plus `offset`. The final scores are a weighted sum of such terms."""

    head: int
    matrix: np.ndarray
    offset: np.ndarray | float
    prior: tuple[float, float]


def fit_heads(
    problem: Problem,
    pooled: np.ndarray,
    widths: Sequence[int],
    attention: AttentionFit | None = None,
    loss: Loss | None = None,
    alpha: float | None = None,
) -> Heads:
    """`pooled` has groups of those `widths` side by side. The attention head has been fitted already."""
    if loss is None:
        linear = fit_pooled(pooled, widths, problem, alpha)
    else:
        linear = fit_iteratively(pooled, widths, problem, loss, alpha)
    scores, terms = [linear.held_out], _terms(problem, 0, is_ridge=loss is None)
    if attention is not None:
        scores.append(attention.held_out)
        both = terms + _terms(problem, 1, is_ridge=False)
        if _weighed(problem, _values(both, scores), both)[0][len(terms) :].max() >= _LEAST_WEIGHT:
            terms = both
        else:
            attention = None

    values = _values(terms, scores)
    held_out = np.full_like(linear.held_out, np.nan)
    for _, held in problem.folds:
        weights, bias = _weighed(problem, values, terms, without=held if len(problem.folds) > 1 else held[:0])
        held_out[held] = np.tensordot(weights, values[:, held], 1) + bias
    weights, bias = _weighed(problem, values, terms)
    bias = bias + sum(weight * term.offset for weight, term in zip(weights, terms, strict=True))
    of_pooled, of_attention = np.zeros((2, problem.outputs, problem.outputs))
    for weight, term in zip(weights, terms, strict=True):
        (of_attention if term.head else of_pooled)[:] += problem.unit * weight * term.matrix
    final = of_pooled.T @ linear.weights
    final[:, 0] += problem.unit * bias + problem.offset
    held_out = held_out * problem.unit + problem.offset
    if attention is None:
        return Heads(final, None, held_out, linear.alpha, 0.0)
    final[:, 0] += attention.bias @ of_attention
    share = _share(scores[1] @ of_attention, scores[0] @ of_pooled, problem)
    return Heads(final, attention.head.mapped(of_attention), held_out, linear.alpha, share)


def _terms(problem: Problem, head: int, *, is_ridge: bool) -> list[_Term]:
    identity = np.eye(problem.outputs)
    if problem.task == "number":
        return [_Term(head, identity, 0.0, _PRIOR_OF_A_NUMBER)]
    terms = [_Term(head, identity, -0.5, _PRIOR_OF_RIDGE) if is_ridge else _Term(head, identity, 0, _PRIOR_OF_LOG_ODDS)]
    if problem.grades is not None:
        # A head's scores give an estimate g of the grade, and -(grade - g)²/2 is linear in them but for a constant.
        # Its weight is 0 unless held-out scores speak for it.
        grades = (problem.grades - problem.grades.mean()) / problem.grades.std()
        trend = np.outer(grades, grades)
        if is_ridge:
            terms.append(_Term(head, trend, -(grades**2) / 2, (0.0, _PRIOR_OF_RIDGE[1])))
        else:
            terms.append(_Term(head, trend / len(grades), -(grades**2), (0.0, _PRIOR_OF_LOG_ODDS[1])))
    return terms


def _values(terms: Sequence[_Term], scores: Sequence[np.ndarray]) -> np.ndarray:
    """Terms × N × outputs."""
    return np.array([scores[term.head] @ term.matrix + term.offset for term in terms])


def _weighed(
    problem: Problem, values: np.ndarray, terms: Sequence[_Term], without: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """The most probable weights of the terms, none below 0, and a bias for each output."""
    scored = np.isfinite(values[:, :, 0]).all(axis=0)
    if without is not None:
        scored[without] = False
    values, targets, sample_weight = values[:, scored], problem.matrix[scored], problem.weights[scored]
    means, deviations = np.array([term.prior for term in terms] + [(0, _BIAS_DEVIATION)] * problem.outputs).T
    count = len(terms)
    if problem.task == "number":
        # A head on its own is expected to be right as it is, and errors count in units of their usual size.
        means[:count] = 1 / count
        errors = values.mean(axis=0) - targets
        sample_weight = sample_weight / max((errors**2).sum() / max(len(errors), 1), 1e-6)

    def objective(steps: np.ndarray) -> tuple[float, np.ndarray]:
        parameters = means + deviations * steps
        scores = np.tensordot(parameters[:count], values, 1) + parameters[count:]
        losses, slopes = losses_and_slopes(problem.task, scores, targets)
        slopes *= sample_weight[:, None]
        gradient = np.r_[np.tensordot(values, slopes, 2), slopes.sum(axis=0)]
        return losses @ sample_weight + steps @ steps / 2, deviations * gradient + steps

    lowest = np.r_[-means[:count] / deviations[:count], np.full(problem.outputs, -np.inf)]
    bounds = optimize.Bounds(lowest, np.inf)
    steps = optimize.minimize(objective, np.zeros(len(means)), jac=True, method="L-BFGS-B", bounds=bounds).x
    parameters = means + deviations * steps
    return parameters[:count], parameters[count:]


def _share(part: np.ndarray, rest: np.ndarray, problem: Problem) -> float:
    scored = np.isfinite(part[:, 0])
    if not scored.any():
        return 0.5

    def spread(scores: np.ndarray) -> float:
        # What all classes share says nothing.
        centred = scores - scores.mean(axis=1, keepdims=True) if problem.task == "classes" else scores
        return float(np.sqrt(centred.var(axis=0).sum()))

    return spread(part[scored]) / ((spread(part[scored]) + spread(rest[scored])) or 1.0)
