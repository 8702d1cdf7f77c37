"""The routes that list sources, channels and plugins, and that download a window of data."""

import re
from contextlib import aclosing
from typing import Annotated, Any
from urllib.parse import quote

from fastapi import APIRouter, Path, Query, Response

from rbnb.client.opening_messages import channel_listing, service_listing, source_listing
from rbnb.model.info import ChannelInfo, ServiceInfo, SourceInfo, fields_of
from rbnb.model.times import to_timeout
from rbnb.web.arguments import ListArguments, ReadArguments
from rbnb.web.downloads import MEDIA_TYPES, download
from rbnb.web.responses import ResponseParts, StreamedResponse, json_list
from rbnb.web.schemas import answers
from rbnb.web.web_client import Authenticated
from rbnb.wire.bus import decode_service_info
from rbnb.wire.messages import decode_channel_info, decode_source_info

router = APIRouter(prefix="/api")

_ROW = {
    "type": "object",
    "properties": {"time": {"type": "string", "format": "date-time"}},
    "required": ["time"],
    "additionalProperties": True,
}
_WINDOW: dict[int | str, dict[str, Any]] = {
    200: {
        "description": "JSON is a list of rows, each with its `time` and its channels' values.",
        "content": {kind.partition(";")[0]: {} for kind in MEDIA_TYPES.values()}
        | {"application/json": {"schema": {"type": "array", "items": _ROW}}},
        "headers": {
            "Rbnb-Truncated": {
                "description": "`true` if the ring has dropped samples from the window.",
                "schema": {"type": "boolean"},
            }
        },
    }
}


@router.get("/sources", responses=answers(list[SourceInfo]))
async def sources(client: Authenticated, given: Annotated[ListArguments, Query()]) -> Response:
    """The sources and their rings, as `rbnb ls --sources --json` prints them."""
    replies = client.replies("ListSources", source_listing(given.pattern))
    return json_list(replies, lambda reply: [fields_of(decode_source_info(reply))])


@router.get("/channels", responses=answers(list[ChannelInfo]))
async def channels(client: Authenticated, given: Annotated[ListArguments, Query()]) -> Response:
    """The channels, with their types, units and extents, as `rbnb ls --json` prints them."""
    replies = client.replies("ListChannels", channel_listing(given.pattern))
    return json_list(replies, lambda reply: [fields_of(decode_channel_info(reply))])


@router.get("/services", responses=answers(list[ServiceInfo]))
async def services(client: Authenticated, given: Annotated[ListArguments, Query()]) -> Response:
    """The plugins, with their options and their workers, as `rbnb services --json` prints them."""
    replies = client.replies("ListServices", service_listing(given.pattern))
    return json_list(replies, lambda reply: [fields_of(decode_service_info(reply))])


@router.get("/data", responses=_WINDOW)
async def read_several(client: Authenticated, given: Annotated[ReadArguments, Query()]) -> Response:
    """As `/api/data/{channel}`, with every name or pattern given as `channel`."""
    request = given.request()
    name = re.sub(r"[\W_]+", "-", request.patterns[0]).strip("-")[:60] or "rbnb"
    name += f"-and-{len(request.patterns) - 1}-more" * (len(request.patterns) > 1)
    parts = _named(download(client, request, given), f"{name}.{given.format}")
    return StreamedResponse(parts, to_timeout(given.timeout))


@router.get("/data/{channel:path}", responses=_WINDOW)
async def read(
    client: Authenticated,
    channel: Annotated[str, Path(description="A channel, as `source/name`, or a pattern.")],
    given: Annotated[ReadArguments, Query()],
) -> Response:
    """A window of time, or with `points` its overview. By default, the newest samples."""
    given.channel = [channel, *given.channel]
    return await read_several(client, given)


async def _named(parts: ResponseParts, name: str) -> ResponseParts:
    """Add the header that gives a download its file name."""
    how = "inline" if name.endswith(".json") else "attachment"
    plain = name.encode("ascii", "replace").decode().replace("?", "_")
    disposition = f"{how}; filename=\"{plain}\"; filename*=UTF-8''{quote(name)}"
    async with aclosing(parts):
        async for part in parts:
            yield part if isinstance(part, bytes) else {**part, "Content-Disposition": disposition}
