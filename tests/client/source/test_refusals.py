"""What the server refuses costs only itself, and a source that loses its ring keeps its queue."""

import math
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import rbnb
from rbnb.model.channel import MAX_CHANNELS
from tests.client.stored import values
from tests.oracle import contents
from tests.processes import until

S = 10**9


@pytest.fixture
def offline(server, source):
    """Makes a source whose ring has a sample of `x` at 5 s, until `server.start()` offline."""
    source.flush({"x": 0}, time=5)
    source.close()
    server.stop()
    return lambda **options: rbnb.Source("lab", server, wait=False, **options)


@pytest.mark.parametrize(
    ("value", "second", "cause"),
    [("a", 6, "dtype float64, not text"), (1, 4, "goes back"), (1, 4 * 10**9, "ahead")],
)
def test_a_refused_frame_is_handed_back_and_the_others_are_stored(
    server, sink, offline, value, second, cause
):
    with offline() as lab:
        lab.flush({"y": 1})
        lab.flush({"x": value, "z": 9}, time=second)
        lab.flush({"y": 2})
        server.start()
        with pytest.raises(rbnb.InvalidFrame, match=f"{cause}.*1 frame was not") as caught:
            lab.sync()
        lab.flush({"x": 2}, time=7)
        lab.sync()
    assert (caught.value.unacknowledged, lab.refused) == (1, 1)
    for error in (caught.value, pickle.loads(pickle.dumps(caught.value))):
        (frame,) = error.frames
        assert contents(frame) == {"x": [(second * S, value)], "z": [(second * S, 9)]}
    assert (values(sink), values(sink, "lab/y")) == ([0, 2], [1, 2])


@pytest.mark.parametrize("first", [4, 4e9])
def test_one_bad_frame_before_many_good_ones(server, sink, offline, first):
    lab = offline()
    lab.flush({"x": -1}, time=first)
    for number in range(1, 50_001):
        lab.flush({"x": number})
    server.start()
    with pytest.raises(rbnb.InvalidFrame) as caught:
        lab.close()
    assert [each["lab/x"].values.tolist() for each in caught.value.frames] == [[-1]]
    assert values(sink) == list(range(50_001))


def test_frames_that_were_handed_back_can_be_flushed_elsewhere(server, sink, offline):
    lab = offline()
    for second in range(1, 9):
        lab.flush({"x": second}, time=second)
    server.start()
    with pytest.raises(rbnb.InvalidFrame, match="4 frames were not") as caught:
        lab.close()
    with rbnb.Source("late", server) as late:
        for frame in caught.value.frames:
            late.flush(frame)
    assert values(sink) == [0, 5, 6, 7, 8]
    assert contents(sink.request("late/x", last=math.inf)) == {
        "x": [(second * S, second) for second in range(1, 5)]
    }


def test_a_refusal_does_not_cost_the_frame_that_is_flushed_next(server, sink, offline, caplog):
    lab = offline()
    lab.flush({"x": 1}, time=4)
    server.start()
    until(lambda: lab.refused)
    lab.flush({"x": 2})
    assert "goes on, but the server refused a frame" in caplog.text
    with pytest.raises(rbnb.InvalidFrame):
        lab.close()
    assert values(sink) == [0, 2]


def test_frames_from_offline_take_the_types_that_the_ring_has(server, source, sink):
    source.flush({"x": np.int16(0), "y": np.float32(0)})
    source.close()
    server.stop()
    with rbnb.Source("lab", server, wait=False) as late:
        for number in range(1, 5000):
            late.flush({"x": number, "y": 0.1, "new": 0.1})
            if number == 77:
                late.flush({"x": 0.5, "y": 0.1, "new": 0.1})
        server.start()
        until(lambda: late.connected)
        late.flush({"x": 5000, "y": 0.1, "new": 0.1})
        with pytest.raises(rbnb.InvalidFrame, match=r"int16 cannot hold 0.5 .*1 frame was not"):
            late.sync()
    assert values(sink) == list(range(5001))
    assert [info.dtype for info in sink.channels()] == ["float64", "int16", "float32"]


