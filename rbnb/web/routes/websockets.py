"""The WebSocket routes, which stream a Subscribe or Monitor call as messages of JSON rows."""

import json
from collections.abc import Iterator
from contextlib import aclosing
from typing import Annotated

from fastapi import APIRouter, Query, WebSocket

from rbnb.client.channel_map import ChannelMap
from rbnb.client.opening_messages import monitoring, subscription
from rbnb.formats.table_writers.json_writer import json_rows
from rbnb.model.errors import InvalidArgument
from rbnb.web.arguments import MonitorArguments, SubscribeArguments
from rbnb.web.downloads import CELLS_AT_ONCE, check_width, texts_of
from rbnb.web.streams import LocalStream, WebSocketSession
from rbnb.web.web_client import CHUNK_SCALE, Authenticated, WebClient

router = APIRouter(prefix="/api")


@router.websocket("/subscribe")
async def subscribe(
    socket: WebSocket, client: Authenticated, given: Annotated[SubscribeArguments, Query()]
) -> None:
    request, places = subscription(given.channel, given.start, given.last, given.after)
    async with LocalStream(client, request, places, CHUNK_SCALE) as stream:
        await _relay(socket, client, stream, paced=False)


@router.websocket("/monitor")
async def monitor(
    socket: WebSocket, client: Authenticated, given: Annotated[MonitorArguments, Query()]
) -> None:
    request = monitoring(given.channel, given.max_lag)
    async with LocalStream(client, request, {}, CHUNK_SCALE) as stream:
        await _relay(socket, client, stream, given.paced)


@router.get("/subscribe", include_in_schema=False)
@router.get("/monitor", include_in_schema=False)
async def not_upgraded() -> None:
    raise InvalidArgument("this route is a WebSocket: open it with ws:// or wss://")


async def _relay(socket: WebSocket, client: WebClient, stream: LocalStream, paced: bool) -> None:
    """Send the stream's batches to the socket. If `paced`, the client asks for each message.

    The handshake is completed only once the stream has started, so that a refusal has its HTTP
    status.
    """
    first, session = await stream.fetch(), WebSocketSession(socket)
    resumable = not stream.is_monitor

    async def send() -> None:
        position = stream.position if resumable else None
        start = {"rows": [], "position": position, "truncated": stream.decoder.truncated}
        await socket.send_text(json.dumps(start))
        batches, asked = first, False
        while True:
            for batch in batches:
                check_width(batch)
                # A position names every ring, so it is sent only with a reply's last batch.
                position = stream.position if resumable and batch is batches[-1] else None
                async with aclosing(texts_of(client, _messages(batch, position), batch)) as texts:
                    async for text in texts:
                        if paced and not asked:
                            await session.next_message()
                        asked = False
                        await socket.send_text(text)
            if paced and not asked:  # before the fetch, so that what it gets is fresh
                await session.next_message()
                asked = True
            batches = await stream.fetch()

    await socket.accept()
    await session.run(send())


def _messages(batch: ChannelMap, position: str | None) -> Iterator[str]:
    """Encode a batch as messages, of which a large batch takes several.

    Only the last message has the position, since resuming from there skips the whole batch.
    """
    parts, skipped = json_rows(batch, CELLS_AT_ONCE), batch.skipped
    rows = next(parts, None)
    while rows is not None:
        later = next(parts, None)
        head = {
            "source": batch.source,
            "skipped": skipped,
            "late": batch.late,
            "backfill": batch.backfill,
            "position": None if later else position,
        }
        yield f'{json.dumps(head)[:-1]}, "rows": [{rows}]}}'
        rows, skipped = later, 0
