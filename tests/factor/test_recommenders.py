import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.model_selection import cross_val_score

from thetakit import InputError, ThetakitWarning
from thetakit.core.threads import thread_budget
from thetakit.factor import FMRecommender, MatrixFactorization, ProbabilisticMF, _grid
from thetakit.metrics import rmse

MODELS = {
    "mf": MatrixFactorization(8),
    "gibbs": ProbabilisticMF(4),
    "als": ProbabilisticMF(4, method="als"),
    "fm": FMRecommender(8),
}
every_model = pytest.mark.parametrize("model", MODELS.values(), ids=MODELS)


@pytest.fixture(scope="module", params=MODELS)
def fitted(request, planted):
    return clone(MODELS[request.param]).fit(*planted[:2])


def test_planted_taste_is_found(fitted, planted):
    _, _, X, y = planted
    assert y.std() > 0.9
    assert rmse(y, fitted.predict(X)) < 0.5


def test_predictions_do_not_depend_on_the_batch_or_on_pickling(fitted, planted):
    X = planted[2]
    together = fitted.predict(X)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(fitted)).predict(X[::-1])[::-1], together)
    assert [fitted.predict([pair])[0] for pair in X[:5]] == together[:5].tolist()


def test_ids_may_be_renamed_or_retyped(fitted, planted):
    X, y, X_test, _ = planted
    expected = fitted.predict(X_test)
    for retyped in (X_test.astype(str), X_test.astype(float), X_test.tolist(), pd.DataFrame(X_test, dtype="category")):
        np.testing.assert_array_equal(fitted.predict(retyped), expected)

    def renamed(pairs):
        return pd.DataFrame(
            {"who": [f"u{999 - user}" for user in pairs[:, 0]], "what": 10**19 - pairs[:, 1].astype(object)}
        )

    again = clone(fitted).fit(renamed(X), y)
    np.testing.assert_array_equal(again.predict(renamed(X_test)[["what", "who"]]), expected)


def test_ids_with_leading_zeros_are_their_own():
    model = MatrixFactorization(2).fit([["007", "a"], ["7", "a"], [7, "b"], [7.0, "c"]], [1, 2, 3, 4])
    assert model.users_.tolist() == ["007", "7"]


@every_model
def test_any_number_of_threads_gives_the_same_model(model, monkeypatch):
    monkeypatch.setattr(_grid, "_RATINGS_WORTH_THREADS", 0)
    monkeypatch.setattr("thetakit.factor._conditionals._WORK_A_PART", 500)
    rng = np.random.default_rng(0)
    X, y = rng.integers(60, size=(1500, 2)), rng.normal(size=1500)
    short = {"sweeps": 40} if isinstance(model, ProbabilisticMF) else {"epochs": 4}
    factors = []
    for threads in (1, 3):
        with thread_budget(threads):
            factors.append(clone(model).set_params(**short).fit(X, y).user_factors_)
    np.testing.assert_array_equal(*factors)


def test_the_rating_scale_does_not_matter(fitted, planted):
    X, y, X_test, _ = planted
    rescaled = clone(fitted).fit(X, 1000 * y - 50).predict(X_test)
    np.testing.assert_allclose((rescaled + 50) / 1000, fitted.predict(X_test), atol=0.01)


def test_lists_are_the_best_unseen_predictions(fitted, planted):
    X, lists = planted[0], fitted.recommend([3, "8"], 5, caution=0)
    for user, listed in zip((3, 8), (lists[:5], lists[5:]), strict=True):
        unseen = np.setdiff1d(np.arange(80), X[X[:, 0] == user, 1])
        predictions = fitted.predict([[user, item] for item in unseen])
        assert listed["item"].tolist() == unseen[np.argsort(-predictions)[:5]].tolist()
        np.testing.assert_allclose(listed["prediction"], np.sort(predictions)[::-1][:5], atol=1e-5)


@every_model
def test_eight_of_ten_items_seen_leaves_exactly_two(model):
    X = [["ann", item] for item in range(8)] + [["bob", item] for item in range(10)]
    lists = clone(model).fit(X, np.arange(18) % 5).recommend(["ann", "bob"], 5)
    assert lists["user"].tolist() == ["ann", "ann"]
    assert sorted(lists["item"]) == [8, 9]


