"""Scoring predicted numbers."""

from dataclasses import dataclass, replace

import numpy as np

from thetakit.core.errors import warn
from thetakit.data.dataset import Dataset
from thetakit.evaluation.decision import Decision
from thetakit.evaluation.evaluator import Evaluator, estimate
from thetakit.evaluation.prediction_intervals import FEWEST_ERRORS, USUAL_LEVEL, PredictionIntervals
from thetakit.evaluation.predictions import HeldOut, Predictions
from thetakit.evaluation.scores import Bands, Scores
from thetakit.metrics.statistics import Sampling, Share, Statistic, mean_error

# Intervals are too narrow if they surely hold this much less than they should.
_TOLERATED_SHORTFALL = 0.02


@dataclass
class NumberEvaluator(Evaluator):
    """The baselines are those that come with the predictions, or else the training mean."""

    headline: str = "rmse"
    # Whether a target that is never negative keeps the predictions from being so.
    keeps_sign: bool = True

    def __post_init__(self) -> None:
        self.selection_metric = self.headline

    def metric_names(self, held: HeldOut) -> list[str]:
        return ["rmse", "mae", "r2"]

    def statistic(self, metric: str, held: HeldOut) -> Statistic:
        return mean_error(metric, held.truth, held.predictions.predicted, held.weights)

    def baselines(self, held: HeldOut, learnt: Dataset | None) -> dict[str, HeldOut]:
        rules = held.baselines
        if not rules:
            known, weights = (held.truth, held.weights) if learnt is None else (learnt.y, None)
            mean = np.average(known.astype(float), weights=weights)
            rules = {"always the mean": Predictions(np.full(len(held), mean))}
        return {name: replace(held, predictions=guess) for name, guess in rules.items()}

    def fit_decision(self, held: HeldOut | None, *, calibrate: bool) -> Decision:
        if held is None:
            return Decision()
        decision = Decision(floor=0.0 if self.keeps_sign and held.truth.min() >= 0 else None)
        return with_intervals(decision, held, USUAL_LEVEL)

    def completed(self, scores: Scores, held: HeldOut, sampling: Sampling) -> Scores:
        if held.predictions.low is None:
            return scores
        share = estimate(Share("coverage", is_covered(held).astype(float), None), sampling)
        if share.high is not None and share.high < USUAL_LEVEL - _TOLERATED_SHORTFALL:
            warn(
                "narrow-bands",
                f"The {USUAL_LEVEL:.0%} prediction intervals held only {share.value:.0%} of the test values, so the "
                "errors are larger there than they were in validation.",
            )
        return replace(scores, bands=Bands(USUAL_LEVEL, share))


def with_intervals(decision: Decision, held: HeldOut, level: float) -> Decision:
    """`decision` with the intervals that follow from the errors in `held`, if there are enough of them."""
    if held.weights is not None:
        held = held.take(np.flatnonzero(held.weights))
    if len(held) < FEWEST_ERRORS:
        return decision
    predicted = decision.apply_to_numbers(held.predictions.predicted).predicted
    return replace(decision, intervals=PredictionIntervals.fit(held.truth, predicted, level))


def is_covered(held: HeldOut) -> np.ndarray:
    """Whether each true value lies within its prediction interval."""
    low, high = held.predictions.low, held.predictions.high
    assert low is not None and high is not None
    return (low <= held.truth) & (held.truth <= high)
