"""Calls from inside the server's process, as HTTP, embedded mirrors and the router make them.

They take the same path as gRPC calls, with the same authorisation, limits, flow control and log.
"""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AbstractContextManager
from typing import Protocol, Self

from google.protobuf.message import Message

from rbnb.model.errors import Error, Unavailable
from rbnb.model.rights import Caller
from rbnb.server.bus.scheduler import WorkItem
from rbnb.server.hub import Hub
from rbnb.server.rpc.call import ServerCall
from rbnb.server.rpc.quotas import CallSlots, ReplyQuota, ReplyTotals
from rbnb.wire.links import encoded


class Dispatcher(Protocol):
    """The part of `RingsService` that a local call needs."""

    hub: Hub
    reply_totals: ReplyTotals
    other_calls: CallSlots

    async def attempt(self, name: str, call: ServerCall) -> Error | None: ...


class LocalClient:
    """A `Link` to this server, with one caller's rights. `peer` is the client's `HOST:PORT`."""

    call_type: type[ServerCall] = ServerCall

    def __init__(self, service: Dispatcher, caller: Caller, peer: str) -> None:
        self.service = service
        self.caller = caller
        self.peer = peer
        # Whether filter plugins start early, to hide their start-up transient.
        self.settles = False
        # Set if its calls fetch a plugin's input. They then have the rights of the item's
        # requester.
        self.work_item: WorkItem | None = None
        self._client = peer.rpartition(":")[0], caller.name
        # For the memory that the client holds outside any call.
        self.quota = ReplyQuota(service.reply_totals, self._client)

    def new_call(self, method: str, context: "LocalCall", scale: float) -> ServerCall:
        """Create the server's side of one of this client's calls."""
        totals = self.service.reply_totals
        call = self.call_type(method, context, self.caller, self.service.hub, totals)
        call.local, call.quota = True, ReplyQuota(totals, call.client, scale)
        if self.work_item:
            call.act_for(self.work_item)
        call.settles = self.settles
        return call

    def call(self, method: str, first: Message) -> "LocalCall":
        return LocalCall(self, method, first)

    def holding_call_slot(self) -> AbstractContextManager[None]:
        """Count as one call against the client's limit while the context is open.

        This covers the time in which the server waits for the client, before any call has begun.
        """
        return self.service.other_calls.taking(self._client, 1)


class LocalCall(AsyncIterator[bytes]):
    """One local call: an `Exchange` to its client, and a stand-in for gRPC's context to the server.

    A reply counts as unread until the client asks for the next. A `scale` below 1 makes the replies
    smaller.
    """

    def __init__(
        self, client: LocalClient, method: str, first: Message | bytes, scale: float = 1
    ) -> None:
        self._peer = client.peer
        self._requests = asyncio.Queue[bytes]()  # bounded, since the client awaits replies
        self._replies = asyncio.Queue[bytes | None]()
        self._holding = False  # whether the client has a reply that still counts as unread
        self.send(first)
        call = client.new_call(method, self, scale)
        self._task = asyncio.create_task(client.service.attempt(method, call))
        self._task.add_done_callback(lambda _: self._replies.put_nowait(None))

    def send(self, message: Message | bytes) -> None:
        self._requests.put_nowait(encoded(message))

    async def __anext__(self) -> bytes:
        if self._holding:
            self._holding = False
            self._replies.task_done()
        if (reply := await self._replies.get()) is not None:
            self._holding = True
            return reply
        if self._task.cancelled():
            raise Unavailable("the server is stopping")
        raise self._task.result() or StopAsyncIteration

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        self._task.cancel()
        await asyncio.wait([self._task])

    # The server uses the rest, as it would gRPC's context.

    def peer(self) -> str:
        return f"local:{self._peer}"

    async def read(self) -> bytes:
        return await self._requests.get()

    async def write(self, data: bytes) -> None:
        self._replies.put_nowait(data)
        await self._replies.join()
