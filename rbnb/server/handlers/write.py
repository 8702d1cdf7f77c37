"""The Write call: stores each append of a source's session once, and acknowledges it in order.

An append takes these steps:

- `append_checks` decodes it and checks what can be checked without the ring.
- `_WriteSession._append` refuses times too far in the future, and drops resent frames. A session
  numbers its frames, and the ring stores the next number with each commit, so a frame with a lower
  number is a duplicate.
- The store checks its types, resolves any late frames against the ring, and commits it.
- `write_acks` acknowledges it.

A leaseless session writes beside the ring's writer. The ring stores its number too, but apart from
the writer state. Passing over repeats would not do: a resent replace would hide what came after it.
"""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np

from rbnb.model.block import BACKFILL, Block
from rbnb.model.clocks import ClockDisagreement
from rbnb.model.errors import (
    Damaged,
    Error,
    InvalidArgument,
    InvalidFrame,
    SourceBusy,
    StorageFull,
    Unreachable,
)
from rbnb.model.limits import LimitsRequest
from rbnb.model.times import MAX_AHEAD, MAX_TIME, MIN_TIME, SECOND
from rbnb.model.timing import too_far_ahead
from rbnb.server.bus.registry import Registry
from rbnb.server.handlers.append_checks import AppendChecker, CheckedAppend
from rbnb.server.handlers.write_acks import AckQueue, PendingAck
from rbnb.server.handlers.write_metadata import SessionMetadata
from rbnb.server.hub import Hub
from rbnb.server.leases import Lease, Leases, displaced
from rbnb.server.mirroring.appends import CopySession
from rbnb.server.mirroring.destination import (
    check_opening,
    decode_mark,
    encode_mark,
    is_known_mirror,
    may_take_over,
    requested_limits,
)
from rbnb.server.rpc.call import ServerCall
from rbnb.store import (
    Advance,
    Append,
    LateMode,
    LatePolicy,
    Open,
    Ring,
    RingView,
    WriterState,
    taken_over,
)
from rbnb.wire import rbnb_pb2 as pb
from rbnb.wire import transport
from rbnb.wire.messages import clock_fields, decode_disagreement, encode_channel, encode_limits
from rbnb.wire.zero_copy import SampleBytes

_MAX_SESSION_BYTES = 64
_POLICIES: dict[int, LatePolicy] = {
    pb.LATE_UNSPECIFIED: LatePolicy(LateMode.KEEP),
    pb.LATE_MERGE: LatePolicy(LateMode.MERGE),
    pb.LATE_REPLACE: LatePolicy(LateMode.REPLACE),
}


async def write(
    leases: Leases, registry: Registry, call: ServerCall, request: pb.WriteRequest, source: str
) -> None:
    """Take the source's lease, open its ring, and store appends until the call ends.

    If the connection is lost, the session keeps its lease for a while, so that it can come back.
    """
    # An in-process session usually lasts for one HTTP request: too many to log.
    log = call.hub.log.debug if call.local else call.hub.log.info
    if not 0 < len(request.open.session.encode()) <= _MAX_SESSION_BYTES:
        raise InvalidArgument(f"a session id has from 1 to {_MAX_SESSION_BYTES} bytes")
    if request.open.leaseless or request.open.backfill:
        return await _write_leaseless(registry, call, request.open, source, log)
    ring, is_mirror = call.hub.rings.get(source), request.open.HasField("mirror")
    returning = _is_returning(request.open, ring)
    if not returning:
        check_opening(request.open, source, ring, call.hub.store.id)
    limits = requested_limits(request.open, ring)
    lease = await _claim(leases, source, ring, request.open, call.peer)
    if is_mirror:
        leases.share_heartbeat(lease, request.open.mirror.mirror)
    del ring
    session, refused = _WriteSession(call, source, lease, request.open), False
    try:
        try:
            # Checked while holding the lease, which stops a plugin from taking the name afterwards.
            registry.check_source(source)
            if not returning:  # the ring may have changed during the wait
                check_opening(request.open, source, call.hub.rings.get(source), call.hub.store.id)
            await session.open(limits, is_mirror and is_known_mirror(request.open, call.hub.rings))
        except BaseException as error:
            # In these cases the session will not come back, so it need not keep its lease.
            if not returning or isinstance(error, SourceBusy):
                leases.release(source, lease)
            raise
        call.subject, call.is_mirror = source, is_mirror
        log("source %r connected from %s", source, call)
        if await session.run():
            leases.release(source, lease)
            call.subject = None
            log("source %r at %s closed", source, call.peer)
    except Error:
        refused = True  # the service logs why
        raise
    finally:
        lease.disconnect()
        if call.local:
            leases.release(source, lease)
        if call.subject and not refused:
            log("source %r at %s left without closing", source, call.peer)


