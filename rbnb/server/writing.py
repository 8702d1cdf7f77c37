"""The Write call: one session's appends, each stored once and acknowledged in order."""

import asyncio
import time
from concurrent.futures import Future
from contextlib import suppress
from typing import Any
from urllib.parse import unquote

import grpc

from rbnb.model.errors import Error, InvalidArgument, InvalidFrame, StorageFull
from rbnb.model.limits import Wish
from rbnb.model.names import writable_source_name
from rbnb.model.times import SECOND
from rbnb.server.admission import admit
from rbnb.server.hub import Hub
from rbnb.server.leases import Lease, Leases, WriterState
from rbnb.store.ring import Ring
from rbnb.wire import rbnb_pb2 as pb
from rbnb.wire import transport
from rbnb.wire.messages import decode_wish, encode_channel, encode_limits

_MAX_SESSION_BYTES = 64
_MAX_UNACKNOWLEDGED = 8


async def write(hub: Hub, leases: Leases, context: Any) -> None:
    request = await context.read()
    if request is grpc.aio.EOF or not request.HasField("open"):
        raise InvalidArgument("a Write call must start with `open`")
    source = writable_source_name(request.open.source)
    wish = decode_wish(request.open.limits)
    ring = hub.rings.get(source)
    lease = await _claim(leases, source, ring, request.open, context)
    if resuming := ring is not None and ring.id == request.open.ring_id:
        wish = Wish()  # or a reconnect would undo a resize
    session = _Session(hub, source, lease, context)
    try:
        try:
            await session.open(wish)
        except BaseException:
            if not resuming:  # it has nothing to come back for
                leases.release(source, lease)
            raise
        if await session.run():
            leases.release(source, lease)
    finally:
        lease.peer = None


async def _claim(
    leases: Leases, source: str, ring: Ring | None, request: pb.Open, context: Any
) -> Lease:
    session = request.session
    if not 0 < len(session.encode()) <= _MAX_SESSION_BYTES:
        raise InvalidArgument(f"a session id has from 1 to {_MAX_SESSION_BYTES} bytes")
    peer = unquote(context.peer().partition(":")[2])
    if ring is not None and ring.id == request.ring_id:
        return leases.resume(ring, session, peer)
    if request.takeover:
        return leases.take(source, session, peer)
    wait = request.wait / SECOND if request.HasField("wait") else transport.LEASE_SECONDS
    return await leases.acquire(source, session, peer, min(wait, transport.LEASE_SECONDS))


class _Session:
    """One task reads appends and hands them to the store, while another sends the acks."""

    def __init__(self, hub: Hub, source: str, lease: Lease, context: Any) -> None:
        self._hub = hub
        self._source = source
        self._lease = lease
        self._context = context
        self._state = WriterState()  # as it will be once all that was handed over is committed
        # A commit and its sequence number, an error, or the end: whether the client said `close`.
        self._outcomes: asyncio.Queue[tuple[Future[Ring | None], int] | Exception | bool]
        self._outcomes = asyncio.Queue(_MAX_UNACKNOWLEDGED)

    async def open(self, wish: Wish) -> None:
        def claimed(old: bytes) -> bytes:
            return WriterState.decode(old).opened_by(self._lease.session).encode()

        before = self._hub.rings.get(self._source)
        ring = await asyncio.wrap_future(self._hub.store.open(self._source, wish, claimed))
        assert ring is not None
        self._state = WriterState.decode(ring.writer)
        opened = pb.Opened(
            ring_id=ring.id,
            limits=encode_limits(ring.limits),
            channels=[encode_channel(*item) for item in ring.catalog.channels.items()],
            last_times={name: extent.last_time for name, extent in ring.catalog.extents.items()},
            server_time=time.time_ns(),
            warnings=before.limits.grown(wish)[1] if before else (),
        )
        await self._context.write(pb.WriteReply(opened=opened))

    async def run(self) -> bool:
        """Returns whether the client closed the session, and did not just go away."""
        reading = asyncio.create_task(self._read())
        answering = asyncio.create_task(self._answer())
        displaced = self._lease.displaced
        try:
            either: list[asyncio.Future[Any]] = [answering, displaced]
            await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
            if not answering.done():
                # Stop reading, but acknowledge what was stored: the client counts the rest as lost.
                reading.cancel()
                await self._outcomes.put(displaced.result())
            return await answering
        finally:
            reading.cancel()
            answering.cancel()

    async def _read(self) -> None:
        try:
            while (request := await self._context.read()) is not grpc.aio.EOF:
                self._lease.heard = time.monotonic()
                kind = request.WhichOneof("kind")
                if kind == "append":
                    await self._outcomes.put(self._append(request.append))
                elif kind == "close":
                    break
                elif kind == "open":
                    raise InvalidArgument("a Write call can have only one `open`")
            await self._outcomes.put(request is not grpc.aio.EOF)
        except Exception as error:
            await self._outcomes.put(error)

    def _append(self, append: pb.Append) -> tuple[Future[Ring | None], int]:
        block, channels = admit(append)
        sequence = append.sequence if self._state.sequence is None else self._state.sequence
        if append.sequence > sequence:
            raise InvalidFrame(f"an append starts at frame {append.sequence}, not at {sequence}")
        if block is not None:  # leave out what a resend repeats
            block = block.slice(sequence) if block.end > sequence else None
        sequence = block.end if block else sequence
        expected = self._state.encode()
        self._state = self._state._replace(sequence=sequence, revision=self._state.revision + 1)
        done = self._hub.store.append(
            self._source, block, channels, expected=expected, writer=self._state.encode()
        )
        return done, sequence

    async def _answer(self) -> bool:
        while isinstance(outcome := await self._outcomes.get(), tuple):
            done, sequence = outcome
            try:
                await asyncio.wrap_future(done)
            except Error:
                if self._lease.displaced.done():
                    raise self._lease.displaced.result() from None
                raise
            await self._context.write(pb.WriteReply(ack=pb.Ack(sequence=sequence)))
        if isinstance(outcome, Exception):
            raise outcome
        if outcome:
            closed = self._state._replace(closed=True).encode()
            done = self._hub.store.append(
                self._source, None, (), expected=self._state.encode(), writer=closed
            )
            with suppress(StorageFull):  # then a restart makes the next writer wait out the lease
                await asyncio.wrap_future(done)
        return outcome
