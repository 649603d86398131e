"""Choosing settings by the quality of the lists that they give on held-out pairs."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from thetakit.core.seeds import generator

# Longer than the lists that are reported, which makes the choice less noisy.
LIST_LENGTH = 20
_DISCOUNTS = 1 / np.log2(np.arange(2, LIST_LENGTH + 2))
_FEWEST_USERS, _MOST_USERS, _MOST_SCORES = 500, 4000, 40_000_000
# A setting leaves its usual value only for a gain of this many standard errors.
_LEAST_GAIN = 0.5


class Ladder(NamedTuple):
    """The values that a setting may take, in order, and the one that serves without validation data."""

    values: Sequence[float]
    usual: float


class Targets:
    """The held-out items of a sample of users."""

    def __init__(self, users: np.ndarray, items: np.ndarray, item_count: int, seed: int) -> None:
        self._item_count = item_count
        self._pairs = np.unique(users.astype(np.int64) * item_count + items)
        self.users, counts = np.unique(self._pairs // item_count, return_counts=True)
        most = int(np.clip(_MOST_SCORES // item_count, _FEWEST_USERS, _MOST_USERS))
        if len(self.users) > most:
            drawn = np.sort(generator(seed, "judged").choice(len(self.users), most, replace=False))
            self.users, counts = self.users[drawn], counts[drawn]
        self._best_gains = np.cumsum(_DISCOUNTS)[np.minimum(counts, LIST_LENGTH) - 1]

    def ndcg(self, lists: np.ndarray) -> np.ndarray:
        """Of each user's list of item codes."""
        listed = self.users[:, None] * self._item_count + lists
        nearest = self._pairs[np.searchsorted(self._pairs, listed).clip(max=len(self._pairs) - 1)]
        hits = (nearest == listed) & (lists >= 0)
        return hits @ _DISCOUNTS[: lists.shape[1]] / self._best_gains


def is_better(candidate: np.ndarray, current: np.ndarray) -> bool:
    gains = candidate - current
    return bool(gains.mean() > _LEAST_GAIN * gains.std() / np.sqrt(len(gains)))


def climb(ladder: Ladder, start: float, accept: Callable[[float], bool]) -> None:
    """Offer the next lower values for as long as `accept` takes them, and if it takes none, the next higher ones."""
    at = list(ladder.values).index(start)
    for direction in (ladder.values[:at][::-1], ladder.values[at + 1 :]):
        moved = False
        for value in direction:
            if not accept(value):
                break
            moved = True
        if moved:
            return
