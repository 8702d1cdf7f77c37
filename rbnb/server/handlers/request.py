"""The Request and Overview calls: read a window of time, and send it in replies of bounded size."""

import asyncio
import math
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from itertools import groupby
from typing import TypeVar

from rbnb.model.errors import InvalidArgument
from rbnb.model.overview import Overview, to_points
from rbnb.model.patterns import Selection
from rbnb.model.times import SECOND
from rbnb.model.window import Window
from rbnb.server.bus.registry import Registry
from rbnb.server.computed.overview import overview_of
from rbnb.server.computed.plan import ComputedChannel, RequestPlan
from rbnb.server.computed.reader import ComputedReader, started_readers
from rbnb.server.hub import Hub, RingWatcher
from rbnb.server.rpc.call import ServerCall
from rbnb.server.rpc.window_replies import (
    MergeInput,
    Merger,
    header_replies,
    send_merged,
    with_chunk,
)
from rbnb.store import OverviewQuery, Piece, RequestQuery, Snapshot, is_filled
from rbnb.wire import rbnb_pb2 as pb
from rbnb.wire.messages import (
    decode_window,
    encode_overviews,
    encode_window_channel,
)

T = TypeVar("T")


async def request(
    registry: Registry, call: ServerCall, message: pb.WindowRequest, selection: Selection
) -> None:
    """Handle Request: describe the channels, and then send their samples chunk by chunk."""
    plan = RequestPlan(registry, call.hub, selection)
    window, width = await _awaited_window(call, message, plan), call.hub.width(plan.inputs)
    if plan.computes:
        return await _request_computed(registry, call, plan, window, width)

    def begin(snapshot: Snapshot, scale: float) -> tuple[RequestQuery, list[bytes]]:
        query = RequestQuery(plan.fix(snapshot, window)[0], scale)
        headers = header_replies(_stored_channels(query))
        return query, with_chunk(headers, query.next_chunk(snapshot, scale))

    def more(snapshot: Snapshot, scale: float) -> list[bytes]:
        return with_chunk([[]], query.next_chunk(snapshot, scale))

    query, replies = await _step(call, begin, width)
    while True:
        with call.quota.holding(query.nbytes + query.chunk_bytes):
            while replies:
                await call.send(replies.pop(0))
        if query.finished:
            return
        replies = await _step(call, more, len(query.channels))


async def overview(
    registry: Registry, call: ServerCall, message: pb.OverviewRequest, selection: Selection
) -> None:
    """Handle Overview: send each channel's buckets, in the order of the call's patterns."""
    hub, points = call.hub, to_points(message.points)
    plan = RequestPlan(registry, hub, selection)
    window, width = await _awaited_window(call, message.window, plan), hub.width(plan.inputs)

    def begin(
        snapshot: Snapshot, scale: float
    ) -> tuple[OverviewQuery, list[Overview], list[ComputedChannel]]:
        spans, computed = plan.fix(snapshot, window)
        query = OverviewQuery(spans, points, [each.coverage for each in computed])
        return query, query.next_overviews(snapshot, scale), computed

    async def send(done: list[Overview]) -> None:
        with call.quota.holding(query.nbytes + sum(4 * each.count.nbytes for each in done)):
            for reply in encode_overviews(done):
                await call.send(reply)

    async def send_computed(before: float) -> None:
        """Send the overviews of the computed channels whose rank is below `before`."""
        while readers and plan.rank(readers[0].spec.name) < before:
            coverage = readers[0].spec.coverage
            grid = query.grids[coverage.ends] if coverage else None
            await send([await overview_of(hub, readers.pop(0), points, grid)])

    query, done, computed = await _step(call, begin, width)
    async with started_readers(registry, call, computed) as readers:
        readers.sort(key=lambda reader: plan.rank(reader.spec.name))
        while True:
            for rank, some in groupby(done, lambda overview: plan.rank(overview.name)):
                await send_computed(before=rank)
                await send([*some])
            done.clear()
            if query.finished:
                return await send_computed(before=math.inf)
            done = await _step(call, query.next_overviews, width)


async def _request_computed(
    registry: Registry, call: ServerCall, plan: RequestPlan, window: Window, width: int
) -> None:
    """Answer a Request that has computed channels, merging them by time with the stored ones."""

    def begin(snapshot: Snapshot, scale: float) -> tuple[RequestQuery, list[ComputedChannel]]:
        spans, computed = plan.fix(snapshot, window)
        return RequestQuery(spans, scale), computed

    async def read_stored() -> tuple[list[Piece], bool]:
        return [] if query.finished else await _step(call, query.next_chunk, width), query.finished

    query, computed = await _step(call, begin, width)
    async with started_readers(registry, call, computed) as readers:
        channels = [*_stored_channels(query), *map(_computed_channel, readers)]
        channels.sort(key=lambda each: plan.rank(each.channel.name))
        merger = Merger([MergeInput(read_stored), *(MergeInput(each.pieces) for each in readers)])
        await send_merged(call, channels, merger, lambda: query.nbytes)


async def _awaited_window(call: ServerCall, message: pb.WindowRequest, plan: RequestPlan) -> Window:
    """Decode the window. If the request asks for it, wait a while for the window to fill."""
    hub, window = call.hub, decode_window(message)
    if message.wait > 0:
        if call.work_item:
            raise InvalidArgument("a request for a job cannot wait, since it might outlast that")
        with suppress(TimeoutError):
            await asyncio.wait_for(_until_filled(hub, plan.inputs, window), message.wait / SECOND)
    return window


async def _step(call: ServerCall, work: Callable[[Snapshot, float], T], width: int) -> T:
    """Run `work` on a snapshot in a reader thread, once the client's quota has room.

    `work` also gets the quota's scale for the size of replies. It may be queued for long, so the
    quota is checked again when its turn comes. `width` is how many channels it may touch.
    """
    quota, result = call.quota, None
    while result is None:
        await quota.room()
        result = await call.hub.read(
            lambda snapshot: work(snapshot, quota.scale) if quota.has_room else None, width
        )
    return result


async def _until_filled(hub: Hub, selection: Selection, window: Window) -> None:
    watcher, check = RingWatcher(selection), partial(is_filled, selection=selection, window=window)
    with hub.watching(watcher):
        while not await hub.read(check, hub.width(selection)):
            await watcher.changed.wait()
            watcher.changed.clear()


def _stored_channels(query: RequestQuery) -> list[pb.WindowChannel]:
    return [
        encode_window_channel(name, channel, truncated)
        for name, channel, truncated in query.channels
    ]


def _computed_channel(reader: ComputedReader) -> pb.WindowChannel:
    read = reader.spec.read
    message = encode_window_channel(read.channel, reader.channel, reader.truncated)
    message.start, message.end = read.start, read.end
    return message
