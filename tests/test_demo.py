from pathlib import Path

import pandas as pd
import pytest
from huggingface_hub import constants

import thetakit
from thetakit.data.drawn_parts import write_parts


@pytest.mark.hub
def test_the_demo_is_the_main_job_and_finds_its_wrong_labels(cli, hub, tmp_path):
    done = cli("demo")
    assert done.code == 0 and "drawn, not photographed" in done.stderr
    report = Path(done.stdout.split()[-1])
    run = thetakit.load(report.parent)
    assert run.summary()["model"] == "pretrained"
    assert run.metrics["accuracy"]["value"] > 0.85
    suspects = pd.read_csv(report.with_name("suspects.csv"))["id"][:12]
    assert suspects.isin(write_parts(tmp_path / "again", 320, 8)).sum() >= 6


def test_without_a_network_it_says_so_and_learns_the_digits(cli, monkeypatch, tmp_path):
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "empty"))
    done = cli("demo")
    assert done.code == 0 and "cannot be downloaded" in done.stderr
    run = thetakit.load("runs/digits")
    assert run.summary()["model"] == "logistic"
    assert run.metrics["accuracy"]["value"] > 0.93


@pytest.mark.hub
def test_it_takes_the_users_own_photos(cli, hub, no_reports, tmp_path):
    write_parts(tmp_path / "my parts", 24, 0)
    done = cli("demo", "my parts", "--json")
    assert sum(done.json["rows"].values()) == 24 and "drawn" not in done.stderr
