from pathlib import Path

import numpy as np
import pytest

import rbnb

NOON = np.datetime64("2025-03-01T12:00:00", "ns")
SECOND = np.timedelta64(1, "s")


def everything(sink):
    return sink.request("lab/**", reference="oldest", duration="inf")


def contents(sink):
    return {
        name: (series.dtype, series.times.tolist(), [*map(repr, series.values.tolist())])
        for name, series in everything(sink).items()
    }


def test_an_export_comes_back_with_the_same_samples_and_times(cli, server, sink):
    ticks = NOON + np.array([0, 1, 1, 10**9 + 7], "m8[ns]")
    with rbnb.Source("lab", server) as source:
        source.flush({"temp [°C]": [0.1 + 0.2, np.nan, -np.inf, 5e-324]}, times=ticks)
        source.flush({"count": np.array([2**63 - 1, -(2**63), 0])}, times=ticks[1:])
        source.flush({"a,b;c": [True, False]}, times=ticks[:2])
        source.flush({"=log": ["=1+1", "'=2", ' "a",\r\nb ', "\x1b[0m温"]}, times=ticks)
        source.flush({"wave": np.random.default_rng(1).normal(size=9000)}, rate=44_100, time=NOON)
    before = contents(sink)
    assert cli("export", "lab", "-o", "lab.csv").status == 0
    assert cli("ring", "delete", "lab", "--yes").status == 0
    assert cli("import", "lab.csv", "--source", "lab").status == 0
    assert contents(sink) == before


def test_export_writes_csv_to_stdout_by_default(cli, source):
    source.flush({"note": "@SUM(A1)", "temp": -1.5}, time=NOON)
    source.flush({"temp": 2}, time=NOON + SECOND)
    source.sync()
    assert cli("export", "lab").lines == [
        "time,lab/note,lab/temp",
        "2025-03-01T12:00:00.000000000Z,'@SUM(A1),-1.5",
        "2025-03-01T12:00:01.000000000Z,,2.0",
    ]


def test_export_says_that_a_window_is_empty(cli, source):
    source.flush({"temp": 1}, time=NOON)
    source.sync()
    assert cli("export", "lab", "--end", 0) == (
        0,
        "time,lab/temp\r\n",
        "The window has no samples.\n",
    )


@pytest.mark.parametrize("window", [["--last", "1h"], ["--start", "0"]])
def test_export_warns_of_an_expired_window(cli, server, window):
    with rbnb.Source("lab", server, archive=1) as source:
        source.flush({"n": 0}, time=NOON)
        source.flush({"n": 1}, time=NOON + SECOND)
    result = cli("export", "lab", *window)
    assert result.lines[1:] == ["2025-03-01T12:00:01.000000000Z,1.0"]
    assert result.err.startswith("rbnb: warning: part of the window has expired")


@pytest.mark.parametrize(
    ("text", "flags"),
    [
        ("time,a\n2025-03-01 13:00:00,1\n2025-03-01 13:00:01,2\n", "--timezone +01:00"),
        ("time,a\n2025-03-01 07:00:00,1\n2025-03-01 07:00:01,2\n", "--timezone -05:00"),
        ("a,clock\n1,1740830400\n2,1740830401\n", "--time clock"),
        ("time (ms),a\n0,1\n1000,2\n", "--start 2025-03-01T12:00Z"),
        ("a\n1\n2\n", "--rate 1 --start 2025-03-01T12:00Z"),
    ],
)
def test_options_say_what_the_times_are(cli, sink, text, flags):
    Path("in.csv").write_text(text)
    assert cli("import", "in.csv", "--source", "lab", *flags.split()).lines == [
        "lab/a: 2 x float64, 2025-03-01T12:00:00Z to 2025-03-01T12:00:01Z",
        "Samples: 2 new, 0 in the ring already.",
    ]
    series = everything(sink)["lab/a"]
    assert (series.values.tolist(), list(series.times)) == ([1, 2], [NOON, NOON + SECOND])


def test_a_long_file_at_a_rate_is_one_run(cli, sink):
    Path("in.csv").write_text("n\n" + "".join(f"{n}\n" for n in range(200_000)))
    assert cli("import", "in.csv", "--source", "lab", "--rate", "1/3").status == 0
    series = everything(sink)["lab/n"]
    assert len(sink.sources()[0].frames) > 1
    assert series.values.tolist() == list(range(200_000))
    assert len(series.runs) == 1 and (np.diff(series.times) == 3 * SECOND).all()


def test_a_fault_in_the_last_row_stores_nothing(cli, sink):
    rows = "".join(f"{n},{'x' * 1000}\n" for n in range(1000))
    Path("in.csv").write_text(f"time,a\n{rows}1000,late,again\n")
    error = cli("import", "in.csv", "--source", "lab").error
    assert error.startswith("in.csv, line 1002: the header names 2 columns, but this row has 3")
    assert sink.sources() == []


def test_an_interrupted_import_says_that_it_is_incomplete(cli, monkeypatch):
    def interrupt(*arguments, **options):
        raise KeyboardInterrupt

    Path("in.csv").write_text("time,a\n0,1\n")
    monkeypatch.setattr(rbnb.Source, "flush", interrupt)
    result = cli("import", "in.csv", "--source", "lab")
    assert result.status == 130
    assert "ring 'lab' may hold only the start of the file" in result.err
