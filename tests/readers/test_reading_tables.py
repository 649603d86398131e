"""From a table as people save it to predictions."""

import warnings
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import thetakit

pytestmark = [pytest.mark.usefixtures("no_reports"), pytest.mark.filterwarnings("ignore::thetakit.ThetakitWarning")]
FORMAT_1 = Path(__file__).parents[1] / "saved_runs" / "format-1" / "table-poisson-regression"
rng = np.random.default_rng(0)
N = 60
X = rng.permutation(np.arange(300, 3000, 10))[:N]
NOISE = rng.normal(0, 0.1, N).round(3)


@pytest.fixture
def save(tmp_path):
    def write(name, separator=",", **columns):
        pd.DataFrame(columns).to_csv(tmp_path / name, sep=separator, index=False)
        return tmp_path / name

    return write


@pytest.fixture
def train(tmp_path):
    def run(data, **options):
        return thetakit.train_table(
            data, "y", **{"model": "linear", "out": tmp_path / "run", **options}, overwrite=True
        )

    return run


def predicted(run, data, **options):
    return thetakit.load(run.path).predict(data, **options)["prediction"].to_numpy()


def european(number, decimals=0):
    return f"{number:,.{decimals}f}".translate(str.maketrans(",.", ".,"))


def test_the_unit_and_the_decimal_mark_are_saved(train, save):
    run = train(save("a.csv", ";", x=[f"{european(x, 1)} m" for x in X], y=X))
    assert_allclose(predicted(run, save("b.csv", x=["2.500 m", "500 cm", "2 km"])), [2500, 5, 2000], atol=1e-6)
    with pytest.raises(thetakit.InputError, match=r"row 2.*'5 kg' is in 'kg'"):
        predicted(run, save("b.csv", x=["5 kg"]))


def test_a_percentage_is_the_same_in_a_workbook_and_its_export(train, save, tmp_path):
    book, percent = openpyxl.Workbook(), X // 50
    for row in [("x", "y"), *zip(percent / 100, percent.tolist(), strict=True)]:
        book.active.append(row)
    book.save(tmp_path / "a.xlsx")
    files = [tmp_path / "a.xlsx", save("a.csv", x=[f"{value}%" for value in percent], y=percent)]
    for training, new in (files, files[::-1]):
        assert_allclose(predicted(train(training), new), percent)


def test_thousands_points_are_asked_about_and_the_answer_is_saved(train, save):
    data = save("a.csv", ";", x=[european(x) for x in X], y=X)
    with pytest.raises(thetakit.InputError, match=r"decimal point or a thousands point.*decimal"):
        train(data)
    assert_allclose(predicted(train(data, decimal="comma"), save("b.csv", x=["850", "1.250"])), [850, 1250])


def test_numbers_that_contradict_the_decimal_flag_are_refused(train, save):
    with pytest.raises(thetakit.InputError, match=r"'x'.* another decimal mark"):
        train(save("a.csv", x=X / 7, y=X), decimal=",")


def test_the_century_the_date_order_and_missing_values_are_saved(train, save):
    born = pd.to_datetime([f"{1945 + year}-03-02" for year in range(N)])
    data = save("a.csv", born=born.strftime("%d/%m/%y"), x=np.where(X < 600, -999, NOISE), y=born.year)
    with pytest.raises(thetakit.InputError, match=r"'02/03/45' has a two-digit year.*2045"):
        train(data, date_format="DD/MM/YY")
    run = train(data, date_format="DD/MM/YY", latest_year=2004, missing="x=-999")
    assert_allclose(predicted(run, save("b.csv", born=["03/09/50"], x=["-999.0"])), [1950.5], atol=0.01)


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ({"date_format": "DD/MM/YYYY"}, "no column of dates"),
        ({"date_format": "soon"}, "no format of dates"),
        ({"latest_year": 2000}, "no column of dates"),
        ({"decimal": ";"}, "decimal"),
        ({"missing": "z=0"}, "no column 'z'"),
        ({"letter_case": "upper"}, "letter_case"),
        ({"sheet": "Data"}, "not a workbook"),
        ({"timezone": "UTC"}, "does not apply"),
    ],
)
def test_a_reading_option_that_cannot_be_honoured_is_refused(train, save, option, message):
    with pytest.raises(thetakit.InputError, match=message):
        train(save("a.csv", x=NOISE, y=X), **option)


