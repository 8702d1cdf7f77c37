"""`ClusterRouter`: decides which server of a cluster answers which part of a call.

Frames are always read here, from this server's replicas. A plugin is asked on a server where it has
workers. A ring is described by a server that already has a replica, so that a listing copies
nothing.
"""

import random
from collections.abc import AsyncIterator, Callable, Collection
from contextlib import asynccontextmanager
from typing import Any

from rbnb.cluster.members import Members, ReplicaStatus
from rbnb.cluster.store import ClusterStore
from rbnb.cluster.tunnel import RelayClient, RelayedCall, Tunnel, TunnelServer
from rbnb.model.errors import InvalidArgument, Unreachable
from rbnb.model.names import is_servers_own
from rbnb.model.patterns import Selection
from rbnb.server.bus.registry import Registry
from rbnb.server.computed.plan import MAX_CHAIN, RequestPlan
from rbnb.server.routing.peer import Peer
from rbnb.server.routing.router import Router, Subcall
from rbnb.server.rpc.call import ServerCall
from rbnb.server.rpc.in_process import LocalClient
from rbnb.wire import rbnb_pb2 as pb
from rbnb.wire.links import Link

# RPC methods, grouped by what they concern.
_LISTINGS = ("ListSources", "ListChannels", "ListHidden")
_ON_ONE_RING = (
    "Write",
    "ResizeRing",
    "PreviewResize",
    "ClearRing",
    "DescribeChannels",
    "RenameChannel",
    "DropChannel",
    "Hide",
    "Unhide",
)
_ON_NO_RING = ("ListServices", "GetStatus")
_COMPUTING = ("Request", "Overview", "ListChannels")  # these may involve computed channels


