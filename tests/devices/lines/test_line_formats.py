"""Lines as devices print them, from a file and from a port."""

import time
from fractions import Fraction
from zoneinfo import ZoneInfo

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rbnb.devices.lines.format_finder import FormatFinder, Wait
from rbnb.devices.lines.inputs import InputEvent
from rbnb.devices.lines.parser import LineParser
from rbnb.devices.lines.splitter import MAX_LINE_BYTES, LineSplitter

OPENED, PAUSE, CUT, END = InputEvent.OPENED, InputEvent.PAUSE, InputEvent.CUT, InputEvent.END
SKIPPED = "lines skipped"

BOOT_LOG = (
    "ets Jun  8 2016 00:22:57\r\n\r\nrst:0x1 (POWERON_RESET),boot:0x13 (SPI_FAST_FLASH_BOOT)\r\n"
    "configsip: 0, SPIWP:0xee\r\nmode:DIO, clock div:1\r\nload:0x3fff0018,len:4\r\n"
    "load:0x3fff001c,len:1216\r\nho 0 tail 12 room 4\r\nentry 0x400806b8\r\n"
)
A, B = [121, 122.5, 123], [-4, 5, 6.25]
NAMED, NUMBERED = {"a": A, "b": B}, {"col1": A, "col2": B}


def rows(form):
    return "".join(
        form.replace("<a>", str(a)).replace("<b>", str(b)) for a, b in zip(A, B, strict=True)
    )


CSV, PAIRS, JSON = rows("<a>,<b>\r\n"), rows("a:<a>,b:<b>\r\n"), rows('{"a":<a>,"b":<b>}\n')


def as_file(data):
    return [data, END]


def from_port(data, seconds=0.01):
    steps = [step for line in data.splitlines(True) for step in (line, seconds, PAUSE)]
    return [OPENED, PAUSE, *steps, CUT]


def times(series):
    return [str(each.astype("datetime64[ms]")) for each in series.times]


