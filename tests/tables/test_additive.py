"""The additive model in a run, and what an analyst takes away from one."""

import re

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import special
from sklearn import metrics

import thetakit
import thetakit.metrics
from tests.conftest import reports_skipped
from thetakit import InputError


def policies(rows=900, seed=0):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "Age": rng.integers(18, 80, rows),
            "area": rng.choice(["city", "town", "<b>$farm$"], rows),
            "power": rng.normal(100, 20, rows).round(2),
            "years": rng.uniform(0.5, 2, rows).round(3),
        }
    )
    rate = np.exp(((frame["Age"] - 50) / 25) ** 2 + 0.5 * (frame["area"] == "city"))
    return frame.assign(claims=rng.poisson(rate * frame["years"]))


def train(frame, target, **options):
    with reports_skipped():
        return thetakit.train_table(frame, target, out="run", overwrite=True, **options)


def codes(summary):
    return {warning["code"]: warning["message"] for warning in summary["warnings"]}


@pytest.fixture(autouse=True)
def in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    out = tmp_path_factory.mktemp("additive") / "run"
    return thetakit.load(thetakit.train_table(policies(), "claims", exposure="years", out=out).path)


def test_auto_takes_curves_where_they_pay_and_lines_otherwise(run):
    assert run.summary()["model"] == "gam"
    for seed in range(4):
        frame = policies(400, seed)
        frame["cost"] = frame["power"] + frame["Age"] + np.random.default_rng(seed + 9).normal(0, 20, 400)
        assert train(frame, "cost").summary()["model"] == "linear"
    assert train(policies(), "claims", exposure="years", settings={"alpha": 0}).summary()["model"] == "poisson"


def test_effects_are_relativities_that_multiply_to_the_prediction(run):
    effects = pd.read_csv(run.path / "effects.csv")
    assert list(effects) == ["term", "level", "effect", "low", "high", "rows"]
    assert ((effects["low"] < effects["effect"]) & (effects["effect"] < effects["high"])).all()
    area, age = (effects[effects["term"] == term].set_index("level") for term in ("area", "Age"))
    assert area["rows"].sum() == 900 - run.summary()["rows"]["test"]
    assert area["effect"]["city"] / area["effect"]["town"] == pytest.approx(np.exp(0.5), rel=0.15)
    assert age["effect"]["20"] / age["effect"]["50"] == pytest.approx(np.exp(1.44), rel=0.2)
    new = policies(5, seed=1)
    assert_allclose(np.exp(run.explain(new)["Age"]), age["effect"][new["Age"].astype(str)])


def test_the_report_shows_effects_and_lift_with_markup_as_text(run):
    page = (run.path / "report.html").read_text()
    assert all(words in page for words in ("Effects are relativities", "The lift chart", "By factor", "Gini"))
    assert "&lt;b&gt;$farm$" in page and "<b>$farm" not in page


def test_a_wide_band_at_rare_values_does_not_flatten_the_plotted_curve():
    rng = np.random.default_rng(0)
    points = rng.integers(0, 12, 3000)
    points[:3] = 16, 18, 21
    frame = pd.DataFrame({"points": points, "claims": rng.poisson(np.where(points % 3 == 0, 1.5, 0.3))})
    path = thetakit.train_table(frame, "claims", model="gam", settings={"family": "poisson"}, out="run").path
    effects, page = pd.read_csv(path / "effects.csv"), (path / "report.html").read_text()
    labels = re.findall(r"<text[^>]*>([^<]*)<", page[: page.index("</svg>")])
    highest_tick = float(labels[-1])
    assert effects["effect"].max() < highest_tick < effects["high"].max() / 2


