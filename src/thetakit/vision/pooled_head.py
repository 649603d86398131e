"""Ridge regression on a backbone's pooled features, in which each group of features has a weight of its own.

With standardised groups X_g, the kernel is K = Σ w_g X_g X_gᵀ / width. The weights are those under which the folds
are predicted best. No refit is needed to learn that: with H = (K + I)⁻¹, the errors on a fold B of the model that did
not see it are (H_BB)⁻¹ (H Y)_B. The sum of the weights stands for the penalty.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy import linalg, optimize, special

from thetakit.core.threads import parallel_map, serial_blas
from thetakit.vision.problem import Problem

# More rows than these hardly change the groups' weights, and the time grows with their cube.
ROWS_FOR_WEIGHTS = 400
# Up to so many rows, the system to solve has one equation a row. Past that it has one a feature.
MOST_ROWS_FOR_KERNEL = 4000
# The sum of the weights that is expected. Its logarithm, and that of each weight, has a standard normal prior.
_USUAL_TOTAL = 5.0
# The intercept is a constant feature of this size, which leaves it all but unpenalised.
_CONSTANT = 10.0
_ROWS_A_BLOCK = 2048


@dataclass(frozen=True, eq=False)
class PooledFit:
    # Outputs × (1 + features), with the bias first, for the features as they were given.
    weights: np.ndarray
    # N × outputs scores, each from a head that did not see the row. NaN where no fold held it out.
    held_out: np.ndarray
    # The penalty on the mean loss, for features whose variances sum to 1.
    alpha: float


class Standardiser:
    """Gives each feature a mean of 0, and each group of them variances that sum to its weight."""

    def __init__(self, features: np.ndarray, widths: Sequence[int]) -> None:
        self._widths = widths
        self.centre = features.mean(axis=0, dtype=float).astype(np.float32)
        squares = sum(np.square(block - self.centre).sum(axis=0, dtype=float) for block in _blocks(features))
        deviations = np.sqrt(squares / len(features))
        # A feature that differs only by rounding is left out.
        varies = deviations > 1e-6 * np.abs(self.centre) + 1e-20
        self._inverse = np.repeat(np.power(widths, -0.5), widths) / np.where(varies, deviations, np.inf)

    def factors(self, group_weights: np.ndarray) -> np.ndarray:
        return (self._inverse * np.repeat(np.sqrt(group_weights), self._widths)).astype(np.float32)

    def __call__(self, features: np.ndarray, group_weights: np.ndarray) -> np.ndarray:
        standardised = features.astype(np.float32)
        standardised -= self.centre
        standardised *= self.factors(group_weights)
        return standardised

    def original(self, slopes: np.ndarray, bias: np.ndarray, group_weights: np.ndarray) -> np.ndarray:
        """Outputs × (1 + features) weights for the features as given, from features × outputs standardised ones."""
        slopes = slopes.T.astype(float) * self.factors(group_weights)
        return np.c_[bias - slopes @ self.centre, slopes]


def fit_pooled(features: np.ndarray, widths: Sequence[int], problem: Problem, alpha: float | None = None) -> PooledFit:
    """`features` are groups of those `widths`, side by side. The scores are estimates of `problem.matrix`."""
    standardiser, rows = Standardiser(features, widths), problem.rows
    kernels = _GroupKernels(standardiser, features, widths, problem, alpha and 1 / (alpha * len(rows)))
    weights = kernels.best_weights()
    mean = np.average(problem.matrix[rows], axis=0, weights=problem.weights[rows])
    ridge = _by_kernel if len(features) <= MOST_ROWS_FOR_KERNEL else _by_moments
    # Weights that were chosen on a fold would flatter its scores, by several points if there are few pictures.
    nested = len(kernels.rows) == len(features) and len(problem.folds) > 2
    held_out, final = ridge(standardiser, features, weights, problem, problem.matrix - mean, folds=not nested)
    if nested:
        with serial_blas():
            scores = parallel_map(lambda fold: kernels.scores(*fold, problem.matrix - mean), problem.folds)
        for (_, held), fold_scores in zip(problem.folds, scores, strict=True):
            held_out[held] = fold_scores
    original = standardiser.original(final[1:], _CONSTANT * final[0] + mean, weights)
    return PooledFit(original, held_out + mean, 1 / (weights.sum() * len(rows)))


def group_weights(features: np.ndarray, widths: Sequence[int], problem: Problem) -> np.ndarray:
    return _GroupKernels(Standardiser(features, widths), features, widths, problem, None).best_weights()


class _GroupKernels:
    """The kernel of each group, on a sample of the rows. `total` fixes the sum of the weights."""

    def __init__(
        self,
        standardiser: Standardiser,
        features: np.ndarray,
        widths: Sequence[int],
        problem: Problem,
        total: float | None,
    ) -> None:
        self.rows = problem.sample(min(ROWS_FOR_WEIGHTS, len(features) - problem.copies))
        self._problem, self._total = problem.restricted_to(self.rows), total
        sample = standardiser(features[self.rows], np.ones(len(widths)))
        groups = [sample[:, start:stop] for start, stop in pairwise(np.cumsum([0, *widths]))]
        with serial_blas():
            self._kernels = np.array(parallel_map(lambda group: group @ group.T, groups))

    def best_weights(self, rows: np.ndarray | None = None) -> np.ndarray:
        """By the folds within `rows` of the sample."""
        problem = self._problem if rows is None else self._problem.restricted_to(rows)
        kernels = self._kernels if rows is None else self._kernels.take(rows, axis=1).take(rows, axis=2)
        start = np.zeros(len(kernels) + 1)
        start[-1] = np.log((self._total or _USUAL_TOTAL) / _USUAL_TOTAL)
        if not problem.folds:
            return _weights(start)
        bounds = [(None, None)] * len(kernels) + [(start[-1],) * 2 if self._total else (-8, 8)]
        # The weights matter little near their best, so the search may end early.
        options = {"maxiter": 20, "gtol": 0.2}
        with serial_blas():
            best = optimize.minimize(
                held_out_error, start, (kernels, problem), "L-BFGS-B", jac=True, bounds=bounds, options=options
            )
        return _weights(best.x)

    def scores(self, train: np.ndarray, held: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """For `held`, from a head whose weights were chosen without them too. The sample must be all rows."""
        train = np.unique(train)
        kernel = np.tensordot(self.best_weights(train).astype(np.float32), self._kernels, 1)
        return (kernel[np.ix_(held, train)] + _CONSTANT**2) @ _dual(kernel, train, targets, self._problem.weights)


def held_out_error(logarithms: np.ndarray, kernels: np.ndarray, problem: Problem) -> tuple[float, np.ndarray]:
    """The negative log posterior of the weights, if held-out errors are normal with one variance, and its gradient."""
    weights, count = _weights(logarithms), kernels.shape[1]
    roots = np.sqrt(problem.weights)[:, None]
    kernel = np.tensordot(weights.astype(np.float32), kernels, 1).astype(float) + _CONSTANT**2
    inverse = np.linalg.inv(roots * kernel * roots.T + np.eye(count))
    dual = inverse @ (roots * (problem.matrix - problem.matrix.mean(axis=0)))
    squares, scored, by_kernel = 1e-12, 0, np.zeros((count, count))
    for _, held in problem.folds:
        block = linalg.cho_factor(inverse[np.ix_(held, held)], check_finite=False)
        errors = linalg.cho_solve(block, dual[held], check_finite=False)
        pulled = inverse[:, held] @ linalg.cho_solve(block, errors, check_finite=False)
        by_kernel += pulled @ (inverse[:, held] @ errors - dual).T
        squares += (errors**2).sum()
        scored += len(held)
    # The errors of one picture are far from independent, so they count for fewer than there are.
    evidence = scored * np.sqrt(max(problem.outputs - (problem.task == "classes"), 1))
    by_kernel *= roots * roots.T * evidence / squares
    by_weight = weights * (kernels.reshape(len(kernels), -1) @ by_kernel.ravel().astype(np.float32))
    gradient = np.r_[by_weight - weights / weights.sum() * by_weight.sum(), by_weight.sum()]
    return evidence / 2 * np.log(squares) + logarithms @ logarithms / 2, gradient + logarithms


def _weights(logarithms: np.ndarray) -> np.ndarray:
    """From the logarithm of each group's share, and then that of their sum."""
    return special.softmax(logarithms[:-1]) * np.exp(logarithms[-1]) * _USUAL_TOTAL


