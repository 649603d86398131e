import io
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from thetakit.core.errors import InputError
from thetakit.data.schema import read_classes
from thetakit.data.schema_inference import infer_column
from thetakit.io.tabular.libsvm import is_libsvm, read_libsvm


def cells(*texts):
    return pd.Series(texts, name="x", dtype="str")


@pytest.mark.parametrize(
    ("texts", "kind", "values"),
    [
        (["1.5", "NA", "?", "2e3"], "number", [1.5, np.nan, np.nan, 2000]),
        (["$1,200.50", "$3.00"], "number", [1200.5, 3]),
        (["Yes", "no", "n/a"], "boolean", [1, 0, np.nan]),
        (["13/01/1970", "02/01/1970"], "date", [12, 1]),
        (["007", "7"], "category", ["007", "7"]),
        (["NA", "Peru", "peru", "Peru"], "category", ["NA", "Peru", "Peru", "Peru"]),
        (
            ["10000000000000000001", "10000000000000000002"],
            "category",
            ["10000000000000000001", "10000000000000000002"],
        ),
    ],
)
def test_kinds_and_values(texts, kind, values):
    column = infer_column(cells(*texts))
    assert column.kind == kind
    np.testing.assert_equal(list(column.read(cells(*texts))), values)


def test_na_is_missing_among_yes_and_no_but_a_class_among_words():
    assert list(read_classes(cells("yes", "no", "NA")).categories) == ["no", "yes"]
    assert list(read_classes(cells("EU", "AS", "NA")).categories) == ["AS", "EU", "NA"]


@given(st.lists(st.dictionaries(st.integers(0, 9), st.floats(-1e6, 1e6), min_size=1), min_size=1, max_size=8))
def test_libsvm_pairs_may_come_in_any_order(rows):
    text = "".join("1 " + " ".join(f"{at}:{value!r}" for at, value in row.items()) + "\n" for row in rows).encode()
    assert is_libsvm(text)
    matrix = read_libsvm(io.BytesIO(text), "f").matrix.toarray()
    assert matrix.tolist() == [[row.get(at, 0) for at in range(matrix.shape[1])] for row in rows]


def test_a_bad_libsvm_line_is_named():
    with pytest.raises(InputError, match="row 3"):
        read_libsvm(io.BytesIO(b"1 1:2\n# note\n0 1:x\n"), "f")


@pytest.mark.parametrize(
    ("values", "kind"),
    [
        ([b"\xff", b"a"], "category"),
        (pd.interval_range(0, 2), "category"),
        ([2**62, 2**62 + 1], "category"),
        ([Decimal("1.250"), Decimal(850)], "number"),
        ([True, None], "boolean"),
        (pd.period_range("2024-01", periods=2, freq="M"), "date"),
    ],
)
def test_a_data_frames_rarer_types(values, kind):
    column = infer_column(pd.Series(values))
    assert column.kind == kind and len(set(column.read(pd.Series(values)))) == 2
