import itertools

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.utils.estimator_checks import parametrize_with_checks

from thetakit import InputError, ThetakitWarning
from thetakit.core.threads import thread_budget
from thetakit.factor import FMClassifier, FMRegressor
from thetakit.metrics import log_loss, r2, roc_auc


@parametrize_with_checks([FMRegressor(epochs=20), FMClassifier(epochs=20)])
@pytest.mark.filterwarnings("ignore::thetakit.core.errors.ThetakitWarning")
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.fixture(scope="module")
def clicks():
    """Whether a site and an advert suit each other; neither tells anything alone."""
    rng = np.random.default_rng(0)
    sites, adverts, devices = rng.integers(12, size=(3, 4000))
    frame = pd.DataFrame({"site": sites, "advert": adverts, "device": devices}).astype(str)
    return frame, rng.logistic(size=4000) < np.where(sites % 2 == adverts % 2, 1.5, -2.5)


def test_planted_pairs_are_found_where_a_linear_model_sees_nothing(clicks):
    X, y = clicks
    dummies = pd.get_dummies(X).to_numpy(float)
    linear = LogisticRegression().fit(dummies[:3000], y[:3000]).predict_proba(dummies[3000:])[:, 1]
    assert roc_auc(y[3000:], linear) < 0.55
    for inputs in (X, dummies, sparse.csc_matrix(dummies)):
        assert roc_auc(y[3000:], FMClassifier(4).fit(inputs[:3000], y[:3000]).predict_proba(inputs[3000:])[:, 1]) > 0.83


def test_names_of_levels_and_classes_and_the_threads_change_nothing(clicks):
    X, y = clicks
    with thread_budget(1):
        expected = FMClassifier().fit(X, y).predict_proba(X)
    renamed = X.map(lambda level: f"level {99 - int(level)}")
    with thread_budget(3):
        found = FMClassifier().fit(renamed, np.where(y, "clicked", "ignored")).predict_proba(renamed)
    np.testing.assert_allclose(found[:, ::-1], expected, atol=1e-5)


def test_the_best_epoch_is_the_one_kept(clicks):
    X, y = clicks
    model = FMClassifier(factor_penalty=0).fit(X[:1000], y[:1000], X[1000:], y[1000:])
    curve = model.history_["validation_loss"]
    assert model.best_epoch_[0] == np.argmin(curve) + 1 < len(curve)
    assert log_loss(y[1000:], model.predict_proba(X[1000:])[:, 1]) == pytest.approx(min(curve), abs=1e-5)


def test_the_attributes_give_the_prediction_on_raw_columns():
    rng = np.random.default_rng(0)
    Z = rng.normal(size=(1500, 3))
    X, y = Z * [1, 1000, 0.01] + [0, 1.7e9, 5], 100 * (Z[:, 0] * Z[:, 1] - Z[:, 2]) + 40
    model = FMRegressor(4).fit(X, y)
    V, predictions = model.factors_, model.predict(X)
    pairs = sum(V[i] @ V[j] * X[:, i] * X[:, j] for i, j in itertools.combinations(range(3), 2))
    np.testing.assert_allclose(predictions, model.intercept_ + X @ model.coef_ + pairs, atol=0.5)
    assert r2(y, predictions) > 0.99


def test_with_the_factors_held_at_zero_it_is_ridge_regression():
    rng = np.random.default_rng(0)
    X = (rng.random((2000, 6)) < 0.3).astype(float)
    y = rng.normal(X @ np.arange(6))
    model = FMRegressor(weight_penalty=200, factor_penalty=1e4, learning_rate=0.1, early_stopping=False).fit(X, y)
    np.testing.assert_allclose(model.coef_, Ridge(200).fit(X, y).coef_, atol=0.05)


def test_a_number_in_a_frame_may_bend_or_be_a_code():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"hour": rng.integers(24, size=3000), "warmth": rng.normal(size=3000)})
    y = rng.normal(size=24)[X["hour"]] + np.abs(X["warmth"])
    model = FMRegressor().fit(X[:2000], y[:2000])
    assert r2(y[2000:], model.predict(X[2000:])) > 0.95
    assert model.predict(X[:1])[0] == pytest.approx(model.predict(X)[0])


def test_a_million_sparse_columns_are_never_made_dense():
    columns = np.random.default_rng(0).integers(20, size=500) * 50_000
    X = sparse.csr_array((np.ones(500), columns, np.arange(501)), (500, 10**6))
    y = columns > 500_000
    assert (FMClassifier(2, epochs=3, factor_penalty=1, early_stopping=False).fit(X, y).predict(X) == y).all()


def test_an_unseen_level_is_flagged(clicks):
    X, y = clicks
    with pytest.warns(ThetakitWarning, match="'site' has levels that training did not see"):
        assert 0.2 < FMClassifier().fit(X, y).predict_proba(X[:1].assign(site="new"))[0, 1] < 0.7


def test_one_class_is_refused():
    with pytest.raises(InputError, match="1 class"):
        FMClassifier().fit(np.eye(3), ["a"] * 3)


def test_the_last_fold_picks_the_epoch_and_then_every_row_is_fitted(clicks):
    X, y = clicks
    X = pd.get_dummies(X).to_numpy(float)
    folds = [(np.arange(1000), np.arange(1000, 2000)), (np.arange(3000), np.arange(3000, 4000))]
    model = FMClassifier().fit(X, y, folds=folds)
    on_validation = FMClassifier().fit(X[:3000], y[:3000], X[3000:], y[3000:])
    assert min(model.history_["validation_loss"]) == pytest.approx(
        min(on_validation.history_["validation_loss"]), rel=0.01
    )
    refit = FMClassifier(**model.fit_summary().refit_settings).fit(X, y)
    assert "validation_loss" not in refit.history_
    np.testing.assert_allclose(refit.predict_proba(X), model.predict_proba(X), atol=1e-6)
    assert "validation_loss" not in FMClassifier(validation_fraction=0, epochs=3).fit(X, y).history_
    with pytest.raises(InputError, match="no row may be both"):
        FMClassifier().fit(X, y, folds=[(np.arange(9), np.arange(5))])


def test_the_occurrence_penalty_is_a_factor_penalty_for_each_row_that_has_the_feature():
    rng = np.random.default_rng(0)
    sites, adverts = np.divmod(rng.permutation(400) % 16, 4)
    X, y = np.eye(8)[sites] + np.eye(8)[4 + adverts], (sites + adverts) % 2 == 0
    fixed = {"epochs": 10, "early_stopping": False}
    by_rows = FMClassifier(factor_penalty=0, occurrence_penalty=0.02, **fixed).fit(X, y)
    np.testing.assert_allclose(by_rows.factors_, FMClassifier(factor_penalty=2, **fixed).fit(X, y).factors_, atol=1e-4)
    assert np.abs(by_rows.factors_).max() > 0.5
