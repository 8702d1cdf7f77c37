"""What rbnb takes of a machine: memory, disk, an idle CPU, and the time to start."""

import statistics
import subprocess
import sys
import time

import psutil
import pytest

import rbnb
from benchmarks import frames
from benchmarks.frames import BULK_BYTES
from benchmarks.systems import ours
from benchmarks.table import alternate
from tests.processes import RBNB, ServerProcess, own_megabytes

BUDGET = 256 << 20


@pytest.mark.timeout(1200)
def test_memory(benchmark, stack, folder, spawn, report):
    """The ring's cache would hold all its 1 GiB, so the budget is what bounds it."""
    server = stack.enter_context(ServerProcess(folder(), "--memory", str(BUDGET)))
    stalled = spawn(ours.Reader, server.address)
    writer = spawn(ours.Writer, server.address, {"cache": 16_384, "archive": 16_384})
    total, readings = (10 << 30) // BULK_BYTES, []

    def run():
        writer.start("bulk", 0, total)
        while not writer.done:
            readings.append(own_megabytes(server))
            time.sleep(0.05)
        writer.result()

    benchmark.pedantic(run, rounds=1)
    stalled.call("wake", total)
    fifth = len(readings) // 5
    early, late = map(statistics.median, (readings[fifth : 2 * fifth], readings[-fifth:]))
    title = "Memory while 10 GiB pass a stalled subscriber"
    report(
        f"{title}: the peak over the budget", "MB", [max(readings) - BUDGET / 1e6], ("at most", 200)
    )
    report(
        "The same: in the last fifth",
        "MB",
        {"rbnb": [late], "the second fifth": [early]},
        ("at most", 1.05),
    )


class Scalars:
    def __init__(self, address, limits):
        self._source = rbnb.Source("bench", address, **limits)

    def write(self, first, count):
        for number in range(first, first + count):
            self._source.flush({"x": float(number)})
        self._source.sync()


@pytest.mark.timeout(1200)
@pytest.mark.parametrize(
    ("title", "kind", "method", "held", "each"),
    [
        ("frames of 64 KiB", ours.Writer, "bulk", 2048, BULK_BYTES),
        ("one-sample frames", Scalars, "write", 1_000_000, 16),
    ],
    ids=["bulk", "samples"],
)
def test_disk(benchmark, stack, folder, spawn, report, title, kind, method, held, each):
    """Compare the data folder with the size of the samples and of any explicit times."""
    data = folder()
    server = stack.enter_context(ServerProcess(data))
    writer = spawn(kind, server.address, {"archive": held})
    benchmark.pedantic(writer.call, (method, 0, 11 * held), rounds=1)
    with rbnb.Sink(server) as sink:
        assert sink.sources("bench")[0].frames == range(10 * held, 11 * held)
        newest = sink.request("bench/x")["bench/x"].values[0]
        assert newest == (frames.SIGNAL[-1] if method == "bulk" else 11 * held - 1)
    size = sum(path.stat().st_size for path in data.iterdir())
    runs = {"rbnb": [size / 1e6], "the samples": [held * each / 1e6]}
    report(f"Disk after ten wraps of {title}", "MB", runs, ("at most", 1.5))


def test_idle(benchmark, stack, folder, report):
    process = psutil.Process(stack.enter_context(ServerProcess(folder())).process.pid)
    process.cpu_percent(2)
    report("An idle server", "% of a core", [benchmark.pedantic(process.cpu_percent, (20,))])


def test_starting_a_program(benchmark, report):
    def timed(*command):
        began = time.perf_counter()
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        return 1000 * (time.perf_counter() - began)

    contenders = {
        "python": lambda: timed(sys.executable, "-c", "pass"),
        "`import rbnb`": lambda: timed(sys.executable, "-c", "import rbnb"),
        "`from rbnb import Source`": lambda: timed(sys.executable, "-c", "from rbnb import Source"),
        "`rbnb --help`": lambda: timed(*RBNB, "--help"),
    }
    runs = alternate(benchmark, contenders, 9)
    bare = runs.pop("python")
    for name, figures in runs.items():
        report(name, "ms", {"rbnb": figures, "Python alone": bare})
