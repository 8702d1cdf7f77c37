"""A source: `python -m tools.crash.source ADDRESS SEED RING INCARNATION SPOOL BOOT PLANTS`.

Its ring's shape says whether it uses the folder `SPOOL`, and whether its wall clock steps. `BOOT`
is the moment at which its machine is to have started, or 0 for the real one.
"""

import random
import sys
import time
from itertools import count

import rbnb
from tools.children import stop_order, until
from tools.crash import frames, journal
from tools.crash.clocks import WallClock, boot_at, true_time
from tools.crash.deadline import Deadline
from tools.crash.journal import Answered, Opened, Progress, Stamped, Started
from tools.crash.patience import held
from tools.crash.plants import SOURCE_PLANTS
from tools.crash.rings import SHAPES

# A spooled source syncs after so many bursts, and seldom later, since a sync hides a late spool.
_FIRST_SYNC = 4


def main(
    address: str, seed: str, ring: str, incarnation: int, spool: str, boot: int, plants: str
) -> None:
    stop, dice = stop_order(), random.Random(f"{seed} {ring} {incarnation}")
    shape, deadline = SHAPES[ring], Deadline()
    for plant in filter(None, plants.split(",")):
        SOURCE_PLANTS[plant](ring)
    if boot:
        boot_at(boot)
    clock = WallClock(f"{seed} {ring}") if shape.stamped else None
    # It gives no limits, which would undo a resize.
    source = rbnb.Source(
        ring, address, takeover=True, wait=False, spool=spool if shape.spooled else None
    )
    if shape.spooled:
        journal.write(Started(incarnation, boot))
    else:
        _await_ring(source, address, incarnation)
    flushed = acknowledged = spooled = timed = 0

    def report(more: int = 0) -> None:
        due = deadline.due if shape.spooled else 0
        journal.write(Progress(flushed + more, acknowledged, spooled, due))

    try:
        for turn in count(1):
            if stop.wait(pause := dice.uniform(0, 0.08)):
                break
            deadline.note_pause(pause, flushed)
            burst = dice.choice(shape.bursts)
            # A source that fails for good empties its queue, so this counts only if the next flush
            # succeeds. The frames of earlier incarnations are pending too, and go first.
            settled = max(flushed - source.pending, 0)
            if source.refused:  # such a frame is no longer pending either, and only this raises
                source.sync()
            report(burst)
            for _ in range(burst):
                if clock:
                    _flush_stamped(source, clock, incarnation, flushed, settled=settled > 0)
                else:
                    frames.flush(source, incarnation, flushed)
                flushed += 1
            acknowledged = settled
            report()
            if shape.spooled and (turn == _FIRST_SYNC or dice.random() < 0.005):
                source.sync(or_spooled=True)
                spooled = flushed
                report()
            elif not shape.spooled and dice.random() < 0.05:
                source.sync()
                acknowledged = flushed
                report()
            if acknowledged > timed:
                timed = acknowledged
                journal.write(Answered(time.monotonic()))
        if shape.spooled:  # or else `close` might leave frames there
            source.sync()
        source.close()
    except rbnb.Error as error:
        # A late refusal counts its own frames, which need not be the last.
        if error.unacknowledged and not source.refused:
            acknowledged = flushed - error.unacknowledged
            report()
        raise
    acknowledged = flushed
    report()


def _await_ring(source: rbnb.Source, address: str, incarnation: int) -> None:
    until(lambda: source.connected, "the ring to open")
    opened = Answered(time.monotonic())
    with rbnb.Sink(address) as sink:
        journal.write(Opened(incarnation, held(sink, source.name).stop))
    journal.write(opened)


def _flush_stamped(
    source: rbnb.Source, clock: WallClock, incarnation: int, number: int, *, settled: bool
) -> None:
    clock.step()
    before = true_time()
    frames.flush(source, incarnation, number)
    journal.write(Stamped(number, before, true_time(), clock.setting, settled))


if __name__ == "__main__":
    address, seed, ring, incarnation, spool, boot, plants = sys.argv[1:]
    main(address, seed, ring, int(incarnation), spool, int(boot), plants)
