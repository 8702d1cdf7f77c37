"""`Sink.request` and `Sink.request_chunks`."""

import math
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np
import pytest

import rbnb
from tests.processes import until
from tools.administration import clear_ring, delete_ring

INF = math.inf


def write(server, **limits):
    """`x` is its own time in seconds: 0, 2, 4, 4, 6, 8, 20. `y` ends earlier."""
    with rbnb.Source("lab", server, **limits) as source:
        source.flush({"x": [0, 2], "y": [0, 2]}, rate=0.5, time=0)
        source.flush({"x": [4, 4, 6]}, times=[4, 4, 6])
        source.flush({"x": 8, "y": 8}, time=8)
        source.flush({"x": 20}, time=20)


@pytest.mark.parametrize(
    ("window", "x", "y"),
    [
        ({}, [20], [8]),
        ({"start": 2, "duration": 4}, [2, 4, 4], [2]),
        ({"start": 2, "end": 6}, [2, 4, 4], [2]),
        ({"end": 6, "duration": 4}, [2, 4, 4], [2]),
        ({"end": 4}, [0, 2], [0, 2]),
        ({"start": 4, "end": 4}, [], []),
        ({"start": 5}, [4], [2]),
        ({"start": -1}, [], []),
        ({"start": 7, "duration": INF}, [8, 20], [8]),
        ({"last": "12s"}, [20], [0, 2, 8]),
        ({"reference": "newest", "offset": 6, "duration": 8}, [8], [0, 2]),
        ({"reference": "oldest", "offset": 1, "duration": 3}, [2], [2]),
        ({"reference": "aligned", "last": 13}, [8, 20], [8]),
        ({"reference": "after", "start": 6, "duration": INF}, [8, 20], [8]),
        ({"reference": "after", "start": 8}, [20], []),
        ({"reference": "modified", "start": 8, "duration": 15}, [6, 8, 20], []),
        ({"reference": "next", "start": 2, "duration": 3}, [4, 4, 6], [8]),
        ({"reference": "previous", "start": 8, "duration": 3}, [4, 4, 6], [0, 2]),
    ],
)
def test_windows(server, sink, window, x, y):
    write(server)
    answer = sink.request(["lab/x", "lab/y"], **window)
    assert [series.values.tolist() for series in answer.values()] == [x, y]
    assert not any(series.truncated for series in answer.values())


@pytest.mark.parametrize(
    ("window", "cause"),
    [
        ({"reference": "latest"}, "not one of"),
        ({"reference": "next"}, "needs a start"),
        ({"reference": "oldest", "start": 1}, "takes an offset"),
        ({"start": 1, "offset": 1}, "takes a start"),
        ({"start": 2, "end": 1}, "before start"),
        ({"start": 1, "end": 2, "duration": 1}, "not all three"),
        ({"start": 1, "last": 1}, "cannot be combined"),
        ({"duration": -1}, "duration -1 is negative"),
    ],
)
@pytest.mark.parametrize("server", ["alone"], indirect=True)  # the client refuses them
def test_windows_that_make_no_sense(sink, window, cause):
    with pytest.raises(ValueError, match=cause):
        sink.request("lab/x", **window)


def test_a_wrong_name_is_an_error_and_an_idle_pattern_is_not(server, sink):
    write(server)
    with pytest.raises(rbnb.NotFound, match="no channel 'lbb/x'; did you mean 'lab/x'"):
        sink.request(["lab/y", "lbb/x"])
    with pytest.raises(rbnb.NotFound):
        sink.request_chunks("lab/z")
    assert len(sink.request("lab/z*")) == 0


@pytest.mark.parametrize(
    ("window", "x", "truncated"),
    [
        ({"start": 0, "end": 5}, [], True),
        ({"start": 6, "end": 9}, [8], True),
        ({"start": 5}, [], True),
        ({"reference": "next", "start": 3}, [8], True),
        ({"reference": "previous", "start": 7}, [], True),
        ({"start": 7, "end": 9}, [8], False),
        ({"start": 9}, [8], False),
        ({"start": -9, "end": 0}, [], False),
    ],
)
def test_expired_does_not_look_like_nothing_happened(server, sink, recwarn, window, x, truncated):
    write(server, archive=2)
    server.restart()
    series = sink.request("lab/x", **window)["lab/x"]
    assert (series.values.tolist(), series.truncated) == (x, truncated)
    assert [each.filename for each in recwarn if each.category is rbnb.DataWarning] == (
        [__file__] * truncated
    )


def test_with_no_start_truncation_is_only_flagged(server, sink):
    write(server, archive=2)
    assert repr(sink.request("lab/x", last=60)["lab/x"]) == (
        "<Series 'lab/x': 2 x float64, 1970-01-01T00:00:08Z to 1970-01-01T00:00:20Z, truncated>"
    )


