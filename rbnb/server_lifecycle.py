"""`rbnb.Server`: opens the store, starts gRPC, HTTP, jobs and mirrors, and stops them again."""

import asyncio
import atexit
import functools
import logging
import os
import sys
import tempfile
import threading
from collections.abc import Coroutine
from contextlib import ExitStack
from pathlib import Path
from typing import Any, TypeVar

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

import rbnb
from rbnb.cluster import refuse_cluster_folder
from rbnb.cluster import require_extra as require_cluster_extra
from rbnb.config.server import Config, ConfigLike, http_address, read_config
from rbnb.jobs.service import JobsService
from rbnb.mirror.embedded import EmbeddedMirror
from rbnb.model.address import split_address
from rbnb.model.limits import to_size
from rbnb.server.auth.authentication import Authenticator, TokenInterceptor
from rbnb.server.hub import Hub
from rbnb.server.rpc.listen_address import (
    bind_grpc,
    check_exposure,
    grpc_connection_limit,
    listen_on,
)
from rbnb.server.service import SERVICES, RingsService
from rbnb.server.telemetry.log_buffer import LogBuffer
from rbnb.server.telemetry.own_sources import OwnSourcesWriter
from rbnb.store import LocalStore, Store
from rbnb.system.context_manager import ClosedOnExit
from rbnb.web import require_extra
from rbnb.wire.tls import server_credentials
from rbnb.wire.transport import server_options

if sys.platform == "win32":
    from asyncio import new_event_loop
else:
    from uvloop import new_event_loop

T = TypeVar("T")

# The address at which a client on this machine reaches a server that listens on a wildcard.
_LOOPBACK_FOR = {"0.0.0.0": "127.0.0.1", "[::]": "[::1]"}


