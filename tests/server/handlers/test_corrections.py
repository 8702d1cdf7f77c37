"""What connected writers and readers meet when a ring is corrected under them."""

import math

import numpy as np
import pytest

import rbnb
from tests.oracle import contents


def put(source, second, **values):
    source.flush(values, time=second)
    source.sync()


def taken(stream, count):
    frames = (stream.get(30) for _ in range(count))
    return [{name: series.values.item() for name, series in frame.items()} for frame in frames]


def test_a_monitor_passes_over_backfills_but_not_over_late_live_frames(server, sink):
    with (
        rbnb.Source("lab", server, late="merge") as live,
        rbnb.Source("lab", server, backfill=True) as card,
    ):
        put(live, 100, x=1)
        put(card, 200, x=-1, y=-1)
        with sink.monitor("lab/*", max_lag=60) as stream:
            assert taken(stream, 1) == [{"lab/x": 1}]
            put(card, 50, x=-2)
            put(live, 60, x=2)
            put(card, 300, x=-3)
            put(live, 400, x=3)
            assert (taken(stream, 2), stream.skipped) == ([{"lab/x": 2}, {"lab/x": 3}], 0)
        put(card, 500, x=-4)
    server.restart()
    with sink.monitor("lab/*") as stream:
        assert taken(stream, 1) == [{"lab/x": 3}]


@pytest.mark.parametrize("backfill", [False, True])
def test_a_writer_of_a_former_name_is_warned_once(server, admin, caplog, backfill):
    with rbnb.Source("lab", server) as source:
        source.flush({"tmep": 1, "gone": 1}, time=1)
    admin.rename("lab/tmep", "lab/temp")
    admin.drop("lab/gone")
    with rbnb.Source("lab", server, backfill=backfill) as source:
        for time in (2, 3):
            source.flush({"tmep": 1, "temp": 1, "gone": 1, "new": 1}, time=time)
            source.sync()
    said = [each.getMessage() for each in caplog.records if each.name != "rbnb.server"]
    assert said == [
        "channel 'lab/tmep' was renamed to 'temp', so these samples start a new channel of the"
        " old name"
    ]


def test_a_writer_that_keeps_the_old_name_starts_a_new_channel_with_its_unit(source, sink, admin):
    source.register("tmep", unit="K")
    put(source, 1, tmep=1)
    admin.rename("lab/tmep", "lab/temp")
    put(source, 2, tmep=2)
    found = sink.request("lab", last=math.inf)
    assert {name: (each.values.tolist(), each.unit) for name, each in found.items()} == {
        "lab/temp": ([1], "K"),
        "lab/tmep": ([2], "K"),
    }


def test_channels_can_swap_their_names_under_a_subscriber(server, source, sink, admin):
    with sink.subscribe("lab/a") as stream:
        put(source, 1, a=1, b="one")
        assert taken(stream, 1) == [{"lab/a": 1}]
        for old, new in ("at", "ba", "tb"):
            admin.rename(f"lab/{old}", f"lab/{new}")
        source.close()
        with rbnb.Source("lab", server) as source:
            put(source, 2, a="two", b=2)
        assert taken(stream, 1) == [{"lab/a": "two"}]
    server.restart()
    with sink.subscribe("lab/*", start="oldest") as stream:
        assert taken(stream, 2) == [{"lab/a": "one", "lab/b": 1}, {"lab/a": "two", "lab/b": 2}]


def test_a_dropped_name_is_free_for_another_type(server, sink, admin):
    with rbnb.Source("lab", server) as source:
        put(source, 5, x="junk", y=1)
    admin.drop("lab/x")
    with rbnb.Source("lab", server) as source:
        put(source, 1, x=7)
    server.restart()
    assert contents(sink.request("lab", last=math.inf)) == {
        "y": [(5 * 10**9, 1)],
        "x": [(10**9, 7)],
    }


def test_a_subscriber_follows_a_renamed_ring_and_its_writer_starts_a_new_one(
    server, source, sink, admin
):
    with sink.subscribe("**") as stream:
        put(source, 1, x=1)
        assert taken(stream, 1) == [{"lab/x": 1}]
        admin.rename("lab", "old")
        put(source, 2, x=2)
        with rbnb.Source("old", server) as other:
            put(other, 3, x=3)
        assert sorted(map(str, taken(stream, 2))) == ["{'lab/x': 2.0}", "{'old/x': 3.0}"]
    found = sink.request("**", last=math.inf)
    assert {name: each.values.tolist() for name, each in found.items()} == {
        "lab/x": [2],
        "old/x": [1, 3],
    }


def test_a_long_request_gives_what_was_visible_when_it_began(server, source, sink, admin):
    samples = np.arange(6_000_000.0)
    for part in np.split(samples, 6):
        source.flush({"x": part}, rate=1000, time=part[0] / 1000)
    source.sync()
    chunks = sink.request_chunks("lab/x", last=math.inf)
    got = [next(chunks)["lab/x"].values]
    admin.hide("lab/x", 5000, 6000)
    admin.rename("lab/x", "lab/y")
    with rbnb.Source("lab", server, backfill=True) as card:
        put(card, 5500.0005, y=-1)
    got += [chunk["lab/x"].values for chunk in chunks]
    assert np.array_equal(np.concatenate(got), samples)


def units_of(sink, **window):
    return sink.request("lab/x", **window)["lab/x"].units


def test_a_backfill_does_not_take_the_unit_that_the_live_writer_has_just_set(server, source, sink):
    source.register("x", unit="V")
    source.flush({"x": [1, 5]}, times=[1, 5])
    source.register("x", unit="kN")
    source.sync()
    with rbnb.Source("lab", server, backfill=True) as card:
        card.flush({"x": 3}, time=3)
    assert units_of(sink, start=0, end=9) == ["V"]


@pytest.mark.parametrize("unit", ["V", "N"])
def test_a_backfill_into_a_cleared_ring_has_its_own_unit(server, source, sink, admin, unit):
    for time, each in [(10, "V"), (20, "kN")]:
        source.register("x", unit=each)
        source.flush({"x": 1}, time=time)
    source.sync()
    admin.clear("lab")
    with rbnb.Source("lab", server, backfill=True) as card:
        card.register("x", unit=unit)
        card.flush({"x": 1}, time=10)
    source.flush({"x": 1}, time=30)
    source.sync()
    assert units_of(sink, start=0, end=40) == [unit, "kN"]


def test_a_channel_that_has_started_over_keeps_its_history_across_a_restart(server, sink):
    with rbnb.Source("lab", server) as source:
        source.flush({"x": 1}, time=100)
    with rbnb.Admin(server) as admin:
        admin.clear("lab")
    with rbnb.Source("lab", server) as source:
        for time, unit in enumerate(["V", "kN"]):
            source.register("x", unit=unit)
            source.flush({"x": 1}, time=time)
    server.restart()
    assert units_of(sink, start=0, end=9) == ["V", "kN"]
