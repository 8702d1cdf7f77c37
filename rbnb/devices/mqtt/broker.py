"""The settings for an MQTT broker, their checks, and a lock that keeps a session to one command."""

import errno
import hashlib
import ipaddress
import socket
import ssl
import sys
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NoReturn

import filelock

from rbnb.model.address import split_address
from rbnb.model.errors import InvalidArgument

_PORT = 1883
_TLS_PORT = 8883
_MAX_TEXT_BYTES = 65_535
# Every broker must accept a client id of this many letters and digits.
_ID_LENGTH = 23


@dataclass(frozen=True, slots=True)
class Broker:
    """A broker's address, and the client id, login and TLS settings to connect with."""

    host: str
    port: int
    client_id: str
    user: str | None = None
    password: str | None = field(default=None, repr=False)
    tls: ssl.SSLContext | None = None

    def __str__(self) -> str:
        return f"the broker at {self.host}:{self.port}"


def to_broker(
    source: str,
    address: str,
    *,
    client_id: str | None = None,
    user: str | None = None,
    password: str | None = None,
    trust: str | None = None,
    certificate: str | None = None,
    key: str | None = None,
) -> Broker:
    """Check the command's options, and build a `Broker`.

    The default client id is derived from the host and the source, so a restart resumes the session.
    """
    if "@" in address:  # not quoted, since it may hold a password
        raise InvalidArgument("give the login with --user and --password, and not in --broker")
    if password is not None and user is None:
        raise InvalidArgument("a password for the broker needs --user too")
    if key and not certificate:
        raise InvalidArgument("--broker-key goes with --broker-certificate")
    if trust is None and (certificate or address.startswith("mqtts://")):
        trust = "on"
    tls = None if trust in (None, "off") else _context(trust, certificate, key)
    address = address.removeprefix("mqtt://").removeprefix("mqtts://").removesuffix("/")
    host, port = split_address(address, _TLS_PORT if tls else _PORT)
    if port == 0:
        raise InvalidArgument(f"{address!r} has port 0, where no broker can be")
    if client_id is None:
        names = f"{socket.gethostname()}/{source}".encode(errors="replace")
        client_id = f"rbnb{hashlib.sha256(names).hexdigest()}"[:_ID_LENGTH]
    _check_text("client id", client_id)
    return Broker(host, port, client_id, user, password, tls)


def checked_filters(filters: Iterable[str]) -> list[str]:
    """Return the topic filters without repeats, and refuse any that MQTT does not allow."""
    unique = [*dict.fromkeys(filters)]
    for each in unique:
        _check_text("topic filter", each)
        levels = each.split("/")
        if "#" in levels[:-1] or any(len(level) > 1 and {*level} & {*"#+"} for level in levels):
            raise InvalidArgument(
                f"{each!r} is not a topic filter: + stands for one whole level,"
                " and # for all that follow"
            )
    return unique


def _check_text(what: str, text: str) -> None:
    if not (text.isprintable() and 0 < len(text.encode()) <= _MAX_TEXT_BYTES):
        raise InvalidArgument(f"{text[:60]!r} cannot be a {what}")


def _context(trust: str | None, certificate: str | None, key: str | None) -> ssl.SSLContext:
    """Build the TLS context. `trust` is "on" for the system's authorities, or else a file."""

    def encrypted() -> NoReturn:
        raise InvalidArgument(f"{key or certificate} has a passphrase, which rbnb cannot use")

    file = trust
    try:
        context = ssl.create_default_context(cafile=None if trust == "on" else trust)
        if file := certificate:
            context.load_cert_chain(file, key, encrypted)
    except OSError as error:
        why = "it is not the PEM that TLS needs" if isinstance(error, ssl.SSLError) else None
        raise InvalidArgument(f"cannot use {file}: {why or error.strerror}") from None
    # From Python 3.13 on, the default refuses an authority as `openssl req -x509` makes it.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    return context


@contextmanager
def session_lock(broker: Broker) -> Iterator[None]:
    """Keep other commands on this machine from using the same session.

    A broker gives a session to the client that came last. Two with one client id would take turns,
    and each would store only part of the messages. The system frees the lock when the process ends,
    even if it is killed.
    """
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
    """Return the broker's name and addresses, since another command may know it by another name."""
    names = {host := broker.host.strip("[]").lower()}
    with suppress(OSError, ValueError):  # connecting will report it
        for *_, address in socket.getaddrinfo(host, broker.port, type=socket.SOCK_STREAM):
            names.add(str(ipaddress.ip_address(address[0])))
    return names


def _lock(name: str, stack: ExitStack) -> bool:
    """Take a lock, or return false if another process holds it.

    If the system cannot lock at all, this returns true, so that recording goes ahead.
    """
    try:
        if sys.platform == "linux":
            # Unlike a file, an abstract socket is also seen by services with a private /tmp.
            stack.enter_context(socket.socket(socket.AF_UNIX)).bind(f"\0{name}")
        else:
            stack.enter_context(filelock.FileLock(Path(tempfile.gettempdir(), name), timeout=0))
    except OSError as error:
        return not (isinstance(error, filelock.Timeout) or error.errno == errno.EADDRINUSE)
    return True
