"""Every check of a finished run with one server, and its report."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping

from tools.crash.evidence import Evidence
from tools.crash.journal import Listed, Resized
from tools.crash.plan import RESIZER, SINKS, SLOW, Round, Trouble
from tools.crash.retention import shrinks_caught
from tools.crash.rings import RINGS, WRAPPING
from tools.crash.tally import Tally, counted


class Verdict(Tally):
    def __init__(self, evidence: Evidence, plan: list[Round]) -> None:
        super().__init__(evidence, RINGS, SINKS)
        self._plan = plan

    def report(self) -> Iterator[str]:
        evidence = self._evidence
        kills = counted(sorted(evidence.kills.items()))
        yield f"server kills: {evidence.kills.total()} ({kills})"
        yield f"on top: {counted((each, evidence.troubles[each]) for each in Trouble)}"
        resizes = sum(isinstance(each, Resized) for each in self._journal(RESIZER))
        listings = sum(isinstance(each, Listed) for each in self._journal(RESIZER))
        yield f"resizes: {resizes:,}; listings checked: {listings:,}"
        yield from super().report()

    def _demands(self) -> Mapping[str, object]:
        evidence = self._evidence
        planned = Counter(round_.moment for round_ in self._plan)
        return {
            **{
                f"full count of {each} kills": evidence.kills[each] >= n
                for each, n in planned.items()
            },
            **{str(each): evidence.troubles[each] for each in Trouble},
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
