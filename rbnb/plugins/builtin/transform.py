"""What the built-in plugins share: a channel goes through piece by piece, in bounded memory."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from fractions import Fraction
from typing import Protocol, TypeAlias

import numpy as np

from rbnb.formats.sound.wav import divisor_for
from rbnb.model.channel import Channel, SampleType
from rbnb.model.series import Series, channel_of, empty_series
from rbnb.model.times import MIN_TIME
from rbnb.model.timing import Segment, Timing, cut_segment, time_in
from rbnb.plugins.builtin.stretches import Stretch, Stretcher, decline

Output: TypeAlias = tuple[Timing, np.ndarray]

# About how many numbers go into one call of scipy's, or come out of it.
STEP_NUMBERS = 1 << 19
MAX_KEPT_NUMBERS = 10_000_000


class Pass(Protocol):
    """The work on one stretch."""

    growth: float  # numbers out for each number in
    keeps: int  # about how many samples it needs at once

    def feed(self, timing: Timing, values: np.ndarray) -> Output | None: ...
    def finish(self) -> Output | None: ...


class Transform(ABC):
    """A subclass is made from its options, and keeps no state."""

    @abstractmethod
    def begin(self, rate: Fraction) -> Pass: ...

    @abstractmethod
    def lead(self, rate: Fraction) -> int:
        """How many samples before its last one a stretch needs, to end as a long one would."""

    @abstractmethod
    def grid(self, rate: Fraction) -> tuple[Fraction, Fraction]:
        """In input samples: where in a stretch the first output lies, and the step to the next."""

    @abstractmethod
    def describe(self, given: Channel, rate: Fraction | None) -> Channel: ...


class Flow:
    """One channel on its way through a transform."""

    def __init__(
        self, transform: Transform, name: str, uneven: Callable[[str], object] = decline
    ) -> None:
        self._transform = transform
        self._name = name
        self._stretcher = Stretcher(name, uneven)
        self._given = self._made = Channel()
        self._pass: Pass | None = None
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

    def _take(self, stretch: Stretch) -> Iterator[Series]:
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

    def _series(self, output: Output | None) -> Iterator[Series]:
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
