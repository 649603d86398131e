import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import signal, stats
from sklearn.linear_model import LinearRegression

from thetakit import InputError
from thetakit.data.calendar import Calendar
from thetakit.data.series import Grid, as_series
from thetakit.evaluation.backtest import OrderedMean
from thetakit.neural import Forecaster
from thetakit.neural._recurrent.baselines import find_season, ridge_path, seasonal_naive

SMALL = {"hidden_size": 4, "epochs": 1}


def autoregressive(length, factor=0.7, seed=0):
    return signal.lfilter([1], [1, -factor], np.random.default_rng(seed).normal(size=length))


def daily(values):
    return pd.Series(values, pd.date_range("2020-01-01", periods=len(values)))


def grid_of(values):
    series = as_series(values)
    calendar = Calendar.of(series.index)
    return Grid.of(series, calendar), calendar


@given(
    st.sampled_from(["250ms", "15min", "h", "D", "B", "W-MON", "28D", "30D", "MS", "ME", "QS", "QE", "YS", "YE"]),
    st.dates(pd.Timestamp("1950").date(), pd.Timestamp("2030").date()),
    st.sets(st.integers(1, 38), max_size=6),
)
def test_the_calendar_continues_as_pandas_would(frequency, start, missing):
    times = pd.date_range(start, periods=45, freq=frequency)
    steps = [step for step in range(40) if step not in missing]
    calendar = Calendar.of(times[steps])
    assert calendar.positions(times[steps]).tolist() == steps
    assert calendar.after(times[steps], 5).tolist() == times[40:].tolist()


def test_jitter_is_absorbed_and_a_stray_time_is_named():
    times = pd.date_range("2020-01-01", periods=200, freq="min")
    jittered = times + pd.to_timedelta(np.random.default_rng(0).integers(-3, 4, 200), unit="s")
    assert Calendar.of(jittered).positions(jittered).tolist() == list(range(200))
    for stray, message in (("2020-01-01 00:10:30", "00:10:30 comes 0.5 steps"), ("2021-01-01", "to 2021-01-01")):
        spoilt = times.append(pd.DatetimeIndex([stray])).sort_values()
        with pytest.raises(InputError, match=message):
            Calendar.of(spoilt).positions(spoilt)


def test_naive_forecasts_never_see_past_the_origin():
    grid, _ = grid_of([0, 1, 2, np.nan, 4, 5, 6, 7])
    assert seasonal_naive(grid, np.array([4]), 3, 1).tolist() == [[4, 4, 4]]
    assert seasonal_naive(grid, np.array([4]), 5, 3).tolist() == [[2, 2, 4, 2, 2]]


def test_the_season_comes_from_the_dates_or_else_from_the_data():
    steps, noise = np.arange(1200), autoregressive(1200, 0) / 10
    assert find_season(*grid_of(daily(steps % 7 + noise))) == 7
    assert find_season(*grid_of(daily(np.sin(steps * 2 * np.pi / 365) * 9 + noise))) == 365
    assert find_season(*grid_of(np.sin(steps * 2 * np.pi / 11) + steps / 50 + noise)) == 11
    assert find_season(*grid_of(noise)) == 1


def test_the_linear_baseline_is_least_squares_and_skips_missing_values():
    windows = np.lib.stride_tricks.sliding_window_view(50 + autoregressive(400), 8)
    past, future = windows[:, :5], windows[:, 5:].copy()
    future[::9, 1] = np.nan
    (model,) = ridge_path(past, future, True, (1e-12,))
    for step, known in enumerate(~np.isnan(future.T)):
        reference = LinearRegression().fit(past[known], future[known, step])
        np.testing.assert_allclose(model.predict(past)[:, step], reference.predict(past), atol=1e-4)
    (floating,) = ridge_path(past, future, False, (0.1,))
    np.testing.assert_allclose(floating.predict(past + 1000), floating.predict(past) + 1000)


def test_a_trend_with_a_season_is_continued_with_its_dates():
    steps = np.arange(72)
    series = pd.Series(
        1e9 + 3 * steps + 10 * np.sin(steps * np.pi / 6), pd.period_range("2015-01", periods=72, freq="M")
    )
    forecast = Forecaster(horizon=12, **SMALL).fit(series[:60].sample(frac=1, random_state=0)).forecast()
    np.testing.assert_allclose(forecast["prediction"] - 1e9, series[60:] - 1e9, atol=0.05)
    assert forecast["time"].tolist() == pd.date_range("2020-01-01", periods=12, freq="MS").tolist()