CASES = {
    "header": ("a,b\r\n" + CSV, NAMED, 0),
    "no header": (CSV, NUMBERED, 0),
    "one column": (rows("<a>\n"), {"col1": A}, 0),
    "one named column": ("a\n" + rows("<a>\n"), {"a": A}, 0),
    "returns alone": (rows("<a>,<b>\r"), NUMBERED, 0),
    "tabs": ("a\tb\t\n" + rows("<a>\t<b>\t\n"), NAMED, 0),
    "spaces": ("a b\n" + rows("<a> <b>\n"), NAMED, 0),
    "decimal commas": ("a;b\n" + rows("<a>;<b>\n").replace(".", ","), NAMED, 0),
    "byte order mark": ('\ufeff"a","b"\n' + CSV, NAMED, 0),
    "row of units": ("a,b\n°C,%\n" + CSV, NAMED, 1),
    "plotter's labels": ("a:,b:\n" + CSV, NAMED, 0),
    "tuples": (rows("(<a>, <b>)\r\n"), NUMBERED, 0),
    "json": (JSON, NAMED, 0),
    "pairs": (PAIRS, NAMED, 0),
    "pairs with tabs": (rows("a:<a>\tb:<b>\t\r\n"), NAMED, 0),
    "pairs with spaces": (rows("a: <a> b: <b> \r\n"), NAMED, 0),
    "pairs with equals": (rows("a = <a>\t b = <b>\r\n"), NAMED, 0),
    "a pair to a line": (rows(">a:<a>\n>b:<b>\n"), NAMED, 0),
    "names with spaces": (rows("Acc X: <a> Acc Y: <b>\n"), {"Acc X": A, "Acc Y": B}, 0),
    "half row": ("5,6\n" + rows("<a>,<b>,0\n"), NUMBERED | {"col3": [0] * 3}, 1),
    "half number": (".5,6\n" + CSV, NUMBERED, 1),
    "half row, then header": ("3,45\na,b\n" + CSV, NAMED, 1),
    "half name": ("mp:1,b:2\n" + rows("temp:<a>,b:<b>\n"), {"temp": A, "b": B}, 1),
    "half pair": ("1.5,b:4\n" + PAIRS, NAMED, 1),
    "half object": ('1,"b":2}\n' + JSON, NAMED, 1),
    "banner": ("Station v1.2\nVersion: 1.2\nIP: 10.0.0.4\nStarting...\n" + PAIRS, NAMED, 4),
    "banner with a comma": ("Sensor ready, logging\n" + CSV, NUMBERED, 1),
    "banner of two words": ("BME280 test\n" + rows("<a> <b>\n"), NUMBERED, 1),
    "boot log, header": (BOOT_LOG + "a,b\n" + CSV, NAMED, 8),
    "boot log, one column": (BOOT_LOG + rows("<a>\n"), {"col1": A}, 8),
    "reboot, pairs": ((BOOT_LOG + PAIRS) * 2, {"a": A * 2, "b": B * 2}, 16),
    "reboot, header": (("a,b\n" + CSV) * 2, {"a": A * 2, "b": B * 2}, 1),
    "garbled rows": (CSV + "1,2x3\n1,2,3,4\n7\n\x02,1\n" + CSV, {"col1": A * 2, "col2": B * 2}, 4),
    "garbled first row": ("a,b\n1,x2\n" + CSV, NAMED, 1),
    "garbled pairs": (PAIRS + "a:1,b:2a:3\na:1m,b:2\na:1,b\n", NAMED, 3),
    "garbled name": (rows("temp:<a>\n") + "tmp:1\ntemp:2\n", {"temp": [*A, 2]}, 1),
    "new names": (PAIRS + "c:1\na:7,d:2\n", NAMED | {"a": [*A, 7], "c": [1], "d": [2]}, 0),
    "like name": (rows("temp:<a>\n") + rows("temp_f:<b>\n"), {"temp": A, "temp_f": B}, 0),
    "columns change places": ("a,b\n" + CSV + "b,a\n1,2\n", {"a": [*A, 2], "b": [*B, 1]}, 0),
    "another column": (
        CSV + "1,2,3\n" * 5,
        {"col1": A + [1] * 5, "col2": B + [2] * 5, "col3": [3] * 5},
        0,
    ),
    "empty cells": ("a,b\n" + CSV + "7,\nNA,8\n", {"a": [*A, 7], "b": [*B, 8]}, 0),
    "words": ("a,door\n1,open\n2,shut\n3,4\n", {"a": [1, 2, 3], "door": ["open", "shut", "4"]}, 0),
    "millis": ("time,b\n" + CSV, {"time": A, "b": B}, 0),
}


@pytest.mark.parametrize(("text", "values", "skipped"), CASES.values(), ids=CASES)
def test_a_file_and_a_port_give_the_same_channels(push, text, values, skipped):
    for script in as_file, from_port:
        pushed = push(*script(text.encode()))
        assert (pushed.values, pushed.counts.get(SKIPPED, 0)) == (values, skipped), script


@pytest.mark.parametrize("case", ["half pair", "half object", "garbled first row", "banner"])
def test_a_slow_device_is_not_judged_by_a_bad_first_line(push, case):
    text, values, _ = CASES[case]
    assert push(*from_port(text.encode(), seconds=10)).values == values


def test_a_lone_line_is_stored_while_the_port_is_open(push):
    assert push(OPENED, PAUSE, b"a:1,b:2\n", 2, PAUSE).values == {"a": [1], "b": [2]}


def test_a_port_that_talks_at_once_keeps_its_header_but_not_its_first_row(push):
    assert push(OPENED, b"a,b\n" + CSV.encode(), CUT).values == NAMED
    assert push(OPENED, b"921,4\n" + CSV.encode(), CUT).values == NUMBERED
    assert push(OPENED, b",on\n1,on\n2,on\n", CUT).values == {"col1": [1, 2], "col2": ["on"] * 2}


