"""Scoring predicted ratings, and scoring ranked lists. Intervals resample users, whose rows are alike."""

from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import cast

import numpy as np
import pandas as pd

from thetakit.core.errors import InputError, ignoring, warn
from thetakit.core.wording import metric_title, metric_value
from thetakit.data.dataset import Dataset, LabelType
from thetakit.evaluation.comparison import paired_test
from thetakit.evaluation.evaluator import Evaluator, estimate, warn_of_small_test_set
from thetakit.evaluation.models import Model
from thetakit.evaluation.numbers import NumberEvaluator
from thetakit.evaluation.predictions import HeldOut, Predictions
from thetakit.evaluation.scores import Estimate, Scores
from thetakit.factor.ranker import Ranker
from thetakit.factor.recommender import Recommender
from thetakit.io.tabular.ratings_ids import id_hashes
from thetakit.kinds.ratings.predicting import pair_codes
from thetakit.kinds.ratings.ranked_lists import (
    LIST_METRICS,
    NDCG,
    Lister,
    list_extras,
    list_statistic,
    rules_of,
)
from thetakit.kinds.ratings.record import Biases
from thetakit.metrics.statistics import Sampling, Statistic, ends

BIASES_ONLY = "biases only"
# A baseline bias shrinks as if its user or item had this many more ratings, all at the mean.
_PRIOR_RATINGS = 3
_BIAS_SWEEPS = 6
_FEWEST_USERS = 30
_MOST_NEWCOMERS = 0.25


def fit_biases(model: Recommender, learnt: Dataset) -> Biases:
    """By ridge regression."""
    users, items = (codes.astype(np.intp) for codes in pair_codes(model, learnt.inputs))
    mean = learnt.y.mean()
    user_counts, item_counts = (
        np.bincount(codes, minlength=len(ids) + 1) + _PRIOR_RATINGS
        for codes, ids in ((users, model.users_), (items, model.items_))
    )
    user_biases, centred = np.zeros(len(user_counts)), learnt.y - mean
    for _ in range(_BIAS_SWEEPS):
        item_biases = np.bincount(items, centred - user_biases[users], len(item_counts)) / item_counts
        user_biases = np.bincount(users, centred - item_biases[items], len(user_counts)) / user_counts
    return Biases(float(mean), user_biases, item_biases)


@dataclass
class RatingEvaluator(NumberEvaluator):
    """The errors of predicted ratings. Given the final model's `biases` and `lists`, those are scored too."""

    groups_are = "users"

    biases: Biases | None = None
    lists: Lister | None = None
    expects_newcomers: bool = False

    def hold_out(self, model: Model, samples: Dataset, learnt: Dataset | None) -> HeldOut:
        with ignoring("unknown-ids") if self.expects_newcomers else nullcontext():
            held = _beside_truth(samples, model.predict(samples))
        if self.biases is None or self.lists is None:
            return held
        estimator, biases = cast(Recommender, model.estimator), self.biases
        users, items = pair_codes(estimator, samples.inputs)
        if (share := np.mean((users < 0) | (items < 0))) > _MOST_NEWCOMERS:
            message = f"{share:.0%} of the test ratings have a user or item that is not in the training data."
            warn("cold-start", f"{message} The report gives the error by how many ratings a user had.")
        lowest, highest = estimator.rating_range_
        guesses = np.clip(biases.mean + biases.users[users] + biases.items[items], lowest, highest)
        baselines = {"the mean": Predictions(np.full(len(held), biases.mean)), BIASES_ONLY: Predictions(guesses)}
        return replace(held, baselines=baselines, extras=list_extras(self.lists, samples, samples.y > biases.mean))

    def statistic(self, metric: str, held: HeldOut) -> Statistic:
        if metric not in LIST_METRICS:
            return super().statistic(metric, held)
        if not rules_of(held):
            raise InputError(f"A run from an earlier release keeps no lists. To compare by {metric}, add --on DATA.")
        return list_statistic(metric, held)

    def completed(self, scores: Scores, held: HeldOut, sampling: Sampling) -> Scores:
        if not (rules := rules_of(held)):
            return scores
        ours = {name: list_statistic(name, held) for name in LIST_METRICS}
        scores = _with_rules(scores, rules, sampling)
        strongest = max(rules, key=lambda rule: scores.baselines[rule][NDCG].value or 0)
        theirs = list_statistic(NDCG, rules[strongest])
        if ours[NDCG].value < theirs.value:
            message = (
                f"At lists of ten, {strongest} gets an {metric_title(NDCG)} of {metric_value(NDCG, theirs.value)} "
                f"against the model's {metric_value(NDCG, ours[NDCG].value)}."
            )
            if paired_test(ours[NDCG], theirs, sampling).p_value > 1 - sampling.level:
                message += " The difference is within chance."
            warn("popularity-wins", f"{message} These ratings may tell little of what each user picks.")
        return replace(
            scores,
            metrics={**scores.metrics, **{name: estimate(statistic, sampling) for name, statistic in ours.items()}},
            baseline={**scores.baseline, **{name: it.value for name, it in scores.baselines[strongest].items()}},
        )


