"""Each awkward way of laying out and labelling pictures gives what the plain way gives."""

import io
import json
import os
import tarfile
import unicodedata
import zipfile
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from tests.images.layouts import CLASSES, CODES, FILES, MASK, NAMES, PARTS, PIXELS, TAGS, Read, table, write
from tests.samples import COLOURS
from thetakit import InputError
from thetakit.core.errors import recorded_warnings
from thetakit.data.dataset import TEST, TRAIN, VALIDATION
from thetakit.data.label_lists import read_labels
from thetakit.io.images import archives
from thetakit.io.images.layouts import FILE_LAYOUTS, FOLDER_LAYOUTS
from thetakit.io.images.picture import Shape
from thetakit.io.options import ReadOptions
from thetakit.kinds.images.reading import read_held_out, read_training, read_unlabelled

pytestmark = pytest.mark.usefixtures("in_scratch_folder")


@pytest.fixture
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("THETAKIT_CACHE", str(tmp_path / "cache"))


@pytest.mark.parametrize(
    ("pattern", "sides"),
    [
        ("d/{side}/{label}/{name}", ("Training", "valid", "TEST")),
        ("d/seg_{side}/seg_{side}/{label}/{name}", ("train", "val", "test")),
        ("d/{side}/{label}/{name}", ("training_set", "ValData", "testset")),
        ("d/export/images/{side}2017/{label}/{name}", ("train", "val", "test")),
        ("d/{label}/{side}/{name}", ("train", "val", "test")),
    ],
)
def test_split_folders(pattern, sides):
    write(pattern, sides)
    read = Read("d")
    assert (read.labels, read.parts, read.warnings) == (CLASSES, PARTS, {})


def test_a_class_may_be_called_train_and_splits_are_never_classes():
    write("vehicles/{label}/{name}", labels=["train", "car", "test_tube"] * 10)
    assert Read("vehicles").training.classes == ["car", "test_tube", "train"]
    write("bare/{side}/{name}")
    with pytest.raises(InputError, match="no class folders"):
        Read("bare")


@pytest.mark.parametrize("folder", ["test", "test/unknown", "test/test"])
def test_a_test_folder_without_labels_is_for_predict(folder):
    write("d/train/{label}/{name}", rows=range(24))
    write(f"d/{folder}/{{name}}", rows=range(24, 30))
    read = Read("d")
    assert read.labels == CLASSES[:24]
    assert "thetakit predict" in read.warnings["unlabelled"]["message"]


def test_a_folder_beside_the_split_is_accounted_for():
    write("d/{side}/{label}/{name}")
    write("d/seg_pred/{name}", rows=range(2))
    assert "2 pictures that nothing lists or labels ('seg_pred/p00.png'" in Read("d").unused


def test_a_table_in_each_split_folder():
    write("d/{side}/{name}")
    marks = pd.get_dummies(CLASSES, dtype=int).set_axis(pd.Index(NAMES, name="filename"))
    for part, side in enumerate(("train", "val", "test")):
        marks[np.equal(PARTS, part)].to_csv(f"d/{side}/_classes.csv")
    read = Read("d")
    assert (read.labels, read.parts) == (CLASSES, PARTS)


def test_a_contest_with_tables_beside_folders():
    write("d/train_images/{n}.png", rows=range(24))
    write("d/test_images/{tenth}.png", rows=range(24, 30))
    table("d/train.csv", id=range(24), species=CLASSES[:24])
    table("d/test.csv", id=range(4, 10))
    table("d/sample_submission.csv", id=range(4, 10), species="red")
    for data in ("d", "d/train.csv"):
        assert Read(data).labels == CLASSES[:24]
    source = read_unlabelled("d/test.csv", ReadOptions(), Read("d").training.reading)
    assert source.found.ids.tolist() == list("456789")
    assert [path.read_bytes() for path in source.found.inputs] == FILES[24:]


