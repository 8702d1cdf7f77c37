"""The quick ways through the client give what the general ones do."""

import copy
import math
import pickle
import tracemalloc

import numpy as np
import pytest

import rbnb
from rbnb.model.channel import MAX_FRAME_BYTES
from tests.oracle import nanoseconds
from tests.processes import until

SOUND = np.arange(8, dtype=np.int16).reshape(4, 2)


def outcome(source, data, **how):
    try:
        source.flush(data, **how)
    except rbnb.InvalidFrame as error:
        return str(error)


def stored(sink, name):
    found = sink.request(f"{name}/*", last=math.inf).values()
    return [(each.values.dtype, each.values.tolist(), nanoseconds(each)) for each in found]


def test_frames_that_go_on_with_a_run(server, sink):
    class General(dict):
        pass

    frames = [
        ({"a": SOUND, "b": SOUND[:, 0]}, 1000),
        ({"b": SOUND[::-1, 1], "a": np.asfortranarray(SOUND)}, 1000.0),
        ({"a": SOUND.astype(">i2"), "b": [1, 2, 3, 4]}, 1000),
        ({"a": SOUND[:0], "b": SOUND[:0, 0]}, 1000),
        ({"a": SOUND.T, "b": SOUND[:2, 0]}, 1000),
        ({"a": SOUND + 0.5}, 1000),
        ({"a": SOUND}, -1),
        ({"a": SOUND}, math.nan),
        ({"a": SOUND}, True),
        ({"b": np.array(1, np.int16)}, 1000),
        ({"b": np.ma.masked_less(SOUND[:, 0], 1)}, 1000),
        ({}, 1000),
        ({"a": SOUND, "b": SOUND[:3, 0]}, 1000),
        ({"a": SOUND, "b": SOUND[:, 0]}, 1000),
        ({"a": SOUND}, 1000),
    ]
    results = {}
    for kind in (dict, General):
        with rbnb.Source(kind.__name__, server) as source:
            source.flush(kind(frames[0][0]), rate=1000, time=5)
            refusals = [outcome(source, kind(data), rate=rate) for data, rate in frames]
        results[kind] = refusals, stored(sink, kind.__name__)
    assert results[dict] == results[General]
    assert sum(map(bool, results[dict][0])) == 7


def test_repeated_dicts_with_text_and_blobs(server, sink):
    class General(dict):
        pass

    usual = {"note": "é", "raw": b"ab", "n": 1, "z": 1j, "xy": np.arange(2.0), "on": [True, False]}
    changes = [
        {"note": ""},
        {"note": "\udc80"},
        {"note": b"ab"},
        {"raw": b""},
        {"raw": bytearray(b"cd")},
        {"raw": bytes(20 << 20)},
        {"raw": bytes(MAX_FRAME_BYTES)},
        {"n": 2**53 + 1},
        {"xy": np.ones(2, np.int8)},
        {"xy": np.ones(3)},
    ]
    frames = [each for change in changes for each in (usual, usual, usual, usual | change)]
    results = {}
    for kind in (dict, General):
        with rbnb.Source(kind.__name__, server) as source:
            refusals = [outcome(source, kind(data), time=at) for at, data in enumerate(frames)]
            refusals += [outcome(source, kind(usual), time=at) for at in (50, 51, 52, 51)]
        results[kind] = refusals, stored(sink, kind.__name__)
    assert results[dict] == results[General]
    assert [at for at, why in enumerate(results[dict][0]) if why] == [7, 11, 27, 31, 39, 43]


def test_repeated_blobs_fill_the_queue(server, sink):
    blobs = rbnb.Source("blobs", server, queue_bytes="1MiB", on_full="raise")
    with blobs, blobs._outbox.lock, pytest.raises(rbnb.QueueFull):  # the lock holds the sender
        for _ in range(12):
            blobs.flush({"x": bytes(100_000)})
    assert len(sink.request("blobs/x", last=math.inf)["blobs/x"].times) == 11


