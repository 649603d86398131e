"""Exported files, run by ONNX Runtime on raw rows that the export's own check never saw."""

import json

import numpy as np
import onnxruntime
import pyarrow.parquet as pq
import pytest

import thetakit
from tests.cases import Case
from tests.make_saved_runs import SAVED_RUNS
from thetakit.pipeline import exporting

FOLDERS = {path.name: path for path in sorted((SAVED_RUNS / "format-1").iterdir())}


def outputs(path, feed):
    session = onnxruntime.InferenceSession(path)
    feed = {given.name: feed[given.name] for given in session.get_inputs()}
    metadata = {name: json.loads(text) for name, text in session.get_modelmeta().custom_metadata_map.items()}
    return session.run(None, feed), metadata


def columns_of(frame):
    return {
        name: column.to_numpy(float) if column.dtype.kind in "if" else column.fillna("").to_numpy(object)
        for name, column in frame.items()
    }


def assert_exports(run, feed, expected, tmp_path):
    run.export(tmp_path / "model.onnx")
    results, metadata = outputs(tmp_path / "model.onnx", feed)
    if "confidence" not in expected:
        np.testing.assert_allclose(results[0].ravel(), expected["prediction"], rtol=1e-4, atol=1e-5)
        return
    np.testing.assert_allclose(results[1], expected[[f"p_{name}" for name in metadata["classes"]]], atol=1e-4)
    labels = (
        results[0] if results[0].ndim == 1 else [";".join(np.array(metadata["classes"])[row]) for row in results[0]]
    )
    assert list(labels) == list(expected["prediction"].astype(str))


def raw_inputs(run, frame):
    if run.kind == "images":
        return {"pixels": np.stack(frame["pixels"])}
    if run.kind == "table":
        return columns_of(frame)
    if run.kind == "sequences":
        wide = frame.pivot(index="id", columns="time", values="value")
        return {"values": wide.fillna(99).to_numpy()[..., None], "lengths": wide.count(axis=1).to_numpy()}
    recent = frame.tail(run.estimator.ensemble_.members.setup.history)
    times = recent["date"].to_numpy("datetime64[us]").astype(float)
    return {"past": recent[["value"]].to_numpy()[None], "times": times[None]}


@pytest.mark.parametrize("name", [name for name in FOLDERS if not name.startswith("ratings")])
def test_every_model_exports(name, tmp_path):
    case, run = Case(*name.split("-")), thetakit.load(FOLDERS[name] / "run")
    frame = case.samples(seed=2)
    assert_exports(run, raw_inputs(run, frame), run.predict(case.write(frame, tmp_path)), tmp_path)


@pytest.mark.parametrize("name", [name for name in FOLDERS if name.startswith("ratings")])
def test_vectors_give_the_predictions(name, cli, tmp_path):
    run = thetakit.load(FOLDERS[name] / "run")
    assert cli("export", run.path, "--out", "model.onnx").refused(".parquet")
    assert cli("export", run.path, "--out", "model.parquet", "--json").json["users"] == 20
    table = pq.read_table(tmp_path / "model.parquet")
    mean, limits = (json.loads(table.schema.metadata[key]) for key in (b"mean", b"range"))
    rows = table.to_pandas().set_index(["role", "id"])
    user, item = rows.loc["user", "3"], rows.loc["item", "7"]
    rating = np.clip(mean + user["bias"] + item["bias"] + user["vector"] @ item["vector"], *limits)
    assert rating == pytest.approx(run.estimator.predict([["3", "7"]])[0], abs=1e-5)


@pytest.mark.parametrize(
    "settings", [{"num_layers": 2, "reset_after": True}, {"tokens": "character", "pooling": "last"}]
)
def test_texts(settings, tmp_path):
    texts = ["good fine day", "bad poor day", "a good day", "a bad one", "fine", "poor"]
    data = ([f"{text} {number}" for number in range(8) for text in texts], ["yes", "no"] * 24)
    run = thetakit.train_sequences(data, settings={"epochs": 2, "tokens": "word"} | settings, out=tmp_path / "run")
    new = ["good new day", "bad"]
    tokens = [list(text) if "tokens" in settings else text.split() for text in new]
    feed = {
        "tokens": np.array([[*some, *[""] * 20][:20] for some in tokens], object),
        "lengths": np.array(list(map(len, tokens))),
    }
    assert_exports(run, feed, run.predict(new), tmp_path)


def test_a_file_that_disagrees_is_not_written(cli, tmp_path, monkeypatch):
    monkeypatch.setattr(exporting, "sigmoid", lambda graph, logits: logits)
    assert cli("export", FOLDERS["images-hinge-multilabel"] / "run", "--out", "model.onnx").refused("does not give")
    assert not list(tmp_path.iterdir())


def test_a_portable_table_takes_and_gives_only_numbers(cli, tmp_path):
    case, folder = Case("table", "logistic", "classification"), FOLDERS["table-logistic-classification"] / "run"
    assert "0 labels differ" in cli("export", folder, "--out", "model.onnx", "--portable").stdout
    frame = case.samples(seed=2)
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    assert not any("string" in value.type for value in (*session.get_inputs(), *session.get_outputs()))
    feed, codes = columns_of(frame), json.loads(session.get_modelmeta().custom_metadata_map["codes"])
    for name, table in codes.items():
        feed[name] = np.array([table["code_of"].get(text, table["otherwise"]) for text in feed[name]])
    (labels, probabilities), metadata = outputs(tmp_path / "model.onnx", feed)
    expected = thetakit.load(folder).predict(case.write(frame, tmp_path))
    assert [metadata["classes"][int(label)] for label in labels] == list(expected["prediction"].astype(str))
    np.testing.assert_allclose(probabilities, expected.filter(like="p_"), atol=1e-4)


def test_a_recommender_has_no_portable_form(cli):
    refusal = cli("export", FOLDERS["ratings-mf-regression"] / "run", "--out", "model.parquet", "--portable")
    assert refusal.refused("--portable applies to ONNX files")
