"""The services of `rbnb.v1`: every call is counted, judged by its rule, and handed on.

Errors become gRPC statuses here. On the wire all four kinds of RPC are alike, so each is served as
two streams of bytes, and no message is read or parsed before its call has been let in.
"""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import ExitStack, nullcontext
from functools import partial
from typing import Any, TypeAlias

import grpc

from rbnb.config.server import Config
from rbnb.model.errors import Busy, Damaged, Denied, Error, InvalidArgument, StorageFull
from rbnb.model.patterns import Selection
from rbnb.model.rights import Caller
from rbnb.server.auth.interceptor import Gate
from rbnb.server.auth.rules import RULES
from rbnb.server.bus import call_handlers, worker_session
from rbnb.server.bus.registry import Board
from rbnb.server.bus.scheduler import JOB_ENDED
from rbnb.server.handlers import monitor, subscribe, write
from rbnb.server.handlers import request as requesting
from rbnb.server.handlers.listings import Listings
from rbnb.server.handlers.ring_admin import Manager
from rbnb.server.hub import Hub
from rbnb.server.leases import Leases
from rbnb.server.routing import listings, streams
from rbnb.server.routing import requests as windows
from rbnb.server.routing.peer import Peer
from rbnb.server.routing.router import Router
from rbnb.server.rpc.call import Call
from rbnb.server.rpc.in_process import LocalClient
from rbnb.server.rpc.quotas import Outflow, Slots, Turns
from rbnb.server.telemetry.status import Reporter
from rbnb.store.budget import MAX_SOURCES
from rbnb.wire import rbnb_pb2 as pb
from rbnb.wire.transport import JOB, METHODS, to_status

SERVICES = [service.full_name for service in pb.DESCRIPTOR.services_by_name.values()]

# The call, its first message, and what its rule made of that.
Handler: TypeAlias = Callable[[Call, Any, Any], Awaitable[None]]

# For calls that other servers answer too. The third argument is their legs.
_RELAYS: dict[str, Handler] = {
    "Subscribe": streams.subscribe,
    "Monitor": streams.monitor,
    "Request": windows.request,
    "Overview": windows.overview,
    "ListSources": listings.sources,
    "ListChannels": listings.channels,
    "ListServices": listings.services,
}

STREAMS = ("Write", "Subscribe", "Monitor", "Serve", "WatchJob", "RunJobs")
# A call keeps its first message, so it counts once more for each this many bytes of that.
_SLOT_BYTES = 64 << 10


