"""Many clients at once, while another asks for a second of data again and again.

They keep up if the frames of the last tenth of the run are less than two seconds old on arrival.
"""

import itertools
import statistics
import threading
import time

import numpy as np
import pytest

import rbnb
from benchmarks import frames
from benchmarks.systems import ours

SECONDS = 15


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
        """The ages of the last tenth of the frames, in milliseconds."""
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
    address, delays = serve(ours), []
    with rbnb.Source("probe", address) as source:
        source.flush({"x": np.arange(10_000.0)}, rate=1000)
    readers, writers = spawn(Subscribers, address, subscribers), spawn(Sources, address, sources)

    def run():
        readers.start("run", sources, rate)
        writers.start("run", rate)
        while not writers.done:
            began = time.perf_counter()
            assert sink.request("probe/x", last=1)["probe/x"].values[0] == 9000
            delays.append(1000 * (time.perf_counter() - began))
            time.sleep(0.05)
        writers.result()
        return readers.result()

    with rbnb.Sink(address) as sink:
        sink.sources()
        ages = benchmark.pedantic(run, rounds=1)
    report(f"{title}: the frames' age, median", "ms", [statistics.median(ages)])
    report(f"{title}: the frames' age, at most", "ms", [max(ages)], ("at most", 2000))
    report(f"{title}: a request, median", "ms", [statistics.median(delays)], ("at most", 100))
    report(f"{title}: a request, at most", "ms", [max(delays)])
