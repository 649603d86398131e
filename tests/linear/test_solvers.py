import warnings

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import sparse, special
from sklearn import linear_model
from sklearn.preprocessing import MinMaxScaler, StandardScaler

import thetakit
from tests.cases import Case
from thetakit.core.errors import InputError
from thetakit.core.threads import thread_budget
from thetakit.linear import GLM, LogisticRegression
from thetakit.linear._cholesky import symmetric
from thetakit.linear._coded_design import CodedDesign

pytestmark = pytest.mark.filterwarnings("error::thetakit.core.errors.ThetakitWarning")


def classes(rows=300, columns=6, count=2, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rows, columns))
    X[:, 1] += X[:, 0]
    y = (X[:, :3] @ rng.normal(size=(3, count)) + rng.gumbel(size=(rows, count))).argmax(axis=1)
    return X * np.geomspace(0.3, 5, columns) + 1, y


@given(
    st.integers(0, 99),
    st.integers(0, 3),
    st.lists(st.sampled_from([1, 3, 12, 250]), min_size=1, max_size=5),
    st.booleans(),
)
def test_products_match_the_one_hot_matrix(seed, numbers, sizes, compiled):
    rng, starts = np.random.default_rng(seed), 1 + numbers + np.cumsum([0, *sorted(sizes)])
    codes = rng.integers(starts[:-1, None], starts[1:, None], (len(sizes), 30)).astype(np.uint32)
    design = CodedDesign(rng.normal(size=(numbers, 30)).T, codes, starts, compiled=compiled).take(slice(7, 30))
    X, theta, values = design.toarray(), rng.normal(size=(2, design.width)), rng.random((2, 23))
    assert_allclose(design.scores(theta), theta @ X.T, atol=1e-12)
    assert_allclose(design.column_sums(values), values @ X, atol=1e-12)
    assert_allclose(symmetric(design.gram(values[0])), X.T * values[0] @ X, atol=1e-12)


@pytest.mark.parametrize("count", [2, 4])
@pytest.mark.parametrize(
    ("solver", "form"), [("newton", np.asarray), ("newton", sparse.csr_array), ("lbfgs", sparse.csr_array)]
)
def test_ridge_matches_scikit_learn(count, solver, form):
    X, y = classes(count=count)
    ours = LogisticRegression(solver=solver, class_weight="balanced").fit(form(X), y)
    theirs = linear_model.LogisticRegression(solver="newton-cg", tol=1e-10, class_weight="balanced").fit(X, y)
    assert_allclose(ours.coef_, theirs.coef_, atol=1e-5)
    assert_allclose(ours.predict_proba(form(X)), theirs.predict_proba(X), atol=1e-5)


@pytest.mark.parametrize("solver", ["cd", "lbfgs"])
@pytest.mark.parametrize("l1_ratio", [1, 0.5])
@pytest.mark.parametrize("columns", [8, 120])
def test_elastic_net_matches_scikit_learn(solver, l1_ratio, columns):
    X, _ = classes(80, columns)
    y = X[:, :3] @ [4, -2, 1] + np.random.default_rng(0).normal(size=80)
    ours = GLM(alpha=0.2, l1_ratio=l1_ratio, solver=solver, tol=1e-8).fit(X, y)
    theirs = linear_model.ElasticNet(0.2, l1_ratio=l1_ratio, tol=1e-13, max_iter=10**5).fit(X, y)
    assert_allclose(ours.coef_, theirs.coef_, atol=1e-5)
    assert np.array_equal(ours.coef_ == 0, theirs.coef_ == 0)


@pytest.mark.parametrize("count", [2, 3])
def test_an_l1_path_with_levels_meets_the_optimality_conditions(count):
    X, y = classes(count=count)
    frame = pd.DataFrame(X[:, :2]).assign(level=pd.qcut(X[:, 2], 5))
    matrix = pd.get_dummies(frame).to_numpy(float)
    path = LogisticRegression(l1_ratio=1).path(frame, y, count=12)
    assert np.abs(path.coefs[0]).max() < 1e-9 < np.abs(path.coefs[1]).max()
    for alpha, coef, intercept in zip(*path, strict=True):
        scores = matrix @ coef.T + intercept
        errors = special.expit(scores) - y[:, None] if count == 2 else special.softmax(scores, 1) - np.eye(count)[y]
        gradient = errors.T @ matrix / len(y)
        assert np.abs(gradient).max() <= alpha + 1e-8
        assert_allclose(gradient[coef != 0], -alpha * np.sign(coef[coef != 0]), atol=1e-8)


