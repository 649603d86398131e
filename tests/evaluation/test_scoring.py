"""Which metrics, baselines and warnings a set of predictions gets."""

import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats
from sklearn import metrics as reference

import thetakit
from thetakit.evaluation.calibration import coverage
from thetakit.evaluation.classes import ClassEvaluator
from thetakit.evaluation.comparison import paired_test
from thetakit.evaluation.numbers import NumberEvaluator
from thetakit.evaluation.predictions import HeldOut, Predictions
from thetakit.metrics.statistics import Sampling, fit_temperature


def scored(frame, **options):
    result = thetakit.score(frame, truth="truth", prediction="said", **options)
    json.dumps(result, allow_nan=False)
    return result, {warning["code"]: warning["message"] for warning in result["warnings"]}


def classifier(names, rows=600, seed=0):
    rng, names = np.random.default_rng(seed), np.array(names)
    logits = 3 * rng.normal(size=(rows, len(names)))
    frame = pd.DataFrame(special.softmax(logits, axis=1), columns=[f"p_{name}" for name in names])
    truth = names[(logits + rng.gumbel(size=logits.shape)).argmax(axis=1)]
    return frame.assign(truth=truth, said=names[logits.argmax(axis=1)])


def test_a_good_classifier_matches_scikit_learn_and_draws_no_warning():
    frame = classifier(list("abcdefghij"))
    result, warnings = scored(frame)
    truth, chances = frame["truth"], frame.filter(like="p_").to_numpy()
    values = {name: entry["value"] for name, entry in result["metrics"].items()}
    assert values["f1"] == pytest.approx(reference.f1_score(truth, frame["said"], average="macro"))
    assert values["roc_auc"] == pytest.approx(reference.roc_auc_score(truth, chances, multi_class="ovr"))
    assert values["log_loss"] == pytest.approx(reference.log_loss(truth, chances))
    assert result["confusion"] == reference.confusion_matrix(truth, frame["said"]).tolist()
    commonest = truth.value_counts(normalize=True).max()
    assert (result["baseline"]["accuracy"], result["baseline"]["roc_auc"]) == pytest.approx((commonest, 0.5))
    assert all(entry["low"] < entry["value"] < entry["high"] for entry in result["metrics"].values())
    assert not warnings


@pytest.mark.parametrize("names", [["no", "yes"], ["0", "1"], [False, True]])
def test_renaming_labels_changes_no_number(names):
    assert scored(classifier(names))[0]["metrics"] == scored(classifier([0, 1]))[0]["metrics"]


@pytest.mark.parametrize(
    ("labels", "positive"), [(["ham", "ham", "eggs"], "eggs"), (["Yes", "Yes", "No"], "Yes"), (list("abc"), None)]
)
def test_the_positive_class(labels, positive):
    assert scored(pd.DataFrame({"truth": labels, "said": labels}))[0]["positive"] == positive


def test_accuracy_that_only_repeats_the_imbalance():
    result, warnings = scored(pd.DataFrame({"truth": np.repeat(["well", "ill"], [950, 50]), "said": "well"}))
    assert result["metrics"]["precision"]["value"] is None
    assert "predicted" in result["metrics"]["precision"]["reason"]
    assert set(warnings) == {"undefined-metric", "failing-class", "no-better-than-baseline"}


def test_groups_widen_an_interval_of_their_copies_to_that_of_the_originals():
    frame = classifier(list("ab"), rows=100)
    alone, copied = scored(frame)[0], scored(frame.loc[frame.index.repeat(9)].reset_index(), group="index")[0]
    assert copied["metrics"]["accuracy"] == pytest.approx(alone["metrics"]["accuracy"], abs=0.015)


