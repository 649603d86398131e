"""From a table's cells to what the shared steps train on."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from thetakit import catalog
from thetakit.core.errors import InputError, listing, warn, warnings_to
from thetakit.core.memory import fits_in_memory, memory_bytes
from thetakit.core.progress import say
from thetakit.data.dataset import Dataset, with_test_set
from thetakit.data.duplicates import row_copies
from thetakit.data.labels import known_class
from thetakit.data.schema import Schema
from thetakit.data.schema_checks import copies_are_telling, warn_of_giveaways
from thetakit.data.split import inseparable, split_dataset
from thetakit.evaluation.scoring import Predictions, score
from thetakit.io.tabular.parquet import open_parquet
from thetakit.io.tabular.table import (
    ColumnOptions,
    Source,
    infer_schema,
    named_columns,
    open_table,
    refuse_text_options,
    target_cells,
    to_dataset,
)
from thetakit.linear._families import Bernoulli, Family, Gaussian
from thetakit.workflow.held_out import Scorer
from thetakit.workflow.options import TrainOptions
from thetakit.workflow.table_choice import check_support, choose_model, read_target
from thetakit.workflow.table_stream import Stream, obstacle
from thetakit.workflow.training import Job

# --encoding, --sheet and --header.
Reading = tuple[str | None, str | None, bool | None]


def table_job(data: Any, reading: Reading, columns: ColumnOptions, positive: Any, options: TrainOptions) -> Job:
    """A folder of Parquet files, or one large file, is streamed wherever the model and the options allow."""
    parquet, hindrance = open_parquet(data), obstacle(options, columns)
    if parquet and not hindrance and (Path(data).is_dir() or not fits_in_memory(parquet.bytes_in_memory)):
        refuse_text_options(parquet.name, reading[0] if options.test is None else None, *reading[1:])
        return _streamed_job(Stream(parquet, options), reading, columns, positive, options)
    if parquet and parquet.bytes_in_memory > memory_bytes() / 3:
        raise InputError(
            f"{parquet.name} would take {parquet.bytes_in_memory / 1e9:,.1f} GB of memory, several times over, because "
            f"{hindrance} needs every row at once. Without that, it is streamed."
        )
    return _job_in_memory(open_table(data, *reading), reading, columns, positive, options)


def open_like(data: Any, encoding: str | None, sheet: str | None, header: bool | None) -> Source:
    """What was said about the training file's header holds for other files too."""
    is_file = isinstance(data, str | os.PathLike) and not Path(data).is_dir()
    return open_table(data, encoding, sheet, header if is_file else None)


def _job_in_memory(
    source: Source, reading: Reading, columns: ColumnOptions, positive: Any, options: TrainOptions
) -> Job:
    schema, dataset = _read(source, columns, positive, options)
    find_copies = bool(schema.features) and copies_are_telling(dataset.inputs, len(dataset))
    parts = [(dataset, source)]
    if options.test is not None:
        parts.append(_given_test(options.test, reading, schema))
        dataset = _joined(dataset, parts[1][0], schema)
    copies = row_copies(dataset.inputs) if find_copies else None
    # The test rows must not choose the family or the baseline, so they are set aside here as they will be later.
    split = split_dataset(
        dataset,
        inseparable(len(dataset), dataset.groups, copies),
        stratify=schema.target.kind == "category",
        test_fraction=options.test_fraction,
        validation_fraction=0,
        seed=options.seed,
    )
    job, family = _chosen(schema, dataset.take(split.train), positive, options)
    if family:
        for part in parts:
            check_support(family, *part)
    preprocessing = job.preprocessing | {"find_copies": find_copies, "header": reading[2]}
    return replace(job, dataset=dataset, preprocessing=preprocessing, copies=copies)


def _streamed_job(
    stream: Stream, reading: Reading, columns: ColumnOptions, positive: Any, options: TrainOptions
) -> Job:
    """Its dataset is the sample of training rows, followed by every test row."""
    with warnings_to(stream.remark_on_sample):
        schema, sample = _read(stream.sample, columns, positive, options, "Sampled")
    job, family = _chosen(schema, stream.training_sample(schema, sample), positive, options)
    given = None if options.test is None else _given_test(options.test, reading, schema)
    if family and given:
        check_support(family, *given)
    test = stream.count(family, given and given[0]) or (given and to_dataset(given[1], stream.schema, labelled=True))
    dataset, copies = _joined(stream.pilot, test, stream.schema) if test else stream.pilot, None
    if stream.leaked.any():
        # Any training row serves to mark a test row as a copy.
        copies = np.arange(len(dataset))
        copies[len(stream.pilot) :][stream.leaked] = 0
    # A run would need 8 bytes a row to know its training rows again.
    preprocessing = job.preprocessing | {"schema": stream.schema.as_json(), "find_copies": False, "header": None}
    return replace(job, dataset=dataset, preprocessing=preprocessing, copies=copies, stream=stream)


