"""Clients that ask too much, or stall, harm no other."""

import math
import queue
import threading
from contextlib import ExitStack

import grpc
import numpy as np
import pytest

import rbnb
from rbnb.model.patterns import Selection
from rbnb.server.rpc import call, quotas
from rbnb.store import budget
from rbnb.store.query import request
from rbnb.wire import rbnb_pb2 as pb
from rbnb.wire import rbnb_pb2_grpc
from tests.processes import until
from tests.server.appends import append, write
from tests.tokens import secret, tokens
from tools.administration import delete_ring

TWO = tokens(one={"admin": "*"}, two={"admin": "*"})


def test_streams_are_limited_for_a_client_and_in_all():
    config = TWO | {"limits": {"streams": 3, "streams_per_client": 2}}
    with (
        rbnb.Server(config=config) as server,
        rbnb.Sink(server, token=secret("one")) as one,
        rbnb.Sink(server, token=secret("two")) as two,
    ):
        held = [one.subscribe("**"), one.monitor("**")]
        with pytest.raises(rbnb.Unavailable, match=r"2 streams.*limits\.streams_per_client"):
            one.subscribe("**")
        held.append(two.subscribe("**"))
        with pytest.raises(rbnb.Unavailable, match="limit of 3 streams"):
            rbnb.Source("lab", server, token=secret("two"))
        assert one.sources() == []
        held.pop(0).close()
        with rbnb.Source("lab", server, token=secret("two"), wait=False) as source:
            source.flush({"x": 1})
        assert [each.get(timeout=30).source for each in held] == ["lab", "lab"]


def test_calls_that_never_send_a_message_are_limited_too():
    with (
        rbnb.Server(config={"limits": {"streams": 2}}) as server,
        grpc.insecure_channel(server.address, [("grpc.enable_http_proxy", 0)]) as channel,
    ):
        nothing = queue.SimpleQueue()
        calls = [rbnb_pb2_grpc.RingsStub(channel).Write(iter(nothing.get, None)) for _ in range(3)]
        (refused,) = until(lambda: [each for each in calls if each.done()])
        assert refused.code() == grpc.StatusCode.UNAVAILABLE
        for _ in calls:
            nothing.put(None)


def test_sources_and_their_channels_are_limited(server, sink, monkeypatch):
    monkeypatch.setattr(budget, "MAX_SOURCES", 2)
    monkeypatch.setattr(budget, "MAX_CHANNELS_IN_ALL", 3)
    with rbnb.Source("a", server) as a, rbnb.Source("b", server) as b:
        with pytest.raises(rbnb.InvalidArgument, match="can have 2 sources"):
            rbnb.Source("c", server)
        a.flush({"x": 1, "y": 2})
        a.sync()
        b.flush({"x": 1, "y": 2})
        with pytest.raises(rbnb.InvalidFrame, match="3 channels in all"):
            b.sync()
        b.flush({"x": 1})
    delete_ring(server, "a")
    rbnb.Source("c", server).close()
    assert [each.name for each in sink.channels()] == ["b/x"]


def test_a_request_for_too_many_channels_is_refused(sink, source, monkeypatch):
    monkeypatch.setattr(request, "MAX_REQUEST_CHANNELS", 2)
    source.flush({"x": 1, "y": 2, "z": 3})
    source.sync()
    with pytest.raises(rbnb.InvalidArgument, match="2 channels"):
        sink.request("**")


@pytest.mark.parametrize(
    ("patterns", "cause"),
    [
        (["a/" + "*" * 510], "511"),
        ([f"a/{number}" for number in range(20_001)], "at most 20,000 names"),
        ([f"{number}/" + "*a" * 200 for number in range(30)], "limit for a call is 8,192"),
    ],
)
def test_patterns_are_limited(channel, patterns, cause):
    with pytest.raises(grpc.RpcError, match=cause):
        list(rbnb_pb2_grpc.RingsStub(channel).Request(pb.WindowRequest(patterns=patterns)))


@pytest.mark.parametrize("pattern", ["lab/" + "*a" * 120 + "b", "lab/" + "**/a/" * 60 + "b"])
def test_a_pattern_that_would_backtrack_for_ever_is_answered(sink, source, pattern):
    source.flush({"a" * 255: 1, "a/" * 127 + "a": 1})
    source.sync()
    assert sink.channels(pattern, timeout=60) == []


COSTLY = [f"lab/*{'a?' * 60}b{number}" for number in range(62)]
LONG_NAMES = [f"{number:05}" + "a" * 250 for number in range(300)]


def test_patterns_that_cost_too_much_on_these_names_are_refused(sink, source):
    source.flush(dict.fromkeys(LONG_NAMES, 1))
    source.sync()
    for ask in (sink.subscribe, sink.monitor, sink.request, sink.channels):
        with pytest.raises(rbnb.InvalidArgument, match="500,000,000 steps"):
            ask(COSTLY)
    elsewhere = [each.replace("lab", "rig") for each in COSTLY]
    assert len(sink.channels([*elsewhere, "lab/*a"])) == len(LONG_NAMES)


