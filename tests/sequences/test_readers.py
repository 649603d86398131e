import warnings

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from thetakit import InputError, ThetakitWarning
from thetakit.io.options import ReadOptions
from thetakit.io.sequences.layouts import read_new_sequences, read_sequences
from thetakit.io.sequences.roles import Roles

HEADER = "# A comment\n@problemName x\n@classLabel true up Down\n@data\n"
EXPECTED = [[[1, 4], [2, 5], [3, 6]], [[7, 8]]]
LONG = "id,time,a,b,label\nx,1,1,4,up\nx,2,2,5,up\nx,10,3,6,up\ny,1,7,8,Down\n"


def read(data, options=None, **roles):
    return read_sequences(data, Roles(**roles), options or ReadOptions())


def recordings(**more):
    """Six sequences of five steps. `more` are columns, as functions of the sequence's number and the step."""
    number, step = np.divmod(np.arange(30), 5)
    columns = {"id": number, "time": step, "a": np.random.default_rng(0).normal(size=30), "label": number % 2}
    return pd.DataFrame(columns | {name: column(number, step) for name, column in more.items()})


def saved(tmp_path, name, content):
    path = tmp_path / name
    np.savez(path, **content) if isinstance(content, dict) else path.write_text(content, encoding="utf-8")
    return path


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.ts", HEADER + "1,2,3:4,5,6:up\n7:8:Down\n"),
        ("a.TS", "\ufeff@CLASSLABEL True up Down\r\n\r\n@DATA\r\n1, 2, 3:4,5,6: UP\r\n\r\n7,?,NaN:8,?,?:down"),
        ("a.csv", LONG),
        ("a.csv", "Sequence ID;Time (s);a;b;Class\nx;1,5;3;6;\ny;0,1;7;8;Down\nx;0,5;1,0;4;up\nx;1,0;2;5;\n"),
        ("a.csv", ",id,a,b,kind\n0,x,1,4,up\n1,x,2,5,up\n2,x,3,6,up\n3,y,7,8,Down\n"),
        (
            "a.csv",
            "id,when,a,b,label\nx,13/01/2020,1,4,up\nx,02/02/2020,3,6,up\nx,01/02/2020,2,5,up\ny,13/01/2020,7,8,Down\n",
        ),
        ("a.npz", {"X": [EXPECTED[0], [[7, 8], [np.nan] * 2, [np.nan] * 2]], "y": ["up", "Down"]}),
        ("a.npz", {"X": [EXPECTED[0], [[7, 8], [0, 0], [0, 0]]], "lengths": [3, 1], "labels": [b"up", b"Down"]}),
        ("a.npz", {"x": np.vstack(EXPECTED), "lengths": [3, 1], "y": [["up"], ["Down"]]}),
        ("a.npz", {"X_train": EXPECTED[:1], "y_train": ["up"], "X_test": EXPECTED[1:], "y_test": ["Down"]}),
    ],
)
def test_every_form_gives_the_same_sequences(tmp_path, name, content):
    dataset, _ = read(saved(tmp_path, name, content))
    assert [sequence.tolist() for sequence in dataset.inputs] == EXPECTED
    assert dataset.y.tolist() == ["up", "Down"]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.ts", HEADER + "1:2:up\n::up\n", r"line 6 \(sequence 2\) is empty"),
        (
            "a.ts",
            HEADER + "1:2:up\n1:up\n1:2:up\n",
            r"line 6 \(sequence 2\) has 1 channel\(s\) where the others have 2",
        ),
        ("a.ts", HEADER + "1,2:3:up\n", "line 5 .* channels of 1 and of 2 steps"),
        ("a.ts", HEADER + "1,x:up\n", "line 5 .*'x'"),
        ("a.ts", HEADER + "1,2:3,4\n", "line 5 .* not a class"),
        ("a.ts", "1,2:up\n", "no @data"),
        ("a.ts", "@classLabel false\n@data\n1,2\n", "one class for each"),
        ("a.csv", LONG + "x,2,0,0,up\n", "row 6.* repeats the time of row 3 in the sequence 'x'"),
        ("a.csv", LONG + "x,3,0,0,Down\n", "row 6.* differs from 'up' earlier in the sequence 'x'"),
        ("a.csv", LONG + "z,1,,,up\n", "the sequence 'z' is empty"),
        ("a.csv", LONG + "z,1,1,1,\n", "row 6, column 'label'"),
        ("a.csv", LONG + ",1,1,1,up\n", "row 6, column 'id'"),
        ("a.csv", LONG + "z,1,oops,1,up\n", "row 6, column 'a'"),
        ("a.csv", "review,stars\ngood,5\nbad,1\n", "column of texts"),
        ("a.npz", {"X": np.array([[1], [1, 2]], object), "y": [0, 1]}, "not safe to load"),
        ("a.npz", {"X": np.ones((2, 3)), "y": [0, 1], "lengths": [3, 0]}, "sequence 1 is empty"),
        ("a.npz", {"X": np.ones((2, 3)), "y": [0, 1], "lengths": [3, 9]}, "lengths does not fit"),
        ("a.npz", {"signals": np.ones((2, 3))}, "holds 'signals'"),
    ],
)
def test_a_bad_sequence_is_named(tmp_path, name, content, message):
    with pytest.raises(InputError, match=message):
        read(saved(tmp_path, name, content))


