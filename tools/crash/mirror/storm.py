"""Carries out a mirror's plan, and then lets the copy catch up."""

import time
from pathlib import Path

from rbnb.client.admin import get_status
from rbnb.wire import rbnb_pb2 as pb
from tools.crash.audit import audit
from tools.crash.crew import Crew
from tools.crash.evidence import Evidence
from tools.crash.mirror.plan import COPY, DESTINATION, MIRROR, ORIGIN, RINGS, Round
from tools.crash.plan import WILDCARD
from tools.crash.rings import SHAPES, TIMELESS, WRAPPING


class MirrorStorm(Crew):
    def __init__(self, folder: Path, seed: int, plant: str, evidence: Evidence) -> None:
        super().__init__(folder, seed, RINGS, evidence)
        self.reported: dict[str, int] = {}  # the frames that the destination says each ring lacks
        self._origin = self.add_host(ORIGIN, "tools.crash.server")
        self._destination = self.add_host(DESTINATION, "tools.crash.server", plant)
        self._sides = {ORIGIN: self._origin, DESTINATION: self._destination}
        self._links = {side: self.add_relay(host) for side, host in self._sides.items()}
        addresses = (link.address for link in self._links.values())
        self.add_client(MIRROR, "tools.crash.mirror.process", *addresses)
        self.add_sink(WILDCARD, self.add_relay(self._destination).address)
        for ring in RINGS:
            self.add_source(ring, self.add_relay(self._origin).address)

    def run(self, plan: list[Round]) -> None:
        for side in self._sides:
            self._revive(side)
        self.create_rings(self._origin.address)
        self.launch(MIRROR)
        # What a ring drops before a mirror has begun is not counted as lost.
        self.until(lambda: self._marks().keys() >= {*RINGS}, "the mirror to begin")
        self.note_start(self._destination.address)
        for role in (*RINGS, WILDCARD):
            self.launch(role)
        for round_ in plan:
            self._play(round_)
        self._settle()
        self._inspect()

    def dismiss(self, role: str) -> None:
        old = self.clients.get(role)
        super().dismiss(role)
        if old:
            self.check_log(old)

    def _play(self, round_: Round) -> None:
        evidence, victim = self.evidence, round_.kind.victim
        self._await_copying()
        for blow in round_.blows:
            time.sleep(blow.pause)
            self.disturb(self._links[blow.victim], blow)
            evidence.troubles[blow.trouble] += 1
        time.sleep(round_.pause)
        if victim == MIRROR:
            self.dismiss(MIRROR)
        else:
            self.kill(self._sides[victim], round_.moment, round_.spared)
        evidence.kills[round_.kind] += 1
        if round_.kind.is_long:
            overrun = self._origin.ends()[WRAPPING] + int(SHAPES[WRAPPING].archive)
            self.until(lambda: evidence.acknowledged[WRAPPING] > overrun, "the origin to wrap")
        self._revive(victim)

    def _revive(self, victim: str) -> None:
        if victim == MIRROR:
            return self.launch(MIRROR)
        host, evidence = self._sides[victim], self.evidence
        host.start()
        ends = host.ends()
        self.collect()
        check = evidence.check_recovery if victim == ORIGIN else evidence.check_shown
        for ring in RINGS:
            check(ring, ends.get(ring, 0))
        host.admit()

    def _await_copying(self) -> None:
        """So that each blow meets a mirror at work."""
        end = self._origin.ends()[TIMELESS]
        self.until(lambda: self.evidence.shown[WILDCARD, TIMELESS] > end, "a new frame's copy")

    def _settle(self) -> None:
        self.await_repairs()
        self._await_copying()
        for ring in RINGS:
            self.stop(ring)
        self.until(lambda: self.clients.keys().isdisjoint(RINGS), "the sources to close")
        ends = self._origin.ends()
        self.until(
            lambda: {ring: mark.next_frame for ring, mark in self._marks().items()} == ends,
            "the mirror to catch up",
        )
        self.await_sink(WILDCARD, self._destination.ends())
        self.dismiss(MIRROR)

    def _inspect(self) -> None:
        """With new servers, so that frames and counts come from the disks."""
        for side, host in self._sides.items():
            self.kill(host)
            self._revive(side)
        audit(self._origin.address, self.evidence)
        audit(self._destination.address, self.evidence, COPY)
        self.reported = {ring: mark.lost for ring, mark in self._marks().items()}
        for host in self._sides.values():
            self.kill(host)

    def _marks(self) -> dict[str, pb.Mark]:
        rings = get_status(self._destination.address).rings
        return {ring.name: ring.mark for ring in rings if ring.HasField("mark")}
