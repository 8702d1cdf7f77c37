"""The Request and Overview calls: a window of time, in bounded replies."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import TypeVar

from rbnb.model.overview import Overview, to_points
from rbnb.model.patterns import Selection
from rbnb.model.times import SECOND
from rbnb.model.window import Window
from rbnb.server.call import Call
from rbnb.server.hub import Hub, Watcher
from rbnb.store.overview_query import OverviewQuery
from rbnb.store.query import Query, is_filled
from rbnb.store.store import Snapshot
from rbnb.wire import rbnb_pb2 as pb
from rbnb.wire.blocks import encode_piece
from rbnb.wire.bulk import Parts, field
from rbnb.wire.messages import decode_window, encode_channel
from rbnb.wire.overviews import encode_overviews

T = TypeVar("T")

_REPLY_BYTES = 2 << 20
_CHANNELS_PER_REPLY = 500
_CONTINUES = pb.WindowReply(continues=True).SerializeToString()


async def request(call: Call, message: pb.WindowRequest, selection: Selection) -> None:
    hub, window = call.hub, await _awaited_window(call.hub, message, selection)

    def begin(snapshot: Snapshot, scale: float) -> tuple[Query, list[bytes]]:
        query = Query(snapshot, selection, window, scale)
        return query, _with_next_chunk(_headers(query), query, snapshot, scale)

    query, replies = await _step(call, begin, hub.width(selection))
    while True:
        with call.pace.holding(query.nbytes + query.chunk_bytes):
            while replies:
                await call.send(replies.pop(0))
        if query.finished:
            return
        more = partial(_with_next_chunk, [[]], query)
        replies = await _step(call, more, len(query.channels))


async def overview(call: Call, message: pb.OverviewRequest, selection: Selection) -> None:
    hub, points = call.hub, to_points(message.points)
    window, width = await _awaited_window(hub, message.window, selection), hub.width(selection)

    def advance(
        query: OverviewQuery | None, snapshot: Snapshot, scale: float
    ) -> tuple[OverviewQuery, list[Overview]]:
        query = query or OverviewQuery(snapshot, selection, window, points)
        return query, query.next_overviews(snapshot, scale)

    query: OverviewQuery | None = None
    while query is None or not query.finished:
        query, done = await _step(call, partial(advance, query), width)
        with call.pace.holding(query.nbytes + sum(4 * each.count.nbytes for each in done)):
            for reply in encode_overviews(done):
                await call.send(reply)
        del done


async def _awaited_window(hub: Hub, message: pb.WindowRequest, selection: Selection) -> Window:
    window = decode_window(message)
    if message.wait > 0:
        with suppress(TimeoutError):
            await asyncio.wait_for(_until_filled(hub, selection, window), message.wait / SECOND)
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


def _headers(query: Query) -> list[Parts]:
    replies = [pb.WindowReply()]
    for name, channel, truncated in query.channels:
        if len(replies[-1].channels) == _CHANNELS_PER_REPLY:
            replies.append(pb.WindowReply())
        replies[-1].channels.add(channel=encode_channel(name, channel), truncated=truncated)
    return [[reply.SerializeToString()] for reply in replies]


def _with_next_chunk(
    replies: list[Parts], query: Query, snapshot: Snapshot, scale: float
) -> list[bytes]:
    size, (*full, last) = 0, replies
    for piece in query.next_chunk(snapshot, scale):
        if size >= _REPLY_BYTES:
            full, last, size = [*full, last], [], 0
        last += field(pb.WindowReply.PIECES_FIELD_NUMBER, *encode_piece(*piece))
        size += piece.nbytes
    return [*(b"".join([*parts, _CONTINUES]) for parts in full), b"".join(last)]
