"""A server with thousands of rings, and one with sources of thousands of channels."""

import math
import statistics
import time

import numpy as np
import pytest

import rbnb
from benchmarks.table import alternate
from tests.processes import ServerProcess, own_megabytes

FEW, MANY = 500, 5000
WIDE_SOURCES, WIDE_CHANNELS = 24, 5000
BUDGET = 32 << 20


def with_rings(stack, folder, count):
    server = stack.enter_context(ServerProcess(folder()))
    for number in range(count):
        with rbnb.Source(f"s{number}", server) as source:
            source.flush({"x": 0.0})
    return server


def milliseconds(work):
    began = time.perf_counter()
    work()
    return 1000 * (time.perf_counter() - began)


@pytest.mark.timeout(1200)
def test_many_rings(benchmark, stack, folder, report):
    servers = {count: with_rings(stack, folder, count) for count in (MANY, FEW)}

    def committing(server, archive):
        source = stack.enter_context(rbnb.Source(f"bench {archive}", server, archive=archive))

        def commit():
            source.flush({"x": 1.0})
            source.sync()

        return lambda: statistics.median(milliseconds(commit) for _ in range(300))

    kinds = {"A commit": "all", "A frame with no archive": 0}
    contenders = {
        (title, count): committing(server, archive)
        for title, archive in kinds.items()
        for count, server in servers.items()
    }
    runs = alternate(benchmark, contenders, 7)
    for title in kinds:
        figures = {"rbnb": runs[title, MANY], f"with {FEW}": runs[title, FEW]}
        report(f"{title}, among {MANY:,} rings", "ms", figures, ("at most", 1.5))
    with rbnb.Sink(servers[MANY]) as sink:
        assert len(sink.sources()) == len(sink.channels()) == MANY + len(kinds)
        for listing in (sink.sources, sink.channels):
            times = [milliseconds(listing) / 1000 for _ in range(3)]
            report(f"`{listing.__name__}()` of {MANY:,} rings", "s", times)


@pytest.mark.timeout(1200)
def test_wide_sources(benchmark, stack, folder, report):
    """Each source gets 30 frames, one to a commit, and then has all its channels read."""
    server = stack.enter_context(ServerProcess(folder(), "--memory", str(BUDGET)))
    sink = stack.enter_context(rbnb.Sink(server))
    frame = dict.fromkeys((f"channel {number}" for number in range(WIDE_CHANNELS)), 1.0)
    readings = []

    def run():
        for number in range(WIDE_SOURCES):
            source = stack.enter_context(rbnb.Source(f"wide{number}", server))
            for _ in range(30):
                source.flush(frame)
                source.sync()
            window = sink.request(f"wide{number}/*", last=math.inf)
            assert np.sum([each.values for each in window.values()]) == 30 * WIDE_CHANNELS
            readings.append(own_megabytes(server))

    benchmark.pedantic(run, rounds=1)
    title = f"Memory with {WIDE_SOURCES} sources of {WIDE_CHANNELS:,} channels"
    report(
        f"{title}: the peak over a budget of 32 MiB",
        "MB",
        [max(readings) - BUDGET / 1e6],
        ("at most", 200),
    )
