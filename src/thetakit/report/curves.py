"""Sections on a classifier's scores, for any data kind: how they rank, and how far they can be believed."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.ticker import PercentFormatter

from thetakit.evaluation import calibration
from thetakit.evaluation.scoring_statistics import Predictions, Scorer, are_probabilities
from thetakit.metrics._labels import positive_code
from thetakit.metrics._ranking import Ranking
from thetakit.report.blocks import BLUE, GREY, ORANGE, Block, Chart, Section, Table, Text, chart, new_axes
from thetakit.runs.folder import SavedRun

_MOST_CLASSES = 10
_MOST_POINTS = 400
_LONGEST_NAME = 18
_COVERAGES = (1, 0.9, 0.75, 0.5)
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


def ranking(run: SavedRun) -> Section:
    """ROC and precision-recall curves of the positive class, or of each class against the rest."""
    title, scorer = "ROC and precision-recall", _scorer(run)
    if scorer is None:
        return Section(title, [])
    classes = scorer.outcomes.classes
    if scorer.positive is not None:
        codes = [code for code in [positive_code(classes, scorer.positive)] if code >= 0]
    else:
        f1 = [row["f1"]["value"] if row["support"] else np.inf for row in run.record["per_class"]]
        codes = sorted(np.argsort(np.array(f1, float), kind="stable")[:_MOST_CLASSES])
    curves = [curve for code in codes if (curve := _curve(scorer, code))]
    if not curves:
        return Section(title, [Text("The curves are undefined: they need samples inside a class and outside it.")])
    note = f"The class {curves[0].name} against the rest." if len(curves) == 1 else "Each class against the rest."
    if scorer.positive is None and len(classes) > _MOST_CLASSES:
        note += f" Shown: the {len(curves)} weakest of {len(classes):,}."
    in_use = None if scorer.positive is None else {name: one["value"] for name, one in run.record["metrics"].items()}
    note += " Lowering the threshold finds more positives, and lets in more false ones."
    return Section(title, [Text(note), _roc(curves, in_use), _precision_recall(curves, in_use)])


def confidence(run: SavedRun) -> Section:
    """The reliability chart, and accuracy against coverage for abstaining."""
    title, scorer = "Confidence", _scorer(run)
    if scorer is None or not are_probabilities(scorer.scores, scorer.truth.ndim == 2):
        return Section(title, [])
    weights, right = scorer.outcomes.weights, scorer.outcomes.accuracy().terms
    sureness = calibration.confidence(scorer.predictions)
    if scorer.truth.ndim == 2:
        each = None if weights is None else np.repeat(weights, scorer.truth.shape[1])
        bins = calibration.reliability(scorer.scores.ravel(), scorer.is_true.ravel(), each)
        titles = ("Stated probability of a label", "Share that have it")
    elif scorer.positive is not None and (code := positive_code(scorer.outcomes.classes, scorer.positive)) >= 0:
        bins = calibration.reliability(scorer.scores[:, code], scorer.is_true[:, code], weights)
        titles = (f"Stated probability of {_short(scorer.positive)}", "Share that are")
    else:
        bins, titles = calibration.reliability(sureness, right, weights), ("Stated confidence", "Share right")
    kept = calibration.coverage(sureness, right, weights)
    blocks: list[Block] = [_reliability(bins, titles), _coverage(kept), _abstaining(kept)]
    return Section(title, blocks)


def _scorer(run: SavedRun) -> Scorer | None:
    test = run.evidence.get("test")
    if test is None or test["probabilities"] is None or test["classes"] is None:
        return None
    predictions = Predictions(test["predicted"], test["probabilities"], test["classes"])
    return Scorer(test["truth"], predictions, run.record.get("positive"), test.get("sample_weight"))


def _curve(scorer: Scorer, code: int) -> _Curve | None:
    ranked = Ranking.of(scorer.is_true[:, code], scorer.scores[:, code], scorer.outcomes.weights, False)
    _, true, false = ranked.sweep()
    if not (true[-1] and false[-1]):
        return None
    recall, rate = true / true[-1], false / false[-1]
    # Points evenly spaced along the ROC curve.
    kept = np.unique((recall + rate).searchsorted(np.linspace(0, 2, _MOST_POINTS)))
    return _Curve(
        _short(scorer.outcomes.classes[code]),
        np.r_[0, recall[kept]],
        (true / (true + false))[np.r_[0, kept]],
        np.r_[0, rate[kept]],
        true[-1] / (true[-1] + false[-1]),
        {name: ranked.value(name) for name in ("roc_auc", "average_precision", "break_even_point")},
    )


def _short(label: object) -> str:
    text = str(label)
    return text if len(text) <= _LONGEST_NAME else text[: _LONGEST_NAME - 1] + "…"


def _unit_axes(xlabel: str, ylabel: str) -> Any:
    axes = new_axes(xlabel, ylabel, (4.8, 3.6))
    axes.set(xlim=_LIMITS, ylim=_LIMITS)
    axes.xaxis.set_major_formatter(PercentFormatter(1, 0))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    return axes


def _colours(count: int) -> list[Any]:
    return [BLUE] if count == 1 else [colormaps["tab10"](number) for number in range(count)]


def _finish(axes: Any, title: str, in_use: dict[str, Any] | None, x: str, y: str) -> None:
    if in_use and None not in (point := (in_use.get(x), in_use.get(y))):
        axes.plot(*point, "D", color=ORANGE, markersize=5, label="as predicted")
    axes.figure.legend(title=title, loc="outside right upper", fontsize=8, handlelength=1, alignment="left")


def _roc(curves: list[_Curve], in_use: dict[str, Any] | None) -> Chart:
    axes = _unit_axes("False positive rate", "Recall")
    axes.plot((0, 1), (0, 1), ":", color=GREY)
    for curve, colour in zip(curves, _colours(len(curves)), strict=True):
        label = f"{curve.areas['roc_auc']:.3f} {curve.name}"
        axes.plot(curve.false_positive_rate, curve.recall, color=colour, linewidth=1.3, label=label)
    _finish(axes, "ROC AUC", in_use, "false_positive_rate", "recall")
    return chart(axes, "The nearer the top left, the better. The dotted line is chance.")


def _precision_recall(curves: list[_Curve], in_use: dict[str, Any] | None) -> Chart:
    axes = _unit_axes("Recall", "Precision")
    for curve, colour in zip(curves, _colours(len(curves)), strict=True):
        label, even = f"{curve.areas['average_precision']:.3f} {curve.name}", curve.areas["break_even_point"]
        axes.plot(curve.recall, curve.precision, color=colour, linewidth=1.3, drawstyle="steps-pre", label=label)
        axes.plot(even, even, "o", color=colour, markeredgecolor="white", markersize=8, zorder=3)
    caption = "A dot marks the break-even point, where precision equals recall"
    if len(curves) == 1:
        axes.axhline(curves[0].share, linestyle=":", color=GREY)
        caption += f": {even:.1%}. The dotted line is chance"
    _finish(axes, "Avg. precision", in_use, "recall", "precision")
    return chart(axes, f"{caption}.")


def _reliability(bins: dict[str, Any], titles: tuple[str, str]) -> Chart:
    axes = _unit_axes(*titles)
    axes.plot((0, 1), (0, 1), ":", color=GREY)
    axes.vlines(bins["confidence"], bins["low"], bins["high"], color=BLUE, linewidth=1)
    axes.plot(bins["confidence"], bins["accuracy"], "o-", color=BLUE, markersize=4)
    gap = f"The mean gap is {100 * bins['error']:.1f} points; bars are 95% intervals."
    return chart(axes, f"Reliability: on the dotted line, a stated 80% comes true 80% of the time. {gap}")


def _coverage(kept: dict[str, Any]) -> Chart:
    axes = _unit_axes("Coverage: the share answered, most confident first", "Accuracy on those")
    axes.fill_between(kept["coverage"], kept["low"], kept["high"], color=BLUE, alpha=0.15, linewidth=0)
    axes.plot(kept["coverage"], kept["accuracy"], color=BLUE, marker="o" if len(kept["coverage"]) < 10 else None)
    axes.set_ylim(max(min(kept["accuracy"]) - 0.15, _LIMITS[0]), _LIMITS[1])
    return chart(axes, "What abstaining on the least confident samples would gain, with its 95% interval.")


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
