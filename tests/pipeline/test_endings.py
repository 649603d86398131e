"""However a command ends, it leaves nothing behind, and says why in one line."""

import errno
import io
import os
import signal
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import thetakit
from tests.pipeline.samples import patients
from thetakit.io.tabular import delimited, parquet
from thetakit.linear import LogisticRegression
from thetakit.runs.unfinished import Unfinished

TRAIN = ("train", "table", "own.csv", "--target", "y", "--model", "logistic", "--set", "alpha=0.1")
SAVED = Path(__file__).parents[1] / "saved_runs/format-2/table-logistic-classification"
PREDICT = ("predict", SAVED / "run", SAVED / "data.csv")
posix_only = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals and limits")


@pytest.fixture(autouse=True)
def left(tmp_path, monkeypatch, no_reports):
    """What lies in the current folder and in the temporary one, beside the data."""
    (tmp_path / "tmp").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "tmp"))
    patients(60).to_csv(tmp_path / "own.csv", index=False)
    return lambda: {path.relative_to(tmp_path).as_posix() for path in tmp_path.rglob("*")} - {"tmp", "own.csv"}


def raising(error):
    def fail(*given, **named):
        raise error

    return fail


@contextmanager
def handled_by(number, handler):
    earlier = signal.signal(number, handler)
    try:
        yield
    finally:
        signal.signal(number, earlier)


@posix_only
@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGHUP"])
@pytest.mark.parametrize("command", [TRAIN, (*PREDICT, "--out", "new/p.csv")], ids=["train", "predict"])
def test_a_signal_leaves_nothing(cli, left, monkeypatch, name, command):
    number = getattr(signal, name)

    def interrupted(*given):
        assert any(path.endswith("table.csv") for path in left())
        with suppress(KeyboardInterrupt):
            signal.raise_signal(number)
        raise RuntimeError("Query interrupted")  # As DuckDB does.

    monkeypatch.setattr(delimited, "_query", interrupted)
    with handled_by(number, signal.SIG_DFL):
        assert cli(*command).code == 128 + number
        assert signal.getsignal(number) == signal.SIG_DFL
    assert not left()


@posix_only
@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM"])
def test_the_process_dies_of_the_signal_once_it_has_cleaned_up(name):
    script = f"""
import atexit, signal, sys
from thetakit import cli

@cli.app.command()
def wait():
    atexit.register(print, "cleaned", flush=True)
    signal.raise_signal(signal.{name})

signal.signal(signal.SIGINT, signal.default_int_handler)
sys.argv[1:] = ["wait"]
cli.main()
"""
    ended = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=False)
    assert (ended.returncode, ended.stdout) == (-getattr(signal, name), "cleaned\n")


@posix_only
def test_nohup_and_a_python_caller_keep_their_handlers(cli, monkeypatch):
    query, seen = delimited._query, []
    monkeypatch.setattr(
        delimited, "_query", lambda *given: seen.append(signal.getsignal(signal.SIGHUP)) or query(*given)
    )
    with handled_by(signal.SIGHUP, signal.SIG_IGN):
        assert cli(*PREDICT).code == 0
    with handled_by(signal.SIGHUP, signal.SIG_DFL):
        thetakit.train_table("own.csv", "y", model="logistic")
    assert seen == [signal.SIG_IGN, signal.SIG_DFL]


