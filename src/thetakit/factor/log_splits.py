"""Holding out the latest part of a log of users and items."""

import numpy as np
import pandas as pd

from thetakit.core.seeds import generator

# A cut at one time tests the users that it has seen before, so it needs enough of them to come back.
_SHARE_RETURNING = 0.5


def pair_numbers(users: np.ndarray, items: np.ndarray) -> np.ndarray:
    """One number for each distinct pair of codes, counted from 0 by first appearance."""
    return pd.factorize(users.astype(np.int64) * (int(items.max()) + 1) + items)[0]


def first_times(pairs: np.ndarray, times: np.ndarray) -> np.ndarray:
    """When each of the numbered pairs first occurs."""
    return pd.Series(times).groupby(pairs).min().to_numpy()


def after_one_time(pairs: np.ndarray, times: np.ndarray, fraction: float) -> np.ndarray:
    """A mask of the rows after the time by which all but `fraction` of the distinct pairs had occurred."""
    firsts = first_times(pairs, times)
    last_kept = max(round(len(firsts) * (1 - fraction)) - 1, 0)
    return times > np.partition(firsts, last_kept)[last_kept]


def users_return(users: np.ndarray, held: np.ndarray) -> bool:
    """Whether enough of the users with held-out rows have earlier rows too."""
    size = int(users.max()) + 1
    before, after = (np.bincount(users[rows], minlength=size) > 0 for rows in (~held, held))
    return bool(after.any() and before[after].mean() >= _SHARE_RETURNING)


def places_in_history(users: np.ndarray, pairs: np.ndarray, times: np.ndarray, draws: np.ndarray) -> np.ndarray:
    """How far through its user's distinct items each row comes, from 0 to 1. Rows of the first item's turn have 0.

    `draws` holds a number in [0, 1) for each row, the same for all rows of a pair. They break ties in time, and shift
    each user's places a little, so that a cut at 0.8 holds out a fifth of short histories too.
    """
    order = np.lexsort((draws, times, users))
    owners, is_new = users[order], ~pd.Series(pairs[order]).duplicated().to_numpy()
    sizes = np.bincount(owners, is_new)
    earlier_items = np.cumsum(is_new) - 1 - (np.cumsum(sizes) - sizes)[owners]
    # The fractional part of a sum of uniform draws is uniform too.
    shifts = np.bincount(owners, is_new * draws[order]) % 1
    places = np.empty(len(users))
    places[order] = np.where(earlier_items > 0, (earlier_items + shifts[owners]) / sizes[owners], 0)
    return places


def latest_pairs(users: np.ndarray, items: np.ndarray, times: np.ndarray, fraction: float, seed: int) -> np.ndarray:
    """A mask of the rows of the latest pairs; of pairs drawn at random if `times` is empty."""
    pairs = pair_numbers(users, items)
    draws = generator(seed, "hold").random(int(pairs.max()) + 1)[pairs]
    if not len(times):
        return draws < fraction
    held = after_one_time(pairs, times, fraction)
    return held if users_return(users, held) else places_in_history(users, pairs, times, draws) > 1 - fraction
