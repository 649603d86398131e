import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.base import clone
from sklearn.linear_model import Ridge

from thetakit import InputError, ThetakitWarning
from thetakit.core.threads import thread_budget
from thetakit.factor import EASE, ImplicitALS
from thetakit.metrics import ndcg_at_k

PLAIN = {"strength_power": 1, "novelty": 0, "popularity": 0, "recency": 0, "trend": 0}
MODELS = {"ease": EASE(), "als": ImplicitALS(12)}
every_model = pytest.mark.parametrize("model", MODELS.values(), ids=MODELS)


@pytest.fixture(scope="module", params=MODELS)
def fitted(request, purchases):
    return clone(MODELS[request.param]).fit(purchases[0])


def all_scores(model, users, items):
    return model.predict([[user, item] for user in users for item in items]).reshape(len(users), len(items))


def ndcg(model, hidden):
    wanted = pd.Series(hidden[:, 1]).groupby(hidden[:, 0]).agg(set)
    return ndcg_at_k(wanted, model.recommend(wanted.index).groupby("user")["item"].agg(list))


@pytest.mark.parametrize("shape", [(90, 70), (20, 30)], ids=["over items", "over users"])
def test_ease_is_a_ridge_regression_of_each_item_on_the_others(shape):
    X = np.random.default_rng(0).random(shape) < 0.4
    model = EASE(3, **PLAIN).fit(np.argwhere(X))
    scores = all_scores(model, range(shape[0]), range(shape[1]))
    for item in (0, 7, shape[1] - 1):
        others = np.delete(X, item, axis=1).astype(float)
        expected = Ridge(3, fit_intercept=False).fit(others, X[:, item]).predict(others)
        np.testing.assert_allclose(scores[:, item], expected, atol=1e-4)
    precision = np.linalg.inv(X.T.astype(float) @ X + 3 * np.eye(shape[1]))
    near = model.similar_items(7, 5)
    partial_correlations = -precision[7] / np.sqrt(precision[7, 7] * precision.diagonal())
    np.testing.assert_allclose(near["similarity"], np.sort(partial_correlations)[::-1][:5], atol=1e-4)


def test_als_ends_where_the_gradient_of_its_objective_is_zero():
    rng = np.random.default_rng(0)
    counts = rng.integers(1, 9, (40, 30)) * (rng.random((40, 30)) < 0.3)
    model = ImplicitALS(5, penalty=0.5, confidence=4, sweeps=150, **PLAIN).fit(np.argwhere(counts), counts[counts > 0])
    P, Q = model.user_factors_[np.argsort(model.users_)], model.item_factors_[np.argsort(model.items_)]
    confidences = 1 + 4 * np.log2(1 + counts / np.median(counts[counts > 0]))
    residuals = confidences * (P @ Q.T - (counts > 0))
    assert np.linalg.matrix_rank(P @ Q.T, 1e-3) == 5
    np.testing.assert_allclose(residuals @ Q, -0.5 * 5 * P, atol=2e-3)
    np.testing.assert_allclose(residuals.T @ P, -0.5 * 5 * Q, atol=2e-2)


def test_planted_tastes_beat_popularity(fitted, purchases):
    pairs, hidden = purchases
    popular = clone(fitted).set_params(**{**fitted.fit_summary().refit_settings, "popularity": 10**6}).fit(pairs)
    assert ndcg(fitted, hidden) > 1.8 * ndcg(popular, hidden)
    assert (fitted.similar_items(0, 5)["neighbour"] % 4 == 0).all()


def test_lists_are_the_best_unseen_scores(fitted, purchases):
    pairs = purchases[0]
    unseen = np.setdiff1d(fitted.items_, pairs[pairs[:, 0] == 3, 1])
    scores = all_scores(fitted, [3], unseen)[0]
    listed = fitted.recommend("3", 1000)
    assert sorted(listed["item"]) == unseen.tolist()
    np.testing.assert_allclose(listed["score"], np.sort(scores)[::-1], atol=1e-5)


