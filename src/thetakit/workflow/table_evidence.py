"""What a table run keeps for its report: the coefficients, and the fit to a sample of rows."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from thetakit.core.errors import listing, warnings_to
from thetakit.core.seeds import generator
from thetakit.data.dataset import Dataset
from thetakit.evaluation.calibration import Decision
from thetakit.evaluation.fitting import predict
from thetakit.evaluation.scoring import Predictions
from thetakit.linear._families import Gaussian
from thetakit.linear._features import INTERCEPT, term_names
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
    cells, effects = summary.cells().reset_index(), table[["estimate", "low", "high"]].to_numpy() * units[:, None]
    # The end of its interval nearest zero says how large an effect surely is.
    sure = np.abs(effects[:, 0]) - np.nan_to_num(effects[:, 2] - effects[:, 0])
    excerpt = [f"Of {total:,} coefficients, only the {len(table):,} largest are listed."] * (total > len(table))
    run.evidence["coefficients"] = {
        "scale": _scale(run, summary, classes, flipped),
        "headings": list(cells.columns),
        "rows": cells.astype(str).to_numpy(object).reshape(-1),
        "remarks": [*excerpt, *_references(estimator), *summary.remarks()],
        "effects": effects,
        "clearest": np.argsort(-sure, kind="stable")[: np.isfinite(sure).sum()],
    }


def _references(estimator: Any) -> list[str]:
    left_out = np.setdiff1d(np.arange(1, estimator.weights_.shape[1]), estimator.listed_)
    names = term_names(estimator.encoder_, left_out)
    return [f"Levels are compared with {listing(names, most=12)}."] * bool(names)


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
    observed, predicted, event = shown.y, predictions.predicted, None
    if run.record["task"] == "classification":
        observed, predicted, event = _chances(shown.y, predictions, run.record["positive"])
    observed, predicted = observed.astype(float), predicted.astype(float)
    weights, family = shown.extras.get("sample_weight", np.ones(len(shown))), getattr(estimator, "family_", None)
    misses = residuals = observed - predicted
    if pearson := family is not None and not isinstance(family, Gaussian):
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
    columns = {"observed": observed, "predicted": predicted, "residual": residuals}
    run.evidence["fit"] = {
        "event": event,
        "pearson": pearson,
        "rows": len(shown),
        "sample": {name: values[sample] for name, values in columns.items()},
        "means": {name: means(values) for name, values in columns.items()},
        "errors": {"observed": errors(misses), "residual": errors(residuals)},
    }


def _chances(truth: np.ndarray, predictions: Predictions, positive: Any) -> tuple[np.ndarray, np.ndarray, str]:
    """Whether an event happened, its predicted chance, and its name."""
    assert predictions.probabilities is not None and predictions.classes is not None
    classes = list(predictions.classes)
    if len(classes) > 2 and positive is None:
        return truth == predictions.predicted, predictions.probabilities.max(axis=1), "a right answer"
    label = classes[1] if positive is None else positive
    return truth == label, predictions.probabilities[:, classes.index(label)], repr(label)