def _dual(kernel: np.ndarray, rows: np.ndarray, targets: np.ndarray, sample_weight: np.ndarray) -> np.ndarray:
    roots = np.sqrt(sample_weight[rows])[:, None]
    system = kernel.take(rows, axis=0).take(rows, axis=1).astype(float)
    system += _CONSTANT**2
    system *= roots
    system *= roots.T
    return roots * _solved(system, roots * targets[rows])


def _solved(system: np.ndarray, right: np.ndarray) -> np.ndarray:
    """(`system` + I)⁻¹ `right`. It overwrites `system`."""
    # Under a very weak penalty, rounding in float32 could leave the system without a Cholesky factor.
    system.flat[:: len(system) + 1] += 1 + 1e-6 * np.trace(system) / len(system)
    return linalg.cho_solve(linalg.cho_factor(system.T, overwrite_a=True, check_finite=False), right)


def _by_kernel(
    standardiser: Standardiser,
    features: np.ndarray,
    weights: np.ndarray,
    problem: Problem,
    targets: np.ndarray,
    folds: bool,
) -> tuple[np.ndarray, np.ndarray]:
    """The scores of the `folds`, and the final (1 + features) × outputs coefficients."""
    standardised, held_out = standardiser(features, weights), np.full(targets.shape, np.nan)
    kernel = standardised @ standardised.T
    for train, held in problem.folds if folds else ():
        held_out[held] = (kernel[np.ix_(held, train)] + _CONSTANT**2) @ _dual(kernel, train, targets, problem.weights)
    dual = np.zeros(targets.shape)
    dual[problem.rows] = _dual(kernel, problem.rows, targets, problem.weights)
    return held_out, np.vstack([_CONSTANT * dual.sum(axis=0), standardised.T @ dual.astype(np.float32)])