def test_column_options_are_refused_without_a_table(tmp_path):
    with pytest.raises(InputError, match="is not a table"):
        read(saved(tmp_path, "a.ts", HEADER + "1:up\n"), text="review")


@pytest.mark.parametrize("name", ["a.ts", "a.csv", "a.npz"])
def test_classes_that_differ_in_case_stay_apart(tmp_path, name):
    content = {
        "a.ts": "@classLabel true a A\n@data\n1,2:a\n3,4:A\n",
        "a.csv": "id,v,label\n1,1,a\n1,2,a\n2,3,A\n2,4,A\n",
        "a.npz": {"X": [[1, 2], [3, 4]], "y": ["a", "A"]},
    }[name]
    path = saved(tmp_path, name, content)
    with warnings.catch_warnings(action="ignore", category=ThetakitWarning):
        dataset, schema = read(path)
    later = read_new_sequences(path, schema, ReadOptions(), classes=["A", "a"])
    assert dataset.y.tolist() == later.y.tolist() == ["a", "A"]


def test_declared_classes_are_all_different(tmp_path):
    header = "@classLabel true north North\n@data\n"
    assert read(saved(tmp_path, "a.ts", header + "1:North\n2:north\n"))[0].y.tolist() == ["North", "north"]
    with pytest.raises(InputError, match="'NORTH', which is not a class"):
        read(saved(tmp_path, "a.ts", header + "1:NORTH\n"))


@pytest.mark.parametrize(
    ("trained", "later", "expected"),
    [(("5 m", "6 m"), ("500 cm", "50 cm"), [5, 0.5]), (("1.234,5", "2,5"), ("2.500", "1.000"), [2500, 1000])],
)
def test_a_later_file_is_read_in_the_units_and_marks_of_training(tmp_path, trained, later, expected):
    def table(values):
        return saved(tmp_path, "a.csv", "id;time;v;label\n" + "".join(f"x;{t};{v};up\n" for t, v in enumerate(values)))

    schema = read(table(trained))[1]
    assert read_new_sequences(table(later), schema, ReadOptions()).inputs[0].ravel().tolist() == expected


def test_markers_of_missing_values_are_remembered(tmp_path):
    path = saved(tmp_path, "a.csv", LONG.replace("x,2,2,5", "x,2,-999,5"))
    schema = read(path, ReadOptions(missing=["-999"]))[1]
    assert np.isnan(read_new_sequences(path, schema, ReadOptions()).inputs[0][1, 0])


def test_numbers_that_give_the_class_away_are_no_channels_unless_named():
    table = recordings(code=lambda number, step: number % 2, row=lambda number, step: 7 * (5 * number + step))
    assert read(table)[1].roles.channels == ("a",)
    assert read(table, channels=("A", "code"))[0].inputs[1][:, 1].tolist() == [1] * 5


