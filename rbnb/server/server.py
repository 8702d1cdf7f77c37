"""A server's life, from its data folder and its port to a clean stop."""

import asyncio
import atexit
import functools
import logging
import os
import socket
import tempfile
import threading
from collections.abc import Coroutine
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Self, TypeVar

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from rbnb.model.address import split_address
from rbnb.model.errors import Unavailable
from rbnb.model.limits import to_size
from rbnb.server.hub import Hub
from rbnb.server.service import RingsService
from rbnb.store.store import Store
from rbnb.wire import rbnb_pb2 as pb
from rbnb.wire import rbnb_pb2_grpc
from rbnb.wire.transport import SERVER_OPTIONS

T = TypeVar("T")

_SERVICE = pb.DESCRIPTOR.services_by_name["Rings"].full_name
_EVERYWHERE = {"0.0.0.0": "127.0.0.1", "[::]": "[::1]"}


class Server:
    """An rbnb server inside this process. It serves from the moment that it is made.

    Parameters
    ----------
    data : path, optional
        The folder of the archive, made if need be. By default a temporary one, removed on close.
    listen : str
        `HOST:PORT`. Port 0 is any free one.
    memory : int or str
        The budget for all caches together, in bytes or as text such as "2GiB".

    Attributes
    ----------
    address : str
        Where clients reach it, such as "127.0.0.1:40123".
    data : pathlib.Path
    """

    def __init__(
        self,
        data: str | os.PathLike[str] | None = None,
        *,
        listen: str = "127.0.0.1:0",
        memory: int | str = "512MiB",
    ) -> None:
        host, port = split_address(listen)
        budget = to_size(memory, "memory")
        self._closing = threading.Lock()
        with ExitStack() as undo:
            if data is None:
                data = undo.enter_context(tempfile.TemporaryDirectory(prefix="rbnb-"))
            self.data = Path(data).expanduser().absolute()
            store = Store(self.data, budget, 2**62, logging.getLogger("rbnb.server"))
            undo.callback(store.close)
            _check_port(host, port)
            port = _run(self._start(store, f"{host}:{port}"))
            undo.callback(self._hub.close)
            undo.callback(lambda: _run(self._stop()))
            self._cleanup = undo.pop_all()
        self.address = f"{_EVERYWHERE.get(host, host)}:{port}"
        atexit.register(self.close)

    def close(self) -> None:
        """Stop serving and free the data folder. Every acknowledged frame is already on disk."""
        atexit.unregister(self.close)
        with self._closing:
            self._cleanup.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Server at {self.address}, data in {self.data}>"

    async def _start(self, store: Store, listen: str) -> int:
        self._grpc = grpc.aio.server(options=SERVER_OPTIONS)
        try:
            port = self._grpc.add_insecure_port(listen)
        except RuntimeError:
            raise Unavailable(f"cannot listen on {listen}: the port is busy") from None
        self._hub = Hub(store)
        self._service = RingsService(self._hub)
        rbnb_pb2_grpc.add_RingsServicer_to_server(self._service, self._grpc)
        checks = health.aio.HealthServicer()
        await checks.set(_SERVICE, health_pb2.HealthCheckResponse.SERVING)
        health_pb2_grpc.add_HealthServicer_to_server(checks, self._grpc)
        names = [_SERVICE, health.SERVICE_NAME, reflection.SERVICE_NAME]
        reflection.enable_server_reflection(names, self._grpc)
        await self._grpc.start()
        return int(port)

    async def _stop(self) -> None:
        # No grace: streams never end by themselves, and clients resend what has no ack.
        await self._grpc.stop(None)
        for call in self._service.calls:
            call.cancel()
        await asyncio.gather(*self._service.calls, return_exceptions=True)


def _check_port(host: str, port: int) -> None:
    """gRPC would not say why it cannot bind, except in a log line of its own on stderr."""
    try:
        family, *_, address = socket.getaddrinfo(host.strip("[]"), port, type=socket.SOCK_STREAM)[0]
        socket.create_server(address, family=family).close()
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
        raise Unavailable(f"cannot listen on {host}:{port}: {cause}") from None


_loop_lock = threading.Lock()


@functools.cache
def _shared_loop() -> asyncio.AbstractEventLoop:
    """`grpc.aio` has one poller for the process, so all its servers share one event loop."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="rbnb-server", daemon=True).start()
    return loop


def _run(work: Coroutine[Any, Any, T]) -> T:
    with _loop_lock:
        loop = _shared_loop()
    return asyncio.run_coroutine_threadsafe(work, loop).result()
