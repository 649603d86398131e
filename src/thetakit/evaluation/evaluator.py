"""What scoring means for a job. The pipeline knows no more of it than this."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from thetakit.core.errors import InputError, warn
from thetakit.core.wording import metric_value
from thetakit.data.dataset import Dataset, LabelType
from thetakit.evaluation import calibration
from thetakit.evaluation.comparison import paired_test
from thetakit.evaluation.decision import Decision, ThresholdRule
from thetakit.evaluation.models import Model
from thetakit.evaluation.predictions import HeldOut, prediction_table, typed_labels
from thetakit.evaluation.scores import Estimate, Scores, defined, higher_is_better
from thetakit.metrics.statistics import Sampling, Statistic, effective_size, ends, time_blocks

FEWEST_SAMPLES = 50
FEWEST_GROUPS = 10
TEST_ON_MORE = "Test on more data, or cross-validate."


class Evaluator(ABC):
    """Classes, numbers, ranked lists or a backtest. A subclass says which metrics there are and how to measure each."""

    # What the model is judged by.
    headline: str
    # What picks among settings and models.
    selection_metric: str
    # What intervals resample, where that is not single samples.
    groups_are = "groups"
    # The class that is to be detected, if there is one.
    positive: str | None = None
    # The classes from lowest to highest, where they are grades.
    class_order: Sequence[str] | None = None

    @abstractmethod
    def metric_names(self, held: HeldOut) -> list[str]: ...

    @abstractmethod
    def statistic(self, metric: str, held: HeldOut) -> Statistic: ...

    @abstractmethod
    def baselines(self, held: HeldOut, learnt: Dataset | None) -> dict[str, HeldOut]:
        """`held` as each simple rule would have predicted it. `learnt` is the training data, if that is at hand."""

    def hold_out(self, model: Model, samples: Dataset, learnt: Dataset | None) -> HeldOut:
        """What `model`, which was fitted to `learnt`, predicts for `samples`."""
        return self.beside_truth(samples, model)

    def beside_truth(self, samples: Dataset, model: Model, output: np.ndarray | None = None) -> HeldOut:
        """One entry a sample. `output` is the estimator's own, where it has been computed already."""
        predictions = model.predict(samples) if output is None else model.decide(output, samples.label_names)
        groups = samples.groups
        if samples.times is not None and samples.times.min() < samples.times.max():
            groups = time_blocks(samples.times)
        extras = {name: values for name, values in samples.extras.items() if name == "offset"}
        weights = samples.extras.get("sample_weight")
        return HeldOut(samples.ids, samples.y, predictions, samples.keys, weights, groups, extras=extras)

    def check_threshold(self, rule: ThresholdRule, development: np.ndarray, held: np.ndarray) -> None:
        """Refuse in advance a rule that could not be met. Of the `development` targets, `held` will set it."""
        raise InputError("--threshold needs a classifier's confidences, and this job has none. Leave it out.")

    def fit_decision(self, held: HeldOut | None, *, calibrate: bool) -> Decision:
        """The temperature and the threshold that do best on validation data."""
        return Decision()

    def decided(self, held: HeldOut, decision: Decision) -> HeldOut:
        """The out-of-fold predictions from which `decision` was made, as the run keeps them."""
        return calibration.decided(held, decision)

    def score(self, held: HeldOut, learnt: Dataset | None, seed: int) -> Scores:
        """Every metric with its interval, the strongest baseline beside it, and warnings of any reason for doubt."""
        sampling = sampling_of(held, seed)
        names = list(dict.fromkeys([*self.metric_names(held), self.headline]))
        statistics = {name: self.statistic(name, held) for name in names}
        rivals = self.baselines(held, learnt)
        measured = {rival: {name: self.statistic(name, its) for name in names} for rival, its in rivals.items()}
        sign = 1 if higher_is_better(self.headline) else -1
        strongest = max(
            measured, key=lambda rival: np.nan_to_num(sign * measured[rival][self.headline].value, nan=-np.inf)
        )
        scores = Scores(
            {name: estimate(statistic, sampling) for name, statistic in statistics.items()},
            self.headline,
            strongest.replace("_", " "),
            {name: defined(statistic.value) for name, statistic in measured[strongest].items()},
            groups=len(pd.unique(held.groups)) if sampling.grouped else None,
            groups_are=self.groups_are,
        )
        if len(held.baselines) > 1:
            baselines = {
                rival: {
                    name: Estimate.of(statistic.value, *ends(statistic, sampling)) for name, statistic in own.items()
                }
                for rival, own in measured.items()
            }
            scores = replace(scores, baselines=baselines)
        scores = self.completed(scores, held, sampling)
        self.warn_if_small(scores, held)
        self._warn_unless_better(scores, statistics[self.headline], measured[strongest][self.headline], sampling)
        return scores

    def completed(self, scores: Scores, held: HeldOut, sampling: Sampling) -> Scores:
        """`scores` with whatever else this evaluator reports, after its own warnings."""
        return scores

    def comparable(self, tests: list[HeldOut]) -> list[HeldOut]:
        """Several runs' predictions for the same entries, with whatever else a metric depends on made the same."""
        return tests

    def table(self, held: HeldOut, label_type: LabelType) -> pd.DataFrame:
        """The predictions beside the truth, as predictions.csv holds them."""
        table = prediction_table(held.ids, held.predictions, label_type)
        table.insert(1, "truth", typed_labels(held.truth, held.predictions.classes, label_type))
        return table.sort_values("id", kind="stable")

    def warn_if_small(self, scores: Scores, held: HeldOut) -> None:
        size = len(held) if held.weights is None else effective_size(np.asarray(held.weights, float))
        if size < FEWEST_SAMPLES:
            weighted = f", weighted so that they count as {size:.0f}," if size < len(held) - 1 else ""
            warn_of_small_test_set(f"{len(held):,} test sample(s){weighted}", scores)
        elif scores.groups is not None and scores.groups < FEWEST_GROUPS:
            warn_of_small_test_set(f"{scores.groups} independent group(s) of test samples", scores)

    def _warn_unless_better(self, scores: Scores, model: Statistic, baseline: Statistic, sampling: Sampling) -> None:
        if math.isnan(model.value - baseline.value):
            return
        name, test = scores.headline, paired_test(model, baseline, sampling)
        ahead = test.difference > 0 if higher_is_better(name) else test.difference < 0
        if ahead and test.p_value < 1 - sampling.level:
            return
        verdict = "does not clearly beat" if ahead else "does not beat"
        message = (
            f"The model {verdict} the baseline ({scores.baseline_name}): {name} is "
            f"{metric_value(name, model.value)} against {metric_value(name, baseline.value)}."
        )
        auc = scores.metrics.get("roc_auc")
        if scores.positive is not None and auc is not None and (auc.low or 0) > 0.5:
            message += " Its scores do rank the classes better than chance, so another threshold may serve."
        warn("no-better-than-baseline", message)


def sampling_of(held: HeldOut, seed: int = 0) -> Sampling:
    return Sampling(seed=seed, groups=held.groups)


def estimate(statistic: Statistic, sampling: Sampling) -> Estimate:
    """The value with its interval, after a warning if it is undefined."""
    return Estimate.of(statistic.reported(), *ends(statistic, sampling), statistic.reason)


def warn_of_small_test_set(samples: str, scores: Scores) -> None:
    name, headline = scores.headline, scores.metrics[scores.headline]
    span = "" if headline.low is None else f": {name} may be anywhere from {headline.interval_text(name)}"
    warn("small-test-set", f"{samples} are too few to tell much{span}. {TEST_ON_MORE}")
