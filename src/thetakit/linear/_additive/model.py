"""What the additive estimators share: reading X, growing the model, and its effects."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from pandas.api.types import is_datetime64_any_dtype
from scipy import special
from sklearn.base import BaseEstimator, is_classifier
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, validate_data

from thetakit.core.checks import check_number
from thetakit.core.errors import InputError, unknown_name
from thetakit.core.seeds import resolve_seed
from thetakit.core.state import Stateful, Tree
from thetakit.core.threads import serial_blas
from thetakit.linear._additive.search import Specification, grow
from thetakit.linear._distributions import Softmax
from thetakit.linear._features import contributions_table
from thetakit.linear._predictors import Targets
from thetakit.linear._tuning import shuffled_folds
from thetakit.linear.correlated import Correlated
from thetakit.linear.effects import Columns, Effect, by_strength
from thetakit.linear.encoding import Encoder
from thetakit.linear.inputs import (
    Folds,
    read_folds,
    read_groups,
)
from thetakit.linear.summary import INTERCEPT
from thetakit.linear.terms import MONOTONE, check_columns, parse_terms

_FEWEST_TO_VALIDATE = 20


class AdditiveModel(Stateful, BaseEstimator):
    """X is a DataFrame or an array. Numbers may be missing."""

    saved_attributes: ClassVar[tuple[str, ...]] = (
        "n_features_in_",
        "feature_names_in_",
        "intercepts_",
        "tuning_",
    )

    terms: Sequence[str] | str
    pairs: int
    dates: Sequence[str] | str
    random_state: Any

    encoder_: Encoder
    # One for each output: the score of an average row.
    intercepts_: np.ndarray
    effects_: list[Effect]
    # Columns that move together, and the sums of their effects. These are for reading, and predict nothing.
    correlated_: list[Correlated]
    joint_effects_: list[Effect]
    # What the folds that chose the terms predicted for each row that they held out.
    out_of_fold_: np.ndarray | None = None

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    @property
    def terms_(self) -> list[str]:
        """The name of each term that the model uses, the strongest first."""
        check_is_fitted(self)
        return [effect.name for effect in self.effects_]

    def effects(self, level: float = 0.95) -> pd.DataFrame:
        """Each term's effect at each of its levels, against the average row, with a band and the training rows there.

        Under a log link the effects are relativities, which multiply; otherwise they add to the score. With more than
        two classes there is a column `class`. The bands ignore that the terms were chosen from the same data.

        Strongly correlated columns get a joint effect, such as "length + width". Their own terms then come last, and
        name it in a column `part_of`: they add up to the prediction, but mislead if they are read one by one.
        """
        check_is_fitted(self)
        check_number("level", level, above=0, below=1)
        reach, several = special.ndtri((1 + level) / 2), len(self.intercepts_) > 1
        tables = []
        for effect in by_strength([*self.joint_effects_, *self.effects_]):
            for output in range(len(self.intercepts_)):
                table = effect.table(output, reach)
                if several:
                    table = table.assign(**{"class": self.classes_[output]})
                tables.append(table.assign(part_of=effect.part_of) if self.joint_effects_ else table)
        if not tables:
            return pd.DataFrame(columns=["term", "level", "effect", "low", "high", "rows"])
        table = pd.concat(tables, ignore_index=True)
        if self._multiplies():
            table[["effect", "low", "high"]] = np.exp(table[["effect", "low", "high"]])
        return table

    def contributions(self, X: Any) -> pd.DataFrame:
        """What each term adds to each row's score. With the intercept's, they sum to the score without any offset.

        With more than two classes, the columns are (class, term).
        """
        columns, rows = self._read(X)
        index, names = X.index if isinstance(X, pd.DataFrame) else None, [INTERCEPT, *self.terms_]
        parts = [np.repeat(self.intercepts_[:, None], rows, axis=1)]
        parts += [effect.contributions(columns) for effect in self.effects_]
        return contributions_table(names, parts, index, self.classes_ if len(self.intercepts_) > 1 else None)

    def _multiplies(self) -> bool:
        return False

    def _fit(self, X: Any, targets: Targets, folds: Folds | None, groups: ArrayLike | None) -> None:
        loss, y, weights, offset = targets.loss, targets.y, targets.weights, targets.offset
        check_number("pairs", self.pairs, at_least=0, whole=True)
        by_hand, seed = parse_terms(self.terms), resolve_seed(self.random_state)
        if isinstance(loss, Softmax) and any(spec.shape in MONOTONE for spec in by_hand):
            raise InputError("A monotone effect needs a number or two classes as the target. Use spline instead.")
        frame, folds = self._as_frame(X, reset=True), read_folds(folds, len(y), weights)
        units = read_groups(groups, len(y), weights)
        if weights is not None:
            rows = np.flatnonzero(weights)
            frame, y, offset = frame.iloc[rows], y[rows], None if offset is None else offset[rows]
            weights = weights[rows] / weights[rows].mean()
        self.encoder_ = Encoder.fit(frame, weights)
        check_columns(by_hand, self.encoder_)
        if len(y) < _FEWEST_TO_VALIDATE:
            folds = []
        elif folds is None:
            folds = shuffled_folds(len(y), seed, units)
        likelihood = Targets(loss, y, weights, offset).likelihood()
        specification = Specification(self.encoder_, self._date_columns(frame), by_hand, self.pairs)
        # The matrices are small, and threads would only wait for each other.
        with serial_blas():
            grown = grow(self.encoder_.read(frame), likelihood, specification, folds, units)
        self.intercepts_, self.tuning_ = grown.intercepts, grown.trials
        self.effects_, self.correlated_, self.joint_effects_ = grown.effects, grown.correlated, grown.joint_effects
        self.out_of_fold_ = None
        if grown.held:
            self.out_of_fold_ = grown.held.out_of_fold(loss, targets.counted, classifies=is_classifier(self))

    def _date_columns(self, frame: pd.DataFrame) -> set[str]:
        if not isinstance(self.dates, Sequence):
            raise InputError(f"dates must be a list of column names, not {self.dates!r}.")
        named = [self.dates] if isinstance(self.dates, str) else self.dates
        for name in named:
            if name not in self.encoder_.numeric:
                raise unknown_name("column of dates", name, self.encoder_.numeric)
        return {*named, *(str(name) for name, dtype in frame.dtypes.items() if is_datetime64_any_dtype(dtype))}

    def _as_frame(self, X: Any, *, reset: bool) -> pd.DataFrame:
        if isinstance(X, pd.DataFrame):
            if reset:
                validate_data(self, X.rename(columns=str), skip_check_array=True)
            return X
        array = validate_data(self, X, reset=reset, dtype=float, ensure_all_finite="allow-nan")
        return pd.DataFrame(
            array, columns=[f"x{at}" for at in range(array.shape[1])] if reset else self.encoder_.columns
        )

    def _read(self, X: Any) -> tuple[Columns, int]:
        check_is_fitted(self)
        frame = self._as_frame(X, reset=False)
        return self.encoder_.read(frame), len(frame)

    def _scores(self, X: Any) -> np.ndarray:
        """Outputs × rows."""
        columns, rows = self._read(X)
        scores = np.repeat(self.intercepts_[:, None], rows, axis=1)
        for effect in self.effects_:
            scores += effect.contributions(columns)
        return scores

    def saved_state(self) -> Tree:
        return super().saved_state() | {
            "encoder_": self.encoder_.state(),
            "effects_": [effect.state() for effect in self.effects_],
            "correlated_": [asdict(group) for group in self.correlated_],
            "joint_effects_": [effect.state() for effect in self.joint_effects_],
        }

    def restore_state(self, state: Tree) -> None:
        super().restore_state(state)
        self.encoder_ = Encoder.from_state(state["encoder_"])
        self.effects_ = [Effect.from_state(effect) for effect in state["effects_"]]
        self.correlated_ = [Correlated(**group) for group in state["correlated_"]]
        self.joint_effects_ = [Effect.from_state(effect) for effect in state["joint_effects_"]]
