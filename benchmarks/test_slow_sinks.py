"""Sinks that cannot keep up: what they cost the source and the server, and what they see."""

import statistics
import time

import numpy as np
import psutil

import rbnb
from benchmarks import roles
from tests.processes import ServerProcess

BULK_FRAMES = 4096  # 256 MiB
ROUNDS = 5


def test_a_slow_subscriber(benchmark, spawn, record_property, tmp_path):
    """The source's speed alone and then beside the subscriber, and the server's own memory."""
    with ServerProcess(tmp_path) as server, rbnb.Sink(server) as sink:
        source = spawn(roles.write, server.address, roles.bulk)
        speeds, memory = [], []

        def one_round(first):
            began = time.perf_counter()
            source.send((first, BULK_FRAMES))
            assert source.recv() == "synced"
            speeds.append(BULK_FRAMES * 65536 / (time.perf_counter() - began) / 1e6)
            used = psutil.Process(server.process.pid).memory_info()
            memory.append((used.rss - used.shared) / 1e6)  # without the archive's mapped pages

        for _ in range(ROUNDS):
            one_round(0)
        subscriber = spawn(roles.read_slowly, server.address)
        firsts = iter(range(0, ROUNDS * BULK_FRAMES, BULK_FRAMES))
        benchmark.pedantic(lambda: one_round(next(firsts)), rounds=ROUNDS)
        subscriber.send(ROUNDS * BULK_FRAMES)
        assert subscriber.recv() == len(sink.sources()[0].frames) // 2

    alone, beside = statistics.median(speeds[:ROUNDS]), statistics.median(speeds[ROUNDS:])
    record_property("source, MB/s", f"{alone:.0f} alone, {beside:.0f} beside the subscriber")
    record_property("server, MB after each round", " ".join(f"{each:.0f}" for each in memory))
    assert beside > 0.7 * alone
    assert memory[-1] < max(memory[:ROUNDS]) + 100


def test_a_slow_monitor(benchmark, spawn, record_property, tmp_path):
    """Twelve seconds of a 200 Hz source, read at 20 Hz with a `max_lag` of 0.1 s."""
    with ServerProcess(tmp_path) as server, rbnb.Sink(server) as sink:
        source = spawn(roles.write, server.address, roles.paced)
        stream = sink.monitor("bench/*", max_lag=0.1)
        ages, rare = [], []

        def follow():
            source.send((0, 2400))
            for frame in stream:
                if "bench/rare" in frame:
                    rare.append(frame.frames[0])
                if fast := frame.get("bench/fast"):
                    ages.append((time.time_ns() - fast.times.view(np.int64)[0]) / 1e6)
                if frame.frames[0] == 2399:
                    return
                time.sleep(0.05)

        benchmark.pedantic(follow, rounds=1)

    late = ages[-40:]
    record_property("age after 10 s, ms", f"{statistics.median(late):.0f}, at most {max(late):.0f}")
    assert max(late) < 200
    assert rare == list(range(0, 2400, 300))
