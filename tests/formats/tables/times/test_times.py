from datetime import UTC, datetime, timedelta
from fractions import Fraction
from zoneinfo import ZoneInfo

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rbnb.model.errors import InvalidArgument

SECOND = 10**9
MOMENT = 1741959000 * SECOND  # 2025-03-14 13:30 UTC
BERLIN = ZoneInfo("Europe/Berlin")


def rows(*times, name="time"):
    return f"{name};a\n" + "".join(f"{time};{n}\n" for n, time in enumerate(times))


@pytest.mark.parametrize(
    ("name", "cell", "later"),
    [
        ("time", "2025-03-14T13:30:00.000000001Z", 1),
        ("when", "2025-03-14T14:30:00+01:00", 0),
        ("Date Time", "2025-03-14 13:30:00 UTC", 0),
        ("time", "2025/3/14 13:30:00,5", SECOND // 2),
        ("time", "14.03.2025 13:30", 0),
        ("time", "3/14/2025 1:30:00 PM", 0),
        ("time", "3/14/2025, 1:30\N{NARROW NO-BREAK SPACE}pm", 0),
        ("time", "14-MAR-2025 13:30:00", 0),
        ("time", "14 March 2025 13:30", 0),
        ("time", "Mar 14, 2025 9:30 AM EDT", 0),
        ("time", "Fri, 14 Mar 2025 13:30:00 GMT", 0),
        ("time", "Fri Mar 14 13:30:00 2025", 0),
        ("time", "20250314T133000Z", 0),
        ("time", "202503141330", 0),
        ("time", "2025-03-14_13-30-00", 0),
        ("Time (GMT-05:00)", "2025-03-14 08:30", 0),
        ("Time (Europe/Berlin)", "2025-03-14 14:30", 0),
        ("timestamp", "1741959000.000000001", 1),
        ("timestamp", "1741959000001", 10**6),
        ("timestamp", "1741959000000000001", 1),
        ("timestamp", "1.741959E+09", 0),
        ("time_ms", "1741959000001", 10**6),
        ("t [\N{GREEK SMALL LETTER MU}s]", "1741959000000001", 1000),
        ("Date;Time", "14/03/2025;13.30.00", 0),
        ("TIME;DATE", "1:30 PM;03/14/2025", 0),
        ("Datum;Uhrzeit", "14.03.2025;13:30:00", 0),
        ("datetime;tz_cd", "2025-03-14 06:30;PDT", 0),
        ("Year;Month;Day;Hour;Minute;Second", "2025;3;14;13;30;0,25", SECOND // 4),
        ("year;doy;hhmm", "2025;73;1330", 0),
        ("Date;Time;AM/PM", "3/14/2025;1:30;PM", 0),
        ("Date;Time", "3/14/2025;1:30 p", 0),
        ("time", "2025-03-14 23:30 AEST", 0),
        ("Date;Hour;Minute", "2025-03-14;13;30", 0),
        ("Date;Hr;Min;Sec", "2025-03-14;13;30;1", SECOND),
        ("Year;Month;Day;Hour;Min;AMPM", "2025;3;14;1;30;pm", 0),
        ("Year;Month;Day;Time", "2025;3;14;1330", 0),
        ("Year;Month;Day;Time", "2025;3;14;13h30", 0),
        ("Date;Heure", "14/03/2025;13h30", 0),
        ("Time (UTC+5.5)", "2025-03-14 19:00", 0),
        ("Time (UTC\N{MINUS SIGN}05:00)", "2025-03-14 08:30", 0),
    ],
)
def test_absolute_times_are_exact(read, name, cell, later):
    assert read(rows(cell, name=name)).nanoseconds == {"a": [MOMENT + later]}


@pytest.mark.parametrize(
    ("name", "cells", "times"),
    [
        ("Time (s)", ["-1E-3", "3,541208338E-3"], [-(10**6), 3541208]),
        ("millis", ["5", "25"], [5 * 10**6, 25 * 10**6]),
        ("Elapsed (min)", ["0", "0.5"], [0, 30 * SECOND]),
        ("time", ["23:59:59", "00:00:01"], [86_399 * SECOND, 86_401 * SECOND]),
        ("time", ["23:59:59.5", "24:00:01"], [86_399_500_000_000, 86_401 * SECOND]),
    ],
)
def test_times_may_count_from_a_start(read, name, cells, times):
    assert read(rows(*cells, name=name)).nanoseconds == {"a": times}


FORMS = ["%Y-%m-%d %H:%M:%S.%f", "%d %b %Y %I:%M:%S.%f %p", "%j/%Y %H%M%S.%f", "%m/%d/%Y %T.%f"]


@settings(max_examples=25)
@given(st.lists(st.datetimes(datetime(1700, 1, 1), datetime(2200, 1, 1)), min_size=1, max_size=5))
def test_a_format_reads_what_strftime_writes(read, moments):
    moments = sorted(each.replace(tzinfo=UTC) for each in moments)
    epoch = datetime(1970, 1, 1, tzinfo=UTC)
    times = [(each - epoch) // timedelta(microseconds=1) * 1000 for each in moments]
    for form in FORMS:
        text = rows(*(each.strftime(form) for each in moments))
        assert read(text, time_format=form).nanoseconds == {"a": times}


def test_temperatures_are_not_taken_for_times(read):
    found = read("date,T,Tmin,T_min\n2025-03-01,5,1,2\n")
    assert found.values == {"T": [5], "Tmin": [1], "T_min": [2]}


@pytest.mark.parametrize("title", ["UTC offset: 120", "UTC offset: -300", "Time zone: UTC+x"])
def test_an_offset_that_may_be_minutes_is_not_guessed(read, title):
    assert "no zone are read as UTC" in read(f"{title}\n" + rows("2025-03-14 13:30")).notes


def test_initials_are_not_taken_for_the_afternoon(read):
    found = read("time,by\n2025-03-01 08:00,PM\n")
    assert found.times("by") == ["2025-03-01T08:00:00"]


def test_a_doubtful_part_of_the_time_is_stated(read):
    found = read(rows("2025-03-01;1h30", name="date;lag"))
    assert "The time is made of 'date', 'lag'; --time" in found.notes


def test_a_heart_rate_is_not_taken_for_the_hour(read):
    assert read("Date,HR\n2025-03-01,72\n").values == {"HR": [72]}


@pytest.mark.parametrize(
    ("title", "clock"),
    [
        ("Timezone: Etc/GMT+6", "07:30"),
        ("Time zone: America/New_York (UTC-05:00)", "09:30"),
        ("Timezone:;US/Central", "08:30"),
        ("UTC offset: -05:00", "08:30"),
        ("Time zone: GMT+5.30", "19:00"),
        ("Time zone: PST, clock offset: 3 s", "05:30"),
        ("Time Zone Offset: EST", "08:30"),
        ("Time zone: (UTC-05:00) Eastern Time (US/Canada)", "08:30"),
        ("# UTC offset: 2", "15:30"),
        ("height;utc_offset_seconds;timezone\n38;7200;Europe/Berlin\n", "15:30"),
        ("Site;Time Zone;Height\nRidge;-7;900", "06:30"),
    ],
)
def test_a_zone_may_be_above_the_header(read, title, clock):
    found = read(f"{title}\n" + rows(*[f"2025-03-14 {clock}"] * 3))
    assert found.nanoseconds == {"a": [MOMENT] * 3}
    assert "as the header says" in found.notes


@pytest.mark.parametrize(
    ("name", "cell", "hints", "time"),
    [
        ("date", "18930101", {}, "1893-01-01T00:00:00"),
        ("time", "61:05.0", {"time_format": "%M:%S"}, "1970-01-01T01:01:05"),
        ("d;h;m", "2025-03-14;9;5", {"time": ("d,h,m",)}, "2025-03-14T09:05:00"),
        (
            "d;t",
            "2025-03-14;130",
            {"time": ("d,t",), "time_format": "%F %H%M"},
            "2025-03-14T01:30:00",
        ),
    ],
)
def test_rarer_forms(read, name, cell, hints, time):
    assert read(rows(cell, name=name), **hints).times() == [time]


def test_among_several_dates_the_time_is_chosen_by_name_or_stated(read):
    cells = "2025-03-01T00:00:00Z;2025-03-14T13:30:00Z"
    types = "#datatype;dateTime:RFC3339;dateTime:RFC3339;double\n"
    assert read(types + rows(f";{cells}", name=";_start;_time")).nanoseconds["a"] == [MOMENT]
    assert "The time is 'sent', not 'taken'; --time" in read(rows(cells, name="sent;taken")).notes


class TestDayAndMonth:
    def test_the_message_shows_a_date_that_differs(self, read):
        with pytest.raises(InvalidArgument, match=r"line 3: .*2025-01-02.*2025-02-01"):
            read(rows("01/01/2025", "02/01/2025"))

    @pytest.mark.parametrize(
        ("last", "first"), [("13/02/2025", "2025-02-01"), ("01/13/2025", "2025-01-02")]
    )
    def test_the_last_row_may_tell(self, read, last, first):
        assert read(rows("01/02/2025", last)).times(unit="D")[0] == first

    def test_or_else_the_user_must(self, read):
        text = rows("01/02/2025 10:00", "01/02/2025 11:00")
        with pytest.raises(InvalidArgument, match=r"day first .* month first .*--time-format dmy"):
            read(text)
        assert read(text, time_format="dmy").times()[0] == "2025-02-01T10:00:00"
        assert read(text, time_format="%m/%d/%Y %H:%M").times()[0] == "2025-01-02T10:00:00"

    def test_a_date_that_is_the_same_either_way_needs_no_option(self, read):
        assert read(rows("02/02/2025")).times(unit="D") == ["2025-02-02"]

    def test_a_file_may_not_have_both(self, read):
        with pytest.raises(InvalidArgument, match="line 3: there is no time '02/14/2025'"):
            read(rows("13/02/2025", "02/14/2025"))


class TestDaylightSaving:
    NIGHT = tuple(
        f"2025-10-26 0{each}" for each in ("1:30", "2:00", "2:30", "2:00", "2:30", "3:00")
    )

    def test_a_zone_follows_summer_time(self, read):
        found = read(rows("2025-03-01 13:00", "2025-04-01 14:00"), timezone=BERLIN)
        assert found.times() == ["2025-03-01T12:00:00", "2025-04-01T12:00:00"]

    @pytest.mark.parametrize("step", [1, -1])
    def test_the_rows_show_which_pass_of_an_hour_is_meant(self, read, step):
        times = read(rows(*self.NIGHT[::step]), timezone=BERLIN).nanoseconds["a"]
        assert times == [(1761435000 + 1800 * n) * SECOND for n in range(6)]

    def test_hourly_rows_show_it_too(self, read):
        text = rows(*(f"2025-10-26 0{hour}:00" for hour in (0, 1, 2, 2, 3)))
        times = read(text, timezone=BERLIN).nanoseconds["a"]
        assert times == [(1761429600 + 3600 * n) * SECOND for n in range(5)]
        with pytest.raises(InvalidArgument, match=r"line 5: .* daylight saving .* --timezone"):
            read(text)

    def test_a_file_may_begin_in_that_hour(self, read):
        text = rows(*(f"2025-10-26 0{hour}:00" for hour in (2, 2, 3)))
        times = read(text, timezone=BERLIN).nanoseconds["a"]
        assert times == [(1761436800 + 3600 * n) * SECOND for n in range(3)]

    def test_a_zone_has_the_offset_of_the_rows_year(self, read):
        found = read(rows("2012-07-01 12:00 MSK"), timezone=ZoneInfo("Europe/Moscow"))
        assert found.times() == ["2012-07-01T08:00:00"]

    def test_each_hour_may_have_several_rows(self, read):
        text = rows(*(f"2025-10-26 0{hour}:00" for hour in (1, 1, 2, 2, 2, 2, 3, 3)))
        times = read(text, timezone=BERLIN).nanoseconds["a"]
        assert times == [(1761433200 + 3600 * (n // 2)) * SECOND for n in range(8)]

    def test_the_named_zone_explains_the_rows_own(self, read):
        text = rows("2025-11-02 01:30;CDT", "2025-11-02 01:00;CST", name="datetime;tz_cd")
        found = read(text, timezone=ZoneInfo("America/Chicago"))
        assert found.times() == ["2025-11-02T06:30:00", "2025-11-02T07:00:00"]

    def test_with_no_zone_the_message_names_the_option(self, read):
        with pytest.raises(InvalidArgument, match=r"line 5: .*saving .*--timezone Europe/Berlin"):
            read(rows(*self.NIGHT))

    @pytest.mark.parametrize(
        ("cells", "message"),
        [
            (["2025-10-26 02:30"], "occurs twice"),
            (["2025-10-26 01:30", "2025-10-26 02:30", "2025-10-26 03:30"], "occurs twice"),
            (["2025-03-30 02:30"], "never occurs"),
        ],
    )
    def test_a_clock_that_did_not_change_is_refused(self, read, cells, message):
        with pytest.raises(InvalidArgument, match=f"{message} .* --timezone="):
            read(rows(*cells), timezone=BERLIN)


def test_newest_first_is_turned_and_repeated_times_are_kept(read):
    found = read(rows(30, 20, 20, 10))
    assert found.values == {"a": [3, 2, 1, 0]}
    assert found.nanoseconds == {"a": [each * SECOND for each in (10, 20, 20, 30)]}
    assert "newest first" in found.notes and "row before are kept: 1." in found.notes


class TestRowsOutOfOrder:
    def test_each_gets_its_own_time(self, read):
        found = read(rows(0, 1, 5, 2, 5))
        assert found.values == {"a": [0, 1, 3, 2, 4]}
        assert found.nanoseconds == {"a": [each * SECOND for each in (0, 1, 2, 5, 5)]}
        assert "Time goes back on 1 row, first on line 5." in found.notes

    def test_sparse_columns_and_texts_stay_with_their_rows(self, read):
        order = np.random.default_rng(0).permutation(60).tolist()
        cells = (f"{n},{n},{n if n % 3 else ''},{'' if n % 7 else f'x{n}'}\n" for n in order)
        found = read("time,a,b,c\n" + "".join(cells))
        thirds, sevenths = [n for n in range(60) if n % 3], range(0, 60, 7)
        assert found.values == {"a": [*range(60)], "b": thirds, "c": [f"x{n}" for n in sevenths]}
        assert found.nanoseconds["b"] == [n * SECOND for n in thirds]
        assert found.nanoseconds["c"] == [n * SECOND for n in sevenths]

    def test_a_clock_that_is_set_back_on_another_day_is_no_change_of_zone(self, read):
        found = read(rows(*(f"2025-07-15 {each}" for each in ("02:00", "02:30", "02:10", "03:00"))))
        assert found.values == {"a": [0, 2, 1, 3]}

    def test_a_row_with_a_zone_of_its_own_is_sorted_in_utc(self, read):
        found = read(rows("2025-07-15 12:00Z", "2025-07-15 13:00"), timezone=BERLIN)
        assert found.values == {"a": [1, 0]}

    def test_a_jump_back_into_a_repeated_hour_is_refused(self, read):
        text = rows("2025-10-27 00:00", "2025-10-28 00:00", "2025-10-26 02:30", "2025-10-26 04:00")
        with pytest.raises(InvalidArgument, match=r"line 4: .*occurs twice"):
            read(text, timezone=BERLIN)

    def test_a_given_offset_settles_jumbled_rows_but_no_lone_step(self, read):
        jumbled = rows(*(f"2025-10-26 02:{minute ^ 1:02}" for minute in range(10)))
        with pytest.raises(InvalidArgument, match=r"daylight saving .* give its one offset"):
            read(jumbled)
        assert read(jumbled, timezone=UTC).times() == [
            f"2025-10-26T02:{minute:02}:00" for minute in range(10)
        ]
        with pytest.raises(InvalidArgument, match="daylight saving"):
            read(rows(*TestDaylightSaving.NIGHT), timezone=UTC)


def test_a_step_below_a_nanosecond_is_kept_as_a_rate(read):
    text = rows(*(f"{n * 4}e-10" for n in range(6)))
    with pytest.raises(InvalidArgument, match=r"finer than a nanosecond.* --rate 2.5e\+09"):
        read(text)
    found = read(text, rate=Fraction("2.5e9"))
    assert (found.values["a"], found.channels["a"].rate) == ([*range(6)], 2.5e9)


def test_a_spreadsheet_s_days_need_an_option(read):
    text = rows("45730,5625")
    with pytest.raises(InvalidArgument, match="--time-format excel or s"):
        read(text)
    assert read(text, time_format="excel").nanoseconds == {"a": [MOMENT]}


@pytest.mark.parametrize(
    ("cell", "note"),
    [
        ("2025-03-01 12:00", "Times with no zone are read as UTC; --timezone"),
        ("0", "Column 'time' is read as seconds"),
        ("1741959000001", "Column 'time' is read as ms since 1970"),
        ("20250301", "20250301 is read as a date"),
        ("13/03/2025", "Dates are read day first"),
        ("12:00:00", "The times have no date"),
    ],
)
def test_each_assumption_is_stated(read, cell, note):
    assert note in read(rows(cell)).notes


@pytest.mark.parametrize(
    ("text", "hints", "message"),
    [
        ("a,b\n1,2\n", {}, "choose one with --time, or give --rate"),
        (rows(0, 5), {"rate": Fraction(1)}, "'5' is out of step, so --rate cannot apply"),
        (rows(0, name="clock"), {"time": ("clok",)}, "did you mean 'clock'"),
        ("Year,Month,Day,Hour,Min,Max\n2025,3,1,0,4,9\n", {}, "the minute or a minimum: .*--time"),
        ("Year,Month,Day,Time,a\n2025,3,1,30,4\n", {}, "'Time' may both be part of the time"),
        (rows(0, "", 2), {}, "line 3: the row has no time"),
        (rows("22:00", "23:00", "06:00", "07:00"), {}, "line 4: .*may be on the next day"),
        (rows("1,000"), {}, "line 2: '1,000' may mean"),
        (rows(1740830400), {"start": 0}, "leave out --start"),
        (rows("2025-03-01 12.30"), {}, "line 2: .*12.30.*--time-format"),
        (rows("2025-02-30 12:00"), {}, "line 2: there is no time"),
        (rows("2025-03-01 12:00 CST"), {}, "the zone CST .* --timezone"),
        (rows("2025-03-01 12:00:00.0000000001"), {}, "finer than a nanosecond: a --time-format"),
        (rows("2025-03-01"), {"time_format": "%d.%m.%Y"}, "does not fit the --time-format"),
        (rows("2025-03-01"), {"time_format": "%Q"}, "cannot have '%Q'"),
    ],
)
def test_unclear_times_are_refused(read, text, hints, message):
    with pytest.raises(InvalidArgument, match=message):
        read(text, **hints)
