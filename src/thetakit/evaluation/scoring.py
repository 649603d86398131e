"""Every metric that suits a task, with its interval, the baseline beside it, and the reasons to doubt it."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from thetakit.core.errors import listing, unknown_name, warn
from thetakit.evaluation.comparison import paired_test
from thetakit.evaluation.scoring_statistics import (
    TOP_K,
    Predictions,
    Scorer,
    are_probabilities,
    choose_positive,
    higher_is_better,
)
from thetakit.metrics._counts import CountRatio, Outcomes
from thetakit.metrics._intervals import ends
from thetakit.metrics._labels import encode, positive_code
from thetakit.metrics._statistic import Sampling, Statistic, effective_size

__all__ = ["HEADLINES", "Predictions", "choose_positive", "higher_is_better", "point_score", "score"]

HEADLINES = {"classification": "accuracy", "multilabel": "f1", "regression": "rmse"}
MOST_CONFUSION_CLASSES = 200
_FEWEST_SAMPLES = 50
_FEWEST_POSITIVES = 10
_WIDEST_INTERVAL = 0.15


def point_score(
    metric_name: str,
    truth: np.ndarray,
    predictions: Predictions,
    *,
    positive: Any = None,
    sample_weight: np.ndarray | None = None,
) -> float:
    """One metric without its interval. NaN, with a warning, where it is undefined."""
    if positive is None and predictions.classes is not None and np.ndim(truth) == 1:
        positive = choose_positive(truth, classes=predictions.classes)
    return Scorer(truth, predictions, positive, sample_weight).statistic(metric_name).reported()


def score(
    task: str,
    truth: np.ndarray,
    predictions: Predictions,
    *,
    training_targets: np.ndarray | None,
    positive: Any = None,
    sample_weight: np.ndarray | None = None,
    seed: int = 0,
    headline: str | None = None,
    baselines: Mapping[str, Predictions] | None = None,
) -> dict[str, Any]:
    """The evaluation as JSON.

    The baseline is a constant learnt from `training_targets`, or from `truth` without them. Named `baselines` replace
    it, and the strongest by the `headline` metric is reported.
    """
    if task not in HEADLINES:
        raise unknown_name("task", task, HEADLINES)
    truth, headline, sampling = np.asarray(truth), headline or HEADLINES[task], Sampling(seed=seed)
    known = truth if training_targets is None else np.asarray(training_targets)
    if task == "classification":
        if predictions.classes is None:
            classes, _ = encode(y=known, prediction=np.asarray(predictions.predicted))
            predictions = Predictions(predictions.predicted, predictions.probabilities, np.array(classes, object))
        positive = choose_positive(known, positive, predictions.classes)
    model = Scorer(truth, predictions, positive, sample_weight)
    statistics = {name: model.statistic(name) for name in dict.fromkeys([*_metric_names(task, model), headline])}

    baselines = baselines or _constant(task, model, known, sample_weight if training_targets is None else None)
    rivals = {name: Scorer(truth, guess, positive, sample_weight) for name, guess in baselines.items()}
    sign = 1 if higher_is_better(headline) else -1
    baseline_name = max(
        rivals, key=lambda name: np.nan_to_num(sign * rivals[name].statistic(headline).value, nan=-np.inf)
    )
    trivial = {name: rivals[baseline_name].statistic(name) for name in statistics}
    result = {
        "metrics": {name: _with_interval(statistic, sampling) for name, statistic in statistics.items()},
        "baseline": {name: _number(statistic.value) for name, statistic in trivial.items()},
        "baseline_name": baseline_name,
        "headline": headline,
    }
    if task != "regression":
        result |= _by_class(model.outcomes, sampling) | {"positive": None if positive is None else str(positive)}
    if "top_k_accuracy" in statistics:
        result["top_k"] = TOP_K
    if task == "classification":
        _warn_of_unseen_classes(model)
        _warn_of_failing_classes(result)
    _warn_if_small(result, model)
    _warn_unless_better(result, statistics[headline], trivial[headline], sampling)
    return result


def _metric_names(task: str, model: Scorer) -> list[str]:
    if task == "regression":
        return ["rmse", "mae", "r2"]
    names, binary = ["accuracy", "precision", "recall", "f1"], model.positive is not None
    if binary:
        names.append("false_positive_rate")
    if model.predictions.probabilities is not None and model.scores.shape[1] > 1:
        names += ["roc_auc", "average_precision"]
        if binary:
            names.append("break_even_point")
        if are_probabilities(model.scores, task == "multilabel"):
            names.append("log_loss")
        if task == "classification" and model.scores.shape[1] >= 2 * TOP_K:
            names.append("top_k_accuracy")
    return names


def _constant(task: str, model: Scorer, known: np.ndarray, weights: np.ndarray | None) -> dict[str, Predictions]:
    def always(value: Any) -> np.ndarray:
        return np.broadcast_to(value, (len(model.truth), *np.shape(value)))

    if task == "regression":
        return {"always the mean": Predictions(always(np.average(known.astype(float), axis=0, weights=weights)))}
    if task == "multilabel":
        shares = np.average(known, axis=0, weights=weights)
        labels = shares >= min(0.5, shares.max())
        return {"always the commonest labels": Predictions(always(labels), always(shares), model.predictions.classes)}
    classes, (codes,) = encode(model.outcomes.classes, y=known)
    counts = np.bincount(codes, weights, len(classes))
    commonest = classes[codes[counts[codes].argmax()]]
    guess = Predictions(always(commonest), always(counts / counts.sum()), np.array(classes, object))
    return {"always the commonest class": guess}


def _number(value: float) -> float | None:
    return float(value) if math.isfinite(value) else None


def _entry(value: float, low: float, high: float) -> dict[str, Any]:
    return {"value": _number(value), "low": _number(low), "high": _number(high)}


def _with_interval(statistic: Statistic, sampling: Sampling) -> dict[str, Any]:
    entry = _entry(statistic.reported(), *ends(statistic, sampling))
    return entry | {"reason": statistic.reason} if statistic.reason else entry


def _by_class(outcomes: Outcomes, sampling: Sampling) -> dict[str, Any]:
    labels = [str(label) for label in outcomes.classes]
    truth = outcomes.truth
    support = truth.sum(axis=0) if truth.ndim == 2 else np.bincount(truth, minlength=len(labels))
    rows: list[dict[str, Any]] = [{"label": label, "support": int(n)} for label, n in zip(labels, support, strict=True)]
    for name in ("precision", "recall", "f1"):
        statistic = CountRatio(name, outcomes, average=None)
        for row, *numbers in zip(rows, statistic.value, *statistic.bounds(sampling), strict=True):
            row[name] = _entry(*numbers)
    if truth.ndim == 2 or len(labels) > MOST_CONFUSION_CLASSES:
        return {"labels": labels, "per_class": rows}
    return {"labels": labels, "per_class": rows, "confusion": outcomes.confusion().tolist()}


def _warn_of_unseen_classes(model: Scorer) -> None:
    outcomes = model.outcomes
    unseen = outcomes.truth[outcomes.truth >= np.asarray(model.predictions.classes).size]
    if len(unseen):
        names = listing(outcomes.classes[code] for code in np.unique(unseen))
        message = f"{len(unseen):,} sample(s) belong to {names}, which the model never saw. They count as wrong."
        warn("unseen-class", f"{message} Check the spelling, or add examples to the training data.")


def _warn_of_failing_classes(result: dict[str, Any]) -> None:
    accuracy = result["metrics"]["accuracy"]["value"]
    recalls = {row["label"]: row["recall"] for row in result["per_class"] if row["recall"]["value"] is not None}
    failing = {
        label: recall["value"]
        for label, recall in recalls.items()
        if recall["value"] < min(0.5, 0.6 * accuracy) and recall["high"] < accuracy
    }
    if failing:
        worst = sorted(failing, key=failing.__getitem__)
        message = (
            f"The accuracy of {accuracy:.1%} hides poor recall of {listing(worst)}: the model finds "
            f"{failing[worst[0]]:.1%} of {worst[0]!r}. Judge it by each class's recall."
        )
        warn("failing-class", message, classes=worst)


def _warn_if_small(result: dict[str, Any], model: Scorer) -> None:
    rows = len(model.truth)
    size = rows if model.sample_weight is None else effective_size(np.asarray(model.sample_weight, float))
    name = result["headline"]
    low, high = (result["metrics"][name][end] for end in ("low", "high"))
    is_share = "labels" in result and higher_is_better(name)
    remedy = "Test on more data, or cross-validate."
    if size < _FEWEST_SAMPLES or (is_share and low is not None and high - low > _WIDEST_INTERVAL):
        span = "" if low is None else f": {name} may be anywhere from {low:.3g} to {high:.3g}"
        weighted = f", weighted so that they count as {size:.0f}," if size < rows - 1 else ""
        warn("small-test-set", f"{rows:,} test sample(s){weighted} are too few to tell much{span}. {remedy}")
    elif model.positive is not None:
        positives = result["per_class"][positive_code(model.outcomes.classes, model.positive)]["support"]
        if positives < _FEWEST_POSITIVES:
            message = f"{positives} test sample(s) of {result['positive']!r} are too few to tell how well it is found."
            warn("small-test-set", f"{message} {remedy}")


def _warn_unless_better(result: dict[str, Any], model: Statistic, baseline: Statistic, sampling: Sampling) -> None:
    if math.isnan(model.value - baseline.value):
        return
    test = paired_test(model, baseline, sampling)
    ahead = test.difference > 0 if higher_is_better(model.name) else test.difference < 0
    if ahead and test.p_value < 1 - sampling.level:
        return
    message = (
        f"The model does not {'clearly ' if ahead else ''}beat the baseline ({result['baseline_name']}): "
        f"{model.name} is {model.value:.4g} against {baseline.value:.4g}."
    )
    ranks = result.get("positive") is not None and (result["metrics"].get("roc_auc", {}).get("low") or 0) > 0.5
    if ranks:
        message += " Its scores do rank the classes better than chance, so another threshold may serve."
    warn("no-better-than-baseline", message)
