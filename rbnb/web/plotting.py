"""The page's own routes: a window as traces, and the same live. They are not public."""

from collections import deque
from contextlib import aclosing
from functools import partial
from typing import Annotated

import numpy as np
from fastapi import APIRouter, Query, Response, WebSocket
from pydantic import BaseModel, Field, ValidationError

from rbnb.client.channel_map import ChannelMap
from rbnb.client.openings import monitoring
from rbnb.model.errors import InvalidArgument, NotFound
from rbnb.model.overview import parts_of
from rbnb.model.series import Series, channel_of, timing_of
from rbnb.model.times import FOREVER, MAX_TIME, MIN_TIME
from rbnb.model.timing import Timing
from rbnb.web import traces
from rbnb.web.arguments import Arguments
from rbnb.web.following import Following, Link
from rbnb.web.streaming import Parts, Streamed
from rbnb.web.traces import Trace
from rbnb.web.visitors import Identified, Visitor
from rbnb.wire import rbnb_pb2 as pb

router = APIRouter(prefix="/page")

_MAX_LAG = 0.5
_LIGHT_BYTES = 1 << 20
_SAMPLES_PER_POINT = 2  # up to so many are drawn as samples
_MAX_SAMPLE_BYTES = 8 << 20

Nanoseconds = Annotated[int, Field(ge=MIN_TIME, le=MAX_TIME)]


class _Window(Arguments):
    channel: str
    start: Nanoseconds
    end: Nanoseconds
    points: int = Field(ge=1, le=10_000)


class _Credit(BaseModel):
    """Asks for one message. The first names the channels."""

    channels: list[str] = []
    width: int = Field(ge=1, le=FOREVER)


@router.get("/about")
async def about(visitor: Identified) -> dict[str, int]:
    return {"grpc_port": visitor.reception.grpc_port}


@router.get("/trace")
async def trace(visitor: Identified, given: Annotated[_Window, Query()]) -> Response:
    async def parts() -> Parts:
        found = await _trace(visitor, given)
        yield {"Content-Type": "application/octet-stream"}
        yield traces.packed(found)

    return Streamed(parts(), visitor.reception.log)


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
                batches = list(await following.fetch())
                work = partial(_news, batches, asked.width)
                heavy = (
                    sum(each.values.nbytes for b in batches for each in b.values()) > _LIGHT_BYTES
                )
                await socket.send_bytes(await visitor.in_thread(work) if heavy else work())
                del batches, work
                asked = await credit()

    await socket.accept()
    await link.run(send())


def _news(batches: list[ChannelMap], width: int) -> bytes:
    cells = [traces.of_series(each, width) for batch in batches for each in batch.values()]
    return traces.packed(cells, skipped=any(batch.skipped != 0 for batch in batches))


async def _trace(visitor: Visitor, given: _Window) -> list[Trace]:
    """Samples if they are few, or else buckets. Nothing for a channel that does not exist yet."""
    window = pb.WindowRequest(
        patterns=[given.channel], reference="REFERENCE_ABSOLUTE", start=given.start, end=given.end
    )
    try:
        overviews = await visitor.overviews(pb.OverviewRequest(window=window, points=given.points))
    except NotFound:
        return []
    if len(overviews) != 1:
        raise InvalidArgument(f"channel {given.channel!r} is not the name of one channel")
    buckets, channel = traces.of_overview(overviews[0]), parts_of(overviews[0])[0]
    if channel.dtype == "text":
        return [buckets._replace(events=await _newest_events(visitor, window, buckets))]
    most = given.points * (1 if traces.is_waterfall(channel) else _SAMPLES_PER_POINT)
    if channel.dtype == "blob" or buckets.arrays["count"].sum() > most:
        return [buckets]
    # With a sample beyond each edge, so that a line runs through the window however close it is.
    before, after = (
        pb.WindowRequest(patterns=window.patterns, reference=reference, start=start)
        for reference, start in (
            ("REFERENCE_PREVIOUS", given.start),
            ("REFERENCE_NEXT", given.end - 1),
        )
    )
    samples = await _samples(visitor, [before, window, after], most + 2)
    return [buckets if samples is None else traces.of_series(samples)]


async def _samples(visitor: Visitor, requests: list[pb.WindowRequest], most: int) -> Series | None:
    """None if there are too many after all: an overview does not count NaN."""
    parts: list[Series] = []
    for request in requests:
        async with aclosing(visitor.chunks(request)) as chunks:
            async for chunk in chunks:
                parts += chunk.values()
                nbytes = sum(each.values.nbytes for each in parts)
                if sum(map(len, parts)) > most or nbytes > _MAX_SAMPLE_BYTES:
                    return None
    timing, values = Timing.join(map(timing_of, parts)), [each.values for each in parts]
    return Series(parts[0].name, channel_of(parts[0]), timing, np.concatenate(values))


async def _newest_events(
    visitor: Visitor, window: pb.WindowRequest, buckets: Trace
) -> list[tuple[str, str]]:
    from_the_end = buckets.arrays["count"][::-1].cumsum()
    if (enough := from_the_end.searchsorted(traces.MAX_EVENTS)) < len(from_the_end):
        window.start = max(window.start, int(buckets.first[-1 - enough]))
    events = deque[tuple[str, str]](maxlen=traces.MAX_EVENTS)
    async with aclosing(visitor.chunks(window)) as chunks:
        async for chunk in chunks:
            events += traces.events_of(chunk[buckets.name])
    return list(events)
