"""The time by the clock that a source would trust, for a program that has no source yet."""

from rbnb.client.connection import Connection
from rbnb.client.source.timing.clock import SourceClock
from rbnb.model.clocks import TOLERANCE
from rbnb.system.clocks import steady_ns
from rbnb.wire import rbnb_pb2 as pb
from rbnb.wire.endpoint import HasAddress, resolve
from rbnb.wire.messages import decode_clock


class TrueClock:
    """Tells the time by the clock that a `Source` would trust: this machine's or the server's.

    `rbnb import` needs that time before it opens a source.
    """

    def __init__(self, server: str | HasAddress | None) -> None:
        self._server = server
        self._clock = SourceClock("auto", lambda warning: None)  # the source will warn
        # When to ask the server for its time again, by the steady clock.
        self._stale_at = steady_ns()

    def read(self) -> tuple[int, int]:
        """Return the time, and the latest time that a sample may have, in nanoseconds."""
        if (asked := steady_ns()) >= self._stale_at:
            with Connection(resolve(self._server)) as connection:
                status = connection.unary("GetStatus", pb.StatusRequest())
            self._clock.note_server_time(decode_clock(status), asked, steady_ns())
            self._stale_at = asked + TOLERANCE
        return self._clock.true_offset() + steady_ns(), self._clock.true_horizon()
