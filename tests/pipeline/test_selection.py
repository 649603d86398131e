"""Choosing settings on folds, and what the run keeps of that."""

import numpy as np
import pandas as pd
import pytest
from scipy import special

import thetakit
from tests.pipeline.samples import patients, warnings_of
from thetakit import InputError
from thetakit.evaluation.classes import ClassEvaluator
from thetakit.evaluation.predictions import HeldOut, Predictions
from thetakit.linear import LogisticRegression
from thetakit.pipeline.attempts import chosen_without_themselves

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


def test_a_tie_is_called_a_tie(cli):
    patients().to_csv("own.csv", index=False)
    command = "train table own.csv --target y --model logistic --cv 3 --search alpha=1,1 --out run"
    said = cli(*command.split()).stdout
    assert "2 trials tie" in said and "best with" not in said
    assert thetakit.load("run").summary()["selection"]["ties"] == [{"alpha": 1}] * 2


def test_a_search_that_loses_to_the_default_says_so():
    run = thetakit.train_table(patients(), "y", model="logistic", cv=3, search={"alpha": [1e3, 1e4]})
    selection = run.summary()["selection"]
    assert selection["default"] < 0.5 < selection["score"] and len(selection["candidates"]) == 2
    assert "alpha=1000" in warnings_of(run.summary())["worse-than-default"]["message"]


def test_the_cross_validated_score_is_not_flattered_by_a_choice_among_guesses():
    rng, classes, fair, best = np.random.default_rng(0), np.array(["a", "b"]), [], []
    for _ in range(40):
        truth = rng.choice(classes, 60)
        entrants = [
            HeldOut(np.arange(60), truth, Predictions(rng.choice(classes, 60), None, classes)) for _ in range(8)
        ]
        held = chosen_without_themselves(entrants, ClassEvaluator())
        fair.append(np.mean(held.truth == held.predictions.predicted))
        best.append(max(np.mean(each.truth == each.predictions.predicted) for each in entrants))
    assert np.mean(fair) == pytest.approx(0.5, abs=0.03) and np.mean(best) > 0.57
