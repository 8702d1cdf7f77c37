"""The life of the HTTP server. It runs on the event loop of gRPC, whose calls it makes."""

import asyncio
import socket
import ssl
from pathlib import Path
from typing import Any

import uvicorn

from rbnb.server.config import Config
from rbnb.server.service import RingsService
from rbnb.web.app import make_app
from rbnb.web.guard import Guard, hosts_of
from rbnb.web.visitors import Reception

_MAX_SOCKET_MESSAGE = 256 << 10
# As for gRPC: on a thin link, the answer to a ping queues behind the data.
_PING_SECONDS, _PONG_SECONDS = 20, 600


class Site:
    def __init__(
        self,
        service: RingsService,
        config: Config,
        host: str,
        listener: socket.socket,
        grpc_port: int,
    ) -> None:
        self.port: int = listener.getsockname()[1]
        self._listener = listener
        self._reception = Reception(service, config.grants, grpc_port)
        settings = uvicorn.Config(
            Guard(make_app(self._reception), hosts_of(host, config)),
            lifespan="off",
            log_config=None,
            access_log=False,
            proxy_headers=False,  # or a client could pick the host that its limits go by
            server_header=False,
            ws="websockets-sansio",
            ws_max_size=_MAX_SOCKET_MESSAGE,
            ws_ping_interval=_PING_SECONDS,
            ws_ping_timeout=_PONG_SECONDS,
            ws_per_message_deflate=False,
            **_tls(config),
        )
        settings.load()
        self._server = uvicorn.Server(settings)
        self._reception.connections = self._server.server_state.connections
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)  # so dead links are freed

    async def start(self) -> None:
        self._serving = asyncio.create_task(self._server.serve([self._listener]))
        while not (self._server.started or self._serving.done()):
            await asyncio.sleep(0)
        if self._serving.done():
            self._serving.result()

    async def stop(self) -> None:
        """No grace, as for gRPC: downloads and streams may never end by themselves."""
        self._serving.cancel()
        for server in self._server.servers:
            server.close()
        self._reception.cut()
        await asyncio.wait([self._serving, *self._server.server_state.tasks])

    def close(self) -> None:
        self._reception.close()


def _tls(config: Config) -> dict[str, Any]:
    if config.tls is None:
        return {}
    files = config.tls.certificate, config.tls.key, config.tls.ca
    certificate, key, ca = (each and str(Path(each).expanduser()) for each in files)
    required = ssl.CERT_REQUIRED if ca else ssl.CERT_NONE
    return {
        "ssl_certfile": certificate,
        "ssl_keyfile": key,
        "ssl_ca_certs": ca,
        "ssl_cert_reqs": required,
    }
