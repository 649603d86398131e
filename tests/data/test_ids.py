import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from thetakit.data.row_identity import are_beyond_chance, copies_are_telling, id_digests, row_digests, twin_share
from thetakit.data.schema import Column
from thetakit.data.schema_ids import id_kind


def kind(name, values):
    return id_kind(Column(name, "number"), np.asarray(values, float))


def serial_numbers(count, gap, seed=0):
    return np.random.default_rng(seed).choice(count * gap, count, replace=False)


@given(
    st.sampled_from(["IDpol", "idpol", "CUSTOMERID", "orderId", "policy", "Policy Number", "invoice_no"]),
    st.integers(10, 2000),
    st.integers(1, 9000),
)
def test_a_named_id_is_known_in_any_order_and_with_any_gaps(name, count, gap):
    ids = serial_numbers(count, gap)
    assert kind(name, ids) == kind(name, np.sort(ids)) == "key"


@pytest.mark.parametrize(
    ("name", "values"), [("instant", range(1, 31)), ("Unnamed: 0", range(5)), ("lfd", serial_numbers(5000, 10))]
)
def test_row_numbers_are_known_whatever_their_name(name, values):
    assert kind(name, values) == "serial"


@given(
    st.sampled_from(["AmountPaid", "idle_seconds", "paid", "lipid", "price_index", "population"]),
    st.integers(50, 5000),
    st.integers(4, 9),
    st.integers(0, 99),
)
def test_a_measurement_is_no_id_even_sorted(name, count, digits, seed):
    assert kind(name, np.sort(np.random.default_rng(seed).integers(0, 10**digits, count))) is None


@pytest.mark.parametrize("name", ["claim", "Madrid"])
def test_an_amount_is_no_id_though_its_name_might_be_that_of_one(name):
    assert kind(name, np.random.default_rng(0).lognormal(9, 1, 200).round()) is None


@pytest.mark.parametrize("name", ["year", "x", "Dose (mg)", "day_number"])
def test_a_quantity_may_count_up(name):
    assert kind(name, range(1950, 2020)) is None


def test_an_id_that_repeats_names_a_level():
    shops = np.arange(200) % 12
    assert kind("store_id", shops) == kind("zip", shops) == "code"
    assert kind("uv_index", shops) is kind("claim", shops) is None


def test_a_row_is_the_same_in_another_order_of_columns_and_levels():
    rows = pd.DataFrame({"a": [1.0, 0.0, 0.1 + 0.2], "b": [0.0, 1.0, np.nan], "c": pd.Categorical(["x", "x", "y"])})
    other = pd.DataFrame({"C": pd.Categorical(["x", "x", "y"], ["z", "y", "x"]), "b": rows["b"], "a": [1, -0.0, 0.3]})
    assert row_digests(rows).tolist() == row_digests(other.assign(empty=np.nan)).tolist()
    assert len(set(row_digests(rows))) == 3


def test_an_id_is_the_same_however_it_is_typed():
    forms = [[7, 12], [7.0, 12.0], ["007", " 12.0"], [7, "12"], [7, 12, None], pd.Categorical([7, 12])]
    assert len({tuple(id_digests(pd.Series(form))[:2]) for form in forms}) == 1
    assert len(set(id_digests(pd.Series([2**60 + 1, 2**60 + 2])))) == 2


def banded_people(count, seed=0):
    """Twelve answers that hang together, so that many more people agree in all than independence would have it."""
    rng = np.random.default_rng(seed)
    types = rng.integers(0, 4, (30, 12))[rng.integers(0, 30, count)]
    return pd.DataFrame(np.where(rng.random(types.shape) < 0.25, rng.integers(0, 4, types.shape), types) * 1.0)


def test_people_who_agree_by_chance_are_no_copies():
    people = banded_people(2000)
    assert people.duplicated().sum() > 50
    assert not copies_are_telling(people, len(people))


def test_a_test_set_of_training_rows_is_known_even_among_such_people():
    training, fresh = np.split(row_digests(banded_people(3000)), [2000])
    assert not are_beyond_chance(np.isin(fresh, training), twin_share(training))
    assert are_beyond_chance(np.isin(training[:30], training), twin_share(training))


def test_rows_that_were_pasted_twice_are_copies():
    people = banded_people(2000).assign(income=np.random.default_rng(1).normal(size=2000))
    assert copies_are_telling(pd.concat([people, people[:3]]), 2003)
