"""Compares the corrected ring with a sorted list, for requests and overviews.

The list can be read as of any number of steps. An answer must equal the list as of some number from
the steps that were acknowledged before the call to those that had begun after it. So what was
acknowledged is there, and every other step is whole or absent. Unlike the other checks, this one
reads from a running server.
"""

import math
import warnings
from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

import rbnb
from tools.children import TIMEOUT_SECONDS
from tools.crash.corrections import (
    CHANNELS,
    CORRECTED,
    FRAMES,
    LEVEL,
    NOTE,
    Action,
    Step,
    bursts,
    tick_time,
)
from tools.crash.journal import Stepped

_Pairs = list[tuple[int, Any]]


@dataclass(slots=True)
class _Sample:
    time: int
    value: object
    spans: tuple[int, ...] = ()  # the steps that have hidden it


class SortedList:
    """What the ring holds after any number of steps. It keeps dropped frames too."""

    def __init__(self, seed: object) -> None:
        self.counts = Counter[str]()  # of what the steps so far have done, for the report
        self._steps = chain.from_iterable(bursts(seed))
        self._frames: list[dict[str, list[_Sample]]] = []
        self._ticks: list[int] = []  # for each frame, a time that none of its samples reaches
        self._ends = [0]  # for each number of steps, the number of frames
        self._undone: dict[int, int] = {}  # for a step that hides, the step that unhides

    def end(self, steps: int) -> int:
        """Return how many frames these steps have stored."""
        while len(self._ends) <= steps:
            self._take(next(self._steps))
            self._ends.append(len(self._frames))
        return self._ends[steps]

    def window(
        self, steps: int, name: str, times: range, first: int = 0, *, hidden: bool
    ) -> _Pairs:
        """Return a channel's samples at these times after so many steps, from the frame `first`."""
        samples = self._held(name, times, range(first, self.end(steps)))
        shown = (each for each in samples if hidden or self._is_visible(each, steps))
        return [(each.time, each.value) for each in shown]

    def has_lost(self, name: str, times: range, first: int) -> bool:
        """Return whether the frames before `first` had a sample there that was never hidden."""
        own = (each for frame in reversed(self._frames[:first]) for each in frame.get(name, ()))
        return any(each.time in times and not each.spans for each in own)

    def _held(self, name: str, times: range, frames: range) -> list[_Sample]:
        first = max(frames.start, bisect_left(self._ticks, times.start))
        own = (each for frame in self._frames[first : frames.stop] for each in frame.get(name, ()))
        return sorted((each for each in own if each.time in times), key=attrgetter("time"))

    def _is_visible(self, sample: _Sample, steps: int) -> bool:
        return not any(span < steps <= self._undone.get(span, math.inf) for span in sample.spans)

    def _take(self, step: Step) -> None:
        self.counts[step.action] += 1
        if step.action is Action.UNHIDE:
            self._undone[step.origin] = step.number
        elif step.action is Action.HIDE:
            for name in step.channels:
                self._hide(step, name, range(*step.times))
        elif frame := {name: own for name in step.channels if (own := self._stored(step, name))}:
            self._frames.append(frame)
            self._ticks.append(tick_time(step.number + 1))
            self.counts["backfill"] += step.backfill

    def _stored(self, step: Step, name: str) -> list[_Sample]:
        """Return what a frame adds to a channel, and hide what it replaces there."""
        given = sorted(zip(step.times, step.values(name), strict=True))
        times, is_merge = range(given[0][0], given[-1][0] + 1), step.action is Action.MERGE
        known = self.window(step.number, name, times, hidden=is_merge)
        if is_merge:
            new = sorted({*given} - {*known})
        elif new := [] if given == known else given:
            self._hide(step, name, times)
        self.counts["repeat"] += len(given) - len(new)
        return [_Sample(*each) for each in new]

    def _hide(self, step: Step, name: str, times: range) -> None:
        for sample in self._held(name, times, range(len(self._frames))):
            sample.spans += (step.number,)


class Reading(NamedTuple):
    """How a server's ring is to be compared with the list."""

    where: str  # for messages
    is_copy: bool = False  # a mirror's, which drops nothing and may lag
    in_cluster: bool = False
    is_final: bool = False  # the corrector has stopped, and a copy has caught up


