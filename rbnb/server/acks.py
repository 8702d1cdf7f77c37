"""The acks of one Write call: in order, and each only once the store has its append."""

import asyncio
import time
from typing import NamedTuple

from rbnb.model.times import SECOND
from rbnb.server.call import Call
from rbnb.wire import rbnb_pb2 as pb

_MAX_WAITING = 8
_MAX_WAITING_BYTES = 16 << 20


class Handed(NamedTuple):
    """An append that the store has. It keeps no ring alive, since its client may never read on."""

    refusal: asyncio.Future[BaseException | None] | None  # None if it is stored already
    sequence: int
    size: int


class Acks:
    """One task hands in appends, and another sends."""

    def __init__(self, call: Call) -> None:
        self._call = call
        # An append, or the end: an error, or whether it was `close`.
        self._waiting = asyncio.Queue[Handed | BaseException | bool](_MAX_WAITING)
        self._waiting_bytes = 0
        self._room = asyncio.Event()

    async def add(self, handed: Handed) -> None:
        """Returns once there is room for another."""
        self._waiting_bytes += handed.size
        await self._waiting.put(handed)
        while self._waiting_bytes > _MAX_WAITING_BYTES:
            self._room.clear()
            await self._room.wait()

    async def end(self, how: BaseException | bool) -> None:
        await self._waiting.put(how)

    async def send(self) -> BaseException | bool:
        """Until the end or a refusal, which it returns. All that was stored then has its ack."""
        while isinstance(item := await self._waiting.get(), Handed):
            if item.refusal and (refusal := await item.refusal):
                return refusal
            self._waiting_bytes -= item.size
            self._room.set()
            pause = int(self._call.hub.sources.pause(self) * SECOND)
            ack = pb.Ack(sequence=item.sequence, pause=pause, server_time=time.time_ns())
            await self._call.send(pb.WriteReply(ack=ack))
        return item
