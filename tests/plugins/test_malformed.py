"""A malformed answer is its plugin's error, and harms neither the server nor the worker."""

from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pandas as pd
import pytest

import rbnb
from rbnb.wire import rbnb_pb2 as pb
from rbnb.wire import rbnb_pb2_grpc
from tests.plugins.raw_worker import RawWorker

UNTIMED = rbnb.ChannelMap()
UNTIMED.put("x", [1, 2], rate=5)
ANSWERS = {
    "no time for a put": (UNTIMED, "its `put` needs time= or times="),
    "pandas with no dates": (pd.Series([1]), "needs a DatetimeIndex"),
    "far from its window": (([2e9], [1]), "its samples lie at 2033-05-18"),
    "a number": (5, "a handler gives (times, values)"),
    "an array": (np.zeros((2, 3)), "not ndarray"),
    "three parts": (([1], [1], [1]), "not tuple"),
    "a lone time": ((1, 1), "its times must be a sequence"),
    "a lone value": (([1], 1), "1 times, and one value that is no sequence"),
    "too few values": (([1, 2], [1]), "2 times, and 1 values"),
    "times that go back": (([2, 1], [1, 1]), "time goes back"),
    "no time": ((np.array(["NaT"], "M8[ns]"), [1]), "time"),
    "words for times": ((["soon"], [1]), "is not an ISO 8601 time"),
    "ragged": (([1, 2], [[1], [1, 2]]), "differ in shape"),
    "objects": (([1], [object()]), "is not a number"),
    "a huge sample": (([1], np.broadcast_to(0.0, (1, 10**7))), "over the limit of 64 MiB"),
    "pieces that go back": ([([2], [1]), ([1], [1]), None], "time goes back"),
    "a second type": ([([1], [1]), ([2], ["a"]), None], "has dtype float64, got text"),
}


def test_of_a_python_handler(serve, sink):
    def handler(request):
        answer = ANSWERS.get(request.input, [None])[0]
        return iter(answer) if isinstance(answer, list) else answer

    serve("bad", handler, on_call=lambda call: [{1}, bytes(16_000_001)][call.payload])
    for name, (_, message) in ANSWERS.items():
        with pytest.raises(rbnb.PluginError, match="the answer of 'bad' is malformed") as refusal:
            sink.request(f"bad/{name}", start=0, end=9)
        assert message in str(refusal.value)
    for case, message in enumerate(["JSON has no set", "can have 16,000,000 bytes"]):
        with pytest.raises(rbnb.PluginError, match=message):
            sink.call("bad", case)
    assert len(sink.request("bad/fine")["bad/fine"]) == 0


def part(*times, dtype="int8", data=None, described=True, names=("x",), **more):
    timing = [pb.Segment(times=np.array(times, "<i8").tobytes())]
    column = pb.Column(channels=names, dtype=dtype, data=data or bytes(len(times) * len(names)))
    channel = pb.Channel(dtype="int8", shape=pb.Shape()) if described else None
    return {"part": pb.Part(channel=channel, piece=pb.Piece(timing=timing, column=column), **more)}


READS = [
    ([{}], "a read needs samples"),
    ([{"payload": pb.Payload(json="1")}], "a read needs samples"),
    ([part(1, described=False)], "must describe the channel"),
    ([part(1, data=b"abc")], "need 1 bytes, got 3"),
    ([part(1, dtype="int9")], "is not a number type"),
    ([part(1, dtype="uint8")], "is int8, and then uint8"),
    ([part(2, 1)], "time goes back"),
    ([part(2, continues=True), part(1)], "time goes back"),
    ([part(1, names=("x", "y"))], "needs one channel"),
    ([part(*[1] * 500_000)], "can have 4,194,304 bytes"),
    ([{"part": pb.Part(continues=True)}, {"part": pb.Part()}], "must describe the channel"),
    ([{"part": pb.Part(channel=pb.Channel(dtype="text", attributes_json="["))}], "JSON object"),
]
CALLS = [
    ([{}], "a call needs a payload"),
    ([part(1, continues=True)], "a call needs a payload"),
    ([{"payload": pb.Payload(json="{")}], "is not JSON"),
    ([{"payload": pb.Payload(channel_map=b"\xff")}], "is not a channel map"),
    ([{"payload": pb.Payload(data=bytes(17 << 20))}], "it has 17,825,"),
]


def test_of_a_worker_in_another_language(server, sink, caplog):
    def read():
        return sink.request("raw/x", start=0, end=9)

    cases = [(read, *each) for each in READS] + [(lambda: sink.call("raw"), *c) for c in CALLS]
    with RawWorker(server) as worker, ThreadPoolExecutor(1) as threads:
        next(worker.replies)
        for ask, results, message in [*cases, (read, [part(1, 2)], None)]:
            answer, job = threads.submit(ask), worker.next_job()
            for number, result in enumerate(results):
                assert not number or next(worker.replies).more == job.id
                worker.send(result=pb.Result(job=job.id, **result))
            if message:
                assert isinstance(answer.exception(), rbnb.PluginError), message
                assert "is malformed" in str(answer.exception())
                assert message in str(answer.exception())
        assert answer.result()["raw/x"].values.tolist() == [0, 0]
    assert not [record for record in caplog.records if record.exc_info]


@pytest.mark.parametrize(
    ("offer", "later", "message"),
    [
        ({"concurrency": 0}, None, "a concurrency from 1"),
        ({"computes": False, "takes_calls": False}, None, "must compute channels, or take calls"),
        ({"description": "x" * 20_000}, None, "can have 16,384"),
        ({"options": [pb.Option(name="a", default_json="NaN")]}, None, "is not one JSON value"),
        ({"options": [pb.Option(name="a", default_json="[1]")]}, None, "is not one JSON value"),
        ({}, {"result": pb.Result(job=1)}, "was not asked for"),
        ({}, {"offer": pb.Offer()}, "only one `offer`"),
    ],
)
def test_a_breach_of_the_protocol_ends_only_that_worker(server, sink, offer, later, message):
    with RawWorker(server, **offer) as worker, pytest.raises(grpc.RpcError) as refusal:
        worker.send(**later or {})
        worker.next_job()
    assert refusal.value.code() == grpc.StatusCode.INVALID_ARGUMENT
    assert message in refusal.value.details()
    assert sink.services() == []


def test_only_a_streams_first_call_can_be_large(server):
    large = pb.CallRequest(context="nobody", payload=pb.Payload(data=bytes(70_000)))
    with grpc.insecure_channel(server.address, [("grpc.enable_http_proxy", 0)]) as channel:
        replies = rbnb_pb2_grpc.BusStub(channel).Call(iter([large, large]), timeout=30)
        assert next(replies).failure.kind == pb.Failure.KIND_NO_WORKER
        with pytest.raises(grpc.RpcError, match="only a first request can pass"):
            next(replies)
