"""`Appender`: logs one server's appends to one ring, and resolves the late ones first.

Whether a sample is a repeat depends on what a replica still holds, so it cannot be decided when the
log is applied. The writing server decides it, and logs the result. If another entry gets in first
that could have changed the result, the entry is void (see `fence`), and is made again here.

- Appends that are in order need no resolving, and go out without waiting for each other.
- Any other append waits until those before it are applied, and those after it wait for it. So a
  session's appends keep their order, and only one at a time is resolved.
"""

import asyncio
import random
from functools import partial
from time import monotonic

from rbnb.cluster.fence import OutOfTurn, Overtaken, Premise, fence_writer
from rbnb.cluster.log import Interleaved
from rbnb.cluster.replica import Replica
from rbnb.model.errors import Unreachable
from rbnb.model.times import MIN_TIME
from rbnb.store import Append, LocalStore, Ring
from rbnb.system.backoff import Backoff
from rbnb.system.thread_pool import ThreadPool

# After this long, an append is no longer resolved. Its client may have turned to another server
# and gone on, and a stale replacement would then undo a later one.
PATIENCE_SECONDS = 10.0


class Appender:
    """Writes appends through a replica. `readers` are the threads that resolve them."""

    def __init__(self, replica: Replica, local: LocalStore, readers: ThreadPool) -> None:
        self._replica = replica
        self._local = local
        self._readers = readers
        self._turn = asyncio.Lock()
        # The appends that went out without waiting, in order. Each resolves when it has ended.
        self._in_flight: list[asyncio.Future[None]] = []
        self._newest: dict[str, int] = {}  # by channel, the latest time in those appends
        self._is_retrying = False  # whether one of them did not count

    async def append(self, change: Append) -> Ring:
        """Log an append, and return the ring just after it. Appends keep the order of the calls."""
        deadline = monotonic() + PATIENCE_SECONDS
        async with self._turn:
            await self._replica.give_way()
            if self._is_retrying or not self._is_in_order(change):
                await _all_ended(self._in_flight)
                if not self._is_in_order(change):
                    return await self._resolve_and_write(change, deadline, is_retry=False)
        for track in change.block.tracks if change.block else ():
            self._newest.update(dict.fromkeys(track.names, track.timing.last))
        self._in_flight.append(ended := asyncio.Future[None]())
        try:
            return await self._replica.write(change, _in_order(change))
        except (Overtaken, OutOfTurn, Interleaved):
            self._is_retrying = True
            await _all_ended(self._in_flight[: self._in_flight.index(ended)])
            return await self._resolve_and_write(change, deadline, is_retry=True)
        finally:
            self._in_flight.remove(ended)
            if not self._in_flight:
                self._newest, self._is_retrying = {}, False
            ended.set_result(None)

    def _is_in_order(self, change: Append) -> bool:
        """Return whether an append needs no resolving, also after those that are in flight."""
        ring = self._local.rings.get(change.name)
        if ring and change.needs_resolving(ring):
            return False
        for track in change.block.tracks if change.block and self._newest else ():
            latest = track.timing.first - _in_order(change).strict
            if any(self._newest.get(name, MIN_TIME) > latest for name in track.names):
                return False
        return True

    async def _resolve_and_write(self, change: Append, deadline: float, *, is_retry: bool) -> Ring:
        """Resolve an append against the whole log so far and log it, until its entry counts."""
        backoff = Backoff(0.005, 0.5)
        while True:
            await self._replica.refresh()
            if monotonic() > deadline:
                raise Unreachable(f"ring {change.name!r} is too busy to take these frames now")
            resolving = self._readers.submit(partial(self._resolved, change))
            resolved, premise = await asyncio.wrap_future(resolving)
            try:
                return await self._replica.write(resolved, premise._replace(retry=is_retry))
            except (Overtaken, Interleaved):
                if is_retry:  # another server may be trying again too
                    await asyncio.sleep(random.uniform(0, backoff.next_delay()))
                is_retry = True

    def _resolved(self, change: Append) -> tuple[Append, Premise]:
        change.report.repeats = 0  # an earlier attempt may have found some
        with self._local.snapshot() as snapshot:
            ring = snapshot.rings.get(change.name)
            if refusal := fence_writer(change, ring):
                raise refusal
            if not (ring and change.needs_resolving(ring)):
                return change, _in_order(change)
            resolved = change.resolved(ring, snapshot.view_of, self._local.sample_indexes)
        return resolved, Premise.of_resolved(resolved, ring)


def _in_order(change: Append) -> Premise:
    return Premise(strict=bool(change.policy and change.policy.is_strict))


async def _all_ended(appends: list[asyncio.Future[None]]) -> None:
    if appends:
        await asyncio.wait(appends)
