"""Reads every ring, and records each frame and loss. Arguments: `ADDRESS ROLE POSITION RING...`.

The role is one of `plan.SINKS`: a wildcard subscriber, a slow one, one that resumes from its saved
position after each kill, or a monitor.
"""

import sys
from collections.abc import Callable

import rbnb
from tools.children import stop_event, until
from tools.crash import journal
from tools.crash.corrections import CORRECTED
from tools.crash.journal import Joined, Lost
from tools.crash.plan import MONITOR, RESUMING, SLOW, WILDCARD
from tools.crash.processes.retry import held_frames, retry_until_available
from tools.crash.workload import WRAPPING, seen_record


def main(address: str, role: str, position: str, *rings: str) -> None:
    hurry, sink = stop_event(), rbnb.Sink(address)
    if role == MONITOR:
        stream = retry_until_available(lambda: sink.monitor("**", max_lag=0.05))
        journal.write(Joined({ring: held_frames(sink, ring).stop for ring in rings}))
    elif role == WILDCARD:
        stream = retry_until_available(
            lambda: sink.subscribe("**", after=position, on_overrun="skip")
        )
    else:
        if role == SLOW:  # it also starts late, so that even the shortest run has an overrun
            until(lambda: hurry.wait(0.1) or held_frames(sink, WRAPPING).start, "the ring to wrap")
        patterns = [f"{ring}/**" for ring in rings]
        stream = retry_until_available(lambda: sink.subscribe(patterns, after=position))
    saved: Callable[[], str] = (lambda: stream.position) if role == RESUMING else str
    while True:
        try:
            if (frame := next(stream)).source == CORRECTED:  # it has checks of its own
                continue
            # One record holds the frame and the position after it, so a kill keeps both or neither.
            journal.write(seen_record(frame, saved()))
        except rbnb.Overrun as overrun:
            ring = str(overrun.source)
            journal.write(Lost(ring, overrun.lost, held_frames(sink, ring).start, saved()))
        if role == SLOW:
            hurry.wait(0.004)


if __name__ == "__main__":
    main(*sys.argv[1:])
