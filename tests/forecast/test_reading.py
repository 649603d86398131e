from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import thetakit
from tests.forecast.samples import codes, sales, shops
from thetakit import InputError
from thetakit.io.options import ReadOptions
from thetakit.io.tabular.cells import read_cells
from thetakit.io.tabular.series import Roles, find_series_columns, read_series

pytestmark = pytest.mark.usefixtures("no_reports")


def series_of(tmp_path, header, times, **options):
    lines = [f"{time},{value}" for value, time in enumerate(times)][::-1]
    (path := tmp_path / "a.csv").write_text("\n".join([f"{header},sales", *lines]))
    cells = read_cells(path, reading := ReadOptions(**options))
    return read_series(cells, find_series_columns(cells, Roles("Sales"), reading, is_file=True))


@pytest.mark.parametrize(
    ("frequency", "header", "spelling"),
    [
        *[("D", "date", form) for form in ("%Y-%m-%d", "%d/%m/%Y", "%m/%d/%y", "%d.%m.%Y", "%Y%m%d", "%d %b %Y")],
        *[("D", "day", form) for form in ('"%B %d, %Y"', "%Y/%m/%d", "%Y-%m-%dT00:00:00+02:00")],
        *[("MS", "month", form) for form in ("%Y-%m", "%b %Y", "%B %Y", "%m/%Y", "%b-%y", "%Y%m", "%YM%m")],
        *[("MS", "DATE", form) for form in ("%m-%d-%Y", "%d/%m/%Y", "%m/%d/%y")],
        *[("W-MON", "week", form) for form in ("%G%V", "%G-W%V", "%GW%V", "%G-%V")],
        ("W-MON", "year,week", "%G,%V"),
        *[("h", "time", f"%Y-%m-%d %H:%M:%S{end}") for end in (" UTC", ".000000 UTC", " GMT", "Z")],
        ("MS", "Year,Month", "%Y,%b"),
        ("D", "year,month,day", "%Y,%m,%d"),
        ("h", "when", "%m/%d/%Y %I:%M %p"),
        ("h", "Date,Time", "%d/%m/%Y,%H:%M"),
        ("h", "date,hr", "%Y-%m-%d,%H"),
    ],
)
def test_usual_spellings_give_the_same_series(tmp_path, frequency, header, spelling):
    times = pd.date_range("2020-01-12", periods=60, freq=frequency)
    series = series_of(tmp_path, header, times.strftime(spelling))
    assert series.times.tz_localize(None).tolist() == times.tolist()
    assert series.values.tolist() == [[value] for value in range(60)]


def week_numbers(days, numbering):
    """As strftime gives them, or as Excel's WEEKNUM does: there, week 1 is the one that holds 1 January."""
    weeks = days.strftime(numbering[-2:]).astype(int)
    if numbering.startswith("WEEKNUM"):
        weeks += days.to_period("Y").start_time.strftime(numbering[-2:]) == "00"
    return weeks


@pytest.mark.parametrize(("numbering", "weekday"), [("WEEKNUM %U", 6), ("WEEKNUM %W", 0), ("%U", 6), ("%W", 0)])
@pytest.mark.parametrize("spelling", ["{}-{:02}", "{}-W{:02}", "{}{:02}", "{}/{}", None])
def test_weeks_that_are_not_numbered_as_iso_does_are_joined_at_new_year(numbering, weekday, spelling):
    days = pd.date_range("2020-06-01", "2024-06-01")
    days = days[np.argmax(days.day_of_week == weekday) :][: 7 * 200]
    table = pd.DataFrame({"year": days.year, "week": week_numbers(days, numbering), "sold": 1})
    table = table.groupby(["year", "week"], as_index=False).sum()
    if spelling:
        table["week"] = [spelling.format(*pair) for pair in zip(table.pop("year"), table["week"], strict=True)]
    # Excel's two numberings of these years have the same labels.
    roles, cells, reading = Roles("sold", weeks_from_monday=numbering == "WEEKNUM %W"), read_cells(table), ReadOptions()
    with pytest.raises(InputError, match=r'week of New Year.*aggregate="sum"'):
        read_series(cells, find_series_columns(cells, roles, reading, is_file=False))
    series = read_series(cells, find_series_columns(cells, replace(roles, aggregate="sum"), reading, is_file=False))
    assert series.times.tolist() == days[::7].tolist() and (series.target == 7).all()


