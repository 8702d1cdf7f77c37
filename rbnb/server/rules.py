"""The right that each RPC needs.

A rule judges a call's first message. Its result, a source or a selection, is all that the handler
learns of what the call is about, and an RPC with no rule is not served.
"""

from collections.abc import Callable
from typing import Any

from rbnb.model.errors import InvalidArgument
from rbnb.model.names import source_name, writable_source_name
from rbnb.model.patterns import Selection
from rbnb.server.access import Caller
from rbnb.wire import rbnb_pb2 as pb


def _write(caller: Caller, request: pb.WriteRequest) -> str:
    if not request.HasField("open"):
        raise InvalidArgument("a Write call must start with `open`")
    return caller.require("write", writable_source_name(request.open.source))


def _read(caller: Caller, request: pb.SubscribeRequest | pb.WindowRequest) -> Selection:
    return caller.selection(request.patterns)


def _overview(caller: Caller, request: pb.OverviewRequest) -> Selection:
    return caller.selection(request.window.patterns)


def _monitor(caller: Caller, request: pb.MonitorRequest) -> Selection:
    if not request.HasField("start") or request.start.max_lag < 0:
        raise InvalidArgument("a Monitor call must begin with `start`, and a max_lag of 0 or more")
    return caller.selection(request.start.patterns)


def _list(caller: Caller, request: pb.ListSourcesRequest | pb.ListChannelsRequest) -> Selection:
    return caller.selection(request.patterns or ["**"])


def _admin(caller: Caller, request: Any) -> str:
    return caller.require("admin", source_name(request.source))


def _status(caller: Caller, request: pb.StatusRequest) -> Selection:
    return caller.selection(["**", "_*/**"])


RULES: dict[str, Callable[[Caller, Any], str | Selection]] = {
    "Write": _write,
    "Subscribe": _read,
    "Monitor": _monitor,
    "Request": _read,
    "Overview": _overview,
    "ListSources": _list,
    "ListChannels": _list,
    "ResizeRing": _admin,
    "ClearRing": _admin,
    "DeleteRing": _admin,
    "GetStatus": _status,
}
