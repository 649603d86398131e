"""Five properties that hold for every model. The sixth, that no setting is ignored, is in test_settings.py."""

import shutil

import numpy as np
import pandas as pd
import pytest

import thetakit
from tests.cases import CASES
from tests.conftest import reports_skipped
from thetakit import InputError
from thetakit.api.run import contents

pytestmark = pytest.mark.usefixtures("no_reports")


@pytest.fixture(scope="module", params=CASES, ids=str)
def case(request):
    return request.param


@pytest.fixture(scope="module")
def data(case, tmp_path_factory):
    return case.write(case.samples(), tmp_path_factory.mktemp("contract"))


@pytest.fixture(scope="module")
def run(case, data):
    # test_saved_runs.py draws each model's report.
    with reports_skipped():
        return case.train(data, data.parent / "run")


def numbers(predictions):
    return predictions.drop(columns=["id", "user", "item"], errors="ignore").select_dtypes("float").to_numpy()


def assert_same(first, second):
    assert first.size
    np.testing.assert_allclose(first, second, rtol=1e-4, atol=1e-5)


def test_the_job_has_the_task_of_its_case(case, run):
    assert contents(run).record.task == case.task


def test_a_prediction_depends_on_neither_batch_nor_order(case, run, data, tmp_path):
    whole, frame = numbers(run.predict(data)), case.samples()
    if case.kind == "forecast":
        assert_same(numbers(run.predict(case.write(frame.sample(frac=1, random_state=0), tmp_path))), whole)
        return
    sample_of_row = frame.get("id", frame.index)
    for picked in ([7], [11, 2, 5]):
        some = pd.concat([frame[sample_of_row == sample] for sample in picked])
        predictions = run.predict(case.write(some, tmp_path))
        order = predictions["id"].astype(int) if "id" in frame else picked
        assert_same(numbers(predictions), whole[order])


def test_renaming_labels_and_ids_changes_nothing(case, run, data, tmp_path):
    frame = case.samples()
    if case.task == "classification":
        frame["label"] = np.array(["no", "yes", "yes!"])[frame["label"]]
    for name in frame.columns.intersection(["id"]):
        frame[name] = frame[name].map("x{}".format)
    if case.kind == "ratings":
        # A pair's ids decide its side and its fold, so they are only written in another way.
        frame = frame.astype({"user": float, "item": float})
    if case.kind == "table":
        frame["shop"] = frame["shop"].str.upper()
    if case.kind == "forecast":
        frame["date"] = frame["date"].dt.strftime("%d %b %Y")
    if case.task == "multilabel":
        frame["label"] = [row.astype(bool) for row in frame["label"]]
    renamed = case.write(frame, tmp_path)
    assert_same(numbers(case.train(renamed, tmp_path / "run").predict(renamed)), numbers(run.predict(data)))


def test_held_out_data_changes_nothing_that_was_fitted(case, run, data, tmp_path):
    frame, rows = case.samples(), run.summary()["rows"]
    if case.kind == "forecast":
        frame.loc[len(frame) - 20 :, "value"] *= 1000
        # The saved forecaster has learnt its test period since, so the scored one is known by its forecasts.
        runs = [run, case.train(case.write(frame, tmp_path), tmp_path / "run")]
        early = [pd.read_csv(each.path / "predictions.csv")["prediction"][:30] for each in runs]
        assert runs[0].metrics != runs[1].metrics and np.array_equal(*early)
        return
    else:
        assert sum(rows.values()) == (frame["id"].nunique() if "id" in frame else len(frame))
        assert pd.read_csv(run.path / "predictions.csv")["id"].nunique() == rows["test"]
        others = [case.samples(seed) for seed in (1, 2)]
        if case.kind == "ratings":
            # A training rating that the test file repeats is left out, which does change the fit.
            rated = pd.MultiIndex.from_frame(frame[["user", "item"]])
            others = [other[~pd.MultiIndex.from_frame(other[["user", "item"]]).isin(rated)] for other in others]
        tests = [case.write(other, tmp_path, f"test-{at}") for at, other in enumerate(others)]
        runs = [case.train(data, tmp_path / test.stem, test=test) for test in tests]
    assert runs[0].metrics != runs[1].metrics
    assert np.array_equal(*(numbers(each.predict(data)) for each in runs))


def test_a_moved_run_predicts_what_the_model_did_before_it_was_saved(case, run, data, tmp_path, monkeypatch):
    moved = thetakit.load(shutil.copytree(run.path, tmp_path / "elsewhere"))
    assert str(data.parent) not in (moved.path / "run.json").read_text()
    held = pd.read_csv(run.path / "predictions.csv", dtype={"id": str})
    if case.kind == "forecast":
        # It was refitted after it was scored. What it then forecast, before it was saved, is kept for the report.
        assert_same(moved.predict(None)["prediction"].to_numpy(), contents(run).artefacts.outlook.predicted[0])
        return
    if case.task == "ranking":
        # The saved model has learnt the test rows since they were scored. Any rank but the first keeps it in memory.
        monkeypatch.setattr("thetakit.api.training.launched", lambda: (1, 1))
        monkeypatch.setattr("thetakit.api.run.read_run", lambda folder: pytest.fail("it was read from its files"))
        unsaved = case.train(data, tmp_path / "again")
        assert_same(numbers(moved.predict(data)), numbers(unsaved.predict(data)))
        return
    again = moved.predict(data).astype({"id": str}).set_index("id").loc[held["id"]]
    column = "prediction" if case.task == "regression" or "confidence" not in held else "confidence"
    assert_same(again[column].to_numpy(float), held[column].to_numpy(float))


def test_divergence_never_looks_ordinary(case, run, data, tmp_path):
    if "learning_rate" not in run.estimator.get_params():
        with pytest.raises(InputError, match=r"no setting|learning_rate applies to classes"):
            case.train(data, tmp_path / "run", {"learning_rate": 1e30})
        return
    try:
        wild = case.train(data, tmp_path / "run", {"learning_rate": 1e30})
    except InputError:
        assert not (tmp_path / "run").exists()
        return
    assert np.isfinite(numbers(wild.predict(data))).all()
    usual, now = ({warning["code"] for warning in each.summary()["warnings"]} for each in (run, wild))
    assert now - usual
