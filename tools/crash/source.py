"""A source: `python -m tools.crash.source ADDRESS SEED RING INCARNATION`."""

import random
import sys
import time

import rbnb
from tools.children import stop_order, until
from tools.crash import frames, journal
from tools.crash.journal import Answered, Opened, Progress
from tools.crash.patience import held


def main(address: str, seed: str, ring: str, incarnation: int) -> None:
    stop, dice = stop_order(), random.Random(f"{seed} {ring} {incarnation}")
    # It gives no limits, which would undo a resize.
    source = rbnb.Source(ring, address, takeover=True, wait=False)
    until(lambda: source.connected, "the ring to open")
    opened = Answered(time.monotonic())
    with rbnb.Sink(address) as sink:
        journal.write(Opened(incarnation, held(sink, ring).stop))
    journal.write(opened)
    flushed = acknowledged = timed = 0
    try:
        while not stop.wait(dice.uniform(0, 0.08)):
            burst = dice.choice([1, 1, 1, 2, 5, 15])
            # A late refusal empties the queue too, so this counts only if the next flush succeeds.
            settled = flushed - source.pending
            journal.write(Progress(flushed + burst, acknowledged))
            for _ in range(burst):
                frames.flush(source, incarnation, flushed)
                flushed += 1
            acknowledged = settled
            journal.write(Progress(flushed, acknowledged))
            if dice.random() < 0.05:
                source.sync()
                acknowledged = flushed
                journal.write(Progress(flushed, acknowledged))
            if acknowledged > timed:
                timed = acknowledged
                journal.write(Answered(time.monotonic()))
        source.close()
    except rbnb.Error as error:
        if error.unacknowledged:
            journal.write(Progress(flushed, flushed - error.unacknowledged))
        raise
    journal.write(Progress(flushed, flushed))


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], sys.argv[3], int(sys.argv[4]))
