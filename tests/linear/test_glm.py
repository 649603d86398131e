import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import sparse, special

from thetakit.core.errors import InputError, recorded_warnings
from thetakit.linear import GLM, LogisticRegression

pytestmark = pytest.mark.filterwarnings("ignore::thetakit.core.errors.ThetakitWarning")

LOG = sm.families.links.Log()
REFERENCES = {
    "gaussian": sm.families.Gaussian(),
    "bernoulli": sm.families.Binomial(),
    "poisson": sm.families.Poisson(),
    "gamma": sm.families.Gamma(LOG),
    "tweedie": sm.families.Tweedie(LOG, var_power=1.5),
}


def table(family, rows=400, seed=0, levels=4):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(
        {
            "shop": pd.Categorical(rng.integers(levels, size=rows)),
            "age": rng.normal(40, 10, rows),
            "kind": rng.choice(["a", "b", "c"], rows),
            "size": rng.exponential(size=rows),
        }
    )
    scores = (0.02 * (X["age"] - 40) - 0.3 * X["size"] + 0.5 * (X["kind"] == "b") + 0.4 * (X["shop"] == 2)).to_numpy()
    draws = {
        "gaussian": rng.normal(scores),
        "bernoulli": rng.binomial(1, special.expit(scores)),
        "poisson": rng.poisson(np.exp(scores)),
        "gamma": rng.gamma(2, np.exp(scores) / 2),
        "tweedie": rng.gamma(rng.poisson(np.exp(scores))),
    }
    return X, draws[family].astype(float)


def dummies(X):
    parts = [pd.get_dummies(X[[name]], drop_first=True, dtype=float) for name in X]
    return sm.add_constant(pd.concat(parts, axis=1).to_numpy())


def warned(model, *arguments, **options):
    with recorded_warnings() as warnings:
        model.fit(*arguments, **options)
    return {warning["code"]: warning for warning in warnings}


@pytest.mark.parametrize("family", REFERENCES)
@pytest.mark.parametrize("rows", [400, 21_000], ids=["dense", "codes"])
def test_inference_matches_statsmodels(family, rows):
    X, y = table(family, rows)
    rng = np.random.default_rng(1)
    weights, offset = rng.integers(1, 4, rows), rng.normal(0, 0.2, rows)
    summary = GLM(family, frequency_weights=True).fit(X, y, weights, offset).summary()
    reference = sm.GLM(y, dummies(X), REFERENCES[family], freq_weights=weights, offset=offset)
    expected = reference.fit(tol=1e-12, tol_criterion="params", use_t="t" in summary.coefficients)
    ours = summary.coefficients
    assert_allclose(ours["estimate"], expected.params, atol=1e-8)
    assert_allclose(ours["std_error"], expected.bse, rtol=1e-6)
    assert_allclose(ours["p_value"], expected.pvalues, atol=1e-6)
    assert_allclose(ours[["low", "high"]], expected.conf_int(), atol=1e-6)
    assert_allclose(
        [summary.deviance, summary.null_deviance, summary.residual_df, summary.dispersion],
        [expected.deviance, expected.null_deviance, expected.df_resid, expected.scale],
        rtol=1e-6,
    )
    if family != "tweedie":
        # R takes the dispersion from the deviance here, and counts it as a parameter.
        scale = expected.deviance / weights.sum() if family in ("gaussian", "gamma") else None
        llf = reference.family.loglike(y, expected.mu, freq_weights=weights, scale=scale or 1)
        assert summary.aic == pytest.approx(2 * (len(ours) + bool(scale) - llf))


@pytest.mark.parametrize("family", ["gaussian", "bernoulli", "poisson"])
def test_robust_errors_match_statsmodels(family):
    X, y = table(family)
    expected = sm.GLM(y, dummies(X), REFERENCES[family]).fit(cov_type="HC0", tol=1e-12)
    assert_allclose(GLM(family, covariance="robust").fit(X, y).summary().coefficients["std_error"], expected.bse, 1e-6)


