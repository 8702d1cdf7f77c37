import io
import json
import zipfile

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import rbnb
from rbnb.formats.arrays import npz_reader
from rbnb.formats.arrays.npz_reader import NpzRecording
from rbnb.formats.save import ExportOptions, save
from rbnb.model.series import cut, timing_of
from rbnb.model.timing import Timing

TIMES = np.arange(3).astype("M8[s]")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "out.npz"


def read(path):
    """The times in nanoseconds and the values, by channel."""
    found = {}
    for frame in NpzRecording(path).frames():
        for name, series in frame.items():
            times, values = found.setdefault(name, ([], []))
            times += series.times.tolist()
            values += series.values.tolist()
    return found


def contents(channels):
    return {name: (each.times.tolist(), each.values.tolist()) for name, each in channels.items()}


def edit(path, **changes):
    with np.load(path) as file:
        arrays = dict(file) | changes
    np.savez(path, **{key: each for key, each in arrays.items() if each is not None})


def test_numpy_opens_it_without_pickles(window, path):
    xy = np.arange(4, dtype="i2").reshape(2, 2)
    window(xy=([1, 2], xy), note=([3], ["温"]), raw=([1, 2], [b"ab", b"\0"])).save(path)
    with np.load(path) as file:
        np.testing.assert_array_equal(file["xy"], xy, strict=True)
        np.testing.assert_array_equal(file["xy.times"], TIMES[1:].astype("M8[ns]"), strict=True)
        assert file["note"].tolist() == ["温"]
        assert (file["raw"].tobytes(), file["raw.offsets"].tolist()) == (b"ab\0", [0, 2, 3])
        assert json.loads(file["metadata"].item())["channels"]["raw"]["dtype"] == "blob"


@pytest.mark.parametrize("texts", [["a", "b\0"], ["é" * 5000, *[""] * 2000]], ids=["zero", "long"])
def test_text_that_padding_would_change_or_swell_has_offsets(window, path, texts):
    channels = window(note=(range(len(texts)), texts))
    channels.save(path)
    with np.load(path) as file:
        assert file["note"].tobytes() == "".join(texts).encode()
    assert read(path) == contents(channels)


def test_names_neither_collide_nor_lead_out_of_a_folder(window, path):
    names = ["a", "a.times", "a%2Etimes", "a.npy", "metadata", "../up", "b\\c"]
    channels = window(**{name: ([place], [place]) for place, name in enumerate(names)})
    channels.save(path)
    assert read(path) == contents(channels)
    with zipfile.ZipFile(path) as file:
        assert not any(".." in name.split("/") or "\\" in name for name in file.namelist())


def test_a_run_that_came_in_chunks_is_listed_once(path):
    channels = rbnb.ChannelMap()
    channels.put("mic", np.arange(90), rate=44_100, time=7)
    save([{"mic": cut(channels["mic"], at, at + 30)} for at in (0, 30, 60)], path, ExportOptions())
    with np.load(path) as file:
        assert file["mic.runs"].tolist() == [(0, 90, 7 * 10**9, 0, 44_100, 1)]


def test_edited_times_count_and_the_runs_no_longer_do(path):
    channels = rbnb.ChannelMap()
    channels.put("mic", [1, 2, 3], rate=2, time=0)
    channels.save(path)
    edit(path, **{"mic.times": TIMES})
    assert read(path) == {"mic": ([0, 10**9, 2 * 10**9], [1, 2, 3])}


@settings(max_examples=25)
@given(st.lists(st.lists(st.integers(0, 9), min_size=1, max_size=20), min_size=1, max_size=3))
def test_small_frames_give_every_sample_once(tmp_path, seconds):
    channels = rbnb.ChannelMap()
    for place, each in enumerate(seconds):
        values = ["x" * n for n in each] if place == 1 else np.arange(len(each))
        channels.put(f"c{place}", values, times=np.sort(each).astype("M8[s]"))
    channels.put("mic", np.arange(25), rate=3, time=0)
    channels.save(path := tmp_path / "out.npz")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(npz_reader, "FRAME_BYTES", 100)
        patch.setattr(npz_reader, "_MIN_BUDGET", 20)
        assert read(path) == contents(channels)
        parts = [timing_of(each["mic"]) for each in NpzRecording(path).frames() if "mic" in each]
    assert len(parts) > 1 and len(Timing.join(parts).segments) == 1


@settings(max_examples=25)
@given(st.lists(st.integers(0, 9), min_size=1, max_size=30))
def test_times_in_any_order_are_sorted(tmp_path, seconds):
    path, times, places = tmp_path / "out.npz", np.array(seconds, "M8[s]"), range(len(seconds))
    steps = np.sign(np.diff(seconds))
    order = sorted(places[::-1] if steps.sum() < 0 else places, key=seconds.__getitem__)
    due = [seconds[at] * 10**9 for at in order]
    channels = rbnb.ChannelMap()
    channels.put("raw", [b"x" * at for at in places], times=np.sort(times))
    channels.put("mic", [1, 2, 3], rate=2, time=0)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(npz_reader, "FRAME_BYTES", 100)
        patch.setattr(npz_reader, "_MIN_BUDGET", 20)
        patch.setattr("rbnb.formats.tables.row_buffer._MAX_MEMORY_BYTES", 1000)
        np.savez(path, t=times, xy=[[at, -at] for at in places], note=[*map(str, places)])
        assert read(path) == {
            "xy": (due, [[at, -at] for at in order]),
            "note": (due, [*map(str, order)]),
        }
        channels.save(path)
        edit(path, **{"raw.times": times})
        assert read(path) == contents(channels) | {"raw": (due, [b"x" * at for at in order])}


