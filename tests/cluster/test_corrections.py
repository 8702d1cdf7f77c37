"""Corrections reach every server, and all replicas stay alike through them."""

import math
import random
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

import rbnb
from rbnb.cluster import log_trimmer
from rbnb.store.checking import check_archive
from tests.cluster.replicas import log_state, replica_of, store_of
from tests.conftest import Restartable
from tests.mirror.mirrors import held, write
from tests.oracle import samples_of
from tests.processes import until


def windows(server, **options):
    with rbnb.Sink(server) as sink:
        window = sink.request("lab/**", last=math.inf, **options)
    return {name: (samples_of(each), each.units) for name, each in window.items()}


def correct(server):
    """Make each kind of correction, through both servers."""
    with rbnb.Source("lab", server) as live:
        live.register("tmep", unit="°C")
        for time in (10, 20, 30):
            live.flush({"tmep": time, "junk": 0}, time=time)
    with rbnb.Source("lab", server.other, backfill=True, late="replace") as mender:
        for time, value in (10, 10), (20, 21), (40, 40):
            mender.flush({"tmep": value}, time=time)
    with rbnb.Admin(server) as admin, rbnb.Admin(server.other) as other:
        other.rename("lab/tmep", "lab/x")
        admin.drop("lab/junk")
        other.describe("lab/x", unit="K", since=30)
        span = admin.hide("lab", 0, 15)
        other.hide("lab", 25, 35, reason="iced")
        other.unhide(span.id)


def test_corrections_reach_every_server_and_outlast_a_restart(server):
    correct(server)
    expected = replica_of(server)
    assert held(server) == [10, 21, 40]
    assert windows(server)["lab/x"][1] == ["°C", "K"]
    assert [each.kind for each in expected["corrections"]] == ["rename", "drop", "unhide"]
    server.restart()
    with rbnb.Server(config={"cluster": server.cluster}) as empty:
        for each in (server, server.other, empty):
            assert replica_of(each) == expected
            assert windows(each) == windows(server)


def test_a_checkpoint_passes_on_all_that_later_entries_depend_on(server, eager_purges):
    correct(server)
    with rbnb.Admin(server) as admin:
        admin.resize("lab", archive=1)
        with rbnb.Source("lab", server) as live:
            live.flush({"y": 1}, time=1)
        until(lambda: log_state(server)["first_seq"] > 15)
        with rbnb.Server(config={"cluster": server.cluster}) as empty:
            restored = replica_of(empty)
            assert restored == replica_of(server)
            assert restored["late"] and restored["live"] and restored["repeats"] == 1
            admin.resize("lab", archive=9)
            with rbnb.Source("lab", empty, late="merge") as live:
                live.flush({"x": 5, "tmep": 5}, time=5)
                live.register("x", unit="mK")
                live.flush({"x": 50}, time=50)
            span = admin.hide("lab/tmep", None, None)
            admin.rename("lab/tmep", "lab/junk")
            assert replica_of(empty) == replica_of(server) == replica_of(server.other)
            assert [each.id for each in replica_of(empty)["spans"]] == [span.id]


def test_a_correction_forces_no_checkpoint(server, monkeypatch):
    monkeypatch.setattr(log_trimmer, "PERIOD_SECONDS", 0.01)
    write(server, range(3))
    before = log_state(server)["last_seq"]
    with rbnb.Admin(server) as admin:
        admin.hide("lab", 0, 1)
    until(store_of(server).replicas["lab"]._trimmer._task.done)
    assert log_state(server)["last_seq"] == before + 1


def test_any_server_lists_the_spans_of_now_and_copies_no_ring_for_it(server):
    write(server, range(3))
    write(server, range(3), "rig")
    with rbnb.Admin(server) as admin, rbnb.Admin(server.other) as other:
        spans = [admin.hide(name, 0, 1).id for name in ("lab", "rig")]
        assert [each.id for each in other.hidden()] == spans
        assert not {"lab", "rig"} & store_of(server.other).rings.keys()
        other.unhide(spans[0])
        assert "rig" not in store_of(server.other).rings
        assert [each.id for each in admin.hidden()] == spans[1:]


