"""A full disk, a full map and `max_disk`: frames wait at their source, and nothing else stops."""

import math
import os
import shutil
import subprocess
import sys
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import rbnb
from rbnb.jobs.agent.agent import Agent
from rbnb.model.times import HOUR, SECOND
from rbnb.store import LocalStore
from rbnb.store.archive import memory_map, record_parts
from rbnb.wire.endpoint import resolve
from tests.conftest import Restartable
from tests.processes import until
from tools.administration import clear_ring, delete_ring, get_status, resize_ring

pytestmark = pytest.mark.filterwarnings("ignore:.*queues its frames:rbnb.DataWarning")

SIZE = 16 << 20


@pytest.fixture
def small_disk(tmp_path):
    """A real file system, mounted in a process's own namespace and reached through /proc."""
    script = f'mount -t tmpfs -o size={SIZE} small "$0" && echo mounted && read never'
    command = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, tmp_path]
    with suppress(FileNotFoundError), subprocess.Popen(command, stdin=-1, stdout=-1) as holder:
        if holder.stdout.readline():
            yield Path(f"/proc/{holder.pid}/root{tmp_path}")
            return
    assert not os.environ.get("CI"), "CI must be able to mount a small file system"
    pytest.skip(f"mounting a small file system needs `unshare`, which fails on this {sys.platform}")


@pytest.fixture(params=["disk is full", "map is full", "reached max_disk"])
def cause(request):
    return request.param


@pytest.fixture
def server(request, tmp_path, monkeypatch):
    cause = request.getfixturevalue("cause") if "cause" in request.fixturenames else "disk is full"
    folder = request.getfixturevalue("small_disk") if cause == "disk is full" else tmp_path
    if cause == "map is full":
        monkeypatch.setattr(memory_map, "MAX_BYTES", SIZE)
    server = Restartable(folder / "data", max_disk=SIZE if cause == "reached max_disk" else None)
    yield server
    server.stop()


@pytest.fixture
def let_pass(monkeypatch):
    """Moves the store's clocks on. Those by which sources retry keep running."""
    passed, submit = [], LocalStore.submit

    def submit_later(store, change):
        now = change.now
        later = now._replace(wall=now.wall + sum(passed), steady=now.steady + sum(passed))
        return submit(store, replace(change, now=later))

    monkeypatch.setattr(LocalStore, "submit", submit_later)
    return passed.append


def keeping_all(name, server):
    return rbnb.Source(name, server, archive="all")


def frame(number):
    return {"x": np.full(20_000, number)}


def numbers(sink, name):
    return sink.request(f"{name}/x", last=math.inf)[f"{name}/x"].values[:, -1].tolist()


def write(server, name, count):
    with keeping_all(name, server) as source:
        for number in range(count):
            source.flush(frame(number))


def fill(source, first=0):
    """Flush until the server refuses. Returns the next number, and the refusal."""
    for number in range(first, first + 1000):
        source.flush(frame(number))
        try:
            source.sync()
        except rbnb.StorageFull as refusal:
            return number + 1, refusal
    pytest.fail("the server took more than can fit")


def take_every_byte(path):
    with suppress(OSError), path.open("ab", buffering=0) as file:
        while file.write(bytes(4096)):
            pass


@pytest.mark.parametrize(
    "make_room",
    [
        clear_ring,
        delete_ring,
        lambda server, name: resize_ring(server, name, archive=1),
    ],
    ids=["clear", "delete", "resize"],
)
def test_frames_wait_until_there_is_room(cause, server, sink, make_room):
    write(server, "old", 40)
    with keeping_all("lab", server) as source:
        count, refusal = fill(source)
        assert cause in str(refusal) and refusal.unacknowledged == 1
        assert count > 20
        for number in range(count, count + 10):
            source.flush(frame(number))
        assert numbers(sink, "old") == list(range(40))
        assert numbers(sink, "lab")[: count - 1] == list(range(count - 1))
        until(lambda: any("'lab'" in x and cause in x for x in get_status(server).problems))
        assert source.pending

        make_room(server, "old")
        until(lambda: not source.pending)
    assert numbers(sink, "lab") == list(range(count + 10))
    assert not any("'lab'" in each for each in get_status(server).problems)


