"""What all models of users and items share: finding ids, and the tables that lists come in."""

from typing import ClassVar

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from thetakit.core.checks import check_number
from thetakit.core.errors import InputError, listing, warn
from thetakit.core.state import Stateful
from thetakit.core.threads import parallel_map
from thetakit.data.id_codes import Column, Ids, Pairs, encode, encode_asked, id_columns, look_up, positions, take
from thetakit.factor.top import top_items

MAX_LIST_ROWS = 200_000_000
# An item that this many users have seen has its similarities halved.
_SIMILARITY_EVIDENCE = 10


class IdModel(Stateful, BaseEstimator):
    """User u has seen the items seen_items_[seen_starts_[u] : seen_starts_[u + 1]], as positions in `items_`."""

    saved_attributes: ClassVar[tuple[str, ...]] = (
        *("columns_", "users_", "items_", "seen_starts_", "seen_items_", "item_counts_"),
    )

    columns_: list[str]
    users_: np.ndarray
    items_: np.ndarray
    seen_starts_: np.ndarray
    seen_items_: np.ndarray
    item_counts_: np.ndarray

    def similar_items(self, items: Ids, n: int = 10) -> pd.DataFrame:
        """The `n` nearest items to each of `items`. Columns: item, rank, neighbour, similarity."""
        check_is_fitted(self)
        asked, ids = encode_asked(items, "item")
        n = self._list_length(n, len(asked))
        codes = positions(ids, self.items_)[asked]
        if (codes < 0).any():
            raise InputError(
                f"The model has no item {listing(ids[asked[codes < 0]], 4)}. Use ids like {listing(self.items_[:3])}."
            )
        found, values = self._nearest(codes, n)
        row, place = np.nonzero(found >= 0)
        lists = {"item": take(ids, asked[row]), "rank": place + 1, "neighbour": take(self.items_, found[row, place])}
        return pd.DataFrame({**lists, "similarity": values[row, place].astype(float)})

    def _nearest(self, items: np.ndarray, n: int) -> tuple[np.ndarray, np.ndarray]:
        raise NotImplementedError

    def _nearest_by_cosine(self, vectors: np.ndarray, items: np.ndarray, n: int) -> tuple[np.ndarray, np.ndarray]:
        """The cosine, times users / (users + 10) of the neighbour, whose vector is noisy if few have seen it."""
        directions = (vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-30)).astype(np.float32)
        trusted = directions * (self.item_counts_ / (self.item_counts_ + _SIMILARITY_EVIDENCE))[:, None]
        itself = np.arange(len(items))[:, None] + [0, 1]
        return top_items(directions[items], trusted, np.zeros(len(trusted)), n, itself, items)

    def _learn_ids(self, X: Pairs) -> tuple[np.ndarray, np.ndarray]:
        """Set `columns_`, `users_` and `items_`, and return each row's codes."""
        columns = zip(id_columns(X), ("user", "item"), strict=True)
        self.columns_ = [str(name) for name in X.columns] if isinstance(X, pd.DataFrame) else []
        (users, self.users_), (items, self.items_) = parallel_map(lambda column: encode(*column), columns)
        return users, items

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
                message = f"MOST {what.upper()} IDS ARE UNKNOWN: {len(unknown):,} of {len(column):,}"
                # A warning can end up in a report, which names no user.
                if what == "item":
                    examples = listing(pd.unique(np.asarray(column)[unknown[:100]])[:3])
                    message += f", such as {examples}, where the model has ids like {listing(known[:3])}"
                message += (
                    f". Their predictions say nothing about the {what}. "
                    "Check the order of the columns and the spelling of the ids."
                )
                warn("unknown-ids", message, column=what, count=len(unknown))
        return found[0], found[1]

    def _known_items(self, column: Column) -> np.ndarray:
        """The codes of newly seen items, with a warning for those that the model lacks."""
        items = look_up(column, self.items_, "item")
        if (items < 0).any():
            lost = pd.unique(np.asarray(column)[items < 0])
            warn("unknown-item", f"Items that the model lacks were left out: {listing(lost, 4)}.", count=len(lost))
        return items

    def _asked_users(self, users: Ids | None) -> tuple[np.ndarray, np.ndarray]:
        """Each list's position among the distinct ids, and those ids. None asks for every user."""
        check_is_fitted(self)
        if users is None:
            return np.arange(len(self.users_)), self.users_
        return encode_asked(users, "user")

    def _seen_spans(self, users: np.ndarray) -> np.ndarray:
        """Where each user's items lie in `seen_items_`. The code -1 has none."""
        return np.where(users[:, None] < 0, 0, self.seen_starts_[users[:, None] + [0, 1]])

    def _list_length(self, n: int, lists: int) -> int:
        check_number("n", n, at_least=1, whole=True)
        n = min(n, len(self.items_))
        if n * lists > MAX_LIST_ROWS:
            raise InputError(f"{lists:,} lists of {n:,} items exceed {MAX_LIST_ROWS:,} rows. Ask for fewer at a time.")
        return n


def warn_of_unknown_users(ids: np.ndarray) -> None:
    if len(ids):
        message = f"Nothing is known of {listing(ids, 4)}, so they get the most popular items, not a personal list."
        warn("unknown-user", message, count=len(ids))
