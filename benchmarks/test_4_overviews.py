"""The time for an overview of 2,000 points of sound, in a window whose edges lie within blocks."""

import time

import numpy as np

import rbnb
from benchmarks.archives import START
from benchmarks.systems import ours
from benchmarks.table import alternate

POINTS = 2000
FRAME = 50_000
MARGIN = 12_345


def test_overviews(benchmark, serve, report):
    address = serve(ours)
    noise = np.random.default_rng(0).integers(-1000, 1000, FRAME, np.int16)

    def ring(power):
        name, count = f"sound{power}", 10**power
        spiky = noise.copy()
        spiky[7] = 30_000
        with rbnb.Source(name, address, cache=1, archive="all") as source:
            for number in range(count // FRAME + 1):
                start = {} if number else {"time": START}
                source.flush({"x": spiky if number == 11 else noise}, rate=FRAME, **start)
        start = np.datetime64(START, "s") + np.timedelta64(MARGIN * 10**9 // FRAME, "ns")

        def once():
            began = time.perf_counter()
            x = sink.overview(f"{name}/x", start=start, duration=count / FRAME, points=POINTS)
            took, (x,) = time.perf_counter() - began, x.values()
            assert x.count.sum() == count
            assert np.count_nonzero(x.max == 30_000) == 1
            return 1000 * took

        return lambda: np.median([once() for _ in range(5)])

    with rbnb.Sink(address) as sink:
        runs = alternate(benchmark, {power: ring(power) for power in (6, 7, 8)}, 15)
    for power, shown in ((7, "10⁷"), (8, "10⁸")):
        rivals = {ours.NAME: runs[power], "10⁶ samples": runs[6]}
        target = ("at most", 2) if power == 8 else None
        report(f"An overview of {shown} samples", "ms", rivals, target)
