"""Sections on a classifier's scores, for any data kind: how they rank, and how far they can be believed."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from thetakit.evaluation import calibration, thresholds
from thetakit.evaluation.class_statistics import ClassStatistics, are_probabilities
from thetakit.evaluation.decision import ThresholdRule
from thetakit.evaluation.predictions import HeldOut
from thetakit.evaluation.scores import Scores
from thetakit.metrics.statistics import Ranking, positive_code
from thetakit.report.blocks import Block, Chart, Section, Table, Text
from thetakit.report.charts import BLUE, COLOURS, GREY, ORANGE, chart, new_axes, percent_ticks
from thetakit.runs.record import SavedRun

_MOST_CLASSES = 10
_MOST_POINTS = 400
_COVERAGES = (1, 0.9, 0.75, 0.5)
_RECALLS = (0.5, 0.8, 0.9, 0.95, 0.99)
_LIMITS = (-0.02, 1.02)


@dataclass(frozen=True)
class _Curve:
    """One class against the rest, as the threshold falls."""

    name: str
    recall: np.ndarray
    precision: np.ndarray
    false_positive_rate: np.ndarray
    share: float
    areas: dict[str, float]


def ranking(scores: Scores | None, test: HeldOut | None) -> Section:
    """ROC and precision-recall curves of the positive class, or of each class against the rest."""
    title, statistics = "ROC and precision-recall", _statistics(scores, test)
    if statistics is None or scores is None:
        return Section(title, [])
    classes = statistics.outcomes.classes
    if statistics.positive is not None:
        codes = [code for code in [positive_code(classes, statistics.positive)] if code >= 0]
    else:
        f1 = [row.f1.value if row.support else np.inf for row in scores.per_class]
        codes = sorted(np.argsort(np.array(f1, float), kind="stable")[:_MOST_CLASSES])
    curves = [curve for code in codes if (curve := _curve(statistics, code))]
    if not curves:
        return Section(title, [Text("The curves are undefined: they need samples inside a class and outside it.")])
    note = f"The class {curves[0].name} against the rest." if len(curves) == 1 else "Each class against the rest."
    if statistics.positive is None and len(classes) > _MOST_CLASSES:
        note += f" Shown: the {len(curves)} weakest of {len(classes):,}."
    in_use = None if statistics.positive is None else {name: one.value for name, one in scores.metrics.items()}
    note += " Lowering the threshold finds more positives, and lets in more false ones."
    return Section(title, [Text(note), _roc(curves, in_use), _precision_recall(curves, in_use)])


def confidence(scores: Scores | None, test: HeldOut | None) -> Section:
    """The reliability chart, and accuracy against coverage for abstaining."""
    title, statistics = "Confidence", _statistics(scores, test)
    if statistics is None or not are_probabilities(statistics.scores, statistics.held.truth.ndim == 2):
        return Section(title, [])
    weights, right = statistics.outcomes.weights, statistics.outcomes.accuracy().terms
    sureness = statistics.held.predictions.confidence()
    if statistics.held.truth.ndim == 2:
        each = None if weights is None else np.repeat(weights, statistics.held.truth.shape[1])
        bins = calibration.reliability(statistics.scores.ravel(), statistics.is_true.ravel(), each)
        titles = ("Stated probability of a label", "Share that have it")
    elif (
        statistics.positive is not None
        and (code := positive_code(statistics.outcomes.classes, statistics.positive)) >= 0
    ):
        bins = calibration.reliability(statistics.scores[:, code], statistics.is_true[:, code], weights)
        titles = (f"Stated probability of {statistics.positive}", "Share that are")
    else:
        bins, titles = calibration.reliability(sureness, right, weights), ("Stated confidence", "Share right")
    kept = calibration.coverage(sureness, right, weights)
    blocks: list[Block] = [_reliability(bins, titles), _coverage(kept), _abstaining(kept)]
    return Section(title, blocks)


def false_alarms(run: SavedRun[Any, Any]) -> Section:
    """For a class to detect: what each recall costs."""
    title, scores, validation = "Recall against false alarms", run.record.scores, run.samples.out_of_fold
    test = _statistics(scores, run.samples.test)
    if test is None or validation is None or test.positive is None or test.held.truth.ndim == 2:
        return Section(title, [])
    code = positive_code(test.outcomes.classes, test.positive)
    weights = np.ones(len(test.held)) if test.held.weights is None else test.held.weights
    wanted = test.is_true[:, code]
    if code < 0 or not weights[wanted].any() or not weights[~wanted].any():
        return Section(title, [])
    rows, positives = [], thresholds.positives_in(validation.truth, test.positive)
    for recall in _RECALLS:
        rule = ThresholdRule("recall", recall)
        if positives < (needed := thresholds.positives_needed(rule)):
            rows.append([f"{recall:.0%}", f"needs {needed:,} positives", "", "", "", ""])
            continue
        threshold = thresholds.best_threshold(rule, validation, test.positive).value
        flagged = test.scores[:, code] >= threshold
        shares = [np.average(flagged[side], weights=weights[side]) for side in (wanted, ~wanted)]
        found, alarms = (f"{(flagged & side).sum():,} of {side.sum():,}" for side in (wanted, ~wanted))
        rows.append([f"{recall:.0%}", f"{threshold:.3g}", f"{shares[0]:.1%}", found, f"{shares[1]:.1%}", alarms])
    caption = (
        f"Each threshold was chosen on {positives:,} held-out training samples of {test.positive!r}, with a margin for "
        "new data. The other columns are what it does on the test set. To use one, give --threshold to predict or "
        "evaluate; there is no need to train again."
    )
    headings = ["Wanted recall", "Threshold", "Recall", "Found", "False positive rate", "False alarms"]
    return Section(title, [Table(headings, rows, caption)])


def _statistics(scores: Scores | None, test: HeldOut | None) -> ClassStatistics | None:
    if scores is None or test is None or test.predictions.probabilities is None or test.predictions.classes is None:
        return None
    return ClassStatistics(test, scores.positive)


def _curve(statistics: ClassStatistics, code: int) -> _Curve | None:
    ranked = Ranking.of(statistics.is_true[:, code], statistics.scores[:, code], statistics.outcomes.weights, False)
    _, true, false = ranked.sweep()
    if not (true[-1] and false[-1]):
        return None
    recall, rate = true / true[-1], false / false[-1]
    # Points evenly spaced along the ROC curve.
    kept = np.unique((recall + rate).searchsorted(np.linspace(0, 2, _MOST_POINTS)))
    return _Curve(
        str(statistics.outcomes.classes[code]),
        np.r_[0, recall[kept]],
        (true / (true + false))[np.r_[0, kept]],
        np.r_[0, rate[kept]],
        true[-1] / (true[-1] + false[-1]),
        {name: ranked.value(name) for name in ("roc_auc", "average_precision", "break_even_point")},
    )


def _unit_axes(xlabel: str, ylabel: str) -> Axes:
    axes = new_axes(xlabel, ylabel)
    axes.set(xlim=_LIMITS, ylim=_LIMITS)
    percent_ticks(axes.xaxis)
    percent_ticks(axes.yaxis)
    return axes


def _mark_threshold(axes: Axes, in_use: dict[str, Any] | None, x: str, y: str) -> None:
    if in_use and in_use.get(x) is not None and in_use.get(y) is not None:
        axes.plot(in_use[x], in_use[y], "D", color=ORANGE, markersize=5, label="as predicted")


def _roc(curves: list[_Curve], in_use: dict[str, Any] | None) -> Chart:
    axes = _unit_axes("False positive rate", "Recall")
    axes.plot((0, 1), (0, 1), ":", color=GREY)
    for curve, colour in zip(curves, COLOURS, strict=False):
        label = f"{curve.name} ({curve.areas['roc_auc']:.3f})"
        axes.plot(curve.false_positive_rate, curve.recall, color=colour, linewidth=1.3, label=label)
    _mark_threshold(axes, in_use, "false_positive_rate", "recall")
    return chart(axes, "roc", "The nearer the top left, the better. The dotted line is chance.", "Class (ROC AUC)")


def _precision_recall(curves: list[_Curve], in_use: dict[str, Any] | None) -> Chart:
    axes = _unit_axes("Recall", "Precision")
    for curve, colour in zip(curves, COLOURS, strict=False):
        label = f"{curve.name} ({curve.areas['average_precision']:.3f})"
        even = curve.areas["break_even_point"]
        axes.plot(curve.recall, curve.precision, color=colour, linewidth=1.3, drawstyle="steps-pre", label=label)
        axes.plot(even, even, "o", color=colour, markeredgecolor="white", markersize=8, zorder=3)
    caption = "A dot marks the break-even point, where precision equals recall"
    if len(curves) == 1:
        axes.axhline(curves[0].share, linestyle=":", color=GREY)
        caption += f": {even:.1%}. The dotted line is chance"
    _mark_threshold(axes, in_use, "recall", "precision")
    return chart(axes, "precision_recall", f"{caption}.", "Class (average precision)")


def _reliability(bins: dict[str, Any], titles: tuple[str, str]) -> Chart:
    axes = _unit_axes(*titles)
    axes.plot((0, 1), (0, 1), ":", color=GREY)
    axes.vlines(bins["confidence"], bins["low"], bins["high"], color=BLUE, alpha=0.5, linewidth=1)
    # A line between the points would claim something of the confidences that no sample has.
    areas = 8 + 50 * np.array(bins["count"]) / max(bins["count"])
    axes.scatter(bins["confidence"], bins["accuracy"], areas, color=BLUE, linewidths=0, zorder=3)
    caption = (
        "Reliability: on the dotted line, a stated 80% comes true 80% of the time. Larger points stand for more "
        f"samples, and bars are 95% intervals. The mean gap is {100 * bins['error']:.1f} points."
    )
    return chart(axes, "reliability", caption)


def _coverage(kept: dict[str, Any]) -> Chart:
    axes = _unit_axes("Coverage: the share answered, most confident first", "Accuracy on those")
    axes.fill_between(kept["coverage"], kept["low"], kept["high"], color=BLUE, alpha=0.15, linewidth=0)
    axes.plot(kept["coverage"], kept["accuracy"], color=BLUE, marker="o" if len(kept["coverage"]) < 10 else None)
    axes.set_ylim(max(min(kept["accuracy"]) - 0.15, _LIMITS[0]), _LIMITS[1])
    return chart(axes, "coverage", "What abstaining on the least confident samples would gain, with its 95% interval.")


def _abstaining(kept: dict[str, Any]) -> Table:
    rows = [
        [
            # Rounded down, so that the figure shown still answers every sample that it counts.
            f"{np.floor(kept['min_confidence'][at] * 1e4) / 1e4:.4f}",
            f"{kept['coverage'][at]:.0%}",
            f"{kept['accuracy'][at]:.1%}",
            f"{kept['low'][at]:.1%} to {kept['high'][at]:.1%}",
        ]
        for at in dict.fromkeys(np.searchsorted(kept["coverage"], np.array(_COVERAGES) - 1e-9))
    ]
    caption = "For a saved run, predict --min-confidence leaves a less confident prediction empty."
    return Table(["Least confidence", "Answered", "Accuracy on those", "95% interval"], rows, caption)
