"""Tables: from a file to a run, and from a run to predictions and scores."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import pandas as pd

from thetakit import catalog
from thetakit.data.dataset import Dataset
from thetakit.data.schema import Schema
from thetakit.evaluation.calibration import Decision
from thetakit.io.tabular.batches import table_batches
from thetakit.io.tabular.table import ColumnOptions, to_dataset
from thetakit.runs.folder import SavedRun
from thetakit.workflow.held_out import prediction_table
from thetakit.workflow.options import TrainOptions
from thetakit.workflow.run import Run, predictions_of, score_dataset
from thetakit.workflow.saving import train_and_save
from thetakit.workflow.table_choice import check_support
from thetakit.workflow.table_evidence import add_coefficients, add_fit
from thetakit.workflow.table_job import baseline_scorer, open_like, table_job
from thetakit.workflow.table_regions import add_regions
from thetakit.workflow.training import fit_and_score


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

    `data` is a file, a folder of Parquet files or a DataFrame.
    Every keyword is the flag of the same name; `settings={...}` is `--set`,
    `search={...}` is `--search`, and `reference={"tension": "L"}` is `--reference`.
    """
    chosen = TrainOptions(**options)
    if chosen.model != "auto":
        catalog.find("table", chosen.model)
    roles = {"exposure": exposure, "offset": offset, "weight": weight, "group": group, "time": time}
    drop, keep, categorical = ([names] if isinstance(names, str) else names for names in (drop, keep, categorical))
    columns = ColumnOptions(
        target, {role: name for role, name in roles.items() if name}, drop, keep, categorical, reference or {}
    )

    def train() -> SavedRun:
        job = table_job(data, (encoding, sheet, header), columns, positive, chosen)
        trained = fit_and_score(job, chosen)
        shown = job.dataset.take(trained.split.test if len(trained.split.test) else trained.split.train)
        add_coefficients(trained.run, trained.estimator)
        _add_pictures(trained.run, trained.estimator, shown, trained.decision)
        return trained.run

    return train_and_save(data, chosen, train)


def predict(
    run: Run, data: Any, *, min_confidence: float | None = None, encoding: str | None = None, sheet: str | None = None
) -> Iterator[pd.DataFrame]:
    schema = _schema(run)
    for source in table_batches(data, encoding, sheet, _header(run)) or [
        open_like(data, encoding, sheet, _header(run))
    ]:
        dataset = to_dataset(source, schema, labelled=False)
        yield prediction_table(dataset.ids, predictions_of(run, dataset), min_confidence)


def evaluate(run: Run, data: Any, *, encoding: str | None = None, sheet: str | None = None) -> SavedRun:
    record, schema, source = run._saved.record, _schema(run), open_like(data, encoding, sheet, _header(run))
    dataset = to_dataset(source, schema, labelled=True)
    if family := getattr(run.estimator, "family_", None):
        check_support(family, dataset, source)
    preprocessing = record["preprocessing"]
    scorer = baseline_scorer(preprocessing["baseline"], record["options"]["seed"])
    scored = score_dataset(run, dataset, scorer, find_leaks=preprocessing["find_copies"])
    add_coefficients(scored, run.estimator)
    _add_pictures(scored, run.estimator, dataset, Decision(**record["decision"]))
    return scored


def _header(run: Run) -> bool | None:
    return run._saved.record["preprocessing"]["header"]


def _schema(run: Run) -> Schema:
    return Schema.from_json(run._saved.record["preprocessing"]["schema"])


def _add_pictures(run: SavedRun, estimator: Any, shown: Dataset, decision: Decision) -> None:
    add_fit(run, estimator, shown, decision)
    if run.record["task"] == "classification":
        add_regions(run, estimator, shown, decision)
