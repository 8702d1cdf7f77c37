"""What the built-in plugins share: a channel goes through piece by piece, in bounded memory."""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterator
from fractions import Fraction
from typing import Protocol, TypeAlias

import numpy as np

from rbnb.formats.sound.wav_writer import divisor_for
from rbnb.model.channel import Channel, SampleType
from rbnb.model.series import Series, channel_of, empty_series, timing_of
from rbnb.model.times import MIN_TIME, SECOND, as_datetime64
from rbnb.model.timing import Segment, Timing, cut_segment, time_in
from rbnb.plugins.builtin.sample_rate import SAMPLES_FOR_RATE
from rbnb.plugins.builtin.stretches import StretchPart, StretchSplitter, decline

TimedValues: TypeAlias = tuple[Timing, np.ndarray]

# About how many numbers go into one call of scipy's, or come out of it.
STEP_NUMBERS = 1 << 19
MAX_KEPT_NUMBERS = 10_000_000


class StretchProcessor(Protocol):
    """The work on one stretch."""

    growth: float  # numbers out for each number in
    keeps: int  # about how many samples it needs at once

    def feed(self, timing: Timing, values: np.ndarray) -> TimedValues | None: ...
    def finish(self) -> TimedValues | None: ...


class Transform(ABC):
    """A subclass is made from its options, and keeps no state."""

    @abstractmethod
    def begin(self, rate: Fraction) -> StretchProcessor: ...

    @abstractmethod
    def lead(self, rate: Fraction) -> int:
        """How many samples before its last one a stretch needs, to end as a long one would."""

    @abstractmethod
    def grid(self, rate: Fraction) -> tuple[Fraction, Fraction]:
        """In input samples: where in a stretch the first output lies, and the step to the next."""

    @abstractmethod
    def describe(self, given: Channel, rate: Fraction | None) -> Channel: ...


class ChannelProcessor:
    """One channel on its way through a transform."""

    def __init__(
        self, transform: Transform, name: str, uneven: Callable[[str], object] = decline
    ) -> None:
        self._transform = transform
        self._name = name
        self._stretcher = StretchSplitter(name, uneven)
        self._given = self._made = Channel()
        self._pass: StretchProcessor | None = None
        self._last = MIN_TIME

    def feed(self, series: Series) -> Iterator[Series]:
        self._given = channel_of(series)
        for stretch in self._stretcher.feed(series):
            yield from self._take(stretch)

    def finish(self) -> Iterator[Series]:
        """The last series is empty, and tells the type even if there has been no other."""
        for stretch in self._stretcher.finish():
            yield from self._take(stretch)
        if self._pass:
            yield from self._series(self._pass.finish())
        yield empty_series(self._name, self._describe(self._stretcher.rate))

    def _take(self, stretch: StretchPart) -> Iterator[Series]:
        timing, values, rate, begins = stretch
        if begins or self._pass is None:
            if self._pass:
                yield from self._series(self._pass.finish())
            self._pass, self._made = self._transform.begin(rate), self._describe(rate)
        if self._pass.keeps * values[0].size > MAX_KEPT_NUMBERS:
            decline(
                f"{self._pass.keeps:,} samples of {self._name!r} are needed at once, and would"
                f" have over {MAX_KEPT_NUMBERS:,} numbers"
            )
        step = max(int(STEP_NUMBERS / values[0].size / max(self._pass.growth, 1)), 1)
        for at in range(0, len(values), step):
            some = values[at : at + step].astype(self._numbers.dtype)
            yield from self._series(self._pass.feed(timing.slice(at, at + len(some)), some))

    @property
    def _numbers(self) -> SampleType:
        dtype, shape = self._given.type
        return SampleType("complex128" if dtype.startswith("complex") else "float64", shape)

    def _describe(self, rate: Fraction | None) -> Channel:
        bins = {key: each for key, each in self._given.attributes.items() if key.startswith("bin_")}
        given = Channel(
            *self._numbers, self._given.unit, attributes=bins | divisor_for(self._given)
        )
        return self._transform.describe(given, rate)

    def _series(self, output: TimedValues | None) -> Iterator[Series]:
        if output and output[0].count:
            timing = output[0]
            if timing.first < self._last or len(timing.segments) > 1:
                timing = _forward(timing, self._last)
            self._last = timing.last
            yield Series(self._name, self._made, timing, output[1])


def _forward(timing: Timing, last: int) -> Timing:
    """A step back of the input's clock can be longer than a period of a faster output.

    The samples that it overtakes are held at the last time.
    """
    segments: list[Segment] = []
    for segment in timing.segments:
        if early := Timing([segment]).count_before(last):
            segments.append(np.full(early, last))
        if early < len(segment):
            segments.append(cut_segment(segment, early, len(segment)))
            last = time_in(segment, len(segment) - 1)
    return Timing(segments)


# For jitter.
_SLACK = Fraction(21, 20)


def lead_in(
    transform: Transform, fetch: Callable[..., Iterator[Series]], time: int, *, resuming: bool
) -> int:
    """Where to start, for the outputs from this time on. `fetch` gives a window of the input.

    In `resuming`, the time is that of an output, and the next ones are to keep in step with it.
    """
    last = next(fetch(start=as_datetime64(time)))
    if not len(last):
        return time
    end = timing_of(last).last
    if rate := timing_of(last).rate:
        lead = transform.lead(rate)
        if resuming:
            first, step = transform.grid(rate)
            place = float(lead + (time - end) * rate / SECOND - first)
            outputs = (place + np.arange(step.numerator)) / float(step)
            lead += int(np.abs(outputs - np.round(outputs)).argmin())
        return _before(end, lead + Fraction(1, 2), rate)
    previous = next(fetch(reference="previous", start=last.times[0]))
    if not len(previous):
        return end
    # One step gives a guess at the rate, and the samples within its reach give the rate.
    start = _before(end, SAMPLES_FOR_RATE, Fraction(SECOND, end - timing_of(previous).last))
    stretcher = StretchSplitter(last.name, uneven=lambda text: None)  # the read itself will say so
    for series in fetch(start=as_datetime64(start), end=as_datetime64(end + 1)):
        deque(stretcher.feed(series), 0)
    deque(stretcher.finish(), 0)
    if not (rate := stretcher.rate):
        return start
    return _before(end, _SLACK * (max(transform.lead(rate), SAMPLES_FOR_RATE) + 1), rate)


def _before(time: int, samples: Fraction | int, rate: Fraction) -> int:
    return max(time - int(samples * SECOND / rate), MIN_TIME)
