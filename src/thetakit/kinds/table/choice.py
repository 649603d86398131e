"""The models that the flags ask for, built for one table. Where they leave a choice, `validation` makes it."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import pandas as pd

from thetakit.core import ranks
from thetakit.core.errors import InputError
from thetakit.data.columns import fold
from thetakit.data.dataset import Dataset
from thetakit.data.schema import Schema
from thetakit.evaluation.models import Settings, Task
from thetakit.kinds.table.models import GLMS
from thetakit.kinds.table.record import TableRequest
from thetakit.kinds.table.target import FAMILIES_OF_CLASSES, task_of
from thetakit.linear.families import Family, Tweedie, as_family, choose_family, rival_families
from thetakit.linear.terms import parse_terms
from thetakit.pipeline.job import Candidate
from thetakit.pipeline.kind import Kind
from thetakit.pipeline.options import TrainOptions

LINEAR = ("logistic", *GLMS)
FEWEST_ROWS_TO_CHOOSE = 50
_WITH_FAMILY = ("auto", "gam", "network", "ngrams", *GLMS)
_MODEL_OF_FAMILY = {"gaussian": "linear", "poisson": "poisson"}
_ADDITIVE_SETTINGS = ("terms", "pairs", "dates")
_FAMILY_SETTINGS = ("family", "link", "power", "theta")
_TEXT_SETTINGS = (*_FAMILY_SETTINGS, "alpha", "letter_case", "class_weight", "random_state")
_MOST_UNPENALISED = 2000


def asked_model(request: TableRequest, options: TrainOptions) -> str:
    """The one that is named, or that a term, a setting or --text implies. Otherwise "auto"."""
    model, given = options.model, {*options.settings, *options.search}
    if request.terms and (model not in ("auto", "gam") or request.estimator is not None):
        raise InputError("--term is for the additive model. Use --model gam, with --set family=... if need be.")
    if model == "auto" and (request.terms or given.intersection(_ADDITIVE_SETTINGS)):
        model = "gam"
    if model == "auto" and "letter_case" in given:
        return "ngrams"
    if not request.columns.text or request.estimator is not None:
        return model
    if model not in ("auto", "ngrams", *LINEAR):
        raise InputError(f"{model} cannot read --text. Use --model auto or --model ngrams, or leave the column out.")
    return "auto" if model == "auto" and can_read_text(request, options) else "ngrams"


def can_read_text(request: TableRequest, options: TrainOptions) -> bool:
    """Whether the model may be `ngrams`, so that columns of sentences are worth looking for."""
    if options.model != "auto" or request.estimator is not None:
        return options.model == "ngrams"
    settings_suit = {*options.settings, *options.search} <= set(_TEXT_SETTINGS) and options.settings.get("alpha") != 0
    return settings_suit and ranks.size() == 1 and not request.terms and not is_about_coefficients(request, options)


def is_about_coefficients(request: TableRequest, options: TrainOptions) -> bool:
    return bool(request.columns.reference or request.frequency_weights or options.final == "average")


@dataclass(frozen=True, eq=False)
class TableModels:
    """Builds candidates from the person's flags. It fits nothing."""

    kind: Kind[Any, Any, Any]
    schema: Schema
    # Every row but the test set's; of a streamed table, a sample.
    development: Dataset
    request: TableRequest
    options: TrainOptions
    # Every row's inputs without the columns of text, if there are any such columns.
    without_text: pd.DataFrame | None = None

    @property
    def task(self) -> Task:
        return task_of(self.schema)

    @cached_property
    def asked(self) -> str:
        return asked_model(self.request, self.options)

    @cached_property
    def family(self) -> Family | None:
        """The one that was asked for, or else the usual one for such a target.

        None for classes, for a model without a family, and while several are searched.
        """
        options, has_exposure = self.options, "exposure" in self.schema.roles
        if self.task == "classification" or "family" in options.search:
            return None
        if self.request.estimator is not None:
            # An exposure makes it a model of rates, to be judged as a GLM of them would be.
            is_of_rates = has_exposure and "offset" not in self.schema.roles
            return choose_family(self.development.y, True)[0] if is_of_rates else None
        if self.asked not in _WITH_FAMILY:
            return None
        family = self._named_family or choose_family(self.development.y, has_exposure)[0]
        family = as_family(family, **{name: options.settings.get(name) for name in ("power", "theta", "link")})
        if has_exposure and family.link_name != "log":
            raise InputError(
                f"--exposure needs a log link, and this model's is {family.link_name}. Use --model poisson."
            )
        return family

    @cached_property
    def rival_families(self) -> list[Family]:
        """Those that validation may prefer to `family`."""
        if self.family is None or self._named_family or self.request.estimator is not None:
            return []
        if "link" in (*self.options.settings, *self.options.search):
            return []
        rivals = rival_families(self.development.y, self.family)
        # An offset is on the scale of the link.
        has_offset = "offset" in self.development.extras
        return [rival for rival in rivals if not has_offset or rival.link_name == self.family.link_name]

    def describe_target(self) -> str | None:
        """What the target holds, where that decided the family or the model."""
        target = self.schema.target
        if self.request.estimator is not None:
            return None
        if self.task == "classification":
            return f"{target.name!r} holds {len(target.levels):,} classes" if self.asked in ("auto", "glm") else None
        if self.family is None or self._named_family:
            return None
        return f"{target.name!r} {choose_family(self.development.y, 'exposure' in self.schema.roles)[1]}"

    def first(self) -> Candidate:
        """The model that was asked for; for `auto`, the simplest that can use the table."""
        self._check_target()
        if self.request.estimator is not None:
            return self._own()
        texts = self.schema.names_of("text")
        can_compare = self.options.validation_fraction != 0 and len(self.development) >= FEWEST_ROWS_TO_CHOOSE
        needs_text = len(texts) == len(self.schema.features) or not can_compare
        return self.build("ngrams" if self.asked == "auto" and texts and needs_text else self.asked, self.family)

    def build(self, model: str, family: Family | None) -> Candidate:
        """With "auto" as `model`, the linear model of that family."""
        settings = dict(self.options.settings)
        if self.task == "classification" and model in _WITH_FAMILY and model not in ("linear", "poisson"):
            settings.pop("family", None)
            model = "logistic" if model in ("auto", "glm") else model
        elif model == "auto":
            model = _MODEL_OF_FAMILY.get(family.name, "glm") if family else "glm"
            if model != "glm":
                settings.pop("family", None)
        spec = self.kind.model(model, self.task)
        if family and "family" not in spec.fixed:
            settings["family"] = family.name
        if isinstance(family, Tweedie) and family != Tweedie():
            settings["power"] = family.power
        settings = self._own_settings(model, settings) | settings
        label = f"{model} ({family.name})" if family and self.rival_families and "family" not in spec.fixed else None
        inputs = None if model == "ngrams" else self.without_text
        return Candidate(spec, spec.build(self.task, settings), label=label, inputs=inputs)

    def takes_the_settings(self, model: str) -> bool:
        given = {*self.options.settings, *self.options.search}
        return given <= {"family", *self.kind.model(model).setting_names(self.task)}

    def _own_settings(self, model: str, given: Settings) -> dict[str, Any]:
        """What the table and the other flags say to a model, beside --set."""
        request, schema, settings = self.request, self.schema, dict[str, Any]()
        if model in ("gam", "ngrams", "network") and (request.columns.reference or request.frequency_weights):
            flag = "--reference" if request.columns.reference else "--frequency-weights"
            raise InputError(f"{flag} is about a table of coefficients, which {model} does not have. Leave it out.")
        if model in ("gam", "ngrams", "network") and schema.sparse_width:
            raise InputError(f"{model} needs named columns, which a libsvm file lacks. Use --model auto or --model fm.")
        if request.frequency_weights:
            if "weight" not in schema.roles or model not in LINEAR:
                raise InputError(
                    "--frequency-weights says what --weight means to a GLM's standard errors. Leave it out."
                )
            settings["frequency_weights"] = True
        if model in LINEAR and "alpha" not in self.options.search:
            settings["alpha"] = "auto" if self._needs_penalty(given) else 0.0
        if model == "ngrams":
            if "text" in given or not schema.names_of("text"):
                raise InputError("ngrams needs a column of text. Name it with --text.")
            settings["text"] = schema.names_of("text")
        if model == "gam" and schema.names_of("date"):
            settings["dates"] = schema.names_of("date")
        if model == "gam" and request.terms:
            if "terms" in given:
                raise InputError("Terms are given twice. Use only --term.")
            settings["terms"] = [_with_own_names(term, schema) for term in request.terms]
        return settings

    @cached_property
    def _named_family(self) -> Family | None:
        options, given = self.options, {*self.options.settings, *self.options.search}
        named = self.kind.model(options.model).fixed if options.model in ("linear", "poisson") else options.settings
        if (name := str(named.get("family", "auto"))) != "auto":
            return as_family(name)
        if "theta" in given:
            return as_family("negative-binomial")
        return as_family("tweedie") if "power" in given else None

    def _check_target(self) -> None:
        name, settings = self.schema.target.name, self.options.settings
        if self.task != "classification":
            return
        if "exposure" in self.schema.roles:
            raise InputError(f"--exposure is for counts and amounts, but {name!r} holds classes. Leave it out.")
        if self.asked not in _WITH_FAMILY or self.request.estimator is not None:
            return
        if "link" in settings:
            raise InputError(f"A link needs numbers as the target, but {name!r} holds classes. Use 0 and 1.")
        if str(settings.get("family", "auto")).lower() not in FAMILIES_OF_CLASSES:
            raise InputError(f"{name!r} holds classes, which only the binomial family fits. Leave out family.")

    def _own(self) -> Candidate:
        from thetakit.kinds.table.own_estimator import own_spec

        schema, options = self.schema, self.options
        if options.settings or options.search or self.request.frequency_weights:
            raise InputError("Your own estimator takes its settings itself. Leave out --set, --search and the like.")
        spec = own_spec(self.request.estimator, has_exposure=self.family is not None)
        (task,) = spec.constructors
        if task != self.task:
            raise InputError(
                f"{spec.name} predicts numbers, but {schema.target.name!r} holds classes. Give a classifier."
            )
        return Candidate(spec, spec.build(task))

    def _needs_penalty(self, settings: Settings) -> bool:
        """A model asked for by name gets R's unpenalised fit, unless the table could hardly support one."""
        schema, options = self.schema, self.options
        if settings.get("firth"):
            return False
        if options.model == "auto" or settings.get("l1_ratio") or "l1_ratio" in options.search or schema.sparse_width:
            return True
        width = sum(max(1, len(column.levels) - 1) for column in schema.features)
        crowded = width > 50 and width > len(self.development) / 5
        return crowded or width > _MOST_UNPENALISED or len(schema.target.levels) > 2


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
