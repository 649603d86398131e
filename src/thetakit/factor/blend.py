"""Lists from star ratings: how likely a user is to pick an item, and how much they would then like it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from thetakit.core.errors import ignoring
from thetakit.data.id_codes import Ids, Pairs, positions, take
from thetakit.factor._list_tuning import LIST_LENGTH, is_better
from thetakit.factor.id_model import warn_of_unknown_users
from thetakit.factor.ranker import Ranker, affinities_by_block, targets_for
from thetakit.factor.recommender import CAUTION, Recommender

USUAL_WEIGHT = 0.1
# Never 0, so that a rating of one star and one of five cannot give the same list.
_WEIGHTS = (0.01, 0.03, 0.3, 1.0, 3.0, 1000.0)
_LARGEST_DEVIATION = 4


def rating_strengths(model: Recommender, ratings: ArrayLike) -> np.ndarray:
    """Ratings as a ranker's strengths: one standard deviation more is twice as strong."""
    middle = model.mean_ if model.biases else np.mean(model.rating_range_)
    deviations = (np.asarray(ratings, float) - middle) / (model.spread_ or 1.0)
    return 2 ** deviations.clip(-_LARGEST_DEVIATION, _LARGEST_DEVIATION)


@dataclass(frozen=True)
class Blend:
    """Ranks by the ranker's score + `weight` × the model's cautious rating, in standard deviations."""

    model: Recommender
    ranker: Ranker
    weight: float = USUAL_WEIGHT

    def tuned(self, liked: Pairs, seed: int) -> Self:
        """With the weight that lists most of these held-out pairs."""
        targets = targets_for(self.ranker, *self.ranker._codes(liked), seed)
        if targets is None:
            return self
        users, affinities = targets.users, affinities_by_block(self.ranker, targets.users)
        tastes = self._tastes(positions(self.ranker.users_[users], self.model.users_))

        def ndcg(weight: float) -> np.ndarray:
            def scores(block: slice) -> np.ndarray:
                return self.ranker._scores(users[block], affinities(block)) + np.float32(weight) * tastes(block)

            return targets.ndcg(self.ranker._best(users, LIST_LENGTH, scores)[0])

        best, best_ndcg = self.weight, ndcg(self.weight)
        for weight in _WEIGHTS:
            if is_better(found := ndcg(weight), best_ndcg):
                best, best_ndcg = weight, found
        return replace(self, weight=best)

    def fold_in(self, pairs: Pairs, ratings: ArrayLike) -> Self:
        ranker = self.ranker.fold_in(pairs, rating_strengths(self.model, ratings))
        with ignoring("unknown-item"):
            return replace(self, model=self.model.fold_in(pairs, ratings), ranker=ranker)

    def recommend(self, users: Ids | None = None, n: int = 10) -> pd.DataFrame:
        """As `Recommender.recommend`. Columns: user, rank, item, prediction, score, personal."""
        model, ranker = self.model, self.ranker
        asked, ids = model._asked_users(users)
        model_users, ranker_users = positions(ids, model.users_), positions(ids, ranker.users_)
        personal = (model_users >= 0) | (np.diff(ranker._seen_spans(ranker_users))[:, 0] > 0)
        warn_of_unknown_users(ids[~personal])
        model_users, ranker_users, personal = model_users[asked], ranker_users[asked], personal[asked]
        tastes = self._tastes(model_users)

        def scores(block: slice) -> np.ndarray:
            weights = np.where(personal[block, None], np.float32(self.weight), np.float32(0))
            return ranker._scores(ranker_users[block]) + weights * tastes(block)

        found, values = ranker._best(ranker_users, ranker._list_length(n, len(asked)), scores)
        row, place = np.nonzero(found >= 0)
        items = found[row, place]
        ratings = model._scores(model_users[row], positions(ranker.items_, model.items_)[items])
        lists = {"user": take(ids, asked[row]), "rank": place + 1, "item": take(ranker.items_, items)}
        numbers = {"prediction": model._clipped(ratings), "score": np.where(personal[row], values[row, place], np.nan)}
        return pd.DataFrame({**lists, **numbers, "personal": personal[row]}, copy=False)

    def _tastes(self, users: np.ndarray) -> Callable[[slice], np.ndarray]:
        """For a block of `users`, which are the model's codes, the cautious rating of each of the ranker's items."""
        model, items = self.model, positions(self.ranker.items_, self.model.items_)
        known, spread = items >= 0, np.float32(model.spread_ or 1.0)
        # An item that the model has not learnt is an average one with no ratings.
        factors = np.where(known[:, None], model.item_factors_[items] / spread, np.float32(0))
        cautious = (model.item_biases_ - model._doubt(CAUTION))[items] / spread
        offsets = np.where(known, cautious, -CAUTION).astype(np.float32)
        vectors = np.where(users[:, None] < 0, np.float32(0), model.user_factors_[users])
        return lambda block: vectors[block] @ factors.T + offsets
