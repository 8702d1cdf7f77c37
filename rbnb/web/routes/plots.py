"""The page's own routes: a window as traces, and the same live. They are not public."""

from typing import Annotated

from fastapi import APIRouter, Query, Response, WebSocket
from pydantic import BaseModel, Field, ValidationError

from rbnb.client.channel_map import ChannelMap
from rbnb.client.opening_messages import monitoring
from rbnb.model.errors import InvalidArgument
from rbnb.model.times import FOREVER
from rbnb.web import traces
from rbnb.web.following import Following, Link
from rbnb.web.streaming import Parts, Streamed
from rbnb.web.trace_loading import TraceWindow, load_trace
from rbnb.web.visitors import Identified, Visitor

router = APIRouter(prefix="/page")

_MAX_LAG = 0.5
_LIGHT_BYTES = 1 << 20
_DESCRIPTION = ("dtype", "shape", "unit", "attributes")


class _Credit(BaseModel):
    """Asks for one message. The first names the channels."""

    channels: list[str] = []
    width: int = Field(ge=1, le=FOREVER)


@router.get("/about")
async def about(visitor: Identified) -> dict[str, int]:
    return {"grpc_port": visitor.reception.grpc_port}


@router.get("/trace")
async def trace(visitor: Identified, given: Annotated[TraceWindow, Query()]) -> Response:
    async def parts() -> Parts:
        loaded = await load_trace(visitor, given)
        yield {"Content-Type": "application/octet-stream"}
        if loaded:
            found = {key: getattr(loaded.channel, key) for key in _DESCRIPTION}
            yield traces.packed([loaded.trace], found=found)
        else:
            yield traces.packed([])

    return Streamed(parts(), visitor.reception)


@router.websocket("/live")
async def live(socket: WebSocket, visitor: Identified) -> None:
    link = Link(socket)

    async def credit() -> _Credit:
        try:
            return _Credit.model_validate_json(await link.heard())
        except ValidationError:
            raise InvalidArgument("that is not a message of this page") from None

    async def send() -> None:
        with visitor.counted():
            asked = await credit()
        async with Following(visitor, monitoring(asked.channels, _MAX_LAG), {}) as following:
            while True:
                await socket.send_bytes(await _news(visitor, await following.fetch(), asked.width))
                asked = await credit()

    await socket.accept()
    await link.run(send())


async def _news(visitor: Visitor, batches: list[ChannelMap], width: int) -> bytes:
    series = [each for batch in batches for each in batch.values()]

    def packed() -> bytes:
        cells = [traces.of_series(each, width) for each in series]
        return traces.packed(cells, skipped=any(batch.skipped != 0 for batch in batches))

    return await visitor.work(
        packed, light=sum(each.values.nbytes for each in series) <= _LIGHT_BYTES
    )
