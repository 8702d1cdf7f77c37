"""A change to a channel's metadata holds from the next frame on, however the frames get there."""

import math
import sqlite3
from contextlib import closing

import pytest

import rbnb
from rbnb.client.source.sender.appends import PendingAppend
from tests.client.source.spools import alone, rows, send
from tests.client.stored import stored, values
from tests.processes import until

UNITS = "V", "kN", "mm"


def flush_in_units(source, count, start=0):
    """Flush `count` samples in each of the units. A sample's value is its time in seconds."""
    for place, unit in enumerate(UNITS):
        source.register("x", unit=unit)
        for second in range(start + place * count, start + (place + 1) * count):
            source.flush({"x": second}, time=second)


def window(sink, start, end):
    return sink.request("lab/x", start=start, end=end)["lab/x"]


def check_units(sink, count):
    assert values(sink) == list(range(3 * count))
    assert [window(sink, n * count, (n + 1) * count).unit for n in range(3)] == [*UNITS]


@pytest.mark.parametrize("backfill", [False, True])
@pytest.mark.parametrize("way", ["connected", "queued", "resent"])
def test_each_part_gets_its_own_unit(relay, sink, way, backfill):
    with rbnb.Source("lab", relay, backfill=backfill) as lab:
        if way == "queued":
            relay.cut(refuse=True)
        elif way == "resent":
            relay.replies.clear()
        flush_in_units(lab, 3000)
        if way == "resent":
            until(lambda: sink.channels("lab/x"))
        if way != "connected":
            relay.cut()
    check_units(sink, 3000)


@pytest.mark.parametrize("backfill", [False, True])
@pytest.mark.parametrize("same_run", [False, True])
def test_units_keep_their_places_in_the_spool(server, sink, folder, same_run, backfill):
    server.stop()
    options = {"queue_bytes": "50kB", "backfill": backfill}
    with rbnb.Source("lab", server, spool=folder, wait=False, **options) as lab:
        flush_in_units(lab, 3000)
        lab.register("x", description="last")
        if same_run:
            server.start()
            lab.sync()
    if not same_run:
        server.start()
        send(server, folder, **options)
    check_units(sink, 3000)
    assert backfill or sink.channels("lab/x")[0].description == "last"
    assert rows(folder / "backfill" if backfill else folder) == 0


@alone
def test_a_spooled_backfill_still_has_the_unit_that_was_acknowledged(server, source, sink, folder):
    source.register("x", unit="kN")
    source.flush({"x": 9}, time=9)
    source.close()
    with rbnb.Source("lab", server, spool=folder, backfill=True) as card:
        card.register("x", unit="V")
        card.flush({"x": 1}, time=1)
        card.sync()
        server.restart()
        card.flush({"x": 2}, time=2)
        card.sync()
        server.stop()
        card.flush({"x": 3}, time=3)
    server.start()
    send(server, folder, backfill=True)
    assert (values(sink), window(sink, 0, 4).unit, window(sink, 9, 10).unit) == (
        [1, 2, 3, 9],
        "V",
        "kN",
    )


def test_a_change_does_not_overtake_frames_that_are_in_the_rings_unit(server, relay, sink):
    with rbnb.Source("lab", server) as before:
        before.register("x", unit="V")
        before.flush({"x": 0}, time=0)
    relay.cut(refuse=True)
    with rbnb.Source("lab", relay, wait=False) as lab:
        lab.flush({"x": 1}, time=1)
        lab.register("x", unit="kN")
        lab.flush({"x": 2}, time=2)
        relay.cut()
    assert (window(sink, 0, 2).unit, window(sink, 2, 3).unit) == ("V", "kN")


@alone
def test_saying_the_same_again_or_adding_a_channel_splits_no_batch(source):
    with source._outbox.lock:  # it holds the sender
        for number in range(100):
            source.register("x", unit="V")
            source.register(f"new{number}", unit="V")
            source.flush({"x": 1.0, f"new{number}": 1.0})
        assert len(source._outbox.frames) == 100


