"""The route that stores posted frames. Each request is a whole session with a single append.

A post whose frames all have their times needs no lease. Stamps do, since they are the live
writer's.
"""

import asyncio
import secrets
from contextlib import ExitStack
from functools import partial
from typing import Annotated

from fastapi import APIRouter, Path, Query, Request
from pydantic import BaseModel, Field

from rbnb.model.errors import SourceBusy, cause_of
from rbnb.model.names import writable_source_name
from rbnb.server.rpc.in_process import LocalCall
from rbnb.web.arguments import WriteArguments
from rbnb.web.json_frames import Post, to_post
from rbnb.web.request_body import read_body
from rbnb.web.web_client import Authenticated, WebClient
from rbnb.wire import rbnb_pb2 as pb
from rbnb.wire.messages import encode_limits

router = APIRouter(prefix="/api")

_LIGHT_BYTES = 4 << 10  # up to this size, a body is parsed on the event loop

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
    frames: int = Field(description="How many were accepted, with any that were repeats.")
    repeats: int = Field(
        description="How many samples were passed over, as they were stored before."
    )
    warnings: list[str]


@router.post("/data/{source:path}", openapi_extra=_BODY)
async def write(
    client: Authenticated,
    request: Request,
    source: Annotated[str, Path(description="Its ring is created if need be.")],
    given: Annotated[WriteArguments, Query()],
) -> Stored:
    """Store a frame or a list of them, all or none. It answers once they are acknowledged."""
    source = client.caller.require("write", writable_source_name(source))
    limits = encode_limits(given.limits())
    opening = pb.Open(source=source, session=secrets.token_hex(16), limits=limits, wait=0)
    state = client.app_state
    with client.holding_call_slot(), ExitStack() as held:
        body = await read_body(client, request, held)
        async with state.write_locks.setdefault(source, asyncio.Lock()):
            # The body is checked before the ring is opened, since opening may create the ring, grow
            # it, or displace a writer that is away.
            await state.service.router.refresh(source)
            ring, now = state.service.hub.rings.get(source), state.now()
            work = partial(to_post, body, source, ring, state.clock, now, given)
            post = await client.work(work, light=len(body) <= _LIGHT_BYTES)
            if not post.frames:
                return Stored(frames=0, repeats=0, warnings=[])
            opening.leaseless, opening.backfill = post.is_timed, given.backfill
            return await _store(client, opening, post)


async def _store(client: WebClient, opening: pb.Open, post: Post) -> Stored:
    """Open the ring, and store the post's append."""
    async with LocalCall(client, "Write", pb.WriteRequest(open=opening)) as call:
        try:
            opened = pb.WriteReply.FromString(await anext(call)).opened
        except SourceBusy as error:  # drop the hint, which suits only `Source`
            raise SourceBusy(cause_of(error)) from None
        call.send(post.append)
        ack = pb.WriteReply.FromString(await anext(call)).ack
    warnings = [*post.warnings, *opened.warnings]
    return Stored(frames=post.frames, repeats=ack.repeats, warnings=warnings)
