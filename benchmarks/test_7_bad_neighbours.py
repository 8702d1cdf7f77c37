"""Sinks that are slow, stalled or greedy: what they cost the others, and what they see."""

import itertools
import math
import time

import grpc
import numpy as np
import pytest

import rbnb
from benchmarks import frames
from benchmarks.frames import BULK_BYTES, SIGNAL
from benchmarks.systems import ours
from benchmarks.table import alternate
from rbnb.wire import rbnb_pb2 as pb
from rbnb.wire.rbnb_pb2_grpc import RingsStub
from tests.processes import ServerProcess, own_megabytes

SECONDS = 10


class BadClient:
    def __init__(self, address):
        self._address, self._sink = address, rbnb.Sink(address)

    def read_slowly(self):
        for number, frame in enumerate(self._sink.subscribe("bench/x", start="oldest")):
            frames.check(frame["bench/x"].values, SIGNAL, number)
            time.sleep(0.05)

    def stall(self):
        options = [("grpc.enable_http_proxy", 0), ("grpc.http2.bdp_probe", 0)]
        stub = RingsStub(grpc.insecure_channel(self._address, options))
        everything = pb.SubscribeRequest(patterns=["bench/**"], oldest=True)
        window = pb.WindowRequest(patterns=["bench/**"], duration=2**63 - 1)
        self._calls = [
            (stub.Subscribe(iter([everything])), stub.Request(window)) for _ in range(200)
        ]

    def request_for_ever(self):
        while True:
            for _ in self._sink.request_chunks("bench/**", last=math.inf):
                pass

    def tick(self, count):
        """A fast channel at 200 Hz, and a rare one in every 300th frame."""
        with rbnb.Source("bench", self._address) as source:
            for number in frames.ticks(count, 200):
                source.flush({"fast": number} | ({"rare": number} if number % 300 == 0 else {}))


def test_a_source_beside_a_slow_subscriber(benchmark, serve, spawn, report):
    def source(address):
        writer, firsts = spawn(ours.Writer, address), itertools.count(step=2048)

        def run():
            began = time.perf_counter()
            writer.call("bulk", next(firsts), 2048)
            return 2048 * BULK_BYTES / 1e6 / (time.perf_counter() - began)

        return run

    slow = spawn(BadClient, address := serve(ours))
    slow.start("read_slowly")
    runs = alternate(benchmark, {ours.NAME: source(address), "alone": source(serve(ours))}, 5)
    assert not slow.done, slow.result()
    report(
        "A source beside a subscriber that reads 20 frames a second",
        "MB/s",
        runs,
        ("at least", 0.7),
    )


def test_a_slow_monitor(benchmark, serve, spawn, report):
    address, ages, rare = serve(ours), [], []

    def follow():
        spawn(BadClient, address).start("tick", 2400)
        for frame in stream:
            if "bench/rare" in frame:
                rare.append(frame.frames[0])
            if fast := frame.get("bench/fast"):
                ages.append((time.time_ns() - fast.times.view(np.int64)[0]) / 1e6)
            if frame.frames[0] == 2399:
                return
            time.sleep(0.05)

    with rbnb.Sink(address) as sink, sink.monitor("bench/*", max_lag=0.1) as stream:
        benchmark.pedantic(follow, rounds=1)
    assert rare == list(range(0, 2400, 300))
    title = "A monitor with `max_lag=0.1` that reads 200 Hz at 20 Hz: the frames' age"
    report(title, "ms", ages[-40:], ("at most", 200))


@pytest.mark.parametrize(
    ("method", "title"),
    [("stall", "Beside 400 stalled calls"), ("request_for_ever", "Beside requests for 1 GiB")],
    ids=["stalled", "greedy"],
)
def test_beside_a_greedy_client(benchmark, stack, folder, spawn, report, method, title):
    server = stack.enter_context(ServerProcess(folder()))
    spawn(ours.Writer, server.address).call("bulk", 0, (1 << 30) // BULK_BYTES)
    delays, memory, before = [], [], own_megabytes(server)

    def probe():
        end = time.monotonic() + SECONDS
        with rbnb.Source("probe", server) as source, rbnb.Sink(server) as sink:
            while time.monotonic() < end:
                began = time.perf_counter()
                source.flush({"x": len(delays)})
                source.sync()
                assert sink.request("probe/x")["probe/x"].values[0] == len(delays)
                delays.append(1000 * (time.perf_counter() - began))
                memory.append(own_megabytes(server))

    spawn(BadClient, server.address).start(method)
    benchmark.pedantic(probe, rounds=1)
    report(f"{title}: a write and its request", "ms", delays)
    report(f"{title}: more memory", "MB", [max(memory) - before], ("at most", 600))
