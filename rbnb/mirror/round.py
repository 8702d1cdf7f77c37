"""A mirror's work from one survey of both servers until a link fails or a source must try again."""

import asyncio
import random
from collections.abc import Callable
from dataclasses import dataclass, field
from time import monotonic
from typing import NoReturn

from rbnb.config.mirror_spec import MirrorSpec
from rbnb.mirror.copy import CopyWriter, UnackedBytes, opening_for
from rbnb.mirror.holds import Holds
from rbnb.mirror.log import MirrorLog
from rbnb.mirror.origin import Origin
from rbnb.model.errors import Busy, Denied, Error, InvalidArgument, Unavailable
from rbnb.model.limits import UNLIMITED
from rbnb.wire import rbnb_pb2 as pb
from rbnb.wire import transport
from rbnb.wire.links import Exchange, Link, next_reply
from rbnb.wire.messages import decode_limits_request
from rbnb.wire.zero_copy import SampleBytes, parse

_MAX_WAITING_BYTES = 32 << 20
_REPORT_SECONDS = 1.0
_CLOSE_SECONDS = 2.0
# One heartbeat renews all leases on its connection. A few go out, in case there are several.
_BEATS = 32
# A call counts as one of its host's streams until the destination has read that it is a mirror's.
_OPENING_AT_ONCE = 128


@dataclass(slots=True)
class MirrorState:
    """What one round leaves to the next. None of it is needed to copy each frame once."""

    holds: Holds
    # Until the first round is in force, a refusal that will not pass by itself ends the mirror.
    strict: bool
    # The rings that the start applies to, by id, each with its frame at the first look. Any other
    # is new since, and is copied whole.
    starts: dict[str, int] | None = None
    is_rerun: bool | None = None  # then they apply only where a copy is to follow other data
    copies: dict[str, CopyWriter] = field(default_factory=dict)  # by the origin's names
    opening_at_once: int = _OPENING_AT_ONCE  # fewer once the destination has had no room for them


