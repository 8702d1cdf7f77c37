"""The Request call: a window of time, in bounded replies."""

import asyncio
from contextlib import suppress
from typing import Any

from rbnb.model.patterns import Selection
from rbnb.model.times import SECOND
from rbnb.model.window import Window
from rbnb.server.hub import Hub, Watcher
from rbnb.store.query import Query, is_filled
from rbnb.store.store import Snapshot
from rbnb.wire import rbnb_pb2 as pb
from rbnb.wire.blocks import encode_piece
from rbnb.wire.messages import decode_window, encode_channel

_REPLY_BYTES = 2 << 20
_CHANNELS_PER_REPLY = 500


async def request(hub: Hub, message: pb.WindowRequest, context: Any) -> None:
    selection, window = Selection(message.patterns), decode_window(message)
    if message.wait > 0:
        with suppress(TimeoutError):
            await asyncio.wait_for(_until_filled(hub, selection, window), message.wait / SECOND)

    def begin(snapshot: Snapshot) -> tuple[Query, list[pb.WindowReply]]:
        query = Query(snapshot, selection, window, 1)
        return query, _with_next_chunk(_headers(query), query, snapshot)

    query, replies = await hub.read(begin)
    while True:
        for reply in replies:
            await context.write(reply)
        if query.finished:
            return
        replies = await hub.read(lambda now: _with_next_chunk([pb.WindowReply()], query, now))


async def _until_filled(hub: Hub, selection: Selection, window: Window) -> None:
    watcher = Watcher(selection)
    with hub.watching(watcher):
        while not await hub.read(lambda snapshot: is_filled(snapshot, selection, window)):
            await watcher.changed.wait()
            watcher.changed.clear()


def _headers(query: Query) -> list[pb.WindowReply]:
    replies = [pb.WindowReply()]
    for name, channel, truncated in query.channels:
        if len(replies[-1].channels) == _CHANNELS_PER_REPLY:
            replies[-1].continues = True
            replies.append(pb.WindowReply())
        replies[-1].channels.add(channel=encode_channel(name, channel), truncated=truncated)
    return replies


def _with_next_chunk(
    replies: list[pb.WindowReply], query: Query, snapshot: Snapshot
) -> list[pb.WindowReply]:
    size = 0
    for piece in query.next_chunk(snapshot, 1):
        if size >= _REPLY_BYTES:
            replies[-1].continues = True
            replies.append(pb.WindowReply())
            size = 0
        encode_piece(*piece, replies[-1].pieces.add())
        size += piece.nbytes
    return replies
