"""The parsers of cells: write, read, compare."""

import unicodedata

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from thetakit import InputError
from thetakit.core.errors import recorded_warnings
from thetakit.data.columns import (
    UNRECORDED,
    label_type,
    number_format,
    to_dates,
    to_labels,
    to_numbers,
    unify_labels,
)
from thetakit.data.schema_inference import infer_column

pytestmark = pytest.mark.filterwarnings("ignore::thetakit.core.errors.ThetakitWarning")


def cells(*texts, **attrs):
    column = pd.Series(texts, name="x", dtype="str")
    column.attrs = attrs
    return column


@pytest.mark.parametrize(
    ("texts", "numbers"),
    [
        (["1,234.5", "7", "n/a"], [1234.5, 7, np.nan]),
        (["1.234,5", "7,25", "?"], [1234.5, 7.25, np.nan]),
        (["1\u00a0234,5", "−１２"], [1234.5, -12]),
        (["12,34,567", "1’000"], [1234567, 1000]),
        (["$1.50", "-$2", "$ -"], [1.5, -2, 0]),
        (["12 kg", "3.5KG", "500 g", "0", "NA"], [12, 3.5, 0.5, 0, np.nan]),
        (["1 year", "2 years", "6 months"], [1, 2, 0.5]),
        (["35%", "7.5 %"], [0.35, 0.075]),
        (["(1,234.5)", "7.25-", "3"], [-1234.5, -7.25, 3]),
        (["1.5E3", "#DIV/0!"], [1500, np.nan]),
        (["70 m²", "85 m²"], [70, 85]),
    ],
)
def test_numbers(texts, numbers):
    assert_allclose(to_numbers(cells(*texts)), numbers)


@given(
    st.lists(st.integers(-(10**11), 10**11), min_size=1, max_size=6),
    st.sampled_from([("", "."), (",", "."), (".", ","), (" ", ","), ("'", "."), ("\u202f", ","), ("", ",")]),
    st.sampled_from(["{}", "R$ {}", "CHF {}", "₩{}", "{}元", "{} €", "{} kr", "$ {}", "{} km/h", "{}kg", "Ksh {}"]),
    st.sampled_from(["-{}", "({})", "{}-", "−{}"]),
    st.booleans(),
)
def test_what_is_written_as_an_amount_is_read_back(cents, marks, unit, minus, sign_inside):
    def written(amount):
        digits = f"{abs(amount) / 100:,.2f}".translate({ord(","): marks[0], ord("."): marks[1]})
        if amount >= 0:
            return unit.format(digits)
        return unit.format(minus.format(digits)) if sign_inside else minus.format(unit.format(digits))

    column = cells(*map(written, cents))
    saved = infer_column(column)
    assert saved.kind == "number"
    assert_allclose(saved.read(column), np.array(cents) / 100)
    assert_allclose(saved.read(column[:1]), cents[0] / 100)


@pytest.mark.parametrize(
    "texts", [("A1", "A2"), ("SKU 12", "SKU 13"), ("12B", "14B"), ("1980s", "1990s"), ("E11.9", "E10.1"), ("4G", "5G")]
)
def test_codes_are_no_amounts(texts):
    assert infer_column(cells(*texts)).kind == "category"


@pytest.mark.parametrize(
    ("training", "new", "numbers"),
    [
        (["5 m", "7 m"], ["500 cm", "2 km", "3"], [5, 2000, 3]),
        (["1.234,5", "7"], ["2.500"], [2500]),
        (["1.234,5", "7"], ["2,500"], [2.5]),
        (["1.234,5", "7"], ["2.500", "2.75"], [2.5, 2.75]),
        (["1,234.5", "7"], ["2,500"], [2500]),
        (["35%", "2%"], ["0.35", "0"], [0.35, 0]),
        (["0.35", "0.02"], ["35%"], [0.35]),
        (["12.5", "7"], ["$12.50"], [12.5]),
    ],
)
def test_new_cells_are_read_as_the_training_cells_were(training, new, numbers):
    assert_allclose(to_numbers(cells(*new), number_format(cells(*training))), numbers)


@pytest.mark.parametrize(
    ("training", "new", "message"),
    [
        (["5 m", "7 m"], "5 kg", "in training the column was in 'm'"),
        (["5 mW", "7 mW"], "5 mV", "in training the column was in 'mW'"),
        (["$5", "$7"], "5 €", "in training the column was in"),
        (["5", "7"], "500 cm", "had no unit"),
        (["35%", "2%"], "35", "no percent sign"),
        (["35", "2"], "35%", "35 or for 0.35"),
        (["1.5", "7"], "2,500", "decimal comma or a thousands"),
        (["1,5", "7"], "2.500", "decimal point or a thousands"),
    ],
)
def test_new_cells_that_may_mean_something_else_are_refused(training, new, message):
    with pytest.raises(InputError, match=message):
        to_numbers(cells(new), number_format(cells(*training)))


def test_without_a_record_the_digits_stand_as_they_are():
    assert to_numbers(cells("35%", "2%"), UNRECORDED).tolist() == [35, 2]
    assert to_numbers(cells("1.250", "850", separator=";"), UNRECORDED).tolist() == [1.25, 850]


def test_points_before_three_digits():
    assert to_numbers(cells("1.251", "2")).tolist() == [1.251, 2]
    for column in (cells("1.251", "2.375", separator=";"), cells("1.250", "850")):
        with pytest.raises(InputError, match=r"'1.25\d' may have a decimal point.*decimal"):
            to_numbers(column)


