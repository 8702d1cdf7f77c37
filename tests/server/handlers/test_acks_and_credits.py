"""Fewer messages: credits that last, and crowds that pause."""

import queue

import grpc
import pytest

import rbnb
from rbnb.wire import batching, rbnb_pb2_grpc
from rbnb.wire import rbnb_pb2 as pb
from tests.processes import until
from tests.server.appends import append, column


@pytest.mark.parametrize("archive", [0, 100])
def test_what_was_stored_has_its_ack_before_a_refusal(channel, sink, archive):
    opening = pb.Open(source="lab", session="one", limits=pb.Limits(archive=archive))
    appends = [append(0), append(2), append(4, column(dtype="uint16")), append(6)]
    replies = rbnb_pb2_grpc.RingsStub(channel).Write(
        iter([pb.WriteRequest(open=opening), *appends])
    )
    assert [next(replies).ack.sequence for _ in range(3)][1:] == [2, 4]
    with pytest.raises(grpc.RpcError, match="has dtype int16"):
        next(replies)
    assert sink.sources("lab")[0].frames == range(4)


def test_a_credit_lasts_for_its_bytes(channel, source):
    requests = queue.SimpleQueue()
    requests.put(pb.MonitorRequest(start=pb.MonitorStart(patterns=["lab/x"], max_lag=10**12)))
    replies = rbnb_pb2_grpc.RingsStub(channel).Monitor(iter(requests.get, None))
    next(replies)

    def lasts(size):
        source.flush({"x": bytes(size)})
        return next(replies).credit_lasts

    requests.put(pb.MonitorRequest(credit=pb.Credit(bytes=1000)))
    assert [lasts(10), lasts(10), lasts(1000)] == [True, True, False]
    requests.put(pb.MonitorRequest(credit=pb.Credit()))
    assert not lasts(10)
    requests.put(None)


def test_a_crowd_pauses_while_the_process_is_busy_and_a_few_streams_never(monkeypatch):
    now = work = 0.0
    monkeypatch.setattr(batching, "monotonic", lambda: now)
    streams = batching.StreamBatching(lambda: work)

    many = [object() for _ in range(300)]

    def pause_after(seconds, busy, active=300):
        nonlocal now, work
        for _ in range(4 * seconds):
            now, work = now + 0.25, work + 0.25 * busy
            pause = [streams.pause(each) for each in many[:active]][-1]
        return pause

    assert pause_after(5, busy=0.3) == 0
    assert 0.6 < pause_after(2, busy=0.9) <= 1
    assert pause_after(10, busy=0.1) == 0
    assert pause_after(2, busy=0.9) > 0
    assert pause_after(5, busy=0.9, active=batching.FEW_STREAMS) == 0


def test_a_source_that_is_told_to_pause_still_sends_what_is_waited_for(server, sink, monkeypatch):
    monkeypatch.setattr("rbnb.wire.transport.LEASE_SECONDS", 3000)
    monkeypatch.setattr(server._server._hub.sources, "pause", lambda stream: 600)
    with rbnb.Source("lab", server, queue_bytes="1MB", on_full="raise") as source:
        for number in range(5):
            source.flush({"x": number})
            source.sync(timeout=30)
        source.flush({"x": 5})
        source.flush({"large": bytes(200_000)})
        until(lambda: not source.pending)
        source.flush({"x": 6})
    assert sink.sources("lab")[0].frames == range(8)


@pytest.mark.parametrize("limits", [{"archive": 0, "cache": 80}, {"max_bytes": 640}])
def test_pauses_never_let_a_small_ring_overtake_a_sink(server, sink, monkeypatch, limits):
    monkeypatch.setattr("rbnb.wire.transport.LEASE_SECONDS", 3000)
    monkeypatch.setattr(batching.StreamBatching, "pause", lambda self, stream: 600)
    with rbnb.Source("lab", server, **limits) as source, sink.subscribe("lab/x") as stream:
        for number in range(200):
            source.flush({"x": number})
            if number >= 30:
                assert stream.get(timeout=30)["lab/x"].values[0] == number - 30
