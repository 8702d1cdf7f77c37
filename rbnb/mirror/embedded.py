"""Runs a mirror from a server's config inside that server, for which it needs no token."""

import asyncio
from collections.abc import Iterator

from rbnb.config.links import MirrorConfig
from rbnb.mirror.log import MirrorLog
from rbnb.mirror.mirror import Mirror
from rbnb.model.rights import Caller
from rbnb.server.rpc.in_process import LocalClient
from rbnb.server.service import RingsService
from rbnb.server.telemetry.status import Condition
from rbnb.system.coroutines import cancel_and_wait
from rbnb.wire.links import Link, Remote


class EmbeddedMirror:
    """A mirror that pushes from this server or pulls to it, and shows in its status.

    It starts running as soon as it is created.
    """

    def __init__(self, config: MirrorConfig, service: RingsService) -> None:
        self._config = config
        self._hub = service.hub
        caller = Caller(f"mirrors.{config.name}", {"read": ["*", "_*"], "write": ["*"]})
        here: Link = LocalClient(service, caller, f"mirror:{config.name}")
        there: Link = Remote(config.endpoint, compress=config.pushes and config.spec.compress)
        links = (here, there) if config.pushes else (there, here)
        log = MirrorLog(service.hub.log, f"mirror {config.name!r}: ")
        self._mirror = Mirror(config.spec, *links, log, strict=False)
        self._task = asyncio.create_task(self._mirror.run())
        service.reporter.conditions.append(self._conditions)

    async def stop(self) -> None:
        await cancel_and_wait(self._task)

    def _conditions(self) -> Iterator[Condition]:
        """Yield this mirror's lines of the server's status."""
        config, mirror = self._config, self._mirror
        way = "to" if config.pushes else "from"
        title = f"mirror {config.name!r} {way} {config.endpoint.address}"
        if mirror.outage:
            is_known = config.pushes and mirror.stored
            behind = f", {self._frames_behind():,} frames behind" if is_known else ""
            yield Condition(f"{title} is down{behind}: {mirror.outage}", healthy=False)
        else:
            yield Condition(f"{title} is running", healthy=True)
        for refusal, stands_by in mirror.refusals.items():
            yield Condition(f"{title}: {refusal}", healthy=stands_by)

    def _frames_behind(self) -> int:
        """Count this server's frames that a pushing mirror has yet to copy."""
        stored, count = self._mirror.stored, 0
        for source, ring in self._hub.rings.items():
            if self._config.spec.selection.reaches(source):
                ring_id, frame = stored.get(source, ("", 0))
                count += ring.end - (frame if ring_id == ring.id else 0)
        return count
