"""Deviances and the Gini index, against scikit-learn and the Lorenz curve."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics as reference

from thetakit import InputError, metrics


def portfolio(seed, rows=300):
    rng = np.random.default_rng(seed)
    exposure, rate = rng.uniform(0.2, 2, rows), rng.choice([0.5, 1, 1.5, 3], rows)
    return rng.poisson(rate * exposure) * rng.gamma(3, size=rows), rate, exposure, rng.uniform(0.5, 2, rows)


@given(st.integers(0, 1000), st.floats(1.05, 1.95))
def test_deviances_match_scikit_learn(seed, power):
    y, rate, _, weights = portfolio(seed)
    expected = reference.mean_tweedie_deviance(y, rate, power=power, sample_weight=weights)
    assert metrics.tweedie_deviance(y, rate, power=power, sample_weight=weights) == pytest.approx(expected)
    assert metrics.gamma_deviance(y + 1, rate) == pytest.approx(reference.mean_gamma_deviance(y + 1, rate))


@given(st.integers(0, 1000))
def test_gini_is_twice_the_area_over_the_lorenz_curve(seed):
    y, rate, exposure, weights = portfolio(seed)
    across, up = (
        np.array([v[rate <= r].sum() / v.sum() for r in (0, 0.5, 1, 1.5, 3)]) for v in (exposure * weights, y * weights)
    )
    found = metrics.gini(y, rate * exposure, exposure=exposure, sample_weight=weights)
    assert found == pytest.approx(1 - 2 * np.trapezoid(up, across))
    assert metrics.gini(y, 0.37 * exposure, exposure=exposure) == 0


def test_the_interval_of_gini_covers_the_truth():
    y, rate, exposure, _ = portfolio(0, 200_000)
    truth, covered = metrics.gini(y, rate * exposure, exposure=exposure), []
    for seed in range(1, 301):
        y, rate, exposure, _ = portfolio(seed)
        low, high = metrics.interval("gini", y, rate * exposure, exposure=exposure)
        covered.append(low <= truth <= high)
    assert 0.92 <= np.mean(covered) <= 0.98


def test_impossible_amounts_are_refused():
    with pytest.raises(InputError, match="above zero"):
        metrics.gamma_deviance([0, 1], [1, 1])
    with pytest.raises(InputError, match="power"):
        metrics.tweedie_deviance([0, 1], [1, 1], power=2)
