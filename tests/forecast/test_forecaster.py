import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from sklearn.linear_model import LinearRegression
from statsmodels.tsa.forecasting.theta import ThetaModel
from statsmodels.tsa.holtwinters import ExponentialSmoothing

from tests.forecast.samples import TINY, autoregressive, daily, demand, last_days_emptied, long_table, shops
from thetakit import InputError, ThetakitWarning
from thetakit.data.series import as_panel
from thetakit.forecasting import EnsembleForecaster
from thetakit.forecasting.autoregression import Examples, ridge_path
from thetakit.forecasting.smoothing import error_growth, smoothing_matrix
from thetakit.neural import Forecaster


def backtest(fitted, series, learnt):
    panel = as_panel(series).observed()
    return fitted.backtest(panel, np.arange(len(panel)) >= learnt)


def test_the_season_comes_from_the_dates_or_else_from_the_data():
    steps, noise = np.arange(1200), autoregressive(1200, 0) / 10
    several = pd.DataFrame({"id": steps // 40, "y": steps % 40 + steps % 4 / 4 + noise})
    for series, season in [
        (daily(steps % 7 + noise), 7),
        (daily(np.sin(steps * 2 * np.pi / 365) * 9 + noise), 365),
        (np.sin(steps * 2 * np.pi / 11) + steps / 50 + noise, 11),
        (noise, 1),
    ]:
        assert EnsembleForecaster(members="linear", window=2).fit(series).season_ == season
    assert EnsembleForecaster(members="linear", series="id").fit(several).season_ == 4


def test_the_linear_member_is_least_squares_and_skips_missing_values():
    windows = np.lib.stride_tricks.sliding_window_view(50 + autoregressive(400), 8)
    past, future = windows[:, :5], windows[:, 5:].copy()
    future[::9, 1] = np.nan
    nothing = past[:, :0]
    examples = Examples(past, nothing, nothing, future, np.ones(len(past)), np.ones(len(past)))
    (model,) = ridge_path(examples, 5, True, (1e-12,))
    for step, known in enumerate(~np.isnan(future.T)):
        reference = LinearRegression().fit(past[known], future[known, step])
        np.testing.assert_allclose(model.predict(past, nothing, nothing)[:, step], reference.predict(past), atol=1e-4)
    (floating,) = ridge_path(examples, 5, False, (0.1,))
    np.testing.assert_allclose(
        floating.predict(past + 1000, nothing, nothing), floating.predict(past, nothing, nothing) + 1000
    )


def test_smoothing_agrees_with_statsmodels_once_the_first_states_are_forgotten():
    values = np.cumsum(autoregressive(300)) + 3 * (np.arange(300) % 4)
    alpha, beta, gamma, phi = parameters = np.array([0.4, 0.2, 0.5, 0.9])
    model = ExponentialSmoothing(
        values, "add", damped_trend=True, seasonal="add", seasonal_periods=4, initialization_method="heuristic"
    )
    reference = model.fit(alpha, beta, (1 - alpha) * gamma, phi, optimized=False)
    # At a whole season ahead, statsmodels uses the seasonal state from before the last value.
    np.testing.assert_allclose((values @ smoothing_matrix(parameters, 300, 4, 3)), reference.forecast(3), atol=1e-5)
    # A shock moves each later forecast by its weight, so the errors' variances are the weights' summed squares.
    responses = smoothing_matrix(parameters, 300, 4, 8)[-1]
    np.testing.assert_allclose(error_growth(parameters[None], 4, 9)[0] ** 2, np.cumsum([1, *responses**2]), atol=1e-5)


def test_theta_agrees_with_statsmodels():
    steps = np.arange(96)
    values = (100 + steps + 2 * np.cumsum(autoregressive(96, 0))) * (1 + 0.2 * np.sin(steps * np.pi / 6))
    reference = ThetaModel(values, period=12, method="mul").fit().forecast(18)
    np.testing.assert_allclose(
        EnsembleForecaster(horizon=18, season=12, members="theta", point="median").fit(values).predict(),
        reference,
        rtol=0.01,
    )


def test_a_trend_with_a_season_is_continued_with_its_dates():
    steps = np.arange(72)
    months = pd.period_range("2015-01", periods=72, freq="M")
    series = pd.Series(1e9 + 3 * steps + 10 * np.sin(steps * np.pi / 6), months)
    forecast = EnsembleForecaster(horizon=12).fit(series[:60].sample(frac=1, random_state=0)).forecast()
    np.testing.assert_allclose(forecast["prediction"] - 1e9, series[60:] - 1e9, atol=0.05)
    assert forecast["time"].tolist() == pd.date_range("2020-01-01", periods=12, freq="MS").tolist()


def test_a_constant_series_stays_constant():
    assert Forecaster(horizon=3, **TINY).fit(np.full(40, 2.5)).predict().tolist() == [2.5] * 3


@settings(max_examples=25, deadline=None)
@given(st.lists(st.integers(1, 40), max_size=4), st.sampled_from([0, 0.7]), st.integers(0, 99))
def test_series_of_any_length_get_ordered_bands_that_keep_their_sign(lengths, zeros, seed):
    rng, lengths = np.random.default_rng(seed), [40, *lengths]
    values = rng.lognormal(0, 1.5, sum(lengths)) * (rng.random(sum(lengths)) >= zeros)
    table = pd.DataFrame({"id": np.repeat(np.arange(len(lengths)), lengths), "y": values})
    forecast = EnsembleForecaster(horizon=4, series="id", season=3).fit(table).forecast()
    assert forecast["series"].tolist() == np.repeat(np.arange(len(lengths)), 4).tolist()
    assert (forecast["low"] <= forecast["prediction"] * (1 + 1e-12)).all()
    assert (forecast["prediction"] <= forecast["high"]).all()
    assert (forecast["low"] >= 0).all()


@pytest.fixture(scope="module")
def driven():
    """A series that follows the size of a covariate two steps before, and a forecaster of its first 1,000 steps."""
    push = autoregressive(1300, 0)
    series = pd.DataFrame({"y": np.roll(np.abs(push), 2) + autoregressive(1300, 0, 1) / 20, "push": daily(push)})
    series["noise"] = autoregressive(1300, 0, 2)
    return series, Forecaster(horizon=2, window=6, hidden_size=16, batch_size=32, epochs=12).fit(series[:1000])


def test_the_network_learns_from_a_covariate_what_the_linear_member_cannot(driven):
    series, fitted = driven
    found = backtest(fitted, series, 1000)
    model, linear = (np.abs(guess - found.truth).mean() for guess in (found.predicted, found.baselines["linear"]))
    assert model < 0.6 * linear and fitted.weights_["network"] > 0.9
    assert pickle.loads(pickle.dumps(fitted)).forecast().equals(fitted.forecast())


@pytest.mark.parametrize("own", [False, True])
def test_a_rolling_forecast_is_the_forecast_from_the_series_cut_at_its_origin(driven, own):
    series, fitted = driven
    fitted = EnsembleForecaster(horizon=2, members="ets,theta").fit(series[:1000]) if own else fitted
    series = series.drop(series.index[[1100, 1101, 1150]])
    series.iloc[1090:1104, 1] = np.nan
    found = backtest(fitted, series, 1000)
    for at in (0, 100, 102, 150):
        cut = series[: found.origins[at] + 1]
        forecast = fitted.forecast(cut[["noise", "push"]], cut["y"])
        for name, values in (("prediction", found.predicted), ("low", found.low), ("high", found.high)):
            np.testing.assert_allclose(forecast[name], values[at], atol=1e-5)
        assert found.baselines["naive"][at].tolist() == [cut["y"].iloc[-1]] * 2


def test_bands_hold_their_share_and_widen_as_a_random_walk_does():
    walk = daily(autoregressive(9000, 1))
    found = backtest(EnsembleForecaster(horizon=4, window=12, coverage=0.8).fit(walk[:6000]), walk, 6000)
    assert ((found.low <= found.truth) & (found.truth <= found.high)).mean() == pytest.approx(0.8, abs=0.04)
    widths = (found.high - found.low).mean(axis=0)
    np.testing.assert_allclose(widths / 2, stats.norm.ppf(0.9) * np.sqrt([1, 2, 3, 4]), rtol=0.15)


def test_bands_of_short_series_hold_their_share():
    held = []
    for seed in range(40):
        values = 20 + autoregressive(56, 0.8, seed) + np.arange(56) % 4
        forecast = EnsembleForecaster(horizon=6, season=4).fit(values[:50]).forecast()
        held.append((forecast["low"] <= values[50:]) & (values[50:] <= forecast["high"]))
    assert 0.91 < np.mean(held) < 0.995


@pytest.mark.parametrize(("growth", "noise"), [(0.01, 0.35), (0, 0.6), (0.02, 0.1), (-0.01, 0.3)])
def test_forecasts_of_skewed_growing_series_add_up_to_their_expected_total(growth, noise):
    rng, steps = np.random.default_rng(0), np.arange(80)
    seasons = rng.normal(0, 0.2, (200, 4))[:, steps % 4]
    means = np.exp(rng.normal(4, 0.5, (200, 1)) + rng.normal(growth, 0.003, (200, 1)) * steps + seasons)
    table = long_table((means * rng.lognormal(-(noise**2) / 2, noise, means.shape))[:, :72])
    mean, median = (
        EnsembleForecaster(horizon=8, series="id", season=4, point=point).fit(table).predict().sum()
        for point in ("mean", "median")
    )
    assert mean == pytest.approx(means[:, 72:].sum(), rel=0.03)
    assert median < 0.98 * mean or growth < 0


def test_bands_are_not_much_wider_than_the_errors_where_smoothing_is_poor_or_the_season_is_long():
    steps = np.arange(600)
    cycles = 20 * np.sin(steps / 2.7) + 10 * np.sin(steps / 7.9)
    monthly = steps[:72] + 20 * np.sin(steps[:72] * np.pi / 6)
    for pattern, horizon, season, count in ((cycles, 14, None, 2), (monthly, 12, 12, 10)):
        learnt, widths, errors = len(pattern) * 4 // 5, [], []
        for seed in range(count):
            values = 100 + pattern + 2 * autoregressive(len(pattern), 0, seed)
            found = backtest(EnsembleForecaster(horizon=horizon, season=season).fit(values[:learnt]), values, learnt)
            widths.append(np.mean(found.high - found.low))
            errors.append(np.abs(found.truth - found.predicted))
        assert 0.9 < np.mean(widths) / (2 * np.quantile(errors, 0.95)) < 1.5


def test_the_band_of_a_dying_product_reaches_zero():
    rng = np.random.default_rng(0)
    dying = np.concatenate([rng.poisson(50, 48), [30, 22, 15, 11, 8, 6, 5, 3, 3, 2, 1, 1]])
    values = np.vstack([dying, rng.poisson(rng.uniform(30, 300, (20, 1)), (20, 60))])
    assert (EnsembleForecaster(horizon=6).fit(dying).forecast()["low"] == 0).all()
    low = EnsembleForecaster(horizon=6, series="id").fit(long_table(values)).forecast()["low"]
    assert (low[:6] == 0).all() and (low[6:] > 0).all()


def test_a_known_input_gets_a_curve_that_spikes_do_not_bend():
    table = demand().set_index("date")
    spiked = table.copy()
    spiked.iloc[[50, 51, 200], 0] += 300
    for learnt, most in ((table, 1.4), (spiked, 4)):
        fitted = EnsembleForecaster(horizon=7, known="degrees").fit(learnt[:320])
        found = backtest(fitted, table, 320)
        assert np.abs(found.truth - found.predicted).mean() < most
    line = table.assign(use=2 * table["degrees"] + autoregressive(400, 0.5, 5))
    assert not EnsembleForecaster(horizon=7, known="degrees").fit(line).ensemble_.members.local.effects.bends.any()


def test_the_autoregression_reads_a_covariate_that_leads_and_ignores_one_that_does_not():
    push, noise = autoregressive(600, 0), autoregressive(600, 0, 1)
    led = pd.DataFrame({"y": np.roll(push, 3) + noise / 10, "push": push})
    found = backtest(EnsembleForecaster(horizon=3).fit(led[:500]), led, 500)
    assert np.abs(found.truth - found.predicted).mean() < 0.2
    alone, beside = (EnsembleForecaster(horizon=3).fit(data) for data in (noise, np.column_stack([noise, push])))
    np.testing.assert_allclose(beside.predict(), alone.predict())


def test_many_zeros_are_forecast_by_their_mean_and_not_by_zero():
    counts = np.random.default_rng(0).poisson(0.3, (20, 200))
    table = pd.DataFrame({"id": np.repeat(np.arange(20), 200), "y": counts.ravel()})
    assert EnsembleForecaster(horizon=5, series="id").fit(table).predict().mean() == pytest.approx(0.3, abs=0.05)


def test_the_end_of_the_series_is_learnt_too():
    values = autoregressive(300)
    changed = np.concatenate([values[:270], 3 * autoregressive(30, -0.9, 1)])
    first, second = (EnsembleForecaster(members="linear", window=2).fit(series) for series in (values, changed))
    assert abs(first.predict([0.0, 3.0])[0] - second.predict([0.0, 3.0])[0]) > 0.5


@pytest.fixture(scope="module")
def promoted():
    table = shops()
    given = last_days_emptied(table, 7)
    return table, given, Forecaster(horizon=7, series="shop", known="promo", **TINY).fit(given)


def test_known_inputs_are_taken_from_the_rows_without_a_target(promoted):
    table, given, fitted = promoted
    forecast, truth = fitted.forecast(), table[given["sold"].isna()]
    assert forecast[["series", "time"]].to_numpy().tolist() == truth[["shop", "date"]].to_numpy().tolist()
    np.testing.assert_allclose(forecast["prediction"], truth["sold"], rtol=0.1)
    with pytest.raises(InputError, match=r"'s5' has no value of 'promo' for 2022-06-01; 1 of the 42 steps"):
        fitted.forecast(given[:-1])


def test_a_forecast_does_not_depend_on_the_other_series_and_new_ones_are_fitted(promoted):
    table, given, fitted = promoted
    whole, own = fitted.forecast(given), given[given["shop"] == "s3"]
    np.testing.assert_allclose(fitted.predict(own), whole["prediction"][whole["series"] == "s3"], rtol=1e-6)
    renamed = own.assign(shop="new", sold=own["sold"] * 1000)
    np.testing.assert_allclose(fitted.predict(renamed), 1000 * table["sold"][own.index[-7:]], rtol=0.1)
    begun = fitted.forecast(renamed[-8:])
    assert (begun["high"] > 1.02 * begun["prediction"]).all() and (begun["low"] > 0).all()
    with pytest.warns(ThetakitWarning, match="'new' have no value yet"):
        assert set(fitted.forecast(pd.concat([own, renamed[-7:]]))["series"]) == {"s3"}
    with pytest.warns(ThetakitWarning, match="'new' end before the others"):
        assert set(fitted.forecast(pd.concat([own, renamed[:-20]]))["series"]) == {"s3"}


def test_bad_series_are_named(driven):
    series, fitted = driven
    for call, message in [
        (lambda: Forecaster(horizon=7, window=30).fit(series[:36]), "too short for a window of 30 steps plus a"),
        (lambda: Forecaster().fit(series.iloc[[0, 1, 2, 1]]), "Rows 1 and 3 both have the time 2020-01-02"),
        (lambda: Forecaster().fit(series[50:], None, series[:50]), "Split the series by time"),
        (lambda: Forecaster(known="pus").fit(series), "Did you mean 'push'"),
        (lambda: EnsembleForecaster(members="arima").fit(series), "no member 'arima'"),
        (lambda: fitted.predict(series[:5]), "reads the last 6"),
        (lambda: fitted.predict(series[["y", "push"]]), "covariates in training were 'push', 'noise'"),
        (lambda: fitted.predict(series[::7]), "works in steps of 1 day"),
        (lambda: fitted.predict(series.reset_index(drop=True)), "with dates"),
    ]:
        with pytest.raises(InputError, match=message):
            call()
