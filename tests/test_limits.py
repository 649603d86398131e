"""Input just past a limit of docs/limits.md is refused by a message that gives the limit."""

import sys

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from tests.cases import Case
from tests.samples import policies, write_class_folders
from thetakit.io.images import source as image_source
from thetakit.io.tabular import _formats
from thetakit.kinds.table import stream as table_stream


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("limits")
    write_class_folders(folder / "photos", 12)
    Image.new("1", (13_000, 12_000)).save(folder / "vast.png")
    np.savez(folder / "classes.npz", x=np.random.default_rng(0).random((15_003, 2, 2)), y=np.arange(15_003) // 3)
    np.savez(folder / "long.npz", x=np.zeros((4, 100_001, 1)), y=[0, 1, 0, 1])
    (folder / "wide.csv").write_text("\n".join([",".join(["1"] * 20_001)] * 3))
    (folder / "wide.svm").write_text("1 16777217:1\n0 1:1\n")
    (folder / "huge.csv").write_text("x,y\n1,2\n1e101,3\n4,5\n")
    (folder / "ages.csv").write_text("step,y\n" + "".join(f"{step},{step % 7}\n" for step in [*range(99), 20_000_001]))
    rows = np.arange(42_000)
    (folder / "parts").mkdir()
    levels = pd.DataFrame({"a": rows % 4001, "b": rows // 10, "kind": rows % 101, "y": rows % 7 / 3})
    levels.to_parquet(folder / "parts" / "levels.parquet")
    policies(200).to_csv(folder / "table.csv", index=False)
    for kind in ("ratings", "forecast"):
        Case(kind, "", "").samples().to_csv(folder / f"{kind}.csv", index=False)
    return folder


@pytest.mark.parametrize(
    ("command", "limit"),
    [
        ("augment vast.png --out sheet.png", "150,000,000"),
        ("train images photos --image-size 1025", "1,024"),
        ("train images classes.npz --model hinge", "5,000"),
        ("train table parts --target kind --categorical kind --model fm", "100"),
        ("train table wide.csv --target column0", "20,000"),
        ("train table wide.svm", "16,777,216"),
        ("train table huge.csv --target y", "1e+100"),
        ("train table parts --target y --categorical a,b --model linear", "4,000"),
        ("train ratings ratings.csv --model mf --set rank=1025", "1,024"),
        ("train ratings ratings.csv --model pmf --set rank=257", "256"),
        ("train sequences long.npz", "100,000"),
        ("train forecast ages.csv --target y --time step --horizon 1", "20,000,000"),
        ("train forecast forecast.csv --target value --horizon 2001", "2,000"),
        ("train forecast forecast.csv --target value --horizon 1 --set window=2001", "2,000"),
        ("stylize vast.png vast.png --out result.png --size 2049", "2,048"),
        ("stylize vast.png vast.png --out result.png --steps 100001", "100,000"),
        ("train images photos --cv 2001", "2,000"),
        ("train images photos --time-budget 604801", "604,800"),
        ("compare" + " run" * 51, "50"),
    ],
    ids=lambda text: text[:60],
)
def test_past_a_limit(command, limit, files, cli, monkeypatch):
    monkeypatch.chdir(files)
    outcome = cli(*command.split())
    assert outcome.refused(limit), outcome.stderr
    assert not (files / "runs").exists()


@pytest.mark.parametrize(
    ("module", "name", "command"),
    [
        (_formats, "MAX_TEXT_BYTES", "train table table.csv --target cost"),
        (image_source, "MAX_PIXEL_BYTES", "train images classes.npz"),
        (image_source, "MAX_DECODED_BYTES", "train images photos --model hinge"),
        (table_stream, "MAX_LEVELS", "train table parts --target y --categorical a"),
    ],
)
def test_past_a_lowered_limit(module, name, command, files, cli, monkeypatch):
    monkeypatch.chdir(files)
    monkeypatch.setattr(module, name, 1000)
    assert cli(*command.split()).refused("past the limit" if module is image_source else " over ")


@pytest.mark.skipif(sys.platform == "win32", reason="needs sparse files")
@pytest.mark.parametrize("line", [b"1,2\n", b"1 1:2\n"], ids=["csv", "libsvm"])
def test_a_text_table_is_refused_by_its_size_before_it_is_read(line, cli, tmp_path):
    with (tmp_path / "huge").open("wb") as file:
        file.write(line * 2000)
        file.truncate(8_700_000_000)
    assert cli("train", "table", "huge", "--target", "target").refused("over the limit of 8 GB")


def test_arrays_are_refused_by_the_size_that_they_are_enlarged_to(cli):
    np.savez("small.npz", x=np.zeros((3000, 2, 2, 3), np.uint8), y=np.arange(3000) % 2)
    outcome = cli("train", "images", "small.npz", "--model", "fastnet", "--image-size", 1024)
    assert outcome.refused("9.4 GB as pixels, past the limit of 8 GB")


@pytest.mark.parametrize(("classes", "phrase"), [(6000, "limit of 5,000"), (100, "at most 2 sample(s) a class")])
def test_two_samples_a_class_are_refused_with_the_cause(classes, phrase, cli):
    labels = [f"c{number % classes}" for number in range(2 * classes)]
    pd.DataFrame({"x": np.random.default_rng(0).random(len(labels)), "y": labels}).to_csv("pairs.csv", index=False)
    outcome = cli("train", "table", "pairs.csv", "--target", "y")
    assert outcome.refused(phrase), outcome.stderr
