"""Scoring predicted numbers."""

from dataclasses import dataclass, replace

import numpy as np

from thetakit.data.dataset import Dataset
from thetakit.evaluation.evaluator import Evaluator
from thetakit.evaluation.predictions import HeldOut, Predictions
from thetakit.metrics.statistics import Statistic, mean_error


@dataclass
class NumberEvaluator(Evaluator):
    """The baselines are those that come with the predictions, or else the training mean."""

    headline: str = "rmse"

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
