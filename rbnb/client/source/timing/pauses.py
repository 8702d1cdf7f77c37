"""Decides whether a run that has suddenly fallen behind the clock has paused or only stalled.

The lag of a flush is the clock's time at the flush, minus the time of its last sample. If the lag
jumps, there are two explanations. In a stall, the program was late and the samples waited in a
buffer, so their times are right. In a pause, no samples were taken, so the later ones must move
forward and leave a gap. No sample comes from the future, so a pause is at most the least lag of all
later flushes.

A jump creates a `LagJump`, which holds its frames back until one of these gives a verdict:

| Event | Verdict |
| --- | --- |
| The lag is back where it was (`follow`) | A stall, and nothing moves |
| The lag has stopped falling (`review`) | A pause of the least lag |
| The run ends, or someone waits for its frames (`conclude`) | A pause, unless the jump is excused |
| Its frames fill the queue (`conclude_for_room`) | The same, but catching up excuses it too |

A jump is excused if the source itself has blocked the program (see `WaitLog`), and stays excused
while the lag falls. If a verdict is forced on an excused jump, its frames are released with their
times unchanged, and the next flush is judged afresh. That is the safer error: a run can still be
moved forward later, but never back.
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

# The least rise in lag that is a jump. It is just under a second, so that one missed sample at 1 Hz
# is a jump whatever the jitter.
LEAST_JUMP = SECOND * 19 // 20
# A run counts as catching up if its lag falls within this time plus the length of one flush.
_CATCH_UP_TIME = 2 * SECOND
# A jump stays excused for this long, or for the length of one flush if that is more.
_GRACE = SECOND // 4
_SHORTEST_WAIT = SECOND // 1000  # `WaitLog` ignores shorter waits


@lru_cache(maxsize=256, typed=True)
def exact_rate(given: Any) -> tuple[Fraction, int, int]:
    """Return a rate as a fraction, and its period in nanoseconds as numerator and denominator."""
    rate = to_rate(given)
    return rate, SECOND * rate.denominator, rate.numerator


class OpenRun:
    """A run that is still being flushed. Its `anchor` is the time of sample 0.

    Queued frames refer to this object, so a verdict that moves the anchor moves them all.
    """

    __slots__ = ("_denominator", "_ticks", "anchor", "given_rate", "has_paused", "jump", "rate")

    def __init__(self, anchor: int, rate: Any) -> None:
        """`rate` is kept as given, since the user usually passes the same object again."""
        self.anchor = anchor
        self.given_rate = rate
        self.rate, self._ticks, self._denominator = exact_rate(rate)
        self.jump: LagJump | None = None  # it stays after the verdict, for the next flush to read
        self.has_paused = False

    def moved(self, by: int) -> "OpenRun":
        """Return a copy of the run with its anchor moved by `by`, and with no jump."""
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
        """The rise in lag that counts as a jump. Less than half a period would leave no gap."""
        return max(LEAST_JUMP, self.period // 2)

    @property
    def likely_anchor(self) -> int:
        """The best guess at the final anchor, for frames that are spooled before the verdict."""
        jump = self.jump
        return self.anchor + jump.guess if jump and jump.is_open else self.anchor


class _ThreadChannels(threading.local):
    """The channels that the current thread flushes."""

    def __init__(self) -> None:
        self.channels: set[str] = set()  # the first channel of each group that it has flushed


class _Wait(NamedTuple):
    """One wait of a thread, by the steady clock."""

    start: int
    end: int
    channels: set[str]  # the channels that the waiting thread flushes


class WaitLog:
    """Records when the source has blocked its program, which can explain a jump in a run's lag.

    A wait in a thread that flushes some channels is taken to delay only those. A thread that
    flushes none waits on behalf of another, as with `await asyncio.to_thread(sync)`, so its waits
    count for all channels.

    Waits are recorded by the steady clock and converted to stamps on demand, so they stay right
    when provisional stamps are shifted.
    """

    def __init__(self, clock: SourceClock) -> None:
        self.thread = _ThreadChannels()
        self._clock = clock
        self._waits: deque[_Wait] = deque(maxlen=64)
        self._flushes_waiting = 0
        self._had_room: int | None = None  # when the last wait for room ended

    @property
    def last_full(self) -> int:
        """The stamp at which a flush last waited for room, or `MAX_TIME` while one waits."""
        if self._flushes_waiting:
            return MAX_TIME
        return MIN_TIME if self._had_room is None else self._clock.at(self._had_room)

    def begin_wait_for_room(self) -> None:
        self._flushes_waiting += 1

    def end_wait_for_room(self, steady: int) -> None:
        self._flushes_waiting -= 1
        self._had_room = steady

    def add(self, start: int, end: int) -> None:
        """Record that this thread has waited between two readings of the steady clock."""
        channels, waits = self.thread.channels, self._waits
        if end - start < _SHORTEST_WAIT:
            return
        if waits and waits[-1].channels is channels and start < waits[-1].end + 10 * _SHORTEST_WAIT:
            start = waits.pop().start  # join the waits of a call that timed out and was retried
        waits.append(_Wait(start, end, channels))

    def between(self, channel: str, start: int, end: int) -> int:
        """Return for how long, between two stamps, waits may have delayed this channel's flush."""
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
    """One flush of a run: its stamp `now`, and how far its last sample lags behind that."""

    channel: str
    now: int
    lag: int
    length: int  # how long its samples last


