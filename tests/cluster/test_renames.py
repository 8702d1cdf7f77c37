"""Renaming a ring, which each server hears of at a moment of its own."""

import asyncio
import itertools
import json
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import rbnb
from rbnb import server_lifecycle
from rbnb.cluster.directory import Directory
from rbnb.cluster.log import new_tag
from rbnb.server.handlers.write_acks import AckQueue
from rbnb.store.checking import check_archive
from tests.cluster.replicas import holding, log_state, replica_of, store_of
from tests.conftest import Restartable
from tests.mirror.mirrors import held, write
from tests.processes import until


def rename(server, *names):
    """Give the first name's ring the second name, then the third's the fourth, and so on."""
    with rbnb.Admin(server) as admin:
        for old, new in zip(names[::2], names[1::2], strict=True):
            admin.rename(old, new)


def names_at(server):
    with rbnb.Sink(server) as sink:
        return [info.name for info in sink.sources()]


def test_a_server_with_no_replica_renames_a_ring_and_makes_none(server):
    write(server, range(3))
    before = replica_of(server)
    rename(server.other, "lab", "rig")
    assert "rig" not in store_of(server.other).rings
    assert names_at(server) == names_at(server.other) == ["rig"]
    after = replica_of(server, "rig")
    assert after == replica_of(server.other, "rig")
    assert (after["id"], after["frames"]) == (before["id"], before["frames"])
    assert after["former_names"] == ("lab",)


def test_a_rename_that_is_refused_changes_nothing(server):
    write(server, [1])
    write(server, [2], "rig")
    with pytest.raises(rbnb.InvalidArgument, match="'rig' exists already"):
        rename(server.other, "lab", "rig")
    with pytest.raises(rbnb.InvalidArgument, match="'lab' exists already"):
        rename(server.other, "lab", "lab")
    with pytest.raises(rbnb.NotFound, match="'lob'"):
        rename(server.other, "lob", "new")
    assert (held(server.other), held(server.other, "rig/x")) == ([1], [2])


def test_of_two_rings_that_take_one_name_at_once_one_gets_it(server, monkeypatch):
    write(server, [1], "a")
    write(server, [2], "b")
    add, arrived = Directory._add, []

    async def together(directory, **entry):
        arrived.append(entry)
        await asyncio.to_thread(until, lambda: len(arrived) == 2)
        await add(directory, **entry)

    monkeypatch.setattr(Directory, "_add", together)
    with ThreadPoolExecutor() as pool:
        tries = pool.submit(rename, server, "a", "c"), pool.submit(rename, server.other, "b", "c")
    (refusal,) = filter(None, [each.exception() for each in tries])
    assert "'c' exists already" in str(refusal)
    (left, _) = names_at(server)
    assert sorted(held(server, f"{left}/x") + held(server.other, "c/x")) == [1, 2]


def test_entries_that_reach_the_directory_again_or_too_late_change_nothing(server):
    write(server, [1])
    directory = store_of(server).directory
    ring_id = directory.ids["lab"]

    def log_again(**entry):
        data = json.dumps(entry | {"id": ring_id}).encode()
        server_lifecycle._run(directory._log.append(new_tag(), data))

    rename(server, "lab", "rig")
    log_again(create="lab")
    with pytest.raises(rbnb.NotFound):
        server_lifecycle._run(directory.delete("lab", ring_id, 0))
    assert names_at(server.other) == ["rig"]
    rename(server, "rig", "lab")
    log_again(rename="lab", to="rig", renames=0, end=0)
    assert names_at(server.other) == ["lab"]
    assert held(server.other) == [1]


@pytest.mark.parametrize("other", ["running", "away"])
def test_replicas_follow_a_chain_a_swap_and_a_new_ring_of_an_old_name(server, other):
    for number, name in enumerate("abcd"):
        write(server, [number], name)
        replica_of(server.other, name)
    if other == "away":
        server.other.stop()
    rename(server, "a", "spare", "b", "a", "spare", "b", "c", "e", "e", "f", "d", "g")
    write(server, [4], "c")
    with rbnb.Admin(server) as admin:
        admin.delete("g")
    if other == "away":
        server.other.start()
    for name, value in {"a": 1, "b": 0, "c": 4, "f": 2}.items():
        assert held(server.other, f"{name}/x") == [value]
        assert replica_of(server.other, name) == replica_of(server, name)
    assert sorted(name for name in store_of(server.other).rings if name[0] != "_") == [*"abcf"]
    assert replica_of(server.other, "b")["former_names"] == ("a", "spare")
    server.stop()
    assert not check_archive(server.other.data).problems


