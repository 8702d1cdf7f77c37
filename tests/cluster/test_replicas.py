"""Each server's copies, and the logs that they are made from."""

import asyncio
import itertools
import json
import math
import shutil
from types import SimpleNamespace

import numpy as np
import pytest

import rbnb
from rbnb import server_lifecycle
from rbnb.cluster.batch import LogBatch, Logged
from rbnb.cluster.fence import Premise
from rbnb.cluster.jetstream import JetStream
from rbnb.cluster.log import EntryPart, joined
from rbnb.model.info import fields_of
from rbnb.store import Change, Purpose, budget
from rbnb.store.checking import check_archive
from rbnb.store.ring.catalog import Catalog
from tests.cluster.replicas import log_of, log_state
from tests.conftest import Restartable
from tests.mirror.mirrors import held, write
from tests.processes import until
from tools.administration import clear_ring, delete_ring, get_status, resize_ring
from tools.relay import Relay


def copies(server):
    return [ring.name for ring in get_status(server).rings if not ring.name.startswith("_")]


def everything(server):
    with rbnb.Sink(server) as sink:
        window = sink.request("lab/**", last=math.inf)
        listed = [fields_of(each) for each in (*sink.sources(), *sink.channels())]
    del listed[0]["disk_bytes"]  # each server has its own
    return listed, {
        name: (each.values.tolist(), each.times.tolist(), each.truncated)
        for name, each in window.items()
    }


def test_a_server_copies_only_what_it_is_asked_for_and_a_listing_is_no_asking(server, sink):
    for name in ("lab", "rig"):
        write(server, range(3), name)
    assert [(info.name, info.frames) for info in sink.sources()] == [
        ("lab", range(3)),
        ("rig", range(3)),
    ]
    assert [info.name for info in sink.channels("*/x")] == ["lab/x", "rig/x"]
    assert copies(server.other) == []
    assert held(server.other) == [0, 1, 2]
    assert copies(server.other) == ["lab"]


def test_rings_to_keep_are_copied_unasked(server, tmp_path):
    with rbnb.Server(config={"cluster": server.cluster | {"keep": "l*"}}) as standby:
        for name in ("rig", "lab"):
            write(server, range(3), name)
        until(
            lambda: [ring.frames for ring in get_status(standby).rings if ring.name == "lab"] == [3]
        )
        assert copies(standby) == ["lab"]


@pytest.mark.parametrize(
    "limits", [{"archive": 7}, {"archive": 0, "cache": 7}, {"max_bytes": 300}], ids=str
)
def test_a_purged_log_gives_the_same_ring_to_an_old_copy_and_an_empty_folder(
    server, limits, eager_purges, small_blocks
):
    with rbnb.Source("lab", server, **limits) as source:
        source.register("x", unit="V")
        source.flush({"early": "gone"}, time=1)
        source.sync()
        everything(server.other)
        for number in range(2, 10**6):
            source.flush({"x": number, "wave": np.arange(3.0)}, time=number)
            source.sync()
            if number > 30 and log_state(server)["first_seq"] > 10:
                break
    expected = everything(server)
    assert expected[1]["lab/early"] == ([], [], True)
    assert everything(server.other) == expected
    with rbnb.Server(config={"cluster": server.cluster}) as empty:
        assert everything(empty) == expected
        with pytest.raises(rbnb.InvalidFrame), rbnb.Source("lab", empty) as source:
            source.flush({"early": "before"}, time=0)
    server.restart()
    assert everything(server.other) == expected
    server.stop()
    assert not check_archive(server.other.data).problems


def test_a_checkpoint_that_a_server_refuses_is_not_passed_over(server, eager_purges, monkeypatch):
    write(server, range(2), archive=3)
    assert held(server.other) == [0, 1]
    write(server, range(2, 5))
    clear_ring(server, "lab")
    until(lambda: log_state(server)["messages"] <= 2)
    write(server, [5])
    with monkeypatch.context() as patch:
        patch.setattr("rbnb.model.channel.MAX_CHANNELS", 0)
        patch.setattr(Catalog, "of", lambda rows: Catalog().described(row[1:] for row in rows))
        with pytest.raises(rbnb.InvalidArgument, match="can have 0 channels"):
            held(server.other)
    assert held(server.other) == [5]


