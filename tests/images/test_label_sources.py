"""Labels as data sets and labelling tools bring them: in file names, in lists, in exports and beside the pixels."""

import json
import re
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from PIL import Image

from tests.images.layouts import CLASSES, CODES, FILES, MASK, NAMES, PARTS, PIXELS, TAGS, Read, table, write
from tests.samples import COLOURS
from thetakit import InputError
from thetakit.data.dataset import TEST, TRAIN
from thetakit.io.images.layouts import open_images
from thetakit.io.images.request import Request
from thetakit.io.options import ReadOptions
from thetakit.kinds.images.reading import read_held_out, read_unlabelled

SIDES = ("train", "val", "test")


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def text(file, lines):
    Path(file).parent.mkdir(parents=True, exist_ok=True)
    Path(file).write_text(lines if isinstance(lines, str) else "".join(f"{line}\n" for line in lines), "utf-8")
    return file


def lists(pattern, line):
    for part, side in enumerate(SIDES):
        rows = np.flatnonzero(np.equal(PARTS, part))
        text(pattern.format(side), [line(n) for n in rows])


def refusal(data, **flags):
    with pytest.raises(InputError) as raised:
        Read(data, **flags)
    return raised.value.message


def following(message, flag):
    """The keyword argument that the message advises."""
    value = shlex.split(re.search(rf"--{flag} ('[^']*'|\S+)", message)[1])[0]
    return {flag.replace("-", "_"): value}


def held_out(data, read):
    training = read.training
    found = read_held_out(data, ReadOptions(), training.reading, training.task, training.classes).found
    return [
        label for _, label in sorted(zip(map(FILES.index, map(Path.read_bytes, found.inputs)), found.y, strict=True))
    ]


# A file's name is its class once the numbers and the camera's words round it are gone.
@pytest.mark.parametrize(
    "pattern",
    [
        "d/{label}.{n}.jpg",
        "d/images/{label}_{n}.jpg",
        "d/{n:03}_{label}.png",
        "d/{label} ({n}).JPG",
        "d/{label}{n}.png",
        "d/IMG_2024{n:04}-{label}.png",
        "d/{label}-2024-01-{n:02}.png",
        "d/{label}_{n}_jpg.rf.0123abcd{n:04}.jpg",
        "d/{label}.123e4567-e89b-12d3-a456-4266141740{n:02}.jpg",
        "d/{label}_2024-05-01T10-11-{n:02}.jpg",
        "d/batch_{tenth}/{label}_{n}.jpg",
        "d/{side}/{label}.{n}.jpg",
    ],
)
def test_labels_in_file_names(pattern):
    write(pattern)
    read = Read("d")
    assert (read.labels, read.warnings) == (CLASSES, {})
    assert read.parts == (PARTS if "side" in pattern else [TRAIN] * 30)


@settings(max_examples=15, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.lists(st.from_regex(r"[k-o]{3}([_ -][k-o]{2})?", fullmatch=True), min_size=3, max_size=3, unique=True),
    st.sampled_from(["{label}?{n}", "{n:04}?{label}", "img?{label}?{n}"]),
    st.sampled_from("_-. "),
)
def test_any_words_round_any_separator_come_back(tmp_path_factory, names, pattern, separator):
    folder = tmp_path_factory.mktemp("names")
    write(f"{folder}/{pattern.replace('?', separator)}.png", labels=names * 10)
    assert Read(folder).labels == names * 10


def test_a_contest_with_names_for_training_and_numbers_for_the_test():
    write("d/train/{label}.{n}.jpg", rows=range(24))
    write("d/test1/{n}.jpg", rows=range(24, 30))
    read = Read("d")
    assert (read.labels, list(read.warnings)) == (CLASSES[:24], ["unlabelled"])
    write("later/{label}.{n}.jpg", rows=[24])
    assert held_out("later", read) == [CLASSES[24]]


@pytest.mark.parametrize(
    "labels",
    [
        ["IMG", "DSC", "GOPR"] * 10,
        ["CIMG", "_MG"] * 15,
        ["download", "images"] * 15,
        ["train", "test"] * 15,
        [f"person {chr(97 + n % 26)}" for n in range(30)],
    ],
)
def test_names_of_cameras_parts_and_single_people_are_no_classes(labels):
    write("d/{label}_{n}.jpg", labels=labels)
    assert "no class folders" in refusal("d")


