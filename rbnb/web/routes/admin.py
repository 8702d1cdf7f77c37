"""The routes of an administrator: the status, the operations on rings, and the corrections.

A change takes its arguments as a JSON object, so that a user's text needs no escaping for a URL.
"""

from contextlib import ExitStack
from typing import Annotated, Any, TypeVar

from fastapi import APIRouter, Path, Query, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from pydantic import BaseModel, ConfigDict, Field, ValidationError, WithJsonSchema
from starlette.convertors import PathConvertor, register_url_convertor

from rbnb.client import admin_requests
from rbnb.model.errors import InvalidArgument
from rbnb.model.info import HiddenSpan, ResizePreview, SourceInfo, fields_of
from rbnb.model.status import Status
from rbnb.model.time_arguments import moment
from rbnb.web.arguments import Arguments, ListArguments, NoArguments
from rbnb.web.request_body import MAX_TIME_LENGTH, parse_json, read_body
from rbnb.web.responses import json_list
from rbnb.web.schemas import answers
from rbnb.web.web_client import Authenticated, WebClient
from rbnb.wire import rbnb_pb2 as pb
from rbnb.wire.admin import decode_hidden_span, decode_resize_preview, decode_status
from rbnb.wire.links import replies_of
from rbnb.wire.messages import decode_source_info


class _NameConvertor(PathConvertor):
    """Takes the rest of a path. The usual one would drop a last line end, and so alter a name."""

    regex = "(?s:.*)"


register_url_convertor("name", _NameConvertor())
router = APIRouter(prefix="/api")

# These bodies are small enough to parse on the event loop.
_MAX_BODY_BYTES = 256 << 10
_TIME_FIELDS = {"since", "start", "end"}

_SourcePath = Annotated[str, Path(description="A source's name.")]
# `admin_requests` checks the values of these types, and its errors say what each may be.
_Limit = Annotated[Any, WithJsonSchema({"type": ["number", "string", "null"]})]
_Time = Annotated[Any, WithJsonSchema({"type": ["string", "number", "null"]})]
_A_TIME = "ISO 8601 with a zone, or seconds since 1970"


class JsonBody(BaseModel):
    """The base of each route's body. It converts no value, and refuses a misspelt key."""

    model_config = ConfigDict(extra="forbid", strict=True)


class ResizeBody(JsonBody):
    """The limits to set. The others stay as they are."""

    cache: _Limit = Field(None, description="Frames to keep in memory.")
    archive: _Limit = Field(None, description="Frames to keep on disk, or `all`.")
    max_bytes: _Limit = Field(None, description="Bytes of samples, such as `20GB`, or `inf`.")
    max_age: _Limit = Field(None, description="Seconds, text such as `24h`, or `inf`.")


class RenameBody(JsonBody):
    """Two sources, or the full names of two channels of one source."""

    old: str
    new: str


class DescribeBody(JsonBody):
    """The metadata to set. The rest stays as it is."""

    unit: str | None = None
    description: str | None = None
    mime: str | None = None
    attributes: dict[str, Any] | None = Field(None, description="Other keys stay.")
    since: _Time = Field(None, description=f"Only for the samples from this time on: {_A_TIME}.")


class HideBody(JsonBody):
    """The samples to hide."""

    channels: str | list[str] = Field(description="Names or patterns, all of one source.")
    start: _Time = Field(description=f"The first moment: {_A_TIME}, or null for no bound.")
    end: _Time = Field(description="The moment after the last, or null for no bound.")
    reason: str = ""


class MatchedChannels(BaseModel):
    channels: list[str] = Field(description="The full names of those that matched.")


class ResizeArguments(Arguments):
    preview: bool = Field(False, description="Change nothing, and say what would be dropped.")


_Body = TypeVar("_Body", bound=JsonBody)


def _taking(kind: type[JsonBody]) -> dict[str, Any]:
    """Declare a route's body for OpenAPI. FastAPI's own way would read it with no limit."""
    content = {"application/json": {"schema": kind.model_json_schema()}}
    return {"requestBody": {"required": True, "content": content}}


@router.get("/status", responses=answers(Status))
async def status(client: Authenticated, given: NoArguments) -> Response:
    """The disk, the rings, the clients and the problems, as `rbnb status --json` prints them."""
    reply = await _call(client, "GetStatus", pb.StatusRequest())
    return await client.work(lambda: JSONResponse(fields_of(decode_status(reply))))


@router.patch(
    "/sources/{source:name}",
    responses=answers(SourceInfo | ResizePreview),
    openapi_extra=_taking(ResizeBody),
)
async def resize(
    client: Authenticated,
    request: Request,
    source: _SourcePath,
    given: Annotated[ResizeArguments, Query()],
) -> Response:
    """Set a ring's limits, and drop what no longer fits. The answer describes the ring."""
    body = await _parsed(client, request, ResizeBody)
    change = admin_requests.resizing(source, body.cache, body.archive, body.max_bytes, body.max_age)
    if given.preview:
        preview = await _call(client, "PreviewResize", change)
        return JSONResponse(fields_of(decode_resize_preview(preview)))
    return JSONResponse(fields_of(decode_source_info(await _call(client, "ResizeRing", change))))


