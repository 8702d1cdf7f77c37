"""The MoveCopy call, by which a mirror renames a copy after its origin's ring."""

import asyncio

from rbnb.model.errors import InvalidArgument, NotFound
from rbnb.server.bus.registry import Registry
from rbnb.server.leases import Leases
from rbnb.server.mirroring.destination import (
    checked_mark,
    has_same_channels,
    is_same_ring,
    mark_of,
    may_hold_other_data,
)
from rbnb.server.routing.router import Router
from rbnb.server.rpc.call import ServerCall
from rbnb.store import MAX_FORMER_NAMES, Delete, RenameRing, Ring
from rbnb.wire import rbnb_pb2 as pb


async def move_copy(
    leases: Leases,
    registry: Registry,
    router: Router,
    call: ServerCall,
    request: pb.MoveCopyRequest,
    source: str,
) -> None:
    """Find the copy of the request's ring, and give it the name `source` if it may have that."""
    if len(request.former_names) > MAX_FORMER_NAMES:
        raise InvalidArgument(f"a ring has at most {MAX_FORMER_NAMES} former names")
    reply, ring = pb.MoveCopyReply(), await _find(router, call, request, source)
    if ring and ring.name != source:
        try:
            _check_movable(ring, request)
            registry.check_source(source)
            await _remove_if_unused(leases, call, source)
            await asyncio.wrap_future(call.hub.store.submit(RenameRing(ring.name, source)))
        except (InvalidArgument, NotFound) as error:
            reply.refusal = str(error)
        else:
            leases.end_for_rename(ring.name)
            call.hub.audit(
                f"the copy {ring.name!r} was renamed to {source!r} by its mirror, {call}"
            )
    reply.found = ring.name if ring else ""
    del ring
    await call.send(reply)


async def _find(
    router: Router, call: ServerCall, request: pb.MoveCopyRequest, source: str
) -> Ring | None:
    origin = checked_mark(request.mirror)
    for name in dict.fromkeys([source, *reversed(request.former_names)]):
        if call.caller.may("write", name):
            await router.refresh(name)
            mark = mark_of(ring := call.hub.rings.get(name))
            if mark and is_same_ring(mark, origin):
                return ring
    return None


async def _remove_if_unused(leases: Leases, call: ServerCall, name: str) -> None:
    """Free a name of an empty ring, as a mirror leaves if it stops just after it has opened one."""
    ring = call.hub.rings.get(name)
    if ring and ring.is_unused and not await leases.connected([name]):
        leases.end_for_rename(name)
        await asyncio.wrap_future(call.hub.store.submit(Delete(name, only_unused=True)))


def _check_movable(ring: Ring, request: pb.MoveCopyRequest) -> None:
    """Refuse to move anything but what this mirror has copied. It has only the right to write."""
    mark = mark_of(ring) or pb.Mark()
    is_mixed = any(each.foreign_frame >= ring.first for each in ring.catalog.provenance.values())
    if is_mixed or may_hold_other_data(ring, mark, append=request.append):
        raise InvalidArgument("it holds samples that are not from the origin's present ring")
    if not has_same_channels(mark, request.mirror):
        raise InvalidArgument("the mirror's patterns select other channels under the new name")
