"""From a model's probabilities to honest confidences and a decision, both learnt on validation data."""

import math
import re
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from thetakit.core.errors import InputError, warn
from thetakit.evaluation.scoring_statistics import Predictions, choose_positive
from thetakit.metrics import _checks, pr_curve
from thetakit.metrics._labels import encode, positive_code
from thetakit.metrics._statistic import Sampling, wilson
from thetakit.metrics._temperature import fit_temperature

_THRESHOLD = re.compile(r"(?P<rule>f|precision=|)(?P<number>\d*\.?\d+(e-?\d+)?)")
_RELIABILITY_BINS = 10
_COVERAGE_POINTS = 100


@dataclass(frozen=True)
class Decision:
    temperature: float = 1.0
    # `positive` is predicted from this calibrated probability up; with several labels a sample, every label is.
    threshold: float | None = None
    positive: Any = None

    def apply(self, probabilities: np.ndarray, classes: np.ndarray, multilabel: bool = False) -> Predictions:
        classes, calibrated = np.asarray(classes), probabilities
        if self.temperature != 1:
            logits = _logits(probabilities, multilabel) / self.temperature
            calibrated = special.expit(logits) if multilabel else special.softmax(logits, axis=1)
        if multilabel:
            return Predictions(calibrated >= (0.5 if self.threshold is None else self.threshold), calibrated, classes)
        if self.threshold is None:
            return Predictions(classes[probabilities.argmax(axis=1)], calibrated, classes)
        code = positive_code(classes.tolist(), self.positive)
        others = np.where(np.arange(len(classes)) == code, -1, probabilities).argmax(axis=1)
        return Predictions(classes[np.where(calibrated[:, code] >= self.threshold, code, others)], calibrated, classes)


def check_threshold(text: str) -> tuple[str, float]:
    """The rule ("f", "precision" or "" for a fixed threshold) and its number."""
    if match := _THRESHOLD.fullmatch(str(text).lower().replace(" ", "")):
        rule, number = match["rule"].rstrip("="), float(match["number"])
        if 0 < number <= (100 if rule == "f" else 1):
            return rule, number
    raise InputError(
        f"--threshold {text!r} is not understood. Give f1, f2 or f0.5 for the best F score, "
        "precision=0.95 for a wanted precision, or a probability such as 0.3."
    )


def fit_decision(
    truth: np.ndarray,
    probabilities: np.ndarray,
    classes: np.ndarray,
    *,
    calibrate: bool,
    threshold: str | None,
    positive: Any,
    multilabel: bool = False,
    sample_weight: np.ndarray | None = None,
) -> Decision:
    """The decision that does best on these validation samples. `threshold` is the text of `--threshold`."""
    weights = np.ones(len(truth)) if sample_weight is None else np.asarray(sample_weight)
    if multilabel:  # Every entry is a case of one yes-or-no problem.
        codes, weights, decision = np.ravel(truth).astype(np.intp), np.repeat(weights, len(classes)), Decision()
    else:
        codes = encode(classes, y=np.asarray(truth))[1][0] if len(truth) else np.empty(0, np.intp)
        decision = Decision(positive=choose_positive(truth if len(truth) else classes, positive, classes))
    known = codes < (2 if multilabel else len(classes))
    if calibrate and weights[known].any():
        logits = _logits(probabilities, multilabel)
        logits = np.c_[np.zeros(logits.size), logits.ravel()] if multilabel else logits
        decision = replace(decision, temperature=fit_temperature(logits[known], codes[known], weights[known]))
    if threshold is None:
        return decision

    rule, number = check_threshold(threshold)
    if not multilabel and decision.positive is None:
        raise InputError(f"--threshold decides for one class, and there are {len(classes)}. Name it with --positive.")
    if not rule:
        return replace(decision, threshold=number)
    calibrated = np.asarray(decision.apply(probabilities, classes, multilabel).probabilities)
    code = 1 if multilabel else positive_code(np.asarray(classes).tolist(), decision.positive)
    if not weights[codes == code].any():
        raise InputError(
            f"--threshold {threshold} is chosen on validation data, which has no positive sample. "
            "Give more data, or a fixed threshold such as 0.3."
        )
    scores = calibrated.ravel() if multilabel else calibrated[:, code]
    return replace(decision, threshold=_best_threshold(codes == code, scores, weights, rule, number))


