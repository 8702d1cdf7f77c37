"""Parsing of network addresses, written `HOST:PORT`, and the default ports."""

import re

from rbnb.model.errors import InvalidArgument

DEFAULT_PORT = 3333
DEFAULT_ADDRESS = f"127.0.0.1:{DEFAULT_PORT}"
DEFAULT_HTTP_PORT = 3334
DEFAULT_HTTP_ADDRESS = f"127.0.0.1:{DEFAULT_HTTP_PORT}"

_ADDRESS = re.compile(r"(\[[0-9A-Za-z:.%]+\]|[\w.-]+)(?::([0-9]{1,5}))?")


def split_address(address: object, default_port: int = DEFAULT_PORT) -> tuple[str, int]:
    """Return an address's host and port. An IPv6 host keeps its brackets; the port is optional."""
    found = _ADDRESS.fullmatch(address.strip()) if isinstance(address, str) else None
    if not found or found[1].isdigit() or int(found[2] or 0) > 65535:
        raise InvalidArgument(f"{address!r} is not an address such as '127.0.0.1:{default_port}'")
    return found[1], int(found[2] or default_port)


def to_addresses(text: object) -> tuple[str, ...]:
    """Parse one address, or several separated by commas, into distinct `HOST:PORT` texts."""
    parts = text.split(",") if isinstance(text, str) else [text]
    return tuple(dict.fromkeys("{}:{}".format(*split_address(part)) for part in parts))
