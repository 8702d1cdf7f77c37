"""Samples as they come, cut into stretches: evenly spaced, with no gap and no missing number.

Runs state their rate and their gaps. Samples with times of their own have their pace measured, at
first and whenever they leave it. None of this depends on how the samples are cut into pieces.
"""

from collections.abc import Callable, Iterator
from fractions import Fraction
from itertools import groupby, pairwise
from typing import NamedTuple, NoReturn

import numpy as np

from rbnb.model.errors import NoResponse
from rbnb.model.series import Series, timing_of
from rbnb.model.times import Int64s, format_time
from rbnb.model.timing import Run, Segment, Timing
from rbnb.plugins.builtin.sample_rate import FEWEST_FOR_RATE, SAMPLES_FOR_RATE, SampleRate, measure

_WATCHED_AT_ONCE = 1 << 14


class StretchPart(NamedTuple):
    """Some of a stretch. `begins` is false if it goes on from the last."""

    timing: Timing
    values: np.ndarray
    rate: Fraction
    begins: bool


def decline(text: str) -> NoReturn:
    raise NoResponse(text)


class StretchSplitter:
    """`uneven` is told where samples begin to have no pace. If it returns, those are left out."""

    def __init__(self, name: str, uneven: Callable[[str], object] = decline) -> None:
        self.rate: Fraction | None = None  # of the latest samples
        self._name = name
        self._uneven = uneven
        self._last: Segment | None = None  # the latest sample's time, if a stretch is open
        self._pace: SampleRate | None = None
        self._doubted = True  # the pace is to be measured before any more samples go on
        self._skipping = False
        self._waiting: list[tuple[Int64s, np.ndarray]] = []
        self._latest = 0  # the time of the last sample that has not had to wait

    def feed(self, series: Series) -> Iterator[StretchPart]:
        if series.values.dtype == object:
            decline(f"{self._name!r} holds {series.dtype}, and not numbers")
        at = 0
        for rate, group in groupby(timing_of(series).segments, _rate_of):
            timing = Timing(group)
            values, at = series.values[at : at + timing.count], at + timing.count
            if rate is None:
                self._waiting.append((timing.to_array(), values))
                yield from self._timed(SAMPLES_FOR_RATE)
            else:
                yield from self.finish()
                self._pace, self._doubted = None, True
                yield from self._cut(timing, values, rate)

    def finish(self) -> Iterator[StretchPart]:
        """The samples that have waited for their rate. A lone one has none, and is left out."""
        yield from self._timed(1)

    def _timed(self, enough: int) -> Iterator[StretchPart]:
        """Go through what waits, until fewer than `enough` are left to measure a pace from."""
        if sum(len(times) for times, _ in self._waiting) < (enough if self._doubted else 1):
            return
        times, values = map(np.concatenate, zip(*self._waiting, strict=True))
        while len(times) and not (self._doubted and len(times) < enough):
            if self._doubted:
                count = self._measure(times)
            else:
                assert self._pace is not None
                steps = np.diff(times[:_WATCHED_AT_ONCE], prepend=self._latest)
                count = self._pace.kept_by(steps)
                self._doubted = count < len(steps)
            if count and self._pace:
                self._latest = int(times[count - 1])
                yield from self._cut(Timing([times[:count]]), values[:count], self._pace.rate)
            times, values = times[count:], values[count:]
        self._waiting = [(times, values)] if len(times) else []

    def _measure(self, times: Int64s) -> int:
        """Returns how many samples are dealt with. With no pace, those are to be left out."""
        if len(times) < (FEWEST_FOR_RATE if self._pace else 2):
            return len(times)  # the window ends
        if found := measure(times):
            pace, count = found
            self._pace = pace.following(self._pace, count) if self._pace else pace
            self._doubted = self._skipping = False
            return count
        if not self._skipping:
            when = format_time(int(times[0]))
            self._uneven(f"the samples of {self._name!r} are not evenly spaced from {when} on")
        self._pace, self._last, self._skipping = None, None, True
        return min(FEWEST_FOR_RATE, len(times))

    def _cut(self, timing: Timing, values: np.ndarray, rate: Fraction) -> Iterator[StretchPart]:
        gaps = self._gaps(timing, rate)
        usable = np.ones(len(values), bool)
        if values.dtype.kind in "fc":  # one NaN would spoil all that follows it in a filter
            usable = np.isfinite(values).reshape(len(values), -1).all(axis=1)
        changes = (np.flatnonzero(usable[1:] != usable[:-1]) + 1).tolist()
        last = timing.slice(timing.count - 1, timing.count).segments[0]
        self.rate, self._last = rate, last if usable[-1] else None
        for start, stop in pairwise(sorted({0, timing.count, *gaps, *changes})):
            if usable[start]:
                begins = start > 0 or 0 in gaps[:1]
                yield StretchPart(timing.slice(start, stop), values[start:stop], rate, begins)

    def _gaps(self, timing: Timing, rate: Fraction) -> list[int]:
        """The samples that come after one, the first of these too."""
        last, first = self._last, timing.segments[0]
        goes_on = last is not None and rate == self.rate and type(last) is type(first)
        whole = Timing([last, *timing.segments]) if goes_on and last is not None else timing
        if self._pace:
            gaps = [step + 1 for step in self._pace.gaps_in(np.diff(whole.to_array()))]
        else:
            gaps = whole.gaps()
        return [gap - 1 for gap in gaps] if goes_on else [0, *gaps]


def _rate_of(segment: Segment) -> Fraction | None:
    return segment.rate if isinstance(segment, Run) else None
