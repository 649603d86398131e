import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from thetakit.factor import ProbabilisticMF, fm_pair_term, mf_objective, pmf_objective
from thetakit.linear import gradient_check

PAIRS, RATINGS = [[0, 0], [0, 1], [0, 2], [1, 0], [2, 2]], [4, 3, 5, 1, 2]


def test_the_pair_term_leaves_out_the_diagonal():
    value, gradient = fm_pair_term([1, 2, 3], [[1, 0], [1, 1], [0, 2]])
    assert value == 14
    assert gradient[0].tolist() == [2, 8]


@given(st.integers(0, 10**6), st.integers(1, 6), st.integers(1, 4))
def test_the_pair_term_is_the_sum_over_pairs_and_has_its_gradient(seed, features, rank):
    rng = np.random.default_rng(seed)
    x, V = rng.normal(size=features), rng.normal(size=(features, rank))
    value, gradient = fm_pair_term(x, V)
    assert value == pytest.approx(sum(V[i] @ V[j] * x[i] * x[j] for i, j in itertools.combinations(range(features), 2)))
    assert features == 1 or gradient_check(lambda V: fm_pair_term(x, V)[0], gradient, V)


@pytest.mark.parametrize(("objective", "settings"), [(mf_objective, [0.3]), (pmf_objective, [0.5, 2, 0.25])])
def test_factorisation_gradients(objective, settings):
    P, Q = np.random.default_rng(0).normal(size=(2, 3, 2))
    _, in_users, in_items = objective(P, Q, PAIRS, RATINGS, *settings)
    assert gradient_check(lambda P: objective(P, Q, PAIRS, RATINGS, *settings)[0], in_users, P)
    assert gradient_check(lambda Q: objective(P, Q, PAIRS, RATINGS, *settings)[0], in_items, Q)


def test_one_penalty_counts_once_a_rating_and_the_other_once_a_vector():
    ones, exact = np.ones((3, 1)), np.ones(5)
    assert mf_objective(ones, ones, PAIRS, exact, 1)[0] == 5
    assert pmf_objective(ones, ones, PAIRS, exact, 1, 1, 1)[0] == 3
    assert pmf_objective(ones, ones, PAIRS, exact, 2, 1, 4)[0] == 3 + 0.75


def test_least_squares_ends_where_the_posterior_is_flat(planted):
    X, y, _, _ = planted
    variances = {"noise_variance": 0.5, "user_variance": 0.25, "item_variance": 0.1}
    model = ProbabilisticMF(4, method="als", biases=False, sweeps=2000, **variances).fit(X, y)
    P, Q = model.user_factors_[np.argsort(model.users_)], model.item_factors_[np.argsort(model.items_)]

    def steepness(*variances):
        return max(np.abs(gradient).max() for gradient in pmf_objective(P, Q, X, y, *variances)[1:])

    assert steepness(0.5, 0.25, 0.1) < 0.05
    assert steepness(0.5, 0.1, 0.25) > 2
