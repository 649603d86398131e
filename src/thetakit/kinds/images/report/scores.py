"""Sections that break a score down: by a column of the label table, and by the number of labels."""

import numpy as np

from thetakit.core.wording import metric_title, metric_value
from thetakit.kinds.images.review.record import Review
from thetakit.report.blocks import Section, Table, Text
from thetakit.report.charts import BLUE, chart, new_axes, percent_ticks
from thetakit.vision.learning_curve import LearningCurve

# A fall of less than this share of the error is not worth twice the labels.
_NEGLIGIBLE_FALL = 0.1
_NEGLIGIBLE_ERROR = 0.01


def slice_tables(review: Review) -> list[Table]:
    tables = []
    for column, slices in (review.slices or {}).items():
        headings = [column, "Pictures"]
        for name in slices[0].metrics:
            headings += [metric_title(name), "95% interval"]
        rows = []
        for one in slices:
            row = [one.value, f"{one.pictures:,}"]
            for name, estimate in one.metrics.items():
                row += [
                    metric_value(name, estimate.value),
                    "" if estimate.low is None else estimate.interval_text(name),
                ]
            rows.append(row)
        tables.append(Table(headings, rows))
    return tables


def by_column(review: Review) -> Section:
    title, tables = "Scores by column", slice_tables(review)
    if not tables:
        return Section(title, [])
    note = "The test pictures, divided by columns of your label table. Where intervals overlap, a gap may be chance."
    return Section(title, [Text(note), *tables])


def more_labels(curve: LearningCurve | None, regression: bool) -> Section:
    title = "Would more labels help?"
    if curve is None:
        return Section(title, [])
    axes = new_axes("Labelled pictures", "Mean absolute error" if regression else "Share of mistakes")
    errors, reach = np.array(curve.errors), 1.96 * np.array(curve.standard_errors)
    axes.fill_between(curve.labels, (errors - reach).clip(0), errors + reach, color=BLUE, alpha=0.15, linewidth=0)
    axes.plot(curve.labels, errors, "o-", color=BLUE, markersize=4)
    axes.set_xscale("log")
    axes.set_xticks(curve.labels, [f"{count:,}" for count in curve.labels])
    axes.minorticks_off()
    axes.set_ylim(0, max(axes.get_ylim()[1], 0 if regression else 0.05))
    if not regression:
        percent_ticks(axes.yaxis)
    caption = (
        "A quick linear fit to the backbone's vectors, cross-validated on the training pictures, with its 95% "
        "interval. It is not the model itself, so read its slope and not its level."
    )
    return Section(title, [Text(_reading(curve, regression)), chart(axes, "more_labels", caption)])


def _reading(curve: LearningCurve, regression: bool) -> str:
    before, now = (metric_value("mae" if regression else "accuracy", curve.errors[point]) for point in (-3, -1))
    change = f"From {curve.labels[-3]:,} labels to {curve.labels[-1]:,}, the error went from {before} to {now}."
    if not regression and curve.errors[-1] < _NEGLIGIBLE_ERROR:
        return f"Hardly, since there are few mistakes left to mend. {change}"
    if curve.still_falling:
        return f"Probably. {change} The command thetakit label picks the pictures to label next."
    if curve.largest_likely_fall < _NEGLIGIBLE_FALL * curve.errors[-1]:
        return f"Not much. {change}"
    return f"These labels are too few to tell. {change} That may be chance."
