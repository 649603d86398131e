"""What a table run keeps for its report: the coefficients, and the fit to a sample of rows."""

from dataclasses import replace

import numpy as np
import pandas as pd

from thetakit.core.errors import ignoring, listing
from thetakit.core.seeds import generator
from thetakit.data.dataset import Dataset
from thetakit.evaluation.models import Model
from thetakit.evaluation.predictions import Predictions
from thetakit.kinds.table.effects import family_of, scale_of
from thetakit.kinds.table.rates import Rates
from thetakit.kinds.table.record import CoefficientTable, ObservedAndPredicted, Points, TableArtefacts, TableDetails
from thetakit.kinds.table.regions import decision_regions
from thetakit.linear import GLM, LogisticRegression
from thetakit.linear.families import Gaussian
from thetakit.linear.summary import INTERCEPT

_MOST_COEFFICIENTS = 2000
_MOST_POINTS = 1000
_BINS = 20


def with_coefficients(
    details: TableDetails, artefacts: TableArtefacts, model: Model, flipped: bool
) -> tuple[TableDetails, TableArtefacts]:
    """A linear model's table, or the largest effects of a long one. `flipped` is for the first of two classes."""
    estimator = model.estimator
    if not isinstance(estimator, GLM | LogisticRegression):
        return details, artefacts
    summary = estimator.summary().negated() if flipped else estimator.summary()
    table, remarks = summary.coefficients, []
    if first := details.schema.first_index:
        table = table.rename(lambda term: term if term == INTERCEPT else f"x{int(term[1:]) + first}", level="term")
        summary = replace(summary, coefficients=table)
    total, units = len(table), _units(estimator, table.index.get_level_values("term"))
    if total > _MOST_COEFFICIENTS:
        sizes = np.abs(table["estimate"].to_numpy() * np.nan_to_num(units, nan=1e30))
        kept = np.sort(np.argsort(-sizes)[:_MOST_COEFFICIENTS])
        summary, table, units = replace(summary, coefficients=table.iloc[kept]), table.iloc[kept], units[kept]
        remarks.append(f"Of {total:,} coefficients, only the {len(table):,} largest are listed.")
    if len(estimator.references_):
        remarks.append(f"Levels are compared with {listing(estimator.references_, most=12)}.")
    cells, effects = summary.cells().reset_index(), table[["estimate", "low", "high"]].to_numpy() * units[:, None]
    # The end of its interval nearest zero says how large an effect surely is.
    sure = np.abs(effects[:, 0]) - np.nan_to_num(effects[:, 2] - effects[:, 0])
    scale = scale_of(model, details.schema.target.name, flipped)
    if model.classifies and len(model.classes) > 2 and not summary.alpha:
        scale += f" against {model.classes[0]!r}"
    printed = CoefficientTable(
        scale=scale,
        headings=list(cells.columns),
        cells=cells.astype(str).to_numpy(object).reshape(-1),
        remarks=[*remarks, *summary.remarks()],
        effects=effects,
        clearest=np.argsort(-sure, kind="stable")[: np.isfinite(sure).sum()],
    )
    statistics = {name: value for name, value in vars(summary).items() if name != "coefficients"}
    details = replace(details, coefficients=table.reset_index().to_dict("records"), statistics=statistics)
    return details, replace(artefacts, coefficients=printed)


def with_pictures(artefacts: TableArtefacts, model: Model, details: TableDetails, shown: Dataset) -> TableArtefacts:
    # Scoring has said these of the same rows already.
    with ignoring("missing-values", "unseen-level", "out-of-range"):
        regions = decision_regions(model, details.schema, shown) if model.classifies else None
        predictions = model.predict(shown)
    artefacts = replace(artefacts, fit=_observed_and_predicted(model, shown, predictions), regions=regions)
    if details.baseline and details.baseline.has_rates:
        rates = Rates(shown, predictions.predicted)
        artefacts = replace(artefacts, lift=rates.lift(), by_factor=rates.by_factor(details.schema))
    return artefacts


def _units(estimator: GLM | LogisticRegression, terms: pd.Index) -> np.ndarray:
    """A comparable change in each term: a standard deviation of a number, else 1. NaN for the intercept."""
    encoder = estimator.encoder_
    deviations = {} if encoder is None else dict(zip(encoder.numeric, encoder.deviations, strict=True))
    return np.array([np.nan if term == INTERCEPT else deviations.get(term, 1.0) for term in terms])


def _observed_and_predicted(model: Model, shown: Dataset, predictions: Predictions) -> ObservedAndPredicted:
    """Observed and predicted values and residuals: the means of equal groups of rows, and a sample of single rows."""
    observed, predicted, event = shown.y, predictions.predicted, None
    if model.classifies:
        observed, predicted, event = _chances(shown.y, predictions, model.decision.positive)
    observed, predicted = observed.astype(float), predicted.astype(float)
    weights, family = shown.extras.get("sample_weight", np.ones(len(shown))), family_of(model)
    misses = residuals = observed - predicted
    if pearson := family is not None and not isinstance(family.base, Gaussian):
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
