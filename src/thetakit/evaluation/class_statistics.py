"""A classifier's predictions beside the truth, measured by any metric that is asked for by name."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from thetakit.core.errors import InputError, unknown_name
from thetakit.core.wording import is_f_score
from thetakit.evaluation.predictions import HeldOut
from thetakit.metrics.statistics import (
    SUM_TOLERANCE,
    Area,
    CountRatio,
    Outcomes,
    Statistic,
    conventional_positive,
    mean_log_loss,
    numbers,
    paired,
    positive_code,
    share_in_top,
    share_within_one,
    weighted_kappa,
)

TOP_K = 5
GRADE_METRICS = ("kappa", "within_one")
_RATIOS = ("precision", "recall", "f1", "false_positive_rate")
_AREAS = ("roc_auc", "average_precision", "break_even_point")


def usual_positive(targets: np.ndarray, classes: np.ndarray | None = None) -> str | None:
    """Of two classes, one like 1 or "yes", else the rarer. None for any other number of classes."""
    names = list(dict.fromkeys([*pd.unique(targets), *([] if classes is None else classes)]))
    if len(names) != 2:
        return None
    conventional = conventional_positive(names)
    if conventional is not None:
        return str(names[conventional])
    # On a draw, the class that appears later: unlike the alphabet, that survives renaming.
    return str(names[0] if 2 * np.count_nonzero(targets == names[0]) < len(targets) else names[1])


def are_probabilities(scores: np.ndarray, multilabel: bool) -> bool:
    in_range = scores.min() >= 0 and scores.max() <= 1
    return bool(in_range and (multilabel or np.abs(scores.sum(axis=1) - 1).max() <= SUM_TOLERANCE))


@dataclass(frozen=True, eq=False)
class ClassStatistics:
    held: HeldOut
    positive: str | None = None
    # The classes from lowest to highest, where they are grades.
    order: Sequence[str] | None = None

    @cached_property
    def outcomes(self) -> Outcomes:
        predictions = self.held.predictions
        return Outcomes.of(self.held.truth, predictions.predicted, predictions.classes, self.held.weights)

    @cached_property
    def scores(self) -> np.ndarray:
        """A column for each of the outcomes' classes, with no chance for those that the model does not know."""
        if self.held.predictions.probabilities is None:
            raise InputError("This metric needs a probability for each class, and these predictions have none.")
        _, scores = paired(self.held.truth, self.held.predictions.probabilities, "probabilities")
        scores = numbers(scores, "probabilities", infinite=True).reshape(len(scores), -1)
        unknown = len(self.outcomes.classes) - scores.shape[1]
        return np.pad(scores, ((0, 0), (0, unknown)), constant_values=min(scores.min(), 0)) if unknown else scores

    @cached_property
    def is_true(self) -> np.ndarray:
        truth = self.outcomes.truth
        return truth if truth.ndim == 2 else truth[:, None] == np.arange(len(self.outcomes.classes))

    def statistic(self, name: str) -> Statistic:
        outcomes, average = self.outcomes, "macro" if self.positive is None else "binary"
        if name == "accuracy":
            return outcomes.accuracy()
        if name in _RATIOS:
            return CountRatio(name, outcomes, average, self.positive)
        if is_f_score(name):
            return CountRatio(name, outcomes, average, self.positive, beta=float(name[1:]))
        if name in GRADE_METRICS and self.order is not None:
            measure = weighted_kappa if name == "kappa" else share_within_one
            return measure(self.held.truth, self.held.predictions.predicted, self.order, outcomes.weights)
        if name == "log_loss":
            return mean_log_loss(outcomes.truth, self.scores, sample_weight=outcomes.weights)
        if name == "top_k_accuracy":
            return share_in_top(outcomes.truth, self.scores, TOP_K, sample_weight=outcomes.weights)
        if name not in _AREAS:
            raise unknown_name("metric", name, ["accuracy", *_RATIOS, "log_loss", "top_k_accuracy", *_AREAS])
        if self.positive is None:
            return Area(name, self.is_true, self.scores, outcomes.weights, outcomes.classes)
        code = positive_code(outcomes.classes, self.positive)
        return Area(name, self.is_true[:, code] & (code >= 0), self.scores[:, code], outcomes.weights)
