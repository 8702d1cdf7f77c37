"""Writes bursts of numbered frames to one ring, and records how many were acknowledged.

Arguments: `ADDRESS SEED RING INCARNATION SPOOL BOOT BUGS`. The ring's `RingSpec` says whether the
source uses the folder `SPOOL`, and whether its wall clock steps. `BOOT` is the time of the last
simulated reboot, or 0 if there was none.
"""

import random
import sys
import time
from itertools import count

import rbnb
from tools.children import stop_event, until
from tools.crash import journal, workload
from tools.crash.injection.clocks import WallClock, boot_at, true_time
from tools.crash.injection.planted_bugs import SOURCE_BUGS
from tools.crash.journal import Answered, Opened, Progress, Stamped, Started
from tools.crash.processes.retry import held_frames
from tools.crash.processes.spool_deadline import SpoolDeadline
from tools.crash.workload import SPECS

# A spooled source syncs after this many bursts, and seldom after that, since a sync would hide a
# spool that writes too late.
_FIRST_SYNC = 4


def main(
    address: str, seed: str, ring: str, incarnation: int, spool: str, boot: int, bugs: str
) -> None:
    """Flush bursts until told to stop, and write the counts to the journal around each burst."""
    stop, rng = stop_event(), random.Random(f"{seed} {ring} {incarnation}")
    spec, deadline = SPECS[ring], SpoolDeadline()
    for bug in filter(None, bugs.split(",")):
        SOURCE_BUGS[bug](ring)
    if boot:
        boot_at(boot)
    clock = WallClock(f"{seed} {ring}") if spec.stamped else None
    # The source passes no limits, since those would undo a resize.
    source = rbnb.Source(
        ring, address, takeover=True, wait=False, spool=spool if spec.spooled else None
    )
    if spec.spooled:
        journal.write(Started(incarnation, boot))
    else:
        _await_ring(source, address, incarnation)
    flushed = acknowledged = spooled = timed = 0

    def report(more: int = 0) -> None:
        due = deadline.due if spec.spooled else 0
        journal.write(Progress(flushed + more, acknowledged, spooled, due))

    try:
        for turn in count(1):
            if stop.wait(pause := rng.uniform(0, 0.08)):
                break
            deadline.note_pause(pause, flushed)
            burst = rng.choice(spec.bursts)
            # The frames that are acknowledged. A source that fails for good empties its queue, so
            # this count is trusted only once the next flush succeeds. `pending` also counts the
            # frames of earlier incarnations, which are sent first.
            settled = max(flushed - source.pending, 0)
            # A refused frame also leaves `pending`, and only `sync` raises the refusal.
            if source.refused:
                source.sync()
            report(burst)
            for _ in range(burst):
                if clock:
                    _flush_stamped(source, clock, incarnation, flushed, settled=settled > 0)
                else:
                    workload.flush(source, incarnation, flushed)
                flushed += 1
            acknowledged = settled
            report()
            if spec.spooled and (turn == _FIRST_SYNC or rng.random() < 0.005):
                source.sync(or_spooled=True)
                spooled = flushed
                report()
            elif not spec.spooled and rng.random() < 0.05:
                source.sync()
                acknowledged = flushed
                report()
            if acknowledged > timed:
                timed = acknowledged
                journal.write(Answered(time.monotonic()))
        if spec.spooled:  # or else `close` might leave frames there
            source.sync()
        source.close()
    except rbnb.Error as error:
        # After a refusal, `unacknowledged` counts the refused frames, which need not be the last
        # ones flushed.
        if error.unacknowledged and not source.refused:
            acknowledged = flushed - error.unacknowledged
            report()
        raise
    acknowledged = flushed
    report()


def _await_ring(source: rbnb.Source, address: str, incarnation: int) -> None:
    """Wait until the ring is open, and record the place at which this process's frames start."""
    until(lambda: source.connected, "the ring to open")
    opened = Answered(time.monotonic())
    with rbnb.Sink(address) as sink:
        journal.write(Opened(incarnation, held_frames(sink, source.name).stop))
    journal.write(opened)


def _flush_stamped(
    source: rbnb.Source, clock: WallClock, incarnation: int, number: int, *, settled: bool
) -> None:
    clock.step()
    before = true_time()
    workload.flush(source, incarnation, number)
    journal.write(Stamped(number, before, true_time(), clock.setting, settled))


if __name__ == "__main__":
    address, seed, ring, incarnation, spool, boot, bugs = sys.argv[1:]
    main(address, seed, ring, int(incarnation), spool, int(boot), bugs)
