"""The times of a frame's samples: given ones are checked, and automatic ones are made.

Nothing here changes a channel's state. Each method returns a `Placement`, which the builder keeps
only if the whole frame is accepted.
"""

import logging
from collections.abc import Callable, Hashable
from fractions import Fraction
from functools import lru_cache, partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from rbnb.client.source.clock import NOTABLE, Clock
from rbnb.client.source.pauses import Doubt, OpenRun
from rbnb.client.source.tracking import Drift, track
from rbnb.model.clocks import SLEW
from rbnb.model.errors import InvalidArgument
from rbnb.model.times import MAX_TIME, MIN_TIME, SECOND, format_time, to_time, to_times
from rbnb.model.timing import Run, Timing, anchor_of, to_rate

log = logging.getLogger("rbnb.client")

_LEAST_STEP = 1000
_FEW_TIMES = 100  # these are quicker to check in Python than with numpy
_SECONDS, _NANOSECONDS = np.dtype("float64"), np.dtype("M8[ns]")
_MAX_SECONDS = MAX_TIME // SECOND


class Progress(NamedTuple):
    """How far a channel has got in a run."""

    run: OpenRun
    end: int  # the index of its next sample
    lag: int | None = None  # at its last flush. None if `time=` anchored it: it is never moved.
    drift: Drift | None = None


class Lead(NamedTuple):
    """The stamp `last` was ahead of the clock, which showed `now`."""

    last: int
    now: int


State: TypeAlias = Progress | Lead | None
# One time for all samples, the end of a run, an array of seconds or of nanoseconds, or any others.
Times: TypeAlias = int | Progress | np.ndarray | Timing
# The samples' times, the first and the last of those, and the state of their channels afterwards.
Placement: TypeAlias = tuple[Times, int, int, State]


class Stamper:
    """Methods take a channel's name for messages, and the `last` time and `state` that it has."""

    def __init__(
        self, source: str, clock: Clock, warn: Callable[[str], object], *, track_clock: bool
    ) -> None:
        self._source = source
        self._clock = clock
        self._warn = warn
        self._tracks_clock = track_clock
        self.held_up = MIN_TIME  # when a flush last had to wait for room
        self._warned = False

    def stamp(self, name: str, last: int, state: State, now: int) -> Placement:
        """Behind a channel that is ahead of the clock, stamps keep their spacing and draw near."""
        if now >= last:
            return now, now, now, None
        if type(state) is Lead and state.last == last and now >= state.now:
            stamp = last + (now - state.now) * (SLEW - 1) // SLEW
        else:
            stamp = last + _LEAST_STEP
        self._warn_of_lead(name, last, stamp - now, stamp)
        return stamp, stamp, stamp, Lead(stamp, now)

    def new_run(
        self, name: str, last: int, count: int, rate: Fraction, now: int, *, gap: bool
    ) -> Placement:
        """It ends now, unless it would then begin too early for its channel."""
        run = OpenRun(0, rate)
        anchor, period = now - run.time_of(count - 1), run.period + 1
        # A flush tells the time only roughly, and that must not close a gap that is known.
        early = anchor < last + (min(2 * period, NOTABLE) if gap else 0)
        run.anchor = last + period * (1 + gap) if early else anchor
        end = run.time_of(count - 1)
        if early:
            self._warn_of_lead(name, last, run.anchor - anchor - period, end)
        progress = Progress(run, count, now - end, Drift(now) if self._tracks_clock else None)
        return progress, run.anchor, end, progress

    def continued(self, name: str, before: Progress, count: int, now: int) -> Placement:
        """The result has a run of its own, with a `Doubt`, if this flush has fallen behind."""
        run, start, usual, drift = before
        end = start + count
        last = run.time_of(end - 1)
        if usual is None:
            progress = Progress(run, end)
            return progress, run.time_of(start), last, progress
        lag, usual, doubt = now - last, max(usual, 0), run.doubt
        if doubt and lag - usual > run.tolerance:  # once more, before the verdict on the last time
            doubt.decide(paused=not doubt.is_catching_up(now))
            usual = doubt.usual_lag if doubt.pause == 0 else 0
        elif doubt:
            doubt.observe(lag, now)
        if doubt:
            last = run.time_of(end - 1)
            lag, drift = now - last, drift and Drift(now)
        if lag - usual > SECOND and lag - usual > run.tolerance:
            run = OpenRun(run.anchor, run.rate)
            length = last - run.time_of(start - 1)
            Doubt(run, usual, lag, now, length, partial(self._tell_of_pause, name))
        elif drift and not doubt:
            return self._tracked(name, Progress(run, end, lag, drift), count, now)
        progress = Progress(run, end, lag, drift)
        return progress, run.time_of(start), last, progress

    def _tracked(self, name: str, plain: Progress, count: int, now: int) -> Placement:
        run, end, _, drift = plain
        assert drift
        whole = Run(run.anchor, run.rate, end - count, count)
        runs, drift, leap = track(whole, drift, now, self.held_up)
        if leap:
            self._tell_of_leap(name, leap)
        if runs[0] is whole:
            progress = Progress(run, end, plain.lag, drift)
            return progress, run.time_of(end - count), run.time_of(end - 1), progress
        timing, run = Timing(runs), OpenRun(anchor_of(runs[-1]), run.rate)
        last = timing.last
        return timing, timing.first, last, Progress(run, runs[-1].count, now - last, drift)

    def _tell_of_pause(self, name: str, length: int) -> None:
        """A gap speaks for itself, so only a source that was to track the clock warns."""
        (self._warn if self._tracks_clock else partial(log.warning, "%s"))(
            f"'{self._source}/{name}' is {length / SECOND:,.1f} s behind the clock, which was set"
            " or else samples were missed; its times jump to the clock, and leave a gap"
        )

    def _tell_of_leap(self, name: str, leap: int) -> None:
        if leap > 0:
            self._tell_of_pause(name, leap)
        elif not self._warned:
            self._warned = True
            self._warn(
                f"'{self._source}/{name}' is {-leap / SECOND:,.1f} s ahead of the clock;"
                " its times draw near again in small steps"
            )

    def _warn_of_lead(self, name: str, last: int, lead: int, end: int) -> None:
        if lead > NOTABLE and not self._warned and end <= self._clock.horizon:
            self._warned = True
            self._warn(
                f"by the clock, new samples of '{self._source}/{name}' would come before its last"
                f" one, at {format_time(last)}; their times go on from there"
            )


