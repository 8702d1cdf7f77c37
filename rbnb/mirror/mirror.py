"""Keeps a mirror running across lost links and restarts of either server, round after round."""

import asyncio
from collections.abc import Callable, Mapping
from time import monotonic

from rbnb.config.mirror_spec import MirrorSpec
from rbnb.mirror.holds import Holds
from rbnb.mirror.log import MirrorLog
from rbnb.mirror.round import MirrorState, Round
from rbnb.model.errors import Error, Unavailable
from rbnb.system.backoff import Backoff
from rbnb.wire import transport
from rbnb.wire.links import Link, Remote

# The pause between rounds. After a round that ran for no more than `_MAX_RETRY_SECONDS`, the pause
# doubles each time, up to that maximum.
_MIN_RETRY_SECONDS = 0.05
_MAX_RETRY_SECONDS = 2.0


class Mirror:
    """Copies the rings that `spec` selects from the origin to the destination.

    If `strict` is true, `run` raises a permanent refusal that comes before copying has begun. All
    other failures are logged and retried.
    """

    def __init__(
        self, spec: MirrorSpec, origin: Link, destination: Link, log: MirrorLog, *, strict: bool
    ) -> None:
        self._spec = spec
        self._links = origin, destination
        self._log = log
        self._state = MirrorState(Holds(log), strict)
        self.outage = "it has yet to connect"  # why it is not running, or "" while it runs
        self._has_logged_outage = False

    @property
    def refusals(self) -> Mapping[str, bool]:
        """Each reason why a source is on hold, with True if this mirror is only on standby."""
        return self._state.holds.reasons

    @property
    def stored(self) -> Mapping[str, tuple[str, int]]:
        """For each opened source, the id of the origin's ring and its first frame not copied."""
        copies = self._state.copies.items()
        return {source: (copy.mark.ring_id, copy.stored_until) for source, copy in copies}

    async def run(self, on_first_start: Callable[[], object] = lambda: None) -> None:
        """Copy until cancelled. `on_first_start` is called once, when copying first begins."""
        backoff, calls = Backoff(2 * _MIN_RETRY_SECONDS, _MAX_RETRY_SECONDS), [on_first_start]

        def on_running() -> None:
            if self._has_logged_outage:
                self._log.warning("the mirror runs again")
            self.outage, self._has_logged_outage, self._state.strict = "", False, False
            while calls:
                calls.pop()()

        try:
            while True:
                began = monotonic()
                attempt = Round(self._spec, *self._links, self._state, self._log)
                try:
                    await attempt.run(on_running)
                except Exception as error:
                    if self._state.strict and not isinstance(error, Unavailable):
                        raise
                    self._log_outage(error)
                    self._adjust_pings(monotonic() - began if attempt.is_stuck else 0)
                if ran_long := monotonic() - began > _MAX_RETRY_SECONDS:
                    backoff.reset()
                await asyncio.sleep(_MIN_RETRY_SECONDS if ran_long else backoff.next_delay())
        finally:
            for link in self._remotes:
                await link.close()

    @property
    def _remotes(self) -> list[Remote]:
        return [link for link in self._links if isinstance(link, Remote)]

    def _log_outage(self, error: Exception) -> None:
        if not isinstance(error, Error):
            self._log.error("the mirror failed", exc_info=error)
        if (outage := str(error)) != self.outage:
            self._log.warning("the mirror waits, and tries again: %s", outage)
        self.outage, self._has_logged_outage = outage, True

    def _adjust_pings(self, stuck_seconds: float) -> None:
        """Lengthen the ping interval after a round that was stuck, and otherwise restore it.

        On a very slow link, the answer to a ping waits behind the data. The link then counts as
        dead before a single delivery has got through.
        """
        for link in self._remotes:
            if not stuck_seconds:
                link.ping_seconds = link.endpoint.ping_seconds
            elif stuck_seconds > link.ping_seconds:
                link.ping_seconds = transport.longer_ping(link.ping_seconds)