@pytest.mark.parametrize(
    ("pattern", "labels"),
    [
        ("d/{label}_{n}.jpg", ["0", "1", "2"] * 10),
        ("d/{label}-{n}.jpg", ["c0", "c1"] * 15),
        ("d/{label}_x{n}y.jpg", CLASSES),
        ("d/{label}_{n}.jpg", ["healthy", "stage_1", "stage_2"] * 10),
        ("d/{n}_{label}.jpg", ["left", "right"] * 15),
    ],
)
def test_less_plain_names_are_offered_a_pattern_that_the_run_keeps(pattern, labels):
    write(pattern, labels=labels)
    read = Read("d", **following(refusal("d"), "label-pattern"))
    assert read.labels == held_out("d", read) == labels
    write("folders/{label}/{name}", labels=labels)
    assert held_out("folders", read) == labels


def test_a_lone_folder_is_one_class_unless_its_name_or_its_files_say_otherwise():
    write("one/cats/{name}")
    write("flat/images/{name}")
    write("named/digits/{label}_{n}.png", labels=list("012") * 10)
    assert "only one class, 'cats'" in refusal("one")
    assert "no class folders" in refusal("flat")
    assert Read("named", **following(refusal("named"), "label-pattern")).labels == list("012") * 10


def test_a_pattern_may_give_numbers_and_is_checked():
    write("d/{n}_0_face.jpg")
    assert Read("d", label_pattern=r"^(\d+)_", regression=True).labels == list(range(30))
    for pattern, cause in (("(", "no regular expression"), (r"\d+", "needs brackets"), ("(zebra)", "fits no name")):
        assert cause in refusal("d", label_pattern=pattern)


# A list gives its part by its name, and its labels by a column, another table or the pictures' folders.
@pytest.mark.parametrize(
    ("names_file", "names", "first"),
    [
        ("classes.txt", COLOURS, 0),
        ("labels.txt", COLOURS, 1),
        ("obj.names", ", ".join(COLOURS), 0),
        ("class_names.txt", [f"{at} {name}" for at, name in enumerate(COLOURS, 1)], 1),
        ("classes.csv", ["name,id", *(f"{name},{at}" for at, name in enumerate(COLOURS))], 0),
        ("label_map.json", json.dumps({name: at for at, name in enumerate(COLOURS)}), 0),
        ("cat_to_name.json", json.dumps(dict(enumerate(COLOURS, 1))), 1),
        ("data.yaml", f"nc: 3\nnames: {list(COLOURS)}", 0),
    ],
)
@pytest.mark.parametrize(("place", "separator"), [("d", " "), ("d/meta", "\t")])
def test_lists_with_the_class_names_in_another_file(names_file, names, first, place, separator):
    write("d/images/{name}")
    lists(f"{place}/{{}}.txt", lambda n: f"images/{NAMES[n]}{separator}{CODES[n] + first}")
    text(f"{place}/{names_file}", names)
    read = Read("d")
    assert (read.labels, read.parts, read.warnings, read.unused) == (CLASSES, PARTS, {}, "")
    named = Read(f"{place}/train.txt", test=f"{place}/test.txt")
    assert named.labels == CLASSES[:18] + CLASSES[24:]
    assert named.unused.startswith("6 pictures")


def test_numbers_that_may_count_from_either_end_are_asked_about():
    write("d/{name}")
    text("d/train.txt", [f"{name} {1 + n % 2}" for n, name in enumerate(NAMES)])
    text("d/classes.txt", COLOURS)
    assert "from 0 or from 1" in refusal("d")
    text("d/classes.txt", [f"{at} {name}" for at, name in enumerate(COLOURS)])
    assert Read("d").labels == list(COLOURS[1:]) * 15


@pytest.mark.parametrize("file", ["train_labels.csv", "labels.txt", "labels.json"])
def test_neither_the_table_itself_nor_a_long_list_names_the_classes(file):
    write("d/{name}")
    labels = {name[:-4]: int(code) for name, code in zip(NAMES, CODES, strict=True)}
    text(f"d/{file}", json.dumps(labels) if "json" in file else ["id,label", *map("{},{}".format, labels, CODES)])
    text("d/names of the photographers.txt", [f"person {letter}" for letter in "abcdefghij"])
    assert Read("d").labels == list(map(str, CODES))


