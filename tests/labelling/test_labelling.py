"""`thetakit label` through its routes and its file. The page itself is in test_page.py."""

import os
import shutil
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from fastapi.testclient import TestClient
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest

import thetakit
from tests.labelling.piles import saved_labels, saved_rows, tinted, truth, write_pile
from thetakit.io.images.request import Request
from thetakit.io.options import ReadOptions
from thetakit.labelling.check_set import CheckSet, lots_of
from thetakit.labelling.labels_file import Row, read_rows, write_rows
from thetakit.labelling.launch import opened

UNTOUCHED = ("", "")


class Person:
    """At a page that is served in this process."""

    def __init__(self, labelling):
        self.labelling, self.client = labelling, TestClient(labelling.app)
        self.file = labelling.session.pile.labels_file

    def embed(self):
        with self.labelling.embedding.running():
            self.labelling.embedding.ended.wait()

    def get(self, route, **query):
        return self.client.get(f"/api/{route}", params=query).raise_for_status().json()

    def post(self, route, **body):
        return self.client.post(f"/api/{route}", json=body).raise_for_status().json()

    def refusal(self, route, **body):
        answer = self.client.post(f"/api/{route}", json=body)
        assert answer.status_code >= 400
        return answer.json()["detail"]

    def label_screens(self, count, n=10):
        for _ in range(count):
            self.post("labels", labels={each["id"]: truth(each["id"]) for each in self.get("next", n=n)["pictures"]})

    def classes(self):
        return {each["name"]: each["count"] for each in self.get("state")["classes"]}

    def train(self):
        self.post("train")
        while (training := self.get("state")["training"])["stage"] == "running":
            time.sleep(0.05)
        return training


