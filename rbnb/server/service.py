"""The service `rbnb.v1.Rings`. Each call's errors become gRPC statuses here, and only here."""

import asyncio
import functools
import logging
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from typing import Any, TypeVar

import grpc

from rbnb.model.errors import Error, SourceBusy
from rbnb.model.names import not_found, source_name
from rbnb.model.patterns import Selection
from rbnb.server import listing, monitoring, requesting, subscribing, writing
from rbnb.server.following import Follower
from rbnb.server.hub import Hub
from rbnb.server.leases import Leases
from rbnb.store.ring import Ring
from rbnb.store.store import Snapshot
from rbnb.wire import rbnb_pb2 as pb
from rbnb.wire import rbnb_pb2_grpc
from rbnb.wire.messages import decode_wish
from rbnb.wire.transport import to_status

log = logging.getLogger("rbnb.server")

T = TypeVar("T")


def _call(method: Callable[..., Awaitable[T]]) -> Callable[..., Awaitable[T | None]]:
    @functools.wraps(method)
    async def guarded(self: "RingsService", request: Any, context: Any) -> T | None:
        task = asyncio.current_task()
        assert task is not None
        self.calls.add(task)
        try:
            return await method(self, request, context)
        except Error as error:
            failure = error
        except grpc.aio.BaseError:
            return None  # the client has gone
        except Exception:
            # Left alone, gRPC would send the exception's text to the client.
            log.exception("%s failed", method.__name__)
            failure = Error("the server failed; see its log")
        finally:
            self.calls.discard(task)
        code, text = to_status(failure)
        context.set_code(code)
        context.set_details(text)
        return None

    return guarded


class RingsService(rbnb_pb2_grpc.RingsServicer):
    def __init__(self, hub: Hub) -> None:
        self._hub = hub
        self._leases = Leases(hub.rings)
        self.calls: set[asyncio.Task[Any]] = set()

    @_call
    async def Write(self, requests: Any, context: Any) -> None:
        await writing.write(self._hub, self._leases, context)

    @_call
    async def Subscribe(self, request: pb.SubscribeRequest, context: Any) -> None:
        await subscribing.subscribe(self._hub, request, context)

    @_call
    async def Monitor(self, requests: Any, context: Any) -> None:
        await monitoring.monitor(self._hub, context)

    @_call
    async def Request(self, request: pb.WindowRequest, context: Any) -> None:
        await requesting.request(self._hub, request, context)

    @_call
    async def ListSources(self, request: pb.ListSourcesRequest, context: Any) -> None:
        selection = Selection(request.patterns or "**")
        for info in await self._hub.read(lambda now: listing.describe_sources(now, selection)):
            await context.write(self._with_clients(info))

    @_call
    async def ListChannels(self, request: pb.ListChannelsRequest, context: Any) -> None:
        selection = Selection(request.patterns or "**")
        for info in await self._hub.read(lambda now: listing.describe_channels(now, selection)):
            await context.write(info)

    @_call
    async def ResizeRing(self, request: pb.ResizeRingRequest, context: Any) -> pb.SourceInfo:
        name = source_name(request.source)
        return await self._after(name, self._hub.store.resize(name, decode_wish(request.limits)))

    @_call
    async def ClearRing(self, request: pb.ClearRingRequest, context: Any) -> pb.SourceInfo:
        name = source_name(request.source)
        return await self._after(name, self._hub.store.clear(name))

    @_call
    async def DeleteRing(self, request: pb.DeleteRingRequest, context: Any) -> pb.DeleteRingReply:
        name = source_name(request.source)
        if peer := self._leases.peer(name):
            raise SourceBusy(f"source {name!r} has a writer, at {peer}: stop it first")
        self._leases.release(name)
        await asyncio.wrap_future(self._hub.store.delete(name))
        return pb.DeleteRingReply()

    async def _after(self, name: str, change: Future[Ring | None]) -> pb.SourceInfo:
        def describe(snapshot: Snapshot) -> pb.SourceInfo:
            if name not in snapshot.rings:
                raise not_found("source", name, snapshot.rings)
            return listing.describe_source(snapshot, name)

        await asyncio.wrap_future(change)
        return self._with_clients(await self._hub.read(describe))

    def _with_clients(self, info: pb.SourceInfo) -> pb.SourceInfo:
        info.writer = self._leases.peer(info.name) or ""
        followers = (each for each in self._hub.watchers if isinstance(each, Follower))
        info.sink_count = sum(follower.reaches(info.name) for follower in followers)
        return info
