"""A front for Mosquitto that refuses MQTT 5, as a broker of 3.1.1 does."""

import select
import socket
import socketserver
import threading
from contextlib import suppress

_VERSION_5 = b"\0\4MQTT\5"
_UNACCEPTABLE_VERSION = b"\x20\2\0\1"


class OldBroker(socketserver.ThreadingTCPServer):
    daemon_threads = True

    def __init__(self, broker):
        super().__init__(("127.0.0.1", 0), socketserver.BaseRequestHandler)
        self.address = f"127.0.0.1:{self.server_address[1]}"
        self.refused = 0
        self._behind = ("127.0.0.1", broker.port)
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def finish_request(self, client, address):
        if _VERSION_5 in (connect := client.recv(4096)):
            self.refused += 1
            client.sendall(_UNACCEPTABLE_VERSION)
            return
        with suppress(ConnectionError), socket.create_connection(self._behind) as broker:
            broker.sendall(connect)
            other = {client: broker, broker: client}
            while data := (ready := select.select([*other], [], [])[0][0]).recv(65536):
                other[ready].sendall(data)

    def __exit__(self, *exception):
        self.shutdown()
        self.server_close()