def test_a_buffer_may_be_filled_again_at_once(source, sink):
    buffer = np.zeros(4)
    for number in range(6):
        buffer[:] = number
        source.flush({"run": buffer}, rate=10**6)
    for number in range(6):
        buffer[:] = number
        source.flush({"row": buffer})
    source.sync()
    run, row = sink.request("lab/*", last=math.inf).values()
    assert run.values.tolist() == row.values.ravel().tolist() == np.arange(6).repeat(4).tolist()


@pytest.mark.parametrize(
    ("usual", "odd", "refused"),
    [
        ({"x": np.zeros(2)}, {"x": np.zeros((1, 2))}, True),
        ({"x": np.zeros(2)}, {"x": np.ones(2, np.int64)}, False),
        ({"x": np.zeros(2)}, {"x": np.ones(2, ">f8")}, False),
        ({"x": np.zeros(2)}, {"x": np.ones(2), "y": np.ones(2)}, False),
        ({"x": np.zeros(2)}, {"y": np.ones(2)}, False),
        ({"x": 0.0, "y": 0.0}, {"y": 1.0, "x": 2.0}, False),
        ({"x": 0.0, "y": 0.0}, {"x": True, "y": 1.0}, True),
        ({"x": 0.0, "y": 0.0}, {"x": 2**53 + 1, "y": 1.0}, True),
    ],
)
@pytest.mark.parametrize("server", ["alone"], indirect=True)  # the client picks the path
def test_a_frame_that_only_looks_like_the_last(source, sink, usual, odd, refused):
    for _ in range(3):
        source.flush(usual)
    assert bool(outcome(source, odd)) == refused
    source.sync()
    for name, value in (usual if refused else odd).items():
        assert np.array_equal(sink.request(f"lab/{name}")[f"lab/{name}"].values[0], value)


def test_received_maps_are_the_users_own(source, sink):
    stream = sink.subscribe("lab/*")
    for number in range(9):
        source.flush({"x": np.full(2, number)}, time=number)
        if number > 4:
            source.sync()
    until(
        lambda: stream._fetcher.inbox._deliveries and stream._fetcher.inbox._deliveries[-1].end == 9
    )
    first, second, third = next(stream), stream.get(), next(stream)
    rest = next(stream.batches())
    assert [each.frames for each in (first, third, rest)] == [range(1), range(2, 3), range(3, 9)]
    assert stream.get(timeout=0) is None
    for each in (second, rest):
        each["lab/x"].values[:] = -1
        assert (each["lab/x"].values == -1).all()
    assert third["lab/x"].values.tolist() == [[2, 2]]
    assert 5 not in third and "other/x" not in third and "lab/y" not in third

    for again in (pickle.loads(pickle.dumps(third)), copy.deepcopy(third)):
        assert nanoseconds(again["lab/x"]) == [2 * 10**9]
        again.put("y", 1)
        assert list(again) == ["lab/x", "y"]
    first.put("y", 1)
    assert (list(first), list(third)) == (["lab/x", "y"], ["lab/x"])


def test_a_series_that_is_kept_keeps_no_other_channels_samples(source, sink):
    for _ in range(10):
        source.flush({"image": bytes(1 << 20), "temp": 1.0})
    source.close()
    sink.request("lab/temp")  # so that a cluster has made its copy, which is in this process too
    tracemalloc.start()
    try:
        with sink.subscribe("lab/*", start="oldest") as stream:
            kept = [next(stream)["lab/temp"] for _ in range(10)]
        until(lambda: tracemalloc.get_traced_memory()[0] < 6 << 20)
    finally:
        tracemalloc.stop()
    assert all(len(series.times) == 1 for series in kept)


def test_a_value_that_cannot_be_read_is_refused_alike_on_the_short_path(source):
    for _ in range(3):
        source.flush({"x": memoryview(b"ab")})
    released = memoryview(b"ab")
    released.release()
    with pytest.raises(rbnb.InvalidFrame):
        source.flush({"x": released})
