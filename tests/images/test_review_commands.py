"""Suspects, audit, unfamiliar pictures, explain, suggest and scores by a column, through public names."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image, ImageDraw, ImageFilter, ImageFont
from sklearn.metrics import accuracy_score

import thetakit
from tests.samples import COLOURS, coloured_images, write_class_folders, write_tiny_dinov2
from thetakit.core.errors import recorded_warnings

WRONG = {"green/000.png": "red", "blue/004.png": "green", "red/008.png": "blue"}


def tinted(code, rng, side=16):
    cells = rng.integers(0, 70, (8, 8, 3), dtype=np.uint8)
    cells[..., code] += 170
    return Image.fromarray(cells).resize((side, side), Image.Resampling.NEAREST)


def write_tinted(root, count, side=16, seed=0):
    rng = np.random.default_rng(seed)
    for number in range(count):
        (root / COLOURS[number % 3]).mkdir(parents=True, exist_ok=True)
        tinted(number % 3, rng, side).save(root / COLOURS[number % 3] / f"{number:03}.png")
    return root


def mislabel(root):
    for name, truth in WRONG.items():
        (root / truth / Path(name).name).rename(root / name)
    return root


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("review")


@pytest.fixture(scope="module")
def backbone(folder):
    return str(write_tiny_dinov2(folder / "backbone", width=16, grid=4))


@pytest.fixture(scope="module")
def photos(folder):
    return mislabel(write_tinted(folder / "photos", 120))


@pytest.fixture(scope="module")
def new(folder):
    return write_tinted(folder / "new", 12, seed=1)


def trained(data, backbone, out, **options):
    settings = {"backbone": backbone}
    return thetakit.train_images(data, model="pretrained", image_size=16, settings=settings, out=out, **options)


@pytest.fixture(scope="module")
def run(folder, photos, backbone):
    return thetakit.load(trained(photos, backbone, folder / "run").path)


def test_a_run_lists_every_picture_with_the_wrong_labels_first(run):
    suspects = pd.read_csv(run.path / "suspects.csv")
    assert list(suspects) == ["id", "label", "suggested", "score"]
    assert suspects.id.nunique() == 120 and suspects.score.is_monotonic_decreasing
    assert dict(zip(suspects.id[:3], suspects.suggested[:3], strict=True)) == WRONG
    assert (suspects.label == suspects.id.str.split("/").str[0]).all()
    held = pd.read_csv(run.path / "predictions.csv")
    assert run.metrics["accuracy"]["value"] == accuracy_score(held.id.str.split("/").str[0], held.prediction)
    assert run.summary()["suspects"] == 3


def test_the_report_shows_what_its_reader_can_act_on(run):
    page = run.report_path.read_text()
    for text in ("Labelled green, looks like red", "Would more labels help?", "16×16 pixels"):
        assert text in page
    assert "--robustness" in page and page.count("<b>Labelled ") == run.summary()["suspects"]
    assert not any(text in page for text in ("Learning curves", "First-layer filters", "Breaks at"))


def test_the_next_step_is_to_check_wrong_labels(photos, backbone, tmp_path):
    run = trained(photos, backbone, tmp_path / "run", test_fraction=0)
    assert "Next, check the 3 labels that look wrong" in run.report_path.read_text()


def test_unfamiliar_pictures_are_flagged_in_their_own_rows(photos, backbone, tmp_path, no_reports):
    write_tinted(tmp_path / "test", 9, seed=2)
    Image.new("RGB", (16, 16), "white").save(tmp_path / "test/red/white.png")
    table = pd.DataFrame({"path": sorted(map(str, (tmp_path / "test").glob("*/*")), reverse=True)})
    table["label"] = [Path(path).parent.name for path in table.path]
    run = trained(photos, backbone, tmp_path / "run", test=table)
    held = pd.read_csv(run.path / "predictions.csv")
    again = run.predict([tmp_path / "test" / name for name in held.id], min_confidence=0)
    assert held.unfamiliar.tolist() == again.unfamiliar.tolist() == again.prediction.isna().tolist()
    assert held.unfamiliar[held.id.str.endswith("white.png")].all() and held.unfamiliar.sum() <= 2
    with pytest.warns(thetakit.ThetakitWarning, match="1 of 1 pictures are unlike"):
        run.predict(tmp_path / "test/red/white.png")


def digits(count, seed):
    rng, pictures = np.random.default_rng(seed), [Image.new("L", (28, 28)) for _ in range(count)]
    for number, picture in enumerate(pictures):
        font = ImageFont.load_default(rng.uniform(18, 25))
        ImageDraw.Draw(picture).text(tuple(rng.uniform(12, 16, 2)), str(number % 5), 255, font, "mm")
    return np.array(pictures), np.arange(count) % 5


def test_a_model_of_pixels_warns_of_dark_ink_on_paper(tmp_path, no_reports):
    run, new = thetakit.train_images(digits(100, 0), model="hinge", out=tmp_path / "run"), digits(30, 1)[0]
    with recorded_warnings() as warnings:
        assert run.predict(new).unfamiliar.sum() <= 3
        run.predict(np.concatenate([new[:9], ~new[:1]]))
    assert not warnings
    with pytest.warns(thetakit.ThetakitWarning, match="30 of 30 pictures are unlike.*far brighter.*inverted"):
        assert run.predict(~new).unfamiliar.all()
    with pytest.warns(thetakit.ThetakitWarning, match="unlike.*label some"):
        run.predict(np.random.default_rng(0).integers(150, 256, new.shape, np.uint8))


@pytest.mark.parametrize("task", ["regression", "multilabel"])
def test_numbers_and_label_sets_are_reviewed_too(task, photos, new, backbone, tmp_path):
    table = pd.DataFrame({"path": sorted(map(str, photos.glob("*/*")))})
    labels = (0.5, 2.5, 4.5) if task == "regression" else ("warm", "warm;cool", "cool")
    table["label"] = [labels[COLOURS.index(Path(path).parent.name)] for path in table.path]
    run = trained(table, backbone, tmp_path / "run")
    first = pd.read_csv(run.path / "suspects.csv").id[:3]
    assert {"/".join(Path(path).parts[-2:]) for path in first} == set(WRONG)
    assert run.explain(new, tmp_path / "why.html").prediction.tolist() == run.predict(new).prediction.tolist()
    assert run.suggest(new, 4).id.nunique() == 4


def test_explain_names_the_nearest_training_pictures_and_writes_maps(cli, run, new):
    assert cli("explain", run.path, new, "--out", "why").code == 0
    table = pd.read_csv("why/explanations.csv")
    assert table.prediction.tolist() == run.predict(new).prediction.tolist()
    sides = pd.read_csv(run.path / "split.csv").set_index("id").side
    assert (sides[table.nearest_1] != "test").all() and (table.nearest_1_label == table.prediction).mean() > 0.8
    assert (table.nearest_1_similarity >= table.nearest_2_similarity).all()
    card = np.asarray(Image.open(f"why/{table['map'][0]}"))
    assert np.array_equal(card[56:312:16, 12:268:16], Image.open(new / table.id[0])) and card[:56].min() < 100
    assert table.nearest_1[0] in Path("why/explanations.html").read_text()
    one = cli("explain", run.path, new / table.id[0], "--out", "one.png")
    assert table.nearest_1[0] in one.stderr and Image.open("one.png").size == card.shape[1::-1]


def test_explain_replaces_only_its_own_files(cli, run, new):
    picture = shutil.copy(new / "red/000.png", "mine.png")
    assert cli("explain", run.path, picture, "--out", picture, "--overwrite").refused("input")
    assert cli("explain", run.path, new, "--out", new / "why").refused("read as pictures")
    assert cli("explain", run.path, new, "--out", run.path, "--overwrite").refused("other files")
    assert cli("explain", run.path, picture, "--out", ".", "--overwrite").refused("input")
    run.explain([picture, picture], "why")
    Path("why/notes.txt").write_text("mine")
    assert cli("explain", run.path, picture, "--out", "why").refused("--overwrite")
    assert cli("explain", run.path, picture, "--out", "why", "--overwrite").code == 0
    assert len(list(Path("why").glob("*.png"))) == 1 and Path("why/notes.txt").read_text() == "mine"
    Path("empty.png").touch()
    assert cli("explain", run.path, "empty.png", "--out", "nothing").refused("empty")
    assert not Path("nothing").exists()


def with_patches(count, side, patch, seed, columns):
    """Grey noise, of which every other picture has a chequered patch somewhere in `columns`."""
    rng = np.random.default_rng(seed)
    coarse = rng.integers(90, 160, (count, 7, 7, 3), dtype=np.uint8)
    pictures = np.array([Image.fromarray(cells).resize((side, side)) for cells in coarse])
    corners = np.column_stack([rng.integers(0, side - patch, count), rng.integers(*columns, count)])
    squares = np.add.outer(*[4 * np.arange(patch) // patch] * 2) % 2
    for picture, (top, left) in zip(pictures[::2], corners[::2], strict=True):
        picture[top : top + patch, left : left + patch] = np.where(squares[..., None], (255, 255, 0), (255, 0, 0))
    return pictures, np.where(np.arange(count) % 2, "plain", "marked"), corners


@pytest.mark.parametrize(
    ("model", "side", "count"), [("hinge", 32, 200), pytest.param("pretrained", 98, 30, marks=pytest.mark.hub)]
)
def test_the_map_finds_a_planted_patch_and_hiding_it_costs_most(model, side, count, tmp_path, no_reports):
    patch = side // 4
    pictures, labels, _ = with_patches(count, side, patch, 0, (0, side - patch))
    run = thetakit.train_images((pictures, labels), model=model, image_size=side, out=tmp_path / "run")
    pictures, _, corners = (part[::2] for part in with_patches(16, side, patch, 1, (0, side - patch)))
    table = run.explain(pictures)
    focus = side * table[["focus_y", "focus_x"]].to_numpy()
    assert (table.prediction == "marked").all()
    assert (np.abs(focus - corners - patch / 2).max(axis=1) <= 0.75 * patch).all()

    def chance_without(centres):
        hidden = pictures.copy()
        for picture, (top, left) in zip(hidden, (centres - patch * 0.75).clip(0).astype(int), strict=True):
            picture[top : top + 3 * patch // 2, left : left + 3 * patch // 2] = 125
        return run.predict(hidden).p_marked.mean()

    assert chance_without(focus) < chance_without(np.random.default_rng(0).uniform(0, side, focus.shape)) - 0.2
    if model == "pretrained":
        assert run.predict(np.zeros((1, side, side, 3), np.uint8)).unfamiliar.all()


def test_a_plain_picture_glows_less_than_a_marked_one(tmp_path, no_reports):
    pictures, labels, _ = with_patches(200, 32, 8, 0, (0, 24))
    run = thetakit.train_images((pictures, labels), model="hinge", out=tmp_path / "run")
    table = run.explain(with_patches(4, 32, 8, 1, (0, 24))[0], tmp_path / "why")
    maps = [np.asarray(Image.open(tmp_path / "why" / name), int)[56:312, 272:528] for name in table["map"]]
    glow = np.array([(pixels[..., 0] - pixels[..., 2]).max() for pixels in maps])
    assert table.prediction.tolist() == ["marked", "plain"] * 2 and glow[::2].min() > 2 * glow[1::2].max()


def test_a_map_lies_where_the_crop_took_it_from(tmp_path, no_reports):
    pictures, labels, _ = with_patches(200, 32, 8, 0, (0, 24))
    run = thetakit.train_images((pictures, labels), model="hinge", resize="crop", out=tmp_path / "run")
    square, _, corners = with_patches(1, 32, 8, 3, (20, 21))
    wide = np.pad(square[0], ((0, 0), (32, 32), (0, 0)), constant_values=125)
    row = run.explain(Image.fromarray(wide)).iloc[0]
    assert (96 * row.focus_x, 32 * row.focus_y) == pytest.approx((32 + 24, corners[0, 0] + 4), abs=5)


def test_suggest_prefers_doubt_and_variety(cli, run, new, photos):
    pool = shutil.copytree(new, Path("pool"))
    rng = np.random.default_rng(0)
    for number in range(6):
        Image.blend(tinted(0, rng), tinted(1, rng), 0.5).save(pool / f"between-{number}.png")
        shutil.copy(pool / f"between-{number}.png", pool / f"between-{number}-again.png")
    Image.new("RGB", (16, 16)).save(pool / "black.png")
    (pool / "empty.png").touch()
    outcome = cli("suggest", run.path, pool, "-n", 5, "--out", "next.csv")
    table = pd.read_csv("next.csv")
    assert "empty.png" in outcome.stderr and table.id[0].startswith("between")
    assert table.id.str.replace("-again", "").nunique() == 5 and table.score.is_monotonic_decreasing
    everything = run.suggest(pool, 100)
    assert len(everything) == 24 and everything.id[:5].tolist() == table.id.tolist()
    assert cli("suggest", run.path, pool, "-n", 0).refused("-n")


def test_suggest_passes_over_what_a_table_has_labelled(cli, run, new):
    pictures = sorted(shutil.copytree(new, Path("pool")).rglob("*.png"))
    table = pd.DataFrame({"path": pictures, "label": np.resize(["red", None, "Green"], len(pictures))})
    table.to_csv("partly.csv", index=False)
    assert set(run.suggest("partly.csv", 100).id) == set(map(str, table.path[table.label.isna()]))
    table.assign(label="red").to_csv("all.csv", index=False)
    assert cli("suggest", run.path, "all.csv").refused("has a label already")
    table.assign(label="camera 2").to_csv("remarks.csv", index=False)
    assert len(run.suggest("remarks.csv", 100)) == len(pictures)


def test_scores_by_a_column_match_those_of_its_rows(cli, tmp_path):
    root = write_class_folders(tmp_path / "all", 90, side=8)
    table = pd.DataFrame({"path": sorted(map(str, root.glob("*/*")))})
    table["label"] = [Path(path).parent.name for path in table.path]
    table["Camera"], table["dose"] = np.resize(["old", "new", "New "], 90), np.arange(90) / 7
    table.loc[table.index[::6], "label"] = "red"
    table[1::2].to_csv("train.csv", index=False)
    table[::2].to_csv("test.csv", index=False)
    flags = "--target", "label", "--model", "hinge", "--test", "test.csv", "--out", "run", "--json"
    result = cli("train", "images", "train.csv", *flags).json
    held = pd.read_csv("run/predictions.csv").merge(table.assign(id=table.path.str.extract(r"(\w+/\w+\.png)$")))
    expected = (held.truth == held.prediction).groupby(held.Camera.str.strip().str.lower()).mean()
    assert list(result["by"]) == ["Camera"] and expected["old"] < expected["new"]
    assert {one["value"].lower(): one["metrics"]["accuracy"]["value"] for one in result["by"]["Camera"]} == dict(
        expected
    )
    assert "Scores by column" in Path("run/report.html").read_text()
    assert "old" in cli("evaluate", "run", "test.csv", "--by", "camera").stdout
    ranges = thetakit.load("run").evaluate("test.csv", by="dose")["by"]["dose"]
    assert [one["rows"] for one in ranges] == [12, 11, 11, 11] and ranges[0]["value"].startswith("0 to ")
    assert cli("evaluate", "run", "test.csv", "--by", "camra").refused("Did you mean 'Camera'")
    assert cli("evaluate", "run", write_class_folders(tmp_path / "other", 6, seed=5), "--by", "x").refused("table")


def test_an_audit_finds_each_planted_fault(cli, backbone):
    root, rng = mislabel(write_tinted(Path("photos"), 60, side=64)), np.random.default_rng(9)
    shutil.copy(root / "red/003.png", root / "blue/copy.png")
    Image.open(root / "green/001.png").transpose(Image.Transpose.FLIP_LEFT_RIGHT).save(root / "green/flipped.png")
    tinted(0, rng, 64).filter(ImageFilter.GaussianBlur(4)).save(root / "red/soft.png")
    Image.new("RGB", (64, 64)).save(root / "red/black.png")
    Image.fromarray(rng.integers(200, 256, (64, 64, 3), dtype=np.uint8)).save(root / "red/=stray.png")
    (root / "red/broken.png").write_bytes(b"no picture")
    for path in list(root.glob("blue/0*")):
        Image.open(path).save(path.with_suffix(".bmp"))
        path.unlink()
    result = cli("audit", root, "--out", "audit", "--backbone", backbone, "--json").json
    found = pd.read_csv("audit/findings.csv").groupby("finding").id.agg(set)
    assert found["unreadable"] == {"red/broken.png"} and found["blank"] == {"red/black.png"}
    assert found["blurred"] == {"red/soft.png"} and "red/=stray.png" in found["outlier"]
    assert (
        found["copy"] == {"red/003.png", "blue/copy.png"} and {"green/001.png", "green/flipped.png"} <= found["related"]
    )
    first = set(pd.read_csv("audit/suspects.csv").id[:5].str.replace("bmp", "png"))
    assert {*WRONG, "blue/copy.png"} <= first
    assert result["classes"] == {"blue": 21, "green": 21, "red": 23}
    assert [(one["label"], one["property"]) for one in result["shortcuts"]] == [("blue", "format")]
    assert "shortcut" in [warning["code"] for warning in result["warnings"]]
    page = Path(result["report"]).read_text()
    assert page.index("Copies whose labels disagree") < page.rindex("blue/copy.png") < page.index("need not remove")
    assert "thetakit label" in page
    assert cli("audit", root, "--out", "audit").refused("--overwrite")
    assert cli("audit", root, "--out", root, "--overwrite").refused("input")


def test_an_audit_of_clean_arrays_writes_nothing_and_raises_no_alarm(backbone, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pictures, codes = coloured_images(45)
    result = thetakit.audit((pictures, codes), backbone=backbone)
    assert sorted(result.suspects.id) == list(range(45)) and not list(tmp_path.iterdir())
    assert not any(result.summary[name] for name in ("blank", "blurred", "copies", "shortcuts", "unreadable"))
