import numpy as np
import pytest


@pytest.fixture(scope="session")
def planted():
    """Training pairs and ratings, then test ones, from biases, three factors and noise of 0.3."""
    rng = np.random.default_rng(0)
    pairs = np.column_stack(np.divmod(rng.choice(150 * 80, 6000, replace=False), 80))
    users, items = pairs.T
    taste = (rng.normal(0, 0.7, (150, 3))[users] * rng.normal(0, 0.7, (80, 3))[items]).sum(axis=1)
    ratings = rng.normal(3 + rng.normal(0, 0.3, 150)[users] + rng.normal(0, 0.3, 80)[items] + taste, 0.3)
    return pairs[:5000], ratings[:5000], pairs[5000:], ratings[5000:]


@pytest.fixture(scope="session")
def purchases():
    """Pairs to learn from, then hidden ones. Users mostly buy the items whose number equals theirs modulo 4."""
    rng = np.random.default_rng(0)
    suits = np.arange(200)[:, None] % 4 == np.arange(80) % 4
    pairs = rng.permutation(np.argwhere(rng.random((200, 80)) < np.where(suits, 0.6, 0.03) * rng.uniform(0.5, 1.3, 80)))
    return pairs[500:], pairs[:500]