def check_windows(
    sink: rbnb.Sink, model: SortedList, progress: Callable[[], Stepped], reading: Reading
) -> Iterator[str]:
    """Make requests and overviews, and yield a fault for each that fits no state of the list."""
    tick = progress().acknowledged
    start = 0 if reading.is_final else tick_time(tick - 3 * FRAMES)
    whole = range(start, tick_time(tick + 10**6))
    part = range(tick_time(tick - FRAMES) + 1, tick_time(tick - 20) - 1)
    last_end = _end(sink)
    for times, hidden, points in (
        *((whole, True, 0), (whole, False, 0), (whole, False, 7)),
        *((part, False, 0), (part, True, 40)),
    ):
        least, first_end = progress().acknowledged, last_end
        try:
            answer = _read(sink, times, hidden, points)
        except rbnb.Overrun:
            continue
        last_end, latest = _end(sink), progress()
        lags = reading.is_copy and not reading.is_final
        states = range(0 if lags else least, latest.begun + 1)
        states_seen = [each for each in states if first_end <= model.end(each) <= last_end]
        if not states_seen:
            yield (
                f"the corrected ring has lost or gained frames: {reading.where} has {first_end},"
                f" not {model.end(states[0])} to {model.end(states[-1])}"
            )
            return
        # A mirror passes on an unhide ahead of its frames. In a cluster, a hide that got no reply
        # may count later, and then stays until the corrector removes it.
        is_exact = (
            hidden or reading.is_final or not (lags or (reading.in_cluster and latest.doubted))
        )
        names = [name for name in CHANNELS if is_exact or name != LEVEL]
        compare = partial(_difference, model, answer, names, times, hidden, reading.is_copy)
        if all(map(compare, states_seen)):
            yield (
                f"{'an overview' if points else 'a request'} differs from a sorted list:"
                f" {reading.where}, with hidden={hidden}, fits none of the steps {states_seen};"
                f" {compare(states_seen[0])}"
            )


def _end(sink: rbnb.Sink) -> int:
    return sink.sources(CORRECTED, timeout=TIMEOUT_SECONDS)[0].frames.stop


def _read(sink: rbnb.Sink, times: range, hidden: bool, points: int) -> Mapping[str, Any]:
    start, end = np.array([times.start, times.stop], "M8[ns]")
    read = partial(sink.overview, points=points) if points else sink.request
    with warnings.catch_warnings(action="ignore", category=rbnb.DataWarning):
        return read(f"{CORRECTED}/*", start=start, end=end, hidden=hidden, timeout=TIMEOUT_SECONDS)


def _difference(
    model: SortedList,
    answer: Mapping[str, Any],
    names: Sequence[str],
    times: range,
    hidden: bool,
    is_copy: bool,
    steps: int,
) -> str:
    """Say how an answer differs from the list after so many steps, or return "" if it does not."""
    first = 0 if is_copy else max(model.end(steps) - FRAMES, 0)
    for name in names:
        expected = model.window(steps, name, times, first, hidden=hidden)
        if (found := answer.get(f"{CORRECTED}/{name}")) is None:
            if expected:
                return f"{name!r} is missing"
            continue
        starts = found.times.view(np.int64).tolist()
        if isinstance(found, rbnb.Overview):
            if not _has_buckets(found, starts, expected, is_text=name == NOTE):
                return f"the buckets of {name!r} are wrong"
        elif (pairs := [*zip(starts, found.values.tolist(), strict=True)]) != expected:
            odd = sorted({*pairs} ^ {*expected})[:1] or "the order"
            return f"{name!r} has {len(pairs)} samples for {len(expected)}, and differs in {odd}"
        is_wrong = not first if found.truncated else model.has_lost(name, times, first)
        if is_wrong:
            return f"{name!r} has truncated={found.truncated}"
    return ""


def _has_buckets(
    found: rbnb.Overview, starts: list[int], samples: _Pairs, *, is_text: bool
) -> bool:
    """Return whether an overview has the count, minimum, maximum and mean of these samples."""
    buckets: list[list[Any]] = [[] for _ in starts]
    for time, value in samples:
        if (place := bisect_left(starts, time + 1) - 1) < 0:
            return False
        buckets[place].append(value)
    if found.count.tolist() != [*map(len, buckets)]:
        return False
    if is_text:
        return True
    filled = (each or [math.nan] for each in buckets)
    expected = [(min(each), max(each), sum(each) / len(each)) for each in filled]
    own = np.stack([found.min, found.max, found.mean], axis=1)
    return np.allclose(own, np.reshape(expected, own.shape), rtol=1e-12, equal_nan=True)
