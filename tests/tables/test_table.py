"""`train table` as a person runs it."""

import csv
import io
import subprocess
import sys
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from sklearn.datasets import dump_svmlight_file
from statsmodels.api import families

import thetakit
from tests.conftest import reports_skipped

rng = np.random.default_rng(0)
SALES = pd.DataFrame(
    {
        "price": rng.uniform(1, 30, 300).round(2),
        "country": rng.choice(["NA", "DE", "中国"], 300),
        "shop": rng.choice(["007", "7"], 300),
    }
)
SALES["bought"] = np.where(
    rng.logistic(size=300) < 2 - 0.2 * SALES["price"] + 2 * (SALES["country"] == "NA"), "yes", "no"
)
CLEAN = SALES.to_csv(index=False, lineterminator="\n")
CLAIMS = pd.DataFrame(
    {"age": rng.normal(size=200), "area": rng.choice(["a", "b"], 200), "years": rng.uniform(0.2, 2, 200)}
)
CLAIMS["claims"] = rng.poisson(CLAIMS["years"] * np.exp(0.5 * CLAIMS["age"] + (CLAIMS["area"] == "b")))


@pytest.fixture
def train(cli):
    """Train on a frame, text or bytes into the folder `run`. Drawing is slow, so the report is only on request."""

    def run(table, target, *flags, report=False):
        content = table.to_csv(index=False) if isinstance(table, pd.DataFrame) else table
        Path("data.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
        with nullcontext() if report else reports_skipped():
            named = ["--target", target] if target else []
            return cli("train", "table", "data.csv", *named, "--out", "run", "--overwrite", *flags)

    return run


def fitted(outcome):
    return pd.DataFrame(outcome.json["coefficients"]).set_index("term")


def warnings_of(outcome):
    return {warning["code"]: warning for warning in outcome.json["warnings"]}


EVERY_ROW = ("--test-fraction", 0, "--json")
UNPENALISED = ("--set", "alpha=0", *EVERY_ROW)
TYPED = SALES.assign(
    bought=[(word, word.upper(), f" {word.title()} ")[at % 3] for at, word in enumerate(SALES["bought"])]
)
SAVED_AS = {
    "clean": CLEAN,
    "excel-europe": "\ufeff" + SALES.to_csv(index=False, sep=";", decimal=",", lineterminator="\r\n"),
    "title-and-gaps": "Sales export\n\n" + CLEAN.replace("yes\n", "yes\n\n", 3) + ",,,\n",
    "typed-by-hand": TYPED,
    "totals": CLEAN + f"{SALES['price'].sum():.2f},Total,,no\n",
}


@pytest.fixture(scope="module")
def reference():
    return smf.logit("y ~ price + country + shop", SALES.assign(y=1 * (SALES["bought"] == "yes"))).fit(disp=False)


@pytest.mark.parametrize("name", SAVED_AS)
def test_however_it_was_saved_the_fit_is_that_of_statsmodels(train, reference, name):
    outcome = train(SAVED_AS[name], "Bought", *EVERY_ROW)
    table = fitted(outcome).loc[["(Intercept)", "country[NA]", "country[中国]", "shop[7]", "price"]]
    assert_allclose(
        table[["estimate", "std_error", "p_value"]].T, [reference.params, reference.bse, reference.pvalues], 1e-5
    )
    assert outcome.json["statistics"]["aic"] == pytest.approx(reference.aic)


def test_another_encoding_is_asked_for_and_then_read(train, reference):
    assert train(CLEAN.encode("gbk"), "bought").refused("UTF-8", "--encoding")
    table = fitted(train(CLEAN.encode("gbk"), "bought", "--encoding", "gbk", *EVERY_ROW))
    assert table.loc["country[中国]", "estimate"] == pytest.approx(reference.params["country[T.中国]"])


def test_a_copied_column_is_named_and_left_unestimated(train, reference):
    outcome = train(SALES.assign(price_again=SALES["price"]), "bought", *UNPENALISED)
    assert warnings_of(outcome)["aliased"]["terms"] == ["price_again"]
    estimates = fitted(outcome)["estimate"]
    assert np.isnan(estimates["price_again"])
    assert_allclose(sorted(estimates.dropna()), sorted(reference.params))


def test_a_separated_level_is_named_and_both_remedies_work(train):
    separated = SALES.assign(bought=SALES["bought"].mask(SALES["country"] == "NA", "yes"))
    outcome = train(separated, "bought", *UNPENALISED)
    warning = warnings_of(outcome)["separation"]
    assert warning["terms"] == ["country[NA]"] and "Firth" in warning["message"] and "penalty" in warning["message"]
    assert fitted(outcome)["p_value"].isna().tolist() == [False, False, True, False, False]
    assert fitted(train(separated, "bought", "--set", "firth=True", *EVERY_ROW)).loc["country[NA]", "p_value"] < 0.01
    assert 0 < fitted(train(separated, "bought", *EVERY_ROW)).loc["country[NA]", "estimate"] < 10


def test_markup_stays_text(train, cli):
    labels = SALES["bought"].map({"yes": "=1+1", "no": "<b>$no_$</b>"})
    outcome = train(
        SALES.assign(bought=labels, shop=SALES["shop"].replace("7", "[red]\x1b[2J<i>")), "bought", report=True
    )
    assert "<b>$no_$</b>" in outcome.stderr and "[red]" in outcome.stdout and "\x1b" not in outcome.stdout
    page = Path("run/report.html").read_text()
    assert "&lt;b&gt;$no_$&lt;/b&gt;</text>" in page and "<b>$no" not in page and "2J<i>" not in page
    assert all(title in page for title in ("Coefficients", "Observed and predicted", "Decision regions", "ROC"))
    for text in (cli("predict", "run", "data.csv").stdout, Path("run/predictions.csv").read_text()):
        assert not any(cell.startswith("=") for row in csv.reader(io.StringIO(text)) for cell in row)


def test_new_rows_in_another_order_with_a_new_level_and_a_gap(train, cli, reference):
    train(SALES, "bought", *EVERY_ROW)
    Path("new.csv").write_text("shop,price,country\n7,3.5,DE\n7,3.5,FR\n007,,NA\n")
    outcome = cli("predict", "run", "new.csv")
    assert "'FR') in row 3" in outcome.stderr and "'price' is missing in row 4" in outcome.stderr
    predictions = pd.read_csv(io.StringIO(outcome.stdout))
    known = pd.DataFrame({"shop": ["7", "007"], "price": [3.5, SALES["price"].mean()], "country": ["DE", "NA"]})
    assert predictions["id"].tolist() == [2, 3, 4]
    assert_allclose(predictions["p_yes"][[0, 2]], reference.predict(known))
    assert_allclose(
        thetakit.load("run").predict(known[["price", "country", "shop"]].to_numpy())["p_yes"], reference.predict(known)
    )


def test_the_positive_class_and_the_reference_level_can_be_chosen(train, reference):
    table = fitted(train(SALES, "bought", "--positive", "No", "--reference", "country=na", *EVERY_ROW))
    assert table.loc["price", "estimate"] == pytest.approx(-reference.params["price"])
    assert table.loc["country[DE]", "estimate"] == pytest.approx(reference.params["country[T.NA]"])


def test_counts_over_an_exposure(train):
    outcome = train(CLAIMS, "claims", "--exposure", "years", *EVERY_ROW, report=True)
    expected = smf.glm("claims ~ age + area", CLAIMS, family=families.Poisson(), exposure=CLAIMS["years"]).fit()
    assert outcome.json["model"] == "poisson"
    assert_allclose(fitted(outcome)["estimate"], expected.params[["Intercept", "age", "area[T.b]"]])
    assert "rate ratio" in Path("run/report.html").read_text()
    doubled = thetakit.load("run").predict(CLAIMS.assign(years=2 * CLAIMS["years"]))["prediction"]
    assert_allclose(doubled, 2 * expected.mu)


def test_the_unit_of_exposure_changes_no_cross_validated_score(train):
    flags = ("claims", "--exposure", "years", "--cv", 3, "--json")
    # The id decides a row's side of the split, so that other cells may change.
    policies = CLAIMS.assign(policy_id=[f"P{number}" for number in range(200)])
    once, twice = (train(policies.assign(years=k * CLAIMS["years"]), *flags) for k in (1, 2))
    assert once.json["selection"]["score"] == pytest.approx(twice.json["selection"]["score"])
    assert (
        once.json["selection"]["score"]
        < 0.9 * train(policies, "claims", "--drop", "years", *flags[3:]).json["selection"]["score"]
    )
    assert fitted(once)["estimate"].iloc[0] - fitted(twice)["estimate"].iloc[0] == pytest.approx(np.log(2))


def test_a_frequency_weight_of_three_equals_three_copies(train):
    weights = 1 + 2 * (np.arange(200) % 2)
    weighted = fitted(train(CLAIMS.assign(w=weights), "claims", "--weight", "w", "--frequency-weights", *UNPENALISED))
    copied = fitted(train(CLAIMS.loc[CLAIMS.index.repeat(weights)], "claims", "--group", "none", *UNPENALISED))
    assert_allclose(weighted[["estimate", "std_error"]], copied[["estimate", "std_error"]], rtol=1e-7)


def test_raw_numbers_and_timestamps_predict_like_scaled_ones(train):
    scaled = CLAIMS.round(3)
    seconds = (1.7e9 + 1e6 * scaled["years"]).round()
    predictions = []
    for table in (
        scaled,
        scaled.assign(age=3000 + scaled["age"], years=seconds),
        scaled.assign(years=pd.to_datetime(seconds, unit="s")),
    ):
        train(table, "claims", *UNPENALISED)
        predictions.append(thetakit.load("run").predict("data.csv")["prediction"])
    assert_allclose(predictions[1:], [predictions[0]] * 2, rtol=1e-6)


def with_cell(column, value):
    table = CLAIMS.astype(object)
    table.loc[5, column] = value
    return table


@pytest.mark.parametrize(
    ("table", "flags", "phrases"),
    [
        (CLAIMS, ["--drop", "aera"], ["Did you mean 'area'"]),
        (with_cell("claims", -1), [], ["row 7", "-1", "zero or more"]),
        (with_cell("years", 0), [], ["row 7", "'years'", "more than zero"]),
        (with_cell("age", "old"), [], ["row 7", "'old'", "--categorical"]),
        (CLAIMS.to_csv(index=False) + "1,a\n", [], ["row 202", "2 cells"]),
        (CLAIMS, ["--model", "linear"], ["--exposure", "log link"]),
        (CLAIMS, ["--model", "hinge"], ["--exposure"]),
        (CLAIMS, ["--weight", "claims"], ["is the target"]),
        (CLAIMS, ["--set", "alfa=1"], ["Did you mean 'alpha'"]),
    ],
    ids=range(9),
)
def test_bad_input_is_refused_with_its_place(train, table, flags, phrases):
    outcome = train(table, "claims", "--exposure", "years", *flags)
    assert outcome.refused(*phrases), outcome.stderr
    assert not Path("run").exists()


def test_ids_and_giveaways_are_pointed_out(train):
    outcome = train(
        SALES.assign(order_id=range(300), paid=SALES["price"] * (SALES["bought"] == "yes")), "bought", "--json"
    )
    assert warnings_of(outcome)["id-column"]["column"] == "order_id" and "order_id" not in fitted(outcome).index
    assert warnings_of(outcome)["target-giveaway"]["columns"] == ["paid"]


def test_a_headerless_test_file_with_a_title_and_full_stops(train, cli):
    Path("test.csv").write_text(
        "|1x3 validator\n" + SALES[200:].assign(bought=SALES["bought"] + ".").to_csv(header=False, index=False)
    )
    outcome = train(SALES[:200].to_csv(header=False, index=False), "column3", "--test", "test.csv", "--json")
    right = thetakit.load("run").predict("test.csv")["prediction"].to_numpy() == SALES["bought"][200:]
    assert outcome.json["metrics"]["accuracy"]["value"] == pytest.approx(right.mean())
    assert cli("evaluate", "run", "test.csv", "--json").json["metrics"] == outcome.json["metrics"]


@pytest.mark.parametrize("model", ["hinge", "perceptron", "fm", "mlp"])
def test_other_classifiers_take_the_same_file(train, model):
    outcome = train(SALES, "bought", "--model", model, "--json")
    assert outcome.json["metrics"]["roc_auc"]["value"] > 0.75
    held = pd.read_csv("run/predictions.csv").set_index("id")["p_yes"]
    assert_allclose(thetakit.load("run").predict("data.csv").set_index("id")["p_yes"][held.index], held, atol=1e-5)


def test_libsvm(train):
    X, text = np.c_[SALES["price"], SALES["country"] == "NA"], io.BytesIO()
    dump_svmlight_file(X, np.where(SALES["bought"] == "yes", 1, -1), text, zero_based=False)
    table = fitted(train(text.getvalue(), None, *UNPENALISED))
    expected = thetakit.train_table(
        pd.DataFrame(X).assign(y=SALES["bought"]), "y", test_fraction=0, out="frame"
    ).estimator
    assert_allclose(table.loc[["x1", "x2"], "estimate"], expected.coef_[0])


def test_a_piped_table_needs_neither_a_compiler_nor_torch(tmp_path):
    loaded = "{'numba', 'torch'} & {*sys.modules}"
    code = f"import atexit, sys, thetakit.cli; atexit.register(lambda: print({loaded})); thetakit.cli.main()"
    command = [sys.executable, "-c", code, "train", "table", "-", "--target", "bought", "--out", tmp_path / "run"]
    printed = subprocess.run(command, input=CLEAN.encode(), capture_output=True, check=True).stdout.decode()
    assert "odds ratio" in printed and printed.endswith("set()\n")


@pytest.mark.realdata
def test_adult_and_bank_as_published(cli, real_data):
    tables = real_data / "tables"
    adult = cli(
        "train", "table", tables / "adult.data", "--target", "column14", "--test", tables / "adult.test", "--json"
    ).json
    assert adult["rows"]["test"] == 16_281 and adult["metrics"]["accuracy"]["value"] > 0.85
    bank = cli("train", "table", tables / "bank-full.csv", "--target", "y", "--model", "logistic", "--json").json
    assert bank["metrics"]["roc_auc"]["value"] > 0.9
