"""The Request and Overview calls: a window of time, in bounded replies."""

import asyncio
import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from itertools import groupby
from typing import TypeVar

from rbnb.model.errors import InvalidArgument
from rbnb.model.overview import Overview, to_points
from rbnb.model.patterns import Selection
from rbnb.model.times import SECOND
from rbnb.model.window import Window
from rbnb.server.bus.computed_overview import overview_of
from rbnb.server.bus.computed_reader import Reader, readers_of
from rbnb.server.bus.merger import Merger, Strand
from rbnb.server.bus.registry import Board
from rbnb.server.bus.request_plan import Computed, Plan
from rbnb.server.hub import Hub, Watcher
from rbnb.server.rpc.call import Call
from rbnb.store.query.overview import OverviewQuery
from rbnb.store.query.request import Query, is_filled
from rbnb.store.query.span_reader import Piece
from rbnb.store.store import Snapshot
from rbnb.wire import rbnb_pb2 as pb
from rbnb.wire.blocks import encode_piece
from rbnb.wire.messages import decode_window, encode_channel
from rbnb.wire.overviews import encode_overviews
from rbnb.wire.zero_copy import Parts, field

T = TypeVar("T")

_REPLY_BYTES = 2 << 20
_CHANNELS_PER_REPLY = 500
_CONTINUES = pb.WindowReply(continues=True).SerializeToString()


async def request(
    board: Board, call: Call, message: pb.WindowRequest, selection: Selection
) -> None:
    plan = Plan(board, call.hub, selection)
    window, width = await _awaited_window(call, message, plan), call.hub.width(plan.inputs)
    if plan.computes:
        return await _request_computed(board, call, plan, window, width)

    def begin(snapshot: Snapshot, scale: float) -> tuple[Query, list[bytes]]:
        query = Query(plan.fix(snapshot, window)[0], scale)
        return query, _with_next_chunk(_headers(_stored_channels(query)), query, snapshot, scale)

    query, replies = await _step(call, begin, width)
    while True:
        with call.pace.holding(query.nbytes + query.chunk_bytes):
            while replies:
                await call.send(replies.pop(0))
        if query.finished:
            return
        more = partial(_with_next_chunk, [[]], query)
        replies = await _step(call, more, len(query.channels))


async def overview(
    board: Board, call: Call, message: pb.OverviewRequest, selection: Selection
) -> None:
    hub, points, plan = call.hub, to_points(message.points), Plan(board, call.hub, selection)
    window, width = await _awaited_window(call, message.window, plan), hub.width(plan.inputs)

    def begin(
        snapshot: Snapshot, scale: float
    ) -> tuple[OverviewQuery, list[Overview], list[Computed]]:
        spans, computed = plan.fix(snapshot, window)
        query = OverviewQuery(spans, points, [each.reach for each in computed])
        return query, query.next_overviews(snapshot, scale), computed

    async def send(done: list[Overview]) -> None:
        with call.pace.holding(query.nbytes + sum(4 * each.count.nbytes for each in done)):
            for reply in encode_overviews(done):
                await call.send(reply)

    async def send_computed(before: float) -> None:
        while readers and plan.rank(readers[0].wanted.name) < before:
            reach = readers[0].wanted.reach
            grid = query.grids[reach.ends] if reach else None
            await send([await overview_of(hub, readers.pop(0), points, grid)])

    query, done, computed = await _step(call, begin, width)
    async with readers_of(board, call, computed) as readers:
        readers.sort(key=lambda reader: plan.rank(reader.wanted.name))
        while True:
            for rank, some in groupby(done, lambda overview: plan.rank(overview.name)):
                await send_computed(before=rank)
                await send([*some])
            done.clear()
            if query.finished:
                return await send_computed(before=math.inf)
            done = await _step(call, query.next_overviews, width)


