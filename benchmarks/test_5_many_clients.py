"""Many clients at once, while another asks for a second of data again and again.

They keep up if the frames of the last tenth of the run are less than two seconds old on arrival.
"""

import itertools
import threading
import time

import numpy as np
import pytest

import rbnb
from benchmarks import frames
from benchmarks.systems import ours
from benchmarks.table import alternate

SECONDS = 10


class Sources:
    def __init__(self, address, count):
        self._sources = [rbnb.Source(f"s{number}", address) for number in range(count)]

    def run(self, rate):
        frame, start = frames.SMALL.copy(), time.monotonic()
        for number in frames.ticks(SECONDS * rate, rate):
            frame[:2] = number, start + number / rate  # so that a late flush counts too
            for source in self._sources:
                source.flush({"x": frame})
        for source in self._sources:
            source.sync()


class Subscribers:
    def __init__(self, address, count):
        self._sink = rbnb.Sink(address)
        self._streams = [self._sink.subscribe("s*/x") for _ in range(count)]

    def run(self, sources, rate):
        """Read all frames, and return the ages of the last tenth on arrival, in milliseconds."""
        ages, total = [], SECONDS * rate

        def follow(stream):
            seen, own = {}, []
            for batch in stream.batches():
                (series,), now = batch.values(), time.monotonic()
                numbers, stamps = series.values[:, :2].T
                first = seen.get(batch.source, 0)
                assert np.array_equal(numbers, np.arange(first, first + len(numbers)))
                seen[batch.source] = first + len(numbers)
                own += (1000 * (now - stamps[numbers >= 0.9 * total])).tolist()
                if len(own) == sources * total // 10:
                    ages.append(own)
                    return

        threads = [threading.Thread(target=follow, args=[each]) for each in self._streams]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        assert len(ages) == len(threads)
        return list(itertools.chain(*ages))


@pytest.mark.parametrize(
    ("title", "sources", "rate", "subscribers"),
    [("200 sources at 100 Hz", 200, 100, 1), ("50 subscribers at 1 kHz", 1, 1000, 50)],
)
def test_crowd(benchmark, serve, spawn, report, title, sources, rate, subscribers):
    address = serve(ours)
    with rbnb.Source("probe", address) as source:
        source.flush({"x": np.arange(10_000.0)}, rate=1000)
    readers, writers = spawn(Subscribers, address, subscribers), spawn(Sources, address, sources)

    def run():
        readers.start("run", sources, rate)
        writers.start("run", rate)
        delays = []
        while not writers.done:
            began = time.perf_counter()
            values = sink.request("probe/x", last=1)["probe/x"].values
            delays.append(1000 * (time.perf_counter() - began))
            assert np.array_equal(values, np.arange(9000, 10_000))
            time.sleep(0.05)
        writers.result()
        return max(readers.result()), np.median(delays), max(delays)

    with rbnb.Sink(address) as sink:
        sink.sources()
        ages, usual, worst = zip(*alternate(benchmark, {"": run}, 3, warmups=0)[""], strict=True)
    report(f"{title}: the oldest frame on arrival", "ms", ages, ("at most", 2000))
    report(f"{title}: the median request", "ms", usual, ("at most", 100))
    report(f"{title}: the slowest request", "ms", worst)
