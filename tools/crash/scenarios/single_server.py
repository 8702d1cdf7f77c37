"""`--setup server`: sources, sinks, a resizer and a corrector use one server, which keeps dying."""

import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from itertools import pairwise
from pathlib import Path

from rbnb.system.clocks import steady_ns
from tools.crash.audit import audit
from tools.crash.checks.checker import Checker, format_counts
from tools.crash.checks.history import RingHistory
from tools.crash.checks.retention import shrinks_caught
from tools.crash.checks.timestamps import check_stamps, guessed_incarnations, steps
from tools.crash.corrections import CORRECTED
from tools.crash.injection.clocks import ERRORS
from tools.crash.injection.planted_bugs import SERVER_BUGS
from tools.crash.journal import Listed, Resized
from tools.crash.observations import AUDIT, SERVER, Observations
from tools.crash.plan import (
    CLIENTS,
    NETWORK_FAILURES,
    RESIZER,
    SINKS,
    SLOW,
    CrashPoint,
    Failure,
    FailureKind,
    Outage,
    Round,
)
from tools.crash.supervisor import Supervisor
from tools.crash.workload import (
    RINGS,
    ROAMING,
    STEPPING,
    TIMELESS,
    WITH_SPOOL,
    WITH_STAMPS,
    WRAPPING,
)


class SingleServerScenario(Supervisor):
    """Runs one server and its clients. Each client connects through a relay of its own."""

    def __init__(self, folder: Path, seed: int, bug: str, observed: Observations) -> None:
        super().__init__(folder, seed, [*RINGS], observed)
        self.recovered: dict[str, int] = {}  # each ring's end when the server started
        in_server, in_sources = (bug, "") if bug in SERVER_BUGS else ("", bug)
        self.server = self.add_host(SERVER, "tools.crash.processes.server", in_server)
        self.relays = {role: self.add_relay(self.server) for role in CLIENTS}
        for ring in RINGS:
            self.add_source(ring, self.relays[ring].address, in_sources)
        for sink in SINKS:
            self.add_sink(sink, self.relays[sink].address)
        self.add_client(
            RESIZER, "tools.crash.processes.resizer", self.relays[RESIZER].address, seed
        )
        self.add_corrector(self.relays[CORRECTED].address)

    def admit_clients(self) -> None:
        """Check what a restarted server has recovered, and only then let the clients reach it."""
        ends = self.server.ends()
        self.collect()
        for ring in RINGS:
            self.recovered[ring] = ends.get(ring, 0)
            self.observed.check_recovery(ring, self.recovered[ring])
        self.check_windows(self.server)
        self.server.admit()

    def restart(self, ring: str, *, reboot: bool) -> None:
        """Kill a spooled source, and return once its successor is at work."""
        self.kill_client(ring)
        if reboot:
            self.boots[ring] = steady_ns()
        self.launch(ring)
        self.until(lambda: ring in self.working, f"{ring} to be at work")

    def kill_client(self, role: str) -> None:
        super().kill_client(role)
        # Deliver now what the dead client sent last. If its takeover of the ring arrived later,
        # that could displace its successor.
        self.relays[role].resume()

    def run(self, plan: list[Round]) -> None:
        """Carry out the plan, let the clients finish, and audit the rings."""
        self.server.start()
        address = self.server.child.served_address()
        self.create_rings(address)
        self.note_start(address)
        self.kill(self.server)
        for role in CLIENTS:
            self.launch(role)
        for round_ in plan:
            self._run_round(round_)
        self._wind_down()
        self._audit()

    def _run_round(self, round_: Round) -> None:
        if round_.point is CrashPoint.START:
            self.server.start()
        else:
            self._serve()
        if round_.outage:
            self._begin_outage(reboot=round_.outage is Outage.EARLY_REBOOT)
        for failure in round_.failures:
            time.sleep(failure.pause)
            self._inject(failure)
        time.sleep(round_.pause)
        self.kill(self.server, round_.point, round_.skip)
        self.observed.kills[round_.point] += 1
        if round_.outage:
            self._end_outage(reboot=round_.outage is Outage.LATE_REBOOT)

    def _begin_outage(self, *, reboot: bool) -> None:
        """Cut off the spooled sources, and kill each when it has a frame that only its spool holds.

        Replies are dropped first, so the spools get frames that the server has stored, and then
        some that it has not.
        """
        observed = self.observed
        self.await_repairs()
        self._await_more(observed.acknowledged, "acknowledged")
        for ring in WITH_SPOOL:
            self.relays[ring].replies.clear()
        self._await_more(observed.flushed, "flushed")
        time.sleep(0.1)
        for ring in WITH_SPOOL:
            self.relays[ring].cut(refuse=True)
        self.collect()
        sent = {ring: observed.progress[ring].flushed for ring in WITH_SPOOL}

        def is_overdue(ring: str) -> bool:
            progress = observed.progress[ring]
            return progress.due > max(sent[ring], progress.spooled)

        self._restart_each(is_overdue, "a second old", reboot=reboot)

    def _end_outage(self, *, reboot: bool) -> None:
        """Kill the spooled sources again once they have synced, and restore their connections."""
        progress = self.observed.progress
        self._restart_each(lambda ring: progress[ring].spooled > 0, "synced", reboot=reboot)
        for ring in WITH_SPOOL:
            self.relays[ring].cut()  # this ends the refusing
        self.observed.outages += 1

    def _await_more(self, counts: Counter[str], what: str) -> None:
        self.collect()
        before = counts.copy()
        self.until(
            lambda: all(counts[ring] > before[ring] for ring in WITH_SPOOL),
            f"more frames of the spooled sources to be {what}",
        )

    def _restart_each(self, is_ready: Callable[[str], bool], what: str, *, reboot: bool) -> None:
        for ring in WITH_SPOOL:
            self.until(partial(is_ready, ring), f"frames of {ring!r} to be {what} offline")
            self.restart(ring, reboot=reboot)

    def _serve(self) -> None:
        """Start the next server, and wait until it has acknowledged a new frame."""
        self.server.start()
        self.admit_clients()
        # So every server does some work, and this source has resent before it can be killed.
        end = self.recovered[TIMELESS]
        self.until(lambda: self.observed.acknowledged[TIMELESS] > end, "a new acknowledgement")

    def _inject(self, failure: Failure) -> None:
        if failure.kind in NETWORK_FAILURES:
            self.break_connection(self.relays[failure.target], failure)
        else:
            self.until(lambda: failure.target in self.working, f"{failure.target} to be at work")
            self.launch(failure.target)
        self.observed.failure_counts[failure.kind] += 1

    def _wind_down(self) -> None:
        """Start a server that is left in peace, and stop the clients that write."""
        observed = self.observed
        self._serve()
        self.await_repairs()
        # A short run goes on until these checks have something to work on.
        self.until(lambda: shrinks_caught(observed), "a listing just after a shrink")
        self.until(self._has_every_step, "every step of a clock")
        self.until(lambda: SLOW in self.working, "the slow sink to start")
        self.until(lambda: self.working >= RINGS.keys(), "every source to be at work")
        self.await_corrections(self.server)
        for role in CLIENTS:
            self.stop(role)
        self.until(lambda: self.clients.keys() <= {*SINKS}, "the sources to close")

    def _has_every_step(self) -> bool:
        journals = self.observed.journals
        made = {
            ring: {*steps(RingHistory(ring, journals.get(ring, []), 0))} for ring in WITH_STAMPS
        }
        return all(made.values()) and made[STEPPING] >= ERRORS.keys()

    def _audit(self) -> None:
        """Restart the server, so that the audit reads from the disk, and let the sinks catch up."""
        self.kill(self.server)
        self.server.start()
        self.admit_clients()
        audit(self.server.address, self.observed)
        self.check_windows(self.server, is_final=True)
        for sink in SINKS:
            self.await_sink(sink, self.recovered)
        self.kill(self.server)


