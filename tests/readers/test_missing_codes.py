"""A code such as -99 stops the job, and the message's advice gives the run of the clean file."""

import re
import shlex

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import thetakit
from thetakit.data.columns import holds_numbers, missing_codes, parse_numbers
from thetakit.data.schema_inference import infer_column
from thetakit.io.tabular.cells import read_cells

pytestmark = pytest.mark.usefixtures("no_reports")
rng = np.random.default_rng(0)
N = 200
DEGREES = rng.normal(15, 7, N).round(1)
USE = (50 + 2 * DEGREES + rng.normal(0, 1, N)).round(1)
LOST = np.arange(N) % 25 == 3
STARS, INCOMES = rng.integers(1, 6, N), rng.lognormal(10, 1, N).round()
GAINS = np.where(np.arange(N) % 5, 0, np.linspace(100, 15_000, N).round())


def with_code(values, *codes):
    return np.where(LOST, np.resize(codes, N), values)


def advice(outcome, sentence):
    assert outcome.refused("--missing"), outcome.stderr
    return shlex.split(re.search(rf"{sentence}, add (.*?)\.(?: If|$)", " ".join(outcome.stderr.split()))[1])


@pytest.mark.parametrize(
    ("values", "codes"),
    [
        *((DEGREES, [code]) for code in (-99, -999, -9999, 999, 9999, 999.9, -999.25, -200, -32768, 65535, 1e20)),
        (DEGREES * 1.8 + 32, [-99]),
        (np.linspace(-40, 110, N).round(1), [-99]),
        (np.resize(np.arange(18, 71), N), [99]),
        (DEGREES, [-99, -98]),
        (STARS, [9]),
        (STARS, [-9]),
        (STARS, [777, 999]),
        (STARS % 2, [99]),
        (INCOMES, [-99]),
        (INCOMES, [9_999_999]),
    ],
)
def test_codes(values, codes):
    assert missing_codes(with_code(values, *codes)) == codes


@pytest.mark.parametrize(
    "values",
    [
        with_code(DEGREES + 160, 0),
        with_code(INCOMES, -1),
        with_code(GAINS, 99_999),
        with_code(DEGREES, 300),
        with_code(STARS * 10 - 0.01, 99.99),
        with_code(DEGREES - 80, -99),
        with_code(np.zeros(N), 999),
        np.minimum(INCOMES, 99_999),
        np.resize([1, 3, 9], N),
        np.resize([0, 9, 19, 99], N),
        with_code(np.resize(np.arange(18, 91), N), 99),
        np.r_[DEGREES, 999],
    ],
)
def test_plausible_spikes(values):
    assert missing_codes(values.astype(float)) == []


@given(st.integers(0, 999), st.sampled_from(["normal", "lognormal", "poisson", "standard_t"]), st.integers(-1, 4))
def test_ordinary_columns_hold_no_codes(seed, shape, power):
    values = getattr(np.random.default_rng(seed), shape)(3, size=500) * 10.0**power
    assert missing_codes(values.round()) == []


@pytest.mark.parametrize("written", ["-99", "-99.0", "-999,00", "9999", "-9 999", "9.969209968386869e+36", "-99 °C"])
def test_the_advice_for_a_table_gives_the_clean_run(cli, written):
    def fitted(mark, *flags):
        cells = [f"{value}{' °C' if '°' in written else ''}" for value in DEGREES]
        cells = [cell.replace(".", ",") for cell in cells] if "," in written else cells
        pd.DataFrame({"air temp": np.where(LOST, mark, cells), "use": USE}).to_csv("t.csv", index=False, sep="\t")
        return cli("train", "table", "t.csv", "--target", "use", "--model", "linear", "--overwrite", "--json", *flags)

    flags = advice(fitted(written), "a missing value")
    assert fitted(written, *flags).json["metrics"] == fitted("").json["metrics"]


def test_a_code_may_be_declared_real_and_one_flag_does_not_hide_another_code(cli):
    pd.DataFrame({"a": with_code(DEGREES, -99), "b": STARS, "y": with_code(USE, 9999)}).to_csv("t.csv", index=False)
    command = ("train", "table", "t.csv", "--target", "y", "--model", "linear")
    assert advice(cli(*command), "a missing value") == ["--missing", "-99", "--missing", "y=9999"]
    assert cli(*command, "--missing", "-99").refused("'y' is 9999 in 8 of the rows")
    assert cli(*command, *advice(cli(*command), "a real value")).code == 0


def test_series_and_sequences_stop_too():
    days = pd.date_range("2024-01-01", periods=N)
    with pytest.raises(thetakit.InputError, match=r"'degrees' is -99 in 8 of the rows.*missing=-99"):
        thetakit.train_forecast(pd.DataFrame({"date": days, "degrees": with_code(DEGREES, -99)}), horizon=3)
    steps = pd.DataFrame({"id": np.arange(N) // 10, "x": with_code(DEGREES, -999), "label": np.arange(N) // 10 % 2})
    with pytest.raises(thetakit.InputError, match=r"'x' is -999 in 8 of the rows.*missing=-999"):
        thetakit.train_sequences(steps, target="label")


@pytest.mark.realdata
@pytest.mark.parametrize("name", ["adult.data", "bank-full.csv", "winequality-red.csv", "avazu-clicks.csv"])
def test_real_tables_hold_no_codes(real_data, name):
    columns = [column for _, column in read_cells(real_data / "tables" / name).items() if holds_numbers(column)]
    assert columns
    assert [column.name for column in columns if missing_codes(parse_numbers(column)[0])] == []


@pytest.mark.parametrize(
    ("answers", "kind"),
    [(("yes", "none"), "category"), (("None", "Y"), "category"), (("yes", "no", "None"), "boolean")],
)
def test_none_is_an_answer_where_there_is_no_other(answers, kind):
    assert infer_column(pd.Series(np.resize(answers, N), name="damage")).kind == kind
