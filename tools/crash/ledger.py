"""Which frame belongs at each place of a ring, also where the ring has since dropped it.

An incarnation's frames are stored from its number 0 on, with no hole, and the next incarnation
starts where they end. So the ring's end at each opening fixes the place of every frame.
"""

from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass

from tools.crash.journal import Opened, Progress, Record


@dataclass(slots=True)
class Stint:
    """The work of one incarnation."""

    incarnation: int
    first: int
    stored: int = 0
    flushed: int = 0
    acknowledged: int = 0


class Ledger:
    def __init__(self, ring: str, journal: list[Record], end: int) -> None:
        self.ring = ring
        self.end = end
        self.stints: list[Stint] = []
        for record in journal:
            if isinstance(record, Opened):
                self.stints.append(Stint(*record))
            elif isinstance(record, Progress):
                self.stints[-1].flushed, self.stints[-1].acknowledged = record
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
            if stint.stored > stint.flushed:
                yield (
                    f"frames were stored twice: {who} flushed {stint.flushed},"
                    f" and {stint.stored} were stored"
                )