def test_a_constant_series_stays_constant():
    assert Forecaster(horizon=3, **SMALL).fit(np.full(40, 2.5)).predict().tolist() == [2.5] * 3


@pytest.fixture(scope="module")
def driven():
    """A series that follows the size of a covariate two steps before, and a forecaster of its first 1,000 steps."""
    push = autoregressive(1300, 0)
    series = pd.DataFrame({"y": np.roll(np.abs(push), 2) + autoregressive(1300, 0, 1) / 20, "push": daily(push)})
    series["noise"] = autoregressive(1300, 0, 2)
    return series, Forecaster(horizon=2, window=6, hidden_size=16, batch_size=32, epochs=12).fit(series[:1000])


def test_the_network_learns_from_a_covariate_what_the_linear_baseline_cannot(driven):
    series, fitted = driven
    backtest = fitted._backtest(series, 1000)
    model, linear = (
        np.abs(guess - backtest["truth"]).mean() for guess in (backtest["predicted"], backtest["baselines"]["linear"])
    )
    assert model < 0.6 * linear


def test_a_rolling_forecast_is_the_forecast_from_the_series_cut_at_its_origin(driven):
    series, fitted = driven
    series = series.drop(series.index[[1100, 1101, 1150]])
    series.iloc[1090:1104, 1] = np.nan
    backtest = fitted._backtest(series, 1000)
    for at in (0, 100, 102, 150):
        cut = series[: backtest["origins"][at] + 1]
        forecast = fitted.forecast(cut[["noise", "push"]], cut["y"])
        np.testing.assert_allclose(forecast["prediction"], backtest["predicted"][at], atol=1e-5)
        np.testing.assert_allclose(forecast["high"] - forecast["prediction"], backtest["band"][at], atol=1e-5)


def test_bands_hold_their_share_and_widen_as_a_random_walk_does():
    walk = daily(autoregressive(9000, 1))
    backtest = Forecaster(horizon=4, window=12, coverage=0.8, **SMALL).fit(walk[:6000])._backtest(walk, 6000)
    assert (np.abs(backtest["predicted"] - backtest["truth"]) <= backtest["band"]).mean() == pytest.approx(
        0.8, abs=0.04
    )
    np.testing.assert_allclose(backtest["band"].mean(axis=0), stats.norm.ppf(0.9) * np.sqrt([1, 2, 3, 4]), rtol=0.15)


def test_intervals_keep_their_level_where_errors_are_correlated():
    samples = [5 + autoregressive(1200, 0.9, seed)[:, None] for seed in range(400)]
    entries = [OrderedMean.of(sample).entry() for sample in samples]
    assert 0.91 < np.mean([entry["low"] < 5 < entry["high"] for entry in entries]) < 0.98
    assert np.mean([stats.ttest_1samp(sample[:, 0], 5).pvalue > 0.05 for sample in samples]) < 0.5


def test_the_paired_test_is_a_t_test_on_stretches():
    first, second = (5 + autoregressive(720, seed=seed).reshape(240, 3) for seed in (0, 1))
    reference = stats.ttest_rel(first.reshape(12, -1).mean(axis=1), second.reshape(12, -1).mean(axis=1))
    test = OrderedMean.of(first).against(OrderedMean.of(second))
    assert (test.p_value, test.low, test.high) == pytest.approx((reference.pvalue, *reference.confidence_interval()))
    assert OrderedMean.of(first[:8]).entry()["low"] is None


def test_bad_series_are_named(driven):
    series, fitted = driven
    for call, message in [
        (
            lambda: Forecaster(horizon=7, window=30).fit(series[:36]),
            "too short for a window of 30 steps plus a horizon",
        ),
        (lambda: Forecaster().fit(series.iloc[[0, 1, 2, 1]]), "Rows 1 and 3 both have the time 2020-01-02"),
        (lambda: Forecaster().fit(series[50:], None, series[:50]), "Split the series by time"),
        (lambda: fitted.predict(series[:5]), "reads the last 6"),
        (lambda: fitted.predict(series[["y", "push"]]), "covariates in training were 'push', 'noise'"),
        (lambda: fitted.predict(series[::7]), "works in steps of 1 day"),
        (lambda: fitted.predict(series.reset_index(drop=True)), "with dates"),
    ]:
        with pytest.raises(InputError, match=message):
            call()
