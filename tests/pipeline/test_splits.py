"""A sample's side follows from its own identity, and nothing on a held-out side is learnt from."""

import numpy as np
import pandas as pd
import pytest

import thetakit
from tests.pipeline.samples import KINDS, patients, warnings_of
from thetakit import InputError

pytestmark = pytest.mark.usefixtures("no_reports")
every_kind = pytest.mark.parametrize("noise", KINDS, ids=lambda noise: noise.kind)
LABELS = np.random.default_rng(1).integers(3, size=400)


def sides(run):
    return pd.read_csv(run.path / "split.csv")["side"].to_numpy()


@every_kind
def test_the_test_set_stays_when_samples_are_added_shuffled_and_relabelled(noise):
    first = noise.train(np.arange(300), LABELS[:300])
    before = set(noise.rows_on("test", first))
    rows, corrected = np.random.default_rng(0).permutation(330), LABELS.copy()
    corrected[:6] = (corrected[:6] + 1) % 3
    second = noise.train(rows, corrected[rows])
    after = rows[noise.rows_on("test", second)]
    assert len(before & set(after)) >= 0.9 * len(before)
    assert np.abs(np.bincount(corrected[after]) - 0.2 * np.bincount(corrected[:330])).max() <= 0.5

    compared = thetakit.compare(first, second)
    assert compared["rows"] == len((before & set(after)) - set(range(6)))
    assert set(noise.rows_on("test", noise.train(np.arange(300), LABELS[:300], seed=1))) != before


def test_a_class_too_rare_to_be_tested_is_named_once_and_left_out_of_the_means():
    frame = patients(classes=3).query("y < 2 or index < 6")
    warnings = thetakit.train_table(frame, "y", model="logistic").summary()["warnings"]
    about = [warning["code"] for warning in warnings if "'2'" in warning["message"]]
    assert sorted(about) == ["undefined-metric", "untested-class"]


def test_leaving_a_column_out_moves_no_row():
    runs = [thetakit.train_table(patients(), "y", model="logistic", drop=drop) for drop in ((), "b")]
    assert np.array_equal(*map(sides, runs))


def test_rows_that_agree_by_chance_fall_on_both_sides():
    frame = (patients() > 0.5).astype(int)
    run = thetakit.train_table(frame, "y", model="logistic")
    test_share = pd.Series(sides(run) == "test").groupby([frame["a"], frame["y"]]).mean()
    assert test_share.between(0.05, 0.4).all() and "leak" not in warnings_of(run.summary())


@pytest.mark.parametrize("kind", [float, str])
def test_rows_that_share_their_only_input_are_no_copies(kind):
    rng = np.random.default_rng(0)
    x = rng.normal(15, 7, 900).round(1)
    frame = pd.DataFrame({"x": x if kind is float else [f"at {value}" for value in x], "y": x + rng.normal(0, 20, 900)})
    run = thetakit.train_table(frame, "y", model="linear")
    assert "groups" not in run.summary() and run.summary()["rows"]["test"] == 180


@every_kind
def test_copies_of_test_samples_are_left_out_of_training(noise):
    run = noise.train(np.arange(100), LABELS[:100], test=noise.data(np.arange(60), LABELS[:60]))
    assert run.metrics["accuracy"]["value"] < 0.55
    assert run.summary()["rows"]["left_out"] == warnings_of(run.summary())["leak"]["left_out"] == 60
    assert noise.rows_on("left out", run).tolist() == list(range(60))
    with pytest.raises(InputError, match="Every training sample is a copy"):
        noise.train(np.arange(60), LABELS[:60], test=noise.data(np.arange(60), LABELS[:60]))


@every_kind
def test_evaluate_leads_with_the_samples_that_the_model_did_not_learn_from(noise):
    run = noise.train(np.arange(100), LABELS[:100])
    scored = run.evaluate(noise.data(np.arange(100), LABELS[:100]))
    assert scored["rows"]["test"] == run.summary()["rows"]["test"]
    assert scored["metrics"]["accuracy"]["value"] == pytest.approx(run.metrics["accuracy"]["value"])
    assert len(warnings_of(scored)["leak"]["ids"]) == 100 - scored["rows"]["test"]
    learnt = noise.rows_on("train", run)
    nothing_new = run.evaluate(noise.data(learnt, LABELS[learnt]))
    assert nothing_new["metrics"]["accuracy"]["value"] is None
    assert nothing_new["metrics_with_leaks"]["accuracy"]["value"] > 0


