"""A loopback TCP relay in front of a server under test, to cut and stall its connections."""

import socket
import threading
from contextlib import suppress
from typing import Protocol, Self


class Target(Protocol):
    @property
    def address(self) -> str:
        """Where to connect, read anew for each client. While it is empty, clients are refused."""


class Relay:
    """Listens at `address`, and passes each connection on to the target until told to fail."""

    def __init__(self, server: Target) -> None:
        self._server = server
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.address = f"127.0.0.1:{self._listener.getsockname()[1]}"
        self._lock = threading.Lock()
        self._sockets: set[socket.socket] = set()
        self._silent: set[socket.socket] = set()
        self._refusing = False
        self.carried = 0  # bytes, both ways
        # While one of these is clear, what travels in its direction is held.
        self.requests = threading.Event()
        self.replies = threading.Event()
        self.resume()
        threading.Thread(target=self._accept, daemon=True).start()

    def stall(self) -> None:
        """Hold all bytes in both directions, until `resume`."""
        self.requests.clear()
        self.replies.clear()

    def resume(self) -> None:
        self.requests.set()
        self.replies.set()

    def cut(self, *, refuse: bool = False) -> None:
        """End every connection, losing what was held. `refuse` bars new ones until the next cut."""
        with self._lock:
            self._refusing = refuse
            for connection in self._sockets:
                _shut(connection)
        self.resume()

    def go_silent(self) -> None:
        """Make the present connections lose all that is sent, as when a router forgets them."""
        with self._lock:
            self._silent.update(self._sockets)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        _shut(self._listener)
        self._listener.close()
        self.cut(refuse=True)

    def _accept(self) -> None:
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                threading.Thread(target=self._carry, args=(client,), daemon=True).start()

    def _carry(self, client: socket.socket) -> None:
        """Relay one connection to its end.

        Only this method closes its sockets, so no pump writes to a descriptor that was reused.
        """
        host, _, port = self._server.address.partition(":")
        with client, socket.socket() as server:
            with self._lock:
                if self._refusing or not port or server.connect_ex((host, int(port))):
                    return
                self._sockets |= {client, server}
            back = threading.Thread(
                target=self._pump, args=(server, client, self.replies), daemon=True
            )
            back.start()
            self._pump(client, server, self.requests)
            back.join()
            with self._lock:
                self._sockets -= {client, server}
                self._silent -= {client, server}

    def _pump(self, source: socket.socket, target: socket.socket, gate: threading.Event) -> None:
        with suppress(OSError):
            target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := source.recv(1 << 16):
                gate.wait()
                self.carried += len(data)
                if source not in self._silent:
                    target.sendall(data)
        # Shut the source too: its sender may be blocked, now that no one reads from it.
        _shut(target)
        _shut(source)


def _shut(connection: socket.socket) -> None:
    with suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)
