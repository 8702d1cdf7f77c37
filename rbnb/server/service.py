"""The gRPC service: counts each call, authorises it, and passes it to its handler.

Errors become gRPC statuses here. On the wire all four kinds of RPC are alike, so each is served as
two streams of bytes. That way no message is read or parsed before its call has been admitted.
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
from rbnb.server.auth.authentication import TokenInterceptor
from rbnb.server.auth.authorization import RULES
from rbnb.server.bus.registry import Registry
from rbnb.server.bus.scheduler import WORK_ITEM_ENDED
from rbnb.server.handlers import (
    corrections,
    monitor,
    move_copy,
    plugin_calls,
    request,
    serve,
    subscribe,
    write,
)
from rbnb.server.handlers.listings import Listings
from rbnb.server.handlers.ring_admin import RingAdmin
from rbnb.server.hub import Hub
from rbnb.server.leases import Leases
from rbnb.server.routing import listings, requests, streams
from rbnb.server.routing.peer import Peer
from rbnb.server.routing.router import Router
from rbnb.server.rpc.call import ServerCall
from rbnb.server.rpc.in_process import LocalClient
from rbnb.server.rpc.quotas import CallSlots, FirstMessageLocks, ReplyTotals
from rbnb.server.telemetry.status import Condition, StatusReporter
from rbnb.store import MAX_SOURCES
from rbnb.wire import rbnb_pb2 as pb
from rbnb.wire.transport import METHODS, TICKET_KEY, to_status

SERVICES = [service.full_name for service in pb.DESCRIPTOR.services_by_name.values()]

# A handler takes the call, its first message, and the name or selection that its rule returned.
Handler: TypeAlias = Callable[[ServerCall, Any, Any], Awaitable[None]]

# The handlers for calls that other servers help to answer. Their third argument is the subcalls.
_RELAYS: dict[str, Handler] = {
    "Subscribe": streams.follow,
    "Monitor": streams.follow,
    "Request": requests.request,
    "Overview": requests.overview,
    "ListSources": listings.sources,
    "ListChannels": listings.channels,
    "ListHidden": listings.hidden,
    "ListServices": listings.services,
}

# The long-lived calls, which have a limit of their own.
STREAMS = ("Write", "Subscribe", "Monitor", "Serve", "WatchJob", "RunJobs")
# A call keeps its first message in memory. So it takes an extra slot of its `CallSlots` for every
# so many bytes of that message.
_SLOT_BYTES = 64 << 10


class RingsService:
    """Serves all RPCs of `rbnb.v1`, for gRPC clients and for clients in this process.

    `handlers` maps each RPC's name to its handler. `rbnb.jobs` adds its own handlers there.
    """

    def __init__(self, hub: Hub, interceptor: TokenInterceptor, config: Config) -> None:
        self.hub = hub
        self.interceptor = interceptor
        self.reply_totals = ReplyTotals()
        self._first_messages = FirstMessageLocks()
        # Streams and other calls are counted apart, so that `rbnb status` still works when a client
        # has taken all the streams.
        limits = config.limits
        self._streams = CallSlots("streams", limits.streams, limits.streams_per_client)
        self.other_calls = CallSlots("other calls", limits.streams, limits.streams_per_client)
        # A mirror has a Write call for each ring, so these have a limit of their own. It is doubled
        # because a lost connection leaves its calls behind until new ones displace them.
        self._copies = CallSlots("copies", 2 * MAX_SOURCES, 2 * MAX_SOURCES)
        self.calls: dict[asyncio.Task[Any], ServerCall] = {}
        self.reporter = StatusReporter(hub, self.calls.values(), self.reply_totals)
        peers = [Peer(name, route.endpoint, hub.log) for name, route in config.routes.items()]
        self.reporter.conditions.append(lambda: [Condition(p.status, not p.outage) for p in peers])
        leases, registry, router = self._organize(peers)
        self.leases, self.registry, self.router = leases, registry, router
        local_listings = Listings(hub, leases, registry, router)
        admin = RingAdmin(hub, leases, registry, local_listings)
        self.handlers: dict[str, Handler] = {
            "Write": partial(write.write, leases, registry),
            "Subscribe": subscribe.subscribe,
            "Monitor": monitor.monitor,
            "Request": partial(request.request, registry),
            "Overview": partial(request.overview, registry),
            "ListSources": local_listings.sources,
            "ListChannels": local_listings.channels,
            "ResizeRing": admin.resize,
            "PreviewResize": admin.preview_resize,
            "ClearRing": admin.clear,
            "DeleteRing": admin.delete,
            "RenameRing": admin.rename,
            "MoveCopy": partial(move_copy.move_copy, leases, registry, router),
            "DescribeChannels": corrections.describe,
            "RenameChannel": corrections.rename,
            "DropChannel": corrections.drop,
            "Hide": corrections.hide,
            "Unhide": corrections.unhide,
            "ListHidden": corrections.list_hidden,
            "GetStatus": self.reporter.report,
            "Call": partial(plugin_calls.call_each, registry, router),
            "CallAll": partial(plugin_calls.call_all, registry, router),
            "ListServices": partial(plugin_calls.services, registry),
            "Serve": partial(serve.serve, registry),
        }

    async def start(self) -> None:
        """Prepare for the first call. A single server has nothing to do here."""

    async def close(self) -> None:
        """Cancel the calls that are under way, and close the routes. No new call may arrive."""
        for task in self.calls:
            task.cancel()
        await asyncio.gather(*self.calls, return_exceptions=True)
        for peer in self.router.peers.values():
            await peer.close()

    def client_for(self, call: ServerCall) -> LocalClient:
        """Return a client that makes this server's own part of a split call, with its rights."""
        client = LocalClient(self, call.caller, call.peer)
        client.work_item, client.settles = call.work_item, call.settles
        return client

    def _organize(self, peers: list[Peer]) -> tuple[Leases, Registry, Router]:
        """Create the leases, the registry and the router. A cluster overrides this."""
        leases = Leases(self.hub.rings)
        return leases, Registry(self.hub, leases), Router(peers, self.client_for)

    def grpc_handlers(self) -> list[Any]:
        """Return gRPC's handlers for the RPCs that have an authorisation rule."""
        methods: dict[str, dict[str, Any]] = {service: {} for service in SERVICES}
        for name in RULES:
            methods[METHODS[name].containing_service.full_name][name] = self._method(name)
        return [grpc.method_handlers_generic_handler(*each) for each in methods.items()]

    def _method(self, name: str) -> Any:
        async def handle(_: Any, context: Any) -> None:
            metadata = context.invocation_metadata()
            caller = self.interceptor.identify(metadata)
            call = ServerCall(name, context, caller, self.hub, self.reply_totals)
            ticket = dict(metadata or ()).get(TICKET_KEY) if name == "Request" else None
            if failure := await self.attempt(name, call, ticket):
                code, text, trailers = to_status(failure)
                context.set_code(code)
                context.set_details(text)
                context.set_trailing_metadata(trailers)
            await call.await_first_reply()

        return grpc.stream_stream_rpc_method_handler(handle)

    async def attempt(self, name: str, call: ServerCall, ticket: str | None = None) -> Error | None:
        """Run a call to its end. Return the error that its client is to get, if any.

        A worker passes a `ticket` when it requests the input of a work item. The call then has the
        rights of that item's requester.
        """
        task, log = asyncio.current_task(), self.hub.log
        assert task is not None
        self.calls[task] = call
        try:
            if ticket is not None:
                call.act_for(self.registry.work_item_of(ticket, call.caller))
            await self._run(name, call)
        except Damaged as error:
            log.error("%s", error)
            return error
        except Error as error:
            # The requester's rights have ended, and even an error could reveal a channel.
            if call.work_item and not call.work_item.is_wanted:
                return Denied(WORK_ITEM_ENDED)
            # A reader sees its own mistakes, but nobody may be watching a writer, so the refusals
            # of writers, workers and agents are always logged.
            refused = isinstance(error, Busy | Denied | StorageFull) and ticket is None
            if refused or name in ("Write", "Serve", "RunJobs"):
                what = f"source {call.subject!r}" if isinstance(call.subject, str) else name
                log.warning("refused %s from %s: %s", what, call.client[0], error)
            return error
        except grpc.aio.BaseError:
            pass  # the client has gone
        except Exception:
            # If this propagated, gRPC would send the exception's text to the client.
            log.exception("%s failed", name)
            return Error("the server failed; see its log")
        finally:
            del self.calls[task]
        return None

    async def _run(self, name: str, call: ServerCall) -> None:
        """Take the call's slots, then read its first message, authorise it, and handle it."""
        slots = self._streams if name in STREAMS else self.other_calls
        with ExitStack() as taken:
            taken.enter_context(slots.taking(call.client, 1))
            async with self._first_messages.taking(call.peer):
                opening = await call.read(lambda first, _: (first, RULES[name](call.caller, first)))
            call.check_work_item()
            if opening is None:
                raise InvalidArgument(f"a {name} call needs a message")
            if name == "Write" and opening[0].open.HasField("mirror"):
                taken.close()
                taken.enter_context(self._copies.taking(call.client, 1))
            taken.enter_context(slots.taking(call.client, call.last_size // _SLOT_BYTES))
            await self._handle(name, call, *opening)

    async def _handle(
        self, name: str, call: ServerCall, first: Any, subject: str | Selection
    ) -> None:
        """Run the RPC's handler, or relay the call if other servers hold part of the answer."""
        if isinstance(subject, Selection):
            self.hub.check_cost(subject)
            if name in ("Subscribe", "Monitor"):
                self.registry.check_followed(subject)
            if name in _RELAYS and (subcalls := await self.router.split(name, call, subject)):
                with call.work_item.lending() if call.work_item else nullcontext():
                    return await _RELAYS[name](call, first, subcalls)
        async with self.router.keeping_current(name, call, first, subject):
            await self.handlers[name](call, first, subject)
