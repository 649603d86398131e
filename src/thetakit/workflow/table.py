"""Tables: from a file to a run, and from a run to predictions and scores."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from thetakit import catalog
from thetakit._runtime.errors import InputError, listing, warn
from thetakit._runtime.progress import say
from thetakit.data.dataset import Dataset, with_test_set
from thetakit.data.duplicates import row_copies
from thetakit.data.labels import known_class
from thetakit.data.schema import Schema
from thetakit.data.schema_checks import copies_are_telling, warn_of_giveaways
from thetakit.data.split import inseparable, split_dataset
from thetakit.evaluation.calibration import Decision
from thetakit.evaluation.scoring import Predictions, score
from thetakit.linear._families import Bernoulli, Family, Gaussian
from thetakit.readers.table import (
    ColumnOptions,
    Source,
    infer_schema,
    named_columns,
    open_table,
    target_cells,
    to_dataset,
)
from thetakit.runs.folder import SavedRun
from thetakit.workflow.held_out import Scorer, prediction_table
from thetakit.workflow.options import TrainOptions
from thetakit.workflow.run import Run, predictions_of, score_dataset
from thetakit.workflow.table_choice import check_support, choose_model, read_target
from thetakit.workflow.table_evidence import add_coefficients, add_fit
from thetakit.workflow.table_regions import add_regions
from thetakit.workflow.training import Job, fit_and_score, train_and_save


def train_table(
    data: Any,
    target: str | None = None,
    *,
    exposure: str | None = None,
    offset: str | None = None,
    weight: str | None = None,
    drop: Sequence[str] | str = (),
    keep: Sequence[str] | str = (),
    categorical: Sequence[str] | str = (),
    reference: Mapping[str, str] | None = None,
    positive: str | None = None,
    group: str | None = None,
    time: str | None = None,
    encoding: str | None = None,
    sheet: str | None = None,
    header: bool | None = None,
    **options: Any,
) -> Run:
    """Fit a model to a table, score it on held-out rows, and save the run with its report.

    `data` is a path or a DataFrame. Every keyword is the flag of the same name; `settings={...}` is `--set`,
    `search={...}` is `--search`, and `reference={"tension": "L"}` is `--reference`.
    """
    chosen = TrainOptions(**options)
    if chosen.model != "auto":
        catalog.find("table", chosen.model)
    roles = {"exposure": exposure, "offset": offset, "weight": weight, "group": group, "time": time}
    lists = ([names] if isinstance(names, str) else names for names in (drop, keep, categorical))
    columns = ColumnOptions(target, {role: name for role, name in roles.items() if name}, *lists, reference or {})

    def train() -> SavedRun:
        job = _job(data, (encoding, sheet, header), columns, positive, chosen)
        trained = fit_and_score(job, chosen)
        shown = job.dataset.take(trained.split.test if len(trained.split.test) else trained.split.train)
        add_coefficients(trained.run, trained.estimator)
        _add_pictures(trained.run, trained.estimator, shown, trained.decision)
        return trained.run

    return train_and_save(data, chosen, train)


def predict(
    run: Run, data: Any, *, min_confidence: float | None = None, encoding: str | None = None, sheet: str | None = None
) -> pd.DataFrame:
    dataset = to_dataset(_open_like(data, encoding, sheet, _header(run)), _schema(run), labelled=False)
    return prediction_table(dataset.ids, predictions_of(run, dataset), min_confidence)


def evaluate(run: Run, data: Any, *, encoding: str | None = None, sheet: str | None = None) -> SavedRun:
    record, schema, source = run._saved.record, _schema(run), _open_like(data, encoding, sheet, _header(run))
    dataset = to_dataset(source, schema, labelled=True)
    if family := getattr(run.estimator, "family_", None):
        check_support(family, dataset, source)
    preprocessing = record["preprocessing"]
    scorer = _scorer(preprocessing["baseline"], record["options"]["seed"])
    scored = score_dataset(run, dataset, scorer, find_leaks=preprocessing["find_copies"])
    add_coefficients(scored, run.estimator)
    _add_pictures(scored, run.estimator, dataset, Decision(**record["decision"]))
    return scored


def _open_like(data: Any, encoding: str | None, sheet: str | None, header: bool | None) -> Source:
    """What was said about the training file's header holds for other files too."""
    return open_table(data, encoding, sheet, header if isinstance(data, str | os.PathLike) else None)


def _header(run: Run) -> bool | None:
    return run._saved.record["preprocessing"]["header"]


def _schema(run: Run) -> Schema:
    return Schema.from_json(run._saved.record["preprocessing"]["schema"])


def _add_pictures(run: SavedRun, estimator: Any, shown: Dataset, decision: Decision) -> None:
    add_fit(run, estimator, shown, decision)
    if run.record["task"] == "classification":
        add_regions(run, estimator, shown, decision)


def _job(data: Any, reading: tuple[Any, ...], columns: ColumnOptions, positive: Any, options: TrainOptions) -> Job:
    source = open_table(data, *reading)
    cells = target_cells(source, columns.target)
    as_classes = positive is not None or cells.name in named_columns(source, columns.categorical)
    target = read_target(cells, options, as_classes=as_classes, has_exposure="exposure" in columns.roles)
    schema, inputs = infer_schema(source, target, columns)
    dataset = to_dataset(source, schema, labelled=True, training_inputs=inputs)
    _describe(schema, dataset)
    task = "classification" if target.kind == "category" else "regression"
    positive = None if positive is None else known_class(str(positive), target.levels)
    if task == "classification" and len(target.levels) > max(20, len(dataset) / 2):
        raise InputError(f"The target {target.name!r} differs in most rows ({listing(target.levels, 3)}). Is it an id?")

    find_copies = bool(schema.features) and copies_are_telling(dataset.inputs)
    parts = [(dataset, source)]
    if options.test is not None:
        test_source = _open_like(options.test, reading[0], None, reading[2])
        parts.append((to_dataset(test_source, schema, labelled=True), test_source))
        dataset = _joined(dataset, parts[1][0], schema)
    copies = row_copies(dataset.inputs) if find_copies else None
    # The test rows must not choose the family or the baseline, so they are set aside here as they will be later.
    split = split_dataset(
        dataset,
        inseparable(len(dataset), dataset.groups, copies),
        stratify=task == "classification",
        test_fraction=options.test_fraction,
        validation_fraction=0,
        seed=options.seed,
    )
    development = dataset.take(split.train)
    model, settings, family, reason = choose_model(schema, development, options)
    for part in parts if family else ():
        check_support(family, *part)
    if reason:
        say(f"Model: {model}, because {reason}")
    if schema.features:
        warn_of_giveaways(development.inputs, development.y)

    baseline = _baseline(development, family) if task == "regression" else None
    metric = "log_loss" if model == "logistic" else baseline and baseline["headline"]
    return Job(
        "table",
        task,
        model,
        catalog.build("table", model, task, settings),
        dataset,
        {"schema": schema.as_json(), "baseline": baseline, "find_copies": find_copies, "header": reading[2]},
        reason,
        copies,
        positive,
        calibrate=model != "logistic",
        metric=metric,
        scorer=_scorer(baseline, options.seed),
    )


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


def _describe(schema: Schema, dataset: Dataset) -> None:
    target = schema.target
    holds = f"the classes {listing(target.levels)}" if target.levels else "numbers"
    say(f"Read {len(dataset):,} rows. The target {target.name!r} holds {holds}.")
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


def _scorer(baseline: dict[str, Any] | None, seed: int) -> Scorer | None:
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
