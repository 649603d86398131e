"""From a fit to its effects, with the standard errors that follow from reading the penalties as priors.

Main effects are taken together, so columns that tell the same story widen each other's bands. A pair is taken with
all else held as it is. Nothing here allows for the choice of the terms and of their penalties.
"""

from dataclasses import replace
from itertools import combinations

import numpy as np
from scipy import linalg

from thetakit.linear._additive.fitting import AdditiveFit, FittedTerm
from thetakit.linear._additive.main_terms import Role, Term
from thetakit.linear.effects import Columns, Effect

# Coefficients beyond these limits, those that the data say least about, are taken one at a time.
_MOST_JOINT, _JOINT_WORK = 1500, 1e11
_MOST_JOINT_CELLS = 20_000_000
_BLOCK_ROWS = 4000
# Counting a row into the table of two terms costs about as much as multiplying out this many columns of each.
_WIDTH_FOR_TABLES = 8


def effects_of(fit: AdditiveFit, *, with_errors: bool) -> tuple[np.ndarray, list[Effect]]:
    """The intercepts and the effects, each centred on the training rows."""
    terms = [fitted for fitted in fit.terms if fitted.kept]
    variances = _variances(fit, terms) if with_errors else [np.zeros((1, fitted.term.size)) for fitted in terms]
    intercepts, effects = fit.intercepts.copy(), []
    for fitted, variance in zip(terms, variances, strict=True):
        term = fitted.term
        values, spikes = np.zeros((len(intercepts), term.size)), None
        for part, block in zip(term.parts, fitted.blocks, strict=True):
            if block and part.role is Role.SPIKES:
                spikes = block.values()
            elif block:
                values += block.values()
        mean = (values if spikes is None else values + spikes) @ term.counts / term.counts.sum()
        intercepts += mean
        values -= mean[:, None]
        values[:, _unknown_cells(term)] = 0
        effects.append(Effect(term.axes, values, spikes, np.sqrt(variance), term.counts))
    return intercepts, effects


def widened_for_groups(effect: Effect, fit: AdditiveFit, columns: Columns, groups: np.ndarray) -> Effect:
    """By the design effect: how much more the term's gradient varies between groups than it would between rows."""
    gradients = (fit.parabola.pulls * effect.contributions(columns)).sum(axis=0)
    by_rows = np.square(gradients).sum()
    design_effect = np.square(np.bincount(groups, gradients)).sum() / by_rows if by_rows else 1.0
    # The fit's caution has widened the band already.
    return replace(effect, errors=effect.errors * np.sqrt(max(1.0, design_effect / max(fit.caution, 1))))


def _unknown_cells(term: Term) -> np.ndarray:
    """Those of a level, a band or a missing value that training did not see."""
    counts = term.counts.reshape([axis.size for axis in term.axes])
    if counts.ndim == 1:
        return counts == 0
    return ~np.outer(counts.any(axis=1), counts.any(axis=0)).ravel()


def _variances(fit: AdditiveFit, terms: list[FittedTerm]) -> list[np.ndarray]:
    """Outputs × cells, for each term."""
    # Weaker penalties may predict better, but they bring no more information.
    curvatures = fit.parabola.curvatures * min(fit.caution, 1)
    precisions = []
    for fitted in terms:
        by_cell = fitted.term.sums(curvatures)
        precisions.append([block.basis.reduce(by_cell, squared=True) + 1 / block.variance for block in fitted.kept])
    least = _least_joint_precision(terms, precisions, curvatures.size)

    variances, joint = [], []
    for fitted, of_blocks in zip(terms, precisions, strict=True):
        variance, matrices, priors = np.zeros((len(curvatures), fitted.term.size)), [], []
        for block, precision in zip(fitted.kept, of_blocks, strict=True):
            together = (precision.mean(axis=0) * block.variance > least) & _may_be_joint(fitted)
            alone = np.flatnonzero(~together)
            variance += block.basis.take(alone).expand(1 / precision[:, alone], squared=True)
            matrices.append(block.basis.take(np.flatnonzero(together)).toarray())
            priors.append(np.full(together.sum(), 1 / block.variance))
        matrix, counts = np.hstack(matrices), fitted.term.counts
        variances.append(variance)
        if matrix.size:
            joint.append((fitted.term.cells, matrix - counts @ matrix / counts.sum(), np.concatenate(priors), variance))
    if joint:
        cells, matrices, priors, targets = map(list, zip(*joint, strict=True))
        for output, weights in enumerate(curvatures):
            for target, variance in zip(targets, _joint_variances(cells, matrices, priors, weights), strict=True):
                target[output] += variance
    return variances


