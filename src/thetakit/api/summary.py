"""A run's scores as `--json` prints them, and as people read them. The keys are promised to programs."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

from thetakit.core.wording import metric_value
from thetakit.evaluation.scores import Estimate, Scores
from thetakit.pipeline.kind import Kind
from thetakit.report.blocks import Block, Table, Text
from thetakit.report.notebook import Result
from thetakit.runs.codec import as_json
from thetakit.runs.record import SavedRun, Selection


def summarise(kind: Kind[Any, Any, Any], run: SavedRun[Any, Any], further_tables: Sequence[Table] = ()) -> Result:
    record, folds = run.record, run.record.cross_validated
    optional = {
        "selection": record.selection and _selection(record.selection),
        "steps": record.fit.steps,
        "repeat": record.fit.repeat or None,
        "threshold": record.decision.threshold,
        "cross_validated": folds and {"metric": folds.metric, **folds.score.as_json(), "rows": folds.samples},
        "latest": record.latest and asdict(record.latest) | {"metrics": _as_json(record.latest.metrics)},
        "grouping": record.grouping and {"by": record.grouping.by, "columns": record.grouping.columns},
    }
    values = as_json(
        {
            "model": record.model,
            "fit_seconds": record.fit_seconds,
            "rows": record.rows.named(),
            **scores_as_json(record.scores),
            "warnings": [warning.as_json() for warning in record.warnings],
            **{key: value for key, value in (optional | kind.summary(run)).items() if value is not None},
        }
    )
    return Result(values, [scores_block(record.scores, record.rows.test), *further_tables])


def scores_block(scores: Scores | None, samples: int) -> Block:
    if scores is None:
        return Text("No test samples were set aside, so there is no score.")
    groups = "" if scores.groups is None else f", with intervals from {scores.groups:,} {scores.groups_are}"
    caption = f"Scored on {samples:,} samples{groups}. Baseline: {scores.baseline_name}."
    if scores.bands is not None:
        held = metric_value("coverage", scores.bands.held.value)
        caption += f"\nThe {scores.bands.coverage:.0%} prediction intervals held {held} of the test values."
    return Table(*scores.table(), caption)


def scores_as_json(scores: Scores | None) -> dict[str, Any]:
    if scores is None:
        return {"metrics": {}, "baseline": {}}
    summary: dict[str, Any] = {
        "metrics": _as_json(scores.metrics),
        "headline": scores.headline,
        "baseline": scores.baseline,
        "baseline_name": scores.baseline_name,
    }
    if scores.baselines:
        rules = scores.baselines.items()
        summary["baselines"] = {rule: {name: it.value for name, it in own.items()} for rule, own in rules}
        summary["baseline_metrics"] = {rule: _as_json(own) for rule, own in rules}
    if scores.per_class:
        summary["positive"] = scores.positive
        summary["per_class"] = [
            {
                "label": row.label,
                "support": row.support,
                "precision": row.precision.as_json(),
                "recall": row.recall.as_json(),
                "f1": row.f1.as_json(),
            }
            for row in scores.per_class
        ]
    if scores.bands is not None:
        summary["bands"] = {"coverage": scores.bands.coverage, "held": scores.bands.held.as_json()}
    if scores.groups is not None:
        summary["groups"] = scores.groups
    if scores.with_leaks:
        summary["metrics_with_leaks"] = _as_json(scores.with_leaks)
    return summary


def _as_json(estimates: Mapping[str, Estimate]) -> dict[str, dict[str, float | str | None]]:
    return {name: estimate.as_json() for name, estimate in estimates.items()}


def _selection(selection: Selection) -> dict[str, Any]:
    return {
        "metric": selection.metric,
        "candidates": [asdict(trial) for trial in selection.trials],
        "best": selection.trials[selection.best].settings,
        "score": selection.score.value,
        "low": selection.score.low,
        "high": selection.score.high,
        "ties": [selection.trials[position].settings for position in selection.ties],
        "default": selection.default and selection.default.mean,
    }
