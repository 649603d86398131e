"""Scoring a file of predictions that any tool wrote."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from thetakit.api.summary import scores_as_json, scores_block
from thetakit.core.checks import check_choice, check_number
from thetakit.core.errors import recorded_warnings
from thetakit.core.seeds import MAX_SEED
from thetakit.data.columns import cell_error, to_labels
from thetakit.evaluation.class_statistics import ClassStatistics, usual_positive
from thetakit.evaluation.classes import ClassEvaluator
from thetakit.evaluation.evaluator import Evaluator
from thetakit.evaluation.numbers import NumberEvaluator
from thetakit.evaluation.prediction_file import Columns, PredictionFile, read_predictions, read_weights
from thetakit.evaluation.predictions import HeldOut, Predictions
from thetakit.evaluation.scores import Scores
from thetakit.io.options import TABLE_OPTIONS, ReadOptions
from thetakit.io.tabular.cells import find_column, read_cells
from thetakit.report.notebook import Result
from thetakit.runs.codec import as_json
from thetakit.runs.output import replacing, reserved_file
from thetakit.runs.record import RecordedWarning, RowCounts

_MOST_CONFUSION_CLASSES = 200


@dataclass(frozen=True, eq=False)
class ScoredFile:
    task: str
    held: HeldOut
    scores: Scores
    warnings: Sequence[RecordedWarning]

    def summary(self) -> Result:
        rows, warnings = RowCounts(0, 0, len(self.held)).named(), [warning.as_json() for warning in self.warnings]
        summary: dict[str, Any] = {"model": None, "fit_seconds": None, "task": self.task}
        summary |= {"rows": rows, "warnings": warnings}
        if self.scores.per_class:
            summary["labels"] = [row.label for row in self.scores.per_class]
        if self.task == "classification" and len(self.scores.per_class) <= _MOST_CONFUSION_CLASSES:
            summary["confusion"] = ClassStatistics(self.held).outcomes.confusion().tolist()
        return Result(as_json(summary | scores_as_json(self.scores)), [scores_block(self.scores, len(self.held))])


def score(
    data: str | os.PathLike[str] | pd.DataFrame,
    *,
    truth: str,
    prediction: str | None = None,
    score: str | Sequence[str] = (),
    positive: object = None,
    weight: str | None = None,
    group: str | None = None,
    task: str | None = None,
    report: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
    seed: int = 0,
    **reading: Any,
) -> Result:
    """Metrics, intervals and baseline for a table of true values and predictions: what `thetakit score --json` prints.

    Every keyword is the flag of the same name. `score` is one column for two classes, or a list with one a class.
    """
    check_number("--seed", seed, at_least=0, at_most=MAX_SEED, whole=True)
    if task is not None:
        check_choice("--task", task, ("classification", "multilabel", "regression"))
    options = ReadOptions.of(reading)
    options.refuse_all_but(TABLE_OPTIONS, "a file of predictions")
    if options.header is None and not isinstance(data, pd.DataFrame):
        options = replace(options, header=True)
    columns = Columns(truth, prediction, [score] if isinstance(score, str) else list(score), weight)
    with reserved_file(report, overwrite, inputs=[data]):
        with recorded_warnings() as warnings:
            cells = read_cells(data, options)
            found = read_predictions(cells, columns, task, positive)
            predictions = Predictions(found.predicted, found.scores, _classes(found))
            weights, groups = read_weights(cells, columns), _groups(cells, group)
            held = HeldOut(cells.index.to_numpy(), found.truth, predictions, weights=weights, groups=groups)
            scores = _evaluator(found, held).score(held, None, seed)
        scored = ScoredFile(found.task, held, scores, [RecordedWarning.from_json(warning) for warning in warnings])
        if report is not None:
            with replacing(Path(report)) as draft:
                _write_report(scored, None if isinstance(data, pd.DataFrame) else Path(data).name, draft)
    return scored.summary()


def _classes(found: PredictionFile) -> np.ndarray | None:
    if found.classes is None and found.task == "classification":
        return np.unique(np.concatenate([found.truth, found.predicted]))
    return found.classes


def _groups(cells: pd.DataFrame, name: str | None) -> np.ndarray | None:
    if name is None:
        return None
    column = cells[find_column(cells, name)]
    codes = np.asarray(to_labels(column).codes)
    if (codes < 0).any():
        raise cell_error(column, int(codes.argmin()), "names no group. Fill it in or remove the row.")
    return codes


def _evaluator(found: PredictionFile, held: HeldOut) -> Evaluator:
    if found.task == "regression":
        return NumberEvaluator()
    if found.task == "multilabel":
        return ClassEvaluator(multilabel=True)
    return ClassEvaluator(found.positive or usual_positive(held.truth, held.predictions.classes))


def _write_report(scored: ScoredFile, name: str | None, path: Path) -> None:
    from thetakit.report import classification, curves
    from thetakit.report.blocks import Section
    from thetakit.report.errors import errors
    from thetakit.report.page import Page, write_page
    from thetakit.report.verdict import how_good, verdict

    held, scores = scored.held, scored.scores

    def sections() -> list[Section]:
        if scored.task == "regression":
            return [errors(held)]
        by_class = [classification.confusion(held), classification.per_class(scores)]
        return [*by_class, curves.ranking(scores, held), curves.confidence(scores, held)]

    title = f"Predictions in {name}" if name else "Predictions"
    opening = [how_good(scores, len(held), samples_are="samples")]
    write_page(
        Page(title, [f"{len(held):,} samples"], opening, verdict(scores, len(held)), scored.warnings), sections, path
    )
