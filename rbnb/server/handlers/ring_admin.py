"""The calls that resize, clear and delete rings. Each change is logged, with who made it."""

import asyncio
from contextlib import suppress
from functools import partial

from rbnb.model.errors import Damaged, SourceBusy
from rbnb.model.limits import LimitsRequest
from rbnb.model.names import not_found
from rbnb.server.handlers.listings import Listings
from rbnb.server.hub import Hub
from rbnb.server.leases import Leases
from rbnb.server.rpc.call import ServerCall
from rbnb.store import Change, Clear, Delete, Resize, Ring, Snapshot
from rbnb.wire import rbnb_pb2 as pb
from rbnb.wire.messages import decode_limits_request


class RingAdmin:
    """The handlers of ResizeRing, PreviewResize, ClearRing and DeleteRing."""

    def __init__(self, hub: Hub, leases: Leases, listings: Listings) -> None:
        self._hub = hub
        self._leases = leases
        self._listings = listings

    async def resize(self, call: ServerCall, request: pb.ResizeRingRequest, name: str) -> None:
        limits, before = decode_limits_request(request.limits), self._existing(call, name)
        text = ", ".join(f"{limit} {value}" for limit, value in limits.given().items())
        await self._apply(call, before, Resize(name, limits), f"resized to {text}")
        await self._send_info(call, name)

    async def preview_resize(
        self, call: ServerCall, request: pb.ResizeRingRequest, name: str
    ) -> None:
        width = len(self._existing(call, name).catalog.channels)
        work = partial(_preview, name, decode_limits_request(request.limits))
        await call.send(await self._hub.read(work, width))

    async def clear(self, call: ServerCall, request: pb.ClearRingRequest, name: str) -> None:
        await self._apply(call, self._existing(call, name), Clear(name), "cleared")
        await self._send_info(call, name)

    async def delete(self, call: ServerCall, request: pb.DeleteRingRequest, name: str) -> None:
        before = self._existing(call, name)
        if peer := self._leases.peer(name):
            raise still_written(name, peer)
        self._leases.release(name)
        await self._apply(call, before, Delete(name), "deleted")
        await call.send(pb.DeleteRingReply())

    def _existing(self, call: ServerCall, name: str) -> Ring:
        """Return the ring, or raise NotFound with similar names that the caller may read."""
        if name not in self._hub.rings:
            raise not_found("source", name, filter(call.caller.may_read, self._hub.rings))
        return self._hub.rings[name]

    async def _apply(self, call: ServerCall, before: Ring, change: Change, action: str) -> None:
        """Make a change to the ring `before`, and log it with the number of frames it dropped."""
        await asyncio.wrap_future(self._hub.store.submit(change))
        after = self._hub.rings.get(before.name)
        dropped = (after.first if after else before.end) - before.first
        self._hub.log.info(
            "ring %r was %s by %s, and dropped %d frames", before.name, action, call, dropped
        )

    async def _send_info(self, call: ServerCall, name: str) -> None:
        if not (infos := await self._listings.describe([name])):
            raise not_found("source", name, ())
        await call.send(infos[0])


def _preview(name: str, limits: LimitsRequest, snapshot: Snapshot) -> pb.ResizePreview:
    """Work out how many frames a resize would drop, and the time of the last of them."""
    ring = snapshot.rings.existing(name)
    first = ring.first_kept(ring.limits.resized(limits), snapshot.headers(name))
    preview = pb.ResizePreview(frames=first - ring.first)
    if preview.frames:
        with suppress(Damaged):
            last = snapshot.view(name).read(first - 1, first, 1, frozenset(ring.catalog.channels))
            preview.until = max(track.timing.last for track in last.tracks)
    return preview


def still_written(name: str, peer: str) -> SourceBusy:
    """Return the error for deleting a ring that has a writer."""
    return SourceBusy(f"source {name!r} has a writer, at {peer}: stop it first")
