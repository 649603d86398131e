import io
import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from scipy import special
from sklearn.base import BaseEstimator

import thetakit
from tests.conftest import reports_skipped
from tests.samples import coloured_images, write_class_folders, write_tiny_dinov2
from thetakit.core.state import Stateful
from thetakit.evaluation.models import ModelSpec
from thetakit.kinds.images.models import MODELS

HINGE = ("--model", "hinge", "--set", "epochs=30")
SAVED_PRETRAINED = Path(__file__).parents[1] / "saved_runs/format-2/images-pretrained-classification"


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    return write_class_folders(tmp_path_factory.mktemp("data") / "photos")


@pytest.fixture(scope="module")
def run(photos):
    with pytest.warns(thetakit.ThetakitWarning, match="too few"):
        return thetakit.train_images(photos, model="hinge", out=photos.parent / "run")


def test_files_sorted_by_class_get_a_seeded_stratified_split(cli, photos, no_reports):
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


def test_an_untidy_folder(cli, tmp_path, no_reports):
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
    assert list(table) == ["prediction", "confidence", "p_blue", "p_green", "p_red", "unfamiliar"]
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
    assert "Said green, labelled blue" in Path("new.html").read_text()


def test_the_resize_rule_is_saved(tmp_path, no_reports):
    pixels = np.random.default_rng(0).integers(0, 80, (40, 120, 30, 3), dtype=np.uint8)
    labels = np.arange(40) % 2
    pixels[labels == 1, :20] = 255
    run = thetakit.train_images((pixels, labels), model="hinge", resize="pad", out=tmp_path / "run", test_fraction=0)
    assert thetakit.load(run.path).predict(pixels)["prediction"].tolist() == labels.tolist()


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


