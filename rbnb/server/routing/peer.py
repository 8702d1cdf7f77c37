"""The link to the server at the other end of a route, with a check that it is up."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from google.protobuf.message import Message

from rbnb.model.errors import Error, Unavailable, Unreachable
from rbnb.system.coroutines import cancel_and_wait
from rbnb.wire import rbnb_pb2 as pb
from rbnb.wire.endpoint import Endpoint
from rbnb.wire.links import Exchange, Remote, replies_of

PROBE_TIMEOUT_SECONDS = 5.0
# The pauses between probes.
_SECONDS_WHILE_UP, _SECONDS_WHILE_DOWN = 10.0, 1.0
# The probe's request. Its answer is empty, since no context can have this name.
_PROBE = pb.ListServicesRequest(patterns=["_"])


class Peer:
    """A `Link` to a route's server, whose errors name the route.

    A background task probes the server, so that a listing need not wait for one that is down.
    `outage` says why it is down, and is empty while it is up.
    """

    def __init__(self, name: str, endpoint: Endpoint, log: logging.Logger) -> None:
        self.name = name
        self.outage = ""
        self._remote = Remote(endpoint)
        self._log = log
        self._suspect = asyncio.Event()  # set when a call loses its link
        self._task = asyncio.create_task(self._watch())

    @property
    def status(self) -> str:
        """One line for `rbnb status`."""
        return self.outage or f"route {self.name!r} to {self._remote.endpoint.address} is up"

    async def close(self) -> None:
        await cancel_and_wait(self._task)
        await self._remote.close()

    @asynccontextmanager
    async def call(self, method: str, first: Message) -> AsyncIterator[Exchange]:
        async with self._remote.call(method, first) as exchange:
            yield _PeerExchange(self, exchange)

    def with_route(self, error: Error) -> Error:
        """Return the error with the route's name. A lost link also triggers an early probe."""
        if type(error) is Unavailable:  # its subclasses are errors that the peer sent
            self._suspect.set()
            return Unreachable(f"route {self.name!r} is down: {error}")
        error.args = (f"behind route {self.name!r}: {error}",)
        return error

    async def _watch(self) -> None:
        """Probe the server for ever, keep `outage` up to date, and log when it changes."""
        while True:
            try:
                async with asyncio.timeout(PROBE_TIMEOUT_SECONDS):
                    await replies_of(self, "ListServices", _PROBE)
                outage = ""
            except Error as error:
                outage = str(error)
            except TimeoutError:
                outage = f"route {self.name!r} is down: its server does not answer in time"
            if outage != self.outage:
                self._log.warning("%s", outage or f"route {self.name!r} is up again")
            self.outage = outage
            self._suspect.clear()
            await asyncio.sleep(_SECONDS_WHILE_DOWN)
            if not outage:
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._suspect.wait(), _SECONDS_WHILE_UP)


class _PeerExchange(AsyncIterator[bytes]):
    """An `Exchange` whose errors name the route."""

    def __init__(self, peer: Peer, exchange: Exchange) -> None:
        self._peer = peer
        self._exchange = exchange

    def send(self, message: Message | bytes) -> None:
        self._exchange.send(message)

    async def __anext__(self) -> bytes:
        try:
            return await anext(self._exchange)
        except Error as error:
            raise self._peer.with_route(error) from None
