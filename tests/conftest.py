import json
import os
import shutil
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("quick", max_examples=40, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")

_PRIVILEGE_NOT_HELD = 1314


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    """Windows lets only administrators, and those in Developer Mode, make symbolic links."""
    try:
        return (yield)
    except OSError as error:
        if getattr(error, "winerror", None) == _PRIVILEGE_NOT_HELD:
            pytest.skip("this account may not make symbolic links")
        raise


pytest_runtest_setup = pytest_runtest_call


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    """The tests neither read nor fill the person's cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("THETAKIT_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def real_data():
    folder = os.environ.get("THETAKIT_DATA")
    if not folder:
        pytest.skip("THETAKIT_DATA is not set")
    return Path(folder)


@contextmanager
def reports_skipped():
    """Reports have tests of their own, and take longer to draw than tiny models take to train."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("thetakit.pipeline.saving.write_report", lambda kind, run, path: path.touch())
        yield


@pytest.fixture
def no_reports():
    with reports_skipped():
        yield


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("Chromium is not installed")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@dataclass
class Outcome:
    code: int
    stdout: str
    stderr: str

    @property
    def json(self):
        assert self.code == 0, self.stderr
        return json.loads(self.stdout)

    def refused(self, *phrases):
        assert phrases and all(phrases), "A test of a refusal checks its words."
        return self.code == 2 and not self.stdout and all(phrase in self.stderr for phrase in phrases)


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    """Run a command in this process, with `tmp_path` as the current folder."""
    from thetakit.cli import main

    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        capsys.readouterr()
        with pytest.raises(SystemExit) as stopped:
            main([str(argument) for argument in arguments])
        return Outcome(stopped.value.code, *capsys.readouterr())

    return run


@pytest.fixture(scope="session")
def hub():
    """Asks Hugging Face's own client, so that a fault of thetakit's fails the test and does not skip it."""
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import LocalEntryNotFoundError

    try:
        hf_hub_download("facebook/dinov2-small", "config.json")
    except LocalEntryNotFoundError:
        pytest.skip("Hugging Face cannot be reached")


@pytest.fixture(autouse=True)
def skip_without_the_hub(request):
    if request.node.get_closest_marker("hub"):
        request.getfixturevalue("hub")