@pytest.mark.parametrize("purpose", [Purpose.FRAMES, Purpose.BOOKKEEPING, Purpose.DELETING])
def test_frames_of_any_logged_change_leave_the_reserve_alone(purpose):
    change = type("NewOperation", (Change,), {"purpose": purpose})("lab")
    batch = LogBatch("lab", "id", (), [Logged(1, 1, change, Premise(), 0)], ())
    assert batch.purpose is (Purpose.FRAMES if purpose is Purpose.FRAMES else Purpose.DELETING)


def test_a_subscriber_learns_what_a_purge_has_cost_it(server, sink, eager_purges):
    write(server, range(2), archive=3)
    with sink.subscribe("lab/x", start="oldest") as stream:
        stream.get(), stream.get()
        position = stream.position
    write(server, range(2, 10))
    clear_ring(server, "lab")
    until(lambda: log_state(server)["messages"] <= 2)
    write(server, [10])
    frame = sink.subscribe("lab/x", after=position, on_overrun="skip").get(timeout=30)
    assert (frame.skipped, frame.frames) == (8, range(10, 11))


def test_a_frame_of_many_messages(server, sink):
    values = np.arange(1 << 20)
    with rbnb.Source("lab", server) as source:
        source.flush({"x": values}, rate=1000, time=0)
    np.testing.assert_array_equal(sink.request("lab/x", last=math.inf)["lab/x"].values, values)


@pytest.mark.parametrize(
    ("parts", "entries"),
    [
        ("a0/2 a1/2 b0/1", [b"aa", b"b"]),
        ("a0/2 b0/1 a1/2", [b"b"]),
        ("a0/3 a2/3 b0/2 b1/2", [b"bb"]),
        ("a0/2 b0/2 a1/2 b1/2", []),
        ("a1/2 a0/2 a1/2 a1/2", [b"aa"]),
    ],
)
def test_an_entry_counts_only_if_its_parts_follow_each_other(parts, entries):
    under_way, found = (), []
    for tag, number, _, count in parts.split():
        under_way, data = joined(
            under_way, EntryPart(ord(tag), int(number), int(count), tag.encode())
        )
        found += [data] if data else []
    assert found == entries


def test_any_server_resizes_clears_and_deletes(server, sink, nats):
    write(server, range(5))
    resize_ring(server.other, "lab", archive=3)
    assert held(server) == [2, 3, 4]
    clear_ring(server, "lab")
    assert held(server.other) == []
    with rbnb.Source("lab", server), pytest.raises(rbnb.SourceBusy, match="has a writer"):
        delete_ring(server.other, "lab")
    log = log_of(server)
    server.other.stop()
    delete_ring(server, "lab")
    with pytest.raises(rbnb.Unavailable, match="stream not found"):
        server_lifecycle._run(log.info())
    write(server, [1])
    server.other.start()
    assert held(server.other) == [1]


def test_a_ring_in_memory_outlasts_the_servers(server):
    write(server, range(3), archive=0)
    server.restart()
    assert held(server.other) == [0, 1, 2]


def test_a_full_server_refuses_frames_before_the_log_has_them(server):
    with rbnb.Server(max_disk="2MB", config={"cluster": server.cluster}) as small:
        source = rbnb.Source("lab", small)
        source.flush({"x": 0}, time=0)
        source.sync()
        source.flush({"x": 1, "ballast": bytes(2 << 20)}, time=1)
        with pytest.raises(rbnb.StorageFull, match="max_disk"):
            source.close(timeout=0.5)
        clear_ring(small, "lab")
    assert held(server) == []


def test_a_full_ring_still_ages(server):
    server._server._hub.store.local.budget.memory = 2 << 20
    source = rbnb.Source("lab", server, archive=0, max_age="1s")
    with pytest.warns(rbnb.DataWarning, match="queues its frames"), source:
        for number in range(4):
            source.flush({"x": bytes(500_000)}, time=number)
            until(lambda: not source.pending)


