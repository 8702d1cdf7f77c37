"""Limits what clients may hold of the server: calls, and replies that they have yet to read.

A reply stays in memory until its client reads it. So when many bytes are waiting, every stream
makes smaller replies. A client that leaves too much unread gets no more until it has read some.
"""

import asyncio
from collections.abc import AsyncIterator, Iterator
from contextlib import ExitStack, asynccontextmanager, contextmanager
from typing import TypeAlias
from weakref import WeakValueDictionary

from rbnb.model.errors import Busy

# Limits apply to a client, which is a host together with the name of its token.
Client: TypeAlias = tuple[str, str]

# While all clients together have more than this unread, replies shrink by the factor below.
PRESSURE_BYTES = 64 << 20
SCALE_UNDER_PRESSURE = 1 / 32
MAX_WAITING_PER_CLIENT = 512 << 20  # bytes of unread replies
_TURN_SECONDS = 1.0  # the longest that a call holds its lock in `FirstMessageLocks`


class CallSlots:
    """Limits the number of calls of one kind, in all and for each client."""

    def __init__(self, what: str, in_all: int, per_client: int) -> None:
        self._what = what
        self._in_all = in_all
        self._per_client = per_client
        self._taken = _Tally()

    @contextmanager
    def taking(self, client: Client, count: int) -> Iterator[None]:
        """Hold `count` slots while the context is open, or raise `Busy`."""
        if self._taken.of(client) + count > self._per_client:
            raise Busy(
                f"a client can have {self._per_client:,} {self._what} at once:"
                " close some, or raise limits.streams_per_client at the server"
            )
        if self._taken.total + count > self._in_all:
            raise Busy(
                f"the server has its limit of {self._in_all:,} {self._what} at once:"
                " close some, or raise limits.streams at the server"
            )
        self._taken.add(client, count)
        try:
            yield
        finally:
            self._taken.add(client, -count)


class FirstMessageLocks:
    """Lets only one call of each connection read its first message at a time.

    gRPC reveals a message's size only once it holds all of it, so this bounds the memory that one
    connection can fill. A lock is released after a while in any case, so that a call that sends
    nothing does not block the others.
    """

    def __init__(self) -> None:
        self._locks = WeakValueDictionary[str, asyncio.Lock]()

    @asynccontextmanager
    async def taking(self, peer: str) -> AsyncIterator[None]:
        lock = self._locks.setdefault(peer, asyncio.Lock())
        await lock.acquire()
        with ExitStack() as turn:
            turn.callback(lock.release)
            turn.callback(asyncio.get_running_loop().call_later(_TURN_SECONDS, turn.close).cancel)
            yield


class ReplyTotals:
    """The whole server's count of reply bytes: those sent, and each client's unread ones."""

    def __init__(self) -> None:
        self.sent_bytes = 0
        self.waiting = _Tally()
        self.freed = asyncio.Event()


class ReplyQuota:
    """Says whether a client may be sent more, and how large the replies should be.

    Work may be queued for long, so it should check `has_room` when its turn comes. If `waits` is
    false, `room` raises `Busy` instead of waiting.
    """

    def __init__(
        self, reply_totals: ReplyTotals, client: Client, scale: float = 1, *, waits: bool = True
    ) -> None:
        self._waits = waits
        self._reply_totals = reply_totals
        self._scale = scale
        self._client = client

    @property
    def scale(self) -> float:
        """The factor, up to 1, by which to shrink the usual size of a reply."""
        pressed = self._reply_totals.waiting.total > PRESSURE_BYTES
        return min(SCALE_UNDER_PRESSURE, self._scale) if pressed else self._scale

    @property
    def has_room(self) -> bool:
        return self._reply_totals.waiting.of(self._client) <= MAX_WAITING_PER_CLIENT

    async def room(self) -> None:
        """Wait until the client's unread replies are within its quota."""
        while not self.has_room:
            if not self._waits:
                raise Busy(
                    f"over {MAX_WAITING_PER_CLIENT >> 20} MiB wait for plugins on this client's"
                    " behalf: read on, or ask for fewer computed channels at once"
                )
            self._reply_totals.freed.clear()
            await self._reply_totals.freed.wait()

    @contextmanager
    def holding(self, nbytes: int) -> Iterator[None]:
        """Charge the client for memory that stays in use until it reads on."""
        self.hold(nbytes)
        try:
            yield
        finally:
            self.free(nbytes)

    def hold(self, nbytes: int) -> None:
        self._reply_totals.waiting.add(self._client, nbytes)

    def free(self, nbytes: int) -> None:
        self._reply_totals.waiting.add(self._client, -nbytes)
        self._reply_totals.freed.set()


class _Tally:
    """A count for each client, and their total."""

    def __init__(self) -> None:
        self.total = 0
        self._counts = dict[Client, int]()

    def of(self, client: Client) -> int:
        return self._counts.get(client, 0)

    def add(self, client: Client, count: int) -> None:
        self.total += count
        if own := self._counts.get(client, 0) + count:
            self._counts[client] = own
        else:
            self._counts.pop(client, None)
