"""The acks of one Write call: in order, and each only once the store has its append."""

import asyncio
from typing import NamedTuple

from rbnb.model.times import SECOND
from rbnb.server.rpc.call import ServerCall
from rbnb.wire import rbnb_pb2 as pb

_MAX_WAITING = 8
_MAX_WAITING_BYTES = 16 << 20


class PendingAck(NamedTuple):
    """An append that the store has. It keeps no ring alive, since its client may never read on."""

    refusal: asyncio.Future[BaseException | None] | None  # None if it is stored already
    sequence: int
    size: int
    defer_ack: bool


class AckQueue:
    """One task hands in appends, and another sends."""

    def __init__(self, call: ServerCall) -> None:
        self._call = call
        # An append, or the end: an error, or whether it was `close`.
        self._waiting = asyncio.Queue[PendingAck | BaseException | bool](_MAX_WAITING)
        self._waiting_bytes = 0
        self._room = asyncio.Event()
        self._unanswered = 0  # appends that were added, and that `send` is not through with
        # The appends that are stored and have deferred their ack, and the sequence of the last.
        self._deferred = self._sequence = 0

    async def add(self, pending: PendingAck) -> None:
        """Returns once there is room for another."""
        if pending.defer_ack and not (pending.refusal or self._unanswered):
            self._deferred, self._sequence = self._deferred + 1, pending.sequence
            return  # without waking the other task
        self._unanswered += 1
        self._waiting_bytes += pending.size
        await self._waiting.put(pending)
        while self._waiting_bytes > _MAX_WAITING_BYTES:
            self._room.clear()
            await self._room.wait()

    async def end(self, how: BaseException | bool) -> None:
        await self._waiting.put(how)

    async def send(self) -> BaseException | bool:
        """Until the end or a refusal, which it returns. All that was stored then has its ack."""
        while isinstance(item := await self._waiting.get(), PendingAck):
            if item.refusal and (refusal := await item.refusal):
                item = refusal
                break
            self._waiting_bytes -= item.size
            self._room.set()
            self._deferred, self._sequence = self._deferred + 1, item.sequence
            if not item.defer_ack:
                await self._acknowledge()
            self._unanswered -= 1
        if self._deferred:
            await self._acknowledge()
        return item

    async def _acknowledge(self) -> None:
        covered, self._deferred = self._deferred, 0
        clock = self._call.hub.clock.read()
        ack = pb.Ack(
            sequence=self._sequence,
            deferred=covered - 1,
            pause=int(self._call.hub.sources.pause(self) * SECOND),
            server_time=clock.time,
            unsynchronised=clock.unsynchronised,
            stepped=clock.stepped,
        )
        await self._call.send(pb.WriteReply(ack=ack))
