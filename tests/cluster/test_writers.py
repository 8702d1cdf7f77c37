"""One writer for a ring, whichever servers the sources come through."""

import asyncio
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

import rbnb
from rbnb import server_lifecycle
from rbnb.cluster.entries import LogEntry
from rbnb.cluster.log import StreamLog, new_tag
from rbnb.cluster.members import Members
from rbnb.model.limits import Limits, LimitsRequest
from rbnb.model.times import SECOND
from rbnb.store import Claim, Clear, Open, Resize
from rbnb.system.clocks import ClockReading
from rbnb.wire.failover import Failover
from tests.cluster.replicas import log_of
from tests.conftest import Restartable
from tests.mirror.mirrors import Mirrors, arrives, held, write
from tests.processes import until
from tests.web.requests import Client
from tools.administration import get_status


def both(server):
    return f"{server.address},{server.other.address}"


def test_another_server_knows_of_the_writer(server, sink):
    with rbnb.Source("lab", server) as source:
        assert sink.sources()[0].writer.startswith("127.0.0.1:")
        with pytest.raises(rbnb.SourceBusy, match=r"another writer, at 127\.0\.0\.1:"):
            rbnb.Source("lab", server.other, timeout=0.5)
        source.flush({"x": 0}, time=0)
    write(server.other, [1])
    write(server, [2])
    assert held(server.other) == [0, 1, 2]


def test_a_takeover_at_another_server_displaces_the_writer(server):
    first = rbnb.Source("lab", server)
    first.flush({"x": 0}, time=0)
    first.sync()
    write(server.other, [1], takeover=True)
    with pytest.raises(rbnb.SourceBusy, match="taken over"):
        first.flush({"x": 2}, time=2)
        first.close()
    assert held(server) == [0, 1]


def test_the_lease_of_a_lost_server_ends(server, short_lease):
    first = rbnb.Source("lab", server)
    Restartable.stop(server)
    write(server.other, [1])
    Restartable.start(server)
    first.flush({"x": 2}, time=2)
    first.close()
    assert held(server) == [1, 2]


def test_of_two_that_create_a_ring_at_once_one_writes(server):
    def opened(where):
        try:
            return rbnb.Source(name, where, timeout=0.8)
        except rbnb.SourceBusy:
            return None

    for name in "ab":
        with ThreadPoolExecutor() as pool:
            (winner,) = filter(None, [*pool.map(opened, (server, server.other))])
        with winner:
            winner.flush({"x": 1}, time=1)
        assert held(server, f"{name}/x") == held(server.other, f"{name}/x") == [1]


def test_a_source_that_opens_during_a_slow_roll_call_keeps_its_ring(server, monkeypatch):
    write(server, [0])
    roll, quick = Members.poll, []

    async def slowly(self, names=()):
        copies = await roll(self, names)
        monkeypatch.undo()
        quick.append(await asyncio.to_thread(rbnb.Source, "lab", server))
        await server.other._server._hub.store.refresh("lab".__eq__)
        return copies

    with monkeypatch.context() as monkeypatch:
        monkeypatch.setattr(Members, "poll", slowly)
        with pytest.raises(rbnb.SourceBusy):
            rbnb.Source("lab", server.other, timeout=1)
    with quick[0] as source:
        source.flush({"x": 1}, time=1)


