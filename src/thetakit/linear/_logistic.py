"""Logistic and softmax regression."""

from typing import Any, Self

from numpy.typing import ArrayLike

from thetakit.linear._distributions import Softmax
from thetakit.linear._likelihood_model import LikelihoodModel
from thetakit.linear._predictors import LogOddsClassifier, loss_of_classes
from thetakit.linear._problem import Problem
from thetakit.linear.families import Family
from thetakit.linear.inputs import (
    ClassWeight,
    Folds,
)


class LogisticRegression(LogOddsClassifier, LikelihoodModel):
    """Logistic regression for two classes and softmax regression for more.

    alpha: the penalty; 0 gives R's fit and p-values, and "auto" chooses by cross-validation. The default is 1/n,
        which is scikit-learn's C=1, and for images "auto".
    class_weight: "balanced", or a weight for each class.

    The other settings are those of `GLM`. With two classes, `coef_` has one row, for the log odds of `classes_[1]`.
    """

    def __init__(
        self,
        alpha: float | str | None = None,
        *,
        l1_ratio: float = 0.0,
        class_weight: ClassWeight = None,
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
        self.alpha = alpha
        self.l1_ratio = l1_ratio
        self.class_weight = class_weight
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
        """`offset` adds to the log odds of two classes. `folds` are the rows on which alpha="auto" is chosen.

        `groups` labels the rows that are not independent, such as those of one clinic; standard errors allow for it.
        """
        problem = self._grouped(self._pose(X, y, sample_weight, offset, folds), groups, y, sample_weight)
        return self._solve(problem, reweighted=self.class_weight is not None)

    def _pose(
        self, X: Any, y: Any, sample_weight: ArrayLike | None, offset: ArrayLike | None, folds: Folds | None = None
    ) -> Problem:
        classes, targets = self._read_targets(X, y, sample_weight, offset)
        problem = self._problem(X, targets, folds)
        self.classes_ = classes
        return problem

    def _loss(self) -> Family | Softmax:
        return loss_of_classes(len(self.classes_))
