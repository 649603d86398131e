"""Logistic and softmax regression."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import special
from sklearn.base import ClassifierMixin

from thetakit.core.errors import InputError
from thetakit.linear._likelihood_model import LikelihoodModel
from thetakit.linear._problem import Problem
from thetakit.linear._softmax import Softmax
from thetakit.linear.families import Bernoulli, Family
from thetakit.linear.inputs import (
    ClassWeight,
    Folds,
    read_classes,
    read_per_row,
    read_targets,
    read_weights,
    weigh_classes,
)


class LogisticRegression(ClassifierMixin, LikelihoodModel):
    """Logistic regression for two classes and softmax regression for more.

    alpha: the penalty; 0 gives R's fit and p-values, and "auto" chooses by cross-validation. The default is 1/n,
        which is scikit-learn's C=1, and for images "auto".
    class_weight: "balanced", or a weight for each class.

    The other settings are those of `GLM`. With two classes, `coef_` has one row, for the log odds of `classes_[1]`.
    """

    saved_attributes = (*LikelihoodModel.saved_attributes, "classes_")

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

    def decision_function(self, X: Any, offset: ArrayLike | None = None) -> np.ndarray:
        """The log odds of `classes_[1]`, or with more classes a score for each."""
        scores = self._scores(X)
        if offset is not None:
            scores += self._read_offset(offset, scores.shape[1], len(self.classes_))
        return scores[0] if len(scores) == 1 else scores.T

    def predict_proba(self, X: Any, offset: ArrayLike | None = None) -> np.ndarray:
        scores = self.decision_function(X, offset)
        return special.expit(np.column_stack([-scores, scores])) if scores.ndim == 1 else special.softmax(scores, 1)

    def predict(self, X: Any, offset: ArrayLike | None = None) -> np.ndarray:
        scores = self.decision_function(X, offset)
        return self.classes_[(scores > 0).astype(int) if scores.ndim == 1 else scores.argmax(axis=1)]

    def _pose(
        self, X: Any, y: Any, sample_weight: ArrayLike | None, offset: ArrayLike | None, folds: Folds | None = None
    ) -> Problem:
        y = read_targets(X, y, None)
        classes, codes = read_classes(y)
        weights = weigh_classes(self.class_weight, classes, codes, read_weights(sample_weight, len(y)))
        if weights is not None and np.count_nonzero(np.bincount(codes, weights)) < 2:
            raise InputError("Only one class has any weight; a classifier needs two or more.")
        offset = self._read_offset(offset, len(y), len(classes))
        targets = codes.astype(float) if len(classes) == 2 else codes
        problem = self._problem(X, _loss_for(len(classes)), targets, weights, offset, folds)
        self.classes_ = classes
        return problem

    def _read_offset(self, offset: Any, rows: int, classes: int) -> Any:
        if offset is not None and classes > 2:
            raise InputError("An offset applies to two classes only. Leave it out.")
        return read_per_row(offset, rows, "offset")

    def _loss(self) -> Family | Softmax:
        return _loss_for(len(self.classes_))


def _loss_for(classes: int) -> Family | Softmax:
    return Bernoulli() if classes == 2 else Softmax(classes)
