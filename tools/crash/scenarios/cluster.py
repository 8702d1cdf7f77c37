"""`--setup cluster`: three servers on three nodes of NATS, and clients with all their addresses.

Each failure hits the server that a source writes through, or the NATS node that leads its ring's
log. What was hit stays away until every source has gone on without it. Beyond the checks of a
single server, the harness checks that:

- every server has the same history, and shows the corrected ring as a sorted list does;
- a new server that starts alone with an empty folder gets that history too, although the start of
  one ring's log has been purged by then.

The failover time of a failure is the longest that any source went without an answer, from the
failure until the cluster had recovered. Sources look for answers about every 40 ms.
"""

import random
import shutil
import signal
import time
from collections.abc import Iterator, Mapping, Sequence
from enum import StrEnum
from functools import partial
from itertools import cycle, islice, pairwise, zip_longest
from pathlib import Path
from statistics import median
from typing import NamedTuple

import rbnb
from rbnb.config.links import ClusterConfig
from tools.administration import get_status
from tools.children import TIMEOUT_SECONDS
from tools.crash.audit import audit
from tools.crash.checks.checker import Checker
from tools.crash.corrections import CORRECTED
from tools.crash.journal import Answered, Fenced, Reached, Seen
from tools.crash.observations import AUDIT, Observations
from tools.crash.plan import BEFORE_LOGGING, RESUMING, WILDCARD, CrashPoint, shuffled_cycle
from tools.crash.supervisor import Host, Supervisor
from tools.crash.workload import KEPT, LARGE, TIMELESS, is_large
from tools.nats_nodes import Node, Nodes

RINGS = TIMELESS, LARGE, KEPT
SINKS = WILDCARD, RESUMING
SERVERS = "first", "second", "third"
NEW_SERVER = "newcomer"

# The rings and crash points that each kind of failure takes in turn. The crash hooks ignore the
# ring of large frames, and the hook after a commit reacts only to the timeless ring.
_TARGETS = (
    (TIMELESS, CrashPoint.BEFORE_COMMIT),
    (CORRECTED, CrashPoint.AFTER_REPLACE),
    (LARGE, CrashPoint.RANDOM),
    (CORRECTED, CrashPoint.COMPRESS),
    (KEPT, CrashPoint.BEFORE_COMMIT),
    (CORRECTED, CrashPoint.RANDOM),
    (TIMELESS, CrashPoint.RANDOM),
    (CORRECTED, CrashPoint.AFTER_HIDE),
    (TIMELESS, CrashPoint.AFTER_COMMIT),
    (CORRECTED, CrashPoint.CONSOLIDATE),
    (LARGE, CrashPoint.RANDOM),
    (KEPT, CrashPoint.RANDOM),
)
CRASH_POINTS = (*dict.fromkeys(point for _, point in _TARGETS),)


class Kind(StrEnum):
    """What a round does to the cluster."""

    SERVER = "server"  # kill a server
    WIPE = "wipe"  # kill a server, and delete its data folder
    LEADER = "leader"  # kill the NATS node that leads a ring's log
    PAUSE = "pause"  # pause a server until the source's session goes on through another
    TAKEOVER = "takeover"  # pause a server and kill the source, so a new session takes over


class Round(NamedTuple):
    """One failure of the cluster."""

    pause: float  # seconds to wait before it
    kind: Kind
    ring: str  # whose server or leader is hit
    point: CrashPoint  # for a kill; in a pause, all but `RANDOM` mean `BEFORE_LOGGING`


class Span(NamedTuple):
    """The time from a failure until the cluster had recovered, by the monotonic clock."""

    round: Round
    began: float
    ended: float


def make_plan(
    seed: int, kills: int, kinds: Sequence[str], points: Sequence[CrashPoint] = CRASH_POINTS
) -> list[Round]:
    """Return one round for each kill or pause.

    The first failure of each kind is the hardest: it comes at a crash point, where only the fencing
    of stale appends can prevent harm.
    """
    rng = random.Random(seed)
    targets = {kind: cycle([each for each in _TARGETS if each[1] in points]) for kind in kinds}
    return [
        Round(rng.uniform(0.1, 1), Kind(kind), *next(targets[kind]))
        for kind in islice(shuffled_cycle(rng, kinds), kills)
    ]


