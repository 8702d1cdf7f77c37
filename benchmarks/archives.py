"""Writes archives for benchmarks that read them cold, and drops them from the kernel's cache."""

import os
import time

import psutil

import rbnb
from rbnb.store.compaction.compactor import FRESH_SECONDS

# The time of the first sample, in seconds. One follows each millisecond. In the channel `c0`, each
# sample's value is its number.
START = 1_700_000_000


def write_samples(server, name, count, *, channels=1, slowly=False):
    """Write `count` frames with one sample of each channel. `slowly` commits each by itself."""
    frame = {f"c{number - channels // 2}": -1.0 for number in range(channels)}
    with rbnb.Source(name, server, archive="all") as source:
        for number in range(count):
            frame["c0"] = float(number)
            source.flush(frame, time=START + number / 1000)
            if slowly:
                source.sync()


def wait_until_idle(server):
    """Wait until a server's process has compressed and sorted all that it has been sent."""
    cpu = psutil.Process(server.process.pid).cpu_times
    while True:
        before = sum(cpu()[:2])
        time.sleep(2 * FRESH_SECONDS + 1)  # a block may stay raw for twice that long
        if sum(cpu()[:2]) - before < 0.1:
            return


def drop_from_cache(folder):
    """Drop an archive from the kernel's cache, except for the pages that a server has touched."""
    with (folder / "data.mdb").open("rb") as file:
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
