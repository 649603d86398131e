import numpy as np
import pandas as pd
import pytest

from thetakit.core.errors import InputError, recorded_warnings
from thetakit.linear.encoding import Encoder

TRAIN = pd.DataFrame(
    {
        "size": pd.Categorical(["L", "S", None, "S"], ["S", "M", "L"]),
        "price": [1.0, np.nan, 3.0, 2.0],
        "shop": ["7", "196", "7", "7"],
    }
)


def test_levels_keep_their_order_and_unused_ones_go():
    assert list(Encoder.fit(TRAIN).terms()) == [
        ("price", None),
        ("price", "(missing)"),
        *[("shop", level) for level in ("196", "7")],
        *[("size", level) for level in ("S", "L", "(missing)")],
    ]


@pytest.mark.filterwarnings("ignore")
def test_new_rows_are_matched_by_name_and_label_with_counts():
    encoder = Encoder.from_state(Encoder.fit(TRAIN).state())
    new = pd.DataFrame({"shop": [196.0, 7.0], "price": [None, 3.0], "size": ["M", None]})
    with recorded_warnings() as warnings:
        matrix = encoder.matrix(new).toarray()
    np.testing.assert_allclose(matrix, [[0, 1, 1, 0, 0, 0, 0], [1.5**0.5, 0, 0, 1, 0, 0, 1]], rtol=1e-6)
    assert [(w["code"], w["column"], w["count"]) for w in warnings] == [
        ("missing-values", "price", 1),
        ("unseen-level", "size", 1),
    ]


def test_a_missing_column_and_infinity_are_named():
    with pytest.raises(InputError, match="no column 'price'"):
        Encoder.fit(TRAIN).encode(TRAIN.drop(columns="price"))
    with pytest.raises(InputError, match="'price' is infinite in row 0"):
        Encoder.fit(TRAIN.assign(price=np.inf))


def test_a_wide_table_is_encoded_as_its_columns_would_be_alone():
    rng = np.random.default_rng(0)
    wide = pd.DataFrame(rng.normal(size=(30, 150))).mask(rng.random((30, 150)) < 0.02)
    numbers = Encoder.fit(wide).encode(wide, quiet=True)[0]
    np.testing.assert_allclose(numbers[:150].T, wide.fillna(wide.mean()))
    assert np.array_equal(numbers[150:].T, wide.isna().loc[:, wide.isna().any()])
    wide.iloc[3, 7] = np.inf
    with pytest.raises(InputError, match="'7' is infinite in row 3"):
        Encoder.fit(wide)