class ClusterRouter(Router):
    """Adds the cluster's other servers to the routes, and brings replicas up to date for a call."""

    def __init__(
        self,
        peers: list[Peer],
        here: Callable[[ServerCall], LocalClient],
        store: ClusterStore,
        registry: Registry,
        tunnels: TunnelServer,
    ) -> None:
        super().__init__(peers, here)
        self._store = store
        self._registry = registry
        self._tunnels = tunnels
        self._members: Members = tunnels.members

    async def split(self, method: str, call: ServerCall, selection: Selection) -> list[Subcall]:
        """Return the subcalls of a read or a listing, or none if this server answers it alone.

        A call that involves a route is split as on a single server. Otherwise computed channels go
        to a server that has their plugin, and listings of rings to the servers that `_describers`
        chooses.
        """
        if isinstance(call, RelayedCall):
            return []
        if subcalls := await super().split(method, call, selection):
            return subcalls
        texts = {text: rank for rank, text in enumerate(selection.texts)}
        if method == "ListServices":
            await self._members.poll()
            everyone = [self._members.id, *self._members.others]
            return [Subcall(self._link(each, call), patterns=texts) for each in everyone]
        if concerns_only_own(selection):
            return []
        computed = await self._computed(call, selection) if method in _COMPUTING else {}
        for subcall in computed.values():
            texts = {text: rank for text, rank in texts.items() if text not in subcall.patterns}
        describers: dict[str, Any] = {self._members.id: None} if texts else {}
        if texts and method in _LISTINGS:
            describers = await self._describers(Selection(texts, selection.visible))
        if {*computed, *describers} <= {self._members.id}:
            return []
        stored = (
            Subcall(self._link(each, call, only), patterns=texts)
            for each, only in describers.items()
        )
        return [*computed.values(), *stored]

    async def callee(self, call: ServerCall, target: str) -> Subcall | None:
        if isinstance(call, RelayedCall):
            return None
        if ":" in target:
            return await super().callee(call, target)
        if target.startswith("."):
            member = target.split(".")[1]
            if member != self._members.id and member not in self._members.others:
                return None
        elif self._takes_calls(target):
            return None
        else:
            await self._members.poll()
            if not (takers := self._members_taking_calls(target)):
                return None
            member = random.choice(takers)
        return None if member == self._members.id else Subcall(self._link(member, call))

    async def callees(self, call: ServerCall, context: str) -> list[Subcall]:
        if isinstance(call, RelayedCall):
            return []
        if ":" in context:
            return await super().callees(call, context)
        await self._members.poll()
        takers = self._members_taking_calls(context)
        return [Subcall(self._link(each, call)) for each in takers and [self._members.id, *takers]]

    async def sinks_elsewhere(self, sources: list[str]) -> dict[str, int]:
        shared = [name for name in sources if not is_servers_own(name)]
        replicas = await self._members.poll(shared) if shared else {}
        return {
            name: sum(replica.sinks for replica in each.values()) for name, each in replicas.items()
        }

    async def refresh(self, source: str) -> None:
        await self._store.refresh(source.__eq__)

    @asynccontextmanager
    async def keeping_current(
        self, method: str, call: ServerCall, first: Any, subject: str | Selection
    ) -> AsyncIterator[None]:
        """Refresh the replicas that a call needs, and follow their logs if it waits for frames."""
        if isinstance(subject, str):
            reaches: Callable[[str], bool] = subject.__eq__
            concerned = method in _ON_ONE_RING and not is_servers_own(subject)
        else:
            if method in _COMPUTING:
                subject = RequestPlan(self._registry, call.hub, subject).inputs
            reaches = subject.reaches
            concerned = method not in _ON_NO_RING and not concerns_only_own(subject)
        window = first.window if method == "Overview" else first
        waits = isinstance(window, pb.WindowRequest) and window.wait > 0
        if concerned:
            await self._store.refresh(reaches)
        if method == "Write":
            await self._refresh_renamed(first.open)
        if concerned and (waits or method in ("Write", "Subscribe", "Monitor")):
            self._check_position(first.start if method == "Monitor" else first, reaches)
            with self._store.following(reaches):
                yield
        else:
            yield

    async def _refresh_renamed(self, opening: pb.Open) -> None:
        """Refresh the renamed rings that may have some of a returning session's frames."""
        ids, former_names = self._store.directory.ids, self._store.directory.former_names
        if opening.resumes:
            renamed = {each for each, names in former_names.items() if opening.source in names}
        else:
            renamed = former_names.keys() & {opening.ring_id}
        if renamed:
            await self._store.refresh(lambda name: ids.get(name) in renamed)

    def _check_position(self, request: Any, reaches: Callable[[str], bool]) -> None:
        """Have a sink try again if its position lies beyond the replica's end.

        A new leader in NATS may take a moment to know its log's end. Without this check, the sink
        would conclude that the ring had been replaced.
        """
        if isinstance(request, pb.SubscribeRequest | pb.MonitorStart):
            for cursor in request.after.cursors:
                source, ring = cursor.source, self._store.rings.get(cursor.source)
                same = self._store.directory.ids.get(source) == cursor.ring_id and reaches(source)
                if same and cursor.next_frame > (ring.end if ring else 0):
                    raise Unreachable(f"ring {source!r} has yet to reach this position")

    def _link(self, member: str, call: ServerCall, only: Collection[str] | None = None) -> Link:
        """Return a link to a server of the cluster, which may be this one.

        `only` limits its calls to these sources.
        """
        if member != self._members.id:
            return Tunnel(self._tunnels, member, call, only)
        client = RelayClient(self._tunnels.service, call.caller, call.peer)
        client.work_item, client.settles, client.only = call.work_item, call.settles, only
        return client

    def _takes_calls(self, context: str) -> bool:
        workers = self._registry.scheduler(context).workers
        return any(worker.offer.takes_calls and not worker.leaving for worker in workers)

    def _members_taking_calls(self, context: str) -> list[str]:
        return [key for key, each in self._members.others.items() if context in each.takes_calls]

    async def _computed(self, call: ServerCall, selection: Selection) -> dict[str, Subcall]:
        """Group the patterns of computed channels by the server to ask, preferring this one."""
        sources = {pattern.source for pattern in selection.patterns}
        if sources - {None} - self._store.directory.ids.keys():
            await self._members.poll()
        subcalls: dict[str, Subcall] = {}
        for rank, pattern in enumerate(selection.patterns):
            if pattern.source is None or not self._registry.computes(pattern.source):
                continue
            others = [
                key for key, each in self._members.others.items() if pattern.source in each.computes
            ]
            is_here = self._registry.scheduler(pattern.source).computes or not others
            member = self._members.id if is_here else random.choice(others)
            if call.requester.depth >= MAX_CHAIN:
                raise InvalidArgument(f"a chain can have {MAX_CHAIN} plugins: this may be a loop")
            subcall = subcalls.setdefault(member, Subcall(self._link(member, call)))
            subcall.patterns[pattern.text] = rank
        return subcalls

    async def _describers(self, selection: Selection) -> dict[str, set[str]]:
        """Choose a server to describe each ring of a listing. Return the rings' names by server.

        The best server has the ring's writer, then its sinks, then the most recent replica.
        """
        me, directory = self._members.id, self._store.directory
        await directory.refresh()
        names = [*filter(selection.reaches, directory.ids)]
        describers = {me: set(filter(is_servers_own, self._store.rings))}

        def preference(item: tuple[str, ReplicaStatus]) -> tuple[bool, bool, int, bool]:
            member, replica = item
            return bool(replica.peer), bool(replica.sinks), replica.position, member == me

        for name, replicas in (await self._members.poll(names)).items():
            if own := self._members.replica_status(name):
                replicas[me] = own
            best = max(replicas.items(), key=preference)[0] if replicas else me
            describers.setdefault(best, set()).add(name)
        return describers


def concerns_only_own(selection: Selection) -> bool:
    """Return whether a selection matches only the server's own sources, which need no NATS."""
    return all(map(is_servers_own, selection.texts))
