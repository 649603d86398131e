"""The sections of the report on a file of predictions."""

import numpy as np

from thetakit.report import classification, curves
from thetakit.report.blocks import BLUE, GREY, Section, chart, new_axes
from thetakit.runs.folder import SavedRun

_MOST_POINTS = 1500


def sections(run: SavedRun) -> list[Section]:
    if run.record["task"] == "regression":
        return [_errors(run)]
    return [classification.confusion(run), classification.per_class(run), curves.ranking(run), curves.confidence(run)]


def _errors(run: SavedRun) -> Section:
    truth, predicted = run.evidence["test"]["truth"], run.evidence["test"]["predicted"]
    shown = np.random.default_rng(0).permutation(len(truth))[:_MOST_POINTS]
    against = new_axes("Predicted", "True")
    against.plot(predicted[shown], truth[shown], ".", color=BLUE, alpha=0.4, markeredgewidth=0)
    against.axline((predicted[0], predicted[0]), slope=1, color=GREY, linestyle=":")
    spread = new_axes("Predicted minus true", "Rows")
    spread.hist(predicted - truth, bins=40, color=BLUE)
    some = f" Shown: {len(shown):,} rows drawn at random." * (len(shown) < len(truth))
    return Section("Errors", [chart(against, f"A perfect prediction lies on the dotted line.{some}"), chart(spread)])
