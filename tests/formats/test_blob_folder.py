import os
import stat

import pytest

import rbnb
from rbnb.formats.blob_folder import FolderRecording
from rbnb.formats.save import ExportOptions, save

JPEG = b"\xff\xd8\xff\xe0"
HEADER = "time,channel,file\n"


def files(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def read(folder):
    return [
        (name, time // 10**9, blob)
        for frame in FolderRecording(folder).frames()
        for name, series in frame.items()
        for time, blob in zip(series.times.tolist(), series.values, strict=True)
    ]


def test_each_blob_is_a_file_and_the_index_is_in_time_order(window, tmp_path):
    window(cam=([1, 3, 3], [JPEG, JPEG + b"1", JPEG + b"2"]), raw=([2], [b""])).save(tmp_path)
    assert (tmp_path / "index.csv").read_text().splitlines() == [
        "time,channel,file",
        "1970-01-01T00:00:01.000000000Z,cam,cam_19700101T000001.000000000Z.jpg",
        "1970-01-01T00:00:02.000000000Z,raw,raw_19700101T000002.000000000Z.bin",
        "1970-01-01T00:00:03.000000000Z,cam,cam_19700101T000003.000000000Z.jpg",
        "1970-01-01T00:00:03.000000000Z,cam,cam_19700101T000003.000000000Z_001.jpg",
    ]
    assert len(files(tmp_path)) == 6
    assert files(tmp_path)["cam_19700101T000003.000000000Z_001.jpg"] == JPEG + b"2"


def test_every_file_is_synced_before_the_folder_appears(window, tmp_path, monkeypatch):
    def fsync(file, real=os.fsync):
        if stat.S_ISREG((status := os.fstat(file)).st_mode):
            assert not out.exists()
            synced.add((status.st_ino, status.st_size))
        real(file)

    out, synced = tmp_path / "out", set()
    monkeypatch.setattr(os, "fsync", fsync)
    window(cam=([1, 2], [JPEG, JPEG])).save(out)
    assert synced == {(each.stat().st_ino, each.stat().st_size) for each in out.iterdir()}
    assert len(synced) == 4


def test_names_that_a_file_system_would_confuse_or_refuse(window, tmp_path):
    names = ["cam", "CAM", "a/b", "a b", "../up", "=sum", "温" * 80]
    window(**{name: ([1], [name.encode()]) for name in names}).save(tmp_path / "out")
    assert len({name.lower() for name in files(tmp_path / "out")}) == len(names) + 2
    assert ",'=sum," in (tmp_path / "out/index.csv").read_text("utf-8")
    assert read(tmp_path / "out") == [(name, 1, name.encode()) for name in names]


@pytest.mark.parametrize("name", ["index.csv", "cam_19700101T000002.000000000Z.jpg"])
def test_no_file_is_overwritten(window, tmp_path, name):
    (tmp_path / name).write_text("old")
    with pytest.raises(rbnb.Error, match=f"{name} exists"):
        window(cam=([1, 2], [JPEG, JPEG])).save(tmp_path)
    assert files(tmp_path) == {name: b"old"}


@pytest.mark.parametrize("name", ["", "new"])
def test_a_failure_midway_leaves_nothing(window, tmp_path, name):
    def chunks():
        yield window(cam=([1], [JPEG]))
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        save(chunks(), tmp_path / name, ExportOptions())
    assert files(tmp_path) == {}


def test_numbers_are_not_left_out_in_silence(window, tmp_path):
    with pytest.raises(rbnb.Error, match="'gain' holds float64, and a folder only blobs"):
        window(cam=([1], [JPEG]), gain=([1], [2.5])).save(tmp_path)
    assert files(tmp_path) == {}


def test_an_index_of_the_users_own(tmp_path):
    (tmp_path / "a.png").write_bytes(b"a")
    (tmp_path / "index.csv").write_text("file,time,channel\na.png,1970-01-01T00:00:05Z,cam\n,,\n")
    assert read(tmp_path) == [("cam", 5, b"a")]
    assert next(FolderRecording(tmp_path).frames())["cam"].mime == "image/png"


def test_an_index_may_be_in_any_order(tmp_path):
    for name in "ab":
        (tmp_path / name).write_text(name)
    rows = "1970-01-01T00:00:02Z,cam,a\n1970-01-01T00:00:01Z,cam,b"
    (tmp_path / "index.csv").write_text(HEADER + rows)
    assert read(tmp_path) == [("cam", 1, b"b"), ("cam", 2, b"a")]


@pytest.mark.parametrize(
    ("index", "message"),
    [
        ("time,file\n", "needs the columns time, channel and file"),
        (HEADER, "lists no files"),
        (
            HEADER + "1970-01-01T00:00:01Z,cam,gone.png",
            "line 2: 'gone.png' is not a file in the folder",
        ),
        (HEADER + "1970-01-01T00:00:01Z,cam,../outside.png", "is not a file in the folder"),
        (HEADER + "2025-03-01T12:00,cam,a.png", "line 2: .*zone"),
        (HEADER + "1970-01-01T00:00:01Z,cam*,a.png", "line 2: .*may not hold"),
    ],
)
def test_a_bad_index_is_refused_with_its_line(tmp_path, index, message):
    (folder := tmp_path / "in").mkdir()
    (folder / "a.png").touch()
    (tmp_path / "outside.png").touch()
    (folder / "index.csv").write_text(index)
    with pytest.raises(rbnb.Error, match=message):
        FolderRecording(folder)
