"""Runs that are still being flushed, and the verdict on one that has fallen behind the clock.

The lag of a flush is the clock then, less the time of its last sample. If the lag jumps, either
the program stalled and the samples have waited in a buffer, or there was a pause in which none
were taken. No sample comes from the future, so a pause is at most the least lag of all later
flushes. A jump raises a `LagJump`, which holds its frames back until one of these happens:

| What | Verdict |
| --- | --- |
| The lag is back where it was (`follow`) | A stall, and nothing moves |
| The lag has stopped falling (`review`) | A pause of the least lag |
| The run ends, or someone waits for its frames (`conclude`) | A pause, unless the jump is excused |
| Its frames fill the queue (`give_way`) | The same, but catching up excuses it too |

A jump is excused if the source itself has held the program up, and stays so while the lag falls.
Its frames are then released as they are, and the next flush takes the doubt up again. That is the
safer error: a run can still be moved forward later, but never back.
"""

import threading
from collections import deque
from collections.abc import Callable
from fractions import Fraction
from functools import lru_cache
from typing import Any, NamedTuple

from rbnb.client.source.timing.clock import SourceClock
from rbnb.model.clocks import SLEW
from rbnb.model.times import MAX_TIME, MIN_TIME, SECOND
from rbnb.model.timing import to_rate

# Just under a second, so that one missed sample at 1 Hz is a jump whatever the jitter.
LEAST_JUMP = SECOND * 19 // 20
# The lag must fall within this long, beyond the length of a flush, to count as catching up.
_CATCH_UP_TIME = 2 * SECOND
# An excuse outlasts a hiccup of this length, or of one flush.
_GRACE = SECOND // 4
_SHORTEST_WAIT = SECOND // 1000


@lru_cache(maxsize=256, typed=True)
def exact_rate(given: Any) -> tuple[Fraction, int, int]:
    """Also gives the period in nanoseconds, as a numerator and a denominator."""
    rate = to_rate(given)
    return rate, SECOND * rate.denominator, rate.numerator


