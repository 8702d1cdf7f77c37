"""Leases, which give each source one writer at a time.

A lease only makes other writers wait. If a writer loses its lease and still sends frames, the store
refuses them, because the ring's `WriterState` names another session.
"""

import asyncio
import time
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass
from weakref import WeakValueDictionary

from rbnb.model.errors import Busy, Error, SourceBusy, Unavailable, with_hint
from rbnb.store import Claim, Ring, WriterState, taken_over
from rbnb.wire import transport

# How many displaced sessions a ring remembers.
_MAX_DISPLACED = 8


@dataclass
class Heartbeat:
    """When a writer was last heard, on the monotonic clock. The leases of one mirror share it."""

    heard: float


class Lease:
    """A session's right to write one source.

    It outlasts a lost connection for a while, so that the session can come back and resend.
    """

    def __init__(self, session: str, peer: str | None, *, takeover: bool = False) -> None:
        self.session = session
        self.takeover = takeover  # whether it was taken by force, as with `takeover=True`
        self.peer = peer  # None while it is not connected
        self.heartbeat = Heartbeat(time.monotonic())
        # Resolves, to the error for this lease's call, when another call takes the lease.
        self.displaced: asyncio.Future[Error] = asyncio.get_running_loop().create_future()

    def claim(self, state: WriterState, *, is_local: bool, is_mirror: bool) -> Claim:
        """Return the claim with which this session opens a ring whose writer state is `state`."""
        remembers = 0 if is_mirror else _MAX_DISPLACED  # nobody else may go on in a mirror's copy
        return Claim(self.session, state.session, is_local, self.takeover, remembers)

    def disconnect(self) -> None:
        """Note that the call has ended. A shared heartbeat no longer renews the lease."""
        self.peer, self.heartbeat = None, Heartbeat(self.heartbeat.heard)

    @property
    def expires(self) -> float:
        return self.heartbeat.heard + transport.LEASE_SECONDS


class Leases:
    """The leases of all sources of one server."""

    def __init__(self, rings: Mapping[str, Ring]) -> None:
        # A session that was open when the server stopped gets a full lease in which to come back.
        states = {name: WriterState.decode(ring.writer) for name, ring in rings.items()}
        self._leases = {
            name: Lease(state.session, None) for name, state in states.items() if not state.closed
        }
        self._released = asyncio.Event()
        self._heartbeats = WeakValueDictionary[tuple[str | None, str], Heartbeat]()

    def share_heartbeat(self, lease: Lease, mirror: str) -> None:
        """Let any message of this mirror on the same connection renew the lease."""
        lease.heartbeat = self._heartbeats.setdefault((lease.peer, mirror), lease.heartbeat)
        lease.heartbeat.heard = time.monotonic()

    def peer(self, source: str) -> str | None:
        """Return the address of the source's writer, or None if none is connected."""
        lease = self._leases.get(source)
        return lease.peer if lease else None

    async def connected(self, sources: Collection[str]) -> set[str]:
        """Return those of the sources whose writer is connected, and has been heard lately."""
        leases = ((name, self._leases.get(name)) for name in sources)
        now = time.monotonic()
        return {name for name, lease in leases if lease and lease.peer and now < lease.expires}

    async def acquire(self, source: str, session: str, peer: str, wait: float) -> Lease:
        """Take the lease, after waiting up to `wait` seconds for another session's to end."""
        deadline = time.monotonic() + wait
        while (holder := self._leases.get(source)) and holder.session != session:
            now = time.monotonic()
            if now >= holder.expires:
                break
            if now >= deadline:
                raise busy(source, holder.peer)
            with suppress(TimeoutError):
                await asyncio.wait_for(self._released.wait(), min(holder.expires, deadline) - now)
        return self.take(source, session, peer)

    def take(self, source: str, session: str, peer: str, *, takeover: bool = False) -> Lease:
        """Take the lease at once, and displace whoever has it."""
        self.displace(source, session, takeover)
        self._leases[source] = lease = Lease(session, peer, takeover=takeover)
        return lease

    def displace(self, source: str, session: str, takeover: bool) -> None:
        """End the call that has the lease. Unless it is taken over, its client may try again."""
        if holder := self._leases.pop(source, None):
            if holder.session == session:
                holder.displaced.set_result(Unavailable("this session has a newer connection"))
            else:
                holder.displaced.set_result((taken_over if takeover else displaced)(source))

    def end_for_rename(self, source: str) -> None:
        """End the call that writes a ring which has been renamed. Its client starts a new ring."""
        if holder := self._leases.pop(source, None):
            holder.displaced.set_result(
                Busy(f"ring {source!r} was renamed, so its writer reconnects")
            )

    def check_return(self, ring: Ring, session: str) -> None:
        """Refuse a session that comes back to a ring which was taken over from it."""
        holder = self._leases.get(ring.name)
        ousted = holder and holder.takeover and holder.session != session
        if ousted or not WriterState.decode(ring.writer).may_return(session):
            raise taken_over(ring.name)

    def release(self, source: str, lease: Lease | None = None) -> None:
        """End this lease or, with none given, whichever the source has."""
        if source in self._leases and lease in (None, self._leases[source]):
            del self._leases[source]
            self._released.set()
            self._released = asyncio.Event()


def displaced(source: str) -> Busy:
    """Return the error for a session that has lost its lease, and should try again."""
    return Busy(f"source {source!r} has another writer for now; this one goes on after it")


def busy(source: str, peer: str | None) -> SourceBusy:
    """Return the error for a new session that has waited in vain for the lease."""
    where = f"at {peer}" if peer else "that may still reconnect"
    error = SourceBusy(f"source {source!r} has another writer, {where}")
    return with_hint(error, ": close that one, or pass takeover=True")
