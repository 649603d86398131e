"""Choosing settings on folds, and what the run keeps of that."""

import numpy as np
import pandas as pd
import pytest
from scipy import special
from sklearn.metrics import fbeta_score, precision_score, recall_score

import thetakit
from tests.pipeline.samples import patients, warnings_of
from thetakit import InputError
from thetakit.linear import LogisticRegression

pytestmark = pytest.mark.usefixtures("no_reports")


def out_of_fold(run):
    return pd.read_csv(run.path / "out_of_fold.csv")


def test_leave_one_out_scores_are_those_of_the_hat_matrix():
    frame = patients(30).drop(columns="y")
    run = thetakit.train_table(frame, "a", model="linear", cv=30, test_fraction=0)
    design = np.c_[np.ones(30), frame[["b", "c"]]]
    hat = design @ np.linalg.pinv(design)
    residuals = (frame["a"] - hat @ frame["a"]) / (1 - np.diag(hat))
    kept, selection = out_of_fold(run), run.summary()["selection"]
    np.testing.assert_allclose(kept["truth"] - kept["prediction"], residuals)
    assert selection["score"] == pytest.approx(residuals.abs().mean())
    assert selection["low"] <= selection["score"] <= selection["high"]


def test_a_search_takes_the_best_and_refits_it_on_all_but_the_test_set():
    frame = patients()
    run = thetakit.train_table(frame, "y", model="logistic", cv=3, search={"alpha": [1e4, 0.01]})
    assert run.summary()["selection"]["best"] == {"alpha": 0.01}
    learnt = frame.drop(index=pd.read_csv(run.path / "predictions.csv")["id"])
    assert sorted(out_of_fold(run)["id"]) == list(learnt.index)
    alone = LogisticRegression(alpha=0.01).fit(learnt[["a", "b", "c"]], learnt["y"])
    np.testing.assert_allclose(run.estimator.coef_, alone.coef_, rtol=1e-6)


def test_repeats_do_not_narrow_the_interval():
    once, often = (
        thetakit.train_table(patients(), "y", model="logistic", cv=3, repeats=repeats).summary()["selection"]
        for repeats in (1, 5)
    )
    assert often["high"] - often["low"] == pytest.approx(once["high"] - once["low"], rel=0.25)


def test_an_error_names_its_fold():
    with pytest.raises(InputError, match="With alpha=-1, fold 1 of 3"):
        thetakit.train_table(patients(), "y", model="logistic", cv=3, search={"alpha": [1, -1]})


def test_no_validation_data_means_that_every_row_is_learnt():
    def weights(frame):
        options = {"validation_fraction": 0, "test_fraction": 0, "settings": {"epochs": 4, "hidden": [8]}}
        return thetakit.train_table(frame, "y", model="mlp", **options).predict(frame)["p_1"].to_numpy()

    frame = patients(12)
    usual = weights(frame)
    for row in frame.index:
        assert not np.allclose(weights(frame.assign(y=frame["y"].mask(frame.index == row, 1 - frame["y"]))), usual)


def test_a_temperature_makes_confidences_come_true():
    rng = np.random.default_rng(0)
    inputs = rng.normal(size=(6000, 3))
    frame = pd.DataFrame(inputs, columns=["a", "b", "c"]).assign(y=(inputs + rng.gumbel(size=inputs.shape)).argmax(1))
    run = thetakit.train_table(frame, "y", model="hinge")
    stated = run.predict(frame)[["p_0", "p_1", "p_2"]].to_numpy()
    assert np.abs(stated - special.softmax(inputs, axis=1)).mean() < 0.025


@pytest.fixture(scope="module")
def screening(tmp_path_factory):
    """A run for a rare class, with the probabilities that it keeps for choosing a threshold."""
    frame = patients(900)
    frame = frame[(frame["y"] == 0) | (frame.index % 10 == 1)]
    out = tmp_path_factory.mktemp("screening") / "run"
    return frame, thetakit.train_table(frame, "y", model="logistic", cv=4, threshold="f2", out=out)


@pytest.mark.parametrize(
    ("rule", "merit"),
    [
        ("f2", lambda y, said: fbeta_score(y, said, beta=2)),
        ("F0.5", lambda y, said: fbeta_score(y, said, beta=0.5)),
        ("precision=0.8", lambda y, said: recall_score(y, said) * (precision_score(y, said) >= 0.8)),
        ("recall=0.95", lambda y, said: precision_score(y, said) * (recall_score(y, said) >= 0.95)),
    ],
)
def test_a_saved_run_takes_the_best_threshold_for_any_goal(screening, rule, merit):
    frame, run = screening
    kept = out_of_fold(run)
    threshold = run.evaluate(frame, threshold=rule)["threshold"]
    best = max(merit(kept["truth"], kept["p_1"] >= cut) for cut in kept["p_1"][kept["truth"] == 1])
    assert merit(kept["truth"], kept["p_1"] >= threshold) == pytest.approx(best)
    predictions = run.predict(frame, threshold=rule)
    assert (predictions["prediction"] == (predictions["p_1"] >= threshold)).all()


def test_the_headline_is_the_metric_that_was_chosen(screening):
    summary, held = screening[1].summary(), pd.read_csv(screening[1].path / "predictions.csv")
    assert summary["headline"] == "f2"
    assert summary["metrics"]["f2"]["value"] == pytest.approx(fbeta_score(held["truth"], held["prediction"], beta=2))
    assert summary["baseline"]["f2"] == pytest.approx(fbeta_score(held["truth"], np.ones(len(held)), beta=2))
    assert "no-better-than-baseline" not in warnings_of(summary)
    page = screening[1].report_path.read_text()
    assert "F2 on" in page and "Recall against false alarms" in page


def test_a_precision_out_of_reach_is_said():
    frame = pd.DataFrame({"x": np.arange(400) // 2 % 2, "y": np.arange(400) % 2})
    run = thetakit.train_table(frame, "y", model="logistic", threshold="precision=0.99")
    assert "precision-out-of-reach" in warnings_of(run.summary())


@pytest.mark.parametrize("text", ["best", "f0", "1.5", "precision=95", "nan", ""])
def test_bad_threshold_text_is_refused(text):
    with pytest.raises(InputError, match="is not understood"):
        thetakit.train_table(patients(), "y", threshold=text)