def test_explain_adds_up_and_never_writes_over_its_input(run, cli):
    policies(20, seed=1).to_csv("new.csv", index=False)
    assert cli("explain", run.path, "new.csv", "--out", "new.csv", "--overwrite").refused("new.csv")
    cli("explain", run.path, "new.csv", "--out", "why.csv")
    why = pd.read_csv("why.csv")
    assert_allclose(np.exp(why.drop(columns=["id", "prediction"]).sum(axis=1)), run.predict("new.csv")["prediction"])
    assert_allclose(why["(offset)"], np.log(pd.read_csv("new.csv")["years"]))


@pytest.mark.parametrize("model", ["gam", "logistic"])
@pytest.mark.parametrize("classes", [2, 3])
def test_a_classifier_is_explained_in_log_odds(model, classes):
    frame = policies(300).rename(columns={"power": "probability"}).set_axis(range(1000, 1300))
    frame["risk"] = np.array(["a", "b", "c"])[np.minimum(frame.pop("claims") // 2, classes - 1)]
    frame.loc[::9, "Age"] = np.nan
    options = {"settings": {"pairs": 0}} if model == "gam" else {}
    run = train(frame, "risk", model=model, positive="a", **options)
    why, predicted = run.explain(frame[:10]), run.predict(frame[:10])
    scores = why.drop(columns=["id", "prediction", "class", "probability"]).sum(axis=1).to_numpy()
    assert why.index.unique().equals(frame.index[:10])
    if classes == 2:
        assert_allclose([special.expit(scores), why["probability"]], [predicted["p_a"]] * 2)
        effects = pd.read_csv("run/effects.csv").query("term == 'area'").set_index("level")["effect"]
        assert effects["city"] < effects["town"]
    else:
        assert_allclose(special.softmax(scores.reshape(10, 3), axis=1), predicted[["p_a", "p_b", "p_c"]])
        assert "class" in pd.read_csv("run/effects.csv")


def test_a_glm_writes_its_effects_too():
    frame = policies(300)
    train(frame, "claims", model="poisson", exposure="years", reference={"area": "town"}, test_fraction=0)
    expected = smf.poisson("claims ~ Age + power + C(area, Treatment('town'))", frame, exposure=frame["years"])
    ratios = np.exp(expected.fit(disp=False).params)
    effects = pd.read_csv("run/effects.csv").set_index(["term", "level"])
    assert effects.loc[("area", "town")].tolist() == [1, 1, 1, (frame["area"] == "town").sum()]
    found = effects["effect"][[("area", "city"), ("Age", "per unit")]]
    assert_allclose(found, [ratios.filter(like="city").item(), ratios["Age"]], rtol=1e-6)


def test_terms_from_the_command_line(cli, no_reports):
    policies(300).to_csv("data.csv", index=False)
    start = ("train", "table", "data.csv", "--target", "claims", "--exposure", "years", "--out", "run", "--overwrite")
    outcome = cli(*start, "--term", "bands(age,30,60)", "--term", "increasing(power)")
    assert "relativities" in outcome.stdout
    assert pd.read_csv("run/effects.csv").query("term == 'Age'")["level"].tolist()[1] == "30 to under 60"
    assert cli(*start, "--term", "spline(agee)").refused("Did you mean 'Age'")
    assert cli(*start, "--term", "spline(Age)", "--drop", "Age").refused("not an input")
    assert cli(*start, "--term", "spline(Age)", "--model", "poisson").refused("--model gam")
    assert cli(*start, "--model", "gam", "--reference", "area=town").refused("--reference")


@pytest.mark.parametrize(("family", "power"), [("gamma", 2), ("tweedie", 1.3)])
def test_amounts_are_judged_by_their_deviance_and_printed_readably(cli, no_reports, family, power):
    frame = policies(300)
    frame["cost"] = np.random.default_rng(0).gamma(2, 1e3 * frame.pop("claims") + 7e4).round()
    frame.to_csv("data.csv", index=False)
    settings = ["--set", f"family={family}", *(["--set", f"power={power}"] if power < 2 else [])]
    outcome = cli("train", "table", "data.csv", "--target", "cost", "--model", "glm", *settings, "--out", "run")
    assert "e+0" not in outcome.stdout
    held, summary = pd.read_csv("run/predictions.csv"), thetakit.load("run").summary()
    expected = metrics.mean_tweedie_deviance(held["truth"], held["prediction"], power=power)
    assert summary["metrics"][f"{family}_deviance"]["value"] == pytest.approx(expected)
    assert summary["metrics"]["gini"]["value"] == pytest.approx(
        thetakit.metrics.gini(held["truth"], held["prediction"])
    )


def test_a_dated_table_is_also_scored_on_its_latest_rows(cli, no_reports):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"day": pd.date_range("2024-01-01", periods=100).repeat(5), "x": rng.normal(size=500)})
    frame["sales"] = frame["x"] + np.maximum(frame.index - 400, 0) / 10 + rng.normal(0, 0.3, 500)
    frame.to_csv("data.csv", index=False)
    summary = cli("train", "table", "data.csv", "--target", "sales", "--model", "linear", "--json").json
    assert "--time day" in codes(summary)["worse-on-latest"]
    by_time = train(frame, "sales", model="linear", time="day", keep="day").summary()
    assert "latest" not in by_time and summary["latest"]["since"] == "2024-03-21"
    early = smf.ols("sales ~ x + I(index // 5)", frame.reset_index()[:400]).fit()
    expected = metrics.root_mean_squared_error(frame["sales"][400:], early.predict(frame.reset_index()[400:]))
    assert summary["latest"]["metrics"]["rmse"]["value"] == pytest.approx(expected)
    steady = train(frame.assign(sales=frame["x"] + rng.normal(0, 0.3, 500)), "sales", model="linear").summary()
    assert steady["latest"] and "worse-on-latest" not in codes(steady)


