"""From a model's own output to what a run gives: a class with its confidence, or a number with its interval."""

import re
from dataclasses import dataclass
from typing import Literal, cast

import numpy as np
from scipy import special

from thetakit.core.errors import InputError
from thetakit.evaluation.prediction_intervals import PredictionIntervals
from thetakit.evaluation.predictions import Predictions

Goal = Literal["f", "precision", "recall", "fixed"]
_RULE = re.compile(r"(?P<goal>f|precision=|recall=|)(?P<number>\d*\.?\d+(e-?\d+)?)")


@dataclass(frozen=True)
class ThresholdRule:
    """What `--threshold` asks for: the best F score, a precision, a recall, or a fixed probability."""

    goal: Goal
    number: float

    @classmethod
    def parse(cls, text: str | float) -> "ThresholdRule":
        if match := _RULE.fullmatch(str(text).lower().replace(" ", "")):
            goal, number = match["goal"].rstrip("=") or "fixed", float(match["number"])
            if 0 < number <= (100 if goal == "f" else 1):
                return cls(cast(Goal, goal), number)
        raise InputError(
            f"--threshold {text!r} is not understood. Give f1, f2 or f0.5 for the best F score, "
            "precision=0.95 or recall=0.95 for a wanted precision or recall, or a probability such as 0.3."
        )

    @property
    def metric(self) -> str | None:
        """What the rule makes as large as it can, and so what the model is judged by."""
        return {"f": f"f{self.number:g}", "precision": "recall", "recall": "precision", "fixed": None}[self.goal]


@dataclass(frozen=True)
class Decision:
    temperature: float = 1.0
    # `positive` is predicted from this calibrated probability up; with several labels a sample, every label is.
    threshold: float | None = None
    positive: str | None = None
    # Of a number: the least that is predicted, and the intervals around a prediction.
    floor: float | None = None
    intervals: PredictionIntervals | None = None

    def apply_to_numbers(self, numbers: np.ndarray) -> Predictions:
        predicted = numbers if self.floor is None else np.maximum(numbers, self.floor)
        if self.intervals is None:
            return Predictions(predicted)
        low, high = self.intervals.around(predicted)
        return Predictions(predicted, low=low, high=high)

    def apply(self, probabilities: np.ndarray, classes: np.ndarray, multilabel: bool = False) -> Predictions:
        classes, calibrated = np.asarray(classes), probabilities
        if self.temperature != 1:
            scaled = logits(probabilities, multilabel) / self.temperature
            calibrated = special.expit(scaled) if multilabel else special.softmax(scaled, axis=1)
        if multilabel:
            return Predictions(calibrated >= (0.5 if self.threshold is None else self.threshold), calibrated, classes)
        if self.threshold is None:
            return Predictions(classes[probabilities.argmax(axis=1)], calibrated, classes)
        code = self.positive_column(classes)
        others = np.where(np.arange(len(classes)) == code, -1, probabilities).argmax(axis=1)
        return Predictions(classes[np.where(calibrated[:, code] >= self.threshold, code, others)], calibrated, classes)

    def close_calls(
        self, probabilities: np.ndarray, classes: np.ndarray, multilabel: bool, margin: float
    ) -> np.ndarray:
        """Which samples might cross the threshold if their log odds, before calibration, moved by `margin`."""
        calibrated = np.asarray(self.apply(probabilities, classes, multilabel).probabilities)
        if not multilabel:
            calibrated = calibrated[:, [self.positive_column(classes)]]
        distances = np.abs(logits(calibrated, True) - logits(np.array(self.threshold, float), True))
        return (distances < margin / self.temperature).any(axis=1)

    def positive_column(self, classes: np.ndarray) -> int:
        return [str(name) for name in classes].index(str(self.positive))


def logits(probabilities: np.ndarray, multilabel: bool) -> np.ndarray:
    limits = np.finfo(probabilities.dtype)
    if multilabel:
        return special.logit(np.clip(probabilities.astype(np.float64), limits.eps / 2, 1 - float(limits.eps) / 2))
    return np.log(np.maximum(probabilities, limits.tiny), dtype=np.float64)
