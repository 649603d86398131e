"""Sections on predicted numbers, for any data kind."""

import numpy as np

from thetakit.evaluation.numbers import is_covered
from thetakit.evaluation.predictions import HeldOut
from thetakit.evaluation.scores import Scores
from thetakit.linear.summary import readable
from thetakit.report.blocks import Section, Table, Text
from thetakit.report.charts import BLUE, GREY, chart, new_axes

_MOST_POINTS = 1500
_FEWEST_FOR_THIRDS = 30


def errors(test: HeldOut | None) -> Section:
    if test is None:
        return Section("Errors", [])
    truth, predicted = test.truth, test.predictions.predicted
    shown = np.random.default_rng(0).permutation(len(truth))[:_MOST_POINTS]
    against = new_axes("Predicted", "True")
    against.plot(predicted[shown], truth[shown], ".", color=BLUE, alpha=0.4, markeredgewidth=0)
    against.axline((predicted[0], predicted[0]), slope=1, color=GREY, linestyle=":")
    spread = new_axes("Predicted minus true", "Samples")
    spread.hist(predicted - truth, bins=40, color=BLUE)
    caption = "A perfect prediction lies on the dotted line."
    if len(shown) < len(truth):
        caption += f" Shown: {len(shown):,} samples drawn at random."
    return Section("Errors", [chart(against, "true_and_predicted", caption), chart(spread, "errors")])


def prediction_intervals(scores: Scores | None, test: HeldOut | None) -> Section:
    """How many of the true values the intervals held, overall and in each third of the predictions."""
    if scores is None or scores.bands is None or test is None:
        return Section("Prediction intervals", [])
    predicted, covered = test.predictions.predicted, is_covered(test)
    widths = np.asarray(test.predictions.high) - np.asarray(test.predictions.low)
    order = np.argsort(predicted, kind="stable")
    parts = {"All": order}
    if len(order) >= _FEWEST_FOR_THIRDS:
        parts |= zip(("Lowest third", "Middle third", "Highest third"), np.array_split(order, 3), strict=True)
    rows = [
        (
            name,
            f"{covered[own].mean():.1%}",
            readable(np.median(widths[own]), 3),
            f"{readable(predicted[own[0]], 3)} to {readable(predicted[own[-1]], 3)}",
        )
        for name, own in parts.items()
    ]
    text = (
        f"Each prediction comes with an interval from low to high, which should hold {scores.bands.coverage:.0%} of "
        "the true values. Its width follows the errors that were made in validation at similar predictions. "
        "The table shows how the intervals did on the test samples."
    )
    table = Table(["Predictions", "Held", "Median width", "Their range"], rows)
    return Section("Prediction intervals", [Text(text), table])
