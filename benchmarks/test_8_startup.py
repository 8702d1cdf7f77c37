"""The time from starting `rbnb serve` on an archive of 2 GiB to its first answer with data."""

import time

import numpy as np
import pytest

import rbnb
from benchmarks.archives import drop_from_cache
from tests.processes import ServerProcess, until

SIZE = 2 << 30


def fill(server, rings, channels):
    """Write frames of 64 KiB, and then some single samples, so that every ring has a tail."""
    wide = np.zeros((8192 // channels, channels))
    names = [f"c{number}" for number in range(channels)]
    for ring in range(rings):
        with rbnb.Source(f"ring{ring}", server, archive="all") as source:
            for _ in range(SIZE // rings // wide.nbytes + 1):
                source.flush(wide, channels=names, rate=1e9)
            for number in range(20):
                source.flush(dict.fromkeys(names, number))
                source.sync()


@pytest.mark.timeout(600)
@pytest.mark.parametrize(("rings", "channels"), [(1, 1), (200, 32)])
def test_startup(benchmark, report, stack, tmp_path, rings, channels):
    seconds = {"stop": [], "kill": []}
    with ServerProcess(tmp_path) as server:
        fill(server, rings, channels)
        busy = rbnb.Source("busy", server, archive=1000, on_full="drop")

        def restart(how):
            until(lambda: not busy.pending)
            for _ in range(200):  # so that it ends in the midst of writing
                busy.flush({"x": np.zeros(8192)})
            getattr(server, how)()
            drop_from_cache(tmp_path)
            began = time.perf_counter()
            server.start()
            with rbnb.Sink(server) as sink:
                assert sink.request("ring0/c0")["ring0/c0"].values.tolist() == [19]
            seconds[how].append(time.perf_counter() - began)

        benchmark.pedantic(lambda: [restart(how) for how in seconds], rounds=5)
        busy.close()
    assert (tmp_path / "data.mdb").stat().st_size > SIZE
    for how, times in seconds.items():
        title = f"Starting on 2 GiB in {rings} ring{'s' * (rings > 1)}, after a {how}"
        report(title, "s", times, ("at most", 2))
