"""The time to request 10,000 samples, from archives that were written one sample a frame."""

import itertools
import statistics

import psutil
import pytest

from benchmarks.archives import START, drop_from_cache, write_samples
from benchmarks.systems import ours, redis_streams
from benchmarks.table import alternate
from tests.processes import ServerProcess

WINDOW = 10_000
ROUNDS = 11


@pytest.fixture
def archive(stack, folder):
    """A function that writes an archive, and makes a contender for it.

    The contender returns the time of a window from the disk, and then from the kernel's cache.
    """

    def start(count, **how):
        data = folder()
        server = stack.enter_context(ServerProcess(data))
        write_samples(server, "other", WINDOW * 3)
        write_samples(server, "bench", count, **how)
        server.stop()
        firsts = _window_starts(count)

        def run():
            drop_from_cache(data)
            server.start()
            reader, first = ours.Reader(server.address, "request"), next(firsts)
            for _ in range(20):  # the connection and the code are warm
                reader.window(START, 0, WINDOW, "other/c0")
            drop_from_cache(data)  # what the kernel has read ahead
            disk = psutil.Process(server.process.pid).io_counters
            before = disk().read_bytes
            cold, *warm = (reader.window(START, first, WINDOW) for _ in range(10))
            assert disk().read_bytes > before
            server.stop()
            return cold, statistics.median(warm)

        return run

    return start


def _window_starts(count):
    """Yield starts all over the archive, but not in its newest frames, which are in memory."""
    return (step * 7_919_333 % (count - 2 * WINDOW) for step in itertools.count(1))


@pytest.mark.timeout(1800)
def test_windows(benchmark, archive, serve, spawn, report):
    port, firsts = serve(redis_streams), _window_starts(10**6)
    spawn(redis_streams.Writer, port).call("samples", START, 10**6)
    redis = redis_streams.Reader(port)
    redis.window(START, 0, WINDOW)
    contenders = {
        "plain": archive(10**6),
        "large": archive(10**7),
        "small": archive(3 * WINDOW),
        "slow": archive(3 * WINDOW, slowly=True),
        "wide": archive(3 * WINDOW, channels=1000),
        "redis": lambda: [min(redis.window(START, next(firsts), WINDOW) for _ in range(2))] * 2,
    }
    runs = alternate(benchmark, contenders, ROUNDS)
    cold, warm = ({name: [run[at] for run in runs[name]] for name in runs} for at in (0, 1))

    rivals = {ours.NAME: cold["plain"], redis_streams.NAME: cold["redis"]}
    title = "A cold window of 10,000 samples out of 10⁶"
    report(title, "ms", rivals, ("at most", 0.333), [redis_streams])
    for kind, figures in (("A cold window", cold), ("A warm window", warm)):
        for title, name, rival, other, limit in (
            ("out of 10⁷", "large", "out of 10⁶", "plain", 1.3),
            ("out of 30,000 written slowly", "slow", "in bulk", "small", 1.3),
            ("of one channel in 1,000", "wide", "of one alone", "small", 3),
        ):
            rivals = {ours.NAME: figures[name], rival: figures[other]}
            report(f"{kind} {title}", "ms", rivals, ("at most", limit))
