from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from statsmodels.stats.contingency_tables import mcnemar
from statsmodels.stats.multitest import multipletests

import thetakit
from tests.conftest import reports_skipped

pytestmark = pytest.mark.usefixtures("no_reports")


def table(seed=0):
    y = np.arange(600) % 2
    inputs = np.random.default_rng(seed).normal(size=(600, 3)) + y[:, None] * [2, 0.3, 0]
    return pd.DataFrame(inputs, columns=["a", "b", "c"]).assign(y=y)


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    options = {"full": {}, "twin": {"drop": "c"}, "blind": {"drop": "a"}}
    with reports_skipped():
        return {
            name: thetakit.train_table(table(), "y", model="logistic", out=folder / name, **chosen).path
            for name, chosen in options.items()
        }


def right(run):
    rows = pd.read_csv(run / "predictions.csv")
    return rows.truth == rows.prediction


def test_a_real_difference_is_told_from_chance(cli, runs):
    result = cli("compare", runs["blind"], runs["full"], runs["twin"], "--json").json
    assert result["runs"][-1]["run"] == str(runs["blind"]) and result["rows"] == 120
    assert [pair["differ"] for pair in result["pairs"]] == [False, True, True]
    sides = [[right(runs["full"].parent / pair[side]) for side in ("first", "second")] for pair in result["pairs"]]
    raw = [mcnemar(pd.crosstab(*side).to_numpy()).pvalue for side in sides]
    assert [pair["p_value"] for pair in result["pairs"]] == pytest.approx(multipletests(raw, method="holm")[1])
    assert f"{runs['full']} is really better" in cli("compare", runs["blind"], runs["full"]).stdout
    assert "could be chance" in cli("compare", runs["twin"], runs["full"]).stdout


def test_a_lower_loss_ranks_first(runs):
    result = thetakit.compare(runs["blind"], thetakit.load(runs["full"]), metric="log_loss")
    assert result["runs"][0]["value"] == pytest.approx(thetakit.load(runs["full"]).metrics["log_loss"]["value"])
    assert result["pairs"][0]["high"] < 0


def test_one_test_file_in_any_order_serves_runs_on_other_training_data(tmp_path):
    test = table(2).head(100)
    first = thetakit.train_table(table(), target="y", test=test, out=tmp_path / "a")
    second = thetakit.train_table(table(), target="y", test=test[::-1].reset_index(drop=True), out=tmp_path / "b")
    third = thetakit.train_table(table(1), target="y", test=test, out=tmp_path / "c")
    (pair,) = thetakit.compare(first, second, metric="log_loss")["pairs"]
    assert (pair["low"], pair["high"], pair["p_value"]) == pytest.approx((0, 0, 1), abs=1e-9)
    assert thetakit.compare(first, third)["rows"] == 100


@pytest.mark.parametrize("options", [{"seed": 1}, {"seed": 1, "drop": "c"}, {"test_fraction": 0.1}])
def test_only_the_samples_that_both_held_out_are_compared(cli, runs, options):
    other = thetakit.train_table(table(), "y", model="logistic", out="other", **options)
    ours, theirs = (pd.read_csv(run / "predictions.csv", index_col="id") for run in (runs["full"], other.path))
    shared = ours.loc[ours.index.intersection(theirs.index)]
    result = thetakit.compare(runs["full"], other)
    accuracy = next(run["value"] for run in result["runs"] if run["run"] == str(runs["full"]))
    assert (result["rows"], accuracy) == (len(shared), pytest.approx((shared.truth == shared.prediction).mean()))
    assert f"the {len(shared)} samples that every run held out" in cli("compare", runs["full"], "other").stdout


@pytest.mark.parametrize(
    ("data", "options", "phrase"),
    [
        (table(1), {}, "no test sample in common"),
        (table().assign(y=np.arange(600) // 2 % 2), {}, "other true values"),
        (table(), {"test_fraction": 0}, "no test samples"),
    ],
)
def test_other_test_data_is_refused(cli, runs, data, options, phrase):
    thetakit.train_table(data, "y", model="logistic", out="other", **options)
    assert cli("compare", runs["full"], "other").refused(phrase, "--on")


def test_on_new_data_each_run_is_judged_by_what_neither_learnt(cli, runs):
    other = thetakit.train_table(table(1), "y", model="logistic", test_fraction=0, out="other")
    pd.concat([table(1)[:50], table(2)]).to_csv("new.csv", index=False, float_format="%.17g")
    result = cli("compare", runs["full"], "other", "--on", "new.csv", "--json").json
    accuracy = next(run["value"] for run in result["runs"] if run["run"] == "other")
    assert result["rows"] == 600
    assert accuracy == pytest.approx((other.predict(table(2))["prediction"] == table(2)["y"]).mean())


def test_runs_of_the_first_format_are_compared_by_their_samples_names():
    saved = Path(__file__).parents[1] / "saved_runs" / "format-1"
    runs = [thetakit.load(saved / f"table-{model}-classification" / "run") for model in ("logistic", "hinge")]
    compared = thetakit.compare(*runs, metric="log_loss")
    losses = sorted(run.metrics["log_loss"]["value"] for run in runs)
    assert [run["value"] for run in compared["runs"]] == pytest.approx(losses)


def test_bad_usage(cli, runs):
    assert cli("compare", runs["full"]).refused("from 2")
    assert cli("compare", runs["full"], runs["full"]).refused("twice")
    assert cli("compare", runs["full"], runs["twin"], "--metric", "rmse").refused("no value of rmse")
