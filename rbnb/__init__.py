"""rbnb: a time machine for live instrument data.

The names exported here are the public API. Every submodule is private.
"""

from importlib import import_module as _import_module
from typing import TYPE_CHECKING

from rbnb.model.errors import (
    Closed,
    Damaged,
    DataWarning,
    Denied,
    Error,
    InvalidArgument,
    InvalidFrame,
    NoResponse,
    NotFound,
    Overrun,
    PluginError,
    QueueFull,
    SourceBusy,
    StorageFull,
    Timeout,
    Unavailable,
)

if TYPE_CHECKING:
    from rbnb.bridge.taskbus.helper import TaskbusModule, TaskbusPacket
    from rbnb.client.admin import Admin
    from rbnb.client.channel_map import ChannelMap
    from rbnb.client.jobs import Jobs
    from rbnb.client.sink import Sink
    from rbnb.client.source.source import Source
    from rbnb.client.stream.rolling import Rolling
    from rbnb.client.stream.stream import Stream
    from rbnb.model.info import (
        ChannelInfo,
        ChannelVersion,
        HiddenSpan,
        ResizePreview,
        ServiceInfo,
        SourceInfo,
        WorkerInfo,
    )
    from rbnb.model.jobs import AgentInfo, JobInfo
    from rbnb.model.overview import Overview
    from rbnb.model.series import Series
    from rbnb.model.status import ClientStatus, MirrorStatus, RingStatus, Status
    from rbnb.model.timing import Run
    from rbnb.plugins.handler_api import Call, Request, Sender
    from rbnb.plugins.plugin import Plugin
    from rbnb.server_lifecycle import Server
    from rbnb.wire.tls import TLS

__version__ = "0.1.0"

__all__ = [
    "TLS",
    "Admin",
    "AgentInfo",
    "Call",
    "ChannelInfo",
    "ChannelMap",
    "ChannelVersion",
    "ClientStatus",
    "Closed",
    "Damaged",
    "DataWarning",
    "Denied",
    "Error",
    "HiddenSpan",
    "InvalidArgument",
    "InvalidFrame",
    "JobInfo",
    "Jobs",
    "MirrorStatus",
    "NoResponse",
    "NotFound",
    "Overrun",
    "Overview",
    "Plugin",
    "PluginError",
    "QueueFull",
    "Request",
    "ResizePreview",
    "RingStatus",
    "Rolling",
    "Run",
    "Sender",
    "Series",
    "Server",
    "ServiceInfo",
    "Sink",
    "Source",
    "SourceBusy",
    "SourceInfo",
    "Status",
    "StorageFull",
    "Stream",
    "TaskbusModule",
    "TaskbusPacket",
    "Timeout",
    "Unavailable",
    "WorkerInfo",
]

# Loaded on first use, so that `rbnb --help` needs neither numpy nor gRPC, and a client no LMDB.
_HOMES = {
    "Admin": "rbnb.client.admin",
    "AgentInfo": "rbnb.model.jobs",
    "Call": "rbnb.plugins.handler_api",
    "ChannelInfo": "rbnb.model.info",
    "ChannelMap": "rbnb.client.channel_map",
    "ChannelVersion": "rbnb.model.info",
    "ClientStatus": "rbnb.model.status",
    "HiddenSpan": "rbnb.model.info",
    "JobInfo": "rbnb.model.jobs",
    "Jobs": "rbnb.client.jobs",
    "MirrorStatus": "rbnb.model.status",
    "Overview": "rbnb.model.overview",
    "Plugin": "rbnb.plugins.plugin",
    "Request": "rbnb.plugins.handler_api",
    "ResizePreview": "rbnb.model.info",
    "RingStatus": "rbnb.model.status",
    "Rolling": "rbnb.client.stream.rolling",
    "Run": "rbnb.model.timing",
    "Sender": "rbnb.plugins.handler_api",
    "Series": "rbnb.model.series",
    "Server": "rbnb.server_lifecycle",
    "ServiceInfo": "rbnb.model.info",
    "Sink": "rbnb.client.sink",
    "Source": "rbnb.client.source.source",
    "SourceInfo": "rbnb.model.info",
    "Status": "rbnb.model.status",
    "Stream": "rbnb.client.stream.stream",
    "TLS": "rbnb.wire.tls",
    "TaskbusModule": "rbnb.bridge.taskbus.helper",
    "TaskbusPacket": "rbnb.bridge.taskbus.helper",
    "WorkerInfo": "rbnb.model.info",
}

if not TYPE_CHECKING:  # hidden, or a type checker would accept any misspelt name

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'rbnb' has no attribute {name!r}")
        globals()[name] = value = getattr(_import_module(_HOMES[name]), name)
        return value


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
