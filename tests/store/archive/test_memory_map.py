"""The memory map follows the data, and needs little address space."""

import math
import sys
import threading

import numpy as np
import pytest

import rbnb
from rbnb.store.archive import memory_map
from rbnb.store.checking import check_archive
from tests.conftest import Restartable
from tests.processes import RBNB, ServerProcess, run, until
from tools.administration import delete_ring, get_status


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.setattr(memory_map, "HEADROOM_BYTES", 2 << 20)
    server = Restartable(tmp_path / "data")
    yield server
    server.stop()


def write(server, numbers, size=20_000, name="lab"):
    with rbnb.Source(name, server, archive="all", cache=0) as source:
        for number in numbers:
            source.flush({"x": np.full(size, number)})


def numbers(sink):
    return sink.request("lab/x", last=math.inf)["lab/x"].values[:, -1].tolist()


def test_the_map_grows_beside_readers(server, sink):
    write(server, [0])
    writing = threading.Thread(target=write, args=(server, range(1, 200)))
    writing.start()
    while writing.is_alive():
        assert (found := numbers(sink)) == [*range(len(found))]
    server.restart()
    assert numbers(sink) == [*range(200)]


def test_one_frame_can_be_many_times_the_map(server, sink):
    write(server, [7], size=3_000_000)
    assert numbers(sink) == [7]


def test_a_check_goes_on_though_the_server_outgrows_its_map(tmp_path, monkeypatch):
    monkeypatch.setattr("rbnb.store.archive.environment._READER_HEADROOM", 0)
    with ServerProcess(tmp_path) as server:
        write(server, [0])
        findings = check_archive(tmp_path, lambda nbytes: write(server, range(5)))
    assert (findings.problems, findings.frames > 1) == ([], True)


@pytest.mark.filterwarnings("ignore:.*queues its frames:rbnb.DataWarning")
def test_a_map_that_cannot_grow_leaves_room_to_delete(server, sink, monkeypatch):
    write(server, range(20), name="old")
    monkeypatch.setattr(memory_map, "_can_map", lambda nbytes: False)
    with rbnb.Source("lab", server, archive="all") as source:
        with pytest.raises(rbnb.StorageFull, match="memory map is full"):
            for count in range(1, 100):
                source.flush({"x": np.full(20_000, count)})
                source.sync()
        assert get_status(server).room_bytes < 300_000
        delete_ring(server, "old")
        until(lambda: not source.pending)
    assert numbers(sink) == [*range(1, count + 1)]


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux keeps to a limit on address space")
def test_the_server_starts_writes_and_backs_up_in_16_gib_of_address_space(
    tmp_path, nowhere, monkeypatch
):
    limited = ["sh", "-c", f'ulimit -v {16 << 20} && exec "$@"', "sh", *RBNB]
    monkeypatch.setattr("tests.processes.RBNB", limited)
    with ServerProcess(tmp_path / "data") as server:
        write(server, range(10))
        backup = ["archive", "backup", tmp_path / "backup", "--data", tmp_path / "data"]
        assert run([*limited, *backup], nowhere).returncode == 0
    with ServerProcess(tmp_path / "backup") as restored, rbnb.Sink(restored) as sink:
        assert numbers(sink) == [*range(10)]