@given(
    st.sampled_from(["classification", "multilabel", "regression"]),
    st.integers(1, 12),
    st.integers(0, 999),
    st.booleans(),
)
@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_tiny_sets_give_intervals_that_hold_their_values(task, rows, seed, weighted):
    classes = np.array(list("abc")[: 2 + seed % 2])
    frame = classifier(classes, rows, seed)
    truth, chances = frame["truth"].to_numpy(), frame.filter(like="p_").to_numpy()
    evaluator, truth, predictions = {
        "classification": (ClassEvaluator(), truth, Predictions(frame["said"].to_numpy(), chances, classes)),
        "multilabel": (
            ClassEvaluator(multilabel=True),
            truth[:, None] == classes,
            Predictions(chances > 0.3, chances, classes),
        ),
        "regression": (NumberEvaluator(), (truth == "a") * 1.0, Predictions(chances[:, 0])),
    }[task]
    weights = (np.arange(rows) + 1) % 3 if weighted else None
    with pytest.warns(thetakit.ThetakitWarning, match="too few"):
        scores = evaluator.score(HeldOut(np.arange(rows), truth, predictions, weights=weights), None, 0)
    for estimate in scores.metrics.values():
        assert estimate.value is not None or estimate.reason
        assert estimate.low is None or estimate.low <= estimate.value <= estimate.high


def test_absolute_errors_get_the_paired_t_test():
    truth, *guesses = np.random.default_rng(0).normal(size=(3, 40))
    statistics = [NumberEvaluator().statistic("mae", HeldOut(truth, truth, Predictions(guess))) for guess in guesses]
    expected = stats.ttest_rel(*(abs(guess - truth) for guess in guesses)).pvalue
    assert paired_test(*statistics, Sampling()).p_value == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("grouped", [False, True])
@pytest.mark.parametrize("metric", ["accuracy", "f1", "roc_auc"])
def test_equal_models_rarely_seem_to_differ(metric, grouped):
    rng, found = np.random.default_rng(0), 0
    groups = np.arange(150) // 5 if grouped else np.arange(150)
    for _ in range(200):
        truth = rng.integers(2, size=150)[groups]
        scores = truth - 0.5 + rng.normal(size=150) * 0.6 + rng.normal(size=(2, 150))[:, groups] * 0.4
        guesses = [Predictions(1 * (own > 0), np.c_[-own, own], np.arange(2)) for own in scores]
        statistics = [ClassEvaluator("1").statistic(metric, HeldOut(truth, truth, guess)) for guess in guesses]
        found += paired_test(*statistics, Sampling(replicates=200, groups=groups if grouped else None)).p_value < 0.05
    assert 1 <= found <= 17


def test_eight_right_answers_vouch_for_nine_in_ten():
    logits = np.eye(2)[[0, 1] * 4] * 1000
    assert special.expit(1000 / fit_temperature(logits, [0, 1] * 4)) == pytest.approx(0.9)


def test_a_model_that_is_always_wrong_loses_its_confidence():
    assert special.expit(1 / fit_temperature(np.eye(2), [1, 0])) == pytest.approx(0.5, abs=0.01)


@pytest.mark.parametrize("overconfidence", [0.01, 1, 20])
def test_a_temperature_undoes_overconfidence(overconfidence):
    rng = np.random.default_rng(0)
    logits = 1.5 * rng.normal(size=(20_000, 4))
    truth = (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)
    stated = Predictions(logits.argmax(axis=1), special.softmax(overconfidence * logits, axis=1), np.arange(4))
    decision = ClassEvaluator().fit_decision(HeldOut(truth, truth, stated), calibrate=True)
    assert decision.temperature == pytest.approx(overconfidence, rel=0.03)


def test_coverage_keeps_ties_together():
    curve = coverage(np.array([0.9, 0.6, 0.6, 0.5]), np.array([True, True, False, False]))
    assert curve["min_confidence"] == [0.9, 0.6, 0.5]
    assert curve["coverage"] == [0.25, 0.75, 1]
    assert curve["accuracy"] == pytest.approx([1, 2 / 3, 0.5])