class Round:
    def __init__(
        self,
        orders: MirrorSpec,
        origin: Link,
        destination: Link,
        memory: MirrorState,
        log: MirrorLog,
    ) -> None:
        self._orders = orders
        self._origin = Origin(origin, orders.selection, log)
        self._destination = destination
        self._memory = memory
        self._log = log
        self._copies: dict[str, CopyWriter] = {}
        self._held: set[str] = set()
        self._tasks: list[asyncio.Task[None]] = []
        self._writers: list[asyncio.Task[None]] = []
        self._at_once = memory.opening_at_once
        self._opening = asyncio.Semaphore(self._at_once)
        self._waiting = UnackedBytes()
        self._acked = asyncio.Event()
        self._following = False
        self._over = asyncio.Future[BaseException | None]()
        self._behind: list[tuple[CopyWriter, int]] = []  # at the survey, each with its frame then

    @property
    def is_stuck(self) -> bool:
        """A source had frames to copy, and none of them has got through."""
        return any(copy.stored_until <= frame for copy, frame in self._behind)

    async def run(self, in_force: Callable[[], object]) -> None:
        """Returns when another round is due."""
        self._tasks = [asyncio.create_task(each) for each in (self._work(in_force), self._tend())]
        for task in self._tasks:
            task.add_done_callback(self._on_failure)
        try:
            if failure := await asyncio.shield(self._over):
                raise failure
        finally:
            self._end()
            for task in self._tasks:
                task.cancel()
            for copy in self._copies.values():
                copy.close()
            try:
                if self._writers:
                    await asyncio.wait(self._writers, timeout=_CLOSE_SECONDS)
            finally:
                for writer in self._writers:
                    writer.cancel()
                await asyncio.wait([*self._tasks, *self._writers])

    def _end(self, failure: BaseException | None = None) -> None:
        if not self._over.done():
            self._over.set_result(failure)

    def _on_failure(self, task: asyncio.Task[None]) -> None:
        if not task.cancelled() and (failure := task.exception()):
            self._end(failure)

    async def _work(self, in_force: Callable[[], object]) -> None:
        orders = self._orders
        request = pb.SubscribeRequest(patterns=orders.selection.texts, after=await self._survey())
        request.mirror.except_sources.extend(self._held)
        request.mirror.compress = orders.compress
        request.mirror.bandwidth = orders.bandwidth % UNLIMITED
        request.mirror.as_of.update({name: copy.mark.as_of for name, copy in self._copies.items()})
        self._following = True
        async with self._origin.link.call("Subscribe", request) as subscription:
            data = await next_reply(subscription)
            in_force()
            self._tasks.append(asyncio.create_task(self._report(subscription)))
            while True:
                reply, bulk = parse(pb.StreamReply, data)
                for delivery in reply.deliveries:
                    await self._take(delivery, bulk)
                data = await next_reply(subscription)

    async def _survey(self) -> pb.Position:
        """Open each source's copy, and find where to go on with it."""
        memory, start = self._memory, self._orders.start
        rings = await self._origin.rings(self._orders.selection.texts)
        self._forget_all_but({info.name for info in rings})
        if memory.starts is None:  # before the destination is tried, which may be away for long
            memory.starts = {
                info.ring_id: info.next_frame if start == "now" else info.first_frame
                for info in rings
            }
            await self._origin.warn_of_idle_patterns(rings)
        await asyncio.gather(*map(self._open, await self._origin.with_channels(rings)))
        if memory.is_rerun is None:
            memory.is_rerun = any(copy.had_begun for copy in self._copies.values())
            if memory.is_rerun and start != "oldest":
                self._log.warning("it has run before, so each copy goes on from where it is")
        await self._begin(rings, memory.starts)
        position = pb.Position()
        for info in rings:
            # So far, a source with no copy has had none of the channels.
            frame, copy = info.next_frame, self._copies.get(info.name)
            if copy and (frame := copy.mark.next_frame) < info.next_frame:
                self._behind.append((copy, frame))
            position.cursors.add(source=info.name, ring_id=info.ring_id, next_frame=frame)
        return position

    async def _begin(self, rings: list[pb.SourceInfo], starts: dict[str, int]) -> None:
        """Give each copy that is new its first frame."""
        start, late = self._orders.start, list[pb.SourceInfo]()
        for info in rings:
            if (copy := self._copies.get(info.name)) and not copy.resumes:
                if info.ring_id in starts and (copy.follows_others or not self._memory.is_rerun):
                    late.append(info)
                else:
                    copy.begin(0)
        time = start if isinstance(start, int) else None
        if late and time is not None:
            others = {info.name for info in rings} - {info.name for info in late}
            starts = starts | await self._origin.seek(time, others)
        for info in late:
            self._copies[info.name].begin(starts[info.ring_id], time)
            if (left_out := starts[info.ring_id] - info.first_frame) > 0:
                self._log.warning(
                    "its start leaves out %s frames of %r", f"{left_out:,}", info.name
                )

    def _forget_all_but(self, sources: set[str]) -> None:
        self._memory.holds.keep_only(sources)
        for source in self._memory.copies.keys() - sources:
            del self._memory.copies[source]
            self._log.warning(
                "ring %r is gone at the origin, with whatever it had taken in since it was last"
                " copied; the copy stays",
                source,
            )

    async def _open(self, info: pb.SourceInfo) -> CopyWriter | None:
        """None if it is refused."""
        if self._memory.holds.is_waiting(info.name):
            self._held.add(info.name)
            return None
        settled = asyncio.Event()
        async with self._opening:
            if not self._over.done():
                self._writers.append(writer := asyncio.create_task(self._write(info, settled)))
                writer.add_done_callback(self._on_failure)
                writer.add_done_callback(lambda _: settled.set())
                await settled.wait()
        if self._over.done():
            self._start_over()
        return self._copies.get(info.name)

    async def _write(self, info: pb.SourceInfo, settled: asyncio.Event) -> None:
        source, memory, copy = info.name, self._memory, None

        def acked() -> None:
            self._acked.set()
            if copy and (copy.has_copied or copy.stored_until >= info.next_frame):
                memory.holds.lift(source)

        try:
            opening = opening_for(info, self._orders)
            opening.asked_before = bool(self._copies)  # the answer takes a look at every ring
            opening.takeover = source not in memory.holds.displaced
            opening.ring_id = memory.copies[source].ring_id if source in memory.copies else ""
            async with self._destination.call("Write", pb.WriteRequest(open=opening)) as call:
                opened = pb.WriteReply.FromString(await next_reply(call)).opened
                copy = CopyWriter(call, info, opening, opened, self._waiting)
                if source not in memory.copies:
                    for line in copy.remarks:
                        self._log.warning("%s", line)
                self._copies[source] = memory.copies[source] = copy
                memory.holds.displaced.discard(source)
                settled.set()
                await copy.listen(self._log, acked)
        except Error as error:
            lasting = isinstance(error, InvalidArgument | Denied)
            lost_link = isinstance(error, Unavailable) and not isinstance(error, Busy)
            if lost_link or (lasting and memory.strict):
                raise
            if isinstance(error, Busy) and not copy:
                memory.opening_at_once = max(self._at_once // 8, 1)
            memory.holds.add(source, error, had_opened=bool(copy))
            self._held.add(source)
            if copy or self._following:  # its frames are not to cross the link for nothing
                self._end()

    async def _take(self, delivery: pb.Delivery, bulk: SampleBytes) -> None:
        copy = self._copies.get(delivery.source)
        if copy is None and delivery.channels:
            copy = await self._add(delivery)
        if copy is None:
            return
        if copy.mark.ring_id != delivery.ring_id:
            self._start_over()
        limits = delivery.HasField("limits") and decode_limits_request(delivery.limits)
        if limits and copy.is_outgrown(self._orders.inherited(limits)):
            self._start_over()  # only opening a ring raises its limits, and these frames need that
        while copy.is_on_trial or self._waiting.nbytes > _MAX_WAITING_BYTES:
            self._acked.clear()
            await self._acked.wait()
        copy.take(delivery, bulk)

    async def _add(self, delivery: pb.Delivery) -> CopyWriter:
        """A source that is new, or has its first matching channel."""
        found = await self._origin.rings([f"{delivery.source}/**"])
        copy = await self._open(found[0]) if found else None
        if copy is None or copy.resumes or copy.mark.ring_id != delivery.ring_id:
            self._start_over()
        copy.begin(delivery.first_frame - delivery.lost)
        return copy

    def _start_over(self) -> NoReturn:
        self._end()
        raise asyncio.CancelledError

    @property
    def _may_retry(self) -> bool:
        """Not at the cost of the others: on a thin link, one delivery can outlast any hold."""
        is_due = monotonic() >= self._memory.holds.next_try(self._held)
        return self._following and is_due and not self.is_stuck

    async def _tend(self) -> None:
        """Keep the leases, and end the round when a source on hold may try again."""
        beaten = monotonic()
        while not self._may_retry:
            await asyncio.sleep(transport.LEASE_SECONDS / 20)
            if monotonic() > beaten + transport.LEASE_SECONDS / 3:
                beaten = monotonic()
                idle = [copy for copy in self._copies.values() if not copy.is_waiting]
                for copy in random.sample(idle, min(len(idle), _BEATS)):
                    copy.beat()
        self._end()

    async def _report(self, subscription: Exchange) -> None:
        """Tell the origin what is not yet stored, so that its status shows the true lag."""
        told = None
        while True:
            copies = self._copies.values()
            if (state := [(copy.stored_until, copy.mark.next_frame) for copy in copies]) != told:
                told, request = state, pb.SubscribeRequest(backlog=pb.Position())
                for copy in filter(lambda copy: copy.is_waiting, copies):
                    source, ring_id = copy.mark.source, copy.mark.ring_id
                    request.backlog.cursors.add(
                        source=source, ring_id=ring_id, next_frame=copy.stored_until
                    )
                subscription.send(request)
            await asyncio.sleep(_REPORT_SECONDS)