@pytest.mark.slow
def test_a_ring_can_be_filled_and_cleared_again_and_again(cause, server, sink):
    count, sizes = 0, []
    with keeping_all("lab", server) as source:
        for _ in range(6):
            first, (count, _) = count, fill(source, count)
            sizes.append(count - first)
            clear_ring(server, "lab")
            until(lambda: not source.pending)
            # The refused frame is stored once: after the clearing, or by a retry just before it.
            assert sink.sources("lab")[0].frames.stop == count
    # Freed pages lie in pieces, and not every piece can hold a block. And a round may end at once,
    # since LMDB takes them up only two commits later.
    assert max(sizes[-2:]) > 0.5 * sizes[0]


def test_a_full_ring_goes_on_once_its_frames_are_too_old(let_pass, cause, server, sink):
    with rbnb.Source("lab", server, max_age="1h") as source, keeping_all("other", server) as other:
        for number in range(60):
            source.flush(frame(number))
        source.sync()
        fill(other)
        # A retry may find room for the small frame that was refused, but never for this one.
        source.flush({"x": np.full((10, 20_000), 60)}, rate=1e6)
        with pytest.raises(rbnb.StorageFull):
            source.sync()
        assert numbers(sink, "lab") == list(range(60))
        let_pass(2 * HOUR)
        until(lambda: not source.pending and not other.pending)
    assert numbers(sink, "lab") == [60] * 10


@pytest.mark.parametrize(
    "limit", [{"archive": 20}, {"max_bytes": "3MB"}, {"max_age": "20s"}], ids=str
)
@pytest.mark.parametrize("restart", [False, True])
def test_a_ring_at_its_limit_goes_on_wrapping(let_pass, cause, server, sink, limit, restart):
    def wrap(source, numbers):
        for number in numbers:
            let_pass(SECOND)
            source.flush(frame(number))
            source.sync()

    with rbnb.Source("lab", server, **limit) as source:
        wrap(source, range(30))
        held, other = len(numbers(sink, "lab")), keeping_all("other", server)
        fill(other)
        if cause == "disk is full":
            take_every_byte(server.data.parent / "theirs")
        if restart:
            server.restart()
        wrap(source, range(30, 130))
        with suppress(rbnb.StorageFull):
            other.close(timeout=0)
    assert numbers(sink, "lab") == [*range(130 - held, 130)]


@pytest.mark.parametrize("limit", [{"archive": 200}, {"max_age": "1h"}], ids=str)
def test_a_ring_at_its_limit_that_grows_leaves_room_for_those_that_wrap(
    let_pass, server, sink, limit
):
    with rbnb.Source("lab", server, archive=3) as lab:
        for number in range(5):
            lab.flush(frame(number))
        with rbnb.Source("growing", server, **limit) as growing:
            for _ in range(2):
                for _ in range(150):
                    growing.flush({"small": 0})
                growing.sync()
                let_pass(2 * HOUR)
            fill(growing)
            for number in range(5, 50):
                lab.flush(frame(number))
                lab.sync()
            clear_ring(server, "growing")
            until(lambda: not growing.pending)
    assert numbers(sink, "lab") == [47, 48, 49]


def test_rings_with_no_size_leave_a_small_disk_room(server, sink):
    for name in "ab":
        with rbnb.Source(name, server) as source:
            for number in range(150):
                source.flush(frame(number))
                source.sync()
    a, b = sink.sources()
    assert SIZE / 12 < b.max_bytes < a.max_bytes <= SIZE / 8
    assert a.frames.stop == b.frames.stop == 150 and get_status(server).room_bytes > SIZE / 2


