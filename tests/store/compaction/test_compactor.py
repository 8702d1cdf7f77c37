"""The compactor's thread: it stops when told, rests when idle, and works around what fails."""

import logging
import threading
from types import SimpleNamespace

import numpy as np
import pytest

import rbnb
from rbnb.store.archive import keys
from rbnb.store.changes.change import ChangeContext
from rbnb.store.compaction import compactor, consolidation
from rbnb.store.compaction.compactor import Compactor
from rbnb.store.late.index_cache import IndexCache
from tests.processes import until
from tests.store.archives import LAB, at, flip, records, store_of, values

pytestmark = pytest.mark.usefixtures("small_blocks")


def send(server, seconds, name="x", **options):
    """Write frames of 1,000 samples, each of which fills a block."""
    with rbnb.Source("lab", server, late="merge", cache=1, **options) as source:
        for frame in np.reshape(seconds, (-1, 1000)):
            source.flush({name: frame.astype(float)}, times=at(frame))
            source.sync()


def jumbled(count):
    return np.random.default_rng(1).permutation(count)


def layers(server, name):
    with store_of(server).snapshot() as snapshot:
        return len(snapshot.view("lab").channel(name).late_layers)


def test_closing_just_as_it_wakes_does_not_hang():
    running = Compactor(
        SimpleNamespace(rings={}), IndexCache(0), logging.getLogger(), compress=True
    )
    closer, clear = threading.Thread(target=running.close, daemon=True), running._woken.clear
    has_woken, wake = threading.Event(), running._woken.set

    def clear_after_close():
        running._woken.set = lambda: (wake(), has_woken.set())
        closer.start()
        has_woken.wait()
        clear()

    running._woken.clear = clear_after_close
    wake()
    until(has_woken.is_set)
    closer.join(10)
    assert not closer.is_alive()


def test_compression_goes_on_while_sorted_copies_find_no_room(server, sink, monkeypatch):
    monkeypatch.setattr(compactor, "FRESH_SECONDS", 0)
    reserve = ChangeContext.reserve

    def room_for_frames_only(context, name, demand):
        if demand.disk_bytes in sizes:
            raise rbnb.StorageFull("the archive has reached max_disk")
        reserve(context, name, demand)

    sizes, make = set(), consolidation.Demand
    monkeypatch.setattr(consolidation, "Demand", lambda size: sizes.add(size) or make(size))
    monkeypatch.setattr(ChangeContext, "reserve", room_for_frames_only)
    send(server, jumbled(20_000))
    until(lambda: sizes and store_of(server).rings["lab"].compressed_end == 20)
    assert values(sink) == [*range(20_000)]


def test_consolidation_goes_on_while_compression_gives_way(server, monkeypatch):
    monkeypatch.setattr(compactor, "FRESH_SECONDS", 0)
    monkeypatch.setattr(Compactor, "_pause", lambda self: 3600 if self._compressing else 0)
    send(server, np.arange(2000), "y")
    until(lambda: store_of(server).rings["lab"].compressed_end)
    monkeypatch.setattr(compactor, "PERIOD_SECONDS", 0.001)
    send(server, jumbled(10_000))
    until(lambda: layers(server, "x") == 1)
    assert store_of(server).rings["lab"].compressed_end <= 2


def test_a_damaged_late_block_does_not_stop_the_work_on_the_rest(server, sink, monkeypatch):
    with monkeypatch.context() as idle:
        idle.setattr(Compactor, "_may_have_work", lambda self, name: False)
        send(server, jumbled(4_000))
        send(server, jumbled(40_000), "y")
        send(server, jumbled(40_000) + 4_000)
        server.stop()
    blocks = sorted(key for key in records(server) if key.startswith(keys.blocks(LAB)))
    flip(server, blocks[2], -3)
    monkeypatch.setattr(compactor, "FRESH_SECONDS", 0)
    server.start()
    until(lambda: store_of(server).rings["lab"].compressed_end == 84)
    until(lambda: layers(server, "y") == 1 and layers(server, "x") <= 4)
    assert values(sink, "lab/y") == [*range(40_000)]
    with pytest.raises(rbnb.Damaged, match="frame 2 is damaged"):
        values(sink)


def test_channels_whose_late_frames_have_gone_are_not_visited_again(server, monkeypatch):
    monkeypatch.setattr(compactor, "FRESH_SECONDS", 0)
    send(server, jumbled(2_000), archive=4)
    send(server, np.arange(2_000, 8_000))
    until(lambda: not store_of(server).compactor._changed)
    visits, expired = [], consolidation.expired
    monkeypatch.setattr(consolidation, "expired", lambda *a: visits.append(a[1]) or expired(*a))
    for start in range(8_000, 18_000, 1_000):
        send(server, np.arange(start, start + 1_000))
        until(lambda: not store_of(server).compactor._changed)
    assert len(visits) <= 2  # by passes that were under way
