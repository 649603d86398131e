"""A section on predicted numbers, for any data kind."""

import numpy as np

from thetakit.evaluation.predictions import HeldOut
from thetakit.report.blocks import BLUE, GREY, Section, chart, new_axes

_MOST_POINTS = 1500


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
    return Section("Errors", [chart(against, caption), chart(spread)])
