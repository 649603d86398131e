"""What the models for clicks and purchases share: baskets in, and ranked lists out."""

import copy
from collections.abc import Callable
from functools import partial
from typing import ClassVar, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import sparse
from scipy.stats import rankdata

from thetakit.core.checks import check_number
from thetakit.core.errors import InputError
from thetakit.core.memory import fits_in_memory
from thetakit.core.progress import progress
from thetakit.core.seeds import resolve_seed
from thetakit.core.state import FitSummary
from thetakit.data.id_codes import Ids, Pairs, encode, extended, positions, take
from thetakit.factor._baskets import Baskets, Events, as_strengths, as_times
from thetakit.factor._hold_out import Folds, HoldOut, check_validation_fraction, last_fold
from thetakit.factor._list_tuning import LIST_LENGTH, Ladder, Targets, climb, is_better
from thetakit.factor._rows import count_codes
from thetakit.factor.id_model import IdModel, warn_of_unknown_users
from thetakit.factor.log_splits import latest_pairs
from thetakit.factor.top import map_blocks, top_of_blocks

# The item with this many later ones in its basket has its weight halved at recency=1.
_RECENT_ITEMS = 10
# A trend is shrunk towards none, as if the item had this many more users, spread evenly over time.
_TREND_PRIOR_USERS = 5
_LADDERS = {
    "strength_power": Ladder((0.0, 0.5, 1.0), 0.5),
    "recency": Ladder((0.0, 0.25, 0.5, 1.0, 2.0), 0.0),
    "trend": Ladder((0.0, 0.25, 0.5, 0.75, 1.0, 1.5), 0.0),
    "trend_half_life": Ladder((0.005, 0.0125, 0.03, 0.075, 0.2), 0.03),
    "novelty": Ladder((-0.3, -0.15, 0.0, 0.15, 0.3), 0.0),
    "popularity": Ladder((0.001, 0.1, 0.3, 1.0, 3.0, 10.0, 1000.0), 0.001),
}
_NEED_TIMES = ("recency", "trend", "trend_half_life")
# With fewer users to judge by, the usual settings are the better bet.
_FEWEST_USERS = 20
# These only rescale or shift each item's scores, so trying one costs next to nothing.
_ITEM_SETTINGS = ("trend", "trend_half_life", "novelty", "popularity")