def test_too_many_channels_are_refused_before_the_log_has_them(server, monkeypatch):
    monkeypatch.setattr(budget, "MAX_CHANNELS_IN_ALL", 1)
    write(server, [0])
    with pytest.raises(rbnb.InvalidFrame, match="in all"), rbnb.Source("lab", server) as source:
        source.flush({"y": 1})
    assert held(server.other) == [0]


def test_a_server_that_has_skipped_to_a_base_knows_the_writer(server, eager_purges, short_lease):
    with Relay(target := SimpleNamespace(address=server.other.address)) as relay:
        source = rbnb.Source("lab", relay, archive=1)
        target.address = server.address
        relay.cut()
        numbers = itertools.count()

        def purged():
            source.flush({"x": next(numbers)})
            source.sync()
            return log_state(server)["first_seq"] > 5

        until(purged)
        with source, pytest.raises(rbnb.SourceBusy, match="another writer, at 127"):
            rbnb.Source("lab", server.other, timeout=1.2)


def test_a_stream_ends_if_its_server_has_no_room_for_the_copy(server, sink):
    server.other._server._hub.store.local.budget.memory = 1 << 20
    write(server, [0], archive=0)
    with sink.subscribe("lab/*") as stream:
        with rbnb.Source("lab", server) as source:
            source.flush({"y": bytes(2 << 20)})
        with pytest.raises(rbnb.StorageFull):
            stream.get(timeout=30)


def test_a_subscriber_learns_what_a_delete_has_cost_it_though_the_copy_lagged(server, sink):
    write(server, [0])
    with sink.subscribe("lab/x") as stream:
        server_lifecycle._run(stop_following(server.other))
        write(server, range(1, 4))
        delete_ring(server, "lab")
        with pytest.raises(rbnb.Overrun, match="3 frames"):
            stream.get(timeout=30)


async def stop_following(server):
    server._server._hub.store.replicas["lab"]._stop_following()


def test_a_log_that_someone_else_has_cut_is_not_served_as_whole(server, sink):
    write(server, range(3))
    server_lifecycle._run(log_of(server).purge(1))
    with pytest.raises(rbnb.Damaged, match="has lost its start"):
        sink.request("lab/x")
    assert held(server) == [0, 1, 2]


@pytest.mark.parametrize("node", ["behind", "frozen"])
def test_a_copy_is_whole_though_a_replica_does_not_serve_it(server, monkeypatch, node):
    send, failed = JetStream.send, []

    async def fail_from_the_ninth(self, subject, data):
        if ".DIRECT." not in subject or json.loads(data)["seq"] < 9:
            return await send(self, subject, data)
        failed.append(data)
        return asyncio.Future() if node == "frozen" else await send(self, subject, b'{"seq":99}')

    monkeypatch.setattr(JetStream, "send", fail_from_the_ninth)
    with rbnb.Source("lab", server) as source:
        for number in range(20):
            source.flush({"x": number}, time=number)
            source.sync()
    assert held(server.other) == [*range(20)]
    assert failed


def test_a_folder_with_other_rings_is_refused_and_kept(server, tmp_path):
    alone = Restartable(tmp_path / "alone")
    write(alone, range(3))
    alone.stop()
    with pytest.raises(rbnb.InvalidArgument, match="holds rings of its own, such as 'lab'"):
        rbnb.Server(alone.data, config={"cluster": server.cluster})
    write(server, range(4))
    server.stop()
    with pytest.raises(rbnb.InvalidArgument, match="holds rings of another cluster"):
        rbnb.Server(
            server.data,
            config={"cluster": server.cluster | {"name": f"not-{server.cluster['name']}"}},
        )
    with pytest.raises(rbnb.InvalidArgument, match="is a cluster's: give --cluster"):
        rbnb.Server(server.data)
    (server.data / "server-id").unlink()
    for folder, count in ((alone.data, 3), (server.data, 4)):
        with rbnb.Server(folder) as opened:
            assert held(opened) == [*range(count)]
    with pytest.raises(rbnb.InvalidArgument, match="of its own"):  # they may have changed
        server.start()
    shutil.rmtree(server.data)
    server.start()
    assert held(server) == [*range(4)]
