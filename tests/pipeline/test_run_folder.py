import json
import shutil

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import thetakit
from tests.conftest import reports_skipped
from tests.pipeline.samples import patients
from tests.samples import write_class_folders
from thetakit import InputError
from thetakit.runs.trees import read_tree, write_tree

pytestmark = pytest.mark.usefixtures("no_reports")
DATA = patients()
QUICK = {"target": "y", "model": "logistic"}


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    with reports_skipped():
        return thetakit.train_table(DATA, out=tmp_path_factory.mktemp("runs") / "run", **QUICK).path


@pytest.fixture
def folder(original, tmp_path):
    return shutil.copytree(original, tmp_path / "copy")


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_a_run_is_replaced_only_when_asked(folder):
    before = contents(folder)
    with pytest.raises(InputError, match="already holds a run"):
        thetakit.train_table(DATA, out=folder, **QUICK)
    assert contents(folder) == before
    thetakit.train_table(DATA, out=folder, seed=1, overwrite=True, **QUICK)
    assert contents(folder)["model.safetensors"] != before["model.safetensors"]
    (folder / "notes.txt").touch()
    with pytest.raises(InputError, match=r"would lose notes\.txt"):
        thetakit.train_table(DATA, out=folder, overwrite=True, **QUICK)


def test_a_failed_write_leaves_the_old_run_whole(folder, monkeypatch):
    def full_disk(*arguments):
        raise OSError(28, "No space left on device")

    before = contents(folder)
    monkeypatch.setattr("os.fsync", full_disk)
    with pytest.raises(OSError, match="No space"):
        thetakit.train_table(DATA, out=folder, seed=1, overwrite=True, **QUICK)
    assert contents(folder) == before
    assert list(folder.parent.iterdir()) == [folder]


@pytest.mark.parametrize("name", ["run.json", "model.safetensors", "artefacts.safetensors"])
def test_a_file_cut_short_is_refused(folder, name):
    (folder / name).write_bytes((folder / name).read_bytes()[:-9])
    with pytest.raises(InputError, match="damaged or edited"):
        thetakit.load(folder)


@pytest.mark.parametrize(("change", "message"), [({"model": "fastnet"}, "edited"), ({"format_version": 99}, "Upgrade")])
def test_an_edited_or_newer_record_is_refused(folder, change, message):
    record = json.loads((folder / "run.json").read_text())
    (folder / "run.json").write_text(json.dumps(record | change))
    with pytest.raises(InputError, match=message):
        thetakit.load(folder)


def test_other_line_endings_do_no_harm(folder, original):
    (folder / "run.json").write_bytes((folder / "run.json").read_bytes().replace(b"\n", b"\r\n"))
    assert thetakit.load(folder).metrics == thetakit.load(original).metrics


LEAVES = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text()
ARRAYS = st.lists(st.integers(0, 9), max_size=4).flatmap(
    lambda values: st.sampled_from([np.array(values).astype(kind) for kind in ("u1", "f4", "?", "U", "O")])
)
KEYS = st.sampled_from(["dict", "array", "a/b", "a", "b", ""])
TREES = st.recursive(LEAVES | ARRAYS, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner))


@given(TREES)
def test_any_tree_comes_back_as_it_was(tmp_path_factory, tree):
    path = tmp_path_factory.mktemp("tree") / "tree.safetensors"
    write_tree({"tree": tree}, path)
    np.testing.assert_equal(read_tree(path), {"tree": tree})


def test_levels_do_not_count_against_the_limit_of_a_safetensors_header(tmp_path):
    levels = [f"第{number}区" for number in range(10_000)]
    write_tree({"levels": levels}, path := tmp_path / "tree.safetensors")
    assert int.from_bytes(path.read_bytes()[:8], "little") < 200
    assert read_tree(path) == {"levels": levels}


def test_a_run_holds_none_of_the_absolute_paths_of_a_picture_table(cli, tmp_path):
    write_class_folders(tmp_path / "private place", 45, side=8)
    paths = [*sorted((tmp_path / "private place").rglob("*.png")), tmp_path / "private place/gone/lost.png"]
    paths[0].write_bytes(b"not a picture")
    labels = [path.parent.name for path in (*paths[:-1], paths[0])]
    pd.DataFrame({"path": paths, "label": labels}).to_csv("list.csv", index=False)
    run = thetakit.train_images("list.csv", model="logistic", out="run")
    run.evaluate("list.csv", report="run/later.html")
    assert [path.name for path in run.path.iterdir() if b"private place" in path.read_bytes()] == []
    assert set(pd.read_csv("run/split.csv")["id"]) == {f"{path.parent.name}/{path.name}" for path in paths[1:-1]}
