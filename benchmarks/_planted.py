"""Generated ratings and clicks, for sizes and structures that the real data lack."""

import numpy as np
from scipy import sparse


def planted_ratings(count, users, items, seed=0):
    """Half stars from biases, 16 factors of falling weight and noise of 0.7, with long-tailed users and items."""
    rng = np.random.default_rng(seed)

    def long_tailed(size, spread):
        weights = rng.lognormal(0, spread, size)
        return rng.permutation(np.repeat(np.arange(size), rng.multinomial(count, weights / weights.sum())))

    pairs = np.column_stack([long_tailed(users, 1.0), long_tailed(items, 1.4)])
    weights = np.arange(1, 17) ** -0.5
    P = (rng.normal(size=(users, 16)) * 0.55 * weights / np.linalg.norm(weights)).astype(np.float32)
    Q = rng.normal(size=(items, 16)).astype(np.float32)
    user_biases, item_biases = rng.normal(0, 0.4, users), rng.normal(0, 0.4, items)
    ratings = np.empty(count)
    for first in range(0, count, 1 << 18):
        u, i = pairs[first : first + (1 << 18)].T
        taste = np.einsum("ij,ij->i", P.take(u, axis=0), Q.take(i, axis=0))
        ratings[first : first + len(u)] = rng.normal(3.5 + user_biases[u] + item_biases[i] + taste, 0.7)
    return pairs, np.clip(np.round(ratings * 2) / 2, 0.5, 5)


def one_hot(codes):
    starts = np.cumsum([0, *(codes.max(axis=0) + 1)])
    columns, rows = (codes + starts[:-1]).ravel(), np.arange(len(codes) + 1) * codes.shape[1]
    return sparse.csr_matrix((np.ones(codes.size, np.float32), columns, rows))


def planted_clicks(count, seed=0):
    """Ten fields of 100 levels, whose log-odds are mostly pairwise interactions of rank 4."""
    rng = np.random.default_rng(seed)
    X = one_hot((rng.random((count, 10)) ** 2 * 100).astype(int))
    V = rng.normal(0, 0.35, (X.shape[1], 4))
    log_odds = X @ rng.normal(0, 0.2, X.shape[1]) + ((X @ V) ** 2 - X @ V**2).sum(axis=1) / 2 - 1
    return X, (rng.logistic(size=count) < log_odds).astype(int)


def planted_events(count, users, items, seed=0):
    """Each user draws from three of 100 topics, and each topic has its own long-tailed order of the items."""
    rng = np.random.default_rng(seed)
    activity = rng.lognormal(0, 1, users)
    owners = rng.choice(users, count, p=activity / activity.sum())
    topics = rng.integers(100, size=(users, 3))[owners, rng.integers(3, size=count)]
    appeal = rng.lognormal(0, 1, items)
    orders = np.argsort(-appeal * rng.lognormal(0, 2, (100, items)), axis=1)
    weights = 1 / (np.arange(items) + 50.0) ** 1.3
    return np.column_stack([owners, orders[topics, rng.choice(items, count, p=weights / weights.sum())]])
