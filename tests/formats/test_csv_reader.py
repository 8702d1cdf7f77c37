from fractions import Fraction
from zoneinfo import ZoneInfo

import numpy as np
import pytest

from rbnb.formats.csv_reader import CsvRecording
from rbnb.model.errors import InvalidArgument

NOON = 1740830400 * 10**9


@pytest.fixture
def read(tmp_path):
    def recording(text, **options):
        path = tmp_path / "in.csv"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return CsvRecording(path, "lab", **options)

    return recording


def values(recording):
    [frame] = recording.frames()
    return {name: samples.values.tolist() for name, samples in frame.items()}


def table(separator, *rows):
    """Rows of cells under the names a, b and so on, each with a time."""
    rows = [row.split("|") for row in rows]
    lines = [["time", *"abc"[: len(rows[0])]], *([str(n), *row] for n, row in enumerate(rows))]
    return "".join(separator.join(line) + "\n" for line in lines)


@pytest.mark.parametrize(
    "text",
    [
        "time,a,b\n0,1.5,x\n1,2,y",
        "\ufefftime,a,b\r\n0,1.5,x\r\n1,2,y\r\n",
        "time,a,b\r0,1.5,x\r1,2,y\r",
        "\ntime,a,b,\n\n0,1.5,x,\n,,,\n1,2,y,\n\n",
        '"time","a","b"\n"0","1.5","x"\n"1","2","y"\n',
        'time, a, b\n0, 1.5, "x"\n1, 2, y\n',
        "time;a;b\n0;1,5;x\n1;2;y\n",
        "time\ta\tb\n0\t1.5\tx\n1\t2\ty\n",
        "a,Timestamp,lab/b\n1.5,0,x\n2,1,y\n",
    ],
)
def test_layouts_of_one_table(read, text):
    assert values(read(text)) == {"a": [1.5, 2], "b": ["x", "y"]}


def test_commas_in_names_and_numbers_do_not_split_a_semicolon_file(read):
    assert values(read("time, s;temp, C\n0,5;21,5\n")) == {"temp, C": [21.5]}


@pytest.mark.parametrize(
    ("cells", "dtype", "expected"),
    [
        (["1", "2"], "float64", [1, 2]),
        (["1E3", "\N{MINUS SIGN}.5", " inf "], "float64", [1000, -0.5, np.inf]),
        (["1", "", "NA", "null", "4"], "float64", [1, 4]),
        (["TRUE", "false"], "bool", [True, False]),
        (["9007199254740993", "-1"], "int64", [2**53 + 1, -1]),
        (["18446744073709551615"], "uint64", [2**64 - 1]),
        (["open", "", "none", "'=1"], "text", ["open", "none", "=1"]),
        (["192.168.100.200"], "text", ["192.168.100.200"]),
    ],
)
def test_a_column_gets_a_type_that_holds_its_values(read, cells, dtype, expected):
    recording = read(table(",", *cells))
    assert recording.contents["a"].channel.dtype == dtype
    assert values(recording) == {"a": expected}


@pytest.mark.parametrize("separator", [";", "\t"])
class TestMarksThatMayGroupThousands:
    @pytest.mark.parametrize(
        ("rows", "expected"),
        [
            (["1,234", "2,5"], [1.234, 2.5]),
            (["1,234", "0,125"], [1.234, 0.125]),
            (["1,234|2,5"], [1.234]),
            (["1.234|2.5"], [1.234]),
            (["1.234|2,5", "0.5|1"], [1.234, 0.5]),
        ],
    )
    def test_other_numbers_settle_them(self, read, separator, rows, expected):
        assert values(read(table(separator, *rows)))["a"] == expected

    @pytest.mark.parametrize(
        ("rows", "message"),
        [
            (["999", "1,234"], "line 3: '1,234' may mean 1.234 or 1234"),
            (["1,234", "2.5"], "line 2: '1,234' may mean"),
            (["1,234|2.5"], "line 2: '1,234' may mean"),
            (["1.234|2,5"], "line 2: '1.234' may mean"),
            (["2,5", "1.234,5", "3"], "line 3: cannot read '1.234,5' as a number"),
            (["1,234.5"], "line 2: cannot read '1,234.5'"),
            (["1\xa0234,5"], "line 2: cannot read"),
        ],
    )
    def test_or_else_they_are_refused(self, read, separator, rows, message):
        with pytest.raises(InvalidArgument, match=message):
            read(table(separator, *rows))


