import numpy as np
import pandas as pd
import pytest

from thetakit.core.errors import recorded_warnings
from thetakit.data.schema_checks import warn_of_giveaways

rng = np.random.default_rng(0)
Y = rng.integers(0, 10, 200).astype(float)


@pytest.mark.filterwarnings("ignore::thetakit.ThetakitWarning")
@pytest.mark.parametrize(
    ("column", "gives_away"),
    [
        (np.exp(-Y), True),
        (np.where(np.arange(200) % 5, 3 * Y + rng.normal(0, 0.01, 200), np.nan), True),
        (pd.Categorical(rng.permutation(10)[Y.astype(int)]), True),
        (Y + rng.normal(0, 1, 200), False),
        (pd.Categorical(np.arange(200)), False),
        (np.ones(200), False),
    ],
)
def test_a_column_that_tells_a_numeric_target(column, gives_away):
    with recorded_warnings() as warnings:
        warn_of_giveaways(pd.DataFrame({"noise": np.sin(np.arange(200)), "x": column}), Y + 1)
    assert [warning["columns"] for warning in warnings] == ([["x"]] if gives_away else [])
