"""Scoring held-out samples, and the table of predictions that people read."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from thetakit.core.checks import check_number
from thetakit.core.errors import InputError, listing, warn, warnings_to
from thetakit.data.dataset import Dataset
from thetakit.evaluation.calibration import confidence
from thetakit.evaluation.scoring import Predictions, score
from thetakit.runs.folder import SavedRun

# (held-out samples, their predictions, training targets if at hand) -> JSON shaped like that of `score`.
Scorer = Callable[[Dataset, Predictions, np.ndarray | None], dict[str, Any]]
LABEL_SEPARATOR = ";"


def record_scores(
    run: SavedRun,
    test: Dataset,
    predictions: Predictions,
    training_targets: np.ndarray | None,
    leaked: np.ndarray | None = None,
    scorer: Scorer | None = None,
) -> None:
    """Put the scores in the run's record and the predictions in its evidence; `leaked` marks copies of seen data."""
    record = run.record

    def usual(samples: Dataset, predicted: Predictions, training: np.ndarray | None) -> dict[str, Any]:
        return score(
            record["task"],
            samples.y,
            predicted,
            training_targets=training,
            positive=record["positive"],
            sample_weight=samples.extras.get("sample_weight"),
            seed=record["options"]["seed"],
        )

    scorer = scorer or usual
    record |= scorer(test, predictions, training_targets)
    run.evidence["test"] = {"ids": test.ids, "truth": test.y, **vars(predictions), **test.extras}
    if leaked is None or not leaked.any():
        return
    run.evidence["test"]["leaked"] = leaked
    clean = np.flatnonzero(~leaked)
    without = "No other test sample is left to score."
    if len(clean):
        probabilities = None if predictions.probabilities is None else predictions.probabilities[clean]
        rest = Predictions(predictions.predicted[clean], probabilities, predictions.classes)
        with warnings_to(lambda warning: None):
            record["metrics_without_leaks"] = scorer(test.take(clean), rest, training_targets)["metrics"]
        value = record["metrics_without_leaks"][record["headline"]]["value"]
        without = f"Without them, {record['headline']} is {'undefined' if value is None else format(value, '.4g')}."
    warn(
        "leak",
        f"{leaked.sum():,} of {len(test):,} test samples also occur in the data that the model learnt from: "
        f"{listing(test.ids[leaked], most=3)}. {without}",
        ids=test.ids[leaked].tolist(),
    )


def prediction_table(ids: np.ndarray, predictions: Predictions, min_confidence: float | None = None) -> pd.DataFrame:
    """The columns id and prediction, and for classifiers confidence and p_<class>. Abstentions are empty."""
    predicted, probabilities, classes = predictions.predicted, predictions.probabilities, predictions.classes
    table = pd.DataFrame({"id": ids, "prediction": label_text(predicted, classes)})
    if probabilities is None or classes is None:
        if min_confidence is not None:
            raise InputError("--min-confidence needs confidences, which this model does not give. Leave it out.")
        return table
    table["confidence"] = confidence(predictions)
    if min_confidence is not None:
        check_number("--min-confidence", min_confidence, at_least=0, at_most=1)
        table["prediction"] = table["prediction"].astype(object).where(table["confidence"] >= min_confidence, None)
    return pd.concat([table, pd.DataFrame(probabilities, columns=[f"p_{name}" for name in classes])], axis=1)


def held_out_table(run: SavedRun) -> pd.DataFrame:
    """A run's test predictions with the truth beside them."""
    test = run.evidence["test"]
    table = prediction_table(test["ids"], held_out_predictions(run))
    table.insert(1, "truth", label_text(test["truth"], test["classes"]))
    return table.sort_values("id", kind="stable")


def held_out_predictions(run: SavedRun) -> Predictions:
    test = run.evidence["test"]
    return Predictions(test["predicted"], test["probabilities"], test["classes"])


def label_text(labels: np.ndarray, classes: Any) -> np.ndarray:
    """Labels as they are, or each row of a label matrix as its names joined."""
    if labels.ndim == 1:
        return labels
    return np.array([LABEL_SEPARATOR.join(map(str, classes[row])) for row in labels.astype(bool)], dtype=object)