def _read(
    source: Source, columns: ColumnOptions, positive: Any, options: TrainOptions, verb: str = "Read"
) -> tuple[Schema, Dataset]:
    cells = target_cells(source, columns.target)
    as_classes = positive is not None or cells.name in named_columns(source, columns.categorical)
    target = read_target(cells, options, as_classes=as_classes, has_exposure="exposure" in columns.roles)
    schema, inputs = infer_schema(source, target, columns)
    dataset = to_dataset(source, schema, labelled=True, training_inputs=inputs)
    _describe(schema, dataset, verb)
    if len(target.levels) > max(20, len(dataset) / 2):
        raise InputError(f"The target {target.name!r} differs in most rows ({listing(target.levels, 3)}). Is it an id?")
    return schema, dataset


def _given_test(data: Any, reading: Reading, schema: Schema) -> tuple[Dataset, Source]:
    source = open_like(data, reading[0], None, reading[2])
    return to_dataset(source, schema, labelled=True), source


def _chosen(schema: Schema, development: Dataset, positive: Any, options: TrainOptions) -> tuple[Job, Family | None]:
    """The model and the baseline that suit `development`."""
    task = "classification" if schema.target.kind == "category" else "regression"
    model, settings, family, reason = choose_model(schema, development, options)
    if reason:
        say(f"Model: {model}, because {reason}")
    if schema.features:
        warn_of_giveaways(development.inputs, development.y)
    baseline = _baseline(development, family) if task == "regression" else None
    job = Job(
        "table",
        task,
        model,
        catalog.build("table", model, task, settings),
        development,
        {"schema": schema.as_json(), "baseline": baseline},
        reason,
        positive=None if positive is None else known_class(str(positive), schema.target.levels),
        calibrate=model != "logistic",
        metric="log_loss" if model == "logistic" else (baseline or {}).get("headline"),
        scorer=baseline_scorer(baseline, options.seed),
    )
    return job, family


def _joined(training: Dataset, test: Dataset, schema: Schema) -> Dataset:
    # The given test rows are a group of their own, later than all others.
    groups = None if training.groups is None else np.full(len(test), -1)
    times = None if training.times is None else np.full(len(test), training.times.max())
    joined = with_test_set(training, replace(test, groups=groups, times=times))
    for column in schema.features:
        if column.kind == "category":
            joined.inputs[column.name] = column.in_order(joined.inputs[column.name])
    if schema.features:
        joined.inputs.index = joined.ids
    return joined


def _describe(schema: Schema, dataset: Dataset, verb: str) -> None:
    target = schema.target
    holds = f"the classes {listing(target.levels)}" if target.levels else "numbers"
    say(f"{verb} {len(dataset):,} rows. The target {target.name!r} holds {holds}.")
    if schema.sparse_width:
        say(f"  sparse features: {schema.sparse_width:,}")
    by_kind: dict[str, list[str]] = {}
    for column in schema.features:
        gaps = int(dataset.inputs[column.name].isna().sum())
        notes = [f"{len(column.levels):,} levels"] * bool(column.levels) + [f"{gaps:,} missing"] * bool(gaps)
        by_kind.setdefault(column.kind, []).append(column.name + f" ({', '.join(notes)})" * bool(notes))
        if gaps and column.kind == "category":
            message = f"{column.name!r} is missing in {gaps:,} of the rows; missing is a level of its own."
            warn("missing-values", message, column=column.name, count=gaps)
    by_kind["not an input"] = [f"{name} ({why})" for name, why in schema.ignored.items()]
    for kind, names in by_kind.items():
        if names:
            say(f"  {kind}: {', '.join(names[:30])}{f' and {len(names) - 30:,} more' * (len(names) > 30)}")


def _baseline(development: Dataset, family: Family | None) -> dict[str, Any]:
    """The constant that, with each row's offset, gives the training rows' mean."""
    y, weights = development.y, development.extras.get("sample_weight")
    if weights is not None and not weights.any():
        raise InputError("Every training row has a weight of zero. Check the column given to --weight.")
    offset = development.extras.get("offset", np.zeros(len(y)))
    logged = family is not None and not isinstance(family, Gaussian | Bernoulli)
    mean = np.average(y, weights=weights)
    constant = (
        mean / np.average(np.exp(offset), weights=weights) if logged else mean - np.average(offset, weights=weights)
    )
    headline = "poisson_deviance" if family and family.name == "poisson" else "rmse"
    return {"constant": float(constant), "multiplies": logged, "headline": headline}


def baseline_scorer(baseline: dict[str, Any] | None, seed: int) -> Scorer | None:
    if baseline is None:
        return None

    def scorer(samples: Dataset, predictions: Predictions, training: np.ndarray | None) -> dict[str, Any]:
        offset = samples.extras.get("offset", np.zeros(len(samples)))
        guess = baseline["constant"] * np.exp(offset) if baseline["multiplies"] else baseline["constant"] + offset
        name = "one rate for every row" if "offset" in samples.extras and baseline["multiplies"] else "always the mean"
        return score(
            "regression",
            samples.y,
            predictions,
            training_targets=training,
            sample_weight=samples.extras.get("sample_weight"),
            seed=seed,
            headline=baseline["headline"],
            baselines={name: Predictions(guess)},
        )

    return scorer