def follow(
    run: OpenRun, flush: Flush, last_lag: int, waits: WaitLog, on_pause: Callable[[int], object]
) -> OpenRun:
    """Return the run that the samples of a late flush belong to.

    This updates the open `LagJump` of `run`, or creates one if the lag has jumped. `last_lag` is
    the lag of the previous flush, and `on_pause` is called with the length of any pause that is
    found. If the returned run has a jump, that jump is open.
    """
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
    """A jump in a run's lag, which is open until it is known to be a pause or a stall.

    `run` has the samples from the late flush on. If the lag jumps again before the verdict, that
    creates a later `LagJump`, which is chained to this one. Lags count from the current anchor of
    `run`, so a verdict adjusts the later jumps too.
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
        self._is_shifted = False  # `continue_in` has corrected its stamps
        self.is_open = True
        self.is_released = False  # its frames went out unmoved, and the next flush reopens it
        self.usual_lag = usual_lag  # the lag before the jump
        self.least_lag = self.last_lag = flush.lag
        self.excused_until = excused_until
        self._last_flush = flush.now
        # The likely length of the pause. Frames that are spooled before the verdict are moved by
        # it.
        self.guess: int = max(0 if self.is_excused else flush.lag, earlier.guess if earlier else 0)
        # How long the lag has to fall before the jump counts as a pause. Up to one sample period is
        # taken off: after a stall of that length, the next sample would already be waiting.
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
        """The stamp at which `review` can next reach a verdict."""
        first = self._chain()[0]
        return max(each._reviewed[0] + each._review_period for each in (first, *first._later))

    def is_over_at(self, lag: int) -> bool:
        """Return whether this lag is close enough to the usual one to show a mere stall."""
        return lag <= self.usual_lag + self._runs[0].tolerance // 2

    def observe(self, flush: Flush, excused_until: int, last_full: int) -> None:
        """Take in the lag of a further flush, and review the verdict."""
        self._last_flush, self.last_lag, self.excused_until = flush.now, flush.lag, excused_until
        chain = self._chain()
        for each in chain:
            each.least_lag = min(each.least_lag, flush.lag)
        for each in chain:
            each.review(flush.now, last_full)

    def review(self, now: int, last_full: int) -> None:
        """Give a verdict if the lag has recovered, or has stopped falling.

        `last_full` is when a flush last waited for room, and so could not catch up.
        """
        if self._earlier or not self.is_open:
            return
        if self.is_over_at(self.least_lag):
            self._decide(0)
        elif all(each._has_stopped_falling(now, last_full) for each in (*self._later, self)):
            self._decide(self.least_lag)

    def conclude(self) -> None:
        """Give a verdict now, on this jump and on the open ones before it."""
        for each in self._chain():
            if each.is_open:
                is_over = each.is_over_at(each.least_lag)
                each.is_released = each.is_excused and not is_over
                each._decide(0 if is_over or each.is_excused else each.least_lag)

    def conclude_for_room(self, now: int) -> None:
        """Give a verdict now because the queue is full. A run that is catching up is excused."""
        if self.is_open and self._is_catching_up(now):
            self.excused_until = self._last_flush + _GRACE
        self.conclude()

    def lower_guess(self) -> bool:
        """Lower `guess` if the lag has fallen by much, and return whether it has.

        The spooled frames must then be written again, so a fall of up to a fifth is ignored.
        """
        guess = max(self.least_lag, self._earlier.guess if self._earlier else 0)
        if is_lower := 5 * guess < 4 * self.guess:
            self.guess = guess
        return is_lower

    def continue_in(self, run: OpenRun, shift: int) -> None:
        """Attach the jump to `run`, which replaces its run when provisional stamps are corrected.

        `shift` is that correction. The stamps that the jump holds are moved by it too.
        """
        run.jump = self
        self._runs.append(run)
        for each in self._chain():
            if not each._is_shifted:
                each._is_shifted = True
                each._last_flush += shift
                each.excused_until += shift
                each._reviewed = each._reviewed[0] + shift, each._reviewed[1]

    def _chain(self) -> "list[LagJump]":
        """Return the open jumps before this one, and this one, oldest first."""
        chain = [self]
        while earlier := chain[-1]._earlier:
            chain.append(earlier)
        return chain[::-1]

    def _has_stopped_falling(self, now: int, last_full: int) -> bool:
        """Return whether the lag has stopped falling for a whole review period.

        If a period has passed and the lag may still fall, the next period begins.
        """
        then, _ = self._reviewed
        if then - SECOND <= now < then + self._review_period:  # the clock may go back
            return False
        if last_full > then or self._is_catching_up(now):
            self._reviewed = now, self.least_lag
            return False
        return True

    def _is_catching_up(self, now: int) -> bool:
        """Return whether the lag has fallen since the last review, by more than drift explains."""
        then, lag = self._reviewed
        return (lag - self.least_lag) * SLEW > max(now - then, SECOND)

    def _decide(self, pause: int) -> None:
        """Close the jump as a pause of this length, or as a stall if that is 0."""
        self.is_open = False
        if pause:
            self._move(pause)
        while self._later:
            self._later.pop()._earlier = None
        if pause:
            self._on_pause(pause)

    def _move(self, pause: int) -> None:
        """Move the runs of this jump and of all later ones forward, which lessens their lags."""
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
