"""Takes the steps of `corrections`, and records how many were acknowledged.

Arguments: `ADDRESS SEED [DESTINATION]`. With a mirror's destination, it waits whenever the ring
would otherwise drop frames that have not been copied.
"""

import random
import sys
from contextlib import suppress
from functools import partial

import numpy as np

import rbnb
from tools.children import stop_event
from tools.crash import journal
from tools.crash.corrections import CORRECTED, FRAMES, RATE, Action, Step, bursts
from tools.crash.journal import Stepped
from tools.crash.processes.retry import held_frames, retry_until_available


class Spans:
    """Hides and unhides. A call whose reply is lost is made again, and may then count twice."""

    def __init__(self, address: str) -> None:
        self._admin = rbnb.Admin(address)
        self._ids: dict[int, str] = {}  # by the step that made the span
        self.doubted = 0  # how many hides have got no reply

    def take(self, step: Step) -> None:
        if step.action is Action.HIDE:
            doubted = self.doubted
            self._ids[step.number] = retry_until_available(partial(self._hide, step))
            if self.doubted > doubted:
                self.remove_doubles()
        else:
            self._unhide(self._ids.pop(step.origin))

    def remove_doubles(self) -> None:
        known = {*self._ids.values()}
        for span in retry_until_available(partial(self._admin.hidden, CORRECTED)):
            if span.reason != "replaced" and span.id not in known:
                self._unhide(span.id)

    def _hide(self, step: Step) -> str:
        names = [f"{CORRECTED}/{name}" for name in step.channels]
        start, end = np.array(step.times, "M8[ns]")
        try:
            return self._admin.hide(names, start, end, f"step {step.number}").id
        except rbnb.Unavailable:
            self.doubted += 1
            raise

    def _unhide(self, span_id: str) -> None:
        with suppress(rbnb.NotFound):  # an earlier try has done it; if not, the checks will tell
            retry_until_available(partial(self._admin.unhide, span_id))


def flush(source: rbnb.Source, step: Step) -> None:
    values = {name: step.values(name) for name in step.channels}
    times = np.array(step.times, "M8[ns]")
    timing = {"time": times[0], "rate": RATE} if step.is_run else {"times": times}
    source.flush(values, late=step.action.value, **timing)  # type: ignore[arg-type]


def main(address: str, seed: str, destination: str = "") -> None:
    stop, rng, spans = stop_event(), random.Random(seed), Spans(address)
    live = rbnb.Source(CORRECTED, address, late="merge", wait=False)
    card = rbnb.Source(CORRECTED, address, backfill=True, wait=False)
    with live, card, rbnb.Sink(address) as sink, rbnb.Sink(destination or address) as copy:
        granted = 0  # the steps before this one cannot overrun the mirror
        for burst in bursts(seed):
            end = burst[-1].number + 1
            while destination and end > granted and not stop.wait(0.02):
                lag = held_frames(sink, CORRECTED).stop - held_frames(copy, CORRECTED).stop
                granted = burst[0].number + FRAMES // 2 - lag
            if stop.wait(rng.uniform(0, 0.06)):
                break
            journal.write(Stepped(end, burst[0].number, spans.doubted))
            if burst[0].action in (Action.HIDE, Action.UNHIDE):
                spans.take(burst[0])
            else:
                for step in burst:
                    flush(source := card if step.backfill else live, step)
                source.sync()
            journal.write(Stepped(end, end, spans.doubted))
        spans.remove_doubles()  # in a cluster, a server that was paused may have logged one late


if __name__ == "__main__":
    main(*sys.argv[1:])
