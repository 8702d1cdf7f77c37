"""Finds the times of a frame's samples: checks those that are given, and makes the others.

Nothing here changes a channel's state. Each method returns a `Placement`, which the builder keeps
only if the whole frame is accepted. The lag of a flush is the clock's time at the flush, minus the
time of its last sample.

A stamp is the clock's time, whatever the channel holds already. There are two exceptions, which
keep the source's own stamps in order: no stamp repeats the one before it, and a new run does not
overlap the run before it.
"""

from collections.abc import Callable
from functools import partial
from math import isnan
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from rbnb.client import log
from rbnb.client.source.timing.clock import NOTABLE, SourceClock
from rbnb.client.source.timing.drift import Drift, correct_drift
from rbnb.client.source.timing.pauses import LEAST_JUMP, Flush, OpenRun, WaitLog, exact_rate, follow
from rbnb.model.clocks import TOLERANCE
from rbnb.model.errors import InvalidArgument, InvalidFrame, with_hint
from rbnb.model.times import MAX_TIME, MIN_TIME, SECOND, format_time, from_float, to_time, to_times
from rbnb.model.timing import Run, Timing, anchor_of, going_back

_FAR_BEHIND = 5 * SECOND  # a run that slips further behind the clock is logged
_FLOAT_ERROR = 10_000  # nanoseconds; more than any time loses by rounding to a float
_FEW_TIMES = 100  # up to this many are quicker to check in Python than with numpy
_SECONDS, _NANOSECONDS = np.dtype("float64"), np.dtype("M8[ns]")
_MAX_SECONDS = MAX_TIME // SECOND


class RunProgress(NamedTuple):
    """How far a channel has got in a run."""

    run: OpenRun
    end: int  # the index of its next sample
    # The lag of its last flush. None if `time=` anchored the run, which is then never moved.
    lag: int | None = None
    drift: Drift | None = None


class EndedRun(NamedTuple):
    """A run that `gap=True` has ended in a flush with no samples. The next run follows it."""

    progress: RunProgress


# The run that a channel's previous flush was part of, if any.
State: TypeAlias = RunProgress | EndedRun | None
# The times of a piece: one time for all samples, an array of seconds or nanoseconds, a tuple for
# samples of a run, or a general `Timing`. The tuple has the run's anchor (or the run itself, if the
# anchor may still move), its rate, and the index after the piece's last sample.
Times: TypeAlias = int | np.ndarray | tuple[int | OpenRun, Any, int] | Timing
# The result of stamping: the samples' `Times` (None if there are no samples), the earliest and the
# latest time, the new state of their channels, and whether the clock gave the times. To save work,
# the earliest time may be inexact if the samples cannot be refused as late.
Placement: TypeAlias = tuple[Any, int, int, State, bool]

# A quicker way to make a `RunProgress`, whose constructor takes a tenth of a small frame's time.
_progress = partial(tuple.__new__, RunProgress)


