"""Checks and binds the addresses that the server listens on, and limits its connections."""

import ipaddress
import os
import socket
import sys
from contextlib import ExitStack, suppress
from typing import Any

from rbnb.config.server import Config
from rbnb.model.errors import InvalidArgument, Unavailable
from rbnb.wire.resolver import resolve_host

_MAX_OPEN_FILES = 1 << 20


def is_loopback(host: str) -> bool:
    return all(ipaddress.ip_address(each.strip("[]")).is_loopback for each in resolve_host(host))


def http_connection_limit() -> int:
    """Return how many connections HTTP may have: a quarter of the limit on open files."""
    return _open_files() // 4


def grpc_connection_limit() -> int:
    """Return how many connections gRPC may have.

    Together with HTTP's share, it leaves an eighth of the descriptors for files and outgoing links.
    """
    return _open_files() * 5 // 8


def _open_files() -> int:
    if sys.platform == "win32":
        return _MAX_OPEN_FILES
    import resource

    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    return _MAX_OPEN_FILES if limit == resource.RLIM_INFINITY else min(limit, _MAX_OPEN_FILES)


def check_exposure(host: str, config: Config) -> str | None:
    """Refuse to listen beyond loopback with no tokens, unless that is asked for.

    Return a warning if the server will be open to anyone, or unencrypted.
    """
    if is_loopback(host):
        return None
    if config.no_auth:
        return f"anyone who reaches {host} can read, write and delete every ring"
    if not config.grants:
        raise InvalidArgument(
            f"{host} is open to other machines, and there are no tokens: make one with"
            " `rbnb token new`, or pass --no-auth to let anyone read, write and delete"
        )
    return None if config.tls else "without TLS, tokens and data cross the network unencrypted"


def listen_on(host: str, port: int) -> socket.socket:
    """Return a listening socket, or raise `Unavailable` with the reason."""
    try:
        family, *_, address = socket.getaddrinfo(host.strip("[]"), port, type=socket.SOCK_STREAM)[0]
        return socket.create_server(address, family=family)
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
        raise Unavailable(f"cannot listen on {host}:{port}: {cause}") from None


def bind_grpc(server: Any, host: str, port: int, credentials: Any) -> int:
    """Bind a gRPC server to the addresses that the system has for a host, and return the port."""
    first, *others = resolve_host(host)

    def bind(ip: str, port: int) -> int:
        if credentials:
            return int(server.add_secure_port(f"{ip}:{port}", credentials))
        return int(server.add_insecure_port(f"{ip}:{port}"))

    try:
        with ExitStack() as held:
            if first == "0.0.0.0" and sys.platform != "win32":
                port = _hold_ipv6(port, held)
            port = bind(first, port)
    except RuntimeError:
        raise Unavailable(f"cannot listen on {host}:{port}: the port is busy") from None
    for ip in others:
        with suppress(RuntimeError):  # such as ::1 for localhost, where IPv6 is turned off
            bind(ip, port)
    return port


def _hold_ipv6(wanted: int, held: ExitStack) -> int:
    """Occupy a port on IPv6 until `held` is closed, so that gRPC binds it on IPv4 alone.

    Told to bind 0.0.0.0, gRPC binds [::] for both families, and has no option against that. It
    falls back on IPv4 alone if that bind fails. This returns the port, which is any free one if
    `wanted` is 0.
    """
    with listen_on("0.0.0.0", wanted) as probe:
        port: int = probe.getsockname()[1]
    with suppress(OSError):  # there is no IPv6, or that side is taken, so gRPC cannot bind it
        held.enter_context(socket.create_server(("::", port), family=socket.AF_INET6))
    return port
