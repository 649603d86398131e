"""In someone else's process, thetakit survives threads and forks, and leaves the libraries as it found them."""

import csv
import io
import multiprocessing
import os
import pickle
import sys
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch
from PIL import Image
from threadpoolctl import threadpool_info

import thetakit
from tests.conftest import reports_skipped
from tests.samples import coloured_images, policies, write_tiny_dinov2
from thetakit.core.launch import shorten_spinning
from thetakit.core.library_warnings import silenced
from thetakit.core.threads import thread_budget
from thetakit.io.images.decoder import read_picture
from thetakit.neural import ImageClassifier

PIXELS, LABELS = coloured_images(60)


@pytest.fixture(scope="module")
def jobs(tmp_path_factory):
    """Runs that predict through torch, ONNX Runtime and DuckDB, each with its data and its predictions."""
    folder = tmp_path_factory.mktemp("guest")
    np.savez(pictures := folder / "pictures.npz", images=PIXELS, labels=LABELS)
    policies(300).to_csv(table := folder / "table.csv", index=False)
    write_tiny_dinov2(backbone := folder / "backbone")
    with reports_skipped():
        runs = [
            thetakit.train_images(pictures, model="fastnet", settings={"steps": 2}, out=folder / "a"),
            thetakit.train_images(pictures, model="pretrained", settings={"backbone": str(backbone)}, out=folder / "b"),
            thetakit.train_table(table, target=policies(1).columns[-1], model="linear", out=folder / "c"),
        ]
    pairs = zip(runs, (PIXELS, PIXELS, table), strict=True)
    return [(run.path, data, thetakit.load(run.path).predict(data)) for run, data in pairs]


def predict_all(jobs, threads):
    for path, data, expected in jobs:
        predicted = thetakit.load(path).predict(data, threads=threads)
        # Not pandas' assert_frame_equal, which leaves warning filters behind when threads overlap in it.
        assert predicted.dtypes.equals(expected.dtypes)
        numbers = expected.select_dtypes("float").columns
        assert predicted.drop(columns=numbers).equals(expected.drop(columns=numbers))
        assert np.allclose(predicted[numbers], expected[numbers], atol=1e-4)


def global_state():
    with ThreadPoolExecutor(1) as pool:
        torch_in_a_new_thread = pool.submit(torch.get_num_threads).result()
    return {
        "pools": {pool["filepath"]: pool["num_threads"] for pool in threadpool_info()},
        "torch": (torch.get_num_threads(), torch_in_a_new_thread, torch.get_rng_state().numpy().tobytes()),
        "numpy": (np.random.get_state()[1].tobytes(), np.geterr()),
        "limits": (pa.cpu_count(), csv.field_size_limit(), Image.MAX_IMAGE_PIXELS),
        "filters": list(warnings.filters),
        "environment": dict(os.environ),
    }


def test_predicting_from_eight_threads_changes_nothing(jobs):
    before = global_state()
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda number: predict_all(jobs, 1 + number % 3), range(8)))
    assert global_state() == before


def test_limits_that_overlap_in_two_threads_are_both_lifted():
    before, first, second = global_state(), thread_budget(3), thread_budget(5)
    with ThreadPoolExecutor(1) as one, ThreadPoolExecutor(1) as other:
        for pool, budget in ((one, first), (other, second)):
            pool.submit(lambda budget=budget: next(budget.gen)).result()
        assert pa.cpu_count() == 3
        for pool, budget in ((one, first), (other, second)):
            pool.submit(lambda budget=budget: next(budget.gen, None)).result()
    assert global_state() == before


def test_fits_in_two_threads_are_those_of_one():
    def fit(seed):
        model = ImageClassifier(model="fastnet", steps=3, random_state=seed)
        return model.fit(PIXELS, LABELS).predict_proba(PIXELS)

    alone, before = [fit(0), fit(1)], global_state()
    with ThreadPoolExecutor(2) as pool:
        assert np.array_equal(list(pool.map(fit, (0, 1))), alone)
    assert global_state() == before


@pytest.mark.skipif(sys.platform != "linux", reason="Forking is usual only on Linux.")
def test_a_forked_worker_predicts_on_two_threads_after_its_parent_did(jobs):
    predict_all(jobs, 2)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        pool.apply_async(predict_all, (jobs, 2)).get(timeout=60)
    predict_all(jobs, 2)


def test_pillow_warns_of_a_large_picture_only_when_the_caller_opens_it(monkeypatch):
    Image.new("L", (12, 12)).save(file := io.BytesIO(), "PNG")
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100)
    with warnings.catch_warnings(action="error"):
        assert read_picture(file.getvalue()).size == (12, 12)
        with pytest.raises(Image.DecompressionBombWarning):
            Image.open(file)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 50)
    with pytest.raises(thetakit.InputError, match="limit of 100 pixels"):
        read_picture(file.getvalue())


def test_a_warning_is_silenced_in_one_thread_alone():
    with warnings.catch_warnings(record=True, action="always") as shown, silenced():
        warnings.warn("ours", stacklevel=1)
        (thread := threading.Thread(target=warnings.warn, args=["theirs"])).start()
        thread.join()
        assert len(pickle.loads(pickle.dumps(warnings.filters))) == len(warnings.filters)
    assert [str(warning.message) for warning in shown] == ["theirs"]


def test_a_command_keeps_the_persons_own_settings_for_spinning(monkeypatch):
    monkeypatch.setattr(os, "environ", own := {"OMP_WAIT_POLICY": "active", "OPENBLAS_THREAD_TIMEOUT": "30"})
    shorten_spinning()
    assert own == {"OMP_WAIT_POLICY": "active", "OPENBLAS_THREAD_TIMEOUT": "30"}


def test_a_warning_points_at_the_callers_line(tmp_path):
    frame = pd.DataFrame({"id": np.arange(200), "x": np.arange(200) % 7, "y": np.sin(np.arange(200))})
    with reports_skipped(), pytest.warns(thetakit.ThetakitWarning) as shown:
        thetakit.train_table(frame, "y", model="linear", out=tmp_path / "run")
    assert {warning.filename for warning in shown} == {__file__}