def test_what_a_paused_server_sends_late_is_void(server, monkeypatch):
    late, append = [], StreamLog.append

    async def recorded(log, tag, data, *arguments, **options):
        late.append(data)
        return await append(log, tag, data, *arguments, **options)

    write(server, [], "lab")
    with monkeypatch.context() as patch:
        patch.setattr(StreamLog, "append", recorded)
        with rbnb.Source("lab", server) as source:
            for _ in range(3):
                source.flush({"x": 0}, time=0)
                source.sync()
    with rbnb.Source("lab", server.other) as source:
        source.flush({"x": 0}, time=0)
        source.sync()
        claim = Claim("new", after="long gone", closed=False)
        stale = [
            Clear("lab", now=ClockReading.of_wall(0)),
            Resize("lab", LimitsRequest(archive=1), now=ClockReading.of_wall(100 * SECOND)),
            Open("lab", LimitsRequest(), claim, Limits.unsized(1)),
        ]
        late += [LogEntry.of(change).encode() for change in stale]
        for data in late:
            server_lifecycle._run(log_of(server).append(new_tag(), data))
        source.flush({"x": 1}, time=1)
    assert held(server) == held(server.other) == [0, 0, 0, 0, 1]


def test_an_append_that_is_lost_on_its_way_voids_those_behind_it(server, monkeypatch):
    append, sent = StreamLog.append, []

    async def lossy(log, tag, data, *arguments, **options):
        sent.append(tag)
        if len(sent) == 1:
            while len(sent) < 2:
                await asyncio.sleep(0.001)
            raise rbnb.Unavailable("lost")
        return await append(log, tag, data, *arguments, **options)

    with rbnb.Source("lab", server) as source:
        monkeypatch.setattr(StreamLog, "append", lossy)
        source.flush({"x": 0, "ballast": bytes(1 << 20)}, time=0)
        until(lambda: sent)
        source.flush({"x": 1, "ballast": bytes(1 << 20)}, time=1)
    assert held(server.other) == [0, 1]


def test_clients_fail_over_with_their_positions(server):
    with rbnb.Sink(both(server)) as sink, rbnb.Source("lab", both(server)) as source:
        stream, seen = sink.subscribe("lab/x"), []
        for number in range(3):
            source.flush({"x": number}, time=number)
            source.sync()
            seen += stream.get(timeout=30)["lab/x"].values.tolist()
            assert sink.request("lab/x")["lab/x"].values.tolist() == [number]
            if number == 0:
                Restartable.stop(server)
            elif number == 1:
                server.other.stop()
                Restartable.start(server)
        assert seen == [0, 1, 2] and stream.get(timeout=0.05) is None


def test_a_first_call_passes_over_a_server_that_is_down(server, nowhere, cli):
    for addresses in (f"{nowhere},{server.address}", f"{server.address}, {nowhere}"):
        for name in "abc":
            write(addresses, [1], name)
        assert len(cli("ls", server=addresses).lines) == 4
        assert get_status(addresses).links[0].startswith("cluster ")


def test_the_status_is_of_each_server(server, nowhere, cli):
    result = cli("status", server=f"{nowhere},{both(server)}")
    assert all(f" at {each.address}, up for" in result.out for each in (server, server.other))
    assert result.status and f"no rbnb server answers at {nowhere}" in result.err


def test_sources_spread_over_the_servers_whatever_the_order_of_their_addresses():
    addresses = [f"server-{number}:3333" for number in range(3)]
    homes = [Failover(addresses).order(f"buoy-{number}")[0] for number in range(300)]
    assert homes == [Failover(addresses[::-1]).order(f"buoy-{number}")[0] for number in range(300)]
    assert min(Counter(homes)[address] for address in addresses) > 75


def test_a_mirror_into_a_cluster_goes_on_through_another_server(server):
    with rbnb.Server() as field:
        write(field, range(2))
        mirror = Mirrors(field, both(server))
        mirror()
        arrives(server.other, range(2))
        Restartable.stop(server)
        write(field, [2])
        arrives(server.other, range(3))
        mirror.stop()


def test_a_post_gets_the_types_of_a_ring_that_its_server_has_not_seen(server, sink):
    with rbnb.Source("lab", server) as source:
        source.register("x", dtype="int16")
    with rbnb.Server(http="127.0.0.1:0", config={"cluster": server.cluster}) as third:
        assert Client(third.url).post("/api/data/lab", {"x": 3}).status == 200
    assert sink.request("lab/x")["lab/x"].values.tolist() == [3]
