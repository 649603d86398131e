"""Columns of text: recognised, read by their words, explained and exported."""

import unicodedata

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import special
from sklearn.linear_model import LogisticRegression

import thetakit
from tests.conftest import reports_skipped
from thetakit import InputError
from thetakit.api.run import contents
from thetakit.core import onnx_runtime
from thetakit.linear import NgramClassifier
from thetakit.linear.ngrams import Phrases

FILLERS = ["the", "flight", "crew", "seat", "was", "is", "very", "today", "again", "our", "my", "gate", "bag", "so"]
HOSTILE = [
    "",
    " ",
    "x",
    "SUPERB\tflight\n\nsuperb superb",
    "don’t ＡＷＦＵＬ",
    "🙂" * 3,
    "未见过的字",
    "a" * 300,
    "=1+1",
]


def reviews(rows=300, seed=0):
    """Good if it says "superb" or "not awful", and else bad. The stars also depend on the shop and the price."""
    rng = np.random.default_rng(seed)
    verdicts = rng.choice(["superb", "not awful", "awful", "<b>dreadful"], rows)
    texts = [" ".join([*rng.choice(FILLERS, 4), verdict, *rng.choice(FILLERS, 2)]) for verdict in verdicts]
    good = np.isin(verdicts, ["superb", "not awful"])
    frame = pd.DataFrame({"review": texts, "shop": rng.choice(["north", "south"], rows), "price": rng.random(rows)})
    frame["price"] = frame["price"].round(3).mask(rng.random(rows) < 0.1)
    stars = 20 + 2 * good + (frame["shop"] == "north") + 8 * (frame["price"].fillna(0.5) - 0.5) ** 2
    return frame.assign(label=np.where(good, "good", "bad"), stars=(stars + rng.normal(0, 0.1, rows)).round(2))


def train(frame, target, out, **options):
    with reports_skipped():
        return thetakit.train_table(frame.drop(columns={"label", "stars"} - {target}), target, out=out, **options)


def exported(run, path, feed):
    run.export(path)
    return onnx_runtime.InferenceSession(path.read_bytes()).run(None, feed)[-1]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    out = tmp_path_factory.mktemp("text") / "run"
    return thetakit.load(thetakit.train_table(reviews().drop(columns="stars"), "label", out=out).path)


def test_sentences_are_recognised_and_their_phrases_shown(run):
    assert run.model == "ngrams" and run.metrics["accuracy"]["value"] == 1
    phrases = pd.read_csv(run.path / "phrases.csv").groupby("speaks_for")["phrase"].agg(lambda own: set(own[:4]))
    assert {"superb", "not awful"} <= phrases["good"] and {"dreadful", "awful"} <= phrases["bad"]
    report = run.report_path.read_text()
    assert "Telling phrases" in report and "superb" in report and "<b>dread" not in report


def test_a_misspelt_word_is_known_by_its_parts(run):
    new = pd.DataFrame({"review": ["it was SUPERRB", "it was dredful"], "shop": "north", "price": 0.5})
    assert run.predict(new)["prediction"].tolist() == ["good", "bad"]


def test_an_explanation_adds_up_and_names_the_phrases(run):
    new = reviews(20, seed=1)
    why = run.explain(new)
    assert_allclose(special.expit(why[["(Intercept)", "review", "shop", "price"]].sum(axis=1)), why["probability"])
    superb = why[new["review"].str.contains("superb")]
    assert superb["review (phrases)"].str.startswith("superb (+" if why["class"][0] == "good" else "superb (-").all()


def test_the_exported_file_takes_raw_text(run, tmp_path):
    new = pd.DataFrame({"review": [*HOSTILE, *reviews(5)["review"]], "shop": "north", "price": 0.2})
    chances = exported(run, tmp_path / "model.onnx", {name: new[name].to_numpy() for name in new})
    assert_allclose(chances, run.predict(new)[["p_bad", "p_good"]], atol=1e-6)
    with pytest.raises(InputError, match="cannot be portable"):
        run.export(tmp_path / "portable.onnx", portable=True)


@pytest.fixture(scope="module")
def session(run, tmp_path_factory):
    run.export(path := tmp_path_factory.mktemp("export") / "model.onnx")
    return onnx_runtime.InferenceSession(path.read_bytes())


PIECES = st.sampled_from(["superb", "Not", "AWFUL", " ", "'", "ß", "İ", "ﬁ"]) | st.characters(
    exclude_categories=["C", "M"]
)


