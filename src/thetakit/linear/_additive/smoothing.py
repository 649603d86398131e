"""How strongly to penalise each part of a term, by its marginal likelihood with the other terms held as they are.

Near the current fit the loss is a parabola. In an orthogonal basis, each coefficient then has a precision d and a
pull b from the data, and a prior variance v multiplies the likelihood by exp(Σ (b²v / (1 + dv) − log(1 + dv)) / 2).
"""

from dataclasses import dataclass

import numpy as np
from scipy import optimize

from thetakit.linear._additive.main_terms import Part, Role
from thetakit.linear.splines import Basis

# In units of the squared scale of the scores.
VARIANCES = 10.0 ** np.arange(-6, 4.01, 0.25)
_FIXED_VARIANCE, _FIXED_VARIANCE_OF_BANDS = 100.0, 10.0
_LEAST_REQUIRED_VARIANCE = 0.01
# A direction in which the data have less than this share of the say is left at zero.
_LEAST_SAY = 0.003


@dataclass(frozen=True, eq=False)
class Block:
    """A fitted part: its coefficients (outputs × width) and the prior variance that they share."""

    basis: Basis
    variance: float
    coefficients: np.ndarray
    # How many parameters it amounts to.
    freedom: float
    # The logarithm of the factor by which it raises the marginal likelihood.
    evidence: float = 0.0

    def values(self) -> np.ndarray:
        return self.basis.expand(self.coefficients)


@dataclass(frozen=True)
class Prior:
    """What is assumed before a part's data are seen."""

    # The squared scale of the scores.
    unit: float
    # The evidence that a part needs to be kept.
    hurdle: float
    # The least variance of the plain parts; above zero, they are always kept.
    plain_variance: float
    detail: bool


def evidence(precisions: np.ndarray, pulls: np.ndarray, variances: np.ndarray) -> np.ndarray:
    """For each of `variances`."""
    inflation = 1 + variances[:, None] * precisions.ravel()
    return (variances * ((1 / inflation) @ np.square(pulls.ravel())) - np.log(inflation).sum(axis=1)) / 2


def fit_part(part: Part, curvatures: np.ndarray, pulls: np.ndarray, prior: Prior) -> Block | None:
    """The best block for these sums over each cell, or None if the data do not call for one."""
    variances, always = _variances_for(part, prior)
    choices = [part.basis, part.rough] if prior.detail and part.rough else [part.basis]
    block = max((_fit_basis(basis, curvatures, pulls, variances) for basis in choices), key=lambda b: b.evidence)
    if part.role is Role.MONOTONE:
        return _fit_monotone(part.basis, curvatures[0], pulls[0], block)
    return block if block.basis.width and (always or block.evidence > prior.hurdle) else None


def _variances_for(part: Part, prior: Prior) -> tuple[np.ndarray, bool]:
    """The variances to choose from, and whether the part is kept whatever its evidence."""
    if part.role is Role.FIXED:
        # A band without any event would otherwise run away.
        return prior.unit * np.array([_FIXED_VARIANCE if part.basis.width == 1 else _FIXED_VARIANCE_OF_BANDS]), True
    least = prior.plain_variance if part.role is Role.PLAIN and part.basis.width == 1 else 0.0
    if part.required:
        least = max(least, _LEAST_REQUIRED_VARIANCE if part.role is not Role.PAIR else VARIANCES[8])
    return prior.unit * VARIANCES[least <= VARIANCES], least > 0


def _fit_basis(basis: Basis, curvatures: np.ndarray, by_cell: np.ndarray, variances: np.ndarray) -> Block:
    basis = basis.orthogonal(curvatures.mean(axis=0))
    precisions, pulls = basis.reduce(curvatures, squared=True), basis.reduce(by_cell)
    gains = evidence(precisions, pulls, variances)
    variance = float(variances[gains.argmax()])
    say = precisions / (precisions + 1 / variance)
    kept = np.flatnonzero(say.max(axis=0) > _LEAST_SAY)
    coefficients = (pulls / (precisions + 1 / variance))[:, kept]
    return Block(basis.take(kept), variance, coefficients, float(say.sum()), float(gains.max()))


def _fit_monotone(ramps: Basis, curvatures: np.ndarray, pulls: np.ndarray, free: Block) -> Block | None:
    """Non-negative least squares, at the variance that suits the same ramps with `free` signs."""
    matrix = ramps.toarray()
    lower = np.linalg.cholesky((matrix.T * curvatures) @ matrix + np.eye(ramps.width) / free.variance)
    rises = optimize.nnls(lower.T, np.linalg.solve(lower, pulls @ matrix), maxiter=100 * ramps.width)[0]
    kept = np.flatnonzero(rises)
    if not len(kept):
        return None
    return Block(ramps.take(kept), free.variance, rises[None, kept], min(free.freedom, len(kept)), free.evidence)
