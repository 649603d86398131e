"""Observed against predicted values, and the residuals, in a form that is small enough to keep and draw."""

from dataclasses import dataclass

import numpy as np

from thetakit.core.seeds import generator
from thetakit.data.dataset import Dataset
from thetakit.evaluation.models import Model
from thetakit.evaluation.predictions import Predictions
from thetakit.linear.families import Family, Gaussian

_MOST_POINTS = 1000
_BINS = 20


@dataclass(frozen=True, eq=False)
class Points:
    observed: np.ndarray
    predicted: np.ndarray
    residual: np.ndarray


@dataclass(frozen=True, eq=False)
class ObservedAndPredicted:
    # For a classifier, the event whose chance is predicted.
    event: str | None
    pearson: bool
    rows: int
    # Single rows; and the means of equal groups of rows, with their standard errors.
    sample: Points
    means: Points
    observed_errors: np.ndarray
    residual_errors: np.ndarray


def observed_and_predicted(
    model: Model, shown: Dataset, predictions: Predictions, family: Family | None
) -> ObservedAndPredicted:
    """Observed and predicted values and residuals: the means of equal groups of rows, and a sample of single rows."""
    observed, predicted, event = shown.y, predictions.predicted, None
    if model.classifies:
        observed, predicted, event = _chances(shown.y, predictions, model.decision.positive)
    observed, predicted = observed.astype(float), predicted.astype(float)
    weights = shown.extras.get("sample_weight", np.ones(len(shown)))
    misses = residuals = observed - predicted
    pearson = False
    if family is not None and not isinstance(family.base, Gaussian):
        pearson = True
        residuals = misses / np.sqrt(np.maximum(family.unit_variance(predicted), 1e-12))
    counted = np.flatnonzero(weights)
    ordered = counted[np.argsort(predicted[counted], kind="stable")]
    groups = np.array_split(ordered, np.clip(len(counted) // 10, 1, _BINS))

    def means(values: np.ndarray) -> np.ndarray:
        return np.array([np.average(values[rows], weights=weights[rows]) for rows in groups])

    def errors(values: np.ndarray) -> np.ndarray:
        # A group's yeses may all agree by chance, so their spread is taken from the model.
        spreads = np.sqrt(predicted * (1 - predicted)) if event else values
        return np.array([np.linalg.norm(spreads[rows] * weights[rows]) / weights[rows].sum() for rows in groups])

    sample = generator(0, "report").permutation(counted)[:_MOST_POINTS]
    columns = observed, predicted, residuals
    single, grouped = Points(*(values[sample] for values in columns)), Points(*map(means, columns))
    return ObservedAndPredicted(event, pearson, len(shown), single, grouped, errors(misses), errors(residuals))


def _chances(truth: np.ndarray, predictions: Predictions, positive: str | None) -> tuple[np.ndarray, np.ndarray, str]:
    """Whether an event happened, its predicted chance, and its name."""
    assert predictions.probabilities is not None and predictions.classes is not None
    classes = list(predictions.classes)
    if positive is None:
        return truth == predictions.predicted, predictions.probabilities.max(axis=1), "a right answer"
    return truth == positive, predictions.probabilities[:, classes.index(positive)], repr(positive)
