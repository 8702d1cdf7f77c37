"""`ClusterLeases`: one writer for each ring across the whole cluster.

A lease only makes other writers wait. What keeps a stale writer's frames out is `entries.fence`.
"""

import asyncio
from collections.abc import Collection
from time import monotonic

from rbnb.cluster.fence import position_of
from rbnb.cluster.members import Members, ReplicaStatus
from rbnb.cluster.store import ClusterStore
from rbnb.server.leases import Lease, Leases, busy
from rbnb.store import WriterState
from rbnb.wire import transport

_ASK_SECONDS = 0.1


class ClusterLeases(Leases):
    """Leases that also wait for a session which is connected to another server."""

    def __init__(self, store: ClusterStore, members: Members) -> None:
        super().__init__({})
        self._store = store
        self._members = members
        # An orphan is a session that has not closed, but that no server has a lease for. By source,
        # this holds an orphan's writer state and the time when it was first noticed.
        self._orphans: dict[str, tuple[bytes, float]] = {}
        store.on_opened, store.on_renamed = self.displace, self.end_for_rename

    def replica_status(self, source: str, sinks: int) -> ReplicaStatus | None:
        """Describe this server's replica of a ring and its lease, or return None if it has none."""
        ring, lease = self._store.rings.get(source), self._leases.get(source)
        if ring is None:
            return None
        if lease is None:
            return ReplicaStatus(position_of(ring), ring.end, sinks)
        peer, silent = lease.peer or "", monotonic() - lease.heartbeat.heard
        return ReplicaStatus(position_of(ring), ring.end, sinks, lease.session, peer, silent)

    async def connected(self, sources: Collection[str]) -> set[str]:
        found = await super().connected(sources)
        if others := [name for name in sources if name not in found]:
            for name, replicas in (await self._members.poll(others)).items():
                if any(c.peer and c.silent < transport.LEASE_SECONDS for c in replicas.values()):
                    found.add(name)
        return found

    async def acquire(self, source: str, session: str, peer: str, wait: float) -> Lease:
        """Take the lease, after waiting up to `wait` seconds for a session on any server to end."""
        deadline = None
        while holder := await self._remote_holder(source, session):
            (where, heard), now = holder, monotonic()
            # The wait starts after the first poll, so that it can outlast a new orphan's lease.
            deadline = deadline or now + wait
            if now >= heard + transport.LEASE_SECONDS:
                break
            if now >= deadline:
                raise busy(source, where)
            await asyncio.sleep(min(_ASK_SECONDS, deadline - now))
        self._orphans.pop(source, None)
        left = wait if deadline is None else max(deadline - monotonic(), 0)
        return await super().acquire(source, session, peer, left)

    async def _remote_holder(self, source: str, session: str) -> tuple[str, float] | None:
        """Return the address and last-heard time of the ring's writer on another server, if any.

        An orphan has no address, and counts as heard when it was first noticed.
        """
        ring, state = self._store.rings.get(source), self._state(source)
        if not ring or state.session == session or source in self._leases:
            return None
        replicas = (await self._members.poll([source]))[source].values()
        if self._state(source).session != state.session:  # another has opened it meanwhile
            return await self._remote_holder(source, session)
        # A session over HTTP is always stored as closed, but holds the ring while it is connected.
        held = [
            each
            for each in replicas
            if each.session == state.session and (each.peer or not state.closed)
        ]
        if held:
            newest = min(held, key=lambda replica: replica.silent)
            return newest.peer, monotonic() - newest.silent
        if state.closed:
            return None
        if self._orphans.get(source, (b"", 0))[0] != ring.writer:
            self._orphans[source] = ring.writer, monotonic()
        return "", self._orphans[source][1]

    def _state(self, source: str) -> WriterState:
        ring = self._store.rings.get(source)
        return WriterState.decode(ring.writer if ring else b"")