def test_fractional_weights_are_precisions():
    X, y = table("gaussian")
    weights = np.random.default_rng(0).uniform(0.01, 0.1, len(y))
    summary, expected = GLM().fit(X, y, weights).summary(), sm.WLS(y, dummies(X), weights).fit()
    assert_allclose(summary.coefficients["std_error"], expected.bse)
    assert summary.aic == pytest.approx(expected.aic + 2)


@pytest.mark.parametrize("family", REFERENCES)
@pytest.mark.parametrize("nudge", [0, 0.001])
def test_weights_divide_the_variance_whatever_their_values(family, nudge):
    X, y = table(family, 120)
    weights = np.random.default_rng(0).integers(1, 900, len(y)) + nudge * (np.arange(len(y)) == 0)
    summary = GLM(family).fit(X, y, weights).summary()
    expected = sm.GLM(y, dummies(X), REFERENCES[family], var_weights=weights).fit(tol=1e-12)
    assert_allclose(summary.coefficients["std_error"], expected.bse, rtol=1e-4)
    assert summary.residual_df == expected.df_resid


def test_the_penalty_is_chosen_on_the_given_folds():
    rng = np.random.default_rng(0)
    group = np.repeat(np.arange(40), 5)
    # Rows of a group are copies, and the target is noise: only shuffled folds reward learning it by heart.
    X, y = rng.normal(size=(40, 30))[group], rng.normal(size=40)[group]
    folds = [(np.flatnonzero(group % 5 != fold), np.flatnonzero(group % 5 == fold)) for fold in range(5)]
    weights = 1.0 * (group != 3)
    assert GLM(alpha="auto").fit(X, y, weights, folds=folds).alpha_ > 1 > GLM(alpha="auto").fit(X, y, weights).alpha_
    with pytest.raises(InputError, match="row numbers"):
        GLM(alpha="auto").fit(X[:50], y[:50], folds=folds)


@pytest.mark.parametrize(("rows", "levels"), [(400, 4), (21_000, 120)], ids=["dense", "in-blocks"])
def test_errors_for_groups_match_statsmodels(rows, levels):
    X, y = table("poisson", rows, levels=levels)
    groups = np.random.default_rng(0).integers(0, 40, rows)
    ours = GLM("poisson").fit(X, y, groups=groups).summary().coefficients
    options = {"groups": groups, "use_correction": False}
    expected = sm.GLM(y, dummies(X), REFERENCES["poisson"]).fit(cov_type="cluster", cov_kwds=options)
    assert_allclose(ours["std_error"], expected.bse * np.sqrt(40 / 39), rtol=1e-5)


def test_contributions_add_up_and_average_zero():
    X, y = table("gamma")
    model = GLM("gamma").fit(X, y)
    parts = model.contributions(X)
    assert_allclose(np.exp(parts.sum(axis=1)), model.predict(X))
    assert_allclose(parts[X.columns].mean(), 0, atol=1e-10)


def test_shares_of_trials():
    X, _ = table("bernoulli", 60)
    rng = np.random.default_rng(0)
    trials = rng.integers(2, 9, 60)
    wins = rng.binomial(trials, 0.4)
    summary = GLM("binomial").fit(X, wins / trials, trials).summary()
    expected = sm.GLM(np.c_[wins, trials - wins], dummies(X), REFERENCES["bernoulli"]).fit()
    assert_allclose([summary.deviance, summary.aic, summary.residual_df], [expected.deviance, expected.aic, 52])


@pytest.mark.parametrize("covariance", ["classical", "robust"])
def test_softmax_matches_statsmodels(covariance):
    X, counts = table("poisson")
    y = np.minimum(counts, 2).astype(int)
    summary = LogisticRegression(0, covariance=covariance).fit(X, y).summary()
    expected = sm.MNLogit(y, dummies(X)).fit(disp=False, cov_type="HC0" if covariance == "robust" else "nonrobust")
    assert_allclose(summary.coefficients["estimate"], expected.params.T.ravel(), atol=1e-7)
    assert_allclose(summary.coefficients["std_error"], expected.bse.T.ravel(), rtol=1e-6)
    assert summary.aic == pytest.approx(expected.aic)