def test_a_list_whose_paths_and_labels_hold_spaces():
    labels = ["golden retriever", "pug", "great dane"] * 10
    write("d/my photos/photo {n}.png")
    text("d/list.txt", ["# made by a script", *(f"my photos/photo {n}.png {labels[n]}" for n in range(30))])
    assert Read("d").labels == Read("d/list.txt").labels == labels


def test_a_list_with_the_label_first():
    write("d/images/{name}")
    assert Read(text("d/list.txt", map("{} images/{}".format, CLASSES, NAMES))).labels == CLASSES


def test_lists_of_paths_alone_as_food_101_has_them():
    write("d/images/{label}/{n}.jpg")
    lists("d/meta/{}.txt", lambda n: f"{CLASSES[n]}/{n}")
    text(
        "d/meta/train.json",
        json.dumps({name: [f"{name}/{n}" for n in range(at, 18, 3)] for at, name in enumerate(COLOURS)}),
    )
    text("d/meta/classes.txt", COLOURS)
    read = Read("d")
    assert (read.labels, read.parts, read.warnings) == (CLASSES, PARTS, {})
    assert Read("d/meta/train.txt").labels == Read("d/meta/train.json").labels == CLASSES[:18]


def test_lists_of_names_beside_one_table_of_labels():
    write("d/images/{name}")
    lists("d/{}_list.txt", NAMES.__getitem__)
    table("d/labels.csv", name=NAMES, label=CLASSES)
    read = Read("d")
    assert (read.labels, read.parts) == (CLASSES, PARTS)


def test_lists_that_share_an_id_as_cub_has_them():
    write("d/images/{label}/{name}")
    text("d/images.txt", [f"{n + 1} {CLASSES[n]}/{NAMES[n]}" for n in range(30)])
    text("d/image_class_labels.txt", [f"{n + 1} {CODES[n] + 1}" for n in range(30)])
    text("d/train_test_split.txt", [f"{n + 1} {int(n < 24)}" for n in range(30)])
    text("d/classes.txt", [f"{at} {name}" for at, name in enumerate(COLOURS, 1)])
    text("d/bounding_boxes.txt", [f"{n + 1} 1.0 2.0 3.0 4.0" for n in range(30)])
    read = Read("d")
    assert (read.labels, read.parts, read.warnings) == (CLASSES, [TRAIN] * 24 + [TEST] * 6, {})


def test_credits_and_lists_for_several_splits_leave_class_folders_as_they_are():
    write("d/{label}/{name}")
    text("d/LICENSE.txt", [f"{CLASSES[n]}/{NAMES[n]} CC-BY by someone" for n in range(30)])
    assert Read("d").labels == CLASSES
    for number in (1, 2):
        lists(f"d/labels/{{}}{number}.txt", lambda n: f"{CLASSES[n]}/{NAMES[n]}")
    read = Read("d")
    assert (read.labels, list(read.warnings)) == (CLASSES, ["unused-labels"])


# Leading zeros make no other class, unless one source has both spellings.
@pytest.mark.parametrize(("folder", "cell"), [("{:02}", "{}"), ("{:05}", "{}"), ("{}", "{:03}")])
def test_padded_class_numbers(folder, cell):
    labels = [folder.format(code) for code in CODES]
    write("d/train/{label}/{name}", rows=range(24), labels=labels)
    write("d/test/{name}", rows=range(24, 30))
    table("d/Test.csv", Filename=NAMES[24:], Width=8, ClassId=[cell.format(code) for code in CODES[24:]])
    assert Read("d").labels == Read("d/train", test="d/Test.csv").labels == labels
    assert held_out("d/Test.csv", Read("d/train")) == labels[24:]


def test_both_spellings_in_one_source_are_two_classes():
    write("d/{label}/{name}", labels=["07", "7", "8"] * 10)
    assert Read("d").labels == ["07", "7", "8"] * 10


@pytest.mark.parametrize("masks", [False, True])
def test_numbered_pictures_whose_table_lost_the_zeros(masks):
    write("d/cells/{n:03}.bmp")
    write("d/cells/{n:03}.png", contents=[MASK] * 30, rows=range(30 * masks))
    table("d/classes of the cells.csv", **{"image ID": range(30), "class label": CLASSES})
    assert Read("d").labels == Read("d/classes of the cells.csv").labels == CLASSES


