"""Carries out a plan for one server, and then lets everything come to rest."""

import time

from tools.crash.audit import audit
from tools.crash.evidence import Evidence
from tools.crash.plan import CLIENTS, LINK_TROUBLES, SINKS, SLOW, Blow, Moment, Round
from tools.crash.retention import shrinks_caught
from tools.crash.rig import Rig
from tools.crash.rings import RINGS, TIMELESS


class Storm:
    def __init__(self, rig: Rig, evidence: Evidence) -> None:
        self._rig = rig
        self._evidence = evidence

    def run(self, plan: list[Round]) -> None:
        rig = self._rig
        rig.server.start()
        address = rig.server.child.served_address()
        rig.create_rings(address)
        rig.note_start(address)
        rig.kill(rig.server)
        for role in CLIENTS:
            rig.launch(role)
        for round_ in plan:
            self._play(round_)
        self._settle()
        self._inspect()

    def _play(self, round_: Round) -> None:
        rig = self._rig
        if round_.moment is Moment.START:
            rig.server.start()
        else:
            self._serve()
        for blow in round_.blows:
            time.sleep(blow.pause)
            self._strike(blow)
        time.sleep(round_.pause)
        rig.kill(rig.server, round_.moment, round_.spared)
        self._evidence.kills[round_.moment] += 1

    def _serve(self) -> None:
        rig = self._rig
        rig.server.start()
        rig.admit_clients()
        # Every server gets work done, and this source has resent before it can be killed.
        end = rig.recovered[TIMELESS]
        rig.until(lambda: self._evidence.acknowledged[TIMELESS] > end, "a new acknowledgement")

    def _strike(self, blow: Blow) -> None:
        rig = self._rig
        if blow.trouble in LINK_TROUBLES:
            rig.disturb(rig.relays[blow.victim], blow)
        else:
            rig.until(lambda: blow.victim in rig.working, f"{blow.victim} to be at work")
            rig.launch(blow.victim)
        self._evidence.troubles[blow.trouble] += 1

    def _settle(self) -> None:
        rig, evidence = self._rig, self._evidence
        self._serve()
        rig.await_repairs()
        # A short run goes on until these checks have something to work on.
        rig.until(lambda: shrinks_caught(evidence), "a listing just after a shrink")
        rig.until(lambda: SLOW in rig.working, "the slow sink to start")
        rig.until(lambda: rig.working >= RINGS.keys(), "every source to be at work")
        for role in CLIENTS:
            rig.stop(role)
        rig.until(lambda: rig.clients.keys() <= {*SINKS}, "the sources to close")

    def _inspect(self) -> None:
        """With a new server, so that the audit reads from the disk."""
        rig = self._rig
        rig.kill(rig.server)
        rig.server.start()
        rig.admit_clients()
        audit(rig.server.address, self._evidence)
        for sink in SINKS:
            rig.await_sink(sink, rig.recovered)
        rig.kill(rig.server)
