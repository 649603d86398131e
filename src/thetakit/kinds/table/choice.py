"""Which model, family and penalty suit a table."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from thetakit.core.errors import InputError
from thetakit.core.progress import say
from thetakit.data.dataset import Dataset
from thetakit.data.schema import Schema
from thetakit.kinds.table import additive
from thetakit.kinds.table.choice_inputs import ChoiceInputs
from thetakit.kinds.table.models import GLMS
from thetakit.kinds.table.target import FAMILIES_OF_CLASSES
from thetakit.linear.families import Family, as_family, choose_family
from thetakit.pipeline.job import Candidate
from thetakit.pipeline.options import TrainOptions

_MODEL_OF_FAMILY = {"gaussian": "linear", "poisson": "poisson"}
_MOST_UNPENALISED = 2000


@dataclass(frozen=True)
class Choice:
    candidates: list[Candidate]
    # Where the target is a number and the model says how it is distributed.
    family: Family | None = None
    # Several candidates are compared on this many folds, or else on a validation set.
    folds: int | None = None


def choose_model(inputs: ChoiceInputs) -> Choice:
    if inputs.task == "classification" and "exposure" in inputs.schema.roles:
        name = inputs.schema.target.name
        raise InputError(f"--exposure is for counts and amounts, but {name!r} holds classes. Leave it out.")
    wants_gam = additive.is_asked_for(inputs.request, inputs.options)
    if inputs.request.estimator is not None:
        return _own_choice(inputs)
    choice = _additive_choice(inputs) if wants_gam else _plain_choice(inputs)
    if inputs.options.model == "auto" and not wants_gam:
        choice = _with_curves_beside(choice, inputs)
    if len(choice.candidates) == 1 and (only := choice.candidates[0]).reason:
        say(f"Model: {only.spec.name}, because {only.reason}")
    return choice


def _additive_choice(inputs: ChoiceInputs) -> Choice:
    family, reason = None, None
    if inputs.task == "regression":
        family, reason = _family(inputs)
    else:
        _check_family_of_classes(inputs.schema, inputs.options)
    return Choice([Candidate(inputs.kind.model("gam"), additive.build(inputs, family), reason)], family)


def _with_curves_beside(choice: Choice, inputs: ChoiceInputs) -> Choice:
    """`choice`, which is a linear model, and the additive model too if there is a case for it."""
    (linear,) = choice.candidates
    if additive.is_ruled_out(inputs) or (choice.family and not choice.family.supports(inputs.development.y).all()):
        return choice

    def because(remark: str) -> str:
        return f"{linear.reason} {remark}" if linear.reason else f"{remark[0].lower()}{remark[1:]}"

    if why_not := additive.why_not_tried(inputs):
        remark = f"Curves were not tried, since {why_not}; --model gam fits them."
        return replace(choice, candidates=[replace(linear, reason=because(remark))])
    estimator = additive.build(inputs, choice.family)
    if not additive.sees_more_than_lines(estimator, inputs.development, inputs.options.seed):
        return replace(choice, candidates=[replace(linear, reason=because("The data shows no curves or pairs."))])
    candidates = [
        replace(linear, reason=because("In validation, curves and pairs did no better than straight lines.")),
        Candidate(
            inputs.kind.model("gam"),
            estimator,
            because("In validation, curves and pairs did better than straight lines."),
        ),
    ]
    return Choice(candidates, choice.family, additive.folds_to_compare(inputs.development))


def _check_family_of_classes(schema: Schema, options: TrainOptions) -> None:
    if "link" in options.settings:
        raise InputError(f"A link needs numbers as the target, but {schema.target.name!r} holds classes. Use 0 and 1.")
    if str(options.settings.get("family", "auto")).lower() not in FAMILIES_OF_CLASSES:
        raise InputError(
            f"{schema.target.name!r} holds classes, which only the binomial family fits. Leave out family."
        )


def _plain_choice(inputs: ChoiceInputs) -> Choice:
    """Any model but the additive one."""
    schema, options, task = inputs.schema, inputs.options, inputs.task
    classifies = task == "classification"
    model, settings, family, reason = options.model, dict(options.settings), None, None
    if classifies and model in ("auto", "glm"):
        _check_family_of_classes(schema, options)
        settings.pop("family", None)
        model, reason = "logistic", f"{schema.target.name!r} holds {len(schema.target.levels):,} classes."
    elif not classifies and model in ("auto", *GLMS):
        family, reason = _family(inputs)
        if family is None:
            model = "glm"
        elif model in ("auto", "glm"):
            settings.pop("family", None)
            model = _MODEL_OF_FAMILY.get(family.name, "glm") if model == "auto" else model
            if model == "glm":
                settings["family"] = family.name
    if model in ("logistic", *GLMS) and "alpha" not in (*settings, *options.search):
        settings["alpha"] = "auto" if _needs_penalty(schema, inputs.development, options, settings) else 0.0
    if inputs.request.frequency_weights:
        if "weight" not in schema.roles or model not in ("logistic", *GLMS):
            raise InputError("--frequency-weights says what --weight means to a GLM's standard errors. Leave it out.")
        settings["frequency_weights"] = True
    spec = inputs.kind.model(model, task)
    return Choice([Candidate(spec, spec.build(task, settings), reason)], family)


def _family(inputs: ChoiceInputs) -> tuple[Family | None, str | None]:
    """A GLM's family, or None while several are searched; and the reason, if the choice was ours."""
    schema, development, options = inputs.schema, inputs.development, inputs.options
    if "family" in options.search:
        return None, None
    named = options.settings if options.model in ("auto", "glm", "gam") else inputs.kind.model(options.model).fixed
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


def _own_choice(inputs: ChoiceInputs) -> Choice:
    from thetakit.kinds.table.own_estimator import own_spec

    schema, development, request, options = inputs.schema, inputs.development, inputs.request, inputs.options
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