# A folder whose pictures all lie beside it again is a copy, whatever it is called.
@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("d/{label}", "d/d/{label}"),
        ("d/{label}", "d/backup/2024/{label}"),
        ("d/{side}/{label}", "d/d/{side}/{label}"),
        ("d/Leaves/{label}", "d/leaves copy/Leaves/{label}"),
        ("d/train/{label}", "d/train/train/{label}"),
        ("d/{label}", "d/all"),
        ("d/{label}", "d/{label} - Copy"),
    ],
)
def test_a_second_copy_is_left_out(first, second):
    write(f"{first}/{{name}}")
    write(f"{second}/{{name}}")
    read = Read("d")
    assert (read.labels, read.warnings) == (CLASSES, {})
    assert read.unused.startswith("30 pictures")


def test_class_folders_inside_a_class_folder_are_asked_about():
    write("d/{label}/{tenth}.png", rows=range(10))
    write("d/more/{label}/{tenth}.png", rows=range(10, 20), labels=CLASSES[:10] * 2)
    assert Read("d", **following(refusal("d"), "ignore")).labels == CLASSES[:10]


def test_pictures_from_several_folders():
    write("part1/{name}", rows=range(15))
    write("elsewhere/part2/{name}", rows=range(15, 30))
    table("list.csv", image_id=[name[:-4] for name in NAMES], label=CLASSES)
    write("decoy/{name}", contents=FILES[::-1])
    assert Read("list.csv", pictures=["part1", "elsewhere/part2"]).labels == CLASSES
    assert "--pictures" not in refusal("list.csv", pictures=["elsewhere", "decoy", "decoy/../part1"])
    Path("empty").mkdir()
    assert "--pictures" not in refusal("list.csv", pictures="empty")


# A tool's export is a table in another shape, and its server's addresses end in the files' names.
def label_studio(paths, labels, kind="choices"):
    def task(path, label):
        result = [{"from_name": "kind", "type": kind, "value": {kind: label}}]
        annotations = [{"result": result}, {"result": [], "was_cancelled": True}]
        return {"data": {"image": path}, "annotations": annotations, "predictions": [{"result": []}]}

    return json.dumps(list(map(task, paths, labels)))


@pytest.mark.parametrize(
    "address",
    [
        "/data/upload/{tenth}/0a1b2c{n:02}-photo_{n}.png",
        "/data/local-files/?d=shoot/photos/photo%20{n}.png",
        "s3://bucket/photo {n}.png",
        "https://example.org/photo%20{n}.png?signature={n}",
    ],
)
@pytest.mark.parametrize("labels", [[[label] for label in CLASSES], TAGS], ids=["one", "several"])
def test_label_studio(address, labels):
    write("d/photos/photo {n}.png")
    paths = [address.format(n=n, tenth=n % 10) for n in range(30)]
    cells = [each[0] if len(each) == 1 else {"choices": each} for each in labels]
    rows = pd.DataFrame({"id": range(30), "annotator": 1, "annotation_id": range(30), "image": paths, "kind": cells})
    text("d/export.json", label_studio(paths, labels))
    expected = TAGS if labels is TAGS else CLASSES
    assert Read("d").labels == expected
    rows.to_json("min.json", orient="records")
    rows.assign(kind=[cell if isinstance(cell, str) else json.dumps(cell) for cell in cells]).to_csv("export.csv")
    for file in ("d/export.json", "min.json", "export.csv"):
        assert Read(file, pictures="d/photos").labels == expected


def test_a_task_without_an_answer_has_no_label_and_is_still_predicted():
    write("{name}")
    tasks = json.loads(label_studio(NAMES, TAGS))
    tasks[-1]["annotations"] = []
    read = Read(text("export.json", json.dumps(tasks)))
    assert read.labels == TAGS[:-1]
    assert len(read_unlabelled("export.json", ReadOptions(), read.training.reading)) == 30


def coco(**more):
    images = [{"id": n + 5, "file_name": name} for n, name in enumerate(NAMES)]
    annotations = [{"image_id": n + 5, "category_id": int(code) + 1, **more} for n, code in enumerate(CODES)]
    categories = [{"id": at, "name": name} for at, name in enumerate(COLOURS, 1)]
    return json.dumps({"images": images, "annotations": annotations, "categories": categories})


def cvat(shape):
    images = (
        f'<image name="{name}"><{shape} label="{label}"/></image>' for name, label in zip(NAMES, CLASSES, strict=True)
    )
    return f"<annotations><version>1.1</version>{''.join(images)}</annotations>"


