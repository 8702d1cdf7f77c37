"""The Write call: one session's appends, each stored once and acknowledged in order."""

import asyncio
import time
from contextlib import suppress
from typing import Any, NamedTuple

from rbnb.model.errors import Error, InvalidArgument, InvalidFrame, StorageFull
from rbnb.model.limits import Wish
from rbnb.model.times import SECOND
from rbnb.server.admission import Append, admit
from rbnb.server.call import Call
from rbnb.server.leases import Lease, Leases, WriterState
from rbnb.store.ring import Ring
from rbnb.wire import rbnb_pb2 as pb
from rbnb.wire import transport
from rbnb.wire.messages import decode_wish, encode_channel, encode_limits

_MAX_SESSION_BYTES = 64
_MAX_UNACKNOWLEDGED = 8
_MAX_UNACKNOWLEDGED_BYTES = 16 << 20


class _Handed(NamedTuple):
    """An append that the store has. It keeps no ring alive, since its client may never read on."""

    refusal: asyncio.Future[BaseException | None]
    sequence: int
    size: int


async def write(leases: Leases, call: Call, request: pb.WriteRequest, source: str) -> None:
    wish, log = decode_wish(request.open.limits), call.hub.log
    ring = call.hub.rings.get(source)
    lease = await _claim(leases, source, ring, request.open, call.peer)
    if resuming := ring is not None and ring.id == request.open.ring_id:
        wish = Wish()  # or a reconnect would undo a resize
    del ring
    session, refused = _Session(call, source, lease), False
    try:
        try:
            await session.open(wish)
        except BaseException:
            if not resuming:  # it has nothing to come back for
                leases.release(source, lease)
            raise
        call.subject = source
        log.info("source %r connected from %s", source, call)
        if await session.run():
            leases.release(source, lease)
            call.subject = None
            log.info("source %r at %s closed", source, call.peer)
    except Error:
        refused = True  # the service logs why
        raise
    finally:
        lease.peer = None
        if call.subject and not refused:
            log.info("source %r at %s left without closing", source, call.peer)


async def _claim(
    leases: Leases, source: str, ring: Ring | None, request: pb.Open, peer: str
) -> Lease:
    session = request.session
    if not 0 < len(session.encode()) <= _MAX_SESSION_BYTES:
        raise InvalidArgument(f"a session id has from 1 to {_MAX_SESSION_BYTES} bytes")
    if ring is not None and ring.id == request.ring_id:
        return leases.resume(ring, session, peer)
    if request.takeover:
        return leases.take(source, session, peer)
    wait = request.wait / SECOND if request.HasField("wait") else transport.LEASE_SECONDS
    return await leases.acquire(source, session, peer, min(wait, transport.LEASE_SECONDS))


class _Session:
    """One task reads appends and hands them to the store, while another sends the acks."""

    def __init__(self, call: Call, source: str, lease: Lease) -> None:
        self._call = call
        self._hub = call.hub
        self._source = source
        self._lease = lease
        self._ring_id = ""
        self._handed_bytes = 0
        self._acknowledged = asyncio.Event()
        self._state = WriterState()  # as it will be once all that was handed over is committed
        # An append, an error, or the end: whether the client said `close`.
        self._outcomes: asyncio.Queue[_Handed | Exception | bool]
        self._outcomes = asyncio.Queue(_MAX_UNACKNOWLEDGED)

    async def open(self, wish: Wish) -> None:
        def claimed(old: bytes) -> bytes:
            return WriterState.decode(old).opened_by(self._lease.session).encode()

        before = self._hub.rings.get(self._source)
        ring = await asyncio.wrap_future(self._hub.store.open(self._source, wish, claimed))
        assert ring is not None
        self._state, self._ring_id = WriterState.decode(ring.writer), ring.id
        opened = pb.Opened(
            ring_id=ring.id,
            limits=encode_limits(ring.limits),
            channels=[encode_channel(*item) for item in ring.catalog.channels.items()],
            last_times={name: extent.last_time for name, extent in ring.catalog.extents.items()},
            server_time=time.time_ns(),
            warnings=before.limits.grown(wish)[1] if before else (),
        )
        del ring, before
        await self._call.send(pb.WriteReply(opened=opened))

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
            while (message := await self._call.read(_digest)) not in (None, "close"):
                self._lease.heard = time.monotonic()
                if isinstance(message, Append):
                    handed = self._append(message)
                    del message
                    await self._outcomes.put(handed)
                while self._handed_bytes > _MAX_UNACKNOWLEDGED_BYTES:
                    self._acknowledged.clear()
                    await self._acknowledged.wait()
            await self._outcomes.put(message is not None)
        except Exception as error:
            await self._outcomes.put(error)

    def _append(self, append: Append) -> _Handed:
        first, block, channels = append
        sequence = first if self._state.sequence is None else self._state.sequence
        if first > sequence:
            if self._state.ring_id == self._ring_id:
                raise InvalidFrame(f"an append starts at frame {first}, not at {sequence}")
            self._hub.log.warning(
                "ring %r was restored without %d frames that its source had sent",
                self._source,
                first - sequence,
            )
            sequence = first
        if block is not None:  # leave out what a resend repeats
            block = block.slice(sequence) if block.end > sequence else None
        sequence = block.end if block else sequence
        expected = self._state.encode()
        self._state = self._state._replace(
            sequence=sequence, revision=self._state.revision + 1, ring_id=self._ring_id
        )
        done = self._hub.store.append(
            self._source, block, channels, expected=expected, writer=self._state.encode()
        )
        loop = asyncio.get_running_loop()
        handed = _Handed(loop.create_future(), sequence, self._call.last_size)
        done.add_done_callback(
            lambda done: loop.call_soon_threadsafe(_settle, handed.refusal, done.exception())
        )
        self._handed_bytes += handed.size
        return handed

    async def _answer(self) -> bool:
        while isinstance(outcome := await self._outcomes.get(), _Handed):
            if refusal := await outcome.refusal:
                displaced = self._lease.displaced
                raise displaced.result() if displaced.done() else refusal
            self._handed_bytes -= outcome.size
            self._acknowledged.set()
            await self._call.send(pb.WriteReply(ack=pb.Ack(sequence=outcome.sequence)))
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


def _digest(request: pb.WriteRequest) -> Append | str:
    kind = request.WhichOneof("kind") or "heartbeat"
    if kind == "open":
        raise InvalidArgument("a Write call can have only one `open`")
    return admit(request.append) if kind == "append" else kind


def _settle(future: asyncio.Future[BaseException | None], refusal: BaseException | None) -> None:
    if not future.cancelled():
        future.set_result(refusal)
