import csv
import datetime
import gzip
import io
import sys

import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from thetakit.core.errors import InputError
from thetakit.data.columns import to_numbers
from thetakit.io.options import ReadOptions
from thetakit.io.tabular.cells import find_column, read_cells

CLEAN = "price,country,shop\n1.5,NA,007\n20.25,DE,7\n3,,7\n"


@pytest.fixture
def read(tmp_path):
    def write_and_read(content, **options):
        path = tmp_path / "table [1].csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_cells(path, ReadOptions(**options))

    return write_and_read


def assert_clean(frame, rows=(2, 3, 4)):
    assert list(frame.columns) == ["price", "country", "shop"]
    assert to_numbers(frame["price"]).tolist() == [1.5, 20.25, 3]
    assert frame["country"].fillna("gap").tolist() == ["NA", "DE", "gap"]
    assert frame["shop"].tolist() == ["007", "7", "7"]
    assert tuple(frame.index) == rows


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.rstrip(),
        CLEAN + "\n\n,,\n",
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", "|"),
        CLEAN.replace(",", "::"),
        CLEAN.replace(",", ", "),
        CLEAN.replace("\n", ",\n"),
        CLEAN.replace("\n", ",\n", 1),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", "\r\n", 2),
        "\ufeff" + CLEAN.replace(",", ";").replace(".", ","),
        'price country shop\n  1.5   NA 007\n20.25   DE   7\n    3   ""   7\n',
        gzip.compress(CLEAN.encode(), mtime=0),
    ],
)
def test_dialects_give_the_same_cells(read, content):
    assert_clean(read(content))


@pytest.mark.parametrize("title", ["Sales export\n\n", "Sales, 2024\n\n", "Sales,,\n,,\n", "sep=,\n \n"])
def test_titles_and_empty_rows_keep_the_row_numbers(read, title):
    assert_clean(read(title + CLEAN.replace("007\n", "007\n\n\n")), rows=(4, 7, 8))


def test_standard_input(monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(CLEAN.encode())))
    assert_clean(read_cells("-"))


def test_headerless_file_keeps_its_first_row(read):
    frame = read("|a title\n39, State-gov, <=50K.\n50, ?, >50K.\n38, Private, <=50K.\n")
    assert frame["column0"].to_dict() == {2: "39", 3: "50", 4: "38"}
    assert read("a.png,cat\nb.png,dog\nc.png,cat\n").shape == (3, 2)
    assert read("1,,,\n1,2,3,4\n5,6,7,8\n", header=False).shape[1] == 4


def test_unnamed_index_and_single_column(read):
    assert list(read(",x\n0,5\n1,6\n").columns) == ["column0", "x"]
    assert read("city\nNew York\n\nParis\n")["city"].to_dict() == {2: "New York", 4: "Paris"}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN + "4,DE\n5,DE,7\n", "row 5 has 2 cells"),
        (CLEAN + "\n4,DE,7,9\n", "row 6 has 4 cells"),
        (CLEAN + "4,DE,7\n" * 300 + "\n4,DE,7,9\n", "row 306 has too many"),
        (CLEAN + "4,DE,7\n" * 300 + '4,"DE,7\n5,DE,7\n', "row 305 has a quote"),
        ("", "is empty"),
        ("a,b\n", "no rows"),
        ("a,a\n1,2\n", "more than one column"),
        ("国家,b\n中国,2\n".encode("gbk"), "`encoding`"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-9], "damaged gzip"),
        (b"PK\x03\x04 nothing", "workbook"),
        (b"PAR1 nothing", "Parquet"),
    ],
    ids=lambda value: str(value)[-20:],
)
def test_bad_files_name_the_cause(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content)


def test_encoding(read):
    assert read("国家,b\n中国,2\n".encode("gbk"), encoding="gbk")["国家"].tolist() == ["中国"]


def test_workbook(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Notes"])
    sheet = book.create_sheet("Data")
    for row in (["Title"], [], ["n", "day", "shop"], [1.5, datetime.date(2024, 1, 2), "007"], [2, None, 7]):
        sheet.append([None, *row])
    book.save(tmp_path / "book.xlsx")
    for name in (None, "data"):
        frame = read_cells(tmp_path / "book.xlsx", ReadOptions(sheet=name))
        assert frame.fillna("").to_dict("split") == {
            "index": [4, 5],
            "columns": ["n", "day", "shop"],
            "data": [["1.5", "2024-01-02", "007"], ["2", "", "7"]],
        }
    with pytest.raises(InputError, match="Did you mean 'Data'"):
        read_cells(tmp_path / "book.xlsx", ReadOptions(sheet="Dta"))


def test_parquet_keeps_types(tmp_path):
    pd.DataFrame({"n": [1, 2], "shop": [" 007", ""]}, index=[5, 3]).to_parquet(tmp_path / "t.parquet")
    frame = read_cells(tmp_path / "t.parquet")
    assert frame.fillna("gap").to_dict() == {"n": {1: 1, 2: 2}, "shop": {1: "007", 2: "gap"}}


@given(
    st.lists(st.text('ab ,;"\n|é', min_size=1, max_size=6).map(lambda text: f"x{text}x"), min_size=1, max_size=8),
    st.sampled_from(",;\t"),
)
def test_what_the_csv_module_writes_is_read_back(tmp_path_factory, texts, separator):
    texts = [text for text in texts if "\n\n" not in text] or ["x"]
    path = tmp_path_factory.mktemp("csv") / "t.csv"
    with path.open("w", newline="", encoding="utf-8") as out:
        csv.writer(out, delimiter=separator).writerows([("n", "text"), *enumerate(texts)])
    assert read_cells(path)["text"].tolist() == texts


def test_find_column(read):
    assert find_column(read(CLEAN), " PRICE") == "price"
    with pytest.raises(InputError, match="Did you mean 'price'"):
        find_column(read(CLEAN), "prize")


def test_other_columns_settle_the_decimal_mark(read):
    assert to_numbers(read("a;b\n1.234;0,5\n567;2\n")["a"]).tolist() == [1234, 567]
    assert to_numbers(read("a;b\n1,234;0.5\n567;2\n")["a"]).tolist() == [1234, 567]
    with pytest.raises(InputError, match=r"row 2.*decimal comma or a thousands"):
        to_numbers(read("a;b\n1,234;5\n567;2\n")["a"])


@pytest.mark.parametrize("cell", ["about 3", "inf", "3 kg"])
def test_bad_number_gets_its_row(read, cell):
    with pytest.raises(InputError, match=f"row 4, column 'a': '{cell}'"):
        to_numbers(read(f"a,b\n1,x\n\n{cell},y\n2,z\n3,z\n4,z\n5,z\n6,z\n", header=True)["a"])
