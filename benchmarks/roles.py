"""The source and the sink of a benchmark. Each runs in its own process, and obeys a pipe."""

import math
import time

import grpc
import numpy as np

import rbnb
from rbnb.wire import rbnb_pb2 as pb
from rbnb.wire.rbnb_pb2_grpc import RingsStub


def scalars(source, first, count):
    """Eight channels of one float64 each."""
    for number in range(first, first + count):
        x = float(number)
        source.flush({"c0": x, "c1": x, "c2": x, "c3": x, "c4": x, "c5": x, "c6": x, "c7": x})


def arrays(source, first, count):
    """One channel whose sample is eight float64."""
    sample = np.zeros(8)
    for number in range(first, first + count):
        sample[0] = number
        source.flush({"c0": sample})


def write(address, pipe, form):
    with rbnb.Source("bench", address, archive="all") as source:
        pipe.send("ready")
        while task := pipe.recv():
            form(source, *task)
            source.sync()
            pipe.send("synced")


def read(address, pipe):
    """Checks that every frame arrives once and in order."""
    with rbnb.Sink(address) as sink, sink.subscribe("bench/**") as stream:
        pipe.send("ready")
        batches = stream.batches()
        while task := pipe.recv():
            seen, end = task[0], sum(task)
            while seen < end:
                batch = next(batches)
                count = len(batch.frames)
                for series in batch.values():
                    numbers = series.values.reshape(count, -1)[:, 0]
                    assert np.array_equal(numbers, np.arange(seen, seen + count))
                seen += count
            pipe.send(seen)


def bulk(source, first, count):
    """64 KiB in each frame."""
    sample = np.zeros(8192)
    for number in range(first, first + count):
        sample[0] = number
        source.flush({"c0": sample})


def paced(source, first, count):
    """A fast channel at 200 Hz, and a rare one in every 300th frame."""
    start = time.monotonic()
    for number in range(first, first + count):
        time.sleep(max(start + (number - first) / 200 - time.monotonic(), 0))
        source.flush({"fast": number} | ({"rare": number} if number % 300 == 0 else {}))


def read_slowly(address, pipe):
    """Reads 20 frames a second until it is told how many there are, and then all the rest."""
    with rbnb.Sink(address) as sink, sink.subscribe("bench/**") as stream:
        pipe.send("ready")
        seen, total = 0, math.inf
        while seen < total:
            if frame := stream.get(timeout=0.1):
                assert frame["bench/c0"].values[0, 0] == seen
                seen += 1
            if total == math.inf and pipe.poll(0.05):
                total = pipe.recv()
        pipe.send(seen)


def stall(address, pipe):
    """Starts 200 subscriptions and 200 requests for the whole ring, and reads none."""
    options = [("grpc.enable_http_proxy", 0), ("grpc.http2.bdp_probe", 0)]
    stub = RingsStub(grpc.insecure_channel(address, options))
    everything = pb.SubscribeRequest(patterns=["bench/**"], oldest=True)
    window = pb.WindowRequest(patterns=["bench/**"], duration=2**63 - 1)
    calls = [(stub.Subscribe(iter([everything])), stub.Request(window)) for _ in range(200)]
    pipe.send("ready")
    pipe.recv()
    return calls


def request_everything(address, pipe):
    """Fetches the whole ring again and again."""
    with rbnb.Sink(address) as sink:
        pipe.send("ready")
        while True:
            for _ in sink.request_chunks("bench/**", last=math.inf):
                pass