def test_coefficients_allow_for_groups():
    rng = np.random.default_rng(0)
    clinic = np.repeat(np.arange(30), 10)
    frame = pd.DataFrame({"clinic": [f"c{n}" for n in clinic], "dose": rng.normal(size=30)[clinic]})
    frame["y"] = rng.normal(size=30)[clinic] + rng.normal(0, 0.3, 300)
    ours = train(frame, "y", model="linear", group="clinic", test_fraction=0).estimator.summary().coefficients
    expected = smf.ols("y ~ dose", frame).fit(cov_type="cluster", cov_kwds={"groups": clinic}, use_t=True)
    assert_allclose(ours[["std_error", "p_value"]].T, [expected.bse, expected.pvalues], rtol=0.02)


def test_training_rows_do_not_pass_as_a_test_set_even_in_a_table_of_bands():
    def banded(seed):
        frame = pd.DataFrame(np.random.default_rng(seed).integers(0, 4, (400, 7))).add_prefix("q")
        return frame.rename(columns={"q6": "y"})

    options = {"model": "logistic", "categorical": "y"}
    assert "leak" not in codes(train(banded(0), "y", test=banded(1), **options).summary())
    run = train(banded(0), "y", test=banded(0)[:100], **options)
    assert "leak" in codes(run.summary()) and run.summary()["rows"]["train"] <= 300
    assert run.evaluate(banded(0)[100:])["rows"]["test"] < 30
    assert run.evaluate(banded(2))["rows"]["test"] == 400


def test_a_model_without_terms_says_that_it_cannot_be_explained():
    frame = policies(100).assign(claims=lambda table: table["claims"] > 2)
    with pytest.raises(InputError, match="gam"):
        train(frame, "claims", model="perceptron").explain(frame)


def test_a_split_by_time_still_lets_auto_see_the_weekday():
    days = pd.date_range("2024-01-01", periods=200)
    sales = 20 * (days.day_of_week > 4) + np.random.default_rng(0).normal(size=200)
    frame = pd.DataFrame({"day": days, "promotion": np.arange(200) % 2, "sales": sales})
    assert train(frame, "sales", time="day").metrics["rmse"]["value"] < 1.5
    assert train(frame, "sales", time="day", drop="day").metrics["rmse"]["value"] > 5
