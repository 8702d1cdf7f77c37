"""A sink of every ring: `python -m tools.crash.sink ADDRESS ROLE POSITION RING...`."""

import sys
from collections.abc import Callable

import rbnb
from tools.children import stop_order, until
from tools.crash import journal
from tools.crash.frames import sighting
from tools.crash.journal import Joined, Lost
from tools.crash.patience import held, patiently
from tools.crash.plan import MONITOR, RESUMING, SLOW, WILDCARD
from tools.crash.rings import WRAPPING


def main(address: str, role: str, position: str, *rings: str) -> None:
    hurry, sink = stop_order(), rbnb.Sink(address)
    if role == MONITOR:
        stream = patiently(lambda: sink.monitor("**", max_lag=0.05))
        journal.write(Joined({ring: held(sink, ring).stop for ring in rings}))
    elif role == WILDCARD:
        stream = patiently(lambda: sink.subscribe("**", after=position, on_overrun="skip"))
    else:
        if role == SLOW:  # it is late too, so that even the shortest run has an overrun
            until(lambda: hurry.wait(0.1) or held(sink, WRAPPING).start, "the ring to wrap")
        patterns = [f"{ring}/**" for ring in rings]
        stream = patiently(lambda: sink.subscribe(patterns, after=position))
    saved: Callable[[], str] = (lambda: stream.position) if role == RESUMING else str
    while True:
        try:
            # One record holds the frame and the position after it, so a kill keeps both or neither.
            journal.write(sighting(next(stream), saved()))
        except rbnb.Overrun as overrun:
            ring = str(overrun.source)
            journal.write(Lost(ring, overrun.lost, held(sink, ring).start, saved()))
        if role == SLOW:
            hurry.wait(0.004)


if __name__ == "__main__":
    main(*sys.argv[1:])
