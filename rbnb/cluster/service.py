"""`ClusterService`: the gRPC services of a server that belongs to a cluster."""

import asyncio
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from time import monotonic
from typing import Any, NoReturn

from rbnb.cluster.jetstream import FAILOVER_SECONDS
from rbnb.cluster.leases import ClusterLeases
from rbnb.cluster.members import Members, ReplicaStatus
from rbnb.cluster.router import ClusterRouter, concerns_only_own
from rbnb.cluster.store import ClusterStore
from rbnb.cluster.tunnel import RelayedCall, TunnelServer
from rbnb.config.server import Config
from rbnb.model.errors import Error, Unreachable
from rbnb.model.names import is_servers_own, not_found, writable_source_name
from rbnb.model.patterns import Selection
from rbnb.server.auth.authentication import TokenInterceptor
from rbnb.server.bus.registry import Registry, hides_source
from rbnb.server.handlers.follower import followers_of
from rbnb.server.handlers.ring_admin import still_written
from rbnb.server.hub import Hub
from rbnb.server.leases import Leases
from rbnb.server.routing.peer import Peer
from rbnb.server.routing.router import Router
from rbnb.server.rpc.call import ServerCall
from rbnb.server.service import STREAMS, RingsService
from rbnb.server.telemetry.status import Condition
from rbnb.system.coroutines import until_either
from rbnb.wire import rbnb_pb2 as pb
from rbnb.wire.links import replies_of

# The NATS client reconnects to another node within this time. After it, the server is cut off.
_RECONNECT_SECONDS = 3.0
_WATCH_SECONDS = 0.25

_RENAME_SECONDS = 2.0  # the longest that a rename waits for a replica to follow it


class _ClusterRegistry(Registry):
    """A registry that also knows which names the plugins of other servers compute."""

    members: Members

    def computes(self, name: str | None) -> bool:
        elsewhere = (name in each.computes for each in self.members.others.values())
        return super().computes(name) or any(elsewhere)

    def contexts(self) -> tuple[list[str], list[str]]:
        """Return this server's contexts that compute channels, and those that take calls."""
        offers = [worker.offer for worker in self.workers.values() if not worker.leaving]
        return (
            [*{offer.context for offer in offers if offer.computes}],
            [*{offer.context for offer in offers if offer.takes_calls}],
        )


