"""Scoring predicted classes, one or several a sample."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from thetakit.core.errors import InputError, ignoring, listing, warn
from thetakit.data.dataset import Dataset
from thetakit.evaluation import calibration, thresholds
from thetakit.evaluation.class_statistics import (
    GRADE_METRICS,
    TOP_K,
    ClassStatistics,
    are_probabilities,
    usual_positive,
)
from thetakit.evaluation.decision import Decision, ThresholdRule
from thetakit.evaluation.evaluator import FEWEST_SAMPLES, TEST_ON_MORE, Evaluator, warn_of_small_test_set
from thetakit.evaluation.predictions import HeldOut, Predictions
from thetakit.evaluation.scores import ClassScores, Estimate, Scores, higher_is_better
from thetakit.metrics.statistics import CountRatio, Outcomes, Sampling, Statistic, encode, positive_code

_FEWEST_POSITIVES = 10
_WIDEST_INTERVAL = 0.15


@dataclass
class ClassEvaluator(Evaluator):
    """With a `positive` class, metrics are of that class against the rest; without, they are macro averages."""

    positive: str | None = None
    multilabel: bool = False
    rule: ThresholdRule | None = None
    # By default accuracy, or F1 with several labels a sample.
    selection_metric: str = ""
    class_order: Sequence[str] | None = None

    def __post_init__(self) -> None:
        usual = "f1" if self.multilabel else "accuracy"
        self.headline = (self.rule and self.rule.metric) or usual
        self.selection_metric = self.selection_metric or usual
        self._latest: ClassStatistics | None = None

    @classmethod
    def for_training(
        cls,
        targets: np.ndarray,
        positive: str | None,
        rule: ThresholdRule | None,
        selection_metric: str = "",
        class_order: Sequence[str] | None = None,
    ) -> "ClassEvaluator":
        """`targets` are those of the training samples, and `positive` is the class that was asked for, if any."""
        if targets.ndim == 2:
            return cls(None, True, rule, selection_metric)
        return cls(positive or usual_positive(targets), False, rule, selection_metric, class_order)

    def metric_names(self, held: HeldOut) -> list[str]:
        statistics, names = self._statistics(held), ["accuracy", "precision", "recall", "f1"]
        # A class that the model never saw has no place in the order.
        if self.class_order is not None and set(statistics.outcomes.classes) <= set(self.class_order):
            names[1:1] = GRADE_METRICS
        if self.positive is not None:
            names.append("false_positive_rate")
        if held.predictions.probabilities is not None and statistics.scores.shape[1] > 1:
            names += ["roc_auc", "average_precision"]
            if self.positive is not None:
                names.append("break_even_point")
            if are_probabilities(statistics.scores, self.multilabel):
                names.append("log_loss")
            if not self.multilabel and statistics.scores.shape[1] >= 2 * TOP_K:
                names.append("top_k_accuracy")
        return names

    def statistic(self, metric: str, held: HeldOut) -> Statistic:
        return self._statistics(held).statistic(metric)

    def baselines(self, held: HeldOut, learnt: Dataset | None) -> dict[str, HeldOut]:
        def always(label: ArrayLike, shares: np.ndarray, classes: np.ndarray | None) -> HeldOut:
            predicted, chances = (np.broadcast_to(value, (len(held), *np.shape(value))) for value in (label, shares))
            return replace(held, predictions=Predictions(predicted, chances, classes))

        known, weights = (held.truth, held.weights) if learnt is None else (learnt.y, None)
        if self.multilabel:
            # Labels that training never saw come last, and had no share in it.
            shares = np.zeros(held.truth.shape[1])
            shares[: known.shape[1]] = np.average(known, axis=0, weights=weights)
            labels = shares >= min(0.5, shares.max())
            return {"always the commonest labels": always(labels, shares, held.predictions.classes)}
        names, (codes,) = encode(self._statistics(held).outcomes.classes, y=known)
        counts, classes = np.bincount(codes, weights, len(names)), np.array(names, object)
        shares, goal = counts / counts.sum(), self.rule.goal if self.rule else "fixed"
        if goal in ("f", "recall"):
            # Whoever wants to find the positives could flag everything.
            return {f"always {self.positive!r}": always(str(self.positive), shares, classes)}
        if goal == "precision":
            others = np.where(np.arange(len(names)) == positive_code(names, self.positive), -1, counts)
            return {f"never {self.positive!r}": always(names[others.argmax()], shares, classes)}
        return {"always the commonest class": always(names[codes[counts[codes].argmax()]], shares, classes)}

    def check_threshold(self, rule: ThresholdRule, development: np.ndarray, held: np.ndarray) -> None:
        if not self.multilabel and self.positive is None:
            count = len(set(development))
            raise InputError(f"--threshold decides for one class, and there are {count}. Name it with --positive.")
        thresholds.check_positives(rule, thresholds.positives_in(development, self.positive), self.positive)
        way_out = "Hold out more with --cv 5"
        thresholds.check_positives(rule, thresholds.positives_in(held, self.positive), self.positive, way_out)

    def fit_decision(self, held: HeldOut | None, *, calibrate: bool) -> Decision:
        decision = Decision(positive=self.positive)
        if held is not None and calibrate:
            decision = replace(decision, temperature=calibration.best_temperature(held))
            held = calibration.decided(held, decision)
        if self.rule is None:
            return decision
        return replace(decision, threshold=thresholds.chosen_threshold(self.rule, held, self.positive))

    def decided(self, held: HeldOut, decision: Decision) -> HeldOut:
        held = super().decided(held, decision)
        return held if self.rule is None else thresholds.cross_fitted(self.rule, held, decision)

    def score(self, held: HeldOut, learnt: Dataset | None, seed: int) -> Scores:
        statistics = self._statistics(held)
        is_absent = ~statistics.is_true.any(axis=0)
        if self.positive is not None or not is_absent.any() or (~is_absent).sum() < 2:
            return super().score(held, learnt, seed)
        # One warning serves for every average.
        absent = listing(statistics.outcomes.classes[code] for code in np.flatnonzero(is_absent))
        warn("undefined-metric", f"No scored sample is of {absent}, so recall and the areas are means over the others.")
        with ignoring("undefined-metric"):
            return super().score(held, learnt, seed)

    def completed(self, scores: Scores, held: HeldOut, sampling: Sampling) -> Scores:
        outcomes = self._statistics(held).outcomes
        scores = replace(scores, per_class=_per_class(outcomes, sampling), positive=self.positive)
        if not self.multilabel:
            _warn_of_unseen_classes(outcomes, held.predictions)
            # A threshold gives up one class for another on purpose.
            if self.rule is None:
                _warn_of_failing_classes(scores)
        return scores

    def warn_if_small(self, scores: Scores, held: HeldOut) -> None:
        headline = scores.metrics[scores.headline]
        width = 0 if headline.low is None or headline.high is None else headline.high - headline.low
        positives = next((row.support for row in scores.per_class if row.label == self.positive), _FEWEST_POSITIVES)
        if len(held) < FEWEST_SAMPLES:
            super().warn_if_small(scores, held)
        elif higher_is_better(scores.headline) and width > _WIDEST_INTERVAL:
            groups = "" if scores.groups is None else f" in {scores.groups:,} groups"
            warn_of_small_test_set(f"{len(held):,} test sample(s){groups}", scores)
        elif positives < _FEWEST_POSITIVES:
            message = f"{positives} test sample(s) of {self.positive!r} are too few to tell how well it is found."
            warn("small-test-set", f"{message} {TEST_ON_MORE}")
        else:
            super().warn_if_small(scores, held)

    def _statistics(self, held: HeldOut) -> ClassStatistics:
        # The metrics of one set of predictions share their counts and their bootstrap replicates.
        if self._latest is None or self._latest.held is not held:
            self._latest = ClassStatistics(held, self.positive, self.class_order)
        return self._latest


def _per_class(outcomes: Outcomes, sampling: Sampling) -> list[ClassScores]:
    truth = outcomes.truth
    support = truth.sum(axis=0) if truth.ndim == 2 else np.bincount(truth, minlength=len(outcomes.classes))
    columns = []
    for name in ("precision", "recall", "f1"):
        statistic = CountRatio(name, outcomes, average=None)
        columns.append(list(map(Estimate.of, statistic.value, *statistic.bounds(sampling))))
    rows = zip(outcomes.classes, support, *columns, strict=True)
    return [ClassScores(str(label), int(count), *estimates) for label, count, *estimates in rows]


def _warn_of_unseen_classes(outcomes: Outcomes, predictions: Predictions) -> None:
    unseen = outcomes.truth[outcomes.truth >= np.asarray(predictions.classes).size]
    if len(unseen):
        names = listing(outcomes.classes[code] for code in np.unique(unseen))
        message = f"{len(unseen):,} sample(s) belong to {names}, which the model never saw. They count as wrong."
        warn("unseen-class", f"{message} Check the spelling, or add examples to the training data.")


def _warn_of_failing_classes(scores: Scores) -> None:
    accuracy = scores.metrics["accuracy"].value or 0.0
    failing = {
        row.label: row.recall.value
        for row in scores.per_class
        if row.recall.value is not None
        and row.recall.value < min(0.5, 0.6 * accuracy)
        and (row.recall.high or 0) < accuracy
    }
    if failing:
        worst = sorted(failing, key=failing.__getitem__)
        message = (
            f"The accuracy of {accuracy:.1%} hides poor recall of {listing(worst)}: the model finds "
            f"{failing[worst[0]]:.1%} of {worst[0]!r}. Judge it by each class's recall."
        )
        warn("failing-class", message, classes=worst)