def test_a_large_factor_is_eliminated_exactly():
    X, y = table("poisson", 21_000, levels=250)
    by_codes = GLM("poisson").fit(X, y).summary().coefficients
    by_matrix = GLM("poisson").fit(sparse.csr_array(dummies(X)[:, 1:]), y).summary().coefficients
    assert_allclose(by_codes[["estimate", "std_error"]], by_matrix[["estimate", "std_error"]], atol=1e-7)


@given(st.sampled_from(list(REFERENCES)), st.integers(0, 1000), st.sampled_from([0, 0.1]))
def test_weights_equal_copies(family, seed, alpha):
    X, y = table(family, 150, seed)
    weights = np.random.default_rng(seed).integers(0, 4, len(y))
    rows = np.repeat(np.arange(len(y)), weights)
    weighted = GLM(family, alpha, scale="standard", frequency_weights=True).fit(X, y, weights).summary().coefficients
    copied = GLM(family, alpha, scale="standard").fit(X.iloc[rows], y[rows]).summary().coefficients
    assert_allclose(weighted[["estimate", "std_error"]], copied[["estimate", "std_error"]], atol=1e-6)


@pytest.mark.parametrize("alpha", [0, "auto"])
@pytest.mark.parametrize("as_array", [False, True])
def test_raw_years_and_timestamps_predict_like_scaled_ones(alpha, as_array):
    X, y = table("poisson")
    scaled = X[["age", "size"]]
    raw = scaled.assign(age=1.7e9 + 60 * X["age"], size=3000 + X["size"])
    raw, scaled = (raw.to_numpy(), scaled.to_numpy()) if as_array else (raw, scaled)
    predictions = [GLM("poisson", alpha).fit(data, y).predict(data) for data in (raw, scaled)]
    assert_allclose(*predictions, rtol=1e-7)


def test_doubled_exposure_doubles_the_mean():
    X, y = table("poisson")
    model = GLM("poisson").fit(X, y, offset=np.log(0.5))
    assert_allclose(model.predict(X, np.full(len(y), np.log(2))), 2 * model.predict(X))
    assert model.predict(X, np.log(0.5)).sum() == pytest.approx(y.sum())


def test_an_unseen_level_scores_the_average_level():
    X, y = table("gaussian")
    model = GLM().fit(X, y)
    assert model.predict(X.assign(kind="new")).mean() == pytest.approx(y.mean())


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_aliased_columns_are_named_and_change_nothing(family):
    X, y = table(family)
    model = GLM(family)
    warnings = warned(model, X.assign(again=X["age"] * 12, is_b=X["kind"] == "b", same=0.1), y)
    assert sorted(warnings["aliased"]["terms"]) == ["again", "is_b", "same"]
    assert np.isnan(model.coef_[-3:]).all()
    clean = GLM(family).fit(X, y).summary()
    pd.testing.assert_frame_equal(model.summary().coefficients[:-3], clean.coefficients)
    assert model.summary().aic == pytest.approx(clean.aic)


@pytest.mark.parametrize(("family", "value"), [("bernoulli", 1), ("poisson", 0)])
@pytest.mark.parametrize("level", ["a", "c"], ids=["reference", "other"])
@pytest.mark.parametrize("rows", [400, 21_000])
def test_a_separated_level_is_named_and_has_no_p_value(family, value, level, rows):
    X, y = table(family, rows)
    y[X["kind"] == level] = value
    model = GLM(family)
    assert warned(model, X, y)["separation"]["terms"] == [f"kind[{level}]"]
    ours = model.summary().coefficients
    assert np.isnan(ours.loc["kind[c]", "p_value"])
    others = (X["kind"] != level).to_numpy()
    expected = GLM(family).fit(X[others], y[others]).summary().coefficients
    assert_allclose(ours.loc[["age", "size"], "p_value"], expected.loc[["age", "size"], "p_value"], atol=1e-5)


def test_complete_separation_by_a_number():
    X, _ = table("bernoulli")
    model = LogisticRegression(0)
    assert "age" in warned(model, X, X["age"] > 41)["separation"]["terms"]
    assert model.summary().coefficients["p_value"].isna().all()
    assert model.score(X, X["age"] > 41) == 1


