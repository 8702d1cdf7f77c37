"""Enforces a mirror's bandwidth limit at the sending server."""

import asyncio
from time import monotonic

from zlib_ng import zlib_ng

from rbnb.server.hub import Hub
from rbnb.wire import rbnb_pb2 as pb

# Frames gather for this long unless there are many, since each message costs the mirror a commit.
GATHER_SECONDS = 0.05

# A delivery aims at what the limit allows in this time, but at no less than `_MIN_STEP` bytes.
_STEP_SECONDS = 0.25
_MIN_STEP = 1 << 10
# Each message's overhead: the headers of gRPC, HTTP/2, TLS and TCP, and the mirror's mark.
_MESSAGE_BYTES = 200


class BandwidthLimiter:
    """Spaces out the replies of one mirror's Subscribe call. A rate of 0 means no limit."""

    def __init__(self, hub: Hub, options: pb.Mirroring) -> None:
        self._hub = hub
        self._rate = options.bandwidth
        self._compressed = options.compress
        self._spent_until = monotonic()  # when the next message may be sent

    def step(self, usual: int) -> int:
        """Return the size to aim at for a delivery: at most `usual`, and less at a low rate."""
        if not self._rate:
            return usual
        return min(max(int(self._rate * _STEP_SECONDS), _MIN_STEP), usual)

    async def spend(self, message: bytes) -> None:
        """Charge a message against the limit."""
        if self._rate:
            size = len(message)
            if self._compressed:  # gRPC does not report the compressed size, so estimate it
                compressed = await self._hub.run_in_thread(lambda: zlib_ng.compress(message))
                size = min(size, len(compressed))
            since = max(self._spent_until, monotonic() - _STEP_SECONDS)
            self._spent_until = since + (size + _MESSAGE_BYTES) / self._rate

    async def rest(self) -> None:
        """Wait until the limit allows the next message."""
        if (seconds := self._spent_until - monotonic()) > 0:
            await asyncio.sleep(seconds)
