"""The calls that resize, clear, delete and rename rings. Each change is logged, with its maker."""

import asyncio
from contextlib import suppress
from functools import partial

from rbnb.model.errors import Damaged, SourceBusy
from rbnb.model.limits import LimitsRequest, format_limit
from rbnb.model.names import not_found, writable_source_name
from rbnb.server.bus.registry import Registry
from rbnb.server.handlers.listings import Listings
from rbnb.server.hub import Hub
from rbnb.server.leases import Leases
from rbnb.server.rpc.call import ServerCall
from rbnb.store import Change, Clear, Delete, RenameRing, Resize, Ring, Snapshot
from rbnb.wire import rbnb_pb2 as pb
from rbnb.wire.messages import decode_limits_request


class RingAdmin:
    """The handlers of ResizeRing, PreviewResize, ClearRing, DeleteRing and RenameRing."""

    def __init__(self, hub: Hub, leases: Leases, registry: Registry, listings: Listings) -> None:
        self._hub = hub
        self._leases = leases
        self._registry = registry
        self._listings = listings

    async def resize(self, call: ServerCall, request: pb.ResizeRingRequest, name: str) -> None:
        limits, before = decode_limits_request(request.limits), existing_ring(call, name)
        given = limits.given().items()
        text = ", ".join(f"{limit} {format_limit(limit, value)}" for limit, value in given)
        await self._apply(call, before, Resize(name, limits), f"resized to {text}")
        await self._send_info(call, name)

    async def preview_resize(
        self, call: ServerCall, request: pb.ResizeRingRequest, name: str
    ) -> None:
        width = len(existing_ring(call, name).catalog.channels)
        work = partial(_preview, name, decode_limits_request(request.limits))
        await call.send(await self._hub.read(work, width))

    async def clear(self, call: ServerCall, request: pb.ClearRingRequest, name: str) -> None:
        await self._apply(call, existing_ring(call, name), Clear(name), "cleared")
        await self._send_info(call, name)

    async def delete(self, call: ServerCall, request: pb.DeleteRingRequest, name: str) -> None:
        before = existing_ring(call, name)
        if peer := self._leases.peer(name):
            raise still_written(name, peer)
        self._leases.release(name)
        await self._apply(call, before, Delete(name), "deleted")
        await call.send(pb.DeleteRingReply())

    async def rename(self, call: ServerCall, request: pb.RenameRequest, name: str) -> None:
        existing_ring(call, name)
        self._registry.check_source(new_name := writable_source_name(request.new_name))
        await asyncio.wrap_future(self._hub.store.submit(RenameRing(name, new_name)))
        self._leases.end_for_rename(name)
        self._hub.audit(f"ring {name!r} was renamed to {new_name!r} by {call}")
        await self._send_info(call, new_name)

    async def _apply(self, call: ServerCall, before: Ring, change: Change, action: str) -> None:
        """Make a change to the ring `before`, and log it with the number of frames it dropped."""
        await asyncio.wrap_future(self._hub.store.submit(change))
        after = self._hub.rings.get(before.name)
        dropped = (after.first if after else before.end) - before.first
        self._hub.audit(
            f"ring {before.name!r} was {action} by {call}, and dropped {dropped} frames"
        )

    async def _send_info(self, call: ServerCall, name: str) -> None:
        if not (infos := await self._listings.describe([name])):
            raise not_found("source", name, ())
        await call.send(infos[0])


def existing_ring(call: ServerCall, name: str) -> Ring:
    """Return the ring, or raise NotFound with similar names that the caller may read."""
    rings = call.hub.rings
    if name not in rings:
        raise not_found("source", name, filter(call.caller.may_read, rings))
    return rings[name]


def _preview(name: str, limits: LimitsRequest, snapshot: Snapshot) -> pb.ResizePreview:
    """Work out how many frames a resize would drop, and the time of the last of them."""
    ring = snapshot.rings.existing(name)
    first = ring.first_kept(ring.limits.resized(limits), snapshot.headers(name))
    preview = pb.ResizePreview(frames=first - ring.first)
    if preview.frames:
        with suppress(Damaged):
            last = snapshot.view(name).read(first - 1, first, 1, frozenset(ring.catalog.channels))
            if last.tracks:
                preview.until = max(track.timing.last for track in last.tracks)
    return preview


def still_written(name: str, peer: str) -> SourceBusy:
    """Return the error for deleting a ring that has a writer."""
    return SourceBusy(f"source {name!r} has a writer, at {peer}: stop it first")
