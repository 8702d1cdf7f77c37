"""The throughput and failover times of a cluster.

Three NATS nodes, two servers, a source and a sink all share the same cores and one disk.
"""

import itertools
import signal
import time

import pytest

import rbnb
from benchmarks.frames import BULK_BYTES
from benchmarks.systems import jetstream, ours
from benchmarks.table import alternate
from tests.processes import ServerProcess, until
from tools.administration import get_status
from tools.nats_nodes import Nodes

ROUNDS = 5


@pytest.fixture
def nats(stack, folder):
    nodes = stack.enter_context(Nodes(folder()))
    nodes.wait()
    return nodes


@pytest.fixture
def join(stack, folder, nats):
    return lambda: stack.enter_context(ServerProcess(folder(), "--cluster", nats.urls))


def rate(count, scale, writer, kind, reader=None):
    firsts = itertools.count(step=count)

    def run():
        first, began = next(firsts), time.perf_counter()
        if reader:
            reader.start(kind, first, count)
        writer.call(kind, first, count)
        if reader:
            reader.result()
        return scale * count / (time.perf_counter() - began)

    return run


def test_small_frames(benchmark, join, spawn, report):
    writer, reader = spawn(ours.Writer, join().address), spawn(ours.Reader, join().address)
    runs = alternate(benchmark, {ours.NAME: rate(500_000, 1, writer, "small", reader)}, ROUNDS)
    title = "A cluster takes small frames, with a sink on another server"
    report(title, "frames/s", runs, ("at least", 100_000))


def test_bulk(benchmark, nats, join, spawn, report):
    count, megabytes, address = 2048, BULK_BYTES / 1e6, join().address
    raw = spawn(jetstream.ReplicatedWriter, nats.nodes[0].port)
    contenders = {
        ours.NAME: rate(count, megabytes, spawn(ours.Writer, address), "bulk"),
        "raw JetStream": rate(count, megabytes, raw, "bulk"),
    }
    report(
        "A cluster takes frames of 64 KiB",
        "MB/s",
        alternate(benchmark, contenders, ROUNDS),
        ("at least", 0.6),
    )
    count, speeds = count * (ROUNDS + 1), []
    for _ in range(3):
        with join() as empty, rbnb.Sink(empty) as sink:
            began = time.perf_counter()
            sink.request("bench/x")
            speeds.append(count * megabytes / (time.perf_counter() - began))
            spawn(ours.Reader, empty.address, "request").call("replay", count)
    report("A server with an empty folder copies them", "MB/s", speeds)


def test_copying_single_frames(benchmark, join, spawn, report):
    count = 20_000
    with rbnb.Source("slow", join()) as source:
        began = time.perf_counter()
        for number in range(count):
            source.flush({"x": number})
            source.sync()
        waits = [1000 * (time.perf_counter() - began) / count]

    def copy():
        with join() as empty, rbnb.Sink(empty) as sink:
            began = time.perf_counter()
            assert sink.request("slow/x")["slow/x"].values.tolist() == [count - 1]
            return count / (time.perf_counter() - began)

    report("A cluster acknowledges a single frame, mean", "ms", waits)
    runs = alternate(benchmark, {ours.NAME: copy}, 3, warmups=0)
    report("A server with an empty folder copies frames that came singly", "frames/s", runs)


def test_failover(benchmark, nats, join, report):
    servers, numbers = [join(), join()], itertools.count()
    addresses = ",".join(server.address for server in servers)
    source = rbnb.Source("lab", addresses)

    def acknowledged():
        """Write one frame, and return the seconds until it is acknowledged."""
        began = time.perf_counter()
        source.flush({"x": next(numbers)})
        source.sync()
        return time.perf_counter() - began

    def writers_server():
        acknowledged()
        return next(each for each in servers if get_status(each).clients)

    def kill_server():
        (server := writers_server()).kill()
        seconds = acknowledged()
        server.start()
        return seconds

    def pause_server():
        (server := writers_server()).process.send_signal(signal.SIGSTOP)
        seconds = acknowledged()
        server.process.send_signal(signal.SIGCONT)
        until(lambda: not get_status(server).clients)
        return seconds

    def kill_leader():
        acknowledged()
        stream = f"rbnb-{rbnb.Sink(addresses).sources()[0].ring_id}"
        (leader := until(lambda: nats.leaders().get(stream))).kill()
        seconds = acknowledged()
        leader.start()
        nats.wait()
        return seconds

    failures = {
        "its server is killed": kill_server,
        "its server is paused": pause_server,
        "its ring's leader in NATS is killed": kill_leader,
    }
    with source:
        runs = alternate(benchmark, failures, ROUNDS, warmups=0)
    with rbnb.Sink(addresses) as sink:
        assert sink.request("lab/x", last="1d")["lab/x"].values.tolist() == [*range(next(numbers))]
    for failure, seconds in runs.items():
        report(f"Failover: a source's wait when {failure}", "s", seconds)