def audit_of(server: str) -> str:
    """Return the role under which the audit of this server is recorded."""
    return f"audit of {server}"


class ClusterScenario(Supervisor):
    """Runs the NATS nodes, the servers, three sources, the corrector and two sinks."""

    def __init__(self, folder: Path, seed: int, bug: str, observed: Observations) -> None:
        super().__init__(folder, seed, RINGS, observed)
        self.spans: list[Span] = []
        self.purged = 0  # how many messages were purged from the log of the ring of large frames
        self._nats = self.cleanup.enter_context(Nodes(folder))
        *self._servers, self._new_server = (
            self.add_host(name, "tools.crash.processes.cluster_server", self._nats.urls, bug)
            for name in (*SERVERS, NEW_SERVER)
        )
        # Clients connect through relays, which keep their addresses when a server restarts.
        self._addresses = ",".join(self.add_relay(host).address for host in self._servers)
        self._ring_ids: dict[str, str] = {}
        for ring in RINGS:
            self.add_source(ring, self._addresses)
        for sink in SINKS:
            self.add_sink(sink, self._addresses)
        self.add_corrector(self._addresses)

    def run(self, plan: list[Round]) -> None:
        self._nats.wait()
        for host in self._servers:
            host.start()
        for host in self._servers:
            host.admit()
        self.create_rings(self._addresses)
        self.note_start(self._addresses)
        with rbnb.Sink(self._addresses) as sink:
            infos = sink.sources(timeout=TIMEOUT_SECONDS)
        self._ring_ids = {info.name: info.ring_id for info in infos}
        for role in (*RINGS, CORRECTED, *SINKS):
            self.launch(role)
        self._await_acks()
        for round_ in plan:
            self._run_round(round_)
        self._wind_down()
        self._audit()

    def _run_round(self, round_: Round) -> None:
        time.sleep(round_.pause)
        began = time.monotonic()
        if round_.kind is Kind.LEADER:
            self._kill_leader(round_)
        elif round_.kind in (Kind.PAUSE, Kind.TAKEOVER):
            self._pause_writer(round_)
        else:
            self._kill_writer(round_)
        self._await_acks()
        self.spans.append(Span(round_, began, time.monotonic()))
        self.observed.kills[round_.kind] += 1
        self.check_windows(self._servers[len(self.spans) % len(SERVERS)], in_cluster=True)
        self.launch(RESUMING)  # from its position, at whichever server it finds

    def _kill_writer(self, round_: Round) -> None:
        host = self._writer(round_.ring)
        self.kill(host, round_.point)
        self._await_acks()
        if round_.kind is Kind.WIPE:
            shutil.rmtree(self.folder / host.name)
        host.start()
        host.admit()

    def _kill_leader(self, round_: Round) -> None:
        node = self._leader(round_.ring)
        node.kill()
        self._await_acks()
        node.start()
        self._nats.wait()

    def _pause_writer(self, round_: Round) -> None:
        host = self._writer(round_.ring)
        if round_.point is CrashPoint.RANDOM:
            host.child.process.send_signal(signal.SIGSTOP)
        else:
            records = self.observed.journals.setdefault(host.name, [])
            before, from_inside = len(records), Reached(BEFORE_LOGGING)
            host.child.send_command(f"{BEFORE_LOGGING} {round_.ring}")
            self.until(lambda: from_inside in records[before:], f"{host.name} to pause")
        if round_.kind is Kind.TAKEOVER and round_.ring != CORRECTED:  # that one is never killed
            self.launch(round_.ring)
        self._await_acks()
        host.child.process.send_signal(signal.SIGCONT)
        get_status(host.address)  # it runs again

    def _await_acks(self) -> None:
        """Wait until every ring has acknowledged a frame that was flushed after this call."""
        self.collect()
        acknowledged, flushed = self.observed.acknowledged, self.observed.flushed.copy()
        begun = self.observed.steps.begun

        def has_gone_on(ring: str) -> bool:
            return acknowledged[ring] > flushed[ring]

        for ring in RINGS:
            self.until(partial(has_gone_on, ring), f"an acknowledgement in {ring!r}")
        self.until(lambda: self.observed.steps.acknowledged > begun, "a step of the corrector")

    def _writer(self, ring: str) -> Host:
        """Return the server through which the ring's source writes.

        This may wait, since a server that was paused takes a moment to see that its source has
        left. The corrector has two sources, which may use different servers.
        """

        def writes(host: Host) -> bool:
            clients = get_status(host.address).clients
            return any(each.role == "source" and ring in each.sources for each in clients)

        def only() -> Host | None:
            found = [*filter(writes, self._servers)]
            return found[0] if len(found) == 1 or (found and ring == CORRECTED) else None

        return self.until(only, f"one server to write {ring!r}")

    def _leader(self, ring: str) -> Node:
        stream = self._stream(ring)
        return self.until(lambda: self._nats.leaders().get(stream), f"a leader for {ring!r}")

    def _stream(self, ring: str) -> str:
        return f"{ClusterConfig().name}-{self._ring_ids[ring]}"

    def _count_purged(self) -> int:
        stream = self._leader(LARGE).streams().get(self._stream(LARGE))
        self.purged = stream["state"]["first_seq"] - 1 if stream else 0
        return self.purged

    def _wind_down(self) -> None:
        self.until(self._count_purged, "a log to be purged")
        self.await_corrections()
        for ring in (*RINGS, CORRECTED):
            self.stop(ring)
        self.until(lambda: self.clients.keys() <= {*SINKS}, "the sources to close")
        ends = self._servers[0].ends()
        for sink in SINKS:
            self.await_sink(sink, ends)
            self.kill_client(sink)

    def _audit(self) -> None:
        """Read the history from every server, and then from a new one with an empty folder.

        The new server runs alone, so that it cannot pass a request on to another.
        """
        for host in self._servers:
            audit(host.address, self.observed, audit_of(host.name))
            self.check_windows(host, is_final=True)
        for host in self._servers:
            self.kill(host)
        self._new_server.start()
        self._new_server.admit()
        audit(self._new_server.address, self.observed)
        self.check_windows(self._new_server, is_final=True)
        self.kill(self._new_server)