@pytest.mark.filterwarnings("ignore::thetakit.core.errors.ThetakitWarning")
@given(texts=st.lists(st.lists(PIECES, max_size=12).map("".join), min_size=1, max_size=4))
def test_any_text_scores_alike_in_the_exported_file(run, session, texts):
    new = pd.DataFrame(
        {"review": [unicodedata.normalize("NFC", text) for text in texts], "shop": "north", "price": 0.2}
    )
    chances = session.run(None, {name: new[name].to_numpy() for name in new})[-1]
    assert_allclose(chances, run.estimator.predict_proba(new), atol=1e-6)


def test_a_number_is_predicted_from_text_levels_and_curves(tmp_path):
    run = train(reviews(400), "stars", tmp_path / "run")
    assert run.model == "ngrams" and run.metrics["rmse"]["value"] < 0.25
    assert "superb" in set(run.estimator.phrases().query("speaks_for == 'higher'")["phrase"][:3])
    new = reviews(30, seed=2)[["review", "shop", "price"]]
    numbers = exported(run, tmp_path / "model.onnx", {name: new[name].to_numpy() for name in new})
    assert_allclose(numbers, run.predict(new)["prediction"])


def test_chinese_is_read_without_spaces(tmp_path):
    rng = np.random.default_rng(0)
    good = rng.random(150) < 0.5
    texts = ["".join(rng.choice(list("这家店的菜服务环境今天我们"), 6)) + ("好吃" if each else "难吃") for each in good]
    with reports_skipped():
        run = thetakit.train_table(pd.DataFrame({"评论": texts, "好评": good}), "好评", out=tmp_path / "run")
    assert run.metrics["accuracy"]["value"] == 1
    assert {"好吃", "难吃"} <= set(run.estimator.phrases().groupby("speaks_for").head(2)["phrase"])


def test_text_that_does_not_help_leaves_the_usual_model(tmp_path):
    frame = reviews()
    frame["stars"] = 20 + (frame["shop"] == "north") + np.random.default_rng(5).normal(size=len(frame))
    run = train(frame, "stars", tmp_path / "run")
    assert run.model == "linear" and "'review' did not clearly help" in contents(run).record.reason
    assert len(run.explain(frame[:3])) == 3
    assert run.export(tmp_path / "model.onnx")["inputs"] == ["shop", "price"]


def test_named_models_say_what_they_do_with_text(tmp_path):
    frame = reviews(120)
    assert train(frame, "label", tmp_path / "a", model="logistic", text="review").model == "ngrams"
    with pytest.warns(thetakit.ThetakitWarning, match="free text.*--model ngrams|free text.*model='ngrams'"):
        assert train(frame, "label", tmp_path / "b", model="logistic").model == "logistic"
    assert train(frame, "label", tmp_path / "e", validation_fraction=0).model == "ngrams"
    with pytest.raises(InputError, match="nothing to learn from"):
        NgramClassifier().fit(list("一二三四"), [0, 1, 0, 1])
    with pytest.raises(InputError, match="gam cannot read"):
        train(frame, "label", tmp_path / "c", model="gam", text="review")
    with pytest.raises(InputError, match="needs a column of text"):
        train(frame.drop(columns="review"), "label", tmp_path / "d", model="ngrams")


def test_a_repeated_text_stays_on_one_side(tmp_path):
    frame = pd.concat([reviews(200)] * 2, ignore_index=True)[["review", "label", "stars"]]
    sides = pd.read_csv(train(frame, "label", tmp_path / "run").path / "split.csv")["side"]
    assert (sides.groupby(frame["review"]).nunique() == 1).all()


def test_a_file_of_texts_gets_the_same_model_as_a_sequence(tmp_path):
    frame = reviews(150)
    with reports_skipped():
        run = thetakit.train_sequences(frame[["review", "label"]], text="review", out=tmp_path / "run")
    assert run.model == "ngrams" and run.metrics["accuracy"]["value"] == 1
    texts = frame["review"][:9].to_numpy(object)
    chances = exported(run, tmp_path / "model.onnx", {"text": texts})
    assert_allclose(chances, run.predict(list(texts))[["p_bad", "p_good"]], atol=1e-6)


def test_the_fit_is_scikit_learns_on_the_same_vectors():
    frame, alpha = reviews(120), 1e-3
    model = NgramClassifier(alpha=alpha).fit(frame["review"], frame["label"])
    shares, vectors = model.vocabularies_["text"].factors(Phrases.of(frame["review"], keep_case=False))
    theirs = LogisticRegression(C=1 / (alpha * len(frame)), tol=1e-10).fit(shares @ vectors, frame["label"])
    assert_allclose(model.predict_proba(frame["review"]), theirs.predict_proba(shares @ vectors), atol=1e-3)
