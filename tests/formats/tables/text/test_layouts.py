import gzip
from fractions import Fraction

import pytest

from rbnb.model.errors import InvalidArgument

TABLE = {"a": [1.5, 2], "b": ["x", "y"]}
DAYS = "2025-03-01,1,2\n2025-03-02,1,2\n2025-03-03,1,2\n"


@pytest.mark.parametrize(
    "text",
    [
        "time,a,b\n0,1.5,x\n1,2,y",
        "\ufefftime,a,b\r\n0,1.5,x\r\n1,2,y\r\n",
        "time,a,b\r0,1.5,x\r1,2,y\r",
        "time,a,b\r\r\n0,1.5,x\r\r\n1,2,y\r\r\n",
        "\ntime,a,b,\n\n0,1.5,x,\n,,,\n1,2,y,\n\n",
        "time,a,b\n0,1.5,x,\n1,2,y,\n",
        "time,a,b,,\n0,1.5,x\n1,2,y\n",
        '"time","a","b"\n"0","1.5","x"\n"1","2","y"\n',
        'time, a, b\n0, 1.5, "x"\n1, 2, y\n',
        "time;a;b\n0;1,5;x\n1;2;y\n",
        "sep=;\ntime;a;b\n0;1,5;x\n1;2;y\n",
        "time\ta\tb\n0\t1.5\tx\n1\t2\ty\n",
        "time|a|b\n0|1.5|x\n1|2|y\n",
        "time   a  b\n   0 1.5  x\n   1   2  y\n",
        "# time a b\n0 1.5 x\n1 2 y\n",
        '"time" "a" "b"\n"1" 0 1.5 "x"\n"2" 1 2 "y"\n',
        "Time,a,b\nSeconds,Celsius,Amps\n0,1.5,x\n1,2,y\n",
        "X,a,b\nSecond,Volt,Volt\n0,1.5,x\n1,2,y\n",
        "time,a,b\n0,1.5,x\n# time, a, b (restart)\n1,2,y\n",
        "Started,2025-03-01 08:00\nEnded,2025-03-01 09:00\ntime,a,b\n0,1.5,x\n1,2,y\n",
        "time,a,b\n0,1.5,x\n# Time,A,B\n1,2,y\n",
        "time,a,b\n0,1.5,x\n1,2,y\ntime,least,most\n",
        "time,a,b\n0,1.5,x\n1,2,y\n2,3,°".encode()[:-1],
        "a,Timestamp,lab/b\n1.5,0,x\n2,1,y\n",
        ",TIME,a,b\n0,0,1.5,x\n1,1,2,y\n",
        "Boiler log, March 2025\n\ntime,a,b\n0,1.5,x\n1,2,y\n",
        "Boiler log,,\nSerial,1234,\n,,\ntime,a,b\n0,1.5,x\n1,2,y\n",
        "Start time,2025-03-01 12:00,\ntime,a,b\n0,1.5,x\n1,2,y\n",
        'The 5" pipe\ntime,a,b\n0,1.5,x\n1,2,y\n',
        "# made by hand; 1, 2, 3\n#time,a,b\n0,1.5,x\n# paused\n1,2,y\n",
        "time,a,b\n(s),(°C),\n0,1.5,x\n1,2,y\n",
        "time,a,b\n0,1.5,x\ntime,a,b\n1,2,y\n",
        "time,a,b\n0,1.5,x\n1,2,y\n\nMean,1.75,\nEnd of file\n",
        "time,a,b\n0,1.5,x\n1,2,y\n2,3",
        'time,a,b\n0,1.5,x\n1,2,y\n2,3,"z',
        "time,a,b\n0,1.5,x\n1,2,y\n\0\0\0\0",
    ],
)
def test_layouts_of_one_table(read, text):
    found = read(text)
    assert (found.values, found.nanoseconds["a"]) == (TABLE, [0, 10**9])


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le"])
def test_another_encoding_is_named(read, encoding):
    data = "time,a (°C)\r\n0,1\r\n".encode(encoding)
    with pytest.raises(InvalidArgument, match=r"is not UTF-8 text: .* --encoding"):
        read(data)
    assert read(data, encoding=encoding).units == {"a (°C)": "°C"}


