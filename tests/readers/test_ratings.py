import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from thetakit import InputError, ThetakitWarning
from thetakit.core.errors import warnings_to
from thetakit.io.tabular.ratings import Columns, find_columns, open_table, read_ratings
from thetakit.io.tabular.ratings_details import by_id, read_features, read_titles, title_column

ROWS = [(196, 242, 3.5, 881250949), (186, 302, 3, 891717742), (22, 377, 1, 878887116), (196, 302, 5, 880606923)]


def lines(template):
    return "".join(template.format(*row) + "\n" for row in ROWS)


@pytest.fixture
def table(tmp_path):
    def write(text, name="log.txt"):
        (tmp_path / name).write_text(text, encoding="utf-8")
        return tmp_path / name

    return write


def read(data, **asked):
    cells = open_table(data)
    dataset = read_ratings(cells, find_columns(cells, Columns(**asked)))
    return list(zip(dataset.inputs["user"], dataset.inputs["item"], dataset.y, strict=True))


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("u.data", lines("{}\t{}\t{}\t{}")),
        ("ratings.dat", lines("{}::{}::{}::{}")),
        ("ratings.csv", "userId,movieId,rating,timestamp\n" + lines("{},{},{},{}")),
        ("ratings.csv", "Stars;Product ID;Customer\n" + lines("{2};{1};{0}").replace(".", ",")),
        ("ratings.csv", "Ratings of 1998\n\nUSER_ID,title,Score\n\n" + lines("{}.0, {} ,{}")),
        ("ratings.dat", lines("{} {} {}")),
    ],
)
def test_every_spelling_gives_the_same_ratings_as_file_or_folder(table, name, text):
    path = table(text, name)
    assert read(path) == read(path.parent) == [row[:3] for row in ROWS]


def test_frames_and_arrays():
    frame = pd.DataFrame(ROWS, columns=["a", "b", "c", "d"])
    assert read(frame, user="A", item="b", rating="c") == read(np.array(ROWS)) == [row[:3] for row in ROWS]


def test_ids_stay_as_written(table):
    text = "user,item,rating\n007,NA,1\n7,10000169349117863715,2\n7,10000169349117863716,3\n"
    assert read(table(text)) == [("007", "NA", 1), ("7", "10000169349117863715", 2), ("7", "10000169349117863716", 3)]


@pytest.mark.parametrize(
    ("fourth", "cells", "rule", "kept"),
    [
        ("timestamp", (30, 10, 20), "latest by time", 1),
        ("date", ("01/02/2024", "13/01/2024", "02/01/2024"), "latest by time", 1),
        ("note", (30, 10, 20), "last in the file", 3),
        ("time", ("soon", "late", "never"), "last in the file", 3),
    ],
)
def test_a_repeated_pair_keeps_one_rating_by_a_stated_rule(table, fourth, cells, rule, kept):
    text = f"user,item,rating,{fourth}\n" + "ann,x,1,{}\nbob,x,2,{}\nann,x,3,{}\n".format(*cells)
    with pytest.warns(ThetakitWarning, match=rf"1 rating\(s\) repeat a user and item.*{rule}"):
        assert sorted(read(table(text))) == [("ann", "x", kept), ("bob", "x", 2)]


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 3), st.integers(1, 5)), min_size=1, max_size=20))
def test_without_times_the_last_of_each_pair_is_kept(rows):
    last = {(user, item): rating for user, item, rating in rows}
    with warnings_to(lambda warning: None):
        assert sorted(read(np.array(rows))) == sorted((*pair, rating) for pair, rating in last.items())


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("user,item,rating\n1,1,4\n\n1,2,great\n2,1,3\n", "row 4, column 'rating': 'great'"),
        ("user,item,rating\n1,1,4\n1,2,inf\n", "row 3"),
        ("user,item,rating\n1,1,4\n,2,3\n", "row 3, column 'user': an empty cell"),
        ("user,item,rating\n1,1,4\n1,9.78014E+12,3\n", "spreadsheet has rounded"),
        ("who,what,rating\n1,1,4\n", "--user COL --item COL"),
        ("user,item\n1,1\n", "--rating COL"),
    ],
)
def test_bad_input_is_placed(table, text, message):
    with pytest.raises(InputError, match=message):
        read(table(text))


def test_gaps_and_wild_ratings_are_flagged(table):
    usual = "user,item,rating\n" + "".join(f"{user},1,{user % 5 + 1}\n" for user in range(100))
    with pytest.warns(ThetakitWarning, match="no rating and were left out, first row 102"):
        assert len(read(table(usual + "1,2,\n"))) == 100
    with pytest.warns(ThetakitWarning, match="row 102.*'99'.*usual 1 to 5"):
        read(table(usual + "1,2,99\n"))


def test_ids_spelt_almost_alike_are_flagged(table):
    with pytest.warns(ThetakitWarning, match="almost alike: 'Tea', 'TEA', 'Tea.'"):
        assert len(read(table("user,item,rating\nann,Tea,1\nann,TEA,2\nann,Tea.,3\n"))) == 3


def test_a_column_found_by_elimination_in_new_data_is_flagged():
    cells = open_table(pd.DataFrame({"row": [1], "movieId": [2]}))
    with pytest.warns(ThetakitWarning, match="no column 'userId', so 'row' was read as the user"):
        assert find_columns(cells, Columns("userId", "movieId"), ("user", "item"), strict=False).user == "row"


def test_titles_and_features_of_a_file_without_a_header(table):
    text = "".join(f"{item:07}::Film {item} (1999)::{'Drama|War' if item % 2 else 'Comedy'}\n" for item in range(30))
    ids, details = by_id(open_table(table(text)), "item", "column1")
    assert title_column(details) == "column1"
    assert read_titles(ids, details, np.array(["0000002", "9"], object)).tolist() == ["Film 2 (1999)", ""]
    assert read_features(ids, details, "item").loc["0000001"].tolist() == ["Drama|War"]
    with pytest.raises(InputError, match="none match"):
        read_titles(ids, details, np.array([2]))


def test_a_shared_name_is_a_feature_and_not_the_title():
    frame = pd.DataFrame({"brand name": ["a", "b"] * 15, "id": range(30), "name": [f"p{at}" for at in range(30)]})
    ids, details = by_id(open_table(frame.assign(price=np.arange(30) / 4)), "item", "product")
    assert title_column(details) == "name"
    assert list(read_features(ids, details, "item")) == ["brand name", "price"]
    with pytest.raises(InputError, match="listed twice"):
        by_id(open_table(frame.assign(id=1)), "item", "product")
