"""The speed and lag of mirrors. Origin, mirror and destination are three processes on one disk."""

import itertools
import subprocess
import time
from contextlib import contextmanager

import numpy as np
import pytest

import rbnb
from benchmarks.delay_relay import DelayRelay
from benchmarks.frames import BULK_BYTES
from benchmarks.systems import ours
from benchmarks.table import alternate
from tests.processes import RBNB
from tools.administration import delete_ring


@contextmanager
def mirroring(origin, destination, *options):
    command = [*RBNB, "mirror", "bench", "--from", origin, "--to", destination, *options]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        try:
            assert process.stdout.readline()
            yield
        finally:
            process.terminate()


@pytest.mark.parametrize(
    ("kind", "count", "unit", "scale"),
    [
        ("bulk", (1 << 30) // BULK_BYTES, "MB/s", BULK_BYTES / 1e6),
        ("small", 4_000_000, "frames/s", 1),
    ],
)
def test_catching_up(benchmark, serve, spawn, report, kind, count, unit, scale):
    origin, destination = serve(ours), serve(ours)
    spawn(ours.Writer, origin).call(kind, 0, count)
    replayer, checker = (spawn(ours.Reader, each, "request") for each in (origin, destination))

    def replay():
        began = time.perf_counter()
        replayer.call("replay", count, kind)
        return scale * count / (time.perf_counter() - began)

    def catch_up(*sizes):
        with rbnb.Sink(destination) as sink, mirroring(origin, destination, *sizes):
            began = time.perf_counter()
            while sink.sources()[0].frames.stop < count:
                time.sleep(0.02)
            seconds = time.perf_counter() - began
        if "all" in sizes:
            checker.call("replay", count, kind)
        delete_ring(destination, "bench")
        return scale * count / seconds

    contenders = {
        "replay": replay,
        "disk": lambda: catch_up("--archive", "all"),
        "memory": lambda: catch_up("--archive", "0"),
    }
    runs = alternate(benchmark, contenders, 3)
    frames = "frames of 64 KiB" if kind == "bulk" else "small frames"
    for where in ("disk", "memory"):
        rivals = {ours.NAME: runs[where], "replay": runs["replay"]}
        target = ("at least", 0.6) if where == "disk" else None
        report(f"A mirror catches up on {frames}, into {where}", unit, rivals, target)


@pytest.mark.parametrize("way", ["pushes", "pulls"])
def test_keeping_up_over_a_long_link(benchmark, serve, spawn, report, way):
    origin, destination = ends = [serve(ours), serve(ours)]
    relay = spawn(DelayRelay, ends[way == "pushes"], 0.2)
    ends[way == "pushes"] = relay.call("address")
    relay.start("serve")
    writer, reader = spawn(ours.Writer, origin), spawn(ours.Reader, destination)
    firsts = itertools.count(step=2_000_000)

    def flat_out():
        """Return the milliseconds by which the destination's sink ends after the source."""
        first = next(firsts)
        reader.start("small", first, 2_000_000)
        writer.call("small", first, 2_000_000)
        ended = time.perf_counter()
        reader.result()
        return 1000 * (time.perf_counter() - ended)

    with mirroring(*ends, "--archive", "all"):
        lags = alternate(benchmark, {ours.NAME: flat_out}, 3)
        reader.start("ages", 20_000)
        writer.call("paced", 20_000, 1000)
        ages = reader.result()
    title = f"A mirror that {way} through 200 ms each way"
    report(
        f"{title}: lag after 2,000,000 small frames at full speed", "ms", lags, ("at most", 1000)
    )
    seconds = np.median(np.reshape(ages, (20, -1)), axis=1).tolist()
    report(f"{title}: age at 1,000 Hz, in each of 20 seconds", "ms", seconds, ("at most", 1000))