def test_a_replica_from_a_checkpoint_knows_of_the_rename(server, eager_purges):
    write(server, range(3))
    rename(server, "lab", "rig")
    with rbnb.Admin(server) as admin:
        admin.clear("rig")
    until(lambda: log_state(server, "rig")["messages"] <= 2)
    assert replica_of(server.other, "rig") == replica_of(server, "rig")
    write(server.other, [1], "rig")
    assert replica_of(server.other, "rig") == replica_of(server, "rig")


def test_a_replica_from_a_checkpoint_knows_how_far_a_backfill_has_got(server, eager_purges):
    with rbnb.Source("lab", server, backfill=True) as card, rbnb.Admin(server) as admin:
        card.flush({"x": 1}, time=1)
        card.sync()
        admin.clear("lab")
        until(lambda: log_state(server, "lab")["messages"] <= 2)
        assert replica_of(server.other, "lab") == replica_of(server, "lab")
        ((_, sequence),) = store_of(server.other).rings["lab"].sequences
    assert sequence == 1


@pytest.mark.parametrize("backfill", [False, True], ids=["live", "backfill"])
def test_a_writer_whose_server_has_not_heard_goes_on_in_a_new_ring(server, monkeypatch, backfill):
    with rbnb.Source("lab", server, backfill=backfill) as source:
        source.flush({"x": 1}, time=1)
        source.sync()
        directory, deaf = store_of(server).directory, threading.Event()
        apply = directory._apply

        def unless_deaf(entry):
            if deaf.is_set():
                raise rbnb.Unavailable("this server does not hear")
            apply(entry)

        monkeypatch.setattr(directory, "_apply", unless_deaf)
        deaf.set()
        server_lifecycle._run(store_of(server.other).rename("lab", "rig"))
        source.flush({"x": 2}, time=2)
        until(lambda: not source.connected)
        deaf.clear()
    assert (held(server.other, "rig/x"), held(server.other)) == ([1], [2])
    write(server.other, [3], "rig", timeout=5)  # with no wait for the former writer's lease


def test_an_append_that_is_under_way_during_a_rename_is_stored_once(server, monkeypatch):
    with rbnb.Source("lab", server) as source, holding(server, monkeypatch) as heads:
        source.flush({"x": 1}, time=1)
        until(lambda: heads)
        rename(server.other, "lab", "rig")
    assert (held(server.other, "rig/x"), held(server.other)) == ([], [1])


@pytest.mark.parametrize("kind", ["alone", "cluster"])
def test_a_frame_whose_ack_is_lost_at_a_rename_is_not_stored_again(request, monkeypatch, kind):
    server = request.getfixturevalue(f"{kind}_server")
    with rbnb.Source("lab", server) as source:
        with monkeypatch.context() as patch:
            patch.setattr(AckQueue, "_acknowledge", lambda acks: asyncio.Event().wait())
            source.flush({"x": 1}, time=1)
            until(lambda: held(server) == [1])
        rename(server.for_sinks, "lab", "rig")
        Restartable.stop(server)
        Restartable.start(server)
        source.flush({"x": 2}, time=2)
    assert (held(server.for_sinks, "rig/x"), held(server.for_sinks)) == ([1], [2])


@pytest.mark.parametrize("backfill", [False, True], ids=["live", "backfill"])
def test_each_frame_of_a_busy_writer_ends_up_in_one_ring(server, backfill):
    stop, names = threading.Event(), [f"old{number}" for number in range(4)]

    def run():
        with rbnb.Source("lab", server, backfill=backfill, queue_bytes="64KiB") as source:
            for number in itertools.count():
                source.flush({"x": number}, time=number)
                if stop.is_set():
                    return number + 1

    with ThreadPoolExecutor() as pool:
        writing = pool.submit(run)
        try:
            for name, where in zip(names, itertools.cycle((server, server.other))):
                until(lambda: writing.done() or held(server.other))
                rename(where, "lab", name)
        finally:
            stop.set()
    stored = [value for name in (*names, "lab") for value in held(server.other, f"{name}/x")]
    assert stored == [*range(writing.result())]


def test_a_subscriber_of_both_names_goes_on_at_its_place(server, sink):
    write(server, [1])
    with sink.subscribe("*/x", start="oldest") as stream:
        assert stream.get(timeout=30).frames == range(1)
        rename(server, "lab", "rig")
        write(server, [2], "rig")
        frame = stream.get(timeout=30)
        assert (frame.source, frame.frames, frame.skipped) == ("rig", range(1, 2), 0)


def test_a_subscriber_of_the_old_name_learns_what_its_lagging_copy_has_cost_it(server, sink):
    async def stop_following():
        store_of(server.other).replicas["lab"]._stop_following()

    write(server, [0])
    with sink.subscribe("lab/x") as stream:
        server_lifecycle._run(stop_following())
        write(server, range(1, 4))
        rename(server, "lab", "rig")
        with pytest.raises(rbnb.Overrun, match="3 frames"):
            stream.get(timeout=30)
