"""A loopback TCP relay in front of a test's own server, to cut and stall the link."""

import socket
import threading
from contextlib import suppress


class Relay:
    def __init__(self, server):
        host, port = server.address.split(":")
        self._target = host, int(port)
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.address = f"127.0.0.1:{self._listener.getsockname()[1]}"
        self._sockets = []
        self._refusing = False
        self._silent = set()
        # While this is clear, requests get through and replies do not.
        self.replies = threading.Event()
        self.replies.set()
        threading.Thread(target=self._accept, daemon=True).start()

    def cut(self, *, refuse=False):
        """End every connection, losing the replies that were held."""
        self._refusing = refuse
        while self._sockets:
            _end(self._sockets.pop())
        self.replies.set()

    def go_silent(self):
        """The connections so far lose all that is sent, as when a router forgets them."""
        self._silent.update(self._sockets)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        _end(self._listener)
        self.cut()

    def _accept(self):
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                server = socket.socket()
                if self._refusing or server.connect_ex(self._target):
                    _end(client)
                    _end(server)
                    continue
                self._sockets += [client, server]
                for ends in ((client, server, None), (server, client, self.replies)):
                    threading.Thread(target=_pump, args=(*ends, self._silent), daemon=True).start()


def _pump(source, target, gate, silent):
    with suppress(OSError):
        target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        while data := source.recv(1 << 16):
            if gate:
                gate.wait()
            if source not in silent:
                target.sendall(data)
    _end(target)


def _end(connection):
    with suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)
    connection.close()
