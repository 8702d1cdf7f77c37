"""Writes one source's copy at the destination, through a Write call.

Each append carries a mark, which says how far the origin's ring is copied once the append is
stored. The destination commits the frames and the mark together. So nothing is ever resent: a new
call reads the stored mark, and goes on from there. The same holds for corrections and hidden spans,
which the mark counts too.
"""

import secrets
from bisect import bisect_left
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, replace
from operator import attrgetter
from typing import NamedTuple

from rbnb.config.mirror_spec import MirrorSpec, digest_of
from rbnb.mirror.log import MirrorLog
from rbnb.model.block import Block
from rbnb.model.channel import MAX_BLOCK_FRAMES
from rbnb.model.errors import Unavailable
from rbnb.model.limits import FORMER_DEFAULTS, UNLIMITED, LimitsRequest
from rbnb.model.names import writable_source_name
from rbnb.model.plurals import counted
from rbnb.model.times import format_time
from rbnb.server.mirroring.destination import SIZES
from rbnb.wire import rbnb_pb2 as pb
from rbnb.wire.blocks import decode_block, encode_block
from rbnb.wire.links import Exchange
from rbnb.wire.messages import decode_limits_request, encode_limits
from rbnb.wire.zero_copy import Parts, SampleBytes, field


def mark_for(info: pb.SourceInfo, spec: MirrorSpec) -> pb.Mark:
    """Build the mark of a copy that has nothing of this source yet."""
    patterns = sorted(spec.selection.within(info.name))
    return pb.Mark(
        mirror=spec.id,
        source=info.name,
        lineage=info.lineage,
        ring_id=info.ring_id,
        channels=digest_of(patterns),
        selection=digest_of([each.removeprefix(info.name) for each in patterns]),
        correction_cursor=pb.CorrectionCursor(next_correction=info.next_correction),
    )


def opening_for(info: pb.SourceInfo, spec: MirrorSpec) -> pb.Open:
    """Build the message that opens a source's copy, with the limits that it inherits."""
    inherited = spec.inherited(decode_limits_request(info.limits))
    opening = pb.Open(
        source=writable_source_name(spec.prefix + info.name),
        session=secrets.token_hex(16),
        limits=encode_limits(replace(inherited or LimitsRequest(), **spec.limits.given())),
        wait=0,
        append=spec.append,
        mirror=mark_for(info, spec),
    )
    if inherited:
        opening.mirror.limits.CopyFrom(encode_limits(inherited))
    if inherited and inherited.max_bytes and info.counts_times:
        # Otherwise the same limit would let the copy take far more disk than its origin.
        opening.limits.counts_times = True
    return opening


class _SentAppend(NamedTuple):
    """An append that the destination has yet to acknowledge."""

    first: int  # the number of the origin's next frame to copy, before this append
    nbytes: int
    has_frames: bool
    warnings: list[str]  # logged only after the ack, so that nothing is reported twice


@dataclass(slots=True)
class UnackedBytes:
    """The size of all appends in a round that still wait for their ack."""

    nbytes: int = 0


