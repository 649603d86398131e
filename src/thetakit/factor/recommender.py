"""What every ratings model does once it has the form mean + user bias + item bias + p·q."""

import copy
from typing import ClassVar, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import RegressorMixin

from thetakit.core.checks import check_number
from thetakit.core.errors import InputError
from thetakit.core.state import FitSummary
from thetakit.data.id_codes import (
    Ids,
    Pairs,
    encode,
    extended,
    positions,
    take,
    take_rows,
)
from thetakit.factor._hold_out import Folds, HoldOut, last_fold
from thetakit.factor._pairs import Coded, Vectors, as_ratings, least_rated, pair_scores, summary
from thetakit.factor._rows import Rows, count_codes
from thetakit.factor.id_model import IdModel, warn_of_unknown_users
from thetakit.factor.top import top_items

CAUTION = 5.0


class Recommender(RegressorMixin, IdModel):
    """A subclass learns the biases, the factors, `noise_variance_` and `history_` in `_learn`."""

    saved_attributes: ClassVar[tuple[str, ...]] = (
        *IdModel.saved_attributes,
        *("mean_", "spread_", "scale_", "rating_range_", "noise_variance_"),
        *("stand_in_users_", "stand_in_items_"),
        *("user_factors_", "item_factors_", "user_biases_", "item_biases_", "history_"),
    )

    biases = True
    user_factors_: np.ndarray
    item_factors_: np.ndarray
    user_biases_: np.ndarray
    item_biases_: np.ndarray
    noise_variance_: float
    history_: dict[str, list[float]]

    def fit(
        self,
        X: Pairs,
        y: ArrayLike,
        X_val: Pairs | None = None,
        y_val: ArrayLike | None = None,
        *,
        folds: Folds | None = None,
    ) -> Self:
        """Learn from X, (n, 2) user and item ids, and the ratings y. A repeated pair counts each time."""
        self._check_settings()
        users, items = self._learn_ids(X)
        ratings = as_ratings(y, len(users))
        self.users_, self.items_ = self._all_ids(self.users_, self.items_)
        mean, self.spread_, lowest, highest = summary(ratings)
        self.rating_range_ = [lowest, highest]
        self.mean_ = mean if self.biases else 0.0
        self.scale_ = float(np.hypot(self.spread_, mean - self.mean_)) or 1.0
        by_user = Rows.group(users, items, self._standardised(ratings), len(self.users_))
        hold_out = last_fold(folds, len(users))
        if hold_out is not None:
            # The masks follow the ratings into their order by user.
            hold_out = HoldOut(*Rows.group(users, *hold_out, len(self.users_))[1:])
        del users, items
        self.seen_starts_, self.seen_items_ = by_user.starts, by_user.columns
        self.item_counts_ = count_codes(by_user.columns, len(self.items_))
        self.stand_in_users_, self.stand_in_items_ = least_rated(by_user.counts), least_rated(self.item_counts_)
        validation = None
        if X_val is not None:
            if y_val is None:
                raise InputError("X_val needs its ratings. Give them as y_val.")
            codes = self._codes(X_val)
            validation = Coded(*codes, self._standardised(as_ratings(y_val, len(codes[0]))))
        self._learn(by_user, validation, hold_out)
        return self

    def fit_summary(self) -> FitSummary:
        return FitSummary(self.history_)

    def predict(self, X: Pairs) -> np.ndarray:
        """Ratings within the range seen in training. An unknown user or item counts as a rarely rated one."""
        return self._clipped(self._scores(*self._codes(X, loud=True)))

    def recommend(self, users: Ids | None = None, n: int = 10, *, caution: float = CAUTION) -> pd.DataFrame:
        """The `n` best unseen items for one user, several, or by default all.

        Items are ranked by `score`: the unclipped prediction less caution × σ / √(1 + the item's ratings), with σ the
        ratings' standard deviation, so that a few lucky ratings cannot top a list. An unknown user gets the most
        rated items, with `personal` false and no score. Columns: user, rank, item, prediction, score, personal.
        """
        asked, ids = self._asked_users(users)
        check_number("caution", caution, at_least=0)
        n = self._list_length(n, len(asked))
        codes = positions(ids, self.users_)[asked]
        known = codes >= 0
        found, values = np.empty((len(codes), n), np.int32), np.full((len(codes), n), np.nan)
        found[known], values[known] = self._best(codes[known], n, caution)
        if not known.all():
            found[~known] = np.argsort(-self.item_counts_, kind="stable")[:n]
            warn_of_unknown_users(ids[np.unique(asked[~known])])
        row, place = np.nonzero(found >= 0)
        items, scores = found[row, place], values[row, place]
        predictions = scores + self._doubt(caution)[items]
        predictions[~known[row]] = self._scores(codes[row][~known[row]], items[~known[row]])
        lists = {"user": take(ids, asked[row]), "rank": place + 1, "item": take(self.items_, items)}
        numbers = {"prediction": self._clipped(predictions), "score": scores}
        return pd.DataFrame({**lists, **numbers, "personal": known[row]}, copy=False)

    def fold_in(self, X: Pairs, y: ArrayLike) -> Self:
        """A copy of the model that also knows these ratings, without retraining.

        Their items count as seen, and each new user gets a taste from theirs. Nothing that was learnt changes, and
        ratings of unknown items are left out.
        """
        user_column, item_column = self._columns(X)
        ratings = as_ratings(y, len(user_column))
        items = self._known_items(item_column)
        usable = items >= 0
        asked, ids = encode(take_rows(user_column, usable), "user")
        model = copy.copy(self)
        model.users_ = extended(self.users_, ids)
        added = Rows.group(positions(ids, model.users_)[asked], items[usable], ratings[usable], len(model.users_))
        tastes = self._tastes(added)
        model.user_factors_ = np.concatenate([self.user_factors_, tastes[:, :-1]])
        model.user_biases_ = np.concatenate([self.user_biases_, tastes[:, -1]])
        starts = np.pad(self.seen_starts_, (0, len(tastes)), "edge")
        model.seen_starts_ = starts + added.starts
        model.seen_items_ = np.insert(self.seen_items_, np.repeat(starts[1:], added.counts), added.columns)
        return model

    def _clipped(self, ratings: np.ndarray) -> np.ndarray:
        lowest, highest = self.rating_range_
        return np.clip(ratings, lowest, highest)

    def _doubt(self, caution: float) -> np.ndarray:
        return caution * self.spread_ / np.sqrt(1 + self.item_counts_)

    def _best(self, users: np.ndarray, n: int, caution: float = CAUTION) -> tuple[np.ndarray, np.ndarray]:
        """Codes and scores of the best items that each of the known `users` has not seen."""
        offsets, seen = self.item_biases_ - self._doubt(caution), self._seen_spans(users)
        found, values = top_items(self.user_factors_[users], self.item_factors_, offsets, n, seen, self.seen_items_)
        return found, values + (self.mean_ + self.user_biases_[users, None].astype(float))

    def _check_settings(self) -> None:
        raise NotImplementedError

    def _learn(self, by_user: Rows, validation: Coded | None, hold_out: HoldOut | None) -> None:
        raise NotImplementedError

    def _all_ids(self, users: np.ndarray, items: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The ids with ratings, then any others that the model can speak for."""
        return users, items

    def _set_parameters(self, P: np.ndarray, user_biases: np.ndarray, Q: np.ndarray, item_biases: np.ndarray) -> None:
        """Take parameters that were learnt on standardised ratings."""
        self.user_factors_, self.item_factors_ = (
            np.multiply(factors, self.scale_**0.5, dtype=np.float32, order="C") for factors in (P, Q)
        )
        self.user_biases_, self.item_biases_ = (
            np.multiply(biases, self.scale_, dtype=np.float32) for biases in (user_biases, item_biases)
        )

    def _standardised(self, ratings: np.ndarray) -> np.ndarray:
        values = np.subtract(ratings, self.mean_, out=np.empty(len(ratings), np.float32))
        values /= self.scale_
        return values

    def _squared_error(self, scores: np.ndarray, ratings: Coded) -> float:
        """The mean over standardised ratings, with scores clipped as `predict` clips them."""
        return float(np.mean((scores.clip(*self._standardised(np.array(self.rating_range_))) - ratings.values) ** 2))

    def _nearest(self, items: np.ndarray, n: int) -> tuple[np.ndarray, np.ndarray]:
        centred = self.item_factors_ - np.average(self.item_factors_, axis=0, weights=self.item_counts_)
        return self._nearest_by_cosine(centred, items, n)

    def _scores(self, users: np.ndarray, items: np.ndarray) -> np.ndarray:
        user_side = Vectors(self.user_factors_, self.user_biases_, self.stand_in_users_)
        item_side = Vectors(self.item_factors_, self.item_biases_, self.stand_in_items_)
        return self.mean_ + pair_scores(users, items, user_side, item_side)

    def _tastes(self, added: Rows) -> np.ndarray:
        """The posterior mean of each new user's factors and bias, taking the known users as the prior."""
        users = np.column_stack([self.user_factors_, self.user_biases_]).astype(float)
        centre = users.mean(axis=0)
        # Users with few ratings were shrunk towards the centre, so the active ones show the true spread.
        activity = np.diff(self.seen_starts_)
        covariance = ((users - centre).T * activity) @ (users - centre) / activity.sum()
        noise = max(self.noise_variance_, 1e-3 * self.scale_**2) * np.eye(len(centre))
        tastes = np.empty((len(added.starts) - 1 - len(users), len(centre)), np.float32)
        for at in range(len(tastes)):
            entries = slice(*added.starts[len(users) + at : len(users) + at + 2])
            items = added.columns[entries]
            design = np.column_stack([self.item_factors_[items], np.ones(len(items))])
            surprise = added.values[entries] - self.mean_ - self.item_biases_[items] - design @ centre
            pull = covariance @ design.T
            tastes[at] = centre + np.linalg.solve(pull @ design + noise, pull @ surprise)
        return tastes
