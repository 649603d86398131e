"""Choosing a ranker's settings, one at a time, on held-out pairs."""

import copy
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from thetakit.core.memory import fits_in_memory
from thetakit.core.progress import progress
from thetakit.core.seeds import generator
from thetakit.factor._baskets import Events
from thetakit.factor._hold_out import HoldOut
from thetakit.factor._list_tuning import LIST_LENGTH, Ladder, Targets, climb, is_better
from thetakit.factor.log_splits import after_one_time, pair_numbers, places_in_history, users_return
from thetakit.factor.top import map_blocks

if TYPE_CHECKING:
    from thetakit.factor.ranker import Ranker

# With fewer users to judge by, the usual settings are the better bet.
_FEWEST_USERS = 20
# These only rescale or shift each item's scores, so trying one costs next to nothing.
_ITEM_SETTINGS = ("trend", "trend_half_life", "novelty", "popularity")


def own_hold_out(events: Events, fraction: float, seed: int) -> HoldOut | None:
    """The latest pairs if there are times, and otherwise pairs drawn at random."""
    if fraction == 0:
        return None
    pairs = pair_numbers(events.users, events.items)
    draws = generator(seed, "hold").random(int(pairs.max()) + 1)[pairs]
    if not len(events.times):
        held = draws < fraction
    else:
        held = after_one_time(pairs, events.times, fraction)
        if not users_return(events.users, held):
            held = places_in_history(events.users, pairs, events.times, draws) > 1 - fraction
    return HoldOut(~held, held)


def targets_for(model: "Ranker", users: np.ndarray, items: np.ndarray, seed: int) -> Targets | None:
    """The held-out pairs that a list could hit: a known user's unseen, known items. None if there are too few."""
    item_count, learnt = len(model.items_), model._baskets.events()
    usable = (np.diff(model._seen_spans(users))[:, 0] > 0) & (items >= 0)
    users, items = users[usable], items[usable]
    seen = np.sort(learnt.users.astype(np.int64) * item_count + learnt.items)
    asked = users.astype(np.int64) * item_count + items
    unseen = np.searchsorted(seen, asked, "left") == np.searchsorted(seen, asked, "right")
    if len(np.unique(users[unseen])) < _FEWEST_USERS:
        return None
    return Targets(users[unseen], items[unseen], item_count, seed)


def affinities_by_block(model: "Ranker", users: np.ndarray) -> Callable[[slice], np.ndarray]:
    """They are worked out once if memory allows, and otherwise each time that a block is asked for."""

    def compute(block: slice) -> np.ndarray:
        return model._affinities(model._weighted_baskets(users[block]))

    if not fits_in_memory(2 * 4 * len(users) * len(model.items_)):
        return compute
    kept = np.empty((len(users), len(model.items_)), np.float32)
    map_blocks(lambda block: np.copyto(kept[block], compute(block)), *kept.shape)
    return kept.__getitem__


class Search:
    """Holds the best model so far. `model` has its baskets and its starting settings, and has not learnt yet."""

    def __init__(self, model: "Ranker", targets: Targets, ladders: dict[str, Ladder]) -> None:
        self._targets, self._ladders = targets, ladders
        self._ages = model._ages() if len(model.seen_times_) else None
        self._model = copy.copy(model)
        self._model._learn()
        self._affinities = affinities_by_block(self._model, targets.users)
        self._ndcg = self._judge(self._model, self._affinities)
        self._trials = [float(self._ndcg.mean())]

    def best(self) -> "Ranker":
        costly = [name for name in self._ladders if name not in _ITEM_SETTINGS]
        with progress("Choosing settings", len(costly) + 1) as advance:
            self._try_item_settings()
            advance()
            for name in costly:
                climb(self._ladders[name], self._model.settings_[name], partial(self._offer, name))
                advance()
            self._try_item_settings()
        best_so_far = np.maximum.accumulate(self._trials).tolist()
        self._model.history_ = {
            "trial": list(range(1, len(best_so_far) + 1)),
            f"validation_ndcg_at_{LIST_LENGTH}": best_so_far,
        }
        return self._model

    def _try_item_settings(self) -> None:
        for name in _ITEM_SETTINGS:
            if name not in self._ladders or (name == "trend_half_life" and not self._model.settings_["trend"]):
                continue
            start = self._model.settings_[name]
            for value in self._ladders[name].values:
                if value != start:
                    self._offer(name, value)

    def _offer(self, name: str, value: float) -> bool:
        """Take the value if its lists are better."""
        trial, affinities = copy.copy(self._model), self._affinities
        trial.settings_ = {**trial.settings_, name: value}
        if name in trial._fit_settings:
            trial._learn()
        if name not in _ITEM_SETTINGS:
            affinities = affinities_by_block(trial, self._targets.users)
        ndcg = self._judge(trial, affinities)
        better = is_better(ndcg, self._ndcg)
        if better:
            self._model, self._affinities, self._ndcg = trial, affinities, ndcg
        self._trials.append(float(self._ndcg.mean()))
        return better

    def _judge(self, model: "Ranker", affinities: Callable[[slice], np.ndarray]) -> np.ndarray:
        users = self._targets.users
        model._weigh_items(self._ages)
        lists, _ = model._best(users, LIST_LENGTH, lambda block: model._scores(users[block], affinities(block)))
        return self._targets.ndcg(lists)
