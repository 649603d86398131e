import io
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import thetakit
from tests.samples import coloured_images, write_class_folders
from thetakit.io.images.picture import Shape
from thetakit.workflow.image_choice import choose_model

HINGE = ("--model", "hinge", "--set", "epochs=30")


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    return write_class_folders(tmp_path_factory.mktemp("data") / "photos")


@pytest.fixture(scope="module")
def run(photos):
    with pytest.warns(thetakit.ThetakitWarning, match="too few"):
        return thetakit.train_images(photos, model="hinge", out=photos.parent / "run")


def test_demo_ends_with_the_reports_path(cli):
    done = cli("demo")
    assert done.code == 0
    assert "always the commonest class" in done.stdout
    assert Path(done.stdout.split()[-1]).is_file()
    assert thetakit.load("runs/digits").metrics["accuracy"]["value"] > 0.97


def test_files_sorted_by_class_get_a_seeded_stratified_split(cli, photos):
    tables = []
    for seed in (0, 0, 1):
        done = cli("train", "images", photos, *HINGE, "--seed", seed, "--json")
        assert done.json["rows"] == {"train": 42, "validation": 6, "test": 12}
        assert "42 train, 6 validation, 12 test" in done.stderr
        assert done.json["baseline"]["accuracy"] == pytest.approx(1 / 3)
        tables.append(pd.read_csv(Path(done.json["run"], "predictions.csv")))
        assert tables[-1]["truth"].value_counts().tolist() == [4, 4, 4]
    assert tables[0].equals(tables[1])
    assert set(tables[0]["id"]) != set(tables[2]["id"])


def test_an_untidy_folder(cli, tmp_path):
    train = write_class_folders(tmp_path / "set/Train")
    write_class_folders(tmp_path / "set/test", 10, names=("Red", "green"), seed=1)
    whole = (train / "red/000.png").read_bytes()
    litter = {"red/half.png": whole[:200], "red/empty.jpg": b"", "red/._0.png": b"x", "blue/Thumbs.db": b"x"}
    for name, content in (
        litter | {".DS_Store": b"x", "__MACOSX/0.png": whole, ".ipynb_checkpoints/0.png": whole}
    ).items():
        (train / name).parent.mkdir(exist_ok=True)
        (train / name).write_bytes(content)
    done = cli("train", "images", "set", *HINGE, "--json")
    result = done.json
    (skipped,) = (warning for warning in result["warnings"] if warning["code"] == "unreadable")
    assert sorted(skipped["ids"]) == ["Train/red/empty.jpg", "Train/red/half.png"]
    assert done.stderr.index("half.png") < done.stderr.index("Samples:")
    assert result["rows"]["test"] == 10
    recall = {entry["label"]: entry["recall"]["value"] for entry in result["per_class"]}
    assert recall == {"red": 1, "green": 1, "blue": None}


def test_predict_a_folder_a_file_and_an_array(cli, run, photos):
    assert cli("predict", run.path, photos, "--out", "all.csv").code == 0
    table = pd.read_csv("all.csv").set_index("id")
    assert list(table) == ["prediction", "confidence", "p_blue", "p_green", "p_red"]
    assert table["prediction"].tolist() == [path.split("/")[0] for path in table.index]
    assert table.filter(like="p_").sum(axis=1).to_numpy() == pytest.approx(1)
    file = photos / "green/001.png"
    one = pd.read_csv(io.StringIO(cli("predict", run.path, file).stdout))
    for alone in (one, run.predict([file]), run.predict(np.asarray(Image.open(file))), run.predict(Image.open(file))):
        assert alone["p_green"].item() == pytest.approx(table["p_green"]["green/001.png"])
    assert cli("predict", run.path, photos, "--out", "all.csv").refused("already exists")


def test_below_the_least_confidence_it_abstains(run, photos):
    least = run.predict(photos)["confidence"].median()
    table = run.predict(photos, min_confidence=least)
    assert table["prediction"].isna().tolist() == (table["confidence"] < least).tolist()
    assert table["prediction"].isna().sum() == 30


def test_evaluate_scores_by_class_name(cli, run, tmp_path):
    write_class_folders(tmp_path / "new", 20, side=40, names=("red", "blue"), seed=5)
    result = cli("evaluate", run.path, "new", "--json", "--report", "new.html").json
    # The folder called blue holds green pictures.
    assert result["metrics"]["accuracy"]["value"] == 0.5
    assert "blue taken for green" in Path("new.html").read_text()


def test_the_resize_rule_is_saved(tmp_path):
    pixels = np.random.default_rng(0).integers(0, 80, (40, 120, 30, 3), dtype=np.uint8)
    labels = np.arange(40) % 2
    pixels[labels == 1, :20] = 255
    run = thetakit.train_images((pixels, labels), model="hinge", resize="pad", out=tmp_path / "run", test_fraction=0)
    assert thetakit.load(run.path).predict(pixels)["prediction"].tolist() == labels.astype(str).tolist()


@pytest.mark.parametrize(
    ("arguments", "phrases"),
    [
        (["one"], ["only one class", "Add a folder"]),
        (["empty"], ["holds no pictures", "folder of its own"]),
        (["one/red"], ["no class folders"]),
        (["nowhere"], ["does not exist"]),
        (["photos", "--modle", "hinge"], ["--modle"]),
        (["photos", "--model", "hing"], ["Did you mean 'hinge'"]),
        (["photos", "--model", "hinge", "--set", "alpah=1"], ["Did you mean 'alpha'"]),
        (["photos", "--model", "hinge", "--set", "alpha=much"], ["alpha must be a number"]),
        (["photos", "--test-fraction", "1"], ["--test-fraction must be"]),
        (["photos", "--time-budget", "nan"], ["--time-budget must be"]),
        (["photos", "--image-size", "99999"], ["at most 1,024"]),
        (["photos", "--target", "label"], ["--target applies only to a table"]),
        (["photos", "--out", "one"], ["not a run"]),
    ],
)
def test_bad_input_is_refused_with_its_cause(cli, photos, tmp_path, arguments, phrases):
    (tmp_path / "photos").symlink_to(photos)
    (tmp_path / "empty").mkdir()
    shutil.copytree(photos / "red", tmp_path / "one/red")
    assert cli("train", "images", *arguments).refused(*phrases)
    assert not (tmp_path / "runs").exists()


@pytest.mark.parametrize(
    ("count", "shape", "budget", "model"),
    [
        (300, Shape(333, 500), None, "pretrained"),
        (50_000, Shape(32, 32), None, "fastnet"),
        (300, Shape(8, 8, 1), None, "fastnet"),
        (300, Shape(64, 64, 13), None, "fastnet"),
        (9000, Shape(333, 500), 10, "fastnet"),
    ],
)
def test_auto_goes_by_size_and_count(count, shape, budget, model):
    assert choose_model(count, shape, budget)[0] == model


@pytest.mark.parametrize(
    ("arguments", "absent"),
    [
        (["--help"], {"numpy", "pandas", "sklearn", "torch", "matplotlib"}),
        (["train", "images", "set.npz", *HINGE], {"torch"}),
    ],
)
def test_nothing_heavy_is_imported_without_need(tmp_path, arguments, absent):
    np.savez(tmp_path / "set.npz", *coloured_images())
    command = [sys.executable, "-X", "importtime", "-m", "thetakit", *arguments]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    imported = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & absent
