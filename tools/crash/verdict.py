"""Every check of a finished run with one server, and its report."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from itertools import pairwise

from tools.crash.clocks import ERRORS
from tools.crash.evidence import AUDIT, Evidence
from tools.crash.journal import Listed, Resized
from tools.crash.plan import RESIZER, SINKS, SLOW, Round, Trouble
from tools.crash.retention import shrinks_caught
from tools.crash.rings import RINGS, ROAMING, STEPPING, WITH_SPOOL, WITH_STAMPS, WRAPPING
from tools.crash.stamps import check_stamps, guessed_incarnations, steps
from tools.crash.tally import Tally, counted


class Verdict(Tally):
    def __init__(self, evidence: Evidence, plan: list[Round]) -> None:
        super().__init__(evidence, RINGS, SINKS)
        self._plan = plan
        self._steps = {ring: Counter(steps(self._ledgers[ring])) for ring in WITH_STAMPS}

    def faults(self) -> Iterator[str]:
        yield from super().faults()
        for ring in WITH_STAMPS:
            yield from check_stamps(self._ledgers[ring], self._journal(AUDIT))

    def report(self) -> Iterator[str]:
        evidence = self._evidence
        kills = counted(sorted(evidence.kills.items()))
        yield f"server kills: {evidence.kills.total()} ({kills})"
        yield f"on top: {counted((each, evidence.troubles[each]) for each in Trouble)}"
        resizes = sum(isinstance(each, Resized) for each in self._journal(RESIZER))
        listings = sum(isinstance(each, Listed) for each in self._journal(RESIZER))
        yield f"resizes: {resizes:,}; listings checked: {listings:,}"
        yield f"outages, each with two kills of every spooled source: {evidence.outages}"
        for ring in WITH_SPOOL:
            yield f"in {ring!r}: {counted(self._rescues(ring).items())}"
        guessed = len(guessed_incarnations(self._ledgers[ROAMING]))
        yield f"writers whose stamps a reboot has made a guess: {guessed}"
        for ring, made in self._steps.items():
            yield f"clock steps in {ring!r}: {counted((each, made[each]) for each in ERRORS)}"
        yield from super().report()

    def _rescues(self, ring: str) -> dict[str, int]:
        """What a spool had to bring across kills."""
        stints = self._ledgers[ring].stints
        return {
            "frames synced with no ack": sum(max(s.spooled - s.acknowledged, 0) for s in stints),
            "frames a second old with no ack or sync": sum(
                max(s.due - max(s.acknowledged, s.spooled), 0) for s in stints
            ),
            "reboots": sum(old.boot != new.boot for old, new in pairwise(stints)),
        }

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
            **{
                f"{what} in {ring!r}": count
                for ring in WITH_SPOOL
                for what, count in self._rescues(ring).items()
            },
            **{f"step of the clock of {ring!r}": made for ring, made in self._steps.items()},
            **{f"step that left a clock {each}": self._steps[STEPPING][each] for each in ERRORS},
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