@pytest.mark.parametrize(
    ("file", "content"),
    [
        ("annotations.xml", cvat("tag")),
        ("annotations/all.json", coco()),
        ("labels.json", json.dumps(dict(zip(NAMES, CLASSES, strict=True)))),
        ("dataset.json", json.dumps({"labels": list(zip(NAMES, CLASSES, strict=True))})),
        ("labels.json", json.dumps({"classes": COLOURS, "labels": dict(zip(NAMES, CODES.tolist(), strict=True))})),
        ("frame.json", pd.DataFrame({"path": NAMES, "label": CLASSES}).to_json()),
        ("lists.json", json.dumps({"images": NAMES, "labels": CLASSES})),
        ("ratings.json", label_studio(NAMES, [[[label]] for label in CLASSES], "taxonomy")),
    ],
    ids=["cvat", "coco", "mapping", "pairs", "numbered", "pandas", "columns", "taxonomy"],
)
def test_other_exports(file, content):
    write("d/images/{name}")
    assert Read(text(f"d/{file}", content)).labels == Read("d").labels == CLASSES


BOX = {"x": 1, "y": 1, "rectanglelabels": ["red"]}


@pytest.mark.parametrize(
    ("pictures", "labels", "content"),
    [
        ("{side}/images", "{side}/labels/p{n:02}.txt", "0 0.5 0.5 0.9 0.9\n"),
        ("images/{side}", "labels/{side}/p{n:02}.txt", "2 0.1 0.1 0.2 0.1 0.2 0.3\n"),
        ("obj_train_data", "obj_train_data/p{n:02}.txt", "0 0.5 0.5 1 1"),
        ("image_2", "label_2/p{n:02}.txt", "Car 0.00 0 -1.58 587.01 173.33 614.12 200.12\n"),
        ("JPEGImages", "Annotations/p{n:02}.xml", "<annotation><object><bndbox/></object></annotation>"),
        (".", "p{n:02}.json", json.dumps({"shapes": [{"label": "red", "points": []}]})),
        ("{side}2017", "annotations/instances_train2017.json", coco(bbox=[0, 0, 4, 4])),
        ("train", "train/_annotations.coco.json", coco(bbox=[0, 0, 4, 4])),
        ("images", "annotations.xml", cvat("box")),
        ("images", "export.json", label_studio(NAMES, [["red"]] * 30, "rectanglelabels")),
        ("images", "export.csv", pd.DataFrame({"image": NAMES, "label": json.dumps([BOX])}).to_csv(index=False)),
    ],
    ids=[
        "yolo",
        "yolo-outlines",
        "darknet",
        "kitti",
        "voc",
        "labelme",
        "coco",
        "roboflow",
        "cvat",
        "studio",
        "studio-csv",
    ],
)
def test_boxes_are_refused_as_such_and_the_advised_table_is_read(pictures, labels, content):
    write(f"d/{pictures}/{{name}}")
    write(f"d/{labels}", contents=[content.encode()] * 30)
    assert re.search("object detection.*a table with the columns path and label", refusal("d"))
    paths = [f"{pictures.format(side=SIDES[part])}/{name}" for part, name in zip(PARTS, NAMES, strict=True)]
    assert Read(table("d/mine.csv", path=paths, label=CLASSES)).labels == CLASSES
    assert labels.startswith("export") or Read("d").labels == CLASSES


def test_a_list_of_boxes_is_refused_and_one_of_five_marks_is_not():
    write("d/{name}")
    boxes = [f"{name} 1,2,{n + 5},9,0" + " 2,2,4,4,1" * (n % 2) for n, name in enumerate(NAMES)]
    assert "object detection" in refusal(text("d/list.txt", boxes))
    assert len(Read(text("d/list.txt", [f"{name} 1,2,3,4,{5 + n % 2}" for n, name in enumerate(NAMES)])).labels) == 30


def test_names_lists_masks_and_some_boxes_as_the_oxford_pets_have_them():
    write("d/images/{label}_{n}.jpg")
    write("d/annotations/trimaps/{label}_{n}.png", contents=[MASK] * 30)
    boxes = [b"<annotation><bndbox/></annotation>"] * 30
    write("d/annotations/xmls/{label}_{n}.xml", rows=range(15), contents=boxes)
    lists("d/annotations/{}.txt", lambda n: f"{CLASSES[n]}_{n} {CODES[n] + 1} {CODES[n] // 2 + 1} {CODES[n] % 2 + 1}")
    read = Read("d")
    assert (read.labels, read.parts) == (CLASSES, PARTS)
    write("d/annotations/xmls/{label}_{n}.xml", contents=boxes)
    assert Read("d", **following(refusal("d"), "label-pattern")).labels == CLASSES