class Stamper:
    """Makes the times of samples that the user flushes without any.

    Its methods take a channel's name, for messages.
    """

    def __init__(
        self, source: str, clock: SourceClock, warn: Callable[[str], object], *, track_clock: bool
    ) -> None:
        self._source = source
        self._clock = clock
        self._warn = warn
        self._tracks_clock = track_clock
        self.waits = WaitLog(clock)
        self._warned = self._logged_lag = False

    def new_run(
        self, name: str, last: int, count: int, rate: Any, now: int, *, gap: bool
    ) -> Placement:
        """Start a run that ends now, or later if it would overlap the run that ends at `last`."""
        run = OpenRun(0, rate)
        anchor, period = now - run.time_of(count - 1), run.period + 1
        # The moment of a flush is only a rough time, and its error must not close a gap that the
        # user has declared.
        early = anchor < last + (min(2 * period, NOTABLE) if gap else 0)
        run.anchor = last + period * (1 + gap) if early else anchor
        end = run.time_of(count - 1)
        if early:
            self._warn_of_lead(name, last, run.anchor - anchor - period, end)
        progress = RunProgress(run, count, now - end, Drift(now) if self._tracks_clock else None)
        return (run.anchor, rate, count), run.anchor, end, progress, True

    def continued(self, name: str, before: RunProgress, count: int, now: int) -> Placement:
        """Continue a run by `count` samples.

        If the flush has suddenly fallen behind the clock, the result has a run of its own, with a
        `LagJump`.
        """
        run, start, usual, drift = before
        end = start + count
        last = run.time_of(end - 1)
        if usual is None:
            progress = _progress((run, end, None, None))
            return (run.anchor, run.given_rate, end), run.time_of(start), last, progress, False
        lag = now - last
        if run.jump or lag - (usual if usual > 0 else 0) > LEAST_JUMP:
            flush = Flush(name, now, lag, last - run.time_of(start - 1))
            return self._after_jump(before, end, flush)
        if (lag > _FAR_BEHIND or (run.has_paused and lag < -SECOND // 2)) and not drift:
            drift = self._handle_slip(name, lag, now)
        progress = _progress((run, end, lag, drift))
        if drift:
            return self._corrected(name, progress, count, now)
        return (run.anchor, run.given_rate, end), last, last, progress, True

    def _after_jump(self, before: RunProgress, end: int, flush: Flush) -> Placement:
        """Continue a run whose lag has jumped, at this flush or at a recent one."""
        on_pause = partial(self._warn_of_pause, flush.channel)
        run = follow(before.run, flush, before.lag or 0, self.waits, on_pause)
        last = run.time_of(end - 1)
        progress = RunProgress(run, end, flush.now - last, before.drift and Drift(flush.now))
        return (run if run.jump else run.anchor, run.given_rate, end), last, last, progress, True

    def _handle_slip(self, name: str, lag: int, now: int) -> Drift | None:
        """Handle a run that has slipped far from the clock, while its drift is not corrected.

        A run that is behind is only logged. A run that is ahead was moved forward for a pause that
        was really a stall. For such a run this returns a new `Drift`, so that the run is corrected
        towards the clock from now on.
        """
        if lag > 0 and not self._logged_lag:
            self._logged_lag = True
            log.warning(
                "'%s/%s' has slipped %.1f s behind the clock, by drift or by pauses of under a"
                " second; track_clock=True keeps a run near it, and gap=True starts a new one",
                self._source,
                name,
                lag / SECOND,
            )
        return None if lag > 0 else Drift(now)

    def _corrected(self, name: str, plain: RunProgress, count: int, now: int) -> Placement:
        """Continue a run that tracks the clock, with any steps that `correct_drift` makes."""
        run, end, _, drift = plain
        assert drift
        whole = Run(run.anchor, run.rate, end - count, count)
        runs, drift, leap = correct_drift(whole, drift, now, self.waits.last_full)
        if leap:
            self._warn_of_leap(name, leap)
        if runs[0] is whole:
            progress, last = _progress((run, end, plain.lag, drift)), run.time_of(end - 1)
            return (run.anchor, run.given_rate, end), last, last, progress, True
        timing, run = Timing(runs), run.moved(anchor_of(runs[-1]) - run.anchor)
        last = timing.last
        return timing, timing.first, last, RunProgress(run, runs[-1].count, now - last, drift), True

    def _warn_of_pause(self, name: str, length: int) -> None:
        """Report a pause: as a warning with `track_clock`, and otherwise only in the log.

        The gap that the pause leaves in the data already shows it.
        """
        (self._warn if self._tracks_clock else partial(log.warning, "%s"))(
            f"'{self._source}/{name}' is {length / SECOND:,.1f} s behind the clock, which was set"
            " or else samples were missed; its times jump to the clock, and leave a gap"
        )

    def _warn_of_leap(self, name: str, leap: int) -> None:
        if leap > 0:
            self._warn_of_pause(name, leap)
        elif not self._warned:
            self._warned = True
            self._warn(
                f"'{self._source}/{name}' is {-leap / SECOND:,.1f} s ahead of the clock;"
                " its times draw near again in small steps"
            )

    def _warn_of_lead(self, name: str, last: int, lead: int, end: int) -> None:
        """Warn, once, that stamps run `lead` ahead of the clock to follow a run's `last`."""
        if lead > NOTABLE and not self._warned and end <= self._clock.horizon:
            self._warned = True
            self._warn(
                f"by the clock, the new run of '{self._source}/{name}' would overlap its last"
                f" one, which ends at {format_time(last)}; it goes on from there,"
                f" {lead / SECOND:,.1f} s ahead of the clock"
            )


def next_stamp(previous: int, now: int) -> int:
    """Return the stamp for `now` in a channel that this source last stamped with `previous`.

    A coarse clock gives many frames the same time, and the server could pass over one with an equal
    value as a repeat. So such stamps are set a nanosecond apart.
    """
    return previous + 1 if now <= previous < now + NOTABLE else now


def end_of_run(state: State, now: int) -> int:
    """Return the last time of the run in `state`, if a run that starts now must follow it.

    That is not so if the user has put the run in the future, or the clock has since been set far
    back. The result is then `MIN_TIME`, as it is when there is no run.
    """
    if state is None:
        return MIN_TIME
    run, end, lag, _ = state.progress if isinstance(state, EndedRun) else state
    last = run.time_of(end - 1)
    is_past = last < now + NOTABLE if lag is None else last + lag <= now + TOLERANCE
    return last if is_past else MIN_TIME


def given_run(anchor: Any, rate: Any, count: int) -> Placement:
    """Return the placement of a run whose start the user gave with `time=`."""
    run = OpenRun(to_time(anchor), rate)
    progress = _progress((run, count, None, None))
    return (run.anchor, rate, count), run.anchor, run.time_of(count - 1), progress, False


def given_times(name: str, given: Any, count: int, after: int, in_order: bool) -> Placement:
    """Check the `times=` of a flush, and return their placement.

    `after` is the channel's newest time. With `in_order`, times that go back are refused. Seconds
    stay floats here, since it is quicker to convert a whole batch at once.
    """
    if type(given) is np.ndarray and given.dtype is _SECONDS and given.ndim == 1:
        times = given.copy()
    elif type(given) is np.ndarray and given.dtype == _NANOSECONDS and given.ndim == 1:
        times = given.astype(np.int64)
    elif type(given) is list and set(map(type, given)) == {float}:
        times = np.array(given)
    elif type(given) is Timing:
        given.check_range(name)
        if in_order and not given.is_sorted:
            index = int(given.steps_back()[0])
            raise late_sample(name, given.at(index), given.at(index - 1))
        return given, *given.limits, None, False
    else:
        times = to_times(given)
    if len(times) != count:
        is_sound = False
    elif count <= _FEW_TIMES:
        ordered = sorted(listed := times.tolist())
        first, last = ordered[0], ordered[-1]
        is_sound = (listed == ordered or not in_order) and not isnan(sum(listed))
    elif (times[1:] >= times[:-1]).all():
        first, last, is_sound = times.item(0), times.item(-1), True
    else:  # a NaN becomes the minimum, and so fails the tests below
        first, last, is_sound = times.min().item(), times.max().item(), not in_order
    if is_sound and type(first) is float and first > -_MAX_SECONDS and last < _MAX_SECONDS:
        is_clear = first * 1e9 > after + _FLOAT_ERROR
        return times, after if is_clear else from_float(first), from_float(last), None, False
    if is_sound and type(first) is int and first >= MIN_TIME:
        return times, first, last, None, False
    timing = Timing([to_times(given)])  # the slow path, which names what is wrong
    if timing.count != count:
        raise InvalidArgument(f"{count} samples, but {timing.count} times")
    return given_times(name, timing, count, after, in_order)


def late_sample(name: str, time: int, newest: int) -> InvalidFrame:
    """Return the error for a given time that is earlier than its channel's newest."""
    hint = '; pass late="merge" to add late samples, or late="replace" to correct stored ones'
    return with_hint(going_back(name, time, newest), hint)


def continues_run(state: State, rate: Any) -> bool:
    """Return whether a flush with this `rate=` continues the run that `state` is in."""
    if type(state) is not RunProgress or rate is None:
        return False
    return rate is state.run.given_rate or exact_rate(rate)[0] == state.run.rate