@pytest.mark.parametrize(("scale", "scaler"), [("standard", StandardScaler()), ("minmax", MinMaxScaler())])
@pytest.mark.parametrize("l1_ratio", [0, 0.5])
def test_scale_equals_fitting_to_scaled_columns(scale, scaler, l1_ratio):
    X, y = classes()
    scaled = scaler.fit_transform(X)
    ours = LogisticRegression(0.01, l1_ratio=l1_ratio, scale=scale).fit(X, y).decision_function(X)
    assert_allclose(ours, LogisticRegression(0.01, l1_ratio=l1_ratio).fit(scaled, y).decision_function(scaled))


def test_the_shortcuts_for_large_dense_data_reach_the_exact_fit_on_any_thread_count():
    rng = np.random.default_rng(0)
    X = np.c_[rng.standard_t(2.2, (100_000, 26)), rng.random((100_000, 6)) < 3e-4]
    y = rng.random(len(X)) < special.expit(X @ rng.normal(0, 0.2, 32))
    model = LogisticRegression(0).fit(X, y)
    full, chances = np.c_[np.ones(len(X)), X], model.predict_proba(X)[:, 1]
    covariance = np.linalg.inv(full.T * (chances * (1 - chances)) @ full)
    assert np.abs(covariance @ (full.T @ (chances - y))).max() < 1e-6
    assert_allclose(model.summary().coefficients["std_error"], covariance.diagonal() ** 0.5, rtol=1e-5)
    with thread_budget(1):
        assert np.array_equal(LogisticRegression(0).fit(X, y).coef_, model.coef_)


@pytest.mark.parametrize("alpha", [0, 0.1])
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_bad_value_in_a_large_array_is_named(alpha, value):
    X = np.random.default_rng(0).random((101_000, 100), np.float32)
    X[77, 5] = value
    with pytest.raises(InputError, match="Column 5 of X contains NaN or inf"):
        LogisticRegression(alpha).fit(X, np.arange(len(X)) % 2)


def test_wide_sparse_data_gets_the_first_order_solver():
    rng = np.random.default_rng(0)
    X = sparse.random_array((500, 20_000), density=0.002, rng=rng, format="csr")
    y = X @ rng.normal(size=20_000) > 0
    ours = LogisticRegression().fit(X, y)
    assert ours.solver_ == "lbfgs"
    assert_allclose(ours.coef_, linear_model.LogisticRegression(tol=1e-10).fit(X, y).coef_, atol=1e-5)


@pytest.mark.parametrize(("solver", "tolerance"), [("gd", 1e-4), ("minibatch", 0.03), ("sgd", 0.03)])
def test_plain_descent_approaches_the_optimum(solver, tolerance):
    X, y = classes()
    best = LogisticRegression(0.05).fit(X, y).predict_proba(X)
    assert_allclose(LogisticRegression(0.05, solver=solver).fit(X, y).predict_proba(X), best, atol=tolerance)


def test_a_given_learning_rate_takes_the_textbook_steps():
    X, y = classes()
    theta, rate, alpha = np.zeros(6), 0.01, 0.3
    for _ in range(3):
        theta = (1 - alpha * rate) * theta + rate * X.T @ (y - special.expit(X @ theta)) / len(y)
    with pytest.warns(UserWarning, match="did not converge"):
        model = LogisticRegression(alpha, solver="gd", learning_rate=rate, max_iter=3, fit_intercept=False).fit(X, y)
    assert_allclose(model.coef_[0], theta)


def test_a_learning_rate_far_too_high_stops_with_advice():
    X, y = classes()
    with pytest.raises(InputError, match="learning_rate"):
        GLM(solver="gd", learning_rate=100).fit(X, y)


def test_the_intercepts_of_many_small_classes_do_not_drift_together(no_reports, tmp_path):
    """Adding one number to all of them changes no probability, until it is large enough to round the rest away."""
    frame = Case("table", "ngrams", "regression").samples()
    frame["label"] = "grade " + frame["label"].astype(int).astype(str)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", thetakit.ThetakitWarning)
        warnings.simplefilter("error", RuntimeWarning)
        run = thetakit.train_table(frame, "label", model="ngrams", text="note", out=tmp_path / "run")
    assert np.abs(run.estimator.intercepts_).max() < 20
    assert "not-converged" not in [warning["code"] for warning in run.summary()["warnings"]]
