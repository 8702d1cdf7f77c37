"""Every check of a mirror's finished run, and its report."""

from collections.abc import Iterator, Mapping

from tools.crash.evidence import Evidence
from tools.crash.journal import Record, Seen
from tools.crash.ledger import Ledger
from tools.crash.mirror.plan import COPY, RINGS, Kind, Round
from tools.crash.plan import LINK_TROUBLES, WILDCARD
from tools.crash.sightings import check_frames
from tools.crash.tally import Tally, counted


class MirrorVerdict(Tally):
    def __init__(self, evidence: Evidence, plan: list[Round], reported: Mapping[str, int]) -> None:
        super().__init__(evidence, RINGS, ())
        self._plan = plan
        self._reported = reported
        self._copies = {ring: _frames(self._journal(COPY), ring) for ring in RINGS}

    def faults(self) -> Iterator[str]:
        yield from super().faults()
        for ring, copy in self._copies.items():
            lost = self._reported.get(ring, 0)
            yield from check_copy(copy, self._ledgers[ring], self._held[ring].start, lost)
            if _frames(self._journal(WILDCARD), ring) != copy:
                yield f"a copy changed: a sink saw other frames of {ring!r} than it has in the end"

    def report(self) -> Iterator[str]:
        kills, troubles = self._evidence.kills, self._evidence.troubles
        yield f"kills: {kills.total()} ({counted((each, kills[each]) for each in Kind)})"
        yield f"on top: {counted((each, troubles[each]) for each in LINK_TROUBLES)}"
        yield from super().report()
        yield f"{'copy':10}{'holds':>9}{'says it lost':>14}"
        for ring, copy in self._copies.items():
            yield f"{ring:10}{len(copy):9,}{self._reported.get(ring, 0):14,}"

    def _demands(self) -> Mapping[str, object]:
        long = any(round_.kind.is_long for round_ in self._plan)
        return {"frame that was lost": any(self._reported.values())} if long else {}


def check_copy(copy: list[Seen], ledger: Ledger, oldest: int, lost: int) -> Iterator[str]:
    """`ledger` and `oldest` are the origin's. A copy numbers its frames anew, without the gaps."""
    ring, due, missing = ledger.ring, 0, 0
    for seen in copy:
        what = f"{seen.incarnation}:{seen.number}, as frame {seen.frame} of {ring!r}"
        whole = seen.incarnation is not None and seen.number is not None
        place = ledger.place(seen.incarnation or 0, seen.number or 0) if whole else None
        if place is None:
            yield f"a copy has a frame that its origin never had: {what}"
        elif place < due:
            yield f"frames were copied twice, or out of order: {what}"
        else:
            if place > max(due, oldest):
                yield f"a loss was needless: the origin still has the frame before {what}"
            missing, due = missing + place - due, place + 1
            yield from check_frames(COPY, [seen._replace(frame=place)], {ring: ledger})
    if due < ledger.end:
        yield f"frames never came: the copy got to {due} of the {ledger.end} of {ring!r}"
    if missing != lost:
        fault = "hidden" if missing > lost else "overstated"
        yield f"a loss was {fault}: the copy of {ring!r} lacks {missing} frames, and reports {lost}"


def _frames(journal: list[Record], ring: str) -> list[Seen]:
    return [each for each in journal if isinstance(each, Seen) and each.ring == ring]
