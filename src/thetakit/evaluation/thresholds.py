"""The threshold that meets a goal, such as a recall of 95%, on new data and not only on the samples that set it.

With n positives and a threshold that misses m of them, the recall on new data follows Beta(n - m, m + 1). Its mean,
(n - m) / (n + 1), must reach the goal. Beyond that, a margin makes it likely that this one threshold does.
"""

import math
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy import special

from thetakit.core.errors import InputError, warn
from thetakit.core.progress import say
from thetakit.evaluation.decision import Decision, ThresholdRule
from thetakit.evaluation.predictions import HeldOut
from thetakit.metrics.statistics import Ranking, effective_size

_WANTED_CHANCE, _LEAST_CHANCE_UNSAID = 0.9, 0.8
# The margin may cost half as many false alarms again, and this share of the negatives. A lone positive that looks
# like a negative, or is labelled wrongly, would otherwise drag the threshold down to its own score.
_PRICE_OF_A_MARGIN, _FREE_FALSE_ALARMS = 1.5, 0.01
_PARTS_OF_A_CROSS_FIT = 10
# With more samples, the threshold hardly depends on any one of them.
_MOST_CROSS_FITTED = 20_000


@dataclass(frozen=True)
class Threshold:
    value: float
    # For a wanted recall or precision: how likely it is that new data like the held-out samples gets it.
    chance: float | None = None
    # For a wanted precision that no threshold gives: the most there is.
    best_precision: float | None = None


def positives_needed(rule: ThresholdRule) -> float:
    """With fewer, even a threshold that is right about them all falls short of the goal on average."""
    if rule.goal not in ("recall", "precision"):
        return float(rule.goal == "f")
    return math.inf if rule.number == 1 else math.ceil(rule.number / (1 - rule.number) - 1e-9)


def positives_in(targets: np.ndarray, positive: str | None) -> int:
    return int(np.count_nonzero(targets if targets.ndim == 2 else targets.astype(str) == positive))


def check_positives(rule: ThresholdRule, count: int, positive: str | None, way_out: str = "Label more") -> None:
    """Refuse a goal that `count` held-out positives cannot assure."""
    needed, goal = positives_needed(rule), f"a {rule.goal} of {rule.number:g}"
    if count >= needed:
        return
    if math.isinf(needed):
        raise InputError(f"No number of samples can assure {goal} on new data. Ask for less, such as {rule.goal}=0.99.")
    what = "labels" if positive is None else f"samples of {positive!r}"
    if not count:
        raise InputError(
            f"--threshold is chosen on held-out {what}, and there are none. "
            f"{way_out}, or give a probability such as 0.3."
        )
    reachable = math.floor(100 * count / (count + 1)) / 100
    raise InputError(
        f"To hold on new data, {goal} needs at least {needed:,} held-out {what} beside those of the test set, and "
        f"there are {count:,}. {way_out}, ask for --threshold {rule.goal}={reachable:g}, or give a probability such as "
        "0.3."
    )


def chosen_threshold(rule: ThresholdRule, held: HeldOut | None, positive: str | None) -> float:
    """`best_threshold`, after saying how far it can be relied on."""
    if rule.goal == "fixed":
        return rule.number
    if held is None:
        raise InputError(
            "--threshold is chosen on held-out predictions, and this run keeps none. Give a probability such as 0.3, "
            "or train again with --cv 5."
        )
    threshold, goal = best_threshold(rule, held, positive), f"{rule.goal} of {rule.number:g}"
    if threshold.best_precision is not None:
        warn(
            "precision-out-of-reach",
            f"No threshold assures a {goal}. The one chosen gave the most on held-out samples, "
            f"{threshold.best_precision:.3g}.",
        )
    elif threshold.chance is not None:
        odds = f"{min(threshold.chance, 0.99):.0%}"
        message = f"With the threshold {threshold.value:.3g}, the chance of a {goal} or more on new data is {odds}."
        if threshold.chance >= _LEAST_CHANCE_UNSAID:
            say(message)
        else:
            # Enough that the threshold may pass over one hard positive.
            enough = math.ceil(special.gammaincinv(2, _WANTED_CHANCE) / (1 - rule.number))
            advice = (
                f"A chance of {_WANTED_CHANCE:.0%} takes about {enough:,} independent positives, or more false alarms."
            )
            warn("uncertain-threshold", f"{message} {advice}" if rule.goal == "recall" else message)
    return threshold.value


def best_threshold(rule: ThresholdRule, held: HeldOut, positive: str | None) -> Threshold:
    """For the calibrated probabilities of `held`."""
    curve = _Curve.of(held, positive)
    if rule.goal == "recall":
        return _for_recall(curve, rule.number)
    if rule.goal == "precision":
        return _for_precision(curve, rule.number)
    f_scores = curve.true / (rule.number**2 * curve.true[-1] + curve.true + curve.false)
    return Threshold(curve.below(int(f_scores.argmax())))