@given(
    st.lists(st.datetimes(pd.Timestamp("1931-01-01"), pd.Timestamp("2030-12-31")), max_size=5),
    st.sampled_from(["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%y", "%d.%m.%y", "%Y/%m/%d", "%d %b %Y", "%d-%b-%y", "%B %d, %Y"]),
)
def test_what_is_written_as_a_date_is_read_back(moments, spelling):
    days = pd.to_datetime([pd.Timestamp("2024-05-31"), *moments]).normalize()
    saved = infer_column(cells(*days.strftime(spelling), latest_year=2030))
    assert_array_equal(saved.read(cells(*days.strftime(spelling))[-1:]), (days[-1:] - pd.Timestamp(0)).days)


@pytest.mark.parametrize(
    ("texts", "message"),
    [
        (["01/02/2024", "03/04/2024"], "day or the month first.*date_format"),
        (["13/02/68", "03/04/99"], "'13/02/68' has a two-digit year.*2068.*latest_year"),
        (["45361", "45362"], "spreadsheet's day number"),
        (["2024-01-01", "now"], "'now' is not a date"),
    ],
)
def test_doubtful_dates_are_refused(texts, message):
    with pytest.raises(InputError, match=message):
        to_dates(cells(*texts))


def test_only_an_order_that_the_training_file_showed_settles_a_new_file():
    assert infer_column(cells("01/13/1970")).read(cells("02/01/1970")).tolist() == [31]
    with pytest.raises(InputError, match="day or the month first"):
        infer_column(cells("01/01/1970", "01/01/1971")).read(cells("02/01/1970"))


def test_lengths_of_time_are_seconds_and_opening_hours_are_levels():
    column = cells("1 day, 10:00:00", "0:30:00", None)
    assert_array_equal(infer_column(column).read(cells("34:00:00", "0 days 00:30:00")), [122_400, 1800])
    assert infer_column(cells("08:00", "09:00")).kind == "category"


@pytest.mark.parametrize(
    ("texts", "count"),
    [
        (["bb", "Bb", "BB"], 3),
        (["BB"] * 99 + ["bb"], 2),
        (["AaBb", "AABB", "aabb"], 3),
        (["A", "a", "B", "b"], 4),
        (["mW", "MW", "Co", "CO"], 4),
        (["aX3kQ", "Ax3Kq"], 2),
        (["007", "7"], 2),
        (["1.1", "1.10"], 2),
        (["North", "north ", "NORTH", "South"], 2),
        (["yes", "YES", "No", "no"], 2),
        (["Y", "y", "N", "n"], 2),
        (["DE"] * 40 + ["de", "FR"], 2),
        (["iPhone", "iphone"], 1),
        (["+1", "1", "1.0", "1.00", "1.000000000000000000e+00", "-1", "−1"], 2),
        (["grün", unicodedata.normalize("NFD", "grün")], 1),
        (["Inc.", "red.", "red"], 2),
    ],
)
def test_which_spellings_are_one_label(texts, count):
    assert len(to_labels(cells(*texts)).categories) == len(set(unify_labels(texts).values())) == count


def test_the_person_has_the_last_word_on_letter_case():
    assert list(to_labels(cells("Polish", "polish", letter_case="keep"))) == ["Polish", "polish"]
    assert list(to_labels(cells("A", "a", "A", letter_case="ignore"))) == ["A", "A", "A"]


def test_what_was_merged_and_what_was_kept_apart_is_said():
    with recorded_warnings() as warnings:
        to_labels(cells("North", "North", "north", "Bb", "BB", "1", "1.0"), report=True)
    merged, apart = warnings
    assert merged["code"] == "merged-labels" and "one: 'north' as 'North'." in merged["message"]
    assert apart["code"] == "letter-case" and "'BB', 'Bb'" in apart["message"]


@given(st.lists(st.sampled_from(["a", "b", "B", "north", "NORTH", "+1", "bb", ">50k."]), min_size=1, max_size=5))
def test_a_new_label_is_matched_whatever_stands_beside_it(texts):
    expected = {
        "a": "a",
        "b": "b",
        "B": "B",
        "north": "North",
        "NORTH": "North",
        "+1": "1",
        "bb": "bb",
        ">50k.": ">50k",
    }
    labels = to_labels(cells(*texts), known=["A", "a", "B", "North", "1", "BB", ">50k"])
    assert list(labels) == [expected[text] for text in texts]


@pytest.mark.parametrize(
    ("column", "kind"),
    [
        (pd.Series([0, 1]), "integer"),
        (pd.Series([-1.0, 2.5]), "float"),
        (pd.Series([True, False, None]), "boolean"),
        (pd.Series([3, 4], dtype="category"), "integer"),
        (cells("0", "1"), "text"),
        (cells("+1", "-1", untyped=True), "integer"),
        (cells("007", "7", untyped=True), "text"),
    ],
)
def test_the_type_that_labels_came_in(column, kind):
    assert label_type(column, to_labels(column).categories) == kind


@given(st.lists(st.text("0123456789.,-+()%$ e/:'kmT²", max_size=12), min_size=1, max_size=4))
def test_any_cells_are_read_or_refused(texts):
    column = cells(*texts)
    try:
        values = infer_column(column).read(column)
    except InputError as error:
        assert "row" in str(error)
    else:
        assert len(values) == len(texts)
