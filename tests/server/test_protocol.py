"""The server as a client in another language meets it: through the proto alone."""

import math
import queue

import grpc
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection_pb2, reflection_pb2_grpc

from rbnb.wire import rbnb_pb2 as pb
from rbnb.wire import rbnb_pb2_grpc
from tests.clocks import DAY
from tests.oracle import contents
from tests.server.appends import append, column, describe, packed, run, strings, times, write


def stored(sink):
    return contents(sink.request("lab/**", last=math.inf))


def test_a_resend_that_overlaps_is_stored_once(channel, sink):
    assert write(channel, append(0), pb.WriteRequest()) == [2]
    assert write(channel, append(0), append(1), append(3)) == [2, 3, 5]
    assert stored(sink) == {"x": [(10, 1), (20, 2), (30, 2), (40, 1), (50, 2)]}


def test_a_session_that_skips_may_leave_numbers_out(channel, sink):
    assert write(channel, append(0), append(5), skips=True) == [2, 7]
    assert write(channel, append(0), append(5), skips=True) == [7, 7]
    assert stored(sink) == {"x": [(10, 1), (20, 2), (60, 1), (70, 2)]}


def deferring(request):
    request.append.defer_ack = True
    return request


@pytest.mark.parametrize("archive", [0, 100])
def test_one_ack_serves_the_appends_that_deferred_theirs(channel, sink, archive):
    requests = [
        each if each.append.sequence == 4 else deferring(each)
        for each in map(append, range(0, 10, 2))
    ]
    assert write(channel, *requests, limits=pb.Limits(archive=archive)) == [6, 10]
    assert len(stored(sink)["x"]) == 10


def test_deferred_acks_come_before_a_refusal(channel):
    opening = pb.WriteRequest(open=pb.Open(source="lab", session="one"))
    requests = [deferring(append(0)), deferring(append(2)), append(4, column(dtype="uint16"))]
    replies = rbnb_pb2_grpc.RingsStub(channel).Write(iter([opening, *requests]))
    _, reply = next(replies), next(replies)
    assert (reply.ack.sequence, reply.ack.deferred) == (4, 1)
    with pytest.raises(grpc.RpcError, match="dtype int16"):
        next(replies)


@pytest.mark.parametrize("evidence", ["its own", "the source's"])
def test_a_server_with_an_unset_clock_refuses_nothing_as_ahead(channel, clocks, evidence):
    clocks.server_error = -clocks.now if evidence == "its own" else -DAY
    report = pb.WriteRequest(clock=pb.ClockReport(ahead=DAY, server_unset=evidence != "its own"))
    assert write(channel, report, append(0, timing=times(clocks.now, clocks.now))) == [2]


def with_fields(request, **fields):
    request.append.MergeFrom(pb.Append(**fields))
    return request


def test_times_may_come_in_any_order_and_repeats_are_passed_over(channel, sink):
    one_frame = append(4, frame_count=1, sample_counts=packed("I", 2), timing=times(60) + times(55))
    again = append(5, timing=times(10, 20))
    assert write(channel, append(0), append(2, timing=times(50, 5)), one_frame, again) == [
        2,
        4,
        5,
        7,
    ]
    assert stored(sink) == {"x": [(5, 2), (10, 1), (20, 2), (50, 1), (55, 2), (60, 1)]}
    assert [(each.frames, each.repeats) for each in sink.sources("lab")] == [(range(5), 2)]


@pytest.mark.parametrize(("late", "count"), [(0, 3), (pb.LATE_MERGE, 2), (pb.LATE_REPLACE, 2)])
def test_a_sample_like_the_newest_is_a_repeat_only_if_the_append_says_so(
    channel, sink, late, count
):
    again = append(2, column(data=packed("h", 2)), frame_count=1, timing=times(20))
    write(channel, append(0), with_fields(again, late=late))
    assert len(stored(sink)["x"]) == count


def test_a_leaseless_session_stores_nothing_behind_a_refused_append(channel, sink):
    with pytest.raises(grpc.RpcError, match="dtype int16"):
        write(channel, append(0), append(2, column(dtype="uint16")), append(4), leaseless=True)
    assert write(channel, append(0), leaseless=True) == [2]
    assert stored(sink) == {"x": [(10, 1), (20, 2)]}


def test_a_leaseless_append_that_lingers_on_an_old_connection_is_refused(channel, sink):
    replace = with_fields(append(0), late=pb.LATE_REPLACE)
    requests = queue.SimpleQueue()
    requests.put(pb.WriteRequest(open=pb.Open(source="lab", session="one", leaseless=True)))
    old = rbnb_pb2_grpc.RingsStub(channel).Write(iter(requests.get, None))
    next(old)
    assert write(channel, replace, append(2, timing=times(14, 16)), leaseless=True) == [2, 4]
    requests.put(replace)
    requests.put(None)
    with pytest.raises(grpc.RpcError, match="another connection has stored") as caught:
        next(old)
    assert caught.value.code() == grpc.StatusCode.UNAVAILABLE
    assert stored(sink) == {"x": [(10, 1), (14, 1), (16, 2), (20, 2)]}


