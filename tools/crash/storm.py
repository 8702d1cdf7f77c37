"""Carries out a plan for one server, and then lets everything come to rest."""

import time
from collections import Counter
from collections.abc import Callable
from functools import partial

from tools.crash.audit import audit
from tools.crash.clocks import ERRORS
from tools.crash.evidence import Evidence
from tools.crash.ledger import Ledger
from tools.crash.plan import CLIENTS, LINK_TROUBLES, SINKS, SLOW, Blow, Moment, Outage, Round
from tools.crash.retention import shrinks_caught
from tools.crash.rig import Rig
from tools.crash.rings import RINGS, STEPPING, TIMELESS, WITH_SPOOL, WITH_STAMPS
from tools.crash.stamps import steps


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
        if round_.outage:
            self._begin_outage(reboot=round_.outage is Outage.EARLY_REBOOT)
        for blow in round_.blows:
            time.sleep(blow.pause)
            self._strike(blow)
        time.sleep(round_.pause)
        rig.kill(rig.server, round_.moment, round_.spared)
        self._evidence.kills[round_.moment] += 1
        if round_.outage:
            self._end_outage(reboot=round_.outage is Outage.LATE_REBOOT)

    def _begin_outage(self, *, reboot: bool) -> None:
        """The spools get frames that the server has stored, and then some that it has not."""
        rig, evidence = self._rig, self._evidence
        rig.await_repairs()
        self._await_more(evidence.acknowledged, "acknowledged")
        for ring in WITH_SPOOL:
            rig.relays[ring].replies.clear()
        self._await_more(evidence.flushed, "flushed")
        time.sleep(0.1)
        for ring in WITH_SPOOL:
            rig.relays[ring].cut(refuse=True)
        rig.collect()
        sent = {ring: evidence.progress[ring].flushed for ring in WITH_SPOOL}

        def is_overdue(ring: str) -> bool:
            progress = evidence.progress[ring]
            return progress.due > max(sent[ring], progress.spooled)

        self._restart_each(is_overdue, "a second old", reboot=reboot)

    def _end_outage(self, *, reboot: bool) -> None:
        progress = self._evidence.progress
        self._restart_each(lambda ring: progress[ring].spooled > 0, "synced", reboot=reboot)
        for ring in WITH_SPOOL:
            self._rig.relays[ring].cut()  # this ends the refusing
        self._evidence.outages += 1

    def _await_more(self, counts: Counter[str], what: str) -> None:
        self._rig.collect()
        before = counts.copy()
        self._rig.until(
            lambda: all(counts[ring] > before[ring] for ring in WITH_SPOOL),
            f"more frames of the spooled sources to be {what}",
        )

    def _restart_each(self, is_ripe: Callable[[str], bool], what: str, *, reboot: bool) -> None:
        for ring in WITH_SPOOL:
            self._rig.until(partial(is_ripe, ring), f"frames of {ring!r} to be {what} offline")
            self._rig.restart(ring, reboot=reboot)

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
        rig.until(self._has_every_step, "every step of a clock")
        rig.until(lambda: SLOW in rig.working, "the slow sink to start")
        rig.until(lambda: rig.working >= RINGS.keys(), "every source to be at work")
        for role in CLIENTS:
            rig.stop(role)
        rig.until(lambda: rig.clients.keys() <= {*SINKS}, "the sources to close")

    def _has_every_step(self) -> bool:
        journals = self._evidence.journals
        made = {ring: {*steps(Ledger(ring, journals.get(ring, []), 0))} for ring in WITH_STAMPS}
        return all(made.values()) and made[STEPPING] >= ERRORS.keys()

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
