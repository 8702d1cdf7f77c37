"""A mirror's work from one survey of both servers until a link fails or a source must try again."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from time import monotonic
from typing import NoReturn

from rbnb.mirror.copy import Copy, opening_for
from rbnb.mirror.holds import Holds
from rbnb.mirror.log import Log
from rbnb.model.errors import Busy, Denied, Error, InvalidArgument, Unavailable
from rbnb.model.limits import UNLIMITED
from rbnb.model.mirroring import Orders
from rbnb.model.names import source_of
from rbnb.wire import rbnb_pb2 as pb
from rbnb.wire import transport
from rbnb.wire.bulk import Bulk, parse
from rbnb.wire.links import Exchange, Link, next_reply, replies_of

_MAX_WAITING_BYTES = 32 << 20
_REPORT_SECONDS = 1.0
_CLOSE_SECONDS = 2.0


@dataclass(slots=True)
class Memory:
    """What one round leaves to the next. None of it is needed to copy each frame once."""

    holds: Holds
    # Until the first round is in force, a refusal that will not pass by itself ends the mirror.
    strict: bool
    begun: bool = False  # so a source without a copy is a new one, and is copied from its start
    copies: dict[str, Copy] = field(default_factory=dict)  # by the origin's names


class Round:
    def __init__(
        self, orders: Orders, origin: Link, destination: Link, memory: Memory, log: Log
    ) -> None:
        self._orders = orders
        self._origin = origin
        self._destination = destination
        self._memory = memory
        self._log = log
        self._copies: dict[str, Copy] = {}
        self._held: set[str] = set()
        self._tasks: list[asyncio.Task[None]] = []
        self._writers: list[asyncio.Task[None]] = []
        self._acked = asyncio.Event()
        self._following = False
        self._over = asyncio.Future[BaseException | None]()
        self._was_behind = False

    @property
    def is_stuck(self) -> bool:
        """There were frames to copy, and none got through."""
        return self._was_behind and not any(copy.has_copied for copy in self._copies.values())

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
        self._following = True
        async with self._origin.call("Subscribe", request) as subscription:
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
        rings = await self._list(self._orders.selection.texts)
        self._forget_all_but({info.name for info in rings})
        await asyncio.gather(*map(self._open, await self._with_channels(rings)))
        begun = memory.begun or any(copy.had_begun for copy in self._copies.values())
        fresh = [name for name, copy in self._copies.items() if not copy.resumes]
        found = await self._seek(start, fresh) if isinstance(start, int) and fresh else {}
        position = pb.Position()
        for info in rings:
            # So far, a source with no copy has had none of the channels.
            frame, copy = info.next_frame, self._copies.get(info.name)
            if copy and not copy.resumes:
                whole = 0 if begun else info.first_frame
                first = frame if start == "now" and not begun else whole
                copy.begin(found.get(info.ring_id, first), start)
            if copy:
                frame = copy.mark.next_frame
                self._was_behind |= frame < info.next_frame
            position.cursors.add(source=info.name, ring_id=info.ring_id, next_frame=frame)
        memory.begun = True
        return position

    async def _list(self, patterns: Sequence[str]) -> list[pb.SourceInfo]:
        request = pb.ListSourcesRequest(patterns=patterns)
        return await replies_of(self._origin, "ListSources", request)

    async def _with_channels(self, rings: list[pb.SourceInfo]) -> list[pb.SourceInfo]:
        """Those in which any channel matches. A listing of channels is dear on a thin link."""
        selection = self._orders.selection
        if all(selection.within(info.name) == [f"{info.name}/**"] for info in rings):
            return rings
        request = pb.ListChannelsRequest(patterns=selection.texts)
        listed = await replies_of(self._origin, "ListChannels", request)
        sources = {source_of(info.channel.name) for info in listed}
        return [info for info in rings if info.name in sources]

    async def _seek(self, time: int, sources: list[str]) -> dict[str, int]:
        """For each ring's id, its first frame that reaches this time."""
        patterns = [each for name in sources for each in self._orders.selection.within(name)]
        request = pb.SubscribeRequest(
            patterns=patterns, time=time, mirror=pb.Mirroring(bandwidth=1)
        )
        async with self._origin.call("Subscribe", request) as subscription:
            reply = pb.StreamReply.FromString(await next_reply(subscription))
        for name in reply.truncated:
            self._log.warning("the origin has dropped some of %r since the start time", name)
        return {cursor.ring_id: cursor.next_frame for cursor in reply.started.cursors}

    def _forget_all_but(self, sources: set[str]) -> None:
        self._memory.holds.keep_only(sources)
        for source in self._memory.copies.keys() - sources:
            del self._memory.copies[source]
            self._log.warning(
                "ring %r is gone at the origin, with whatever it had taken in since it was last"
                " copied; the copy stays",
                source,
            )

    async def _open(self, info: pb.SourceInfo) -> Copy | None:
        """None if it is refused."""
        if self._memory.holds.is_waiting(info.name):
            self._held.add(info.name)
            return None
        settled = asyncio.Event()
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
            opening.takeover = source not in memory.holds.displaced
            opening.ring_id = memory.copies[source].ring_id if source in memory.copies else ""
            async with self._destination.call("Write", pb.WriteRequest(open=opening)) as call:
                opened = pb.WriteReply.FromString(await next_reply(call)).opened
                self._copies[source] = memory.copies[source] = copy = Copy(call, opening, opened)
                memory.holds.displaced.discard(source)
                settled.set()
                await copy.listen(self._log, acked)
        except Error as error:
            lasting = isinstance(error, InvalidArgument | Denied)
            lost_link = isinstance(error, Unavailable) and not isinstance(error, Busy)
            if lost_link or (lasting and memory.strict):
                raise
            memory.holds.add(source, error, had_opened=bool(copy))
            self._held.add(source)
            if copy or self._following:  # its frames are not to cross the link for nothing
                self._end()

    async def _take(self, delivery: pb.Delivery, bulk: Bulk) -> None:
        copy = self._copies.get(delivery.source)
        if copy is None and delivery.channels:
            copy = await self._add(delivery)
        if copy is None:
            return
        if copy.mark.ring_id != delivery.ring_id:
            self._start_over()
        copies = self._copies.values()
        while copy.is_on_trial or sum(each.waiting_bytes for each in copies) > _MAX_WAITING_BYTES:
            self._acked.clear()
            await self._acked.wait()
        copy.take(delivery, bulk)

    async def _add(self, delivery: pb.Delivery) -> Copy:
        """A source that is new, or has its first matching channel."""
        found = await self._list([f"{delivery.source}/**"])
        copy = await self._open(found[0]) if found else None
        if copy is None or copy.resumes or copy.mark.ring_id != delivery.ring_id:
            self._start_over()
        copy.begin(delivery.first_frame - delivery.lost, self._orders.start)
        return copy

    def _start_over(self) -> NoReturn:
        self._end()
        raise asyncio.CancelledError

    async def _tend(self) -> None:
        """Keep the leases, and end the round when a source on hold may try again."""
        beaten = monotonic()
        while not (self._following and monotonic() >= self._memory.holds.next_try(self._held)):
            await asyncio.sleep(transport.LEASE_SECONDS / 20)
            if monotonic() > beaten + transport.LEASE_SECONDS / 3:
                beaten = monotonic()
                for copy in self._copies.values():
                    copy.beat()
        self._end()

    async def _report(self, subscription: Exchange) -> None:
        """Tell the origin what is not yet stored, so that its status shows the true lag."""
        told = None
        while True:
            copies = self._copies.values()
            if (state := [(copy.stored_until, copy.mark.next_frame) for copy in copies]) != told:
                told, request = state, pb.SubscribeRequest(backlog=pb.Position())
                for copy in filter(lambda copy: copy.waiting_bytes, copies):
                    source, ring_id = copy.mark.source, copy.mark.ring_id
                    request.backlog.cursors.add(
                        source=source, ring_id=ring_id, next_frame=copy.stored_until
                    )
                subscription.send(request)
            await asyncio.sleep(_REPORT_SECONDS)
