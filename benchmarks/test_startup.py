"""From starting `rbnb serve` on an archive of 2 GiB to its first answer with data."""

import os
import statistics
import time

import numpy as np
import pytest

import rbnb
from tests.processes import ServerProcess, until

SIZE = 2 << 30
TARGET_SECONDS = 2


def fill(server, rings, channels):
    """Frames of 64 KiB, and then some single samples, so that every ring has a tail."""
    wide = np.zeros((8192 // channels, channels))
    names = [f"c{number}" for number in range(channels)]
    for ring in range(rings):
        with rbnb.Source(f"ring{ring}", server, archive="all") as source:
            for _ in range(SIZE // rings // wide.nbytes + 1):
                source.flush(wide, channels=names, rate=1e9)
            for number in range(20):
                source.flush(dict.fromkeys(names, number))
                source.sync()


def forget(path):
    """Drop a file from the kernel's cache, as a reboot would."""
    with path.open("rb") as file:
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


@pytest.mark.timeout(600)
@pytest.mark.parametrize(("rings", "channels"), [(1, 1), (200, 32)])
def test_startup(benchmark, record_property, tmp_path, rings, channels):
    seconds = {"stop": [], "kill": []}
    with ServerProcess(tmp_path) as server:
        fill(server, rings, channels)
        busy = rbnb.Source("busy", server, archive=1000, on_full="drop")

        def restart(how):
            until(lambda: not busy.pending)
            for _ in range(200):  # so that it ends in the midst of writing
                busy.flush({"x": np.zeros(8192)})
            getattr(server, how)()
            forget(tmp_path / "data.mdb")
            began = time.perf_counter()
            server.start()
            with rbnb.Sink(server) as sink:
                assert sink.request("ring0/c0")["ring0/c0"].values.tolist() == [19]
            seconds[how].append(time.perf_counter() - began)

        benchmark.pedantic(lambda: [restart(how) for how in seconds], rounds=5)
        busy.close()
    assert (tmp_path / "data.mdb").stat().st_size > SIZE
    (tmp_path / "data.mdb").unlink()
    for how, times in seconds.items():
        text = f"{statistics.median(times):.2f}, at most {max(times):.2f}"
        record_property(f"seconds after a {how}", text)
    assert max(map(max, seconds.values())) < TARGET_SECONDS
