"""A fit in progress. By turns, each term's penalties are chosen afresh and all terms are solved together."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from thetakit.linear._additive.design import AdditiveDesign, AdditiveLikelihood, worth_compiling
from thetakit.linear._additive.main_terms import Role, Term
from thetakit.linear._additive.parabola import Parabola
from thetakit.linear._additive.smoothing import Block, Prior, fit_part
from thetakit.linear._distributions import Softmax
from thetakit.linear._objective import Likelihood, Penalty, Point, Solution
from thetakit.linear._solvers.lbfgs import lbfgs
from thetakit.linear.families import Bernoulli

# With this many rows for each term, every slope is kept. One at a time, two columns that matter only through their
# difference would both look idle.
_ROWS_FOR_ALL_SLOPES = 20


@dataclass(frozen=True)
class Tolerance:
    """When the solver stops, whichever comes first."""

    # The largest change in a score. Alone, it would be the harder to meet the more rows there are.
    scores: float
    # The share of the deviance that two steps remove.
    deviance: float
    iterations: int


# Enough to judge a step of the search, which must remove a larger share; each later step goes on from there.
ROUGH = Tolerance(scores=0.02, deviance=2e-4, iterations=15)
FINE = Tolerance(scores=1e-3, deviance=1e-6, iterations=60)


@dataclass(frozen=True, eq=False)
class FittedTerm:
    term: Term
    # One for each part; None where it is left out.
    blocks: tuple[Block | None, ...]

    @classmethod
    def empty(cls, term: Term) -> "FittedTerm":
        return cls(term, (None,) * len(term.parts))

    @property
    def kept(self) -> list[Block]:
        return [block for block in self.blocks if block]


@dataclass(frozen=True, eq=False)
class AdditiveFit:
    # Its design is the intercept alone.
    likelihood: Likelihood
    terms: tuple[FittedTerm, ...]
    intercepts: np.ndarray
    # Outputs × rows, with the offset.
    scores: np.ndarray
    # The loss at those scores, and what it would be for a perfect fit. The deviance is twice their difference.
    loss: float
    least_loss: float
    # The parts that may be used, beside those asked for by hand.
    roles: frozenset[Role] = frozenset({Role.PLAIN, Role.PAIR})
    # The data count for this many times less than they seem to, as when rows come in groups.
    caution: float = 1.0

    @classmethod
    def start(cls, likelihood: Likelihood, terms: list[Term]) -> "AdditiveFit":
        null = likelihood.at(likelihood.null_intercepts)
        scores = likelihood.scores_at(null)
        least_loss = null.value - (likelihood.loss.deviance(likelihood.y, scores) @ likelihood.row_weights).item() / 2
        return cls(likelihood, tuple(map(FittedTerm.empty, terms)), null.theta, scores, null.value, least_loss)

    @cached_property
    def parabola(self) -> Parabola:
        likelihood, loss, weights = self.likelihood, self.likelihood.loss, self.likelihood.row_weights
        pulls = -loss.derivatives(likelihood.y, self.scores)[1] * weights
        if isinstance(loss, Softmax):
            curvatures = likelihood.curvatures(self.scores)
        else:
            curvatures = loss.derivatives(loss.inverse_link(self.scores), self.scores)[2] * weights
        total = max(curvatures.sum(), np.finfo(float).tiny)
        if isinstance(loss, Softmax) or (isinstance(loss.base, Bernoulli) and not (likelihood.y % 1).any()):
            # The variance of a class is known; only the scale of the weights is not.
            dispersion = (curvatures @ weights).sum() / total
        else:
            freedom = 1 + sum(block.freedom for term in self.terms for block in term.kept)
            dispersion = np.square(pulls).sum() / total / max(1 - freedom / likelihood.rows, 0.1)
        # An exact fit would leave no penalty at all.
        least = 1e-8 * likelihood.score_unit**2 * total / likelihood.rows
        dispersion = self.caution * max(float(dispersion), least, np.finfo(float).tiny)
        compiled = worth_compiling(len(self.terms), likelihood.rows, likelihood.outputs)
        return Parabola(pulls / dispersion, curvatures / dispersion, dispersion, compiled)

    @property
    def prior(self) -> Prior:
        count = max(1, sum(len(fitted.term.axes) == 1 for fitted in self.terms))
        slopes = 0.25 / count if self.likelihood.rows >= _ROWS_FOR_ALL_SLOPES * count else 0.0
        # Among many columns, some look useful by chance.
        hurdle = max(0.5, float(np.log(count / 10)))
        return Prior(self.likelihood.score_unit**2, hurdle, slopes, Role.SPIKES in self.roles)

    def improved(self, tolerance: Tolerance = ROUGH) -> "AdditiveFit":
        return self._resmoothed().solved(tolerance, dispersion=self.parabola.dispersion)

    def _resmoothed(self) -> "AdditiveFit":
        """One round of backfitting on the parabola. The scores stay as they were, for `solved` to bring up to date."""
        parabola, prior, terms = replace(self.parabola, pulls=self.parabola.pulls.copy()), self.prior, []
        for fitted in self.terms:
            term, blocks = fitted.term, []
            cell_curvatures, cell_pulls = parabola.by_cell(term.cells, term.size)
            change = np.zeros_like(cell_pulls)
            for part, old in zip(term.parts, fitted.blocks, strict=True):
                if old:
                    change -= old.values()
                new = None
                if part.role in self.roles or part.required or part.role is Role.FIXED:
                    new = fit_part(part, cell_curvatures, cell_pulls - cell_curvatures * change, prior)
                if new:
                    change += new.values()
                blocks.append(new)
            if change.any():
                parabola.move(term.cells, change)
            terms.append(FittedTerm(term, tuple(blocks)))
        return replace(self, terms=tuple(terms))

    def solved(self, tolerance: Tolerance, *, dispersion: float) -> "AdditiveFit":
        """The penalised optimum over all coefficients at once."""
        active = [fitted for fitted in self.terms if fitted.kept]
        if not active:
            return self._moved_to(self.likelihood.at(self.likelihood.null_intercepts))
        outputs, blocks = self.likelihood.outputs, [block for fitted in active for block in fitted.kept]
        design = AdditiveDesign([(each.term, [block.basis for block in each.kept]) for each in active], outputs)
        data = self.likelihood
        likelihood = AdditiveLikelihood(design, data.loss, data.y, data.weights, data.offset)
        ridge = np.concatenate([[0], *(np.full(block.basis.width, dispersion / block.variance) for block in blocks)])
        penalty = Penalty(np.tile(ridge, outputs), np.zeros(likelihood.size), np.ones(likelihood.size, bool))
        theta = np.hstack([self.intercepts[:, None], *(block.coefficients for block in blocks)]).ravel()
        start = likelihood.at(theta)
        if start.value > self.loss + penalty(theta):
            start = _drawn_back(likelihood, penalty, start)
        solution = lbfgs(
            likelihood,
            penalty,
            Solution(start.theta, start, converged=False),
            tol=tolerance.scores,
            max_iter=tolerance.iterations,
            least_gain=tolerance.deviance * (min(start.value, self.loss) - self.least_loss),
        )
        fit = self._moved_to(solution.point)
        if constrained := fit._without_falling_ramps():
            return constrained.solved(tolerance, dispersion=dispersion)
        return fit

    def _moved_to(self, point: Point) -> "AdditiveFit":
        theta, scores = point.theta.reshape(self.likelihood.outputs, -1), self.likelihood.scores_at(point)
        terms, first = [], 1
        for fitted in self.terms:
            blocks = list(fitted.blocks)
            for at, block in enumerate(blocks):
                if block:
                    blocks[at] = replace(block, coefficients=theta[:, first : first + block.basis.width])
                    first += block.basis.width
            terms.append(FittedTerm(fitted.term, tuple(blocks)))
        return replace(self, terms=tuple(terms), intercepts=theta[:, 0], scores=scores, loss=point.value)

    def _without_falling_ramps(self) -> "AdditiveFit | None":
        """The solver knows no bounds, so ramps that it turned the wrong way are taken out. None if there are none."""
        terms, changed = list(self.terms), False
        for at, fitted in enumerate(terms):
            block = fitted.blocks[0]
            if block and fitted.term.parts[0].role is Role.MONOTONE and (block.coefficients < 0).any():
                kept = np.flatnonzero(block.coefficients[0] > 0)
                rising = replace(block, basis=block.basis.take(kept), coefficients=block.coefficients[:, kept])
                terms[at], changed = FittedTerm(fitted.term, (rising if len(kept) else None, *fitted.blocks[1:])), True
        return replace(self, terms=tuple(terms)) if changed else None


def _drawn_back(likelihood: Likelihood, penalty: Penalty, start: Point) -> Point:
    """Far from the optimum the parabola may overshoot badly, so `start` is drawn toward no effects while that helps."""
    null = likelihood.null_theta(penalty.free)
    best = start
    for _ in range(30):
        nearer = likelihood.at((best.theta + null) / 2)
        if np.isfinite(best.value) and best.value + penalty(best.theta) <= nearer.value + penalty(nearer.theta):
            break
        best = nearer
    return best
