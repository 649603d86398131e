import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from thetakit import InputError
from thetakit.data.calendar import Calendar
from thetakit.data.series import Panel, ends_held_out


@given(
    st.sampled_from(["250ms", "15min", "h", "D", "B", "W-MON", "28D", "30D", "MS", "ME", "QS", "QE", "YS", "YE"]),
    st.dates(pd.Timestamp("1950").date(), pd.Timestamp("2030").date()),
    st.sets(st.integers(1, 38), max_size=6),
)
def test_the_calendar_continues_as_pandas_would(frequency, start, missing):
    times = pd.date_range(start, periods=45, freq=frequency)
    steps = [step for step in range(40) if step not in missing]
    calendar = Calendar.of(times[steps])
    assert calendar.positions(times[steps]).tolist() == steps
    assert calendar.after(times[steps], 5).tolist() == times[40:].tolist()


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
