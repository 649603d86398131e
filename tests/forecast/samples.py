"""Small series with a known structure."""

import numpy as np
import pandas as pd
from scipy import signal

TINY = {"hidden_size": 4, "epochs": 1}
NO_NETWORK = {"members": "ets,theta,linear"}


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


def codes(summary):
    return {warning["code"] for warning in summary["warnings"]}