@pytest.mark.slow
def test_a_frame_that_only_the_server_can_judge_is_searched_for(server, source, sink):
    source.flush({f"c{number}": 0.0 for number in range(MAX_CHANNELS - 1)} | {"x": 0.0})
    source.close()
    server.stop()
    lab = rbnb.Source("lab", server, wait=False)
    for number in range(1, 100):
        lab.flush({"x": number} if number not in (3, 70) else {"one too many": number})
    server.start()
    with pytest.raises(rbnb.InvalidFrame, match="2 frames were not") as caught:
        lab.close()
    assert [each["lab/one too many"].values[0] for each in caught.value.frames] == [3, 70]
    assert values(sink) == [each for each in range(100) if each not in (3, 70)]


def test_a_refused_description_costs_no_frame(server, sink, offline):
    lab = offline()
    lab.register("x", dtype="text")
    lab.register("y", unit="V")
    lab.flush({"y": 1})
    server.start()
    with pytest.raises(rbnb.InvalidFrame, match="refused a change to a channel"):
        lab.close()
    assert (values(sink, "lab/y"), sink.channels("lab/y")[0].unit) == ([1], "V")


def test_a_refusal_reaches_every_thread_that_waits_in_sync(server, offline):
    with offline() as late, ThreadPoolExecutor() as pool:
        late.flush({"x": "text"})
        calls = [pool.submit(late.sync, timeout=30) for _ in range(2)]
        failures = until(lambda: all(call.running() for call in calls) and late._protocol.failures)
        until(lambda: late._protocol.failures > failures + 2)
        server.start()
        assert [type(call.exception()) for call in calls] == [rbnb.InvalidFrame] * 2


def test_frames_that_are_given_up_are_handed_back(offline):
    lab = offline()
    for second in (6, 7):
        lab.flush({"x": second}, time=second)
    with pytest.raises(rbnb.Timeout) as caught:
        lab.close(timeout=0)
    assert [contents(each) for each in caught.value.frames] == [
        {"x": [(second * S, second)]} for second in (6, 7)
    ]


def cut_off(relay, source):
    relay.cut(refuse=True)
    until(lambda: not source.connected)


@pytest.mark.parametrize("restarts", [False, True])
def test_a_source_that_was_displaced_while_away_goes_on(short_lease, server, relay, sink, restarts):
    with rbnb.Source("lab", relay) as first:
        first.flush({"x": 0})
        first.sync()
        relay.replies.clear()  # so this one is stored, and the source does not know it
        first.flush({"x": 1})
        until(lambda: values(sink) == [0, 1])
        cut_off(relay, first)
        for number in range(2, 20_000):
            first.flush({"x": number})
        for note in "ab":
            with rbnb.Source("lab", server) as other:  # waits out the lease
                other.flush({"note": note})
        if restarts:
            server.restart()
        relay.cut()
    assert (values(sink), values(sink, "lab/note")) == (list(range(20_000)), ["a", "b"])


def test_a_displaced_source_waits_until_the_ring_is_free(short_lease, server, relay, sink):
    with rbnb.Source("lab", relay) as first:
        cut_off(relay, first)
        first.flush({"x": 1}, time=1)
        first.flush({"x": 3}, time=3)
        with rbnb.Source("lab", server) as second:
            second.flush({"x": 2}, time=2)
            relay.cut()
            until(lambda: "another writer" in str(first._protocol.obstacle))
            second.flush({"y": 2})
            assert first.pending == 2
    assert (values(sink), values(sink, "lab/y")) == ([1, 2, 3], [2])


def test_takeover_displaces_the_first_writer(server, source, sink):
    with rbnb.Source("lab", server, takeover=True) as second:
        second.flush({"x": 2})
        with pytest.raises(rbnb.SourceBusy, match="taken over"):
            source.flush({"x": 1})
            source.sync()
    assert values(sink) == [2]


def test_a_source_that_was_taken_over_while_away_never_resends(server, relay, sink):
    first = rbnb.Source("lab", relay)
    cut_off(relay, first)
    first.flush({"x": 1}, time=9)
    with rbnb.Source("lab", server, takeover=True) as second:
        second.flush({"x": 2}, time=2)
    server.restart()
    relay.cut()
    with pytest.raises(rbnb.SourceBusy, match="1 frame was not acknowledged") as caught:
        first.close()
    assert [contents(each) for each in caught.value.frames] == [{"x": [(9 * S, 1)]}]
    assert values(sink) == [2]
