"""What a table run keeps for its report: the coefficients, and the fit to a sample of rows."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from thetakit._runtime.errors import warnings_to
from thetakit._runtime.seeds import generator
from thetakit.data.dataset import Dataset
from thetakit.evaluation.calibration import Decision
from thetakit.evaluation.fitting import predict
from thetakit.linear._families import Bernoulli, Gaussian
from thetakit.linear._features import INTERCEPT
from thetakit.linear._summary import Summary
from thetakit.runs.folder import SavedRun

_MOST_COEFFICIENTS = 2000
_MOST_POINTS = 1000
_BINS = 20


def add_coefficients(run: SavedRun, estimator: Any) -> None:
    """The table of a linear model; of a very long one, the largest effects."""
    if not hasattr(estimator, "summary"):
        return
    classes = list(getattr(estimator, "classes_", ()))
    # The coefficients are for the class that was asked for, even if it is the first.
    flipped = len(classes) == 2 and run.record["positive"] == classes[0]
    summary: Summary = estimator.summary().negated() if flipped else estimator.summary()
    table = summary.coefficients
    total, units = len(table), _units(estimator, table.index.get_level_values("term"))
    if total > _MOST_COEFFICIENTS:
        kept = np.sort(
            np.argsort(-np.abs(table["estimate"].to_numpy() * np.nan_to_num(units, nan=1e30)))[:_MOST_COEFFICIENTS]
        )
        summary, table, units = replace(summary, coefficients=table.iloc[kept]), table.iloc[kept], units[kept]
    run.record["coefficients"] = table.reset_index().to_dict("records")
    run.record["statistics"] = {name: value for name, value in vars(summary).items() if name != "coefficients"}
    cells = summary.cells().reset_index()
    run.evidence["coefficients"] = {
        "scale": _scale(run, summary, classes, flipped),
        "headings": list(cells.columns),
        "rows": cells.astype(str).to_numpy(object).reshape(-1),
        "remarks": [f"These are the {len(table):,} largest of {total:,} coefficients."] * (total > len(table))
        + summary.remarks(),
        "units": units,
    }


def _units(estimator: Any, terms: pd.Index) -> np.ndarray:
    """A comparable change in each term: a standard deviation of a number, else 1. NaN for the intercept."""
    encoder = estimator.encoder_
    deviations = {} if encoder is None else dict(zip(encoder.numeric, encoder.deviations, strict=True))
    return np.array([np.nan if term == INTERCEPT else deviations.get(term, 1.0) for term in terms])


def _scale(run: SavedRun, summary: Summary, classes: list[str], flipped: bool) -> str:
    target = run.record["preprocessing"]["schema"]["target"]["name"]
    if len(classes) == 2:
        return f"the log odds that {target} is {classes[not flipped]!r}"
    if classes:
        return f"the log odds of each class of {target}" + ("" if summary.alpha else f" against {classes[0]!r}")
    return {"gaussian": target, "bernoulli": f"the log odds of {target}"}.get(
        summary.family, f"the log of mean {target}"
    )


def add_fit(run: SavedRun, estimator: Any, shown: Dataset, decision: Decision) -> None:
    """Observed and predicted values and residuals: the means of equal groups of rows, and a sample of single rows."""
    with warnings_to(lambda warning: None):
        predictions = predict(estimator, shown, run.record["task"], decision)
    observed, predicted, family = shown.y, predictions.predicted, getattr(estimator, "family_", None)
    event = None
    if run.record["task"] == "classification":
        assert predictions.probabilities is not None and predictions.classes is not None
        classes, family = list(predictions.classes), Bernoulli()
        if len(classes) == 2 or run.record["positive"] is not None:
            label = classes[1] if run.record["positive"] is None else run.record["positive"]
            observed, predicted, event = (
                observed == label,
                predictions.probabilities[:, classes.index(label)],
                repr(label),
            )
        else:
            observed, predicted, event = observed == predicted, predictions.probabilities.max(axis=1), "a right answer"
    observed, predicted = observed.astype(float), predicted.astype(float)
    weights = shown.extras.get("sample_weight", np.ones(len(shown)))
    residuals = observed - predicted
    if standardised := family is not None and not isinstance(family, Gaussian):
        residuals /= np.sqrt(np.maximum(family.unit_variance(predicted), 1e-12))
    counted = np.flatnonzero(weights)
    groups = np.array_split(
        counted[np.argsort(predicted[counted], kind="stable")], np.clip(len(counted) // 15, 1, _BINS)
    )
    sample = generator(0, "report").permutation(counted)[:_MOST_POINTS]
    columns = {"observed": observed, "predicted": predicted, "residual": residuals}
    run.evidence["fit"] = {
        "event": event,
        "pearson": standardised,
        "rows": len(shown),
        "sample": {name: values[sample] for name, values in columns.items()},
        "groups": {
            name: np.array([_mean(values[rows], weights[rows]) for rows in groups]) for name, values in columns.items()
        },
    }


def _mean(values: np.ndarray, weights: np.ndarray) -> tuple[float, float]:
    """With its standard error."""
    shares = weights / weights.sum()
    return float(mean := shares @ values), float(np.linalg.norm(shares * (values - mean)))
