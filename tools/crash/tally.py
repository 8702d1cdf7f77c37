"""The checks that every setup shares: what was written, against what was stored and seen."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence

from tools.crash.evidence import AUDIT, Evidence
from tools.crash.journal import Listed, Lost, Record, Seen
from tools.crash.ledger import Ledger
from tools.crash.plan import MONITOR
from tools.crash.retention import check_retention
from tools.crash.sightings import check_frames, check_order


class Tally(ABC):
    """`sinks` are those that read where the sources write."""

    def __init__(self, evidence: Evidence, rings: Iterable[str], sinks: Sequence[str]) -> None:
        self._evidence = evidence
        self._sinks = sinks
        self._held = dict.fromkeys(rings, range(0)) | {
            each.ring: range(each.first, each.end)
            for each in self._journal(AUDIT)
            if isinstance(each, Listed)
        }
        self._ledgers = {
            ring: Ledger(ring, self._journal(ring), held.stop, self._journal(AUDIT))
            for ring, held in self._held.items()
        }
        self._seen, self._missed = Counter[str](), Counter[str]()
        for sink in sinks:
            for record in self._journal(sink):
                if isinstance(record, Seen):
                    self._seen[sink] += 1
                    self._missed[sink] += record.skipped or 0
                elif isinstance(record, Lost):
                    self._missed[sink] += record.frames or 0

    def faults(self) -> Iterator[str]:
        ends = {ring: held.stop for ring, held in self._held.items()}
        for ledger in self._ledgers.values():
            yield from ledger.faults()
        yield from check_retention(self._evidence)
        for sink in (AUDIT, *self._sinks):
            journal = self._journal(sink)
            yield from check_frames(sink, journal, self._ledgers, partial=sink == MONITOR)
            yield from check_order(sink, journal, ends, skips=sink == MONITOR)
        demands = {
            **{f"ack in {ring!r}": each.acknowledged for ring, each in self._ledgers.items()},
            **{f"frame that {sink} saw": self._seen[sink] for sink in self._sinks},
            **self._demands(),
        }
        for what, happened in demands.items():
            if not happened:
                yield f"the run proves too little: it had no {what}"

    def report(self) -> Iterator[str]:
        yield f"{'ring':10}{'writers':>9}{'acknowledged':>14}{'stored':>10}{'held':>10}"
        for ring, ledger in self._ledgers.items():
            counts = f"{len(ledger.stints):9}{ledger.acknowledged:14,}{ledger.end:10,}"
            yield f"{ring:10}{counts}{len(self._held[ring]):10,}"
        if self._sinks:
            yield f"{'sink':10}{'saw':>9}{'told it lost':>14}"
        for sink in self._sinks:
            yield f"{sink:10}{self._seen[sink]:9,}{self._missed[sink]:14,}"

    @abstractmethod
    def _demands(self) -> Mapping[str, object]:
        """What must have happened for the run to show anything, and whether it did."""

    def _journal(self, role: str) -> list[Record]:
        return self._evidence.journals.get(role, [])


def counted(counts: Iterable[tuple[str, int]]) -> str:
    return ", ".join(f"{count} {name}" for name, count in counts)
