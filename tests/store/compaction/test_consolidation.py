"""Late layers are merged in the background, with little work in whatever order samples came."""

import math

import numpy as np
import pytest

import rbnb
from rbnb.store import check_archive, rebuild_summaries
from rbnb.store.archive import keys
from rbnb.store.compaction import consolidation
from rbnb.store.layers.late_index import LateIndex
from rbnb.store.ring import ring
from tests.buckets import check_overview
from tests.conftest import Restartable
from tests.processes import until
from tests.store.archives import LAB, at, compact, flip, records, store_of, values

FRAME = 100  # samples, which make one sealed block here


@pytest.fixture(autouse=True)
def small_fragments(monkeypatch):
    monkeypatch.setattr(ring, "SEAL_BYTES", 16 * FRAME)
    monkeypatch.setattr(ring, "SEAL_BYTES_PER_CHANNEL", 0)
    monkeypatch.setattr(consolidation, "COPY_BYTES", 16 * FRAME)


def send(server, seconds, after_each=lambda: None, **options):
    with rbnb.Source("lab", server, late="merge", cache=1, **options) as source:
        for frame in np.reshape(seconds, (-1, FRAME)):
            source.flush({"x": frame.astype(float)}, times=at(frame))
            source.sync()
            after_each()


def layers(server):
    with store_of(server).snapshot() as snapshot:
        return len(snapshot.view("lab").channel("x").late_layers)


def stored_keys(server, kind):
    server.stop()
    found = [key for key in records(server) if key.startswith(kind + LAB.to_bytes(4, "big"))]
    server.start()
    return found


def orders(count):
    every = np.arange(count)
    return {
        "jumbled": np.random.default_rng(1).permutation(count),
        "combs": every.reshape(FRAME, -1).T.reshape(-1),
        "inwards": np.stack([every[: count // 2], every[: count // 2 - 1 : -1]], 1).reshape(-1),
    }


@pytest.mark.parametrize("order", orders(FRAME))
def test_no_order_makes_the_copying_quadratic(server, sink, monkeypatch, order):
    copied, sort = [], consolidation.sorted_copies
    monkeypatch.setattr(
        consolidation,
        "sorted_copies",
        lambda i, s, *a, **k: copied.append(len(s)) or sort(i, s, *a, **k),
    )
    monkeypatch.setattr(consolidation, "QUIET_RATIO", consolidation.BUSY_RATIO)
    count, most = 128 * FRAME, []
    send(
        server,
        orders(count)[order],
        lambda: compact(server, seal=False) or most.append(layers(server)),
    )
    # Merging everything after each block would copy each sample 64 times.
    assert sum(copied) < 14 * count
    assert max(most) <= 6
    assert values(sink) == [*range(count)]


def test_the_server_merges_the_layers_by_itself(server, sink):
    send(server, orders(40 * FRAME)["jumbled"])
    until(lambda: layers(server) == 1)
    assert values(sink) == [*range(40 * FRAME)]


@pytest.mark.parametrize("newest_first", [False, True])
def test_a_backfill_in_sorted_frames_is_not_copied(server, sink, newest_first):
    frames = np.arange(20 * FRAME).reshape(-1, FRAME)
    send(server, frames[-1])
    send(server, frames[-2::-1] if newest_first else frames[:-1])
    compact(server)
    assert (layers(server), stored_keys(server, b"M")) == (1, [])
    assert values(sink) == [*range(20 * FRAME)]


def test_an_overview_of_late_samples_reads_few_summaries(server, sink, monkeypatch):
    send(server, np.arange(128 * FRAME)[::-1])
    compact(server)
    read, summary = [], LateIndex.summary
    monkeypatch.setattr(
        LateIndex, "summary", lambda index, entry: read.append(entry) or summary(index, entry)
    )
    check_overview(sink, "lab/x", 3, last=math.inf)
    assert 0 < len(read) < 20
    with rbnb.Source("lab", server, late="merge") as source:  # this outdates some of them
        source.flush({"x": -1e6}, time=5000.5)
    compact(server)
    check_overview(sink, "lab/x", 3, last=math.inf)


def test_fragments_go_when_their_frames_have_expired(server, sink):
    send(server, orders(20 * FRAME)["jumbled"], archive=20)
    compact(server)
    assert stored_keys(server, b"M")
    # They are collected only once a further sixteenth of the ring has been dropped.
    send(server, np.arange(20 * FRAME, 42 * FRAME))
    until(lambda: not layers(server))
    assert not any(stored_keys(server, kind) for kind in (b"L", b"M", b"V"))


def test_a_run_that_replaces_another_keeps_its_rate(server, sink):
    with rbnb.Source("lab", server, late="replace") as source:
        source.flush({"x": 0.0}, time=10**6)
        for value in (1.0, 2.0, 3.0):
            source.flush({"x": np.full(5000, value)}, rate=1, time=0)
            source.sync()
    compact(server)
    series = sink.request("lab/x", start=0, end=5000)["lab/x"]
    assert (series.rate, len(series.runs), series.values.tolist()) == (1, 1, [3.0] * 5000)


@pytest.mark.parametrize("kind", [b"L", b"M"])
def test_damage_to_the_sorted_order_is_reported_and_can_be_mended(server, sink, kind):
    send(server, orders(10 * FRAME)["jumbled"])
    compact(server)
    key = stored_keys(server, kind)[3]
    server.stop()
    flip(server, key, 40, -1)
    (problem,) = check_archive(server.data).problems
    assert "late samples of 'lab/x' is damaged; `rbnb archive rebuild`" in problem
    server.start()
    with pytest.raises(rbnb.Damaged, match="rebuild"):
        values(sink)
    send(server, np.arange(FRAME) - FRAME)  # it stops no writer
    server.stop()
    rebuild_summaries(server.data, lambda nbytes: None)
    assert not check_archive(server.data).problems
    server.start()
    assert values(sink) == [*range(-FRAME, 10 * FRAME)]


@pytest.mark.parametrize("place", [0, -3], ids=["header", "samples"])
def test_late_samples_in_a_damaged_tail_are_missed_aloud(server, sink, place):
    with rbnb.Source("lab", server, late="merge") as source:
        for second in (100, 50, 200):
            source.flush({"x": second}, time=second)
            source.sync()
    server.stop()
    flip(server, keys.block(LAB, 1), place)
    server.start()
    with pytest.raises(rbnb.Damaged, match="frame 1 is damaged"):
        sink.request("lab/x", start=40, end=60)
    assert sink.request("lab/x", start=200.5)["lab/x"].values.tolist() == [200]


def test_sorted_copies_take_no_room_from_a_ring_in_memory(tmp_path):
    def filled(memory):
        server = Restartable(tmp_path / str(memory), memory=memory)
        with rbnb.Source("lab", server, late="merge", archive=0, cache=1000) as source:
            for number, frame in enumerate(orders(60 * FRAME)["jumbled"].reshape(-1, FRAME)):
                source.flush({"x": frame.astype(float)}, times=at(frame))
                source.sync(timeout=30)
                if number == 50:
                    compact(server)
        held = store_of(server).rings["lab"]
        server.stop()
        return held.cache.footprint + held.records.nbytes, held.copies_in_memory

    total, copies = filled(1 << 30)
    assert copies > 10_000
    assert filled(total - copies // 2)[1] > 0
