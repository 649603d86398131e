from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics as reference

import thetakit

pytestmark = pytest.mark.filterwarnings("ignore::thetakit.ThetakitWarning")
COLUMNS = ("--truth", "truth", "--prediction", "said")


def binary(names=("no", "yes"), rows=300):
    rng = np.random.default_rng(0)
    chance = rng.random(rows).round(2)
    names = np.array(names)
    return pd.DataFrame(
        {"truth": names[1 * (rng.random(rows) < chance)], "said": names[1 * (chance >= 0.5)], "p": chance}
    )


def values(result):
    return {name: entry["value"] for name, entry in result["metrics"].items()}


def codes(result):
    return [warning["code"] for warning in result["warnings"]]


def score(frame, **options):
    return thetakit.score(frame, **{"truth": "truth", "prediction": "said", **options})


def test_two_classes_with_weights_match_scikit_learn(cli):
    frame = binary().assign(w=np.arange(300) % 4)
    frame.to_csv("in.csv", index=False)
    result = cli("score", "in.csv", *COLUMNS, "--score", "p", "--weight", "w", "--json").json
    true, said, weights = frame.truth == "yes", frame.said == "yes", {"sample_weight": frame.w}
    expected = {
        "accuracy": reference.accuracy_score(true, said, **weights),
        "f1": reference.f1_score(true, said, **weights),
        "roc_auc": reference.roc_auc_score(true, frame.p, **weights),
        "average_precision": reference.average_precision_score(true, frame.p, **weights),
        "log_loss": reference.log_loss(true, frame.p, **weights),
    }
    assert {name: values(result)[name] for name in expected} == pytest.approx(expected, abs=1e-12)
    assert all(entry["low"] <= entry["value"] <= entry["high"] for entry in result["metrics"].values())
    assert result["rows"]["test"] == 300 and result["baseline"]["roc_auc"] == 0.5


@pytest.mark.parametrize("names", [(0, 1), (False, True), ("cat", "dog"), ("dog", "cat"), (7, 196)])
def test_the_names_of_the_classes_change_nothing(names):
    assert values(score(binary(names), score="p")) == pytest.approx(values(score(binary(), score="p")))


def test_a_spreadsheets_file_gives_the_same_result(cli):
    frame = binary()
    untidy = frame.assign(said=frame.said.str.upper() + " ").rename(columns=str.title)
    Path("in.csv").write_text("Results\n\n" + untidy.to_csv(index=False, sep=";", decimal=",") + "\n;;\n")
    assert values(cli("score", "in.csv", *COLUMNS, "--score", "p", "--json").json) == values(score(frame, score="p"))


def test_other_forms_of_one_score():
    frame = binary()
    expected = values(score(frame, score="p"))
    assert values(score(frame, score="p", prediction=None)) == expected
    assert values(score(frame.assign(p_no=1 - frame.p), score="p_no")) == pytest.approx(expected)

    margins = values(score(frame.assign(p=frame.p * 8 - 4), score="p"))
    assert "log_loss" not in margins and margins["roc_auc"] == expected["roc_auc"]

    confident = score(frame.assign(p=np.maximum(frame.p, 1 - frame.p)), score="p")
    assert "score-is-confidence" in codes(confident) and values(confident) == pytest.approx(expected)
    assert values(score(frame.assign(p=1 - frame.p), score="p")) == pytest.approx(expected)
    with pytest.raises(thetakit.InputError, match=r"lower where 'yes' is predicted.*p_no"):
        score(frame.assign(p=1 - frame.p), score="p", positive="yes")


def test_a_plus_sign_makes_no_other_class_but_letter_case_may():
    signed = pd.DataFrame({"truth": ["+1", "-1", "+1", "+1"], "said": [1, -1, 1.0, -1]})
    assert values(score(signed))["accuracy"] == 0.75
    letters = pd.DataFrame({"truth": [*"AaAa"], "said": [*"Aaaa"], "p_A": [0.9, 0.2, 0.4, 0.1]})
    letters["p_a"] = 1 - letters["p_A"]
    assert [values(score(letters))[name] for name in ("accuracy", "roc_auc")] == [0.75, 1]
    assert values(score(letters[["truth", "said"]], letter_case="ignore"))["accuracy"] == 1


def test_predictions_in_another_unit_are_converted():
    lengths = pd.DataFrame({"truth": ["1.5 m", "2 m", "3 m"], "said": ["160 cm", "210 cm", "310 cm"]})
    assert values(score(lengths, task="regression"))["mae"] == pytest.approx(0.1)


