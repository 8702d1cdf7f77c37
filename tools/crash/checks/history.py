"""Works out which frame belongs at each place of a ring, and checks what sinks saw against that.

A place is a frame's number in the ring. An incarnation is one process of a source, and numbers its
own frames from 0. They are stored with no hole, and the next incarnation starts where they end. So
the ring's end at the time that each incarnation opened it fixes the place of every frame, even of
those that the ring has since dropped.

A spooled source flushes before it has opened its ring, and first sends what earlier incarnations
left in the spool. Its ring keeps every frame, so an incarnation's first place is found by counting
the frames of earlier incarnations in the audit.
"""

from bisect import bisect_right
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache

from tools.crash.journal import (
    Joined,
    Listed,
    Lost,
    Opened,
    Progress,
    Record,
    Seen,
    Stamped,
    Started,
)
from tools.crash.workload import SPECS, content, digest


@dataclass(slots=True)
class WriterHistory:
    """What one incarnation of a source wrote. Most counts are those of `journal.Progress`."""

    incarnation: int
    first: int  # the place of its first frame in the ring
    stored: int = 0
    flushed: int = 0
    acknowledged: int = 0
    spooled: int = 0
    due: int = 0
    boot: int = 0
    stamped: list[Stamped] = field(default_factory=list)


class RingHistory:
    """All that was written to one ring, worked out from its source's journal and its last `end`."""

    def __init__(
        self, ring: str, journal: list[Record], end: int, audit: Iterable[Record] = ()
    ) -> None:
        self.ring = ring
        self.end = end
        self.writers: list[WriterHistory] = []
        found = Counter(
            each.incarnation or 0 for each in audit if isinstance(each, Seen) and each.ring == ring
        )
        for record in journal:
            if isinstance(record, Opened):
                self.writers.append(WriterHistory(*record))
            elif isinstance(record, Started):
                first = sum(count for each, count in found.items() if each < record.incarnation)
                self.writers.append(WriterHistory(record.incarnation, first, boot=record.boot))
            elif isinstance(record, Progress):
                writer = self.writers[-1]
                writer.flushed, writer.acknowledged, writer.spooled, writer.due = record
            elif isinstance(record, Stamped):
                self.writers[-1].stamped.append(record)
        self._firsts = [writer.first for writer in self.writers]
        for writer, after in zip(self.writers, [*self._firsts[1:], end], strict=False):
            writer.stored = after - writer.first

    @property
    def acknowledged(self) -> int:
        return sum(writer.acknowledged for writer in self.writers)

    def frame_at(self, frame: int) -> tuple[int, int] | None:
        """Return the incarnation and the number of the frame that belongs at this place."""
        index = bisect_right(self._firsts, frame)
        if not index or frame >= self.end:
            return None
        writer = self.writers[index - 1]
        return writer.incarnation, frame - writer.first

    def place(self, incarnation: int, number: int) -> int | None:
        """Return the place at which a frame belongs, or None if the frame was never stored."""
        for writer in self.writers:
            if writer.incarnation == incarnation and number < writer.stored:
                return writer.first + number
        return None

    def faults(self) -> Iterator[str]:
        """Check that each incarnation stored all that was promised, and no more than it flushed."""
        for writer in self.writers:
            who = f"incarnation {writer.incarnation} of {self.ring!r}"
            if writer.stored < writer.acknowledged:
                yield (
                    f"acknowledged frames were lost: {who} had {writer.acknowledged} acknowledged,"
                    f" and {writer.stored} were stored"
                )
            elif writer.stored < writer.spooled:
                yield (
                    f"spooled frames were lost: {who} had {writer.spooled} synced,"
                    f" and {writer.stored} were stored"
                )
            elif writer.stored < writer.due:
                yield (
                    f"frames were not on disk within a second: {who} had flushed {writer.due}"
                    f" a second before its end, and {writer.stored} were stored"
                )
            if writer.stored > writer.flushed:
                yield (
                    f"frames were stored twice: {who} flushed {writer.flushed},"
                    f" and {writer.stored} were stored"
                )


def check_frames(
    sink: str, journal: list[Record], histories: Mapping[str, RingHistory], *, partial: bool = False
) -> Iterator[str]:
    """Check that each frame that a sink saw is the one that belongs at its place.

    With `partial`, a frame may lack channels, as a monitor's do.
    """
    for seen in journal:
        if isinstance(seen, Seen) and (fault := _frame_fault(seen, histories[seen.ring], partial)):
            name = f"{seen.incarnation}:{seen.number}"
            yield f"{fault}: {sink} saw {name} as frame {seen.frame} of {seen.ring!r}"


def _frame_fault(seen: Seen, history: RingHistory, partial: bool) -> str | None:
    frame_at = history.frame_at(seen.frame)
    if frame_at is None:
        return "a frame vanished"
    if seen.incarnation is not None and seen.number is not None:
        name = seen.incarnation, seen.number
        place = seen.frame if name == frame_at else history.place(*name)
        if place is None:
            return "a frame vanished"
        if place < seen.frame:
            return "frames were stored twice, or out of order"
        if place > seen.frame:
            return "frames were left out, or stored out of order"
    if seen.digest != _expected(seen.ring, *frame_at, seen.channels if partial else None):
        return "a frame is not whole"
    return None


@cache
def _expected(ring: str, incarnation: int, number: int, channels: str | None) -> int:
    frame = content(ring, incarnation, number)
    names = frame if channels is None else channels.split()
    return digest({name: frame[name] for name in names if name in frame})


def check_order(
    sink: str, journal: list[Record], ends: Mapping[str, int], *, skips: bool = False
) -> Iterator[str]:
    """Check that the sink saw every frame up to `ends` once, or was told that it lost it.

    Only with `skips` may it lose frames of a ring that keeps them all, as a monitor does.
    """
    due = dict.fromkeys(ends, 0)
    exempt = dict(due)  # a monitor need not report frames before these as skipped
    for record in journal:
        match record:
            case Joined():
                due, exempt = dict.fromkeys(ends, 0), record.ends
            case Listed():
                due[record.ring] = record.first
            case Lost(frames=None) | Seen(skipped=None):
                yield f"a ring was replaced: {sink} was told so of {record.ring!r}"
            case Lost(ring=ring, frames=int(count)):
                due[ring] += count
                if due[ring] > record.first:
                    yield f"a loss was needless: {sink} lost frame {due[ring] - 1} of {ring!r}"
            case Seen(ring=ring, frame=frame, skipped=int(skipped)):
                where, gap = f"frame {frame} of {ring!r}", frame - due[ring]
                before = f"before {where}"
                if gap < 0:
                    yield f"a frame came twice, or after being called lost: {sink} saw {where}"
                elif gap > skipped and frame - skipped > exempt[ring]:
                    yield f"a loss was hidden: {sink} was told of {skipped}, not {gap}, {before}"
                elif gap < skipped:
                    yield f"a loss was overstated: {sink} missed {gap}, not {skipped}, {before}"
                elif skipped and not skips and SPECS[ring].archive == "all":
                    yield f"a loss was needless: {sink} lost {skipped} {before}"
                due[ring] = frame + 1
    for ring, end in ends.items():
        if due[ring] < end:
            yield f"frames never came: {sink} got to {due[ring]} of the {end} of {ring!r}"
