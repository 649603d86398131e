"""One set of predictions beside the truth, measured by any metric that is asked for by name."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from thetakit.core.errors import InputError, unknown_name
from thetakit.metrics import _checks
from thetakit.metrics._areas import Area
from thetakit.metrics._counts import CountRatio, Outcomes
from thetakit.metrics._labels import conventional_positive, encode, positive_code
from thetakit.metrics._probability import mean_log_loss, share_in_top
from thetakit.metrics._regression import mean_error
from thetakit.metrics._statistic import Statistic

TOP_K = 5
_ERRORS = ("rmse", "mae", "r2", "poisson_deviance")
_RATIOS = ("precision", "recall", "f1", "false_positive_rate")
_AREAS = ("roc_auc", "average_precision", "break_even_point")
_NAMES = ("accuracy", *_RATIOS, "log_loss", *_AREAS, "top_k_accuracy", *_ERRORS)
_LOWER_IS_BETTER = ("false_positive_rate", "log_loss", "rmse", "mae", "poisson_deviance")


@dataclass(frozen=True, eq=False)
class Predictions:
    # A class or a number a sample; N×C booleans for several labels a sample.
    predicted: np.ndarray
    # N×C. Scores that are not probabilities serve for everything but the log loss.
    probabilities: np.ndarray | None = None
    # The names of those C columns.
    classes: np.ndarray | None = None


def higher_is_better(metric_name: str) -> bool:
    if metric_name not in _NAMES:
        raise unknown_name("metric", metric_name, _NAMES)
    return metric_name not in _LOWER_IS_BETTER


def choose_positive(targets: np.ndarray, positive: Any = None, classes: Any = None) -> Any:
    """The class that `positive` names. Without it, of two classes: one like 1 or "yes", else the rarer. Else None."""
    names, (codes,) = encode(classes, y=np.asarray(targets))
    if positive is not None:
        code = positive_code(names, positive)
        return names[code] if code >= 0 else positive
    if len(names if classes is None else classes) != 2:
        return None
    conventional = conventional_positive(names[:2])
    if conventional is not None:
        return names[conventional]
    # On a draw, the class that appears later: unlike the alphabet, that survives renaming.
    counts = np.bincount(codes, minlength=2)[:2]
    return names[int(counts.argmin()) if counts[0] != counts[1] else int(codes[0] == 0)]


def are_probabilities(scores: np.ndarray, multilabel: bool) -> bool:
    in_range = scores.min() >= 0 and scores.max() <= 1
    return bool(in_range and (multilabel or np.abs(scores.sum(axis=1) - 1).max() <= _checks.SUM_TOLERANCE))


@dataclass(frozen=True, eq=False)
class Scorer:
    """With a `positive` class, metrics are of that class against the rest; without, they are macro averages."""

    truth: np.ndarray
    predictions: Predictions
    positive: Any = None
    sample_weight: np.ndarray | None = None

    @cached_property
    def outcomes(self) -> Outcomes:
        return Outcomes.of(self.truth, self.predictions.predicted, self.predictions.classes, self.sample_weight)

    @cached_property
    def scores(self) -> np.ndarray:
        """A column for each of the outcomes' classes, with no chance for those that the model does not know."""
        if self.predictions.probabilities is None:
            raise InputError("This metric needs a probability for each class, and these predictions have none.")
        _, scores = _checks.paired(self.truth, self.predictions.probabilities, "probabilities")
        scores = _checks.numbers(scores, "probabilities", infinite=True).reshape(len(scores), -1)
        unknown = len(self.outcomes.classes) - scores.shape[1]
        return np.pad(scores, ((0, 0), (0, unknown)), constant_values=min(scores.min(), 0)) if unknown else scores

    @cached_property
    def is_true(self) -> np.ndarray:
        truth = self.outcomes.truth
        return truth if truth.ndim == 2 else truth[:, None] == np.arange(len(self.outcomes.classes))

    def statistic(self, name: str) -> Statistic:
        higher_is_better(name)
        if name in _ERRORS:
            return mean_error(name, self.truth, self.predictions.predicted, self.sample_weight)
        outcomes = self.outcomes
        if name == "accuracy":
            return outcomes.accuracy()
        if name in _RATIOS:
            return CountRatio(name, outcomes, "macro" if self.positive is None else "binary", self.positive)
        if name == "log_loss":
            return mean_log_loss(outcomes.truth, self.scores, sample_weight=outcomes.weights)
        if name == "top_k_accuracy":
            return share_in_top(outcomes.truth, self.scores, TOP_K, sample_weight=outcomes.weights)
        if self.positive is None:
            return Area(name, self.is_true, self.scores, outcomes.weights, outcomes.classes)
        code = positive_code(outcomes.classes, self.positive)
        return Area(name, self.is_true[:, code] & (code >= 0), self.scores[:, code], outcomes.weights)
