"""Which frame belongs at each place of a ring, also where the ring has since dropped it.

An incarnation's frames are stored from its number 0 on, with no hole, and the next incarnation
starts where they end. So the ring's end at each opening fixes the place of every frame.

A spooled source flushes before it has its ring, and first sends what earlier ones have left. Its
ring keeps all, so there an incarnation starts after as many frames as the audit found of those.
"""

from bisect import bisect_right
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from tools.crash.journal import Opened, Progress, Record, Seen, Stamped, Started


@dataclass(slots=True)
class Stint:
    """The work of one incarnation."""

    incarnation: int
    first: int
    stored: int = 0
    flushed: int = 0
    acknowledged: int = 0
    spooled: int = 0
    due: int = 0
    boot: int = 0
    stamped: list[Stamped] = field(default_factory=list)


class Ledger:
    def __init__(
        self, ring: str, journal: list[Record], end: int, audit: Iterable[Record] = ()
    ) -> None:
        self.ring = ring
        self.end = end
        self.stints: list[Stint] = []
        found = Counter(
            each.incarnation or 0 for each in audit if isinstance(each, Seen) and each.ring == ring
        )
        for record in journal:
            if isinstance(record, Opened):
                self.stints.append(Stint(*record))
            elif isinstance(record, Started):
                first = sum(count for each, count in found.items() if each < record.incarnation)
                self.stints.append(Stint(record.incarnation, first, boot=record.boot))
            elif isinstance(record, Progress):
                stint = self.stints[-1]
                stint.flushed, stint.acknowledged, stint.spooled, stint.due = record
            elif isinstance(record, Stamped):
                self.stints[-1].stamped.append(record)
        self._firsts = [stint.first for stint in self.stints]
        for stint, after in zip(self.stints, [*self._firsts[1:], end], strict=False):
            stint.stored = after - stint.first

    @property
    def acknowledged(self) -> int:
        return sum(stint.acknowledged for stint in self.stints)

    def occupant(self, frame: int) -> tuple[int, int] | None:
        """The incarnation and the number of the frame that belongs at this place."""
        index = bisect_right(self._firsts, frame)
        if not index or frame >= self.end:
            return None
        stint = self.stints[index - 1]
        return stint.incarnation, frame - stint.first

    def place(self, incarnation: int, number: int) -> int | None:
        """Where a frame belongs, if the ring has kept a place for it."""
        for stint in self.stints:
            if stint.incarnation == incarnation and number < stint.stored:
                return stint.first + number
        return None

    def faults(self) -> Iterator[str]:
        for stint in self.stints:
            who = f"incarnation {stint.incarnation} of {self.ring!r}"
            if stint.stored < stint.acknowledged:
                yield (
                    f"acknowledged frames were lost: {who} had {stint.acknowledged} acknowledged,"
                    f" and {stint.stored} were stored"
                )
            elif stint.stored < stint.spooled:
                yield (
                    f"spooled frames were lost: {who} had {stint.spooled} synced,"
                    f" and {stint.stored} were stored"
                )
            elif stint.stored < stint.due:
                yield (
                    f"frames were not on disk within a second: {who} had flushed {stint.due}"
                    f" a second before its end, and {stint.stored} were stored"
                )
            if stint.stored > stint.flushed:
                yield (
                    f"frames were stored twice: {who} flushed {stint.flushed},"
                    f" and {stint.stored} were stored"
                )