class SingleServerChecker(Checker):
    """Adds the checks of timestamps, and requires every kind of failure to have happened."""

    def __init__(self, observed: Observations, plan: list[Round]) -> None:
        super().__init__(observed, RINGS, SINKS)
        self._plan = plan
        self._steps = {ring: Counter(steps(self._histories[ring])) for ring in WITH_STAMPS}

    def faults(self) -> Iterator[str]:
        yield from super().faults()
        for ring in WITH_STAMPS:
            yield from check_stamps(self._histories[ring], self._journal(AUDIT))

    def report(self) -> Iterator[str]:
        observed = self._observed
        kills = format_counts(sorted(observed.kills.items()))
        yield f"server kills: {observed.kills.total()} ({kills})"
        failures = format_counts((each, observed.failure_counts[each]) for each in FailureKind)
        yield f"on top: {failures}"
        resizes = sum(isinstance(each, Resized) for each in self._journal(RESIZER))
        listings = sum(isinstance(each, Listed) for each in self._journal(RESIZER))
        yield f"resizes: {resizes:,}; listings checked: {listings:,}"
        yield f"outages, each with two kills of every spooled source: {observed.outages}"
        for ring in WITH_SPOOL:
            yield f"in {ring!r}: {format_counts(self._spool_counts(ring).items())}"
        guessed = len(guessed_incarnations(self._histories[ROAMING]))
        yield f"writers whose stamps a reboot has made a guess: {guessed}"
        for ring, made in self._steps.items():
            yield f"clock steps in {ring!r}: {format_counts((each, made[each]) for each in ERRORS)}"
        yield from super().report()

    def _spool_counts(self, ring: str) -> dict[str, int]:
        """Count the cases in which only the ring's spool could save frames from a kill."""
        writers = self._histories[ring].writers
        return {
            "frames synced with no ack": sum(max(s.spooled - s.acknowledged, 0) for s in writers),
            "frames a second old with no ack or sync": sum(
                max(s.due - max(s.acknowledged, s.spooled), 0) for s in writers
            ),
            "reboots": sum(old.boot != new.boot for old, new in pairwise(writers)),
        }

    def _coverage(self) -> Mapping[str, object]:
        observed = self._observed
        planned = Counter(round_.point for round_ in self._plan)
        return {
            **{
                f"full count of {each} kills": observed.kills[each] >= n
                for each, n in planned.items()
            },
            **{str(each): observed.failure_counts[each] for each in FailureKind},
            "ring that wrapped": self._held[WRAPPING].start,
            "overrun of the slow sink": self._missed[SLOW],
            "listing just after a shrink": shrinks_caught(observed),
            **{
                f"{what} in {ring!r}": count
                for ring in WITH_SPOOL
                for what, count in self._spool_counts(ring).items()
            },
            **{f"step of the clock of {ring!r}": made for ring, made in self._steps.items()},
            **{f"step that left a clock {each}": self._steps[STEPPING][each] for each in ERRORS},
        }