def test_a_reader_that_stalls_is_named_and_gets_no_more_than_the_room(server, sink):
    script = "import lmdb, sys; t = lmdb.open(sys.argv[1], readonly=True).begin(); print(); input()"
    command = [sys.executable, "-uc", script, server.data]
    with rbnb.Source("lab", server, archive=5) as source:
        with subprocess.Popen(command, stdin=-1, stdout=-1) as reader:
            reader.stdout.readline()
            count, refusal = fill(source)
            assert f"process {reader.pid} has been reading it for too long" in str(refusal)
            assert shutil.disk_usage(server.data).free > 0
            reader.kill()
        until(lambda: not source.pending)
    assert numbers(sink, "lab") == [*range(count - 5, count)]


def scatter(server):
    with keeping_all("a", server) as a, keeping_all("b", server) as b:
        for source in [a, b] * 20:
            source.flush({"x": np.zeros(40_000)})
            source.sync()
    delete_ring(server, "a")
    assert get_status(server).room_bytes > 6_000_000


def test_a_large_frame_fits_where_small_ones_were(server, sink):
    scatter(server)
    with keeping_all("camera", server) as source:
        source.flush({"x": np.ones(600_000)})
    assert numbers(sink, "camera") == [1]


def test_free_pages_in_too_small_pieces_are_no_room(server, sink, monkeypatch):
    monkeypatch.setattr(record_parts, "PART_BYTES", SIZE)
    scatter(server)
    with keeping_all("camera", server) as source:
        source.flush({"x": np.ones(600_000)})
        with pytest.raises(rbnb.StorageFull, match=r"disk is full.*too small pieces"):
            source.sync()
        assert get_status(server).room_bytes < 4_800_000
        delete_ring(server, "b")
        until(lambda: not source.pending)
    assert get_status(server).room_bytes > 6_000_000
    assert numbers(sink, "camera") == [1]


@pytest.mark.parametrize("restart", [False, True])
def test_deleting_works_when_another_program_has_taken_the_last_byte(server, sink, restart):
    write(server, "old", 60)
    with keeping_all("lab", server) as source:
        take_every_byte(server.data.parent / "theirs")
        count, _ = fill(source)
        if restart:
            server.restart()
        take_every_byte(server.data.parent / "theirs")
        assert numbers(sink, "old") == list(range(60))
        delete_ring(server, "old")
        until(lambda: not source.pending)
    assert numbers(sink, "lab") == list(range(count))


def test_writing_resumes_when_another_program_frees_its_space(server, sink):
    with keeping_all("lab", server) as source:
        take_every_byte(server.data.parent / "theirs")
        count, _ = fill(source)
        with rbnb.Source("live", server, archive=0) as in_memory:
            in_memory.flush(frame(7))
        assert numbers(sink, "live") == [7]
        (server.data.parent / "theirs").unlink()
        until(lambda: not source.pending)
    assert numbers(sink, "lab") == list(range(count))
    until(
        lambda: any(
            "disk" in line
            for line in sink.request("_log/message", last=math.inf)["_log/message"].values
        )
    )


def test_a_server_cannot_start_on_a_disk_with_no_room(small_disk):
    take_every_byte(small_disk / "theirs")
    with pytest.raises(rbnb.StorageFull, match="its disk is full"):
        rbnb.Server(small_disk)


def test_an_export_can_still_save_the_data(server, tmp_path_factory):
    folder = tmp_path_factory.mktemp("elsewhere")
    (folder / "agent.toml").write_text('tasks.export.output = "{id}.npz"')
    with keeping_all("lab", server) as source, rbnb.Jobs(server) as jobs:
        fill(source)
        with closing(Agent(folder / "agent.toml", resolve(server), {}, print)):
            job = jobs.wait(jobs.add("export", channels="lab"), 60)
        resize_ring(server, "lab", archive=5)
    assert (job.state, (folder / "1.npz").is_file()) == ("completed", True)
