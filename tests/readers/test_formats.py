"""What workbooks, Parquet and delimited text hold beyond plain cells."""

import bz2
import datetime
import decimal
import io
import pickle
import re
import uuid
import zipfile
from contextlib import nullcontext

import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from thetakit import InputError
from thetakit.core.errors import ThetakitWarning
from thetakit.data.columns import to_dates, to_labels, to_numbers
from thetakit.data.schema_inference import infer_column
from thetakit.io.options import ReadOptions
from thetakit.io.tabular.batches import cell_batches
from thetakit.io.tabular.cells import read_cells
from thetakit.io.tabular.table import read_table


@pytest.fixture
def read(tmp_path):
    def write_and_read(content, **options):
        path = tmp_path / "table"
        if isinstance(content, openpyxl.Workbook):
            content.save(path)
        elif isinstance(content, pa.Table):
            pq.write_table(content, path, use_deprecated_int96_timestamps=True)
        else:
            path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_table(path, ReadOptions(**options))

    return write_and_read


def workbook(*rows):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    return book


def values(cells):
    return list(infer_column(cells).read(cells))


def test_a_merged_cell_fills_its_range_but_a_merged_title_is_no_header(read):
    book = workbook(["Sales"], ["region", "q1", "q2"], ["east", 1, 2], [None, 3, None], ["west", 5, 6])
    for cells in ("A1:C1", "A3:A4", "B4:C4"):
        book.active.merge_cells(cells)
    assert read(book).to_dict("list") == {"region": ["east", "east", "west"], "q1": [*"135"], "q2": [*"236"]}


def test_hidden_sheets_are_passed_over_and_other_tables_are_named(read):
    book = workbook(["code", "name"], [1, "a"])
    book.active.sheet_state = "veryHidden"
    for title in ("train", "test"):
        sheet = book.create_sheet(title)
        sheet.append(["x", "y"])
        sheet.append([title, 2])
    book.active = 1
    with pytest.warns(ThetakitWarning, match="'train' was read, and not 'test'. "):
        assert read(book)["x"].tolist() == ["train"]
    assert list(read(book, sheet="Sheet").columns) == ["code", "name"]


def test_a_formula_without_a_result_is_refused_where_it_is_used(read):
    cells = read(workbook(["x", "twice"], [1, "=A2*2"], [2, "=A3*2"]))
    assert values(cells["x"]) == [1, 2]
    with pytest.raises(InputError, match="row 2, column 'twice' holds a formula without a saved result"):
        values(cells["twice"])


def test_a_zero_is_a_result_where_the_columns_other_formulas_have_theirs(read):
    workbook(["x", "twice"], [0, "=A2*2"], [2, "=A3*2"]).save(plain := io.BytesIO())
    with zipfile.ZipFile(plain) as book, zipfile.ZipFile(told := io.BytesIO(), "w") as out:
        assert b'fullCalcOnLoad="1"' in book.read("xl/workbook.xml")
        for name in book.namelist():
            part = re.sub(rb"(A2\*2</f>)<v ?(/>|></v>)", rb"\1<v>0</v>", book.read(name))
            out.writestr(name, re.sub(rb"(A3\*2</f>)<v ?(/>|></v>)", rb"\1<v>4</v>", part))
    assert values(read(told.getvalue())["twice"]) == [0, 4]


def test_cells_are_read_as_the_sheet_shows_them(read):
    book = workbook(["zip", "took"], [1234, datetime.timedelta(hours=34)], [98765, datetime.timedelta(minutes=5)])
    for row in (2, 3):
        book.active.cell(row, 1).number_format = "00000"
    book.active["XFD1048576"] = "Solver"
    cells = read(book)
    assert values(cells["zip"]) == ["01234", "98765"] and values(cells["took"]) == [34 * 3600, 300]


def test_a_workbooks_numbers_stay_as_they_are_beside_text_with_decimal_commas(read):
    cells = read(workbook(["x", "y"], [1.234, "0,5"], [2.125, 1.5]))
    assert values(cells["x"]) == [1.234, 2.125] and values(cells["y"]) == [0.5, 1.5]


def test_parquet_types(read):
    table = pa.table(
        {
            "id": [2**60 + 1, 2**60 + 2, None],
            "until": [datetime.datetime(9999, 12, 31)] * 3,
            "took": [datetime.timedelta(seconds=90)] * 3,
            "region": [b"north", b"south", None],
            "uuid": pa.array([uuid.UUID(int=2**128 - n).bytes for n in (1, 2, 3)], pa.binary(16)),
            "price": [decimal.Decimal("1.250")] * 3,
        }
    )
    cells = read(table)
    assert list(to_labels(cells["id"]).categories) == [str(2**60 + 1), str(2**60 + 2)]
    assert cells["until"][1].year == 9999 and values(cells["took"])[0] == 90 and values(cells["price"])[0] == 1.25
    assert values(cells["region"])[:2] == ["north", "south"] and cells["uuid"][1] == "f" * 32


