"""What the WebSocket routes share: a Subscribe or Monitor call, and the socket's own messages."""

import asyncio
import json
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any

from fastapi import WebSocket, WebSocketDisconnect

from rbnb.client.channel_map import ChannelMap
from rbnb.client.stream.delivery import ReplyDecoder
from rbnb.client.stream.inbox import Inbox
from rbnb.client.stream.position import Position, format_position
from rbnb.model.errors import Error
from rbnb.server.rpc.in_process import LocalCall, LocalClient
from rbnb.system.coroutines import until_either
from rbnb.web.errors import status_of
from rbnb.wire import rbnb_pb2 as pb
from rbnb.wire.zero_copy import parse

_CREDIT = pb.MonitorRequest(credit=pb.Credit())


class LocalStream(LocalCall):
    """A local Subscribe or Monitor call, whose replies are decoded into batches.

    It reads nothing ahead, so a slow client costs only a cursor in the ring.
    """

    def __init__(
        self,
        client: LocalClient,
        request: pb.SubscribeRequest | pb.MonitorStart,
        after: Position,
        scale: float = 1,
    ) -> None:
        if isinstance(request, pb.MonitorStart):
            super().__init__(client, "Monitor", pb.MonitorRequest(start=request), scale)
        else:
            super().__init__(client, "Subscribe", request, scale)
        self.decoder = ReplyDecoder(request, after)
        self.is_monitor = isinstance(request, pb.MonitorStart)
        self._inbox = Inbox(raise_overrun=False)

    @property
    def position(self) -> str:
        """The position just after the batches that have been fetched."""
        return format_position(self._inbox.position)

    async def fetch(self) -> list[ChannelMap]:
        """Return the batches of the next reply, if any. The first reply comes at once."""
        first = self.decoder.start is None
        if self.is_monitor and not first:
            self.send(_CREDIT)
        deliveries = self.decoder.decode(*parse(pb.StreamReply, await anext(self)))
        if first:
            self._inbox.begin(self.decoder.start or {})
        for delivery in deliveries:
            self._inbox.put(delivery)
        return list(iter(self._inbox.batch, None))


class WebSocketSession:
    """Runs an accepted WebSocket. Only the latest of its client's messages is kept."""

    def __init__(self, socket: WebSocket) -> None:
        self._socket = socket
        self._latest = ""
        self._received = asyncio.Event()

    async def next_message(self) -> str:
        """Wait for a message that has not been returned yet, and return its text."""
        await self._received.wait()
        self._received.clear()
        return self._latest

    async def run(self, sending: Coroutine[Any, Any, None]) -> None:
        """Run `sending` until the client leaves.

        An error is sent as the last message, and the close code is 4000 plus its HTTP status.
        """
        with suppress(WebSocketDisconnect):
            try:
                await until_either(sending, self._listen())
            except Error as error:
                await self._socket.send_text(json.dumps({"error": str(error)}))
                await self._socket.close(4000 + status_of(error))

    async def _listen(self) -> None:
        while (message := await self._socket.receive())["type"] == "websocket.receive":
            self._latest = message.get("text") or ""
            self._received.set()