@pytest.mark.parametrize("code", [-99, -999.9, 9999])
def test_a_code_for_missing_values_is_named_and_then_left_out(train, code):
    table = sales(200)[["date", "sales"]]
    lost = np.arange(200) % 31 == 5
    with pytest.raises(InputError, match=f"is {code} in 7 of the rows.*missing"):
        train(table.assign(sales=table["sales"].mask(lost, code)))
    found = train(table.assign(sales=table["sales"].mask(lost, code)), missing=code)[1]
    pd.testing.assert_frame_equal(found, train(table.assign(sales=table["sales"].mask(lost)))[1])


def test_quarters_years_and_summer_time(tmp_path):
    assert series_of(tmp_path, "period", ["2019 Q4", "2020Q1"]).times.month.tolist() == [10, 1]
    assert series_of(tmp_path, "year,quarter", ["2019,Q3", "2019,Q4", "2020,Q1"]).times.month.tolist() == [7, 10, 1]
    assert series_of(tmp_path, "Year", [1999, 2000]).times.tolist() == [1999, 2000]
    hours = pd.date_range("2021-10-31", periods=6, freq="h", tz="Europe/Berlin")
    assert series_of(tmp_path, "time", hours).times.tolist() == hours.tolist()
    assert series_of(tmp_path, "time", hours.tz_localize(None), timezone="Europe/Berlin").times.equals(hours)


@pytest.mark.parametrize(
    ("times", "options", "message"),
    [
        (["01/02/2024", "01/03/2024"], {}, "row 2.* day or the month first"),
        (["2024-01-02", "2024-01-03", "2024-01-02"], {}, "row 4.* repeated time: row 2"),
        (["2024-02-30", "2024-01-03"], {}, "row 3.* not a time"),
        (["2023-W52", "2023-W53"], {}, "row 2.* not a time"),
        (["2023-10-29 01:00", "2023-10-29 02:00", "2023-10-29 02:00"], {}, "clocks went back.*timezone"),
        (["2023-03-26 01:00", "2023-03-26 02:00"], {"timezone": "Europe/Berlin"}, "row 2.* does not exist"),
        (["2023-03-26 01:00", "2023-03-26 02:00"], {"timezone": "Berlin"}, "no time zone"),
    ],
)
def test_a_bad_time_is_named(tmp_path, times, options, message):
    with pytest.raises(InputError, match=message):
        series_of(tmp_path, "date", times, **options)


def test_a_shop_is_not_forecast_while_it_is_shut(train):
    hours = pd.date_range("2024-01-01", "2024-02-09 23:00", freq="h")
    hours = hours[(hours.hour >= 9) & (hours.hour < 17)]
    visitors = 3 * hours.hour + np.random.default_rng(0).poisson(3, len(hours))
    run, forecast = train(pd.DataFrame({"time": hours, "visitors": visitors}), horizon=8)
    assert forecast["time"].tolist() == pd.date_range("2024-02-10 09:00", periods=8, freq="h").tolist()
    assert "gaps" not in codes(run.summary())
    table = sales(198)
    run, forecast = train(table[table["date"].dt.day_of_week < 6], "sales")
    assert forecast["time"].dt.day_of_week.tolist() == [0, 1, 2] and run.summary()["season"] == 6


def test_absent_days_may_be_zeros(train):
    sold = np.random.default_rng(0).poisson(1, (2, 200))
    sold[:, 0], sold[:, -2:] = 1, [[1, 1], [1, 0]]
    days = np.tile(pd.date_range("2023-01-01", periods=200), 2)
    clean = pd.DataFrame({"date": days, "item": np.repeat(["a", "b"], 200), "sold": sold.ravel()})
    sparse, (run, expected) = clean[clean["sold"] > 0], train(clean)
    for call in (train, run.predict, run.evaluate):
        with pytest.raises(InputError, match=r'have no row.* gaps="zero".* gaps="repeat"'):
            call(sparse)
    pd.testing.assert_frame_equal(train(sparse, gaps="zero")[1], expected)
    pd.testing.assert_frame_equal(run.predict(sparse, gaps="zero"), expected)
    assert "gaps" in codes(train(sparse, gaps="repeat")[0].summary())


@pytest.mark.parametrize(("frequency", "rate", "price"), [("D", 0.15, 1), ("D", 2, 19.99), ("MS", 1, 1), ("h", 1, 1)])
def test_the_job_asks_what_absent_steps_mean_however_sparse_the_sales(train, frequency, rate, price):
    sold = price * np.random.default_rng(0).poisson(rate, 300)
    table = pd.DataFrame({"date": pd.date_range("2000-01-01", periods=300, freq=frequency), "sold": sold})
    with pytest.raises(InputError, match="no row has the value 0"):
        train(table[sold > 0])


