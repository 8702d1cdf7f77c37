"""One source's Write call at the destination.

Each append has a mark, which says how far the origin's ring is copied with it. The destination
commits the two together, so there is nothing to resend: a new call learns where to go on.
"""

import secrets
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

from rbnb.config.mirror_spec import MirrorSpec, digest_of
from rbnb.mirror.log import MirrorLog
from rbnb.model.block import Block
from rbnb.model.channel import MAX_BLOCK_FRAMES
from rbnb.model.errors import InvalidArgument, Unavailable
from rbnb.model.limits import UNLIMITED, LimitsRequest
from rbnb.model.names import writable_source_name
from rbnb.model.plurals import counted
from rbnb.model.times import format_time
from rbnb.server.mirroring.destination import FORMER_DEFAULTS, SIZES
from rbnb.wire import rbnb_pb2 as pb
from rbnb.wire.blocks import decode_block, encode_block
from rbnb.wire.links import Exchange
from rbnb.wire.messages import decode_limits_request, encode_limits
from rbnb.wire.zero_copy import Parts, SampleBytes, field


def opening_for(info: pb.SourceInfo, orders: MirrorSpec) -> pb.Open:
    if not info.lineage:
        raise InvalidArgument("the origin's rbnb is too old to be mirrored")
    inherited = orders.inherited(decode_limits_request(info.limits))
    opening = pb.Open(
        source=writable_source_name(orders.prefix + info.name),
        session=secrets.token_hex(16),
        limits=encode_limits(replace(inherited or LimitsRequest(), **orders.limits.given())),
        wait=0,
        append=orders.append,
        mirror=pb.Mark(
            mirror=orders.id,
            source=info.name,
            lineage=info.lineage,
            ring_id=info.ring_id,
            channels=digest_of(sorted(orders.selection.within(info.name))),
            limits=encode_limits(inherited) if inherited else None,
        ),
    )
    if inherited and inherited.max_bytes and info.counts_times:
        opening.limits.counts_times = True  # or the same limit would let it take far more disk
    return opening


class _SentAppend(NamedTuple):
    first: int  # the origin's frame at which the copy stood before it
    nbytes: int
    has_frames: bool
    news: list[str]  # said only once it is stored, so that no loss is counted twice


@dataclass(slots=True)
class UnackedBytes:
    """What all of a round's copies have sent that is not yet stored."""

    nbytes: int = 0


