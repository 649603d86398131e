"""Forecasts across a change of clocks."""

import numpy as np
import pandas as pd
import pytest

from tests.forecast.samples import codes, office_hours
from thetakit.forecasting import EnsembleForecaster

pytestmark = pytest.mark.usefixtures("no_reports")


@pytest.mark.parametrize(
    ("zone", "last", "step"),
    [
        ("Europe/Berlin", "2024-03-30 23:00", "h"),
        ("Europe/Berlin", "2024-04-01 23:00", "h"),
        ("Europe/Berlin", "2024-10-26 23:00", "h"),
        ("America/New_York", "2024-11-03 00:30", "30min"),
        ("Australia/Sydney", "2024-04-07 05:00", "h"),
    ],
)
def test_a_forecast_follows_the_local_clock(zone, last, step):
    past = pd.date_range(end=last, periods=900, freq=step, tz=zone)
    future = pd.date_range(past[-1], periods=34, freq=step)[1:]
    forecast = EnsembleForecaster(horizon=33).fit(pd.Series(office_hours(past), past)).forecast()
    assert forecast["time"].tolist() == future.tolist()
    np.testing.assert_allclose(forecast["prediction"], office_hours(future), atol=9)


def test_a_series_that_kept_to_utc_at_the_last_change_goes_on_so():
    times = pd.date_range("2023-10-01", "2024-04-01", freq="h", tz="Europe/Berlin")
    sunshine = pd.Series(office_hours(times.tz_convert("UTC")), times)
    forecast = EnsembleForecaster(horizon=40, members="ets").fit(sunshine[:-40]).forecast()
    np.testing.assert_allclose(forecast["prediction"], sunshine[-40:], atol=9)


@pytest.mark.parametrize(
    ("start", "written"), [("2024-03-01", "local"), ("2024-09-27", "offsets"), ("2024-09-27", "utc")]
)
def test_the_test_period_and_the_export_follow_the_local_clock(train, tmp_path, start, written):
    times = pd.date_range(start, periods=24 * 33, freq="h", tz="Europe/Berlin")
    spelt = {"local": times.tz_localize(None), "offsets": times, "utc": times.tz_convert("UTC")}[written]
    zone = None if written == "offsets" else "Europe/Berlin"
    run, forecast = train(pd.DataFrame({"time": spelt, "load": office_hours(times)}), horizon=24, timezone=zone)
    assert run.summary()["metrics"]["mae"]["value"] < 2 and "gaps" not in codes(run.summary())
    np.testing.assert_allclose(forecast["prediction"], office_hours(pd.DatetimeIndex(forecast["time"])), atol=9)
    assert run.export(tmp_path / "model.onnx")["largest_difference"] < 1e-6


@pytest.mark.parametrize("last", ["2024-03-30 23:00", "2024-10-26 23:00"])
def test_known_inputs_stay_with_their_hours(last):
    start = pd.Timestamp(last, tz="Europe/Berlin") - pd.Timedelta(hours=599)
    times = pd.date_range(start, periods=624, freq="h")
    wind = np.random.default_rng(1).normal(size=624)
    wind[601:604] = 1
    price = office_hours(times) - 30 * wind
    table = pd.DataFrame({"price": np.where(np.arange(624) < 600, price, np.nan), "wind": wind}, times)
    np.testing.assert_allclose(EnsembleForecaster(horizon=24, known="wind").fit(table).predict(), price[600:], atol=9)