def test_a_split_by_time_leaves_out_earlier_copies_of_later_rows():
    frame = patients().assign(day=np.arange(300))
    frame.loc[:9, ["a", "b", "c", "y"]] = frame.loc[290:, ["a", "b", "c", "y"]].to_numpy()
    run = thetakit.train_table(frame, "y", model="logistic", time="day")
    assert sides(run).tolist() == ["left out"] * 10 + ["train"] * 230 + ["test"] * 60


def clinics(count=60, size=20, seed=0):
    rng = np.random.default_rng(seed)
    clinic, x = np.repeat(np.arange(count), size), rng.normal(size=count * size)
    y = x + 3 * rng.normal(size=count)[clinic] + rng.normal(0, 0.3, len(x))
    return pd.DataFrame({"clinic": [f"c{number}" for number in clinic], "x": x, "y": y})


def test_intervals_and_comparisons_rest_on_groups():
    frame = clinics()
    run = thetakit.train_table(frame, "y", model="linear", group="clinic")
    held = pd.read_csv(run.path / "predictions.csv")
    by_clinic = (held["prediction"] - held["truth"]).abs().groupby(frame["clinic"][held["id"]].to_numpy())
    assert by_clinic.size().tolist() == [20] * 12 and run.summary()["groups"] == 12
    mae = run.metrics["mae"]
    assert (mae["high"] - mae["low"]) / 2 == pytest.approx(2.2 * by_clinic.mean().sem(), rel=0.35)

    flat = thetakit.train_table(frame, "y", model="linear", group="clinic", settings={"alpha": 1e6})
    other = pd.read_csv(flat.path / "predictions.csv")
    gain = (held["prediction"] - held["truth"]).abs() - (other["prediction"] - other["truth"]).abs()
    (pair,) = thetakit.compare(run, flat, metric="mae")["pairs"]
    error = gain.groupby(frame["clinic"][held["id"]].to_numpy()).mean().sem()
    assert (pair["high"] - pair["low"]) / 2 == pytest.approx(2.2 * error, rel=0.15)


def test_groups_of_a_given_test_set_are_left_out_of_training():
    frame, test = clinics(), clinics(10, seed=1)
    run = thetakit.train_table(frame, "y", model="linear", group="clinic", test=test)
    assert warnings_of(run.summary())["group-leak"]["left_out"] == 200
    assert run.summary()["rows"] == {"train": 1000, "validation": 0, "test": 200, "left_out": 200}
    with pytest.raises(InputError, match="no column 'clinic'"):
        thetakit.train_table(frame, "y", group="clinic", test=test.drop(columns="clinic"))


def test_evaluate_scores_only_new_groups():
    run = thetakit.train_table(clinics(), "y", model="linear", group="clinic", test_fraction=0)
    scored = run.evaluate(clinics(75, seed=1))
    assert (scored["rows"]["test"], scored["groups"]) == (300, 15) and "leak" in warnings_of(scored)


def test_a_penalty_is_tuned_on_whole_groups():
    # Each clinic has inputs of its own and a target drawn by lot, which shuffled folds would learn by heart.
    rng, clinic = np.random.default_rng(0), np.repeat(np.arange(40), 10)
    inputs = rng.normal(size=(40, 30))[clinic] + rng.normal(0, 0.01, (400, 30))
    frame = pd.DataFrame(inputs).add_prefix("x").assign(clinic=clinic, y=rng.normal(size=40)[clinic])
    run = thetakit.train_table(frame, "y", model="linear", group="clinic", settings={"alpha": "auto"})
    assert run.metrics["rmse"]["value"] < 1.3 * run.summary()["baseline"]["rmse"]


def test_the_groups_of_a_split_survive_new_groups():
    runs = [thetakit.train_table(clinics(66)[: 20 * count], "y", model="linear", group="clinic") for count in (60, 66)]
    before, after = (sides(run)[:1200] == "test" for run in runs)
    assert (before & after).sum() >= 0.9 * before.sum()