@router.post("/sources/{source:name}/clear", status_code=204)
async def clear(client: Authenticated, source: _SourcePath, given: NoArguments) -> None:
    """Drop all of a ring's frames. Its limits and its channels stay."""
    await _call(client, "ClearRing", pb.ClearRingRequest(source=admin_requests.ring_name(source)))


@router.delete("/sources/{source:name}", status_code=204)
async def delete(client: Authenticated, source: _SourcePath, given: NoArguments) -> None:
    """Remove a ring, with its frames and its channels. A ring with a writer is refused."""
    await _call(client, "DeleteRing", pb.DeleteRingRequest(source=admin_requests.ring_name(source)))


@router.post("/rename", status_code=204, openapi_extra=_taking(RenameBody))
async def rename(client: Authenticated, request: Request, given: NoArguments) -> None:
    """Rename a source, or a channel within its source. The new name must be free."""
    body = await _parsed(client, request, RenameBody)
    await _call(client, *admin_requests.renaming(body.old, body.new))


@router.patch("/channels/{channel:name}", openapi_extra=_taking(DescribeBody))
async def describe(
    client: Authenticated,
    request: Request,
    channel: Annotated[str, Path(description="A channel, a pattern within a source, or a source.")],
    given: NoArguments,
) -> MatchedChannels:
    """Correct the metadata of channels, for all their samples or from a time on."""
    body = await _parsed(client, request, DescribeBody)
    change = admin_requests.describing(
        channel, body.unit, body.description, body.mime, body.attributes, body.since
    )
    return MatchedChannels(
        channels=list((await _call(client, "DescribeChannels", change)).channels)
    )


@router.delete("/channels/{channel:name}", status_code=204)
async def drop(
    client: Authenticated,
    channel: Annotated[str, Path(description="A channel's exact name, as `source/name`.")],
    given: NoArguments,
) -> None:
    """Remove a channel with all its samples, for good."""
    await _call(client, "DropChannel", admin_requests.dropping(channel))


@router.get("/hidden", responses=answers(list[HiddenSpan]))
async def hidden(client: Authenticated, given: Annotated[ListArguments, Query()]) -> Response:
    """The spans that hide any matching channel, as `rbnb channel hidden --json` prints them."""
    replies = client.replies("ListHidden", admin_requests.span_listing(given.pattern))
    return json_list(replies, lambda reply: [fields_of(decode_hidden_span(reply))])


@router.post(
    "/hidden", status_code=201, responses=answers(HiddenSpan, 201), openapi_extra=_taking(HideBody)
)
async def hide(client: Authenticated, request: Request, given: NoArguments) -> Response:
    """Leave what some channels now hold from `start` up to `end` out of every window."""
    body = await _parsed(client, request, HideBody)
    change = admin_requests.hiding(body.channels, body.start, body.end, body.reason)
    return JSONResponse(fields_of(decode_hidden_span(await _call(client, "Hide", change))), 201)


@router.delete("/hidden/{id}", responses=answers(HiddenSpan))
async def unhide(client: Authenticated, id: str, given: NoArguments) -> Response:
    """Undo a hidden span. The answer is that span."""
    found = await replies_of(client, "ListHidden", admin_requests.span_search(id))
    span = await _call(client, "Unhide", admin_requests.unhiding(id, found))
    return JSONResponse(fields_of(decode_hidden_span(span)))


async def _call(client: WebClient, method: str, request: Any) -> Any:
    [reply] = await replies_of(client, method, request)
    return reply


async def _parsed(client: WebClient, request: Request, kind: type[_Body]) -> _Body:
    """Read the body as a JSON object with the keys of `kind`."""
    with client.holding_call_slot(), ExitStack() as held:
        text = await read_body(client, request, held, _MAX_BODY_BYTES)
    if not isinstance(content := parse_json(text), dict):
        raise InvalidArgument(f"the body must be an object with {', '.join(kind.model_fields)}")
    for name in content.keys() & _TIME_FIELDS:
        if isinstance(content[name], float):  # parsed again, since a float loses nanoseconds
            content[name] = parse_json(text, parse_float=str)[name]
        if isinstance(content[name], str):
            if len(content[name]) > MAX_TIME_LENGTH:
                raise InvalidArgument(f"{name}: a time can have {MAX_TIME_LENGTH} characters")
            content[name] = moment(content[name])
    try:
        return kind.model_validate(content)
    except ValidationError as error:
        faults = [each | {"loc": ("body", *(each["loc"] or ["a key"]))} for each in error.errors()]
        raise RequestValidationError(faults) from None