async def _request_computed(
    board: Board, call: Call, plan: Plan, window: Window, width: int
) -> None:
    def begin(snapshot: Snapshot, scale: float) -> tuple[Query, list[Computed]]:
        spans, computed = plan.fix(snapshot, window)
        return Query(spans, scale), computed

    async def read_stored() -> tuple[list[Piece], bool]:
        return [] if query.finished else await _step(call, query.next_chunk, width), query.finished

    query, computed = await _step(call, begin, width)
    async with readers_of(board, call, computed) as readers:
        channels = [*_stored_channels(query), *map(_computed_channel, readers)]
        channels.sort(key=lambda each: plan.rank(each.channel.name))
        merger = Merger([Strand(read_stored), *map(Strand.of, readers)])
        await send_merged(call, channels, merger, lambda: query.nbytes)


async def send_merged(
    call: Call, channels: list[pb.WindowChannel], merger: Merger, ahead: Callable[[], int] = int
) -> None:
    """`ahead` tells the size of what else has been read for it."""
    replies = _headers(channels)
    while True:
        await call.pace.room()
        chunk = await merger.next_chunk()
        with call.pace.holding(ahead() + merger.nbytes + sum(each.nbytes for each in chunk)):
            for reply in _with_chunk(replies, chunk):
                await call.send(reply)
        if merger.finished:
            return
        replies = [[]]


async def _awaited_window(call: Call, message: pb.WindowRequest, plan: Plan) -> Window:
    hub, window = call.hub, decode_window(message)
    if message.wait > 0 and call.job:
        raise InvalidArgument("a request for a job cannot wait, since it might outlast that")
    if message.wait > 0:
        with suppress(TimeoutError):
            await asyncio.wait_for(_until_filled(hub, plan.inputs, window), message.wait / SECOND)
    return window


async def _step(call: Call, work: Callable[[Snapshot, float], T], width: int) -> T:
    pace, result = call.pace, None
    while result is None:
        await pace.room()
        result = await call.hub.read(
            lambda snapshot: work(snapshot, pace.scale) if pace.has_room else None, width
        )
    return result


async def _until_filled(hub: Hub, selection: Selection, window: Window) -> None:
    watcher = Watcher(selection)
    with hub.watching(watcher):
        while not await hub.read(
            lambda snapshot: is_filled(snapshot, selection, window), hub.width(selection)
        ):
            await watcher.changed.wait()
            watcher.changed.clear()


def _stored_channels(query: Query) -> Iterator[pb.WindowChannel]:
    for name, channel, truncated in query.channels:
        yield pb.WindowChannel(channel=encode_channel(name, channel), truncated=truncated)


def _computed_channel(reader: Reader) -> pb.WindowChannel:
    read = reader.wanted.read
    channel = encode_channel(read.channel, reader.channel)
    return pb.WindowChannel(
        channel=channel, truncated=reader.truncated, start=read.start, end=read.end
    )


def _headers(channels: Iterable[pb.WindowChannel]) -> list[Parts]:
    replies = [pb.WindowReply()]
    for channel in channels:
        if len(replies[-1].channels) == _CHANNELS_PER_REPLY:
            replies.append(pb.WindowReply())
        replies[-1].channels.append(channel)
    return [[reply.SerializeToString()] for reply in replies]


def _with_next_chunk(
    replies: list[Parts], query: Query, snapshot: Snapshot, scale: float
) -> list[bytes]:
    return _with_chunk(replies, query.next_chunk(snapshot, scale))


def _with_chunk(replies: list[Parts], chunk: list[Piece]) -> list[bytes]:
    size, (*full, last) = 0, replies
    for piece in chunk:
        if size >= _REPLY_BYTES:
            full, last, size = [*full, last], [], 0
        last += field(pb.WindowReply.PIECES_FIELD_NUMBER, *encode_piece(*piece))
        size += piece.nbytes
    return [*(b"".join([*parts, _CONTINUES]) for parts in full), b"".join(last)]
