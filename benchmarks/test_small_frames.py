"""Frames of 8 float64, one flush each, synced to the archive and read by a subscriber in batches.

Source, server and sink are three processes. A round lasts from the first flush until the source
has synced and the sink has checked the last frame.
"""

import itertools

import pytest

from benchmarks import roles
from tests.processes import ServerProcess

FRAMES = 500_000
TARGET = 150_000


@pytest.mark.parametrize("form", [roles.scalars, roles.arrays])
def test_small_frames(benchmark, spawn, record_property, tmp_path, form):
    with ServerProcess(tmp_path) as server:
        sink = spawn(roles.read, server.address)
        source = spawn(roles.write, server.address, form)
        firsts = itertools.count(step=FRAMES)

        def one_round():
            first = next(firsts)
            sink.send((first, FRAMES))
            source.send((first, FRAMES))
            assert source.recv() == "synced"
            assert sink.recv() == first + FRAMES

        benchmark.pedantic(one_round, rounds=5, warmup_rounds=1)

    times = benchmark.stats.stats
    median, low, high = (FRAMES / seconds for seconds in (times.median, times.max, times.min))
    record_property("frames a second", f"{median:,.0f} (from {low:,.0f} to {high:,.0f})")
    assert median >= TARGET