class CopyWriter:
    """`mark` is as it will be once all that was sent is stored."""

    def __init__(
        self,
        call: Exchange,
        origin: pb.SourceInfo,
        opening: pb.Open,
        opened: pb.Opened,
        waiting: UnackedBytes,
    ) -> None:
        if not opened.HasField("mark"):
            raise InvalidArgument("the destination's rbnb is too old to take a mirror")
        self.ring_id = opened.ring_id
        self.mark, found = opening.mirror, opened.mark
        self.resumes = found.ring_id == self.mark.ring_id  # or else it needs `begin`
        self.had_begun = opened.mirror_known
        self.has_copied = False
        self.remarks = [f"ring {opening.source!r}: {each}" for each in opened.warnings]
        self._waiting = waiting
        self._call = call
        self._sequence = 0
        self._sent = deque[_SentAppend]()
        self._news: list[str] = []
        self._closing = False
        self._replaces = not self.resumes and found.lineage[-1:] == self.mark.lineage[-1:]
        self.follows_others = bool(opened.last_times) and not (self.resumes or self._replaces)
        if self.resumes or self._replaces:
            self.mark.lost, self.mark.breaks = found.lost, found.breaks
        if self.resumes:
            self.mark.next_frame, self.mark.as_of = found.next_frame, found.as_of
            if found.HasField("not_before"):
                self.mark.not_before = found.not_before
                self.remarks.append(
                    f"{found.source!r} is copied only from {format_time(found.not_before)} on,"
                    " as at the mirror's first run"
                )
        if self.mark.limits.archive:
            self._compare(origin, opening.source, opened)

    def _compare(self, origin: pb.SourceInfo, name: str, opened: pb.Opened) -> None:
        """Say where the ring differs from an origin whose limits it was to take."""
        here, there = (
            {size: getattr(each.limits, size) for size in SIZES} for each in (opened, origin)
        )
        if below := {size: here[size] for size in SIZES if here[size] < there[size]}:
            self.remarks.append(
                f"ring {name!r} keeps its own {' and '.join(below)}, below its origin's, so it may"
                " drop frames that the origin holds: `rbnb ring resize` raises a limit"
            )
            if not below.items() <= FORMER_DEFAULTS.items():  # what a user chose is no loss
                return
        if min(here.values()) == UNLIMITED > min(there.values()):
            self.remarks.append(
                f"ring {name!r} has no limit, unlike its origin, since a mirror never lowers one:"
                " set one with `rbnb ring resize`"
            )
        if self.resumes and not opened.mark.HasField("limits"):  # until now it may have kept less
            copied = opened.mark.next_frame - origin.first_frame
            lacking = copied - (opened.next_frame - opened.first_frame)
            if (dropped := min(opened.first_frame, lacking)) > 0:
                self.mark.lost += dropped
                self._news.append(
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
        return self._sent[0].first if self._sent else self.mark.next_frame

    @property
    def is_waiting(self) -> bool:
        return bool(self._sent)

    @property
    def is_on_trial(self) -> bool:
        """Its first frames go alone: gRPC may report a refusal amid writes as a lost link."""
        return self._sequence > 0 and not self.has_copied

    def begin(self, frame: int, not_before: int | None = None) -> None:
        """Store the start at once, so that a restart before the first frame misses none."""
        self.mark.next_frame = frame
        if not_before is not None:
            self.mark.not_before = not_before
        if self._replaces:
            self._break()
        self._send(frame, pb.Append())

    def take(self, delivery: pb.Delivery, bulk: SampleBytes) -> None:
        mark, before = self.mark, self.mark.next_frame
        news = bool(delivery.channels or delivery.lost or delivery.ring_changed or mark.lag_frames)
        if delivery.ring_changed and self.resumes:  # under its id: its data folder was put back
            self._break()
        if lost := delivery.lost:
            mark.lost += lost
            cause = delivery.damage or "the origin's ring dropped them before they were copied"
            self._news.append(f"{lost:,} frames of {mark.source!r} are lost: {cause}")
        mark.lag_frames, mark.lag = delivery.lag_frames, delivery.waited
        mark.as_of = delivery.as_of or mark.as_of
        head = pb.Append(channels=delivery.channels)
        for block in self._blocks(delivery, bulk):
            mark.next_frame = block.end
            self._send(before, head, block.compacted())
            head, before, news = pb.Append(), block.end, False
        mark.next_frame = delivery.next_frame
        if news:
            self._send(before, head)

    def beat(self) -> None:
        if not self._closing:
            self._call.send(pb.WriteRequest())

    def close(self) -> None:
        self._closing = True
        self._call.send(pb.WriteRequest(close=pb.Close()))

    async def listen(self, log: MirrorLog, acked: Callable[[], object]) -> None:
        """Returns once it is closed."""
        async for _ in self._call:
            sent = self._sent.popleft()
            self.has_copied |= sent.has_frames
            self._waiting.nbytes -= sent.nbytes
            for line in sent.news:
                log.warning("%s", line)
            acked()
        if not self._closing:
            raise Unavailable("the destination ended the call")

    def _break(self) -> None:
        self.mark.breaks += 1
        self._news.append(
            f"ring {self.mark.source!r} was replaced at the origin: whatever the old one had taken"
            " in since it was last copied is lost, and the copy goes on with the new one"
        )

    def _blocks(self, delivery: pb.Delivery, bulk: SampleBytes) -> Iterator[Block]:
        if not delivery.HasField("block"):
            return
        block = decode_block(delivery.block, delivery.first_frame, bulk)
        if self.mark.HasField("not_before"):
            block = block.slice(block.first_frame_from(self.mark.not_before))
            if block.tracks:
                self.mark.ClearField("not_before")
        for first in range(block.first, block.end, MAX_BLOCK_FRAMES):
            if (part := block.slice(first, first + MAX_BLOCK_FRAMES)).tracks:
                yield part

    def _send(self, first: int, append: pb.Append, block: Block | None = None) -> None:
        append.sequence, append.allow_future = self._sequence, True  # the origin has judged that
        append.mark.CopyFrom(self.mark)
        parts: Parts = [append.SerializeToString()]
        if block:
            parts += field(pb.Append.BLOCK_FIELD_NUMBER, *encode_block(block))
            self._sequence += block.count
        message = b"".join(field(pb.WriteRequest.APPEND_FIELD_NUMBER, *parts))
        self._sent.append(_SentAppend(first, len(message), bool(block), self._news))
        self._news = []
        self._waiting.nbytes += len(message)
        self._call.send(message)