@pytest.mark.parametrize("written", ["{stem}", "{stem}.PNG", "C:\\Users\\me\\photos\\{stem}.png", "/drive/{stem}.png"])
def test_names_are_found_in_the_folder_that_holds_them(written):
    write("photos/{name}")
    table("list.csv", image_id=[written.format(stem=name[:-4]) for name in NAMES], label=CLASSES)
    assert Read("list.csv").labels == CLASSES
    write("backup/photos/{name}")
    with pytest.raises(InputError, match="several folders"):
        Read("list.csv")
    assert Read("list.csv", pictures="photos").labels == CLASSES


def test_a_table_in_the_folder_outranks_folders_that_are_no_classes():
    paths = [f"day{n // 15}/{name}" for n, name in enumerate(NAMES)]
    write("d/{label}", labels=paths)
    table("d/metadata.csv", file_name=paths, label=CLASSES)
    assert Read("d").labels == CLASSES
    table("d/metadata.csv", file_name=paths, colour=CLASSES)
    with pytest.raises(InputError, match="may be the folders"):
        Read("d")
    assert Read("d", target="colour").labels == CLASSES
    assert Read("d", ignore="*.csv").training.classes == ["day0", "day1"]


def test_a_table_that_says_what_the_folders_say_changes_nothing():
    write("d/{label}/{name}")
    table(
        "d/index.csv", path=[f"{label}/{name}" for label, name in zip(CLASSES, NAMES, strict=True)][:9], label=CODES[:9]
    )
    assert Read("d").labels == CLASSES


def test_json_lines_and_the_split_in_the_paths():
    write("{side}/{name}")
    paths = [f"{('train', 'val', 'test')[part]}/{name}" for part, name in zip(PARTS, NAMES, strict=True)]
    pd.DataFrame({"file_name": paths, "label": CLASSES}).to_json("metadata.jsonl", orient="records", lines=True)
    read = Read("metadata.jsonl")
    assert (read.labels, read.parts) == (CLASSES, PARTS)


@pytest.mark.parametrize("pattern", ["d/{label}/p{n:02}_mask.png", "d/{label}/p{n:02}.bmp", "d/{label}/masks/{name}"])
def test_masks_are_left_out_with_a_count(pattern):
    write("d/{label}/{name}")
    write(pattern, contents=[MASK] * 30)
    read = Read("d")
    assert read.labels == CLASSES
    assert read.unused.startswith("30 masks")


def test_photos_of_masks_are_no_masks():
    write("d/{label}/{tenth}.png", rows=range(10))
    write("d/{label}/{tenth}_mask.png", rows=range(10, 30), labels=CLASSES[:10] * 2 + CLASSES[1:11])
    assert Read("d").unused == ""


def test_many_subfolders_are_groups_and_a_few_are_asked_about():
    write("many/{label}/case{tenth}/{name}")
    assert Read("many", subfolders="groups").groups.tolist() == [f"case{n % 10}" for n in range(30)]
    assert Read("many").groups is not None
    assert Read("many", subfolders="ignore").groups is None
    write("few/{side}-day/{label}/{name}", sides="abc")
    assert "--subfolders classes" in Read("few").warnings["subfolders"]["message"]
    assert Read("few", subfolders="classes").labels == CLASSES


def test_variants_of_a_photo_are_a_group():
    write("d/{label}/photo{tenth}_jpg.rf.{n}abc.png")
    assert set(Counter(Read("d").groups).values()) == {3}


def test_one_picture_in_two_classes_is_named():
    write("d/{label}/{name}")
    Path("d/green/again.png").write_bytes(FILES[0])
    assert sorted(Read("d").warnings["conflicting-labels"]["ids"]) == ["green/again.png", "red/p00.png"]


def test_folder_names_have_one_spelling():
    write(
        "d/{label}/{name}", labels=[unicodedata.normalize(form, name) for form in ("NFC", "NFD") for name in "éüø"] * 5
    )
    assert Read("d").labels == list("éüø") * 10


