"""Resolving host names with the operating system's resolver instead of gRPC's.

gRPC's own resolver reads only the hosts file and DNS. It misses names that every other program on
the machine finds, such as `pi.local` through mDNS. So gRPC is given addresses, and never a name.
"""

import socket
import threading
from concurrent.futures import Future
from typing import Any

from rbnb.model.address import split_address
from rbnb.model.errors import Unavailable


def resolve_host(host: str, flags: int = 0) -> list[str]:
    """Return a host's IP addresses, best first, with IPv6 in brackets. This can block for long."""
    try:
        found = socket.getaddrinfo(host.strip("[]"), 0, type=socket.SOCK_STREAM, flags=flags)
    except (OSError, UnicodeError) as error:
        cause = getattr(error, "strerror", None) or "it is not a valid host name"
        raise Unavailable(f"the name {host!r} does not resolve on this machine: {cause}") from None
    return list(dict.fromkeys(_format_host(address) for *_, address in found))


def _format_host(address: tuple[Any, ...]) -> str:
    if len(address) == 2:
        return str(address[0])
    host, _, _, interface = address
    return f"[{host}%{interface}]" if interface else f"[{host}]"


class Resolver:
    """Resolves one client's server addresses in the background, and caches the results.

    It is not thread-safe: its caller does the locking.
    """

    def __init__(self) -> None:
        self._lookups: dict[str, Future[str]] = {}

    def target_of(self, address: str) -> Future[str]:
        """Return a future of the gRPC target for `HOST:PORT`.

        A lookup continues if its caller stops waiting, and the next caller gets its result.
        """
        lookup = self._lookups.get(address)
        if lookup is None or (lookup.done() and lookup.exception()):
            lookup = self._lookups[address] = _start_lookup(*split_address(address))
        return lookup

    def forget(self, address: str) -> None:
        """Drop a cached result. Call this when a server does not answer: it may have moved."""
        self._lookups.pop(address, None)


def _start_lookup(host: str, port: int) -> Future[str]:
    lookup = Future[str]()
    lookup.set_running_or_notify_cancel()  # so that no caller can cancel it for the others

    def look_up() -> None:
        try:
            lookup.set_result(_target(resolve_host(host), port))
        except Unavailable as error:
            lookup.set_exception(error)

    try:
        lookup.set_result(_target(resolve_host(host, socket.AI_NUMERICHOST), port))
    except Unavailable:  # it is a name; a daemon thread cannot hold up the program's exit
        threading.Thread(target=look_up, name="rbnb-resolver", daemon=True).start()
    return lookup


def _target(hosts: list[str], port: int) -> str:
    """Write a gRPC target. It has one address family, so IPv4 is mapped to IPv6 if both occur."""
    if not any(":" in host for host in hosts):
        return "ipv4:" + ",".join(f"{host}:{port}" for host in hosts)
    mapped = (host.replace("%", "%25") if ":" in host else f"[::ffff:{host}]" for host in hosts)
    return "ipv6:" + ",".join(f"{host}:{port}" for host in mapped)