class ClusterChecker(Checker):
    """Adds the comparison of each server's history with the main audit, the new server's."""

    def __init__(self, observed: Observations, spans: list[Span], purged: int) -> None:
        super().__init__(observed, RINGS, SINKS)
        self._spans = spans
        self._purged = purged
        self._fenced = {
            each for server in SERVERS for each in self._journal(server) if type(each) is Fenced
        }
        self._large_frames = {
            each.frame
            for role in (AUDIT, *SINKS)
            for each in self._journal(role)
            if isinstance(each, Seen) and each.number is not None
            if is_large(each.ring, each.number)
        }

    def faults(self) -> Iterator[str]:
        yield from super().faults()
        for server in SERVERS:
            for own, other in zip_longest(self._journal(audit_of(server)), self._journal(AUDIT)):
                if own != other:
                    yield f"histories differ: {server} has {own}, and a new server {other}"
                    break

    def report(self) -> Iterator[str]:
        yield f"{'failure':10}{'count':>9}{'failover: least':>17}{'median':>9}{'most':>9}"
        for kind in Kind:
            if waits := [self.failover(span) for span in self._spans if span.round.kind is kind]:
                seconds = f"{min(waits):15.1f} s{median(waits):7.1f} s{max(waits):7.1f} s"
                yield f"{kind:10}{len(waits):9}{seconds}"
        yield (
            f"stale appends fenced: {len(self._fenced)};"
            f" frames over 1 MiB: {len(self._large_frames)};"
            f" messages purged from the log of {LARGE!r}: {self._purged:,}"
        )
        yield from super().report()

    def failover(self, span: Span) -> float:
        """Return the longest time for which any source had no answer during the span."""
        waits = [0.0]
        for ring in RINGS:
            times = (each.time for each in self._journal(ring) if isinstance(each, Answered))
            waits += (b - a for a, b in pairwise(times) if span.began < b <= span.ended)
        return max(waits)

    def _coverage(self) -> Mapping[str, object]:
        from_inside = any(
            span.round.kind in (Kind.PAUSE, Kind.TAKEOVER) and span.round.point != CrashPoint.RANDOM
            for span in self._spans
        )
        return {
            "log that was purged": self._purged,
            "frame over 1 MiB": self._large_frames,
            "stale append that was fenced": self._fenced or not from_inside,
        }
