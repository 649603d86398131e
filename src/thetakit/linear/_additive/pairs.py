"""Pairs of columns: a quick screen of the residuals for those worth trying, and the term for one."""

from dataclasses import dataclass
from itertools import combinations

import numpy as np

from thetakit.linear import splines
from thetakit.linear._additive.fitting import AdditiveFit
from thetakit.linear._additive.main_terms import Part, Role, Term
from thetakit.linear._additive.parabola import Parabola
from thetakit.linear._additive.smoothing import VARIANCES, evidence
from thetakit.linear.effects import OTHER, Bands, Columns, Knots, Levels
from thetakit.linear.splines import CellBasis, DenseBasis

_MOST_LEVELS = 60
_CURVE_WIDTH, _MOST_COLUMNS = 8, 128
_MOST_SCREENED = 50
# The screen counts at most about this many rows over all its pairs and outputs.
_SCREEN_WORK = 2e8
_SCREEN_VARIANCES = VARIANCES[8:28:2]


@dataclass(frozen=True, eq=False)
class Margin:
    """One side of a pair: a column in coarser cells than its own term has."""

    axis: Bands | Levels
    cells: np.ndarray
    # Cells × width, centred, so that a product of two holds little of either main effect.
    basis: np.ndarray


def margin_of(term: Term, columns: Columns) -> Margin:
    axis = term.axes[0]
    if isinstance(axis, Knots):
        return _margin_of_number(axis, term.counts, columns)
    if isinstance(axis, Levels) and axis.size > _MOST_LEVELS + 1:
        common = np.sort(np.argsort(-term.counts, kind="stable")[:_MOST_LEVELS])
        cell_of_code = np.full(len(axis.names), _MOST_LEVELS)
        cell_of_code[common] = np.arange(_MOST_LEVELS)
        axis = Levels(axis.column, [*(axis.names[code] for code in common), OTHER], cell_of_code)
    cells = axis.cells(columns)
    counts = np.bincount(cells, minlength=axis.size)
    return Margin(axis, cells, splines.centred(np.eye(axis.size)[:, counts > 0], counts) * (counts > 0)[:, None])


def _margin_of_number(fine: Knots, fine_counts: np.ndarray, columns: Columns) -> Margin:
    knots, counts = fine.knots, fine_counts[:-1]
    most = 32 if counts.sum() >= 800 else 16
    if len(knots) <= 32:
        axis = Bands(fine.variable, (knots[1:] + knots[:-1]) / 2, knots)
    else:
        places = np.minimum(splines.positions(knots, counts) * most, most - 1).astype(int)
        firsts = np.flatnonzero(np.diff(places)) + 1
        axis = Bands(fine.variable, np.array([_round_between(knots[at - 1], knots[at]) for at in firsts]))
    cells = axis.cells(columns)
    counts = np.bincount(cells, minlength=axis.size)
    bands = axis.size - 1
    curves = splines.cosines(np.linspace(0, 1, bands), min(bands - 1, _CURVE_WIDTH), 1)
    matrix = splines.with_missing_cell(splines.centred(curves, counts[:-1]))
    if counts[-1]:
        matrix = np.column_stack([splines.centred(np.eye(axis.size)[:, -1:], counts), matrix])
    return Margin(axis, cells, matrix)


def _round_between(low: float, high: float) -> float:
    """A number above `low` and at most `high` with few digits, which makes an edge easy to read."""
    for digits in range(-int(np.ceil(np.log10(high - low))), 320):
        rounded = round((float(low) + float(high)) / 2, digits)
        if low < rounded <= high:
            return rounded
    return high


def pair_term(first: Margin, second: Margin, *, required: bool = False) -> Term:
    """A smooth surface where either side is a number, and beside it a shrunken effect for each cell."""
    cells = first.cells * second.axis.size + second.cells
    counts = np.bincount(cells, minlength=first.axis.size * second.axis.size)
    parts = []
    if sides := _surface(first, second):
        parts.append(Part(Role.PAIR, DenseBasis(np.kron(*sides)), required=required))
    parts.append(Part(Role.PAIR, CellBasis(np.flatnonzero(counts), len(counts)), required=required and not parts))
    return Term((first.axis, second.axis), cells, counts, tuple(parts))


def _surface(first: Margin, second: Margin) -> tuple[np.ndarray, np.ndarray] | None:
    if isinstance(first.axis, Levels) and isinstance(second.axis, Levels):
        return None
    if isinstance(first.axis, Levels):
        return first.basis, second.basis[:, : _MOST_COLUMNS // first.basis.shape[1]]
    if isinstance(second.axis, Levels):
        return first.basis[:, : _MOST_COLUMNS // second.basis.shape[1]], second.basis
    return first.basis, second.basis


def most_screened(rows: int, outputs: int) -> int:
    """How many columns the screen can take, every pair of which it looks at."""
    return int(np.clip(np.sqrt(2 * _SCREEN_WORK / (rows * outputs)), 12, _MOST_SCREENED))


def promising_pairs(fit: AdditiveFit, margins: list[Margin], count: int) -> list[Term]:
    """The pairs not yet in `fit` that would explain most of its residuals, at most `count` of them."""
    present = {frozenset(fitted.term.axes) for fitted in fit.terms}
    candidates = [
        (first, second)
        for first, second in combinations(margins, 2)
        if frozenset((first.axis, second.axis)) not in present
    ]
    variances = fit.prior.unit * _SCREEN_VARIANCES
    gains = np.array([_screen(*pair, fit.parabola, variances) for pair in candidates])
    best = np.argsort(-gains, kind="stable")[:count]
    return [pair_term(*candidates[at]) for at in best if gains[at] > fit.prior.hurdle]


def _screen(first: Margin, second: Margin, parabola: Parabola, variances: np.ndarray) -> float:
    """The evidence for a pair, taking the columns of its surface to be orthogonal, as they nearly are."""
    cells, shape = first.cells * second.axis.size + second.cells, (first.axis.size, second.axis.size)
    cell_curvatures, cell_pulls = (sums.reshape(-1, *shape) for sums in parabola.by_cell(cells, shape[0] * shape[1]))
    used = cell_curvatures > 0
    gain = evidence(cell_curvatures[used], cell_pulls[used], variances).max()
    if sides := _surface(first, second):
        left, right = sides
        precisions = np.square(left).T @ cell_curvatures @ np.square(right)
        gain = max(gain, evidence(precisions, left.T @ cell_pulls @ right, variances).max())
    return float(gain)
