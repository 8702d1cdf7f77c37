"""The size of a compacted archive beside InfluxDB's, and what compression costs in speed."""

import math
import subprocess
import time

import numpy as np
import pytest

import rbnb
from benchmarks import signals
from benchmarks.archives import START, wait_until_idle
from benchmarks.systems import influx, ours
from benchmarks.table import alternate
from tests.processes import RBNB, ServerProcess


def write_table(address, rows):
    """Write a logger's table row by row, and return its times and columns."""
    times, columns = signals.logger_table(rows)
    with rbnb.Source("bench", address, archive="all", cache=1) as source:
        for moment, row in zip(times, np.column_stack([*columns.values()]).tolist(), strict=True):
            source.flush(dict(zip(columns, row, strict=True)), time=moment)
    return times, columns


def write_seismic(address, count):
    """Write samples at 100 Hz in frames of 40 s, and return their times and their one column."""
    samples = signals.seismic(count)
    with rbnb.Source("bench", address, archive="all", cache=1) as source:
        for start in range(0, count, 4000):
            source.flush(
                {"z": samples[start : start + 4000]}, rate=100, time=None if start else START
            )
    return np.datetime64(START, "s") + np.arange(count) * np.timedelta64(10, "ms"), {"z": samples}


@pytest.mark.parametrize(
    ("title", "write", "count", "target"),
    [
        ("A logger's value", write_table, 100_000, 2),
        ("A seismic sample", write_seismic, 4_000_000, 1.3),
    ],
    ids=["table", "seismic"],
)
def test_size(benchmark, stack, folder, report, title, write, count, target):
    def measure():
        with ServerProcess(data := folder()) as server:
            times, columns = write(server.address, count)
            server.stop()
        subprocess.run(
            [*RBNB, "archive", "compact", "--data", data], check=True, capture_output=True
        )
        sizes = (data / "data.mdb").stat().st_size, influx.compacted_bytes(folder(), columns, times)
        return [[size / count / len(columns)] for size in sizes]

    size, theirs = benchmark.pedantic(measure)
    report(f"{title} on disk", "bytes", size, ("at most", target))
    report("The same beside InfluxDB", "bytes", {ours.NAME: size, influx.NAME: theirs})


@pytest.mark.timeout(1800)
@pytest.mark.parametrize(
    ("title", "write", "count"),
    [("a logger's table", write_table, 400_000), ("seismic samples", write_seismic, 60_000_000)],
    ids=["table", "seismic"],
)
def test_compressed_replay(benchmark, stack, folder, report, title, write, count):
    def archive(*options):
        server = stack.enter_context(ServerProcess(folder(), *options))
        _, columns = write(server.address, count)
        wait_until_idle(server)
        sink = stack.enter_context(rbnb.Sink(server.address))
        (info,), (name, expected) = sink.sources("bench"), columns.popitem()
        assert (info.disk_bytes < info.bytes / 2) == (not options)

        def speed(maps):
            began, seen = time.perf_counter(), 0
            while seen < count:
                values = next(maps)[f"bench/{name}"].values
                assert np.array_equal(values, expected[seen : seen + len(values)])
                seen += len(values)
            return info.bytes / 1e6 / (time.perf_counter() - began)

        def run():
            with sink.subscribe("bench", start="oldest") as stream:
                subscribed = speed(stream.batches())
            return subscribed, speed(sink.request_chunks("bench", last=math.inf))

        return run

    runs = alternate(benchmark, {ours.NAME: archive(), "raw": archive("--no-compress")}, 5)
    for at, way in enumerate(("subscription", "request")):
        rivals = {name: [run[at] for run in each] for name, each in runs.items()}
        report(f"Replay of {title}, compressed, by a {way}", "MB/s", rivals, ("at least", 0.333))


def test_file_of_a_compressing_ring(benchmark, stack, folder, report):
    """Compressed blocks differ in size, which might cut the free pages into useless pieces."""
    frame, limit = signals.seismic(1 << 21), 256 << 20
    server = stack.enter_context(ServerProcess(data := folder()))

    def wrap():
        start = START
        with rbnb.Source("bench", server.address, max_bytes=limit, cache=1) as source:
            for number in range(4 * limit // frame.nbytes):
                for part in np.split(frame // (number % 7 + 1), 128):
                    source.flush({"z": part}, rate=10**6, time=start)
                    start = None
                source.sync()
                if number % 16 == 15:
                    wait_until_idle(server)
        return (data / "data.mdb").stat().st_size / 1e6

    rivals = {ours.NAME: [benchmark.pedantic(wrap)], "the samples": [limit / 1e6]}
    report("The file after four wraps of seismic samples", "MB", rivals, ("at most", 1))