def _by_moments(
    standardiser: Standardiser,
    features: np.ndarray,
    weights: np.ndarray,
    problem: Problem,
    targets: np.ndarray,
    folds: bool,
) -> tuple[np.ndarray, np.ndarray]:
    """`_by_kernel` in time and memory that grow only in proportion to the rows."""

    def design(rows: np.ndarray) -> np.ndarray:
        return np.c_[np.full(len(rows), _CONSTANT, np.float32), standardiser(features[rows], weights)]

    def moments(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        squares, products = np.zeros((1 + features.shape[1],) * 2), np.zeros((1 + features.shape[1], problem.outputs))
        for block in _blocks(rows):
            roots = np.sqrt(problem.weights[block], dtype=np.float32)[:, None]
            scaled = roots * design(block)
            squares += scaled.T @ scaled
            products += scaled.T @ (roots * targets[block]).astype(np.float32)
        return squares, products

    (squares, products), held_out = moments(problem.rows), np.full(targets.shape, np.nan)
    for train, held in problem.folds if folds else ():
        fewer_squares, fewer_products = moments(np.setdiff1d(problem.rows, train))
        coefficients = _solved(np.subtract(squares, fewer_squares, out=fewer_squares), products - fewer_products)
        for block in _blocks(held):
            held_out[block] = design(block) @ coefficients.astype(np.float32)
    return held_out, _solved(squares, products)


def _blocks(array: np.ndarray) -> Iterator[np.ndarray]:
    return (array[start : start + _ROWS_A_BLOCK] for start in range(0, len(array), _ROWS_A_BLOCK))