class OpenRun:
    """Queued frames refer to it, so a verdict that moves its anchor moves them all."""

    __slots__ = ("_denominator", "_ticks", "anchor", "given_rate", "has_paused", "jump", "rate")

    def __init__(self, anchor: int, rate: Any) -> None:
        """`rate` is as the user gave it, who will mostly give the very same object again."""
        self.anchor = anchor
        self.given_rate = rate
        self.rate, self._ticks, self._denominator = exact_rate(rate)
        self.jump: LagJump | None = None  # it stays after the verdict, for the next flush to read
        self.has_paused = False

    def moved(self, by: int) -> "OpenRun":
        run = OpenRun(self.anchor + by, self.given_rate)
        run.has_paused = self.has_paused
        return run

    def time_of(self, index: int) -> int:
        return self.anchor + index * self._ticks // self._denominator

    @property
    def period(self) -> int:
        return self._ticks // self._denominator

    @property
    def tolerance(self) -> int:
        """The jump in its lag that raises a doubt. Less than half a period would be no gap."""
        return max(LEAST_JUMP, self.period // 2)

    @property
    def likely_anchor(self) -> int:
        """For frames that go to the spool before the verdict."""
        jump = self.jump
        return self.anchor + jump.guess if jump and jump.is_open else self.anchor


class _Thread(threading.local):
    def __init__(self) -> None:
        self.channels: set[str] = set()  # the first of each group that it has flushed


class _Wait(NamedTuple):
    start: int
    end: int
    channels: set[str]  # those of the thread that waited


class WaitLog:
    """A thread that flushes other channels is taken to hold up those alone.

    One that flushes none waits on behalf of another, as with `await asyncio.to_thread(sync)`.
    """

    def __init__(self, clock: SourceClock) -> None:
        self.thread = _Thread()
        self._clock = clock
        self._waits: deque[_Wait] = deque(maxlen=64)
        self._flushes_waiting = 0
        self._had_room: int | None = None

    @property
    def last_full(self) -> int:
        """When a flush last waited for room, which is the far future while one does."""
        if self._flushes_waiting:
            return MAX_TIME
        return MIN_TIME if self._had_room is None else self._clock.at(self._had_room)

    def begin_wait_for_room(self) -> None:
        self._flushes_waiting += 1

    def end_wait_for_room(self, steady: int) -> None:
        self._flushes_waiting -= 1
        self._had_room = steady

    def add(self, start: int, end: int) -> None:
        """This thread has waited between these two readings of the steady clock."""
        channels, waits = self.thread.channels, self._waits
        if end - start >= _SHORTEST_WAIT:
            if (
                waits
                and waits[-1].channels is channels
                and start < waits[-1].end + 10 * _SHORTEST_WAIT
            ):
                start = waits.pop().start  # a call that has timed out is made again at once
            waits.append(_Wait(start, end, channels))

    def between(self, channel: str, start: int, end: int) -> int:
        """For how long between two stamps this thread's flush of the channel may have been held."""
        offset = self._clock.at(0)  # from the steady clock to stamps
        start, end, total = start - offset, end - offset, 0
        for since, until, channels in reversed(self._waits):
            if until <= start:
                break
            if channels is self.thread.channels or channel in channels or not channels:
                total += max(min(until, end) - max(since, start), 0)
                end = min(end, since)  # two threads may have waited at once
        return total


class Flush(NamedTuple):
    channel: str
    now: int
    lag: int
    length: int  # how long its samples last


def follow(
    run: OpenRun,
    flush: Flush,
    last_lag: int,
    waits: WaitLog,
    on_pause: Callable[[int], object],
) -> OpenRun:
    """The run for the samples of a flush that may be behind. Any doubt that it has is open."""
    channel, now, lag, length = flush
    jump = run.jump
    last_lag = jump.last_lag if jump else last_lag
    has_jumped = lag - max(last_lag, 0) > run.tolerance
    rise, excused_until = lag - last_lag, MIN_TIME
    was_held_up = waits.between(channel, now - rise - length, now) >= max(length, rise // 2)
    if has_jumped and was_held_up:
        excused_until = now + max(length, _GRACE)
    elif jump and jump.is_excused and not has_jumped:
        is_renewed = was_held_up or -rise * SLEW > length
        excused_until = now + max(length, _GRACE) if is_renewed else jump.excused_until

    usual_lag = max(last_lag, 0)
    if jump and jump.is_open and not has_jumped:
        jump.observe(flush, excused_until, waits.last_full)
        return run if jump.is_open else run.moved(0)
    if jump and (jump.is_open or jump.is_released):
        usual_lag, has_jumped = jump.usual_lag, not jump.is_over_at(lag)
    run = run.moved(0)
    if has_jumped:
        earlier = jump if jump and jump.is_open else None
        run.jump = LagJump(run, flush, usual_lag, excused_until, earlier, on_pause)
    return run


class LagJump:
    """A run has fallen behind at one flush. `run` has the samples from that flush on.

    If it jumps again before the verdict, that raises a later doubt. Lags count from the anchor of
    `run` as it now is, so a verdict moves the later doubts too.
    """

    def __init__(
        self,
        run: OpenRun,
        flush: Flush,
        usual_lag: int,
        excused_until: int,
        earlier: "LagJump | None",
        on_pause: Callable[[int], object],
    ) -> None:
        self._runs = [run]
        self._is_shifted = False
        self.is_open = True
        self.is_released = False  # its frames went unmoved, and the next flush takes it up again
        self.usual_lag = usual_lag
        self.least_lag = self.last_lag = flush.lag
        self.excused_until = excused_until
        self._last_flush = flush.now
        # The pause by which its frames are moved in the spool, until the verdict.
        self.guess: int = max(0 if self.is_excused else flush.lag, earlier.guess if earlier else 0)
        # A slow sensor that is a whole period late would have had its next sample ready too.
        self._review_period = _CATCH_UP_TIME + flush.length - min(run.period, flush.lag - usual_lag)
        self._reviewed = flush.now, flush.lag  # the clock and the least lag at the last review
        self._on_pause = on_pause
        self._earlier = earlier
        self._later: list[LagJump] = []
        if earlier:
            earlier._later.append(self)

    @property
    def is_excused(self) -> bool:
        return self._last_flush <= self.excused_until

    @property
    def deadline(self) -> int:
        """When a review can next bring a verdict."""
        first = self._chain()[0]
        return max(each._reviewed[0] + each._review_period for each in (first, *first._later))

    def is_over_at(self, lag: int) -> bool:
        return lag <= self.usual_lag + self._runs[0].tolerance // 2

    def observe(self, flush: Flush, excused_until: int, last_full: int) -> None:
        self._last_flush, self.last_lag, self.excused_until = flush.now, flush.lag, excused_until
        chain = self._chain()
        for each in chain:
            each.least_lag = min(each.least_lag, flush.lag)
        for each in chain:
            each.review(flush.now, last_full)

    def review(self, now: int, last_full: int) -> None:
        """`held_up` is when a flush last waited for room, and so could not catch up."""
        if self._earlier or not self.is_open:
            return
        if self.is_over_at(self.least_lag):
            self._decide(0)
        elif all(each._has_settled(now, last_full) for each in (*self._later, self)):
            self._decide(self.least_lag)

    def conclude(self) -> None:
        for each in self._chain():
            if each.is_open:
                is_over = each.is_over_at(each.least_lag)
                each.is_released = each.is_excused and not is_over
                each._decide(0 if is_over or each.is_excused else each.least_lag)

    def conclude_for_room(self, now: int) -> None:
        if self.is_open and self._is_catching_up(now):
            self.excused_until = self._last_flush + _GRACE
        self.conclude()

    def lower_guess(self) -> bool:
        """Returns whether its frames must be spooled anew, which is worth only a large change."""
        guess = max(self.least_lag, self._earlier.guess if self._earlier else 0)
        if is_lower := 5 * guess < 4 * self.guess:
            self.guess = guess
        return is_lower

    def continue_in(self, run: OpenRun, shift: int) -> None:
        """The clock has been settled by a shift, and later samples belong to this moved run."""
        run.jump = self
        self._runs.append(run)
        for each in self._chain():
            if not each._is_shifted:
                each._is_shifted = True
                each._last_flush += shift
                each.excused_until += shift
                each._reviewed = each._reviewed[0] + shift, each._reviewed[1]

    def _chain(self) -> "list[LagJump]":
        """The open doubts before it, and itself."""
        chain = [self]
        while earlier := chain[-1]._earlier:
            chain.append(earlier)
        return chain[::-1]

    def _has_settled(self, now: int, last_full: int) -> bool:
        """If a whole stretch has passed and the lag may still fall, the next stretch begins."""
        then, _ = self._reviewed
        if then - SECOND <= now < then + self._review_period:  # the clock may go back
            return False
        if last_full > then or self._is_catching_up(now):
            self._reviewed = now, self.least_lag
            return False
        return True

    def _is_catching_up(self, now: int) -> bool:
        then, lag = self._reviewed
        return (lag - self.least_lag) * SLEW > max(now - then, SECOND)

    def _decide(self, pause: int) -> None:
        """A pause of 0 is a stall."""
        self.is_open = False
        if pause:
            self._move(pause)
        while self._later:
            self._later.pop()._earlier = None
        if pause:
            self._on_pause(pause)

    def _move(self, pause: int) -> None:
        """Its runs and those of all later doubts go forward, so their lags get less."""
        moving = [self]
        while moving:
            each = moving.pop()
            for run in each._runs:
                run.anchor, run.has_paused = run.anchor + pause, True
            each.usual_lag = 0
            each.least_lag -= pause
            each.last_lag -= pause
            each.guess -= pause
            each._reviewed = each._reviewed[0], each._reviewed[1] - pause
            moving += each._later
