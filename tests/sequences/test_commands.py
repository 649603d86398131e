import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import thetakit

pytestmark = pytest.mark.filterwarnings("ignore::thetakit.ThetakitWarning")
QUICK = ("--set", "hidden_size=8", "--set", "epochs=10")
SETTINGS = {"hidden_size": 4, "epochs": 2, "window": 14}


@pytest.fixture
def no_report(monkeypatch):
    monkeypatch.setattr("thetakit.workflow.saving.write_report", lambda run, path: None)


def recordings():
    rng = np.random.default_rng(0)
    rows = [
        (
            f"r{number}",
            step,
            (-1) ** number * step + rng.normal(0, 0.2),
            rng.normal(),
            number // 6,
            ["up", "down"][number % 2],
        )
        for number in range(60)
        for step in range(4 + number % 5)
    ]
    return pd.DataFrame(rows, columns=["id", "time", "x", "z", "person", "label"])


def sales(days=400):
    rng, steps = np.random.default_rng(0), np.arange(days)
    columns = {"sales": 50 + 5 * (steps % 7) + rng.normal(size=days), "price": rng.normal(size=days)}
    return pd.DataFrame({"date": pd.date_range("2021-01-01", periods=days), **columns})


def codes(summary):
    return {warning["code"] for warning in summary["warnings"]}


def test_a_long_table_from_training_to_prediction(cli):
    table = recordings()
    table.to_csv("steps.csv", index=False)
    summary = cli(
        "train", "sequences", "steps.csv", "--group", "person", "--cv", 2, "--out", "run", "--json", *QUICK
    ).json
    assert summary["metrics"]["accuracy"]["value"] == 1 and len(summary["selection"]["candidates"][0]["scores"]) == 2
    assert "Gradient back in time" in Path("run/report.html").read_text()
    held = pd.read_csv("run/predictions.csv", index_col="id")
    assert table[table["id"].isin(held.index)].groupby("person")["id"].nunique().tolist() == [6, 6]

    table[["z", "x", "time", "id"]].sample(frac=1, random_state=0).to_csv("new.csv", index=False)
    again = pd.read_csv(io.StringIO(cli("predict", "run", "new.csv").stdout), index_col="id")
    np.testing.assert_allclose(again.loc[held.index, "p_up"], held["p_up"], atol=1e-5)
    assert "leak" in codes(cli("evaluate", "run", "steps.csv", "--json").json)
    table.drop(columns="z").to_csv("less.csv", index=False)
    assert cli("predict", "run", "less.csv").refused("less.csv", "'z'")


def test_chinese_texts_and_markup_that_stays_text(cli):
    things = [first + second for first in "这那新旧大小" for second in "书车菜店茶房歌笔"]
    rows = [(f"{thing}{verdict}", label) for thing in things for verdict, label in (("很好", "<b>好"), ("不好", "差"))]
    pd.DataFrame(rows, columns=["评论", "评价"]).to_csv("texts.csv", index=False, encoding="gbk")
    arguments = ("texts.csv", "--text", "评论", "--encoding", "gbk", "--model", "lstm", "--out", "run", "--json")
    assert cli("train", "sequences", *arguments, "--set", "epochs=15").json["metrics"]["accuracy"]["value"] == 1
    assert thetakit.load("run").predict(["这电影很好", "那电影不好"])["prediction"].tolist() == ["<b>好", "差"]
    assert "<b>好" not in Path("run/report.html").read_text()


def test_test_sequences_with_other_channels_are_refused(cli):
    np.savez("a.npz", X=np.ones((4, 3, 2)), y=[0, 1, 0, 1])
    np.savez("b.npz", X=np.ones((2, 3, 3)), y=[0, 1])
    assert cli("train", "sequences", "a.npz", "--test", "b.npz").refused("b.npz has 3 channel(s)", "has 2")


def test_a_series_from_training_to_its_continuation(cli):
    table = sales().drop([100, 350])
    table.sample(frac=1, random_state=0).to_csv("sales.csv", index=False, date_format="%d/%m/%Y")
    summary = cli(
        "train", "forecast", "sales.csv", "--target", "sales", "--horizon", 7, "--out", "run", "--json", *QUICK
    ).json
    assert "gaps" in codes(summary) and summary["rows"]["test"] == 80
    page = Path("run/report.html").read_text()
    assert all(title in page for title in ("Forecast against truth", "Error by horizon", "Gradient back in time"))

    held = pd.read_csv("run/predictions.csv", parse_dates=["id", "origin"])
    truth = table.set_index("date")["sales"]
    assert ((held["id"] - held["origin"]).dt.days == held["step"]).all() and held["origin"].min() == truth.index[-81]
    errors = truth[held["id"]].to_numpy() - held["prediction"]
    assert summary["metrics"]["mae"]["value"] == pytest.approx(errors.abs().mean())
    assert summary["metrics"]["rmse"]["value"] == pytest.approx(np.sqrt((errors**2).mean()))
    baselines = {name: scores["mae"]["value"] for name, scores in summary["baseline_metrics"].items()}
    assert baselines["naive"] == pytest.approx(np.abs(truth[held["id"]].to_numpy() - truth[held["origin"]]).mean())
    assert summary["baseline"]["mae"] == min(baselines.values()) and baselines["seasonal_naive"] < 2

    forecast = pd.read_csv(io.StringIO(cli("predict", "run", "sales.csv").stdout))
    assert forecast["time"].tolist() == [f"2022-02-{day:02}" for day in range(5, 12)]
    expected = 50 + 5 * (np.arange(400, 407) % 7)
    assert ((forecast["low"] < expected) & (expected < forecast["high"]) & (forecast["high"] < expected + 8)).all()
    assert cli("predict", "run", "sales.csv", "--min-confidence", 0.5).refused("does not apply")


