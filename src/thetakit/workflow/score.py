"""Scoring a file of predictions that any tool wrote."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from thetakit.core.checks import check_choice, check_number
from thetakit.core.errors import InputError, recorded_warnings
from thetakit.core.seeds import MAX_SEED
from thetakit.evaluation import scoring
from thetakit.io.tabular.cells import read_cells
from thetakit.io.tabular.predictions import Columns, read_predictions, read_weights
from thetakit.runs.folder import SavedRun, as_json
from thetakit.runs.output import check_output_file, replacing


def score(
    data: str | os.PathLike[str] | pd.DataFrame,
    *,
    truth: str,
    prediction: str | None = None,
    score: str | Sequence[str] = (),
    positive: Any = None,
    weight: str | None = None,
    task: str | None = None,
    report: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
    seed: int = 0,
    encoding: str | None = None,
    sheet: str | None = None,
) -> dict[str, Any]:
    """Metrics, intervals and baseline for a table of true values and predictions: what `thetakit score --json` prints.

    Every keyword is the flag of the same name. `score` is one column for two classes, or a list with one a class.
    """
    check_number("--seed", seed, at_least=0, at_most=MAX_SEED, whole=True)
    if task is not None:
        check_choice("--task", task, scoring.HEADLINES)
    if report is not None:
        check_output_file(Path(report), overwrite)
    columns = Columns(truth, prediction, [score] if isinstance(score, str) else list(score), weight)
    with recorded_warnings() as warnings:
        cells = _cells(data, encoding, sheet)
        found, weights = read_predictions(cells, columns, task, positive), read_weights(cells, columns)
        predictions = scoring.Predictions(found.predicted, found.scores, found.classes)
        scores = scoring.score(
            found.task,
            found.truth,
            predictions,
            training_targets=None,
            positive=found.positive,
            sample_weight=weights,
            seed=seed,
        )
    rows = {"train": 0, "validation": 0, "test": len(cells)}
    record = {"model": None, "fit_seconds": None, "task": found.task, "rows": rows, **scores, "warnings": warnings}
    if report is not None:
        from thetakit.report.page import write_report
        from thetakit.report.predictions import sections

        name = None if isinstance(data, pd.DataFrame) else Path(data).name
        test = {"truth": found.truth, **vars(predictions), "sample_weight": weights}
        with replacing(Path(report)) as draft:
            shown = SavedRun(record | {"model": "Predictions", "data_name": name}, evidence={"test": test})
            write_report(shown, draft, sections)
    return as_json(record)


def _cells(data: Any, encoding: str | None, sheet: str | None) -> pd.DataFrame:
    if not isinstance(data, pd.DataFrame):
        return read_cells(data, encoding=encoding, sheet=sheet, header=True)
    if encoding is not None or sheet is not None:
        raise InputError("encoding and sheet apply to a file, not to a DataFrame. Leave them out.")
    if data.empty or data.columns.has_duplicates:
        raise InputError("The DataFrame needs at least one row, and a different name for each column.")
    return data.rename(columns=str)