@pytest.mark.skipif(os.name == "nt" or os.uname().sysname == "Darwin", reason="names are always Unicode there")
def test_odd_names_and_links_are_read_or_named():
    write("d/{label}/{name}", rows=range(1, 30))
    Path(os.fsdecode(b"d/red/caf\xe9.png")).write_bytes(FILES[0])
    Path("d/red/self.png").symlink_to("self.png")
    Path("d/red/up").symlink_to("../..")
    source = read_training("d", ReadOptions()).source
    with recorded_warnings() as warnings:
        ids = source.load(Shape(8, 8)).ids.tolist()
    assert len(ids) == 30
    assert "red/caf\\xe9.png" in ids
    assert warnings[0]["ids"] == ["red/self.png"]
    assert "'red/up'" in source.unused[0]


def test_unused_files_that_look_like_labels_draw_a_warning():
    write("d/{label}/{name}")
    Path("d/README.md").touch()
    assert (Read("d").warnings, "README.md" in Read("d").unused) == ({}, True)
    Path("d/annotations.json").touch()
    assert "annotations.json" in Read("d").warnings["unused-labels"]["message"]


def packed(name, entries):
    if name.endswith(".zip"):
        with zipfile.ZipFile(name, "w", zipfile.ZIP_DEFLATED) as archive:
            for path, content in entries.items():
                archive.writestr(path, content)
    else:
        with tarfile.open(name, "w:gz") as archive:
            for path, content in entries.items():
                (member := tarfile.TarInfo(path)).size = len(content)
                archive.addfile(member, io.BytesIO(content))
    return name


@pytest.mark.parametrize("name", ["photos.zip", "photos.tar.gz"])
def test_an_archive_reads_like_its_folder_and_stays_in_the_scratch_folder(name, tmp_path, monkeypatch):
    entries = {f"photos/{label}/{file}": content for label, file, content in zip(CLASSES, NAMES, FILES, strict=True)}
    (abandoned := tmp_path / f"cache/scratch/.thetakit-{0:032}").mkdir(parents=True)
    read = Read(packed(name, {**entries, "../../../outside.png": MASK, "__MACOSX/photos/._red": b""}))
    assert (read.labels, read.source.found.ids[0]) == (CLASSES, "red/p00.png")
    assert read.warnings["unreadable"]["ids"] == ["../../../outside.png"]
    assert not list(tmp_path.rglob("outside.png")) and not abandoned.exists()
    Path(f"cut-{name}").write_bytes(Path(name).read_bytes()[:900])
    with pytest.raises(InputError, match="cut short"):
        Read(f"cut-{name}")
    monkeypatch.setattr(archives, "_BYTES_ALWAYS_ALLOWED", 0)
    with pytest.raises(InputError, match="past the limit"):
        Read(packed(f"zeros-{name}", {"zeros.png": bytes(10**6)}))
    (kept,) = (path for path in (tmp_path / "cache/scratch").iterdir() if path.is_dir())
    assert read.source.found.inputs[0].is_relative_to(kept)


def test_pictures_inside_parquet_files():
    features = {"image": {"_type": "Image"}, "label": {"_type": "ClassLabel", "names": COLOURS}}
    rows = [
        {"image": {"bytes": content, "path": None}, "label": code} for content, code in zip(FILES, CODES, strict=True)
    ]
    Path("set/data").mkdir(parents=True)
    for name, part in (
        ("train-0", rows[:9]),
        ("train-1", rows[9:18]),
        ("validation-0", rows[18:24]),
        ("test-0", rows[24:]),
    ):
        metadata = {"huggingface": json.dumps({"info": {"features": features}})}
        pq.write_table(pa.Table.from_pylist(part, metadata=metadata), f"set/data/{name}.parquet")
    assert Read("set/data/train-0.parquet").labels == CLASSES[:9]
    read = Read("set")
    assert (read.labels, read.parts, len(set(read.source.found.ids))) == (CLASSES, PARTS, 30)


@pytest.mark.parametrize(
    "spelt",
    [str, json.dumps, ";".join, ", ".join, "|".join, lambda tags: str(np.array(tags)), lambda tags: str(tuple(tags))],
)
def test_lists_in_cells(spelt):
    write("{name}")
    assert Read(table("list.csv", path=NAMES, tags=list(map(spelt, TAGS)))).labels == TAGS


