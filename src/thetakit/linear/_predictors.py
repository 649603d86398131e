"""What a model that is fitted by likelihood does before and after its scores: reading targets, and predicting.

A model that mixes one of these classes in supplies `_scores(X)`, as outputs × rows and without any offset.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import special
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils import Tags

from thetakit.core.errors import InputError
from thetakit.core.state import Stateful, Tree
from thetakit.linear._design import Design
from thetakit.linear._distributions import Softmax
from thetakit.linear._objective import Likelihood
from thetakit.linear.families import Bernoulli, Family, as_family, family_for, needs_positive_targets
from thetakit.linear.inputs import ClassWeight, read_classes, read_per_row, read_targets, read_weights, weigh_classes


@dataclass(frozen=True, eq=False)
class Targets:
    """All that a fit is given beside X. Classes are numbered."""

    loss: Family | Softmax
    y: np.ndarray
    weights: np.ndarray | None
    offset: np.ndarray | None

    @property
    def counted(self) -> np.ndarray:
        """Whether each row has any weight."""
        return np.ones(len(self.y), bool) if self.weights is None else self.weights > 0

    def likelihood(self, design: Design | None = None) -> Likelihood:
        """Without a design, that of the intercept alone."""
        return Likelihood(design or Design(np.empty((len(self.y), 0))), self.loss, self.y, self.weights, self.offset)


class FamilyRegressor(RegressorMixin, Stateful):
    """The mean is the inverse link of a score."""

    family: Family | str
    power: float | None
    theta: float | None
    link: str | None
    family_: Family

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.positive_only = needs_positive_targets(self.family)
        return tags

    def predict(self, X: Any, offset: ArrayLike | None = None) -> np.ndarray:
        """The expected target. No `offset` means zero: with a log link, the rate for one unit of exposure."""
        scores = self._scores(X)[0]
        if offset is not None:
            scores += read_per_row(offset, len(scores), "offset")
        with np.errstate(over="ignore"):
            return self.family_.inverse_link(scores)

    def _read_targets(
        self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None, offset: ArrayLike | None
    ) -> tuple[Family, Targets]:
        numbers = read_targets(X, y, np.float64)
        family, rows = family_for(numbers, self.family, self.power, self.theta, self.link), len(numbers)
        return family, Targets(family, numbers, read_weights(sample_weight, rows), read_per_row(offset, rows, "offset"))

    def saved_state(self) -> Tree:
        return super().saved_state() | {"family_": self.family_.state()}

    def restore_state(self, state: Tree) -> None:
        super().restore_state(state)
        self.family_ = as_family(**state["family_"])


class LogOddsClassifier(ClassifierMixin, Stateful):
    """The score is the log odds of the second of two classes. More classes have a score each."""

    class_weight: ClassWeight
    classes_: np.ndarray

    def decision_function(self, X: Any, offset: ArrayLike | None = None) -> np.ndarray:
        """The log odds of `classes_[1]`, or with more classes a score for each."""
        scores = self._scores(X)
        if offset is not None:
            scores += _read_offset(offset, scores.shape[1], len(self.classes_))
        return scores[0] if len(scores) == 1 else scores.T

    def predict_proba(self, X: Any, offset: ArrayLike | None = None) -> np.ndarray:
        scores = self.decision_function(X, offset)
        return special.expit(np.column_stack([-scores, scores])) if scores.ndim == 1 else special.softmax(scores, 1)

    def predict(self, X: Any, offset: ArrayLike | None = None) -> np.ndarray:
        scores = self.decision_function(X, offset)
        return self.classes_[(scores > 0).astype(int) if scores.ndim == 1 else scores.argmax(axis=1)]

    def _read_targets(
        self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None, offset: ArrayLike | None
    ) -> tuple[np.ndarray, Targets]:
        """The classes too."""
        classes, codes = read_classes(read_targets(X, y, None))
        weights = weigh_classes(self.class_weight, classes, codes, read_weights(sample_weight, len(codes)))
        if weights is not None and np.count_nonzero(np.bincount(codes, weights)) < 2:
            raise InputError("Only one class has any weight; a classifier needs two or more.")
        numbered = codes.astype(float) if len(classes) == 2 else codes
        offsets = _read_offset(offset, len(codes), len(classes))
        return classes, Targets(loss_of_classes(len(classes)), numbered, weights, offsets)

    def saved_state(self) -> Tree:
        return super().saved_state() | {"classes_": self.classes_}

    def restore_state(self, state: Tree) -> None:
        super().restore_state(state)
        self.classes_ = state["classes_"]


def loss_of_classes(count: int) -> Family | Softmax:
    return Bernoulli() if count == 2 else Softmax(count)


def _read_offset(offset: ArrayLike | None, rows: int, classes: int) -> np.ndarray | None:
    if offset is not None and classes > 2:
        raise InputError("An offset applies to two classes only. Leave it out.")
    return read_per_row(offset, rows, "offset")
