"""Model choice, thresholds, leaks and robustness, from image files to the report."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from sklearn.metrics import f1_score

import thetakit
from tests.samples import write_tiny_dinov2
from thetakit.linear import HingeClassifier

HINGE = ("--model", "hinge", "--set", "epochs=6", "--out", "run", "--json")


def picture(rng, tint):
    cells = rng.integers(60, 150, (6, 6, 3)) + np.asarray(tint)
    return Image.fromarray(cells.astype(np.uint8)).resize((24, 24))


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    """Class folders of faintly red and blue pictures, listed in list.csv with a patient and a day."""
    folder, rng = tmp_path_factory.mktemp("photos"), np.random.default_rng(0)
    number = np.arange(120)
    rows = pd.DataFrame({"label": np.where(number % 2, "red", "blue"), "patient": number // 6})
    rows["day"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.permutation(number), "D")
    rows["path"] = [f"all/{label}/{at}.png" for at, label in enumerate(rows.label)]
    for row in rows.itertuples():
        (folder / row.path).parent.mkdir(parents=True, exist_ok=True)
        picture(rng, (16, 0, 0) if row.label == "red" else (0, 0, 16)).save(folder / row.path)
    rows.to_csv(folder / "list.csv", index=False)
    return folder


def warning(result, code):
    return next((one for one in result["warnings"] if one["code"] == code), None)


def test_a_repeated_search_picks_the_best_mean_and_the_report_shows_it_all(cli, photos):
    result = cli("train", "images", photos / "all", *HINGE, "--cv", 3, "--repeats", 2, "--search", "alpha=10,1e9").json
    candidates = result["selection"]["candidates"]
    assert [len(one["scores"]) for one in candidates] == [6, 6]
    best = max(candidates, key=lambda one: np.mean(one["scores"]))
    assert thetakit.load("run").estimator.alpha == best["settings"]["alpha"]
    assert result["rows"] == {"train": 96, "validation": 0, "test": 24}
    page = Path("run/report.html").read_text()
    for text in ("Fold 6", "(chosen)", "break-even", "Reliability", "Coverage", "Motion blur", "Background"):
        assert text in page
    scored = cli("score", "run/predictions.csv", "--truth", "truth", "--prediction", "prediction", "--json").json
    for name in ("accuracy", "roc_auc"):
        assert scored["metrics"][name] == pytest.approx(result["metrics"][name])
    assert scored["metrics"]["log_loss"]["value"] == pytest.approx(result["metrics"]["log_loss"]["value"])


def test_the_average_is_the_mean_of_the_folds_weights(cli, photos, no_reports, monkeypatch):
    folds, fit = [], HingeClassifier.fit
    monkeypatch.setattr(HingeClassifier, "fit", lambda *given, **named: folds.append(fit(*given, **named)) or folds[-1])
    assert cli("train", "images", photos / "all", *HINGE, "--cv", 3, "--final", "average").code == 0
    assert len(folds) == 3
    assert thetakit.load("run").estimator.coef_ == pytest.approx(np.mean([fold.coef_ for fold in folds], axis=0))


@pytest.mark.parametrize(
    ("flags", "phrases"),
    [
        (["--model", "fastnet", "--cv", 2, "--final", "average"], ["fastnet", "convex", "--final refit"]),
        (["--model", "hinge", "--cv", 50], ["50 folds", "groups"]),
        (["--model", "hinge", "--repeats", 2], ["Add --cv"]),
        (["--model", "hinge", "--search", "alfa=1,2"], ["Did you mean 'alpha'"]),
        (["--model", "hinge", "--positive", "green"], ["no class 'green'"]),
        (["--model", "hinge", "--threshold", "precision=0.99"], ["at least 99", "precision=0.97"]),
        (["--model", "hinge", "--time", "day", "--cv", 2, "--repeats", 2], ["--repeats"]),
    ],
)
def test_what_cannot_be_honoured_is_refused(cli, photos, flags, phrases):
    assert cli("train", "images", photos / "list.csv", "--out", "run", *flags).refused(*phrases)
    assert not Path("run").exists()


@pytest.mark.parametrize("rule", ["f2", "precision=0.9", "0.05"])
def test_the_threshold_is_saved_and_used(cli, photos, no_reports, rule):
    assert cli("train", "images", photos / "all", *HINGE, "--cv", 2, "--threshold", rule, "--positive", "red").code == 0
    run = thetakit.load("run")
    threshold, rows = run.summary()["threshold"], run.predict(photos / "all")
    assert threshold == 0.05 if rule == "0.05" else threshold != 0.5
    assert ((rows.prediction == "red") == (rows.p_red >= threshold)).all()


def test_groups_stay_whole_and_the_latest_days_are_the_test(cli, photos, no_reports):
    rows = pd.read_csv(photos / "list.csv")

    def held_out(*flags):
        assert cli("train", "images", photos / "list.csv", *HINGE, "--overwrite", "--cv", 3, *flags).code == 0
        return rows.path.isin(pd.read_csv("run/predictions.csv").id)

    held = held_out("--group", "patient")
    assert held.any() and not set(rows.patient[held]) & set(rows.patient[~held])
    held = held_out("--time", "day")
    assert held.sum() == 24 and rows.day[held].min() > rows.day[~held].max()


@pytest.mark.parametrize("name", ["patient", "Subject ID"])
def test_a_column_of_people_is_kept_whole_unasked(cli, photos, no_reports, name):
    rows = pd.read_csv(photos / "list.csv").drop(columns="day")
    rows["path"], rows["patient"] = [photos / path for path in rows.path], rows.patient.where(rows.index >= 6)
    rows.rename(columns={"patient": name}).to_csv("list.csv", index=False)
    assert cli("train", "images", "list.csv", *HINGE).code == 0
    held = rows.path.isin([photos / "all" / name for name in pd.read_csv("run/predictions.csv").id])
    assert held.any() and not set(rows.patient[held].dropna()) & set(rows.patient[~held].dropna())


def test_a_given_split_that_cuts_a_group_is_said(cli, photos, no_reports):
    rows = pd.read_csv(photos / "list.csv")
    rows["split"], rows["path"] = np.where(rows.index < 21, "test", "train"), [photos / path for path in rows.path]
    rows.to_csv("list.csv", index=False)
    result = cli("train", "images", "list.csv", *HINGE, "--group", "patient").json
    assert [Path(path).stem for path in warning(result, "group-leak")["ids"]] == ["18", "19", "20"]


def test_copies_in_a_given_test_set_are_listed_shown_and_left_out(cli, photos):
    rng, red = np.random.default_rng(1), Path("test/red")
    red.mkdir(parents=True)
    shutil.copy(photos / "all/red/1.png", red / "renamed.png")
    Image.open(photos / "all/red/3.png").save(red / "encoded.jpg", quality=92, subsampling=0)
    Image.open(photos / "all/red/5.png").resize((60, 60)).save(red / "resized.png")
    for number in range(5):
        picture(rng, (0, 0, 90)).save(red / f"mislabelled-{number}.png")
    trained = cli("train", "images", photos / "all", *HINGE, "--test", "test").json
    assert Path("run/report.html").read_text().count("<b>Left out of training") == 3
    assert trained["rows"]["left_out"] == 3 and warning(trained, "leak")
    assert cli("train", "images", photos / "all", *HINGE, "--test-fraction", 0, "--overwrite").code == 0
    result = cli("evaluate", "run", "test", "--json").json
    assert sorted(warning(result, "leak")["ids"]) == ["red/encoded.jpg", "red/renamed.png", "red/resized.png"]
    assert result["metrics_with_leaks"]["accuracy"]["value"] > 0 == result["metrics"]["accuracy"]["value"]


def test_an_automatic_split_keeps_copies_together(cli, photos, no_reports):
    shutil.copytree(photos / "all", "twice")
    for path in list(Path("twice").glob("*/*.png")):
        Image.open(path).resize((48, 48)).save(path.with_suffix(".jpg"), quality=92)
    result = cli("train", "images", "twice", *HINGE, "--image-size", 24).json
    assert warning(result, "leak") is None
    assert set(pd.read_csv("run/predictions.csv").id.str[:-4].value_counts()) == {2}


def test_robustness_in_full_and_a_comparison_across_image_sizes(cli, photos, no_reports):
    for size in (24, 8):
        thetakit.train_images(photos / "all", model="hinge", image_size=size, out=f"run{size}")
    assert cli("compare", "run24", "run8", "--json").json["rows"] == 24
    assert "robustness" not in cli("evaluate", "run24", photos / "all", "--json").json
    result = cli("evaluate", "run24", photos / "all", "--robustness", "--json").json
    measured = result["robustness"]
    assert measured["pictures"] == 24 and measured["unchanged"] == result["metrics"]["accuracy"]
    assert [len(change["levels"]) for change in measured["changes"]] == [3] * 7
    printed = cli("evaluate", "run8", photos / "all", "--robustness").stdout
    assert "Occlusion" in printed and "Breaks at" in printed and "pictures" in printed.split("\n\n")[-1]


def test_several_labels_a_picture(cli):
    rng, names = np.random.default_rng(0), np.array(["red", "green", "blue"])
    marks = rng.random((150, 3)) < 0.5
    for number, tint in enumerate(marks):
        picture(rng, 60 * tint).save(f"{number}.png")
    rows = pd.DataFrame({"path": [f"{n}.png" for n in range(150)], "labels": [";".join(names[row]) for row in marks]})
    rows.to_csv("list.csv", index=False)
    result = cli("train", "images", "list.csv", *HINGE, "--cv", 2, "--threshold", "f1").json
    held = pd.read_csv("run/predictions.csv").fillna("")
    truth, said = (held[name].str.get_dummies(";")[names] for name in ("truth", "prediction"))
    assert result["metrics"]["f1"]["value"] == pytest.approx(f1_score(truth, said, average="macro"))
    assert result["metrics"]["f1"]["value"] > 0.8
    scored = cli("score", "run/predictions.csv", "--truth", "truth", "--prediction", "prediction", "--json").json
    assert scored["metrics"]["f1"]["value"] == pytest.approx(result["metrics"]["f1"]["value"])


def test_the_heads_on_a_frozen_backbone_can_be_averaged(photos, tmp_path, no_reports):
    rows = pd.read_csv(photos / "list.csv").head(20)
    rows["path"] = [str(photos / path) for path in rows.path]
    options = {"cv": 2, "repeats": 2, "final": "average", "search": {"alpha": [0.1, 0.01]}, "image_size": 12}
    settings = {"backbone": str(write_tiny_dinov2(tmp_path / "backbone"))}
    run = thetakit.train_images(rows, model="pretrained", settings=settings, out=tmp_path / "run", **options)
    held = pd.read_csv(run.path / "predictions.csv")
    assert run.predict([photos / "all" / name for name in held.id]).p_red.to_numpy() == pytest.approx(
        held.p_red.to_numpy(), abs=1e-4
    )