def cross_fitted(rule: ThresholdRule, held: HeldOut, decision: Decision) -> HeldOut:
    """`held`, which is decided already, with each sample's class by a threshold that was chosen without it."""
    if rule.goal == "fixed" or len(held) > _MOST_CROSS_FITTED:
        return held
    probabilities, classes = np.asarray(held.predictions.probabilities), np.asarray(held.predictions.classes)
    predicted, parts = held.predictions.predicted.copy(), _units(held) % _PARTS_OF_A_CROSS_FIT
    for part in np.unique(parts):
        own, others = parts == part, held.take(np.flatnonzero(parts != part))
        counted = others.truth if others.weights is None else others.truth[others.weights > 0]
        if positives_in(counted, decision.positive):
            threshold = best_threshold(rule, others, decision.positive).value
            without = Decision(threshold=threshold, positive=decision.positive)
            predicted[own] = without.apply(probabilities[own], classes, held.truth.ndim == 2).predicted
    return replace(held, predictions=replace(held.predictions, predicted=predicted))


@dataclass(frozen=True, eq=False)
class _Curve:
    """Every distinct score, falling, with the positives and negatives at or above it, counted as independent ones."""

    scores: np.ndarray
    true: np.ndarray
    false: np.ndarray

    @classmethod
    def of(cls, held: HeldOut, positive: str | None) -> "_Curve":
        probabilities, units = np.asarray(held.predictions.probabilities, float), _units(held)
        weights = np.ones(len(held)) if held.weights is None else np.asarray(held.weights, float)
        if held.truth.ndim == 2:
            truth, scores = held.truth.ravel().astype(bool), probabilities.ravel()
            weights, units = (np.repeat(values, held.truth.shape[1]) for values in (weights, units))
        else:
            column = Decision(positive=positive).positive_column(np.asarray(held.predictions.classes))
            truth, scores = held.truth.astype(str) == positive, probabilities[:, column]
        if not (counted := truth & (weights > 0)).any():
            raise InputError(
                "--threshold is chosen on held-out samples, and no positive is among them. Give more data."
            )
        thresholds, true, false = Ranking.of(truth, scores, weights, keep_rows=False).sweep()
        independent = effective_size(weights[counted]) / _design_effect(scores[counted], units[counted])
        return cls(thresholds, true * independent / true[-1], false * independent / true[-1])

    def below(self, point: int) -> float:
        """Halfway from that score to the next one down, so that no held-out sample sits on the edge."""
        score, lower = self.scores[point], self.scores[point + 1] if point + 1 < len(self.scores) else 0.0
        halfway = (score + lower) / 2
        return float(score if halfway == lower else halfway)


def _for_recall(curve: _Curve, goal: float) -> Threshold:
    found, missed = curve.true, curve.true[-1] - curve.true
    chances = _chance(found, missed, goal)
    is_whole = missed <= 1e-9
    least = int(np.argmax(is_whole | (found / (found + missed + 1) >= goal - 1e-12)))
    wanted = int(np.argmax(is_whole | (chances >= _WANTED_CHANCE)))
    price = _PRICE_OF_A_MARGIN * curve.false[least] + _FREE_FALSE_ALARMS * curve.false[-1]
    affordable = int(curve.false.searchsorted(price, "right")) - 1
    point = max(least, min(wanted, affordable))
    return Threshold(curve.below(point), float(chances[point]))


def _for_precision(curve: _Curve, goal: float) -> Threshold:
    chances = _chance(curve.true, curve.false, goal)
    for enough in (chances >= _WANTED_CHANCE, curve.true / (curve.true + curve.false + 1) >= goal - 1e-12):
        if enough.any():
            # Of the thresholds that find the most positives, the highest lets in the fewest negatives.
            point = int(np.argmax(np.where(enough, curve.true, -1)))
            return Threshold(curve.below(point), float(chances[point]))
    point = int(np.argmax(curve.true / (curve.true + curve.false + 1)))
    return Threshold(curve.below(point), best_precision=curve.true[point] / (curve.true[point] + curve.false[point]))


def _chance(hits: np.ndarray, misses: np.ndarray, goal: float) -> np.ndarray:
    """That the share of hits among new samples is at least `goal`."""
    return special.betaincc(np.maximum(hits, 1e-9), np.maximum(misses, 0) + 1, goal)


def _units(held: HeldOut) -> np.ndarray:
    """A number shared by entries that depend on one another: a group's, or one sample's in repeated folds."""
    names = held.keys if held.groups is None else held.groups
    return np.arange(len(held)) if names is None else pd.factorize(names)[0]


def _design_effect(scores: np.ndarray, units: np.ndarray) -> float:
    """How many samples count as one, judging by how alike the ranks of their scores are within a unit."""
    ranks = pd.Series(scores).rank().to_numpy() - (len(scores) + 1) / 2
    sums, sizes = np.bincount(units, ranks), np.bincount(units)
    if not ranks.any() or (count := np.count_nonzero(sizes)) == 1:
        return float(sizes @ sizes / len(scores))
    return float(np.clip(sums @ sums / (ranks @ ranks) * count / (count - 1), 1, sizes @ sizes / len(scores)))