@pytest.mark.parametrize(("side", "channels", "reason"), [(8, 3, "too small"), (32, 6, "6 channels")])
def test_auto_takes_fastnet_where_a_backbone_cannot_serve(cli, side, channels, reason, no_reports):
    np.savez("set.npz", np.tile(coloured_images(15, side)[0], channels // 3), np.arange(15) % 3)
    done = cli("train", "images", "set.npz", "--time-budget", 0.1, "--json")
    assert done.json["model"] == "fastnet"
    assert reason in done.stderr


@pytest.fixture(scope="module")
def backbone(tmp_path_factory):
    return {"backbone": str(write_tiny_dinov2(tmp_path_factory.mktemp("backbone")))}


@pytest.fixture(scope="module")
def pretrained(backbone, tmp_path_factory):
    pixels, classes = coloured_images(90)
    with reports_skipped():
        return thetakit.train_images((pixels, classes + 5), settings=backbone, out=tmp_path_factory.mktemp("a") / "run")


@pytest.mark.parametrize(("task", "model"), [("colour", "pretrained"), ("stripes", "fastnet")])
def test_for_many_small_pictures_auto_takes_the_winner_of_a_trial(task, model, backbone, tmp_path, monkeypatch):
    for module in ("encoder", "hub"):
        monkeypatch.setattr(f"thetakit.vision.{module}.DEFAULT_BACKBONE", backbone["backbone"])
    trial = {"choice._FEWEST_FOR_FASTNET": 100, "candidates._BACKBONE_PICTURES": 45, "candidates._FASTNET_STEPS": 30}
    for name, value in trial.items():
        monkeypatch.setattr(f"thetakit.kinds.images.{name}", value)
    monkeypatch.setattr("thetakit.neural._recipes.fastnet._USUAL_STEPS", (30, 30))
    pixels, labels = coloured_images(150, side=32)
    if task == "stripes":
        # Stripes too fine for this backbone, which sees 12 pixels across.
        labels = np.random.default_rng(0).integers(2, size=150)
        pixels = pixels // 2 + 60
        pixels[labels == 1, ::2] += 50
        pixels[labels == 1, 1::2] -= 50
    with reports_skipped():
        run = thetakit.train_images((pixels, labels), out=tmp_path / "run")
    assert run.model == model
    assert np.mean(run.predict(pixels)["prediction"] == labels) > 0.9


def test_predictions_line_up_with_the_input(pretrained, photos, tmp_path):
    (tmp_path / "broken.jpg").write_bytes(b"no picture")
    paths = [photos / "green/001.png", tmp_path / "broken.jpg", photos / "red/000.png"]
    frame = pd.DataFrame({"path": map(str, paths), "label": [6, 7, 5]}, index=[30, 10, 20])
    with pytest.warns(thetakit.ThetakitWarning, match="broken.jpg"):
        table = pretrained.predict(frame)
    assert (table["prediction"] == frame["label"]).tolist() == [True, pd.NA, True]
    assert table["reason"].str.contains("unreadable").tolist() == [False, True, False]
    assert table.loc[10, ["confidence", "p_5", "unfamiliar"]].isna().all()
    with pytest.raises(thetakit.InputError, match="cannot be read as a picture"):
        pretrained.predict(paths[1])


def test_batches_have_the_same_columns_though_one_holds_no_readable_picture(run, photos, tmp_path, monkeypatch):
    whole = run.predict(photos)
    monkeypatch.setattr("thetakit.io.images.source._BYTES_A_BATCH", 1)
    (tmp_path / "empty.png").touch()
    batches = list(run.predict_batches([tmp_path / "empty.png"] * 16 + [photos / name for name in whole["id"]]))
    assert [len(batch) for batch in batches] == [16, 16, 16, 16, 12]
    assert len({tuple(batch) for batch in batches}) == 1
    np.testing.assert_allclose(pd.concat(batches[1:])["confidence"], whole["confidence"])


def test_a_run_has_one_temperature_and_learns_from_all_but_the_test_set(pretrained):
    pixels, record = coloured_images(90)[0], json.loads((pretrained.path / "run.json").read_text())
    assert pretrained.summary()["rows"] == {"train": 72, "validation": 0, "test": 18}
    assert pretrained.estimator.pictures_used_ == len(pd.read_csv(pretrained.path / "out_of_fold.csv")) == 72
    expected = special.softmax(pretrained.estimator.decision_function(pixels) / record["decision"]["temperature"], 1)
    assert pretrained.predict(pixels).filter(like="p_").to_numpy() == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("flags", [("--final", "refit"), ("--validation-fraction", 0)])
def test_a_network_hides_no_pictures_from_its_last_fit(cli, flags, no_reports):
    np.savez("set.npz", *coloured_images(150, side=8))
    arguments = ("--model", "mlp", "--set", "epochs=1", "--set", "batch_size=2", "--out", "run", "--json")
    assert cli("train", "images", "set.npz", *arguments, *flags).json["rows"]["test"] == 30
    estimator = thetakit.load("run").estimator
    assert estimator.steps_ / estimator.history_["epoch"][-1] == pytest.approx(120 / 2)
    assert estimator.temperature_ == 1


def test_copies_of_test_pictures_are_left_out_of_training_and_of_evaluate(backbone, tmp_path, no_reports):
    pixels, labels = coloured_images(80)[0], np.random.default_rng(0).integers(2, size=80)
    run = thetakit.train_images(
        (pixels, labels), test=(pixels[:30], labels[:30]), settings=backbone, out=tmp_path / "run"
    )
    (leak,) = (warning for warning in run.summary()["warnings"] if warning["code"] == "leak")
    assert leak["left_out"] == 30 and run.estimator.pictures_used_ == 50
    assert run.evaluate((pixels, labels))["rows"]["test"] == 30


def test_a_number_for_each_picture(cli, backbone):
    pixels = coloured_images(80)[0]
    redness = pixels[..., 0].mean(axis=(1, 2)) / 255
    for number, picture in enumerate(pixels):
        Image.fromarray(picture).save(f"{number}.png")
    pd.DataFrame({"path": [f"{number}.png" for number in range(80)], "label": redness}).to_csv("list.csv", index=False)
    train = ("train", "images", "list.csv", "--set", f"backbone={backbone['backbone']}")
    result = cli(*train, "--regression", "--out", "run", "--json").json
    for metric in ("rmse", "mae"):
        scores = result["metrics"][metric]
        assert scores["low"] < scores["value"] < scores["high"] < result["baseline"][metric]
    run, held = thetakit.load("run"), pd.read_csv("run/predictions.csv")
    assert result["metrics"]["mae"]["value"] == pytest.approx((held["prediction"] - held["truth"]).abs().mean())
    assert run.predict(list(held["id"]))["prediction"].to_numpy() == pytest.approx(held["prediction"].to_numpy())
    assert run.export("model.onnx")["outputs"] == ["prediction", "unfamiliar"]
    assert cli(*train, "--model", "fastnet").refused("cannot do regression", "pretrained")
    assert cli(*train, "--set", "fine_tune=true").refused("this is a regression")


def test_a_new_model_needs_only_its_spec(photos, tmp_path, monkeypatch):
    monkeypatch.setitem(MODELS, "nearest", ModelSpec("nearest", "Nearest mean.", {"classification": NearestMean}))
    run = thetakit.train_images(photos, model="nearest", out=tmp_path / "run")
    assert run.metrics["accuracy"]["value"] > 0.9 and run.report_path.is_file()
    assert thetakit.load(run.path).predict(photos / "red/000.png")["prediction"].item() == "red"


class NearestMean(Stateful, BaseEstimator):
    saved_attributes = ("classes_", "means_")

    def fit(self, X, y):
        self.classes_ = np.unique(y)
        self.means_ = np.array([X[y == name].mean(axis=(0, 1, 2)) for name in self.classes_])
        return self

    def predict_proba(self, X):
        return special.softmax(-np.abs(X.mean(axis=(1, 2))[:, None] - self.means_).sum(axis=2) / 50, axis=1)


@pytest.mark.parametrize(
    ("arguments", "absent"),
    [
        (["--help"], {"numpy", "pandas", "sklearn", "torch", "matplotlib"}),
        (["train", "images", "set.npz", *HINGE], {"torch"}),
        (["predict", SAVED_PRETRAINED / "run", SAVED_PRETRAINED / "data.npz"], {"sklearn", "torch", "matplotlib"}),
    ],
)
def test_nothing_heavy_is_imported_without_need(tmp_path, arguments, absent):
    np.savez(tmp_path / "set.npz", *coloured_images())
    command = [sys.executable, "-X", "importtime", "-m", "thetakit", *arguments]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    imported = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & absent
