"""The warnings that a statistician would give about a fit."""

from dataclasses import replace

import numpy as np

from thetakit.core.errors import listing, warn
from thetakit.core.state import Tree
from thetakit.linear._cholesky import Cholesky
from thetakit.linear._design import SparseDesign
from thetakit.linear._distributions import Softmax
from thetakit.linear._features import term_names
from thetakit.linear._objective import Likelihood
from thetakit.linear._problem import MAX_HESSIAN, Fit, Problem
from thetakit.linear.families import Bernoulli, Family, Gaussian, Poisson


def look_for_separation(problem: Problem, fit: Fit) -> None:
    """Newton's method notices separation as it goes; after another solver, it is run for that alone."""
    if not fit.penalty and problem.has_hessian and fit.solver not in ("newton", "qr"):
        fit.solution.runaway = replace(problem, solver="newton", tol=None, max_iter=None).solve(0).solution.runaway


def separating_terms(problem: Problem, direction: np.ndarray) -> tuple[list[str], int]:
    """The terms to blame, and how many rows they predict perfectly."""
    design, direction = problem.likelihood.design, direction.reshape(problem.likelihood.outputs, -1)
    largest = problem.likelihood.total(lambda part: np.abs(part.design.scores(direction)).max(), "max")

    def squares(part: Likelihood) -> np.ndarray:
        perfect = np.abs(part.design.scores(direction)).max(axis=0) > 1e-3 * largest
        return part.design.column_sums(np.array([perfect, ~perfect], float), squared=True)

    # The intercept's column counts the rows.
    inside, outside = problem.likelihood.total(squares)
    # A level whose rows are all perfect is the cause, even if it is the reference and has no coefficient.
    blamed = (inside > 0) & (outside == 0) & (outside[0] > 0)
    if not blamed.any():
        moves = np.abs(direction).max(axis=0) * np.sqrt(inside + outside) * (np.arange(design.width) > 0)
        blamed = moves >= 0.1 * moves.max()
    return term_names(problem.encoder, np.flatnonzero(blamed)), int(inside[0])


def unbounded(problem: Problem, fit: Fit, direction: np.ndarray) -> np.ndarray:
    """Outputs × design columns: the parameters that only perfectly predicted rows have any say about."""
    likelihood = problem.likelihood
    squares = likelihood.total(lambda part: part.design.column_sums(part.row_weights[None], squared=True)[0])
    width, sizes = len(squares), np.tile(np.sqrt(squares / likelihood.total_weight), likelihood.outputs)
    moves = np.abs(direction) * sizes
    flagged = moves > 1e-5 * moves.max()
    if fit.solution.hessian is not None:
        root = Cholesky(fit.solution.hessian, np.zeros(len(sizes)), fit.penalty.free).inverse_root()
        flagged |= np.linalg.norm(root, axis=1) * sizes * np.sqrt(likelihood.total_weight / likelihood.rows) > 300
    flagged = flagged.reshape(-1, width)
    flagged[:, 0] |= (flagged & (problem.centres != 0)).any(axis=1)
    return flagged


def warn_of_separation(problem: Problem, direction: np.ndarray, *, penalised: bool = False) -> None:
    terms, rows = separating_terms(problem, direction)
    has_firth = isinstance(problem.likelihood.loss, Bernoulli | Poisson)
    if penalised:
        remedy = "A penalty chosen by validation keeps them finite."
        if has_firth:
            remedy += " For p-values, set firth=True."
    else:
        firth = " or Firth's method (firth=True)" if has_firth else ""
        remedy = f"They get no p-value. Use a penalty (alpha='auto'){firth}, or merge rare levels."
    warn(
        "separation",
        f"Separation: {rows:,} of the rows are predicted perfectly by {listing(terms)}, so without a penalty some "
        f"coefficients have no finite estimate. {remedy}",
        terms=terms,
    )


def warn_unless_converged(fit: Fit) -> None:
    if not fit.solution.converged:
        warn(
            "not-converged",
            f"The {fit.solver} solver did not converge in {len(fit.solution.history):,} iterations, so the "
            "coefficients are approximate and get no standard errors. Raise max_iter or alpha, or try another solver.",
        )


def warn_about(problem: Problem, fit: Fit, statistics: Tree) -> None:
    aliased, design = fit.aliased, problem.likelihood.design
    if len(aliased) and isinstance(design, SparseDesign) and problem.encoder is None:
        # Unused indices are usual in a sparse matrix.
        aliased = np.intersect1d(aliased, design.matrix.indices + design.dense_width)
    if len(aliased):
        terms = term_names(problem.encoder, aliased)
        warn(
            "aliased",
            f"Aliased, and so not estimated: {listing(terms)}. Each is constant, or a copy or combination of other "
            "columns. Drop it, or use a penalty (alpha).",
            terms=terms,
        )
    if fit.solution.runaway is not None:
        warn_of_separation(problem, fit.solution.runaway)
    else:
        warn_unless_converged(fit)
    if not fit.penalty and not problem.has_hessian:
        warn(
            "unchecked",
            f"With over {MAX_HESSIAN:,} parameters and no penalty, the coefficients may not be identifiable, and "
            "that cannot be checked. Use a penalty (alpha='auto').",
        )
    if not fit.penalty and fits_exactly(problem.likelihood.loss, statistics):
        warn("perfect-fit", "The fit is exact up to rounding, so it has no p-values.")


def fits_exactly(loss: Family | Softmax, statistics: Tree) -> bool:
    return isinstance(loss, Gaussian) and statistics["deviance"] <= 1e-20 * statistics["null_deviance"]


def warn_of_overdispersion(problem: Problem, ratio: float, covariance: str) -> None:
    if covariance == "classical":
        outcome = f"The classical standard errors that you asked for are about {np.sqrt(ratio):.2g} times too small."
    else:
        outcome = f"The standard errors allow for that (covariance={covariance!r})."
    warn(
        "overdispersion",
        f"Overdispersion: the counts vary {ratio:.3g} times as much as the {problem.likelihood.loss.name.title()} "
        f"family allows. {outcome}",
        ratio=ratio,
    )