def test_noise_and_overlong_lines_are_quoted_and_counted(push):
    long = [b"1" * MAX_LINE_BYTES] * 3
    pushed = push(b"\xff\xfe\x81\n\0a,b\n", *long, b",2\n", CSV.encode(), b"4,\x83\n" * 200, END)
    assert (pushed.values, pushed.counts) == (NAMED, {SKIPPED: 202})
    assert r"skipped line 1, '\xff\xfe\x81': it is not utf-8 text" in pushed.said
    assert "it is over 1 MiB long" in pushed.said
    assert "100 lines skipped so far" in pushed.said and pushed.said.count("\n") == 5


@pytest.mark.parametrize(
    ("form", "units"),
    [
        ("a: <a>%  b: <b>°C\r\n", ["%", "°C"]),
        ("a = <a> hPa\r\nb = <b> m/s^2\r\n\r\n", ["hPa", "m/s^2"]),
        ("a: <a> V b: <b> mA\n", ["V", "mA"]),
        ("a: <a> NTU | b: <b>\n", ["NTU", None]),
    ],
)
def test_units_go_to_the_channels(push, form, units):
    pushed = push(*from_port(rows(form).encode()))
    assert (pushed.values, [pushed.series[name].unit for name in "ab"]) == (NAMED, units)


def test_another_unit_is_kept_apart_in_a_later_run_too(push):
    push(b"v: 900 mV\nv: 990 mV\nv: 1.1 V\n", END, source="meter")
    pushed = push(b"v: 1.2 V\n", END, source="meter")
    assert pushed.values == {"v": [900, 990], "v/unfit": ["1.1 V", "1.2 V"]}
    assert pushed.series["v"].unit == "mV"


def test_json_fields_come_and_go_and_what_does_not_fit_is_kept(push):
    pushed = push(
        b'{"a":1,"id":9007199254740993}\n{"a":1.5,"in":{"on":true,"a*":"x"}}\n'
        b'{"a":null,"xy":[1,2]}\n{"a":"oops","xy":[1,2,3]}\n',
        END,
    )
    assert pushed.values == {
        "a": [1, 1.5],
        "id": [9007199254740993],
        "in/on": [True],
        "in/a%2A": ["x"],
        "xy": [[1, 2]],
        "a/unfit": ["oops"],
        "xy/unfit": ["[1.0, 2.0, 3.0]"],
    }
    assert pushed.counts == {"unfit values": 2}


def test_a_sensor_that_fails_keeps_the_rest_of_its_line(push):
    values = push(b"a,b\n1,2\nnan,3\n4,ovf\n", END).values
    np.testing.assert_equal(values, {"a": [1, np.nan, 4], "b": [2, 3], "b/unfit": ["ovf"]})


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("when,v\n2025-03-01T12:00:00.5Z,1\n", {}),
        ("Date,Time,v\n2025-03-01,12:00:00.5,1\n", {}),
        ("time,v\n2025-03-01 13:00:00.5,1\n", {"zone": ZoneInfo("Europe/Berlin")}),
        ('{"ts":1740830400500,"v":1}\n', {}),
        ("at:1740830400.5,v:1\n", {"field": "at"}),
    ],
)
def test_a_line_may_give_its_time(push, text, options):
    series = push(text.encode(), END, **options).series
    assert ([*series], times(series["v"])) == (["v"], ["2025-03-01T12:00:00.500"])


def test_an_epoch_number_beyond_all_times_is_skipped_for_that_cause(push):
    pushed = push(b"ts,v\n1740830400,1\n9740830401,2\n1740830402,3\n", END)
    assert pushed.values == {"v": [1, 3]}
    assert "too late for an epoch time" in pushed.said