class RingsService:
    def __init__(self, hub: Hub, gate: Gate, config: Config) -> None:
        self.hub = hub
        self.gate = gate
        self.outflow = Outflow()
        self._turns = Turns()
        # Counted apart, so that `rbnb status` can still show who has all the streams.
        self._streams = Slots("streams", config.streams, config.streams_per_client)
        # A mirror writes each copy in a call of its own, so these count apart. A lost link may
        # leave as many behind until their successors displace them.
        self._copies = Slots("copies", 2 * MAX_SOURCES, 2 * MAX_SOURCES)
        self.other_calls = Slots("other calls", config.streams, config.streams_per_client)
        self.calls: dict[asyncio.Task[Any], Call] = {}
        self.reporter = Reporter(hub, self.calls.values(), self.outflow)
        peers = [Peer(name, endpoint, hub.log) for name, endpoint in config.routes]
        self.reporter.conditions.append(lambda: [peer.condition for peer in peers])
        leases, board, router = self._organize(peers)
        self.leases, self.board, self.router = leases, board, router
        own = Listings(hub, leases, board, router)
        manager = Manager(hub, leases, own)
        self.handlers: dict[str, Handler] = {
            "Write": partial(write.write, leases, board),
            "Subscribe": subscribe.subscribe,
            "Monitor": monitor.monitor,
            "Request": partial(requesting.request, board),
            "Overview": partial(requesting.overview, board),
            "ListSources": own.sources,
            "ListChannels": own.channels,
            "ResizeRing": manager.resize,
            "PreviewResize": manager.preview_resize,
            "ClearRing": manager.clear,
            "DeleteRing": manager.delete,
            "GetStatus": self.reporter.report,
            "Call": partial(call_handlers.call_each, board, router),
            "CallAll": partial(call_handlers.call_all, board, router),
            "ListServices": partial(call_handlers.services, board),
            "Serve": partial(worker_session.serve, board),
        }

    async def start(self) -> None:
        """Before the first call."""

    async def close(self) -> None:
        """No new call may come."""
        for call in self.calls:
            call.cancel()
        await asyncio.gather(*self.calls, return_exceptions=True)
        for peer in self.router.peers.values():
            await peer.close()

    def client_for(self, call: Call) -> LocalClient:
        """For this server's own part of a call."""
        client = LocalClient(self, call.caller, call.peer)
        client.job, client.settles = call.job, call.settles
        return client

    def _organize(self, peers: list[Peer]) -> tuple[Leases, Board, Router]:
        """Those that know who writes, who computes, and who else to ask."""
        leases = Leases(self.hub.rings)
        return leases, Board(self.hub, leases), Router(peers, self.client_for)

    def grpc_handlers(self) -> list[Any]:
        methods: dict[str, dict[str, Any]] = {service: {} for service in SERVICES}
        for name in RULES:
            methods[METHODS[name].containing_service.full_name][name] = self._method(name)
        return [grpc.method_handlers_generic_handler(*each) for each in methods.items()]

    def new_call(
        self, name: str, context: Any, caller: Caller, scale: float = 1, *, local: bool = False
    ) -> Call:
        request = getattr(pb, METHODS[name].input_type.name)
        return Call(context, request, caller, self.hub, self.outflow, scale, local)

    def _method(self, name: str) -> Any:
        async def serve(requests: Any, context: Any) -> None:
            metadata = context.invocation_metadata()
            call = self.new_call(name, context, self.gate.identify(metadata))
            ticket = dict(metadata or ()).get(JOB) if name == "Request" else None
            if failure := await self.attempt(name, call, ticket):
                code, text, trailers = to_status(failure)
                context.set_code(code)
                context.set_details(text)
                context.set_trailing_metadata(trailers)
            await call.settle()

        return grpc.stream_stream_rpc_method_handler(serve)

    async def attempt(self, name: str, call: Call, ticket: str | None = None) -> Error | None:
        task, log = asyncio.current_task(), self.hub.log
        assert task is not None
        self.calls[task] = call
        try:
            if ticket is not None:
                call.act_for(self.board.job_of(ticket, call.caller))
            await self._run(name, call)
        except Damaged as error:
            log.error("%s", error)
            return error
        except Error as error:
            if call.job and not call.job.is_wanted:  # even an error may tell of a channel
                return Denied(JOB_ENDED)
            # A reader's slip is its own affair, but nobody may be watching a writer.
            refused = isinstance(error, Busy | Denied | StorageFull) and ticket is None
            if refused or name in ("Write", "Serve", "RunJobs"):
                what = f"source {call.subject!r}" if isinstance(call.subject, str) else name
                log.warning("refused %s from %s: %s", what, call.client[0], error)
            return error
        except grpc.aio.BaseError:
            pass  # the client has gone
        except Exception:
            # Left alone, gRPC would send the exception's text to the client.
            log.exception("%s failed", name)
            return Error("the server failed; see its log")
        finally:
            del self.calls[task]
        return None

    async def _run(self, name: str, call: Call) -> None:
        slots = self._streams if name in STREAMS else self.other_calls
        with ExitStack() as taken:
            taken.enter_context(slots.taking(call.client, 1))
            async with self._turns.taking(call.peer):
                opening = await call.read(lambda first, _: (first, RULES[name](call.caller, first)))
            call.check_job()
            if opening is None:
                raise InvalidArgument(f"a {name} call needs a message")
            if name == "Write" and opening[0].open.HasField("mirror"):
                taken.close()
                taken.enter_context(self._copies.taking(call.client, 1))
            taken.enter_context(slots.taking(call.client, call.last_size // _SLOT_BYTES))
            await self._handle(name, call, *opening)

    async def _handle(self, name: str, call: Call, first: Any, subject: str | Selection) -> None:
        if isinstance(subject, Selection):
            if call.only is not None:
                subject = subject.narrowed(call.only)
            self.hub.check_cost(subject)
            if name in ("Subscribe", "Monitor"):
                self.board.check_followed(subject)
            if name in _RELAYS and (legs := await self.router.split(name, call, subject)):
                with call.job.lending() if call.job else nullcontext():
                    return await _RELAYS[name](call, first, legs)
        async with self.router.attending(name, call, first, subject):
            await self.handlers[name](call, first, subject)
