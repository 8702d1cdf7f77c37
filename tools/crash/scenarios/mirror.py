"""`--setup mirror`: sources write to an origin, and `rbnb mirror` copies that to a destination.

All three are killed, and the mirror's two connections are cut and stalled. The origin is checked as
a single server is. The destination keeps all that it gets, and the harness checks that:

- it has each of the origin's frames once, unchanged and in order;
- it lacks only frames that a small ring dropped, and reports exactly their count;
- a sink there saw just those frames, so none vanished in a kill;
- its copy of the corrected ring equals a sorted list that has dropped nothing.
"""

import random
import time
from collections.abc import Iterator, Mapping, Sequence
from enum import StrEnum
from itertools import cycle, islice
from pathlib import Path
from typing import NamedTuple

import rbnb
from rbnb.wire import rbnb_pb2 as pb
from tools.administration import status_message
from tools.crash.audit import audit
from tools.crash.checks.checker import Checker, format_counts
from tools.crash.checks.history import RingHistory, check_frames
from tools.crash.corrections import CORRECTED
from tools.crash.journal import Record, Seen
from tools.crash.observations import Observations
from tools.crash.plan import (
    CORRECTING_POINTS,
    NETWORK_FAILURES,
    RARE_POINTS,
    WILDCARD,
    CrashPoint,
    Failure,
    shuffled_cycle,
)
from tools.crash.supervisor import Supervisor
from tools.crash.workload import KEPT, SPECS, TIMELESS, WRAPPING

RINGS = KEPT, WRAPPING, TIMELESS
MIRROR, ORIGIN, DESTINATION = "mirror", "origin", "destination"
COPY = "copy"  # the audit of the destination

CRASH_POINTS = (
    CrashPoint.AFTER_COMMIT,
    CrashPoint.RANDOM,
    CrashPoint.BEFORE_COMMIT,
    *CORRECTING_POINTS,
)


class Kind(StrEnum):
    """Which process a round kills."""

    MIRROR = "mirror"
    ORIGIN = "origin"
    DESTINATION = "destination"
    # These stay dead until the origin has dropped frames that were not copied.
    MIRROR_FOR_LONG = "mirror-for-long"
    DESTINATION_FOR_LONG = "destination-for-long"

    @property
    def target(self) -> str:
        return self.partition("-")[0]

    @property
    def is_long(self) -> bool:
        return self != self.target


class Round(NamedTuple):
    """Some failures of the mirror's connections, a pause, and a kill."""

    failures: list[Failure]
    pause: float
    kind: Kind
    point: CrashPoint  # used only if a server is killed
    skip: int


def make_plan(
    seed: int, kills: int, kinds: Sequence[str], points: Sequence[CrashPoint] = CRASH_POINTS
) -> list[Round]:
    """Return one round for each kill.

    By default, a server's first kill comes just after a commit, before it has acknowledged that.
    """
    rng = random.Random(seed)
    links = shuffled_cycle(
        rng, [(each, side) for each in NETWORK_FAILURES for side in (ORIGIN, DESTINATION)]
    )
    turns = {kind: cycle(points) for kind in kinds}
    return [
        Round(
            [
                Failure(rng.uniform(0, 0.3), *each, rng.uniform(0.05, 1))
                for each in islice(links, 2)
            ],
            rng.uniform(0, 0.4),
            Kind(kind),
            point,
            0 if point in RARE_POINTS else rng.randrange(4),
        )
        for kind in list(islice(shuffled_cycle(rng, kinds), kills))
        for point in [next(turns[kind])]
    ]


