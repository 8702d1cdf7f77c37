"""Which of a cluster's servers gets the next call.

Each source has an order of its own among the servers, the same for every client. So sources spread
out, and a sink goes where its source's ring is anyway. A server is asked for its health first,
unless it has just answered: a call that has begun cannot always be made again elsewhere.
"""

import hashlib
import math
from collections.abc import Iterator, Sequence
from time import monotonic

HEALTH_CHECK = "/grpc.health.v1.Health/Check"
HEALTH_SECONDS = 2.0
SERVING, NOT_SERVING = b"\x08\x01", b"\x08\x02"  # each a whole `HealthCheckResponse`

_TRUSTED_SECONDS = 1.0
_AVOIDED_SECONDS = 60.0


class Failover:
    def __init__(self, addresses: Sequence[str]) -> None:
        self._addresses = addresses
        self._answered = dict.fromkeys(addresses, -math.inf)
        self._failed = dict.fromkeys(addresses, -math.inf)

    def search(self, home: str) -> Iterator[tuple[str, bool]]:
        """Find the server for a call. Yields pairs of an address and whether it is the chosen one.

        For an address that is not chosen, the caller makes a health check and passes the result to
        `note` before it asks for the next pair. The last pair, and only that, is the chosen one.
        If no server is healthy, the first in order is chosen, so that the call itself fails with
        the reason.
        """
        order = self.order(home)
        for address in order:
            if self._is_trusted(address):
                break
            yield address, False
            if self._is_trusted(address):
                break
        else:
            address = order[0]
        yield address, True

    def order(self, home: str) -> Sequence[str]:
        """`home` is the source or the context that the call is about, if it has one."""
        if len(self._addresses) == 1:
            return self._addresses
        long_ago = monotonic() - _AVOIDED_SECONDS

        def rank(address: str) -> tuple[float, bytes]:
            liking = hashlib.sha256(f"{home} {address}".encode()).digest() if home else b""
            return max(self._failed[address], long_ago), liking

        return sorted(self._addresses, key=rank)

    def note(self, address: str, *, healthy: bool) -> None:
        self._answered[address] = monotonic() if healthy else -math.inf
        self._failed[address] = -math.inf if healthy else monotonic()

    def _is_trusted(self, address: str) -> bool:
        alone = len(self._addresses) == 1
        return alone or monotonic() < self._answered[address] + _TRUSTED_SECONDS