class Ranker(IdModel):
    """A subclass learns from the baskets in `_learn`, and gives each item's affinity to a basket in `_affinities`."""

    saved_attributes: ClassVar[tuple[str, ...]] = (
        *IdModel.saved_attributes,
        *("seen_strengths_", "seen_times_", "typical_strength_", "settings_", "history_"),
        *("item_scales_", "item_shares_"),
    )
    # The settings whose change calls for `_learn` again.
    _fit_settings: ClassVar[tuple[str, ...]]

    strength_power: float | None
    recency: float | None
    trend: float | None
    trend_half_life: float | None
    novelty: float | None
    popularity: float | None
    validation_fraction: float
    random_state: int | None
    settings_: dict[str, float]
    history_: dict[str, list[float]]

    def fit(
        self,
        pairs: Pairs,
        strength: ArrayLike | None = None,
        *,
        times: ArrayLike | None = None,
        X_val: Pairs | None = None,
        folds: Folds | None = None,
    ) -> Self:
        """Learn from (n, 2) user and item ids. The strengths of a repeated pair add up; by default each is 1.

        Settings left at None are chosen on the pairs `X_val`. Without those, the last of `folds` serves, or else a
        `validation_fraction` of the pairs (the latest, given `times`), and the model then learns from every pair.
        """
        self._check_settings()
        users, items = self._learn_ids(pairs)
        events = Events(users, items, as_strengths(strength, len(users)), as_times(times, len(users)))
        if not events.strengths.any():
            raise InputError("There is nothing to learn from. Give at least one pair whose strength is above 0.")
        if times is None and (self.recency or self.trend or self.trend_half_life):
            raise InputError("recency and the trend's settings need a log with times. Give times, or leave them out.")
        self._take_baskets(events)
        ladders = self._ladders()
        given = {name: getattr(self, name) for name in ladders}
        self.settings_ = {name: ladders[name].usual if value is None else value for name, value in given.items()}
        idle = self._idle_settings()
        if "strength_power" in idle and self.strength_power is None:
            self.settings_["strength_power"] = 0.0
        self.history_ = {}
        open_ladders = {name: ladders[name] for name in ladders if given[name] is None and name not in idle}
        seed = resolve_seed(self.random_state)
        if open_ladders and X_val is not None:
            if targets := targets_for(self, *self._codes(X_val), seed):
                self.restore_state(_Search(self, targets, open_ladders).best().saved_state())
                return self
        elif open_ladders:
            hold_out = last_fold(folds, len(users))
            if hold_out is None and self.validation_fraction:
                latest = latest_pairs(users, items, events.times, self.validation_fraction, seed)
                hold_out = HoldOut(~latest, latest)
            if hold_out is not None:
                trial = copy.copy(self)
                trial._take_baskets(events.take(hold_out.train))
                held = hold_out.held & (events.strengths > 0)
                if targets := targets_for(trial, users[held], items[held], seed):
                    trial = _Search(trial, targets, open_ladders).best()
                    self.settings_, self.history_ = trial.settings_, trial.history_
                del trial
        self._learn()
        self._weigh_items()
        return self

    def fit_summary(self) -> FitSummary:
        idle = () if len(self.seen_times_) else _NEED_TIMES
        chosen = {name: value for name, value in self.settings_.items() if name not in idle}
        return FitSummary(self.history_, refit_settings=chosen)

    def predict(self, pairs: Pairs) -> np.ndarray:
        """The scores that `recommend` ranks by. An unknown user gets each item's popularity, and an unknown item 0."""
        users, items = self._codes(pairs, loud=True)
        distinct, rows = np.unique(users, return_inverse=True)
        order = np.argsort(rows, kind="stable")
        bounds = np.searchsorted(rows[order], np.arange(len(distinct) + 1))
        scores = np.empty(len(users))

        def fill(block: slice) -> None:
            asked = order[bounds[block.start] : bounds[block.stop]]
            scores[asked] = self._scores(distinct[block])[rows[asked] - block.start, items[asked]]

        map_blocks(fill, len(distinct), len(self.items_))
        return np.where(items < 0, 0.0, scores)

    def recommend(self, users: Ids | None = None, n: int = 10) -> pd.DataFrame:
        """The `n` best unseen items for one user, several, or by default all.

        An unknown user gets the most popular items, with `personal` false. Columns: user, rank, item, score, personal.
        """
        asked, ids = self._asked_users(users)
        codes = positions(ids, self.users_)
        personal = np.diff(self._seen_spans(codes))[:, 0] > 0
        warn_of_unknown_users(ids[~personal])
        found, values = self._best(codes[asked], self._list_length(n, len(asked)))
        row, place = np.nonzero(found >= 0)
        lists = {"user": take(ids, asked[row]), "rank": place + 1, "item": take(self.items_, found[row, place])}
        return pd.DataFrame({**lists, "score": values[row, place].astype(float), "personal": personal[asked[row]]})

    def fold_in(self, pairs: Pairs, strength: ArrayLike | None = None, *, times: ArrayLike | None = None) -> Self:
        """A copy of the model with these events added to their users' baskets, new or known, without retraining.

        Events without `times` count as the latest. Items that the model lacks are left out.
        """
        user_column, item_column = self._columns(pairs)
        items, count = self._known_items(item_column), len(user_column)
        strengths, added_times = as_strengths(strength, count), as_times(times, count)
        if not len(self.seen_times_):
            added_times = self.seen_times_
        elif times is None:
            added_times = np.full(count, np.nextafter(self.seen_times_.max(), np.inf))
        asked, ids = encode(user_column, "user")
        model = copy.copy(self)
        model.users_ = extended(self.users_, ids)
        added = Events(positions(ids, model.users_)[asked], items, strengths, added_times)
        added = added.take((items >= 0) & (strengths > 0))
        events = Events(*(np.concatenate(both) for both in zip(self._baskets.events(), added, strict=True)))
        baskets = Baskets.of(events, len(model.users_), len(self.items_))
        model.seen_starts_, model.seen_items_, model.seen_strengths_, model.seen_times_ = baskets
        return model

    def _learn(self) -> None:
        raise NotImplementedError

    def _affinities(self, baskets: sparse.csr_array) -> np.ndarray:
        """Baskets × items, from the weights of the items in each basket."""
        raise NotImplementedError

    def _ladders(self) -> dict[str, Ladder]:
        return dict(_LADDERS)

    def _check_settings(self) -> None:
        for name in ("strength_power", "recency", "trend"):
            check_number(name, getattr(self, name), at_least=0, at_most=4, optional=True)
        check_number("trend_half_life", self.trend_half_life, above=0, optional=True)
        check_number("novelty", self.novelty, at_least=-1, at_most=1, optional=True)
        check_number("popularity", self.popularity, at_least=0, at_most=10**6, optional=True)
        check_validation_fraction(self.validation_fraction)

    def _idle_settings(self) -> list[str]:
        """Those that can make no difference on this data."""
        idle = [] if len(self.seen_times_) else list(_NEED_TIMES)
        if np.ptp(self.seen_strengths_) == 0:
            idle.append("strength_power")
        return idle

    @property
    def _baskets(self) -> Baskets:
        return Baskets(self.seen_starts_, self.seen_items_, self.seen_strengths_, self.seen_times_)

    def _take_baskets(self, events: Events) -> None:
        if not events.strengths.all():
            events = events.take(events.strengths > 0)
        baskets = Baskets.of(events, len(self.users_), len(self.items_))
        self.seen_starts_, self.seen_items_, self.seen_strengths_, self.seen_times_ = baskets
        self.item_counts_ = count_codes(baskets.items, len(self.items_))
        self.typical_strength_ = float(np.median(baskets.strengths)) if len(baskets.items) else 1.0

    def _strength_weights(self, strengths: np.ndarray) -> np.ndarray:
        """1 for the typical strength. The logarithm keeps one bulk order from drowning the rest of a basket."""
        return np.log2(1 + strengths / np.float32(self.typical_strength_)) ** float(self.settings_["strength_power"])

    def _weighted_baskets(self, users: np.ndarray) -> sparse.csr_array:
        baskets = self._baskets.take(users)
        weights = self._strength_weights(baskets.strengths)
        if self.settings_["recency"] and len(baskets.times):
            weights *= (1 + baskets.later_items() / _RECENT_ITEMS) ** -float(self.settings_["recency"])
        return sparse.csr_array((weights, baskets.items, baskets.starts), (len(users), len(self.items_)))

    def _weigh_items(self, ages: np.ndarray | None = None) -> None:
        """Set the factor on each item's affinity, and the share of users who have it, lately if there is a trend."""
        settings, counts = self.settings_, self.item_counts_.astype(float)
        usual_count = np.average(counts, weights=counts)
        scales, recent_counts = ((counts + 1) / (usual_count + 1)) ** -settings["novelty"], counts
        if settings["trend"]:
            weights = 0.5 ** ((self._ages() if ages is None else ages) / settings["trend_half_life"])
            recent_counts = np.bincount(self.seen_items_, weights, len(counts)) / weights.mean()
            scales *= ((recent_counts + _TREND_PRIOR_USERS) / (counts + _TREND_PRIOR_USERS)) ** settings["trend"]
        self.item_scales_ = scales.astype(np.float32)
        self.item_shares_ = (recent_counts / np.count_nonzero(np.diff(self.seen_starts_))).astype(np.float32)

    def _ages(self) -> np.ndarray:
        """For each pair, the share of all pairs that came later, so that the unit of time does not matter."""
        return 1 - rankdata(self.seen_times_, "max") / len(self.seen_times_)

    def _scores(self, users: np.ndarray, affinities: np.ndarray | None = None) -> np.ndarray:
        """Users × items."""
        if affinities is None:
            affinities = self._affinities(self._weighted_baskets(users))
        scores = np.multiply(affinities, self.item_scales_, order="C")
        scores += np.float32(self.settings_["popularity"]) * self.item_shares_
        scores[np.diff(self._seen_spans(users))[:, 0] == 0] = self.item_shares_
        return scores

    def _best(
        self, users: np.ndarray, n: int, scores: Callable[[slice], np.ndarray] | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Codes and scores of each user's best unseen items. `scores` gives those of a block of `users`."""
        scores = scores or (lambda block: self._scores(users[block]))
        return top_of_blocks(scores, len(self.items_), n, self._seen_spans(users), self.seen_items_)


def targets_for(model: Ranker, users: np.ndarray, items: np.ndarray, seed: int) -> Targets | None:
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


def affinities_by_block(model: Ranker, users: np.ndarray) -> Callable[[slice], np.ndarray]:
    """They are worked out once if memory allows, and otherwise each time that a block is asked for."""

    def compute(block: slice) -> np.ndarray:
        return model._affinities(model._weighted_baskets(users[block]))

    if not fits_in_memory(2 * 4 * len(users) * len(model.items_)):
        return compute
    kept = np.empty((len(users), len(model.items_)), np.float32)
    map_blocks(lambda block: np.copyto(kept[block], compute(block)), *kept.shape)
    return kept.__getitem__


class _Search:
    """Chooses settings one at a time, on held-out pairs. `model` has its baskets, and has not learnt yet."""

    def __init__(self, model: Ranker, targets: Targets, ladders: dict[str, Ladder]) -> None:
        self._targets, self._ladders = targets, ladders
        self._ages = model._ages() if len(model.seen_times_) else None
        self._model = copy.copy(model)
        self._model._learn()
        self._affinities = affinities_by_block(self._model, targets.users)
        self._ndcg = self._judge(self._model, self._affinities)
        self._trials = [float(self._ndcg.mean())]

    def best(self) -> Ranker:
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

    def _judge(self, model: Ranker, affinities: Callable[[slice], np.ndarray]) -> np.ndarray:
        users = self._targets.users
        model._weigh_items(self._ages)
        lists, _ = model._best(users, LIST_LENGTH, lambda block: model._scores(users[block], affinities(block)))
        return self._targets.ndcg(lists)
