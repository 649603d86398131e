"""A wide table, or a log of events, is read as the long table with the same values."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from thetakit import InputError, ThetakitWarning
from thetakit.io.options import ReadOptions
from thetakit.io.tabular.series import Roles, find_series_columns, read_series, training_cells

pytestmark = pytest.mark.usefixtures("no_reports")

DAYS, MONTHS = pd.date_range("2023-01-22", periods=40), pd.date_range("2019-01", periods=36, freq="MS")
REGIONS = ["East", "North", "South"]


def series_of(data, **roles):
    cells, roles = training_cells(data, Roles(**roles), ReadOptions())
    return read_series(cells, find_series_columns(cells, roles, ReadOptions(), is_file=True))


def counts(steps, series=3):
    return np.random.default_rng(0).poisson(50, (series, steps))


@pytest.mark.parametrize(
    ("times", "spelling"),
    [
        *[(DAYS, form) for form in ("%m/%d/%y", "%d.%m.%Y", "%Y-%m-%d", "%Y%m%d", "X%Y.%m.%d", "%d %b %Y")],
        *[(MONTHS, form) for form in ("%Y-%m", "%b %Y", "%b-%y", "%YM%m", "%Y%m", "sales_%Y_%m")],
        (pd.date_range("2023-01-02", periods=60, freq="W-MON"), "%G-W%V"),
        *[(pd.Index(range(1990, 2020)), form) for form in ("{0}", "Y{0}", "{0} [YR{0}]")],
        *[(pd.Index(range(1, 31)), form) for form in ("d_{}", "Week {}")],
    ],
)
@pytest.mark.parametrize("others", [{}, {"Lat": [1.5, 2.5, 3.5], "Unit": "kg"}])
def test_times_in_the_header_give_a_series_for_each_row(tmp_path, times, spelling, others):
    names = times.strftime(spelling) if "%" in spelling else times.map(spelling.format)
    wide = pd.concat(
        [pd.DataFrame({"Region": REGIONS, **others}), pd.DataFrame(counts(len(times)), columns=names)], axis=1
    )
    wide.to_csv(tmp_path / "wide.csv", index=False)
    series = series_of(tmp_path / "wide.csv")
    assert series.names.tolist() == REGIONS and series.times.tolist() == 3 * times.tolist()
    assert series.values.tolist() == counts(len(times)).reshape(-1, 1).tolist()


def test_other_ways_to_name_the_rows_of_a_wide_table(tmp_path):
    wide = pd.DataFrame(counts(40), columns=DAYS)
    places = {"Province": [None, None, "Quebec"], "Country": ["Canada", "Chad", "Canada"]}
    wide.assign(Region=REGIONS, Total=wide.sum(axis=1)).to_excel(tmp_path / "wide.xlsx", index=False)
    for data, names in [
        (tmp_path / "wide.xlsx", REGIONS),
        (wide.set_axis(pd.Index(REGIONS, name="Region")), REGIONS),
        (wide.set_axis(REGIONS), REGIONS),
        (wide.assign(**places), ["- / Canada", "- / Chad", "Quebec / Canada"]),
        (wide.assign(item=[7, 8, 9]), [7, 8, 9]),
        (wide, [1, 2, 3]),
    ]:
        series = series_of(data)
        assert series.names.tolist() == names and series.target.tolist() == counts(40).ravel().tolist()
    assert series_of(wide[:1]).names is None


def test_months_or_hours_may_stand_side_by_side():
    years = pd.DataFrame(counts(12), columns=MONTHS[:12].strftime("%b")).assign(Year=[2019, 2020, 2021], Annual=1.5)
    hours = pd.date_range("2023-01-22", periods=72, freq="h")
    days = pd.DataFrame(counts(24), columns=hours[:24].strftime("%H:%M")).assign(Date=DAYS[:3])
    for table, times in ((years, MONTHS), (days, hours)):
        series = series_of(table)
        assert series.times.tolist() == times.tolist()
        assert series.target.tolist() == counts(len(times) // 3).ravel().tolist()


@pytest.mark.filterwarnings("ignore:The times in")
@pytest.mark.parametrize(
    "times", [range(44948, 44960), MONTHS[3:15].strftime("%B"), [f"{hour}:00" for hour in range(12)]]
)
def test_times_in_the_header_that_make_no_dates_are_steps(tmp_path, times):
    pd.DataFrame(counts(12), pd.Index(REGIONS, name="Region"), times).to_csv(tmp_path / "wide.csv")
    series = series_of(tmp_path / "wide.csv")
    assert series.names.tolist() == REGIONS and series.target.tolist() == counts(12).ravel().tolist()


def test_a_long_table_with_columns_that_are_named_like_times_stays_long():
    for names in ([f"day_{day}" for day in range(14)], MONTHS[:12].strftime("%b"), ["2020", "2021", "2022", "2023"]):
        dummies = pd.DataFrame(np.eye(40)[:, : len(names)], columns=names)
        series = series_of(dummies.assign(date=DAYS, year=2023, y=range(40)), target="y")
        assert series.names is None and series.target.tolist() == list(range(40))


def test_a_wide_table_gives_the_run_of_the_long_one_and_is_never_forecast_downwards(train):
    wide = pd.DataFrame(counts(40), columns=DAYS.strftime("%m/%d/%y")).assign(Region=REGIONS)
    long = pd.DataFrame({"Region": np.repeat(REGIONS, 40), "date": np.tile(DAYS, 3), "cases": counts(40).ravel()})
    with pytest.raises(InputError, match=r"times in the header.*Leave out `order` and `target`"):
        train(wide, "03/02/23", order="oldest-first")
    pd.testing.assert_frame_equal(train(wide)[1], train(long)[1])


def orders(days=120, seed=0):
    rng, dates = np.random.default_rng(seed), pd.date_range("2022-01-03", periods=days)
    ordered = dates.repeat(np.concatenate([[3], rng.poisson(3, days - 2), [3]]))
    amounts = {"sales": rng.integers(1, 500, len(ordered)), "quantity": rng.integers(1, 8, len(ordered))}
    return pd.DataFrame({"date": ordered, "shop": rng.choice(["a", "b"], len(ordered)), **amounts})


def test_following_the_advice_on_a_log_of_orders_gives_the_run_of_its_daily_totals(cli, train):
    log = orders().sample(frac=1, random_state=0)
    log.to_csv("orders.csv", index=False, date_format="%m/%d/%Y")
    command = "train", "forecast", "orders.csv", "--target", "sales", "--horizon", 3, "--out", "run"
    assert cli(*command).refused("repeated time", "--aggregate sum")
    totals = log.groupby("date")["sales"].sum().asfreq("D", fill_value=0).reset_index()
    run, expected = train(totals)
    assert cli(*command, "--aggregate", "sum", "--json").json["metrics"] == run.summary()["metrics"]
    pd.testing.assert_frame_equal(train(log, "sales", aggregate="sum")[1], expected)


def test_events_at_any_time_of_day_are_counted_by_the_day(train):
    log = orders()[["date", "shop"]]
    seconds = np.random.default_rng(0).integers(9 * 3600, 17 * 3600, len(log))
    timed = log.assign(date=log["date"] + pd.to_timedelta(seconds, "s"), sales=100)
    with pytest.raises(InputError, match='aggregate="sum"'):
        train(timed)
    with pytest.raises(InputError, match='aggregate="count"'):
        train(timed.drop(columns="sales"))
    counted = log.groupby("date").size().asfreq("D", fill_value=0).reset_index(name="orders")
    pd.testing.assert_frame_equal(train(timed, aggregate="count")[1], train(counted)[1])


@settings(max_examples=12, deadline=None)
@given(
    st.sampled_from(["sum", "mean"]), st.sampled_from([("day", "D"), ("week", "W"), ("month", "M")]), st.integers(0, 99)
)
def test_each_series_of_a_log_is_added_up_as_pandas_would(how, period, seed):
    log = orders(seed=seed)
    series = series_of(log, target="sales", series=["shop"], aggregate=how, every=period[0]).observed()
    expected = log.groupby(["shop", log["date"].dt.to_period(period[1]).dt.start_time])["sales"].agg(how)
    found = pd.Series(series.target, [series.names[series.owner], series.times])
    # A sum leaves out a first or last period that the log covers only in part.
    assert len(expected) - len(found) <= (4 if how == "sum" else 0)
    np.testing.assert_allclose(found, expected[found.index])


def test_a_sum_says_how_many_rows_had_no_value():
    log = orders().astype({"sales": float})
    log.loc[:1, "sales"] = np.nan
    with pytest.warns(ThetakitWarning, match="leave out 2 rows without a value of 'sales'"):
        series_of(log, target="sales", aggregate="sum")


def test_a_period_that_has_only_begun_is_no_fall_in_sales():
    days = pd.DataFrame({"date": pd.date_range("2022-01-20", "2022-07-04"), "sales": 1})
    series = series_of(days, aggregate="sum", every="month").observed()
    assert series.times.month.tolist() == [2, 3, 4, 5, 6] and series.target.tolist() == [28, 31, 30, 31, 30]


@pytest.mark.parametrize(
    ("roles", "message"),
    [
        ({"every": "week"}, 'Add aggregate="sum"'),
        ({"aggregate": "total"}, "Choose from 'sum'"),
        ({"aggregate": "sum", "every": "fortnight"}, "Choose from 'minute'"),
        ({"aggregate": "count"}, "`target` does not apply"),
        ({"aggregate": "sum", "every": "day", "time": "quantity"}, "has no dates"),
    ],
)
def test_impossible_ways_to_add_up_are_refused(roles, message):
    with pytest.raises(InputError, match=message):
        series_of(orders(), target="sales", **roles)