class ListEvaluator(Evaluator):
    """A ranker's lists beside those of popularity. What it "predicts" for a row is the item's place, or 0."""

    headline = selection_metric = NDCG
    groups_are = "users"

    def hold_out(self, model: Model, samples: Dataset, learnt: Dataset | None) -> HeldOut:
        extras = list_extras(cast(Ranker, model.estimator), samples, np.ones(len(samples), bool))
        return replace(_beside_truth(samples, Predictions(extras["rank by model"])), extras=extras)

    def metric_names(self, held: HeldOut) -> list[str]:
        return list(LIST_METRICS)

    def statistic(self, metric: str, held: HeldOut) -> Statistic:
        return list_statistic(metric, held)

    def baselines(self, held: HeldOut, learnt: Dataset | None) -> dict[str, HeldOut]:
        return rules_of(held)

    def completed(self, scores: Scores, held: HeldOut, sampling: Sampling) -> Scores:
        users, new_users = scored_users(held), new_users_in(held)
        if new_users > _MOST_NEWCOMERS * len(pd.unique(held.groups)):
            warn(
                "cold-start",
                f"{new_users:,} test users are not in the training data, so the scores cover only {users:,} others. "
                "A new user gets popular items until they have a basket.",
            )
        return replace(_with_rules(scores, rules_of(held), sampling), groups=users)

    def warn_if_small(self, scores: Scores, held: HeldOut) -> None:
        if (users := scored_users(held)) < _FEWEST_USERS:
            warn_of_small_test_set(f"{users} test user(s) with new items", scores)

    def table(self, held: HeldOut, label_type: LabelType) -> pd.DataFrame:
        """Each test row, whether a list should have named its item, and at which place the user's list did."""
        ranks = pd.Series(held.predictions.predicted, dtype="Int64")
        columns = {"id": held.ids, "truth": held.truth, "scored": held.extras["relevant"]}
        return pd.DataFrame({**columns, "rank": ranks.mask(ranks == 0)})


def scored_users(held: HeldOut) -> int:
    return len(pd.unique(np.asarray(held.groups)[held.extras["relevant"]]))


def new_users_in(held: HeldOut) -> int:
    return len(pd.unique(np.asarray(held.groups)[held.extras["activity"] == 0]))


def _beside_truth(samples: Dataset, predictions: Predictions) -> HeldOut:
    return HeldOut(samples.ids, samples.y, predictions, samples.keys, groups=id_hashes(samples.inputs["user"]))


def _with_rules(scores: Scores, rules: dict[str, HeldOut], sampling: Sampling) -> Scores:
    def measured(name: str, held: HeldOut) -> Estimate:
        statistic = list_statistic(name, held)
        return Estimate.of(statistic.value, *ends(statistic, sampling))

    added = {rule: {name: measured(name, held) for name in LIST_METRICS} for rule, held in rules.items()}
    return replace(scores, baselines={**scores.baselines, **added})