class ClusterService(RingsService):
    """Uses the cluster's leases and router, and fails streams while NATS is out of reach.

    Its store must have joined the cluster. Call `start` before the first call.
    """

    def __init__(self, hub: Hub, interceptor: TokenInterceptor, config: Config) -> None:
        assert isinstance(hub.store, ClusterStore)
        self._store = hub.store
        self._keep = config.cluster.keep  # the rings to replicate even if no client uses them
        self._kept = ExitStack()  # follows the logs of those rings
        self._cut_off = False
        self._stalls: dict[str, Error] = {}  # by ring, why its replica cannot follow its log
        # `_watch` sets and clears this in each round while the server is cut off or has `_stalls`.
        self._problem_found = asyncio.Event()
        super().__init__(hub, interceptor, config)
        self.reporter.conditions.append(self._conditions)
        interceptor.is_healthy = lambda: self._store.nats.is_connected and not self._cut_off

    async def start(self) -> None:
        for work in (self._members.run(), self._tunnels.run(), self._watch()):
            self._store.spawn(work)
        if self._keep:
            self._kept.enter_context(self._store.following(self._keep.reaches))
        await self._members.present.wait()

    async def close(self) -> None:
        await super().close()
        self._kept.close()
        await self._store.leave()

    def _organize(self, peers: list[Peer]) -> tuple[Leases, Registry, Router]:
        store, hub = self._store, self.hub

        def replica_status(source: str) -> ReplicaStatus | None:
            return leases.replica_status(source, len(followers_of(hub, source)))

        def on_gone(source: str, ring_id: str, end: int) -> None:
            for follower in followers_of(hub, source):
                follower.learn_end(source, ring_id, end)

        store.on_gone = on_gone
        self._members = members = Members(store.nats, lambda: registry.contexts(), replica_status)
        leases = ClusterLeases(store, members)
        registry = _ClusterRegistry(hub, leases)
        registry.id, registry.members, registry.on_change = members.id, members, members.changed.set
        self._tunnels = TunnelServer(members, store.nats.part_bytes, self, store.spawn)
        router = ClusterRouter(peers, self.client_for, store, registry, self._tunnels)
        return leases, registry, router

    async def _handle(
        self, name: str, call: ServerCall, first: Any, subject: str | Selection
    ) -> None:
        """Handle a call as a single server does, with the additions that a cluster needs.

        New plugins and sources are checked against the names on other servers, and a stream is
        ended if it gets stuck.
        """
        only = call.only if isinstance(call, RelayedCall) else None
        if only is not None and isinstance(subject, Selection):
            subject = subject.narrowed(only)
        if name == "DeleteRing" and isinstance(subject, str) and not is_servers_own(subject):
            return await self._delete(call, subject)
        if name == "RenameRing" and isinstance(subject, str):
            return await self._rename(call, subject, writable_source_name(first.new_name))
        is_own = concerns_only_own(subject) if isinstance(subject, Selection) else not subject
        if name not in STREAMS or is_own:
            return await super()._handle(name, call, first, subject)
        if name == "Serve" and self._cut_off:  # the other servers would not learn of the worker
            raise Unreachable(self._outage())
        if name == "Serve" and first.offer.computes:
            await self._store.directory.refresh()
            if subject in self._store.directory.ids:
                raise hides_source(str(subject))
        elif name == "Write" and subject not in self._store.directory.ids:
            await self._members.poll()  # a plugin may have just taken the name
        await until_either(
            super()._handle(name, call, first, subject), self._fail_if_stuck(subject)
        )

    async def _delete(self, call: ServerCall, name: str) -> None:
        """Delete a ring as a single server does, but without making a replica of it first."""
        replicas = await self._replicas_of(call, name)
        if peer := next((replica.peer for replica in replicas if replica.peer), None):
            raise still_written(name, peer)
        await self._store.delete(name, max((replica.end for replica in replicas), default=0))
        self.hub.audit(f"ring {name!r} was deleted by {call}")
        await call.send(pb.DeleteRingReply())

    async def _rename(self, call: ServerCall, name: str, new_name: str) -> None:
        """Rename a ring as a single server does, but without making a replica of it first."""
        replicas = await self._replicas_of(call, name)
        self.registry.check_source(new_name)
        await self._store.rename(name, new_name, max((each.end for each in replicas), default=0))
        self.hub.audit(f"ring {name!r} was renamed to {new_name!r} by {call}")
        if replicas:
            await self._await_replica(new_name)
        listing = pb.ListSourcesRequest(patterns=[f"{new_name}/**"])
        if not (infos := await replies_of(self.client_for(call), "ListSources", listing)):
            raise not_found("source", new_name, ())
        await call.send(infos[0])

    async def _await_replica(self, name: str) -> None:
        """Wait a little for a replica to take its new name, or a listing would make another."""
        with suppress(TimeoutError):
            async with asyncio.timeout(_RENAME_SECONDS):
                while not (
                    self._members.replica_status(name) or (await self._members.poll([name]))[name]
                ):
                    await asyncio.sleep(0.01)

    async def _replicas_of(self, call: ServerCall, name: str) -> list[ReplicaStatus]:
        """Ask all servers about their replicas of a ring. Raise `NotFound` if there is no ring."""
        directory = self._store.directory
        await directory.refresh()
        if name not in directory.ids:
            raise not_found("source", name, filter(call.caller.may_read, directory.ids))
        own = self._members.replica_status(name)
        others = (await self._members.poll([name]))[name].values()
        return [own, *others] if own else [*others]

    async def _fail_if_stuck(self, subject: str | Selection) -> NoReturn:
        """End a stream that can make no progress, so that its client can turn to another server."""
        while True:
            await self._problem_found.wait()
            if self._cut_off:
                raise Unreachable(self._outage())
            for name, stall in self._stalls.items():
                if isinstance(subject, Selection) and subject.reaches(name):
                    raise stall.with_traceback(None)

    def _outage(self) -> str:
        """Return the message that says why this server is cut off from its cluster."""
        nats = self._store.nats
        if nats.is_connected:
            return self._store.directory.damage or f"{nats.title} has no quorum"
        return f"this server has lost its link to {nats.title}"

    async def _watch(self) -> NoReturn:
        """Keep track of whether this server is cut off from NATS, and of the stalled replicas."""
        store, last_connected = self._store, monotonic()
        while True:
            await asyncio.sleep(_WATCH_SECONDS)
            now = monotonic()
            last_connected = now if store.nats.is_connected else last_connected
            reconnect_by = last_connected + _RECONNECT_SECONDS
            self._cut_off = now > min(reconnect_by, store.directory.heard + FAILOVER_SECONDS)
            self._stalls = {
                name: stall for name, each in store.replicas.items() if (stall := each.stall)
            }
            if self._cut_off or self._stalls:
                self._problem_found.set()
                self._problem_found.clear()

    def _conditions(self) -> Iterator[Condition]:
        """Yield the cluster's lines in `rbnb status`."""
        store = self._store
        if self._cut_off:
            yield Condition(self._outage(), healthy=False)
        else:
            replicas = sum(name in store.rings for name in store.directory.ids)
            yield Condition(
                f"cluster {store.nats.name!r} on {store.nats.title};"
                f" replicas: {store.nats.replicas}, servers: {len(self._members.others) + 1},"
                f" rings: {len(store.directory.ids):,}, copied here: {replicas:,}",
                healthy=True,
            )
            for node in store.directory.absent_nodes:
                yield Condition(f"node {node!r} of NATS is down or far behind", healthy=False)
        for name, replica in store.replicas.items():
            if problem := replica.problem:
                yield Condition(f"the copy of ring {name!r} waits: {problem}", healthy=False)
