"""Learning a temperature on validation data, and measuring how far confidences can be believed."""

from dataclasses import replace
from typing import Any

import numpy as np

from thetakit.evaluation.decision import Decision, logits
from thetakit.evaluation.predictions import HeldOut
from thetakit.metrics.statistics import Sampling, encode, fit_temperature, wilson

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


def reliability(confidence: np.ndarray, right: np.ndarray, sample_weight: np.ndarray | None = None) -> dict[str, Any]:
    """Stated confidence against the share that was right, in bins, and their mean gap as "error".

    Bins are of equal count, but also end at every fifth of the scale. Where nearly all confidences are low or high,
    one bin would otherwise mix both, and its mean would lie where there are none.
    """
    weights = np.ones(len(right)) if sample_weight is None else sample_weight
    confidence, right, weights = (np.asarray(array, float)[weights > 0] for array in (confidence, right, weights))
    bins = int(np.clip(len(right) // 20, 1, _RELIABILITY_BINS))
    edges = np.union1d(np.quantile(confidence, np.arange(1, bins) / bins), (0.2, 0.4, 0.6, 0.8))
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
