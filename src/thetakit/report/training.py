"""Sections on how a model was trained, for any data kind."""

from typing import Any

import numpy as np
from matplotlib.ticker import MaxNLocator, PercentFormatter

from thetakit.core.wording import metric_title, metric_value, settings_text
from thetakit.report.blocks import GREY, Block, Section, Table, Text, chart, new_axes
from thetakit.runs.folder import SavedRun

_MOST_FOLDS_LISTED = 10


def learning_curves(run: SavedRun) -> Section:
    """One chart a quantity in the history, whose train_ and validation_ forms share it."""
    history = run.record.get("history") or {}
    if not history:
        return Section("Learning curves", [])
    (x_name, x), *series = ((name, np.array(values, float)) for name, values in history.items())
    axes_of: dict[str, Any] = {}
    for name, values in series:
        known = np.isfinite(values)
        part, _, quantity = name.partition("_") if name.startswith(("train_", "validation_")) else ("", "", name)
        if not known.any():
            continue
        if quantity not in axes_of:
            axes_of[quantity] = new_axes(metric_title(x_name), metric_title(quantity))
        marker = "o" if known.sum() <= 30 else None
        colour = "C1" if part == "validation" else "C0"
        axes_of[quantity].plot(x[known], values[known], colour, marker=marker, markersize=4, label=part or quantity)
    kept = run.state.get("best_epoch_") if x_name == "epoch" else None
    for quantity, axes in axes_of.items():
        if kept is not None:
            # A model with a machine for each class shows the first.
            axes.axvline(np.ravel(kept)[0], color=GREY, linestyle=":", label="kept")
        if quantity == "accuracy":
            axes.yaxis.set_major_formatter(PercentFormatter(1))
        if x_name == "alpha":
            axes.set_xscale("log")
            axes.xaxis.set_major_formatter("{x:g}")
            axes.minorticks_off()
        else:
            axes.xaxis.set_major_locator(MaxNLocator(8, integer=True))
        axes.legend()
    return Section("Learning curves", [chart(axes) for axes in axes_of.values()])


def model_choice(run: SavedRun) -> Section:
    """Fold scores and the search table."""
    selection = run.record.get("selection")
    if not selection:
        return Section("Choosing the model", [])
    metric, options = selection["metric"], run.record["options"]
    folds = len(selection["candidates"][0]["scores"]) if options["cv"] else 0
    listed = folds if folds <= _MOST_FOLDS_LISTED else 0
    rows = []
    for candidate in selection["candidates"]:
        scores = candidate["scores"]
        chosen = " (chosen)" if candidate["settings"] and candidate["settings"] == selection["best"] else ""
        row = [(settings_text(candidate["settings"]) or "as given") + chosen, metric_value(metric, candidate["mean"])]
        if folds:
            row.append("" if None in scores else metric_value(metric, float(np.std(scores, ddof=1))))
        rows.append(row + [metric_value(metric, score) for score in scores[:listed]])
    headings = ["Settings", metric_title(metric), *["Spread (s.d.)"] * bool(folds)]
    headings += [f"Fold {number + 1}" for number in range(listed)]
    method = f"the mean of {folds} cross-validation folds" if folds else "on the validation set"
    final = {
        "refit": "The final model was then refitted on everything but the test set.",
        "average": "The final model is the mean of the folds' parameters.",
    }.get(options["final"] or ("refit" if folds else ""), "")
    note = Text(f"Scores are {method}; the test set chose nothing. {final}")
    return Section("Choosing the model", [note, Table(headings, rows)])


def details(run: SavedRun) -> Section:
    """What is needed to repeat the run."""
    record = run.record
    decision = record["decision"]
    repeat = (record["options"]["time_budget"] and record.get("repeat")) or {}
    facts = {
        "Model": record["model"],
        "Settings": settings_text({name: value for name, value in record["settings"].items() if value is not None}),
        "Augmentation": record.get("augmentation"),
        "Steps": record.get("steps"),
        "To repeat without a clock": " ".join(f"--set {name}={value}" for name, value in repeat.items()) or None,
        "Temperature": None if decision["temperature"] == 1 else f"{decision['temperature']:.3g}",
        "Threshold": None if decision["threshold"] is None else f"{decision['threshold']:.4g}",
        "Seed": record["options"]["seed"],
        "Versions": ", ".join(f"{name} {number}" for name, number in record["versions"].items()),
    }
    blocks: list[Block] = [Table([], [item for item in facts.items() if item[1] is not None], left=2)]
    return Section("Details", blocks)
