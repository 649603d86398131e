"""No command destroys a person's file, and no late failure a fitted model."""

import gzip
import json
import shutil
from pathlib import Path

import pandas as pd
import pytest
from PIL import Image

import thetakit
from tests.conftest import reports_skipped
from tests.pipeline.samples import patients, warnings_of
from tests.samples import write_class_folders
from thetakit import InputError
from thetakit.linear import LogisticRegression

TRAIN = ("train", "table", "own.csv", "--target", "y", "--model", "logistic")


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    with reports_skipped():
        return thetakit.train_table(patients(), "y", model="logistic", out=tmp_path_factory.mktemp("lost") / "run").path


@pytest.fixture
def files(trained, tmp_path):
    shutil.copytree(trained, "run")
    patients(seed=1).to_csv("own.csv", index=False)
    Path("link.csv").symlink_to("own.csv")
    return lambda: {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    "command",
    [
        "predict run own.csv --out own.csv",
        "predict run own.csv --out link.csv",
        "predict run link.csv --out ./run/../own.csv",
        "predict run own.csv --out run/predictions.csv",
        "predict run own.csv --out run/run.json",
        "explain run own.csv --out own.csv",
        "evaluate run own.csv --report own.csv",
        "evaluate run own.csv --report run/report.html",
        "score own.csv --truth y --score a --report own.csv",
        "train table run/predictions.csv --target truth --out run",
    ],
)
def test_an_input_or_a_part_of_a_run_is_never_replaced(cli, files, command):
    before = files()
    for outcome in (cli(*command.split()), cli(*command.split(), "--overwrite")):
        assert outcome.code == 2 and "--overwrite" not in outcome.stderr, outcome.stderr
    assert files() == before


def test_a_picture_is_not_replaced_by_what_is_made_of_it(cli):
    write_class_folders(Path("photos"), 12)
    Image.new("RGB", (64, 64)).save("photo.png")
    assert cli("augment", "photo.png", "--out", "photo.png", "--overwrite").refused("is an input")
    assert cli("stylize", "photo.png", "photo.png", "--out", "photo.png", "--overwrite").refused("is an input")


@pytest.mark.parametrize(
    ("folder", "name", "content"),
    [
        ("x.unfinished", ".git/HEAD", "ref"),
        ("x.unfinished", "best.checkpoint", "another tool's"),
        ("x", "run.json", '{"accuracy": 1}'),
        ("x", "run.json", '{"format_version": 1}'),
        ("x", "run.json", "[]"),
    ],
)
def test_only_what_carries_our_mark_is_deleted(cli, files, folder, name, content):
    Path(folder, name).parent.mkdir(parents=True)
    Path(folder, name).write_text(content)
    before = files()
    assert cli(*TRAIN, "--out", "x", "--overwrite").refused("--out")
    assert files() == before


def test_a_run_of_the_first_format_can_be_replaced(cli, files, no_reports):
    shutil.copytree(Path(__file__).parents[1] / "saved_runs/format-1/table-glm-regression/run", "old")
    assert cli(*TRAIN, "--out", "old", "--overwrite").code == 0
    assert thetakit.load("old").model == "logistic"


def test_an_output_is_what_its_name_says(cli, files):
    for name in ("p.csv", "p.tsv", "p.csv.gz", "p.parquet", "run/mine.csv"):
        assert cli("predict", "run", "own.csv", "--out", name).code == 0
    expected = pd.read_csv("p.csv")
    assert gzip.decompress(Path("p.csv.gz").read_bytes()) == Path("p.csv").read_bytes()
    pd.testing.assert_frame_equal(pd.read_csv("p.tsv", sep="\t"), expected)
    pd.testing.assert_frame_equal(pd.read_parquet("p.parquet"), expected)
    assert cli("predict", "run", "own.csv", "--out", "p.xlsx").refused("p.xlsx", ".parquet")


def test_options_are_checked_before_any_fit(monkeypatch):
    monkeypatch.setattr(LogisticRegression, "fit", lambda *given, **named: pytest.fail("it was fitted"))
    for classes, options, phrase in [
        (3, {"threshold": "f1"}, "Name it with `positive`"),
        (2, {"threshold": "recall=0.999"}, "needs at least 999"),
        (2, {"search": {"alpha": [1, 2]}, "validation_fraction": 0}, "there is none"),
        (2, {"time_budget": 1}, "`time_budget`"),
    ]:
        with pytest.raises(InputError, match=phrase):
            thetakit.train_table(patients(classes=classes), "y", model="logistic", **options)


