"""One writer at a time for each source."""

import asyncio
import json
import time
from base64 import b64decode, b64encode
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from rbnb.model.errors import Error, SourceBusy, Unavailable
from rbnb.store.ring import Ring
from rbnb.wire import rbnb_pb2 as pb
from rbnb.wire import transport


class WriterState(NamedTuple):
    """What a ring commits with its frames. It is opaque to the store."""

    session: str = ""
    sequence: int | None = None  # the session's number for its next frame, once it has sent one
    revision: int = 0  # grows with every commit, so that no two states are equal
    closed: bool = True
    ring_id: str = ""  # at its last append; a ring that was restored has a new one
    mirror: str = ""  # a `Mark` in base64, if the ring is a mirror's copy

    @property
    def mark(self) -> pb.Mark | None:
        return pb.Mark.FromString(b64decode(self.mirror)) if self.mirror else None

    @classmethod
    def decode(cls, data: bytes) -> "WriterState":
        return cls(**json.loads(data)) if data else cls()

    def encode(self) -> bytes:
        fields = self._asdict()
        if not self.mirror:
            del fields["mirror"]
        return json.dumps(fields).encode()

    def appended(self, sequence: int, ring_id: str, mark: pb.Mark | None) -> "WriterState":
        mirror = b64encode(mark.SerializeToString()).decode() if mark else ""
        return WriterState(self.session, sequence, self.revision + 1, False, ring_id, mirror)

    def opened_by(self, session: str) -> "WriterState":
        sequence = self.sequence if session == self.session else None
        return WriterState(session, sequence, self.revision + 1, False, self.ring_id, self.mirror)


@dataclass(frozen=True, slots=True)
class Claim:
    """What opening does to a writer state. It is plain data, so that a cluster can log it."""

    session: str
    after: str  # the session that had the ring when the lease was given
    closed: bool

    def __call__(self, old: bytes) -> bytes:
        state = WriterState.decode(old).opened_by(self.session)
        return state._replace(closed=self.closed).encode()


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

    async def connected(self, sources: Collection[str]) -> set[str]:
        """Those whose writer has a link, and has been heard on it lately."""
        leases = ((name, self._leases.get(name)) for name in sources)
        now = time.monotonic()
        return {name for name, lease in leases if lease and lease.peer and now < lease.expires}

    async def acquire(self, source: str, session: str, peer: str, wait: float) -> Lease:
        """Wait up to `wait` seconds for another session's lease to end."""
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

    def take(self, source: str, session: str, peer: str) -> Lease:
        self.displace(source, session)
        self._leases[source] = lease = Lease(session, peer)
        return lease

    def displace(self, source: str, session: str) -> None:
        if holder := self._leases.pop(source, None):
            holder.displaced.set_result(
                reconnected() if holder.session == session else taken_over(source)
            )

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


def reconnected() -> Unavailable:
    return Unavailable("this session has a newer connection")


def busy(source: str, peer: str | None) -> SourceBusy:
    where = f"at {peer}" if peer else "that may still reconnect"
    return SourceBusy(
        f"source {source!r} has another writer, {where}: close that one, or pass takeover=True"
    )
