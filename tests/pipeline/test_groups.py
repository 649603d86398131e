"""Labels are drawn by lot for each individual, so any score above chance is a leak."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import thetakit
from tests.pipeline.samples import warnings_of
from tests.samples import write_tiny_dinov2
from thetakit import InputError
from thetakit.data.group_search import find_grouping
from thetakit.data.groups import leniently_read
from thetakit.io.options import ReadOptions
from thetakit.io.tabular.table import read_table
from thetakit.kinds.images.review import audit as audit_module

pytestmark = pytest.mark.usefixtures("no_reports")


def visits(people=80, each=4, seed=0, day=0):
    """The same people on every `day`, in new rows. `who` is the truth, which no job is given."""
    lot, noise = np.random.default_rng(seed), np.random.default_rng([seed, day, 1])
    sizes = np.minimum(lot.geometric(0.3, people), 12) if each is None else np.full(people, each)
    person = {
        "who": np.arange(people),
        "status": lot.permutation(np.resize(["ill", "well"], people)),
        "amount": lot.normal(size=people),
        "number": lot.choice(90_000, people, replace=False) + 10_000,
        "name": ["".join(lot.choice(list("abcdefgh"), 7)).title() for _ in range(people)],
        "age": lot.integers(20, 80, people),
        "height": lot.integers(150, 195, people),
        "sex": lot.choice(["f", "m"], people),
        "weight": lot.normal(75, 12, people).round(2),
    }
    frame = pd.DataFrame(person).loc[np.arange(people).repeat(sizes)].sample(frac=1, random_state=day)
    frame = frame.reset_index(drop=True)
    counter = (frame.groupby("who").cumcount() + 100 * day).astype(str)
    code = "P" + frame["who"].astype(str).str.zfill(3)
    return frame.assign(pulse=noise.normal(70, 9, len(frame)).round(1), code=code, visit=code + "_" + counter)


def flipped(frame):
    other = frame["status"].map({"ill": "well", "well": "ill"})
    return frame["status"].mask(np.random.default_rng(5).random(len(frame)) < 0.07, other)


# The columns that a job is given, by their names there.
MARKS = {
    "patient": {"patient": "code"},
    "a code under any name": {"tag": "code"},
    "a name": {"animal": "name"},
    "a counted id": {"unit_id": "who"},
    "a number under any name": {"k": "number"},
    "the stem of a row's name": {"record": "visit"},
    "one constant column": {"weight": "weight"},
    "several constant columns": {"age": "age", "height": "height", "sex": "sex"},
}
TARGETS = {
    "classes": lambda frame: frame["status"],
    "some flipped": flipped,
    "a number": lambda frame: frame["amount"] + np.random.default_rng(5).normal(0, 0.25, len(frame)),
}


def table_of(frame, mark, target="classes"):
    columns = {name: frame[own] for name, own in MARKS[mark].items()}
    return pd.DataFrame(columns).assign(pulse=frame["pulse"], y=TARGETS[target](frame))


def found_in(table, **options):
    targets = table["y"].to_numpy(float if table["y"].dtype.kind == "f" else object)
    return find_grouping(table.drop(columns="y"), targets, inputs=True, **options)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("mark", MARKS)
def test_individuals_are_found_however_they_are_marked(mark, target):
    for seed, (people, each) in enumerate([(80, 4), (150, 2), (120, None), (40, 10), (1500, 3)]):
        grouping = found_in(table_of(visits(people, each, seed), mark, target))
        assert grouping is not None, (people, each)
        assert set(grouping.columns) <= set(MARKS[mark])


def test_ids_that_start_anew_at_each_site_and_many_coarse_traits_give_individuals_away():
    frame = visits(200)
    table = table_of(frame, "a counted id").assign(unit_id=frame["who"] % 20, site=frame["who"] // 20)
    assert found_in(table).columns == ("site", "unit_id")
    traits = pd.DataFrame(np.random.default_rng(0).integers(3, size=(200, 10))[frame["who"]]).add_prefix("trait")
    assert found_in(traits.join(table[["pulse", "y"]])).columns == tuple(traits)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("name", "levels", "effect"),
    [
        ("region", 12, 9),
        ("postcode", 300, 3),
        ("product_id", 150, 5),
        ("Bezirk", 40, 1.5),
        ("colour", 5, 20),
        ("hour", 24, 4),
    ],
)
def test_a_place_or_a_product_is_an_ordinary_input(name, levels, effect, seed):
    rng = np.random.default_rng(seed)
    level, x = rng.integers(levels, size=1500), rng.integers(40, size=1500)
    values = np.array(["".join(rng.choice(list("abcdefgh"), 6)) for _ in range(levels)])
    y = effect * rng.normal(size=levels)[level] + x / 40 + rng.normal(size=1500)
    table = pd.DataFrame({name: values[level] if seed else 10_000 + 7 * level, "x": x, "y": y})
    if name in ("postcode", "product_id"):
        table["own measure"] = rng.normal(size=levels)[level]
    if seed or name != "Bezirk":
        assert found_in(table) is None
        assert found_in(table.assign(y=np.where(y > 0, "high", "low"))) is None


def test_a_smooth_function_of_repeated_values_and_a_full_table_of_pairs_have_no_individuals():
    rng = np.random.default_rng(0)
    a, b = rng.integers(30, size=(2, 4000))
    assert found_in(pd.DataFrame({"dose": a / 3, "b": b, "y": np.sin(a / 4)})) is None
    assert found_in(pd.DataFrame({"a": a, "b": b, "y": rng.normal(size=(30, 30))[a, b]})) is None


class Table:
    marks = ("patient", "a number under any name", "several constant columns")

    def write(self, frame, mark, name):
        table_of(frame, mark).to_csv(f"{name}.csv", index=False)
        return f"{name}.csv"

    def train(self, data, **options):
        return thetakit.train_table(data, "y", model="logistic", **options)

    def who(self, frame, ids):
        return frame["who"].to_numpy()[ids.to_numpy() - 2]


class StreamedTable(Table):
    marks = ("a code under any name", "one constant column")

    def write(self, frame, mark, name):
        Path(name).mkdir()
        table_of(frame, mark).to_parquet(f"{name}/part.parquet")
        return name

    def who(self, frame, ids):
        return frame["who"].to_numpy()[ids.to_numpy() - 1]


def looks(frame, size):
    """Values by which each individual is easily known again, though no two samples are copies."""
    own = np.random.default_rng(0).random((frame["who"].max() + 1, size))[frame["who"]]
    return 0.6 * own + 0.4 * np.random.default_rng(int(frame["pulse"].sum())).random(own.shape)


class Pictures:
    marks = ("patient", "a name", "subfolders", "file names", "folders in a table")

    def write(self, frame, mark, name):
        folder = {"subfolders": frame["status"] + "/" + frame["code"], "folders in a table": frame["code"]}
        file = frame["visit"] if mark == "file names" else "n" + frame.index.astype(str) + frame["visit"].str[5:]
        paths = folder.get(mark, frame["status"]) + "/" + file + ".png"
        for path, values in zip(paths, looks(frame, 64), strict=True):
            Path(name, path).parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray((255 * values).astype(np.uint8).reshape(8, 8)).save(Path(name, path))
        self.owners = getattr(self, "owners", {}) | dict(zip(paths, frame["who"], strict=True))
        if mark in ("subfolders", "file names"):
            return name
        columns = {column: frame[own] for column, own in MARKS.get(mark, {}).items()}
        pd.DataFrame({"path": paths, "label": frame["status"], **columns}).to_csv(f"{name}/list.csv", index=False)
        return f"{name}/list.csv"

    def train(self, data, **options):
        return thetakit.train_images(data, model="logistic", **options)

    def who(self, frame, ids):
        return ids.map(self.owners).to_numpy()


class Sequences:
    marks = ("patient", "a code under any name", "one constant column")

    def write(self, frame, mark, name):
        steps = table_of(frame, mark).drop(columns="pulse").assign(id=frame.index).loc[frame.index.repeat(12)]
        steps.assign(value=looks(frame, 12).ravel()).to_csv(f"{name}.csv", index=False)
        return f"{name}.csv"

    def train(self, data, **options):
        return thetakit.train_sequences(data, target="y", settings={"kernels": 84}, **options)

    def who(self, frame, ids):
        return frame["who"].to_numpy()[ids.to_numpy()]


GRID = [(kind, mark) for kind in (Table, StreamedTable, Pictures, Sequences) for mark in kind.marks]


@pytest.mark.parametrize(("kind", "mark"), GRID, ids=[f"{kind.__name__}-{mark}" for kind, mark in GRID])
def test_no_command_scores_an_individual_that_the_model_learnt_from(kind, mark, cli):
    kind, frame, later = kind(), visits(40, 3), visits(40, 2, day=1)
    data, new = kind.write(frame, mark, "first"), kind.write(later, mark, "later")
    run, other = kind.train(data, out="a"), kind.train(data, out="b", seed=1)

    def tested(each):
        return kind.who(frame, pd.read_csv(each.path / "predictions.csv")["id"])

    assert set(pd.Series(tested(run)).value_counts()) == {3}
    assert run.summary()["groups"] == len(set(tested(run)))

    scored = run.evaluate(new)
    assert scored["rows"]["test"] == 2 * len(set(tested(run))) and "leak" in warnings_of(scored)
    if both := set(tested(run)) & set(tested(other)):
        assert thetakit.compare(run, other, on=new)["rows"] == 2 * len(both)
    else:
        assert cli("compare", "a", "b", "--on", new).refused("no test sample in common")

    with pytest.raises(InputError, match=r"nothing (is left )?to train on"):
        kind.train(data, test=new, out="c")


@pytest.mark.parametrize("model", ["auto", "gam"])
@pytest.mark.parametrize("mark", ["patient", "several constant columns"])
def test_neither_the_test_set_nor_a_fold_beats_chance(mark, model):
    table = table_of(visits(120), mark)
    summary = thetakit.train_table(table, "y", model=model, cv=3).summary()
    assert summary["metrics"]["accuracy"]["low"] < 0.5
    assert summary["selection"]["metric"] == "log_loss" and summary["selection"]["high"] > np.log(2) - 0.01


def test_individuals_are_an_input_if_the_person_says_so():
    table = table_of(visits(), "patient")
    for options in ({"group": "none"}, {"keep": "patient"}):
        assert thetakit.train_table(table, "y", model="logistic", **options).metrics["accuracy"]["value"] > 0.9


def test_rows_that_are_repeated_whole_are_copies_and_no_individuals():
    table = table_of(visits(), "several constant columns").drop(columns="pulse")
    run = thetakit.train_table(table, "y", model="logistic")
    sides = pd.read_csv(run.path / "split.csv")["side"]
    assert (
        "grouping" not in run.summary()
        and sides.groupby([table["age"], table["height"], table["sex"]]).nunique().max() == 1
    )


def test_a_row_without_an_id_is_a_group_of_its_own():
    table = table_of(visits(), "patient")
    table.loc[:30, "patient"] = None
    run = thetakit.train_table(table, "y", model="logistic")
    tested = pd.read_csv(run.path / "split.csv")["side"] == "test"
    assert 0 < tested[:31].mean() < 0.5 and tested.groupby(table["patient"]).nunique().max() == 1


def test_later_data_without_the_column_is_not_taken_for_new_individuals_in_silence():
    run = thetakit.train_table(table_of(visits(), "patient"), "y", model="logistic")
    scored = run.evaluate(table_of(visits(day=1), "patient").drop(columns="patient"))
    assert "'patient'" in warnings_of(scored)["unknown-groups"]["message"]


def test_a_stream_knows_the_groups_that_its_sample_lacks(monkeypatch, cli):
    monkeypatch.setattr("thetakit.kinds.table.stream._SAMPLE_ROWS", 400)
    stream = StreamedTable()
    run = stream.train(stream.write(visits(600, 3), "a code under any name", "first"))
    scored = run.evaluate(table_of(visits(600, 1, day=1), "a code under any name"))
    assert 3 * scored["rows"]["test"] == run.summary()["rows"]["test"]


def test_groups_that_differ_in_letter_case_stay_apart_if_asked():
    table = table_of(visits(), "patient").assign(patient=lambda table: "aB" + table["patient"])
    run = thetakit.train_table(table, "y", model="logistic", group="patient", letter_case="keep", test_fraction=0)
    others = table.assign(patient=table["patient"].str.replace("aB", "Ab"), pulse=table["pulse"] + 0.01)
    assert run.evaluate(others)["rows"]["test"] == len(table)


def test_groups_are_split_by_time_as_they_begin():
    frame = visits(200)
    days = 3 * frame["who"] + frame.groupby("who").cumcount() * 5
    table = table_of(frame, "patient").assign(date=pd.Timestamp("2020-01-01") + pd.to_timedelta(days, "D"))
    run = thetakit.train_table(table, "y", model="logistic", group="patient", time="date", cv=2)
    side = pd.read_csv(run.path / "split.csv")["side"]
    assert ((side == "test") == (frame["who"] >= 160)).all() and days[side == "train"].max() < 480
    latest = thetakit.train_table(table, "y", model="logistic", group="patient").summary()["latest"]
    assert latest["rows"] == 160
    with pytest.raises(InputError, match="these all begin together"):
        thetakit.train_table(table.assign(date=frame.groupby("who").cumcount()), "y", time="date")


def test_a_split_column_does_not_part_a_patient(cli):
    frame, pictures = visits(24, 3), Pictures()
    table = pd.read_csv(data := pictures.write(frame, "patient", "first"))
    table.assign(split=np.where(frame.index < 8, "test", "train")).to_csv(data, index=False)
    sides = pd.read_csv(pictures.train(data).path / "split.csv")
    train, test = (set(pictures.who(frame, sides["id"][sides["side"] == side])) for side in ("train", "test"))
    assert len(test) > 4 and not train & test


@pytest.mark.parametrize("mark", ["patient", "subfolders"])
def test_a_few_patients_a_class_are_held_out_whole_or_refused(mark, cli):
    pictures = Pictures()
    assert pictures.train(pictures.write(visits(8), mark, "eight")).summary()["groups"] == 2
    with pytest.raises(InputError, match="fall into groups: at most 2 a class"):
        pictures.train(pictures.write(visits(4), mark, "four"))


def test_the_users_who_labelled_the_pictures_are_no_individuals():
    users = pd.DataFrame({"user.id": np.repeat(["ann", "ben", "cy"], [50, 40, 10])})
    assert find_grouping(users, np.resize(["a", "b"], 100).astype(object), inputs=False) is None


@pytest.mark.parametrize("mark", ["a name", "subfolders", "file names"])
def test_an_audit_judges_no_label_by_the_pictures_of_its_own_individual(mark, monkeypatch, cli):
    frame, pictures, asked = visits(40, 3), Pictures(), []
    find_suspects = audit_module.find_suspects

    def recording(source, vectors, units, **options):
        asked.append(pd.Series(units).groupby(pictures.who(frame, pd.Series(source.found.ids))).nunique().max())
        return find_suspects(source, vectors, units, **options)

    monkeypatch.setattr(audit_module, "find_suspects", recording)
    thetakit.audit(pictures.write(frame, mark, "first"), backbone=write_tiny_dinov2(Path("backbone")))
    assert asked == [1]


@pytest.mark.realdata
@pytest.mark.parametrize(
    ("name", "target"),
    [
        ("adult.data", "column14"),
        ("bank-full.csv", "y"),
        ("winequality-red.csv", "quality"),
        ("bike-hour.csv", "cnt"),
        ("avazu-clicks.csv", "click"),
        ("freMTPL2freq.parquet", "ClaimNb"),
    ],
)
def test_real_tables_have_no_individuals(real_data, name, target):
    cells = read_table(real_data / "tables" / name, ReadOptions())
    assert find_grouping(cells.drop(columns=target), np.asarray(leniently_read(cells[target])), inputs=True) is None
