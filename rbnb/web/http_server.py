"""Starts and stops the HTTP server. It shares gRPC's event loop, where it makes its calls."""

import asyncio
import socket
import ssl
from pathlib import Path
from typing import Any

import uvicorn

from rbnb.config.server import Config
from rbnb.server.rpc.listen_address import http_connection_limit
from rbnb.server.service import RingsService
from rbnb.web.app import make_app
from rbnb.web.connections import ConnectionPool
from rbnb.web.cross_site import CrossSiteGuard, hosts_of
from rbnb.web.web_client import AppState

_MAX_SOCKET_MESSAGE = 256 << 10
# The wait for a pong is long, as for gRPC: on a slow network, a ping queues behind the data.
_PING_SECONDS, _PONG_SECONDS = 20, 600


class _UvicornConfig(uvicorn.Config):
    def configure_logging(self) -> None:
        """Leave uvicorn's loggers alone: a program that embeds the server may be using them."""


class HttpServer:
    """Serves the HTTP API and the page. `host` is the name or address that it listens on."""

    def __init__(self, service: RingsService, config: Config, host: str, grpc_port: int) -> None:
        self._connections = ConnectionPool(http_connection_limit(), service.hub.log)
        self._app_state = AppState(service, grpc_port)
        self._settings = _UvicornConfig(
            CrossSiteGuard(make_app(self._app_state), hosts_of(host, config)),
            lifespan="off",
            proxy_headers=False,  # or a client could choose which host its limits count against
            ws="websockets-sansio",
            ws_max_size=_MAX_SOCKET_MESSAGE,
            ws_ping_interval=_PING_SECONDS,
            ws_ping_timeout=_PONG_SECONDS,
            ws_per_message_deflate=False,
            **_tls(config),
        )
        self._settings.load()

    async def start(self, listener: socket.socket) -> None:
        """Begin to accept connections on a socket that is already bound."""
        self._accepting = asyncio.create_task(self._connections.accept(listener, self._settings))

    async def stop(self) -> None:
        """Cut all connections at once, since downloads and streams may never end by themselves."""
        self._accepting.cancel()
        self._connections.cut_all()
        await asyncio.wait([self._accepting, *self._connections.state.tasks])

    def close(self) -> None:
        """Stop the worker thread. Call this after `stop`."""
        self._app_state.worker.close()


def _tls(config: Config) -> dict[str, Any]:
    if config.tls is None:
        return {}
    files = config.tls.certificate, config.tls.key, config.tls.ca
    certificate, key, ca = (each and str(Path(each).expanduser()) for each in files)
    return {
        "ssl_certfile": certificate,
        "ssl_keyfile": key,
        "ssl_ca_certs": ca,
        "ssl_cert_reqs": ssl.CERT_REQUIRED if ca else ssl.CERT_NONE,
    }
