"""What the target is, and which model and penalty suit it."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from thetakit.core.errors import InputError
from thetakit.core.progress import say
from thetakit.data.columns import cell_error, fold
from thetakit.data.dataset import Dataset
from thetakit.data.schema import Column, Schema, read_classes
from thetakit.data.schema_inference import infer_column
from thetakit.evaluation.models import ModelSpec, Task
from thetakit.io.tabular.table import Source
from thetakit.kinds.table import additive
from thetakit.kinds.table.models import GLMS
from thetakit.kinds.table.record import TableRequest
from thetakit.linear.families import Family, as_family, choose_family
from thetakit.pipeline.job import Candidate
from thetakit.pipeline.kind import Kind
from thetakit.pipeline.options import TrainOptions

_MODEL_OF_FAMILY = {"gaussian": "linear", "poisson": "poisson"}
_CLASS_NAMES = ("class", "label", "category", "digit", "species")
_FOR_CLASSES = ("auto", "binomial", "bernoulli")
_MOST_UNPENALISED = 2000


@dataclass(frozen=True)
class Choice:
    candidates: list[Candidate]
    # Where the target is a number and the model says how it is distributed.
    family: Family | None = None
    # Several candidates are compared on this many folds, or else on a validation set.
    folds: int | None = None


def read_target(
    cells: pd.Series, kind: Kind[Any, Any, Any], request: TableRequest, options: TrainOptions, *, as_classes: bool
) -> Column:
    """Classes or a number: as the flags and the model demand, and otherwise as the cells suggest."""
    name, model = str(cells.name), options.model
    tasks, has_exposure = _tasks(kind, request, model), "exposure" in request.columns.roles
    family = str(options.settings.get("family", "auto")).lower()
    column = Column(name, "category") if as_classes else infer_column(cells)
    if column.kind == "date":
        raise cell_error(cells, 0, "is a date, which cannot be the target. Use a number of days instead.")
    if column.kind == "number":
        values = column.read(cells)
        counts = pd.Series(values).value_counts().sort_index()
        if "regression" not in tasks and (counts.index % 1).any() and len(counts) > 20:
            raise InputError(f"{model} predicts classes, but {name!r} holds measurements. Use --model auto.")
        may_be_binary = model not in ("linear", "poisson") and (request.estimator is None or "classification" in tasks)
        # A classifier has no choice of link, so with one the target stays 0 and 1 for a binomial GLM.
        binary = len(counts) == 2 and may_be_binary and family in _FOR_CLASSES and "link" not in options.settings
        numbered = "classification" in tasks and family == "auto" and _are_class_numbers(name, counts)
        if "regression" in tasks and (has_exposure or not (binary or numbered)):
            return column
    elif model in ("linear", "poisson") and not as_classes:
        if column.kind == "boolean":
            return column
        Column(name, "number").read(cells)  # Names the first cell that is no number.
    return Column(name, "category", list(read_classes(cells).categories))


def _are_class_numbers(name: str, counts: pd.Series) -> bool:
    if not len(counts) or (counts.index % 1).any() or len(counts) > 100:
        return False
    # Counts and grades thin out toward their ends; numbered classes are about equally common.
    even = len(counts) <= 30 and counts.min() >= max(5, counts.max() / 2) and counts.index[0] in (-1, 0, 1)
    return even or fold(name) in _CLASS_NAMES


def _tasks(kind: Kind[Any, Any, Any], request: TableRequest, model: str) -> set[Task]:
    if request.estimator is not None:
        from thetakit.kinds.table.own_estimator import task_of

        return {task_of(request.estimator)}
    return {"classification", "regression"} if model == "auto" else set(kind.model(model).constructors)


def choose_model(
    kind: Kind[Any, Any, Any],
    schema: Schema,
    development: Dataset,
    request: TableRequest,
    options: TrainOptions,
    *,
    streamed: bool = False,
) -> Choice:
    classifies = schema.target.kind == "category"
    if classifies and "exposure" in schema.roles:
        name = schema.target.name
        raise InputError(f"--exposure is for counts and amounts, but {name!r} holds classes. Leave it out.")
    wants_gam = additive.is_asked_for(request, options)
    if request.estimator is not None:
        return _own_choice(schema, development, request, options)
    task: Task = "classification" if classifies else "regression"
    if wants_gam:
        choice = _additive_choice(kind, task, schema, development, request, options)
    else:
        choice = _plain_choice(kind, task, schema, development, request, options)
    if options.model == "auto" and not wants_gam:
        choice = _with_curves_beside(choice, kind.model("gam"), task, schema, development, request, options, streamed)
    if len(choice.candidates) == 1 and (only := choice.candidates[0]).reason:
        say(f"Model: {only.spec.name}, because {only.reason}")
    return choice


def _additive_choice(
    kind: Kind[Any, Any, Any],
    task: Task,
    schema: Schema,
    development: Dataset,
    request: TableRequest,
    options: TrainOptions,
) -> Choice:
    spec, family, reason = kind.model("gam"), None, None
    if task == "regression":
        family, reason = _family(kind, schema, development, options)
    else:
        _check_family_of_classes(schema, options)
    return Choice([Candidate(spec, additive.build(spec, task, schema, request, options, family), reason)], family)


def _with_curves_beside(
    choice: Choice,
    spec: ModelSpec,
    task: Task,
    schema: Schema,
    development: Dataset,
    request: TableRequest,
    options: TrainOptions,
    streamed: bool,
) -> Choice:
    """`choice`, which is a linear model, and the additive model too if there is a case for it."""
    (linear,) = choice.candidates
    why_not = additive.why_not_tried(spec, task, schema, len(development), request, options)
    if streamed and why_not is None:
        why_not = "the rows are streamed"
    if why_not == "" or (choice.family and not choice.family.supports(development.y).all()):
        return choice

    def because(remark: str) -> str:
        return f"{linear.reason} {remark}" if linear.reason else f"{remark[0].lower()}{remark[1:]}"

    if why_not:
        remark = f"Curves were not tried, since {why_not}; --model gam fits them."
        return replace(choice, candidates=[replace(linear, reason=because(remark))])
    estimator = additive.build(spec, task, schema, request, options, choice.family)
    if not additive.sees_more_than_lines(estimator, development, options.seed):
        return replace(choice, candidates=[replace(linear, reason=because("The data shows no curves or pairs."))])
    candidates = [
        replace(linear, reason=because("In validation, curves and pairs did no better than straight lines.")),
        Candidate(spec, estimator, because("In validation, curves and pairs did better than straight lines.")),
    ]
    return Choice(candidates, choice.family, additive.folds_to_compare(len(development)))


def _check_family_of_classes(schema: Schema, options: TrainOptions) -> None:
    if "link" in options.settings:
        raise InputError(f"A link needs numbers as the target, but {schema.target.name!r} holds classes. Use 0 and 1.")
    if str(options.settings.get("family", "auto")).lower() not in _FOR_CLASSES:
        raise InputError(
            f"{schema.target.name!r} holds classes, which only the binomial family fits. Leave out family."
        )


def _plain_choice(
    kind: Kind[Any, Any, Any],
    task: Task,
    schema: Schema,
    development: Dataset,
    request: TableRequest,
    options: TrainOptions,
) -> Choice:
    """Any model but the additive one."""
    classifies = task == "classification"
    model, settings, family, reason = options.model, dict(options.settings), None, None
    if classifies and model in ("auto", "glm"):
        _check_family_of_classes(schema, options)
        settings.pop("family", None)
        model, reason = "logistic", f"{schema.target.name!r} holds {len(schema.target.levels):,} classes."
    elif not classifies and model in ("auto", *GLMS):
        family, reason = _family(kind, schema, development, options)
        if family is None:
            model = "glm"
        elif model in ("auto", "glm"):
            settings.pop("family", None)
            model = _MODEL_OF_FAMILY.get(family.name, "glm") if model == "auto" else model
            if model == "glm":
                settings["family"] = family.name
    if model in ("logistic", *GLMS) and "alpha" not in (*settings, *options.search):
        settings["alpha"] = "auto" if _needs_penalty(schema, development, options, settings) else 0.0
    if request.frequency_weights:
        if "weight" not in schema.roles or model not in ("logistic", *GLMS):
            raise InputError("--frequency-weights says what --weight means to a GLM's standard errors. Leave it out.")
        settings["frequency_weights"] = True
    spec = kind.model(model, task)
    return Choice([Candidate(spec, spec.build(task, settings), reason)], family)


def _family(
    kind: Kind[Any, Any, Any], schema: Schema, development: Dataset, options: TrainOptions
) -> tuple[Family | None, str | None]:
    """A GLM's family, or None while several are searched; and the reason, if the choice was ours."""
    if "family" in options.search:
        return None, None
    named = options.settings if options.model in ("auto", "glm", "gam") else kind.model(options.model).fixed
    wanted, name, reason = named.get("family", "auto"), schema.target.name, None
    given = {*options.settings, *options.search}
    if wanted == "auto" and "theta" in given:
        wanted = "negative-binomial"
    if wanted == "auto" and "power" not in given:
        family, because = choose_family(development.y, "exposure" in schema.roles)
        reason = f"{name!r} {because}, so the family is {family.name}."
        if "exposure" not in schema.roles and len(np.unique(development.y)) <= 20:
            reason += f" If they are classes, add --categorical {name}."
    else:
        family = as_family("tweedie" if wanted == "auto" else wanted)
    family = as_family(family, **{name: options.settings.get(name) for name in ("power", "theta", "link")})
    if "exposure" in schema.roles and family.link_name != "log":
        raise InputError(f"--exposure needs a log link, and this model's is {family.link_name}. Use --model poisson.")
    return family, reason