def confidence(predictions: Predictions) -> np.ndarray:
    """The probability of what was predicted; with several labels, that of the least certain yes or no."""
    probabilities = np.asarray(predictions.probabilities)
    if predictions.predicted.ndim == 2:
        return np.where(predictions.predicted, probabilities, 1 - probabilities).min(axis=1)
    columns = pd.Index(predictions.classes).get_indexer(predictions.predicted)
    return probabilities[np.arange(len(columns)), columns]


def reliability(confidence: np.ndarray, right: np.ndarray, sample_weight: np.ndarray | None = None) -> dict[str, Any]:
    """Stated confidence against the share that was right, in bins of equal count, and their mean gap as "error"."""
    weights = np.ones(len(right)) if sample_weight is None else sample_weight
    confidence, right, weights = (np.asarray(array, float)[weights > 0] for array in (confidence, right, weights))
    bins = int(np.clip(len(right) // 20, 1, _RELIABILITY_BINS))
    edges = np.quantile(confidence, np.arange(1, bins) / bins)
    _, member = np.unique(edges.searchsorted(confidence), return_inverse=True)
    mass, claimed, hits, squares = (np.bincount(member, weights * term) for term in (1, confidence, right, weights))
    stated, observed = claimed / mass, hits / mass
    low, high = wilson(observed, mass**2 / squares, Sampling().z)
    columns = {"confidence": stated, "accuracy": observed, "low": low, "high": high, "count": np.bincount(member)}
    error = float(np.average(np.abs(stated - observed), weights=mass))
    return {name: column.tolist() for name, column in columns.items()} | {"error": error}


def coverage(confidence: np.ndarray, right: np.ndarray, sample_weight: np.ndarray | None = None) -> dict[str, Any]:
    """For falling values of the least confidence accepted: the share of samples answered, and accuracy on those."""
    weights = np.ones(len(right)) if sample_weight is None else sample_weight
    confidence, right, weights = (np.asarray(array, float)[weights > 0] for array in (confidence, right, weights))
    levels, member = np.unique(-confidence, return_inverse=True)
    mass, hits, squares = (np.bincount(member, weights * term).cumsum() for term in (1, right, weights))
    kept = np.unique(mass.searchsorted(np.linspace(0, mass[-1], _COVERAGE_POINTS + 1)[1:]))
    accuracy = hits[kept] / mass[kept]
    low, high = wilson(accuracy, mass[kept] ** 2 / squares[kept], Sampling().z)
    columns = {"min_confidence": -levels[kept], "coverage": mass[kept] / mass[-1], "accuracy": accuracy}
    return {name: column.tolist() for name, column in (columns | {"low": low, "high": high}).items()}


def _logits(probabilities: np.ndarray, multilabel: bool) -> np.ndarray:
    probabilities = _checks.numbers(probabilities, "probabilities")
    limits = np.finfo(probabilities.dtype)
    if multilabel:
        return special.logit(np.clip(probabilities.astype(np.float64), limits.eps / 2, 1 - float(limits.eps) / 2))
    return np.log(np.maximum(probabilities, limits.tiny), dtype=np.float64)


def _best_threshold(truth: np.ndarray, scores: np.ndarray, weights: np.ndarray, rule: str, number: float) -> float:
    precision, recall, thresholds = pr_curve(truth, scores, sample_weight=weights)
    precision, recall = precision[:-1], recall[:-1]
    if rule == "f":
        best = np.argmax(precision * recall / np.maximum(number**2 * precision + recall, math.ulp(0)))
    else:
        enough = precision >= min(number, precision.max())
        # Of the thresholds that find the most positives, the highest lets in the fewest negatives.
        best = np.flatnonzero(enough & (recall == recall[enough].max()))[-1]
        if precision.max() < number:
            message = (
                f"No threshold reaches a precision of {number:g} on the validation data. "
                f"The one chosen gives the most there is, {precision[best]:.3g}, at a recall of {recall[best]:.3g}."
            )
            warn("precision-out-of-reach", message)
    # Halfway to the next score down, so that no validation sample sits on the edge.
    chosen, below = float(thresholds[best]), float(thresholds[best - 1]) if best else 0.0
    return chosen if (halfway := (chosen + below) / 2) == below else halfway
