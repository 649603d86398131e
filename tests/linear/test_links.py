"""The negative binomial family and the choice of link, against statsmodels."""

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from sklearn.base import clone

from thetakit import InputError
from thetakit.linear import GLM

pytestmark = pytest.mark.filterwarnings("ignore:The .* link function does not respect")

LINKS = sm.families.links
MEANS = {"identity": LINKS.Identity, "log": LINKS.Log, "sqrt": LINKS.Sqrt, "inverse": LINKS.InversePower}
CHANCES = {"probit": LINKS.Probit, "cloglog": LINKS.CLogLog, "log": LINKS.Log}


def draw(family, seed=0, rows=400):
    rng = np.random.default_rng(seed)
    X = rng.uniform(-1, 1, (rows, 2))
    mean = np.exp(2 + X @ [0.3, -0.2])
    y = {
        "gaussian": lambda: rng.normal(mean),
        "poisson": lambda: rng.poisson(mean),
        "gamma": lambda: rng.gamma(5, mean / 5),
        "binomial": lambda: rng.random(rows) < mean / 25,
        "negative-binomial": lambda: rng.negative_binomial(3, 3 / (3 + mean)),
    }[family]()
    return X, y.astype(float)


@pytest.mark.parametrize(
    ("family", "link", "reference"),
    [
        *(("binomial", name, sm.families.Binomial(link())) for name, link in CHANCES.items()),
        *(("gaussian", name, sm.families.Gaussian(MEANS[name]())) for name in ("log", "inverse")),
        *(("poisson", name, sm.families.Poisson(MEANS[name]())) for name in ("identity", "sqrt")),
        *(("gamma", name, sm.families.Gamma(MEANS[name]())) for name in ("identity", "inverse")),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_links_match_statsmodels(family, link, reference):
    X, y = draw(family)
    model = GLM(family, link=link, covariance="classical").fit(X, y)
    summary, expected = model.summary(), sm.GLM(y, sm.add_constant(X), reference).fit(tol=1e-13)
    assert_allclose(summary.coefficients["estimate"], expected.params, rtol=1e-5)
    assert_allclose(summary.coefficients["std_error"], expected.bse, rtol=1e-5)
    assert_allclose([summary.deviance, summary.null_deviance], [expected.deviance, expected.null_deviance], rtol=1e-7)
    if family in ("binomial", "poisson"):
        assert summary.aic == pytest.approx(expected.aic)
    restored = clone(model)
    restored.restore_state(model.saved_state())
    assert_allclose(restored.predict(X), expected.mu, rtol=1e-5)


def test_the_negative_binomial_matches_statsmodels():
    X, y = draw("negative-binomial")
    offset = np.linspace(-0.1, 0.1, len(y))
    summary = GLM("negative-binomial").fit(X, y, offset=offset).summary()
    joint = sm.NegativeBinomial(y, sm.add_constant(X), offset=offset).fit(disp=False, method="newton")
    assert_allclose([*summary.coefficients["estimate"], 1 / summary.theta], joint.params, rtol=1e-5)
    assert summary.aic == pytest.approx(joint.aic)
    given = GLM("negative-binomial", theta=summary.theta).fit(X, y, offset=offset).summary()
    family = sm.families.NegativeBinomial(alpha=1 / summary.theta)
    expected = sm.GLM(y, sm.add_constant(X), family, offset=offset).fit(tol=1e-13)
    assert_allclose(summary.coefficients["std_error"], expected.bse, rtol=1e-6)
    assert_allclose([given.deviance, given.aic], [expected.deviance, expected.aic])


def test_counts_without_extra_spread_give_the_poisson_fit():
    X, y = draw("poisson")
    y = np.round((y + np.exp(2 + X @ [0.3, -0.2])) / 2)
    assert_allclose(GLM("negative-binomial").fit(X, y).coef_, GLM("poisson").fit(X, y).coef_, rtol=1e-4)


@pytest.mark.parametrize("model", [GLM("poisson", link="probit"), GLM("poisson", theta=2), GLM("negbin", theta=0)])
def test_settings_that_do_not_suit_the_family_are_refused(model):
    with pytest.raises(InputError, match=r"link|theta"):
        model.fit(*draw("poisson"))
