import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from thetakit import InputError, ThetakitWarning
from thetakit.core.errors import ignoring
from thetakit.io.options import ReadOptions
from thetakit.io.tabular import ratings_files
from thetakit.io.tabular.ratings import find_format, read_log
from thetakit.io.tabular.ratings_columns import Columns, find_saved_columns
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


def open_table(data):
    return ratings_files.open_table(data, ReadOptions())


def log_format(data, *, implicit=None, options=None, **asked):
    options = ReadOptions(**(options or {}))
    cells = ratings_files.open_table(data, options)
    return cells, find_format(cells, Columns(**asked), options, implicit=implicit)[0]


def read(data, **asked):
    dataset = read_log(*log_format(data, **asked))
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
        ("ratings.csv", "when,user,item,rating\n" + lines("2024-01-0{2:.0f},{0},{1},{2}")),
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
    with ignoring("repeated-pairs", "odd-ratings"):
        assert sorted(read(np.array([*rows, (9, 9, 0.5)]), implicit=False))[:-1] == sorted(
            (*pair, rating) for pair, rating in last.items()
        )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("user,item,rating\n1,1,4\n\n1,2,great\n2,1,3\n", "row 4, column 'rating': 'great'"),
        ("user,item,rating\n1,1,4\n1,2,inf\n", "row 3"),
        ("user,item,rating\n1,1,4\n,2,3\n", "row 3, column 'user': an empty cell"),
        ("user,item,rating\n1,1,4\n1,9.78014E+12,3\n", "spreadsheet has rounded"),
        ("who,what,rating\n1,1,4\n", "hold the user and item. Name them"),
        ("user,item,taste,size\n1,1,4,1\n1,2,3,2\n", "or add implicit=True"),
        ("".join(f"{row},{row % 30},{row % 29},{row % 5}\n" for row in range(60)), "column0 differs in every row"),
        ("".join(f"{row % 9},{row % 5},{row % 29}\n" for row in range(60)), "column1 looks more like ratings"),
    ],
)
def test_bad_input_is_placed(table, text, message):
    with pytest.raises(InputError, match=message):
        read(table(text))


def test_missing_and_wild_ratings_are_left_out(table):
    usual = "user,item,rating\n" + "".join(f"{user},1,{user % 5 + 1}\n" for user in range(100))
    with pytest.warns(ThetakitWarning, match="no rating and were left out, first row 102"):
        assert len(read(table(usual + "1,2,\n"))) == 100
    with pytest.warns(ThetakitWarning, match="row 102.*'99'.*usual 1 to 5, and were left out"):
        assert len(read(table(usual + "1,2,99\n"))) == 100


def test_ids_spelt_almost_alike_stay_apart_unless_told(table):
    with pytest.warns(ThetakitWarning, match="almost alike, such as 'Tea', 'TEA'"):
        assert len(read(path := table("user,item,rating\nann,Tea,1\nbob,TEA,2\ncy,Tea,3\n"))) == 3
    assert [row[1] for row in read(path, options={"letter_case": "keep"})] == ["Tea", "TEA", "Tea"]
    assert [row[1] for row in read(path, options={"letter_case": "ignore"})] == ["Tea"] * 3


def test_a_later_file_without_the_column_is_refused():
    cells = open_table(pd.DataFrame({"row": [1], "movieId": [2]}))
    with pytest.raises(InputError, match="no column 'userId' for the user"):
        find_saved_columns(cells, Columns("userId", "movieId"))


def test_an_assumed_order_is_told_with_its_flags(table):
    path = table(lines("{1},{0},{2},{3}"))
    with pytest.warns(ThetakitWarning, match="order was assumed: column0 the user.*--user, --item"):
        read(path)
    assert read(path, user="column1", item="column0") == [row[:3] for row in ROWS]


def stars(rng, mark, share=0.25):
    ratings = np.where(rng.random(400) < share, mark, rng.normal(7, 1.5, 400).round().clip(1, 10))
    return pd.DataFrame({"user": np.arange(400) % 20, "item": np.arange(400) // 20, "rating": ratings})


@pytest.mark.parametrize("mark", [-1, 0, 99])
def test_a_mark_for_not_rated_is_left_out_unless_told(mark):
    log = stars(np.random.default_rng(0), mark)
    clean = read(log[log["rating"] != mark])
    with ignoring("missing-ratings", "odd-ratings"):
        with pytest.warns(ThetakitWarning, match=f"{400 - len(clean)} rows have {mark} in .*--missing {mark}"):
            assert read(log) == clean
        # The user 0 and the item 0 stay.
        assert read(log, options={"missing": [str(mark)]}) == clean
    assert len(read(log, options={"missing": ["none"]})) == 400


@pytest.mark.parametrize("scale", [range(6), range(11), (-1, 1), (-2, -1, 1, 2), (0, 1), (0, 25, 50, 75, 100)])
def test_a_scale_may_hold_zero_or_less(scale):
    log = stars(np.random.default_rng(0), 0).assign(rating=np.random.default_rng(0).choice(scale, 400))
    assert not log_format(log)[1].implicit
    assert len(read(log)) == 400


@pytest.mark.parametrize(
    ("column", "implicit"),
    [
        ({}, True),
        ({"rating": 1}, True),
        ({"event": ["view", "cart"] * 200}, True),
        ({"Quantity": [1, 2, 3, 4] * 100}, True),
        ({"value": np.random.default_rng(0).geometric(0.5, 400)}, True),
        ({"rating": np.random.default_rng(0).lognormal(3, 1.5, 400).round()}, True),
        ({"value": np.random.default_rng(0).binomial(4, 0.7, 400) + 1}, False),
        ({"rating": np.random.default_rng(0).geometric(0.5, 400).clip(max=5)}, False),
        ({"rating": np.random.default_rng(0).integers(101, size=400)}, False),
    ],
)
def test_clicks_and_counts_are_told_from_ratings(column, implicit):
    log = stars(np.random.default_rng(0), 0).drop(columns="rating").assign(**column)
    assert log_format(log)[1].implicit == implicit


def test_other_columns_do_not_get_in_the_way_and_a_birthday_is_no_clock():
    log = stars(np.random.default_rng(0), 0).drop(columns="rating")
    log = log.assign(tags=[["a", "b"]] * 400, born=[f"19{70 + user}-01-01" for user in log["user"]], note=None)
    assert log_format(log)[1].columns == Columns("user", "item")


def test_a_log_without_a_header_may_have_times_and_no_ratings():
    assert log_format(np.array(ROWS)[:, [0, 1, 3]])[1].columns == Columns("column0", "column1", None, "column2")


def test_a_later_file_is_read_in_the_units_of_training(table):
    _, log = log_format(table("user;item;rating\n1;1;1.234,5\n1;2;2,5\n"))
    assert read_log(open_table(table("user;item;rating\n1;1;2.500\n")), log).y.tolist() == [2500]


def test_titles_and_features_of_a_file_without_a_header(table):
    text = "".join(f"{item:07}::Film {item} (1999)::{'Drama|War' if item % 2 else 'Comedy'}\n" for item in range(30))
    ids, details = by_id(open_table(table(text)), "item", "column1")
    assert title_column(details) == "column1"
    assert read_titles(ids, details, np.array(["0000002", "9"], object))[1][2] == "Film 2 (1999)"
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
