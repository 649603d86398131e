"""Fitting by penalised likelihood, shared by `GLM` and `LogisticRegression`."""

from dataclasses import replace
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.base import clone, is_classifier
from sklearn.utils.validation import check_is_fitted

from thetakit.core.checks import check_choice, check_number
from thetakit.core.errors import InputError
from thetakit.core.seeds import resolve_seed
from thetakit.core.state import Tree
from thetakit.linear import _diagnostics
from thetakit.linear._design import PixelDesign
from thetakit.linear._distributions import Softmax
from thetakit.linear._features import (
    build_design,
    check_finite,
    column_scales,
    contributions_table,
    linear_contributions,
    term_names,
)
from thetakit.linear._inference import fit_statistics, overdispersion, standard_errors
from thetakit.linear._model import LinearModel
from thetakit.linear._objective import Likelihood, Solution
from thetakit.linear._predictors import Targets
from thetakit.linear._problem import MAX_HESSIAN, Fit, Problem
from thetakit.linear._solvers.plain import PLAIN_SOLVERS, Descent
from thetakit.linear._tuning import Choice, choose_alpha, penalty_grid
from thetakit.linear.families import Bernoulli, Family, Gaussian, Poisson
from thetakit.linear.inputs import Folds, read_folds, read_groups, read_weights
from thetakit.linear.summary import Summary, coefficient_table

_PIXELS_IN_FLOAT32_FROM = 2_000_000
_ROWS_FOR_ROBUST = 30


class Path(NamedTuple):
    """Fits along a path; the first axis of each is the penalty."""

    alphas: np.ndarray
    coefs: np.ndarray
    intercepts: np.ndarray


