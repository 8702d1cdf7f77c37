"""Authenticates an HTTP request, and makes the server's calls with its client's rights.

A route takes a parameter of the type `Authenticated`, and gets a `WebClient`.
"""

import asyncio
import secrets
import time
from collections import Counter
from collections.abc import AsyncGenerator, Callable
from functools import partial
from typing import Annotated, Any, TypeVar
from weakref import WeakValueDictionary

from fastapi import Depends
from starlette.requests import HTTPConnection

from rbnb.client.channel_map import ChannelMap
from rbnb.client.request_answer import AnswerDecoder
from rbnb.client.source.timing.clock import SourceClock
from rbnb.model.errors import Denied, InvalidArgument, cause_of, hint_of
from rbnb.model.names import source_of
from rbnb.model.overview import Overview
from rbnb.model.rights import Caller
from rbnb.server.rpc.in_process import LocalCall, LocalClient
from rbnb.server.service import RingsService
from rbnb.system.clocks import steady_ns
from rbnb.system.thread_pool import ThreadPool
from rbnb.web.errors import TooLarge, Unauthenticated
from rbnb.wire import rbnb_pb2 as pb
from rbnb.wire.messages import decode_overviews
from rbnb.wire.transport import METHODS
from rbnb.wire.zero_copy import parse

T = TypeVar("T")

TICKET_SECONDS = 30
MAX_OVERVIEW_NUMBERS = 1_000_000
_MAX_TICKETS = 10_000
# Chunks are small, since samples grow twentyfold as text, and a stalled download holds a chunk.
CHUNK_SCALE = 1 / 16


class AppState:
    """What all HTTP requests share: the service, a thread, a clock and the tickets.

    A ticket stands in for a token once, where a browser cannot send a header.
    """

    def __init__(self, service: RingsService, grpc_port: int) -> None:
        self.grpc_port = grpc_port
        self.service = service
        self.log = service.hub.log
        # One lock for each source, so that posts to it take turns.
        self.write_locks = WeakValueDictionary[str, asyncio.Lock]()
        # One thread is enough: the work holds the GIL, so more would only slow the event loop.
        self.worker = ThreadPool("rbnb-web", 1)
        # Gives a time to posted frames that have none.
        self.clock = SourceClock("local", partial(self.log.warning, "HTTP: %s"))
        self._tickets: dict[str, tuple[float, Caller]] = {}

    def now(self) -> int:
        """Return the time for a posted frame, from the server's clock."""
        asked, reading = steady_ns(), self.service.hub.clock.read()
        self.clock.note_server_time(reading, asked, steady_ns())
        if not self.clock.settled:
            self.clock.settle(0)
        return self.clock.now()

    def ticket_for(self, caller: Caller) -> str:
        """Issue a ticket, which identifies this caller once within `TICKET_SECONDS`."""
        if len(self._tickets) >= _MAX_TICKETS:
            del self._tickets[next(iter(self._tickets))]
        ticket = secrets.token_urlsafe(32)
        self._tickets[ticket] = time.monotonic() + TICKET_SECONDS, caller
        return ticket

    def identify(self, authorization: str | None, ticket: str | None) -> Caller:
        """Return the caller for a ticket or an `Authorization` header, or raise."""
        if ticket is not None:
            expires, caller = self._tickets.pop(ticket, (0, None))
            if caller is None or time.monotonic() > expires:
                raise Unauthenticated(f"a ticket is good once, and for {TICKET_SECONDS} s")
            return caller
        try:
            return self.service.interceptor.authenticator.identify(authorization)
        except Denied as refusal:  # its hint, on how to give a token, is for rbnb's own clients
            hint = ": send the header 'Authorization: Bearer TOKEN'" if hint_of(refusal) else ""
            raise Unauthenticated(cause_of(refusal) + hint) from None


class WebClient(LocalClient):
    """Makes local calls for the client of one HTTP request."""

    def __init__(self, app_state: AppState, caller: Caller, peer: str) -> None:
        super().__init__(app_state.service, caller, peer)
        self.app_state = app_state

    async def work(self, work: Callable[[], T], *, light: bool = False) -> T:
        """Run `work` in the web thread. With `light`, run it at once on the event loop instead."""
        return work() if light else await asyncio.wrap_future(self.app_state.worker.submit(work))

    async def replies(self, method: str, request: Any) -> AsyncGenerator[Any]:
        """Make a call, and yield its parsed replies."""
        kind = getattr(pb, METHODS[method].output_type.name)
        async with LocalCall(self, method, request) as call:
            async for data in call:
                yield kind.FromString(data)

    def is_computed(self, name: str) -> bool:
        return self.app_state.service.registry.computes(source_of(name))

    async def chunks(
        self, request: pb.WindowRequest, decoder: AnswerDecoder | None = None
    ) -> AsyncGenerator[ChannelMap]:
        """Make a Request, and yield its chunks as `Sink.request_chunks` does."""
        decoder = decoder or AnswerDecoder()
        async with LocalCall(self, "Request", request, CHUNK_SCALE) as call:
            async for data in call:
                if (pieces := decoder.add(*parse(pb.WindowReply, data))) is not None:
                    yield decoder.joined(pieces)

    async def overviews(self, request: pb.OverviewRequest) -> list[Overview]:
        """Make an Overview call and return all of it, unless it is too large to hold."""
        replies, numbers = [], 0
        async with LocalCall(self, "Overview", request) as call:
            async for data in call:
                replies.append(reply := pb.OverviewReply.FromString(data))
                numbers += sum(len(each.count) // 8 for each in reply.buckets)
                if numbers > MAX_OVERVIEW_NUMBERS:
                    raise TooLarge(
                        f"points: an overview over HTTP can have {MAX_OVERVIEW_NUMBERS:,} rows,"
                        " one for each bucket and number of a sample: ask for fewer"
                    )
        return list(decode_overviews(replies))


async def _authenticate(connection: HTTPConnection) -> WebClient:
    """Identify a request's client, and mark its connection as busy."""
    app_state: AppState = connection.app.state.app_state
    host, port = connection.client or ("", 0)
    host = f"[{host}]" if ":" in host else host
    ticket = connection.query_params.get("ticket")
    try:
        caller = app_state.identify(connection.headers.get("authorization"), ticket)
    except Unauthenticated:
        app_state.log.warning("refused an HTTP request from %s with no valid token", host)
        raise
    connection.state.connection.become_busy()
    # Refuse a repeated argument. FastAPI would take the last, which may not be what was meant.
    for name, count in Counter(name for name, _ in connection.query_params.multi_items()).items():
        if count > 1 and name not in ("channel", "pattern", "state"):
            raise InvalidArgument(f"{name} is given twice")
    return WebClient(app_state, caller, f"{host}:{port}")


Authenticated = Annotated[WebClient, Depends(_authenticate)]
