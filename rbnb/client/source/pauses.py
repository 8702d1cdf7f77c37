"""Runs that are still being flushed, and the verdict on one that has fallen behind the clock.

The lag of a flush is the clock then, less the time of its last sample. If the lag jumps, either
the program stalled and the samples have waited in a buffer, or there was a pause in which none
were taken. After a stall the next flushes catch up, and after a pause they do not.
"""

from collections.abc import Callable
from fractions import Fraction
from functools import lru_cache
from typing import Any

from rbnb.model.clocks import SLEW
from rbnb.model.times import SECOND
from rbnb.model.timing import to_rate

# The lag must fall within this long, beyond the length of a flush, to count as catching up.
_PATIENCE = 2 * SECOND


@lru_cache(maxsize=256, typed=True)
def exact_rate(given: Any) -> tuple[Fraction, int, int]:
    """Also gives the period in nanoseconds, as a numerator and a denominator."""
    rate = to_rate(given)
    return rate, SECOND * rate.denominator, rate.numerator


class OpenRun:
    """Queued frames refer to it, so a verdict that moves its anchor moves them all."""

    __slots__ = ("_denominator", "_ticks", "anchor", "doubt", "given_rate", "rate")

    def __init__(self, anchor: int, rate: Any) -> None:
        """`rate` is as the user gave it, who will mostly give the very same object again."""
        self.anchor = anchor
        self.given_rate = rate
        self.rate, self._ticks, self._denominator = exact_rate(rate)
        self.doubt: Doubt | None = None  # while its anchor may still move

    def moved(self, by: int) -> "OpenRun":
        return OpenRun(self.anchor + by, self.given_rate)

    def time_of(self, index: int) -> int:
        return self.anchor + index * self._ticks // self._denominator

    @property
    def period(self) -> int:
        return self._ticks // self._denominator

    @property
    def tolerance(self) -> int:
        """The jump in its lag that raises a doubt. Less than half a period would be no gap."""
        return max(SECOND, self._ticks // self._denominator // 2)

    @property
    def likely_anchor(self) -> int:
        """For frames that go to the spool before the verdict."""
        doubt = self.doubt
        return self.anchor + doubt.guess if doubt else self.anchor


class Doubt:
    """A run has fallen behind at one flush. `run` has the samples from that flush on."""

    def __init__(
        self,
        run: OpenRun,
        usual_lag: int,
        lag: int,
        now: int,
        length: int,
        on_pause: Callable[[int], object],
    ) -> None:
        """`length` is how long the samples of a flush last."""
        self._on_pause = on_pause
        self.run = run
        self.usual_lag = usual_lag
        self.guess = self.least_lag = lag
        self.pause: int | None = None  # the verdict: its length, or 0 for a stall
        self._patience = _PATIENCE + length
        self._reviewed = now, lag
        run.doubt = self

    @property
    def deadline(self) -> int:
        return self._reviewed[0] + self._patience

    def observe(self, lag: int, now: int) -> None:
        self.least_lag = min(self.least_lag, lag)
        if self.least_lag <= self.usual_lag + self.run.tolerance // 2:
            self.decide(paused=False)
        else:
            self.review(now)

    def review(self, now: int) -> None:
        """Give the verdict if it is due, unless the run is still catching up."""
        if now >= self.deadline or now < self._reviewed[0] - SECOND:  # the clock may go back
            if self.is_catching_up(now):
                self._reviewed = now, self.least_lag
            else:
                self.decide(paused=True)

    def is_catching_up(self, now: int) -> bool:
        then, lag = self._reviewed
        return (lag - self.least_lag) * SLEW > max(now - then, SECOND)

    def decide(self, *, paused: bool) -> None:
        if self.pause is None:
            self.pause = self.least_lag if paused else 0
            self.run.doubt, self.run.anchor = None, self.run.anchor + self.pause
            if paused:
                self._on_pause(self.pause)