@pytest.mark.parametrize(
    ("name", "cell", "time"),
    [
        ("time", "2025-03-01T12:00:00.000000001Z", NOON + 1),
        ("when", "2025-03-01T13:00:00+01:00", NOON),
        ("Date Time", "2025-03-01 12:00:00 UTC", NOON),
        ("timestamp", "1740830400.000000001", NOON + 1),
        ("time_ms", "1740830400001", NOON + 10**6),
        ("t [\N{GREEK SMALL LETTER MU}s]", "1740830400000001", NOON + 1000),
    ],
)
def test_absolute_times_are_exact(read, name, cell, time):
    recording = read(f"{name},a\n{cell},1\n")
    assert (recording.contents["a"].first_time, recording.notes) == (time, [])


def test_temperatures_are_not_taken_for_times(read):
    recording = read("date,T,Tmin,T_min\n2025-03-01,5,1,2\n")
    assert values(recording) == {"T": [5], "Tmin": [1], "T_min": [2]}


def test_a_zone_follows_summer_time(read):
    text = "time,a\n2025-03-01 13:00,1\n2025-04-01 14:00,2\n"
    content = read(text, zone=ZoneInfo("Europe/Berlin")).contents["a"]
    assert (content.first_time, content.last_time) == (NOON, NOON + 31 * 86400 * 10**9)


def test_a_missing_value_at_a_rate_keeps_its_place(read):
    [frame] = read("a\n1\nNA\n3\n\n", rate=Fraction(2), start=NOON).frames()
    assert frame["a"].times.astype(int).tolist() == [NOON, NOON + 10**9]


@pytest.mark.parametrize(
    ("text", "note"),
    [
        ("time,a\n2025-03-01 12:00,1\n", "Times with no zone are read as UTC"),
        ("time,a\n0,1\n", "it ends now"),
        ("time,a\n0,1\n", "Column 'time' is read as seconds"),
        ("time,a,b\n0,1,\n", "Column 'b' has no values"),
        ("time,a\n0,1\n1,#DIV/0!\n", "Column 'a' is text, since line 3 has '#DIV/0!'"),
        ("time;a\n0;1.234\n", "Points are read as decimal points, as in 1.234 on line 2"),
    ],
)
def test_each_assumption_is_stated(read, text, note):
    assert note in " ".join(read(text).notes)


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("", {}, "needs a row of column names"),
        ("time,a\n", {}, "at least one of values"),
        ("time\n0\n", {}, "no values besides its times"),
        ("time,°C\n0,1\n".encode("latin-1"), {}, "is not UTF-8"),
        ("0,1\n1,2\n", {}, "line 1: the first row must name the columns"),
        ("0,5;1\n1,5;2\n", {"rate": Fraction(1)}, "line 1: the first row must name the columns"),
        ("A title\ntime,a\n0,1\n", {}, "line 2: the first row must name every column"),
        ("time,a,b\n0,1,2\n1,2\n", {}, "line 3: the first row .* has 3, but this has 2"),
        ('time,a\n0,"open\n1,2\n', {}, "unexpected end of data"),
        ('time,a\n0,"1,5"\n', {}, "line 2: cannot read '1,5' as a number"),
        ("time,a,a\n0,1,2\n", {}, "two columns are named 'a'"),
        ("time,,a\n0,1,2\n", {}, "column 2 has no name"),
        ("time,ok?\n0,1\n", {}, "line 1: channel name .* may not hold"),
        ("a,b\n1,2\n", {}, "choose one with --time, or give --rate"),
        ("time a\n0 1\n", {}, "commas, semicolons or tabs"),
        ("a b\n0 1\n", {"rate": Fraction(1)}, "line 2: '0 1' is not a number"),
        ("a\n1\n\n3\n", {"rate": Fraction(1)}, "line 4: at a --rate, the empty row"),
        ("time,a\n0,1\n", {"rate": Fraction(1)}, "--rate cannot apply"),
        ("clock,a\n0,1\n", {"time_column": "clok"}, "did you mean 'clock'"),
        ("time,a\n0,1\n,2\n", {}, "line 3: the row has no time"),
        ("time,a\n1740830400000,1\n", {}, "name the column like 'time .ms.'"),
        ("time;a\n1,000;1\n", {}, "line 2: '1,000' may mean"),
        ("time,a\n1740830400,1\n", {"start": 0}, "leave out --start"),
        ("time,a\n01/03/2025 12:00,1\n", {}, "line 2: .* is not an ISO 8601 time"),
        ("time,a\n2025-03-01 12.30,1\n", {}, "line 2: .*12.30"),
        ("date,a\n20250301,1\n", {}, "write dates as ISO 8601"),
        ("date,time,a\n2025-03-01,12:00,1\n", {}, "may both be part of the time"),
        ("time,a\n2025-10-26 02:30,1\n", {"zone": ZoneInfo("Europe/Berlin")}, "twice or never"),
    ],
)
def test_a_file_that_cannot_be_read_rightly_is_refused(read, text, options, message):
    with pytest.raises(InvalidArgument, match=message):
        read(text, **options)
