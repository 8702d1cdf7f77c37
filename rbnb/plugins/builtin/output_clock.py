"""Computes the times of a transform's output samples from the times of its input."""

import math
from dataclasses import replace
from fractions import Fraction

import numpy as np

from rbnb.model.times import SECOND
from rbnb.model.timing import MAX_RATE_TERM, Run, Segment, Timing, cut_segment, time_in


class OutputClock:
    """Times an output whose sample `k` lies at the input's index `first + k * step`.

    `rate` is the input's rate. Each run of the input gives one run of the output. So the output has
    a rate too, and follows any corrections for clock drift in the input's times.
    """

    def __init__(self, first: Fraction, step: Fraction, rate: Fraction) -> None:
        self.count = 0  # how many output samples have been timed
        self._first, self._step, self._period = first, step, SECOND / rate
        self._timing = Timing()  # of the input that is still needed
        self._dropped = 0  # the input's index at which `_timing` begins
        self._run: tuple[Run, Run] | None = None  # the last input run, and its output run

    def add(self, timing: Timing) -> None:
        """Append the times of more input."""
        self._timing = Timing.join([self._timing, timing])

    def take(self, count: int) -> Timing:
        """Return the times of the next `count` outputs.

        Times beyond the last input sample are extrapolated at the input's rate.
        """
        segments, stop, base = list[Segment](), self.count + count, self._dropped
        for segment in self._timing.segments:
            end, is_last = base + len(segment), segment is self._timing.segments[-1]
            until = stop if is_last else min(math.ceil((end - self._first) / self._step), stop)
            if until > self.count:
                place = self._first + self.count * self._step - base
                segments.append(self._times_in(segment, place, until - self.count))
                self.count = until
            base = end
        unneeded = int(self._first + self.count * self._step) - self._dropped
        unneeded = min(max(unneeded, 0), self._timing.count - 1)
        self._timing = self._timing.slice(unneeded, self._timing.count)
        self._dropped += unneeded
        return Timing(segments)

    def _times_in(self, segment: Segment, place: Fraction, count: int) -> Segment:
        """Return the times of `count` outputs, from the index `place` of one input segment on."""
        if not isinstance(segment, Run):
            return self._interpolate(segment, place, count)
        if self._run and self._run[0] == replace(segment, first=0, count=0):
            run = cut_segment(self._run[1], self._run[1].count, self._run[1].count + count)
        else:
            rate, whole = segment.rate / self._step, int(place)
            if max(rate.numerator, rate.denominator) > MAX_RATE_TERM:
                rate = rate.limit_denominator(10**6)
            run = Run(time_in(segment, whole) + int((place - whole) * self._period), rate, 0, count)
        assert isinstance(run, Run)
        self._run = replace(segment, first=0, count=0), run
        return run

    def _interpolate(self, times: np.ndarray, place: Fraction, count: int) -> np.ndarray:
        """As `_times_in`, for input with explicit times. It interpolates linearly between them."""
        top, bottom = self._step.numerator * place.denominator, self._step.denominator
        places = place.numerator * bottom + top * np.arange(count, dtype=np.int64)
        whole, rest = np.divmod(places, place.denominator * bottom)
        steps = np.append(np.diff(times), int(self._period))
        shares = rest / (place.denominator * bottom)
        return np.asarray(times[whole] + np.round(shares * steps[whole]).astype(np.int64))
