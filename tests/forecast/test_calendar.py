import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from thetakit import InputError
from thetakit.data.calendar import Calendar
from thetakit.data.series import Panel, ends_held_out

FIXED_STEPS = ["250ms", "15min", "h", "D", "B", "W-MON", "2W", "10D", "15D", "28D", "30D"]
MONTHS = ["MS", "ME", "QS", "QE", "YS", "YE", "BME", "BMS", "BQE", "WOM-2TUE", "LWOM-FRI"]
PARTS_OF_MONTHS = ["SMS", "SME", "SMS-16"]


def assert_continues(times, count):
    calendar = Calendar.of_tree(Calendar.of(times[:-count]).as_tree())
    assert calendar.positions(times).tolist() == list(range(len(times)))
    assert calendar.after(times[:-count], count).tolist() == times[-count:].tolist()
    return calendar


@given(
    st.sampled_from(FIXED_STEPS + MONTHS + PARTS_OF_MONTHS),
    st.dates(pd.Timestamp("1950").date(), pd.Timestamp("2030").date()),
    st.sets(st.integers(1, 38), max_size=6),
)
def test_the_calendar_continues_as_pandas_would(frequency, start, missing):
    times = pd.date_range(start, periods=45, freq=frequency)
    steps = [step for step in range(40) if step not in missing]
    calendar = Calendar.of(times[steps])
    assert calendar.positions(times[steps]).tolist() == steps
    assert calendar.after(times[steps], 5).tolist() == times[40:].tolist()


@pytest.mark.parametrize(
    ("days", "step", "season"),
    [
        ((1, 15), "half-month", 24),
        ((5, 20), "half-month", 24),
        ((1, 11, 21), "ten-day period", 36),
        ((10, 20, 31), "ten-day period", 36),
    ],
)
def test_parts_of_months_are_calendars_of_their_own(days, step, season):
    dates = pd.date_range("2019-01-01", "2022-12-31")
    calendar = assert_continues(dates[np.isin(np.where(dates.is_month_end, 31, dates.day), days)], 24)
    assert (str(calendar), calendar.seasons()) == (f"1 {step}", [season])


def test_paydays_that_are_moved_for_a_weekend_stay_half_months():
    due = pd.date_range("2019-01-01", periods=80, freq="SME")
    paid = due.map(pd.offsets.BDay().rollback)
    assert Calendar.of(paid[:70]).after(paid[:70], 10).tolist() == due[70:].tolist()


@pytest.mark.parametrize("weeks", [(4, 4, 5), (4, 5, 4), (5, 4, 4)])
def test_retail_months_keep_their_pattern_and_their_53rd_weeks(weeks):
    plain = pd.Timestamp("2018-02-04") + pd.to_timedelta(7 * np.cumsum([0, *weeks * 16]), "D")
    assert assert_continues(plain, 12).seasons() == [12]
    # The National Retail Federation's years end on these Saturdays. Those of 2013, 2018 and 2024 had 53 weeks.
    ends = "2012-01-28 2013-02-02 2014-02-01 2015-01-31 2016-01-30 2017-01-28 2018-02-03 2019-02-02 2020-02-01"
    ends = pd.to_datetime(f"{ends} 2021-01-30 2022-01-29 2023-01-28 2024-02-03".split())
    months = pd.DatetimeIndex(
        [end + pd.Timedelta(weeks=week) for end in ends for week in np.cumsum([0, *weeks * 4])[:12]]
    )
    for dates in (months, months + pd.Timedelta(days=1)):
        assert str(assert_continues(dates, 24)) == "1 retail month"
    with pytest.raises(InputError, match="between two retail months"):
        Calendar.of(plain).positions(plain + pd.Timedelta(weeks=1))


@pytest.mark.parametrize("hours", [2, 3, 4, 8, 12])
@pytest.mark.parametrize(("zone", "start"), [("Europe/Berlin", "2024-03-20"), ("America/New_York", "2024-10-23")])
def test_readings_by_the_local_clock_or_by_utc_keep_to_it_when_the_clocks_change(hours, zone, start):
    clock = pd.date_range(start, periods=24 * 20 // hours, freq=f"{hours}h", unit="us")
    local = clock.tz_localize(zone, np.ones(len(clock), bool), "shift_forward")
    for days_to_come in (2, 14):
        assert_continues(local, 24 * days_to_come // hours)
    assert_continues(clock.tz_localize("UTC").tz_convert(zone), 4)


@settings(max_examples=30)
@given(
    st.sets(st.integers(0, 6), min_size=2),
    st.sampled_from([[0], range(9, 17), [8, 12, 18], [22, 23, 0, 1]]),
    st.sampled_from([None, "Europe/Berlin"]),
)
def test_times_that_never_occur_are_no_steps(weekdays, hours, zone):
    times = pd.date_range("2024-02-05", periods=24 * 7 * 12, freq="h", tz=zone, unit="us")
    times = times[times.day_of_week.isin(weekdays) & times.hour.isin(hours)]
    calendar = Calendar.of(times[:-5])
    assert calendar.positions(times[:-5]).tolist() == list(range(len(times) - 5))
    assert calendar.after(times[:-5], 5).tolist() == times[-5:].tolist()


@pytest.mark.parametrize("seed", range(5))
def test_days_that_are_absent_by_chance_are_still_steps(seed):
    days = pd.date_range("2024-01-01", periods=50)
    kept = np.flatnonzero(np.random.default_rng(seed).random(50) < 0.6)
    assert Calendar.of(days[kept]).positions(days[kept]).tolist() == (kept - kept[0]).tolist()


def test_jitter_is_absorbed_and_a_stray_time_is_named():
    times = pd.date_range("2020-01-01", periods=200, freq="min")
    jittered = times + pd.to_timedelta(np.random.default_rng(0).integers(-3, 4, 200), unit="s")
    assert Calendar.of(jittered).positions(jittered).tolist() == list(range(200))
    for stray, message in (("2020-01-01 00:10:30", "00:10:30 comes 0.5 steps"), ("2021-01-01", "to 2021-01-01")):
        spoilt = times.append(pd.DatetimeIndex([stray])).sort_values()
        with pytest.raises(InputError, match=message):
            Calendar.of(spoilt).positions(spoilt)


def panel_of(*spans):
    times = np.concatenate([np.arange(*span) for span in spans])
    ids = np.repeat(np.arange(len(spans)), [stop - start for start, stop in spans])
    return Panel.of(pd.Index(times), np.ones((len(times), 1)), ["y"], ids)


def test_series_side_by_side_are_cut_at_one_time_and_others_at_their_own_ends():
    together = panel_of((0, 100), (30, 100), (95, 100), (0, 50), (0, 99))
    assert (ends_held_out(together, 10) == (together.times >= 90)).all()
    apart = panel_of((0, 100), (200, 260), (500, 506))
    assert np.bincount(apart.owner[ends_held_out(apart, 10)]).tolist() == [10, 10, 3]
