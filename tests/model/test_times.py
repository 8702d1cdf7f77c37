import math
import sys
from datetime import UTC, datetime, timedelta, timezone

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rbnb import InvalidArgument
from rbnb.model.times import (
    FOREVER,
    MAX_TIME,
    MIN_TIME,
    format_time,
    to_duration,
    to_time,
    to_times,
)
from tests.processes import run

NOON = 1_740_830_400 * 10**9  # 2025-03-01T12:00:00Z


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ("2025-03-01T12:00:00Z", NOON),
        ("2025-03-01 13:00:00.000000007+01:00", NOON + 7),
        ("2025-03-01t12:00:00,5z", NOON + 5 * 10**8),
        (datetime(2025, 3, 1, 12, tzinfo=UTC), NOON),
        (datetime(2025, 3, 1, 7, 0, 0, 1, tzinfo=timezone(timedelta(hours=-5))), NOON + 1000),
        (pd.Timestamp("2025-03-01 12:00:00.000000007"), NOON + 7),
        (pd.Timestamp("2025-03-01 13:00", tz="Europe/Berlin"), NOON),
        (np.datetime64("2025-03-01T12"), NOON),
        (1_740_830_400, NOON),
        (1_740_830_400 + 0.2, NOON + 2 * 10**8),
        (np.int64(-1), -(10**9)),
        (3e-9, 3),
    ],
)
def test_forms_of_a_time(value, expected):
    assert to_time(value) == expected
    assert to_times([value]).tolist() == [expected]


def test_a_plain_datetime_is_local_and_numpy_is_utc(nowhere, monkeypatch):
    monkeypatch.setenv("TZ", "EST5")
    program = (
        "import datetime, numpy; from rbnb.model.times import to_time;"
        "print(to_time(datetime.datetime(2025, 3, 1, 7)));"
        "print(to_time(numpy.datetime64('2025-03-01T12')))"
    )
    assert run([sys.executable, "-c", program], nowhere).stdout.split() == [str(NOON)] * 2


def test_an_index_with_a_zone_keeps_its_instants():
    index = pd.date_range("2025-03-01 13:00", periods=2, freq="1ns", tz="Europe/Berlin")
    assert to_times(index).tolist() == to_times(pd.Series(index)).tolist() == [NOON, NOON + 1]


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        (
            "2025-03-01 12:00",
            r"no zone: write '2025-03-01T12:00:00Z' .* or '2025-03-01T12:00:00[+-]",
        ),
        ("2025-03-01T12.30Z", "not an ISO 8601 time"),
        ("2025-03-01T12:30.5Z", "not an ISO 8601 time"),
        ("yesterday", "not an ISO 8601 time"),
        ("2025-03-01T12:00:00.0000000001Z", "finer than a nanosecond"),
        (np.datetime64("NaT", "s"), "NaT"),
        (pd.NaT, "NaT"),
        (math.nan, "nan is not a time"),
        (NOON, "a plain number means seconds"),
        (np.datetime64("3000-01-01"), "outside the years"),
        (True, "not a time"),
        (np.timedelta64(1, "s"), "not a time"),
    ],
)
def test_what_is_not_a_time(value, cause):
    for convert in (to_time, lambda value: to_times([value])):
        with pytest.raises(InvalidArgument, match=cause):
            convert(value)


@given(st.integers(MIN_TIME, MAX_TIME))
def test_a_time_handed_back_is_the_same_instant(time):
    moment = np.datetime64(time, "ns")
    assert to_time(format_time(time)) == to_time(moment) == to_time(pd.Timestamp(moment)) == time


@given(st.lists(st.floats(-9e9, 9e9), min_size=1))
def test_seconds_mean_the_same_alone_and_in_an_array(seconds):
    seconds.sort()
    times = to_times(np.array(seconds)).tolist()
    assert times == [to_time(each) for each in seconds] == sorted(times)


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (2.5, 25 * 10**8),
        ("2.5", 25 * 10**8),
        ("500ms", 5 * 10**8),
        ("1h 30min", 5400 * 10**9),
        (timedelta(days=1), 86400 * 10**9),
        (np.timedelta64(3, "us"), 3000),
        (pd.Timedelta(7, "ns"), 7),
        (math.inf, FOREVER),
        ("inf", FOREVER),
    ],
)
def test_forms_of_a_duration(value, expected):
    assert to_duration(value) == expected


@pytest.mark.parametrize(
    "value",
    [
        -1,
        "-2h",
        -math.inf,
        timedelta(seconds=-1),
        math.nan,
        "soon",
        "",
        "1h30",
        np.timedelta64(1, "M"),
    ],
)
def test_what_is_not_a_duration(value):
    with pytest.raises(ValueError, match=r"is negative|is not a duration"):
        to_duration(value)
