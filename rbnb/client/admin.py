"""The calls of whoever runs a server: its status, and the only ways to remove data early."""

from typing import Any

from rbnb.client.connection import Connection
from rbnb.model.info import SourceInfo
from rbnb.model.limits import Wish
from rbnb.model.names import source_name
from rbnb.wire import rbnb_pb2 as pb
from rbnb.wire.endpoint import HasAddress, resolve
from rbnb.wire.messages import decode_source_info, encode_limits


def resize_ring(server: str | HasAddress | None, source: str, wish: Wish) -> SourceInfo:
    request = pb.ResizeRingRequest(source=source_name(source), limits=encode_limits(wish))
    return decode_source_info(_call(server, "ResizeRing", request))


def clear_ring(server: str | HasAddress | None, source: str) -> None:
    _call(server, "ClearRing", pb.ClearRingRequest(source=source_name(source)))


def delete_ring(server: str | HasAddress | None, source: str) -> None:
    _call(server, "DeleteRing", pb.DeleteRingRequest(source=source_name(source)))


def get_status(server: str | HasAddress | None) -> pb.Status:
    status: pb.Status = _call(server, "GetStatus", pb.StatusRequest())
    return status


def _call(server: str | HasAddress | None, method: str, request: Any) -> Any:
    connection = Connection(resolve(server), home=getattr(request, "source", ""))
    try:
        return connection.unary(method, request)
    finally:
        connection.close()