@pytest.mark.parametrize("mode", ["subscribe", "monitor"])
def test_a_stream_ends_when_later_names_make_it_too_costly(sink, source, mode):
    stream = getattr(sink, mode)(COSTLY)
    source.flush(dict.fromkeys(LONG_NAMES, 1))
    source.sync()
    with pytest.raises(rbnb.InvalidArgument, match="500,000,000 steps"):
        stream.get(timeout=30)


def test_a_stream_that_is_slow_to_match_holds_up_no_writer(sink, source, monkeypatch):
    matching, done, ranks = threading.Event(), threading.Event(), Selection.ranks

    def slow(selection, source, names):
        if len(names) == len(LONG_NAMES):
            matching.set()
            assert done.wait(30)
        return ranks(selection, source, names)

    monkeypatch.setattr(Selection, "ranks", slow)
    stream = sink.subscribe(["lab/00007*", "lab/late"])
    source.flush(dict.fromkeys(LONG_NAMES, 1))
    assert matching.wait(30)
    source.flush({"late": 2})
    source.sync(timeout=20)
    done.set()
    assert [list(stream.get(30)) for _ in range(2)] == [[f"lab/{LONG_NAMES[7]}"], ["lab/late"]]


def test_huge_first_messages_are_read_in_turn_and_refused(channel, monkeypatch):
    monkeypatch.setattr(quotas, "_TURN_SECONDS", 60)
    reading, at_once, read = set(), [], call.ServerCall.read

    async def counted(self, digest):
        reading.add(self)
        at_once.append(len(reading))
        try:
            return await read(self, digest)
        finally:
            reading.remove(self)

    monkeypatch.setattr(call.ServerCall, "read", counted)
    huge = bytes(call.MAX_FIRST_BYTES + 1)
    calls = [channel.stream_stream("/rbnb.v1.Rings/Request")(iter([huge])) for _ in range(5)]
    assert {each.details() for each in calls} == {"a call's first message can have 16 MiB"}
    assert at_once == [1] * 5


def test_a_silent_call_loses_its_turn(channel):
    nothing = queue.SimpleQueue()
    silent = rbnb_pb2_grpc.RingsStub(channel).Write(iter(nothing.get, None))
    assert write(channel, append(0)) == [2]
    assert not silent.done()
    nothing.put(None)


@pytest.mark.slow
def test_a_small_message_of_very_many_fields_is_not_parsed(channel, sink):
    tracks = pb.Block(frame_count=1, tracks=[pb.Track()] * (call.MAX_FIELDS + 1))
    with pytest.raises(grpc.RpcError, match="can have 1,000,000 fields"):
        write(channel, pb.WriteRequest(append=pb.Append(block=tracks)))
    assert write(channel, append(0)) == [2]


def test_a_message_over_the_limit_is_refused(channel):
    huge = pb.WriteRequest()
    huge.append.block.tracks.add().frames = bytes(81 << 20)
    with pytest.raises(grpc.RpcError) as caught:
        write(channel, huge)
    assert caught.value.code() in (grpc.StatusCode.RESOURCE_EXHAUSTED, grpc.StatusCode.CANCELLED)
    assert write(channel, append(0)) == [2]


def test_stalled_readers_hold_up_no_other_client(monkeypatch):
    monkeypatch.setattr(quotas, "PRESSURE_BYTES", 1 << 20)
    monkeypatch.setattr(quotas, "MAX_WAITING_PER_CLIENT", 4 << 20)
    frames, stalled = 200, [("authorization", f"Bearer {secret('one')}")]
    with ExitStack() as stack:
        server = stack.enter_context(rbnb.Server(config=TWO))
        source = stack.enter_context(rbnb.Source("lab", server, token=secret("two"), cache=1))
        sink = stack.enter_context(rbnb.Sink(server, token=secret("two")))
        for number in range(frames):
            source.flush({"x": np.full(20_000, number)})
        source.sync()
        # With a fixed, small window, gRPC reads no further ahead than the caller does.
        options = [("grpc.enable_http_proxy", 0), ("grpc.http2.bdp_probe", 0)]
        channel = stack.enter_context(grpc.insecure_channel(server.address, options))
        stub = rbnb_pb2_grpc.RingsStub(channel)
        window = pb.WindowRequest(patterns=["lab/x"], duration=2**63 - 1)
        everything = pb.SubscribeRequest(patterns=["lab/x"], oldest=True)
        calls = [stub.Request(window, metadata=stalled) for _ in range(20)]
        calls += [stub.Subscribe(iter([everything]), metadata=stalled) for _ in range(20)]
        waiting = server._service.reply_totals.waiting
        until(lambda: waiting.total > quotas.MAX_WAITING_PER_CLIENT)

        source.flush({"x": np.full(20_000, frames)})
        source.sync(timeout=60)
        values = sink.request("lab/x", last=math.inf, timeout=60)["lab/x"].values
        assert values[:, 0].tolist() == list(range(frames + 1))
        assert waiting.total < 3 * values.nbytes  # and not forty times that

        for each in calls[1:]:
            each.cancel()
        pieces = [piece.column.data for reply in calls[0] for piece in reply.pieces]
        assert b"".join(pieces)[: values[:frames].nbytes] == values[:frames].tobytes()
        until(lambda: waiting.total == 0)
