"""Real processes under torchrun, over gloo on the loopback interface."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_digits

import thetakit
from tests.samples import policies, write_parquet_parts

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="finds the ranks through /proc")


def start(*arguments, ranks=2):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    launcher = [
        "torch.distributed.run",
        f"--nproc-per-node={ranks}",
        "--master-addr=127.0.0.1",
        f"--master-port={port}",
    ]
    command = [sys.executable, "-m", *launcher, "-m", "thetakit", "train", *map(str, arguments), "--json"]
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "CUDA_VISIBLE_DEVICES": ""}
    return subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def result(job):
    output, errors = job.communicate(timeout=240)
    assert job.returncode == 0, errors
    return json.loads(output) | {"stderr": errors}


@pytest.mark.parametrize(
    ("ranks", "ends", "options"),
    [
        (2, (1000, 4000), {"target": "claims", "exposure": "years", "model": "poisson"}),
        (3, (4500,), {"target": "renewed"}),
    ],
    ids=["uneven shares", "a rank without rows"],
)
def test_ranks_give_the_coefficients_and_scores_of_one(ranks, ends, options, tmp_path):
    frame = policies()
    frame.loc[4900:, "region"] = "only in the last file"
    folder = write_parquet_parts(frame, tmp_path / "parts", ends)
    flags = [f"--{name}={value}" for name, value in options.items()]
    shared = result(start("table", folder, *flags, "--out", tmp_path / "shared", ranks=ranks))
    alone = thetakit.train_table(folder, out=tmp_path / "alone", **options)
    assert f"on {ranks} ranks" in shared["stderr"]
    assert shared["rows"] == alone.summary()["rows"]
    np.testing.assert_allclose(thetakit.load(tmp_path / "shared").estimator.coef_, alone.estimator.coef_, 0, 1e-8)
    pd.testing.assert_frame_equal(*(pd.read_csv(tmp_path / name / "predictions.csv") for name in ("shared", "alone")))


def test_a_killed_rank_ends_the_job_which_resumes_to_the_same_weights(tmp_path):
    digits = load_digits()
    np.savez(tmp_path / "digits.npz", x=(digits.images * 15).astype(np.uint8), y=digits.target)
    settings = {"steps": 600, "size": "small", "batch_size": 45}
    train = ("images", tmp_path / "digits.npz", *(f"--set={name}={value}" for name, value in settings.items()), "--out")
    whole = result(start(*train, tmp_path / "whole"))
    alone = thetakit.train_images(tmp_path / "digits.npz", settings=settings, out=tmp_path / "alone")
    assert whole["rows"] == alone.summary()["rows"]
    assert whole["metrics"]["accuracy"]["value"] == pytest.approx(alone.metrics["accuracy"]["value"], abs=0.02)

    job = start(*train, tmp_path / "run")
    while not any(tmp_path.glob("run.unfinished/[!.]*.checkpoint")):
        if job.poll() is not None:
            pytest.skip("the job finished before its first checkpoint")
        time.sleep(0.02)
    children = "".join(path.read_text() for path in Path(f"/proc/{job.pid}/task").glob("*/children")).split()
    os.kill(max(map(int, children)), signal.SIGKILL)
    job.communicate(timeout=60)
    assert job.returncode != 0 and not (tmp_path / "run").exists()
    assert "Going on from step" in result(start(*train, tmp_path / "run", "--resume"))["stderr"]
    assert len({(tmp_path / name / "model.safetensors").read_bytes() for name in ("run", "whole")}) == 1


def test_a_model_that_cannot_be_distributed_says_so(tmp_path):
    policies().to_csv(tmp_path / "policies.csv", index=False)
    job = start("table", tmp_path / "policies.csv", "--target=renewed", "--model=hinge", "--out", tmp_path / "run")
    assert "hinge cannot be distributed" in job.communicate(timeout=240)[1]
    assert job.returncode != 0 and not (tmp_path / "run").exists()
