"""The routes that give the plot page its traces, for a window or live. They are not public."""

from typing import Annotated

from fastapi import APIRouter, Query, Response, WebSocket
from pydantic import BaseModel, Field, ValidationError

from rbnb.client.opening_messages import monitoring
from rbnb.model.errors import InvalidArgument
from rbnb.model.info import fields_of
from rbnb.model.times import FOREVER
from rbnb.web import traces
from rbnb.web.arguments import Arguments
from rbnb.web.fates import fate_of
from rbnb.web.responses import ResponseParts, StreamedResponse
from rbnb.web.streams import LocalStream, WebSocketSession
from rbnb.web.trace_loader import TraceWindow, load_trace
from rbnb.web.web_client import Authenticated, WebClient
from rbnb.wire import rbnb_pb2 as pb
from rbnb.wire.messages import decode_channel_info, encode_channel

router = APIRouter(prefix="/page")

_MAX_LAG = 0.5  # seconds after which a live plot skips frames
_MAX_CHANNELS = 64  # in one view
_LIGHT_BYTES = 1 << 20  # up to this size, samples are reduced on the event loop
_DESCRIPTION = ("dtype", "shape", "unit", "attributes", "history")  # the fields for the page


class _Credit(BaseModel):
    """The page's request for one more message. The first one names the channels."""

    channels: list[str] = []
    width: int = Field(ge=1, le=FOREVER)  # of a cell, in nanoseconds


class _Missing(Arguments):
    channel: list[str] = Field(max_length=_MAX_CHANNELS)


@router.get("/fates")
async def fates(client: Authenticated, given: Annotated[_Missing, Query()]) -> list[str | None]:
    """For each of these channels that are not listed, give what `fate_of` finds."""
    rings = client.app_state.service.hub.rings
    return [fate_of(name, rings, client.caller) for name in given.channel]


@router.get("/about")
async def about(client: Authenticated) -> dict[str, int]:
    return {"grpc_port": client.app_state.grpc_port}


@router.get("/trace")
async def trace(client: Authenticated, given: Annotated[TraceWindow, Query()]) -> Response:
    """Send one channel's window as a packed trace, with the channel's description."""

    async def parts() -> ResponseParts:
        loaded = await load_trace(client, given)
        yield {"Content-Type": "application/octet-stream"}
        if loaded:
            info = pb.ChannelInfo(channel=encode_channel(given.channel, loaded.channel))
            listed = fields_of(decode_channel_info(info))
            found = {key: listed[key] for key in _DESCRIPTION}
            yield traces.packed([loaded.trace], found=found)
        else:
            yield traces.packed([])

    return StreamedResponse(parts())


@router.websocket("/live")
async def live(socket: WebSocket, client: Authenticated) -> None:
    """Monitor the page's channels, and send their new cells each time that the page asks."""
    session = WebSocketSession(socket)

    async def credit() -> _Credit:
        try:
            return _Credit.model_validate_json(await session.next_message())
        except ValidationError:
            raise InvalidArgument("that is not a message of this page") from None

    async def send() -> None:
        with client.holding_call_slot():
            asked = await credit()
        async with LocalStream(client, monitoring(asked.channels, _MAX_LAG), {}) as stream:
            while True:
                await socket.send_bytes(await _live_message(client, stream, asked.width))
                asked = await credit()

    await socket.accept()
    await session.run(send())


async def _live_message(client: WebClient, stream: LocalStream, width: int) -> bytes:
    """Fetch a monitor's next batches, and pack them as traces with cells of this width."""
    batches = await stream.fetch()
    series = [each for batch in batches for each in batch.values()]

    def packed() -> bytes:
        cells = [traces.of_series(each, width) for each in series]
        skipped = any(batch.skipped != 0 for batch in batches)
        return traces.packed(cells, skipped=skipped, late=any(batch.late for batch in batches))

    nbytes = sum(each.values.nbytes for each in series)
    return await client.work(packed, light=nbytes <= _LIGHT_BYTES)