@pytest.mark.parametrize("index", [pd.date_range("2024-01-01", periods=2), pd.period_range("2024-01", periods=2)])
def test_parquet_keeps_an_index_of_times(tmp_path, index):
    pd.DataFrame({"y": [1, 2]}, index).to_parquet(tmp_path / "t.parquet")
    assert read_cells(tmp_path / "t.parquet")["index"].tolist() == index.tolist()


@pytest.mark.parametrize(
    ("part", "other", "given", "message"),
    [
        ("a.parquet", "_delta_log/0.json", ".", "Delta Lake"),
        ("y=1/a.parquet", "_delta_log/0.json", "y=1", "Delta Lake"),
        ("data/a.parquet", "metadata/v1.metadata.json", ".", "Iceberg"),
        ("data/a.parquet", "metadata/v1.metadata.json", "data", "Iceberg"),
        ("t/a.parquet", "t/.hoodie/hoodie.properties", ".", "Hudi"),
        ("train-000.parquet", "test-000.parquet", ".", "a split of its own"),
    ],
)
def test_folders_whose_files_are_not_simply_the_table_are_refused(tmp_path, part, other, given, message):
    for name in (part, other):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        pq.write_table(pa.table({"x": [1]}), tmp_path / name)
    with pytest.raises(InputError, match=message):
        read_cells(tmp_path / given)


@pytest.mark.parametrize(
    ("content", "name"),
    [
        (b'[{"x": 1, "y": 2},\n{"x": 1, "y": 2}]', "JSON"),
        (b"% iris\n@RELATION iris\n", "ARFF"),
        (b"<html><table>", "web page"),
        (b"SQLite format 3\0", "SQLite"),
        (bz2.compress(b"x,y\n1,2\n"), "bzip2"),
        (pickle.dumps([1]), "pickle"),
        (b"1,3 1:0.5\n2 1:0.25\n1 2:1\n", "several labels"),
    ],
)
def test_other_formats_are_refused_by_name(read, content, name):
    with pytest.raises(InputError, match=name):
        read(content)


@pytest.mark.parametrize(("separator", "length"), [(",", 140_000), ("\t", 140_000), (",", 5_000_000)])
def test_long_cells(read, separator, length):
    cells = read(f"n,text\n1,{'x' * length}\n2,y\n".replace(",", separator))
    assert cells["text"].str.len().tolist() == [length, 1]


@pytest.mark.parametrize("above", [0, 300])
@pytest.mark.parametrize("titles", [['"Weird Al" live', "b"], ['"Heroes', "b", 'a 12"']])
def test_quotes_in_plain_tsv_are_text(read, titles, above):
    titles = ["a"] * above + titles
    assert read("n\ttitle\n" + "".join(f"1\t{title}\n" for title in titles))["title"].tolist() == titles


def test_quotes_in_tsv_may_still_hold_a_line_break(read):
    assert read("n\ttitle\n" + "1\ta\n" * 300 + '2\t"b\n""c"""\n')["title"].iloc[-1] == 'b\n"c"'


def test_aligned_quotes(read):
    assert read('n,   name\n1,   "p,  q"  \n2,  "r"\n')["name"].tolist() == ["p,  q", "r"]


@pytest.mark.parametrize("first", ["2024-01-01 12:30", "7 12:30"])
def test_a_time_is_no_libsvm_pair(read, first):
    assert read(f"{first}\t5\tnorth\n" * 3).shape == (3, 3)


ROWS = "".join(f"2024-01-0{n},{n}.5,{n}\n" for n in range(1, 7))


@pytest.mark.filterwarnings("ignore::thetakit.core.errors.ThetakitWarning")
@pytest.mark.parametrize(
    "content",
    [
        f"Date,Close,High\n,$,kg\n{ROWS}",
        f"Date,Close,High\n,[m2],\n{ROWS}",
        f"Price,Close,High\nTicker,ABCD,ABCD\nDate,,\n{ROWS}",
        f"```csv\nDate,Close,High\n{ROWS}```\n",
        f"Date,Close,High\n{ROWS}Total,24,21\n",
        f"Date,Close,High\n{ROWS[:51]}Date,Close,High\n{ROWS[51:]}",
        "".join(f"| {line.replace(',', ' | ')} |\n" for line in f"Date,Close,High\n---,---,---\n{ROWS}".split()),
    ],
)
def test_rows_that_are_no_data_are_left_out(read, content):
    cells = read(content)
    assert list(cells.columns) == ["Date", "Close", "High"] and to_numbers(cells["High"]).tolist() == [1, 2, 3, 4, 5, 6]