def test_a_packed_file_is_read_unless_it_is_cut(read):
    data = gzip.compress(b"time,a,b\n0,1.5,x\n1,2,y\n")
    assert read(data, "in.csv.gz").values == TABLE
    with pytest.raises(InvalidArgument, match="ended before"):
        read(data[:-9], "in.csv.gz")


def test_commas_in_names_and_numbers_do_not_split_a_semicolon_file(read):
    assert read("time, s;temp, C\n0,5;21,5\n").values == {"temp, C": [21.5]}


def test_a_cell_may_span_lines(read):
    assert read('time,a\n0,"one\n1,two"\n2,x\n').values == {"a": ["one\n1,two", "x"]}


@pytest.mark.parametrize(
    ("text", "units"),
    [
        ("time,a,b\ns,°C,m/s\n0,1,2\n", {"a": "°C", "b": "m/s"}),
        ("x-axis,1,2\nsecond,Volt,Volt\n0,1,2\n1,1,2\n", {"1": "Volt", "2": "Volt"}),
        ("time,a,b\nUTC,1,1e-3\n" + DAYS, {"a": "1", "b": "1e-3"}),
        ("time,a,b\nLimit,5,9\n" + DAYS, {}),
        ("time,a,b\n,1e-3,NTU\n" + DAYS, {"a": "1e-3", "b": "NTU"}),
        ("Station,Ridge,North\nDate/Time,T (°C),RH (%)\n" + DAYS, {"T (°C)": "°C", "RH (%)": "%"}),
        ("Time series,March,2\ntime,T (°C),V\n" + DAYS, {"T (°C)": "°C"}),
        ("Site,Ridge,North\nWhen,Volts,Amps\n" + DAYS, {}),
        (
            "secs,DATE,a,b\nsecs,date,ppm,V\n1,2025-03-01,1,2\n",
            {"secs": "secs", "a": "ppm", "b": "V"},
        ),
        ("Test,bench,two\nSeconds,Volts,Amps\n0,1,2\n", {}),
        ("time;a;b\n;[V];[-]\n0;1;2\n", {"a": "V"}),
        ("time,a [hPa],CO(GT),mic[0]\n0,1,2,3\n", {"a [hPa]": "hPa"}),
    ],
)
def test_units_are_kept(read, text, units):
    assert read(text).units == units


@pytest.mark.parametrize(
    ("text", "hints", "values"),
    [
        ("0,1,2\n1,3,4\n", {"columns": ("time,a,b",)}, {"a": [1, 3], "b": [2, 4]}),
        ("time,a,b,c\n0,1,2,3\n", {"columns": ("C", "2")}, {"a": [1], "c": [3]}),
        ('time,"a, V",b\n0,1,2\n', {"columns": ("a, V",)}, {"a, V": [1]}),
        ("t,x,y\ntime,a,b\n0,1,2\n", {"header_row": 1}, {"x": [1], "y": [2]}),
        ("400,410\n1,2\n", {"header_row": 1, "rate": Fraction(1)}, {"400": [1], "410": [2]}),
        (
            "X,CH1,Start,Increment,\nSequence,Volt,-6e-3,1e-5\n0,0.5,\n1,1.5,\n2,2,\n",
            {"rate": Fraction(10**5)},
            {"X": [0, 1, 2], "CH1": [0.5, 1.5, 2]},
        ),
        ("time,a,b\n,5,5\n" + DAYS, {"skip_bad_rows": True}, {"a": [1] * 3, "b": [2] * 3}),
        (
            "site,time\nSecond floor,2025-03-01\nHall,2025-03-02\n",
            {},
            {"site": ["Second floor", "Hall"]},
        ),
        ("time,400,410\n0,1,2\n", {}, {"400": [1], "410": [2]}),
        ("time,a\n0,1\n1,2,3\n2x,4\n3,5\n", {"skip_bad_rows": True}, {"a": [1, 5]}),
        ("time,a,a,,ok?\n0,1,2,3,4\n", {}, {"a": [1], "a_2": [2], "column 4": [3], "ok_": [4]}),
    ],
)
def test_options_and_names(read, text, hints, values):
    assert read(text, **hints).values == values