def test_a_new_user_gets_flagged_popularity_and_then_a_personal_list(fitted, planted):
    X, y, _, _ = planted
    with pytest.warns(ThetakitWarning, match="most popular items"):
        popular = fitted.recommend("new", 5)
    assert np.bincount(X[:, 1])[popular["item"]].tolist() == sorted(np.bincount(X[:, 1]))[::-1][:5]
    assert not popular["personal"].any()
    assert popular["score"].isna().all()

    # Thirty newcomers each repeat five ratings of a known user; that user's other ratings test them.
    first = pd.Series(X[:, 0]).groupby(X[:, 0]).cumcount().to_numpy() < 5
    shown, hidden, copies = first & (X[:, 0] < 30), ~first & (X[:, 0] < 30), X + np.array([1000, 0])
    wider = fitted.fold_in(copies[shown], y[shown])
    with pytest.warns(ThetakitWarning):
        blind = rmse(y[hidden], fitted.predict(copies[hidden]))
    assert rmse(y[hidden], wider.predict(copies[hidden])) < 0.85 * blind
    personal = wider.recommend(1000, 80)
    assert personal["personal"].all()
    assert set(personal["item"]) == set(range(80)) - set(X[shown & (X[:, 0] == 0), 1])
    np.testing.assert_array_equal(wider.predict(X), fitted.predict(X))
    assert len(fitted.users_) == 150


@every_model
def test_two_lucky_ratings_do_not_top_the_lists(model, planted):
    X, y, _, _ = planted
    lucky = clone(model).fit([*X, [0, 99], [1, 99]], [*y.clip(1, 5), 5, 5])
    assert (lucky.recommend(n=10, caution=0)["item"] == 99).sum() > 20
    assert (lucky.recommend(n=10)["item"] == 99).sum() < 5
    assert 99 not in set(lucky.recommend(n=1)["item"])


def test_a_copy_of_an_item_is_its_nearest_neighbour(planted):
    X, y, _, _ = planted
    rows = X[:, 1] == 7
    model = ProbabilisticMF(3).fit([*X, *(X[rows] + [0, 100])], [*y, *y[rows]])
    near = model.similar_items(7, 100)
    assert near["neighbour"][0] == 107
    assert len(near) == 80
    with pytest.raises(InputError, match="no item '500'"):
        model.similar_items([7, 500])


def test_a_query_of_mostly_unknown_ids_is_loud(fitted):
    with pytest.warns(ThetakitWarning, match="MOST ITEM IDS ARE UNKNOWN: 2 of 3, such as 'm1'"):
        assert np.isfinite(fitted.predict([[1, "m1"], [2, "m2"], [3, 3]])).all()


