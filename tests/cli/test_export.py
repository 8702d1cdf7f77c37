import io
import json
import os
import subprocess
from pathlib import Path

import numpy as np
import pandas
import pyarrow.parquet as pq
import pytest
import soundfile

import rbnb
from rbnb.formats.table_writers import csv_writer
from rbnb.model.channel import NUMBER_DTYPES
from tests.processes import RBNB, environment, terminate, until

NOON = np.datetime64("2025-03-01T12:00:00", "ns")
TICKS = NOON + np.array([0, 1, 1, 10**9 + 7], "m8[ns]")
SECOND = np.timedelta64(1, "s")
PCM = np.array([1, -2, 3], np.int16)


def extremes(dtype):
    if dtype.kind in "iu":
        return np.array([np.iinfo(dtype).min, np.iinfo(dtype).max, 1], dtype)
    if dtype.kind == "f":
        return np.array([0.1, np.nan, -np.inf, np.finfo(dtype).smallest_subnormal], dtype)
    return np.array([0.1 - 2j, np.nan] if dtype.kind == "c" else [True, False], dtype)


def held(sink, source="lab"):
    window = sink.request(f"{source}/**", reference="oldest", duration="inf")
    return {name.partition("/")[2]: series for name, series in window.items()}


def in_full(channels):
    return {
        name: (
            *(each.dtype, repr(each.values.tolist()), each.times.tolist(), each.runs),
            *(each.unit, each.description, each.mime, each.attributes),
        )
        for name, each in channels.items()
    }


def left_over():
    return sorted(set(os.listdir()) - {"data"})  # noqa: PTH208


@pytest.fixture
def mic(source):
    source.register("mic", unit="Pa")
    source.flush({"mic": PCM}, rate=8000, time=NOON + np.timedelta64(1, "ns"))
    source.sync()


@pytest.mark.parametrize("name", ["out.npz", "out.parquet"])
def test_everything_comes_back(cli, source, sink, name):
    channels = {name: extremes(dtype) for name, dtype in NUMBER_DTYPES.items()}
    channels |= {
        "grid": np.arange(12, dtype="i2").reshape(2, 2, 3),
        "iq/pair": np.full((3, 2), 1j, "c8"),
        "temp [°C]": np.full((4, 1), np.nan),
        "time": ["", "'=1", "007", ' "a",\r\n温\0'],
        "cam": [b"", b"\xff\0"],
    }
    source.register("cam", mime="image/png", description="in the bow", attributes={"gain": [1]})
    source.register("mic", unit="Pa")
    for channel, values in channels.items():
        source.flush({channel: values}, times=TICKS[: len(values)])
    for start in (NOON, NOON + 7 * SECOND):
        source.flush({"mic": np.arange(20_000, dtype="f4")}, rate=44_100, time=start)
    source.sync()
    assert cli("export", "lab", "-o", name)[::2] == (0, "")
    assert cli("import", name, "--source", "copy")[::2] == (0, "")
    assert in_full(held(sink, "copy")) == in_full(held(sink))


@pytest.mark.parametrize("name", ["out.csv", "out.jsonl"])
def test_values_and_times_come_back_from_text(cli, source, sink, name):
    channels = {name: extremes(each) for name, each in NUMBER_DTYPES.items() if each.kind != "c"}
    channels["note"] = ["=1+1", ' "a",\r\nb ', "a;=1", "温\u2028"]
    if name.endswith("jsonl"):
        channels["grid"] = np.array([[[0.5, np.nan]], [[np.inf, 1]]])
    for channel, values in channels.items():
        source.flush({channel: values}, times=TICKS[: len(values)])
    source.close()
    before = held(sink)
    assert cli("export", "lab", "-o", name)[::2] == (0, "")
    assert cli("ring", "delete", "lab", "--yes").status == 0
    assert cli("import", name, "--source", "lab").status == 0
    after = held(sink)
    assert after.keys() == before.keys()
    for channel, series in before.items():
        values = after[channel].values.astype(series.values.dtype)
        np.testing.assert_array_equal(values, series.values, channel, strict=True)
        np.testing.assert_array_equal(after[channel].times, series.times, channel)


def test_blobs_come_back_from_a_folder(cli, source, sink):
    source.register("cam", mime="image/png", description="in the bow")
    source.flush({"cam": [b"a", b"", bytes(300_000), b"d"], "raw": [b"\0"] * 4}, times=TICKS)
    source.sync()
    assert cli("export", "lab", "-o", "out/").lines == ["Wrote 8 samples of 2 channels to out/."]
    assert Path("out/lab_cam_20250301T120001.000000007Z.png").read_bytes() == b"d"
    assert cli("import", "out", "--source", "copy").status == 0
    assert in_full(held(sink, "copy")) == in_full(held(sink))


def test_files_open_in_pandas_numpy_and_soundfile(cli, sink, mic):
    for kind in ("csv", "jsonl", "parquet", "npz", "wav", "flac"):
        assert cli("export", "lab", "-o", f"out.{kind}")[::2] == (0, "")
    times = held(sink)["mic"].times.tolist()
    for table in (
        pandas.read_csv("out.csv"),
        pandas.read_json("out.jsonl", lines=True),
        pandas.read_parquet("out.parquet"),
    ):
        assert pandas.to_datetime(table["time"]).astype("int64").tolist() == times
        assert table["lab/mic"].tolist() == PCM.tolist()
    assert pq.read_schema("out.parquet").field("lab/mic").metadata[b"unit"] == b"Pa"
    with np.load("out.npz") as file:
        assert (file["lab/mic.times"].tolist(), file["lab/mic.unit"]) == (times, "Pa")
    for name in ("out.wav", "out.flac"):
        with soundfile.SoundFile(name) as file:
            assert (file.read(dtype="int16").tolist(), file.comment) == (PCM.tolist(), "unit: Pa")


