"""The base of the built-in plugins: passes a channel through a transform, in bounded memory.

A stretch is a series of evenly spaced samples with no gap. A `Transform` holds a plugin's options,
and makes a `StretchProcessor` for each stretch of the input. A `ChannelProcessor` drives the
processors for one channel. `lead_in` finds how early the input must start, for a window's output to
be the same as if the transform had been running for a long time.
"""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterator
from fractions import Fraction
from typing import Protocol, TypeAlias

import numpy as np

from rbnb.formats.sound.wav_writer import divisor_for
from rbnb.model.channel import Channel, SampleType
from rbnb.model.series import (
    Series,
    by_version,
    channel_of,
    cut,
    empty_series,
    timing_of,
    whole_channel_of,
)
from rbnb.model.times import MIN_TIME, SECOND, as_datetime64
from rbnb.model.timing import Segment, Timing, cut_segment, time_in
from rbnb.plugins.builtin.sample_rate import SAMPLES_FOR_RATE
from rbnb.plugins.builtin.stretches import StretchPart, StretchSplitter, decline

TimedValues: TypeAlias = tuple[Timing, np.ndarray]

# About how many numbers go into one call of scipy's, or come out of it.
STEP_NUMBERS = 1 << 19
MAX_KEPT_NUMBERS = 10_000_000  # the most numbers of input that a processor may need at once
# A lead-in at a measured rate is this much longer, to allow for jitter.
_JITTER_MARGIN = Fraction(21, 20)


class StretchProcessor(Protocol):
    """Transforms one stretch, and carries the state from each part of it to the next."""

    growth: float  # numbers out for each number in
    samples_needed: int  # about how many samples it needs at once

    def feed(self, timing: Timing, values: np.ndarray) -> TimedValues | None:
        """Take more samples, and return the output that they complete, if any."""

    def finish(self) -> TimedValues | None:
        """Return any output that was held back for input which will not come."""
        return None


class Transform(ABC):
    """A built-in plugin's algorithm. It is made from the plugin's options, and keeps no state.

    A subclass's signature gives the plugin's options, and its docstring the plugin's description.
    """

    @abstractmethod
    def begin(self, rate: Fraction) -> StretchProcessor:
        """Return a processor for a new stretch at this rate."""

    @abstractmethod
    def lead_samples(self, rate: Fraction) -> int:
        """Return how much earlier input an output needs, in samples.

        With that many samples before the last, the newest output is the same as it would be after a
        long stretch.
        """

    @abstractmethod
    def grid(self, rate: Fraction) -> tuple[Fraction, Fraction]:
        """Return the input index of a stretch's first output, and the step between outputs."""

    def describe(self, given: Channel, rate: Fraction | None) -> Channel:
        """Return the output's type, unit and attributes. By default they are the input's."""
        return given


class ChannelProcessor:
    """Passes one channel through a transform, and starts the transform anew at each stretch.

    A stretch also ends where the input's unit changes. The output's metadata has a version for each
    of the input's.
    """

    def __init__(
        self, transform: Transform, name: str, on_uneven: Callable[[str], object] = decline
    ) -> None:
        self._transform = transform
        self._name = name
        self._splitter = StretchSplitter(name, on_uneven)
        self._given = self._made = Channel()  # the descriptions of the input and of the output
        self._meaning = Channel()  # the `_meaning_of` the latest input
        self._made_for: tuple[Channel, Fraction | None] | None = None  # what `_made` describes
        self._current: StretchProcessor | None = None  # that of the latest stretch
        self._last = self._last_input = MIN_TIME  # the times of the last output and the last input

    def feed(self, series: Series) -> Iterator[Series]:
        """Take more input, and yield the output that it completes."""
        for part in by_version(series):
            if (meaning := _meaning_of(channel_of(part))) != self._meaning and len(part):
                # Output beyond the last input would lie in the time of the new unit.
                for made in self._end_stretch():
                    yield cut(made, 0, timing_of(made).count_before(self._last_input + 1))
                self._meaning = meaning
            self._given = whole_channel_of(part)
            for stretch in self._splitter.feed(part):
                yield from self._process(stretch)

    def finish(self) -> Iterator[Series]:
        """Yield the remaining output, and then an empty series.

        The empty one gives the output's type even if there has been no other.
        """
        yield from self._end_stretch()
        yield empty_series(self._name, self._describe(self._splitter.rate))

    def _end_stretch(self) -> Iterator[Series]:
        for stretch in self._splitter.break_off():
            yield from self._process(stretch)
        if self._current:
            yield from self._series(self._current.finish())
        self._current = None

    def _process(self, stretch: StretchPart) -> Iterator[Series]:
        """Yield the output for a part of a stretch. If a new stretch begins, finish the old one."""
        timing, values, rate, begins = stretch
        self._last_input = timing.last
        if begins or self._current is None:
            if self._current:
                yield from self._series(self._current.finish())
            self._current = self._transform.begin(rate)
        if self._made_for != (self._given, rate):
            self._made, self._made_for = self._describe(rate), (self._given, rate)
        if self._current.samples_needed * values[0].size > MAX_KEPT_NUMBERS:
            decline(
                f"{self._current.samples_needed:,} samples of {self._name!r} are needed"
                f" at once, and would have over {MAX_KEPT_NUMBERS:,} numbers"
            )
        step = max(int(STEP_NUMBERS / values[0].size / max(self._current.growth, 1)), 1)
        for at in range(0, len(values), step):
            some = values[at : at + step].astype(self._meaning.type.dtype)
            yield from self._series(self._current.feed(timing.slice(at, at + len(some)), some))

    def _describe(self, rate: Fraction | None) -> Channel:
        """Return the output's description at this rate of the input."""
        versions = list[tuple[int, Channel]]()
        for until, version in self._given.versions:
            made = self._transform.describe(_meaning_of(version.retyped(self._given.type)), rate)
            if versions and versions[-1][1] == made.metadata:
                versions.pop()
            versions.append((until, made.metadata))
        return made.with_versions(versions)

    def _series(self, output: TimedValues | None) -> Iterator[Series]:
        if output and output[0].count:
            timing = output[0]
            if timing.first < self._last or len(timing.segments) > 1:
                timing = _never_earlier(timing, self._last)
            self._last = timing.last
            yield Series(self._name, self._made, timing, output[1])