def _own_choice(schema: Schema, development: Dataset, request: TableRequest, options: TrainOptions) -> Choice:
    from thetakit.kinds.table.own_estimator import own_spec

    if options.settings or options.search or request.frequency_weights:
        raise InputError("Your own estimator takes its settings itself. Leave out --set, --search and the like.")
    has_exposure = "exposure" in schema.roles and "offset" not in schema.roles
    spec = own_spec(request.estimator, has_exposure=has_exposure)
    (task,) = spec.constructors
    if (task == "classification") != (schema.target.kind == "category"):
        raise InputError(f"{spec.name} predicts numbers, but {schema.target.name!r} holds classes. Give a classifier.")
    # An exposure makes it a model of rates, to be judged as a GLM of them would be.
    return Choice([Candidate(spec, spec.build(task))], choose_family(development.y, True)[0] if has_exposure else None)


def _needs_penalty(schema: Schema, development: Dataset, options: TrainOptions, settings: Mapping[str, Any]) -> bool:
    """A model asked for by name gets R's unpenalised fit, unless the table could hardly support one."""
    if settings.get("firth"):
        return False
    if options.model == "auto" or settings.get("l1_ratio") or "l1_ratio" in options.search or schema.sparse_width:
        return True
    width = sum(max(1, len(column.levels) - 1) for column in schema.features)
    crowded = width > 50 and width > len(development) / 5
    return crowded or width > _MOST_UNPENALISED or len(schema.target.levels) > 2


def check_support(family: Family, dataset: Dataset, source: Source) -> None:
    """Name the first row whose target the family cannot give."""
    if not (possible := family.supports(dataset.y)).all():
        at, name = (
            possible.argmin(),
            (source if isinstance(source, pd.DataFrame) else source.targets).attrs.get("source", "The table"),
        )
        raise InputError(
            f"{name}, row {dataset.ids[at]}: the target is {dataset.y[at]:g}, but for the {family.name} family it must "
            f"be {family.support}. Correct the cell, remove the row, or use --model linear."
        )
