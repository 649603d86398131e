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
from tests.samples import coloured_images, policies, write_parquet_parts, write_tiny_dinov2
from thetakit.core.launch import hidden_from_other_hosts

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="finds the ranks through /proc")


def start(*arguments, ranks=2, program=("-m", "thetakit")):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    launcher = [
        "torch.distributed.run",
        f"--nproc-per-node={ranks}",
        "--master-addr=127.0.0.1",
        f"--master-port={port}",
    ]
    command = [sys.executable, "-m", *launcher, *program, "train", *map(str, arguments), "--json"]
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
    settings = {"steps": 300, "size": "small", "batch_size": 45}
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


def test_ranks_share_the_embedding_and_fit_the_heads_of_one(tmp_path, no_reports):
    X, y = coloured_images(45)
    np.savez(data := tmp_path / "images.npz", x=X, y=np.where(np.arange(45) % 5, y, 0))
    backbone = str(write_tiny_dinov2(tmp_path / "backbone", depth=2))
    result(start("images", data, f"--set=backbone={backbone}", "--out", tmp_path / "shared"))
    alone = thetakit.train_images(data, settings={"backbone": backbone}, out=tmp_path / "alone")
    pd.testing.assert_frame_equal(thetakit.load(tmp_path / "shared").predict(X), alone.predict(X), atol=1e-4)


LIST_THREADS_AT_EXIT = """
import atexit, pathlib, sys
from thetakit.cli import main

names = lambda: [path.read_text().strip() for path in pathlib.Path("/proc/self/task").glob("*/comm")]
atexit.register(lambda: sys.stderr.write(f"Threads left: {names()}\\n"))
main()
"""


def test_no_worker_thread_is_left_to_abort_the_interpreters_exit(tmp_path):
    (tmp_path / "job.py").write_text(LIST_THREADS_AT_EXIT)
    X, y = coloured_images()
    np.savez(tmp_path / "images.npz", x=X, y=y)
    arguments = "images", tmp_path / "images.npz", "--model=fastnet", "--set=steps=4", "--out", tmp_path / "run"
    errors = result(start(*arguments, program=[tmp_path / "job.py"]))["stderr"]
    left = [line for line in errors.splitlines() if "Threads left" in line]
    assert len(left) == 2 and "gloo" not in str(left)


def test_a_model_that_cannot_be_distributed_says_so(tmp_path):
    policies().to_csv(tmp_path / "policies.csv", index=False)
    job = start("table", tmp_path / "policies.csv", "--target=renewed", "--model=hinge", "--out", tmp_path / "run")
    assert "hinge cannot be distributed" in job.communicate(timeout=240)[1]
    assert job.returncode != 0 and not (tmp_path / "run").exists()


@pytest.fixture
def second_host(monkeypatch):
    """Rank 1 of two hosts, with made-up name lookups."""
    addresses = {"first": "192.0.2.1", "second": "127.0.1.1"}

    def look_up(host, port):
        if host not in addresses:
            raise socket.gaierror
        return [(None, None, None, "", (addresses[host], port))]

    monkeypatch.setattr(socket, "gethostname", lambda: "second")
    monkeypatch.setattr(socket, "getaddrinfo", look_up)
    monkeypatch.setattr("torch.distributed.init_process_group", lambda *_, **__: pytest.fail("it tried to connect"))
    monkeypatch.delenv("GLOO_SOCKET_IFNAME", raising=False)
    for name, value in {"RANK": "1", "WORLD_SIZE": "2", "LOCAL_WORLD_SIZE": "1", "MASTER_ADDR": "first"}.items():
        monkeypatch.setenv(name, value)
    return addresses


def test_a_host_that_would_listen_on_loopback_says_so_at_once(second_host):
    with pytest.raises(thetakit.InputError, match="GLOO_SOCKET_IFNAME"):
        thetakit.train_table(policies(), "renewed")
    del second_host["second"]
    assert hidden_from_other_hosts()


@pytest.mark.parametrize(
    ("addresses", "environment"),
    [
        ({"second": "192.0.2.2"}, {}),
        ({"first": "::1"}, {}),
        ({}, {"GLOO_SOCKET_IFNAME": "eth0"}),
        ({}, {"LOCAL_WORLD_SIZE": "2"}),
    ],
    ids=["a name that others reach", "two launchers on one host", "a named interface", "one launcher"],
)
def test_a_host_within_reach_is_not_refused(second_host, monkeypatch, addresses, environment):
    second_host.update(addresses)
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    assert not hidden_from_other_hosts()


def test_a_slow_host_is_waited_for_and_not_called_dead(second_host, monkeypatch):
    def wait_in_vain(backend, timeout):
        assert timeout.total_seconds() > 4 * 3600
        raise RuntimeError("[gloo/transport/tcp/unbound_buffer.cc:78] Timed out waiting for recv operation to complete")

    second_host["second"] = "192.0.2.2"
    monkeypatch.setattr("torch.distributed.init_process_group", wait_in_vain)
    with pytest.raises(ConnectionError, match="did not answer in time"):
        thetakit.train_table(policies(), "renewed")
