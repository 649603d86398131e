"""Small series with a known structure."""

import numpy as np
import pandas as pd
from scipy import signal

TINY = {"hidden_size": 4, "epochs": 1}


def autoregressive(length, factor=0.7, seed=0):
    return signal.lfilter([1], [1, -factor], np.random.default_rng(seed).normal(size=length))


def daily(values):
    return pd.Series(values, pd.date_range("2020-01-01", periods=len(values)))


def sales(days=400):
    rng, steps = np.random.default_rng(0), np.arange(days)
    noise = rng.normal(size=(days, 2))
    columns = {"sales": 50 + 5 * (steps % 7) + noise[:, 0], "price": noise[:, 1]}
    return pd.DataFrame({"date": pd.date_range("2021-01-01", periods=days), **columns})


def shops(count=6, days=150, seed=0):
    """Sizes from 10 to 10,000, a weekly pattern, and a promotion that adds half. Later shops open later."""
    rng, parts = np.random.default_rng(seed), []
    for number, size in enumerate(np.geomspace(10, 10_000, count)):
        steps = np.arange(number * days // (2 * count), days)
        promo = (rng.random(len(steps)) < 0.2).astype(int)
        sold = size * (1 + 0.1 * (steps % 7) + 0.5 * promo + rng.normal(0, 0.03, len(steps)))
        dates = pd.Timestamp("2022-01-03") + pd.to_timedelta(steps, unit="D")
        parts.append(pd.DataFrame({"shop": f"s{number}", "date": dates, "sold": sold, "promo": promo}))
    return pd.concat(parts, ignore_index=True)


def last_days_emptied(table, days):
    return table.assign(sold=table["sold"].where(table["date"] <= table["date"].max() - pd.Timedelta(days=days)))


def demand(days=400, seed=0):
    """Heating below 18 degrees and cooling above 24, so that a straight line in the temperature explains little."""
    degrees = 21 + 5 * autoregressive(days, 0.5, seed)
    use = 200 + 4 * np.maximum(degrees - 24, 0) + 3 * np.maximum(18 - degrees, 0) + autoregressive(days, 0.5, seed + 1)
    return pd.DataFrame({"date": pd.date_range("2022-01-01", periods=days), "use": use, "degrees": degrees})


def office_hours(times, seed=0):
    """180 from 08:00 to 16:00 on the clock of `times`, and otherwise 100."""
    is_open = (times.hour >= 8) & (times.hour <= 16)
    return 100 + 80 * is_open + np.random.default_rng(seed).normal(0, 2, len(times))


def long_table(values):
    """`values` is (series, steps)."""
    return pd.DataFrame({"id": np.repeat(np.arange(len(values)), values.shape[1]), "y": values.ravel()})


def codes(summary):
    return {warning["code"] for warning in summary["warnings"]}
