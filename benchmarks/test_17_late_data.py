"""Writing and reading samples that arrive newest first or jumbled, against the same in order."""

import statistics
import time

import numpy as np
import pytest

import rbnb
from benchmarks.archives import START, wait_until_idle
from benchmarks.systems import ours
from benchmarks.table import alternate
from tests.processes import ServerProcess

FRAME = 1000
WINDOW = 10_000
ORDERS = {
    "in order": np.arange,
    "newest first": lambda count: np.arange(count)[::-1],
    "jumbled": lambda count: np.random.default_rng(0).permutation(count),
}


@pytest.mark.timeout(1800)
@pytest.mark.parametrize(("count", "shown"), [(10**6, "10⁶"), (10**7, "10⁷")])
def test_late_data(benchmark, stack, folder, report, count, shown):
    """Every sample is shuffled by itself, so each frame of a jumbled ring spans all its times."""
    first, dice = np.datetime64(START, "s").astype("M8[ms]"), np.random.default_rng(1)
    values = np.round(dice.normal(0, 0.1, count).cumsum(), 2)
    starts = dice.integers(0, count - WINDOW, 15)

    def ring(order):
        server = stack.enter_context(ServerProcess(folder()))
        for timings in (writing, repeating):
            began = time.perf_counter()
            with rbnb.Source(
                "bench", server.address, archive="all", cache=1, late="merge"
            ) as source:
                for numbers in ORDERS[order](count).reshape(-1, FRAME):
                    source.flush({"x": values[numbers]}, times=first + numbers)
            timings[order] = [time.perf_counter() - began]
            wait_until_idle(server)
        sink = stack.enter_context(rbnb.Sink(server.address))

        def window(start, size):
            began = time.perf_counter()
            x = sink.request("bench/x", start=first + start, duration=size / 1000)["bench/x"]
            took = time.perf_counter() - began
            assert np.array_equal(x.values, values[start : start + size])
            assert np.array_equal(x.times, first + np.arange(start, start + size))
            return 1000 * took

        def overview():
            began = time.perf_counter()
            x = sink.overview("bench/x", last="inf", points=1000)["bench/x"]
            took = time.perf_counter() - began
            assert (x.count.sum(), np.nanmax(x.max)) == (count, values.max())
            return 1000 * took

        return lambda: (
            statistics.median(window(start, WINDOW) for start in starts),
            window(0, count),
            statistics.median(overview() for _ in range(5)),
        )

    writing, repeating = {}, {}
    runs = alternate(benchmark, {order: ring(order) for order in ORDERS}, 7)
    for order in ("newest first", "jumbled"):
        for at, title in enumerate(
            ("A window of 10,000 out of", "A window of all", "An overview of")
        ):
            rivals = {
                name: [run[at] for run in runs[each]]
                for name, each in ((ours.NAME, order), ("in order",) * 2)
            }
            report(f"{title} {shown} samples, {order}", "ms", rivals, ("at most", 2))
        for title, timings in (("Writing", writing), ("Repeating", repeating)):
            rivals = {ours.NAME: timings[order], "in order": timings["in order"]}
            report(f"{title} {shown} samples, {order}", "s", rivals)
