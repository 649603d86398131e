"""Generalised additive models: a sum of curves, levels and pairs, on the scale of the link."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from thetakit.core.errors import ignoring
from thetakit.linear._additive.model import AdditiveModel
from thetakit.linear._predictors import FamilyRegressor, LogOddsClassifier
from thetakit.linear.families import Family, settle_theta
from thetakit.linear.inputs import (
    ClassWeight,
    Folds,
)


class GAMRegressor(FamilyRegressor, AdditiveModel):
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
        family, targets = self._read_targets(X, y, sample_weight, offset)

        def means(family: Family) -> np.ndarray:
            self.family_ = family
            self._fit(X, replace(targets, loss=family), folds, groups)
            with ignoring("unseen-level", "missing-values"):
                return self.predict(X, targets.offset)

        if family.has_unknown_theta:
            # More digits of theta would not change the curves.
            family = settle_theta(family, means, targets.y, targets.weights, rounds=1)
        self.family_ = family
        self._fit(X, replace(targets, loss=family), folds, groups)
        return self

    def _multiplies(self) -> bool:
        return self.family_.link_name == "log"


class GAMClassifier(LogOddsClassifier, AdditiveModel):
    """The log odds are a sum of curves, shrunken levels and pairs, whose smoothness is chosen from the data.

    class_weight: "balanced", or a weight for each class.

    The other settings are those of `GAMRegressor`. With two classes, the effects are on the log odds of `classes_[1]`.
    """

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
        classes, targets = self._read_targets(X, y, sample_weight, offset)
        self._fit(X, targets, folds, groups)
        self.classes_ = classes
        return self
