"""Every check of a finished run, and its report."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping

from tools.crash.evidence import AUDIT, Evidence
from tools.crash.journal import Listed, Lost, Resized, Seen
from tools.crash.ledger import Ledger
from tools.crash.plan import MONITOR, RESIZER, SINKS, SLOW, Round, Trouble
from tools.crash.retention import check_retention, shrinks_caught
from tools.crash.rings import RINGS, WRAPPING
from tools.crash.sightings import check_frames, check_order


class Verdict:
    def __init__(self, evidence: Evidence, plan: list[Round]) -> None:
        self._evidence = evidence
        self._plan = plan
        journals = self._journals = {
            role: evidence.journals.get(role, []) for role in (*RINGS, *SINKS, RESIZER, AUDIT)
        }
        self._held = dict.fromkeys(RINGS, range(0)) | {
            each.ring: range(each.first, each.end)
            for each in journals[AUDIT]
            if isinstance(each, Listed)
        }
        self._ledgers = {
            ring: Ledger(ring, journals[ring], held.stop) for ring, held in self._held.items()
        }
        self._seen, self._missed = Counter[str](), Counter[str]()
        for sink in SINKS:
            for record in journals[sink]:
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
        for sink in (AUDIT, *SINKS):
            journal = self._journals[sink]
            yield from check_frames(sink, journal, self._ledgers, partial=sink == MONITOR)
            yield from check_order(sink, journal, ends, skips=sink == MONITOR)
        for what, happened in self._demands().items():
            if not happened:
                yield f"the run proves too little: it had no {what}"

    def report(self) -> Iterator[str]:
        evidence = self._evidence
        kills = _counts(sorted(evidence.kills.items()))
        yield f"server kills: {evidence.kills.total()} ({kills})"
        yield f"on top: {_counts((each, evidence.troubles[each]) for each in Trouble)}"
        resizes = sum(isinstance(each, Resized) for each in self._journals[RESIZER])
        listings = sum(isinstance(each, Listed) for each in self._journals[RESIZER])
        yield f"resizes: {resizes:,}; listings checked: {listings:,}"
        yield f"{'ring':10}{'writers':>9}{'acknowledged':>14}{'stored':>10}{'held':>10}"
        for ring, ledger in self._ledgers.items():
            counts = f"{len(ledger.stints):9}{ledger.acknowledged:14,}{ledger.end:10,}"
            yield f"{ring:10}{counts}{len(self._held[ring]):10,}"
        yield f"{'sink':10}{'saw':>9}{'told it lost':>14}"
        for sink in SINKS:
            yield f"{sink:10}{self._seen[sink]:9,}{self._missed[sink]:14,}"

    def _demands(self) -> Mapping[str, object]:
        evidence = self._evidence
        planned = Counter(round_.moment for round_ in self._plan)
        return {
            **{
                f"full count of {each} kills": evidence.kills[each] >= n
                for each, n in planned.items()
            },
            **{str(each): evidence.troubles[each] for each in Trouble},
            **{f"ack in {ring!r}": each.acknowledged for ring, each in self._ledgers.items()},
            **{f"frame that {sink} saw": self._seen[sink] for sink in SINKS},
            "ring that wrapped": self._held[WRAPPING].start,
            "overrun of the slow sink": self._missed[SLOW],
            "listing just after a shrink": shrinks_caught(evidence),
        }


def condensed(faults: Iterable[str]) -> list[str]:
    """The first of each kind, which is the text before the colon. One fault brings on many."""
    kinds: dict[str, list[str]] = {}
    for fault in faults:
        kinds.setdefault(fault.partition(":")[0], []).append(fault)
    return [
        first + (f" (and {len(rest):,} more of this kind)" if rest else "")
        for first, *rest in kinds.values()
    ]


def _counts(counts: Iterable[tuple[str, int]]) -> str:
    return ", ".join(f"{count} {name}" for name, count in counts)