def test_lists_without_extensions_whose_labels_hold_spaces():
    write("d/images/{name}")
    names = ["Boeing 707", "A320", "Cessna 172 B"]
    lists("d/images_variant_{}.txt", lambda n: f"p{n:02} {names[CODES[n]]}")
    read = Read("d")
    assert (read.labels, read.parts) == ([names[code] for code in CODES], PARTS)


def test_names_that_count_from_1_for_labels_that_count_from_0():
    write("d/images/{name}")
    lists("d/{}.txt", lambda n: f"{NAMES[n]} {CODES[n]}")
    text("d/classes.txt", [f"{number}  {name}" for number, name in enumerate(COLOURS, 1)])
    assert Read("d").labels == CLASSES


def test_pixels_beside_the_names_of_files_that_are_not_there():
    cells = [" ".join(map(str, picture[..., 0].ravel())) for picture in PIXELS]
    source = open_images(table("faces.csv", label=CLASSES, img_name=NAMES, pixels=cells))
    assert np.array_equal(source.found.inputs, PIXELS[..., :1])


def test_boxes_beside_class_folders_are_only_named():
    write("d/Images/{label}/{name}")
    write("d/Annotation/{label}/p{n:02}.xml", contents=[b"<annotation><bndbox/></annotation>"] * 30)
    assert Read("d").labels == CLASSES
    assert "object detection" in refusal(text("d/data.yaml", "names: [red]"))


# A row of many numbers is a picture: square if it can be, and else of the shape that is smoothest.
def smooth_pictures(height, width, channels):
    coarse = np.random.default_rng(0).integers(0, 256, (30, 3, 3, 3), dtype=np.uint8)
    return np.stack([Image.fromarray(each).resize((width, height)) for each in coarse])[..., :channels]


@pytest.mark.parametrize(
    ("shape", "form"),
    [
        *(((9, 9, 1), form) for form in ("pixel{}", "{}", "{0}x{0}", "first", "last", " ", ", ", "list", "parquet")),
        *(((8, 8, 3), form) for form in ("px_{}", "planes", " ")),
        ((8, 13, 1), "pixel{}"),
    ],
)
def test_pixels_in_a_table(shape, form):
    pictures = smooth_pictures(*shape)
    values = (pictures.transpose(0, 3, 1, 2) if form == "planes" else pictures).reshape(30, -1)
    if form in (" ", ", ", "list", "parquet"):
        cells = {"list": str, "parquet": list}.get(form, lambda row: form.join(map(str, row)))
        frame = pd.DataFrame({"emotion": CODES, "pixels": list(map(cells, values.tolist()))})
    else:
        frame = pd.DataFrame(values).rename(columns=form.format if "{" in form else str)
        frame.insert(values.shape[1] if form == "last" else 0, "label", CODES)
    file = "set.parquet" if form == "parquet" else "set.csv"
    frame.to_parquet(file) if form == "parquet" else frame.to_csv(
        file, index=False, header=form not in ("first", "last")
    )
    found = open_images(file).found
    assert (found.inputs.dtype, found.y.tolist()) == (np.uint8, list(map(str, CODES)))
    assert np.array_equal(found.inputs, pictures)


def test_pixel_columns_by_colour_and_in_the_order_of_the_alphabet():
    pictures = smooth_pictures(8, 8, 3)
    by_colour = pd.DataFrame(pictures.reshape(30, -1), columns=[f"{colour}{n}" for n in range(64) for colour in "rgb"])
    assert np.array_equal(open_images(by_colour.assign(label=CLASSES)).found.inputs, pictures)
    by_alphabet = pd.DataFrame(pictures.reshape(30, -1)).add_prefix("pixel").sort_index(axis=1)
    assert np.array_equal(open_images(by_alphabet.assign(label=CLASSES)).found.inputs, pictures)


def test_many_numbered_labels_beside_the_names_of_files_are_no_pixels():
    write("images/{name}")
    marks = {f"tag{number}": 1 * (number == CODES) for number in range(64)}
    assert Read(table("list.csv", id=[name[:-4] for name in NAMES], **marks)).labels == [f"tag{code}" for code in CODES]


