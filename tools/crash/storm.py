"""Carries out a plan, and then lets everything come to rest."""

import threading
import time
from collections.abc import Callable
from functools import partial

from tools.children import Stuck, until
from tools.crash.audit import audit
from tools.crash.evidence import SERVER, Evidence
from tools.crash.journal import Trapped
from tools.crash.plan import CLIENTS, SINKS, SLOW, Blow, Moment, Round, Trouble
from tools.crash.retention import shrinks_caught
from tools.crash.rig import Rig
from tools.crash.rings import RINGS, TIMELESS

# A fault may have ended the very client that is waited for.
_PATIENCE_AFTER_A_FAULT = 10


class Storm:
    def __init__(self, rig: Rig, evidence: Evidence) -> None:
        self._rig = rig
        self._evidence = evidence
        self._repairs: list[threading.Timer] = []

    def run(self, plan: list[Round]) -> None:
        rig = self._rig
        rig.start_server()
        rig.create_rings()
        rig.kill_server()
        for role in CLIENTS:
            rig.launch(role)
        for round_ in plan:
            self._play(round_)
        self._settle()
        self._inspect()

    def _play(self, round_: Round) -> None:
        rig, evidence, moment = self._rig, self._evidence, round_.moment
        if moment is Moment.START:
            rig.start_server()
        else:
            self._serve()
        for blow in round_.blows:
            time.sleep(blow.pause)
            self._strike(blow)
        time.sleep(round_.pause)
        if moment in (Moment.RANDOM, Moment.START):
            if rig.server.ended:
                raise Stuck(rig.server.obituary())
            rig.kill_server()
        else:
            rig.server.order(f"{moment} {round_.spared}")
            until(self._died, f"the moment {moment}")
            rig.kill_server()
            if evidence.journals.get(SERVER, [])[-1:] != [Trapped(moment)]:
                raise Stuck(rig.server.obituary())
        evidence.kills[moment] += 1

    def _serve(self) -> None:
        self._rig.start_server()
        self._rig.admit_clients()
        # Every server gets work done, and this source has resent before it can be killed.
        end = self._rig.recovered[TIMELESS]
        self._until(lambda: self._evidence.acknowledged[TIMELESS] > end, "a new acknowledgement")

    def _strike(self, blow: Blow) -> None:
        rig, relay = self._rig, self._rig.relays[blow.victim]
        if blow.trouble is Trouble.CUT:
            relay.cut()
        elif blow.trouble is Trouble.STALL:
            relay.stall()
            self._later(blow.seconds, relay.resume)
        elif blow.trouble is Trouble.LOST_REPLIES:
            relay.replies.clear()
            self._later(blow.seconds, relay.cut)
        else:
            self._until(lambda: blow.victim in rig.working, f"{blow.victim} to be at work")
            rig.launch(blow.victim)
        self._evidence.troubles[blow.trouble] += 1

    def _later(self, seconds: float, repair: Callable[[], None]) -> None:
        self._repairs.append(threading.Timer(seconds, repair))
        self._repairs[-1].start()

    def _settle(self) -> None:
        rig, evidence = self._rig, self._evidence
        self._serve()
        for repair in self._repairs:
            repair.join()
        # A short run goes on until these checks have something to work on.
        self._until(lambda: shrinks_caught(evidence), "a listing just after a shrink")
        self._until(lambda: SLOW in rig.working, "the slow sink to start")
        self._until(lambda: rig.working >= RINGS.keys(), "every source to be at work")
        for role in CLIENTS:
            rig.stop(role)
        self._until(lambda: rig.clients.keys() <= {*SINKS}, "the sources to close")

    def _inspect(self) -> None:
        """With a new server, so that the audit reads from the disk."""
        rig, evidence = self._rig, self._evidence
        rig.kill_server()
        rig.start_server()
        rig.admit_clients()
        audit(rig.address, evidence)

        def caught_up(sink: str) -> bool:
            return all(evidence.shown[sink, ring] >= rig.recovered[ring] for ring in RINGS)

        for sink in SINKS:
            self._until(partial(caught_up, sink), f"{sink} to see the last frames")
        rig.kill_server()

    def _died(self) -> bool:
        self._rig.collect()
        return self._rig.server.ended

    def _until(self, condition: Callable[[], object], what: str) -> None:
        deadline = time.monotonic() + _PATIENCE_AFTER_A_FAULT

        def holds() -> object:
            if self._evidence.faults and time.monotonic() > deadline:
                raise Stuck(f"waited in vain for {what}")
            if self._died():
                raise Stuck(self._rig.server.obituary())
            return condition()

        until(holds, what)