@alone
@pytest.mark.parametrize("spooled", [False, True])
def test_dropped_frames_take_no_change_with_them(server, sink, folder, spooled):
    server.stop()
    options = {"spool": folder, "spool_bytes": "200kB"} if spooled else {}
    with rbnb.Source(
        "lab", server, wait=False, on_full="drop", queue_bytes="50kB", **options
    ) as lab:
        for second in range(1500):
            lab.register("x", unit=UNITS[min(second, 2)], attributes={"n": second})
            lab.flush({"x": second}, time=second)
            lab.register("y", description=UNITS[second]) if second < 3 else None
            assert lab._outbox.size + lab._outbox.spill.size < (220_000 if spooled else 55_000)
        if not spooled:
            server.start()
    if spooled:
        server.start()
        send(server, folder)
    kept = values(sink)
    assert kept == list(range(lab.dropped, 1500)) and 10 < len(kept) < 1000
    assert [window(sink, n, n + 1).attributes["n"] for n in kept] == kept
    assert (stored(sink).unit, sink.channels("lab/y")[0].description) == ("mm", "mm")


@alone
def test_changes_at_every_frame_share_their_acks(source, sink, monkeypatch):
    encode, awaited = PendingAppend.encode, []
    monkeypatch.setattr(
        PendingAppend, "encode", lambda self: awaited.append(not self.defer_ack) or encode(self)
    )
    with source._outbox.lock:  # it holds the sender
        for second in range(300):
            source.register("x", attributes={"n": second})
            source.flush({"x": second}, time=second)
    source.sync()
    assert len(awaited) <= 301 and sum(awaited) < 20
    assert [window(sink, n, n + 1).attributes["n"] for n in (0, 1, 150, 299)] == [0, 1, 150, 299]


@alone
def test_a_damaged_batch_of_frames_takes_no_change_with_it(server, sink, folder):
    server.stop()
    with rbnb.Source("lab", server, spool=folder, wait=False) as lab:
        flush_in_units(lab, 1)
        lab.sync(or_spooled=True)
        lab.flush({"x": 3}, time=3)
    with closing(sqlite3.connect(folder / "spool.sqlite")) as database, database:
        database.execute("UPDATE batches SET crc = 0 WHERE first = 2 AND end = 3")
    server.start()
    with pytest.raises(rbnb.Damaged, match="1 frame was not"):
        send(server, folder)
    assert (values(sink), window(sink, 3, 4).unit) == ([0, 1, 3], "mm")


@alone
@pytest.mark.parametrize("is_refused", [False, True])
def test_frames_are_handed_back_with_their_own_units(server, source, is_refused):
    source.flush({"x": 9}, time=9)
    source.close()
    server.stop()
    lab = rbnb.Source("lab", server, wait=False)
    flush_in_units(lab, 1)
    if is_refused:
        server.start()
    with pytest.raises(rbnb.Error, match="3 frames were not") as caught:
        lab.close(timeout=None if is_refused else 0)
    assert [each["lab/x"].unit for each in caught.value.frames] == [*UNITS]


def test_a_series_of_two_units_is_refused_and_its_parts_keep_theirs(server, source, sink):
    flush_in_units(source, 2)
    source.sync()
    with rbnb.Source("copy", server) as copy:
        with pytest.raises(
            rbnb.InvalidFrame, match="'x': its Series changes unit, from 'V' to 'kN'"
        ):
            copy.flush(sink.request("lab/x", last=math.inf))
        for start in (0, 2, 4):
            copy.flush(sink.request("lab/x", start=start, duration=2))
    copies = [sink.request("copy/x", start=start, duration=2)["copy/x"] for start in (0, 2, 4)]
    assert [(each.unit, len(each)) for each in copies] == [(unit, 2) for unit in UNITS]


def test_a_backfill_describes_a_series_that_has_the_present_unit(server, source, sink):
    with rbnb.Source("card", server) as card:
        card.register("x", unit="mm")
        card.flush({"x": [1, 2]}, times=[1, 2])
    flush_in_units(source, 2, start=10)
    source.sync()
    with rbnb.Source("lab", server, backfill=True) as backfill:
        backfill.flush(sink.request("card/x", last=math.inf))
    assert [window(sink, start, start + 2).unit for start in (1, 10)] == ["mm", "V"]


def test_a_backfill_in_another_unit_does_not_slip_in_frame_by_frame(server, source, sink):
    source.register("x", unit="V")
    source.flush({"x": [0] * 300}, time=0, rate=1)
    source.sync()
    card = rbnb.Source("lab", server, backfill=True)
    with card._outbox.lock:  # it holds the sender
        card.register("x", unit="kN")
        for second in range(299):
            card.flush({"x": 1}, time=second + 0.5)
    with pytest.raises(rbnb.InvalidFrame, match=r"samples in 'V' .*299 frames were not") as caught:
        card.close()
    assert (values(sink), stored(sink).unit) == ([0] * 300, "V")
    assert [each["lab/x"].unit for each in caught.value.frames] == ["kN"] * 299
