"""`MirrorSubscriber`: a mirror's Subscribe call at its origin.

Besides frames, a mirror gets all that has changed the ring's past:

- Renames, drops and unhides come at once, ahead of any frames. That is because even a cursor that
  lags reads its frames under the channels' present names.
- A hidden span comes when the cursor reaches the first frame that it does not hide. So it hides the
  same samples in the copy, and a replacing frame arrives together with its span.
- A channel's description comes whenever it changes, with its whole history.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from operator import attrgetter

from rbnb.model.errors import Damaged
from rbnb.model.limits import Limits
from rbnb.model.patterns import Selection
from rbnb.model.times import MILLISECOND
from rbnb.server.deliveries import EncodedFrames, ReplyBuilder
from rbnb.server.handlers.corrections import encode_span
from rbnb.server.handlers.follower import Cursor
from rbnb.server.handlers.subscriber import Subscriber, age_of_frame
from rbnb.server.mirroring.bandwidth import GATHER_SECONDS, BandwidthLimiter
from rbnb.server.rpc.call import ServerCall
from rbnb.store import MAX_SOURCES, Ring, RingView, StoredSpan
from rbnb.wire import rbnb_pb2 as pb
from rbnb.wire.messages import encode_limits

# The most bytes of spans for one frame, which travel with it unless they take more.
_ATOMIC_SPAN_BYTES = 1 << 20
# The most for the later frames of a delivery. It is low, since the read may not get that far.
_LATER_SPAN_BYTES = 64 << 10
# About what a span takes in a message, besides its reason; and what each of its channels takes.
_SPAN_BYTES, _NAME_BYTES = 48, 16


@dataclass(slots=True)
class _Progress:
    """What a mirror has had of one ring, besides the frames before its `cursor`."""

    cursor: Cursor
    next_correction: int
    next_span: int
    limits: Limits | None = None

    @classmethod
    def of_new_copy(cls, ring: Ring, cursor: Cursor) -> "_Progress":
        """Start after the ring's corrections so far, and after the spans of the earlier frames."""
        spans = ring.hidden.spans
        at = bisect_left(spans, cursor.frame, key=attrgetter("before"))
        next_span = spans[at].number if at < len(spans) else ring.hidden.next_number
        return cls(cursor, ring.next_correction, next_span)


