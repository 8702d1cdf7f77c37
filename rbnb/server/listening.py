"""Whether the server may and can listen at an address."""

import ipaddress
import os
import socket

from rbnb.model.errors import InvalidArgument, Unavailable
from rbnb.server.config import Config


def is_loopback(host: str) -> bool:
    try:
        found = socket.getaddrinfo(host.strip("[]"), 0, type=socket.SOCK_STREAM)
    except OSError as error:
        raise Unavailable(f"cannot listen on {host}: {error.strerror}") from None
    return all(ipaddress.ip_address(address[0]).is_loopback for *_, address in found)


def check_exposure(host: str, config: Config) -> str | None:
    """Refuse to be open to the network by accident. Returns a warning, if one is due."""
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
    try:
        family, *_, address = socket.getaddrinfo(host.strip("[]"), port, type=socket.SOCK_STREAM)[0]
        return socket.create_server(address, family=family)
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
        raise Unavailable(f"cannot listen on {host}:{port}: {cause}") from None
