"""An interrupted job ends as an uninterrupted one does, and never damages another."""

import errno

import pytest

from tests.cases import Case
from thetakit import InputError
from thetakit.neural._training import saving
from thetakit.neural._training.log import Log
from thetakit.pipeline import selection
from thetakit.runs import folder, unfinished

FASTNET = Case("images", "fastnet", "classification")


@pytest.fixture(autouse=True)
def eager_checkpoints(monkeypatch, no_reports):
    monkeypatch.setattr(saving, "_LEAST_SECONDS_APART", 0)
    monkeypatch.setattr(saving, "_MOST_SHARE_OF_TIME", 1e9)
    monkeypatch.setattr(selection, "_KEPT_FROM_SECONDS", 0)


@pytest.fixture
def steps(monkeypatch):
    """Counts training steps, and presses Ctrl-C at `steps.stop`."""
    step = Log.step

    def counted(log, loss):
        counted.taken += 1
        if counted.taken == counted.stop:
            raise KeyboardInterrupt
        step(log, loss)

    counted.taken, counted.stop = 0, None
    monkeypatch.setattr(Log, "step", counted)
    return counted


def interrupt(steps, at, train):
    steps.taken, steps.stop = 0, at
    with pytest.raises(KeyboardInterrupt):
        train()
    steps.taken, steps.stop = 0, None


@pytest.mark.parametrize(
    ("case", "settings", "options"),
    [
        (FASTNET, {"steps": 12, "augment": "strong, mixup"}, {}),
        (FASTNET, {}, {"search": {"learning_rate": [0.1, 0.2]}}),
        (FASTNET, {}, {"cv": 3}),
        (Case("images", "alexnet", "classification"), {"steps": 12}, {}),
        (Case("table", "mlp", "classification"), {"epochs": 6}, {}),
        (Case("sequences", "gru", "classification"), {"epochs": 6, "batch_size": 8}, {}),
        (Case("forecast", "lstm", "regression"), {"epochs": 6, "batch_size": 32}, {}),
    ],
    ids=str,
)
def test_resuming_gives_the_same_model_without_repeating_work(case, settings, options, steps, tmp_path):
    data = case.write(case.samples(), tmp_path)
    whole, total = case.train(data, tmp_path / "whole", settings, **options), steps.taken
    interrupt(steps, total - 2, lambda: case.train(data, tmp_path / "run", settings, **options))
    assert not (tmp_path / "run").exists()
    run = case.train(data, tmp_path / "run", settings, resume=True, **options)
    assert steps.taken == 3
    assert (run.path / "model.safetensors").read_bytes() == (whole.path / "model.safetensors").read_bytes()
    assert run.summary() | {"fit_seconds": 0} == whole.summary() | {"fit_seconds": 0}
    assert not (tmp_path / "run.unfinished").exists()


def test_a_changed_job_is_refused_and_loses_nothing(steps, tmp_path):
    data, other = (FASTNET.write(FASTNET.samples(seed), tmp_path, f"data{seed}") for seed in (0, 1))
    out = tmp_path / "run"
    interrupt(steps, 5, lambda: FASTNET.train(data, out))
    for given, options, message in [
        (data, {}, "Add resume=True"),
        (other, {"resume": True}, "the data has changed"),
        (data, {"resume": True, "seed": 1}, "seed` was 0 and is now 1"),
        (data, {"resume": True, "settings": {"learning_rate": 0.1}}, "learning_rate"),
    ]:
        with pytest.raises(InputError, match=message):
            FASTNET.train(given, out, **options)
    FASTNET.train(data, out, resume=True)
    assert steps.taken == 2


def test_overwrite_and_a_damaged_checkpoint_start_afresh(steps, tmp_path):
    data = FASTNET.write(FASTNET.samples(), tmp_path)
    for name in ("overwrite", "resume"):
        interrupt(steps, 5, lambda name=name: FASTNET.train(data, tmp_path / name))
        for path in tmp_path.glob("resume.unfinished/*.checkpoint"):
            path.write_bytes(path.read_bytes()[:-9])
        FASTNET.train(data, tmp_path / name, **{name: True})
        assert steps.taken == 6


def test_a_second_job_is_turned_away(tmp_path):
    data = FASTNET.write(FASTNET.samples(), tmp_path)
    with unfinished.reserved(tmp_path / "run", resume=False, overwrite=False):
        with pytest.raises(InputError, match="Another job"):
            FASTNET.train(data, tmp_path / "run", overwrite=True)
        assert (tmp_path / "run.unfinished").exists()


def test_a_full_disk_leaves_the_finished_run_whole(tmp_path, monkeypatch):
    data = FASTNET.write(FASTNET.samples(), tmp_path)
    run = FASTNET.train(data, tmp_path / "run")
    before = {path: path.read_bytes() for path in run.path.iterdir()}

    def full(tree, path, **how):
        path.write_bytes(b"half")
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(unfinished, "write_tree", full)
    kept_going = FASTNET.train(data, tmp_path / "other")
    assert "checkpoint" in [warning["code"] for warning in kept_going.summary()["warnings"]]
    monkeypatch.setattr(folder, "write_tree", full)
    with pytest.raises(OSError, match="No space"):
        FASTNET.train(data, run.path, overwrite=True, seed=1)
    assert {path: path.read_bytes() for path in run.path.iterdir()} == before


def test_a_run_does_not_follow_links(cli, tmp_path):
    run = FASTNET.train(FASTNET.write(FASTNET.samples(), tmp_path), tmp_path / "run")
    (run.path / "model.safetensors").rename(tmp_path / "outside")
    (run.path / "model.safetensors").symlink_to(tmp_path / "outside")
    assert cli("predict", run.path, "data.npz").refused("is a link")
