"""An administrator's calls: a server's status, and resizing, clearing or deleting a ring.

Resizing, clearing and deleting are the only ways to remove data before it expires.
"""

from typing import Any, TypeAlias

from rbnb.client.connection import Connection
from rbnb.client.source.timing.clock import SourceClock
from rbnb.model.clocks import TOLERANCE
from rbnb.model.info import SourceInfo
from rbnb.model.limits import LimitsRequest
from rbnb.model.names import source_name
from rbnb.system.clocks import steady_ns
from rbnb.wire import rbnb_pb2 as pb
from rbnb.wire.endpoint import HasAddress, resolve
from rbnb.wire.messages import decode_clock, decode_source_info, encode_limits

_Server: TypeAlias = str | HasAddress | None


def resize_ring(server: _Server, source: str, limits: LimitsRequest) -> SourceInfo:
    request = pb.ResizeRingRequest(source=source_name(source), limits=encode_limits(limits))
    return decode_source_info(_call(server, "ResizeRing", request))


def preview_resize(server: _Server, source: str, limits: LimitsRequest) -> pb.ResizePreview:
    """Return what `resize_ring` would do with these limits, without changing the ring."""
    request = pb.ResizeRingRequest(source=source_name(source), limits=encode_limits(limits))
    preview: pb.ResizePreview = _call(server, "PreviewResize", request)
    return preview


def clear_ring(server: _Server, source: str) -> None:
    _call(server, "ClearRing", pb.ClearRingRequest(source=source_name(source)))


def delete_ring(server: _Server, source: str) -> None:
    _call(server, "DeleteRing", pb.DeleteRingRequest(source=source_name(source)))


def get_status(server: _Server) -> pb.Status:
    status: pb.Status = _call(server, "GetStatus", pb.StatusRequest())
    return status


class TrueClock:
    """Tells the time by the clock that a `Source` would trust: this machine's or the server's.

    `rbnb import` needs that time before it opens a source.
    """

    def __init__(self, server: _Server) -> None:
        self._server = server
        self._clock = SourceClock("auto", lambda warning: None)  # the source will warn
        # When to ask the server for its time again, by the steady clock.
        self._stale_at = steady_ns()

    def read(self) -> tuple[int, int]:
        """Return the time, and the latest time that a sample may have, in nanoseconds."""
        if (asked := steady_ns()) >= self._stale_at:
            self._clock.note_server_time(decode_clock(get_status(self._server)), asked, steady_ns())
            self._stale_at = asked + TOLERANCE
        return self._clock.true_offset() + steady_ns(), self._clock.true_horizon()


def _call(server: _Server, method: str, request: Any) -> Any:
    with Connection(resolve(server), routing_source=getattr(request, "source", "")) as connection:
        return connection.unary(method, request)