@pytest.mark.parametrize("failure", [RuntimeError, KeyboardInterrupt])
def test_a_crash_in_the_report_keeps_the_model_and_its_scores(trained, monkeypatch, failure):
    def crash(*given, **named):
        raise failure

    monkeypatch.setattr("matplotlib.figure.Figure.savefig", crash)
    with pytest.raises(failure) as raised:
        thetakit.train_table(patients(), "y", model="logistic", out="kept")
    assert "The fitted model is saved in kept" in raised.value.__notes__[0]
    kept, whole = thetakit.load("kept"), thetakit.load(trained)
    assert kept.metrics == whole.metrics and not kept.report_path.exists()
    pd.testing.assert_frame_equal(kept.predict(patients()), whole.predict(patients()))


@pytest.mark.parametrize("failure", [RuntimeError, KeyboardInterrupt])
@pytest.mark.parametrize("step", ["pipeline.training.with_scores", "pipeline.saving.write_report"])
def test_the_old_run_stays_until_the_new_one_is_whole(files, monkeypatch, step, failure):
    def crash(*given, **named):
        raise failure

    before = files()
    monkeypatch.setattr(f"thetakit.{step}", crash)
    for kept in ("run-interrupted", "run-interrupted-2"):
        with pytest.raises(failure) as raised:
            thetakit.train_table("own.csv", "y", model="perceptron", out="run", overwrite=True)
        assert f"saved in {kept}," in raised.value.__notes__[0] and "run is unchanged" in raised.value.__notes__[0]
        assert thetakit.load(kept).model == "perceptron" and len(thetakit.load(kept).predict("own.csv")) == 300
    assert before.items() <= files().items() and not Path("run.unfinished").exists()


def test_a_test_row_that_cannot_be_scored_keeps_the_model():
    frame = patients().assign(y=lambda frame: (frame["a"].abs() * 3).round())
    with pytest.raises(InputError, match=r"no finite prediction.*The fitted model is saved in kept"):
        thetakit.train_table(frame, "y", model="poisson", test=frame[:5].assign(a=1e9), out="kept")
    kept = thetakit.load("kept")
    assert kept.metrics == {} and "unfinished" in warnings_of(kept.summary())
    assert kept.predict(frame)["prediction"].corr(frame["y"]) > 0.5
    assert json.loads(Path("kept/run.json").read_text())["scores"] is None


@pytest.mark.parametrize("labels", [[0, 1], [False, True], [0.0, 1.0], ["0", "1"], ["no", "yes"], [-1, 7]])
def test_predictions_line_up_with_a_frame(labels, no_reports):
    frame = patients()
    frame = frame.assign(y=pd.Series(labels)[frame["y"]].to_numpy()).set_axis([f"r{row}" for row in range(300)])
    run = thetakit.load(thetakit.train_table(frame, "y", model="logistic").path)
    assert (run.predict(frame)["prediction"] == frame["y"]).mean() > 0.8
    unsure = run.predict(frame, min_confidence=0.9)["prediction"]
    assert 0 < unsure.isna().mean() < 1 and (unsure.dropna() == frame["y"][unsure.notna()]).mean() > 0.9


def test_an_error_names_the_argument_in_python_and_the_flag_in_a_command(cli, files):
    with pytest.raises(InputError) as raised:
        thetakit.train_table(patients(4), "y")
    assert "test_fraction=0" in str(raised.value) and "--" not in str(raised.value)
    with pytest.raises(InputError, match="'--odd'"):
        thetakit.train_table(patients(), "--odd")
    assert cli(*TRAIN, "--cv", "1").refused("--cv must be")


def test_many_warnings_of_one_cause_are_one(no_reports):
    frame = pd.concat([patients(seed=seed).drop(columns="y").add_suffix(str(seed)) for seed in range(10)], axis=1)
    frame = frame.mask(frame.abs() < 0.1).assign(y=patients(seed=99)["y"].sample(frac=1, random_state=0).to_numpy())
    warnings = thetakit.train_table(frame, "y", model="logistic").summary()["warnings"]
    missing = [warning for warning in warnings if warning["code"] == "missing-values"]
    assert warnings[0]["code"] == "no-better-than-baseline"
    assert len(missing) <= 2 and len(missing[0]["columns"]) == 30
