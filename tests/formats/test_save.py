import csv
import os

import numpy as np
import pytest
import soundfile

import rbnb
from tests.processes import WINDOWS

PCM = np.array([1, -2, 3], np.int16)


def cells(path):
    with path.open(encoding="utf-8", newline="") as file:
        return [row[1:] for row in csv.reader(file)]


def sound(rate=8000, **channels):
    result = rbnb.ChannelMap()
    for name, values in channels.items():
        result.put(name, values, rate=rate, time=0)
    return result


def test_csv_has_a_row_for_each_time_and_a_column_for_each_element(window, tmp_path):
    window(a=([1, 1], np.array([[1, 2], [3, 4]])), b=([2], [b"\0\1"])).save(tmp_path / "out.CSV")
    assert (tmp_path / "out.CSV").read_text().splitlines() == [
        "time,a[0],a[1],b",
        "1970-01-01T00:00:01.000000000Z,1,2,",
        "1970-01-01T00:00:01.000000000Z,3,4,",
        "1970-01-01T00:00:02.000000000Z,,,AAE=",
    ]


@pytest.mark.parametrize("text", ["=1+1", "+1", "-1", "@A1", " =1", "\t=1", "\r=1"])
def test_a_formula_stays_text(window, tmp_path, text):
    window(**{"=name": ([1], [text])}).save(tmp_path / "out.csv")
    assert cells(tmp_path / "out.csv") == [["'=name"], [f"'{text}"]]


def test_a_negative_number_stays_a_number(window, tmp_path):
    window(a=([1], [-1.5])).save(tmp_path / "out.csv")
    assert cells(tmp_path / "out.csv") == [["a"], ["-1.5"]]


def test_an_empty_map_gives_a_header(tmp_path):
    rbnb.ChannelMap().save(tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_text() == "time\n"


def test_channels_of_one_timing_make_one_wav(tmp_path):
    sound(left=PCM, right=-PCM).save(str(tmp_path / "out.wav"))
    samples, rate = soundfile.read(tmp_path / "out.wav", dtype="int16")
    assert (samples.tolist(), rate) == ([[1, -1], [-2, 2], [3, -3]], 8000)


def test_wav_warns_that_it_closes_gaps(source, sink, tmp_path):
    source.flush({"mic": PCM}, rate=8000, time=0)
    source.flush({"mic": PCM}, rate=8000, time=5)
    source.sync()
    with pytest.warns(rbnb.DataWarning, match="1 in all, the first ending at 1970-01-01T00:00:05Z"):
        sink.request("lab/mic", last=10).save(tmp_path / "out.wav")
    assert soundfile.read(tmp_path / "out.wav", dtype="int16")[0].tolist() == [1, -2, 3] * 2


@pytest.mark.parametrize(
    ("channels", "name", "message"),
    [
        (sound(a=PCM), "out.mp3", "end it in .csv or .wav"),
        (sound(), "out.wav", "no samples"),
        (sound(a=PCM.astype(np.int64)), "out.wav", "'a' has dtype int64"),
        (sound(a=PCM, rate=0.5), "out.wav", "the rate 0.5"),
        (sound(a=PCM, b=PCM[:2]), "out.wav", "differ in their times or dtype"),
        (sound(a=np.zeros((1, 2000), np.int16)), "out.wav", "cannot write 'a' as WAV"),
    ],
)
def test_a_refusal_leaves_the_old_file_and_no_other(tmp_path, channels, name, message):
    (tmp_path / name).write_text("old")
    with pytest.raises(rbnb.Error, match=message):
        channels.save(tmp_path / name)
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {name: "old"}


def test_wav_needs_a_rate(window, tmp_path):
    with pytest.raises(rbnb.Error, match="no one rate, and WAV needs a whole one: use CSV"):
        window(a=([1, 2, 3], PCM)).save(tmp_path / "out.wav")


def test_a_missing_folder_is_reported_under_the_given_name(tmp_path):
    with pytest.raises(FileNotFoundError) as caught:
        sound(a=PCM).save(tmp_path / "missing" / "out.wav")
    assert caught.value.filename == str(tmp_path / "missing" / "out.wav")


@pytest.mark.skipif(WINDOWS, reason="its files have no such modes")
@pytest.mark.parametrize("name", ["out.csv", "out.wav"])
def test_a_private_file_stays_private_when_it_is_replaced(tmp_path, name):
    (path := tmp_path / name).touch(0o600)
    channels = rbnb.ChannelMap()
    channels.put("mic", np.zeros(10, np.int16), rate=8000, time=0)
    channels.save(path)
    assert path.stat().st_size and path.stat().st_mode & 0o777 == 0o600


@pytest.mark.skipif(WINDOWS, reason="it cannot sync a folder")
@pytest.mark.parametrize(("name", "last"), [("out.npz", "out.npz"), ("out/", "out/index.csv")])
def test_the_name_of_an_export_is_synced_too(window, tmp_path, monkeypatch, name, last):
    synced, fsync = set(), os.fsync

    def record(file):
        fsync(file)
        if (tmp_path / last).exists():
            synced.add(os.fstat(file).st_ino)

    monkeypatch.setattr(os, "fsync", record)
    window(cam=([1], [b"picture"])).save(f"{tmp_path}/{name}")
    assert {tmp_path.stat().st_ino, (tmp_path / last).parent.stat().st_ino} <= synced
