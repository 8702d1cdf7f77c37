"""The acks of one Write call: in order, and each only once the store has its append."""

import asyncio
from typing import NamedTuple

from rbnb.model.times import SECOND
from rbnb.server.call import Call
from rbnb.wire import rbnb_pb2 as pb

UNHURRIED_SECONDS = 0.02

_MAX_WAITING = 8
_MAX_WAITING_BYTES = 16 << 20


class Handed(NamedTuple):
    """An append that the store has. It keeps no ring alive, since its client may never read on."""

    refusal: asyncio.Future[BaseException | None] | None  # None if it is stored already
    sequence: int
    size: int
    unhurried: bool


class Acks:
    """One task hands in appends, and another sends."""

    def __init__(self, call: Call) -> None:
        self._call = call
        # An append; None, to send what is owed; or the end: an error, or whether it was `close`.
        self._waiting = asyncio.Queue[Handed | BaseException | bool | None](_MAX_WAITING)
        self._waiting_bytes = 0
        self._room = asyncio.Event()
        self._unsettled = 0
        # The appends that are stored and have had no ack, and the frame after them.
        self._owed = self._sequence = 0
        self._timer: asyncio.TimerHandle | None = None
        self._overdue = False

    async def add(self, handed: Handed) -> None:
        """Returns once there is room for another."""
        if handed.refusal is None and handed.unhurried and not self._unsettled:
            self._owe(handed)
            return
        self._unsettled += 1
        self._waiting_bytes += handed.size
        await self._waiting.put(handed)
        while self._waiting_bytes > _MAX_WAITING_BYTES:
            self._room.clear()
            await self._room.wait()

    async def hurry(self) -> None:
        await self._waiting.put(None)

    async def end(self, how: BaseException | bool) -> None:
        await self._waiting.put(how)

    async def send(self) -> BaseException | bool:
        """Until the end or a refusal, which it returns. All that was stored then has its ack."""
        try:
            while True:
                item = await self._waiting.get()
                if isinstance(item, Handed):
                    item = await self._settle(item)
                    if item is None and not self._overdue:
                        continue
                await self._pay()
                if item is not None:
                    return item
        finally:
            if self._timer:
                self._timer.cancel()

    async def _settle(self, handed: Handed) -> BaseException | None:
        if handed.refusal and (refusal := await handed.refusal):
            return refusal
        self._unsettled -= 1
        self._waiting_bytes -= handed.size
        self._room.set()
        self._owe(handed)
        return None

    def _owe(self, handed: Handed) -> None:
        self._owed, self._sequence = self._owed + 1, handed.sequence
        if not handed.unhurried:
            self._overdue = True
        elif self._timer is None:
            self._timer = asyncio.get_running_loop().call_later(UNHURRIED_SECONDS, self._expire)

    def _expire(self) -> None:
        self._overdue = True
        if self._waiting.empty():
            self._waiting.put_nowait(None)

    async def _pay(self) -> None:
        if self._timer:
            self._timer.cancel()
        owed, self._owed, self._timer, self._overdue = self._owed, 0, None, False
        if owed:
            pause = int(self._call.hub.sources.pause(self) * SECOND)
            ack = pb.Ack(sequence=self._sequence, earlier=owed - 1, pause=pause)
            await self._call.send(pb.WriteReply(ack=ack))
