import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import integrate, stats

from thetakit.linear import Bernoulli, Gamma, Gaussian, Poisson, Tweedie
from thetakit.linear.families import choose_family

FAMILIES = [Gaussian(), Bernoulli(), Poisson(), Gamma(), Tweedie(1.3)]


def expectation(family, eta, dispersion, function):
    def weighted(y):
        return (
            function(family.T(y)) * family.h(y, dispersion) * np.exp((eta * family.T(y) - family.A(eta)) / dispersion)
        )

    if not family.has_dispersion:
        return weighted(np.arange(2 if family.name == "bernoulli" else 60)).sum()
    at_zero = weighted(0) if family.name == "tweedie" else 0
    return at_zero + integrate.quad(weighted, -20 if family.name == "gaussian" else 0, 40)[0]


@pytest.mark.parametrize("family", FAMILIES, ids=str)
def test_moments_are_the_derivatives_of_the_log_partition(family):
    eta, dispersion, h = -0.9 if family.name != "tweedie" else -3, 0.5 if family.has_dispersion else 1, 1e-4
    slope = (family.A(eta + h) - family.A(eta - h)) / (2 * h)
    curvature = (family.A(eta + h) - 2 * family.A(eta) + family.A(eta - h)) / h**2
    moments = [expectation(family, eta, dispersion, f) for f in (np.ones_like, lambda y: y, lambda y: (y - slope) ** 2)]
    assert_allclose(moments, [1, slope, dispersion * curvature], rtol=1e-5)
    assert_allclose([family.mean(eta), family.variance(eta, dispersion)], moments[1:], rtol=1e-5)


def test_densities_match_scipy():
    assert Gaussian().density(0.3, 1, 4) == pytest.approx(stats.norm.pdf(0.3, 1, 2))
    assert Poisson().density(3, np.log(2)) == pytest.approx(stats.poisson.pmf(3, 2))
    assert Gamma().density(3, -1 / 2, 0.25) == pytest.approx(stats.gamma.pdf(3, 4, scale=0.5))


@given(st.sampled_from(FAMILIES), st.floats(0.01, 1), st.floats(-5, 5))
def test_loss_derivatives_match_finite_differences(family, y, score):
    losses, slopes, curvatures = family.derivatives(np.full(3, y), score + np.array([-1e-5, 0, 1e-5]))
    assert slopes[1] == pytest.approx((losses[2] - losses[0]) / 2e-5, abs=1e-6)
    assert curvatures[1] == pytest.approx((slopes[2] - slopes[0]) / 2e-5, abs=1e-6)


def test_the_logistic_loss_is_finite_at_a_thousand():
    losses, slopes, _ = Bernoulli().derivatives(np.array([0, 1, 0, 1.0]), np.array([1000, 1000, -1000, -1000.0]))
    assert (losses.tolist(), slopes.tolist()) == ([1000, 0, 0, 1000], [1, 0, 0, -1])


def test_the_family_follows_the_target():
    rng = np.random.default_rng(0)
    targets = {
        "bernoulli": rng.integers(2, size=500),
        "poisson": rng.poisson(3, 500),
        "gamma": rng.lognormal(size=500),
        "tweedie": rng.gamma(rng.poisson(0.2, 500)),
        "gaussian": rng.normal(6, 0.8, 500).round(),
    }
    assert [choose_family(y)[0].name for y in targets.values()] == list(targets)
    assert choose_family(rng.normal(55, 15, 500).round().clip(0, 100))[0].name == "gaussian"
    assert choose_family(targets["bernoulli"], has_exposure=True)[0].name == "poisson"