def test_another_programs_file_needs_one_array_of_times(path):
    np.savez_compressed(path, when=TIMES, x=np.arange(3, dtype=">i4"), note=["a", "", "c"])
    times = [0, 10**9, 2 * 10**9]
    assert read(path) == {"x": (times, [0, 1, 2]), "note": (times, ["a", "", "c"])}


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"x": [1, 2, 3]}, "has no arrays of datetime64"),
        ({"t": TIMES}, "it has no samples"),
        ({"t": TIMES, "x": [1, 2]}, "'x' does not have one sample for each of 3 times"),
        ({"t": np.array([2, 1, "NaT"], "M8[s]"), "x": [1, 2, 3]}, "NaT"),
        ({"t": TIMES, "x": [None] * 3}, "pickled objects"),
        ({"t": TIMES, "x": np.ones((2, 3)).T}, "stored by column"),
        ({"t": TIMES, "x": np.full(3, -1, "i4").view("U1")}, "is not Unicode"),
        ({"t": TIMES, "x*": [1, 2, 3]}, "may not hold '\\*'"),
    ],
)
def test_a_file_of_unclear_meaning_is_refused(path, arrays, message):
    np.savez(path, **arrays)
    with pytest.raises(rbnb.Error, match=f"out.npz: .*{message}"):
        read(path)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"raw.times": None}, "lacks the array 'raw.times'"),
        ({"raw.offsets": [0, 9]}, "do not fit its bytes"),
        ({"metadata": '{"rbnb": 2}'}, "has version 2"),
        ({"metadata": '{"rbnb": ' + "[" * 100_000}, "cannot be read as an NPZ file"),
        ({"raw": np.zeros((2, 2), "u1")}, "the bytes of 'raw' are not a list"),
    ],
)
def test_an_export_that_was_spoilt_is_refused(window, path, changes, message):
    window(raw=([1], [b"ab"])).save(path)
    edit(path, **changes)
    with pytest.raises(rbnb.Error, match=message):
        read(path)


@pytest.mark.parametrize(
    "damage", [lambda data: data[:-30], lambda data: data.replace(b"sample", b"simple")]
)
def test_a_damaged_file_is_refused(window, path, damage):
    window(raw=([1], [bytes(20_000) + b"sample"])).save(path)
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(rbnb.Error, match="cannot be read as an NPZ file"):
        read(path)


def npy_of(shape, descr="'<f8'"):
    header = f"{{'descr': {descr}, 'fortran_order': False, 'shape': {shape}}}".encode()
    return b"\x93NUMPY\1\0" + len(header).to_bytes(2, "little") + header + bytes(100)


def save_beside_times(path, member, compression=zipfile.ZIP_DEFLATED):
    np.save(times := io.BytesIO(), TIMES)
    with zipfile.ZipFile(path, "w", compression) as archive:
        archive.writestr("t.npy", times.getvalue())
        archive.writestr("x.npy", member)


@pytest.mark.parametrize(
    ("member", "message"),
    [
        (npy_of((3, -1)), r"cannot have the shape \(3, -1\)"),
        (npy_of((3, -2, -2)), "cannot have the shape"),
        (npy_of((3, True)), "cannot have the shape"),
        (npy_of((3, 0, 10**30)), "cannot have the shape"),
        (npy_of((3, 10**6)), "is cut off"),
        (npy_of("(3,"), "header of the array 'x' is damaged"),
        (npy_of("{[]: 1}"), "header of the array 'x' is damaged"),
        (npy_of((3,), "()"), "header of the array 'x' is damaged"),
        (b"\x93NUMPY\2\0\xff\xff\xff\x7f", "header of the array 'x' is damaged"),
    ],
    ids=range(9),
)
def test_a_header_that_no_array_can_have_is_refused(path, member, message):
    save_beside_times(path, member)
    with pytest.raises(rbnb.InvalidArgument, match=message):
        read(path)


def test_what_would_unpack_without_a_bound_is_refused_unread(path, monkeypatch):
    save_beside_times(path, npy_of((3,)), zipfile.ZIP_BZIP2)
    with pytest.raises(rbnb.InvalidArgument, match="not compressed as numpy does it"):
        NpzRecording(path)
    monkeypatch.setattr("rbnb.model.channel.MAX_FRAME_BYTES", 1 << 20)
    np.savez_compressed(path, t=TIMES, x=np.zeros(3, "S2000000"))
    with pytest.raises(rbnb.InvalidArgument, match="over the limit"):
        NpzRecording(path)
