"""Late frames from writers at different servers, whose entries overtake each other."""

import itertools
import logging
import math
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import pytest

import rbnb
from rbnb.cluster import appender
from tests.cluster.replicas import holding, replica_of, store_of
from tests.mirror.mirrors import held, write
from tests.processes import until


@pytest.fixture
def no_resends(caplog):
    """Fails the test if a server has left it to a source to send frames again."""
    yield
    warnings = [each for each in caplog.get_records("call") if each.levelno >= logging.WARNING]
    assert not [each.getMessage() for each in warnings if "queues" in each.getMessage()]


def send(source, samples, channel="x"):
    """Flush one frame, given as its values by their times."""
    source.flush({channel: [*samples.values()]}, times=[*samples])


def put(server, samples, channel="x", **options):
    with rbnb.Source("lab", server, **{"backfill": True} | options) as source:
        send(source, samples, channel)


def test_repeats_are_passed_over_and_counted_for_the_writer_and_on_every_server(server, sink):
    write(server, [1, 3, 5])
    with rbnb.Source("lab", server.other, backfill=True) as card:
        send(card, {1: 1, 2: 2, 3: 3})
        send(card, {5: 5})
    assert card.repeats == 3
    assert held(server) == [1, 2, 3, 5]
    assert replica_of(server) == replica_of(server.other)
    (info,) = sink.sources()
    assert (info.frames, info.repeats) == (range(4), 3)


def test_a_replica_that_has_dropped_a_sample_stores_no_repeat_of_it(server):
    write(server, [1, 2, 3])
    before = replica_of(server.other)
    local = store_of(server.other).local
    local.rings.put("lab", local.rings["lab"]._replace(first=2))  # as if it had trimmed sooner
    put(server, {1: 1})
    assert replica_of(server)["end"] == replica_of(server.other)["end"] == before["end"]


@pytest.mark.parametrize("second", [1, 5, 9], ids=["late", "at the newest", "in order"])
def test_a_sample_that_two_servers_get_at_once_is_stored_once(
    server, monkeypatch, no_resends, second
):
    write(server, [0, 5])
    with rbnb.Source("lab", server, backfill=True) as source, holding(server, monkeypatch) as heads:
        send(source, {second: 7})
        until(lambda: heads)
        put(server.other, {second: 7})
    assert source.repeats == 1
    assert held(server).count(7) == 1
    assert replica_of(server) == replica_of(server.other)


def live_frame(server):
    write(server, [20])


def late_frame(server):
    put(server, {3: 3})


def other_channel(server):
    put(server, {3: 3}, "y")


def corrected(method, *arguments, **options):
    def correct(server):
        with rbnb.Admin(server) as admin:
            getattr(admin, method)(*arguments, **options)

    return correct


@pytest.mark.parametrize(
    ("samples", "meanwhile", "entries", "expected"),
    [
        ({2: -2, 5: -5}, live_frame, 1, [0, -2, -5, 10, 20]),
        ({2: -2, 5: -5}, other_channel, 1, [0, -2, -5, 10]),
        ({2: -2, 5: -5}, late_frame, 2, [0, -2, -5, 10]),
        ({10: -10, 15: -15}, late_frame, 2, [0, 3, 5, -10, -15]),
        ({7: -7, 30: -30}, live_frame, 2, [0, 5, -7, -30]),
        ({15: -15, 30: -30}, live_frame, 2, [0, 5, 10, -15, -30]),
        ({5: 5}, corrected("clear", "lab"), 2, [5]),
        ({5: 5}, corrected("hide", "lab", 5, 6), 2, [0, 5, 10]),
        ({5: 5}, corrected("drop", "lab/x"), 2, [5]),
        ({5: 5}, corrected("rename", "lab/x", "lab/y"), 2, [5]),
    ],
    ids=["live", "other", "late", "late too", "reaching", "ahead", "clear", "hide", "drop", "name"],
)
def test_a_replacement_is_resolved_again_only_if_another_entry_may_have_changed_it(
    server, monkeypatch, no_resends, samples, meanwhile, entries, expected
):
    write(server, [0, 5, 10])
    mender = rbnb.Source("lab", server, backfill=True, late="replace")
    with mender, holding(server, monkeypatch) as heads:
        send(mender, samples)
        until(lambda: heads)
        meanwhile(server.other)
    assert held(server.other) == expected
    assert len(heads) == entries
    assert replica_of(server) == replica_of(server.other)


