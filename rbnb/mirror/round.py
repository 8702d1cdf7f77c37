"""One round of a mirror: it opens every copy, subscribes at the origin, and passes frames on.

A round ends when a link fails, or when something needs a fresh start: a source that is refused or
due for another try, a ring that was replaced or renamed, or a limit that was raised. The next round
learns from the destination's marks where to go on.
"""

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
from rbnb.mirror.renames import CopyMover
from rbnb.model.errors import Busy, Denied, Error, InvalidArgument, Unavailable
from rbnb.model.limits import UNLIMITED
from rbnb.wire import rbnb_pb2 as pb
from rbnb.wire import transport
from rbnb.wire.links import Exchange, Link, next_reply
from rbnb.wire.messages import decode_limits_request
from rbnb.wire.zero_copy import SampleBytes, parse

_MAX_WAITING_BYTES = 32 << 20  # of appends that the destination has not acknowledged
_REPORT_SECONDS = 1.0  # between reports of the backlog to the origin
_CLOSE_SECONDS = 2.0  # how long an ending round waits for its Write calls to close
# One heartbeat renews all of the mirror's leases on its connection. It is sent on up to this many
# calls, in case they use several connections.
_HEARTBEAT_CALLS = 32
# A Write call counts against its host's limit on streams until the destination has read that it is
# a mirror's, so only this many are opened at a time.
_OPENING_AT_ONCE = 128


@dataclass(slots=True)
class MirrorState:
    """What a mirror carries from one round to the next.

    None of it is needed to copy each frame exactly once: the marks at the destination see to that.
    """

    holds: Holds
    # Whether a permanent refusal ends the mirror. It is false once a round has begun to copy.
    strict: bool
    # The start frame of each ring that the origin had when the mirror first looked, by ring id. A
    # ring that is not here was created later, and is copied whole.
    starts: dict[str, int] | None = None
    # Whether the destination knew this mirror before it was started this time, or None until it has
    # been asked. If it did, `starts` applies only to a copy that is appended to other data.
    is_rerun: bool | None = None
    copies: dict[str, CopyWriter] = field(default_factory=dict)  # by the origin's source name
    rename_warnings: set[str] = field(default_factory=set)  # the last round's, not to be repeated
    opening_at_once: int = _OPENING_AT_ONCE  # lowered if the destination had no room for so many


