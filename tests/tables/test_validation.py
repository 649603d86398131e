"""What `auto` settles by validation, and the intervals and joint effects of the run that it gives."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special

import thetakit
from tests.conftest import reports_skipped
from thetakit import InputError
from thetakit.api.run import contents
from thetakit.core import onnx_runtime
from thetakit.linear import GAMRegressor, NetworkClassifier, NetworkRegressor


def gems(rows=1500, seed=0):
    """The price multiplies, and is too little skewed for any rule to see that. Length and width move together."""
    rng = np.random.default_rng(seed)
    size, grade = rng.uniform(1, 3, rows), rng.choice(["Very Good", "Fair"], rows)
    frame = pd.DataFrame({"length": size + rng.normal(0, 0.03, rows), "width": size + rng.normal(0, 0.03, rows)})
    price = 100 * size**2 * np.where(grade == "Fair", 1, 2) * rng.gamma(100, 0.01, rows)
    return frame.round(3).assign(grade=grade, price=price.round(2))


def train(frame, target, out, **options):
    with reports_skipped():
        return thetakit.train_table(frame, target, out=out, **options)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return thetakit.load(thetakit.train_table(gems(), "price", out=tmp_path_factory.mktemp("gems") / "run").path)


def test_the_family_is_chosen_by_validation(run):
    assert run.model == "gam" and run.estimator.family_.link_name == "log"
    assert "family did better than the gaussian" in contents(run).record.reason


def test_intervals_hold_their_share_and_widen_with_the_errors(run):
    new = gems(6000, seed=1)
    for level, options in ((0.95, {}), (0.8, {"interval": 0.8})):
        found = run.predict(new, **options).assign(truth=new["price"]).sort_values("prediction")
        inside = found["truth"].between(found["low"], found["high"]).to_numpy()
        assert [third.mean() for third in np.array_split(inside, 3)] == pytest.approx([level] * 3, abs=0.04)
    widths = (found["high"] - found["low"]).to_numpy()
    assert widths[-500:].mean() > 5 * widths[:500].mean()


def test_the_coverage_that_a_run_states_is_that_of_its_test_rows(run):
    test = pd.read_csv(run.path / "predictions.csv")
    share = test["truth"].between(test["low"], test["high"]).mean()
    assert run.summary()["bands"]["held"]["value"] == pytest.approx(share)
    assert f"{share:.1%}" in run.report_path.read_text().partition("Prediction intervals")[2]
    with pytest.raises(InputError, match=r"interval.* 1"):
        run.predict(gems(3), interval=95)


@pytest.mark.parametrize("streamed", [False, True])
def test_a_named_or_streamed_model_has_intervals_too(streamed, tmp_path):
    data = gems(900)
    if streamed:
        (tmp_path / "parts").mkdir()
        data.to_parquet(tmp_path / "parts/all.parquet")
        data = tmp_path / "parts"
    new = gems(3000, seed=1)
    found = train(data, "price", tmp_path / "run", model="linear").predict(new)
    assert new["price"].between(found["low"], found["high"]).mean() == pytest.approx(0.95, abs=0.03)


def test_a_positive_target_gets_no_negative_prediction(tmp_path):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"size": rng.uniform(10, 12, 200).round(3)})
    run = train(frame.assign(cost=3 * frame["size"] - 10 + rng.normal(0, 0.5, 200)), "cost", tmp_path / "run")
    far = pd.DataFrame({"size": [0.0]})
    assert run.estimator.predict(far)[0] < 0
    assert run.predict(far)[["prediction", "low"]].to_numpy().tolist() == [[0, 0]]
    run.export(path := tmp_path / "model.onnx")
    assert onnx_runtime.InferenceSession(path.read_bytes()).run(None, {"size": np.zeros(1)})[0] == 0


def test_a_network_is_taken_where_three_columns_act_together(tmp_path):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(1400, 3)).round(3), columns=["a", "b", "c"])
    run = train(frame.assign(sign=frame.prod(axis=1) > 0), "sign", tmp_path / "run")
    assert run.model == "network" and run.metrics["accuracy"]["value"] > 0.9
    assert "no effects to read" in contents(run).record.reason
    with pytest.raises(InputError, match="cannot be taken apart"):
        run.explain(frame)
    with pytest.raises(InputError, match="predicts a number"):
        run.predict(frame, interval=0.9)


def test_a_network_follows_its_family_offset_and_weights():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": rng.uniform(-1, 1, 1500), "shop": rng.choice(["a", "b"], 1500)})
    rates, offset = np.exp(2 + frame["x"] * np.where(frame["shop"] == "a", 1, -1)), rng.normal(size=1500)
    # The rows without weight would mislead it.
    counts, weights = rng.poisson(rates * np.exp(offset)), np.arange(1500) % 5 > 0
    model = NetworkRegressor("poisson", width=24).fit(frame, np.where(weights, counts, 100), weights * 1.0, offset)
    assert np.abs(model.predict(frame) / rates - 1).mean() < 0.05
    classifier = NetworkClassifier(width=24).fit(frame, rng.random(1500) < special.expit(2 * np.log(rates) - 4))
    assert np.abs(classifier.predict_proba(frame)[:, 1] - special.expit(2 * np.log(rates) - 4)).mean() < 0.05


def test_correlated_columns_are_shown_as_one_effect(run):
    (group,) = run.summary()["correlated"]
    name = " + ".join(group["columns"])
    assert sorted(group["columns"]) == ["length", "width"]
    effects = pd.read_csv(run.path / "effects.csv")
    assert set(effects["part_of"][effects["term"].isin(["length", "width"])]) == {name}
    joint = effects[effects["term"] == name].astype({"level": float})
    assert np.polyfit(np.log(joint["level"]), np.log(joint["effect"]), 1)[0] == pytest.approx(2, abs=0.1)

    why = run.explain(gems(20, seed=1))
    assert name in why and "length" not in why
    assert_allclose(np.exp(why.loc[:, "(Intercept)":].sum(axis=1)), why["prediction"])
    with pytest.raises(InputError, match="effect:length"):
        run.plot("effect:length")


def test_effects_that_cancel_have_a_small_joint_effect():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"a": rng.normal(size=2000)})
    frame["b"] = frame["a"] + rng.normal(0, 0.1, 2000)
    effects = GAMRegressor(pairs=0).fit(frame, 10 * (frame["a"] - frame["b"]) + rng.normal(0, 0.1, 2000)).effects()
    sizes = effects["effect"].abs().groupby(effects["part_of"] == "").max()
    assert sizes[False] > 20 and sizes[True] < 1


def test_a_linear_model_gives_the_joint_slope(cli, no_reports):
    frame = gems(300)
    frame.assign(price=2 * frame["length"] + 3 * frame["width"] + np.sin(np.arange(300)) / 9).to_csv(
        "gems.csv", index=False
    )
    outcome = cli("train", "table", "gems.csv", "--target", "price", "--model", "linear", "--out", "run")
    assert "'length + width' is their joint effect" in outcome.stdout
    joint = pd.read_csv("run/effects.csv").set_index("term")["effect"]["length + width"]
    assert joint == pytest.approx(5, abs=0.05)


def test_the_summary_of_effects_includes_a_rare_level(cli, no_reports):
    rng = np.random.default_rng(0)
    shops = np.r_[np.repeat(list("abcdefgh"), 40), ["rare"] * 12]
    pd.DataFrame({"shop": shops, "change": 5 * (shops == "rare") + rng.normal(size=332)}).to_csv("a.csv", index=False)
    outcome = cli(
        "train", "table", "a.csv", "--target", "change", "--model", "gam", "--test-fraction", 0, "--group", "none"
    )
    assert "rare (12 rows)" in outcome.stdout


def test_a_coefficient_of_zero_is_not_among_the_clearest(tmp_path):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(100, 3)), columns=["useful", "idle", "spare"])
    settings = {"alpha": 0.5, "l1_ratio": 1}
    run = train(frame.assign(y=3 * frame["useful"]), "y", tmp_path / "run", model="linear", settings=settings)
    assert [label.get_text() for label in run.plot("coefficients").axes[0].get_yticklabels()] == ["useful"]


def test_an_exported_level_may_have_any_letter_case(run, tmp_path):
    grades = np.array(["very good", "vERY gOOD", "  VERY   Good\t", "fAiR", "Fairy", "very"], object)
    new = pd.DataFrame({"length": 2.0, "width": 2.0, "grade": grades})
    run.export(path := tmp_path / "model.onnx")
    found = onnx_runtime.InferenceSession(path.read_bytes()).run(None, {name: new[name].to_numpy() for name in new})[0]
    with pytest.warns(thetakit.ThetakitWarning, match="'Fairy'"):
        assert_allclose(found, run.predict(new)["prediction"])
    assert found[0] == found[1] == found[2] != found[5]
