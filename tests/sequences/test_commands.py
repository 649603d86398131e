import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import thetakit

pytestmark = pytest.mark.filterwarnings("ignore::thetakit.ThetakitWarning")
SMALL = {"hidden_size": 8, "epochs": 10}
UNITS = [(1, "m"), (100, "cm")]
QUICK = ("--set", "hidden_size=8", "--set", "epochs=10")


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


def test_units_and_label_types_survive_a_saved_run(tmp_path, no_reports):
    table = recordings().drop(columns="person")
    table["label"] = (table["label"] == "up").astype(int)
    metres, centimetres = (table.assign(x=(table["x"] * size).map(f"{{:.6f}} {unit}".format)) for size, unit in UNITS)
    thetakit.train_sequences(metres, out=tmp_path / "run", settings=SMALL)
    run = thetakit.load(tmp_path / "run")
    predictions = run.predict(centimetres)
    pd.testing.assert_frame_equal(predictions, run.predict(metres), atol=1e-4)
    assert (predictions["prediction"] == table.groupby("id", sort=False)["label"].first().to_numpy()).all()


def test_texts_keep_their_case_and_index_through_a_run_and_its_export(tmp_path, no_reports):
    codes = [f"{gene}{number}" for number in range(20) for gene in ("xbb", "xbB", "XBB")]
    table = pd.DataFrame({"code": codes, "label": ["a", "A", "b"] * 20}, index=np.arange(60) * 3)
    run = thetakit.train_sequences(table, text="code", out=tmp_path / "run", settings=SMALL | {"epochs": 40})
    assert (thetakit.load(run.path).predict(table)["prediction"] == table["label"]).all()
    run.export(tmp_path / "model.onnx")
    assert b"lower case" not in (tmp_path / "model.onnx").read_bytes()


def test_the_flags_that_a_refusal_names_settle_it(cli, no_reports):
    np.savez("wide.npz", X=np.random.default_rng(0).normal(size=(20, 2, 18)), y=[0, 1] * 10)
    assert cli("train", "sequences", "wide.npz").refused("--time-axis 2")
    cli("train", "sequences", "wide.npz", "--time-axis", 2, "--set", "max_steps=1", "--out", "array")
    assert len(thetakit.load("array").estimator.encoder_.mean) == 2
    assert len(thetakit.load("array").predict("wide.npz")) == 20

    recordings().to_csv("steps.csv", index=False)
    assert "share their 'person'" in cli("train", "sequences", "steps.csv").stderr
    cli("train", "sequences", "steps.csv", "--drop", "person", "--channel", "x", "--set", "max_steps=1", "--out", "run")
    assert len(thetakit.load("run").estimator.encoder_.mean) == 1


@pytest.mark.realdata
def test_japanese_vowels(real_data, tmp_path, no_reports):
    train, test = (real_data / f"sequences/JapaneseVowels_{part}.ts" for part in ("TRAIN", "TEST"))
    assert thetakit.train_sequences(train, test=test, out=tmp_path / "run").metrics["accuracy"]["value"] >= 0.96