class MirrorScenario(Supervisor):
    """Runs the origin, the destination, the mirror between them, the writers and a sink."""

    def __init__(self, folder: Path, seed: int, bug: str, observed: Observations) -> None:
        super().__init__(folder, seed, RINGS, observed)
        self.reported: dict[str, int] = {}  # the frames that the destination says each ring lacks
        self._origin = self.add_host(ORIGIN, "tools.crash.processes.server")
        self._destination = self.add_host(DESTINATION, "tools.crash.processes.server", bug)
        self._sides = {ORIGIN: self._origin, DESTINATION: self._destination}
        self._links = {side: self.add_relay(host) for side, host in self._sides.items()}
        addresses = (link.address for link in self._links.values())
        self.add_client(MIRROR, "tools.crash.processes.mirror", *addresses)
        self.add_sink(WILDCARD, self.add_relay(self._destination).address)
        for ring in RINGS:
            self.add_source(ring, self.add_relay(self._origin).address)
        self.add_corrector(*(self.add_relay(host).address for host in self._sides.values()))

    def run(self, plan: list[Round]) -> None:
        for side in self._sides:
            self._restart(side)
        self.create_rings(self._origin.address)
        self.launch(MIRROR)
        # What a ring drops before a mirror has begun is not counted as lost.
        self.until(lambda: self._marks().keys() >= {*RINGS, CORRECTED}, "the mirror to begin")
        self.note_start(self._destination.address)
        for role in (*RINGS, CORRECTED, WILDCARD):
            self.launch(role)
        for round_ in plan:
            self._run_round(round_)
        self._wind_down()
        self._audit()

    def kill_client(self, role: str) -> None:
        old = self.clients.get(role)
        super().kill_client(role)
        if old:
            self.check_log(old)

    def _run_round(self, round_: Round) -> None:
        observed, target = self.observed, round_.kind.target
        self._await_copying()
        for failure in round_.failures:
            time.sleep(failure.pause)
            self.break_connection(self._links[failure.target], failure)
            observed.failure_counts[failure.kind] += 1
        time.sleep(round_.pause)
        if target == MIRROR:
            self.kill_client(MIRROR)
        else:
            self.kill(self._sides[target], round_.point, round_.skip)
        observed.kills[round_.kind] += 1
        if round_.kind.is_long:
            overrun = self._origin.ends()[WRAPPING] + int(SPECS[WRAPPING].archive)
            self.until(lambda: observed.acknowledged[WRAPPING] > overrun, "the origin to wrap")
        self._restart(target)

    def _restart(self, target: str) -> None:
        """Start a killed process again. A server's rings are checked before clients get in."""
        if target == MIRROR:
            return self.launch(MIRROR)
        host, observed = self._sides[target], self.observed
        host.start()
        ends = host.ends()
        self.collect()
        check = observed.check_recovery if target == ORIGIN else observed.check_shown
        for ring in RINGS:
            check(ring, ends.get(ring, 0))
        if CORRECTED in ends:
            self.check_windows(host, is_copy=target == DESTINATION)
        host.admit()

    def _await_copying(self) -> None:
        """Wait until a new frame is copied, so that the next failure hits a working mirror."""
        end = self._origin.ends()[TIMELESS]
        self.until(lambda: self.observed.shown[WILDCARD, TIMELESS] > end, "a new frame's copy")

    def _wind_down(self) -> None:
        """Stop the sources, and wait for the mirror and the sink to catch up."""
        self.await_repairs()
        self._await_copying()
        self.await_corrections(*self._sides.values())
        for ring in (writers := (*RINGS, CORRECTED)):
            self.stop(ring)
        self.until(lambda: self.clients.keys().isdisjoint(writers), "the sources to close")
        ends = self._origin.ends()
        self.until(
            lambda: {ring: mark.next_frame for ring, mark in self._marks().items()} == ends,
            "the mirror to catch up",
        )
        self.until(self._has_every_span, "the mirror to pass on the last hides")
        self.await_sink(WILDCARD, self._destination.ends())
        self.kill_client(MIRROR)

    def _has_every_span(self) -> bool:
        """Return whether both servers list the same recent hides. The copy has older ones too."""
        with (
            rbnb.Admin(self._origin.address) as origin,
            rbnb.Admin(self._destination.address) as copy,
        ):
            own, copied = (
                [span.reason for span in each.hidden(CORRECTED)] for each in (origin, copy)
            )
        own, copied = (
            [reason for reason in each if reason != "replaced"] for each in (own, copied)
        )
        return copied[len(copied) - len(own) :] == own

    def _audit(self) -> None:
        """Restart both servers, so that frames and counts come from the disks, and read them."""
        for side, host in self._sides.items():
            self.kill(host)
            self._restart(side)
        audit(self._origin.address, self.observed)
        audit(self._destination.address, self.observed, COPY)
        self.reported = {ring: mark.lost for ring, mark in self._marks().items()}
        for side, host in self._sides.items():
            self.check_windows(host, is_copy=side == DESTINATION, is_final=True)
            self.kill(host)

    def _marks(self) -> dict[str, pb.Mark]:
        rings = status_message(self._destination.address).rings
        return {ring.name: ring.mark for ring in rings if ring.HasField("mark")}