def test_lists_in_parquet_and_in_a_frame():
    write("{name}")
    frame = pd.DataFrame({"path": NAMES, "tags": TAGS})
    frame.to_parquet("list.parquet")
    assert Read("list.parquet").labels == Read(frame).labels == Read((NAMES, TAGS)).labels == TAGS


WORDS = st.text("abcé '\",;[", min_size=1, max_size=5).map(lambda text: f"x{' '.join(text.split())}z")


@given(st.lists(st.lists(WORDS, max_size=3, unique=True), min_size=1, max_size=6), st.sampled_from([repr, json.dumps]))
def test_printed_lists_come_back(lists, spelt):
    assert read_labels(pd.Series(map(spelt, lists)), multilabel=True).tolist() == list(map(tuple, lists))


def test_spaces_separate_labels_only_when_told():
    write("{name}")
    table("list.csv", path=NAMES, tags=list(map(" ".join, TAGS)))
    assert "--label-separator space" in Read("list.csv").warnings["label-separator"]["message"]
    training = Read("list.csv", label_separator="space").training
    again = read_held_out("list.csv", ReadOptions(), training.reading, "multilabel", training.classes)
    assert [sorted(again.found.label_names[row]) for row in again.found.y] == TAGS


@pytest.mark.parametrize(
    "names", [("Bean, rust", "Bean, healthy", "Leek"), ("A", "a", "B"), ("golden retriever", "tench, Tinca", "pug")]
)
def test_names_that_are_one_class_each(names):
    write("{name}")
    assert Read(table("list.csv", path=NAMES, label=names * 10)).labels == list(names * 10)


def test_an_empty_cell_among_marks_means_no():
    write("{name}")
    marks = {colour: [1.0 if colour in tags else None for tags in TAGS] for colour in COLOURS}
    assert Read(table("list.csv", Path=NAMES, **marks)).labels == TAGS
    table("more.csv", Path=NAMES, age=range(30), **marks)
    with pytest.raises(InputError, match="red,green,blue"):
        Read("more.csv")
    assert Read("more.csv", target="red,green,blue").labels == TAGS


def test_columns_that_give_a_split():
    write("{name}")
    read = Read(table("list.csv", fname=NAMES, label=CLASSES, is_valid=np.equal(PARTS, VALIDATION)))
    assert read.parts == [VALIDATION if part == VALIDATION else TRAIN for part in PARTS]
    assert Read(table("list.csv", fname=NAMES, y=CLASSES, use=np.take(["Train", "val", "test"], PARTS))).parts == PARTS
    assert "unused-split" in Read(table("list.csv", fname=NAMES, label=CLASSES, split=PARTS)).warnings


def test_a_table_of_paths_alone():
    write("{name}")
    with pytest.raises(InputError, match="has no column of labels"):
        Read(table("list.csv", path=NAMES))


def test_repeated_rows():
    write("{name}")
    slip = Read(table("slip.csv", path=[*NAMES, NAMES[0], NAMES[1]], label=[*CLASSES, "blue", CLASSES[1]]))
    assert (slip.labels, slip.warnings["repeated-rows"]["ids"]) == (CLASSES[1:], [NAMES[0]])
    long = pd.DataFrame({"path": NAMES, "label": TAGS}).explode("label")
    assert Read(long).labels == TAGS
    with pytest.raises(InputError, match="label_separator"):
        Read(pd.concat([long, long]))
    assert Read(pd.concat([long, long]), label_separator="rows").labels == TAGS


@pytest.mark.parametrize(
    ("column", "values", "flag", "task"),
    [
        ("label", [0, 1 / 3, 2 / 3] * 10, None, "regression"),
        ("age", list(range(20, 80, 2)), None, "regression"),
        ("grade", [1, 2, 3] * 10, None, "classification"),
        ("grade", [1, 2, 3] * 10, True, "regression"),
        ("label", [0, 0.5, 1] * 10, False, "classification"),
    ],
)
def test_numbers_as_labels(column, values, flag, task):
    write("{name}")
    read = Read(table("list.csv", path=NAMES, **{column: values}, make=CLASSES), target=column, regression=flag)
    assert read.training.task == task
    assert list(map(float, read.labels)) == pytest.approx(values)
    assert read.source.columns["make"].tolist() == CLASSES


