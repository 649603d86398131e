import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special
from sklearn import metrics as reference

from thetakit.core.errors import InputError, warnings_to
from thetakit.evaluation.scoring import Predictions, choose_positive, higher_is_better, point_score, score


def scored(*arguments, training_targets=None, **options):
    caught = []
    with warnings_to(caught.append):
        result = score(*arguments, training_targets=training_targets, **options)
    json.dumps(result, allow_nan=False)
    return result, {warning.code: str(warning) for warning in caught}


def classifier(names, rows=600, seed=0):
    rng, names = np.random.default_rng(seed), np.array(names)
    logits = 3 * rng.normal(size=(rows, len(names)))
    truth = names[(logits + rng.gumbel(size=logits.shape)).argmax(axis=1)]
    return truth, Predictions(names[logits.argmax(axis=1)], special.softmax(logits, axis=1), names)


def test_a_good_classifier_matches_scikit_learn_and_draws_no_warning():
    truth, predictions = classifier(list("abcdefghij"))
    result, warnings = scored("classification", truth, predictions, training_targets=np.array(list("abcdefghijj")))
    values = {name: entry["value"] for name, entry in result["metrics"].items()}
    assert values["f1"] == pytest.approx(reference.f1_score(truth, predictions.predicted, average="macro"))
    assert values["roc_auc"] == pytest.approx(
        reference.roc_auc_score(truth, predictions.probabilities, multi_class="ovr")
    )
    assert values["log_loss"] == pytest.approx(reference.log_loss(truth, predictions.probabilities))
    assert values == {name: point_score(name, truth, predictions) for name in values}
    assert result["confusion"] == reference.confusion_matrix(truth, predictions.predicted).tolist()
    assert (result["baseline"]["accuracy"], result["baseline"]["roc_auc"]) == pytest.approx(
        (np.mean(truth == "j"), 0.5)
    )
    assert all(entry["low"] < entry["value"] < entry["high"] for entry in result["metrics"].values())
    assert not warnings


@pytest.mark.parametrize("names", [["no", "yes"], ["0", "1"], [False, True]])
def test_renaming_labels_changes_no_number(names):
    assert (
        scored("classification", *classifier(names))[0]["metrics"]
        == scored("classification", *classifier([0, 1]))[0]["metrics"]
    )


def test_the_positive_class():
    assert choose_positive(np.array(["ham", "ham", "eggs"])) == "eggs"
    assert choose_positive(np.array(["Yes", "Yes", "No"])) == "Yes"
    assert choose_positive(np.array(list("abc"))) is None
    with pytest.raises(InputError, match="'spam'"):
        scored("classification", *classifier(["ham", "eggs"]), positive="spam")


def test_a_class_missing_from_the_test_set_and_one_new_to_the_model():
    truth, predictions = classifier(list("abc"))
    truth[truth == "c"] = "z"
    result, warnings = scored("classification", truth, predictions)
    recalls = {row["label"]: row["recall"]["value"] for row in result["per_class"]}
    assert (recalls["c"], recalls["z"]) == (None, 0)
    assert result["metrics"]["accuracy"]["value"] == np.mean(truth == predictions.predicted)
    assert "'z'" in warnings["unseen-class"]


def test_accuracy_that_only_repeats_the_imbalance():
    truth = np.repeat(["well", "ill"], [950, 50])
    result, warnings = scored("classification", truth, Predictions(np.full(1000, "well")))
    assert result["metrics"]["precision"]["value"] is None
    assert "predicted" in result["metrics"]["precision"]["reason"]
    assert set(warnings) == {"undefined-metric", "failing-class", "no-better-than-baseline"}


def test_a_small_test_set():
    assert "small-test-set" in scored("classification", *classifier(list("ab"), rows=25))[1]


def test_regression_against_the_strongest_baseline():
    rng = np.random.default_rng(0)
    truth = rng.normal(size=500)
    guess = Predictions(truth + rng.normal(0, 0.5, 500))
    result, warnings = scored("regression", truth, guess, training_targets=np.array([0.0, 0.2]))
    assert result["baseline"]["rmse"] == pytest.approx(np.sqrt(np.mean((truth - 0.1) ** 2)))
    assert not warnings
    rivals = {"zero": Predictions(0 * truth), "nearly": Predictions(truth + 0.1)}
    result, warnings = scored("regression", truth, guess, baselines=rivals)
    assert result["baseline_name"] == "nearly"
    assert "no-better-than-baseline" in warnings
    assert not higher_is_better("rmse")


@given(
    st.sampled_from(["classification", "multilabel", "regression"]),
    st.integers(1, 12),
    st.integers(0, 999),
    st.booleans(),
)
@pytest.mark.filterwarnings("error")
def test_tiny_sets_give_json_whose_intervals_hold_their_values(task, rows, seed, weighted):
    truth, predictions = classifier(list("abc")[: 2 + seed % 2], rows, seed)
    if task == "multilabel":
        truth = truth[:, None] == predictions.classes
        predictions = Predictions(predictions.probabilities > 0.3, predictions.probabilities, predictions.classes)
    if task == "regression":
        truth, predictions = (truth == "a") * 1.0, Predictions(predictions.probabilities[:, 0])
    weights = (np.arange(rows) + 1) % 3 if weighted else None
    result, warnings = scored(task, truth, predictions, sample_weight=weights)
    assert "small-test-set" in warnings
    for entry in result["metrics"].values():
        assert entry["value"] is not None or entry["reason"]
        assert entry["low"] is None or entry["low"] <= entry["value"] <= entry["high"]