class MirrorChecker(Checker):
    """Adds the comparison of the destination's rings with the origin's."""

    def __init__(
        self, observed: Observations, plan: list[Round], reported: Mapping[str, int]
    ) -> None:
        super().__init__(observed, RINGS, ())
        self._plan = plan
        self._reported = reported
        self._copies = {ring: _frames(self._journal(COPY), ring) for ring in RINGS}

    def faults(self) -> Iterator[str]:
        yield from super().faults()
        for ring, copy in self._copies.items():
            lost = self._reported.get(ring, 0)
            yield from check_copy(copy, self._histories[ring], self._held[ring].start, lost)
            if _frames(self._journal(WILDCARD), ring) != copy:
                yield f"a copy changed: a sink saw other frames of {ring!r} than it has in the end"

    def report(self) -> Iterator[str]:
        kills, failure_counts = self._observed.kills, self._observed.failure_counts
        yield f"kills: {kills.total()} ({format_counts((each, kills[each]) for each in Kind)})"
        yield f"on top: {format_counts((each, failure_counts[each]) for each in NETWORK_FAILURES)}"
        yield from super().report()
        yield f"{'copy':10}{'holds':>9}{'says it lost':>14}"
        for ring, copy in self._copies.items():
            yield f"{ring:10}{len(copy):9,}{self._reported.get(ring, 0):14,}"

    def _coverage(self) -> Mapping[str, object]:
        long = any(round_.kind.is_long for round_ in self._plan)
        return {"frame that was lost": any(self._reported.values())} if long else {}


def check_copy(copy: list[Seen], history: RingHistory, oldest: int, lost: int) -> Iterator[str]:
    """Check that a copy has each of the origin's frames once, or counts it among the `lost`.

    `history` and `oldest` describe the origin's ring. A copy numbers its frames anew, without the
    gaps.
    """
    ring, due, missing = history.ring, 0, 0
    for seen in copy:
        what = f"{seen.incarnation}:{seen.number}, as frame {seen.frame} of {ring!r}"
        whole = seen.incarnation is not None and seen.number is not None
        place = history.place(seen.incarnation or 0, seen.number or 0) if whole else None
        if place is None:
            yield f"a copy has a frame that its origin never had: {what}"
        elif place < due:
            yield f"frames were copied twice, or out of order: {what}"
        else:
            if place > max(due, oldest):
                yield f"a loss was needless: the origin still has the frame before {what}"
            missing, due = missing + place - due, place + 1
            yield from check_frames(COPY, [seen._replace(frame=place)], {ring: history})
    if due < history.end:
        yield f"frames never came: the copy got to {due} of the {history.end} of {ring!r}"
    if missing != lost:
        fault = "hidden" if missing > lost else "overstated"
        yield f"a loss was {fault}: the copy of {ring!r} lacks {missing} frames, and reports {lost}"


def _frames(journal: list[Record], ring: str) -> list[Seen]:
    return [each for each in journal if isinstance(each, Seen) and each.ring == ring]
