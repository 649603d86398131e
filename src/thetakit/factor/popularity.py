"""Lists of the most popular items, which any model should beat."""

import numpy as np

from thetakit.factor.id_model import IdModel
from thetakit.factor.ranker import Ranker
from thetakit.factor.top import top_items

# For recent popularity, a pair counts half once such a share of all pairs has come after it.
_RECENT_SHARES = (0.005, 0.0125, 0.03, 0.075)


def recent_counts(model: Ranker) -> list[np.ndarray]:
    """For each of several meanings of "recent", each item's users, of whom the latest count most."""
    if not len(model.seen_times_):
        return []
    ages = model._ages()
    return [np.bincount(model.seen_items_, 0.5 ** (ages / share), len(model.items_)) for share in _RECENT_SHARES]


def most_popular(model: IdModel, counts: np.ndarray, users: np.ndarray, n: int) -> np.ndarray:
    """Codes of the `n` unseen items with the highest `counts` for each of the coded `users`. Short lists end in -1."""
    queries, items = np.zeros((len(users), 1), np.float32), np.zeros((len(model.items_), 1), np.float32)
    return top_items(queries, items, counts, n, model._seen_spans(users), model.seen_items_)[0]


def have_seen(model: IdModel, users: np.ndarray, items: np.ndarray) -> np.ndarray:
    """Whether the model has learnt each coded pair."""
    width = len(model.items_)
    learnt = np.sort(np.repeat(np.arange(len(model.users_)) * width, np.diff(model.seen_starts_)) + model.seen_items_)
    asked = users.astype(np.int64) * width + items
    return (learnt[np.searchsorted(learnt, asked).clip(max=len(learnt) - 1)] == asked) & (items >= 0)
