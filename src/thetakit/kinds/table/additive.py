"""When the additive model is used: by name, for terms by hand, or where `auto` finds that straight lines fall short."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone

from thetakit.core import ranks
from thetakit.core.errors import InputError
from thetakit.core.seeds import generator
from thetakit.core.state import Estimator
from thetakit.data.columns import fold
from thetakit.data.dataset import Dataset
from thetakit.data.schema import Schema
from thetakit.data.split import default_validation_fraction
from thetakit.kinds.table.choice_inputs import ChoiceInputs
from thetakit.kinds.table.record import TableRequest
from thetakit.linear import GAMClassifier, GAMRegressor
from thetakit.linear.families import Family
from thetakit.linear.terms import parse_terms
from thetakit.pipeline.options import TrainOptions

_OWN_SETTINGS = ("terms", "pairs", "dates")
_FEWEST_ROWS, _MOST_CLASSES, _MANY_COLUMNS = 50, 30, 500
_MOST_SCREENED_ROWS = 200_000
# The logarithm of the factor by which curves and pairs must raise the marginal likelihood to be worth validating.
_LEAST_EVIDENCE = 2.0
_ROWS_FOR_ONE_VALIDATION_SET, _FEWEST_EVENTS, _FOLDS = 6000, 200, 3


def is_asked_for(request: TableRequest, options: TrainOptions) -> bool:
    """By name, or by a term or a setting that no other model has."""
    if request.terms and (options.model not in ("auto", "gam") or request.estimator is not None):
        raise InputError("--term is for the additive model. Use --model gam, with --set family=... if need be.")
    implied = bool(request.terms) or any(name in _OWN_SETTINGS for name in (*options.settings, *options.search))
    return options.model == "gam" or (options.model == "auto" and implied)


def build(inputs: ChoiceInputs, family: Family | None) -> Estimator:
    schema, request, options = inputs.schema, inputs.request, inputs.options
    if schema.sparse_width:
        raise InputError("gam needs named columns, which a libsvm file lacks. Use --model auto or --model fm.")
    if request.columns.reference or request.frequency_weights:
        flag = "--reference" if request.columns.reference else "--frequency-weights"
        raise InputError(f"{flag} is about a table of coefficients, and gam has effects instead. Leave it out.")
    settings: dict[str, Any] = {name: value for name, value in options.settings.items() if name != "family"}
    if family:
        settings["family"] = family.name
    if dates := [column.name for column in schema.features if column.kind == "date"]:
        settings.setdefault("dates", dates)
    if request.terms:
        if "terms" in settings:
            raise InputError("Terms are given twice. Use only --term.")
        settings["terms"] = [_with_own_names(term, schema) for term in request.terms]
    return inputs.kind.model("gam").build(inputs.task, settings)


def is_ruled_out(inputs: ChoiceInputs) -> bool:
    """Whether the flags ask `auto` for a linear model, or the table admits no other."""
    request, options = inputs.request, inputs.options
    foreign = {*options.settings, *options.search} - {"family", *inputs.kind.model("gam").setting_names(inputs.task)}
    about_coefficients = request.columns.reference or request.frequency_weights or options.final == "average"
    return bool(foreign or about_coefficients or inputs.schema.sparse_width or len(inputs.development) < _FEWEST_ROWS)


def why_not_tried(inputs: ChoiceInputs) -> str | None:
    """What keeps `auto` from trying curves, where a person may still ask for them."""
    if inputs.streamed or ranks.size() > 1:
        return "the rows are streamed or shared among ranks"
    if inputs.options.validation_fraction == 0 and not inputs.options.cv:
        return "no validation data is left to judge them"
    if len(inputs.schema.target.levels) > _MOST_CLASSES:
        return "there are many classes"
    if len(inputs.schema.features) > max(_MANY_COLUMNS, len(inputs.development) / 5):
        return "there are many columns for the rows"
    return None


def sees_more_than_lines(estimator: Estimator, development: Dataset, seed: int) -> bool:
    """A quick fit without validation. It spares most tables that are linear the cost, and the luck, of a comparison."""
    assert isinstance(estimator, GAMClassifier | GAMRegressor)
    if len(development) > _MOST_SCREENED_ROWS:
        rows = generator(seed, "curves").choice(len(development), _MOST_SCREENED_ROWS, replace=False)
        development = development.take(np.sort(rows))
    quick = clone(estimator).set_params(random_state=seed)
    return bool(
        quick.fit(development.inputs, development.y, **development.extras, folds=[]).evidence_ > _LEAST_EVIDENCE
    )


def folds_to_compare(development: Dataset) -> int | None:
    """None where one validation set can choose between two models. With rare events, that takes many rows."""
    rows = len(development)
    events = rows - pd.Series(development.y).value_counts().max()
    enough = rows >= _ROWS_FOR_ONE_VALIDATION_SET and events * default_validation_fraction(rows) >= _FEWEST_EVENTS
    return None if enough else _FOLDS


def _with_own_names(term: str, schema: Schema) -> str:
    """The term with its columns spelt as the table spells them."""
    (spec,) = parse_terms(term)
    exact = {column.name for column in schema.features}
    by_folded = {fold(name): name for name in exact}
    left_out = {fold(name): why for name, why in schema.ignored.items()}
    for name in spec.columns:
        if fold(name) in left_out and fold(name) not in by_folded:
            raise InputError(f"The term {term!r} names {name!r}, which is not an input ({left_out[fold(name)]}).")
    return str(replace(spec, columns=tuple(n if n in exact else by_folded.get(fold(n), n) for n in spec.columns)))