class MirrorSubscriber(Subscriber):
    """Delivers frames and corrections within the mirror's bandwidth limit.

    It also tells the mirror each ring's limits, and how far behind it is.
    """

    role = "mirror"
    gather_seconds = GATHER_SECONDS
    # A mirror has a copy of each deleted ring, and continues it if a new ring takes the name.
    remembers_deleted = MAX_SOURCES

    def __init__(self, call: ServerCall, selection: Selection, options: pb.Mirroring) -> None:
        super().__init__(call, selection)
        self._options = options
        self._excepted = frozenset(options.except_sources)
        self._progress: dict[str, _Progress] = {}  # by source
        self._limiter = BandwidthLimiter(call.hub, options)
        if options.compress:
            call.compress()

    @property
    def step(self) -> int:
        return self._limiter.step(super().step)

    def reaches(self, source: str) -> bool:
        return super().reaches(source) and source not in self._excepted

    async def encode(self, reply: ReplyBuilder) -> bytes:
        await self._limiter.spend(message := reply.encode())
        return message

    async def next_reply(self) -> ReplyBuilder:
        await self._limiter.rest()
        return await super().next_reply()

    async def _check_cursors(self) -> None:
        """Take up the mirror's progress in each ring, unless that was put back to an older state.

        If it was, and has grown since, the cursor moves back to where the two histories part.
        """
        for source, cursor in self.cursors.items():
            ring, as_of = self.hub.rings.get(source), self._options.as_of.get(source)
            if ring is None or ring.id != cursor.ring_id:
                continue
            if as_of:
                find_shared_end = partial(_shared_end, cursor.frame, as_of)
                shared_end = await self.hub.read_ring(ring, 0, find_shared_end)
                if shared_end is not None and shared_end < cursor.frame:
                    cursor.frame, cursor.replaced = shared_end, True
            self._progress[source] = progress = _Progress.of_new_copy(ring, cursor)
            if (given := self._options.correction_cursors.get(source)) is None:
                continue
            cursor.replaced |= given.next_correction > ring.next_correction
            cursor.replaced |= given.next_span > ring.hidden.next_number
            if not cursor.replaced:
                progress.next_correction = given.next_correction
                if given.HasField("next_span"):
                    progress.next_span = given.next_span

    def _follow_rename(self, source: str, reply: ReplyBuilder) -> None:
        """Drop the cursor of a renamed ring. The mirror renames its copy, and subscribes anew."""
        rings, cursor = self.hub.rings, self.cursors.get(source)
        if cursor is None or (source in rings and rings[source].id == cursor.ring_id):
            return
        if any(ring.id == cursor.ring_id for ring in rings.values()):
            del self.cursors[source]
            reply.deliveries.append((pb.Delivery(source=source), []))

    async def _advance(self, source: str, reply: ReplyBuilder) -> int:
        """Add the source's next delivery, with any new limits, and with the mirror's lag."""
        before = len(reply.deliveries)
        await self.catch_up(source, reply)
        ring, cursor = self.hub.rings.get(source), self.cursors.get(source)
        if cursor is None:
            self._progress.pop(source, None)
        if not (cursor and ring):
            return 0
        progress = self._progress.get(source)
        if progress is None or progress.cursor is not cursor:
            self._progress[source] = progress = _Progress.of_new_copy(ring, cursor)
        if cursor.known is not cursor.seen:  # a new cursor, whose channels the next visit matches
            size = 0
        elif progress.next_correction < ring.next_correction:
            size = self._deliver_corrections(ring, progress, reply)
        else:
            size = await self._deliver_frames(ring, progress, reply)
        if len(reply.deliveries) == before or not (delivery := reply.deliveries[-1][0]).ring_id:
            return size
        delivery.correction_cursor.next_correction = progress.next_correction
        delivery.correction_cursor.next_span = progress.next_span
        if progress.limits != ring.limits:
            delivery.limits.CopyFrom(encode_limits(ring.limits))
            progress.limits = ring.limits
        delivery.as_of = ring.clock.arrival * MILLISECOND
        if cursor.frame < ring.end:
            wait = partial(age_of_frame, cursor.frame)
            delivery.lag_frames = ring.end - cursor.frame
            delivery.waited = await self.hub.read_ring(ring, cursor.frame, wait) or 0
        return size

    def _deliver_corrections(self, ring: Ring, progress: _Progress, reply: ReplyBuilder) -> int:
        """Deliver about `step` bytes of corrections, and return their size."""
        delivery = self.deliver(ring.name, EncodedFrames.nothing(progress.cursor.frame), reply)
        log, size = ring.corrections, 0
        if progress.next_correction < log[0].number:
            delivery.corrections.add(number=log[0].number - 1, kind="missed")
        for correction in log[max(progress.next_correction - log[0].number, 0) :]:
            size += delivery.corrections.add(**correction._asdict()).ByteSize()
            progress.next_correction = correction.number + 1
            if size >= self.step:
                break
        self.revisit(ring.name)
        return size

    async def _deliver_frames(self, ring: Ring, progress: _Progress, reply: ReplyBuilder) -> int:
        """Deliver the next frames with their spans, and any new descriptions. Return their size."""
        cursor, before = progress.cursor, len(reply.deliveries)
        spans, left_out = self._next_spans(ring, progress)
        end, size = left_out.before if left_out else ring.end, 0
        if cursor.frame < end:
            size = await self._deliver_next(ring, cursor, end, reply)
            if cursor.frame < ring.end:  # the spans of the next frame wait for it
                spans = [span for span in spans if span.before < cursor.frame]
        if spans:
            progress.next_span = spans[-1].number + 1
        if left_out:
            self.revisit(ring.name)
        hidden = [*_encoded_spans(ring, spans, cursor.matching)]
        if len(reply.deliveries) == before:
            has_new_limits = progress.limits not in (None, ring.limits)
            if not (hidden or cursor.unsent or cursor.replaced or has_new_limits):
                return sum(map(_span_bytes, spans))
            self.deliver(ring.name, EncodedFrames.nothing(cursor.frame), reply)
        self.describe(cursor, delivery := reply.deliveries[-1][0])
        delivery.hidden.extend(hidden)
        return size + sum(map(_span_bytes, spans))

    def _next_spans(
        self, ring: Ring, progress: _Progress
    ) -> tuple[list[StoredSpan], StoredSpan | None]:
        """Return the next spans that fit in one delivery, and the first that does not."""
        spans, fitting, size = ring.hidden.spans, list[StoredSpan](), 0
        later_bytes = min(self.step, _LATER_SPAN_BYTES)
        first = bisect_left(spans, progress.next_span, key=attrgetter("number"))
        for span in map(spans.__getitem__, range(first, len(spans))):
            if size > (_ATOMIC_SPAN_BYTES if span.before <= progress.cursor.frame else later_bytes):
                return fitting, span
            fitting.append(span)
            size += _span_bytes(span)
        return fitting, None


def _span_bytes(span: StoredSpan) -> int:
    return _SPAN_BYTES + len(span.reason) + _NAME_BYTES * len(span.channels)


def _encoded_spans(
    ring: Ring, spans: Iterable[StoredSpan], names: Collection[str]
) -> Iterator[pb.HiddenSpan]:
    """Yield the spans that hide any of these channels, without their other channels."""
    for span in spans:
        message = encode_span(ring, span)
        message.ClearField("source")
        message.channels[:] = [name for name in message.channels if name in names]
        if message.channels:
            yield message


def _shared_end(frame: int, as_of: int, view: RingView) -> int:
    """Return the frame up to which this ring is still the one that a mirror has read.

    The mirror had read up to `frame` by the arrival time `as_of`. If a frame with a lower number
    arrived after `as_of`, the ring was restored to an older state and has been written since.
    """
    first, end, arrival = view.ring.first, min(frame, view.ring.end), as_of // MILLISECOND
    with suppress(Damaged):
        if first < end and view.arrival(end - 1) > arrival:
            return bisect_right(range(end), arrival, first, key=view.arrival)
    return end
