"""Ratings of (user, item) pairs: checking them, and scoring them."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from thetakit.core.errors import InputError
from thetakit.core.jit import kernel

_LARGEST_RATING = 1e15


class Coded(NamedTuple):
    """Ratings by user and item code, less the model's mean and over its scale. Unknown ids are -1."""

    users: np.ndarray
    items: np.ndarray
    values: np.ndarray


class Vectors(NamedTuple):
    """One side of a model."""

    factors: np.ndarray
    biases: np.ndarray
    # The rows whose average speaks for an unknown id.
    stand_ins: np.ndarray


def as_ratings(y: ArrayLike, count: int) -> np.ndarray:
    ratings = np.asarray(y)
    if ratings.shape not in ((count,), (count, 1)) or not count:
        raise InputError(f"Give one rating for each of at least one pair, not {ratings.shape} for {count:,} pairs.")
    ratings = ratings.ravel()
    if ratings.dtype not in (np.float32, np.float64):
        ratings = pd.to_numeric(ratings, errors="coerce").astype(float)
    if not -_LARGEST_RATING <= ratings.min() <= ratings.max() <= _LARGEST_RATING:
        at = int(np.argmin(np.abs(ratings) <= _LARGEST_RATING))
        given = str(np.ravel(y)[at])
        raise InputError(f"The rating at position {at} is {given!r}; it must be a number within ±{_LARGEST_RATING:g}.")
    return ratings


def summary(ratings: np.ndarray) -> tuple[float, float, float, float]:
    """Mean, standard deviation, lowest and highest, without a copy of the ratings."""
    mean = float(ratings.mean(dtype=float))
    pieces = np.array_split(ratings, len(ratings) // 65_536 + 1)
    squares = sum(np.square(piece - np.float64(mean)).sum() for piece in pieces)
    return mean, float(np.sqrt(squares / len(ratings))), float(ratings.min()), float(ratings.max())


def least_rated(counts: np.ndarray) -> np.ndarray:
    """The tenth of the ids with the fewest ratings. An id never seen is more like these than like the rest."""
    return np.flatnonzero((counts > 0) & (counts <= np.quantile(counts[counts > 0], 0.1)))


def pair_scores(users: np.ndarray, items: np.ndarray, user_side: Vectors, item_side: Vectors) -> np.ndarray:
    """b_u + c_i + p_u·q_i, where the code -1 takes the average of its side's stand-ins."""
    biases, arguments = np.zeros(len(users)), []
    for codes, side in ((users, user_side), (items, item_side)):
        rows = side.stand_ins if codes.min(initial=0) < 0 else [0]
        biases += np.where(codes < 0, side.biases[rows].mean(dtype=float), side.biases[codes])
        average = side.factors[rows].mean(axis=0, dtype=float).astype(np.float32)
        arguments += [codes, np.ascontiguousarray(side.factors), average]
    return biases + _products(*arguments)


@kernel(fastmath=True)
def _products(
    users: np.ndarray, P: np.ndarray, average_p: np.ndarray, items: np.ndarray, Q: np.ndarray, average_q: np.ndarray
) -> np.ndarray:
    products = np.zeros(len(users), np.float32)
    for at in range(len(users)):
        p = P[users[at]] if users[at] >= 0 else average_p
        q = Q[items[at]] if items[at] >= 0 else average_q
        product = np.float32(0)
        for factor in range(len(p)):
            product += p[factor] * q[factor]
        products[at] = product
    return products