def test_the_test_period_changes_nothing_that_is_fitted(tmp_path, no_report):
    table, changed = sales(), sales()
    changed.loc[320:, ["sales", "price"]] *= 1000
    for name, data in (("a", table), ("b", changed)):
        thetakit.train_forecast(data, "sales", horizon=3, out=tmp_path / name, settings=SETTINGS)
    thetakit.train_forecast(table[:320], "sales", test=table[320:], horizon=3, out=tmp_path / "c", settings=SETTINGS)
    assert len({(tmp_path / name / "model.safetensors").read_bytes() for name in "abc"}) == 1
    assert not thetakit.compare(tmp_path / "a", tmp_path / "c")["pairs"][0]["differ"]
    with pytest.raises(thetakit.InputError, match="different data"):
        thetakit.compare(tmp_path / "a", tmp_path / "b")


def test_evaluation_scores_only_what_the_model_has_not_learnt(tmp_path, no_report):
    table = sales()
    run = thetakit.train_forecast(table, "sales", horizon=3, out=tmp_path / "run", settings=SETTINGS)
    for data in (table, table[320:], table[250:]):
        assert run.evaluate(data)["metrics"]["mae"] == pytest.approx(run.metrics["mae"])
    assert "leak" in codes(run.evaluate(table[:300]))
    another = run.evaluate(table.assign(sales=table["sales"] + 1))
    assert another["rows"]["test"] == 400 - 14 and "leak" not in codes(another)
    assert run.evaluate(sales(430)[400:])["rows"]["test"] == 30
    pd.testing.assert_frame_equal(run.predict(None), run.predict(table))


def test_search_over_folds_in_time_on_a_series_without_dates(tmp_path, no_report):
    values = sales()["sales"].to_numpy()
    settings, search = {"hidden_size": 2, "epochs": 1}, {"window": [2, 14]}
    run = thetakit.train_forecast(values, horizon=2, cv=2, search=search, settings=settings, out=tmp_path / "run")
    assert run.summary()["selection"]["best"] == {"window": 14} and "no-time-column" in codes(run.summary())
    assert run.predict(values)["time"].tolist() == [401, 402]


@pytest.mark.parametrize(
    ("arguments", "phrases"),
    [
        (("--horizon", 30), ("sales.csv", "60 row(s)", "plus a horizon of 30")),
        (("--horizon", 7, "--set", "window=50"), ("sales.csv", "window of 50")),
        (("--horizon", 7, "--test-fraction", 0.05), ("3 test row(s)",)),
        (("--horizon", 7, "--test", "sales.csv"), ("not after the training data",)),
        (("--horizon", 7, "--set", "horizon=3"), ("given twice",)),
        (("--horizon", 0), ("--horizon",)),
        (("--horizon", 2, "--covariate", "sales"), ("two roles",)),
        (("--horizon", 2, "--cv", 2, "--repeats", 2), ("cannot be reshuffled",)),
        (("--horizon", 2, "--threshold", "f1"), ("--threshold",)),
    ],
)
def test_impossible_forecasts_are_refused(cli, arguments, phrases):
    sales(60).to_csv("sales.csv", index=False)
    assert cli("train", "forecast", "sales.csv", "--target", "sales", *arguments).refused(*phrases)
    assert not Path("runs").exists()


@pytest.mark.realdata
def test_japanese_vowels(real_data, tmp_path, no_report):
    train, test = (real_data / f"sequences/JapaneseVowels_{part}.ts" for part in ("TRAIN", "TEST"))
    assert thetakit.train_sequences(train, test=test, out=tmp_path / "run").metrics["accuracy"]["value"] >= 0.96


@pytest.mark.realdata
def test_daily_temperatures(real_data, tmp_path, no_report):
    run = thetakit.train_forecast(real_data / "sequences/daily-min-temperatures.csv", horizon=7, out=tmp_path / "run")
    assert run.metrics["mae"]["value"] < run.summary()["baseline"]["mae"]