class Round:
    """One Subscribe call at the origin, with the Write calls that it feeds."""

    def __init__(
        self, spec: MirrorSpec, origin: Link, destination: Link, state: MirrorState, log: MirrorLog
    ) -> None:
        self._spec = spec
        self._origin = Origin(origin, spec.selection, log)
        self._destination = destination
        self._state = state
        self._log = log
        self._copies: dict[str, CopyWriter] = {}
        self._held: set[str] = set()  # the sources on hold, which this round leaves out
        self._tasks: list[asyncio.Task[None]] = []
        self._writers: list[asyncio.Task[None]] = []
        self._at_once = state.opening_at_once
        self._opening = asyncio.Semaphore(self._at_once)
        self._unacked = UnackedBytes()
        self._acked = asyncio.Event()
        self._following = False  # true once the Subscribe request has been built
        self._ended = asyncio.Future[BaseException | None]()
        # The copies that had frames to catch up on when the round began, each with the number of
        # the first frame that it lacked.
        self._behind: list[tuple[CopyWriter, int]] = []

    @property
    def is_stuck(self) -> bool:
        """Whether a source had frames to copy when the round began, and has stored none since."""
        return any(copy.stored_until <= frame for copy, frame in self._behind)

    async def run(self, on_running: Callable[[], object]) -> None:
        """Copy until another round is due, or raise the failure that ends this one.

        `on_running` is called when the origin has accepted the subscription.
        """
        for work in (self._follow(on_running), self._keep_alive()):
            self._tasks.append(task := asyncio.create_task(work))
            task.add_done_callback(self._on_failure)
        try:
            if failure := await asyncio.shield(self._ended):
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
        if not self._ended.done():
            self._ended.set_result(failure)

    def _on_failure(self, task: asyncio.Task[None]) -> None:
        if not task.cancelled() and (failure := task.exception()):
            self._end(failure)

    async def _follow(self, on_running: Callable[[], object]) -> None:
        """Subscribe from each copy's next frame, and pass on each delivery."""
        request = self._subscription(await self._open_copies())
        self._following = True
        async with self._origin.link.call("Subscribe", request) as subscription:
            data = await next_reply(subscription)
            on_running()
            self._tasks.append(asyncio.create_task(self._report_backlog(subscription)))
            while True:
                reply, bulk = parse(pb.StreamReply, data)
                for delivery in reply.deliveries:
                    await self._take(delivery, bulk)
                data = await next_reply(subscription)

    async def _open_copies(self) -> list[pb.SourceInfo]:
        """Open each source's copy, and return the origin's rings."""
        state, start = self._state, self._spec.start
        rings = await self._origin.rings(self._spec.selection.texts)
        self._forget_all_but(rings)
        # The starts are fixed before the destination is tried, since that may be down for long.
        if state.starts is None:
            state.starts = {
                info.ring_id: info.next_frame if start == "now" else info.first_frame
                for info in rings
            }
            await self._origin.warn_of_idle_patterns(rings)
        await asyncio.gather(*map(self._open, await self._follow_renames(rings)))
        if any(copy.replaces for copy in self._copies.values()):
            # A listing takes several steps. It may have missed that the old ring was only renamed.
            listed = {(info.name, info.ring_id) for info in rings}
            now = await self._origin.rings(self._spec.selection.texts)
            if any(info.former_names and (info.name, info.ring_id) not in listed for info in now):
                self._start_over()
        if state.is_rerun is None:
            state.is_rerun = any(copy.mirror_known for copy in self._copies.values())
            if state.is_rerun and start != "oldest":
                self._log.warning("it has run before, so each copy goes on from where it is")
        await self._begin(rings, state.starts)
        return rings

    async def _follow_renames(self, rings: list[pb.SourceInfo]) -> list[pb.SourceInfo]:
        """Rename the copies of renamed rings, and return the rings whose copies are to be opened.

        Those are the rings with a selected channel. A ring with none may have a copy all the same,
        which has yet to learn that its channels were renamed or dropped.
        """
        selected = {info.name for info in await self._origin.with_channels(rings)}
        mover = CopyMover(self._spec, self._destination)
        await mover.run(
            info
            for info in rings
            if info.former_names or (info.next_correction and info.name not in selected)
        )
        for warning in sorted(mover.warnings - self._state.rename_warnings):
            self._log.warning("%s", warning)
        self._state.rename_warnings = mover.warnings
        return [info for info in rings if info.name in selected or info.name in mover.copied]

    def _subscription(self, rings: list[pb.SourceInfo]) -> pb.SubscribeRequest:
        """Build the request that goes on from where each copy is."""
        spec = self._spec
        request = pb.SubscribeRequest(patterns=spec.selection.texts, after=pb.Position())
        options = request.mirror
        options.except_sources.extend(self._held)
        options.compress = spec.compress
        options.bandwidth = spec.bandwidth % UNLIMITED  # on the wire, 0 means no limit
        for info in rings:
            # A source with no copy has had no selected channel, so it is followed from its end.
            frame, reached = (
                info.next_frame,
                pb.CorrectionCursor(next_correction=info.next_correction),
            )
            if copy := self._copies.get(info.name):
                frame, reached = copy.mark.next_frame, copy.mark.correction_cursor
                options.as_of[info.name] = copy.mark.as_of
                if frame < info.next_frame:
                    self._behind.append((copy, frame))
            request.after.cursors.add(source=info.name, ring_id=info.ring_id, next_frame=frame)
            options.correction_cursors[info.name].CopyFrom(reached)
        return request

    async def _begin(self, rings: list[pb.SourceInfo], starts: dict[str, int]) -> None:
        """Choose the first frame of each copy that does not resume.

        The mirror's `start` applies to the rings that the origin had when the mirror first ran. Any
        later ring is copied whole.
        """
        start, partial_copies = self._spec.start, list[pb.SourceInfo]()
        for info in rings:
            if (copy := self._copies.get(info.name)) and not copy.resumes:
                if info.ring_id in starts and (copy.has_other_data or not self._state.is_rerun):
                    partial_copies.append(info)
                else:
                    copy.begin(0)
        time = start if isinstance(start, int) else None
        if partial_copies and time is not None:
            others = {info.name for info in rings} - {info.name for info in partial_copies}
            starts = starts | await self._origin.seek(time, others)
        for info in partial_copies:
            self._copies[info.name].begin(starts[info.ring_id], time)
            if (left_out := starts[info.ring_id] - info.first_frame) > 0:
                count = f"{left_out:,}"
                self._log.warning("its start leaves out %s frames of %r", count, info.name)

    def _forget_all_but(self, rings: list[pb.SourceInfo]) -> None:
        """Forget the sources that are gone at the origin, with a warning for each copy."""
        state, names = self._state, {info.ring_id: info.name for info in rings}
        state.holds.keep_only(sources := {*names.values()})
        before, state.copies = state.copies, {}
        for source, copy in before.items():
            if name := names.get(copy.mark.ring_id):  # which is another if it was renamed
                state.copies[name] = copy
            elif source in sources:
                state.copies.setdefault(source, copy)
            else:
                self._log.warning(
                    "ring %r is gone at the origin, or has a name that the patterns leave out;"
                    " whatever it had taken in since it was last copied is missing from the copy,"
                    " which stays",
                    source,
                )

    async def _open(self, info: pb.SourceInfo) -> CopyWriter | None:
        """Start a source's Write call and return its writer, or None if the source is on hold."""
        if self._state.holds.is_waiting(info.name):
            self._held.add(info.name)
            return None
        answered = asyncio.Event()
        async with self._opening:
            if not self._ended.done():
                self._writers.append(writer := asyncio.create_task(self._write(info, answered)))
                writer.add_done_callback(self._on_failure)
                writer.add_done_callback(lambda _: answered.set())
                await answered.wait()
        if self._ended.done():
            self._start_over()
        return self._copies.get(info.name)

    async def _write(self, info: pb.SourceInfo, answered: asyncio.Event) -> None:
        """Run a source's Write call, and put the source on hold if the destination refuses it.

        It sets `answered` once the destination has opened the ring.
        """
        source, state, copy = info.name, self._state, None

        def acked() -> None:
            self._acked.set()
            if copy and (copy.has_copied or copy.stored_until >= info.next_frame):
                state.holds.lift(source)

        try:
            opening = opening_for(info, self._spec)
            # Only the first call asks whether the mirror is known, since that may scan every ring.
            opening.asked_before = bool(self._copies)
            opening.takeover = source not in state.holds.displaced
            opening.ring_id = state.copies[source].ring_id if source in state.copies else ""
            async with self._destination.call("Write", pb.WriteRequest(open=opening)) as call:
                opened = pb.WriteReply.FromString(await next_reply(call)).opened
                copy = CopyWriter(call, info, opening, opened, self._unacked)
                if source not in state.copies:
                    for line in copy.open_warnings:
                        self._log.warning("%s", line)
                self._copies[source] = state.copies[source] = copy
                state.holds.displaced.discard(source)
                answered.set()
                await copy.listen(self._log, acked)
        except Error as error:
            is_permanent = isinstance(error, InvalidArgument | Denied)
            lost_link = isinstance(error, Unavailable) and not isinstance(error, Busy)
            if lost_link or (is_permanent and state.strict):
                raise
            if isinstance(error, Busy) and not copy:
                state.opening_at_once = max(self._at_once // 8, 1)
            state.holds.add(source, error, had_opened=bool(copy))
            self._held.add(source)
            # Subscribe anew without this source, so that its frames do not cross the link in vain.
            if copy or self._following:
                self._end()

    async def _take(self, delivery: pb.Delivery, bulk: SampleBytes) -> None:
        """Pass a delivery to its copy, waiting first if too much is unacknowledged."""
        if not delivery.ring_id:  # the ring was renamed or is gone
            self._start_over()
        copy = self._copies.get(delivery.source)
        for correction in delivery.corrections:
            self._check_rename(delivery.source, correction, has_copy=bool(copy))
        if copy is None and delivery.channels:
            copy = await self._add(delivery)
        if copy is None:
            return
        if copy.mark.ring_id != delivery.ring_id:
            self._start_over()
        limits = delivery.HasField("limits") and decode_limits_request(delivery.limits)
        if limits and copy.is_outgrown(self._spec.inherited(limits)):
            self._start_over()  # the copy needs the higher limits first, and only opening sets them
        while copy.awaits_first_ack or self._unacked.nbytes > _MAX_WAITING_BYTES:
            self._acked.clear()
            await self._acked.wait()
        copy.take(delivery, bulk)

    def _check_rename(self, source: str, correction: pb.Correction, *, has_copy: bool) -> None:
        """Deal with a channel that is renamed into or out of the mirror's patterns."""
        if correction.kind != "rename":
            return
        old, new = correction.subject, correction.new_name
        selected = self._spec.selection.ranks(source, [old, new])
        if not has_copy and new in selected:
            self._start_over()  # the next round begins a copy, with the channel's past
        elif has_copy and len(selected) == 1:
            self._log.warning(
                "channel %r was renamed to %r, %s",
                f"{source}/{old}",
                new,
                "which the patterns select: the copy gets only its frames from here on"
                if new in selected
                else "which the patterns leave out: the copy gets no more of its frames",
            )

    async def _add(self, delivery: pb.Delivery) -> CopyWriter:
        """Open the copy of a source that is new, or that now has its first selected channel."""
        found = await self._origin.rings([f"{delivery.source}/**"])
        # A renamed ring may have a copy under another name, which only a new round looks for.
        is_new = found and found[0].ring_id == delivery.ring_id and not found[0].former_names
        copy = await self._open(found[0]) if is_new else None
        if copy is None or copy.resumes:
            self._start_over()
        copy.begin(delivery.first_frame - delivery.lost)
        return copy

    def _start_over(self) -> NoReturn:
        """End the round without a failure, and stop the calling task."""
        self._end()
        raise asyncio.CancelledError

    @property
    def _may_retry(self) -> bool:
        """Whether to end the round, so that a source on hold gets another try.

        The round goes on until the other sources have made progress: on a slow link, one delivery
        can take longer than any hold.
        """
        is_due = monotonic() >= self._state.holds.next_try(self._held)
        return self._following and is_due and not self.is_stuck

    async def _keep_alive(self) -> None:
        """Send heartbeats, and end the round when a source on hold may be tried again."""
        last_heartbeat = monotonic()
        while not self._may_retry:
            await asyncio.sleep(transport.LEASE_SECONDS / 20)
            if monotonic() > last_heartbeat + transport.LEASE_SECONDS / 3:
                last_heartbeat = monotonic()
                idle = [copy for copy in self._copies.values() if not copy.is_waiting]
                for copy in random.sample(idle, min(len(idle), _HEARTBEAT_CALLS)):
                    copy.send_heartbeat()
        self._end()

    async def _report_backlog(self, subscription: Exchange) -> None:
        """Tell the origin which frames are not yet stored, so that its status shows the lag."""
        reported = None
        while True:
            copies = self._copies.values()
            if (now := [(copy.stored_until, copy.mark.next_frame) for copy in copies]) != reported:
                reported, request = now, pb.SubscribeRequest(backlog=pb.Position())
                for copy in filter(lambda copy: copy.is_waiting, copies):
                    mark, frame = copy.mark, copy.stored_until
                    cursor = pb.Cursor(source=mark.source, ring_id=mark.ring_id, next_frame=frame)
                    request.backlog.cursors.append(cursor)
                subscription.send(request)
            await asyncio.sleep(_REPORT_SECONDS)