def test_a_row_of_dashes_says_that_no_column_has_a_unit(read):
    with pytest.warns(ThetakitWarning, match="row 2 holds units"):
        assert read("a,b\n-,-\n1,2\n3,4\n").to_numpy().tolist() == [["1", "2"], ["3", "4"]]
    assert len(read("a,b\n-,-\n1,2\n-,-\n3,4\n")) == 4


@pytest.mark.parametrize("zone", [" +0100 CET", "+01:00[Europe/Berlin]", " UTC+01:00", " GMT+0100"])
def test_an_offset_beside_the_name_of_its_zone(read, zone):
    cells = read(f"at,y\n2024-01-01 01:00:00{zone},1\n2024-01-02 13:00:00{zone},2\n")
    assert to_dates(cells["at"]).astype("datetime64[h]").astype(str).tolist() == ["2024-01-01T00", "2024-01-02T12"]


def test_a_slip_in_the_first_row_is_no_row_of_units(read):
    assert len(read("shop,age,size\neast,old,big\n" + "east,1,2\n" * 6)) == 7
    assert len(read("length,mass\n500 cm,3 lb\n" + "5 m,2 kg\n" * 6)) == 7
    assert len(read("age,size\nold,3\n" + "1,2\n" * 6)) == 7


def test_a_missing_value_in_a_file_of_one_column_is_a_row(read):
    assert read(pd.DataFrame({"x": [1, None, 3]}).to_csv(index=False))["x"].isna().tolist() == [False, True, False]


@pytest.mark.filterwarnings("ignore::thetakit.core.errors.ThetakitWarning")
@pytest.mark.parametrize("heading", ["", "x,y\n", 'Export\n\n"x\n(net)",y\nkg,$\n'])
def test_a_large_file_in_batches_has_the_same_cells(tmp_path, monkeypatch, heading):
    path = tmp_path / "t.csv"
    path.write_text(heading + "".join(f"{n},{n}.5\n" for n in range(60)))
    monkeypatch.setattr("thetakit.io.tabular.batches._CHARACTERS_A_BATCH", 200)
    batches = list(cell_batches(path, ReadOptions()))
    assert len(batches) == 3 and pd.concat(batches).to_dict() == read_cells(path).to_dict()


@pytest.mark.parametrize(
    ("cell", "settings", "refused"),
    [
        ("<c r='B3'><f>A3*2</f><v>0</v></c>", "fullCalcOnLoad='1'", True),
        ("<c r='B3'><f>A3*2</f><v>0</v></c>", "calcMode='manual' calcOnSave='0'", True),
        ("<c r='B3' t='str'><f>A3*2</f></c>", "", True),
        ("<c r='B3'><f>A3*0</f><v>0</v></c>", "", False),
        ("<c r='B3'><v>0</v></c>", "fullCalcOnLoad='1'", False),
    ],
)
def test_a_zero_that_only_holds_the_place_of_a_result(read, cell, settings, refused):
    workbook(["x", "y"], [1, 2], [2, 4], [3, 6]).save(file := io.BytesIO())
    with zipfile.ZipFile(file) as original, zipfile.ZipFile(changed := io.BytesIO(), "w") as out:
        for name in original.namelist():
            part = re.sub('<c r="B3".*?</c>', cell.replace("'", '"'), original.read(name).decode())
            out.writestr(name, re.sub("<calcPr.*?>", f"<calcPr {settings}/>".replace("'", '"'), part))
    with pytest.raises(InputError, match=r"row 3, column 'y' holds a formula") if refused else nullcontext():
        assert to_numbers(read(changed.getvalue())["y"]).tolist() == [2, 0, 6]


@pytest.mark.parametrize(
    "cell", ["a" * 2600, "é" * 2001, '"' + "a line\n" * 300 + '"'], ids=["plain", "wide", "quoted"]
)
def test_the_limit_on_a_row_counts_all_its_characters(read, monkeypatch, cell):
    for name, value in (("MAX_ROW_CHARACTERS", 2000), ("_BLOCK", 1000), ("_USUAL_ROW_BYTES", 500)):
        monkeypatch.setattr(f"thetakit.io.tabular.delimited.{name}", value)
    assert len(read(f"x,y\n1,{'é' * 1998}\n2,b\n")) == 2
    with pytest.raises(InputError, match="past the limit of 2,000 characters"):
        read(f"x,y\n1,{cell}\n2,b\n")


def test_times_as_bigquery_exports_them(read):
    cells = read("at,y\n2024-01-01 00:00:00 UTC,1\n2024-01-02 12:00:00.5 UTC,2\n")
    assert values(cells["at"]) == pytest.approx([19723, 19724.5], abs=1e-4)
