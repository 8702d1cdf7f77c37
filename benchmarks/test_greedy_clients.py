"""What stalled and greedy clients cost the server's memory, and a client that behaves."""

import statistics
import time

import psutil
import pytest

import rbnb
from benchmarks import roles
from tests.processes import ServerProcess

FRAMES = 16_384  # 1 GiB
SECONDS = 10


@pytest.mark.parametrize("role", [roles.stall, roles.request_everything])
def test_beside_a_greedy_client(benchmark, spawn, record_property, tmp_path, role):
    with ServerProcess(tmp_path) as server, rbnb.Sink(server) as sink:
        writer = spawn(roles.write, server.address, roles.bulk)
        writer.send((0, FRAMES))
        assert writer.recv() == "synced"
        process, delays, memory = psutil.Process(server.process.pid), [], []

        def own_megabytes():
            used = process.memory_info()
            return (used.rss - used.shared) / 1e6

        def probe():
            end = time.monotonic() + SECONDS
            with rbnb.Source("probe", server) as source:
                while time.monotonic() < end:
                    began = time.perf_counter()
                    source.flush({"x": len(delays)})
                    source.sync()
                    assert sink.request("probe/x")["probe/x"].values[0] == len(delays)
                    delays.append(1000 * (time.perf_counter() - began))
                    memory.append(own_megabytes())

        before = own_megabytes()
        spawn(role, server.address)
        benchmark.pedantic(probe, rounds=1)
    (tmp_path / "data.mdb").unlink()

    record_property("server, MB", f"{before:.0f} before, at most {max(memory):.0f}")
    record_property(
        "write and read back, ms", f"{statistics.median(delays):.0f}, at most {max(delays):.0f}"
    )
    assert max(memory) < before + 600
    assert max(delays) < 2000