def test_a_new_basket_gets_the_list_of_a_known_user_with_that_basket(fitted, purchases):
    pairs = purchases[0]
    basket = pairs[pairs[:, 0] == 5, 1]
    with pytest.warns(ThetakitWarning, match="most popular"):
        stranger = fitted.recommend("new", 3)
    assert not stranger["personal"].any()
    assert np.bincount(pairs[:, 1])[stranger["item"]].tolist() == sorted(np.bincount(pairs[:, 1]))[::-1][:3]
    in_two_visits = fitted.fold_in([["new", basket[0]]]).fold_in([["new", item] for item in basket[1:]])
    assert in_two_visits.recommend("new")["item"].tolist() == fitted.recommend(5)["item"].tolist()
    assert "new" not in fitted.users_.tolist()


def test_state_names_and_threads_change_nothing(fitted, purchases):
    pairs, hidden = purchases
    expected = fitted.predict(hidden)
    restored = clone(fitted)
    restored.restore_state(pickle.loads(pickle.dumps(fitted.saved_state())))
    assert set(fitted.saved_state()) == {name for name in vars(fitted) if name.endswith("_")}
    np.testing.assert_array_equal(restored.predict(hidden), expected)
    with thread_budget(3):
        renamed = clone(fitted).fit(np.char.add("x", pairs.astype(str)))
    np.testing.assert_allclose(renamed.predict(np.char.add("x", hidden.astype(str))), expected, atol=1e-6)
    refit = clone(fitted).set_params(**fitted.fit_summary().refit_settings).fit(pairs)
    assert refit.history_ == {}
    np.testing.assert_allclose(refit.predict(hidden), expected, atol=1e-6)


@every_model
@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.lists(st.tuples(st.integers(0, 4), st.integers(0, 5)), min_size=1, max_size=25))
def test_repeated_events_equal_their_sum(model, events):
    summed = pd.Series(events).value_counts(sort=False)
    one_by_one, added_up = clone(model).fit(events), clone(model).fit(summed.index.tolist(), summed)
    assert np.isfinite(one_by_one.predict(events)).all()
    pd.testing.assert_frame_equal(one_by_one.recommend(), added_up.recommend())


@every_model
def test_times_bring_out_what_sells_now(model):
    rng = np.random.default_rng(0)
    days = np.sort(rng.random(5000))
    # Each item sells for a fifth of the year.
    pairs = np.column_stack([rng.integers(200, size=5000), (days * 100 + rng.integers(20, size=5000)).astype(int)])
    past, dates = days < 0.95, pd.Timestamp("2024") + pd.to_timedelta(days * 365, "D")
    timed = clone(model).fit(pairs[past], times=dates[past])
    assert timed.settings_["trend"] > 0
    assert ndcg(timed, pairs[~past]) > 2 * ndcg(clone(model).fit(pairs[past]), pairs[~past])


@pytest.mark.parametrize(
    ("model", "arguments", "message"),
    [
        (EASE(), {"strength": [1, -2]}, "position 1 is '-2'"),
        (EASE(), {"strength": [0, 0]}, "nothing to learn"),
        (EASE(), {"strength": [1]}, "one strength for each"),
        (EASE(), {"times": ["May", "June"]}, "numbers or datetimes"),
        (EASE(trend=1), {}, "Give times"),
        (EASE(trend_half_life=0.1), {}, "Give times"),
        (EASE(0), {}, "penalty"),
        (ImplicitALS(0), {}, "rank"),
    ],
)
def test_bad_input_is_named(model, arguments, message):
    with pytest.raises(InputError, match=message):
        model.fit([[1, 1], [1, 2]], **arguments)


def test_ease_refuses_at_once_what_would_not_fit_in_memory():
    with pytest.raises(InputError, match="Use ImplicitALS"):
        EASE().fit(np.column_stack([np.arange(300_000)] * 2))
