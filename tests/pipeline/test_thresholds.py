"""A threshold's goal holds on new data, or the job says what that takes."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats
from sklearn.metrics import fbeta_score

import thetakit
from tests.pipeline.samples import patients, warnings_of
from thetakit import InputError
from thetakit.evaluation.decision import ThresholdRule
from thetakit.evaluation.predictions import HeldOut, Predictions
from thetakit.evaluation.thresholds import best_threshold

pytestmark = pytest.mark.usefixtures("no_reports")


def out_of_fold(run):
    return pd.read_csv(run.path / "out_of_fold.csv")


def chosen(goal, positives, negatives, groups=None):
    """The threshold for these scores, on their own scale, and its stated chance."""
    chances, classes = special.expit(np.r_[positives, negatives]), np.array(["no", "yes"])
    truth = np.repeat(["yes", "no"], [len(positives), len(negatives)])
    held = HeldOut(truth, truth, Predictions(truth, np.c_[1 - chances, chances], classes), groups=groups)
    threshold = best_threshold(ThresholdRule.parse(goal), held, "yes")
    return special.logit(threshold.value), threshold.chance


@pytest.mark.parametrize(("count", "least"), [(19, 0.6), (42, 0.7), (100, 0.85), (400, 0.87)])
def test_a_wanted_recall_holds_on_average_and_as_often_as_is_said(count, least):
    rng = np.random.default_rng(count)
    draws = [chosen("recall=0.95", rng.normal(2.5, size=count), rng.normal(size=300)) for _ in range(200)]
    cuts, said = np.transpose(draws)
    recalls = stats.norm.sf(cuts, 2.5)
    assert 0.95 <= recalls.mean() <= 0.98
    assert np.mean(recalls >= 0.95) >= max(least, said.mean() - 0.06)


def test_a_wanted_precision_holds_on_new_data():
    rng = np.random.default_rng(0)
    cuts = [chosen("precision=0.9", rng.normal(2.5, size=150), rng.normal(size=450))[0] for _ in range(200)]
    found, false = stats.norm.sf(cuts, 2.5), 3 * stats.norm.sf(cuts)
    assert np.mean(found / (found + false) >= 0.9) > 0.8 and found.mean() > 0.5


def test_one_positive_that_looks_like_a_negative_does_not_set_the_threshold():
    rng = np.random.default_rng(0)
    cut, chance = chosen("recall=0.95", np.r_[-1, rng.normal(6, size=41)], rng.normal(size=300))
    assert stats.norm.sf(cut) < 0.01
    assert chance == pytest.approx(stats.beta(41, 2).sf(0.95))


def test_pictures_of_one_part_count_as_one():
    rng = np.random.default_rng(0)
    parts, groups = rng.normal(3, size=20), np.r_[np.arange(200) // 10, 20 + np.arange(300)]
    assert chosen("recall=0.95", parts.repeat(10), rng.normal(size=300), groups)[1] == pytest.approx(1 - 0.95**20)


@pytest.mark.parametrize(
    ("goal", "words"),
    [("recall=0.95", r"at least 19 held-out samples of '1'.*there are 4.*recall=0.8"), ("recall=1", "No number")],
)
def test_too_few_positives_are_refused_with_the_number_needed(goal, words):
    frame = patients(200).query("y == 0 or index < 10")
    with pytest.raises(InputError, match=words):
        thetakit.train_table(frame, "y", threshold=goal)
    with pytest.raises(InputError, match=words):
        thetakit.train_table(frame, "y").predict(frame, threshold=goal)


@pytest.mark.parametrize("model", ["auto", "logistic", "gam", "hinge", "perceptron", "fm"])
def test_a_goal_can_be_asked_of_any_saved_classifier(model):
    run, later = thetakit.train_table(patients(400), "y", model=model), patients(3000, seed=1)
    flagged = run.predict(later, threshold="recall=0.9")["prediction"]
    assert 0.9 <= flagged[later["y"] == 1].mean() < 1 and flagged[later["y"] == 0].mean() < 0.6


def test_of_several_classes_one_is_named_when_the_goal_is():
    run, later = thetakit.train_table(patients(450, classes=3), "y"), patients(3000, seed=1, classes=3)
    with pytest.raises(InputError, match="Name it with"):
        run.predict(later, threshold="recall=0.9")
    assert run.evaluate(later, threshold="recall=0.9", positive=1)["metrics"]["recall"]["value"] >= 0.9


def test_no_held_out_sample_is_judged_by_a_threshold_that_it_set():
    frame = patients(300).query("y == 0 or index < 50")
    run = thetakit.train_table(frame, "y", threshold="recall=0.95", test_fraction=0)
    positives = out_of_fold(run).query("truth == 1")
    assert (positives["p_1"] >= run.summary()["threshold"]).all() and positives["prediction"].mean() < 1
    assert "is 72%" in warnings_of(run.summary())["uncertain-threshold"]["message"]


@pytest.fixture(scope="module")
def screening(tmp_path_factory):
    """A run for a rare class, with the probabilities that it keeps for choosing a threshold."""
    frame = patients(900)
    frame = frame[(frame["y"] == 0) | (frame.index % 10 == 1)]
    out = tmp_path_factory.mktemp("screening") / "run"
    return frame, thetakit.train_table(frame, "y", model="logistic", cv=4, threshold="f2", out=out)


@pytest.mark.parametrize(("rule", "beta"), [("f2", 2), ("F0.5", 0.5)])
def test_a_saved_run_takes_the_threshold_of_the_best_f_score(screening, rule, beta):
    frame, run = screening
    kept = out_of_fold(run)
    threshold = run.evaluate(frame, threshold=rule)["threshold"]
    best = max(fbeta_score(kept["truth"], kept["p_1"] >= cut, beta=beta) for cut in kept["p_1"][kept["truth"] == 1])
    assert fbeta_score(kept["truth"], kept["p_1"] >= threshold, beta=beta) == pytest.approx(best)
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