@pytest.fixture
def sitting(backbone, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("thetakit.labelling.embedding._SECONDS_FOR_A_START", 0)

    @contextmanager
    def sit(data="photos", labels=None, classes=(), embed=True, backbone=backbone, **reading):
        with opened(Path(data), labels, classes, Request(ReadOptions(**reading)), backbone) as labelling:
            person = Person(labelling)
            if embed:
                person.embed()
            yield person

    return sit


@pytest.fixture
def photos(tmp_path):
    return write_pile(tmp_path / "photos")


def test_it_starts_varied_learns_and_saves_no_proposal(sitting, photos):
    with sitting() as person:
        first = person.get("next", n=4)["pictures"]
        assert all(set(each) == {"id", "suggested"} and each["suggested"] is None for each in first)
        assert len({truth(each["id"]) for each in first[1:]}) == 3 and not person.file.exists()
        person.label_screens(2)
        labels, cards = saved_labels(person.file), person.get("screen", n=10)["cards"]
        assert person.get("next", n=10)["pictures"] == [{"id": c["id"], "suggested": c["suggested"]} for c in cards]
        assert [card["suggested"] for card in cards] == [None, None, *sorted(truth(card["id"]) for card in cards[2:])]
        assert [card["check"] for card in cards] == [True] * 2 + [False] * 8
        assert len(labels) == 20 and saved_labels(person.file) == labels
        assert not labels.keys() & {card["id"] for card in cards}
        surest = person.get("screen", n=10, order="surest")["cards"]
        assert min(card["confidence"] for card in surest[2:]) > min(card["confidence"] for card in cards[2:])
        alike = person.get("alike", id=cards[-1]["id"], n=8)["cards"]
        assert alike[0]["id"] == cards[-1]["id"] and len({truth(card["id"]) for card in alike}) == 1
        person.label_screens(4)
        assert person.get("next")["pictures"] == [] and len(saved_labels(person.file)) == 60


def test_the_check_set_is_scored_and_teaches_nothing(sitting, photos):
    with sitting() as person:
        person.label_screens(4)
        assert person.get("score") == {"score": None, "checks": 8, "checks_needed": 10}
        person.label_screens(1)
        checks = [path for path, row in saved_rows(person.file).items() if row["split"] == "test"]
        before = person.get("screen")
        person.post("labels", labels={id: "green" if truth(id) == "red" else "red" for id in checks[:3]})
        assert person.get("screen") == before
        history, interval = person.get("score")["score"]["history"], binomtest(7, 10).proportion_ci(method="wilson")
        assert history[-1] == pytest.approx({"labels": 40, "accuracy": 0.7, "low": interval.low, "high": interval.high})
        assert [point["labels"] for point in history] == [5, 7, 10, 14, 20, 28, 40]
        doubted = {card["id"]: card["suggested"] for card in person.get("review")["cards"] if card["doubt"] == "label"}
        assert doubted == dict.fromkeys(checks[:3])


@given(st.lists(st.integers(0, 30), min_size=1, max_size=80), st.integers(0, 99))
def test_the_check_set_takes_whole_groups_and_about_its_share(groups, seed):
    groups = np.array(groups)
    check_set = CheckSet.draw(lots_of([f"{seed} {row}" for row in range(len(groups))]), groups, 0.2)
    members = check_set.members(*np.zeros((2, len(groups)), bool))
    assert not set(groups[members]) & set(groups[~members])
    assert abs(members.sum() - 0.2 * len(groups)) <= np.bincount(groups).max() / 2


def test_a_large_group_is_no_likelier_to_be_drawn_than_a_lone_picture():
    groups = np.r_[np.zeros(8, int), np.arange(1, 93)]
    draws = [CheckSet.draw(lots_of([f"{seed} {row}" for row in range(100)]), groups, 0.2).drawn for seed in range(400)]
    assert np.mean([0 in drawn for drawn in draws]) == pytest.approx(0.2, abs=0.06)


def test_copies_are_labelled_together_and_share_a_side(sitting, photos):
    for number in range(30):
        shutil.copy(photos / f"{number:03}.png", photos / f"{number:03} copy.png")
    tinted(40).save(photos / "040.bmp")
    with sitting(embed=False) as person:
        # Before any embedding, nothing is known of the copies.
        early = [f"{number:03}{ending}.png" for number in range(20) for ending in ("", " copy")]
        person.post("labels", labels={id: truth(id) for id in early})
        assert len(person.get("next", n=5)["pictures"]) == 5
        rows = saved_rows(person.file)
        assert any(
            rows[first]["split"] != rows[copy]["split"] for first, copy in zip(early[::2], early[1::2], strict=True)
        )
        person.embed()
        person.post("labels", labels={"020.png": "blue"})
        assert saved_labels(person.file)["020 copy.png"] == "blue"
        cards = person.get("screen", n=100)["cards"]
        assert sum(card["files"] == 2 for card in cards) == 9
        # A copy that was saved anew is shown, beside its original.
        assert np.diff([place for place, card in enumerate(cards) if card["id"].startswith("040")]).tolist() == [1]
        person.label_screens(1, n=100)
    table = pd.read_csv(photos / "labels.csv")
    assert len(table) == 91 and set(table.split) == {"train", "test"}
    assert (table.groupby(table.path.str[:3]).split.nunique() == 1).all()


def test_classes_are_renamed_merged_removed_and_brought_back(sitting, photos):
    with sitting(classes=["red", "unused", "green"], embed=False) as person:
        person.post("labels", labels={"000.png": "Red ", "001.png": "green", "002.png": "blue"})
        before = person.file.read_bytes()
        tickets = [person.post("classes/rename", name="red", new_name="Red")["ticket"]]
        tickets.append(person.post("classes/rename", name="blue", new_name="GREEN")["ticket"])
        assert person.classes() == {"Red": 1, "unused": 0, "green": 2}
        tickets.append(person.post("classes/remove", name="green")["ticket"])
        assert saved_labels(person.file) == {"000.png": "Red"}
        assert "no class 'green'" in person.refusal("labels", labels={"003.png": "green"}, shown={})
        assert "visible characters" in person.refusal("classes", name=" ")
        assert all(person.post("undo", ticket=ticket)["undone"] for ticket in reversed(tickets))
        assert person.file.read_bytes() == before and not person.post("undo", ticket=tickets[0])["undone"]
    with sitting(embed=False) as person:
        assert list(person.classes()) == ["red", "unused", "green", "blue"]


def test_a_stale_tab_neither_overwrites_nor_undoes_the_work_of_another(sitting, photos):
    with sitting(classes=["red", "green"], embed=False) as person:
        person.post("labels", labels={"000.png": "red"})
        ids = ["000.png", "001.png", "002.png", "003.png"]
        person.post("status", status="excluded", shown={"003.png": UNTOUCHED})
        stale = person.post("labels", labels=dict.fromkeys(ids, "green"), shown=dict.fromkeys(ids, UNTOUCHED))
        assert stale["conflicts"] == ["000.png", "003.png"]
        person.post("labels", labels={"002.png": "red"})
        person.post("undo", ticket=stale["ticket"])
        assert saved_labels(person.file) == {"000.png": "red", "002.png": "red"}
        person.client.headers["X-Pile"] = person.get("state")["pile"][::-1]
        assert "now serves other pictures" in person.refusal("labels", labels={"000.png": "green"})


def test_edits_by_hand_are_taken_in_and_a_broken_file_is_not_overwritten(sitting, photos):
    with sitting(embed=False, encoding="cp1252") as person:
        person.post("labels", labels={"000.png": "red", "001.png": "green"})
        edited = "Note;Path;Label\r\nmüde;000.png;RED\r\n;.\\002.png;blue\r\n"
        person.file.write_bytes(edited.encode("cp1252"))
        person.post("labels", labels={"003.png": "red"})
        assert saved_labels(person.file) == {"000.png": "red", "002.png": "blue", "003.png": "red"}
        assert saved_rows(person.file)["000.png"]["Note"] == "müde"
        person.file.write_text(broken := "path,label,split\n000.png,red,tset\n")
        assert "row 2, column 'split'" in person.refusal("labels", labels={"004.png": "green"})
        assert person.file.read_text() == broken
        person.file.unlink()
        person.post("labels", labels={"004.png": "green"})
        assert len(saved_labels(person.file)) == 4
        person.file.write_text("path,label,note\n,,\n")
        assert person.get("state")["labelled"] == 0


def test_a_failed_save_changes_nothing(sitting, photos, monkeypatch):
    def full_disk(descriptor):
        raise OSError(28, "No space left on device")

    with sitting(embed=False) as person:
        person.post("labels", labels={"000.png": "red"})
        assert "no picture with the id '../secret.png'" in person.refusal(
            "labels", labels={"001.png": "green", "../secret.png": "red"}
        )
        monkeypatch.setattr(os, "fsync", full_disk)
        assert "No space left" in person.refusal("labels", labels={"001.png": "green"})
        assert saved_labels(person.file) == {"000.png": "red"} and person.classes() == {"red": 1}


def test_labels_follow_photos_that_are_renumbered_moved_or_removed(sitting, photos):
    with sitting(embed=False) as person:
        person.post("labels", labels={f"{number:03}.png": truth(str(number)) for number in range(6)})
    before = saved_rows(photos / "labels.csv")
    (photos / "later").mkdir()
    for old, new in [("002", "later/two"), ("001", "002"), ("000", "001"), ("059", "000"), ("003", "../gone")]:
        (photos / f"{old}.png").rename(photos / f"{new}.png")
    tinted(100).save(photos / "004.png")
    with sitting(embed=False) as person:
        renamed, replaced, missing = person.get("state")["notices"]
        assert "(3)" in renamed and "other photos (1): '004.png'" in replaced and "'003.png'" in missing
    after = saved_rows(photos / "labels.csv")
    assert list(after) == ["001.png", "002.png", "later/two.png", "003.png", "005.png"]
    del before["004.png"]
    assert [(row["label"], row["split"]) for row in after.values()] == [
        (r["label"], r["split"]) for r in before.values()
    ]


def test_an_edited_photo_keeps_its_label(sitting, photos):
    with sitting(embed=False) as person:
        person.post("labels", labels={"000.png": "red"})
    tinted(0).rotate(90).save(photos / "000.png")
    with sitting(embed=False) as person:
        assert person.get("state")["notices"][0].startswith("Changed since") and person.classes() == {"red": 1}


def test_class_folders_are_reviewed_and_stay_as_they_are(sitting, tmp_path):
    photos = write_pile(tmp_path / "photos", in_class_folders=True)
    for number in (0, 3, 6):
        (photos / f"red/{number:03}.png").rename(photos / f"blue/{number:03}.png")
    tinted(70).save(photos / "070.png")
    files = {file: file.read_bytes() for file in photos.rglob("*.png")}
    with sitting() as person:
        doubted = [card for card in person.get("review")["cards"] if card["doubt"] == "label"]
        assert {card["id"] for card in doubted} == {"blue/000.png", "blue/003.png", "blue/006.png"}
        assert {card["suggested"] for card in doubted if not card["check"]} == {"red"} and not person.file.exists()
        changed, kept = doubted[0]["id"], doubted[1]["id"]
        person.post("labels", labels={changed: "red"}, reviewed=True)
        person.post("status", status="kept", shown={kept: ("blue", "")})
        person.post("status", status="excluded", shown={"green/001.png": ("green", "")})
    assert pd.read_csv(photos / "labels.csv").split.value_counts(dropna=False).keys().tolist() == ["train", "test"]
    assert files == {file: file.read_bytes() for file in photos.rglob("*.png")}
    (photos / "green/004.png").rename(photos / "red/004.png")
    with sitting() as person:
        labels = saved_labels(person.file)
        assert (labels[changed], labels[kept], labels["red/004.png"], len(labels)) == ("red", "blue", "red", 59)
        assert not {changed, kept} & {card["id"] for card in person.get("review")["cards"]}
        assert [each["id"] for each in person.get("next")["pictures"]] == ["070.png"]
        assert 10 <= [row["split"] for row in saved_rows(person.file).values()].count("test") <= 13


def test_folders_are_no_classes_when_others_are_named(sitting, tmp_path):
    write_pile(tmp_path / "photos", 9, in_class_folders=True)
    with sitting(classes=["Red", "cracked"], embed=False) as person:
        assert person.classes() == {"Red": 3, "cracked": 0}


def test_a_partly_labelled_table_keeps_its_columns_and_its_patients_whole(sitting, photos):
    names = sorted(file.name for file in photos.iterdir())
    table = pd.DataFrame({"file": [f"photos/{name}" for name in names], "patient": [f"p{n // 4}" for n in range(60)]})
    table.assign(diagnosis=[truth(name) if name < "010" else None for name in names]).rename(
        columns={"diagnosis": "class"}
    ).to_csv("scans.csv", index=False)
    original = Path("scans.csv").read_bytes()
    with sitting("scans.csv", "out/labels.csv") as person:
        assert person.get("screen")["total"] == 50
        person.label_screens(5)
    saved = pd.read_csv("out/labels.csv")
    assert saved.path.tolist() == [f"../photos/{name}" for name in names] and saved.label.notna().all()
    assert (saved.groupby("patient").split.nunique() == 1).all() and (saved.split == "test").sum() == 12
    assert Path("scans.csv").read_bytes() == original
    with sitting("out/labels.csv", embed=False) as person:
        assert person.get("state")["labelled"] == 60


@given(
    path=st.text("=+-@'\", ;\t\naé猫#", min_size=1, max_size=5).map("{}.png".format),
    label=st.from_regex(r"'{0,2}[=+\-@]?[a-z\",;é]{1,5}", fullmatch=True),
)
def test_names_stay_text_and_come_back_unchanged(tmp_path_factory, path, label):
    file, rows = tmp_path_factory.getbasetemp() / "names.csv", [Row(path, label, "train"), Row("=1+1.png", "", "test")]
    write_rows(file, rows, ())
    assert not any(cell.startswith(tuple("=+-@\t\r")) for row in saved_rows(file).values() for cell in row.values())
    assert list(read_rows(file, [label])[0].values()) == rows


def test_training_takes_the_file_as_it_is(sitting, photos, no_reports, monkeypatch):
    names = {"red": "=cmd|'a'", "green": "cats, dogs", "blue": "0.5"}
    (photos / "000.png").rename(photos / "=000.png")
    for number in range(1, 20):
        shutil.copy(photos / f"{number:03}.png", photos / f"{number:03} copy.png")
    with sitting() as person:
        assert "two classes" in person.train()["problem"]
        ids = sorted(file.name for file in photos.glob("*.png") if not file.name.startswith("05"))
        person.post("labels", labels={id: names[truth(id)] for id in ids})
        person.post("status", status="excluded", shown={"040.png": (names["green"], "")})
        person.post("status", status="skipped", shown={"050.png": UNTOUCHED})
        result = person.train()["result"]
        remaining = person.client.get("/run/predictions").text
        assert person.client.get("/run/report").status_code == 200
    run, rows = thetakit.load(result["folder"]), saved_rows(photos / "labels.csv")
    tested = pd.read_csv(run.path / "predictions.csv").id.str.lstrip("'./")
    assert set(tested) == {path.lstrip("./") for path, row in rows.items() if row["split"] == "test" and row["label"]}
    assert run.predict(photos / "=000.png").prediction[0] == names["red"] and run.metrics["accuracy"]["value"] == 1
    assert set(pd.read_csv(run.path / "suspects.csv").id.str.lstrip("'./")) == set(ids) - {"040.png"}
    assert [line.split(",")[0] for line in remaining.splitlines()[1:]] == [f"{n:03}.png" for n in range(50, 60)]


def test_only_listed_pictures_are_served_and_unreadable_ones_are_named(sitting, photos):
    (photos / "broken.png").write_text("<script>")
    tinted(0).save("outside.png")
    if os.name == "posix":
        tinted(61).save(photos / "no\rtable holds this.png")
    with sitting() as person:
        ids = ["001.png", "broken.png", "../outside.png", str(photos / "001.png"), "labels.csv"]
        codes = [person.client.get("/api/picture", params={"id": id}).status_code for id in ids]
        assert codes == [200, 422, 404, 404, 404]
        assert "broken.png" in person.get("state")["notices"][0] and person.get("screen", n=99)["total"] == 60


def test_without_a_backbone_labelling_goes_on(sitting, photos, tmp_path):
    (tmp_path / "empty").mkdir()
    with sitting(backbone=tmp_path / "empty") as person:
        assert "without proposals" in person.get("state")["notices"][0]
        person.label_screens(6)
        assert [row["split"] for row in saved_rows(person.file).values()].count("test") == 12


def test_refusals(cli, sitting, photos):
    with sitting(embed=False):
        assert cli("label", "photos", "--port", 0).refused("Another command is using", "labels.csv")
    assert cli("label", "absent").refused("does not exist")
    assert cli("label", "photos", "--labels", "labels.xlsx").refused("ends in .csv")
    (photos / "labels.csv").write_text(theirs := "image,breed\n000.png,pug\n")
    assert cli("label", "photos").refused("'image', 'breed'", "--labels")
    assert (photos / "labels.csv").read_text() == theirs
    (photos / "labels.csv").write_text("path,label\n000.png,red\n000.png,blue\n")
    assert cli("label", "photos").refused("row 3", "listed above too")
    (photos / "labels.csv").write_text("path,label,status\n000.png,red,excluded\n")
    assert cli("label", "photos").refused("row 2", "Empty one of the two")