def test_a_row_of_units_comes_back(cli, source, sink):
    source.register("a", unit="°C")
    source.flush({"a": 1.5, "b": 2.5}, time=NOON)
    source.sync()
    cli("export", "lab", "--units", "-o", "out.csv")
    assert Path("out.csv").read_text("utf-8").splitlines()[:2] == ["time,lab/a,lab/b", "UTC,°C,"]
    assert cli("import", "out.csv", "--source", "copy").status == 0
    assert [each.unit for each in held(sink, "copy").values()] == ["°C", None]


def test_no_cell_is_a_formula(cli, source):
    source.register("a", unit="=unit")
    source.flush({"a": "@A1", "b": "x;=1", "c": "x\t+1", "d": b"\xfb"}, time=NOON)
    source.sync()
    assert cli("export", "lab", "--units").lines[1:] == [
        "UTC,'=unit,,,",
        """2025-03-01T12:00:00.000000000Z,'@A1,"x;=1","x\t+1",'+w==""",
    ]


def test_json_lines_are_strict_json(cli, source):
    source.flush({"n": np.int64(2**53 + 1), "x": np.array([np.nan, np.inf]), "s": "=1"}, time=0)
    source.flush({"raw": b"\0"}, time=1)
    source.sync()
    first, second = map(json.loads, cli("export", "lab", "--format", "jsonl").lines)
    assert list(first.values())[1:] == [str(2**53 + 1), [None, "Infinity"], "=1"]
    assert second == {"time": "1970-01-01T00:00:01.000000000Z", "lab/raw": "AA=="}


@pytest.mark.parametrize(
    ("kind", "read"),
    [
        ("npz", lambda file: np.load(file)["lab/mic"]),
        ("parquet", lambda file: pq.read_table(file)["lab/mic"].to_numpy()),
        ("flac", lambda file: soundfile.read(file, dtype="int16")[0]),
    ],
)
def test_a_pipe_takes_binary_formats(server, mic, kind, read):
    command = [*RBNB, "export", "lab", "--format", kind]
    data = subprocess.check_output(command, env=environment(server.address), timeout=90)
    assert read(io.BytesIO(data)).tolist() == PCM.tolist()


def test_only_a_window_that_has_partly_expired_is_reported(cli, server, sink):
    with rbnb.Source("lab", server, archive=1) as source:
        source.flush({"mic": PCM}, rate=1, time=NOON)
        source.flush({"mic": PCM}, rate=1)
    for window in (["--last", "1h"], ["--start", 0], ["--end", "2026-01-01T00:00Z"]):
        assert cli("export", "lab", *window, "-o", "out.npz") == (
            0,
            "Wrote 3 samples of 1 channel to out.npz.\n",
            "rbnb: warning: part of the window has expired: the export lacks samples of"
            " 'lab/mic'\n",
        )
    for window in ([], ["--last", "3s"], ["--start", "2025-03-01T12:00:03Z"]):
        assert cli("export", "lab", *window, "-o", "out.wav")[::2] == (0, "")
    with pytest.warns(rbnb.DataWarning, match="part of the window has expired"):
        sink.request("lab/mic", last="1h").save("out.parquet")


def test_a_ring_that_overtakes_the_export_leaves_no_file(cli, server, monkeypatch):
    header = csv_writer.csv_header

    def overtake(*arguments):
        source.flush({"cam": b""})
        source.sync()
        assert cli("ring", "resize", "lab", "--archive", 1, "--cache", 1, "--yes").status == 0
        return header(*arguments)

    with rbnb.Source("lab", server) as source:
        for _ in range(64):  # more than the link holds on its way
            source.flush({"cam": bytes(1 << 20)})
        source.sync()
        monkeypatch.setattr(csv_writer, "csv_header", overtake)
        assert "dropped samples of 'lab/cam'" in cli("export", "lab", "-o", "out.csv").error
    assert left_over() == []


def test_an_export_that_is_stopped_leaves_the_old_file(cli, server, source):
    source.flush({"x": np.full(1_000_000, 0.1j, "c8")}, rate=8000, time=NOON)  # slow to spell
    source.sync()
    Path("out.csv").write_text("old")
    command = [*RBNB, "export", "lab", "-o", "out.csv"]
    with subprocess.Popen(command, env=environment(server.address)) as process:
        until(lambda: len(left_over()) > 1)
        terminate(process)
    assert (process.returncode, left_over()) == (143, ["out.csv"])
    assert Path("out.csv").read_text() == "old"


def test_a_refusal_names_its_cause_and_writes_nothing(cli, mic):
    for line, message in {
        "lab -o out.xlsx": "cannot tell a format from 'out.xlsx'",
        "lab -o gone/out.npz": f"{Path('gone/out.npz')}: No such file or directory",
        "lab -o out/": "'lab/mic' holds int16, and a folder only blobs",
        "lab -o out/ --format csv": "out/ is a folder",
        "lab --format folder": "give -o DIR/",
        "lab -o out.csv --gaps fill": "csv keeps every time",
        "lab -o out.jsonl --units": "a row of units is for csv",
        "lab -o out.wav --end 0": "no samples to write as WAV",
        "lab/mic lab/mix -o out.csv": "'lab/mix'",
        "lab/x* -o out.csv": "no channel matches 'lab/x*'",
    }.items():
        assert message in cli("export", *line.split()).error
    assert left_over() == []