def test_a_later_job_removes_what_a_killed_one_left_but_not_what_a_live_one_holds(cli, left):
    script = """
from pathlib import Path
from thetakit.core.scratch import name_lock, scratch_folder
with name_lock(Path("p.csv")), scratch_folder(Path()) as draft, scratch_folder(Path("tmp")) as copy:
    (draft / "p.csv").touch(), (copy / "table.csv").touch()
    input("ready\\n")
"""
    with subprocess.Popen([sys.executable, "-c", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as job:
        job.stdout.readline()
        held = left()
        assert cli(*PREDICT, "--out", "p.csv").refused("Another job is writing p.csv")
        assert len(held) == 7 and left() == held
        job.kill()
    assert cli(*PREDICT, "--out", "other.csv").code == 0
    assert left() == {"other.csv"}


def test_a_run_that_was_moved_aside_by_a_killed_job_comes_back(cli):
    assert cli(*TRAIN).code == 0
    Path("runs/own.unfinished").mkdir()
    Path("runs/own.unfinished/made-by-thetakit").touch()
    Path("runs/own").rename("runs/own.unfinished/replaced-run")
    assert cli(*TRAIN, "--out", "runs/own").refused("already holds a run")
    assert os.listdir("runs") == ["own"] and thetakit.load("runs/own").model == "logistic"  # noqa: PTH208


@pytest.mark.parametrize(("streams", "code"), [(["stderr"], 0), (["stdout", "stderr"], 141)])
def test_a_closed_pipe_does_not_lose_the_run(cli, monkeypatch, streams, code):
    with ExitStack() as stack, monkeypatch.context() as patch:
        for name in streams:
            reader, writer = os.pipe()
            os.close(reader)
            patch.setattr(sys, name, stack.enter_context(os.fdopen(writer, "w", encoding="utf-8")))
        assert cli(*TRAIN).code == code
    assert thetakit.load("runs/own").metrics


def test_redirected_output_is_utf8_whatever_the_code_page(cli, monkeypatch):
    patients(60).replace({"y": {0: "猫", 1: "狗"}}).to_csv("own.csv", index=False)
    assert cli(*TRAIN).code == 0
    with monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", stream := io.TextIOWrapper(io.BytesIO(), "cp1252"))
        assert cli("predict", "runs/own", "own.csv").code == 0
    assert "猫" in stream.buffer.getvalue().decode()


@given(st.integers(0, 4999), st.integers(1, 255))
def test_any_damage_to_a_checkpoint_is_noticed_or_harmless(place, change):
    tree = {"weights": np.arange(1000, dtype=np.float32), "step": 7, "none": np.empty((0, 2)), "one": np.array(1.5)}
    with tempfile.TemporaryDirectory() as folder:
        (store := Unfinished(Path(folder))).write("fit", tree)
        np.testing.assert_equal(store.read("fit"), tree)
        content = bytearray((file := Path(folder, "fit.checkpoint")).read_bytes())
        content[place % len(content)] ^= change
        file.write_bytes(content)
        if (found := store.read("fit")) is not None:
            np.testing.assert_equal(found, tree)


@posix_only
@pytest.mark.parametrize(
    ("command", "size", "place"),
    [
        (TRAIN, 2000, "tmp"),
        (("train", "table", "own.parquet", *TRAIN[3:]), 2000, "runs/own"),
        (("predict", "run", "own.parquet", "--out", "p.csv"), 500, "p.csv"),
        (("predict", "run", "own.parquet", "--out", "p.parquet"), 500, "p.parquet"),
        (("export", "run", "--out", "m.onnx"), 100, "m.onnx"),
    ],
)
def test_a_full_disk_is_named_in_one_line(cli, left, monkeypatch, command, size, place):
    import resource

    # Python would leave bytecode that the limit has cut short.
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    patients(60).to_parquet("own.parquet")
    assert cli(*TRAIN, "--out", "run").code == 0
    before, limits = left(), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        outcome = cli(*command)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert outcome.code == 2 and f"{place}: {os.strerror(errno.EFBIG)}. Free" in outcome.stderr.splitlines()[-1]
    assert left() == before


def exhaust_duckdb(*given):
    with duckdb.connect(config={"memory_limit": "1MB"}) as connection:
        connection.sql("SELECT list(range) FROM range(10000000)").fetchall()


@pytest.mark.parametrize(
    ("owner", "name", "exhaust", "phrase"),
    [
        (LogisticRegression, "fit", lambda *given, **named: np.empty(2**60, np.uint8), "in memory while training"),
        (LogisticRegression, "fit", lambda *given, **named: torch.empty(2**58), "in memory while training"),
        (LogisticRegression, "fit", raising(torch.OutOfMemoryError("CUDA out of memory.")), "GPU's memory"),
        (LogisticRegression, "fit", raising(RuntimeError("MPS backend out of memory (MPS")), "--device cpu"),
        (delimited, "_query", exhaust_duckdb, "in memory while reading"),
        (parquet, "_parquet_file", lambda *given: pa.allocate_buffer(2**60), "in memory while reading"),
    ],
)
def test_too_little_memory_is_one_line(cli, left, monkeypatch, owner, name, exhaust, phrase):
    if owner is parquet:
        patients(60).to_parquet("own.csv")
    monkeypatch.setattr(owner, name, exhaust)
    outcome = cli(*TRAIN)
    assert outcome.code == 2 and phrase in outcome.stderr.splitlines()[-1], outcome.stderr
    assert not left()


def test_a_bug_keeps_its_traceback(cli, monkeypatch):
    monkeypatch.setattr(LogisticRegression, "fit", raising(RuntimeError("a bug")))
    with pytest.raises(RuntimeError, match="a bug"):
        cli(*TRAIN)
