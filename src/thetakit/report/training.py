"""Sections on how a model was trained, for any data kind."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from thetakit.core.wording import metric_title, metric_value, settings_text
from thetakit.report.blocks import Block, Section, Table, Text
from thetakit.report.charts import GREY, chart, new_axes, percent_ticks, whole_ticks
from thetakit.runs.record import RunRecord, Trial

_MOST_FOLDS_LISTED = 10


def learning_curves(record: RunRecord[Any]) -> Section:
    """One chart a quantity in the history, whose train_ and validation_ forms share it."""
    history = record.fit.history
    if not history:
        return Section("Learning curves", [])
    (x_name, x), *series = ((name, np.array(values, float)) for name, values in history.items())
    axes_of: dict[str, Axes] = {}
    for name, values in series:
        known = np.isfinite(values)
        part, _, quantity = name.partition("_") if name.startswith(("train_", "validation_")) else ("", "", name)
        if not known.any():
            continue
        if quantity not in axes_of:
            axes_of[quantity] = new_axes(metric_title(x_name), metric_title(quantity))
        marker = "o" if known.sum() <= 30 else None
        colour = "C1" if part == "validation" else "C0"
        axes_of[quantity].plot(x[known], values[known], colour, marker=marker, markersize=4, label=part)
    kept = record.fit.best_epoch if x_name == "epoch" else None
    for quantity, axes in axes_of.items():
        if kept is not None:
            axes.axvline(kept, color=GREY, linestyle=":", label="kept")
        if quantity == "accuracy":
            percent_ticks(axes.yaxis)
        if x_name == "alpha":
            axes.set_xscale("log")
        else:
            whole_ticks(axes.xaxis)
    return Section("Learning curves", [chart(axes, quantity) for quantity, axes in axes_of.items()])


def model_choice(record: RunRecord[Any]) -> Section:
    """Fold scores and the search table."""
    selection = record.selection
    if selection is None:
        return Section("Choosing the model", [])
    metric, trials = selection.metric, selection.trials
    folds = len(trials[0].scores) if selection.cross_validated else 0
    listed = folds if folds <= _MOST_FOLDS_LISTED else 0
    several_models = len({trial.label or trial.model for trial in trials}) > 1
    differ_in_rows = len({trial.scored for trial in trials}) > 1

    def row(trial: Trial, remark: str) -> list[str]:
        settings = settings_text(trial.settings)
        name = f"{trial.label or trial.model} {settings}".strip() if several_models else settings or "default settings"
        cells = [f"{name} ({remark})" if remark else name, _value(metric, trial.mean)]
        if differ_in_rows:
            cells.append(f"{trial.scored:,}")
        if not folds:
            return cells
        # A candidate that could not be fitted has no score for each fold.
        scores = list(trial.scores) if len(trial.scores) == folds else [np.nan] * folds
        return cells + [_value(metric, score) for score in (float(np.std(scores, ddof=1)), *scores[:listed])]

    remarks = dict.fromkeys(selection.ties, "tied")
    if len(trials) > 1:
        remarks[selection.best] = "tied, and taken as the first" if selection.ties else "chosen"
    rows = [row(trial, remarks.get(position, "")) for position, trial in enumerate(trials)]
    if selection.default is not None:
        rows.append(row(selection.default, "not searched"))
    headings = ["Model" if several_models else "Settings", metric_title(metric)]
    if differ_in_rows:
        headings.append("Samples scored")
    if folds:
        headings += ["Spread (s.d.)", *(f"Fold {number + 1}" for number in range(listed))]
    method = f"the mean of {folds} cross-validation folds" if folds else "on the validation set"
    if selection.own_folds:
        method = "on training samples that each model's own folds held out"
    sentences = [f"Scores are {method}; the test set chose nothing."]
    if selection.score.low is not None:
        sentences.append(f"The 95% interval of the chosen one is {selection.score.interval_text(metric)}.")
    if several_models:
        sentences.append(
            "Two models are compared on the samples that both held out, and the less simple one must lead clearly."
        )
    if selection.final == "refit":
        sentences.append("The final model was then refitted on everything but the test set.")
    elif selection.final == "average":
        sentences.append("The final model is the mean of the folds' parameters.")
    blocks: list[Block] = [Text(" ".join(sentences)), Table(headings, rows)]
    if selection.screened:
        screened = [
            [each.label or each.model, f"{each.sample:,}", _value(metric, each.mean)] for each in selection.screened
        ]
        caption = "Quick trials on a sample, which decided what was worth trying in full."
        blocks.append(Table(["Tried on a sample", "Samples", metric_title(metric)], screened, caption))
    return Section("Choosing the model", blocks)


def details(record: RunRecord[Any], own_facts: Mapping[str, object] | None = None) -> Section:
    """What is needed to repeat the run, with the kind's `own_facts`. A fact that is None is left out."""
    decision, repeat = record.decision, record.fit.repeat if record.options.time_budget else {}
    facts = {
        "Model": record.model,
        **(own_facts or {}),
        "Settings": settings_text({name: value for name, value in record.settings.items() if value not in (None, [])}),
        "Steps": record.fit.steps,
        "To repeat without a clock": " ".join(f"--set {name}={value}" for name, value in repeat.items()) or None,
        "Temperature": None if abs(decision.temperature - 1) < 0.005 else f"{decision.temperature:.3g}",
        "Threshold": None if decision.threshold is None else f"{decision.threshold:.4g}",
        "Kept on one side": record.grouping and f"samples that share {record.grouping}",
        "Seed": record.options.seed,
        "Versions": ", ".join(f"{name} {number}" for name, number in record.provenance.versions.items()),
    }
    return Section("Details", [Table([], [item for item in facts.items() if item[1] is not None], left=2)])


def _value(metric: str, score: float) -> str:
    return metric_value(metric, None if np.isnan(score) else score)