@pytest.mark.parametrize("stamp", ["4070908800", "4070908800000", '"2099-01-01T00:00:00Z"'])
def test_a_stamp_far_ahead_is_unfit_in_any_form(push, stamp):
    pushed = push(f'{{"ts":1740830400,"v":2}}\n{{"ts":{stamp},"v":1}}\n'.encode(), END)
    assert pushed.values == {"v": [2], "v/unfit": ["2099-01-01T00:00:00Z 1"]}


def test_a_first_number_far_ahead_is_taken_for_a_counter(push):
    pushed = push(b"time,v\n4294967000,1\n704,2\n", END)
    assert pushed.values == {"v": [1, 2], "time": [4294967000, 704]}
    assert "too late for an epoch time, so it is stored as a channel" in pushed.said


def test_a_wild_time_keeps_its_value_and_does_not_lock_the_channel(push):
    years = enumerate([2020, 2019, 2200, 2021])
    pushed = push("".join(f"{year}-01-01 00:00:00,{n}\n" for n, year in years).encode(), END)
    assert pushed.values == {"col2": [1, 0, 3], "col2/unfit": ["2200-01-01T00:00:00Z 2"]}
    assert "read as UTC; --timezone" in pushed.said


def test_a_row_with_no_time_does_not_shut_out_the_old_rows_after_it(push):
    pushed = push(b"time,v\n2025-03-01T12:00:00Z,1\n,2\n2025-03-01T12:00:02Z,3\n", END)
    assert (pushed.values, pushed.counts) == ({"v": [1, 3, 2]}, {})
    assert "lines with no time are stamped on arrival" in pushed.said


def test_a_line_with_no_time_is_stamped(push):
    recent = f'{{"ts":{int(time.time()) - 1800},"v":2}}\n'.encode()
    pushed = push(b'{"ts":1740830400,"v":1}\n{"note":"x"}\n', recent, b'{"v":3}\n', END)
    assert (pushed.values, pushed.counts) == ({"v": [1, 2, 3], "note": ["x"]}, {})
    assert "lines with no ts are stamped on arrival" in pushed.said


def test_at_a_rate_a_bad_line_keeps_its_place_and_a_lost_port_is_a_gap(push):
    before, after = from_port(b"a\n1\n2\n\xff\n4\n"), from_port(b"5\n6\n")
    series = push(*before, 60, *after, rate=Fraction(100)).series["a"]
    np.testing.assert_equal(series.values, [1, 2, np.nan, 4, 5, 6])
    steps = np.diff(series.times) / np.timedelta64(10, "ms")
    assert (steps[[0, 1, 2, 4]] == 1).all() and steps[3] > 100


_PIECES = [*b'1 2.5 a temp : , ; { } ( ) " mV nan # 2025-03-01 \xff \r'.split(b" "), b" ", b"\t"]
_LINES = st.lists(st.sampled_from(_PIECES), max_size=6).map(b"".join) | st.sampled_from(
    [b"1,2", b"a,b", b"temp:1", b"tmp:2", b'{"a":1}', b"3"]
)


@settings(max_examples=200)
@given(st.lists(_LINES, max_size=25).map(b"\n".join), st.integers(1, 40))
def test_every_line_is_used_or_skipped_once_and_in_order(data, size):
    whole = LineSplitter("utf-8")
    lines = whole.take(data, 0) + whole.end(0, cut=False)
    splitter, finder, seen, headers = LineSplitter("utf-8"), FormatFinder(None, None), [], []

    def find(*arguments, find=finder.find):
        if (found := find(*arguments)) and found.header:
            headers.append(found.header)
        return found

    finder.find = find
    reader = LineParser(
        finder, lambda line, _: seen.append(line), lambda line, _: seen.append(line)
    )
    for at in range(0, len(data), size):
        reader.take(splitter.take(data[at : at + size], 0))
        reader.find_format(Wait.LONG if at % 3 else Wait.NOT)
    reader.take(splitter.end(0, cut=False))
    reader.find_format(Wait.OVER)
    assert seen == [line for line in lines if line in seen or line not in headers]