def test_lists_for_very_many_users_take_little_memory_and_equal_brute_force():
    rng, users, items = np.random.default_rng(0), 135_000, 4600
    X = np.column_stack([np.arange(2 * users) % users, np.arange(2 * users) % items])
    model = MatrixFactorization(8, epochs=1, early_stopping=False).fit(X, rng.normal(size=len(X)))
    tracemalloc.start()
    with thread_budget(2):
        lists = model.recommend(n=10, caution=0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 0.1 * users * items * 4
    for user in (0, 255, 256, 70_001, users - 1):
        every = model.item_factors_ @ model.user_factors_[user] + model.item_biases_
        every[X[[user, users + user], 1]] = -np.inf
        assert lists["item"][10 * user : 10 * user + 10].tolist() == np.argsort(-every)[:10].tolist()


@pytest.mark.parametrize("model", [MatrixFactorization(8), FMRecommender(8)], ids=["mf", "fm"])
def test_a_learning_rate_far_too_high_backs_off_or_stops_with_advice(model, planted):
    X, y, X_test, y_test = planted
    with pytest.warns(ThetakitWarning, match="diverged at learning_rate=500"):
        backed_off = clone(model).set_params(learning_rate=500).fit(X, y)
    assert rmse(y_test, backed_off.predict(X_test)) < 0.7
    with pytest.raises(InputError, match="Lower it"):
        clone(model).set_params(learning_rate=1e30).fit(X, y)


def test_the_best_epoch_is_the_one_kept(planted):
    X, y, X_val, y_val = planted
    model = MatrixFactorization(32, alpha=0).fit(X[:2500], y[:2500], X_val, y_val)
    curve = model.history_["validation_rmse"]
    assert model.best_epoch_ == np.argmin(curve) + 1 < len(curve)
    assert rmse(y_val, model.predict(X_val)) == pytest.approx(min(curve), abs=1e-5)


@pytest.mark.parametrize("kind", [MatrixFactorization, ProbabilisticMF])
def test_without_biases_a_prediction_is_the_dot_product(kind, planted):
    X, y, X_test, y_test = planted
    model = kind(8, biases=False).fit(X, y)
    P, Q = model.user_factors_[np.argsort(model.users_)], model.item_factors_[np.argsort(model.items_)]
    products = (P[X_test[:, 0]] * Q[X_test[:, 1]]).sum(axis=1)
    np.testing.assert_allclose(model.predict(X_test), products.clip(y.min(), y.max()), atol=1e-5)
    assert rmse(y_test, products) < 0.55


def test_intervals_cover_their_share_and_widen_for_a_stranger(planted):
    X, y, X_test, y_test = planted
    model = ProbabilisticMF(4).fit(X, y)
    assert model.noise_variance_**0.5 == pytest.approx(0.3, abs=0.03)
    for level in (0.5, 0.9):
        low, high = model.predict_interval(X_test, level)
        assert np.mean((low <= y_test) & (y_test <= high)) == pytest.approx(level, abs=0.04)
    low, high = model.predict_interval([[0, 0], [999, 0]])
    assert high[1] - low[1] > 1.5 * (high[0] - low[0])
    with pytest.raises(InputError, match="gibbs"):
        ProbabilisticMF(2, method="als").fit(X, y).predict_interval(X_test)


def test_features_speak_for_items_without_ratings():
    rng = np.random.default_rng(0)
    X = rng.integers([60, 100], size=(3000, 2))
    y = rng.normal(3 + np.where(X[:, 0] % 2 == X[:, 1] % 2, 1, -1), 0.2)
    genres = pd.DataFrame({"tags": ["Comedy|Short", "Horror"] * 50})
    rated = X[:, 1] < 90
    model = FMRecommender(4, item_features=genres).fit(X[rated], y[rated])
    assert rmse(y[~rated], model.predict(X[~rated])) < 0.4
    with pytest.raises(InputError, match="none match"):
        FMRecommender(item_features=genres.rename("m{}".format)).fit(X, y)


@every_model
@pytest.mark.parametrize(("X", "y"), [([[1, 1]], [4]), ([[1, 1], [2, 1], [2, 2]], [3, 3, 3])])
def test_ratings_that_never_differ_are_predicted_as_they_are(model, X, y):
    assert clone(model).fit(X, y).predict(X).tolist() == y


def test_scikit_learn_can_cross_validate(planted):
    assert cross_val_score(MatrixFactorization(8), *planted[:2], cv=3).min() > 0.6


@pytest.mark.parametrize(
    ("model", "X", "y", "message"),
    [
        (MatrixFactorization(), [[1, 2, 3]], [1], "two columns"),
        (MatrixFactorization(), [[1, 2]], [1, 2], "one rating for each"),
        (MatrixFactorization(), [[1, 2], [1, 3]], [1, "good"], "position 1 is 'good'"),
        (MatrixFactorization(), [[1, 2], [1, 3]], [1, np.nan], "position 1 is 'nan'"),
        (MatrixFactorization(), [[1, 2], [None, 3]], [1, 2], "user id at position 1 is missing"),
        (MatrixFactorization(0), [[1, 2]], [1], "rank"),
        (ProbabilisticMF(10**6), [[1, 2]], [1], "rank"),
        (ProbabilisticMF(method="gibs"), [[1, 2]], [1], "Did you mean 'gibbs'"),
        (ProbabilisticMF(noise_variance=0), [[1, 2]], [1], "noise_variance"),
    ],
)
def test_bad_input_is_named(model, X, y, message):
    with pytest.raises(InputError, match=message):
        model.fit(X, y)


@pytest.mark.parametrize("model", [MatrixFactorization(8), FMRecommender(8)], ids=["mf", "fm"])
def test_a_fold_is_what_is_held_out(model, planted):
    X, y, _, _ = planted
    spoilt = np.where(np.arange(5000) < 4500, y, y + np.resize([3, -3], 5000))
    history = clone(model).fit(X, spoilt, folds=[(np.arange(4500), np.arange(4500, 5000))]).fit_summary().history
    assert min(history["train_rmse"]) < 0.7
    assert min(history["validation_rmse"]) > 2.8


def test_the_saved_state_is_all_that_a_fit_leaves(fitted, planted):
    assert set(fitted.saved_state()) == {name for name in vars(fitted) if name.endswith("_")}
    restored = clone(fitted)
    restored.restore_state(fitted.saved_state())
    np.testing.assert_array_equal(restored.predict(planted[2]), fitted.predict(planted[2]))
