"""One writer at a time for each source."""

import asyncio
import json
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple

from rbnb.model.errors import Error, SourceBusy, Unavailable
from rbnb.store.ring import Ring
from rbnb.wire import transport


class WriterState(NamedTuple):
    """What a ring commits with its frames. It is opaque to the store."""

    session: str = ""
    sequence: int | None = None  # the session's number for its next frame, once it has sent one
    revision: int = 0  # grows with every commit, so that no two states are equal
    closed: bool = True
    ring_id: str = ""  # at its last append; a ring that was restored has a new one

    @classmethod
    def decode(cls, data: bytes) -> "WriterState":
        return cls(**json.loads(data)) if data else cls()

    def encode(self) -> bytes:
        return json.dumps(self._asdict()).encode()

    def appended(self, sequence: int, ring_id: str) -> "WriterState":
        return WriterState(self.session, sequence, self.revision + 1, False, ring_id)

    def opened_by(self, session: str) -> "WriterState":
        sequence = self.sequence if session == self.session else None
        return WriterState(session, sequence, self.revision + 1, False, self.ring_id)


class Lease:
    """A session's claim. It outlasts a lost link, so that the session can come back and resend."""

    def __init__(self, session: str, peer: str | None) -> None:
        self.session = session
        self.peer = peer  # None while it is not connected
        self.heard = time.monotonic()
        self.displaced: asyncio.Future[Error] = asyncio.get_running_loop().create_future()

    @property
    def expires(self) -> float:
        return self.heard + transport.LEASE_SECONDS


class Leases:
    def __init__(self, rings: Mapping[str, Ring]) -> None:
        # A session that was open when the server stopped gets the same time to come back.
        states = {name: WriterState.decode(ring.writer) for name, ring in rings.items()}
        self._leases = {
            name: Lease(state.session, None) for name, state in states.items() if not state.closed
        }
        self._released = asyncio.Event()

    def peer(self, source: str) -> str | None:
        lease = self._leases.get(source)
        return lease.peer if lease else None

    async def acquire(self, source: str, session: str, peer: str, wait: float) -> Lease:
        """Wait up to `wait` seconds for another session's lease to end."""
        deadline = time.monotonic() + wait
        while (holder := self._leases.get(source)) and holder.session != session:
            now = time.monotonic()
            if now >= holder.expires:
                break
            if now >= deadline:
                where = f"at {holder.peer}" if holder.peer else "that may still reconnect"
                raise SourceBusy(
                    f"source {source!r} has another writer, {where}:"
                    " close that one, or pass takeover=True"
                )
            with suppress(TimeoutError):
                await asyncio.wait_for(self._released.wait(), min(holder.expires, deadline) - now)
        return self.take(source, session, peer)

    def take(self, source: str, session: str, peer: str) -> Lease:
        if holder := self._leases.get(source):
            holder.displaced.set_result(
                Unavailable("this session has a newer connection")
                if holder.session == session
                else taken_over(source)
            )
        self._leases[source] = lease = Lease(session, peer)
        return lease

    def resume(self, ring: Ring, session: str, peer: str) -> Lease:
        """For a session that has written this ring before. One that was displaced stays out."""
        holder = self._leases.get(ring.name)
        if session != (holder or WriterState.decode(ring.writer)).session:
            raise taken_over(ring.name)
        return self.take(ring.name, session, peer)

    def release(self, source: str, lease: Lease | None = None) -> None:
        """End this lease or, with none given, whichever the source has."""
        if source in self._leases and lease in (None, self._leases[source]):
            del self._leases[source]
            self._released.set()
            self._released = asyncio.Event()


def taken_over(source: str) -> SourceBusy:
    return SourceBusy(f"source {source!r} was taken over by another writer")
