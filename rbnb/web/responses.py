"""HTTP responses that are sent while they are being made, and stop if the client hangs up."""

import asyncio
import json
import math
from collections.abc import AsyncGenerator, Callable, Iterable, Mapping
from contextlib import aclosing
from typing import Any, TypeAlias

from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from rbnb.model.errors import Error, Timeout
from rbnb.system.coroutines import until_either

# Yields the headers first, and then the body in parts. An error before the headers still gets its
# own HTTP status.
ResponseParts: TypeAlias = AsyncGenerator[Mapping[str, str] | bytes]

_LISTED_AT_ONCE = 100


class StreamedResponse(Response):
    """Sends `ResponseParts` as they come. `timeout` limits the wait for the headers."""

    def __init__(self, parts: ResponseParts, timeout: float = math.inf) -> None:
        super().__init__()
        self._parts = parts
        self._timeout = None if timeout > 1e9 else timeout

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def hung_up() -> None:
            while (await receive())["type"] != "http.disconnect":
                pass

        await until_either(self._send(scope, send), hung_up())

    async def _send(self, scope: Scope, send: Send) -> None:
        async with aclosing(self._parts) as parts:
            try:
                async with asyncio.timeout(self._timeout):
                    headers = await anext(parts)
            except Timeout:
                raise  # a plugin's timeout, whose message says more
            except TimeoutError:
                raise Timeout("the answer did not begin within its timeout") from None
            assert isinstance(headers, Mapping)
            raw = [(name.encode(), value.encode()) for name, value in headers.items()]
            await send({"type": "http.response.start", "status": 200, "headers": raw})
            try:
                async for part in parts:
                    await send({"type": "http.response.body", "body": part, "more_body": True})
            except Error as error:
                # The status has been sent, so the only way to show that the answer is incomplete is
                # to cut the connection.
                log = scope["app"].state.app_state.log
                log.warning("cut off the download of %r: %s", scope["path"], error)
                scope["state"]["connection"].cut()
                await asyncio.Future()  # cancelled once `hung_up` sees the disconnection
        await send({"type": "http.response.body"})


def json_list(replies: AsyncGenerator[Any], items: Callable[[Any], Iterable[Any]]) -> Response:
    """Stream the items of all replies as one JSON list."""
    return StreamedResponse(_listed(replies, items))


async def _listed(replies: AsyncGenerator[Any], items: Callable[[Any], Any]) -> ResponseParts:
    async with aclosing(replies):
        reply = await anext(replies, None)
        yield {"Content-Type": "application/json"}
        texts, comma = ["["], ""
        while reply is not None:
            for item in items(reply):
                texts.append(comma + json.dumps(item))
                comma = ",\n"
            if len(texts) >= _LISTED_AT_ONCE:
                yield "".join(texts).encode()
                texts = []
            reply = await anext(replies, None)
        yield "".join([*texts, "]\n"]).encode()