async def _write_leaseless(
    registry: Registry, call: ServerCall, opening: pb.Open, source: str, log: Callable[..., None]
) -> None:
    if opening.takeover or opening.HasField("mirror"):
        raise InvalidArgument("a backfill or a leaseless session cannot take over, nor be a mirror")
    registry.check_source(source)
    session = _WriteSession(call, source, None, opening)
    await session.open(requested_limits(opening, call.hub.rings.get(source)), mirror_known=False)
    call.subject = source
    log("a backfill of source %r connected from %s", source, call)
    await session.run()


def _is_returning(request: pb.Open, ring: Ring | None) -> bool:
    """Whether a source's session comes back to its ring. A mirror always opens afresh."""
    return ring is not None and ring.id == request.ring_id and not request.HasField("mirror")


async def _claim(
    leases: Leases, source: str, ring: Ring | None, request: pb.Open, peer: str
) -> Lease:
    """Get the source's lease: by taking it over if that is allowed, and else by waiting for it."""
    session = request.session
    wait = request.wait / SECOND if request.HasField("wait") else transport.LEASE_SECONDS
    wait = min(wait, transport.LEASE_SECONDS)
    if ring and _is_returning(request, ring):
        leases.check_return(ring, session)
    elif may_take_over(request, ring):
        return leases.take(source, session, peer, takeover=True)
    try:
        return await leases.acquire(source, session, peer, wait)
    except SourceBusy:
        # A returning session may have frames to resend, so it gets an error that it will retry.
        if request.ring_id and not request.HasField("mirror"):
            raise displaced(source) from None
        raise


async def _newest_times(hub: Hub, ring: Ring) -> dict[str, int]:
    """Return each channel's newest time. A hidden sample, as with a wrong stamp, does not count."""
    times = ring.catalog.last_times()

    def visible(view: RingView) -> dict[str, int]:
        found = {}
        for name in times.keys() & view.ring.catalog.extents.keys():
            with suppress(Damaged):
                channel = view.channel(name)
                if channel.scope.mask and not channel.is_whole(times[name], times[name], 0):
                    found[name] = channel.last_until(MAX_TIME)
        return {name: MIN_TIME if time is None else time for name, time in found.items()}

    return times | ((await hub.read_ring(ring, 0, visible) or {}) if ring.hidden.spans else {})


