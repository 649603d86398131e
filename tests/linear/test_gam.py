"""The additive model recovers known effects, and keeps its promises on awkward tables."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import special
from sklearn.base import clone

from thetakit import InputError
from thetakit.core.errors import recorded_warnings
from thetakit.linear import GAMClassifier, GAMRegressor


def table(rows=1500, seed=0):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.uniform(-2, 2, (rows, 4)), columns=["wave", "left", "right", "noise"])
    X["shop"] = rng.choice(["north", "south", "east"], rows)
    return X, (np.sin(2 * X["wave"]) + X["left"] * X["right"] / 2 + (X["shop"] == "north")).to_numpy(), rng


def error(predicted, truth):
    return np.sqrt(np.mean(np.square(predicted - truth)))


@pytest.fixture(scope="module")
def fitted():
    X, truth, rng = table(2000)
    X.loc[:199, "wave"], truth = np.nan, truth + (X.index < 200) * (2 - np.sin(2 * X["wave"]))
    return GAMRegressor().fit(X, truth + rng.normal(0, 0.3, len(X)))


def test_curves_levels_pairs_and_missing_values_are_recovered(fitted):
    X, truth, _ = table(seed=1)
    assert error(fitted.predict(X), truth) < 0.13
    assert set(fitted.terms_[:3]) == {"wave", "left × right", "shop"}
    with recorded_warnings() as warnings:
        assert error(fitted.predict(X.assign(wave=np.nan)), truth - np.sin(2 * X["wave"]) + 2) < 0.13
    assert not warnings


def test_contributions_add_up_and_agree_with_the_effects(fitted):
    X = table(50, seed=2)[0].set_axis(range(100, 150))
    parts = fitted.contributions(X)
    assert parts.index.equals(X.index)
    assert_allclose(parts.sum(axis=1), fitted.predict(X))
    shops = fitted.effects().query("term == 'shop'").set_index("level")
    assert_allclose(parts["shop"], shops.loc[X["shop"], "effect"])
    assert shops["rows"].sum() == 2000
    assert shops["effect"] @ shops["rows"] == pytest.approx(0, abs=1e-8)


def test_effects_stay_level_beyond_the_data_and_average_for_what_training_lacked(fitted):
    X = table(20, seed=2)[0]
    assert_allclose(fitted.predict(X.assign(wave=1e9, left=-1e9)), fitted.predict(X.assign(wave=2.0, left=-2.0)))
    with recorded_warnings() as warnings:
        parts = fitted.contributions(X.assign(shop="west", left=np.nan))
    assert {warning["code"] for warning in warnings} == {"unseen-level", "missing-values"}
    assert_allclose(parts[["shop", "left", "left × right"]], 0, atol=0.02)


def test_the_saved_state_predicts_the_same(fitted):
    restored, X = clone(fitted), table(50, seed=2)[0]
    restored.restore_state(fitted.saved_state())
    assert np.array_equal(restored.predict(X), fitted.predict(X))
    pd.testing.assert_frame_equal(restored.effects(), fitted.effects())


def test_bands_cover_the_true_curve_even_beside_a_similar_column():
    covered = []
    for seed in range(8):
        rng = np.random.default_rng(seed)
        x = rng.integers(0, 30, 600) / 10
        X = pd.DataFrame({"x": x, "similar": x + rng.normal(0, 0.3, 600)})
        y = np.sin(2 * x) + X["similar"] + rng.normal(0, 0.5, 600)
        folds = [(np.arange(450), np.arange(450, 600))]
        curve = GAMRegressor(pairs=0).fit(X, y, folds=folds).effects().query("term == 'x'")
        truth = np.sin(2 * curve["level"].astype(float)) - np.sin(2 * x).mean()
        covered.append(truth.between(curve["low"], curve["high"]).mean())
        assert (curve["high"] - curve["low"]).median() < 1
    assert np.mean(covered) > 0.88


def test_bands_and_a_logarithm_give_the_relativities_of_a_glm():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"age": rng.integers(18, 80, 4000), "density, km": rng.integers(1, 150, 4000)})
    exposure = rng.uniform(0.2, 1, 4000)
    y = rng.poisson(exposure * np.where(X["age"] < 25, 2, 1) * X["density, km"] ** 0.3)
    model = GAMRegressor("poisson", terms=["bands(age, 25, 60)", 'log("density, km")'])
    model.fit(X, y, offset=np.log(exposure))
    design = np.column_stack([np.ones(4000), X["age"].between(25, 59), X["age"] >= 60, np.log(X["density, km"])])
    expected = sm.GLM(y, design, sm.families.Poisson(), exposure=exposure).fit()
    assert_allclose(model.predict(X, np.log(exposure)), expected.mu, rtol=3e-3)
    bands = model.effects().query("term == 'age'")
    assert list(bands["level"]) == ["under 25", "25 to under 60", "60 and over"]
    assert_allclose(bands["effect"][1:] / bands["effect"].iloc[0], np.exp(expected.params[1:3]), rtol=3e-3)


@settings(max_examples=6)
@given(st.integers(0, 1000), st.sampled_from([1, -1]))
def test_a_monotone_effect_never_turns_back(seed, sign):
    X, truth, rng = table(300, seed)
    X["noise"] = X["wave"] + rng.normal(0, 0.5, 300)
    y = rng.random(300) < special.expit(truth + sign * X["wave"] + X["wave"] * X["left"])
    model = GAMClassifier(terms=f"{'increasing' if sign > 0 else 'decreasing'}(wave)", pairs=4)
    model.fit(X, y, folds=[(np.arange(200), np.arange(200, 300))])
    grid = X.iloc[np.repeat(np.arange(5), 100)].assign(wave=np.tile(np.linspace(-3, 3, 100), 5))
    assert (sign * np.diff(model.decision_function(grid).reshape(5, 100)) >= -1e-12).all()


def test_terms_by_hand_are_kept_and_no_other_pairs_need_be():
    X, truth, _ = table(400)
    model = GAMRegressor(terms=["pair(noise, shop)", "linear(wave)", "spline(left)"], pairs=0).fit(X, truth)
    assert [term for term in model.terms_ if "×" in term] == ["noise × shop"]
    line = model.contributions(X.assign(wave=np.linspace(-1, 1, 400)))["wave"]
    assert_allclose(np.diff(line, 2), 0, atol=1e-9)


def test_a_date_has_cycles_that_go_on_into_the_future():
    times = pd.Series(pd.date_range("2021-01-01", periods=3000, freq="437min"))
    truth = (times.dt.day_of_week >= 5) + (times.dt.hour == 8) + np.cos(2 * np.pi * times.dt.day_of_year / 365)
    y = truth + np.random.default_rng(0).normal(0, 0.2, 3000)
    X, folds = times.to_frame("when"), [(np.arange(2100), np.arange(2100, 2600))]
    model = GAMRegressor(pairs=0).fit(X[:2600], y[:2600], folds=folds)
    assert error(model.predict(X[2600:]), truth[2600:]) < 0.15
    weekdays = model.effects().query("term == 'when (weekday)'")
    assert set(weekdays.nlargest(2, "effect")["level"]) == {"Saturday", "Sunday"}


def test_folds_that_respect_groups_stop_it_learning_them_by_heart():
    rng = np.random.default_rng(0)
    group = np.repeat(np.arange(120), 12)
    X = rng.normal(size=(120, 3))[group]
    y = X[:, 0] + rng.normal(size=120)[group] + rng.normal(0, 0.2, len(group))
    fresh = rng.normal(size=(500, 3))
    model = GAMRegressor().fit(X, y, groups=group)
    assert error(model.predict(fresh), fresh[:, 0]) < 0.3
    # 120 groups give the slope a standard error of about 1/√120, which single rows would put far lower.
    curve = model.effects().query("term == 'x0'")
    at_one = curve.iloc[np.abs(curve["level"].astype(float) - X[:, 0].mean() - 1).argmin()]
    assert 0.6 < (at_one["high"] - at_one["effect"]) / (1.96 / 120**0.5) < 2


def test_several_classes():
    X, truth, rng = table(900)
    scores = 2 * np.column_stack([truth, -truth, np.abs(X["noise"])])
    y = np.array(["a", "b", "c"])[(scores + rng.gumbel(size=scores.shape)).argmax(axis=1)]
    model = GAMClassifier(pairs=4).fit(X, y, folds=[(np.arange(700), np.arange(700, 900))])
    assert np.abs(model.predict_proba(X) - special.softmax(scores, axis=1)).mean() < 0.07
    assert_allclose(model.contributions(X)["b"].sum(axis=1), model.decision_function(X)[:, 1])
    assert set(model.effects()["class"]) == {"a", "b", "c"}


@pytest.mark.parametrize("family", ["gaussian", "poisson", "gamma", "tweedie", "negative-binomial"])
@pytest.mark.parametrize("rows", [2, 25, 200])
def test_awkward_tables_give_sane_predictions(family, rows):
    rng = np.random.default_rng(rows)
    X = pd.DataFrame({"tail": rng.standard_cauchy(rows) ** 3, "same": 1.0, "empty": np.nan, "one": "x"})
    X["many"], X["tiny"] = rng.integers(0, rows, rows).astype(str), 1 + rng.integers(0, 50, rows) * 2e-16
    X.loc[0, "tail"] = 1e90
    y = np.ceil(1e3 * rng.pareto(1.5, rows))
    model = GAMRegressor(family).fit(X, y, rng.uniform(0.5, 2, rows), folds=[(np.arange(1, rows, 2), [0])])
    assert np.abs(model.predict(X)).max() <= 2 * y.max()
    assert np.isfinite(model.effects()[["effect", "low", "high"]].to_numpy(float)).all()
    assert_allclose(clone(model).fit(X, np.full(rows, 3.0), folds=[]).predict(X), 3, rtol=1e-3)


def test_units_change_nothing():
    X, truth, rng = table(300)
    y, weights = truth + rng.normal(0, 0.3, 300), rng.uniform(1, 2, 300)
    folds, other = [(np.arange(200), np.arange(200, 300))], X.assign(wave=X["wave"] * 1e6 + 5e8)
    plain = GAMRegressor(pairs=0).fit(X, y, weights, folds=folds).predict(X)
    scaled = GAMRegressor(pairs=0).fit(other, y * 1e-5 + 7, weights * 1000, folds=folds).predict(other)
    assert_allclose((scaled - 7) * 1e5, plain, atol=0.02)


@pytest.mark.parametrize(
    ("terms", "message"),
    [
        ("wave", "not understood"),
        ("splines(wave)", "Did you mean 'spline'"),
        ("spline(wav)", "Did you mean 'wave'"),
        ("spline(shop)", "holds categories"),
        ("log(wave)", "above zero"),
        ("bands(wave, 2, 1)", "edges that rise"),
        ("pair(wave, wave)", "not understood"),
        (["log(left)", "spline(left)"], "two terms"),
        (["increasing(left)", "pair(left, shop)"], "could undo"),
    ],
)
def test_a_wrong_term_is_refused(terms, message):
    with pytest.raises(InputError, match=message):
        GAMRegressor(terms=terms).fit(*table(30)[:2])