def _may_be_joint(fitted: FittedTerm) -> bool:
    width = min(_MOST_JOINT, sum(block.basis.width for block in fitted.kept))
    return len(fitted.term.axes) == 1 and fitted.term.size * width <= _MOST_JOINT_CELLS


def _least_joint_precision(terms: list[FittedTerm], precisions: list[list[np.ndarray]], scores: int) -> float:
    """As a multiple of the prior's precision."""
    ratios = [
        precision.mean(axis=0) * block.variance
        for fitted, of_blocks in zip(terms, precisions, strict=True)
        for block, precision in zip(fitted.kept, of_blocks, strict=True)
        if _may_be_joint(fitted)
    ]
    ranked = -np.sort(-np.concatenate([np.zeros(0), *ratios]))
    most = int(np.clip(np.sqrt(_JOINT_WORK / scores), 200, _MOST_JOINT))
    return max(1.2, ranked[most]) if len(ranked) > most else 1.2


def _joint_variances(
    cells: list[np.ndarray], matrices: list[np.ndarray], priors: list[np.ndarray], weights: np.ndarray
) -> list[np.ndarray]:
    """The variance in each cell of each term, from the inverse of XᵀWX + the priors' precisions."""
    cell_counts, widths = zip(*(matrix.shape for matrix in matrices), strict=True)
    tables_pay = np.mean(widths) >= _WIDTH_FOR_TABLES and max(cell_counts) * np.mean(cell_counts) <= 4 * len(weights)
    gram = (_gram_by_tables if tables_pay else _gram_by_rows)(cells, matrices, weights)
    hessian = gram + np.diag(np.concatenate([[0], *priors]))
    hessian[np.diag_indices_from(hessian)] *= 1 + 1e-10
    covariance = linalg.cho_solve(linalg.cho_factor(hessian), np.eye(len(hessian)))
    variances, first = [], 1
    for matrix in matrices:
        own = slice(first, first + matrix.shape[1])
        variances.append(np.maximum(((matrix @ covariance[own, own]) * matrix).sum(axis=1), 0))
        first = own.stop
    return variances


def _gram_by_rows(cells: list[np.ndarray], matrices: list[np.ndarray], weights: np.ndarray) -> np.ndarray:
    """XᵀWX, where a row of X is a 1 and then its cell's row in each of `matrices`."""
    width = 1 + sum(matrix.shape[1] for matrix in matrices)
    gram = np.zeros((width, width))
    for first in range(0, len(weights), _BLOCK_ROWS):
        rows = slice(first, first + _BLOCK_ROWS)
        roots = np.sqrt(weights[rows])[:, None]
        block = np.hstack([np.ones_like(roots), *(m[c[rows]] for c, m in zip(cells, matrices, strict=True))])
        block *= roots
        gram += block.T @ block
    return gram


def _gram_by_tables(cells: list[np.ndarray], matrices: list[np.ndarray], weights: np.ndarray) -> np.ndarray:
    """The same from the weight in each cell of every two terms, so that a row costs no more if the terms are wide."""
    edges = 1 + np.cumsum([0, *(matrix.shape[1] for matrix in matrices)])
    terms = list(zip(cells, matrices, map(slice, edges[:-1], edges[1:]), strict=True))
    gram = np.empty((edges[-1], edges[-1]))
    gram[0, 0] = weights.sum()
    for own_cells, matrix, columns in terms:
        weighted = matrix.T * np.bincount(own_cells, weights, len(matrix))
        gram[0, columns] = gram[columns, 0] = weighted.sum(axis=1)
        gram[columns, columns] = weighted @ matrix
    for (left_cells, left, rows), (right_cells, right, columns) in combinations(terms, 2):
        table = np.bincount(left_cells * len(right) + right_cells, weights, len(left) * len(right))
        gram[rows, columns] = left.T @ table.reshape(len(left), -1) @ right
        gram[columns, rows] = gram[rows, columns].T
    return gram
