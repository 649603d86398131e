"""Generalised additive models: a sum of curves, levels and pairs, on the scale of the link."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import special
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils import Tags

from thetakit.core.errors import InputError, ignoring
from thetakit.core.state import Tree
from thetakit.linear._additive.model import AdditiveModel
from thetakit.linear._softmax import Softmax
from thetakit.linear._theta import settle_theta
from thetakit.linear.families import Bernoulli, Family, as_family, family_for, needs_positive_targets
from thetakit.linear.inputs import (
    ClassWeight,
    Folds,
    read_classes,
    read_per_row,
    read_targets,
    read_weights,
    weigh_classes,
)


class GAMRegressor(RegressorMixin, AdditiveModel):
    """`link(E[y])` is a sum of curves, shrunken levels and pairs, whose smoothness is chosen from the data.

    family, power, theta, link: as for `GLM`.
    terms: terms by hand, such as "spline(age)", "linear(age)", "log(income)", "bands(age, 25, 40, 60)",
        "increasing(age)", "decreasing(age)", "cycle(hour, 24)" or "pair(age, region)". Other columns get their own.
    pairs: the most pairs of columns to find; 0 leaves the main effects alone.
    dates: columns that hold days since 1970. Like datetime columns, they get cycles of the day, the week and the year.

    Beyond the range of the training rows, every effect stays level.
    """

    def __init__(
        self,
        family: Family | str = "gaussian",
        *,
        power: float | None = None,
        theta: float | None = None,
        link: str | None = None,
        terms: Sequence[str] | str = (),
        pairs: int = 60,
        dates: Sequence[str] | str = (),
        random_state: Any = 0,
    ) -> None:
        self.family = family
        self.power = power
        self.theta = theta
        self.link = link
        self.terms = terms
        self.pairs = pairs
        self.dates = dates
        self.random_state = random_state

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.positive_only = needs_positive_targets(self.family)
        return tags

    def fit(
        self,
        X: Any,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        offset: ArrayLike | None = None,
        *,
        folds: Folds | None = None,
        groups: ArrayLike | None = None,
    ) -> Self:
        """For an exposure, pass its logarithm as `offset`.

        `folds` are the rows on which terms are chosen; with [], none are held out. `groups` labels the rows
        that are not independent, and widens the bands.
        """
        targets = read_targets(X, y, np.float64)
        family = family_for(targets, self.family, self.power, self.theta, self.link)
        weights, offsets = read_weights(sample_weight, len(targets)), read_per_row(offset, len(targets), "offset")

        def means(family: Family) -> np.ndarray:
            self.family_ = family
            self._fit(X, family, targets, weights, offsets, folds, groups)
            with ignoring("unseen-level", "missing-values"):
                return self.predict(X, offsets)

        if family.has_unknown_theta:
            # More digits of theta would not change the curves.
            family = settle_theta(family, means, targets, weights, rounds=1)
        self.family_ = family
        self._fit(X, family, targets, weights, offsets, folds, groups)
        return self

    def predict(self, X: Any, offset: ArrayLike | None = None) -> np.ndarray:
        """The expected target. No `offset` means zero: with a log link, the rate for one unit of exposure."""
        scores = self._scores(X, offset)[0]
        with np.errstate(over="ignore"):
            return self.family_.inverse_link(scores)

    def _multiplies(self) -> bool:
        return self.family_.link_name == "log"

    def saved_state(self) -> Tree:
        return super().saved_state() | {"family_": self.family_.state()}

    def restore_state(self, state: Tree) -> None:
        super().restore_state(state)
        self.family_ = as_family(**state["family_"])


class GAMClassifier(ClassifierMixin, AdditiveModel):
    """The log odds are a sum of curves, shrunken levels and pairs, whose smoothness is chosen from the data.

    class_weight: "balanced", or a weight for each class.

    The other settings are those of `GAMRegressor`. With two classes, the effects are on the log odds of `classes_[1]`.
    """

    saved_attributes = (*AdditiveModel.saved_attributes, "classes_")

    def __init__(
        self,
        *,
        terms: Sequence[str] | str = (),
        pairs: int = 60,
        dates: Sequence[str] | str = (),
        class_weight: ClassWeight = None,
        random_state: Any = 0,
    ) -> None:
        self.terms = terms
        self.pairs = pairs
        self.dates = dates
        self.class_weight = class_weight
        self.random_state = random_state

    def fit(
        self,
        X: Any,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        offset: ArrayLike | None = None,
        *,
        folds: Folds | None = None,
        groups: ArrayLike | None = None,
    ) -> Self:
        """`offset` adds to the log odds of two classes.

        `folds` are the rows on which terms are chosen; with [], none are held out. `groups` labels the rows
        that are not independent, and widens the bands.
        """
        classes, codes = read_classes(read_targets(X, y, None))
        weights = weigh_classes(self.class_weight, classes, codes, read_weights(sample_weight, len(codes)))
        if weights is not None and np.count_nonzero(np.bincount(codes, weights)) < 2:
            raise InputError("Only one class has any weight; a classifier needs two or more.")
        if len(classes) == 2:
            self._fit(
                X, Bernoulli(), codes.astype(float), weights, self._read_offset(offset, len(codes), 1), folds, groups
            )
        else:
            offsets = self._read_offset(offset, len(codes), len(classes))
            self._fit(X, Softmax(len(classes)), codes, weights, offsets, folds, groups)
        self.classes_ = classes
        return self

    def decision_function(self, X: Any, offset: ArrayLike | None = None) -> np.ndarray:
        """The log odds of `classes_[1]`, or with more classes a score for each."""
        scores = self._scores(X, offset)
        return scores[0] if len(scores) == 1 else scores.T

    def predict_proba(self, X: Any, offset: ArrayLike | None = None) -> np.ndarray:
        scores = self.decision_function(X, offset)
        return special.expit(np.column_stack([-scores, scores])) if scores.ndim == 1 else special.softmax(scores, 1)

    def predict(self, X: Any, offset: ArrayLike | None = None) -> np.ndarray:
        scores = self.decision_function(X, offset)
        return self.classes_[(scores > 0).astype(int) if scores.ndim == 1 else scores.argmax(axis=1)]