class LikelihoodModel(LinearModel):
    """Minimises the weighted mean loss + alpha·(l1_ratio·‖w‖₁ + (1 − l1_ratio)·‖w‖²/2)."""

    saved_attributes: ClassVar[tuple[str, ...]] = (
        *LinearModel.saved_attributes,
        *("alpha_", "tuning_", "solver_", "n_iter_", "converged_", "statistics_", "std_errors_", "separated_"),
    )

    # Only through `fit_streamed`.
    _distributes = False
    alpha: float | str | None
    l1_ratio: float
    scale: str | None
    fit_intercept: bool
    firth: bool
    frequency_weights: bool
    covariance: str | None
    solver: str
    tol: float | None
    max_iter: int | None
    learning_rate: float | None
    batch_size: int | None
    random_state: Any
    alpha_: float
    # Where `folds` chose the penalty: what they predicted for each row that they held out.
    out_of_fold_: np.ndarray | None = None
    statistics_: dict[str, Any]

    def _pose(self, X: Any, y: Any, sample_weight: Any, offset: Any, folds: Folds | None = None) -> Problem:
        """Check the data and learn what `predict` needs of it."""
        raise NotImplementedError

    def path(
        self, X: Any, y: Any, sample_weight: Any = None, offset: Any = None, *, alphas: Any = None, count: int = 100
    ) -> Path:
        """Fit at each of `alphas`, starting each fit from the last. This estimator is left as it is.

        By default an L1 path has `count` penalties, from the least that zeroes every coefficient downwards.
        """
        model = clone(self).set_params(alpha=1.0)
        problem = model._pose(X, y, sample_weight, offset)
        alphas = penalty_grid(problem, count) if alphas is None else np.asarray(alphas, float)
        if alphas.ndim != 1 or not (np.isfinite(alphas) & (alphas > 0)).all():
            raise InputError("alphas must be a list of positive numbers.")
        fit, coefs, intercepts = None, [], []
        for alpha in alphas:
            fit = problem.solve(alpha, fit.solution if fit else None)
            _diagnostics.warn_unless_converged(fit)
            model._keep(fit.weights)
            coefs.append(model.coef_)
            intercepts.append(model.intercept_)
        return Path(alphas, np.array(coefs), np.array(intercepts))

    def _problem(self, X: Any, targets: Targets, folds: Folds | None) -> Problem:
        loss, y, weights, offset = targets.loss, targets.y, targets.weights, targets.offset
        self._check_settings(loss)
        folds = read_folds(folds, len(y), weights)
        if weights is not None and not weights.all():
            rows = np.flatnonzero(weights)
            X = (
                X.iloc[rows]
                if isinstance(X, pd.DataFrame)
                else (X.tocsr() if sparse.issparse(X) else np.asarray(X))[rows]
            )
            y, weights, offset = y[rows], weights[rows], None if offset is None else offset[rows]
        X = self._learn_columns(X, weights)
        # A given learning rate means the textbook steps, on the columns as they are.
        centre = self.fit_intercept and not self.learning_rate and not self.image_shape_
        design, centres = build_design(X, self.encoder_, centre=centre)
        exact = self.alpha == 0 or self.firth or self.l1_ratio or self.covariance not in ("auto", None)
        if self.image_shape_ and X.size >= _PIXELS_IN_FLOAT32_FROM and not exact and self.solver != "newton":
            design = PixelDesign(X)
        likelihood, scale = Likelihood(design, loss, y, weights, offset), self.scale
        if scale == "auto":
            scale = "standard" if self.alpha == "auto" and not self.image_shape_ else None
        # NaN is sure to stop Newton's method, which looks for it then. That spares a large array a whole pass.
        deferred = design.rows * design.width > 1e7 and self.solver == "auto" and not isinstance(loss, Gaussian)
        deferred = deferred and not (scale or self.firth or self.alpha == "auto")
        if self.encoder_ is None and not (deferred or self.image_shape_):
            check_finite(design)
        return Problem(
            likelihood,
            self.encoder_,
            centres,
            self.fit_intercept,
            self.l1_ratio,
            column_scales(design, likelihood.row_weights / likelihood.total_weight, self.encoder_, scale)
            if scale
            else np.ones(design.width),
            self.solver,
            self.firth,
            self.tol,
            self.max_iter,
            Descent(self.learning_rate, self.batch_size, resolve_seed(self.random_state)),
            folds,
            counted=targets.counted,
        )

    def _check_settings(self, loss: Family | Softmax) -> None:
        if self.alpha not in ("auto", None):
            check_number("alpha", self.alpha, at_least=0)
        check_number("l1_ratio", self.l1_ratio, at_least=0, at_most=1)
        for name in ("tol", "learning_rate", "max_iter", "batch_size"):
            check_number(name, getattr(self, name), above=0, whole=name in ("max_iter", "batch_size"), optional=True)
        check_choice("scale", self.scale, ("auto", "standard", "minmax", None))
        check_choice("covariance", self.covariance, ("auto", "classical", "robust", "quasi", None))
        check_choice("solver", self.solver, ("auto", "newton", "cd", "lbfgs", *PLAIN_SOLVERS))
        check_choice("firth", self.firth, (True, False))
        check_choice("frequency_weights", self.frequency_weights, (True, False))
        check_choice("fit_intercept", self.fit_intercept, (True, False))
        plain, asked = self.solver in PLAIN_SOLVERS, self.covariance not in ("auto", None)
        conflicts = {
            "l1_ratio needs a penalty: set alpha above 0, or to 'auto'.": self.l1_ratio and self.alpha == 0,
            "solver='cd' is for an L1 penalty: set l1_ratio above 0.": self.solver == "cd" and not self.l1_ratio,
            "Plain descent takes no L1 penalty: use solver='cd'.": plain and self.l1_ratio,
            "An L1 fit has no standard errors: leave covariance out.": self.l1_ratio and asked,
            "learning_rate is for plain descent: set solver='gd'.": self.learning_rate and not plain,
            "batch_size is for solver='minibatch'.": self.batch_size and self.solver != "minibatch",
            "covariance='quasi' needs a single outcome; use 'robust'.": self.covariance == "quasi"
            and isinstance(loss, Softmax),
            "Firth's correction takes the place of a penalty: set alpha=0.": self.firth
            and (self.alpha not in (0, None, "auto") or self.l1_ratio),
            "Firth's correction has its own solver: leave solver out.": self.firth
            and self.solver not in ("auto", "newton"),
            "Firth's correction is for two classes and for counts.": self.firth
            and not isinstance(loss, Bernoulli | Poisson),
        }
        for message, conflict in conflicts.items():
            if conflict:
                raise InputError(message)

    def _grouped(
        self, problem: Problem, groups: ArrayLike | None, y: ArrayLike, sample_weight: ArrayLike | None
    ) -> Problem:
        if groups is None:
            return problem
        rows = len(np.asarray(y))
        return replace(problem, groups=read_groups(groups, rows, read_weights(sample_weight, rows)))

    def _solve(self, problem: Problem, *, reweighted: bool = False, choice: Choice | None = None) -> Self:
        """`reweighted` says that the weights are class weights, under which only robust errors hold."""
        self.tuning_, exact, start = None, self.covariance is not None, None
        if self.firth:
            self.alpha_ = 0.0
        elif self.alpha == "auto" or (self.alpha is None and self.image_shape_):
            choice = choice or choose_alpha(problem, problem.folds)
            self.alpha_, self.tuning_ = 0.0 if choice.none_will_do else choice.alpha, choice.trials
            if choice.held and problem.folds and problem.counted is not None:
                loss = problem.likelihood.loss
                self.out_of_fold_ = choice.held.out_of_fold(loss, problem.counted, classifies=is_classifier(self))
            if self.alpha_ and choice.theta is not None and problem.solver_for(self.alpha_) == "lbfgs":
                start = Solution(choice.theta, problem.likelihood.at(choice.theta), converged=False)
        else:
            self.alpha_ = 1 / problem.likelihood.total_weight if self.alpha is None else float(self.alpha)
        fit = problem.solve(self.alpha_, start, exact_hessian=exact and not self.alpha_)
        _diagnostics.look_for_separation(problem, fit)
        if choice and fit.solution.runaway is not None:
            _diagnostics.warn_of_separation(problem, fit.solution.runaway, penalised=True)
            self.alpha_, fit = choice.alpha, problem.solve(choice.alpha)

        self._keep(fit.weights, () if self.alpha_ else problem.references, fit.aliased)
        self.solver_, self.n_iter_, self.converged_ = fit.solver, len(fit.solution.history), fit.solution.converged
        self.history_ = {"iteration": list(range(self.n_iter_)), "objective": fit.solution.history}
        self._infer(problem, fit, reweighted)
        return self

    def _infer(self, problem: Problem, fit: Fit, reweighted: bool) -> None:
        copies = self.frequency_weights and not reweighted
        statistics = fit_statistics(problem, fit, copies)
        excess = None if reweighted else overdispersion(problem.likelihood, statistics)
        kind = self._covariance_kind(problem, fit, statistics, reweighted=reweighted, overdispersed=bool(excess))
        if kind == "quasi":
            statistics |= {"dispersion": statistics["pearson_ratio"], "aic": np.nan, "log_likelihood": np.nan}
        if kind == "clustered" and problem.groups is not None:
            statistics["groups"] = int(problem.groups.max()) + 1
        self.statistics_ = statistics | {"covariance": kind}
        self.std_errors_ = standard_errors(problem, fit, kind, statistics["dispersion"], copies) if kind else None
        runaway = fit.solution.runaway
        self.separated_ = None if runaway is None else _diagnostics.unbounded(problem, fit, runaway)
        _diagnostics.warn_about(problem, fit, self.statistics_)
        if excess and kind and self.covariance in ("auto", "classical"):
            _diagnostics.warn_of_overdispersion(problem, excess, kind)

    def _covariance_kind(
        self, problem: Problem, fit: Fit, statistics: Tree, *, reweighted: bool, overdispersed: bool
    ) -> str | None:
        """Which standard errors hold for this fit, if any."""
        if not fit.solution.converged:
            return None
        if self.covariance != "auto":
            return self.covariance
        cheap = not fit.penalty or (fit.solver == "newton" and problem.likelihood.size <= 1500)
        if self.l1_ratio or not cheap or not problem.has_hessian:
            return None
        if problem.groups is not None:
            return "clustered" if problem.groups.max() > 0 and problem.likelihood.size <= MAX_HESSIAN else None
        if reweighted:
            return "robust"
        if not overdispersed:
            return "classical"
        # Robust errors hold however the variance grows with the mean, but come out too small where rows are few.
        rarest = min((shares.min() for shares in problem.encoder.shares), default=1) if problem.encoder else 1
        rows_each = statistics["observations"] * min(rarest, 1 / max(statistics["parameters"], 1))
        return "robust" if rows_each >= _ROWS_FOR_ROBUST and problem.likelihood.size <= MAX_HESSIAN else "quasi"

    def _loss(self) -> Family | Softmax:
        raise NotImplementedError

    def summary(self, level: float = 0.95) -> Summary:
        """The coefficient table, with intervals at `level`, and the deviances and AIC."""
        check_is_fitted(self)
        check_number("level", level, above=0, below=1)
        loss, statistics = self._loss(), self.statistics_
        columns = np.r_[0, self.listed_] if self.fit_intercept else self.listed_
        # Without a penalty, the first of several classes is the reference.
        outputs = slice(int(len(self.weights_) > 1 and not self.alpha_), None)
        index = pd.Index(term_names(self.encoder_, columns), name="term")
        if len(self.weights_) > 1:
            index = pd.MultiIndex.from_product([self.classes_[outputs], index], names=["class", "term"])

        notes: Any = np.full(self.weights_.shape, "" if self.converged_ else "not converged", object)
        if self.separated_ is not None:
            notes[self.separated_] = "separated"
        notes[:, self.aliased_] = "aliased"
        undefined = np.where((notes == "separated") | (notes == "aliased"), np.nan, 0)
        errors: Any = np.nan if self.std_errors_ is None else self.std_errors_
        estimates, errors, notes = (
            array[outputs, columns].ravel() for array in (self.weights_ + undefined, errors + undefined, notes)
        )
        by_t = (loss.has_dispersion or statistics["covariance"] == "quasi") and not self.alpha_
        df = statistics["residual_df"] if by_t else None
        if statistics["covariance"] == "clustered":
            df = statistics["groups"] - 1
        tested = not (self.alpha_ or _diagnostics.fits_exactly(loss, statistics))
        table = coefficient_table(index, estimates, errors, df=df, tested=tested, level=level)
        # With no reference class, exp(coefficient) is no ratio of odds.
        ratio = None if len(self.weights_) > 1 and self.alpha_ else loss.ratio
        if ratio:
            with np.errstate(over="ignore"):
                table[["ratio", "ratio_low", "ratio_high"]] = np.exp(table[["estimate", "low", "high"]].to_numpy())
        table["note"] = notes
        family = loss.state() if isinstance(loss, Family) else {}
        extras: Tree = {"iterations": self.n_iter_, "link": family.get("link"), "theta": family.get("theta")}
        return Summary(table, loss.name, ratio, level, self.alpha_, **extras, **statistics)

    def contributions(self, X: pd.DataFrame) -> pd.DataFrame:
        """What each column adds to each row's score, beside the score of an average row as the intercept's.

        They sum to the score without any offset. With more than two classes, the columns are (class, term).
        """
        check_is_fitted(self)
        if self.encoder_ is None:
            raise InputError("Contributions are measured from the columns' means, so the model needs a DataFrame.")
        parts = linear_contributions(X, self.encoder_, self.weights_)
        index = X.index if isinstance(X, pd.DataFrame) else None
        return contributions_table(
            list(parts), list(parts.values()), index, self.classes_ if len(self.weights_) > 1 else None
        )

    def average_of(self, folds: list[Self]) -> Self:
        model = super().average_of(folds)
        # No one fit's statistics describe the mean of several.
        model.out_of_fold_ = None
        model.std_errors_, model.statistics_ = None, dict.fromkeys(model.statistics_, np.nan) | {"covariance": None}
        model.statistics_.pop("groups", None)
        return model