def _meaning_of(given: Channel) -> Channel:
    """Return what a transform needs of its input's description, with the type to compute in.

    Of the attributes, only those of the bins and the scale carry over.
    """
    dtype, shape = given.type
    numbers = SampleType("complex128" if dtype.startswith("complex") else "float64", shape)
    bins = {key: each for key, each in given.attributes.items() if key.startswith("bin_")}
    return Channel(*numbers, given.unit, attributes=bins | divisor_for(given))


def _never_earlier(timing: Timing, last: int) -> Timing:
    """Return the timing, with any time that would go back replaced by the latest time so far.

    Times can go back when the output is faster than the input, and the input's clock is corrected
    backwards by more than one period of the output.
    """
    segments: list[Segment] = []
    for segment in timing.segments:
        if early := Timing([segment]).count_before(last):
            segments.append(np.full(early, last))
        if early < len(segment):
            segments.append(cut_segment(segment, early, len(segment)))
            last = time_in(segment, len(segment) - 1)
    return Timing(segments)


def lead_in(
    transform: Transform, fetch: Callable[..., Iterator[Series]], time: int, *, resuming: bool
) -> int:
    """Return the time at which the input must start, for settled outputs from `time` on.

    A settled output is the same as if the transform had been running for a long time. `fetch` gives
    a window of the input. If `resuming`, `time` is that of an earlier output, and the start is
    chosen so that the new outputs keep in step with it.
    """
    last = next(fetch(start=as_datetime64(time)))
    if not len(last):
        return time
    end = timing_of(last).last
    if rate := timing_of(last).rate:
        lead = transform.lead_samples(rate)
        if resuming:
            # Add the number of samples that brings one of the new outputs closest to `time`.
            first, step = transform.grid(rate)
            place = float(lead + (time - end) * rate / SECOND - first)
            outputs = (place + np.arange(step.numerator)) / float(step)
            lead += int(np.abs(outputs - np.round(outputs)).argmin())
        return _before(end, lead + Fraction(1, 2), rate)
    previous = next(fetch(reference="previous", start=last.times[0]))
    if not len(previous):
        return end
    # The samples have explicit times. One step gives a guess at their rate, and so at the window
    # from which the rate can be measured.
    start = _before(end, SAMPLES_FOR_RATE, Fraction(SECOND, end - timing_of(previous).last))
    # Uneven samples are ignored here, since the read itself will report them.
    splitter = StretchSplitter(last.name, on_uneven=lambda text: None)
    for series in fetch(start=as_datetime64(start), end=as_datetime64(end + 1)):
        deque(splitter.feed(series), 0)
    deque(splitter.finish(), 0)
    if not (rate := splitter.rate):
        return start
    lead = max(transform.lead_samples(rate), SAMPLES_FOR_RATE) + 1
    return _before(end, _JITTER_MARGIN * lead, rate)


def _before(time: int, samples: Fraction | int, rate: Fraction) -> int:
    return max(time - int(samples * SECOND / rate), MIN_TIME)
