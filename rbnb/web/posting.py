"""The route that writes. A request is a whole session of a source: open, one append, close."""

import asyncio
import secrets
from contextlib import ExitStack
from functools import partial
from typing import Annotated, Any

from fastapi import APIRouter, Path, Query, Request
from pydantic import BaseModel, Field
from starlette.requests import ClientDisconnect

from rbnb.model.errors import InvalidArgument, SourceBusy
from rbnb.model.limits import format_size
from rbnb.model.names import writable_source_name
from rbnb.server.call import MAX_FIRST_BYTES
from rbnb.server.local import LocalCall
from rbnb.server.traffic import SLOT_BYTES
from rbnb.web.arguments import Writing
from rbnb.web.errors import TooLarge
from rbnb.web.json_frames import to_append
from rbnb.web.visitors import Identified, Visitor
from rbnb.wire import rbnb_pb2 as pb
from rbnb.wire.messages import encode_limits

router = APIRouter(prefix="/api")

MAX_BODY_BYTES = MAX_FIRST_BYTES
_LIGHT_BYTES = 4 << 10

_FRAME = {
    "type": "object",
    "description": "Channel names to their values: numbers, bools, text or arrays of numbers.",
    "properties": {
        "time": {
            "type": ["string", "number"],
            "description": "ISO 8601 with a zone, or seconds since 1970. By default, now.",
        }
    },
    "additionalProperties": True,
    "examples": [{"temp": 21.5, "door": "open"}],
}
_FRAMES = {"oneOf": [_FRAME, {"type": "array", "items": _FRAME}]}
_BODY = {"requestBody": {"required": True, "content": {"application/json": {"schema": _FRAMES}}}}


class Stored(BaseModel):
    frames: int = Field(description="How many were stored.")
    warnings: list[str]


@router.post("/data/{source:path}", openapi_extra=_BODY)
async def write(
    visitor: Identified,
    request: Request,
    source: Annotated[str, Path(description="Its ring is created if need be.")],
    given: Annotated[Writing, Query()],
) -> Stored:
    """Store a frame or a list of them, all or none. It answers once they are acknowledged."""
    source = visitor.caller.require("write", writable_source_name(source))
    opening = pb.Open(
        source=source, session=secrets.token_hex(16), limits=encode_limits(given.wish()), wait=0
    )
    with ExitStack() as counted:
        body = await _body(visitor, request, counted)
        async with visitor.reception.turns.setdefault(source, asyncio.Lock()):
            try:
                return await _store(visitor, opening, body, given.allow_future)
            except SourceBusy as error:  # its advice is for Python
                raise SourceBusy(str(error).partition(": close")[0]) from None


async def _body(visitor: Visitor, request: Request, counted: ExitStack) -> bytes:
    too_large = TooLarge(f"a body can have {format_size(MAX_BODY_BYTES)}: send it in parts")
    if int(request.headers.get("content-length", 0)) > MAX_BODY_BYTES:
        raise too_large
    body, allowed = bytearray(), SLOT_BYTES
    counted.enter_context(visitor.counted())
    try:
        async for part in request.stream():
            body += part
            if len(body) > MAX_BODY_BYTES:
                raise too_large
            while len(body) > allowed:
                counted.enter_context(visitor.counted())
                allowed += SLOT_BYTES
    except ClientDisconnect:
        raise InvalidArgument("the body was cut off") from None
    return bytes(body)


async def _store(visitor: Visitor, opening: pb.Open, body: bytes, allow_future: bool) -> Stored:
    async def framed(opened: pb.Opened | None) -> Any:
        work = partial(to_append, body, opening.source, opened, allow_future)
        return work() if len(body) <= _LIGHT_BYTES else await visitor.in_thread(work)

    if opening.source not in visitor.service.hub.rings:
        await framed(None)  # so that a bad body leaves no empty ring behind
    async with LocalCall(visitor, "Write", pb.WriteRequest(open=opening)) as call:
        opened = pb.WriteReply.FromString(await anext(call)).opened
        append, frames, warnings = await framed(opened)
        if frames:
            call.send(append)
            await anext(call)
    return Stored(frames=frames, warnings=[*opened.warnings, *warnings])
