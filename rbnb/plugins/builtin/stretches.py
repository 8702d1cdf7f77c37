"""Samples as they come, cut into stretches: evenly spaced, with no gap and no missing number.

Runs state their rate and their gaps. Samples with times of their own get their rate from the first
of them, and then a step of over one and a half periods is a gap. None of this depends on how the
samples are cut into pieces.
"""

from collections.abc import Iterator
from fractions import Fraction
from itertools import groupby, pairwise
from typing import NamedTuple

import numpy as np

from rbnb.model.errors import NoResponse
from rbnb.model.series import Series, timing_of
from rbnb.model.times import SECOND, Int64s
from rbnb.model.timing import Run, Segment, Timing

SAMPLES_FOR_RATE = 64
_GAP_PERIODS = 1.5
_LEAST_EVEN_SHARE = 0.75


class Stretch(NamedTuple):
    """Some of a stretch. `begins` is false if it goes on from the last."""

    timing: Timing
    values: np.ndarray
    rate: Fraction
    begins: bool


class Stretcher:
    def __init__(self, name: str) -> None:
        self.rate: Fraction | None = None  # of the latest samples
        self._name = name
        self._measured: Fraction | None = None
        self._unmeasured: list[tuple[Int64s, np.ndarray]] = []
        self._last: Segment | None = None  # the latest sample's time, if a stretch is open
        self._strays = np.zeros((2, 0), bool)  # of the latest steps: which are short, which long

    def feed(self, series: Series) -> Iterator[Stretch]:
        if series.values.dtype == object:
            raise NoResponse(f"{self._name!r} holds {series.dtype}, and not numbers")
        at = 0
        for rate, group in groupby(timing_of(series).segments, _rate_of):
            timing = Timing(group)
            values, at = series.values[at : at + timing.count], at + timing.count
            if rate is None:
                yield from self._timed(timing.to_array(), values)
            else:
                yield from self.finish()
                self._measured = None
                yield from self._cut(timing, values, rate)

    def finish(self) -> Iterator[Stretch]:
        """The samples that have waited for their rate. A lone one has none, and is left out."""
        if waiting := self._unmeasured:
            self._unmeasured = []
            times, values = map(np.concatenate, zip(*waiting, strict=True))
            if len(times) > 1:
                self._measured = _measure(self._name, times[:SAMPLES_FOR_RATE])
                yield from self._cut(Timing([times]), values, self._measured)

    def _timed(self, times: Int64s, values: np.ndarray) -> Iterator[Stretch]:
        if self._measured:
            yield from self._cut(Timing([times]), values, self._measured)
        else:
            self._unmeasured.append((times, values))
            if sum(len(each) for each, _ in self._unmeasured) >= SAMPLES_FOR_RATE:
                yield from self.finish()

    def _cut(self, timing: Timing, values: np.ndarray, rate: Fraction) -> Iterator[Stretch]:
        gaps = self._gaps(timing, rate)
        usable = np.ones(len(values), bool)
        if values.dtype.kind in "fc":  # one NaN would spoil all that follows it in a filter
            usable = np.isfinite(values).reshape(len(values), -1).all(axis=1)
        changes = (np.flatnonzero(usable[1:] != usable[:-1]) + 1).tolist()
        self.rate = rate
        self._last = (
            timing.slice(timing.count - 1, timing.count).segments[0] if usable[-1] else None
        )
        for start, stop in pairwise(sorted({0, timing.count, *gaps, *changes})):
            if usable[start]:
                begins = start > 0 or 0 in gaps[:1]
                yield Stretch(timing.slice(start, stop), values[start:stop], rate, begins)

    def _gaps(self, timing: Timing, rate: Fraction) -> list[int]:
        """The samples that come after one, the first of these too."""
        last, first = self._last, timing.segments[0]
        goes_on = last is not None and rate == self.rate and type(last) is type(first)
        whole = Timing([last, *timing.segments]) if goes_on and last is not None else timing
        if isinstance(first, Run):
            gaps = whole.gaps()
        else:
            steps = np.diff(whole.to_array())
            gaps = (np.flatnonzero(steps > _GAP_PERIODS * SECOND / float(rate)) + 1).tolist()
            self._check_pace(steps, rate)
        return [gap - 1 for gap in gaps] if goes_on else [0, *gaps]

    def _check_pace(self, steps: Int64s, rate: Fraction) -> None:
        """A logger that has been set to another pace must not pass for jitter, or for gaps."""
        periods, many = steps * float(rate / SECOND), SAMPLES_FOR_RATE
        strays = np.hstack([self._strays, [periods < 1 / _GAP_PERIODS, periods > _GAP_PERIODS]])
        self._strays = strays[:, 1 - many :]
        counts = np.pad(strays, ((0, 0), (1, 0))).cumsum(axis=1)
        if (counts[:, many:] - counts[:, :-many] > many // 2).any():
            raise _uneven(self._name, f"they come at {float(rate):g} Hz at first, and later not")


def _rate_of(segment: Segment) -> Fraction | None:
    return segment.rate if isinstance(segment, Run) else None


def _measure(name: str, times: Int64s) -> Fraction:
    """With no more digits than the times support, so that 100 Hz with some jitter is 100 Hz."""
    steps = np.diff(times).astype(np.float64)
    usual = np.quantile(steps, 0.5, method="lower")
    even = steps[(steps >= usual / _GAP_PERIODS) & (steps <= usual * _GAP_PERIODS)]
    if not usual or len(even) < _LEAST_EVEN_SHARE * len(steps):
        raise _uneven(name, "under three in four of their steps are near the usual one")
    period = float(even.mean())
    doubt = (2 * float(np.ptp(even)) + 1) / len(even)
    for digits in range(1, 17):
        for rate in (Fraction(f"{SECOND / period:.{digits}g}"), 1 / _seconds(period, digits)):
            if abs(SECOND / rate - period) <= doubt:
                return rate
    return Fraction(SECOND, round(period))


def _seconds(period: float, digits: int) -> Fraction:
    return Fraction(f"{period / SECOND:.{digits}g}")


def _uneven(name: str, cause: str) -> NoResponse:
    return NoResponse(f"the samples of {name!r} are not evenly spaced: {cause}")