def test_appends_in_order_go_out_together_and_keep_their_order_if_they_are_overtaken(
    server, monkeypatch, no_resends
):
    with rbnb.Source("lab", server) as live, holding(server, monkeypatch) as heads:
        for number in range(3):
            live.flush({"x": number, "ballast": bytes(1 << 19)}, time=number)
            until(lambda: len(heads) > number)  # noqa: B023
        put(server.other, {1: 1, 9: 9})
    assert held(server.other) == [0, 1, 2, 9]
    frames = replica_of(server)["frames"].values()
    assert [samples["ballast"][0] for _, samples in [*frames][1:]] == [[0], [10**9], [2 * 10**9]]


def test_an_append_is_late_after_one_that_is_not_yet_applied(server, monkeypatch):
    waiting, all_ended = [], appender._all_ended
    monkeypatch.setattr(appender, "_all_ended", lambda each: waiting.append(1) or all_ended(each))
    with rbnb.Source("lab", server, late="merge") as live, holding(server, monkeypatch) as heads:
        live.flush({"x": [1, 2], "ballast": [bytes(1 << 19), b""]}, times=[1, 2])
        until(lambda: heads)
        live.flush({"x": [0, 1], "ballast": [bytes(1 << 19), b"."]}, times=[0, 1])
        until(lambda: waiting)
    assert [head.get("repeats") for head in heads] == [None, 1]
    assert held(server.other) == [0, 1, 2]


def test_an_append_that_has_waited_too_long_is_left_to_its_client(server, monkeypatch):
    write(server, [0, 5])
    mender = rbnb.Source("lab", server, backfill=True, late="replace")
    with mender, monkeypatch.context() as patch:
        patch.setattr(appender, "PATIENCE_SECONDS", 0)
        send(mender, {0: 1})
        until(lambda: not mender.connected)
        assert held(server.other) == [0, 5]
    assert held(server.other) == [1, 5]


def test_a_backfill_that_is_refused_changes_nothing(server):
    with rbnb.Source("lab", server) as live:
        live.register("x", unit="V")
        send(live, {0: 0, 2: 2, 4: 4})
    card = rbnb.Source("lab", server.other, backfill=True)
    with pytest.raises(rbnb.InvalidFrame, match="has samples in 'V'"), card:
        card.register("x", unit="kN")
        send(card, {1: 1, 3: 3})
    assert held(server) == [0, 2, 4]


@contextmanager
def writing_flat_out(server, samples, **options):
    """Keep a source busy with the frames that `samples` makes from the numbers 0, 1 and so on."""
    stop, count = threading.Event(), itertools.count()

    def run():
        with rbnb.Source("lab", server, archive="all", queue_bytes="64KiB", **options) as source:
            while not stop.is_set():
                send(source, samples(next(count)))

    with ThreadPoolExecutor() as pool:
        running = pool.submit(run)
        try:
            until(lambda: running.done() or store_of(server).rings["lab"].end > 10)
            yield
        finally:
            stop.set()
            running.result()


@pytest.mark.parametrize("rival", ["in order", "late"])
def test_a_busy_writer_at_another_server_keeps_no_backfill_out(
    server, sink, monkeypatch, no_resends, rival
):
    """The backfill is slow to resolve, and its frames take several messages each."""
    resolved = appender.Appender._resolved

    def slowly(self, change):
        found = resolved(self, change)
        time.sleep(0.1 if change.ring_id else 0)
        return found

    monkeypatch.setattr(appender.Appender, "_resolved", slowly)
    write(server, [10**9], archive="all")
    start, size = 10**9 if rival == "in order" else 10**8, 200_000
    with (
        writing_flat_out(server, lambda number: {start + number: -1}, late="merge"),
        rbnb.Source("lab", server.other, backfill=True) as card,
    ):
        for first in range(0, 3 * size, size):
            card.flush({"x": np.arange(first, first + size)}, rate=1, time=first)
            card.sync(timeout=60)
    values = sink.request("lab/x", last=math.inf)["lab/x"].values
    np.testing.assert_array_equal(values[values >= 0], [*range(3 * size), 10**9])
