"""Holding out the latest part of a log of users and items. Each function gives a mask of the held-out rows."""

import numpy as np
import pandas as pd

# A cut at one time tests the users that it has seen before, so it needs enough of them to come back.
_SHARE_RETURNING = 0.5


def pair_numbers(users: np.ndarray, items: np.ndarray) -> np.ndarray:
    """One number for each distinct pair of codes, counted from 0 by first appearance."""
    return pd.factorize(users.astype(np.int64) * (int(items.max()) + 1) + items)[0]


def first_times(pairs: np.ndarray, times: np.ndarray) -> np.ndarray:
    """When each of the numbered pairs first occurs."""
    return pd.Series(times).groupby(pairs).min().to_numpy()


def after_one_time(pairs: np.ndarray, times: np.ndarray, fraction: float) -> np.ndarray:
    """Every row after the time by which all but `fraction` of the distinct pairs had occurred."""
    firsts = first_times(pairs, times)
    last_kept = max(round(len(firsts) * (1 - fraction)) - 1, 0)
    return times > np.partition(firsts, last_kept)[last_kept]


def users_return(users: np.ndarray, held: np.ndarray) -> bool:
    """Whether enough of the users with held-out rows have earlier rows too."""
    size = int(users.max()) + 1
    before, after = (np.bincount(users[rows], minlength=size) > 0 for rows in (~held, held))
    return bool(after.any() and before[after].mean() >= _SHARE_RETURNING)


def latest_of_each_user(
    users: np.ndarray, pairs: np.ndarray, times: np.ndarray, fraction: float, draws: np.ndarray
) -> np.ndarray:
    """All rows of each user's latest pairs, but never a user's only pair.

    `draws` holds a number in [0, 1) for each row. They break ties in time, and round each user's share up or down.
    """
    first_rows = np.empty(int(pairs.max()) + 1, np.intp)
    first_rows[pairs[::-1]] = np.arange(len(pairs))[::-1]
    owners, pair_draws = users[first_rows], draws[first_rows]
    order = np.lexsort((pair_draws, first_times(pairs, times), owners))
    sizes = np.bincount(owners)
    stops = np.cumsum(sizes)
    # The fractional part of a sum of uniform draws is uniform too.
    rounding = np.bincount(owners, pair_draws) % 1
    quotas = np.minimum(np.floor(fraction * sizes + rounding), sizes - 1)
    held = np.empty(len(owners), bool)
    held[order] = np.arange(len(order)) >= (stops - quotas)[owners[order]]
    return held[pairs]