class CopyWriter:
    """Turns the origin's deliveries for one source into appends at the destination.

    `mark` is the mark as it will be once everything that was sent is stored. Unless `resumes` is
    true, `begin` must be called before the first `take`.
    """

    def __init__(
        self,
        call: Exchange,
        origin: pb.SourceInfo,
        opening: pb.Open,
        opened: pb.Opened,
        unacked: UnackedBytes,
    ) -> None:
        self.ring_id = opened.ring_id
        self.mark, found = opening.mirror, opened.mark
        # Whether the copy was last written from the ring that the origin has now.
        self.resumes = found.ring_id == self.mark.ring_id
        # Whether this mirror has written to the destination before.
        self.mirror_known = opened.mirror_known
        self.has_copied = False  # whether any frames of this call have been acknowledged
        self.open_warnings = [f"ring {opening.source!r}: {each}" for each in opened.warnings]
        self._unacked = unacked
        self._call = call
        self._sequence = 0  # how many frames this call has sent
        self._sent = deque[_SentAppend]()
        self._warnings: list[str] = []
        self._closing = False
        # Whether the copy is of an earlier ring at the same origin, which has been replaced.
        self.replaces = not self.resumes and found.lineage[-1:] == self.mark.lineage[-1:]
        # Whether the ring holds data from elsewhere, to which the mirror appends.
        self.has_other_data = bool(opened.last_times) and not (self.resumes or self.replaces)
        if self.resumes or self.replaces:
            self.mark.lost, self.mark.breaks = found.lost, found.breaks
        if self.resumes:
            self.mark.next_frame, self.mark.as_of = found.next_frame, found.as_of
            # A mark from before rbnb had corrections has had none of them.
            is_old = not found.HasField("correction_cursor")
            reached = pb.CorrectionCursor(next_span=0) if is_old else found.correction_cursor
            self.mark.correction_cursor.CopyFrom(reached)
            if found.HasField("not_before"):
                self.mark.not_before = found.not_before
                self.open_warnings.append(
                    f"{found.source!r} is copied only from {format_time(found.not_before)} on,"
                    " as at the mirror's first run"
                )
        if self.mark.limits.archive:
            self._compare_limits(origin, opening.source, opened)

    def _compare_limits(self, origin: pb.SourceInfo, name: str, opened: pb.Opened) -> None:
        """Warn where the copy's limits differ from the origin's, which it was meant to inherit."""
        here = {size: getattr(opened.limits, size) for size in SIZES}
        there = {size: getattr(origin.limits, size) for size in SIZES}
        if below := {size: here[size] for size in SIZES if here[size] < there[size]}:
            self.open_warnings.append(
                f"ring {name!r} keeps its own {' and '.join(below)}, below its origin's, so it may"
                " drop frames that the origin holds: `rbnb ring resize` raises a limit"
            )
            if not below.items() <= FORMER_DEFAULTS.items():  # a user chose these limits
                return
        if min(here.values()) == UNLIMITED > min(there.values()):
            self.open_warnings.append(
                f"ring {name!r} has no limit, unlike its origin, since a mirror never lowers one:"
                " set one with `rbnb ring resize`"
            )
        # A mark without limits is from a time when copies had the former default limits, so this
        # copy may have dropped frames that the origin still holds.
        if self.resumes and not opened.mark.HasField("limits"):
            copied = opened.mark.next_frame - origin.first_frame
            lacking = copied - (opened.next_frame - opened.first_frame)
            if (dropped := min(opened.first_frame, lacking)) > 0:
                self.mark.lost += dropped
                self._warnings.append(
                    f"the copy of {origin.name!r} has dropped {counted(dropped, 'frame')} under its"
                    f" former limits. To get all that the origin holds, stop the mirror, delete"
                    f" ring {name!r} at the destination and start it again"
                )

    def is_outgrown(self, inherited: LimitsRequest | None) -> bool:
        """Whether the origin has raised any limit since this call was opened."""
        limits = inherited.given() if inherited else {}
        return any(value > getattr(self.mark.limits, name) for name, value in limits.items())

    @property
    def stored_until(self) -> int:
        """The number of the origin's first frame that the destination has not acknowledged."""
        return self._sent[0].first if self._sent else self.mark.next_frame

    @property
    def is_waiting(self) -> bool:
        """Whether any append has yet to be acknowledged."""
        return bool(self._sent)

    @property
    def awaits_first_ack(self) -> bool:
        """Whether the first frames have been sent and not yet acknowledged.

        No more are sent meanwhile, because gRPC may report a refusal that comes between two writes
        as a lost connection.
        """
        return self._sequence > 0 and not self.has_copied

    def begin(self, frame: int, not_before: int | None = None) -> None:
        """Start the copy at this frame of the origin, leaving out samples before `not_before`.

        The start is stored at once, so that a restart before the first frame misses nothing.
        """
        self.mark.next_frame = frame
        if not_before is not None:
            self.mark.not_before = not_before
        if self.replaces:
            self._note_replaced()
        self._send(frame, pb.Append())

    def take(self, delivery: pb.Delivery, bulk: SampleBytes) -> None:
        """Append a delivery's frames. If it has none, still store whatever else is new."""
        mark, before, reached = self.mark, self.mark.next_frame, self.mark.correction_cursor
        has_update = any((delivery.channels, delivery.lost, delivery.ring_changed, mark.lag_frames))
        # The ring has kept its id, so the origin's data folder was put back to an older state.
        if delivery.ring_changed and self.resumes:
            self._note_replaced()
        if lost := delivery.lost:
            mark.lost += lost
            cause = delivery.damage or "the origin's ring dropped them before they were copied"
            self._warnings.append(f"{lost:,} frames of {mark.source!r} are lost: {cause}")
        mark.lag_frames, mark.lag = delivery.lag_frames, delivery.waited
        mark.as_of = delivery.as_of or mark.as_of
        for correction in delivery.corrections:
            self._correct(correction)
        if delivery.HasField("correction_cursor"):  # it has none if the ring has been deleted
            reached.CopyFrom(delivery.correction_cursor)
        next_span = reached.next_span
        blocks, spans = self._contents(delivery, bulk)
        head = pb.Append(channels=delivery.channels)
        for block in blocks:
            own = bisect_left(spans, block.end, key=attrgetter("before_frame"))
            _add_spans(head, spans[:own], block)
            del spans[:own]
            mark.next_frame = block.end
            reached.next_span = spans[0].number if spans else next_span
            self._send(before, head, block.compacted())
            head, before, has_update = pb.Append(), block.end, False
        mark.next_frame, reached.next_span = delivery.next_frame, next_span
        if has_update or spans:
            _add_spans(head, spans, None)
            self._send(before, head)

    def send_heartbeat(self) -> None:
        """Send a heartbeat, which renews the lease."""
        if not self._closing:
            self._call.send(pb.WriteRequest())

    def close(self) -> None:
        self._closing = True
        self._call.send(pb.WriteRequest(close=pb.Close()))

    async def listen(self, log: MirrorLog, acked: Callable[[], object]) -> None:
        """Take in the acks, and call `acked` after each. Return when the call has been closed."""
        async for reply in self._call:
            sent = self._sent.popleft()
            self.has_copied |= sent.has_frames
            self._unacked.nbytes -= sent.nbytes
            for line in (*sent.warnings, *pb.WriteReply.FromString(reply).ack.warnings):
                log.warning("%s", line)
            acked()
        if not self._closing:
            raise Unavailable("the destination ended the call")

    def _note_replaced(self) -> None:
        self.mark.breaks += 1
        self._warnings.append(
            f"ring {self.mark.source!r} was replaced at the origin: whatever the old one had taken"
            " in since it was last copied is lost, and the copy goes on with the new one"
        )

    def _correct(self, correction: pb.Correction) -> None:
        """Send a correction. It has an append of its own, since the copy may have to skip it."""
        reached = self.mark.correction_cursor
        if correction.kind == "missed":
            count = counted(correction.number + 1 - reached.next_correction, "correction")
            self._warnings.append(
                f"the copy of {self.mark.source!r} has missed {count}, which the origin has"
                " forgotten: it may differ in its channels' names and in what it hides, and what it"
                " holds so far is no longer renamed or dropped"
            )
        reached.next_correction = correction.number + 1
        self._send(self.mark.next_frame, pb.Append(correction=correction))

    def _contents(
        self, delivery: pb.Delivery, bulk: SampleBytes
    ) -> tuple[list[Block], list[pb.HiddenSpan]]:
        """Return the frames and the spans of a delivery from the start time on.

        The frames are in blocks that fit in an append.
        """
        spans, is_early = [*delivery.hidden], self.mark.HasField("not_before")
        if not delivery.HasField("block"):
            return [], [] if is_early else spans
        block = decode_block(delivery.block, delivery.first_frame, bulk)
        if is_early:
            block = block.slice(block.first_frame_from(self.mark.not_before))
            if not block.tracks:
                return [], []
            self.mark.ClearField("not_before")
            spans = [span for span in spans if span.before_frame >= block.first]
        firsts = range(block.first, block.end, MAX_BLOCK_FRAMES)
        parts = (block.slice(first, first + MAX_BLOCK_FRAMES) for first in firsts)
        return [part for part in parts if part.tracks], spans

    def _send(self, first: int, append: pb.Append, block: Block | None = None) -> None:
        """Send an append with the current mark. `first` is `mark.next_frame` before the append."""
        # The origin has already decided whether these times may lie in the future.
        append.sequence, append.allow_future = self._sequence, True
        append.mark.CopyFrom(self.mark)
        parts: Parts = [append.SerializeToString()]
        if block:
            parts += field(pb.Append.BLOCK_FIELD_NUMBER, *encode_block(block))
            self._sequence += block.count
        message = b"".join(field(pb.WriteRequest.APPEND_FIELD_NUMBER, *parts))
        self._sent.append(_SentAppend(first, len(message), bool(block), self._warnings))
        self._warnings = []
        self._unacked.nbytes += len(message)
        self._call.send(message)


def _add_spans(append: pb.Append, spans: list[pb.HiddenSpan], block: Block | None) -> None:
    """Add spans to an append. Their frames then count from its block, without the empty ones."""
    first, filled = (block.first, block.filled_frames()) if block and spans else (0, ())
    append.hidden.extend(spans)
    for span in append.hidden:
        span.before_frame = bisect_left(filled, span.before_frame - first)
