"""What every ratings model does once it has the form mean + user bias + item bias + p·q."""

import copy
from typing import ClassVar, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils.validation import check_is_fitted

from thetakit.core.checks import check_number
from thetakit.core.errors import InputError, listing, warn
from thetakit.core.state import FitSummary, Stateful
from thetakit.core.threads import parallel_map
from thetakit.data.id_codes import (
    Column,
    Ids,
    Pairs,
    encode,
    encode_asked,
    extended,
    id_columns,
    look_up,
    positions,
    take,
    take_rows,
)
from thetakit.factor._hold_out import Folds, HoldOut, last_fold
from thetakit.factor._pairs import Coded, Vectors, as_ratings, least_rated, pair_scores, summary
from thetakit.factor._rows import Rows, count_codes
from thetakit.factor._top import top_items

CAUTION = 5.0
MAX_LIST_ROWS = 200_000_000
# An item with this many ratings has its similarities halved.
_SIMILARITY_EVIDENCE = 10


class Recommender(Stateful, RegressorMixin, BaseEstimator):
    """A subclass learns the biases, the factors, `noise_variance_` and `history_` in `_learn`."""

    saved_attributes: ClassVar[tuple[str, ...]] = (
        *("columns_", "users_", "items_", "mean_", "spread_", "scale_", "rating_range_", "noise_variance_"),
        *("seen_starts_", "seen_items_", "item_counts_", "stand_in_users_", "stand_in_items_"),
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
        columns = id_columns(X)
        ratings = as_ratings(y, len(columns[0]))
        self.columns_ = [str(name) for name in X.columns] if isinstance(X, pd.DataFrame) else []
        (users, user_ids), (items, item_ids) = parallel_map(
            lambda pair: encode(*pair), zip(columns, ("user", "item"), strict=True)
        )
        self.users_, self.items_ = self._all_ids(user_ids, item_ids)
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
        check_is_fitted(self)
        check_number("caution", caution, at_least=0)
        asked, ids = (np.arange(len(self.users_)), self.users_) if users is None else encode_asked(users, "user")
        n = self._list_length(n, len(asked))
        codes = positions(ids, self.users_)[asked]
        known = codes >= 0
        found, values = np.empty((len(codes), n), np.int32), np.full((len(codes), n), np.nan)
        found[known], values[known] = self._best(codes[known], n, caution)
        if not known.all():
            found[~known] = np.argsort(-self.item_counts_, kind="stable")[:n]
            new = ids[np.unique(asked[~known])]
            message = f"No ratings are known for {listing(new, 4)}"
            warn("unknown-user", f"{message}, so they get the most rated items, not a personal list.", count=len(new))
        row, place = np.nonzero(found >= 0)
        items, scores = found[row, place], values[row, place]
        predictions = scores + self._doubt(caution)[items]
        predictions[~known[row]] = self._scores(codes[row][~known[row]], items[~known[row]])
        lists = {"user": take(ids, asked[row]), "rank": place + 1, "item": take(self.items_, items)}
        numbers = {"prediction": self._clipped(predictions), "score": scores}
        return pd.DataFrame({**lists, **numbers, "personal": known[row]}, copy=False)

    def similar_items(self, items: Ids, n: int = 10) -> pd.DataFrame:
        """The `n` nearest items to each of `items`. Columns: item, rank, neighbour, similarity.

        Similarity is the cosine of the centred factors, times ratings / (ratings + 10) of the neighbour.
        """
        check_is_fitted(self)
        asked, ids = encode_asked(items, "item")
        n = self._list_length(n, len(asked))
        codes = positions(ids, self.items_)[asked]
        if (codes < 0).any():
            raise InputError(f"The model has no item {listing(ids[asked[codes < 0]], 4)}. Use ids from its ratings.")
        centred = self.item_factors_ - np.average(self.item_factors_, axis=0, weights=self.item_counts_)
        directions = (centred / np.maximum(np.linalg.norm(centred, axis=1, keepdims=True), 1e-30)).astype(np.float32)
        trusted = directions * (self.item_counts_ / (self.item_counts_ + _SIMILARITY_EVIDENCE))[:, None]
        itself = np.arange(len(codes))[:, None] + [0, 1]
        found, values = top_items(directions[codes], trusted, np.zeros(len(trusted)), n, itself, codes)
        row, place = np.nonzero(found >= 0)
        lists = {"item": take(ids, asked[row]), "rank": place + 1, "neighbour": take(self.items_, found[row, place])}
        return pd.DataFrame({**lists, "similarity": values[row, place].astype(float)})

    def fold_in(self, X: Pairs, y: ArrayLike) -> Self:
        """A copy of the model that also knows these ratings, without retraining.

        Their items count as seen, and each new user gets a taste from theirs. Nothing that was learnt changes, and
        ratings of unknown items are left out.
        """
        user_column, item_column = self._columns(X)
        ratings = as_ratings(y, len(user_column))
        items = look_up(item_column, self.items_, "item")
        usable = items >= 0
        if not usable.all():
            lost = pd.unique(np.asarray(item_column)[~usable])
            warn("unknown-item", f"Ratings of items that the model lacks were left out: {listing(lost, 4)}.")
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
        offsets, seen = self.item_biases_ - self._doubt(caution), self.seen_starts_[users[:, None] + [0, 1]]
        found, values = top_items(self.user_factors_[users], self.item_factors_, offsets, n, seen, self.seen_items_)
        return found, values + (self.mean_ + self.user_biases_[users, None].astype(float))

    def _most_rated(self, users: np.ndarray, n: int) -> np.ndarray:
        """Codes of the most rated items that each of the known `users` has not seen."""
        nothing = np.zeros((max(len(users), len(self.items_)), 1), np.float32)
        seen = self.seen_starts_[users[:, None] + [0, 1]]
        queries, items = nothing[: len(users)], nothing[: len(self.items_)]
        return top_items(queries, items, self.item_counts_, n, seen, self.seen_items_)[0]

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

    def _columns(self, X: Pairs) -> tuple[Column, Column]:
        check_is_fitted(self)
        if isinstance(X, pd.DataFrame) and len(set(self.columns_) & set(X.columns)) == 2:
            X = X[self.columns_]
        return id_columns(X)

    def _codes(self, X: Pairs, *, loud: bool = False) -> tuple[np.ndarray, np.ndarray]:
        found = []
        for column, known, what in zip(self._columns(X), (self.users_, self.items_), ("user", "item"), strict=True):
            found.append(look_up(column, known, what))
            unknown = np.flatnonzero(found[-1] < 0)
            if loud and len(unknown) > len(column) / 2:
                examples = listing(pd.unique(np.asarray(column)[unknown[:100]])[:3])
                message = (
                    f"MOST {what.upper()} IDS ARE UNKNOWN: {len(unknown):,} of {len(column):,}, such as {examples}, "
                    f"where the model has ids like {listing(known[:3])}. Their predictions say nothing about the "
                    f"{what}. Check the order of the columns and the spelling of the ids."
                )
                warn("unknown-ids", message, column=what, count=len(unknown))
        return found[0], found[1]

    def _scores(self, users: np.ndarray, items: np.ndarray) -> np.ndarray:
        user_side = Vectors(self.user_factors_, self.user_biases_, self.stand_in_users_)
        item_side = Vectors(self.item_factors_, self.item_biases_, self.stand_in_items_)
        return self.mean_ + pair_scores(users, items, user_side, item_side)

    def _list_length(self, n: int, lists: int) -> int:
        check_number("n", n, at_least=1, whole=True)
        n = min(n, len(self.items_))
        if n * lists > MAX_LIST_ROWS:
            raise InputError(f"{lists:,} lists of {n:,} items exceed {MAX_LIST_ROWS:,} rows. Ask for fewer at a time.")
        return n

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