def test_a_listing_has_the_size_on_the_disk_of_the_server_that_describes_the_ring(server, sink):
    write(server, range(3))
    assert sink.sources()[0].disk_bytes == store_of(server).rings["lab"].disk_bytes > 0


def write_live(server, rng):
    late = rng.choice(["merge", "replace"])
    # A late frame that comes just after a new unit may be refused, if it falls on a stored sample.
    with suppress(rbnb.InvalidFrame), rbnb.Source("lab", server, late=late) as source:
        for step in range(120):
            time = 100 + step - (rng.randrange(20) if rng.random() < 0.15 else 0)
            source.flush({name: rng.randrange(2) for name in rng.sample("abc", 2)}, time=time)
            if rng.random() < 0.05:
                source.register(rng.choice("abc"), unit=rng.choice(["V", "K"]))
            if rng.random() < 0.6:
                with suppress(rbnb.InvalidFrame):
                    source.sync()


def write_backfills(server, rng):
    for _ in range(12):
        late = rng.choice(["merge", "replace"])
        with rbnb.Source("lab", server, backfill=True, late=late) as source:
            for _ in range(rng.randrange(1, 6)):
                start = rng.randrange(80, 220)
                times = rng.sample(range(start, start + 8), rng.randrange(1, 5))
                values = [rng.randrange(2) for _ in times]
                source.flush(dict.fromkeys(rng.sample("abc", 2), values), times=times)
                if rng.random() < 0.6:
                    source.sync()


def correct_at_random(server, rng):
    with rbnb.Admin(server) as admin, suppress(rbnb.NotFound, rbnb.InvalidArgument):
        channel, other = (f"lab/{name}" for name in rng.sample("abcd", 2))
        start, spans = rng.randrange(80, 220), admin.hidden("lab")
        match rng.randrange(8):
            case 0:
                admin.rename(channel, other)
            case 1:
                admin.drop(channel)
            case 2:
                admin.describe(channel, unit=rng.choice(["V", "K"]), since=start)
            case 3 if spans:
                admin.unhide(rng.choice(spans))
            case 4:
                admin.resize("lab", archive=rng.randrange(10, 40))
            case 5 if rng.random() < 0.4:
                admin.clear("lab")
            case _:
                admin.hide(rng.choice([channel, "lab"]), start, start + 10)


@pytest.mark.parametrize("seed", range(3))
def test_all_replicas_stay_alike_whatever_two_writers_and_an_admin_do(
    server, tmp_path, eager_purges, small_blocks, seed
):
    """The seed fixes what each party does. How their entries interleave differs between runs."""
    rng = random.Random(seed)
    write(server, [], archive=30)
    servers = [server, server.other, away := Restartable(tmp_path / "away", **server._options)]
    replica_of(away)
    away.stop()
    with ThreadPoolExecutor() as pool:
        writers = [
            pool.submit(write_live, server, random.Random(rng.random())),
            pool.submit(write_backfills, server.other, random.Random(rng.random())),
        ]
        for step in range(24):
            correct_at_random(rng.choice(servers[:2]), rng)
            store_of(rng.choice(servers[:2])).local.compactor.catch_up(seal=rng.random() < 0.5)
            if step == 12:
                until(lambda: log_state(server)["first_seq"] > 5)
                servers.append(Restartable(tmp_path / "joined", **server._options))
            if step >= 12:
                replica_of(servers[-1])
    for writer in writers:
        writer.result()
    away.start()
    servers.append(Restartable(tmp_path / "last", **server._options))
    try:
        for each in servers[1:]:
            assert replica_of(each) == replica_of(server)
            assert windows(each) == windows(server)
            assert windows(each, hidden=True) == windows(server, hidden=True)
    finally:
        for each in servers:
            each.stop()
    assert not any(check_archive(each.data).problems for each in servers)
