import numpy as np
import pandas as pd
import pytest
from scipy import stats
from statsmodels.stats.contingency_tables import mcnemar
from statsmodels.stats.multitest import multipletests

import thetakit
from thetakit.evaluation.comparison import paired_test
from thetakit.evaluation.scoring_statistics import Predictions, Scorer
from thetakit.metrics._statistic import Sampling

pytestmark = pytest.mark.filterwarnings("ignore::thetakit.ThetakitWarning")


def table(seed=0):
    y = np.arange(600) % 2
    inputs = np.random.default_rng(seed).normal(size=(600, 3)) + y[:, None] * [2, 0.3, 0]
    return pd.DataFrame(inputs, columns=["a", "b", "c"]).assign(y=y)


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    options = {"full": {}, "twin": {"drop": "c"}, "blind": {"drop": "a"}}
    return {
        name: thetakit.train_table(table(), target="y", out=folder / name, **chosen).path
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


@pytest.mark.parametrize(
    ("data", "options", "phrase"),
    [
        (table(), {"seed": 1}, "different data"),
        (table(), {"seed": 1, "drop": "c"}, "different data"),
        (table(1), {}, "0 of 120"),
        (table(), {"test_fraction": 0.1}, "120 against 60"),
        (table(), {"test_fraction": 0}, "no test set"),
    ],
)
def test_other_test_data_is_refused(cli, runs, data, options, phrase):
    thetakit.train_table(data, target="y", out="other", **options)
    assert cli("compare", runs["full"], "other").refused(phrase)


def test_bad_usage(cli, runs):
    assert cli("compare", runs["full"]).refused("from 2")
    assert cli("compare", runs["full"], runs["full"]).refused("twice")
    assert cli("compare", runs["full"], runs["twin"], "--metric", "rmse").refused("no value of rmse")


def test_absolute_errors_get_the_paired_t_test():
    truth, first, second = np.random.default_rng(0).normal(size=(3, 40))
    statistics = [Scorer(truth, Predictions(guess)).statistic("mae") for guess in (first, second)]
    expected = stats.ttest_rel(abs(first - truth), abs(second - truth)).pvalue
    assert paired_test(*statistics, Sampling()).p_value == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("metric", ["accuracy", "f1", "roc_auc"])
def test_equal_models_rarely_seem_to_differ(metric):
    rng, found = np.random.default_rng(0), 0
    for _ in range(200):
        truth = rng.integers(2, size=150)
        scores = truth - 0.5 + rng.normal(size=150) * 0.6 + rng.normal(size=(2, 150)) * 0.4
        guesses = [Predictions(1 * (own > 0), np.c_[-own, own], np.arange(2)) for own in scores]
        statistics = [Scorer(truth, guess, 1).statistic(metric) for guess in guesses]
        found += paired_test(*statistics, Sampling(replicates=200)).p_value < 0.05
    assert 1 <= found <= 17