@pytest.mark.parametrize(
    ("text", "note"),
    [
        ("A title\ntime,a\n0,1\n", "The header is line 2"),
        ("time,a\ns,V\n0,1\n", "Line 2 is read as units"),
        ("time,a,b\n0,1,2\n1,2", "The last line, 3, is cut off"),
        ("time,a\n0,1\n1,2e", "The last line, 3, is cut off"),
        ("time,a\n2025-03-01 12:00,1\n2025-03-0", "The last line, 3, is cut off"),
        ("time,a\n0,1\n1,2", "The last line, 3, has no line end"),
        ("time,a\n0,1\nTotal,1\n", "The footer, from line 3 on, is left out"),
        ("time,a,a\n0,1,2\n", "Another column is named 'a', so its channel is 'a_2'"),
    ],
)
def test_what_is_left_out_or_changed_is_stated(read, text, note):
    assert note in read(text).notes


@pytest.mark.parametrize(
    ("text", "hints", "message"),
    [
        ("", {}, "needs a row of column names"),
        ("time,a\n", {}, "at least one of values"),
        ("time\n0\n", {}, "no values besides its times"),
        ("0,1\n1,2\n", {}, "line 1: .* give their names with --columns"),
        ("0,5;1\n1,5;2\n", {"rate": Fraction(1)}, "line 1: .* give their names with --columns"),
        ("time,a,b\n0,1,2\n1,2\n", {}, "line 3: the header names 3 columns, but this row has 2"),
        ("time,a\n0,1\n1,2,5\n2,3\n", {}, "line 3: .* this row has 3; --skip-bad-rows"),
        ("2025 03 01 00  5\n2025 03 01 01  6\n", {}, "line 1: .* their names with --columns"),
        ("time,a,b\n,5,5\n" + DAYS, {}, "line 2: the row has no time"),
        ("time,a\n2025-03-01 09:0x,1\n2025-03-02,2\n2025-03-03,2\n", {}, "line 2: cannot read"),
        ("time,a,b\n0,1,2\n#time,b,a\n1,2,1\n", {}, "line 3: the header changes"),
        ("time,a\n0,1\n1,1\ntime,b\n2,2\n", {"skip_bad_rows": True}, "line 4: the header changes"),
        ("time,a\n0,1\nreboot\n2,3\n", {}, "line 3: .*--skip-bad-rows"),
        ('time,a\n0,"open\n1,2\n', {}, "line 2: a quote opens here, and never closes"),
        ("a\n1\n\n3\n", {"rate": Fraction(1)}, "line 3: at a --rate, the empty row"),
        ("time,a\n0,1\n", {"columns": ("b",)}, "column .*'b'"),
    ],
)
def test_a_file_that_cannot_be_read_rightly_is_refused(read, text, hints, message):
    with pytest.raises(InvalidArgument, match=message):
        read(text, **hints)


@pytest.mark.parametrize(
    ("above", "last", "whole"),
    [
        ("21.50", "2", False),
        ("21.50", "21.", False),
        ("21.50", "21.7", False),
        ("21.50", "9.75", True),
        ("21.50", "-9999", True),
        ("21.55", "21.7", True),  # nothing shows that its writer pads with zeros
        ("21.5", "21.7", True),
    ],
)
def test_a_last_number_that_lacks_its_columns_decimals_is_cut_off(read, above, last, whole):
    cells = ["21.25", "21.38", above, "21.61", "21.72", last]
    table = read("time,a\n" + "\n".join(f"{n},{cell}" for n, cell in enumerate(cells)))
    assert table.values["a"] == [*map(float, cells if whole else cells[:-1])]
    assert ("line, 7, seems cut off" in table.notes) != whole


@pytest.mark.parametrize("last", ["0", "-9999"])
def test_one_decimal_is_no_sign_of_padding(read, last):
    cells = ["0.0", "0.2", "1.5", "0.0", "3.0", "0.4", last]
    table = read("time,a\n" + "\n".join(f"{n},{cell}" for n, cell in enumerate(cells)))
    assert table.values["a"] == [*map(float, cells)]
    assert "check that it is whole" in table.notes


def test_a_last_row_may_end_with_the_users_mark(read):
    rows = [f"{n},{n},1.50" for n in range(6)]
    table = read("\n".join(["time,a,b", *rows, "6,6,-200"]), missing=("-200",))
    assert table.values["a"] == [*range(7)]
