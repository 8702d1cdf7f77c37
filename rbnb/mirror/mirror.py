"""A mirror's life: one round after another, across lost links and restarts of either server."""

import asyncio
from collections.abc import Callable, Mapping
from time import monotonic

from rbnb.config.mirror_spec import MirrorSpec
from rbnb.mirror.holds import Holds
from rbnb.mirror.log import MirrorLog
from rbnb.mirror.round import MirrorState, Round
from rbnb.model.errors import Error, Unavailable
from rbnb.wire import transport
from rbnb.wire.links import Link, Remote

_FIRST_RETRY_SECONDS = 0.05
_MAX_RETRY_SECONDS = 2.0


class Mirror:
    """If `strict`, `run` raises whatever refuses it for good before it has begun to copy."""

    def __init__(
        self, orders: MirrorSpec, origin: Link, destination: Link, log: MirrorLog, *, strict: bool
    ) -> None:
        self._orders = orders
        self._links = origin, destination
        self._log = log
        self._memory = MirrorState(Holds(log), strict)
        self.outage = "it has yet to connect"  # empty while it runs
        self._has_complained = False

    @property
    def refusals(self) -> Mapping[str, bool]:
        """As `Holds.reasons`."""
        return self._memory.holds.reasons

    @property
    def stored(self) -> Mapping[str, tuple[str, int]]:
        """For each source that it has opened: the origin's ring, and how far that is copied."""
        copies = self._memory.copies.items()
        return {source: (copy.mark.ring_id, copy.stored_until) for source, copy in copies}

    async def run(self, begun: Callable[[], object] = lambda: None) -> None:
        """Until it is cancelled. It calls `begun` once."""
        delay, calls = _FIRST_RETRY_SECONDS, [begun]

        def in_force() -> None:
            if self._has_complained:
                self._log.warning("the mirror runs again")
            self.outage, self._has_complained, self._memory.strict = "", False, False
            while calls:
                calls.pop()()

        try:
            while True:
                began, attempt = (
                    monotonic(),
                    Round(self._orders, *self._links, self._memory, self._log),
                )
                try:
                    await attempt.run(in_force)
                except Exception as error:
                    if self._memory.strict and not isinstance(error, Unavailable):
                        raise
                    self._complain(error)
                    self._adjust_pings(monotonic() - began if attempt.is_stuck else 0)
                lasted = monotonic() - began > _MAX_RETRY_SECONDS
                delay = _FIRST_RETRY_SECONDS if lasted else min(2 * delay, _MAX_RETRY_SECONDS)
                await asyncio.sleep(delay)
        finally:
            for link in self._remotes:
                await link.close()

    @property
    def _remotes(self) -> list[Remote]:
        return [link for link in self._links if isinstance(link, Remote)]

    def _complain(self, error: Exception) -> None:
        if not isinstance(error, Error):
            self._log.error("the mirror failed", exc_info=error)
        if (outage := str(error)) != self.outage:
            self._log.warning("the mirror waits, and tries again: %s", outage)
        self.outage, self._has_complained = outage, True

    def _adjust_pings(self, stuck_seconds: float) -> None:
        for link in self._remotes:
            if not stuck_seconds:
                link.ping_seconds = link.endpoint.ping_seconds
            elif stuck_seconds > link.ping_seconds:
                link.ping_seconds = transport.longer_ping(link.ping_seconds)