def test_a_ring_remembers_the_last_leaseless_sessions_that_have_not_closed(channel):
    def sequence_found(session, *requests):
        opening = pb.WriteRequest(open=pb.Open(source="lab", session=str(session), leaseless=True))
        first, *_ = rbnb_pb2_grpc.RingsStub(channel).Write(iter([opening, *requests]))
        return first.opened.sequence

    for session in range(33):
        sequence_found(session, append(0))
    sequence_found(32, pb.WriteRequest(close=pb.Close()))
    assert [*map(sequence_found, range(33))] == [0, *[2] * 31, 0]


BAD_APPENDS = {
    "`late` cannot be 7": with_fields(append(2), late=7),
    "2 frames, but flags for 1": with_fields(append(2), block={"flags": b"\0"}),
    "a time is NaT": append(2, timing=times(40, -(2**63))),
    "is over an hour ahead": append(2, timing=times(2**62, 30)),
    "NaT": append(2, timing=times(-(2**63), 40)),
    "over an hour ahead": append(2, timing=times(30, 2**62)),
    "outside the years": append(2, timing=run(first=2**60)),
    "2 samples, but 3 times": append(2, timing=times(30, 40, 50)),
    "not one or more int64": append(2, timing=[pb.Segment(times=b"123")]),
    "rate 0/1": append(2, timing=run(rate_numerator=0)),
    "cannot have 18446744073709551615 samples": append(2, timing=run(count=2**64 - 1)),
    "need 4 bytes, got 2": append(2, column(data=b"12")),
    "need 524288 bytes": append(2, frame_count=2**18, timing=run(count=2**18)),
    "can have 262,144 frames": append(2, frame_count=2**32 - 1, timing=run(count=2**32 - 1)),
    "10,000 channels, not 10,002": append(2, column(channels=map(str, range(10_002)))),
    "longer than 255 bytes": append(2, column(channels=["x" * 10**6])),
    "the limit is 4,096": describe(name="x", description="x" * 5000),
    "has a frame with no sample": append(2, frame_count=2**18, frames=packed("I", 0, 1)),
    "at least one frame": append(2, frame_count=0),
    "must rise": append(2, frames=packed("I", 1, 0)),
    "stay below 2": append(2, frames=packed("I", 0, 2)),
    "count above 0": append(2, sample_counts=packed("I", 0, 2)),
    "dtype int16, not uint16": append(2, column(dtype="uint16")),
    r"shape \(\), not \(1,\)": append(2, column(shape=[1])),
    "'object' is not a number type": append(2, column(dtype="object")),
    "none is empty": append(2, column(shape=[0], data=b"")),
    "over the limit of 64 MiB": append(2, column(shape=[2**31, 2**31])),
    "byte 0 or 1": append(2, column(channels=["b"], dtype="bool", data=b"\1\2")),
    "must be UTF-8": append(2, strings("é".encode(), 1, 1)),
    "lengths add up to 9, not 2": append(2, strings(b"ab", 1, 8, dtype="blob")),
    "appears twice": append(2, column(), column()),
    "at least one channel": append(2, column(channels=[])),
    "empty level": append(2, column(channels=["a//b"])),
    "NFC": append(2, column(channels=["e\u0301"])),
    "starts at frame 3, not at 2": append(3),
    "dtype int16, not text": describe(name="x", dtype="text"),
    "not a JSON object": describe(name="x", attributes_json="[" * 5000),
    "only one `open`": pb.WriteRequest(open=pb.Open(source="lab", session="one")),
}


@pytest.mark.parametrize("cause", BAD_APPENDS)
def test_a_bad_append_is_refused_and_so_is_all_behind_it(channel, sink, cause):
    with pytest.raises(grpc.RpcError, match=cause) as caught:
        write(channel, append(0), BAD_APPENDS[cause], append(2), append(4))
    assert caught.value.code() == grpc.StatusCode.INVALID_ARGUMENT
    assert stored(sink) == {"x": [(10, 1), (20, 2)]}
    assert write(channel, append(2)) == [4]


@pytest.mark.parametrize("source", ["", "a/b", "_log"])
def test_an_illegal_source_makes_no_ring(channel, sink, source):
    with pytest.raises(grpc.RpcError, match="source name"):
        write(channel, source=source)
    assert [each.name for each in sink.sources(["**", "_*"])] == ["_log", "_metrics"]


def test_a_monitor_gets_one_reply_for_each_credit(channel):
    write(channel, append(0))
    start = pb.MonitorRequest(start=pb.MonitorStart(patterns=["lab/x"]))
    (reply,) = rbnb_pb2_grpc.RingsStub(channel).Monitor(iter([start]))
    assert reply.deliveries[0].block.tracks[0].columns[0].data == packed("h", 2)


def test_health_and_reflection(channel):
    for service in ("", "rbnb.v1.Rings"):
        check = health_pb2.HealthCheckRequest(service=service)
        reply = health_pb2_grpc.HealthStub(channel).Check(check)
        assert reply.status == health_pb2.HealthCheckResponse.SERVING
    asks = [
        reflection_pb2.ServerReflectionRequest(list_services=""),
        reflection_pb2.ServerReflectionRequest(file_containing_symbol="rbnb.v1.Rings"),
    ]
    listed, found = reflection_pb2_grpc.ServerReflectionStub(channel).ServerReflectionInfo(
        iter(asks)
    )
    assert "rbnb.v1.Rings" in [each.name for each in listed.list_services_response.service]
    assert b"Subscribe" in found.file_descriptor_response.file_descriptor_proto[0]