def test_one_class_alone_is_undefined():
    result = score(pd.DataFrame({"truth": 0, "said": 0, "p": [0.1, 0.2, 0.3]}), score="p")
    assert values(result)["accuracy"] == 1 and values(result)["roc_auc"] is None
    assert "no sample is positive" in result["metrics"]["roc_auc"]["reason"]


def test_a_column_for_each_class_and_its_report(cli):
    rng, names = np.random.default_rng(1), np.array(["<b>x</b>", "_y", "$z$"])
    chances = rng.dirichlet([1, 1, 1], 200)
    true = (chances.cumsum(axis=1) > rng.random((200, 1))).argmax(axis=1)
    frame = pd.DataFrame(chances, columns=[f"p_{name}" for name in names])
    frame.assign(truth=names[true], said=names[chances.argmax(axis=1)]).to_csv("in.csv", index=False)
    result = cli("score", "in.csv", *COLUMNS, "--json", "--report", "r.html").json
    assert values(result)["roc_auc"] == pytest.approx(reference.roc_auc_score(true, chances, multi_class="ovr"))
    named = [part for name in frame for part in ("--score", name)]
    assert values(cli("score", "in.csv", "--truth", "truth", *named, "--json").json) == values(result)

    page = Path("r.html").read_text()
    assert all(text in page for text in ("break-even", "Reliability", "Coverage")) and "<b>x</b>" not in page
    assert f"_y ({reference.roc_auc_score(true == 1, chances[:, 1]):.3f})" in page
    assert cli("score", "in.csv", *COLUMNS, "--report", "r.html").refused("already exists")
    assert cli("score", "in.csv", *COLUMNS, "--score", "p__y").refused("two classes", "there are 3")


def test_several_labels_a_row():
    frame = pd.DataFrame({"truth": ["a;b", "a", "b", None, "b;c"], "said": ["a", "a;b", "b", "c", None]})
    true, said = (
        [[1, 1, 0], [1, 0, 0], [0, 1, 0], [0] * 3, [0, 1, 1]],
        [[1, 0, 0], [1, 1, 0], [0, 1, 0], [0, 0, 1], [0] * 3],
    )
    assert values(score(frame))["f1"] == pytest.approx(reference.f1_score(true, said, average="macro"))


def test_numbers(cli):
    true = np.arange(100) * 3
    for said in (true + np.sin(true), true + 1):
        pd.DataFrame({"truth": true, "said": said}).to_csv("in.csv", index=False)
        result = cli("score", "in.csv", *COLUMNS, "--json", "--report", "r.html", "--overwrite").json
        assert values(result)["rmse"] == pytest.approx(reference.root_mean_squared_error(true, said))
        assert result["baseline"]["rmse"] == pytest.approx(true.std())
    grades = pd.DataFrame({"truth": [1, 2, 3, 3], "said": [1, 2, 3, 1]})
    assert values(score(grades))["accuracy"] == 0.75 and values(score(grades, task="regression"))["rmse"] == 1


@given(st.lists(st.tuples(st.sampled_from("abc"), st.sampled_from("abc")), max_size=12))
def test_accuracy_is_the_share_of_equal_cells(rows):
    frame = pd.DataFrame([("a", "a"), *rows], columns=["truth", "said"])
    assert values(score(frame))["accuracy"] == pytest.approx((frame.truth == frame.said).mean())


@pytest.mark.parametrize(
    ("text", "flags", "phrases"),
    [
        ("a,a,0.1\nb,b,NaN", ["--score", "p"], ["row 3", "'p'", "not a finite number"]),
        ("a,a,1\nb,,1", [], ["row 3", "'said'", "has no class"]),
        ("1.5,2,1\n2.5,oops,1\n3.5,3,1", [], ["row 3", "'oops'"]),
        ("1.5,2,1\n2,2.5,1\n3,3,1\n6.5,7.5,3", [], ["row 5", "total of the rows above"]),
        ("a,a,1\nb,b,1", ["--positive", "c"], ["no class 'c'"]),
        ("a,a,1\nb,b,-1", ["--weight", "p"], ["row 3", "negative"]),
        ("yes,1,1\nno,0,1", [], ["same class names"]),
        ("1,0.9,1\n0,0.2,1", [], ["--score said"]),
        ("a,a,0.2\nb,a,0.4", ["--score", "p"], ["--positive"]),
        ("a,a,1\nb,b,1", ["--score", "q"], ["no column 'q'"]),
        ("1,1,1\n2,2,1", ["--task", "regression", "--score", "p"], ["apply to classes"]),
    ],
)
def test_bad_input_is_named(cli, text, flags, phrases):
    Path("in.csv").write_text(f"truth,said,p\n{text}\n")
    assert cli("score", "in.csv", *COLUMNS, *flags).refused(*phrases)
