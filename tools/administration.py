"""Single calls of `rbnb.Admin`, each on a connection of its own, for tests and harnesses."""

from typing import Any, TypeAlias

import rbnb
from rbnb.client.connection import Connection
from rbnb.wire import rbnb_pb2 as pb
from rbnb.wire.endpoint import HasAddress, resolve

_Server: TypeAlias = str | HasAddress


def resize_ring(server: _Server, name: str, **limits: Any) -> rbnb.SourceInfo:
    with rbnb.Admin(server) as admin:
        return admin.resize(name, **limits)


def clear_ring(server: _Server, name: str) -> None:
    with rbnb.Admin(server) as admin:
        admin.clear(name)


def delete_ring(server: _Server, name: str) -> None:
    with rbnb.Admin(server) as admin:
        admin.delete(name)


def get_status(server: _Server) -> rbnb.Status:
    with rbnb.Admin(server) as admin:
        return admin.status()


def status_message(server: _Server) -> pb.Status:
    """Return the status as the server sent it, which also has its clock and the mirrors' marks."""
    with Connection(resolve(server)) as connection:
        status: pb.Status = connection.unary("GetStatus", pb.StatusRequest())
    return status
