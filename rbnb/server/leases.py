"""One writer at a time for each source."""

import asyncio
import json
import time
from base64 import b64decode, b64encode
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple
from weakref import WeakValueDictionary

from rbnb.model.errors import Busy, Error, SourceBusy, Unavailable, with_hint
from rbnb.store.ring.ring import Ring
from rbnb.wire import rbnb_pb2 as pb
from rbnb.wire import transport

# How many displaced sessions a ring remembers.
MAX_DISPLACED = 8


class Displaced(NamedTuple):
    """A session that lost its ring before it had closed, and may still have frames to resend."""

    session: str
    sequence: int | None
    taken_over: bool


class WriterState(NamedTuple):
    """What a ring commits with its frames. It is opaque to the store."""

    session: str = ""
    sequence: int | None = None  # the session's number for its next frame, once it has sent one
    revision: int = 0  # grows with every commit, so that no two states are equal
    closed: bool = True
    ring_id: str = ""  # at its last append; a ring that was restored has a new one
    mirror: str = ""  # a `Mark` in base64, if the ring is a mirror's copy
    displaced: tuple[Displaced, ...] = ()  # oldest first

    @property
    def mark(self) -> pb.Mark | None:
        return pb.Mark.FromString(b64decode(self.mirror)) if self.mirror else None

    @classmethod
    def decode(cls, data: bytes) -> "WriterState":
        fields = json.loads(data) if data else {}
        displaced = tuple(Displaced(*each) for each in fields.pop("displaced", ()))
        return cls(**fields, displaced=displaced)

    def encode(self) -> bytes:
        """A cluster's logs compare these bytes, so a released state must always give the same."""
        before, after = _unchanging_json(self.session, *self[3:])
        sequence = "null" if self.sequence is None else self.sequence
        return f'{before}, "sequence": {sequence}, "revision": {self.revision}, {after}'.encode()

    def may_return(self, session: str) -> bool:
        """Whether a session that has written this ring can go on where it was."""
        returning = (each.session for each in self.displaced if not each.taken_over)
        return session == self.session or session in returning

    def appended(self, sequence: int, ring_id: str, mark: pb.Mark | None) -> "WriterState":
        mirror = b64encode(mark.SerializeToString()).decode() if mark else ""
        revision = self.revision + 1
        return WriterState(self.session, sequence, revision, False, ring_id, mirror, self.displaced)

    def opened_by(self, claim: "Claim") -> "WriterState":
        known = [*self.displaced, Displaced(self.session, self.sequence, False)]
        sequence = next((each.sequence for each in known if each.session == claim.session), None)
        others = [
            each._replace(taken_over=each.taken_over or claim.takeover)
            for each in (self.displaced if self.closed else known)
            if each.session != claim.session
        ]
        return self._replace(
            session=claim.session,
            sequence=sequence,
            revision=self.revision + 1,
            closed=claim.closed,
            displaced=tuple(others[max(len(others) - claim.remembers, 0) :]),
        )


@lru_cache(maxsize=4096)
def _unchanging_json(
    session: str, closed: bool, ring_id: str, mirror: str, displaced: tuple[Displaced, ...]
) -> tuple[str, str]:
    """The text of a state before and after the two numbers that each append changes."""
    optional = {"mirror": mirror, "displaced": displaced}
    rest = {"closed": closed, "ring_id": ring_id} | {k: v for k, v in optional.items() if v}
    return json.dumps({"session": session})[:-1], json.dumps(rest)[1:]


@dataclass(frozen=True, slots=True)
class Claim:
    """What opening does to a writer state. It is plain data, so that a cluster can log it."""

    session: str
    after: str  # the session that had the ring when the lease was given
    closed: bool
    takeover: bool = False
    # How many displaced sessions to keep. A claim that was logged without this kept none, and the
    # appends after it in the log name the state that it made.
    remembers: int = 0

    def __call__(self, old: bytes) -> bytes:
        return WriterState.decode(old).opened_by(self).encode()


@dataclass
class Heartbeat:
    """When a writer was last heard, on the monotonic clock."""

    heard: float


class Lease:
    """A session's claim. It outlasts a lost link, so that the session can come back and resend."""

    def __init__(self, session: str, peer: str | None, *, takeover: bool = False) -> None:
        self.session = session
        self.takeover = takeover
        self.peer = peer  # None while it is not connected
        self.heartbeat = Heartbeat(time.monotonic())
        self.displaced: asyncio.Future[Error] = asyncio.get_running_loop().create_future()

    @property
    def heard(self) -> float:
        return self.heartbeat.heard

    def disconnect(self) -> None:
        self.peer, self.heartbeat = None, Heartbeat(self.heard)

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
        self._heartbeats = WeakValueDictionary[tuple[str | None, str], Heartbeat]()

    def share_heartbeat(self, lease: Lease, mirror: str) -> None:
        """From now on, any message of this mirror on the same connection renews the lease."""
        lease.heartbeat = self._heartbeats.setdefault((lease.peer, mirror), lease.heartbeat)
        lease.heartbeat.heard = time.monotonic()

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

    def take(self, source: str, session: str, peer: str, *, takeover: bool = False) -> Lease:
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

    def check_return(self, ring: Ring, session: str) -> None:
        """For a session that has written this ring before. One that was taken over stays out."""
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


def taken_over(source: str) -> SourceBusy:
    return SourceBusy(f"source {source!r} was taken over by another writer")


def displaced(source: str) -> Busy:
    return Busy(f"source {source!r} has another writer for now; this one goes on after it")


def busy(source: str, peer: str | None) -> SourceBusy:
    where = f"at {peer}" if peer else "that may still reconnect"
    error = SourceBusy(f"source {source!r} has another writer, {where}")
    return with_hint(error, ": close that one, or pass takeover=True")
