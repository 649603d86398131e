"""Scoring lists of the best items, chosen among all that a user has not seen.

A HeldOut has an entry for each test row. Its extras say whether the row is one that a list should have named, and for
the model and each simple rule, at which place the user's list did name it. Each metric follows from those alone.
"""

from dataclasses import replace

import numpy as np
import pandas as pd

from thetakit.core.errors import ignoring
from thetakit.data.dataset import Dataset
from thetakit.data.id_codes import look_up
from thetakit.evaluation.predictions import HeldOut
from thetakit.factor.blend import Blend
from thetakit.factor.popularity import have_seen, most_popular, recent_counts
from thetakit.factor.ranker import Ranker
from thetakit.factor.recommender import Recommender
from thetakit.io.tabular.ratings_ids import id_hashes
from thetakit.kinds.ratings.predicting import pair_codes
from thetakit.metrics.statistics import Mean

Lister = Ranker | Blend | Recommender

LIST_LENGTH = 10
NDCG, RECALL, COVERAGE = LIST_METRICS = tuple(f"{name}_at_{LIST_LENGTH}" for name in ("ndcg", "recall", "coverage"))
_MOST_USERS_SCORED = 20_000
_DISCOUNTS = np.append(0, 1 / np.log2(np.arange(2, LIST_LENGTH + 2)))
_RULES = ("popularity", "recent popularity")


def list_extras(lister: Lister, samples: Dataset, wanted: np.ndarray) -> dict[str, np.ndarray]:
    """`wanted` marks the rows that are good news. Of those, each known user's new items count, once each."""
    model = lister.ranker if isinstance(lister, Blend) else lister
    users, items = pair_codes(model, samples.inputs)
    activity = np.append(np.diff(model.seen_starts_), 0)[users]
    # An item that the model lacks counts too, and is always a miss.
    relevant = wanted & (activity > 0) & ~have_seen(model, users, items)
    relevant[relevant] = ~samples.inputs[relevant].duplicated().to_numpy()
    if len(scored := np.unique(users[relevant])) > _MOST_USERS_SCORED:
        # By their hashes, so that two runs score the same users.
        scored = np.sort(scored[np.argsort(id_hashes(model.users_[scored]))[:_MOST_USERS_SCORED]])
        relevant &= np.isin(users, scored)
    owners = np.searchsorted(scored, users[relevant])

    def ranks_in(found: np.ndarray) -> np.ndarray:
        hits, ranks = (found[owners] == items[relevant, None]) & (found[owners] >= 0), np.zeros(len(users), np.uint8)
        ranks[relevant] = np.where(hits.any(axis=1), hits.argmax(axis=1) + 1, 0)
        return ranks

    lists = {"model": _listed_codes(lister, model, scored)}
    lists[_RULES[0]] = most_popular(model, model.item_counts_, scored, LIST_LENGTH)
    if isinstance(model, Ranker) and (recent := recent_counts(model)):
        # The rule gets the span of time that suits these very rows, so the model's lead is not flattered.
        choices = (most_popular(model, counts, scored, LIST_LENGTH) for counts in recent)
        lists[_RULES[1]] = max(choices, key=lambda found: _DISCOUNTS[ranks_in(found)].sum())
    extras = {"relevant": relevant, "activity": activity}
    for name, found in lists.items():
        ranks, coverage = ranks_in(found), np.zeros(len(users))
        coverage[relevant] = _coverage_terms(found, int(np.count_nonzero(model.item_counts_)))[owners]
        extras |= {f"rank by {name}": ranks, f"coverage by {name}": coverage}
    return extras


def rules_of(held: HeldOut) -> dict[str, HeldOut]:
    """`held` with the lists of each simple rule in place of the model's."""
    rules = {}
    for rule in _RULES:
        if f"rank by {rule}" in held.extras:
            swapped = {f"{name} by model": held.extras[f"{name} by {rule}"] for name in ("rank", "coverage")}
            rules[rule] = replace(held, extras={**held.extras, **swapped})
    return rules


def list_statistic(metric: str, held: HeldOut) -> Mean:
    """A mean over users, written as a ratio of sums over rows, so that it lines up with other runs' rows."""
    relevant, ranks = held.extras["relevant"], held.extras["rank by model"]
    users = pd.factorize(held.groups)[0]
    counts = np.bincount(users, relevant)[users].astype(int).clip(1)
    if metric == NDCG:
        terms = _DISCOUNTS[ranks] / np.cumsum(_DISCOUNTS)[np.minimum(counts, LIST_LENGTH)]
    else:
        terms = (ranks > 0 if metric == RECALL else held.extras["coverage by model"]) / counts
    statistic = Mean(metric, terms, None, lambda mean: np.minimum(mean, 1), relevant / counts)
    if not relevant.any():
        statistic.reason = "undefined because no known user has a new item in the test data"
    return statistic


def _listed_codes(lister: Lister, model: Ranker | Recommender, users: np.ndarray) -> np.ndarray:
    """The very lists that `recommend` gives, as a row of the model's item codes for each of the sorted `users`."""
    found = np.full((len(users), min(LIST_LENGTH, len(model.items_))), -1, np.int32)
    if len(users):
        with ignoring("unknown-user"):
            lists = lister.recommend(model.users_[users], LIST_LENGTH)
        rows = np.searchsorted(users, look_up(lists["user"], model.users_, "user"))
        found[rows, lists["rank"] - 1] = look_up(lists["item"], model.items_, "item")
    return found


def _coverage_terms(lists: np.ndarray, item_count: int) -> np.ndarray:
    """A term for each list. Their mean is the share of all items that some list names.

    Their spread is the jackknife's: without a list, coverage would lose the items that no other list names.
    """
    if not len(lists):
        return np.empty(0)
    times_listed = np.bincount(lists[lists >= 0], minlength=lists.max() + 2)
    own_items = (times_listed[lists] == 1).sum(axis=1)
    return ((times_listed > 1).sum() + len(lists) * own_items) / item_count
