"""Generalised linear models."""

from dataclasses import replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from thetakit.core.errors import ignoring
from thetakit.linear._likelihood_model import LikelihoodModel
from thetakit.linear._predictors import FamilyRegressor
from thetakit.linear._problem import Problem
from thetakit.linear.families import Family, settle_theta
from thetakit.linear.inputs import Folds


class GLM(FamilyRegressor, LikelihoodModel):
    """`link(E[y]) = intercept_ + X·coef_ + offset`, with the inference of R's `glm`.

    family: a `Family`, or "gaussian", "bernoulli", "poisson", "gamma", "tweedie" (with `power`),
        "negative-binomial" (whose `theta` is estimated unless it is given) or "auto".
    link: another than the family's usual one: "identity", "log", "sqrt", "inverse", "logit", "probit" or "cloglog".
    alpha: the penalty, or "auto" to choose it by cross-validation. At 0, each categorical column's first level is
        its reference; a penalised fit keeps every level.
    l1_ratio: 0 for ridge, 1 for the lasso, between for the elastic net.
    scale: penalise coefficients as if numbers had "standard" or "minmax" scaling. "auto" is "standard" when alpha is
        "auto", and else None. `coef_` is always in X's own units.
    firth: use Firth's correction, which stays finite under separation.
    frequency_weights: a weight of 3 stands for three equal rows. By default it divides the variance by 3, as in R.
    covariance: "classical", "robust" (HC0), "quasi" (scaled by the Pearson dispersion), or None to skip them. "auto" is
        classical, unless the counts are overdispersed.
    solver: "newton", "cd" (coordinate descent), "lbfgs", or plain descent: "gd", "sgd" or "minibatch", which take
        `learning_rate` and `batch_size`.
    """

    def __init__(
        self,
        family: Family | str = "gaussian",
        alpha: float | str = 0.0,
        *,
        power: float | None = None,
        theta: float | None = None,
        link: str | None = None,
        l1_ratio: float = 0.0,
        scale: str | None = "auto",
        fit_intercept: bool = True,
        firth: bool = False,
        frequency_weights: bool = False,
        covariance: str | None = "auto",
        solver: str = "auto",
        tol: float | None = None,
        max_iter: int | None = None,
        learning_rate: float | None = None,
        batch_size: int | None = None,
        random_state: Any = 0,
    ) -> None:
        self.family = family
        self.alpha = alpha
        self.power = power
        self.theta = theta
        self.link = link
        self.l1_ratio = l1_ratio
        self.scale = scale
        self.fit_intercept = fit_intercept
        self.firth = firth
        self.frequency_weights = frequency_weights
        self.covariance = covariance
        self.solver = solver
        self.tol = tol
        self.max_iter = max_iter
        self.learning_rate = learning_rate
        self.batch_size = batch_size
        self.random_state = random_state

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: ArrayLike | None = None,
        offset: ArrayLike | None = None,
        *,
        folds: Folds | None = None,
        groups: ArrayLike | None = None,
    ) -> Self:
        """For an exposure, pass its logarithm as `offset`. `folds` are the rows on which alpha="auto" is chosen.

        `groups` labels the rows that are not independent, such as those of one clinic; standard errors allow for it.
        """
        problem = self._grouped(self._pose(X, y, sample_weight, offset, folds), groups, y, sample_weight)
        if not self.family_.has_unknown_theta:
            return self._solve(problem)
        likelihood = problem.likelihood

        def with_family(family: Family) -> Problem:
            self.family_ = family
            return replace(problem, likelihood=replace(likelihood, loss=family))

        def means(family: Family) -> np.ndarray:
            point = with_family(family).solve(self.alpha_).solution.point
            return family.inverse_link(likelihood.scores_at(point)[0])

        # The penalty is chosen once, at the first theta.
        with ignoring("aliased", "separation", "not-converged", "unchecked", "overdispersion"):
            self._solve(problem)
        self._solve(with_family(settle_theta(self.family_, means, likelihood.y, likelihood.weights)))
        # Theta is one more parameter that was estimated.
        self.statistics_["aic"] += 2
        return self

    def _pose(
        self, X: Any, y: Any, sample_weight: ArrayLike | None, offset: ArrayLike | None, folds: Folds | None = None
    ) -> Problem:
        family, targets = self._read_targets(X, y, sample_weight, offset)
        problem = self._problem(X, targets, folds)
        self.family_ = family
        return problem

    def _loss(self) -> Family:
        return self.family_

    def _shaped(self, by_output: np.ndarray) -> Any:
        return by_output[0]