def test_one_bad_cell_among_numbers_or_marks_is_named():
    write("{name}")
    with pytest.raises(InputError, match="row 2, column 'score': 'about 1'"):
        Read(table("list.csv", path=NAMES, score=["about 1", *np.linspace(0, 1, 29)]))
    with pytest.raises(InputError, match="row 2, column 'rust': '-1'"):
        Read(table("list.csv", path=NAMES, rust=[-1, *CODES[1:] % 2], scab=CODES // 2))


def test_a_damaged_table_beside_class_folders_matters_only_if_it_may_be_the_labels():
    write("d/{label}/{name}")
    Path("d/sources.csv").touch()
    assert Read("d").labels == CLASSES
    Path("d/labels.csv").touch()
    with pytest.raises(InputError, match=r"labels\.csv is empty"):
        Read("d")


def test_many_numbered_classes_are_classes():
    pixels = np.zeros((150, 4, 4), np.uint8)
    training = read_training((pixels, np.arange(150) % 50), ReadOptions())
    assert (training.task, training.source.found.label_type) == ("classification", "integer")


def test_a_test_folder_goes_with_the_flags_of_a_training_table():
    write("{name}", rows=range(24))
    write("held/{label}/{name}", rows=range(24, 30))
    table("list.csv", path=NAMES[:24], label=CLASSES[:24], patient=list("abcd") * 6)
    read = Read("list.csv", test="held", group="patient", encoding="cp1252")
    assert (read.labels, read.parts.count(TEST), len(set(read.groups))) == (CLASSES, 6, 10)


@pytest.mark.parametrize(
    "flag",
    [
        {"sheet": "a"},
        {"pictures": "d"},
        {"label_separator": ";"},
        {"group": "a"},
        {"pages": "all"},
        {"pixel_range": "9"},
        {"pixel_range": "0,4095"},
    ],
)
def test_a_flag_without_a_meaning_is_refused(flag):
    write("d/{label}/{name}")
    with pytest.raises(InputError, match=next(iter(flag))):
        Read("d", **flag)


def test_later_data_gives_its_groups_and_times_if_it_has_them():
    write("{name}")
    days = pd.date_range("2024-01-01", periods=30)
    table("list.csv", path=NAMES, label=CLASSES, site=list("abcde") * 6, day=days)
    training = Read("list.csv", group="site", time="day").training
    saved = training.reading, training.task, training.classes
    later = read_held_out("list.csv", ReadOptions(), *saved, grouping=training.source.found.grouping).found
    assert (later.groups.tolist(), list(later.times)) == (list("abcde") * 6, list(days))
    table("bare.csv", path=NAMES, label=CLASSES)
    assert (
        read_held_out("bare.csv", ReadOptions(), training.reading, training.task, training.classes).found.times is None
    )


def test_keys_follow_the_bytes_alone():
    write("d/{label}/{name}")
    write("e/{label}/other-{n}.png", labels=CLASSES[::-1])
    keys = Read("d").source.found.keys.tolist()
    assert keys == Read("e").source.found.keys.tolist() == Read((FILES, CLASSES)).source.found.keys.tolist()
    assert len(set(keys)) == 30


def test_stacks_of_pages_are_counted():
    for label, pixels, name in zip(CLASSES[:6], PIXELS, NAMES, strict=False):
        Path("d", label).mkdir(parents=True, exist_ok=True)
        first, *others = Image.fromarray(pixels).split()
        first.save(f"d/{label}/{name}.tif", save_all=True, append_images=others)
    with pytest.warns(UserWarning, match="6 of the files have more than one page"):
        read_training("d", ReadOptions())
    source = read_training("d", ReadOptions(pages="channels")).source
    assert np.array_equal(source.load(source.natural_shape()).inputs, PIXELS[:6])


def test_the_manual_shows_every_layout():
    page = (Path(__file__).parents[2] / "docs/image-files.md").read_text(encoding="utf-8")
    assert [name for name in (*FILE_LAYOUTS, *FOLDER_LAYOUTS) if f"| {name} |" not in page] == []
