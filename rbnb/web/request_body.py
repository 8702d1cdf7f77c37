"""Reads and parses a request's body, within limits on its size, its pauses and its memory."""

import asyncio
import json
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

from starlette.requests import ClientDisconnect, Request

from rbnb.model.errors import Busy, InvalidArgument
from rbnb.model.limits import format_size
from rbnb.server.rpc.call import MAX_FIRST_BYTES
from rbnb.web.errors import TooLarge
from rbnb.web.web_client import WebClient

MAX_BODY_BYTES = MAX_FIRST_BYTES
# How long to wait for the next part of a body, whose sender may have lost power.
BODY_TIMEOUT_SECONDS = 30
MAX_TIME_LENGTH = 64  # the most characters of a time that a body gives as text


async def read_body(
    client: WebClient, request: Request, held: ExitStack, limit: int | None = None
) -> bytes:
    """Read the body, which is charged to the client's quota until `held` is closed.

    With no `limit`, it may be as large as a list of frames.
    """
    hint, limit = "" if limit else ": send it in parts", limit or MAX_BODY_BYTES
    too_large = TooLarge(f"a body can have {format_size(limit)}{hint}")
    if int(request.headers.get("content-length", 0)) > limit:
        raise too_large
    body, parts = bytearray(), request.stream()
    try:
        while part := await asyncio.wait_for(anext(parts, b""), BODY_TIMEOUT_SECONDS):
            body += part
            if len(body) > limit:
                raise too_large
            if not client.quota.has_room:
                raise Busy("this client has too much under way: let some of that end first")
            held.enter_context(client.quota.holding(len(part)))
    except (ClientDisconnect, TimeoutError):
        raise InvalidArgument(f"the body stopped after {len(body):,} bytes") from None
    return bytes(body)


def parse_json(body: bytes, parse_float: Callable[[str], Any] = float) -> Any:
    try:
        return json.loads(body, object_pairs_hook=_once_each, parse_float=parse_float)
    except InvalidArgument:
        raise
    except (ValueError, RecursionError) as error:
        raise InvalidArgument(f"the body is not JSON: {error}") from None


def _once_each(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Build a JSON object, and refuse a key that is given twice."""
    if len(found := dict(pairs)) < len(pairs):
        twice = Counter(name for name, _ in pairs).most_common(1)[0][0]
        raise InvalidArgument(f"{twice!r} is given twice in one object")
    return found