def test_a_far_outlier_is_not_separation():
    X, y = table("bernoulli")
    X.loc[y.argmax(), "age"] = 1e5
    assert not warned(GLM("bernoulli"), X, y)


def test_firth_adds_a_half_to_each_cell_of_a_two_by_two_table():
    x, y = np.repeat([0, 0, 1], [7, 3, 5])[:, None], np.repeat([0, 1, 1], [7, 3, 5])
    model = LogisticRegression(firth=True)
    assert not warned(model, x, y)
    assert_allclose([model.intercept_[0], model.coef_[0, 0]], np.log([3.5 / 7.5, 5.5 / 0.5 * 7.5 / 3.5]))
    assert_allclose(GLM("poisson", firth=True).fit(x, 1 - y).predict([[0], [1]]), [7.5 / 10, 0.5 / 5])


@pytest.mark.parametrize(("rows", "options"), [(100, {"scale": "X2"}), (1000, {"cov_type": "HC0"})])
def test_default_errors_allow_for_overdispersion(rows, options):
    X, y = table("poisson", rows)
    assert not warned(GLM("poisson"), X, y)
    model = GLM("poisson")
    assert warned(model, X, 5 * y)["overdispersion"]["ratio"] == pytest.approx(5, rel=0.3)
    expected = sm.GLM(5 * y, dummies(X), REFERENCES["poisson"]).fit(**options)
    assert_allclose(model.summary().coefficients["std_error"], expected.bse, rtol=1e-4)
    assert "too small" in warned(GLM("poisson", covariance="classical"), X, 5 * y)["overdispersion"]["message"]
    assert not warned(GLM("poisson", covariance="quasi"), X, 5 * y)


def test_a_fit_that_did_not_converge_says_so_and_has_no_errors():
    model = GLM("poisson", max_iter=1)
    assert "not-converged" in warned(model, *table("poisson"))
    assert model.summary().coefficients["std_error"].isna().all()


def test_an_exact_polynomial_is_recovered():
    X = np.arange(21.0)[:, None] ** np.arange(1, 9)
    model = GLM().fit(X, 1 + X.sum(axis=1))
    assert_allclose([model.intercept_, *model.coef_], 1, rtol=1e-6)


def test_auto_keeps_inference_where_a_penalty_does_not_help():
    X, y = table("poisson", 2000)
    model = GLM("auto", "auto").fit(X, y)
    assert (model.family_.name, model.alpha_) == ("poisson", 0)
    noise = pd.DataFrame(np.random.default_rng(0).normal(size=(200, 80))).add_prefix("n")
    assert GLM("poisson", "auto").fit(X[:200].join(noise), y[:200]).alpha_ > 0


def test_ridge_errors_are_the_spread_of_the_estimate():
    X, y = table("gaussian")
    summary = GLM(alpha=0.1).fit(X, y).summary()
    full = sm.add_constant(pd.concat([pd.get_dummies(X[[name]], dtype=float) for name in X], axis=1).to_numpy())
    smoother = np.linalg.solve(full.T @ full + np.diag([0] + [0.1 * len(y)] * 9), full.T)
    spare = len(y) - np.trace(smoother @ full)
    assert summary.dispersion == pytest.approx(np.sum((y - full @ smoother @ y) ** 2) / spare)
    expected = np.linalg.norm(smoother, axis=1) * summary.dispersion**0.5
    assert_allclose(summary.coefficients["std_error"], expected, rtol=1e-3)
    assert summary.coefficients["p_value"].isna().all()


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (GLM("poison"), "Did you mean 'poisson'"),
        (GLM("gamma"), "position .* more than zero"),
        (GLM(alpha=-1), "alpha"),
        (GLM(l1_ratio=1), "needs a penalty"),
        (GLM(firth=True), "two classes and for counts"),
        (GLM("poisson", power=1.2), "tweedie"),
        (GLM(learning_rate=0.1), "plain descent"),
    ],
)
def test_bad_settings_are_refused(model, message):
    with pytest.raises(InputError, match=message):
        model.fit(*table("poisson"))