class _WriteSession:
    """The server's side of a source's session, for the length of one Write call.

    One task reads appends and submits them to the store, while another sends the acks.
    """

    def __init__(
        self, call: ServerCall, source: str, lease: Lease | None, opening: pb.Open
    ) -> None:
        self._opening = opening
        self._is_mirror = opening.HasField("mirror")
        self._call = call
        self._hub = call.hub
        self._source = source
        self._lease = lease
        self._displaced = lease.displaced if lease else asyncio.get_running_loop().create_future()
        self._ring_id = ""
        self._acks = AckQueue(call)
        self._check_append = AppendChecker()
        # The writer's state as it will be once every submitted append is committed.
        self._state = WriterState()
        self._stored_state = b""  # the same, encoded as the ring will hold it

    async def open(self, limits: LimitsRequest, mirror_known: bool) -> None:
        """Open the ring, creating it if need be, and send the client its session's state."""
        before = self._hub.rings.get(self._source)
        state, lease = WriterState.decode(before.writer if before else b""), self._lease
        if lease and _is_returning(self._opening, before) and not state.may_return(lease.session):
            raise taken_over(self._source)  # during the wait for the lease
        claim = (
            lease.claim(state, is_local=self._call.local, is_mirror=self._is_mirror)
            if lease
            else None
        )
        ring = await asyncio.wrap_future(self._hub.store.submit(Open(self._source, limits, claim)))
        assert ring is not None
        self._ring_id, self._stored_state = ring.id, ring.writer if lease else b""
        self._state = WriterState.decode(self._stored_state)
        known = 0 if self._is_mirror else self._known_sequence(ring)
        if known > (self._state.sequence or 0):
            self._state = self._state._replace(sequence=known, ring_id=ring.id)
        self._metadata = SessionMetadata(ring, leaseless=not lease)
        mark = (decode_mark(self._state) or pb.Mark()) if self._is_mirror else None
        if mark is not None:
            self._copy = CopySession(self._call, ring, mark, self._opening)
        opened = pb.Opened(
            ring_id=ring.id,
            limits=encode_limits(ring.limits),
            channels=[
                encode_channel(name, each.during(MAX_TIME, MAX_TIME))
                for name, each in ring.catalog.channels.items()
            ],
            last_times=await _newest_times(self._hub, ring),
            sequence=self._state.sequence,
            arrival=ring.clock.last.wall,
            **clock_fields(self._hub.clock.read()),
            warnings=before.limits.grown(limits)[1] if before else (),
            mark=mark,
            mirror_known=mirror_known,
            first_frame=ring.first,
            next_frame=ring.end,
        )
        del ring, before
        await self._call.send(pb.WriteReply(opened=opened))

    def _known_sequence(self, ring: Ring) -> int:
        """Return how far the session has got, in this ring or in one that had its name before.

        Otherwise the frames whose acks were lost at a rename would be stored in both rings.
        """
        opening = self._opening
        known = ring.sequence_of(opening.session)
        is_new = not (opening.ring_id or opening.resumes)
        if is_new or (known and opening.ring_id == ring.id):  # these are spared the search
            return known
        renamed = (each for each in self._hub.rings.values() if self._source in each.former_names)
        return max([known, *(each.sequence_of(opening.session) for each in renamed)])

    async def run(self) -> bool:
        """Serve the call. Return True if the client closed the session, False if it just left."""
        reading = asyncio.create_task(self._read())
        acking = asyncio.create_task(self._send_acks())
        displaced = self._displaced
        try:
            either: list[asyncio.Future[Any]] = [acking, displaced]
            await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
            if not acking.done():
                # Another session has the lease now. Stop reading, but acknowledge what was stored:
                # the client counts the rest as lost.
                reading.cancel()
                await self._acks.end(displaced.result())
            return await acking
        finally:
            reading.cancel()
            acking.cancel()

    async def _read(self) -> None:
        """Read requests until the call ends, and queue an ack for each append."""
        try:
            while (message := await self._call.read(self._decode)) not in (None, "close"):
                if self._lease:
                    self._lease.heartbeat.heard = time.monotonic()
                if isinstance(message, CheckedAppend):
                    pending = self._append(message)
                    del message
                    await self._acks.add(pending)
                    if pending.refusal and not self._lease:
                        # With no writer state, nothing else stops the appends after a refused one.
                        await asyncio.wait([pending.refusal])
                        if pending.refusal.result():
                            return
                elif isinstance(message, pb.ClockReport):
                    self._note_clocks(decode_disagreement(message))
                await asyncio.sleep(0)  # let the sinks that were woken run before the next read
            await self._acks.end(message is not None)
        except Exception as error:
            await self._acks.end(error)

    def _append(self, append: CheckedAppend) -> PendingAck:
        """Submit an append to the store, without the frames that this session has sent before.

        `sequence` is the number of the next frame that the ring expects from the session. Frames
        with a lower number are resent ones. A higher number is a gap, which is allowed only if the
        ring was restored from a backup, or the session is leaseless or has said that it skips.
        """
        first, block, channels, mirror, allow_future, late, defer_ack = append
        if block and not allow_future:
            self._check_not_ahead(block)
        if self._is_mirror != bool(mirror):
            raise InvalidFrame("each append of a mirror needs a mark, and no other can have one")
        sequence = first if self._state.sequence is None else self._state.sequence
        if first > sequence:
            if self._state.ring_id != self._ring_id:
                self._hub.log.warning(
                    "ring %r was restored without %d frames that its source had sent",
                    self._source,
                    first - sequence,
                )
            elif self._lease and not self._opening.skips:
                raise InvalidFrame(f"an append starts at frame {first}, not at {sequence}")
            sequence = first
        if block is not None:  # drop the resent frames, which the ring has already
            block = block.slice(sequence) if block.end > sequence else None
        start, sequence = sequence, block.end if block else sequence
        if sequence == self._state.sequence and not (channels or mirror):
            return PendingAck(None, sequence, 0, defer_ack)  # there is nothing new to store
        store, expected = self._hub.store, self._stored_state
        # Frames from anyone but a mirror remove the mark, so the ring is no longer a copy.
        mark = encode_mark(mirror.mark) if mirror else None if block else self._state.mirror
        self._state = self._state.appended(sequence, self._ring_id, mark)
        # An in-process session cannot outlive the server, so it is stored as closed.
        stored = self._state._replace(closed=True) if self._call.local else self._state
        self._stored_state = writer = stored.encode()
        if mirror:
            fields = self._copy.append_fields(mirror, block, channels)
            change = Append(self._source, expected, writer, block=block, **fields)
            return self._submit(change, sequence, defer_ack)
        ring = self._hub.rings.get(self._source)
        changes, periods = self._metadata.changes(channels, block, ring)
        policy = _POLICIES[late]
        if not self._lease:
            mode = _POLICIES[late or pb.LATE_MERGE].mode
            policy = LatePolicy(mode, self._metadata.declared, leaseless=True)
            expected = writer = b""
            if block and self._opening.backfill:
                block = block.with_flags(np.full(block.count, BACKFILL, np.uint8))
        elif (
            block
            and not changes
            and store.append_now(self._source, block, expected, writer, policy)
        ):
            return PendingAck(None, sequence, 0, defer_ack)
        change = Append(
            self._source,
            expected,
            writer,
            "" if self._lease else self._ring_id,
            policy,
            periods,
            advance=self._advance(start, sequence),
            block=block,
            channels=changes,
        )
        change.report.warnings = self._metadata.old_names(block, ring)
        for warning in change.report.warnings:
            self._hub.log.warning("%s", warning)
        return self._submit(change, sequence, defer_ack)

    def _advance(self, first: int, end: int | None) -> Advance | None:
        """Return what the ring must note of a leaseless session. A local one never resends."""
        is_noted = not (self._lease or self._call.local)
        return Advance(self._opening.session, first, end) if is_noted else None

    def _submit(self, change: Append, sequence: int, defer_ack: bool) -> PendingAck:
        refusal = self._hub.refusal_of(self._hub.store.submit(change))
        return PendingAck(refusal, sequence, self._call.last_size, defer_ack, change.report)

    def _check_not_ahead(self, block: Block) -> None:
        """Refuse times too far in the future, unless the server's own clock seems to be unset."""
        latest = time.time_ns() + MAX_AHEAD
        for track in block.tracks:
            if (last := track.timing.limits[1]) > latest:
                reported = self._call.clocks and self._call.clocks.server_unset
                if reported or self._hub.clock.read().is_unset:
                    return
                raise too_far_ahead(track.names[0], last)

    def _note_clocks(self, found: ClockDisagreement | None) -> None:
        """Log what the source reports about its clock, and keep it for the status."""
        log = self._hub.log
        if found:
            log.warning("%s", found.describe(self._source))
        elif self._call.clocks:
            log.info("the clock of source %r agrees with the server's again", self._source)
        self._call.clocks = found

    async def _send_acks(self) -> bool:
        """Send acks until the call ends. If the client closed the session, store that too."""
        outcome, displaced = await self._acks.send(), self._displaced
        if isinstance(outcome, BaseException):
            raise displaced.result() if displaced.done() else outcome
        if outcome and not self._call.local and (self._lease or self._state.sequence is not None):
            if advance := self._advance(self._state.sequence or 0, None):
                closing = Append(self._source, ring_id=self._ring_id, advance=advance)
            else:
                closed = self._state._replace(closed=True).encode()
                closing = Append(self._source, self._stored_state, closed)
            done = self._hub.store.submit(closing)
            # The ring may be full or renamed. At worst, the next writer waits out the lease.
            with suppress(StorageFull, Unreachable):
                await asyncio.wrap_future(done)
        return outcome

    def _decode(
        self, request: pb.WriteRequest, bulk: SampleBytes
    ) -> CheckedAppend | pb.ClockReport | str:
        """Return a checked append, a clock report, or else "heartbeat" or "close"."""
        kind = request.WhichOneof("kind") or "heartbeat"
        if kind == "append":
            return self._check_append(request.append, bulk)
        if kind == "open":
            raise InvalidArgument("a Write call can have only one `open`")
        return request.clock if kind == "clock" else kind
