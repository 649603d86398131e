"""Learning a temperature and a threshold on validation data, and measuring how far confidences can be believed."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from thetakit.core.errors import InputError, warn
from thetakit.evaluation.decision import Decision, ThresholdRule, logits
from thetakit.evaluation.predictions import HeldOut
from thetakit.metrics import pr_curve
from thetakit.metrics.statistics import Sampling, encode, fit_temperature, wilson

NO_POSITIVES = (
    "--threshold is chosen on validation data, which has no positive sample. "
    "Give more data, or a fixed threshold such as 0.3."
)
_RELIABILITY_BINS = 10
_COVERAGE_POINTS = 100


def decided(held: HeldOut, decision: Decision) -> HeldOut:
    """`held` with `decision` applied to its probabilities."""
    probabilities, classes = held.predictions.probabilities, held.predictions.classes
    if probabilities is None or classes is None:
        return held
    return replace(held, predictions=decision.apply(probabilities, classes, multilabel=held.truth.ndim == 2))


def best_temperature(held: HeldOut) -> float:
    probabilities, multilabel = np.asarray(held.predictions.probabilities), held.truth.ndim == 2
    weights, scores = _weights(held), logits(probabilities, multilabel)
    if multilabel:
        # Every entry is a case of one yes-or-no problem.
        codes, scores = held.truth.ravel().astype(np.intp), np.c_[np.zeros(scores.size), scores.ravel()]
    else:
        codes = encode(held.predictions.classes, y=held.truth)[1][0]
    known = codes < scores.shape[1]
    # No temperature gives a chance to a class that a fold never saw.
    known[known] = probabilities[known, codes[known]] > 0 if not multilabel else True
    return fit_temperature(scores[known], codes[known], weights[known]) if weights[known].any() else 1.0


def best_threshold(rule: ThresholdRule, held: HeldOut | None, positive: str | None) -> float:
    """The threshold that meets `rule` on the calibrated probabilities of `held`."""
    if rule.goal == "fixed":
        return rule.number
    if held is None:
        raise InputError(
            "--threshold is chosen on validation data, and this run has none. Give a probability such as 0.3, or "
            "train again with --validation-fraction."
        )
    probabilities, weights = np.asarray(held.predictions.probabilities), _weights(held)
    if held.truth.ndim == 2:
        truth, scores = held.truth.ravel(), probabilities.ravel()
    else:
        column = Decision(positive=positive).positive_column(np.asarray(held.predictions.classes))
        truth, scores = held.truth.astype(str) == positive, probabilities[:, column]
    if not weights[truth].any():
        raise InputError(NO_POSITIVES)
    precision, recall, thresholds = pr_curve(truth, scores, sample_weight=weights)
    best = _best_point(rule, precision[:-1], recall[:-1])
    # Halfway to the next score down, so that no validation sample sits on the edge.
    chosen, below = float(thresholds[best]), float(thresholds[best - 1]) if best else 0.0
    return chosen if (halfway := (chosen + below) / 2) == below else halfway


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


def _weights(held: HeldOut) -> np.ndarray:
    weights = np.ones(len(held)) if held.weights is None else np.asarray(held.weights)
    return np.repeat(weights, held.truth.shape[1]) if held.truth.ndim == 2 else weights


def _best_point(rule: ThresholdRule, precision: np.ndarray, recall: np.ndarray) -> int:
    """A position on a precision-recall curve whose threshold rises."""
    if rule.goal == "f":
        return int(np.argmax(precision * recall / np.maximum(rule.number**2 * precision + recall, math.ulp(0))))
    if rule.goal == "recall":
        enough = recall >= rule.number - 1e-12
        return int(np.flatnonzero(enough & (precision == precision[enough].max()))[-1])
    enough = precision >= min(rule.number, precision.max())
    # Of the thresholds that find the most positives, the highest lets in the fewest negatives.
    best = int(np.flatnonzero(enough & (recall == recall[enough].max()))[-1])
    if precision.max() < rule.number:
        message = (
            f"No threshold reaches a precision of {rule.number:g} on the validation data. "
            f"The one chosen gives the most there is, {precision[best]:.3g}, at a recall of {recall[best]:.3g}."
        )
        warn("precision-out-of-reach", message)
    return best
