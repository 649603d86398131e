import dataclasses
import json

import numpy as np
import pytest
from scipy import special
from sklearn.metrics import fbeta_score, precision_score, recall_score

from thetakit.core.errors import InputError, ThetakitWarning
from thetakit.evaluation.calibration import Decision, check_threshold, coverage, fit_decision, reliability
from thetakit.metrics._temperature import fit_temperature


def sample(classes, rows, overconfidence=1.0):
    rng = np.random.default_rng(0)
    logits = 1.5 * rng.normal(size=(rows, len(classes)))
    truth = classes[(logits + rng.gumbel(size=logits.shape)).argmax(axis=1)]
    return truth, special.softmax(overconfidence * logits, axis=1), classes


def thresholded(data, text, **options):
    return fit_decision(*data, calibrate=False, threshold=text, **{"positive": None} | options)


@pytest.mark.parametrize("overconfidence", [0.01, 1, 20])
def test_temperature_undoes_overconfidence(overconfidence):
    truth, probabilities, classes = sample(np.array(list("abcd")), 20_000, overconfidence)
    decision = fit_decision(truth, probabilities, classes, calibrate=True, threshold=None, positive=None)
    assert decision.temperature == pytest.approx(overconfidence, rel=0.03)
    calibrated = Decision(**json.loads(json.dumps(dataclasses.asdict(decision)))).apply(probabilities, classes)
    assert (calibrated.predicted == classes[probabilities.argmax(axis=1)]).all()
    assert reliability(calibrated.probabilities.max(axis=1), calibrated.predicted == truth)["error"] < 0.015


def test_eight_right_answers_vouch_for_nine_in_ten():
    logits = np.eye(2)[[0, 1] * 4] * 1000
    assert special.expit(1000 / fit_temperature(logits, [0, 1] * 4)) == pytest.approx(0.9)


def test_a_model_that_is_always_wrong_loses_its_confidence():
    assert special.expit(1 / fit_temperature(np.eye(2), [1, 0])) == pytest.approx(0.5, abs=0.01)


@pytest.mark.parametrize("beta", [0.5, 2])
def test_the_threshold_has_the_best_f_score(beta):
    truth, probabilities, classes = data = sample(np.array([0, 1]), 80)
    predicted = thresholded(data, f"F{beta}").apply(probabilities, classes).predicted
    best = max(fbeta_score(truth, probabilities[:, 1] >= cut, beta=beta) for cut in probabilities[:, 1])
    assert fbeta_score(truth, predicted, beta=beta) == pytest.approx(best)


def test_a_wanted_precision_is_met_with_the_most_recall():
    truth, probabilities, classes = data = sample(np.array([0, 1]), 80)
    predicted = thresholded(data, "precision=0.9", positive="0").apply(probabilities, classes).predicted == 0
    candidates = [probabilities[:, 0] >= cut for cut in probabilities[:, 0]]
    most = max(recall_score(truth == 0, called) for called in candidates if np.mean(truth[called] == 0) >= 0.9)
    assert precision_score(truth == 0, predicted) >= 0.9
    assert recall_score(truth == 0, predicted) == most


def test_a_precision_out_of_reach_is_said():
    with pytest.warns(ThetakitWarning, match="No threshold reaches"):
        thresholded((np.array([0, 1]), np.full((2, 2), 0.5), np.array([0, 1])), "precision=0.9")


def test_several_labels_share_one_threshold():
    truth = np.random.default_rng(0).random((50, 3)) < 0.4
    probabilities, classes = 0.1 + 0.2 * truth, np.array(list("abc"))
    decision = fit_decision(
        truth, probabilities, classes, calibrate=True, threshold="f1", positive=None, multilabel=True
    )
    assert (decision.apply(probabilities, classes, multilabel=True).predicted == truth).all()


@pytest.mark.parametrize("text", ["best", "f0", "1.5", "precision=95", "nan", ""])
def test_bad_threshold_text_is_refused(text):
    with pytest.raises(InputError, match="--threshold"):
        check_threshold(text)


def test_a_threshold_among_many_classes_needs_a_positive():
    with pytest.raises(InputError, match="--positive"):
        thresholded(sample(np.array(list("abc")), 30), "0.3")


def test_coverage_keeps_ties_together():
    curve = coverage(np.array([0.9, 0.6, 0.6, 0.5]), np.array([True, True, False, False]))
    assert curve["min_confidence"] == [0.9, 0.6, 0.5]
    assert curve["coverage"] == [0.25, 0.75, 1]
    assert curve["accuracy"] == pytest.approx([1, 2 / 3, 0.5])