def given_run(anchor: Any, rate: Fraction, count: int) -> Placement:
    run = OpenRun(to_time(anchor), rate)
    progress = Progress(run, count)
    return progress, run.anchor, run.time_of(max(count - 1, 0)), progress


def given_times(name: str, given: Any, count: int) -> Placement:
    """Seconds stay as they are, to be converted once for a whole batch."""
    if type(given) is Timing:
        given.check(name)
        return given, given.first, given.last, None
    if type(given) is list and set(map(type, given)) == {float}:
        times = np.array(given)
    elif type(given) is np.ndarray and given.ndim == 1 and given.dtype == _SECONDS:
        times = given.copy()
    elif type(given) is np.ndarray and given.ndim == 1 and given.dtype == _NANOSECONDS:
        times = given.astype(np.int64)
    else:
        times = to_times(given)
    if len(times) == count and (ends := _ends_if_in_order(times)):
        return times, *ends, None
    timing = Timing([to_times(given)])  # these say what is wrong
    if timing.count != count:
        raise InvalidArgument(f"{count} samples, but {timing.count} times")
    return given_times(name, timing, count)


def _ends_if_in_order(times: np.ndarray) -> tuple[int, int] | None:
    """None if they go back, or if any is NaN, NaT or out of range."""
    if len(times) <= _FEW_TIMES:
        listed = times.tolist()
        first, last, total = listed[0], listed[-1], sum(listed)
        if listed != sorted(listed) or total != total:
            return None
    elif (times[1:] >= times[:-1]).all():
        first, last = times.item(0), times.item(-1)
    else:
        return None
    if type(first) is int:
        return (first, last) if first >= MIN_TIME and last <= MAX_TIME else None
    return (to_time(first), to_time(last)) if -_MAX_SECONDS < first <= last < _MAX_SECONDS else None


def goes_on(state: State, rate: Fraction | None) -> bool:
    """Whether a flush at this rate continues a run."""
    return type(state) is Progress and (state.run.rate is rate or state.run.rate == rate)


_known_rate = lru_cache(maxsize=256, typed=True)(to_rate)


def rate_of(given: Any) -> Fraction:
    """As `to_rate`, but the same object for the same rate, which is quick to compare."""
    return _known_rate(given) if isinstance(given, int | float | Hashable) else to_rate(given)