def test_genotypes_are_levels_of_their_own_and_typed_regions_are_not(train):
    genes, regions = np.resize(["bb", "Bb", "BB"], N), np.resize(["North", "north ", "South", "SOUTH"], N)
    y = np.resize([0, 10, 20], N) + np.resize([0, 0, 5, 5], N) + NOISE
    with warnings.catch_warnings(record=True) as given:
        warnings.simplefilter("always")
        run = train(pd.DataFrame({"gene": genes, "region": regions, "y": y}))
    assert {"merged-labels", "letter-case"} <= {getattr(warning.message, "code", "") for warning in given}
    new = pd.DataFrame({"gene": ["bb", "Bb", "BB"], "region": ["NORTH", "North", "south"]})
    assert_allclose(predicted(run, new), [0, 10, 25], atol=0.2)


def test_classes_come_back_in_their_own_case_and_type(train, save):
    x = np.resize([-1, 1], N) + NOISE
    letters = pd.DataFrame({"x": x, "y": np.where(x > 0, "A", "a")})
    assert predicted(train(letters, model="auto"), letters).tolist() == letters["y"].tolist()
    run = train(save("a.csv", x=x, y=np.where(x > 0, "+1", "-1")), model="auto")
    assert predicted(run, letters).tolist() == np.sign(x).tolist()
    assert run.evaluate(save("b.csv", x=1.01 * x, y=np.sign(x)))["metrics"]["accuracy"]["value"] == 1


def test_a_row_number_is_no_input_whatever_its_name(train):
    run = train(pd.DataFrame({"instant": range(1, N + 1), "x": X, "y": X + NOISE}))
    assert_allclose(predicted(run, pd.DataFrame({"x": [1000]})), [1000], atol=0.1)


def test_the_test_rows_do_not_depend_on_flags_order_or_spelling(train, save):
    def held_out(data, **options):
        return sorted(pd.read_csv(train(data, **options).path / "predictions.csv")["truth"])

    columns = {"row": np.arange(N), "x": NOISE, "size": X % 7, "shop": np.resize(["east", "west"], N), "y": X}
    expected = held_out(save("a.csv", **columns))
    assert held_out(save("a.csv", **columns), drop="x", categorical="size", keep="row") == expected
    shuffled = pd.DataFrame(columns).iloc[::-1, ::-1].assign(row=np.arange(N), shop=lambda rows: rows.shop.str.upper())
    assert held_out(shuffled) == expected


def test_a_missing_exposure_is_refused(train):
    run = train(pd.DataFrame({"x": NOISE, "years": X / 1000, "y": X // 500}), model="poisson", exposure="years")
    with pytest.raises(thetakit.InputError, match="no column 'years', the exposure"):
        predicted(run, pd.DataFrame({"x": [0]}))


def test_libsvm_that_counts_from_one_has_no_empty_feature(cli):
    Path("a.libsvm").write_text("".join(f"{x} 1:{x / 2}\n" for x in X))
    result = cli("train", "table", "a.libsvm", "--model", "linear", "--out", "run", "--json").json
    assert [row["estimate"] for row in result["coefficients"]] == pytest.approx([0, 2], abs=1e-6)
    assert_allclose(thetakit.load("run").predict("a.libsvm")["prediction"], X)


def test_an_old_run_keeps_its_scale_and_ignores_letter_case(save):
    rows = pd.read_csv(FORMAT_1 / "data.csv")
    new = save("b.csv", size=[f"{size}%" for size in rows["size"]], shop=rows["shop"].str.upper())
    expected = pd.read_csv(FORMAT_1 / "expected.csv")["prediction"]
    assert_allclose(thetakit.load(FORMAT_1 / "run").predict(new)["prediction"], expected)


@pytest.mark.parametrize("name", ["new.csv", "new.tsv", "new.xlsx", "batches.csv"])
def test_empty_rows_keep_their_place_among_predictions(train, save, tmp_path, monkeypatch, name):
    run = train(save("a.csv", x=X, z=NOISE, y=X))
    frame = pd.DataFrame({"x": X, "z": NOISE})
    frame.iloc[[0, 7, 8, *range(20, 40)]] = np.nan
    if name == "batches.csv":
        monkeypatch.setattr("thetakit.io.tabular.batches._CHARACTERS_A_BATCH", 30)
    if name.endswith(".xlsx"):
        frame.to_excel(tmp_path / name, index=False)
    else:
        separator = "\t" if name.endswith(".tsv") else ","
        (tmp_path / name).write_text(frame.to_csv(index=False, sep=separator) + f"{separator}\n\n")
    assert_allclose(predicted(run, tmp_path / name), predicted(run, frame))
