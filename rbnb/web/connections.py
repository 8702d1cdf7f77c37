"""Limits how many connections the HTTP server keeps, and for how long.

uvicorn would accept any number, and wait for ever for a request. Here a connection is *busy* from
the moment that its request has shown a valid token, if one is needed, until the end of the answer.
The server's limits on calls cover that time. At any other time it is *idle*, whether it is silent,
in a TLS handshake, halfway through a request or between two. An idle connection has a deadline, and
is closed to make room for a new one when there are too many.
"""

import asyncio
import logging
import socket
import struct
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import uvicorn
from uvicorn.protocols.http.h11_impl import H11Protocol
from uvicorn.protocols.websockets.websockets_sansio_impl import WebSocketsSansIOProtocol
from uvicorn.server import ServerState

MAX_IDLE = 1_000
REQUEST_SECONDS = 30.0  # for the TLS handshake and the head of a request together
FLUSH_SECONDS = 600.0  # for the end of an answer to drain over a slow network
_BACKLOG = 2048
_RETRY_SECONDS = 0.1
# A value for SO_LINGER.
_RESET_ON_CLOSE = struct.pack("HH" if sys.platform == "win32" else "ii", 1, 0)


class ConnectionPool:
    """Accepts connections, and keeps track of the open and the idle ones."""

    def __init__(self, limit: int, log: logging.Logger) -> None:
        self.state = ServerState()  # uvicorn's record of its connections and their tasks
        self._limit = limit
        self._log = log
        self._open: set[TrackedConnection] = set()
        self._idle: dict[str, dict[TrackedConnection, None]] = {}  # by host, the oldest first
        self._idle_count = 0

    async def accept(self, listener: socket.socket, settings: uvicorn.Config) -> None:
        """Accept connections until cancelled."""
        loop = asyncio.get_running_loop()
        listener.listen(_BACKLOG)
        listener.setblocking(False)
        while True:
            try:
                sock, address = await loop.sock_accept(listener)
            except ConnectionError:
                continue
            except OSError as error:
                self._log.warning("HTTP cannot accept a connection: %s", error.strerror)
                await asyncio.sleep(_RETRY_SECONDS)
                continue
            if self._make_room():
                self._open.add(TrackedConnection(self, settings, sock, address[0]))
            else:
                sock.close()
            await asyncio.sleep(0)  # a connection that was cut frees its descriptor only now

    def cut_all(self) -> None:
        for connection in [*self._open]:
            connection.cut()

    def mark(self, connection: "TrackedConnection", *, idle: bool) -> None:
        """Record that a connection has become idle or busy."""
        waiting = self._idle.setdefault(connection.host, {})
        self._idle_count += idle - (connection in waiting)
        waiting.pop(connection, None)
        if idle:
            waiting[connection] = None
        elif not waiting:
            del self._idle[connection.host]

    def remove(self, connection: "TrackedConnection") -> None:
        self.mark(connection, idle=False)
        self._open.discard(connection)

    def _make_room(self) -> bool:
        """Close an idle connection if there are too many. Return False if all are busy."""
        if len(self._open) < self._limit and self._idle_count < MAX_IDLE:
            return True
        if not self._idle:
            self._log.warning(
                "HTTP refuses connections, since it has %d, its share of the limit on open files",
                self._limit,
            )
            return False
        # The host with the most idle connections loses one, so that one faulty device cannot push
        # out the others.
        host = max(self._idle, key=lambda host: len(self._idle[host]))
        self._log.warning("HTTP has too many idle connections, and closes those of %s", host)
        next(iter(self._idle[host])).cut()
        return True


class TrackedConnection(H11Protocol):
    """uvicorn's HTTP protocol, with a deadline while it is idle.

    A route finds its own connection as `state.connection`.
    """

    def __init__(
        self, pool: ConnectionPool, settings: uvicorn.Config, sock: socket.socket, host: str
    ) -> None:
        super().__init__(settings, pool.state, {"connection": self})
        self.host = host  # the client's
        self.access_log = False  # that logger belongs to the program that embeds the server
        self.ws_protocol_class = partial(_WebSocket, self._end)  # type: ignore[assignment]
        self._pool = pool
        self._socket = sock
        self._ended = False
        self._timer: asyncio.TimerHandle | None = None
        self._opening = self.loop.create_task(self._open())
        self._opening.add_done_callback(self._check_opened)
        self._become_idle()

    def become_busy(self) -> None:
        if not self.transport.is_closing():
            self._stop_timer()
            self._pool.mark(self, idle=False)

    def cut(self) -> None:
        """Reset the connection. An HTTP/1.0 client would take a plain close for success."""
        with suppress(OSError):  # it has closed meanwhile
            self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, _RESET_ON_CLOSE)
        self._opening.cancel()
        if self.transport:
            self.transport.abort()
        self._end()

    def on_response_complete(self) -> None:
        self._become_idle()
        super().on_response_complete()

    def connection_lost(self, exc: Exception | None) -> None:
        self._end()
        super().connection_lost(exc)

    async def _open(self) -> None:
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)  # detects dead clients
        tls: dict[str, Any] = {"ssl": self.config.ssl, "ssl_shutdown_timeout": FLUSH_SECONDS}
        await self.loop.connect_accepted_socket(
            lambda: self, self._socket, **(tls if self.config.ssl else {})
        )

    def _check_opened(self, opening: asyncio.Task[None]) -> None:
        if opening.cancelled() or opening.exception():
            self._socket.close()
            self._end()

    def _become_idle(self) -> None:
        if not self._ended:
            self._stop_timer()
            self._timer = self.loop.call_later(REQUEST_SECONDS, self._give_up)
            self._pool.mark(self, idle=True)

    def _give_up(self) -> None:
        """Close a connection that was idle for too long, letting its last answer drain first."""
        if self.cycle is None:  # there has been no answer, so none can be on its way
            self.cut()
            return
        self._timer = self.loop.call_later(FLUSH_SECONDS, self.cut)
        if not self.transport.is_closing():
            self.transport.close()

    def _stop_timer(self) -> None:
        if self._timer:
            self._timer.cancel()

    def _end(self) -> None:
        self._ended = True
        self._stop_timer()
        self._pool.remove(self)


class _WebSocket(WebSocketsSansIOProtocol):
    """Takes over the transport of a `TrackedConnection`, and calls `on_end` when it closes."""

    def __init__(self, on_end: Callable[[], None], **arguments: Any) -> None:
        super().__init__(**arguments)
        self._on_end = on_end

    def connection_lost(self, exc: Exception | None) -> None:
        self._on_end()
        super().connection_lost(exc)