class Server(ClosedOnExit):
    """An rbnb server inside this process. It starts serving as soon as it is created.

    Parameters
    ----------
    data : path, optional
        The folder of the archive, made if need be. By default a temporary one, removed on close.
    listen : str, optional
        `HOST:PORT`, where port 0 is any free one. By default "127.0.0.1:0".
    memory : int or str, optional
        The budget for all caches together, in bytes or as text such as "2GiB". By default 512 MiB.
    max_disk : int or str, optional
        Refuse frames once the archive holds this much. By default, only when the disk is full.
    compress : bool, optional
        Whether to compress the archive in the background. By default it does.
    config : path or dict, optional
        A TOML file, or its content as a dict: tokens, TLS, and defaults for the other arguments.
    http : str, optional
        `HOST:PORT` for the plot page and HTTP, which need the extra `web`. By default "off".
    no_auth : bool
        Allow listening beyond loopback with no tokens, so that anyone can do anything.
    cluster : str, optional
        Join the cluster that uses these NATS servers, given as "nats://HOST:PORT,…". This needs the
        extra `cluster`.
    replicas : int, optional
        How many NATS nodes hold each ring. By default 3.

    Attributes
    ----------
    address : str
        Where clients reach it, such as "127.0.0.1:40123".
    url : str or None
        Where its page is, such as "http://127.0.0.1:40124/".
    data : pathlib.Path
    """

    def __init__(
        self,
        data: str | os.PathLike[str] | None = None,
        *,
        listen: str | None = None,
        memory: int | str | None = None,
        max_disk: int | str | None = None,
        compress: bool | None = None,
        config: ConfigLike = None,
        no_auth: bool = False,
        http: str | None = None,
        cluster: str | None = None,
        replicas: int | None = None,
    ) -> None:
        settings = read_config(config)
        settings = settings.overridden(
            memory=settings.memory if memory is None else to_size(memory, "memory"),
            max_disk=settings.max_disk if max_disk is None else to_size(max_disk, "max_disk"),
            compress=settings.compress if compress is None else compress,
            no_auth=no_auth or settings.no_auth,
            cluster=settings.cluster.overridden(cluster, replicas),
        )
        host, port = split_address((settings.listen or "127.0.0.1:0") if listen is None else listen)
        http = http_address((settings.http or "off") if http is None else http)
        site = None if http == "off" else split_address(http)
        exposures = [check_exposure(each, settings) for each in (host, *(site or ())[:1])]
        credentials = settings.tls and server_credentials(settings.tls)
        data = settings.data if data is None else data
        if settings.cluster.nats:
            require_cluster_extra()
        self._log_buffer = LogBuffer()
        self._closing = threading.Lock()
        with ExitStack() as undo:
            if data is None:
                data = undo.enter_context(tempfile.TemporaryDirectory(prefix="rbnb-"))
            self.data = Path(data).expanduser().absolute()
            local = LocalStore(
                self.data,
                settings.memory,
                settings.max_disk,
                self._log_buffer.log,
                compress=settings.compress,
            )
            undo.callback(local.close)
            # Try the port first: gRPC would say why it cannot bind only in its own log on stderr.
            listen_on(host, port).close()
            for warning in filter(None, exposures):
                self._log_buffer.log.warning("%s", warning)
            store, make_service = _join_cluster(local, settings, self._log_buffer.log, undo)
            port = _run(self._start(store, make_service, settings, host, port, credentials))
            undo.callback(self._hub.close)
            undo.callback(lambda: _run(self._stop()))
            self.url = self._start_http(*site, port, settings, undo) if site else None
            self._cleanup = undo.pop_all()
        self.address = f"{_LOOPBACK_FOR.get(host, host)}:{port}"
        atexit.register(self.close)

    def close(self) -> None:
        """Stop serving and free the data folder. Every acknowledged frame is already on disk."""
        atexit.unregister(self.close)
        with self._closing:
            self._cleanup.close()

    def __repr__(self) -> str:
        return f"<Server at {self.address}, data in {self.data}>"

    def _start_http(
        self, host: str, port: int, grpc_port: int, config: Config, undo: ExitStack
    ) -> str:
        """Start the HTTP server and return its URL. `undo` gets the steps that stop it."""
        require_extra()
        from rbnb.web.http_server import HttpServer

        listener = undo.enter_context(listen_on(host, port))
        site = HttpServer(self._service, config, host, grpc_port)
        undo.callback(site.close)
        _run(site.start(listener))
        undo.callback(lambda: _run(site.stop()))
        scheme = "https" if config.tls else "http"
        return f"{scheme}://{_LOOPBACK_FOR.get(host, host)}:{listener.getsockname()[1]}/"

    async def _start(
        self,
        store: Store,
        make_service: type[RingsService],
        config: Config,
        host: str,
        port: int,
        credentials: Any,
    ) -> int:
        """Start gRPC and the background tasks, on the event loop. Return the port that is bound."""
        log = self._log_buffer.log
        interceptor = TokenInterceptor(Authenticator(config.grants), log)
        options = server_options(grpc_connection_limit())
        self._grpc = grpc.aio.server(options=options, interceptors=[interceptor])
        port = bind_grpc(self._grpc, host, port, credentials)
        self._hub = Hub(store, log)
        self._service = make_service(self._hub, interceptor, config)
        await self._service.start()
        self._grpc.add_generic_rpc_handlers(self._service.grpc_handlers())
        checks = health.aio.HealthServicer()
        for name in SERVICES:
            await checks.set(name, health_pb2.HealthCheckResponse.SERVING)
        health_pb2_grpc.add_HealthServicer_to_server(checks, self._grpc)
        names = [*SERVICES, health.SERVICE_NAME, reflection.SERVICE_NAME]
        reflection.enable_server_reflection(names, self._grpc)
        log.info(
            "rbnb %s started with %s and %s on port %d",
            rbnb.__version__,
            f"tokens ({len(config.grants)})" if config.grants else "no tokens, open to anyone,",
            "TLS" if credentials else "no TLS",
            port,
        )
        self._own_sources = OwnSourcesWriter(self._hub, self._log_buffer, self._service.reporter)
        await self._own_sources.start()
        self._jobs = JobsService(self._service, config.jobs, config.triggers.values())
        await self._jobs.start()
        await self._grpc.start()
        self._mirrors = [EmbeddedMirror(each, self._service) for each in config.mirrors.values()]
        return port

    async def _stop(self) -> None:
        await asyncio.gather(*(mirror.stop() for mirror in self._mirrors))
        await self._jobs.halt()
        # No grace period: streams never end by themselves, and clients resend what has no ack.
        await self._grpc.stop(None)
        await self._service.close()
        await self._jobs.close()
        self._log_buffer.log.info("rbnb stopped")
        await self._own_sources.stop()


def _join_cluster(
    local: LocalStore, config: Config, log: logging.Logger, undo: ExitStack
) -> tuple[Store, type[RingsService]]:
    """Join the config's cluster, if it has one. Return the store and the service class to use."""
    if not config.cluster.nats:
        refuse_cluster_folder(local)
        return local, RingsService
    from rbnb.cluster.service import ClusterService
    from rbnb.cluster.store import ClusterStore

    store = ClusterStore(local, config.cluster, log)
    undo.callback(store.close)
    undo.callback(lambda: _run(store.leave()))
    _run(store.join())
    return store, ClusterService


_loop_lock = threading.Lock()


@functools.cache
def _shared_loop() -> asyncio.AbstractEventLoop:
    """Return the event loop of all servers in this process, since `grpc.aio` has one poller."""
    loop = new_event_loop()
    threading.Thread(target=loop.run_forever, name="rbnb-server", daemon=True).start()
    return loop


def _run(work: Coroutine[Any, Any, T]) -> T:
    """Run a coroutine on the servers' event loop, and block until it returns."""
    with _loop_lock:
        loop = _shared_loop()
    return asyncio.run_coroutine_threadsafe(work, loop).result()
