"""Keeps two commands on one machine out of one session.

A broker gives a session to the client that came last. Two that share a client id would take turns,
and each would store only part of the messages.
"""

import errno
import hashlib
import ipaddress
import socket
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import filelock

from rbnb.devices.mqtt.broker import Broker
from rbnb.model.errors import InvalidArgument


@contextmanager
def claimed(broker: Broker) -> Iterator[None]:
    """The system frees the claim when the process ends, also if it is killed."""
    with ExitStack() as stack:
        for host in sorted(_names_of(broker)):
            session = f"{host} {broker.port} {broker.client_id}".encode(errors="replace")
            if not _lock(f"rbnb-mqtt-{hashlib.sha256(session).hexdigest()[:32]}", stack):
                raise InvalidArgument(
                    f"another `rbnb mqtt` on this machine has the session {broker.client_id} at"
                    f" {broker}, and each would get only part of the messages; give this one"
                    " a --client-id of its own"
                )
        yield


def _names_of(broker: Broker) -> set[str]:
    """With its addresses, since the other command may know the broker by another name."""
    names = {host := broker.host.strip("[]").lower()}
    with suppress(OSError, ValueError):  # connecting will report it
        for *_, address in socket.getaddrinfo(host, broker.port, type=socket.SOCK_STREAM):
            names.add(str(ipaddress.ip_address(address[0])))
    return names


def _lock(name: str, stack: ExitStack) -> bool:
    """Returns false if another holds the lock. A system that cannot lock stops no recording."""
    try:
        if sys.platform == "linux":
            # Unlike a file, an abstract socket is also seen by services with a private /tmp.
            stack.enter_context(socket.socket(socket.AF_UNIX)).bind(f"\0{name}")
        else:
            stack.enter_context(filelock.FileLock(Path(tempfile.gettempdir(), name), timeout=0))
    except OSError as error:
        return not (isinstance(error, filelock.Timeout) or error.errno == errno.EADDRINUSE)
    return True
