"""The checks and the report that all scenarios share: what was written, stored and seen."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence

from tools.crash.checks.history import RingHistory, check_frames, check_order
from tools.crash.checks.retention import check_retention
from tools.crash.checks.sorted_list import SortedList
from tools.crash.journal import Compacted, Listed, Lost, Record, Seen
from tools.crash.observations import AUDIT, Observations
from tools.crash.plan import MONITOR


class Checker(ABC):
    """Judges a finished run. Each scenario has a subclass, which adds its own checks.

    `sinks` are the roles of the sinks that read from the server to which the sources write.
    """

    def __init__(self, observed: Observations, rings: Iterable[str], sinks: Sequence[str]) -> None:
        self._observed = observed
        self._sinks = sinks
        self._held = dict.fromkeys(rings, range(0)) | {
            each.ring: range(each.first, each.end)
            for each in self._journal(AUDIT)
            if isinstance(each, Listed)
        }
        self._histories = {
            ring: RingHistory(ring, self._journal(ring), held.stop, self._journal(AUDIT))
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
        """Yield a message for each broken promise, and for each case that the run did not cover."""
        ends = {ring: held.stop for ring, held in self._held.items()}
        for history in self._histories.values():
            yield from history.faults()
        yield from check_retention(self._observed)
        for sink in (AUDIT, *self._sinks):
            journal = self._journal(sink)
            yield from check_frames(sink, journal, self._histories, partial=sink == MONITOR)
            yield from check_order(sink, journal, ends, skips=sink == MONITOR)
        coverage = {
            **{f"ack in {ring!r}": each.acknowledged for ring, each in self._histories.items()},
            **{f"frame that {sink} saw": self._seen[sink] for sink in self._sinks},
            **self._coverage(),
        }
        for what, happened in coverage.items():
            if not happened:
                yield f"the run proves too little: it had no {what}"

    def report(self) -> Iterator[str]:
        """Yield the lines of the report."""
        yield f"{'ring':10}{'writers':>9}{'acknowledged':>14}{'stored':>10}{'held':>10}"
        for ring, history in self._histories.items():
            counts = f"{len(history.writers):9}{history.acknowledged:14,}{history.end:10,}"
            yield f"{ring:10}{counts}{len(self._held[ring]):10,}"
        if self._sinks:
            yield f"{'sink':10}{'saw':>9}{'told it lost':>14}"
        for sink in self._sinks:
            yield f"{sink:10}{self._seen[sink]:9,}{self._missed[sink]:14,}"

    @abstractmethod
    def _coverage(self) -> Mapping[str, object]:
        """Return what must have happened for the run to prove anything, and whether it did."""

    def _journal(self, role: str) -> list[Record]:
        return self._observed.journals.get(role, [])


def report_corrections(observed: Observations, seed: int) -> Iterator[str]:
    """Yield the report's lines on the corrected ring."""
    model = SortedList(seed)
    model.end(observed.steps.acknowledged)
    counts = format_counts(sorted(model.counts.items()))
    yield f"corrector: {observed.steps.acknowledged:,} steps ({counts})"
    records = (each for journal in observed.journals.values() for each in journal)
    commits = Counter(each.is_compression for each in records if isinstance(each, Compacted))
    yield (
        f"its ring: {commits[True]:,} compressions, {commits[False]:,} consolidations,"
        f" {observed.windows_checked:,} comparisons with a sorted list"
    )


def format_counts(counts: Iterable[tuple[str, int]]) -> str:
    return ", ".join(f"{count} {name}" for name, count in counts)


def condensed(faults: Iterable[str]) -> list[str]:
    """Keep the first fault of each kind, with a count of the rest, since one bug causes many.

    A fault's kind is the text before its first colon.
    """
    kinds: dict[str, list[str]] = {}
    for fault in faults:
        kinds.setdefault(fault.partition(":")[0], []).append(fault)
    return [
        first + (f" (and {len(rest):,} more of this kind)" if rest else "")
        for first, *rest in kinds.values()
    ]
