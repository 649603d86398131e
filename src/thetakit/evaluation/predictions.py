"""Predictions, alone and beside the truth, and the table in which people read them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from thetakit.core.checks import check_number
from thetakit.core.errors import InputError
from thetakit.data.dataset import LabelType

LABEL_SEPARATOR = ";"


@dataclass(frozen=True, eq=False)
class Predictions:
    # A class or a number a sample; N×C booleans for several labels a sample.
    predicted: np.ndarray
    # N×C. Scores that are not probabilities serve for everything but the log loss.
    probabilities: np.ndarray | None = None
    # The names of those C columns.
    classes: np.ndarray | None = None
    # The ends of a number's prediction interval.
    low: np.ndarray | None = None
    high: np.ndarray | None = None

    def take(self, rows: np.ndarray) -> "Predictions":
        probabilities, low, high = (_taken(array, rows) for array in (self.probabilities, self.low, self.high))
        return Predictions(self.predicted[rows], probabilities, self.classes, low, high)

    def confidence(self) -> np.ndarray:
        """The probability of what was predicted; with several labels, that of the least certain yes or no."""
        probabilities = np.asarray(self.probabilities)
        if self.predicted.ndim == 2:
            return np.where(self.predicted, probabilities, 1 - probabilities).min(axis=1)
        columns = pd.Index(self.classes).get_indexer(self.predicted)
        return probabilities[np.arange(len(columns)), columns]


@dataclass(frozen=True, eq=False)
class HeldOut:
    """Predictions for samples that the model did not learn from. Every array has one entry for each thing scored.

    That is usually a sample, but may be a user's list, or one step of one forecast.
    """

    ids: np.ndarray
    truth: np.ndarray
    predictions: Predictions
    # uint64 identities, by which `compare` finds what two runs both held out.
    keys: np.ndarray | None = None
    weights: np.ndarray | None = None
    # What intervals treat as independent, such as clinics, users or blocks of time. Without groups, each entry is.
    groups: np.ndarray | None = None
    # What simple rules predict for the same entries, by name.
    baselines: Mapping[str, Predictions] = field(default_factory=dict)
    # Whatever else an evaluator needs.
    extras: Mapping[str, np.ndarray] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.ids)

    def take(self, rows: np.ndarray) -> "HeldOut":
        return HeldOut(
            self.ids[rows],
            self.truth[rows],
            self.predictions.take(rows),
            _taken(self.keys, rows),
            _taken(self.weights, rows),
            _taken(self.groups, rows),
            {name: baseline.take(rows) for name, baseline in self.baselines.items()},
            {name: values[rows] for name, values in self.extras.items()},
        )


def pooled(parts: Sequence[HeldOut]) -> HeldOut:
    """The folds' predictions as one. The first decides which fields there are."""
    first = parts[0]

    def joined(arrays: list[np.ndarray | None]) -> np.ndarray | None:
        return None if arrays[0] is None else np.concatenate([np.asarray(array) for array in arrays])

    # A forecaster's baselines depend on its fit, so a fold may lack one.
    baselines = [name for name in first.baselines if all(name in part.baselines for part in parts)]
    return HeldOut(
        np.concatenate([part.ids for part in parts]),
        np.concatenate([part.truth for part in parts]),
        _pooled_predictions([part.predictions for part in parts]),
        joined([part.keys for part in parts]),
        joined([part.weights for part in parts]),
        joined([part.groups for part in parts]),
        {name: _pooled_predictions([part.baselines[name] for part in parts]) for name in baselines},
        {name: np.concatenate([part.extras[name] for part in parts]) for name in first.extras},
    )


def prediction_table(
    ids: np.ndarray, predictions: Predictions, label_type: LabelType = "text", min_confidence: float | None = None
) -> pd.DataFrame:
    """The columns id and prediction; then low and high, or confidence and p_<class>. Abstentions are empty."""
    probabilities, classes = predictions.probabilities, predictions.classes
    table = pd.DataFrame({"id": ids, "prediction": typed_labels(predictions.predicted, classes, label_type)})
    if probabilities is None or classes is None:
        if min_confidence is not None:
            raise InputError("--min-confidence needs confidences, which this model does not give. Leave it out.")
        return table if predictions.low is None else table.assign(low=predictions.low, high=predictions.high)
    table["confidence"] = predictions.confidence()
    if min_confidence is not None:
        check_number("--min-confidence", min_confidence, at_least=0, at_most=1)
        table["prediction"] = emptied(table["prediction"], table["confidence"].to_numpy() < min_confidence)
    return pd.concat([table, pd.DataFrame(probabilities, columns=[f"p_{name}" for name in classes])], axis=1)


def emptied(column: pd.Series, empty: np.ndarray) -> pd.Series:
    """The column without its values where `empty`. The others keep their type, so that 1 does not become 1.0."""
    if not empty.any():
        return column
    if column.dtype.kind in "iub":
        return column.convert_dtypes().mask(empty)
    return column.mask(empty) if column.dtype.kind == "f" else column.astype(object).where(~empty, None)


def typed_labels(labels: np.ndarray, classes: np.ndarray | None, label_type: LabelType) -> np.ndarray:
    """Class names in the type that they came in. A name that has no such form leaves them all as text."""
    if labels.ndim == 2 or label_type == "text" or labels.dtype.kind not in "OU":
        return label_text(labels, classes)
    codes, names = pd.factorize(labels)
    parsers: dict[str, Callable[[str], object]] = {"integer": int, "float": float, "boolean": _truth_value}
    try:
        return np.array([parsers[label_type](str(name)) for name in names])[codes]
    except ValueError:
        return labels


def label_text(labels: np.ndarray, classes: np.ndarray | None) -> np.ndarray:
    """Labels as they are, or each row of a label matrix as its names joined."""
    if labels.ndim == 1:
        return labels
    names = np.asarray(classes)
    return np.array([LABEL_SEPARATOR.join(map(str, names[row])) for row in labels.astype(bool)], dtype=object)


def _truth_value(name: str) -> bool:
    return bool(["false", "true", "0", "1"].index(name.casefold()) % 2)


def _taken(array: np.ndarray | None, rows: np.ndarray) -> np.ndarray | None:
    return None if array is None else array[rows]


def _pooled_predictions(parts: list[Predictions]) -> Predictions:
    predicted = np.concatenate([part.predicted for part in parts])
    if parts[0].probabilities is None:
        return Predictions(predicted, classes=parts[0].classes)
    # Folds by time may not all have met every class, and give no chance to those that they lack.
    classes = pd.unique(np.concatenate([np.asarray(part.classes) for part in reversed(parts)]))
    frames = (pd.DataFrame(part.probabilities, columns=part.classes) for part in parts)
    probabilities = np.concatenate([frame.reindex(columns=classes, fill_value=0.0).to_numpy() for frame in frames])
    return Predictions(predicted, probabilities, classes)