def test_a_column_of_people_gives_the_groups():
    table = recordings(Subject_ID=lambda number, step: [f"P{person}" for person in number // 2])
    assert read(table, drop=("subject_id",))[0].groups is None and read(table, group="none")[0].groups is None
    dataset, schema = read(table, group="subject_id")
    assert read(table)[0].groups.tolist() == dataset.groups.tolist()
    options = {"classes": ["0", "1"], "grouping": dataset.grouping}
    later = read_new_sequences(table[20:], schema, ReadOptions(), **options)
    assert later.groups.tolist() == dataset.groups[4:].tolist() != dataset.groups[:2].tolist()
    assert read_new_sequences(recordings(), schema, ReadOptions(), **options).groups is None


def test_the_class_is_not_guessed_among_several():
    with pytest.raises(InputError, match="which of 'label', 'activity' holds the class"):
        read(recordings(activity=lambda number, step: number % 3))
    with pytest.raises(InputError, match="holds the class"):
        read(recordings().rename(columns={"label": "subject"}))
    assert read(recordings(activity=lambda number, step: 5 - number % 2))[1].roles.target == "label"


@pytest.mark.parametrize("order", [np.arange(30)[::-1], np.random.default_rng(0).permutation(30)])
def test_rows_out_of_order_are_sorted_or_refused(order):
    table = recordings().rename(columns={"time": "ms"})
    with pytest.raises(InputError, match="'ms' looks like each step's time"):
        read(table.iloc[order])
    expected, schema = read(table.drop(columns="ms"))
    named = read(table.iloc[order], time="ms")[0]
    later = read_new_sequences(recordings().iloc[order], schema, ReadOptions())
    for dataset in (named, later):
        np.testing.assert_array_equal(np.stack(dataset.inputs[np.argsort(dataset.ids)]), np.stack(expected.inputs))


def test_channels_before_steps_must_be_settled_and_are_remembered(tmp_path):
    X = np.random.default_rng(0).normal(size=(2, 3, 40))
    path = saved(tmp_path, "a.npz", {"X": X, "y": [0, 1]})
    for data in (path, (X, [0, 1])):
        with pytest.raises(InputError, match="40 steps and 3 channel"):
            read(data)
    schema = read(path, time_axis=2)[1]
    np.testing.assert_array_equal(read_new_sequences(X, schema, ReadOptions()).inputs[1], X[1].T)
    assert read(path, time_axis=1)[0].inputs[0].shape == (3, 40)


def test_keys_follow_the_sequence_and_not_its_label_id_or_place():
    table, X = recordings(), np.random.default_rng(0).normal(size=(4, 3))
    table["b"] = table["a"] ** 2
    changed = table[::-1].assign(label=table["id"] % 3, id=100 - table["id"])
    assert read(table)[0].keys.tolist() == read(changed, drop=("b",))[0].keys[::-1].tolist()
    keys = read((X, [0, 1, 0, 1]))[0].keys.tolist()
    assert keys == read((X[::-1], [0, 0, 0, 1]))[0].keys[::-1].tolist() and len(set(keys)) == 4


@pytest.mark.parametrize(("labels", "kind"), [([0, 1], "integer"), ([True, False], "boolean"), (["0", "1"], "text")])
def test_the_type_of_the_labels_is_noted(labels, kind):
    assert read(([[1.0], [2.0]], labels))[0].label_type == kind


def test_texts_keep_their_index():
    table = pd.DataFrame({"review": ["good", "bad"], "stars": [5, 1]}, index=pd.Index(["u", "v"], name="order"))
    assert read(table, text="review")[0].ids.tolist() == ["u", "v"]


@given(st.lists(arrays(float, st.tuples(st.integers(1, 5), st.just(2)), elements=st.floats(-1e30, 1e30)), min_size=1))
def test_a_written_ts_file_is_read_back(tmp_path_factory, sequences):
    lines = [":".join(",".join(map(repr, channel)) for channel in sequence.T.tolist()) for sequence in sequences]
    path = saved(tmp_path_factory.getbasetemp(), "written.ts", HEADER + "".join(f"{line}:up\n" for line in lines))
    assert [found.tolist() for found in read(path)[0].inputs] == [sequence.tolist() for sequence in sequences]
