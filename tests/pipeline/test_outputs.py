"""Every kind of output is written through a link, keeps its mode, spares a pipe, and has one writer."""

import csv
import io
import os
import stat
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pandas as pd
import pytest
from PIL import Image

from tests.pipeline.samples import patients
from thetakit.runs.output import reserved_file
from thetakit.runs.tables import write_table

SAVED = Path(__file__).parents[1] / "saved_runs/format-2"
TABLE, PICTURES = (SAVED / f"{kind}-logistic-classification" for kind in ("table", "images"))
WRITERS = {
    "p.csv": ("predict", TABLE / "run", TABLE / "data.csv", "--out"),
    "p.parquet": ("predict", TABLE / "run", TABLE / "data.csv", "--out"),
    "e.csv": ("explain", TABLE / "run", TABLE / "data.csv", "--out"),
    "r.html": ("evaluate", TABLE / "run", TABLE / "data.csv", "--report"),
    "m.onnx": ("export", TABLE / "run", "--out"),
    "a.png": ("augment", "photo.png", "--samples", 1, "--augment", "flip", "--out"),
    "maps": ("explain", PICTURES / "run", "photo.png", "--out"),
    "run": ("train", "table", "own.csv", "--target", "y", "--model", "logistic", "--set", "alpha=0.1", "--out"),
}
OTHER_WRITERS = {
    "s.png": ("stylize", "photo.png", "photo.png", "--out"),
    "audit": ("audit", PICTURES / "data.npz", "--out"),
    "s.csv": ("suggest", PICTURES / "run", "photo.png", "--out"),
    "r.csv": ("recommend", SAVED / "ratings-mf-regression/run", "--out"),
    "s.html": ("score", "own.csv", "--truth", "y", "--score", "a", "--report"),
}
posix_only = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX modes, links and pipes")


@pytest.fixture(autouse=True)
def inputs(tmp_path, no_reports, monkeypatch):
    monkeypatch.setattr("thetakit.core.scratch._SECONDS_FOR_A_NAME", 0)
    patients(60).to_csv(tmp_path / "own.csv", index=False)
    Image.new("RGB", (32, 32), "red").save(tmp_path / "photo.png")


@posix_only
@pytest.mark.parametrize("name", WRITERS)
def test_overwriting_goes_through_a_link_and_keeps_modes(cli, name):
    real = Path("elsewhere", name)
    Path(name).symlink_to(real)
    assert cli(*WRITERS[name], name).code == 0
    modes = {path: 0o750 if path.is_dir() else 0o640 for path in (real, *real.glob("[!.]*"))}
    for path, mode in modes.items():
        path.chmod(mode)
        os.utime(path, (0, 0))
    assert cli(*WRITERS[name], name, "--overwrite").code == 0
    assert Path(name).is_symlink() and list(real.parent.iterdir()) == [real]
    assert {path: stat.S_IMODE(path.stat().st_mode) for path in modes} == modes
    assert all(path.stat().st_mtime for path in modes)


@posix_only
@pytest.mark.parametrize(("name", "read"), [("p.csv", pd.read_csv), ("p.parquet", pd.read_parquet)])
def test_a_pipe_is_written_to(cli, name, read):
    assert cli(*WRITERS[name], f"plain-{name}").code == 0
    os.mkfifo(name)
    os.link(name, "same-pipe")
    with ThreadPoolExecutor() as pool:
        received = pool.submit(Path("same-pipe").read_bytes)
        # Keeps the reader from waiting for ever if the command does not open the pipe.
        with Path("same-pipe").open("wb"):
            outcome = cli(*WRITERS[name], name, "--overwrite")
    assert outcome.code == 0 and Path(name).is_fifo()
    pd.testing.assert_frame_equal(read(io.BytesIO(received.result())), read(f"plain-{name}"))


@posix_only
@pytest.mark.parametrize("name", ["p.csv", "maps", "run"])
def test_a_loop_of_links_and_a_pipe_for_a_folder_are_refused(cli, name):
    Path(name).symlink_to(name)
    assert cli(*WRITERS[name], name, "--overwrite").refused(f"Cannot write {name}")
    os.mkfifo("pipe")
    if not Path(name).suffix:
        assert cli(*WRITERS[name], "pipe", "--overwrite").refused("is a file") and Path("pipe").is_fifo()


@pytest.mark.parametrize("name", WRITERS | OTHER_WRITERS)
def test_the_second_of_two_commands_is_refused(cli, name):
    with reserved_file(name, overwrite=False):
        assert cli(*(WRITERS | OTHER_WRITERS)[name], name, "--overwrite").refused(f"Another job is writing {name}")
    assert sorted(path.name for path in Path().iterdir()) == ["own.csv", "photo.png"]


@pytest.mark.parametrize("name", ["p.csv", "maps", "run"])
def test_a_folder_that_cannot_be_written_is_tried_once(cli, monkeypatch, name):
    tried, mkdir = [], os.mkdir

    def refusing(path, *given, **named):
        if Path(path).parent.name == "closed":
            tried.append(path)
            raise PermissionError(13, "Permission denied", path)
        mkdir(path, *given, **named)

    Path("closed").mkdir()
    monkeypatch.setattr(os, "mkdir", refusing)
    assert cli(*WRITERS[name], f"closed/{name}").refused("not a writable folder") and len(tried) == 1


@pytest.mark.parametrize("name", ["a\r=2+2", "a\n=2+2", "a\r\n=2+2", '"\r=2+2'])
def test_a_line_break_in_a_name_stays_within_its_cell(name, tmp_path):
    write_table(pd.DataFrame({"id": ["plain", name], "p": [0.5, 1.0]}), tmp_path / "out.csv")
    with (tmp_path / "out.csv").open(newline="") as file:
        assert list(csv.reader(file)) == [["id", "p"], ["plain", "0.5"], [name, "1.0"]]
