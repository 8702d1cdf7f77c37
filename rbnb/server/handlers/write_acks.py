"""Sends the acks of one Write call: in order, and each only after its append is committed."""

import asyncio
from typing import NamedTuple

from rbnb.model.times import SECOND
from rbnb.server.rpc.call import ServerCall
from rbnb.store import AppendReport
from rbnb.wire import rbnb_pb2 as pb

# Limits on the appends that wait for their commit. At either one, the call reads no further.
_MAX_WAITING = 8
_MAX_WAITING_BYTES = 16 << 20


class PendingAck(NamedTuple):
    """An append that has been submitted to the store, and is yet to be acknowledged.

    It holds no reference to a ring, because a client that never reads its acks would keep that ring
    in memory.
    """

    # Resolves at the commit, to None or to the store's error. It is None if no wait is needed.
    refusal: asyncio.Future[BaseException | None] | None
    sequence: int  # the session's next frame number after this append
    size: int  # of its message, in bytes
    defer_ack: bool
    report: AppendReport | None = None


class AckQueue:
    """The queue between the task that reads a call's appends and the task that sends the acks.

    It is bounded, which slows a source that is faster than the store. An append with `defer_ack`
    gets no ack of its own: the next ack covers it.
    """

    def __init__(self, call: ServerCall) -> None:
        self._call = call
        # Each item is an append or the end of the call: an error, or whether the client sent
        # `close`.
        self._waiting = asyncio.Queue[PendingAck | BaseException | bool]()
        self._waiting_bytes = 0
        self._room = asyncio.Event()
        self._unanswered = 0  # appends that were queued, and that `send` has not finished
        # How many stored appends have had no ack yet, and the sequence number after the last.
        self._deferred = self._sequence = 0
        self._repeats = 0  # in those appends
        self._warnings: list[str] = []  # likewise

    async def add(self, pending: PendingAck) -> None:
        """Queue an append's ack, and return once there is room for another."""
        if pending.defer_ack and not (pending.refusal or self._unanswered):
            self._deferred, self._sequence = self._deferred + 1, pending.sequence
            return  # without waking the other task
        self._unanswered += 1
        self._waiting_bytes += pending.size
        # Queue it before waiting. It has been submitted, and needs its ack even if the wait is
        # cancelled.
        self._waiting.put_nowait(pending)
        while self._waiting.qsize() > _MAX_WAITING or self._waiting_bytes > _MAX_WAITING_BYTES:
            self._room.clear()
            await self._room.wait()

    async def end(self, how: BaseException | bool) -> None:
        """Queue the end of the call, which `send` returns after the acks before it."""
        await self._waiting.put(how)

    async def send(self) -> BaseException | bool:
        """Send acks until the call ends or the store refuses an append, and return that outcome.

        By then, every append that was stored has been acknowledged.
        """
        while isinstance(item := await self._waiting.get(), PendingAck):
            if item.refusal and (refusal := await item.refusal):
                item = refusal
                break
            self._waiting_bytes -= item.size
            if item.report:
                self._repeats += item.report.repeats
                # A mirror inside this server shares the log that has them already.
                self._warnings += () if self._call.local else item.report.warnings
            self._room.set()
            self._deferred, self._sequence = self._deferred + 1, item.sequence
            if self._warnings or not item.defer_ack:
                await self._acknowledge()
            self._unanswered -= 1
        if self._deferred:
            await self._acknowledge()
        return item

    async def _acknowledge(self) -> None:
        covered, repeats, self._deferred, self._repeats = self._deferred, self._repeats, 0, 0
        clock = self._call.hub.clock.read()
        ack = pb.Ack(
            sequence=self._sequence,
            deferred=covered - 1,
            repeats=repeats,
            pause=int(self._call.hub.sources.pause(self) * SECOND),
            server_time=clock.time,
            unsynchronised=clock.unsynchronised,
            stepped=clock.stepped,
        )
        if self._warnings:
            ack.warnings.extend(self._warnings)
            self._warnings = []
        await self._call.send(pb.WriteReply(ack=ack))
