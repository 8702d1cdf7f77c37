"""Retention, the memory budget and the archive, through a real server."""

import logging
import math

import numpy as np
import pytest

import rbnb
from rbnb.model import limits
from rbnb.server import clock_watch
from rbnb.store.archive import commit, keys
from tests.clocks import HOUR, T0
from tests.store.archives import LAB, records, values, write
from tools.administration import clear_ring, delete_ring, resize_ring


@pytest.mark.parametrize("every", [1, 7, 1000])
@pytest.mark.parametrize("sizes", [{"archive": 23, "cache": 4}, {"archive": 0, "cache": 23}])
def test_a_ring_holds_exactly_its_newest_frames(server, sink, small_blocks, sizes, every):
    write(server, range(100), every=every, **sizes)
    assert (values(sink), sink.sources()[0].frames) == (list(range(77, 100)), range(77, 100))


def test_max_bytes_never_drops_the_newest_frame(server, sink):
    with rbnb.Source("lab", server, max_bytes=10) as source:
        for blob, kept in [(b"1234", 1), (b"567890", 2), (b"x", 2), (b"y" * 99, 1), (b"", 1)]:
            source.flush({"x": blob})
            source.sync()
            assert (values(sink)[-1], len(values(sink))) == (blob, kept)


def test_max_age_goes_by_arrival_back_from_the_newest(clocks, server, sink, small_blocks):
    def arrive(hour, numbers):
        clocks.now = T0 + hour * HOUR
        write(server, numbers, max_age="2h")
        server.restart()
        return values(sink)

    assert arrive(1, range(20)) == list(range(20))
    assert arrive(3, range(20, 25)) == list(range(25))
    assert arrive(4, [25]) == list(range(20, 26))
    assert arrive(99, [26]) == [26]


@pytest.mark.parametrize("server", ["alone", "cluster"], indirect=True)
@pytest.mark.parametrize("sizes", [{"cache": 3}, {"archive": 0}], ids=str)
def test_a_preview_tells_what_a_resize_drops(clocks, server, sink, small_blocks, sizes):
    for first in range(0, 100, 20):
        clocks.tick(HOUR)
        write(server, range(first, first + 20), every=3, **sizes)
    wishes = [{"max_age": "9h"}, {"max_bytes": 700}, {"max_age": "2h"}, {"max_bytes": 1}]
    for wish, first in zip(wishes, (0, 13, 40, 99), strict=True):
        with rbnb.Admin(server) as admin:
            before, preview = values(sink), admin.preview_resize("lab", **wish)
        assert (values(sink), preview.frames) == (before, first - before[0])
        assert preview.until == (np.datetime64(first - 1, "s") if first else None)
        assert resize_ring(server, "lab", **wish).frames.start == first


def test_the_server_warns_once_when_a_default_limit_drops_data(server, monkeypatch, caplog):
    monkeypatch.setattr(limits, "DEFAULT_MAX_BYTES", 80)
    write(server, range(9), "chosen", archive=5)
    write(server, range(2))
    clear_ring(server, "lab")
    write(server, range(9))
    server.restart()
    write(server, [9])
    (record,) = [each for each in caplog.records if each.levelno == logging.WARNING]
    assert "ring 'lab' has reached its default limit of 80 B" in record.getMessage()


def test_opening_again_grows_a_ring_and_never_shrinks_it(server, sink):
    write(server, range(9), archive=5)
    with pytest.warns(rbnb.DataWarning, match="archive stays 5, not 2"):
        write(server, [9], archive=2)
    assert values(sink) == [5, 6, 7, 8, 9]
    write(server, [10], archive=9)
    assert values(sink) == [5, 6, 7, 8, 9, 10]


def test_a_reconnect_does_not_undo_a_resize(server, sink):
    with rbnb.Source("lab", server, archive=9) as source:
        resize_ring(server, "lab", archive=2)
        server.restart()
        source.flush({"x": 1})
    assert sink.sources()[0].archive == 2


def test_a_clear_keeps_id_and_numbers_and_lets_time_start_over(server, sink):
    write(server, range(5, 9))
    (before,) = sink.sources()
    clear_ring(server, "lab")
    server.restart()
    assert sink.request("lab/x")["lab/x"].truncated
    write(server, range(7))
    (after,) = sink.sources()
    assert (after.ring_id, after.frames) == (before.ring_id, range(4, 11))
    assert not sink.request("lab/x", start=0, end=9)["lab/x"].truncated


def test_a_ring_with_a_writer_cannot_be_deleted(server, source):
    with pytest.raises(rbnb.SourceBusy, match="stop it first"):
        delete_ring(server, "lab")
    with pytest.raises(rbnb.NotFound, match="did you mean 'lab'"):
        delete_ring(server, "labs")


def test_the_archive_keeps_nothing_that_is_gone(server, small_blocks):
    write(server, range(300), archive=20)
    write(server, range(50), "deleted")
    write(server, range(50), "in memory")
    delete_ring(server, "deleted")
    resize_ring(server, "in memory", archive=0)
    server.stop()
    found = [
        key
        for key in records(server)
        if not key.startswith((keys.VERSION, clock_watch.RECORD_KEY, *keys.prefixes(1)))
    ]
    assert all(key.startswith(tuple(keys.prefixes(LAB))) for key in found)
    assert len(found) < 15


def test_slow_writing_ends_up_in_few_blocks(server):
    write(server, range(1000))
    server.stop()
    blocks = [value for key, value in records(server).items() if key.startswith(keys.blocks(LAB))]
    assert len(blocks) <= 32
    assert sum(map(len, blocks)) < 1.5 * 16 * 1000


def test_all_caches_stay_within_the_budget():
    with rbnb.Server(memory="1MB") as server, rbnb.Sink(server) as sink:
        for name in "abcdefgh":
            with rbnb.Source(name, server) as source:
                for number in range(20):
                    source.flush({"x": np.full(3000, number)})
                    source.sync()
                    assert server._hub.rings.cached_bytes <= 10**6
        window = sink.request("*/x", last=math.inf)
        assert [series.values[:, 0].tolist() for series in window.values()] == [[*range(20)]] * 8


def test_a_large_block_is_summarized_once(server, monkeypatch):
    summarized, summarize = [], commit.summarize_block
    monkeypatch.setattr(
        commit, "summarize_block", lambda block: summarized.append(1) or summarize(block)
    )
    with rbnb.Source("lab", server) as source:
        for _ in range(5):
            source.flush({"x": np.zeros(50_000), "y": np.zeros(50_000)})
            source.sync()
    assert len(summarized) == 5
