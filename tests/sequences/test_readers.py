import numpy as np
import pandas as pd
import pytest

from thetakit import InputError, ThetakitWarning
from thetakit.io.sequences.layouts import read_sequences
from thetakit.io.sequences.table import Roles
from thetakit.io.tabular.cells import read_cells
from thetakit.io.tabular.series import find_series_columns, read_series

HEADER = "# A comment\n@problemName x\n@classLabel true up Down\n@data\n"
EXPECTED = [[[1, 4], [2, 5], [3, 6]], [[7, 8]]]
LONG = "id,time,a,b,label\nx,1,1,4,up\nx,2,2,5,up\nx,10,3,6,up\ny,1,7,8,Down\n"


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
    dataset, _ = read_sequences(saved(tmp_path, name, content), Roles())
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
        ("a.csv", "review,stars\ngood,5\nbad,1\n", "--text"),
        ("a.npz", {"X": np.array([[1], [1, 2]], object), "y": [0, 1]}, "not safe to load"),
        ("a.npz", {"X": np.ones((2, 3)), "y": [0, 1], "lengths": [3, 0]}, "sequence 1 is empty"),
        ("a.npz", {"X": np.ones((2, 3)), "y": [0, 1], "lengths": [3, 9]}, "lengths does not fit"),
        ("a.npz", {"signals": np.ones((2, 3))}, "holds 'signals'"),
    ],
)
def test_a_bad_sequence_is_named(tmp_path, name, content, message):
    with pytest.raises(InputError, match=message):
        read_sequences(saved(tmp_path, name, content), Roles())


def test_column_options_are_refused_without_a_table(tmp_path):
    with pytest.raises(InputError, match="--text does not apply"):
        read_sequences(saved(tmp_path, "a.ts", HEADER + "1:up\n"), Roles(text="review"))


def test_a_channel_that_is_constant_within_sequences_is_flagged(tmp_path):
    path = saved(tmp_path, "a.csv", "id,a,code,label\nx,1,0,up\nx,2,0,up\ny,3,1,down\n")
    with pytest.warns(ThetakitWarning, match="'code' never change"):
        read_sequences(path, Roles())


def series_of(tmp_path, header, times):
    lines = [f"{time},{value}" for value, time in enumerate(times)][::-1]
    cells = read_cells(saved(tmp_path, "a.csv", "\n".join([f"{header},sales", *lines])))
    return read_series(cells, find_series_columns(cells, "Sales", None, (), ()))


@pytest.mark.parametrize(
    ("frequency", "header", "spelling"),
    [
        *[("D", "date", form) for form in ("%Y-%m-%d", "%d/%m/%Y", "%m/%d/%y", "%d.%m.%Y", "%Y%m%d", "%d %b %Y")],
        *[("D", "day", form) for form in ('"%B %d, %Y"', "%Y/%m/%d", "%Y-%m-%dT00:00:00+02:00")],
        *[("MS", "month", form) for form in ("%Y-%m", "%b %Y", "%B %Y", "%m/%Y", "%b-%y", "%Y%m", "%YM%m")],
        ("MS", "Year,Month", "%Y,%b"),
        ("D", "year,month,day", "%Y,%m,%d"),
        ("h", "when", "%m/%d/%Y %I:%M %p"),
        ("h", "Date,Time", "%d/%m/%Y,%H:%M"),
        ("h", "date,hr", "%Y-%m-%d,%H"),
    ],
)
def test_usual_spellings_give_the_same_series(tmp_path, frequency, header, spelling):
    times = pd.date_range("2020-01-12", periods=40, freq=frequency)
    series = series_of(tmp_path, header, times.strftime(spelling))
    assert series.index.tolist() == times.tolist()
    assert series.to_dict("list") == {"sales": list(range(40))}


def test_quarters_years_and_summer_time(tmp_path):
    assert series_of(tmp_path, "period", ["2019 Q4", "2020Q1"]).index.strftime("%Y-%m").tolist() == [
        "2019-10",
        "2020-01",
    ]
    assert series_of(tmp_path, "Year", [1999, 2000]).index.tolist() == [1999, 2000]
    hours = pd.date_range("2021-10-31", periods=6, freq="h", tz="Europe/Berlin")
    assert series_of(tmp_path, "time", hours).index.tolist() == hours.tolist()


@pytest.mark.parametrize(
    ("times", "message"),
    [
        (["01/02/2024", "01/03/2024"], "row 2.* day or the month first"),
        (["2024-01-02", "2024-01-03", "2024-01-02"], "row 4.* repeated time: row 2"),
        (["2024-02-30", "2024-01-03"], "row 3.* not a time"),
    ],
)
def test_a_bad_time_is_named(tmp_path, times, message):
    with pytest.raises(InputError, match=message):
        series_of(tmp_path, "date", times)