def test_a_window_of_a_run_has_the_times_of_the_whole(source, sink):
    sound = np.arange(200_000, dtype=np.int32)
    for number, part in enumerate(np.array_split(sound, 37)):
        source.flush({"mic": part}, rate=44_100, time=None if number else "2025-03-01T12:00:00Z")
    source.sync()
    whole = sink.request("lab/mic", last=INF)["lab/mic"]
    part = sink.request("lab/mic", start=whole.times[50_001], end=whole.times[150_003])["lab/mic"]
    np.testing.assert_array_equal(part.values, sound[50_001:150_003], strict=True)
    np.testing.assert_array_equal(part.times, whole.times[50_001:150_003])
    assert [(run.anchor, run.first) for run in part.runs] == [(whole.times[0], 50_001)]
    assert part.rate == 44_100
    assert part.values.flags.writeable


def test_wait_lets_the_window_fill(server, source, sink):
    with ThreadPoolExecutor() as pool:
        answer = pool.submit(sink.request, "lab/x", start=0, duration=4, wait=1000)
        until(lambda: server.for_sinks._server._hub.watchers)
        for first in (0, 2):
            source.flush({"x": [first, first + 1]}, rate=1, time=first)
            source.sync()
        assert answer.result(timeout=30)["lab/x"].values.tolist() == [0, 1, 2, 3]
    assert len(sink.request("lab/x", start=0, duration=9, wait=0.01)["lab/x"]) == 4
    with pytest.raises(rbnb.Timeout):
        sink.request("lab/x", start=0, duration=9, wait=1000, timeout=0.05)


@pytest.fixture
def large(source):
    """Far more than gRPC buffers."""
    for first in range(0, 10 << 20, 1 << 18):
        source.flush({"x": np.arange(first, first + (1 << 18))}, rate=10**6, time=first / 10**6)
    source.sync()
    return source


def test_chunks_are_bounded_and_their_window_is_fixed_at_the_call(large, sink):
    chunks = sink.request_chunks("lab/x", reference="oldest", duration=INF)
    large.flush({"x": np.array([-1])}, rate=10**6)
    large.sync()
    parts = [chunk["lab/x"].values for chunk in chunks]
    assert max(part.nbytes for part in parts) <= 2 << 20
    np.testing.assert_array_equal(np.concatenate(parts), np.arange(10 << 20))


@pytest.mark.parametrize("remove", [clear_ring, delete_ring])
def test_a_request_that_is_overtaken_fails_and_leaves_no_hole(server, large, sink, remove):
    large.close()
    chunks, seen = sink.request_chunks("lab/x", last=INF), 0
    remove(server, "lab")
    with suppress(rbnb.NotFound):
        sink.request("lab/x")  # so that a copy in a cluster has caught up
    with pytest.raises(rbnb.Overrun, match="'lab/x'"):
        for chunk in chunks:
            assert chunk["lab/x"].values[0] == seen
            seen += len(chunk["lab/x"])


def test_a_thousand_channels(server, source, sink):
    block = np.arange(1200 * 1000.0).reshape(1200, 1000)
    names = [f"c{number:03}" for number in range(1000)]
    for number, part in enumerate(np.split(block, 4)):
        source.flush(part, channels=names, times=np.arange(300) + 300 * number)
    source.close()
    server.restart()
    assert sink.request("lab/c777", start=7, end=9)["lab/c777"].values.tolist() == [7777, 8777]
    window = sink.request("lab/*", last=INF)
    np.testing.assert_array_equal(np.column_stack(list(window.values())), block)


def test_listings(server, source, sink):
    source.register("mic", unit="Pa")
    source.flush({"mic": np.zeros((4, 2), np.int16)}, rate=2, time=1)
    source.flush({"a/door": "open"}, time=9)
    source.sync()
    rbnb.Source("idle", server, archive="all", max_age="2h").close()

    idle, lab = sink.sources()
    assert (idle.archive, idle.max_bytes, idle.max_age) == ("all", None, 7200)
    assert (idle.connected, idle.oldest, lab.connected) == (False, None, True)
    assert (lab.frames, lab.bytes, lab.channels) == (range(2), 20, 2)
    assert (lab.oldest, lab.newest) == (np.datetime64(1, "s"), np.datetime64(9, "s"))
    assert [info.name for info in sink.sources("l*")] == ["lab"]
    assert [info.name for info in sink.channels("lab")] == ["lab/a/door", "lab/mic"]
    (mic,) = sink.channels("lab/*")
    assert (mic.dtype, mic.shape, mic.unit, mic.rate, mic.samples) == ("int16", (2,), "Pa", 2, 4)
