"""What no shell has expanded, and what a shell would have left alone."""

import os
import sys
from pathlib import Path

import pytest

import thetakit
from thetakit.cli import main


@pytest.mark.parametrize(("variable", "place"), [("THETAKIT_CACHE", "tk"), ("OTHER", ".cache/thetakit")])
def test_the_cache_lies_under_the_home_folder(monkeypatch, tmp_path, variable, place):
    for name in ("THETAKIT_CACHE", "XDG_CACHE_HOME"):
        monkeypatch.delenv(name, raising=False)
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(tmp_path))
    monkeypatch.setenv(variable, "~/tk")
    assert thetakit.cache().folder == tmp_path / place


def test_a_pattern_arrives_as_typed_on_windows(monkeypatch, tmp_path, capsys):
    monkeypatch.chdir(tmp_path)
    Path("a_thumb.jpg").touch()
    monkeypatch.setattr(sys, "argv", ["thetakit", "*_thumb.jpg"])
    monkeypatch.setattr("typer.core.os", type("Windows", (), vars(os) | {"name": "nt"}))
    with pytest.raises(SystemExit):
        main()
    assert "*_thumb.jpg" in capsys.readouterr().err
