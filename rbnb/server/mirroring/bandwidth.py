"""A mirror's subscription on a thin link: few messages, and no more bytes than it asks for."""

import asyncio
from time import monotonic

from zlib_ng import zlib_ng

from rbnb.server.hub import Hub
from rbnb.wire import rbnb_pb2 as pb

# Frames gather for this long, unless there are many. Each message costs a mirror a commit.
GATHER_SECONDS = 0.05

_STEP_SECONDS = 0.25
_MIN_STEP = 1 << 10
# The headers of gRPC, HTTP/2, TLS and TCP, and the mark that the mirror adds.
_MESSAGE_BYTES = 200


class BandwidthLimiter:
    def __init__(self, hub: Hub, options: pb.Mirroring) -> None:
        self._hub = hub
        self._rate = options.bandwidth
        self._compressed = options.compress
        self._spent_until = monotonic()

    def step(self, usual: int) -> int:
        if not self._rate:
            return usual
        return min(max(int(self._rate * _STEP_SECONDS), _MIN_STEP), usual)

    async def spend(self, message: bytes) -> None:
        if self._rate:
            size = len(message)
            if self._compressed:  # gRPC does not tell what it makes of a message
                size = min(
                    size, await self._hub.run_in_thread(lambda: len(zlib_ng.compress(message)))
                )
            since = max(self._spent_until, monotonic() - _STEP_SECONDS)
            self._spent_until = since + (size + _MESSAGE_BYTES) / self._rate

    async def rest(self) -> None:
        if (seconds := self._spent_until - monotonic()) > 0:
            await asyncio.sleep(seconds)
