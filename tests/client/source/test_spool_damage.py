"""A spool whose file is damaged, or whose disk is full."""

import sqlite3
from contextlib import closing

import numpy as np
import pytest

import rbnb
from rbnb.client.source.spool.database import Spool
from tests.client.source.spools import alone, rows, send
from tests.client.stored import stored, values
from tests.processes import until


def full(*_):
    raise rbnb.StorageFull("the disk is full")


@pytest.mark.parametrize(
    ("content", "error", "cause"),
    [(None, rbnb.InvalidArgument, "cannot use"), (b"notes\n" * 999, rbnb.Damaged, "move it away")],
)
def test_what_is_no_spool_is_refused_and_left_as_it_is(nowhere, folder, content, error, cause):
    path = folder / "spool.sqlite" if content else folder
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(content or b"")
    with pytest.raises(error, match=cause):
        rbnb.Source("lab", nowhere, spool=folder, wait=False)
    assert path.read_bytes() == (content or b"")


@alone
def test_a_damaged_batch_costs_only_itself(server, sink, folder):
    server.stop()
    with rbnb.Source("lab", server, spool=folder, wait=False) as lab:
        for number in range(3):
            lab.flush({"x": number})
            lab.sync(or_spooled=True)
    with closing(sqlite3.connect(folder / "spool.sqlite")) as database, database:
        database.execute("UPDATE batches SET data = zeroblob(length(data)) WHERE first = 1")
    server.start()
    with pytest.raises(rbnb.Damaged, match=r"spool .* is damaged \(1 frame was not"):
        send(server, folder)
    assert values(sink) == [0, 2]


@alone
def test_with_a_full_disk_frames_wait_in_memory(server, sink, folder, monkeypatch):
    server.stop()
    monkeypatch.setattr(Spool, "write", full)
    lab = rbnb.Source("lab", server, spool=folder, wait=False)
    lab.flush({"x": 0})
    until(lambda: lab._waiter.spooler.failure)
    with pytest.warns(rbnb.DataWarning, match="only in memory: the disk is full"):
        lab.flush({"x": 1})
    with pytest.raises(rbnb.StorageFull, match="2 frames were not") as caught:
        lab.close(timeout=0)
    assert [each["lab/x"].values[0] for each in caught.value.frames] == [0, 1]


@alone
def test_a_spool_that_cannot_forget_sends_nothing_twice(
    short_lease, server, sink, folder, monkeypatch
):
    server.stop()
    with rbnb.Source("lab", server, spool=folder, wait=False) as lab:
        lab.flush({"x": 1}, time=5)
    server.start()
    with monkeypatch.context() as patch, pytest.warns(rbnb.DataWarning, match="disk is full"):
        patch.setattr(Spool, "write", full)
        send(server, folder)
    assert rows(folder) == 1
    send(server, folder)
    assert (values(sink), rows(folder)) == ([1], 0)


@alone
@pytest.mark.parametrize("numbers", [1, 1000])
def test_a_damaged_page_costs_only_its_frames(server, sink, folder, numbers):
    server.stop()
    with rbnb.Source("lab", server, spool=folder, wait=False) as lab:
        for number in range(200):
            lab.flush({"x": np.full(numbers, number + 0.5)})
            with lab._outbox.lock:
                lab._outbox.close_batch()
    data = bytearray((folder / "spool.sqlite").read_bytes())
    page = data.index(np.full(min(numbers, 120), 100.5).tobytes()) // 1024 * 1024
    data[page : page + 1024] = bytes(1024)
    (folder / "spool.sqlite").write_bytes(data)
    server.start()
    with (
        pytest.raises(rbnb.Damaged, match="is damaged, so some of its frames may be lost"),
        rbnb.Source("lab", server, spool=folder) as lab,
    ):
        lab.flush({"x": np.full(numbers, 200.5)})
    found = (stored(sink).values[:, 0] - 0.5).tolist()
    assert 100 not in found and len(found) > 190
    assert found == sorted({*found} | {0, 200})
    assert [each.read_bytes()[page:][:9] for each in folder.glob("damaged-*.sqlite")] == [bytes(9)]
    assert rows(folder) == 0
