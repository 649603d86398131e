"""What a table run keeps for its report: the coefficients, and the fit to a sample of rows."""

from dataclasses import replace

import numpy as np
import pandas as pd

from thetakit.core.errors import ignoring, listing
from thetakit.data.dataset import Dataset
from thetakit.evaluation.decision_regions import decision_regions
from thetakit.evaluation.models import Model
from thetakit.evaluation.rates import Rates
from thetakit.evaluation.residuals import observed_and_predicted
from thetakit.kinds.table.effects import family_of, joint_slopes, scale_of
from thetakit.kinds.table.record import CoefficientTable, TableArtefacts, TableDetails
from thetakit.linear import GLM, LogisticRegression
from thetakit.linear.summary import INTERCEPT

_MOST_COEFFICIENTS = 2000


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
    # A reference level, or a term that the lasso dropped, has no effect; a correlated column has none of its own.
    tangled = [name for group in details.correlated for name in group.columns]
    sure[(effects[:, 0] == 0) | table.index.get_level_values("term").isin(tangled)] = np.nan
    if artefacts.effects is not None:
        remarks += joint_slopes(artefacts.effects, details.correlated)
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
    has_regions = model.classifies and not details.schema.names_of("text")
    # Scoring has said these of the same rows already.
    with ignoring("missing-values", "unseen-level", "out-of-range", "unknown-text"):
        regions = decision_regions(model, details.schema, shown) if has_regions else None
        predictions = model.predict(shown)
    artefacts = replace(
        artefacts, fit=observed_and_predicted(model, shown, predictions, family_of(model)), regions=regions
    )
    if details.baseline and details.baseline.has_rates:
        rates = Rates(shown, predictions.predicted)
        artefacts = replace(artefacts, lift=rates.lift(), by_factor=rates.by_factor(details.schema))
    return artefacts


def _units(estimator: GLM | LogisticRegression, terms: pd.Index) -> np.ndarray:
    """A comparable change in each term: a standard deviation of a number, else 1. NaN for the intercept."""
    encoder = estimator.encoder_
    deviations = {} if encoder is None else dict(zip(encoder.numeric, encoder.deviations, strict=True))
    return np.array([np.nan if term == INTERCEPT else deviations.get(term, 1.0) for term in terms])