def test_absent_steps_of_a_series_far_from_zero_are_missing_values(train):
    table = sales(200)[["date", "sales"]].sample(frac=0.9, random_state=0)
    run, forecast = train(table)
    assert "gaps" in codes(run.summary()) and forecast["prediction"].min() > 45


def test_local_times_with_their_zone_give_the_run_of_times_with_offsets(train):
    times = pd.date_range("2023-10-24", periods=200, freq="h", tz="Europe/Berlin")
    clean = pd.DataFrame({"time": times, "load": times.hour + np.random.default_rng(0).normal(size=200)})
    run, expected = train(clean)
    local = clean.assign(time=times.tz_localize(None))
    assert train(local, timezone="Europe/Berlin")[1].to_csv() == expected.to_csv()
    assert str(expected["time"][0]) == "2023-11-01 07:00:00+01:00"
    with pytest.raises(InputError, match="no offset from UTC"):
        run.predict(local[-60:])


def test_a_file_without_times_is_never_forecast_backwards(train):
    table = pd.DataFrame({"value": np.arange(60.0)})
    with pytest.raises(InputError, match="which way its rows run"):
        train(table[::-1])
    with pytest.raises(InputError, match="perhaps 'nr'"):
        thetakit.train_forecast(table.assign(nr=range(60))[::-1], "value", horizon=1)
    np.testing.assert_allclose(train(table[::-1], order="newest-first")[1]["prediction"], [60, 61, 62], atol=0.01)


def test_new_files_are_read_as_the_training_file_was(train):
    table = sales(80)[["date", "sales"]].round({"sales": 1})
    run, expected = train(table.assign(sales=table["sales"].map("{} m".format)))
    centimetres = table.assign(sales=(100 * table["sales"]).map("{:.0f} cm".format))
    pd.testing.assert_frame_equal(run.predict(centimetres), expected)
    serials = table.assign(date=np.arange(44197, 44277))
    with pytest.raises(InputError, match="spreadsheet's day number"):
        run.predict(serials)
    assert "day-numbers" in codes(train(serials)[0].summary())


def test_rows_of_units_and_totals_are_left_out(train):
    table = sales(80)[["date", "sales"]].round({"sales": 1}).astype(str)
    untidy = pd.concat([pd.DataFrame({"sales": ["kg"]}), table, pd.DataFrame({"date": ["Total"], "sales": ["5000"]})])
    pd.testing.assert_frame_equal(train(untidy[["date", "sales"]])[1], train(table)[1])


def test_series_are_recognised_where_times_repeat_by_an_id(train):
    table = shops(4, 60)
    assert train(table, "sold")[1]["series"].unique().tolist() == ["s0", "s1", "s2", "s3"]
    number = table["shop"].str[1].astype(int)
    pairs = table.assign(shop=np.where(number < 2, "north", "south"), item_id=number % 2)
    assert train(pairs, "sold")[1]["series"].unique().tolist() == ["north / 0", "north / 1", "south / 0", "south / 1"]
    with pytest.raises(InputError, match="repeated time in the series 's0'"):
        train(pd.concat([table, table[:1]]), "sold", series="shop")
    slip = pd.concat([table[:60], table[:1].assign(promo=1 - table["promo"][0])])
    with pytest.raises(InputError, match="repeated time: row 2"):
        train(slip, "sold")


def test_a_known_input_may_be_the_names_of_events(train):
    table = shops(1, 150).drop(columns="shop")
    table.loc[148, "promo"] = 1
    table = table.assign(promo=table["promo"].map({1: "Fair"}), sold=table["sold"][:147])
    forecast = train(table, "sold", known="promo")[1]["prediction"]
    np.testing.assert_allclose(forecast, 10 + np.arange(3) + 5 * table["promo"][147:].notna(), rtol=0.05)


def test_a_slip_in_letter_case_makes_no_new_series():
    table = shops(2, 20).replace({"s0": "North"})
    table.loc[3, "shop"] = "NORTH"
    for letter_case, names in ((None, {"North", "s1"}), ("keep", {"NORTH", "North", "s1"})):
        cells = read_cells(table, reading := ReadOptions(letter_case=letter_case))
        assert set(read_series(cells, find_series_columns(cells, Roles("sold"), reading, is_file=False)).names) == names