def test_a_table_of_boxes_is_refused_unless_its_classes_are_asked_for():
    write("{name}")
    boxes = pd.DataFrame({"filename": NAMES, "class": TAGS, "xmin": 1, "ymin": 2}).explode("class")
    assert "object detection" in refusal(boxes)
    assert Read(boxes, label_separator="rows").labels == TAGS


def test_tables_of_pixels_as_contests_give_them():
    values = smooth_pictures(8, 8, 1).reshape(30, -1)
    usage = np.take(["Training", "PublicTest", "PrivateTest"], PARTS)
    cells = [" ".join(map(str, row)) for row in values]
    assert open_images(table("fer.csv", emotion=CODES, pixels=cells, Usage=usage)).found.parts.tolist() == PARTS
    with pytest.raises(InputError, match=r"row 3, column 'pixels'.* has 63 pixels, and the first row 64"):
        open_images(table("cut.csv", emotion=CODES[:2], pixels=[cells[0], cells[1].rpartition(" ")[0]]))
    Path("d").mkdir()
    frame = pd.DataFrame(values).add_prefix("pixel")
    frame[:24].assign(label=CODES[:24]).to_csv("d/train.csv", index=False)
    frame[24:].to_csv("d/test.csv", index=False)
    assert len(open_images("d")) == 24
    assert np.array_equal(open_images("d/test.csv", Request(labelled=False)).found.inputs.reshape(6, -1), values[24:])


def test_a_code_among_the_numbers_of_pictures():
    write("{name}")
    table("list.csv", path=NAMES, age=[*range(20, 74, 2), -99, -99, -99])
    assert Read("list.csv", **following(refusal("list.csv").replace(". If", " "), "missing")).labels == [
        *range(20, 74, 2)
    ]


# Work in progress: some pictures have no label yet, and only the check set has a split.
def test_a_partly_labelled_table():
    write("d/{name}")
    table("d/labels.csv", path=NAMES, label=[*CLASSES[:27], "", "", ""], split=[""] * 24 + ["test"] * 6)
    read = Read("d/labels.csv")
    assert (read.labels, read.parts) == (CLASSES[:27], [TRAIN] * 24 + [TEST] * 3)
    assert open_images("d/labels.csv", Request(keep_unlabelled=True)).found.y.tolist() == CLASSES[:27] + [None] * 3
    assert Read(table("d/labels.csv", path=NAMES, label=CLASSES, split="")).parts == [TRAIN] * 30


def test_the_file_of_the_label_command_outranks_folders_and_its_labels_are_names():
    write("d/{label}/{name}")
    written, meant = ["a;b", "a", "'=1", "0.5", ""] * 6, ["a;b", "a", "=1", "0.5"] * 6
    paths = [f"{label}/{name}" for label, name in zip(CLASSES, NAMES, strict=True)]
    table("d/labels.csv", path=paths, label=written, split="train", status="", digest="s0")
    for read in (Read("d"), Read("d/labels.csv")):
        assert (read.labels, read.warnings, read.source.columns) == (meant, {}, None)


@pytest.mark.parametrize(("pattern", "labelled"), [("d/{label}.{n}.png", 0), ("d/{label}/{name}", 27)])
def test_every_picture_can_be_listed_for_labelling(pattern, labelled):
    write(pattern, rows=range(27))
    write("d/{name}", rows=range(27, 30))
    found = open_images("d", Request(keep_unlabelled=True)).found
    by_content = dict(zip(map(Path.read_bytes, found.inputs), found.y, strict=True))
    assert [by_content[file] for file in FILES] == CLASSES[:labelled] + [None] * (30 - labelled)


KEYS = st.sampled_from(["data", "annotations", "result", "value", "images", "categories", "labels", "label", "image"])
DOCUMENTS = st.recursive(
    st.sampled_from([*NAMES[:3], "red", "", 0, 1.5, None, True]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS | st.sampled_from(NAMES[:3]), inner, max_size=3),
)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(DOCUMENTS, st.sampled_from(["d", "d/labels.json"]))
def test_any_json_is_read_or_refused_by_name(document, data):
    write("d/{name}", rows=range(3))
    text("d/labels.json", json.dumps(document))
    try:
        assert len(open_images(data))
    except InputError as error:
        assert error.message.startswith(("d", "None of the paths in d"))
