"""Every check of a cluster's finished run, and its report."""

from collections.abc import Iterator, Mapping
from itertools import pairwise, zip_longest
from statistics import median

from tools.crash.cluster.plan import RINGS, SERVERS, SINKS, Kind, Span, audit_of
from tools.crash.evidence import AUDIT, Evidence
from tools.crash.frames import is_lump
from tools.crash.journal import Answered, Fenced, Seen
from tools.crash.plan import Moment
from tools.crash.rings import LUMPY
from tools.crash.tally import Tally


class ClusterVerdict(Tally):
    """The audit is that of the server with the empty folder."""

    def __init__(self, evidence: Evidence, spans: list[Span], purged: int) -> None:
        super().__init__(evidence, RINGS, SINKS)
        self._spans = spans
        self._purged = purged
        self._fenced = {
            each for server in SERVERS for each in self._journal(server) if type(each) is Fenced
        }
        self._lumps = {
            each.frame
            for role in (AUDIT, *SINKS)
            for each in self._journal(role)
            if isinstance(each, Seen) and each.number is not None
            if is_lump(each.ring, each.number)
        }

    def faults(self) -> Iterator[str]:
        yield from super().faults()
        for server in SERVERS:
            for own, other in zip_longest(self._journal(audit_of(server)), self._journal(AUDIT)):
                if own != other:
                    yield f"histories differ: {server} has {own}, and a new server {other}"
                    break

    def report(self) -> Iterator[str]:
        yield f"{'blow':10}{'count':>9}{'failover: least':>17}{'median':>9}{'most':>9}"
        for kind in Kind:
            if waits := [self.failover(span) for span in self._spans if span.round.kind is kind]:
                seconds = f"{min(waits):15.1f} s{median(waits):7.1f} s{max(waits):7.1f} s"
                yield f"{kind:10}{len(waits):9}{seconds}"
        yield (
            f"stale appends fenced: {len(self._fenced)}; frames over 1 MiB: {len(self._lumps)};"
            f" messages purged from the log of {LUMPY!r}: {self._purged:,}"
        )
        yield from super().report()

    def failover(self, span: Span) -> float:
        waits = [0.0]
        for ring in RINGS:
            times = (each.time for each in self._journal(ring) if isinstance(each, Answered))
            waits += (b - a for a, b in pairwise(times) if span.began < b <= span.ended)
        return max(waits)

    def _demands(self) -> Mapping[str, object]:
        trapped = any(
            span.round.kind in (Kind.PAUSE, Kind.TAKEOVER) and span.round.moment != Moment.RANDOM
            for span in self._spans
        )
        return {
            "log that was purged": self._purged,
            "frame over 1 MiB": self._lumps,
            "stale append that was fenced": self._fenced or not trapped,
        }
