"""From a table's cells to a job."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from thetakit.core.errors import InputError, listing, warn, warnings_to
from thetakit.core.memory import fits_in_memory, memory_bytes
from thetakit.core.progress import say
from thetakit.data.dataset import Dataset, Grouping, with_test_set
from thetakit.data.groups import check_test_groups
from thetakit.data.labels import known_class
from thetakit.data.schema import Schema
from thetakit.data.schema_checks import warn_of_giveaways
from thetakit.data.schema_inference import infer_column
from thetakit.data.split import Split
from thetakit.evaluation.classes import ClassEvaluator
from thetakit.evaluation.evaluator import Evaluator
from thetakit.io.tabular.cells import refuse_text_options, with_options
from thetakit.io.tabular.parquet import ParquetTable, open_parquet
from thetakit.io.tabular.table import (
    ColumnOptions,
    Source,
    infer_schema,
    named_columns,
    read_like,
    read_table,
    target_cells,
    to_dataset,
)
from thetakit.kinds.table import copies
from thetakit.kinds.table.choice import LINEAR, TableModels, can_read_text
from thetakit.kinds.table.effects import correlated_in, effect_table
from thetakit.kinds.table.findings import with_coefficients, with_pictures
from thetakit.kinds.table.groups import labelled_rows, with_training_groups, without_no_groups
from thetakit.kinds.table.models import GLMS
from thetakit.kinds.table.record import TableArtefacts, TableDetails, TableRequest
from thetakit.kinds.table.scoring import TargetEvaluator, fit_baseline
from thetakit.kinds.table.stream import TableStream, why_not_streamable
from thetakit.kinds.table.target import check_support, read_target, task_of
from thetakit.kinds.table.validation import Validation
from thetakit.linear.families import Family, Gaussian
from thetakit.pipeline.job import Candidate, Job, Plan, Trained
from thetakit.pipeline.kind import Kind
from thetakit.pipeline.options import TrainOptions

_MOST_NAMED = 30
_LEAST_DATED = 0.9


@dataclass(eq=False, kw_only=True)
class TableJob(Job[TableDetails, TableArtefacts]):
    kind: Kind[Any, Any, Any]
    request: TableRequest
    options: TrainOptions
    details: TableDetails
    # Each file's rows beside its cells, for messages that name a row.
    files: list[tuple[Dataset, Source]]
    # A streamed job has had to choose its model already.
    validation: Validation | None = None

    def plan(self, split: Split) -> Plan[TableDetails, TableArtefacts]:
        schema, development = self.details.schema, self.dataset.take(split.development)
        texts = schema.names_of("text")
        if self.validation is None:
            without_text = self.dataset.inputs.drop(columns=texts) if texts else None
            models = TableModels(self.kind, schema, development, self.request, self.options, without_text)
            self.validation = Validation(models)
        validation, family = self.validation, self.validation.models.family
        if family:
            for dataset, source in self.files:
                check_support(family, dataset, source)
        if schema.features:
            warn_of_giveaways(development.inputs.drop(columns=texts), development.y)
        details, evaluator = self._scoring(development, family)
        if validation.weighs_families and evaluator.selection_metric == "rmse":
            # Halfway between the squared error and the gamma deviance, it favours neither family.
            evaluator.selection_metric = "poisson_deviance"
        digests = copies.input_digests(development) if schema.ignored or self.stream else None
        artefacts = TableArtefacts(
            input_digests=None if digests is None else np.unique(digests),
            training_levels=None if self.stream else _levels_in(development, schema),
        )
        plan = Plan([validation.first], evaluator, details, artefacts)
        if (own := self.request.estimator) is not None:
            return replace(plan, recorded_settings={"estimator": " ".join(repr(own).split())}, saves_model=False)
        if validation.has_choices:
            own_folds = validation.uses_own_folds
            return replace(
                plan, challenge=validation.challenge, own_folds=own_folds, folds=None if own_folds else validation.folds
            )
        if reason := validation.reason_for(validation.first):
            say(f"Model: {validation.first.name}, because {reason}")
        return plan

    def narrowed(
        self, plan: Plan[TableDetails, TableArtefacts], winner: Candidate
    ) -> Plan[TableDetails, TableArtefacts]:
        assert self.validation is not None
        family = self.validation.family_of(winner)
        if family != self.validation.models.family and isinstance(family, Gaussian):
            # It may predict zero, where the usual family's deviance is not defined.
            details, evaluator = self._scoring(self.validation.models.development, family)
            plan = replace(plan, details=details, evaluator=evaluator)
        return replace(plan, candidates=[replace(winner, reason=self.validation.reason_for(winner), label=None)])

    def dates(self) -> tuple[str, np.ndarray] | None:
        """Of several dates, such as a birth and a purchase, the latest is when the row came about."""
        if not (names := self.details.schema.names_of("date")):
            return None
        dates = self.dataset.inputs[names]
        dates = dates.loc[:, dates.notna().mean() >= _LEAST_DATED]
        return (name := str(dates.median().idxmax()), dates[name].to_numpy()) if dates.shape[1] else None

    def finish(self, trained: Trained[TableDetails, TableArtefacts]) -> tuple[TableDetails, TableArtefacts]:
        split, run = trained.split, trained.run
        # The coefficients are for the class that was asked for or scored. Without one they are for the second, as in R.
        is_named = self.request.positive is not None or run.record.scores is not None
        model, dataset = trained.model, trained.dataset
        flipped = is_named and model.classifies and model.classes[:-1] == [model.decision.positive]
        learnt = dataset.take(trained.learnt)
        details = replace(run.record.details, correlated=correlated_in(model, learnt))
        artefacts = replace(run.artefacts, effects=effect_table(model, details, learnt, flipped, not self.stream))
        details, artefacts = with_coefficients(details, artefacts, model, flipped)
        shown = dataset.take(split.test if len(split.test) else split.train)
        return details, with_pictures(artefacts, model, details, shown)

    def _scoring(self, development: Dataset, family: Family | None) -> tuple[TableDetails, Evaluator]:
        options, asked = self.options, self.request.positive
        if self.task == "regression":
            evaluator = TargetEvaluator(baseline := fit_baseline(development, family))
            # Whoever names a GLM, or brings an estimator, gets its own predictions.
            is_textbook = options.model in GLMS or self.request.estimator is not None
            evaluator.keeps_sign = not is_textbook and development.y.min() >= 0
            return replace(self.details, baseline=baseline), evaluator
        positive = None if asked is None else known_class(str(asked), self.details.schema.target.levels)
        by_likelihood = (
            options.model in ("auto", "gam", "network", "ngrams", *LINEAR) and self.request.estimator is None
        )
        metric = "log_loss" if by_likelihood else "accuracy"
        return self.details, ClassEvaluator.for_training(development.y, positive, options.threshold_rule, metric)


def read_job(data: Any, request: TableRequest, options: TrainOptions, kind: Kind[Any, Any, Any]) -> TableJob:
    """A folder of Parquet files, or one large file, is streamed wherever the model and the options allow."""
    parquet, hindrance = open_parquet(data), why_not_streamable(request, options)
    if parquet and not hindrance and (Path(data).is_dir() or not fits_in_memory(parquet.bytes_in_memory)):
        return _streamed_job(parquet, request, options, kind)
    if parquet and parquet.bytes_in_memory > memory_bytes() / 3:
        raise InputError(
            f"{parquet.name} would take {parquet.bytes_in_memory / 1e9:,.1f} GB of memory, several times over, because "
            f"{hindrance} needs every row at once. Without that, it is streamed."
        )
    source = read_table(data, options.reading)
    request = replace(request, columns=replace(request.columns, finds_text=can_read_text(request, options)))
    schema, dataset = _read(source, request, options, kind)
    digests, details = copies.identify(source, schema, dataset)
    files, copied, finds_copies = [(dataset, source)], digests, details.finds_copies
    if options.test is not None:
        test, test_source = _given_test(options, schema, dataset.grouping)
        files.append((test, test_source))
        test_digests = copies.digests_of(test_source, details, test)
        finds_copies = copies.are_copies(np.isin(test_digests, digests), details)
        digests = copied = np.concatenate([digests, test_digests])
        dataset = _joined(dataset, test, schema)
        by_inputs = None if copies.has_every_column(test_source, schema) else copies.input_digests(dataset)
        if by_inputs is not None:
            copied = by_inputs
    return TableJob(
        task=task_of(schema),
        dataset=dataset,
        copies=pd.factorize(copied)[0] if finds_copies else None,
        digests=digests,
        kind=kind,
        request=request,
        options=options,
        details=details,
        files=files,
    )


def _streamed_job(
    table: ParquetTable, request: TableRequest, options: TrainOptions, kind: Kind[Any, Any, Any]
) -> TableJob:
    """Its dataset is the sample of training rows, followed by every test row."""
    # A --test file may be text.
    refuse_text_options(
        table.name, options.reading if options.test is None else replace(options.reading, encoding=None)
    )
    stream = TableStream(table, options)
    with warnings_to(stream.remark_on_sample):
        schema, sample = _read(
            with_options(stream.sample, options.reading), request, options, kind, stream.share_sampled
        )
    given = None if options.test is None else _given_test(options, schema, sample.grouping)
    development = stream.training_sample(schema, sample, given and given[0])
    validation = Validation(TableModels(kind, schema, development, request, options), streamed=True)
    family = validation.models.family
    if family and given:
        check_support(family, *given)
    test = stream.count(family) or (given and labelled_rows(given[1], stream.schema, sample.grouping))
    return TableJob(
        task=task_of(schema),
        dataset=_joined(stream.pilot, test, stream.schema) if test else stream.pilot,
        stream=stream,
        test_is_drawn=True,
        kind=kind,
        request=request,
        options=options,
        details=TableDetails(stream.schema, knows_every_row=stream.share_sampled == 1),
        files=[],
        validation=validation,
    )


def _read(
    source: Source,
    request: TableRequest,
    options: TrainOptions,
    kind: Kind[Any, Any, Any],
    share_sampled: float | None = None,
) -> tuple[Schema, Dataset]:
    """`share_sampled` is given where `source` is the sample of a streamed table."""
    columns = _with_date_as_input(source, request, options)
    cells = target_cells(source, columns.target)
    as_classes = request.positive is not None or cells.name in named_columns(source, columns.categorical)
    target = read_target(cells, kind, request, options, as_classes=as_classes)
    schema, inputs = infer_schema(source, target, without_no_groups(columns), options.reading)
    dataset = to_dataset(source, schema, labelled=True, training_inputs=inputs)
    schema, dataset = with_training_groups(source, schema, dataset, columns, share_sampled or 1)
    _describe(schema, dataset, "Read" if share_sampled is None else "Sampled")
    if len(target.levels) > max(20, len(dataset) / 2):
        raise InputError(f"The target {target.name!r} differs in most rows ({listing(target.levels, 3)}). Is it an id?")
    return schema, dataset


def _with_date_as_input(source: Source, request: TableRequest, options: TrainOptions) -> ColumnOptions:
    """The additive model reads the weekday, the season and the trend from a date, so --time leaves it an input."""
    columns = request.columns
    may_be_additive = options.model in ("auto", "gam") and request.estimator is None
    if "time" not in columns.roles or not may_be_additive or not isinstance(source, pd.DataFrame):
        return columns
    (name, *_) = named_columns(source, [columns.roles["time"]])
    if name in named_columns(source, columns.drop) or infer_column(source[name]).kind != "date":
        return columns
    return replace(columns, keep=(*columns.keep, name))


def _given_test(options: TrainOptions, schema: Schema, grouping: Grouping | None) -> tuple[Dataset, Source]:
    source = read_like(options.test, schema, replace(options.reading, sheet=None, header=None, missing=()))
    test = labelled_rows(source, schema, grouping)
    check_test_groups(test, grouping)
    return test, source


def _joined(training: Dataset, test: Dataset, schema: Schema) -> Dataset:
    # Test rows without times of their own count as later than all others.
    if training.times is not None and test.times is None:
        test = replace(test, times=np.full(len(test), training.times.max()))
    joined = with_test_set(training, test)
    for column in schema.features:
        if column.kind in ("category", "text"):
            joined.inputs[column.name] = column.in_order(joined.inputs[column.name])
    if schema.features:
        joined.inputs.index = joined.ids
    return joined


def _levels_in(development: Dataset, schema: Schema) -> dict[str, np.ndarray]:
    inputs = development.inputs
    return {name: np.asarray(inputs[name].dropna().unique(), object) for name in schema.names_of("category")}


def _describe(schema: Schema, dataset: Dataset, verb: str) -> None:
    target = schema.target
    holds = f"the classes {listing(target.levels)}" if target.levels else "numbers"
    if target.levels and len(target.levels) <= 8 and verb == "Read":
        counts = pd.Series(dataset.y).value_counts()
        holds = "the classes " + ", ".join(f"{level!r} ({counts.get(level, 0):,})" for level in target.levels)
    say(f"{verb} {len(dataset):,} rows. The target {target.name!r} holds {holds}.")
    if schema.sparse_width:
        say(f"  sparse features: {schema.sparse_width:,}")
    by_kind: dict[str, list[str]] = {}
    missing_counts = dataset.inputs.isna().sum() if schema.features else {}
    for column in schema.features:
        missing, notes = int(missing_counts[column.name]), []
        if column.levels:
            notes.append(f"{len(column.levels):,} levels")
        if missing:
            notes.append(f"{missing:,} missing")
        by_kind.setdefault(column.kind, []).append(f"{column.name} ({', '.join(notes)})" if notes else column.name)
        if missing and column.kind == "category":
            message = f"{column.name!r} is missing in {missing:,} of the rows; missing is a level of its own."
            warn("missing-values", message, column=column.name, count=missing)
    by_kind["not an input"] = [f"{name} ({why})" for name, why in schema.ignored.items()]
    for kind, names in by_kind.items():
        if names:
            rest = f" and {len(names) - _MOST_NAMED:,} more" if len(names) > _MOST_NAMED else ""
            say(f"  {kind}: {', '.join(names[:_MOST_NAMED])}{rest}")
