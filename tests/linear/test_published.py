"""R's printed results and NIST's certified ones."""

import re

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from thetakit.linear import GLM

pytestmark = [pytest.mark.realdata, pytest.mark.filterwarnings("ignore::thetakit.core.errors.ThetakitWarning")]


def assert_prints_as(value, printed):
    if printed.startswith("<"):
        assert value < float(printed[1:])
        return
    digits, _, exponent = printed.partition("e")
    last_place = 10.0 ** (int(exponent or 0) - len(digits.partition(".")[2]))
    # A little over half a unit, since R takes its standard errors from the iteration before the last.
    assert value == pytest.approx(float(printed), abs=max(0.6 * last_place, 1e-12))


@pytest.mark.parametrize(
    ("name", "family", "target", "numbers", "factors"),
    [
        ("binary", "binomial", "admit", ["gre", "gpa"], {"rank": None}),
        ("warpbreaks", "poisson", "breaks", [], {"wool": None, "tension": ["L", "M", "H"]}),
        ("dobson", "poisson", "counts", [], {"outcome": None, "treatment": None}),
        ("Insurance", "poisson", "Claims", [], {"District": None, "Group": None, "Age": None}),
    ],
)
def test_r_glm(real_data, name, family, target, numbers, factors):
    data = pd.read_csv(real_data / f"tables/r-glm/{name}.csv")
    X = data[numbers].assign(**{column: pd.Categorical(data[column], order) for column, order in factors.items()})
    model = GLM(family, covariance="classical")
    summary = model.fit(X, data[target], offset=np.log(data["Holders"]) if "Holders" in data else None).summary()
    text = (real_data / "tables/r-glm/expected.txt").read_text().partition(f"# {name}.csv")[2].partition("\n\n")[0]
    text = text.replace("< 2e", "<2e")
    compared = summary.coefficients.iloc[1:4, :1] if name == "Insurance" else summary.coefficients.iloc[:, :4]
    for term, row in compared.iterrows():
        printed = text.partition("\n")[2].partition(re.sub(r"[][]", "", term) + " ")[2].split()
        for value, figure in zip(row, printed[: len(row)], strict=True):
            assert_prints_as(value, figure)
    totals = re.search(r"Null deviance (\S+) on (\d+) df; Residual deviance (\S+) on (\d+) df; AIC ([\d.]+)", text)
    ours = summary.null_deviance, summary.null_df, summary.deviance, summary.residual_df, summary.aic
    for value, figure in zip(ours, totals.groups(), strict=True):
        assert_prints_as(value, figure)


@pytest.mark.parametrize("name", ["Norris", "Longley", "Wampler1"])
def test_nist(real_data, name):
    lines = (real_data / f"tables/nist/{name}.dat").read_text().splitlines()
    certified = np.array([line.split()[1:] for line in lines if re.match(r"\s+B\d+\s", line)], float)
    data = np.loadtxt(lines[60:])
    X = data[:, 1:] ** np.arange(1, 6) if name == "Wampler1" else data[:, 1:]
    table = GLM().fit(X, data[:, 0]).summary().coefficients
    assert_allclose(table["estimate"], certified[:, 0], rtol=1e-11)
    assert_allclose(table["std_error"], certified[:, 1], rtol=1e-9, atol=1e-8 * (name == "Wampler1"))
