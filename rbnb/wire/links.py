"""Links from one server to another: asynchronous calls whose replies stay undecoded bytes.

Mirrors, routes and the cluster use the protocol `Link`. `Remote` implements it over gRPC.
"""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, aclosing, asynccontextmanager
from dataclasses import dataclass
from typing import Any, Protocol

import grpc
from google.protobuf.message import Message

from rbnb.model.errors import Busy, Denied, Unavailable, Unreachable
from rbnb.wire import rbnb_pb2 as pb
from rbnb.wire import transport
from rbnb.wire.endpoint import Endpoint
from rbnb.wire.failover import HEALTH_CHECK, HEALTH_SECONDS, SERVING, Failover
from rbnb.wire.resolver import Resolver
from rbnb.wire.transport import METHODS, SettingHints, client_options, path_of, to_error


class Exchange(Protocol):
    """One call on a link: `send` adds a request, and iteration gives the replies.

    `send` never blocks, so the caller must bound what it sends by awaiting the replies.
    """

    def send(self, message: Message | bytes) -> None: ...

    def __aiter__(self) -> AsyncIterator[bytes]: ...

    async def __anext__(self) -> bytes: ...


class Link(Protocol):
    """A connection to another server, on which an event loop makes calls."""

    def call(self, method: str, first: Message) -> AbstractAsyncContextManager[Exchange]:
        """Start a call with its first request. Leaving the context cancels the call."""


async def replies_of(link: Link, method: str, request: Message) -> list[Any]:
    """Make a call with one request, and return all its replies, decoded."""
    kind = getattr(pb, METHODS[method].output_type.name)
    async with link.call(method, request) as exchange:
        return [kind.FromString(data) async for data in exchange]


async def next_reply(exchange: Exchange) -> bytes:
    """Return the next reply of a call that should go on. Raises `Unavailable` if it has ended."""
    if (data := await anext(exchange, None)) is None:
        raise Unavailable("the server ended the call")
    return data


def encoded(message: Message | bytes) -> bytes:
    return message if isinstance(message, bytes) else message.SerializeToString()


class Remote:
    """A link over gRPC, to the first healthy server of an endpoint.

    All of a process's `Remote`s must be used on the same event loop.
    """

    def __init__(
        self,
        endpoint: Endpoint,
        hints: SettingHints = transport.CONFIG_TABLE_HINTS,
        *,
        compress: bool = False,
    ) -> None:
        self.endpoint = endpoint
        self._hints = hints
        self._compression = grpc.Compression.Gzip if compress else None
        self.ping_seconds = endpoint.ping_seconds  # for the next channel
        self._failover = Failover(endpoint.addresses)
        self._resolver = Resolver()
        self._channels: dict[str, Any] = {}

    async def close(self) -> None:
        while self._channels:
            await self._channels.popitem()[1].close()

    @asynccontextmanager
    async def call(self, method: str, first: Message) -> AsyncIterator[Exchange]:
        address = await self._choose()
        requests = asyncio.Queue[bytes | None]()

        async def sent() -> AsyncIterator[bytes]:
            while (request := await requests.get()) is not None:
                yield request

        try:
            channel, path = await self._channel(address), path_of(method)
        except Unavailable as error:
            yield _Call(requests, _failing(error))
            return
        options = {"metadata": self.endpoint.metadata, "compression": self._compression}
        if METHODS[method].client_streaming:
            requests.put_nowait(encoded(first))
            call = channel.stream_stream(path)(sent(), **options)
        else:  # streaming the request could make a quick refusal look like a lost link
            call = channel.unary_stream(path)(encoded(first), **options)
        try:
            async with aclosing(self._replies(call, address)) as replies:
                yield _Call(requests, replies)
        finally:
            call.cancel()
            requests.put_nowait(None)  # or gRPC's sender waits on, if the server ended the call

    async def _replies(self, call: Any, address: str) -> Any:
        """Yield a call's replies, and translate its failure into an rbnb error."""
        try:
            while (data := await call.read()) is not grpc.aio.EOF:
                yield data
        except grpc.aio.AioRpcError as failure:
            addresses, tls = self.endpoint.address, bool(self.endpoint.credentials)
            error = to_error(failure, addresses, tls=tls, hints=self._hints)
            if isinstance(error, Denied):
                cause = str(error)
                if failure.code() == grpc.StatusCode.UNAUTHENTICATED and not self.endpoint.token:
                    # The peer's own advice is for a client, which has other options than a link.
                    cause = f"this server needs a token: give one with {self._hints.token}"
                error = Denied(f"{address} refuses the link: {cause}")
            if isinstance(error, Unavailable) and not isinstance(error, Busy | Unreachable):
                self._failover.note(address, healthy=False)
                self._drop(address)
            raise error from None

    async def _choose(self) -> str:
        for address, is_chosen in self._failover.search(""):
            if not is_chosen:
                self._failover.note(address, healthy=await self._is_healthy(address))
        return address

    async def _is_healthy(self, address: str) -> bool:
        try:
            channel = await asyncio.wait_for(self._channel(address), HEALTH_SECONDS)
            check = channel.unary_unary(HEALTH_CHECK)
            return bool(await check(b"", timeout=HEALTH_SECONDS) == SERVING)
        except (Unavailable, TimeoutError):
            return False
        except grpc.aio.AioRpcError as failure:
            if failure.code() == grpc.StatusCode.UNAVAILABLE:
                self._drop(address)
            return False

    def _drop(self, address: str) -> None:
        """Forget a channel, since a new one reconnects at once where this one would back off.

        The channel is not closed here. It ends when its remaining calls do.
        """
        self._channels.pop(address, None)
        self._resolver.forget(address)

    async def _channel(self, address: str) -> Any:
        if address in self._channels:
            return self._channels[address]
        target = await asyncio.wrap_future(self._resolver.target_of(address))
        if address not in self._channels:  # another call may have made it meanwhile
            options = client_options(address, self.ping_seconds)
            self._channels[address] = self.endpoint.open_channel(grpc.aio, target, options)
        return self._channels[address]


async def _failing(error: Unavailable) -> AsyncIterator[bytes]:
    """Stand in for the replies of a host that does not resolve: fail on the first read."""
    raise error
    yield  # makes this a generator


@dataclass(slots=True, eq=False)
class _Call:
    """The `Exchange` of a gRPC call."""

    requests: asyncio.Queue[bytes | None]
    replies: AsyncIterator[bytes]

    def send(self, message: Message | bytes) -> None:
        self.requests.put_nowait(encoded(message))

    def __aiter__(self) -> AsyncIterator[bytes]:
        return self

    async def __anext__(self) -> bytes:
        return await anext(self.replies)
