import warnings

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from thetakit.data.schema import Column
from thetakit.data.schema_inference import identifies_rows


def verdict(name, values):
    with warnings.catch_warnings(record=True) as given_warnings:
        warnings.simplefilter("always")
        left_out = identifies_rows(Column(name, "number"), pd.Series(values, dtype=float))
    return "left out" if left_out else "warned" if given_warnings else "used"


def serial_numbers(count, gap, seed=0):
    return np.random.default_rng(seed).choice(count * gap, count, replace=False)


@given(st.sampled_from(["IDpol", "idpol", "CUSTOMERID"]), st.integers(1, 60), st.integers(0, 99))
def test_an_id_with_gaps_is_left_out_in_any_order(name, gap, seed):
    ids = serial_numbers(5000, gap, seed)
    assert verdict(name, ids) == verdict(name, np.sort(ids)) == "left out"


@pytest.mark.parametrize(("name", "count", "gap"), [("policy", 5000, 10), ("IDpol", 100, 9000), ("orderId", 100, 9000)])
def test_what_may_be_an_id_is_pointed_out(name, count, gap):
    assert verdict(name, serial_numbers(count, gap)) == "warned"


@given(st.sampled_from(["AmountPaid", "idle_seconds"]), st.integers(50, 5000), st.integers(4, 9), st.integers(0, 99))
def test_a_measurement_is_no_id_whatever_its_name_ends_in(name, count, digits, seed):
    assert verdict(name, np.random.default_rng(seed).integers(0, 10**digits, count)) == "used"
