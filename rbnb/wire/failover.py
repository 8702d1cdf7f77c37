"""Chooses which of several servers gets the next call, for clients and for servers' links.

Each source has its own order of the servers, which is the same for every client. So sources spread
out, and a sink goes to the server that has its source's ring anyway. A server gets a health check
first, unless it has just answered one, since a call that has begun cannot always be repeated
elsewhere.
"""

import hashlib
import math
from collections.abc import Iterator, Sequence
from time import monotonic

HEALTH_CHECK = "/grpc.health.v1.Health/Check"
HEALTH_SECONDS = 2.0
SERVING, NOT_SERVING = b"\x08\x01", b"\x08\x02"  # each a whole `HealthCheckResponse`

_TRUSTED_SECONDS = 1.0  # a passed health check is good for this long
_AVOIDED_SECONDS = 60.0  # a server that has failed comes last for this long


class Failover:
    """Remembers which servers have answered or failed, and says which one to try next.

    It does no I/O. The caller makes the health checks, so threads and event loops can both use it.
    """

    def __init__(self, addresses: Sequence[str]) -> None:
        self._addresses = addresses
        self._answered = dict.fromkeys(addresses, -math.inf)
        self._failed = dict.fromkeys(addresses, -math.inf)

    def search(self, subject: str) -> Iterator[tuple[str, bool]]:
        """Find the server for a call. Yields pairs of an address and whether it is the chosen one.

        For an address that is not chosen, the caller makes a health check and passes the result to
        `note` before it asks for the next pair. The last pair, and only that, is the chosen one.
        If no server is healthy, the first in order is chosen, so that the call itself fails with
        the reason.
        """
        order = self.order(subject)
        for address in order:
            if self._is_trusted(address):
                break
            yield address, False
            if self._is_trusted(address):
                break
        else:
            address = order[0]
        yield address, True

    def order(self, subject: str) -> Sequence[str]:
        """Return the addresses in order of preference. Those that failed recently come last.

        `subject` is the source or the context that the call is about, and its hash orders
        the rest. If it is empty, they stay in the order in which they were given.
        """
        if len(self._addresses) == 1:
            return self._addresses
        long_ago = monotonic() - _AVOIDED_SECONDS

        def rank(address: str) -> tuple[float, bytes]:
            score = hashlib.sha256(f"{subject} {address}".encode()).digest() if subject else b""
            return max(self._failed[address], long_ago), score

        return sorted(self._addresses, key=rank)

    def note(self, address: str, *, healthy: bool) -> None:
        """Record the result of a health check, or that a call to this address has failed."""
        self._answered[address] = monotonic() if healthy else -math.inf
        self._failed[address] = -math.inf if healthy else monotonic()

    def _is_trusted(self, address: str) -> bool:
        """Return whether an address needs no health check: it is alone, or just passed one."""
        alone = len(self._addresses) == 1
        return alone or monotonic() < self._answered[address] + _TRUSTED_SECONDS
