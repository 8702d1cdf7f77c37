"""Splits a channel's samples into stretches: evenly spaced, with no gap and no NaN or infinity.

Samples that were written with a rate (runs) already have a known rate and known gaps. For samples
with explicit times, the rate is measured at the start, and again whenever it changes. The result
does not depend on how the input is cut into chunks.
"""

from collections.abc import Callable, Iterator, Sequence
from fractions import Fraction
from itertools import groupby, pairwise
from typing import NamedTuple, NoReturn

import numpy as np

from rbnb.model.errors import NoResponse
from rbnb.model.series import Series, timing_of
from rbnb.model.times import SECOND, Int64s, format_time
from rbnb.model.timing import Run, Segment, Timing, time_in
from rbnb.plugins.builtin.sample_rate import FEWEST_FOR_RATE, SAMPLES_FOR_RATE, SampleRate, measure

_WATCHED_AT_ONCE = 1 << 14  # the most samples that are checked for a change of rate in one go


class StretchPart(NamedTuple):
    """Consecutive samples of one stretch. `begins` is False if they continue the last part."""

    timing: Timing
    values: np.ndarray
    rate: Fraction
    begins: bool


def decline(text: str) -> NoReturn:
    """Raise `NoResponse`, by which a handler declines a read."""
    raise NoResponse(text)


class StretchSplitter:
    """Splits one channel into stretches, as its samples come.

    `on_uneven` is called with a message when the samples stop having a steady rate. The default
    raises `NoResponse`. If `on_uneven` returns, those samples are left out.
    """

    def __init__(self, name: str, on_uneven: Callable[[str], object] = decline) -> None:
        self.rate: Fraction | None = None  # of the latest samples
        self._name = name
        self._on_uneven = on_uneven
        self._last: Segment | None = None  # the latest sample's time, if a stretch is open
        self._measured: SampleRate | None = None
        self._must_measure = True  # the rate must be measured before more samples are passed on
        self._skipping = False  # uneven samples are being left out
        self._waiting: list[tuple[Int64s, np.ndarray]] = []  # times and values that await a rate
        self._latest = 0  # the time of the last sample with an explicit time that was passed on

    def feed(self, series: Series) -> Iterator[StretchPart]:
        """Take more samples, and yield all but those that must wait for their rate."""
        if series.values.dtype == object:
            decline(f"{self._name!r} holds {series.dtype}, and not numbers")
        at = 0
        for rate, group in groupby(_untangled(timing_of(series).segments), _rate_of):
            timing = Timing(group)
            values, at = series.values[at : at + timing.count], at + timing.count
            if rate is None:
                self._waiting.append((timing.to_array(), values))
                yield from self._split_waiting(SAMPLES_FOR_RATE)
            else:
                yield from self.finish()
                self._measured, self._must_measure = None, True
                yield from self._split(timing, values, rate)

    def finish(self) -> Iterator[StretchPart]:
        """Yield the samples that still wait for their rate to be measured.

        A single sample with no measured rate before it is dropped.
        """
        yield from self._split_waiting(1)

    def break_off(self) -> Iterator[StretchPart]:
        """Do as `finish`, and make the next sample begin a new stretch."""
        yield from self.finish()
        self._last = None

    def _split_waiting(self, enough: int) -> Iterator[StretchPart]:
        """Yield the waiting samples. Stop if a new rate is needed and under `enough` are left."""
        if sum(len(times) for times, _ in self._waiting) < (enough if self._must_measure else 1):
            return
        times, values = map(np.concatenate, zip(*self._waiting, strict=True))
        while len(times) and not (self._must_measure and len(times) < enough):
            if self._must_measure:
                count = self._measure(times)
            else:
                assert self._measured is not None
                steps = np.diff(times[:_WATCHED_AT_ONCE], prepend=self._latest)
                count = self._measured.count_regular(steps)
                self._must_measure = count < len(steps)
            if count and self._measured:
                self._latest = int(times[count - 1])
                yield from self._split(Timing([times[:count]]), values[:count], self._measured.rate)
            times, values = times[count:], values[count:]
        self._waiting = [(times, values)] if len(times) else []

    def _measure(self, times: Int64s) -> int:
        """Measure the rate, and return how many of the samples the result applies to.

        If they have no steady rate, `_measured` becomes None, and the caller leaves them out.
        """
        if len(times) < (FEWEST_FOR_RATE if self._measured else 2):
            return len(times)  # too few are left to measure, so they keep the last rate, if any
        if found := measure(times):
            measured, count = found
            before = self._measured
            self._measured = measured.continuing(before, count) if before else measured
            self._must_measure = self._skipping = False
            return count
        if not self._skipping:
            when = format_time(int(times[0]))
            self._on_uneven(f"the samples of {self._name!r} are not evenly spaced from {when} on")
        self._measured, self._last, self._skipping = None, None, True
        return min(FEWEST_FOR_RATE, len(times))

    def _split(self, timing: Timing, values: np.ndarray, rate: Fraction) -> Iterator[StretchPart]:
        """Split samples of one rate at their gaps, and drop those that are not finite."""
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
        """Return the indices of the samples that follow a gap, and 0 if a new stretch begins."""
        last, first = self._last, timing.segments[0]
        goes_on = last is not None and rate == self.rate and type(last) is type(first)
        whole = Timing([last, *timing.segments]) if goes_on and last is not None else timing
        if self._measured:
            gaps = [step + 1 for step in self._measured.gaps_in(np.diff(whole.to_array()))]
        else:
            gaps = whole.gaps()
        return [gap - 1 for gap in gaps] if goes_on else [0, *gaps]


def _untangled(segments: Sequence[Segment]) -> Sequence[Segment]:
    """Give explicit times to runs that overlap, as when a stretch was written twice.

    A window cuts such runs into tiny ones, with a step of half a period or less after every one or
    two samples. Their rate then says nothing of how the samples are spaced.
    """
    close = [
        place
        for place, (run, following) in enumerate(pairwise(segments), 1)
        if isinstance(run, Run) and min(run.count, len(following)) <= 2
        if 2 * (time_in(following, 0) - time_in(run, run.count - 1)) * run.rate <= SECOND
    ]
    result = list(segments)
    for start, stop in pairwise(close):
        if sum(map(len, segments[start:stop])) <= 2:
            result[start:stop] = [Timing([each]).to_array() for each in segments[start:stop]]
    return result


def _rate_of(segment: Segment) -> Fraction | None:
    return segment.rate if isinstance(segment, Run) else None
