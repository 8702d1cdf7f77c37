"""Throughput from a source to a sink, compared with Redis and NATS.

A run lasts from the first frame until all are acknowledged, and the sink has checked them.
"""

import itertools
import os
import time

import pytest

from benchmarks.flush_forms import FORMS
from benchmarks.frames import BULK_BYTES, SIGNAL
from benchmarks.systems import bare_grpc, jetstream, ours, redis_streams
from benchmarks.table import alternate

PEERS = [redis_streams, jetstream]
SYSTEMS = [ours, *PEERS]
ROUNDS = 7
# Frames in a run, so that each takes about as long.
SMALL = {ours: 300_000, redis_streams: 60_000, jetstream: 100_000}


@pytest.fixture
def pipeline(serve, spawn):
    """A function that makes a contender, which returns its frames a second times `scale`."""

    def start(system, write, read, count, scale=1):
        address = serve(system)
        reader, writer = spawn(system.Reader, address), spawn(system.Writer, address)
        firsts = itertools.count(step=count)

        def run():
            first, began = next(firsts), time.perf_counter()
            reader.start(read, first, count)
            writer.call(write, first, count)
            reader.result()
            return scale * count / (time.perf_counter() - began)

        return run

    return start


def test_small_frames(benchmark, pipeline, report):
    contenders = {each.NAME: pipeline(each, "small", "small", SMALL[each]) for each in SYSTEMS}
    contenders["scalars"] = pipeline(ours, "scalars", "scalars", SMALL[ours])
    runs = alternate(benchmark, contenders, ROUNDS)
    scalars = runs.pop("scalars")
    report("Small frames, read in batches", "frames/s", runs, ("at least", 4), SYSTEMS)
    report(
        "Small frames as eight channels",
        "frames/s",
        runs | {ours.NAME: scalars},
        ("at least", 4),
        SYSTEMS,
    )


def test_small_frames_one_by_one(benchmark, pipeline, report):
    contenders = {each.NAME: pipeline(each, "small", "one_by_one", SMALL[each]) for each in SYSTEMS}
    runs = alternate(benchmark, contenders, ROUNDS)
    report("Small frames, read one by one", "frames/s", runs, ("at least", 2), SYSTEMS)


@pytest.mark.parametrize("name", FORMS)
def test_forms_of_flush(benchmark, serve, spawn, report, name):
    """Measure the source alone, with no sink."""
    count, addresses = 72_000, {each: serve(each) for each in SYSTEMS}

    def contender(system):
        writer, firsts = spawn(system.Writer, addresses[system]), itertools.count(step=count)

        def run():
            began = time.perf_counter()
            writer.call("form", name, next(firsts), count)
            return count / (time.perf_counter() - began)

        return run

    runs = alternate(benchmark, {each.NAME: contender(each) for each in SYSTEMS}, ROUNDS)
    flushed = (ROUNDS + 1) * count
    held = spawn(ours.Reader, addresses[ours], "request").call("held")
    assert held == (flushed, round(flushed * FORMS[name].numbers))
    report(FORMS[name].title, "frames/s", runs, ("at least", 1), SYSTEMS, redis_streams.NAME)


def test_bulk(benchmark, pipeline, folder, report):
    def disk():
        began, chunk = time.perf_counter(), SIGNAL.tobytes() * 128
        with (folder() / "plain").open("wb", buffering=0) as file:
            for _ in range(16):
                file.write(chunk)
                os.fdatasync(file.fileno())
        return 16 * len(chunk) / 1e6 / (time.perf_counter() - began)

    megabytes = BULK_BYTES / 1e6
    contenders = {each.NAME: pipeline(each, "bulk", "bulk", 4096, megabytes) for each in SYSTEMS}
    runs = alternate(benchmark, contenders | {"disk": disk}, ROUNDS)
    synced = {ours.NAME: runs[ours.NAME], "a plain file, synced every 8 MiB": runs.pop("disk")}
    report("Frames of 64 KiB", "MB/s", runs, ("at least", 1.2), SYSTEMS, redis_streams.NAME)
    report("The same against the disk alone", "MB/s", synced)


def test_replay(benchmark, serve, spawn, report):
    count, address = (1 << 30) // BULK_BYTES, serve(ours)
    spawn(ours.Writer, address).call("bulk", 0, count)
    sink, bare = spawn(ours.Reader, address, "request"), spawn(bare_grpc.Reader, serve(bare_grpc))

    def speed(reader, method):
        began = time.perf_counter()
        reader.call(method, count)
        return count * BULK_BYTES / 1e6 / (time.perf_counter() - began)

    contenders = {
        "subscription": lambda: speed(sink, "replay"),
        "request": lambda: speed(sink, "request_all"),
        "bare": lambda: speed(bare, "replay"),
    }
    runs = alternate(benchmark, contenders, 5)
    for way in ("subscription", "request"):
        rivals = {ours.NAME: runs[way], bare_grpc.NAME: runs["bare"]}
        report(f"Replay of 1 GiB by a {way}", "MB/s", rivals, ("at least", 0.7), [bare_grpc])
