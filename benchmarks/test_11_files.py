"""The speed and memory of importing and exporting large files, with the real commands."""

import re
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet
import pytest
import soundfile

import rbnb
from benchmarks.table import alternate
from tests.processes import RBNB, ServerProcess, environment

START = np.datetime64("2025-03-01", "ms")
ROWS = 500_000  # at a time
MEMORY = ("at most", 500)


def timed(command, server):
    """Run a command, and return its seconds and its peak of resident megabytes.

    The peak comes from /proc, because `getrusage` would count the parent's memory.
    """
    began, peak = time.perf_counter(), 0.0
    with subprocess.Popen(
        command, env=environment(server.address), stdout=subprocess.DEVNULL
    ) as process:
        while process.poll() is None:
            status = Path(f"/proc/{process.pid}/status").read_text()
            if found := re.search(r"VmHWM:\s+(\d+)", status):
                peak = int(found[1]) * 1024 / 1e6
            time.sleep(0.02)
    assert process.returncode == 0
    return time.perf_counter() - began, peak


def write_table(path, dated):
    """Write 1 GB of CSV with eight values a row. Return the count of rows, and the last row."""
    random, count = np.random.default_rng(0), 0
    with path.open("wb") as file:
        file.write(b"time,a,b,c,d,e,f,g,h\n")
        while file.tell() < 1e9:
            times = START + 10 * np.arange(count, count + ROWS)
            column = pc.cast(pa.array(times), pa.string()) if dated else times.astype(int) / 1000
            values = random.normal(20, 5, (8, ROWS)).round(4)
            table = pa.table([column, *values], names=list("tabcdefgh"))
            options = pyarrow.csv.WriteOptions(include_header=False, quoting_style="none")
            pyarrow.csv.write_csv(table, file, options)
            count += ROWS
    return count, values[:, -1].tolist()


@pytest.mark.parametrize("times", ["dates", "seconds"])
def test_import(benchmark, report, stack, folder, times):
    path = folder() / "table.csv"
    count, last = write_table(path, times == "dates")
    megabytes, peaks = path.stat().st_size / 1e6, []
    server = stack.enter_context(ServerProcess(folder()))
    sink = stack.enter_context(rbnb.Sink(server.address))

    def ours():
        seconds, peak = timed([*RBNB, "import", path, "--source", "table"], server)
        peaks.append(peak)
        assert [each.samples for each in sink.channels("table/*")] == [count] * 8
        assert [each.values[-1] for each in sink.request("table/*", last="5ms").values()] == last
        timed([*RBNB, "ring", "delete", "table", "--yes"], server)
        return megabytes / seconds

    def pandas(setup="pass"):
        code = f"import pandas; {setup}; assert len(pandas.read_csv({str(path)!r})) == {count}"
        return megabytes / timed([sys.executable, "-c", code], server)[0]

    contenders = {
        "rbnb": ours,
        "`pandas.read_csv`": pandas,
        "the same in one thread": lambda: pandas("pandas.options.mode.max_threads = 1"),
    }
    runs = alternate(benchmark, contenders, rounds=5, warmups=0)
    report(f"Import of 1 GB of CSV, with times as {times}", "MB/s", runs, ("at least", 0.5))
    report("The same: peak memory", "MB", peaks, MEMORY)


def lines_in(path):
    with path.open("rb") as file:
        return sum(each.count(b"\n") for each in iter(lambda: file.read(1 << 24), b""))


def length_in_npz(path):
    with np.load(path) as file, file.zip.open("rig/x.npy") as array:
        np.lib.format.read_magic(array)
        return np.lib.format.read_array_header_1_0(array)[0][0]


@pytest.mark.parametrize(
    ("suffix", "blocks", "count_in"),
    [
        ("wav", 314, lambda path: soundfile.info(path).frames),
        ("npz", 252, length_in_npz),
        ("parquet", 290, lambda path: pyarrow.parquet.read_metadata(path).num_rows),
        ("csv", 86, lambda path: lines_in(path) - 1),
    ],
    ids=["wav", "npz", "parquet", "csv"],
)
def test_export(benchmark, report, stack, folder, suffix, blocks, count_in):
    """Export eight channels of noise. `blocks` is chosen to make a file of 5 GB."""
    path, random = folder() / f"out.{suffix}", np.random.default_rng(0)
    server = stack.enter_context(ServerProcess(folder()))
    with rbnb.Source("rig", server.address, archive="all") as source:
        for block in range(blocks):
            noise = random.standard_normal((ROWS, 8), np.float32)
            source.flush({"x": noise}, rate=50_000, time=None if block else START)

    def measure():
        seconds, peak = timed([*RBNB, "export", "rig", "-o", path], server)
        assert count_in(path) == blocks * ROWS
        size = path.stat().st_size
        report(f"Export of {size / 1e9:.1f} GB of {suffix}", "MB/s", [size / 1e6 / seconds])
        report("The same: peak memory", "MB", [peak], MEMORY)

    benchmark.pedantic(measure, rounds=1)
