"""Whole jobs on awkward pictures, through public names."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import thetakit
from tests.conftest import reports_skipped
from tests.images.test_related import scene, variant
from tests.samples import COLOURS, coloured_images, write_class_folders

pytestmark = pytest.mark.usefixtures("no_reports")
HINGE = {"model": "hinge", "settings": {"epochs": 30}}
NAMES = ("../out", "A", "a")


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    pixels, codes = coloured_images()
    with reports_skipped():
        return thetakit.train_images(
            (pixels, np.take(NAMES, codes)), out=tmp_path_factory.mktemp("runs") / "run", **HINGE
        )


def files_in(folder):
    return {
        path.relative_to(folder).as_posix(): path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()
    }


def test_every_form_of_a_picture_gets_one_prediction(run, tmp_path):
    upright = coloured_images(1, side=40, seed=9)[0][0, :30]
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(upright)).save(path := tmp_path / "phone.png", exif=exif)
    expected = run.predict(upright)["p_A"].item()
    with path.open("rb") as file:
        for form in (
            path,
            path.read_bytes(),
            file,
            Image.open(path),
            [Image.open(path)],
            upright.transpose(2, 0, 1) / 255,
        ):
            assert run.predict(form)["p_A"].item() == pytest.approx(expected)


def test_twelve_bits_train_like_eight_and_the_range_is_saved(tmp_path):
    rng, labels = np.random.default_rng(0), np.arange(60) % 2
    grey = rng.integers(0, 8, (60, 8, 8)) + rng.integers(0, 200, (60, 1, 1))
    grey[labels == 1, :, :4] += 40
    grey[labels == 0, :, 4:] += 40
    eight = thetakit.train_images((grey.astype(np.uint8), labels), out=tmp_path / "8", test_fraction=0, **HINGE)
    deep = grey.astype(np.uint16) * 16
    thetakit.train_images((deep, labels), out=tmp_path / "12", test_fraction=0, **HINGE)
    darkest = grey.max(axis=(1, 2)).argmin()
    said = thetakit.load(tmp_path / "12").predict(Image.fromarray(deep[darkest]))
    assert said["p_1"].item() == pytest.approx(eight.predict(grey.astype(np.uint8))["p_1"][darkest], abs=0.03)
    assert said["prediction"].item() == labels[darkest]


def test_variants_with_unrelated_names_stay_on_one_side(tmp_path):
    rng = np.random.default_rng(0)
    pictures = np.array([variant(image, rng) for image in [scene(rng) for _ in range(15)] for _ in range(4)])
    with pytest.warns(thetakit.ThetakitWarning, match="60 pictures seem to show the same"):
        trained = thetakit.train_images((pictures, np.arange(60) // 4 % 2), out=tmp_path / "run", **HINGE)
    tested = pd.read_csv(trained.path / "predictions.csv")["id"] // 4
    assert set(tested.value_counts()) == {4}


def test_evaluate_knows_a_mirrored_training_picture(run):
    pixels, codes = coloured_images()
    fresh, fresh_codes = coloured_images(9, seed=7)
    result = run.evaluate((np.r_[pixels[:, :, ::-1], fresh], np.take(NAMES, np.r_[codes, fresh_codes])))
    assert 9 <= result["rows"]["test"] <= 9 + 18


def test_a_label_that_only_the_test_set_has_counts_as_missed(tmp_path):
    pixels, codes = coloured_images()
    tags = [[COLOURS[code]] * (n % 7 > 0) + ["new"] * (n >= 45) for n, code in enumerate(codes)]
    trained = thetakit.train_images(
        (pixels[:45], tags[:45]), test=(pixels[45:], tags[45:]), out=tmp_path / "run", **HINGE
    )
    recall = {entry["label"]: entry["recall"]["value"] for entry in trained.summary()["per_class"]}
    assert recall["new"] == 0


def test_sorting_copies_and_never_writes_over_or_outside(cli, run, tmp_path):
    inbox = write_class_folders(tmp_path / "work/inbox", 6, seed=4)
    shutil.copy(inbox / "red/003.png", inbox / "green/000.png")
    (inbox / "broken.jpg").write_bytes(b"no picture")
    (tmp_path / "work/sorted/A").mkdir(parents=True)
    (tmp_path / "work/sorted/A/001.png").write_bytes(b"mine")
    before = files_in(inbox)
    for _ in range(2):
        assert cli("predict", run.path, inbox, "--sort-into", "work/sorted").code == 0
        made = files_in("work/sorted")
        assert sorted(name.split("/")[0] for name in made) == [*"AAA", *["_._out"] * 3, "_unreadable", "a (2)", "a (2)"]
    assert made.pop("A/001.png") == b"mine"
    assert sorted(made.values()) == sorted(before.values())
    assert files_in(inbox) == before
    assert sorted(path.name for path in Path("work").iterdir()) == ["inbox", "sorted"]


def test_sorting_sets_unsure_pictures_apart_and_keeps_out_of_links_and_the_run(cli, run, tmp_path):
    table = run.predict(coloured_images(6, seed=3)[0])
    run.predict(coloured_images(6, seed=3)[0], sort_into="sorted", min_confidence=table["confidence"].median())
    assert len(files_in("sorted/_unsure")) == 3
    write_class_folders(tmp_path / "inbox", 3)
    assert cli("predict", run.path, "inbox", "--sort-into", run.path / "sorted").refused("lies in the run")
    Path("linked").mkdir()
    Path("linked/A").symlink_to(tmp_path / "inbox")
    assert cli("predict", run.path, "inbox", "--sort-into", "linked").refused("is a link")
